"""Writing parts, their labels and row digests for a run. Nothing here commits.

A label lets a part be taken into the ledger again without its manifest. A Parquet part has it in its footer.
A whole file is stored as it was, so the labels of a batch of those are in a file of their own.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from pyroaring import BitMap

from retention_agent.catalog.archived_rows import narrow_take, trim_part
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.row_digests import needs_every_row, wants_digests, write_digests
from retention_agent.errors import FileError
from retention_agent.formats.base import Layout, Removal, SplitOutputs
from retention_agent.formats.part_labels import write_label
from retention_agent.formats.registry import get_format
from retention_agent.ledger.content import short_digest
from retention_agent.ledger.footer_marks import set_footer_mark
from retention_agent.ledger.lineage import Digests, Lineage, Part, Take
from retention_agent.ledger.manifest import VERSION, seal
from retention_agent.ledger.marks import FileMark
from retention_agent.ledger.tiers import new_key
from retention_agent.policy.labels import ERASE


@dataclass(frozen=True)
class PartLabel:
    file: Lineage
    """The lineage as the take left it."""
    take: Take
    digests: Digests | None = None


@dataclass(frozen=True)
class LabelFile:
    version: int
    seed: str
    source: str
    """With `seed`, it tells which ledger the labels belong to."""
    labels: tuple[PartLabel, ...]


def _label(file: Lineage, take: Take) -> PartLabel:
    """Deleted rows count as `absent`, having no part. Row ids that `__row_id` gives are left out."""
    deleted = (other.rows for other in file.takes if other.kind == "rows" and not other.part)
    if take.kind != "file" and len(take.steps) == 1 and not take.origin:
        take = replace(take, steps=dict.fromkeys(take.steps, BitMap()), part=None)
    return PartLabel(replace(file.without_takes(), absent=file.absent.union(*deleted)), take, file.digests)


@contextmanager
def work_folder(context: TaskContext) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=context.scratch, prefix="retention-agent-") as name:
        yield Path(name)


def split_rows(
    context: TaskContext, path: Path, name: str, known: Layout, removal: Removal, out: Path
) -> Layout:
    """Split a local copy of the file `name` into `out/hot` and `out/rows`. Returns the layout of `hot`."""
    file_format = get_format(known.format)
    layout = file_format.survey(path, name, context.policy.source.csv, known).layout
    return file_format.split(path, layout, removal, SplitOutputs(out / "hot", out / "rows", out / "cells"))


def whole_file_key(run: str, file: Lineage) -> str:
    return new_key(run, file.id, "file" + "".join(Path(file.path).suffixes)[-24:])


@dataclass(frozen=True)
class PartWriter:
    context: TaskContext
    run: str
    seed: str

    def mark(self, file: Lineage, draft: Path, layout: Layout | None) -> str | None:
        """Update the mark in a Parquet draft of `file`, and return the mark for its attributes."""
        policy = self.context.policy
        mark = FileMark.of(policy, self.seed, file) if file.takes else None
        # Erased rows no longer belong to the data, so a file that lacks only those is whole to its readers.
        is_thinned = any(ERASE not in take.steps for take in file.takes)
        set_footer_mark(draft, layout, mark if is_thinned else None, policy, self.seed)
        return mark.text if mark else None

    def sealed_labels(self, takes: list[tuple[Lineage, Take]]) -> bytes:
        labels = tuple(_label(file, take) for file, take in takes)
        return seal(LabelFile(VERSION, self.seed, self.context.policy.source.path, labels))

    def put(self, file: Lineage, take: Take, draft: Path) -> Part:
        """Label a Parquet part, and store it in the first tier. `file` is as the take leaves it."""
        write_label(draft, self.sealed_labels([(file, take)]))
        tiers = self.context.tiers
        return tiers.put(tiers.first, new_key(self.run, file.id, f"{take.kind}.parquet"), draft)

    def digests(self, file: Lineage, hot: Path, layout: Layout | None) -> Digests | None:
        """Store the row digests of `file`, whose content is at `hot`, beside the ledger, if it needs any."""
        policy = self.context.policy
        if layout is None or not wants_digests(policy, file):
            return None
        if not layout.columns:
            layout = get_format(layout.format).survey(hot, file.path, policy.source.csv, layout).layout
        complete, key = needs_every_row(policy, file), new_key(self.run, file.id, "bin", "digests")
        with work_folder(self.context) as work:
            write_digests(hot, layout, file, self.seed, complete, work / "digests")
            part = self.context.tiers.put(policy.ledger_place.path, key, work / "digests")
        return Digests(part, file.rows, complete)

    def trimmed(self, file: Lineage, take: Take, without: BitMap | None = None) -> Part:
        """Store a copy of a take's part that has only the take's own rows, less those of `without`."""
        assert take.part
        with work_folder(self.context) as work:
            with self.context.tiers.fetch(take.part, work) as path:
                own = narrow_take(file, take, take.rows - without) if without else take
                trim_part(file, own, path, work / "part", deleted=bool(without or file.deleted))
            return self.put(file, replace(take, shared=False), work / "part")

    def split_whole(self, file: Lineage, rows: BitMap, *, keep: bool) -> tuple[Take, Take]:
        """Split rows off a file that is archived whole. Returns the take of the rest, and that of the rows.

        The rows get a part only with `keep`.
        """
        whole, tiers = file.whole, self.context.tiers
        if not (whole and whole.part and file.layout):
            raise FileError("it could not be read as a table when it was archived")
        freed = whole.freed * len(rows) // len(whole.rows)
        split_off = replace(whole, id=short_digest(self.run, whole.id), kind="rows", part=None, label=None)
        split_off = replace(split_off, steps=dict.fromkeys(whole.steps, rows), freed=freed, attributes={})
        with work_folder(self.context) as work:
            with tiers.fetch(whole.part, work) as path:
                split_rows(self.context, path, file.path, file.layout, Removal(whole.rows, rows), work)
            if keep:
                split_off = replace(split_off, part=self.put(file, split_off, work / "rows"))
            part = tiers.put(tiers.first, whole_file_key(self.run, file), work / "hot")
        rest = replace(whole, before=part.content, part=part, label=None, freed=whole.freed - freed)
        return replace(rest, steps=dict.fromkeys(whole.steps, whole.rows - rows)), split_off
