"""Putting one file together again from its hot file and its parts."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from pyroaring import BitMap

from retention_agent.catalog.workspace import Job
from retention_agent.engine.staging import work_folder
from retention_agent.errors import FileError
from retention_agent.formats.base import Layout, Piece
from retention_agent.formats.registry import get_format
from retention_agent.ledger.content import content_of
from retention_agent.ledger.lineage import Lineage, Take
from retention_agent.stores.base import ChangedError, Entry


@dataclass(frozen=True)
class Rebuild:
    file: Lineage
    takes: tuple[Take, ...]
    """Those to put back, oldest first. Each has a part."""
    entry: Entry | None = None
    """The hot file. None if it was taken whole, or is detached."""
    layout: Layout | None = None

    @property
    def whole(self) -> Take | None:
        return next((take for take in self.takes if take.kind == "file"), None)

    @property
    def rows(self) -> BitMap:
        return BitMap().union(*(take.rows for take in self.takes if take.kind != "cells"))

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for take in self.takes for name in take.columns))

    def restored(self) -> Lineage:
        """The lineage without its takes, and with the restored rows open to judgement again."""
        ids = {take.id for take in self.takes}
        untouched = all(take.id in ids for take in self.file.takes)
        judged = BitMap() if untouched or self.columns else self.file.judged - self.rows
        return replace(self.file.bare(), judged=judged)


def takes_to_restore(file: Lineage, run: str | None) -> tuple[Take, ...]:
    """Takes of rows can be put back in any order. One that lies under a later take of another kind can't."""
    takes = file.archived
    first = next((i for i, take in enumerate(takes) if run in (None, take.run)), None)
    if first is None:
        return ()
    if any(take.kind != "rows" for take in takes[first:]):
        return takes[first:]
    return tuple(take for take in takes if run in (None, take.run))


@contextmanager
def _hot_file(job: Job, rebuild: Rebuild, work: Path) -> Iterator[Path | None]:
    if rebuild.whole and rebuild.whole.part:
        with job.tiers.fetch(rebuild.whole.part, work) as path:
            yield path
    elif rebuild.entry:
        with job.fetch(rebuild.entry) as path:
            if rebuild.takes and content_of(path) != rebuild.file.content:
                raise ChangedError("changed during the restore, or is damaged; run `verify`")
            yield path
    else:
        yield None


def write_rebuilt(job: Job, rebuild: Rebuild, out: Path) -> Layout | None:
    """Without a hot file, the result has the archived rows only."""
    job.tiers.warm([take.part for take in rebuild.takes if take.part])
    with work_folder(job) as work, _hot_file(job, rebuild, work) as hot, ExitStack() as parts:
        pieces = [
            Piece(take.kind, parts.enter_context(job.tiers.fetch(take.part, work)))
            for take in reversed(rebuild.takes)
            if take.kind != "file" and take.part
        ]
        layout = rebuild.layout or rebuild.file.layout
        if hot and not pieces:
            shutil.copyfile(hot, out)
            return layout
        if layout is None:
            raise FileError("the ledger has no layout for it")
        form = get_format(layout.format)
        if hot and not layout.columns:
            layout = form.survey(hot, rebuild.file.path, job.policy.source.csv, layout).layout
        return form.rebuild(hot, layout, rebuild.file.ids if hot else BitMap(), pieces, out)
