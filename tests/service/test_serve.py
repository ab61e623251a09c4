"""End-to-end tests of the real `serve` process."""

import os
import re
import shutil
import signal
import socket
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import psutil
import pytest
from click.testing import CliRunner

from retention_agent import api, load_policy
from retention_agent.cli.main import cli
from retention_agent.ledger.state_folder import StateFolder
from retention_agent.service.record import ServiceRecord, save_record
from tests.service.served import EVERY_SECOND, until
from tests.site import REPOSITORY, Prefix, orders

YEARLY = "0 0 29 2 *"


def cron_at(moment):
    """A schedule that fires at that second, and then not for a year."""
    return f"{moment:%S %M %H %d %m} *"


@pytest.mark.slow
def test_a_policy_is_added_broken_fixed_and_run(served, receiver):
    token = "s3cr3t-hook-token"
    hook = f"json://user:{token}@127.0.0.1:{receiver.server_port}"
    (served.root / "urls").write_text(f"# The second never accepts.\n{hook}/refusing/{token}\n")
    served.start("--notify-file", served.root / "urls", env={"RETENTION_AGENT_NOTIFY": f"{hook}/{token}"})
    site, other = served.site("sales"), served.site("other")
    for place in (site, other):
        place.hot.write("a.csv", orders())
    originals = site.hot.snapshot()
    site.policy("id < 50", name="sales", schedule=YEARLY)
    other.policy("id < 50", name="other")
    served.wait_for("indexed", policy="sales", files=1)
    assert site.hot.snapshot() == originals

    site.policy("id < 50", name="sales", schedule=EVERY_SECOND, **{"prot<b>ect": {}})
    assert "did you mean `protect`" in served.wait_for("policy_paused")["problem"]
    assert served.metric("policy_paused", file="sales.yaml") == 1
    assert served.metric("policy_paused", file="other.yaml") == 0
    assert served.get("/healthz") == (200, "ok\n")
    assert "prot&lt;b&gt;ect" in served.get("/")[1]
    other.hot.write("b.csv", orders())
    served.wait_for("indexed", policy="other", files=2)

    site.policy("id < 50", name="sales", schedule=EVERY_SECOND)
    finished = served.wait_for("run_finished", outcome="applied")
    assert site.hot.table("a.csv").num_rows == 150
    reclaimed = len(originals["a.csv"]) - site.hot.size()
    assert finished["reclaimed"] == served.metric("reclaimed_bytes", policy="sales") == reclaimed
    assert served.metric("archived_bytes", policy="sales") == len(site.cold.read(*site.cold.parts()))
    assert served.metric("runs_total", policy="sales", outcome="applied") == 1
    assert served.metric("last_success_timestamp_seconds", policy="sales") == pytest.approx(
        time.time(), abs=300
    )
    assert served.status_by_file()["sales.yaml"]["status"]["archived_rows"] == 50
    served.wait_for("run_finished", outcome="nothing_to_do")
    steps = [line for line in served.log.read_text().splitlines() if '"run_' in line]
    assert all(("run_started" in line) == (i % 2 == 0) for i, line in enumerate(steps))

    site.policy("id < 180", name="sales", schedule=EVERY_SECOND, limits={})
    assert "limits.max_fraction" in served.wait_for("run_finished", count=2, outcome="refused")["summary"]
    assert served.metric("refusals_total", policy="sales") >= 2
    site.policy("id < 50", name="sales")
    served.wait_for("policy_loaded", policy="sales", schedule=None)
    titles = ["sales.yaml: policy paused", "sales.yaml: policy resumed", "sales: run refused"]
    served.wait_for("notification_failed", count=3)
    assert receiver.titles() == [title for title in titles for _ in range(2)]

    code, page = served.get("/reports/sales")
    assert code == 200 and finished["run"] in page
    assert served.get("/reports/../log")[0] == served.get("/reports/nobody")[0] == 404
    assert served.get("/status", method="POST")[0] == 501
    assert served.get("/reports/sales", Host="example.test")[0] == 403
    process = psutil.Process(served.process.pid)
    assert process.memory_info().rss < 120e6
    assert not [
        m.path for m in process.memory_maps() if any(x in m.path for x in ("numpy", "duckdb", "arrow"))
    ]
    shown = [served.get(path)[1] for path in ("/", "/status", "/metrics")]
    alerted = re.findall(r"retention_agent_\w+", (REPOSITORY / "monitoring/alerts.yml").read_text())
    assert set(alerted) <= set(re.findall(r"# TYPE (\w+)", shown[-1]))
    served.stop()
    kept = [path.read_bytes() for path in served.root.rglob("*") if path.is_file() and path.name != "urls"]
    assert not any(token.encode() in data for data in (*kept, *map(str.encode, (*shown, page))))


