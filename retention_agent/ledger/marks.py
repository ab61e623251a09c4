"""The marks on thinned files, which say whose ledger has the rest of them."""

import posixpath
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache, partial
from urllib.parse import parse_qsl, urlencode

from retention_agent.datasets.base import Dataset
from retention_agent.errors import FileError
from retention_agent.ledger.places import canonical, has_files, lies_in, place_at, same_place
from retention_agent.ledger.state import LedgerState
from retention_agent.policy.model import Policy

_REQUESTS_AT_ONCE = 8


@dataclass(frozen=True)
class FileMark:
    """The ledger that thinned a file. All its files have the same mark, which a filesystem can store once."""

    policy: str
    source: str
    ledger: str
    seed: str
    """The ledger's `LedgerState.seed`, which stays the same when the ledger moves."""

    @classmethod
    def of(cls, policy: Policy, seed: str) -> "FileMark":
        return cls(policy.name, canonical(policy.source.path), canonical(policy.ledger_place.path), seed)

    @classmethod
    def on(cls, source: Dataset, key: str) -> "FileMark | None":
        """A file's mark. There is none on a file that is gone or can't be read."""
        with suppress(FileError, KeyError):
            values = dict(parse_qsl(source.mark(key) or "", errors="surrogateescape"))
            return cls(values["policy"], values["source"], values["ledger"], values["seed"])
        return None

    @property
    def text(self) -> str:
        """The mark as a query string, in ASCII as S3 metadata must be."""
        return urlencode(asdict(self), safe="/", errors="surrogateescape")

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
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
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
