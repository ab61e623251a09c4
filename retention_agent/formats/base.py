"""The interface that every format implements, and the values that pass through it.

A row's id is its position in the original file and never changes. Ids ascend in file order, so the set of
ids still in a hot file says which id each of its rows has.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

from blake3 import blake3
from pyroaring import BitMap

from retention_agent.formats.doubt import StoredDoubt
from retention_agent.policy.model import CsvOptions

if TYPE_CHECKING:
    import pyarrow as pa

    from retention_agent.formats.idmap import IdMap

ROW_ID = "__row_id"
"""The int64 column that every part has beside its data."""

BATCH_BYTES = 16_000_000
"""About how much decoded data a format holds in one batch."""

READ_BACK_MISMATCH = "the new file did not read back as written, so the old one stays; check the disk"

Kind = Literal["empty", "boolean", "integer", "number", "date", "timestamp", "text", "other"]


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    blankable: bool = True
    """False for a column that can't hold NULL."""
    spelling: str | None = None
    """In a text file, the decimal mark or date order of the values, such as `comma` or `dmy+zone`."""
    doubt: StoredDoubt | None = None
    """Why the column is read as text although it looks like dates or numbers."""


@dataclass(frozen=True)
class Dialect:
    """How a text file's bytes become records and fields."""

    compression: Literal["gz", "zst"] | None = None
    encoding: str = "utf-8"
    delimiter: str = ","
    header: bool = True
    skip_rows: int = 0
    width: int = 0
    """The most fields that a delimited row may have: the columns, and any empty fields after them."""


@lru_cache(maxsize=256)
def _intern(columns: tuple[Column, ...]) -> tuple[Column, ...]:
    """Intern a tuple of columns. A copy for each of many files would be most of the coordinator's memory."""
    return columns


@dataclass(frozen=True)
class Layout:
    """All that is needed to read a file the same way again. It is stored, and holds no row's values."""

    format: Literal["parquet", "csv", "jsonl"]
    columns: tuple[Column, ...]
    dialect: Dialect | None = None
    hints: tuple[Column, ...] = ()
    """The types of JSON Lines keys that `columns` leaves out, each named by the key's `name_digest`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", _intern(self.columns))
        object.__setattr__(self, "hints", _intern(self.hints))

    def __reduce__(self) -> tuple[type[Layout], tuple[object, ...]]:
        return Layout, (self.format, self.columns, self.dialect, self.hints)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def hint_for(self, name: str) -> Column | None:
        """The column that the hints describe for this key, if any."""
        hint = self._hints_by_digest.get(name_digest(name)) if self.hints else None
        return hint and replace(hint, name=name)

    @cached_property
    def _hints_by_digest(self) -> dict[str, Column]:
        return {hint.name: hint for hint in self.hints}


def name_digest(name: str) -> str:
    """A short digest of a column's name, whatever its letter case."""
    return blake3(name.lower().encode(errors="backslashreplace")).hexdigest(8)


def hash_json_keys(layout: Layout) -> Layout:
    """A JSON Lines layout with hints in place of its columns, as keys can be data. Others are unchanged."""
    if layout.format != "jsonl":
        return layout
    hints = (*layout.hints, *(replace(column, name=name_digest(column.name)) for column in layout.columns))
    return replace(layout, columns=(), hints=tuple({hint.name: hint for hint in hints}.values()))


@dataclass(frozen=True)
class FileInfo:
    """The result of `Format.survey`."""

    layout: Layout
    rows: int
    witnesses: tuple[int, ...] = ()
    """Positions of rows without which a reader would infer other types."""
    times: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The least and greatest value of date and timestamp columns, in seconds since 1970, where known."""
    unwritable: str | None = None
    """Why the file can be read but not faithfully rewritten."""


@dataclass(frozen=True)
class Removal:
    """What to take out of one file. All sets hold row ids."""

    ids: BitMap
    """The rows now in the file."""
    rows: BitMap
    """The rows to take whole."""
    columns: tuple[str, ...] = ()
    cells: BitMap = field(default_factory=BitMap)
    """The staying rows whose `columns` are taken. With `drop`, that is all of them."""
    drop: bool = False


@dataclass(frozen=True)
class SplitOutputs:
    """Where `split` writes. A part is written only if the removal has rows, or columns, to put in it."""

    hot: Path
    rows: Path
    cells: Path


@dataclass(frozen=True)
class LocalPart:
    """A part on local disk."""

    kind: Literal["rows", "cells"]
    path: Path


@dataclass(frozen=True)
class MappedPart:
    """A part on local disk that was taken from an earlier version of the hot file, under other row ids."""

    kind: Literal["rows", "cells"]
    path: Path
    format: str
    """The format of the file that it was taken from."""
    ids: IdMap
    """From the part's ids to the hot file's. Rows of the part that it does not map are ignored."""
    constants: Mapping[str, pa.Scalar] = field(default_factory=dict)
    """Values that all its rows had as partitions, and that the hot file has as columns."""


class Format(Protocol):
    """Reads and rewrites the files of one format, in batches.

    Each method raises `FileError` for a file that it can't handle, and leaves a failure of the disk as
    `OSError`. Paths are local and their names mean nothing.
    """

    def survey(self, path: Path, name: str, options: CsvOptions, known: Layout | None = None) -> FileInfo:
        """Find the layout and row count of the file called `name`.

        `known` is its layout when the agent last wrote it. Its dialect and spellings are kept, so that rows
        keep their numbers and meaning. Its hints apply to the keys that the file has, and the result has no
        hints.
        """

    def read(
        self, path: Path, layout: Layout, columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Every row's typed values, in order. With no columns, the batches still have their lengths."""

    def read_sample(self, path: Path, layout: Layout, positions: BitMap) -> Iterator[pa.RecordBatch]:
        """The typed values of the rows at these positions, in order. Those past the end are ignored."""

    def split(self, path: Path, layout: Layout, removal: Removal, out: SplitOutputs) -> Layout:
        """Write the new hot file and the parts, and return the hot file's layout.

        It returns only after reading all of them back and seeing that they rebuild the original.
        For JSON Lines, that layout and each part name only the keys of their own records.
        """

    def rebuild(
        self, path: Path | None, layout: Layout, ids: BitMap, parts: Sequence[LocalPart], out: Path
    ) -> Layout:
        """Put parts back into a hot file, check the result by reading it back, and return its layout.

        `parts` are newest first; of one take, the cells part is the newer. Rows past the last of `ids` were
        appended by the owner: they come last, unchanged. Cells of absent rows are ignored. Without a hot
        file, the result has the rows of the parts alone.
        """

    def read_part(self, path: Path, *, whole: bool = False) -> Iterator[pa.RecordBatch]:
        """`ROW_ID` and the typed values of a rows part, or the taken columns of a cells part.

        With `whole`, any other values that a cells part holds come too.
        """

    def scrub_part(self, path: Path, rows: BitMap, out: Path, *, deleted: bool = True) -> None:
        """Copy a part without these rows. If they are `deleted`, the order of their categories goes too."""
