"""Schedules across clock changes, instalments under pressure, and what logs may say."""

import shutil
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from retention_agent.policy.model import Policy
from retention_agent.service import logs, watching
from retention_agent.service.cron import Cron
from retention_agent.service.messages import Outcome
from retention_agent.service.pressure import relieve


def policy(**keys):
    return Policy.model_validate({"version": 1, "name": "p", "source": "/", "forget": ()} | keys)


def times(schedule, start, count, timezone="Europe/Paris"):
    cron, found = Cron(policy(schedule=schedule, timezone=timezone)), [None]
    for _ in range(count):
        found.append(cron.get_next_fire_time(found[-1], found[-1] or datetime.fromisoformat(f"{start}Z")))
    return [f"{time:%a %d %H:%M}" for time in found[1:]]


def test_weekday_0_and_7_are_sunday():
    assert times("0 3 * * 0", "2027-01-04T00:00", 1) == times("0 3 * * 7", "2027-01-04T00:00", 1)
    assert times("0 3 * * 0", "2027-01-04T00:00", 1) == ["Sun 10 02:00"]


def test_a_clock_change_fires_once_at_a_time_that_exists():
    assert times("30 2 * * *", "2027-03-27T00:00", 3) == ["Sat 27 01:30", "Sun 28 01:00", "Mon 29 00:30"]
    assert times("30 2 * * *", "2027-10-30T00:00", 3) == ["Sat 30 00:30", "Sun 31 00:30", "Mon 01 01:30"]
    assert times("30 * * * *", "2027-10-31T00:00", 3) == ["Sun 31 00:30", "Sun 31 01:30", "Sun 31 02:30"]


@pytest.mark.parametrize("now", ["00:31", "01:00", "01:10", "01:31"])
def test_a_run_during_the_repeated_hour_does_not_bring_its_time_back(now):
    assert times("30 2 * * *", f"2027-10-31T{now}", 1) == ["Mon 01 01:30"]


def test_missed_times_make_one_run():
    now = datetime(2027, 5, 1, 12, tzinfo=UTC)
    following = Cron(policy(schedule="0 * * * *")).get_next_fire_time(now - timedelta(days=90), now)
    assert following == now + timedelta(hours=1)


@pytest.mark.parametrize(
    ("keys", "runs", "allowances"),
    [
        ({}, [(60, True), (200, True)], [150, 90]),
        ({}, [(10, False)], [150]),
        ({}, [None], [150]),
        ({}, [(0, True), (0, True), (0, True)], [150, 600, 2400]),
        ({"limits": {"max_bytes": 200}}, [(0, True), (0, True)], [150, 200]),
        ({"tiers": ["/same-disk"]}, [(10, True)], [150]),
    ],
)
def test_instalments_go_on_while_they_help(monkeypatch, keys, runs, allowances):
    disk, asked, runs = SimpleNamespace(used=900, free=100), [], iter(runs)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)

    def run(allowance):
        asked.append(allowance)
        if (step := next(runs)) is None:
            return None
        disk.used, disk.free = disk.used - step[0], disk.free + step[0]
        return Outcome("run", "applied", "", step[0], step[0], 0, backlog=step[1])

    pressed = policy(when={"disk_above": 0.85}, **keys)
    relieve(pressed, pressed.when, run)
    assert asked == allowances


def test_network_filesystems_are_told_by_the_topmost_mount(monkeypatch, tmp_path):
    mounts = [("/", "ext4"), (str(tmp_path), "autofs"), (str(tmp_path), "nfs4"), (f"{tmp_path}/ssd", "xfs")]
    listed = [SimpleNamespace(mountpoint=point, fstype=kind) for point, kind in mounts]
    monkeypatch.setattr(watching.psutil, "disk_partitions", lambda all: listed)
    assert [watching.is_remote(tmp_path / name) for name in ("data", "ssd/data", "ssd2")] == [
        True,
        False,
        True,
    ]


def test_keys_and_passwords_are_taken_out_of_what_children_say(monkeypatch):
    monkeypatch.setattr(logs, "_secrets", ["wJalrXUtnFEMI"])
    said = "bad key wJalrXUtnFEMI for https://me:pass@word@proxy:80/a@b"
    assert logs.redact(said) == "bad key *** for https://***@proxy:80/a@b"
