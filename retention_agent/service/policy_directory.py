"""The policies in a folder: which may run, and why the others are paused."""

import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from retention_agent.policy.checks import contains
from retention_agent.policy.model import Policy
from retention_agent.service.child import Child
from retention_agent.service.messages import DiskReading, Order

Stamps = dict[Path, tuple[int, ...]]
_SUFFIXES = (".yaml", ".yml")
_READ_TIMEOUT_S = 120
_RETRY_S = 60


def stamps_in(folder: Path) -> Stamps:
    """Links are followed, as a Kubernetes ConfigMap needs. Editors' hidden files are left out."""
    stamps: Stamps = {}
    for file in sorted(folder.iterdir()):
        if file.suffix.lower() in _SUFFIXES and not file.name.startswith("."):
            try:
                status = os.stat(file)
                stamps[file] = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            except OSError:
                stamps[file] = ()
    return stamps


class Roster:
    def __init__(self) -> None:
        self.child = Child()
        self._stamps: Stamps = {}
        self._readings: dict[Path, DiskReading] = {}
        self._retry_at = float("inf")

    def forget(self) -> None:
        """Have every file read again."""
        self._retry_at = 0

    def is_current(self, stamps: Stamps) -> bool:
        return stamps == self._stamps and time.monotonic() < self._retry_at

    def update(self, stamps: Stamps) -> list[DiskReading]:
        if time.monotonic() >= self._retry_at:
            self._stamps, self._retry_at = {}, float("inf")
        changed = tuple(file for file in stamps if stamps[file] != self._stamps.get(file))
        self._stamps = stamps
        if changed:
            answer = self.child.ask(Order("read", files=changed), _READ_TIMEOUT_S)
            unread = [DiskReading(file, f"{file} could not be read: {answer.error}") for file in changed]
            self._readings |= {reading.file: reading for reading in answer.readings or unread}
            if answer.error:
                self._retry_at = time.monotonic() + _RETRY_S
        self._readings = {file: self._readings[file] for file in stamps}
        policies = [reading.policy for reading in self._readings.values() if reading.policy]
        return [_with_conflicts(reading, policies) for reading in self._readings.values()]


def _with_conflicts(reading: DiskReading, policies: list[Policy]) -> DiskReading:
    """Both sides of a conflict are refused, so that the outcome does not depend on which came first."""
    if (policy := reading.policy) is None:
        return reading
    found = [cause for other in policies if other is not policy for cause in _conflicts(policy, other)]
    return replace(reading, problem="\n".join(found)) if found else reading


def _conflicts(policy: Policy, other: Policy) -> Iterator[str]:
    if policy.name == other.name:
        yield f"{policy.where('name')}: {other.file} has the same name; give each policy its own"
    if contains(policy.source, other.source) or contains(other.source, policy.source):
        yield (
            f"{policy.where('source')}: overlaps the source of {other.file}, so the two would rewrite "
            "each other's files; give each its own folder, or merge their steps into one policy"
        )
    for place in (*other.tiers, other.ledger_place):
        own_folder = place.model_copy(update={"path": f"{place.path.rstrip('/')}/{other.name}"})
        if contains(policy.source, own_folder) or contains(own_folder, policy.source):
            yield f"{policy.where('source')}: overlaps {own_folder.path}, the archive of {other.file}"
            return
