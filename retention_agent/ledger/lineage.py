"""What the ledger knows of one file."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Literal

from pyroaring import BitMap

from retention_agent.formats.base import Layout, hash_json_keys
from retention_agent.ledger.codec import Blob, RowSet
from retention_agent.ledger.content import Content
from retention_agent.policy.labels import StepLabel


@dataclass(frozen=True)
class Part:
    """One of the agent's files in a tier."""

    tier: str
    key: str
    content: Content
    storage_class: str | None = None
    offset: int | None = None
    """Where the part starts, when `key` is a tar file that packs several."""
    packed_with: int = 1
    """How many parts were written to `key`."""


@dataclass(frozen=True)
class Origin:
    """The file that a part was cut from, where the part can't be merged into today's file as it is."""

    path: str
    format: str
    ids: RowSet
    """The part's own ids for the take's rows."""
    order: Blob = b""
    """As `IdMap.order`."""


@dataclass(frozen=True)
class Digests:
    """The stored digests of a hot file's rows, by which they are known again after its owner rewrites it."""

    part: Part
    rows: int
    """The lineage's `rows` when they were made."""
    complete: bool = True
    """False where a sample of the rows is enough."""


@dataclass(frozen=True)
class Take:
    """Something that one run took from one file: rows, the cells of some columns, or all of it."""

    id: str
    run: str
    time: datetime
    kind: Literal["rows", "cells", "file"]
    before: Content
    """The hot file that it was taken from."""
    steps: dict[str, RowSet]
    """The ids of the rows concerned, by the step that chose them."""
    freed: int = 0
    held: bool = False
    """An old version of the object stayed, so storage did not shrink by `freed`."""
    columns: tuple[str, ...] = ()
    drop: bool = False
    attributes: dict[str, str] = field(default_factory=dict)
    """For a whole file: its owner, mode, times and the like."""
    expires: datetime | None = None
    """When `delete_after` said, at the time, that it would be deleted."""
    protect: str | None = None
    """`protect.rows` at the time, which none of these rows met."""
    part: Part | None = None
    """None once it is deleted or lost."""
    lost: Part | None = None
    """Its part, if a repair found that damaged or missing."""
    origin: Origin | None = None
    shared: bool = False
    """Its part holds other rows too, until it is trimmed."""
    overwritten: bool = False
    """Its owner has put other values in these cells, so only `restore --to` gives the archived ones."""
    label: str | None = None
    """For a whole file, which can't describe itself: the key of its description in the first tier."""
    relies_on: tuple[str, ...] = ()
    """The lineages that hold the kept copies of the repeats that it took."""

    @property
    def repeats(self) -> bool:
        """Whether some of its rows went because they equal rows that stayed."""
        return any(StepLabel.parse(label).is_duplicates for label in self.steps)

    @property
    def description(self) -> str:
        if self.kind == "cells":
            return f"the values of {', '.join(self.columns)}"
        return "the whole file" if self.kind == "file" else f"{len(self.rows):,} rows"

    @property
    def fate(self) -> Literal["archived", "deleted", "lost"]:
        return "archived" if self.part else "lost" if self.lost else "deleted"

    @cached_property
    def rows(self) -> BitMap:
        return BitMap().union(*self.steps.values())


@dataclass(frozen=True)
class Lineage:
    """A file through all its rewrites. Its rows have the ids 0 to `rows - 1` for good."""

    id: str
    path: str
    content: Content | None
    """What the agent last wrote or saw. None while the whole file is taken."""
    mtime_ns: int
    rows: int = 0
    layout: Layout | None = None
    judged: RowSet = field(default_factory=BitMap)
    seen: int = 0
    """The guard has had the rows below this id, so they can't join the reserve."""
    hold_until: datetime | None = None
    takes: tuple[Take, ...] = ()
    """Oldest first. A restore removes a take; a deletion only removes its part."""
    absent: RowSet = field(default_factory=BitMap)
    """The ids that neither the file nor a take has, since those rows went on in other lineages."""
    digests: Digests | None = None
    formerly: tuple[str, ...] = ()
    """The lineages whose rows its owner has moved into this one."""
    missing_since: datetime | None = None
    """When a run first found it detached with nothing archived."""
    dismissed: bool = False
    """It is known to have no file any more. Only `restore --to` writes what is archived of it."""

    @cached_property
    def ids(self) -> BitMap:
        """The rows in the hot file, or in the file as it was taken whole."""
        return BitMap(range(self.rows)).difference(
            self.absent, *(t.rows for t in self.takes if t.kind == "rows")
        )

    @property
    def archived(self) -> tuple[Take, ...]:
        return tuple(take for take in self.takes if take.part)

    @property
    def whole(self) -> Take | None:
        return next((take for take in self.archived if take.kind == "file"), None)

    @property
    def orphaned(self) -> bool:
        """It has no file for its archived rows to go back into, so a restore gives them one of their own."""
        wholes = [take.fate for take in self.takes if take.kind == "file"]
        return (
            self.content is None and wholes in ([], ["lost"]) and any(t.kind == "rows" for t in self.archived)
        )

    @cached_property
    def blanks(self) -> dict[str, BitMap]:
        """For each column's lower-case name, the rows whose value the agent took."""
        blanks: dict[str, BitMap] = {}
        for take in self.takes:
            for column in () if take.overwritten else map(str.lower, take.columns):
                blanks[column] = blanks.get(column, BitMap()) | take.rows
        return blanks

    @property
    def deleted(self) -> BitMap:
        """The rows of which no copy is left."""
        return BitMap().union(*(t.rows for t in self.takes if t.kind != "cells" and t.fate == "deleted"))

    @property
    def needs_digests(self) -> bool:
        """Whether it would matter if the rows of its hot file were taken for new ones."""
        return bool(self.content and not self.dismissed and (self.judged or self.archived))

    def stored_keys(self) -> Iterator[str]:
        """All that it has in the tiers."""
        yield from (self.digests.part.key,) if self.digests else ()
        for take in self.takes:
            if part := take.part or take.lost:
                yield from filter(None, (part.key, take.label))

    def bare(self) -> "Lineage":
        """As a manifest has it: without takes and digests, and without the keys of JSON Lines."""
        return replace(self, takes=(), digests=None, layout=self.layout and hash_json_keys(self.layout))
