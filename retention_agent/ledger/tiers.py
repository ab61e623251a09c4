"""Storing, finding and reading the parts in a policy's tiers."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from retention_agent.errors import FileError
from retention_agent.ledger.content import content_of
from retention_agent.ledger.lineage import Part
from retention_agent.policy.model import Policy
from retention_agent.stores.base import BlobStore, ColdError, MissingError, StoreError
from retention_agent.stores.opening import open_store

WHOLE_FILES = "whole-files"
FOLDERS = ("parts", "guard", "digests", WHOLE_FILES)
"""A run writes to `FOLDER/RUN/` in a tier."""


class DamagedError(FileError):
    """A part's bytes are not those that were written."""


def new_key(run: str, stem: str, suffix: str, folder: str = "parts") -> str:
    """A new random key for a file of a run, so that a task that runs twice never collides with itself."""
    return f"{folder}/{run}/{stem}.{secrets.token_hex(4)}.{suffix}"


def kind_in_name(name: str) -> str:
    """The `KIND` in a part's file name `LINEAGE.XXXX.KIND...`, or an empty string."""
    return [*name.split("."), "", ""][2]


class Tiers:
    """The policy's folder in each tier. Without a tier, the ledger's place stands in."""

    def __init__(self, policy: Policy) -> None:
        places = (*policy.tiers, policy.ledger_place)
        self.stores = {place.path: open_store(place, policy.name) for place in places}
        self.first = places[0].path

    def put(self, tier: str, key: str, content: bytes | Path) -> Part:
        """Store a part durably and read it back. A path is consumed."""
        store = self.stores[tier]
        expected = content_of(content if isinstance(content, Path) else [content])
        try:
            store.create(key, content)
            found = content_of(store.chunks(key))
        except FileError as error:
            raise StoreError(f"can't write to the tier {store.url}: {error}") from None
        if found != expected:
            raise StoreError(f"{store.url}/{key} did not read back as written; check that storage")
        return Part(tier, key, expected)

    def store_of(self, part: Part) -> BlobStore:
        """The store that has a part. Keys are unique, so it is found even in a tier that has moved."""
        for tier in sorted(self.stores, key=lambda path: path != part.tier):
            if self.stores[tier].stat(part.key):
                return self.stores[tier]
        hint = "" if part.tier in self.stores else "; add that tier back to the policy"
        raise MissingError(f"the part {part.key} is missing from {part.tier}{hint}")

    def tier_with(self, key: str) -> str | None:
        return next((tier for tier, store in self.stores.items() if store.stat(key)), None)

    def keys_of_run(self, run: str) -> set[str]:
        stores = self.stores.values()
        return {key for store in stores for folder in FOLDERS for key in store.keys(f"{folder}/{run}")}

    def require_thawed(self, parts: list[Part]) -> None:
        """Request a thaw of the parts that are cold, and raise `ColdError` unless all can be read now."""
        by_key = {part.key: part for part in parts}
        ready = [self.store_of(part).thaw(key) for key, part in by_key.items()]
        if not all(ready):
            raise ColdError("its parts are thawing in cold storage; run the command again in some hours")

    def chunks(self, part: Part) -> Iterator[bytes]:
        length = None if part.offset is None else part.content.size
        return iter(()) if length == 0 else self.store_of(part).chunks(part.key, part.offset or 0, length)

    def check(self, part: Part, data: Path | list[bytes] | None = None) -> None:
        """Raise `DamagedError` unless `data`, or else the stored part, has the part's checksum."""
        if content_of(data or self.chunks(part)) != part.content:
            raise DamagedError(f"the part {part.key} in {part.tier} is damaged: its checksum differs")

    def copy(self, part: Part, to: Path) -> None:
        with to.open("wb") as stream:
            stream.writelines(self.chunks(part))
        self.check(part, to)

    @contextmanager
    def fetch(self, part: Part, scratch: Path) -> Iterator[Path]:
        """The part on local disk, checked against its checksum."""
        if part.offset is None:
            with self.store_of(part).fetch(part.key, scratch) as path:
                self.check(part, path)
                yield path
            return
        path = scratch / secrets.token_hex(8)
        try:
            self.copy(part, path)
            yield path
        finally:
            path.unlink(missing_ok=True)
