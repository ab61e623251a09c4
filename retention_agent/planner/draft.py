"""What the planner has decided about one file so far. Each stage returns new drafts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from pyroaring import BitMap

from retention_agent.catalog.inventory import SourceFile
from retention_agent.errors import FileError
from retention_agent.ledger.results import Skip
from retention_agent.stores.base import Entry


@dataclass(frozen=True)
class Draft:
    """Sets of rows hold row ids. Steps are positions in `policy.forget`."""

    file: SourceFile
    changeable: bool = False
    """Whether steps may change the file in this run."""
    age: float = 0.0
    """In seconds."""
    skips: tuple[Skip, ...] = ()
    """Why the file, or some of it, is left alone."""
    whole: int | None = None
    """The step that takes the whole file."""
    protected: BitMap = field(default_factory=BitMap)
    evaluation: BitMap = field(default_factory=BitMap)
    """Test and validation rows: no selector takes from them, and the guard does not sample them."""
    taken: Mapping[int, BitMap] = field(default_factory=dict)
    """The rows to take, by step. No row is in two of them."""
    columns: Mapping[str, int] = field(default_factory=dict)
    """The columns to take, as the file spells them, each with its step."""
    eligible: BitMap = field(default_factory=BitMap)
    """The rows that selectors may judge."""
    judged: BitMap = field(default_factory=BitMap)
    """The rows that this run judges."""
    reserve: BitMap = field(default_factory=BitMap)
    """The file's rows in the reserve, hot or not."""
    originals: Mapping[str, Entry] = field(default_factory=dict)
    """By lineage id, the files that hold the kept copies of the duplicates that are taken from this one."""
    foreign: bool = False
    """Whether another policy has thinned the file."""
    sampled: bool = False
    """Whether the guard has sampled the file in this run."""

    @property
    def path(self) -> str:
        return self.file.path

    @property
    def leaving(self) -> BitMap:
        return self.file.lineage.ids if self.whole is not None else BitMap().union(*self.taken.values())

    @property
    def staying(self) -> BitMap:
        return self.file.lineage.ids - self.leaving

    @property
    def takes(self) -> bool:
        """Whether anything is taken from the file."""
        return self.whole is not None or any(self.taken.values()) or bool(self.columns)

    def with_columns(self, columns: Mapping[str, int]) -> Draft:
        """Also takes those of these lower-case columns in which the file has values left to take."""
        if not columns or not self.file.layout:
            return self
        exposed, blanks = self.file.lineage.ids - self.protected, self.file.lineage.taken_cells
        more = {
            name: columns[name.lower()]
            for name in self.file.layout.names
            if name.lower() in columns and name not in self.columns
            if exposed - blanks.get(name.lower(), BitMap())
        }
        return replace(self, columns={**self.columns, **more})

    def with_reason(self, skip: Skip) -> Draft:
        return replace(self, skips=(*self.skips, skip))

    def left_unchanged(self, skip: Skip) -> Draft:
        """The draft that leaves the file as it is, for this reason. Its rows count as not yet judged."""
        undone = replace(self, whole=None, taken={}, columns={}, eligible=BitMap(), judged=BitMap())
        return replace(undone.with_reason(skip), changeable=False)

    def skipped_for_error(self, error: FileError | str) -> Draft:
        """The draft skipped as a failure, unless the file was to be left alone anyway."""
        return self.left_unchanged(Skip(self.path, str(error), failed=True)) if self.changeable else self


def updated(drafts: list[Draft], changed: Iterable[Draft]) -> list[Draft]:
    """The drafts, with the changed ones in place of those for the same files."""
    by_path = {draft.path: draft for draft in changed}
    return [by_path.get(draft.path, draft) for draft in drafts]
