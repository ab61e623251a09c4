"""The marks on thinned files, which say whose ledger has the rest of them."""

import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from functools import cache, partial
from typing import Any
from urllib.parse import parse_qsl, urlencode

from retention_agent.datasets.base import Dataset
from retention_agent.errors import FileError
from retention_agent.ledger.lineage import Lineage
from retention_agent.ledger.places import canonical, has_files, lies_in, place_at, same_place
from retention_agent.ledger.state import LedgerState
from retention_agent.policy.model import Policy

REQUESTS_AT_ONCE = 8
_NUMBERS: dict[str, Callable[[Any], Any]] = {
    "kept": float,
    **dict.fromkeys(("rows", "rows_original", "rows_deleted", "columns_removed"), int),
}


@dataclass(frozen=True)
class FileMark:
    """The ledger that thinned a file, and what the file lacked when the agent last wrote it.

    It holds no row's values and no column's name. The marks of earlier releases end at `seed`.
    """

    policy: str
    source: str
    ledger: str
    seed: str
    """The ledger's `LedgerState.seed`, which stays the same when the ledger moves."""
    kept: float | None = None
    """The share of its rows that the file still has."""
    rows: int | None = None
    rows_original: int | None = None
    rows_deleted: int | None = None
    columns_removed: int | None = None
    """How many columns lack some or all of their values."""
    rest: str | None = None
    """What became of the removed data: `archived`, `deleted` or `partly deleted`."""
    archive: str | None = None
    """The first tier, if anything is archived. Parts may have moved on to later tiers."""
    expires: str | None = None
    """The date from which `delete_after` deletes archived data."""

    @classmethod
    def of(cls, policy: Policy, seed: str, file: Lineage) -> "FileMark":
        """The mark for a file that has takes."""
        rows, original, archived = len(file.ids), file.rows - len(file.absent), file.archived
        expires = min((take.expires for take in archived if take.expires), default=None)
        return cls(
            policy.name,
            canonical(policy.source.path),
            canonical(policy.ledger_place.path),
            seed,
            kept=float(f"{rows / original:.6g}") if original else None,
            rows=rows,
            rows_original=original,
            rows_deleted=len(file.deleted) or None,
            columns_removed=len(file.taken_cells) or None,
            rest="archived" if archived == file.takes else "partly deleted" if archived else "deleted",
            archive=canonical(policy.tiers[0].path) if archived and policy.tiers else None,
            expires=expires.date().isoformat() if expires else None,
        )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> "FileMark | None":
        """The mark with these values, or None if they are no mark's. Unknown keys are ignored."""
        with suppress(TypeError, ValueError, OverflowError):
            names = (field.name for field in fields(cls) if field.name in values)
            return cls(**{name: _NUMBERS.get(name, str)(values[name]) for name in names})
        return None

    @classmethod
    def on(cls, source: Dataset, key: str) -> "FileMark | None":
        """The mark among a file's attributes. There is none on a file that is gone or can't be read."""
        with suppress(FileError):
            return cls.parse(dict(parse_qsl(source.mark(key) or "", errors="surrogateescape")))
        return None

    @property
    def values(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    @property
    def text(self) -> str:
        """The mark as a query string, in ASCII as S3 metadata must be."""
        return urlencode(self.values, safe="/", errors="surrogateescape")

    def is_from(self, policy: Policy, seed: str) -> bool:
        """Whether the policy's ledger wrote it. `seed` is that ledger's, and empty before its first run."""
        in_place = self.policy == policy.name and same_place(self.ledger, policy.ledger_place.path)
        return bool(seed) and (self.seed == seed or in_place)


def read_marks(source: Dataset, policy: Policy, keys: Sequence[str]) -> Iterator[tuple[str, FileMark]]:
    """The keys that have a mark, each with it, as the storage has them now.

    Copies are left out: a file is one if it lies outside its mark's source, and that source is still there.
    """

    @cache
    def is_there(path: str) -> bool:
        place = place_at(path, policy)
        return place is not None and has_files(place)

    root, read = canonical(source.url), partial(FileMark.on, source)
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
        marks = list(threads.map(read, keys) if policy.source.is_s3 else map(read, keys))
    for key, mark in zip(keys, marks, strict=True):
        if mark and (lies_in(posixpath.join(root, key), mark.source) or not is_there(mark.source)):
            yield key, mark


def foreign_marks(
    source: Dataset, policy: Policy, state: LedgerState, keys: Sequence[str]
) -> dict[str, FileMark]:
    """By key, the marks of those source files that another ledger has thinned."""
    marks = read_marks(source, policy, keys)
    return {key: m for key, m in marks if m.seed not in state.discarded and not m.is_from(policy, state.seed)}


def has_own_mark(source: Dataset, policy: Policy, seed: str, key: str) -> bool:
    """Whether a source file carries the mark of the policy's ledger, whose seed is given."""
    mark = FileMark.on(source, key)
    return mark is not None and mark.is_from(policy, seed)
