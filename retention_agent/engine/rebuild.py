"""Putting one file together again from its hot file and its parts."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pyroaring import BitMap

from retention_agent.catalog.archived_rows import (
    mapped_piece,
    part_format,
    part_layout,
    remapped,
    subset,
    trim_part,
)
from retention_agent.catalog.context import TaskContext
from retention_agent.engine.part_writer import work_folder
from retention_agent.errors import FileError
from retention_agent.formats.base import Layout, LocalPart, Removal, SplitOutputs
from retention_agent.formats.idmap import identity_map
from retention_agent.formats.mapped.merge import merge_mapped
from retention_agent.formats.registry import format_name, get_format
from retention_agent.ledger.content import content_of
from retention_agent.ledger.lineage import Lineage, Take
from retention_agent.ledger.tiers import DamagedError
from retention_agent.stores.base import ChangedError, Entry, MissingError


@dataclass(frozen=True)
class Rebuild:
    file: Lineage
    takes: tuple[Take, ...]
    """Those to put back, oldest first. Each has a part."""
    entry: Entry | None = None
    """The hot file. None if it was taken whole, or is gone."""
    layout: Layout | None = None
    only: BitMap | None = None
    """The rows to put back, or to give their cells, if not all."""
    unread: tuple[str, ...] = ()
    """Why the parts of other takes could not be put back."""

    @property
    def whole(self) -> Take | None:
        return next((take for take in self.takes if take.kind == "file"), None)

    @cached_property
    def returning(self) -> dict[str, Take]:
        """By id, as much of each take as goes back. Cells wait for their rows while those stay archived."""
        rows = {take.id: take.rows if self.only is None else take.rows & self.only for take in self.takes}
        away = (
            t.rows - rows.get(t.id, BitMap())
            for t in self.file.takes
            if t.kind != "cells" and t.fate != "deleted"
        )
        waiting, found = self.file.absent.union(*away), {}
        for take in self.takes:
            back = rows[take.id] - waiting
            if take.kind == "file" or back == take.rows or not take.rows - back - self.file.deleted:
                found[take.id] = take
            elif back:
                found[take.id] = subset(self.file, take, back)
        return found

    @cached_property
    def staying(self) -> tuple[Take, ...]:
        """The lineage's takes afterwards."""
        takes = []
        for take in self.file.takes:
            back = self.returning.get(take.id)
            if back is not take:
                rest = replace(subset(self.file, take, take.rows - back.rows), drop=False) if back else take
                # A merge by values does not keep the file's form, which the exact merge of a part relies on.
                converted = self.converts and rest.part and not rest.origin and rest.kind != "file"
                takes.append(remapped(self.file, rest, identity_map(rest.rows)) if converted else rest)
        return tuple(takes)

    @cached_property
    def converts(self) -> bool:
        """Whether the parts must be merged by their values, since they don't undo the last cuts in turn."""
        older = BitMap()
        for take in self.file.takes:
            back = self.returning.get(take.id)
            left = take.rows - back.rows if back else take.rows
            if back and (take.origin or (take.drop and back is not take)):
                return True
            if (
                take.kind == "cells"
                and not take.overwritten
                and back is not take
                and older
                and (take.drop or left.intersect(older))
            ):
                return True
            older |= back.rows if back else BitMap()
        return False

    @property
    def rows(self) -> BitMap:
        return BitMap().union(*(take.rows for take in self.returning.values() if take.kind != "cells"))

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for take in self.returning.values() for name in take.columns))

    def restored(self) -> Lineage:
        """The lineage afterwards, with the restored rows open to judgement again."""
        file = self.file
        # Columns that come back in every row change what each row is worth.
        whole_columns = self.columns and self.only is None and not self.unread
        judged = file.judged - self.rows if self.staying and not whole_columns else BitMap()
        if file.content or self.whole:
            return replace(file, judged=judged, takes=self.staying)
        # The file is made of archived rows alone. A whole file that could not be read is no part of it.
        takes = tuple(take for take in self.staying if take.kind != "file")
        unread = (take.rows for take in self.staying if take.kind == "file")
        return replace(file, judged=judged, takes=takes, absent=file.absent.union(*unread))

    @property
    def left_whole(self) -> Lineage | None:
        """A lineage of its own for a whole file that could not be read, while its other rows went back."""
        takes = tuple(take for take in self.staying if take.kind == "file")
        if not takes:
            return None
        absent = BitMap(range(self.file.rows)) - takes[0].rows
        return replace(self.file.bare(), id=takes[0].id, absent=absent, takes=takes)


