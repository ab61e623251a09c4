"""S3 servers on loopback, and a proxy that injects faults. A pytest plugin; benchmarks use it too.

with running("seaweedfs") as server:
    bucket = server.bucket(versioned=True)
    with FaultProxy(server.endpoint) as proxy:
        proxy.inject("drop", method="PUT", path="manifest", nth=2)
"""

import http.client
import os
import random
import re
import shutil
import socket
import subprocess
import tempfile
import threading
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

HOST = "127.0.0.1"
KEY, SECRET = "testing-key", "testing-secret"
ENV = {
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
PROGRAMS = {"seaweedfs": "weed", "minio": "minio", "moto": "moto_server"}
SHARED_SERVERS = "RETENTION_AGENT_TEST_SERVERS"
"""The variable that names the folder in which workers find the endpoints."""
SERVER_ENV = {
    "MINIO_ROOT_USER": KEY,
    "MINIO_ROOT_PASSWORD": SECRET,
    "MINIO_UPDATE": "off",
    "MINIO_BROWSER": "off",
    "MINIO_CI_CD": "1",  # Allocates no large buffers up front.
    "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1",  # One volume for each bucket, not seven.
}


class Server:
    def __init__(self, name, endpoint):
        import boto3
        from botocore.config import Config

        self.name, self.endpoint, self.env = name, endpoint, dict(ENV)
        self.client = boto3.Session(KEY, SECRET, region_name="us-east-1").client(
            "s3", endpoint_url=endpoint, config=Config(request_checksum_calculation="when_required")
        )
        self.client.meta.events.register("before-sign.s3", _drop_expect)

    def bucket(self, versioned=False, object_lock=False):
        name = f"test-{uuid.uuid4().hex[:12]}"
        self.client.create_bucket(
            Bucket=name, **({"ObjectLockEnabledForBucket": True} if object_lock else {})
        )
        if versioned and not object_lock:
            self.client.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
        return name


def _drop_expect(request, **_):
    del request.headers["Expect"]


def _free_ports(count):
    """Ports below the ephemeral range. SeaweedFS also opens each one + 10000."""
    ports = set()
    while len(ports) < count:
        port = random.SystemRandom().randrange(12000, 22000)
        with suppress(OSError), socket.socket() as low, socket.socket() as high:
            low.bind((HOST, port))
            high.bind((HOST, port + 10000))
            ports.add(port)
    return list(ports)


def _arguments(name, folder, port, master, volume, filer):
    if name == "moto":
        return ["-H", HOST, "-p", str(port)]
    if name == "minio":
        return ["server", "--quiet", "--address", f"{HOST}:{port}", f"{folder}/data"]
    return [
        *("server", f"-dir={folder}", f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false"),
        *(f"-master.port={master}", f"-volume.port={volume}", f"-filer.port={filer}"),
        *("-s3", f"-s3.port={port}", "-s3.port.iceberg=0"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=5000"),
        *(f"-filer.localSocket={folder}/f.sock", f"-s3.localSocket={folder}/s.sock"),
    ]


def _becomes_ready(process, server, port):
    from botocore.exceptions import BotoCoreError, ClientError

    deadline = time.monotonic() + 90
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError, BotoCoreError, ClientError):
            socket.create_connection((HOST, port), timeout=1).close()
            # SeaweedFS takes one write and then holds up all others until it is 15 s old.
            for _ in range(2):
                server.client.put_object(Bucket=server.bucket(), Key="ready", Body=b"ready")
            return True
        time.sleep(0.1)
    return False


def _spins(name, process):
    """Now and then SeaweedFS starts with a thread in a busy loop, which takes a core from the tests."""
    return name == "seaweedfs" and psutil.Process(process.pid).cpu_percent(interval=1) > 35


@contextmanager
def running(name):
    """Start `seaweedfs`, `minio` or `moto`, and put dummy keys into the environment."""
    _use_dummy_keys()
    # Another process can take a port between the choice and the start.
    for tries_left in (2, 1, 0):
        with tempfile.TemporaryDirectory(prefix=f"{name}-", ignore_cleanup_errors=True) as folder:
            ports, log = _free_ports(4), Path(folder, "log")
            with log.open("wb") as output:
                process = subprocess.Popen(
                    [PROGRAMS[name], *_arguments(name, folder, *ports)],
                    cwd=folder,
                    env=os.environ | SERVER_ENV,
                    stdout=output,
                    stderr=output,
                )
            try:
                server = Server(name, f"http://{HOST}:{ports[0]}")
                if _becomes_ready(process, server, ports[0]) and not (tries_left and _spins(name, process)):
                    yield server
                    return
                tail = log.read_text(errors="replace")[-2000:]
            finally:
                process.kill()  # SeaweedFS takes 30 s to leave on SIGTERM.
                process.wait()
    raise RuntimeError(f"{name} did not start:\n{tail}")


def _use_dummy_keys():
    os.environ.update(ENV)
    for variable in ("AWS_PROFILE", "AWS_SESSION_TOKEN"):
        os.environ.pop(variable, None)


def _serve_until(stop, name, folder):
    """Runs a server and publishes its endpoint in a file, which is left empty if it did not start."""
    with ExitStack() as stack:
        try:
            Path(folder, f".{name}").touch()
            Path(folder, f".{name}").write_text(stack.enter_context(running(name)).endpoint)
        finally:
            Path(folder, f".{name}").rename(Path(folder, name))
        stop.wait()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config):
    """Starts each server once for all workers, in the background, since SeaweedFS takes 20 s."""
    _use_dummy_keys()
    folder, stop = tempfile.TemporaryDirectory(prefix="servers-"), threading.Event()
    os.environ[SHARED_SERVERS] = folder.name
    config.add_cleanup(folder.cleanup)
    for name in (name for name, program in PROGRAMS.items() if shutil.which(program)):
        thread = threading.Thread(target=_serve_until, args=(stop, name, folder.name))
        thread.start()
        config.add_cleanup(thread.join)
    config.add_cleanup(stop.set)


def _fixture(name):
    @pytest.fixture(scope="session", name=name)
    def server():
        if not shutil.which(PROGRAMS[name]):
            pytest.skip(f"{PROGRAMS[name]} is not on PATH")
        if SHARED_SERVERS not in os.environ:
            with running(name) as started:
                yield started
            return
        published = Path(os.environ[SHARED_SERVERS], name)
        while not published.exists():
            time.sleep(0.1)
        assert published.read_text(), f"{name} did not start"
        yield Server(name, published.read_text())

    return server


seaweedfs, minio, moto = map(_fixture, PROGRAMS)


@pytest.fixture(scope="session")
def s3(request):
    return request.getfixturevalue("seaweedfs" if shutil.which("weed") else "moto")


@dataclass
class Fault:
    kind: str
    method: str | None
    path: str
    nth: int
    times: int | None
    action: object
    seen: int = 0
    fired: int = 0

    def strikes(self, method, path):
        if self.method not in (None, method) or not re.search(self.path, path):
            return False
        self.seen += 1
        if self.seen < self.nth or self.fired == self.times:
            return False
        self.fired += 1
        return True


class FaultProxy(ThreadingHTTPServer):
    """Passes requests on to a server. `requests` lists the method and path of each.

    Lower-case names in `ignored_headers`, such as `if-match`, never reach the server.
    """

    daemon_threads = True

    def __init__(self, upstream):
        super().__init__((HOST, 0), _Relay)
        self.upstream = upstream.removeprefix("http://")
        self.endpoint = f"http://{HOST}:{self.server_port}"
        self.faults, self.requests, self.ignored_headers = [], [], set()
        self.mutex = threading.Lock()

    def inject(self, kind, method=None, path="", nth=1, times=1, action=None):
        """Spoil `times` requests (None: all) from the `nth` that matches the method and the regex.

        fail     answer 500; the server sees nothing
        deny     answer 403; the server sees nothing
        timeout  say nothing for a moment and hang up; the server sees nothing
        drop     let the server do it, then hang up without an answer
        cut      send half of the answer's body
        pass     spoil nothing; for the sake of `action`, which is called first with every kind
        """
        self.faults.append(fault := Fault(kind, method, path, nth, times, action))
        return fault

    def clear(self):
        self.faults.clear()

    def handle_error(self, request, client_address):
        """Clients that get killed are part of the tests."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def _signed_again(method, url, headers, body):
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    request = AWSRequest(method, url, headers, body)
    S3SigV4Auth(Credentials(KEY, SECRET), "s3", "us-east-1").add_auth(request)
    return dict(request.headers)


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        with self.server.mutex:
            self.server.requests.append((self.command, self.path))
            struck = [fault for fault in self.server.faults if fault.strikes(self.command, self.path)]
        kind = struck[0].kind if struck else "pass"
        if struck and struck[0].action:
            struck[0].action()
        if kind in ("fail", "deny"):
            status, code = (500, "InternalError") if kind == "fail" else (403, "AccessDenied")
            error = f"<Error><Code>{code}</Code><Message>injected</Message></Error>".encode()
            self.answer(status, [], b"" if self.command == "HEAD" else error)
        elif kind == "timeout" or len(body) < length:
            time.sleep(0.2)
            self.close_connection = True
        else:
            self.forward(body, kind)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def forward(self, body, kind):
        # The Host header stays, because the signature covers it.
        dropped = {"expect", *self.server.ignored_headers}
        headers = {name: value for name, value in self.headers.items() if name.lower() not in dropped}
        if self.server.ignored_headers:
            headers = _signed_again(self.command, f"{self.server.endpoint}{self.path}", headers, body)
        connection = http.client.HTTPConnection(self.server.upstream, timeout=60)
        try:
            connection.request(self.command, self.path, body, headers)
            response = connection.getresponse()
            content = response.read()
        finally:
            connection.close()
        self.close_connection = kind != "pass"
        if kind != "drop":
            self.answer(response.status, response.getheaders(), content, cut=kind == "cut")

    def answer(self, status, headers, content, cut=False):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        if not any(name.lower() == "content-length" for name, _ in headers):
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if cut else content)

    def log_message(self, *_):
        pass
