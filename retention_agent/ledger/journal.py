"""Reading and appending manifests, and the snapshot that saves reading them all."""

import getpass
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice

from retention_agent.errors import FileError, LockedError
from retention_agent.ledger.manifest import VERSION, Manifest, seal, unseal
from retention_agent.ledger.results import LEDGER, Problem
from retention_agent.ledger.state import LedgerState
from retention_agent.ledger.tiers import DamagedError
from retention_agent.policy.model import Policy
from retention_agent.stores.base import ExistsError, MissingError, StoreError
from retention_agent.stores.opening import open_store

SNAPSHOT = "ledger/snapshot"
_NAME = re.compile(r"ledger/(\d{8})\.json")
_READ_AHEAD = 16


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(2)}"


def current_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


def manifest_key(number: int) -> str:
    return f"ledger/{number:08}.json"


@dataclass(frozen=True)
class Snapshot:
    version: int
    state: LedgerState


class Journal:
    """One policy's ledger. A manifest that is damaged or missing is passed over, and `problems` names it."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.store = open_store(policy.ledger_place, policy.name)

    @contextmanager
    def lock(self) -> Iterator[None]:
        with self.store.lock("ledger/lock"):
            # A run that was killed while writing its first manifest left a draft and no other trace.
            self.store.sweep(new_run_id(), ["ledger"])
            yield

    def numbers(self, after: int = 0) -> list[int]:
        """The numbers of the stored manifests, ascending."""
        keys = self.store.keys("ledger", after=manifest_key(after))
        return [int(match[1]) for key in keys if (match := _NAME.fullmatch(key))]

    def head(self, at_least: int = 0) -> int:
        """The number of the last manifest, or `at_least` if there is no later one."""
        return max(self.numbers(at_least), default=at_least)

    def _read_key(self, key: str) -> bytes:
        try:
            return self.store.read(key)
        except MissingError:
            raise
        except FileError as error:
            raise StoreError(f"{self.store.url}/{key}: {error}") from None

    def read(self, number: int) -> Manifest | Problem:
        key = manifest_key(number)
        try:
            manifest = unseal(Manifest, self._read_key(key), f"{self.store.url}/{key}")
            if manifest.number == number:
                return manifest
        except MissingError:
            return Problem("missing", LEDGER, f"the manifest {key} is missing", key)
        except DamagedError:
            pass
        return Problem("damaged", LEDGER, f"the manifest {key} is damaged", key)

    def _read_all(self, numbers: Iterable[int]) -> Iterator[Manifest | Problem]:
        numbers = iter(numbers)
        with ThreadPoolExecutor(8 if self._policy.ledger_place.is_s3 else 1) as readers:
            while some := list(islice(numbers, _READ_AHEAD)):
                yield from readers.map(self.read, some)

    def manifests(self, numbers: Iterable[int] | None = None) -> Iterator[Manifest]:
        found = self._read_all(range(1, self.head() + 1) if numbers is None else numbers)
        return (manifest for manifest in found if isinstance(manifest, Manifest))

    def newest_first(self) -> Iterator[Manifest]:
        found = map(self.read, range(self.head(), 0, -1))
        return (manifest for manifest in found if isinstance(manifest, Manifest))

    def problems(self, numbers: Iterable[int]) -> dict[int, Problem]:
        """By number, those of these manifests that can't be read."""
        numbers = sorted(numbers)
        found = zip(numbers, self._read_all(numbers), strict=True)
        return {number: problem for number, problem in found if isinstance(problem, Problem)}

    def snapshot(self) -> LedgerState | None:
        """The stored snapshot, if there is one. Raises `DamagedError` if it can't be used."""
        try:
            state = unseal(Snapshot, self._read_key(SNAPSHOT), f"{self.store.url}/{SNAPSHOT}").state
        except MissingError:
            return None
        last = self.read(state.number)
        if isinstance(last, Manifest) and last.run != state.last_run:
            raise DamagedError("it is of another history than the manifests")
        return state

    def load(self) -> LedgerState:
        """The state now, from the snapshot and the manifests after it."""
        with suppress(DamagedError):
            return self.replay(self.snapshot())
        return self.replay()

    def replay(self, start: LedgerState | None = None) -> LedgerState:
        state = start or LedgerState()
        head = self.head(state.number)
        for manifest in self.manifests(range(state.number + 1, head + 1)):
            state.apply_manifest(manifest)
        state.skip_to(head)
        return state

    def save_snapshot(self, state: LedgerState) -> None:
        """Store the snapshot. It is a cache, so a failure is ignored."""
        with suppress(FileError, StoreError):
            self.store.overwrite(SNAPSHOT, seal(Snapshot(VERSION, state)))

    def append(self, manifest: Manifest) -> None:
        """Write a manifest durably and read it back. Raises `LockedError` if its number is taken."""
        key, data = manifest_key(manifest.number), seal(manifest)
        try:
            self.store.create(key, data)
            if self.store.read(key) != data:
                raise StoreError(f"{self.store.url}/{key} did not read back as written; check that storage")
        except ExistsError:
            raise LockedError(f"another agent is writing to {self.store.url}; let it finish") from None
        except FileError as error:
            raise StoreError(f"can't write the ledger at {self.store.url}: {error}") from None
