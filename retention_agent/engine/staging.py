"""Preparing one file's change: the new hot file and its parts, durable and checked. Nothing is swapped."""

import shutil
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Literal

from pyroaring import BitMap

from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.file_record import FileRecord, survey_file
from retention_agent.catalog.inventory import stored_layout
from retention_agent.engine.part_writer import PartWriter, whole_file_key, work_folder
from retention_agent.errors import FileError
from retention_agent.formats.base import FileInfo, Layout, Removal, SplitOutputs
from retention_agent.formats.registry import get_format
from retention_agent.ledger.content import Content, content_of, short_digest
from retention_agent.ledger.lineage import Lineage, Part, Take, rows_removed_by
from retention_agent.ledger.manifest import Change
from retention_agent.ledger.plan import FilePlan
from retention_agent.ledger.tiers import new_key
from retention_agent.stores.base import ChangedError, Entry
from retention_agent.stores.local.writeback import background_sync

CHANGED = "changed since the plan was made; the next run looks at it again"
_MIN_FLUSHED_BYTES = 20_000_000


@dataclass(frozen=True)
class StagedFile:
    change: Change
    """It has no takes and no swap if the rewrite would not have made the file smaller."""
    before: Content
    record: FileRecord | None = None
    """The catalog's row for the new hot file."""


def flush_while_writing(context: TaskContext, size: int, *paths: Path) -> AbstractContextManager[None]:
    """Write large files back to disk while they grow, unless they are in the scratch folder."""
    permanent = [path for path in paths if not path.is_relative_to(context.scratch)]
    return background_sync(permanent if size >= _MIN_FLUSHED_BYTES else [])


