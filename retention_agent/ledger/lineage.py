"""What the ledger knows of one file."""

from collections.abc import Iterable, Iterator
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
    """The tier's path, as the policy gave it."""
    key: str
    """Its path below the policy's folder in that tier."""
    content: Content
    storage_class: str | None = None
    offset: int | None = None
    """Where the part starts, when `key` is a tar file that packs several."""
    packed_with: int = 1
    """How many parts were written to `key`."""


@dataclass(frozen=True)
class Origin:
    """The file that a part was taken from, if the part can't be merged into today's file as it is."""

    path: str
    format: str
    ids: RowSet
    """The part's own ids for the take's rows."""
    order: Blob = b""
    """As `IdMap.order`."""


@dataclass(frozen=True)
class Digests:
    """The stored digests of a hot file's rows, by which they are recognised after its owner rewrites it."""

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
    """The content of the hot file that it was taken from."""
    steps: dict[str, RowSet]
    """The ids of the rows concerned, by the step that chose them."""
    freed: int = 0
    """The bytes by which the hot file shrank."""
    held: bool = False
    """An old version of the object stayed, so storage did not shrink by `freed`."""
    columns: tuple[str, ...] = ()
    """For a take of cells: the columns whose values it took."""
    drop: bool = False
    """Its columns were removed from the file, and not only emptied."""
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
    """Set if the part's row ids or form are those of an earlier file."""
    shared: bool = False
    """Its part holds other rows too, until it is trimmed."""
    overwritten: bool = False
    """Its owner has put other values in these cells, so only `restore --to` gives the archived ones."""
    label: str | None = None
    """For a whole file, which has no footer for it: the key of its label in the first tier."""
    relies_on: tuple[str, ...] = ()
    """The lineages that hold the kept copies of the duplicates that it took."""
    pool: RowSet = field(default_factory=BitMap)
    """If selectors took rows: the take's rows, and those that they could have taken but kept.

    It is empty where those are not known, as before format 3.
    """

    @property
    def has_duplicates(self) -> bool:
        """Whether some of its rows were taken as duplicates of rows that stayed."""
        return any(StepLabel.parse(label).is_duplicates for label in self.steps)

    @property
    def description(self) -> str:
        if self.kind == "cells":
            return f"the values of {', '.join(self.columns)}"
        return "the whole file" if self.kind == "file" else f"{len(self.rows):,} rows"

    @property
    def description_with_run(self) -> str:
        return f"{self.description} of run {self.run}"

    @property
    def fate(self) -> Literal["archived", "deleted", "lost"]:
        return "archived" if self.part else "lost" if self.lost else "deleted"

    @cached_property
    def rows(self) -> BitMap:
        return BitMap().union(*self.steps.values())


def rows_removed_by(takes: Iterable[Take]) -> BitMap:
    """The rows that these takes removed. A take of cells removes none."""
    return BitMap().union(*(take.rows for take in takes if take.kind != "cells"))


@dataclass(frozen=True)
class Lineage:
    """A file through all its rewrites. Its rows have the ids 0 to `rows - 1` for good."""

    id: str
    path: str
    content: Content | None
    """The hot file as the agent last wrote or saw it. None while there is no hot file."""
    mtime_ns: int
    rows: int = 0
    """How many row ids it has given out: hot, taken and absent."""
    layout: Layout | None = None
    """None for a file that is no table."""
    judged: RowSet = field(default_factory=BitMap)
    """The rows that a selector has decided on, and that none may take until a restore."""
    seen: int = 0
    """The guard has already used the rows below this id, so they can't join the reserve."""
    hold_until: datetime | None = None
    """After a restore, no run takes from the file until then."""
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
        taken = (take.rows for take in self.takes if take.kind == "rows")
        return BitMap(range(self.rows)).difference(self.absent, *taken)

    @property
    def archived(self) -> tuple[Take, ...]:
        return tuple(take for take in self.takes if take.part)

    @property
    def whole(self) -> Take | None:
        return next((take for take in self.archived if take.kind == "file"), None)

    @property
    def orphaned(self) -> bool:
        """Whether it has archived rows but no file to put them in, so that a restore makes a new one."""
        whole_file_fates = [take.fate for take in self.takes if take.kind == "file"]
        has_rows = any(take.kind == "rows" for take in self.archived)
        return self.content is None and whole_file_fates in ([], ["lost"]) and has_rows

    @cached_property
    def taken_cells(self) -> dict[str, BitMap]:
        """For each column's lower-case name, the rows whose value the agent took."""
        blanks: dict[str, BitMap] = {}
        for take in self.takes:
            for column in () if take.overwritten else map(str.lower, take.columns):
                blanks[column] = blanks.get(column, BitMap()) | take.rows
        return blanks

    @property
    def deleted(self) -> BitMap:
        """The rows of which no copy is left."""
        return rows_removed_by(take for take in self.takes if take.fate == "deleted")

    @property
    def needs_digests(self) -> bool:
        """Whether it would matter if the rows of its hot file were taken for new ones."""
        return bool(self.content and not self.dismissed and (self.judged or self.archived))

    def stored_keys(self) -> Iterator[str]:
        """The keys of its parts, labels and row digests in the tiers."""
        yield from (self.digests.part.key,) if self.digests else ()
        for take in self.takes:
            if part := take.part or take.lost:
                yield from filter(None, (part.key, take.label))

    def without_takes(self) -> "Lineage":
        """The lineage as a manifest stores it: without takes and digests, and with its JSON keys hashed."""
        return replace(self, takes=(), digests=None, layout=self.layout and hash_json_keys(self.layout))
