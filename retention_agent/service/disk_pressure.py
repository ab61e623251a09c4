"""Runs a policy when the source's filesystem is fuller than its `when.disk_above`."""

import os
import shutil
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from retention_agent.policy.model import Policy, When
from retention_agent.service.messages import RunOutcome
from retention_agent.service.policy_runner import PolicyRunner

_DEFAULT_UNTIL_GAP = 0.1


def _path_or_parent(path: str) -> Path:
    """The path, or its parent if it is missing, as an archived one-file source or a new tier is."""
    return Path(path) if os.path.exists(path) else Path(path).parent


def _disk_usage(policy: Policy) -> tuple[int, int]:
    """Used and usable bytes. As in `df`, what is reserved for root is neither."""
    usage = shutil.disk_usage(_path_or_parent(policy.source.path))
    return usage.used, max(usage.used + usage.free, 1)


def disk_used_ratio(policy: Policy) -> float | None:
    """How full the source's filesystem is. None for S3, or if it is unreachable, which indexing reports."""
    if policy.source.is_s3:
        return None
    try:
        used, size = _disk_usage(policy)
    except OSError:
        return None
    return used / size


def _archives_on_the_same_disk(policy: Policy) -> bool:
    if not policy.tiers or policy.tiers[0].is_s3:
        return False
    source, tier = _path_or_parent(policy.source.path), _path_or_parent(policy.tiers[0].path)
    return tier.exists() and source.stat().st_dev == tier.stat().st_dev


def free_disk_space(policy: Policy, when: When, run: Callable[[int], RunOutcome | None]) -> None:
    """Keep calling `run` with the bytes to free, until the disk is down to `until` or runs stop helping."""
    goal = max(when.disk_above - _DEFAULT_UNTIL_GAP, 0) if when.until is None else when.until
    limit, minimum = policy.limits.max_bytes, 0
    while True:
        used, size = _disk_usage(policy)
        if (excess := used - int(goal * size)) <= 0:
            return
        max_bytes = max(excess, minimum) if limit is None else min(max(excess, minimum), limit)
        outcome = run(max_bytes)
        if outcome is None or outcome.status == "refused" or not outcome.backlog:
            return
        if outcome.reclaimed > 0:
            minimum = 0
            if outcome.archived >= outcome.reclaimed and _archives_on_the_same_disk(policy):
                return
        elif max_bytes == limit or max_bytes > size:
            return
        else:
            # The oldest files freed nothing, so let the next run reach newer ones.
            minimum = 4 * max_bytes


class DiskMonitor:
    def __init__(self, runner: PolicyRunner) -> None:
        self._runner, self._policy = runner, runner.policy
        self.used_ratio: float | None = None

    def check(self) -> None:
        """Free space if the disk is too full and `cooldown` has passed. Alert if it stays too full."""
        runner, when = self._runner, self._policy.when
        if when is None or not self._is_above(when.disk_above):
            return
        if runner.record.relieved and datetime.now(UTC) < runner.record.relieved + when.cooldown:
            return
        try:
            free_disk_space(self._policy, when, self._run)
        finally:
            if not runner.stopped:
                runner.update_record(relieved=datetime.now(UTC))
        if not runner.stopped and self._is_above(when.disk_above):
            body = f"The disk is {self.used_ratio:.0%} full, and this policy can free no more for now."
            runner.log.error("disk_still_full", used=self.used_ratio)
            runner.notifier.alert(self._policy.name, "disk", "disk still full", body)

    def _is_above(self, limit: float) -> bool:
        """Measure the disk against `limit`, and resolve the alert if it has room again."""
        self.used_ratio = used = disk_used_ratio(self._policy)
        if used is not None and used <= limit:
            self._runner.notifier.resolve(
                self._policy.name, "disk", "disk has room", f"It is {used:.0%} full."
            )
        return used is not None and used > limit

    def _run(self, max_bytes: int) -> RunOutcome | None:
        response = self._runner.run("disk", max_bytes)
        return response.outcome if response else None
