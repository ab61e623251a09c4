"""Putting one file together again from its hot file and its parts."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pyroaring import BitMap

from retention_agent.catalog.archived_rows import (
    mapped_part,
    narrow_take,
    part_format,
    part_layout,
    remap_take,
    trim_part,
)
from retention_agent.catalog.context import TaskContext
from retention_agent.engine.part_writer import split_rows, work_folder
from retention_agent.errors import FileError
from retention_agent.formats.base import Layout, LocalPart, Removal
from retention_agent.formats.idmap import identity_map
from retention_agent.formats.mapped.merge import merge_mapped
from retention_agent.formats.registry import format_name, get_format
from retention_agent.ledger.content import content_of
from retention_agent.ledger.lineage import Lineage, Take, rows_removed_by
from retention_agent.ledger.tiers import DamagedError
from retention_agent.stores.base import ChangedError, Entry, MissingError


@dataclass(frozen=True)
class Rebuild:
    file: Lineage
    takes: tuple[Take, ...]
    """The takes to put back, oldest first. Each has a part."""
    entry: Entry | None = None
    """The hot file. None if it was taken whole, or is gone."""
    layout: Layout | None = None
    only: BitMap | None = None
    """If not all: the rows to put back, or whose cells to put back."""
    unread: tuple[str, ...] = ()
    """Why the parts of other takes could not be put back."""

    @property
    def whole(self) -> Take | None:
        return next((take for take in self.takes if take.kind == "file"), None)

    @cached_property
    def restored_takes(self) -> dict[str, Take]:
        """By id, the share of each take that goes back. The cells of rows that stay archived do not."""
        rows = {take.id: take.rows if self.only is None else take.rows & self.only for take in self.takes}
        row_takes = (take for take in self.file.takes if take.kind != "cells" and take.fate != "deleted")
        still_archived = (take.rows - rows.get(take.id, BitMap()) for take in row_takes)
        unavailable, found = self.file.absent.union(*still_archived), {}
        for take in self.takes:
            back = rows[take.id] - unavailable
            if take.kind == "file" or back == take.rows or not take.rows - back - self.file.deleted:
                found[take.id] = take
            elif back:
                found[take.id] = narrow_take(self.file, take, back)
        return found

    @cached_property
    def remaining_takes(self) -> tuple[Take, ...]:
        """The lineage's takes after the restore."""
        takes = []
        for take in self.file.takes:
            back = self.restored_takes.get(take.id)
            if back is not take:
                rest = (
                    replace(narrow_take(self.file, take, take.rows - back.rows), drop=False) if back else take
                )
                # A merge by values does not keep the file's form, which the exact merge of a part relies on.
                converted = self.merges_by_value and rest.part and not rest.origin and rest.kind != "file"
                takes.append(remap_take(self.file, rest, identity_map(rest.rows)) if converted else rest)
        return tuple(takes)

    @cached_property
    def merges_by_value(self) -> bool:
        """Whether the parts must be merged by value, since they don't undo the latest takes in turn."""
        older = BitMap()
        for take in self.file.takes:
            back = self.restored_takes.get(take.id)
            left = take.rows - back.rows if back else take.rows
            if back and (take.origin or (take.drop and back is not take)):
                return True
            cells_stay = take.kind == "cells" and not take.overwritten and back is not take
            if cells_stay and older and (take.drop or left.intersect(older)):
                return True
            older |= back.rows if back else BitMap()
        return False

    @property
    def rows(self) -> BitMap:
        return rows_removed_by(self.restored_takes.values())

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for take in self.restored_takes.values() for name in take.columns))

    def restored(self) -> Lineage:
        """The lineage after the restore, in which selectors may judge the restored rows again."""
        file = self.file
        # Columns that come back in every row change what each row is worth.
        whole_columns = self.columns and self.only is None and not self.unread
        judged = file.judged - self.rows if self.remaining_takes and not whole_columns else BitMap()
        if file.content or self.whole:
            return replace(
                file, judged=judged, takes=tuple(map(self._with_narrowed_pool, self.remaining_takes))
            )
        # The file is made of archived rows alone. A whole file that could not be read is no part of it.
        takes = tuple(take for take in self.remaining_takes if take.kind != "file")
        unread = (take.rows for take in self.remaining_takes if take.kind == "file")
        return replace(file, judged=judged, takes=takes, absent=file.absent.union(*unread))

    def _with_narrowed_pool(self, take: Take) -> Take:
        """All rows that meet a condition are back, so those that had stayed stand for no others."""
        if self.only and take.pool and any(take.id == other.id for other in self.takes):
            return replace(take, pool=take.pool - (self.only - take.rows))
        return take

    @property
    def unread_whole_file(self) -> Lineage | None:
        """A new lineage for a whole-file take that could not be read, while the other rows went back."""
        takes = tuple(take for take in self.remaining_takes if take.kind == "file")
        if not takes:
            return None
        absent = BitMap(range(self.file.rows)) - takes[0].rows
        return replace(self.file.without_takes(), id=takes[0].id, absent=absent, takes=takes)