def takes_to_restore(file: Lineage, run: str | None) -> tuple[Take, ...]:
    """Takes of rows can be put back in any order. One that lies under a later take of another kind can't."""
    takes = tuple(take for take in file.archived if not take.overwritten)
    first = next((i for i, take in enumerate(takes) if run in (None, take.run)), None)
    if first is None:
        return ()
    if any(take.kind != "rows" for take in takes[first:]):
        return takes[first:]
    return tuple(take for take in takes if run in (None, take.run))


def _fetch_parts(
    context: TaskContext, rebuild: Rebuild, work: Path, stack: ExitStack, elsewhere: bool
) -> tuple[Rebuild, dict[str, Path]]:
    """The rebuild without the takes whose parts are damaged or missing, and the others' parts by take."""
    parts = {take.id: take.part for take in rebuild.returning.values() if take.part}
    context.tiers.warm(list(filter(context.tiers.has, parts.values())))
    paths, errors = {}, []
    for name, part in parts.items():
        try:
            paths[name] = stack.enter_context(context.tiers.fetch(part, work))
        except (DamagedError, MissingError) as error:
            errors.append(error)
    if not errors:
        return rebuild, paths
    intact = replace(
        rebuild, takes=tuple(t for t in rebuild.takes if t.id in paths), unread=tuple(map(str, errors))
    )
    if not (intact.returning or (rebuild.entry and elsewhere)):
        raise errors[0]
    return intact, paths


@contextmanager
def _hot_file(context: TaskContext, rebuild: Rebuild) -> Iterator[Path | None]:
    if rebuild.entry is None:
        yield None
        return
    with context.fetch(rebuild.entry) as path:
        if rebuild.takes and content_of(path) != rebuild.file.content:
            raise ChangedError("changed during the restore, or is damaged; run `verify`")
        yield path


def write_rebuilt(
    context: TaskContext, rebuild: Rebuild, out: Path, *, elsewhere: bool = False
) -> tuple[Rebuild, Layout | None]:
    """Gives what could be put back, and the result's layout. Without a hot file it has archived rows only.

    A file for `elsewhere` than the source is worth writing even if none of its parts can be read.
    """
    with work_folder(context) as work, _hot_file(context, rebuild) as hot, ExitStack() as stack:
        rebuild, paths = _fetch_parts(context, rebuild, work, stack, elsewhere)
        file, hot = rebuild.file, paths[rebuild.whole.id] if rebuild.whole else hot
        takes = [take for take in reversed(rebuild.returning.values()) if take.kind != "file"]
        layout, ids = rebuild.layout or file.layout, file.ids if hot else BitMap()
        if hot and layout and rebuild.whole and rebuild.only is not None and ids - rebuild.only:
            form, some = get_format(layout.format), SplitOutputs(work / "hot", work / "rows", work / "cells")
            layout = form.survey(hot, file.path, context.policy.source.csv, layout).layout
            layout, hot, ids = (
                form.split(hot, layout, Removal(ids, ids - rebuild.only), some),
                some.hot,
                ids & rebuild.only,
            )
        if hot is None and takes[0].origin:
            if {part_format(file, take) for take in takes} != {
                format_name(file.path) or takes[0].origin.format
            }:
                cause = "its archived rows are in another format; `restore --to DIR` writes them"
                raise (
                    DamagedError(f"{rebuild.unread[0]}, and {cause}") if rebuild.unread else FileError(cause)
                )
            layout = part_layout(paths[takes[0].id])[0]
        if hot and not takes:
            shutil.copyfile(hot, out)
            return rebuild, layout
        if layout is None:
            raise FileError("the ledger has no layout for it")
        form = get_format(layout.format)
        if hot and not layout.columns:
            layout = form.survey(hot, file.path, context.policy.source.csv, layout).layout
        if rebuild.converts or not (hot or rebuild.rows):
            pieces = [mapped_piece(file, take, paths[take.id]) for take in takes]
            names = {name.lower() for name in layout.names}
            pieces = [
                replace(p, constants={k: v for k, v in p.constants.items() if k.lower() in names})
                for p in pieces
            ]
            merge_mapped(hot, layout, ids, pieces, out)
            known = replace(layout, columns=(), hints=()) if layout.format == "jsonl" else None
            return rebuild, form.survey(out, file.path, context.policy.source.csv, known).layout
        for take in (take for take in takes if take.shared):
            trim_part(file, take, paths[take.id], work / take.id, deleted=False)
            paths[take.id] = work / take.id
        exact = [LocalPart("rows" if take.kind == "rows" else "cells", paths[take.id]) for take in takes]
        return rebuild, form.rebuild(hot, layout, ids, exact, out)
