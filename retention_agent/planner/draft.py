"""One file's share of a plan while the plan is being made."""

from dataclasses import dataclass, field

from pyroaring import BitMap

from retention_agent.catalog.inventory import SourceFile
from retention_agent.stores.base import Entry


@dataclass
class Draft:
    file: SourceFile
    open: bool = False
    """Steps may change the file in this run."""
    age: float = 0.0
    """In seconds."""
    whole: int | None = None
    """The step that takes the whole file."""
    protected: BitMap = field(default_factory=BitMap)
    taken: dict[int, BitMap] = field(default_factory=dict)
    """Row ids by step. No row is in two of them."""
    columns: dict[str, int] = field(default_factory=dict)
    """The columns to take, as the file spells them, each with its step."""
    eligible: BitMap = field(default_factory=BitMap)
    """The rows that selectors may judge."""
    judged: BitMap = field(default_factory=BitMap)
    """The rows that this run judges."""
    reserve: BitMap = field(default_factory=BitMap)
    """The file's rows in the reserve, hot or not."""
    relies_on: set[Entry] = field(default_factory=set)
    """The other files that hold the kept copies of its repeats."""
    holders: set[str] = field(default_factory=set)
    """The lineages that hold them, its own included."""
    holds_copies: bool = False
    """It is among a draft's `holders`, so the ledger must learn its lineage."""
    foreign: bool = False
    """Another policy has thinned it."""
    sampled: bool = False
    """The guard has seen the file in this run."""

    @property
    def gone(self) -> BitMap:
        return self.file.lineage.ids if self.whole is not None else BitMap().union(*self.taken.values())

    @property
    def staying(self) -> BitMap:
        return self.file.lineage.ids - self.gone

    @property
    def takes(self) -> bool:
        return self.whole is not None or any(self.taken.values()) or bool(self.columns)

    def close(self) -> None:
        """Leave the file as it is. Its rows count as not yet judged."""
        self.open, self.whole, self.taken, self.columns = False, None, {}, {}
        self.eligible, self.judged = BitMap(), BitMap()