@pytest.mark.slow
def test_arriving_files_are_indexed_and_own_writes_are_not(served):
    site = served.site("sales")
    for i in range(4):
        site.hot.write(f"day={i}/a.csv", orders())
    site.hot.write("old.log", b"line\n" * 100)
    steps = [{"selector": "files", "include": "*.log"}, {"selector": "where", "sql": "id < 50"}]
    served.start("--nice", "1")
    site.policy(steps, source={"exclude": "staging/**"}, when={"disk_above": 0, "cooldown": "1d"})
    priorities = set()

    def finished():
        with suppress(psutil.NoSuchProcess):
            priorities.update(
                (child.nice() - os.nice(0), child.ionice().value) for child in served.children()
            )
        return served.events("disk_still_full")

    until(finished, "the run")
    assert (1, 7) in priorities
    assert site.hot.names() == [f"day={i}/a.csv" for i in range(4)]
    # watchdog holds a move back for half a second, and would date the run's own by the writes below.
    time.sleep(2)
    for name in (".hidden.csv", "_SUCCESS"):
        site.hot.write(name, b"")
    time.sleep(3)
    assert served.events("indexed") == [] and served.children() == []
    site.hot.write("day=9/deep/new.csv", orders())
    served.wait_for("indexed", files=5)
    assert site("index")["opened"] == 0


@pytest.mark.slow
def test_s3_and_sources_beyond_inotify_are_polled(served, s3):
    bucket, disk = served.site("bucket", hot=Prefix(s3, "hot")), served.site("disk")
    bucket.policy("id < 0", name="bucket")
    disk.policy("id < 0", name="disk")
    no_watches = (
        "import errno, watchdog.observers.inotify as inotify\n"
        "def full(self): raise OSError(errno.ENOSPC, 'inotify watch limit reached')\n"
        "inotify.InotifyEmitter.on_thread_start = full"
    )
    served.start("--poll", "3s", prelude=no_watches)
    for site in (bucket, disk):
        served.wait_for("indexed", policy=site.root.name, files=0)
        site.hot.write("a.csv", orders())
    disk.policy_file.unlink()
    served.wait_for("indexed", policy="bucket", files=1)
    served.wait_for("policy_unloaded", policy="disk")
    assert served.events("polling", path=str(disk.hot.path))


def _is_staging(site):
    return any(name.startswith(".retention-agent") for name in os.listdir(site.hot.path))


def _site_with_many_files(served, **keys):
    site = served.site("sales")
    for i in range(120):
        site.hot.write(f"{i}.csv", orders(60, start=100 * i))
    return site.policy("id % 2 = 0", **keys), site.hot.snapshot()


@pytest.mark.slow
def test_sigterm_in_mid_apply_loses_nothing_and_the_run_is_caught_up(served):
    site, originals = _site_with_many_files(served, schedule=EVERY_SECOND)
    served.start()
    until(lambda: _is_staging(site), "the apply", pause=0.005)
    [run] = served.children()
    run.suspend()
    assert site("status")["unfinished_run"]
    assert served.status_by_file()["sales.yaml"]["state"] == "running"
    assert site.command("run").code == 5
    served.stop()
    assert not run.is_running() and not served.events("run_finished")
    site("restore", "--to", served.root / "whole")
    assert {name: (served.root / "whole" / name).read_bytes() for name in originals} == originals

    served.start().wait_for("run_finished", outcome="applied", cause="catch_up")
    site.policy("id % 2 = 0")
    served.wait_for("policy_loaded", schedule=None)
    served.stop()
    site("restore")
    site.assert_holds(originals)