def takes_to_restore(file: Lineage, run: str | None) -> tuple[Take, ...]:
    """The takes that undo `run`, or all runs. Later takes come too, unless all are takes of rows."""
    takes = tuple(take for take in file.archived if not take.overwritten)
    first = next((i for i, take in enumerate(takes) if run in (None, take.run)), None)
    if first is None:
        return ()
    if any(take.kind != "rows" for take in takes[first:]):
        return takes[first:]
    return tuple(take for take in takes if run in (None, take.run))


def _fetch_parts(
    context: TaskContext, rebuild: Rebuild, work: Path, stack: ExitStack, export: bool
) -> tuple[Rebuild, dict[str, Path]]:
    """The rebuild without the takes whose parts are damaged or missing, and the others' parts by take."""
    parts = {take.id: take.part for take in rebuild.restored_takes.values() if take.part}
    context.tiers.require_thawed([part for part in parts.values() if context.tiers.tier_with(part.key)])
    paths, errors = {}, []
    for name, part in parts.items():
        try:
            paths[name] = stack.enter_context(context.tiers.fetch(part, work))
        except (DamagedError, MissingError) as error:
            errors.append(error)
    if not errors:
        return rebuild, paths
    readable = tuple(take for take in rebuild.takes if take.id in paths)
    intact = replace(rebuild, takes=readable, unread=tuple(map(str, errors)))
    if not (intact.restored_takes or (rebuild.entry and export)):
        raise errors[0]
    return intact, paths


@contextmanager
def _hot_file(context: TaskContext, rebuild: Rebuild) -> Iterator[Path | None]:
    """Yield the hot file on local disk, checked against the lineage, or None if there is none."""
    if rebuild.entry is None:
        yield None
        return
    with context.fetch(rebuild.entry) as path:
        if rebuild.takes and content_of(path) != rebuild.file.content:
            raise ChangedError("changed during the restore, or is damaged; run `verify`")
        yield path


def write_rebuilt(
    context: TaskContext, rebuild: Rebuild, out: Path, *, export: bool = False
) -> tuple[Rebuild, Layout | None]:
    """Write the file to `out`, and return what could be put back and the layout.

    Without a hot file it has only archived rows. An `export` is written even if no part can be read.
    """
    with work_folder(context) as work, _hot_file(context, rebuild) as hot, ExitStack() as stack:
        rebuild, paths = _fetch_parts(context, rebuild, work, stack, export)
        file, hot = rebuild.file, paths[rebuild.whole.id] if rebuild.whole else hot
        takes = [take for take in reversed(rebuild.restored_takes.values()) if take.kind != "file"]
        layout, ids = rebuild.layout or file.layout, file.ids if hot else BitMap()
        if hot and layout and rebuild.whole and rebuild.only is not None and ids - rebuild.only:
            layout = split_rows(context, hot, file.path, layout, Removal(ids, ids - rebuild.only), work)
            hot, ids = work / "hot", ids & rebuild.only
        if hot is None and takes[0].origin:
            wanted = format_name(file.path) or takes[0].origin.format
            if any(part_format(file, take) != wanted for take in takes):
                cause = "its archived rows are in another format; `restore --to DIR` writes them"
                if rebuild.unread:
                    raise DamagedError(f"{rebuild.unread[0]}, and {cause}")
                raise FileError(cause)
            layout = part_layout(paths[takes[0].id])[0]
        if hot and not takes:
            shutil.copyfile(hot, out)
            return rebuild, layout
        if layout is None:
            raise FileError("the ledger has no layout for it")
        file_format = get_format(layout.format)
        if hot and not layout.columns:
            layout = file_format.survey(hot, file.path, context.policy.source.csv, layout).layout
        if rebuild.merges_by_value or not (hot or rebuild.rows):
            pieces = [mapped_part(file, take, paths[take.id]) for take in takes]
            names = {name.lower() for name in layout.names}
            pieces = [
                replace(p, constants={k: v for k, v in p.constants.items() if k.lower() in names})
                for p in pieces
            ]
            merge_mapped(hot, layout, ids, pieces, out)
            known = replace(layout, columns=(), hints=()) if layout.format == "jsonl" else None
            return rebuild, file_format.survey(out, file.path, context.policy.source.csv, known).layout
        for take in (take for take in takes if take.shared):
            trim_part(file, take, paths[take.id], work / take.id, deleted=False)
            paths[take.id] = work / take.id
        exact = [LocalPart("rows" if take.kind == "rows" else "cells", paths[take.id]) for take in takes]
        return rebuild, file_format.rebuild(hot, layout, ids, exact, out)
