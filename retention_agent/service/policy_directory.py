"""Loads the policy files of a folder, and finds the conflicts between them."""

import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from retention_agent.policy.checks import place_contains
from retention_agent.policy.model import Policy
from retention_agent.service.messages import PolicyFile, WorkerRequest
from retention_agent.service.worker_client import WorkerClient

FileSignatures = dict[Path, tuple[int, ...]]
_SUFFIXES = (".yaml", ".yml")
_READ_TIMEOUT_S = 120
_RETRY_S = 60


def policy_file_signatures(folder: Path) -> FileSignatures:
    """The inode, size and times of each policy file, which change when the file does.

    Links are followed, as a Kubernetes ConfigMap needs. Editors' hidden files are left out.
    """
    signatures: FileSignatures = {}
    for file in sorted(folder.iterdir()):
        if file.suffix.lower() in _SUFFIXES and not file.name.startswith("."):
            try:
                status = os.stat(file)
                signatures[file] = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            except OSError:
                signatures[file] = ()
    return signatures


class PolicyDirectory:
    """A cache of loaded policy files."""

    def __init__(self) -> None:
        self.worker = WorkerClient()
        self._signatures: FileSignatures = {}
        self._files: dict[Path, PolicyFile] = {}
        self._reread_at = float("inf")

    def invalidate(self) -> None:
        """Make the next `load` read every file again."""
        self._reread_at = 0

    def is_current(self, signatures: FileSignatures) -> bool:
        return signatures == self._signatures and time.monotonic() < self._reread_at

    def load(self, signatures: FileSignatures) -> list[PolicyFile]:
        """Every policy file, with conflicts as problems. Only changed files are read, by a worker."""
        if time.monotonic() >= self._reread_at:
            self._signatures, self._reread_at = {}, float("inf")
        changed = tuple(path for path in signatures if signatures[path] != self._signatures.get(path))
        self._signatures = signatures
        if changed:
            response = self.worker.ask(WorkerRequest("read", files=changed), _READ_TIMEOUT_S)
            unread = [PolicyFile(path, f"{path} could not be read: {response.error}") for path in changed]
            self._files |= {file.path: file for file in response.policy_files or unread}
            if response.error:
                self._reread_at = time.monotonic() + _RETRY_S
        self._files = {path: self._files[path] for path in signatures}
        policies = [file.policy for file in self._files.values() if file.policy]
        return [_with_conflicts(file, policies) for file in self._files.values()]


def _with_conflicts(file: PolicyFile, policies: list[Policy]) -> PolicyFile:
    """The file with its conflicts as its problem. Both sides get one, so load order does not matter."""
    if (policy := file.policy) is None:
        return file
    conflicts = [text for other in policies if other is not policy for text in _conflicts(policy, other)]
    return replace(file, problem="\n".join(conflicts)) if conflicts else file


def _conflicts(policy: Policy, other: Policy) -> Iterator[str]:
    if policy.name == other.name:
        yield f"{policy.where('name')}: {other.file} has the same name; give each policy its own"
    if place_contains(policy.source, other.source) or place_contains(other.source, policy.source):
        yield (
            f"{policy.where('source')}: overlaps the source of {other.file}, so the two would rewrite "
            "each other's files; give each its own folder, or merge their steps into one policy"
        )
    for place in (*other.tiers, other.ledger_place):
        archive = place.model_copy(update={"path": f"{place.path.rstrip('/')}/{other.name}"})
        if place_contains(policy.source, archive) or place_contains(archive, policy.source):
            yield f"{policy.where('source')}: overlaps {archive.path}, the archive of {other.file}"
            return
