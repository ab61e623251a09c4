"""Reading and appending manifests."""

import getpass
import os
import re
import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from retention_agent.errors import FileError, LockedError, RetentionError, UsageError
from retention_agent.ledger.manifest import Manifest, seal, unseal
from retention_agent.ledger.state import State
from retention_agent.policy.model import Policy
from retention_agent.stores.base import ExistsError, StoreError
from retention_agent.stores.opening import open_store

_NAME = re.compile(r"ledger/(\d{8})\.json")
_READ_AHEAD = 16
_MOST_NEIGHBOURS = 200


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(2)}"


def current_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


def _key(number: int) -> str:
    return f"ledger/{number:08}.json"


class Journal:
    """One policy's ledger."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.store = open_store(policy.ledger_place, policy.name)

    def check_not_renamed(self) -> None:
        """Under a new name a policy would see no history, and thin the survivors again."""
        try:
            names = open_store(self._policy.ledger_place).folders()
        except StoreError:
            return
        for name in names[:_MOST_NEIGHBOURS]:
            with suppress(RetentionError):
                first = Journal(self._policy.model_copy(update={"name": name})).read(1)
                if first.source == self._policy.source.path:
                    break
        else:
            return
        raise UsageError(
            f"{self._policy.where('name')}: the policy `{name}` already keeps a ledger for this source in "
            f"{self._policy.ledger_place.path}; use that name, or rename its folder in every tier"
        )

    @contextmanager
    def lock(self) -> Iterator[None]:
        with self.store.lock("ledger/lock"):
            # A run that was killed while writing its first manifest left a draft and no other trace.
            place = self._policy.ledger_place
            drafts = self.store if place.is_s3 else open_store(place, f"{self._policy.name}/ledger")
            drafts.sweep(new_run_id())
            yield

    def head(self) -> int:
        """The number of the last manifest, after seeing that none before it is missing."""
        numbers = {int(match[1]) for key in self.store.keys("ledger") if (match := _NAME.fullmatch(key))}
        # A listing that ran beside a writer can miss a name, so look again before calling it lost.
        for number in set(range(1, max(numbers, default=0))) - numbers:
            if self.store.stat(_key(number)) is None:
                raise RetentionError(
                    f"{self.store.url}/{_key(number)}: this manifest is missing; "
                    "put it back from a backup of the tier"
                )
        return max(numbers, default=0)

    def read(self, number: int) -> Manifest:
        where = f"{self.store.url}/{_key(number)}"
        try:
            manifest = unseal(self.store.read(_key(number)), where)
        except FileError as error:
            raise StoreError(f"{where}: {error}") from None
        if manifest.number != number:
            raise RetentionError(f"{where}: holds manifest {manifest.number}; put the right one back")
        return manifest

    def manifests(self) -> Iterator[Manifest]:
        head = self.head()
        with ThreadPoolExecutor(8) as readers:
            for start in range(1, head + 1, _READ_AHEAD):
                yield from readers.map(self.read, range(start, min(start + _READ_AHEAD, head + 1)))

    def newest_first(self) -> Iterator[Manifest]:
        return map(self.read, range(self.head(), 0, -1))

    def replay(self) -> State:
        state = State()
        for manifest in self.manifests():
            state.fold(manifest)
        return state

    def append(self, manifest: Manifest) -> None:
        """Returns once the manifest is durable and has been read back."""
        key, data = _key(manifest.number), seal(manifest)
        try:
            self.store.create(key, data)
            if self.store.read(key) != data:
                raise StoreError(f"{self.store.url}/{key} did not read back as written; check that storage")
        except ExistsError:
            raise LockedError(f"another agent is writing to {self.store.url}; let it finish") from None
        except FileError as error:
            raise StoreError(f"can't write the ledger at {self.store.url}: {error}") from None
