"""The real `serve` process, with its log, its HTTP port and a folder of policies."""

import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import suppress

import psutil
from prometheus_client.parser import text_string_to_metric_families

from retention_agent.policy.model import Policy
from tests.site import Site

EVERY_SECOND = "* * * * * *"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def make_policy(**keys):
    return Policy.model_validate({"version": 1, "name": "p", "source": "/", "forget": ()} | keys)


def until(condition, what, seconds=120, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(pause)
    return value


class Served:
    def __init__(self, root):
        self.root, self.state, self.policies = root, root / "state", root / "policies"
        self.policies.mkdir(parents=True)
        self.log, self.process = root / "log", None

    def site(self, name, **stores):
        """A source and a tier whose policy file lies in the service's folder."""
        site = Site(self.root / name, **stores)
        site.state, site.policy_file = self.state, self.policies / f"{name}.yaml"
        return site

    def start(self, *options, env=None, prelude=""):
        """`prelude` is Python that runs in the service's process first."""
        program = f"{prelude}\nfrom retention_agent.cli.main import main; main()"
        command = [sys.executable, "-c", program, "serve", self.policies, "--state", self.state]
        # At a low priority, runs would wait for all the other tests.
        command += ["--listen", "127.0.0.1:0", "--nice", "0", *options]
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(command, stderr=log, env=os.environ | (env or {}))
        self.port = self.wait_for("ready")["port"]
        return self

    def events(self, event, **fields):
        lines = self.log.read_text().split("\n")[:-1]
        assert all(line.startswith("{") for line in lines), "\n".join(lines)
        wanted = (fields | {"event": event}).items()
        return [entry for entry in map(json.loads, lines) if wanted <= entry.items()]

    def wait_for(self, event, count=1, **fields):
        def found():
            assert self.process.poll() is None, self.log.read_text()
            return self.events(event, **fields)[count - 1 :]

        return until(found, lambda: f"{event} {fields} in:\n{self.log.read_text()}")[0]

    def get(self, path, method="GET", **headers):
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}{path}", None, headers, method=method)
        try:
            with _DIRECT.open(request, timeout=120) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        samples = (sample for family in families for sample in family.samples)
        name = f"retention_agent_{name}"
        return next((s.value for s in samples if s.name == name and labels.items() <= s.labels.items()), None)

    def status_by_file(self):
        return {entry["file"]: entry for entry in json.loads(self.get("/status")[1])["policies"]}

    def children(self):
        return psutil.Process(self.process.pid).children()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(15) == 0
        assert self.events("internal_error") == []

    def close(self):
        if self.process and self.process.poll() is None:
            for child in self.children():
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            self.process.kill()
            self.process.wait()