@dataclass(frozen=True)
class Stager(PartWriter):
    """The per-file task of `apply` and `erase`. Raises `ChangedError` if the file is not as planned."""

    time: datetime
    policy_digest: str

    def __call__(self, task: tuple[FilePlan, Lineage]) -> StagedFile:
        item, file = task
        entry = self.context.source.stat(file.path)
        if entry is None:
            raise ChangedError("deleted or renamed by its owner since the plan was made")
        # A whole file is taken for its age or size, which a change of either would have upset.
        if item.whole and entry.token != item.entry.token:
            raise ChangedError(CHANGED)
        with self.context.fetch(entry) as path, work_folder(self.context) as work:
            before = content_of(path)
            if before != (file.content or before):
                raise ChangedError(CHANGED)
            if item.whole:
                return self._stage_whole_file(item, file, entry, before, path, work)
            return self._stage_rewrite(item, file, entry, before, path, work)

    def _new_take(
        self, file: Lineage, kind: Literal["rows", "cells", "file"], before: Content, steps: dict[str, BitMap]
    ) -> Take:
        policy = self.context.policy
        expires = None if policy.delete_after is None else self.time + policy.delete_after
        name = short_digest(self.run, file.id, kind)
        held = policy.source.old_versions == "keep" and self.context.source.old_versions() is not None
        take = Take(name, self.run, self.time, kind, before, steps)
        return replace(take, held=held, expires=expires, protect=policy.protect.rows)

    def _draft_path(self, key: str, work: Path) -> Path:
        """Where to write a part: on the tier's own disk if it has one, but never for rows being deleted."""
        if self.context.policy.action == "delete":
            return work / short_digest(key)
        return self.context.tiers.stores[self.context.tiers.first].staging_path(key, self.run, work)

    def _stage_whole_file(
        self, item: FilePlan, file: Lineage, entry: Entry, before: Content, path: Path, work: Path
    ) -> StagedFile:
        take = self._new_take(file, "file", before, {item.whole or "": file.ids})
        if self.context.policy.action == "archive":
            key = whole_file_key(self.run, file)
            draft = self._draft_path(key, work)
            shutil.copyfile(path, draft)
            part = self.context.tiers.put(self.context.tiers.first, key, draft)
            if part.content != before:
                raise ChangedError(CHANGED)
            take = replace(take, part=part, attributes=self.context.source.describe(file.path))
        scrubbed = self._scrub_cell_parts(file, file.ids)
        taken = (replace(take, freed=before.size),)
        change = Change(replace(file.without_takes(), content=None), taken, scrubbed=scrubbed, removes=entry)
        return StagedFile(change, before)

    def _stage_rewrite(
        self, item: FilePlan, file: Lineage, entry: Entry, before: Content, path: Path, work: Path
    ) -> StagedFile:
        context, layout = self.context, item.layout
        if layout is None:
            raise FileError("is not tabular")
        rows = BitMap().union(*item.rows.values())
        removal = Removal(file.ids, rows, tuple(item.columns), item.cells, item.drop)
        takes = {}
        if item.rows:
            takes["rows"] = replace(
                self._new_take(file, "rows", before, item.rows), relies_on=item.holders, pool=item.pool
            )
        if item.columns:
            take = self._new_take(file, "cells", before, dict.fromkeys(item.columns.values(), item.cells))
            takes["cells"] = replace(take, columns=removal.columns, drop=removal.drop)
        drafts = {kind: self._draft_path(new_key(self.run, file.id, kind), work) for kind in takes}
        hot = context.source.staging_path(file.path, self.run, context.scratch)
        try:
            outputs = SplitOutputs(hot, *(drafts.get(kind, work / kind) for kind in ("rows", "cells")))
            with flush_while_writing(context, before.size, hot, *drafts.values()):
                layout = get_format(layout.format).split(path, layout, removal, outputs)
                mark = self.mark(self._with_takes(file, takes.values()), hot, layout)
                after = content_of(hot)
            judged = replace(file.without_takes(), judged=file.judged | item.judged)
            if after.size >= before.size and not item.ordered:
                hot.unlink()
                return StagedFile(Change(judged), before)
            thinned = replace(judged, content=after, layout=stored_layout(layout), mtime_ns=entry.mtime_ns)
            added = list(takes.values())
            added[0] = replace(added[0], freed=before.size - after.size)
            thinned = replace(thinned, takes=file.takes, digests=file.digests)
            change = self._store_parts(thinned, added, drafts, hot, layout)
            record = self._catalog_record(item, hot, after, layout, len(removal.ids) - len(removal.rows))
            staged = context.source.stage(
                file.path, hot, self.run, entry, remote=context.on_cluster, mark=mark
            )
        except BaseException:
            hot.unlink(missing_ok=True)
            raise
        return StagedFile(replace(change, staged=staged), before, record)

    def _with_takes(self, file: Lineage, added: Iterable[Take]) -> Lineage:
        """The lineage with new takes, which have a placeholder for each part that is yet to be stored."""
        archiving = self.context.policy.action == "archive"
        new = (replace(take, part=Part("", "", take.before) if archiving else None) for take in added)
        return replace(file, takes=(*file.takes, *new))

    def _store_parts(
        self, file: Lineage, added: list[Take], drafts: dict[str, Path], hot: Path, layout: Layout
    ) -> Change:
        """Store the row digests and then the parts, whose labels name those digests. Returns the change."""
        scrubbed, after = self._scrub_cell_parts(file, rows_removed_by(added)), self._with_takes(file, added)
        after = replace(after, digests=self.digests(after, hot, layout))
        if self.context.policy.action == "archive":
            added = [replace(take, part=self.put(after, take, drafts[take.kind])) for take in added]
        return Change(file.without_takes(), tuple(added), scrubbed=scrubbed, digests=after.digests)

    def _scrub_cell_parts(self, file: Lineage, deleted: BitMap) -> dict[str, Part]:
        """By take, a copy of each earlier part of cells without the rows that are being deleted."""
        scrubbed = {}
        for take in file.archived if self.context.policy.action == "delete" else ():
            if take.part and take.kind == "cells" and take.rows.intersect(deleted):
                self.context.tiers.require_thawed([take.part])
                if take.shared:
                    raise FileError(
                        "another file's archive has cells of its rows too; the next run separates them"
                    )
                scrubbed[take.id] = self.trimmed(file, take, deleted)
        return scrubbed

    def _catalog_record(
        self, item: FilePlan, hot: Path, content: Content, layout: Layout, rows: int
    ) -> FileRecord:
        source = self.context.policy.source
        if item.settles and not source.time:
            return FileRecord(content, FileInfo(layout, rows), settled=self.policy_digest)
        record = survey_file(hot, item.entry.key, source, content, layout)
        return replace(record, settled=self.policy_digest if item.settles else None)
