"""Writing parts and row digests for a run. Nothing here commits."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from pyroaring import BitMap

from retention_agent.catalog.archived_rows import subset, trim_part
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.row_digests import needs_every_row, wants_digests, write_digests
from retention_agent.engine.part_labels import labels_of
from retention_agent.errors import FileError
from retention_agent.formats.base import Layout, Removal, SplitOutputs
from retention_agent.formats.part_labels import write_label
from retention_agent.formats.registry import get_format
from retention_agent.ledger.content import short_digest
from retention_agent.ledger.lineage import Digests, Lineage, Part, Take
from retention_agent.ledger.manifest import seal
from retention_agent.ledger.marks import FileMark
from retention_agent.ledger.tiers import new_key


@contextmanager
def work_folder(context: TaskContext) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=context.scratch, prefix="retention-agent-") as name:
        yield Path(name)


def whole_key(run: str, file: Lineage) -> str:
    return new_key(run, file.id, "file" + "".join(Path(file.path).suffixes)[-24:])


@dataclass(frozen=True)
class PartWriter:
    context: TaskContext
    run: str
    seed: str

    @property
    def mark(self) -> str:
        """What a thinned file carries, to say which ledger has the rest of it."""
        return FileMark.of(self.context.policy, self.seed).text

    def put(self, file: Lineage, take: Take, draft: Path) -> Part:
        """Label a Parquet part, and store it in the first tier. `file` is as the take leaves it."""
        write_label(draft, seal(labels_of(self.seed, self.context.policy.source.path, [(file, take)])))
        return self.context.tiers.put(
            self.context.tiers.first, new_key(self.run, file.id, f"{take.kind}.parquet"), draft
        )

    def digests(self, file: Lineage, hot: Path, layout: Layout | None) -> Digests | None:
        """Those of `file`, whose content is at `hot`, if it needs any. They stay warm, beside the ledger."""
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
        """A copy of a take's part that has the take's own rows only, less those of `without`."""
        assert take.part
        with work_folder(self.context) as work:
            with self.context.tiers.fetch(take.part, work) as path:
                own = subset(file, take, take.rows - without) if without else take
                trim_part(file, own, path, work / "part", deleted=bool(without or file.deleted))
            return self.put(file, replace(take, shared=False), work / "part")

    def split_whole(self, file: Lineage, rows: BitMap, *, keep: bool) -> tuple[Take, Take]:
        """Take rows out of a file that is archived whole. Gives its new take, and a take of those rows."""
        whole, tiers = file.whole, self.context.tiers
        if not (whole and whole.part and file.layout):
            raise FileError("it could not be read as a table when it was archived")
        form = get_format(file.layout.format)
        freed = whole.freed * len(rows) // len(whole.rows)
        taken = replace(
            whole, kind="rows", steps=dict.fromkeys(whole.steps, rows), freed=freed, attributes={}
        )
        taken = replace(taken, id=short_digest(self.run, whole.id), part=None, label=None)
        with work_folder(self.context) as work:
            with tiers.fetch(whole.part, work) as path:
                layout = form.survey(path, file.path, self.context.policy.source.csv, file.layout).layout
                form.split(
                    path,
                    layout,
                    Removal(whole.rows, rows),
                    SplitOutputs(work / "hot", work / "rows", work / "cells"),
                )
            if keep:
                taken = replace(taken, part=self.put(file, taken, work / "rows"))
            part = tiers.put(tiers.first, whole_key(self.run, file), work / "hot")
        steps = dict.fromkeys(whole.steps, whole.rows - rows)
        rest = replace(
            whole, before=part.content, steps=steps, freed=whole.freed - freed, part=part, label=None
        )
        return rest, taken