@pytest.mark.slow
def test_a_crashed_run_is_contained_and_recovered(served, receiver):
    site, originals = _site_with_many_files(served, when={"disk_above": 0})
    served.start("--notify", f"json://127.0.0.1:{receiver.server_port}")
    until(lambda: _is_staging(site), "the apply", pause=0.005)
    served.children()[0].kill()
    assert "killed" in served.wait_for("run_finished", outcome="failed")["summary"]
    assert served.metric("failures_total", policy="test") == 1
    assert site("status")["unfinished_run"] is None
    assert site.hot.names() == sorted(originals)
    until(lambda: "test: run failed" in receiver.titles(), "the notification")


@pytest.mark.slow
def test_downtime_is_caught_up_once_even_without_the_state_folder(served):
    site = served.site("sales")
    site.hot.write("a.csv", orders())
    site.policy("id < 50")("run")
    missed = datetime.now(UTC) + timedelta(seconds=1)
    site.policy("id < 100", schedule=cron_at(missed))
    until(lambda: datetime.now(UTC) > missed, "the scheduled time")
    shutil.rmtree(served.state)
    served.start().wait_for("run_finished", outcome="applied", cause="catch_up")
    until(lambda: served.metric("next_run_timestamp_seconds") > time.time(), "the next time")
    served.stop()
    served.start().wait_for("indexed")
    assert served.events("run_started") == []
    assert served.metric("runs_total", outcome="applied") == 1


@pytest.mark.slow
def test_disk_pressure_takes_the_oldest_and_stops_at_until(served):
    site = served.site("sales")
    for i in range(10):
        site.hot.write(f"{i}.log", b"x" * 9000)
        os.utime(site.hot.path / f"{i}.log", (1e9 + i, 1e9 + i))
    when = {"disk_above": "85%", "until": "60%", "cooldown": "1d"}
    site.policy([{"selector": "files", "older_than": "1d"}], when=when, limits={"max_bytes": "20kB"})
    a_disk_of_100_kb = (
        "import glob, os, shutil, types\n"
        "def usage(path):\n"
        "    used = sum(map(os.path.getsize, glob.glob(f'{path}/*.log')))\n"
        "    return types.SimpleNamespace(used=used, free=100_000 - used)\n"
        "shutil.disk_usage = usage\n"
        "import retention_agent.service.disk_pressure as p; p._archives_on_the_same_disk = lambda _: False"
    )
    served.start(prelude=a_disk_of_100_kb)
    until(lambda: served.metric("disk_used_ratio") == 0.54, served.log.read_text)
    assert site.hot.names() == [f"{i}.log" for i in range(4, 10)]
    assert [event["max_bytes"] for event in served.events("run_started")] == [20_000, 12_000, 3000]
    site.hot.write("new.log", b"x" * 40_000)
    served.wait_for("indexed", files=7)
    assert (served.metric("disk_used_ratio"), len(served.events("run_started"))) == (0.94, 3)


def test_conflicting_policies_are_refused_until_one_goes(served):
    sites = {name: served.site(name) for name in ("outer", "inner", "twin", "twin2", "thief", "fine")}
    for name, site in sites.items():
        site.policy("id < 0", name=name.rstrip("2"))
    (served.root / "link").symlink_to(sites["outer"].hot.path)
    sites["inner"].policy("id < 0", name="inner", source={"path": str(served.root / "link" / "sub")})
    sites["thief"].policy("id < 0", name="thief", source=sites["fine"].cold.place)
    views = served.start().status_by_file()
    assert [file for file in views if views[file]["state"] != "paused"] == ["fine.yaml"]
    assert "overlaps the source of" in views["outer.yaml"]["problem"]
    assert "has the same name" in views["twin.yaml"]["problem"]
    assert "the archive of" in views["thief.yaml"]["problem"]
    sites["inner"].policy_file.unlink()
    served.wait_for("policy_loaded", policy="outer")


