"""How many bytes each run under disk pressure is asked to free."""

import shutil
from types import SimpleNamespace

import pytest

from retention_agent.service.disk_pressure import free_disk_space
from retention_agent.service.messages import RunOutcome
from tests.service.served import make_policy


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
def test_runs_repeat_while_they_help(monkeypatch, keys, runs, allowances):
    disk, asked, runs = SimpleNamespace(used=900, free=100), [], iter(runs)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)

    def run(allowance):
        asked.append(allowance)
        if (step := next(runs)) is None:
            return None
        disk.used, disk.free = disk.used - step[0], disk.free + step[0]
        return RunOutcome("run", "applied", "", step[0], step[0], 0, backlog=step[1])

    policy = make_policy(when={"disk_above": 0.85}, **keys)
    free_disk_space(policy, policy.when, run)
    assert asked == allowances