@pytest.mark.slow
def test_a_run_waits_for_a_lock_that_someone_else_holds(served):
    site = served.site("sales").policy("id < 50", schedule=EVERY_SECOND)
    with api.open_workspace(site.policy_file, site.state) as workspace, workspace.ledger.journal.lock():
        served.start().wait_for("run_finished", outcome="locked")
        assert served.metric("failures_total") == 0
        assert served.metric("next_run_timestamp_seconds") < time.time()
        served.wait_for("indexed")
        time.sleep(2)
        assert len(served.events("run_started")) == 1


@pytest.mark.slow
def test_a_locked_run_is_retried_before_the_next_scheduled_time(served):
    site = served.site("sales")
    site.hot.write("a.csv", orders())
    site.policy("id < 50")("run")
    missed = datetime.now(UTC) + timedelta(seconds=1)
    site.policy("id < 100", schedule=cron_at(missed))
    until(lambda: datetime.now(UTC) > missed, "the scheduled time")
    quick_retry = "import retention_agent.service.policy_scheduler as s; s._RETRY_DELAY /= 60"
    with api.open_workspace(site.policy_file, site.state) as workspace, workspace.ledger.journal.lock():
        served.start(prelude=quick_retry).wait_for("run_finished", outcome="locked")
    served.wait_for("run_finished", outcome="applied")
    served.stop()


@pytest.mark.slow
def test_a_time_recorded_by_a_clock_far_ahead_does_not_block_runs(served):
    site = served.site("sales").policy("id < 50", schedule=EVERY_SECOND)
    site.hot.write("a.csv", orders())
    record = ServiceRecord(f"{EVERY_SECOND} UTC", served=datetime.now(UTC) + timedelta(days=365))
    save_record(StateFolder(load_policy(site.policy_file), site.state).path / "service.json", record)
    served.start().wait_for("run_finished", outcome="applied")


_CLOCK_GOES_BACK_A_DAY_AT_SIGUSR1 = """
import datetime as dt, signal, time
import apscheduler.schedulers.base
from retention_agent.service import job_scheduler, policy_scheduler
offset, real_time = [0], time.time
time.time = lambda: real_time() + offset[-1]
class Clock(dt.datetime):
    now = staticmethod(lambda zone: dt.datetime.fromtimestamp(time.time(), zone))
apscheduler.schedulers.base.datetime = job_scheduler.datetime = policy_scheduler.datetime = Clock
signal.signal(signal.SIGUSR1, lambda *_: offset.append(-86400))
"""


@pytest.mark.slow
def test_runs_go_on_after_the_clock_is_set_back_a_day(served):
    served.site("sales").policy("id < 0", schedule=EVERY_SECOND).hot.write("a.csv", orders())
    served.start(prelude=_CLOCK_GOES_BACK_A_DAY_AT_SIGUSR1).wait_for("run_finished")
    served.process.send_signal(signal.SIGUSR1)
    # The run under way and the queued one would finish in any case.
    served.wait_for("run_finished", count=len(served.events("run_finished")) + 4)
    served.stop()


def test_systemd_is_notified_of_readiness_liveness_and_the_stop(served, tmp_path_factory):
    address = str(tmp_path_factory.mktemp("sd") / "s")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address)
        systemd.settimeout(60)
        served.start(env={"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "400000"})
        assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        served.process.terminate()
        until(lambda: systemd.recv(99) == b"STOPPING=1", "the stop")
    assert served.process.wait(15) == 0


def test_a_mistaken_start_says_why_and_shows_no_secret(served):
    assert "HOST:PORT" in CliRunner().invoke(cli, ["serve", str(served.policies), "--listen", "9"]).output
    with socket.create_server(("127.0.0.1", 0)) as taken:
        starts = {
            "can't listen": ("--listen", f"127.0.0.1:{taken.getsockname()[1]}"),
            "URL number 1": ("--notify", "nosuch://hunter2-hunter2"),
        }
        for cause, options in starts.items():
            with pytest.raises(AssertionError, match=cause):
                served.start(*options)
            assert served.process.wait(15) in (1, 2) and "hunter2" not in served.log.read_text()
