"""Parts that no manifest names: each is shown to be a spare copy, or is taken in again."""

import shutil
import tarfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path, PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import BitMap

from retention_agent.catalog.archived_rows import id_map, part_layout
from retention_agent.catalog.catalog import Catalog
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.inventory import Inventory, stored_lineage
from retention_agent.engine.part_labels import WHOLE_FILES, PartLabel, PartLabeler
from retention_agent.engine.part_writer import work_folder
from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.base import ROW_ID
from retention_agent.formats.part_labels import read_label
from retention_agent.ledger.content import Content, content_of, prefixes_of, short_digest
from retention_agent.ledger.health import check_part
from retention_agent.ledger.lineage import Lineage, Part, Take
from retention_agent.ledger.manifest import Change, unseal
from retention_agent.ledger.state import LedgerState
from retention_agent.policy.labels import RECOVERED
from retention_agent.stores.base import ColdError
from retention_agent.stores.layout import COLD

UNKNOWN = "_unknown"
"""The folder that `restore --to` gives a file whose name is lost."""


@dataclass(frozen=True)
class _Stray:
    part: Part
    name: str
    """Its file name, or its name in a pack: `LINEAGE.XXXX.KIND...`."""
    label: PartLabel | None
    rows: BitMap
    foreign: bool = False

    @property
    def lineage(self) -> str:
        return self.label.file.id if self.label else self.name.partition(".")[0]

    @property
    def kind(self) -> str:
        return [*self.name.split("."), "", ""][2]


@dataclass
class OrphanParts:
    """Accounts for keys in the tiers, on a copy of the state."""

    context: TaskContext
    catalog: Catalog
    state: LedgerState
    thaw: bool = True
    spare: set[str] = field(default_factory=set)
    changed: dict[str, None] = field(default_factory=dict)
    """The lineages that have taken a part in."""
    taken_in: list[Take] = field(default_factory=list)
    left: dict[str, FileError] = field(default_factory=dict)
    """By key, why nothing can be said of it."""

    @property
    def changes(self) -> tuple[Change, ...]:
        return tuple(Change.restating(self.state.files[name]) for name in self.changed)

    def account_for(self, keys: Collection[str]) -> None:
        strays: list[_Stray] = []
        for key in sorted(keys):
            try:
                strays += list(self._read(key))
            except FileError as error:
                self.left[key] = error
        kept = set()
        for stray in sorted(
            strays, key=lambda one: (one.label.take.time.timestamp() if one.label else 0, one.kind != "rows")
        ):
            if stray.foreign:
                self.left[stray.part.key] = FileError("it belongs to another policy's ledger")
            elif (twin := self._twin(stray)) and self._is_cold(twin[1].part):
                self.left[stray.part.key] = FileError(
                    "it is a copy of a part in cold storage, which can't be checked"
                )
            elif not self._is_spare(stray):
                self._take_in(stray)
                kept.add(stray.part.key)
        self.spare |= set(keys) - kept - self.left.keys()

    def _read(self, key: str) -> Iterator[_Stray]:
        tiers = self.context.tiers
        tier = next(path for path, store in tiers.stores.items() if store.stat(key))
        if self.thaw and not tiers.stores[tier].thaw(key):
            raise ColdError("it is thawing; run `repair` again in some hours")
        with work_folder(self.context) as work, tiers.stores[tier].fetch(key, work) as path:
            if not PurePosixPath(key).name.startswith("pack."):
                yield self._described(Part(tier, key, content_of(path)), PurePosixPath(key).name, path)
                return
            try:
                with tarfile.open(path) as pack:
                    for member in (members := pack.getmembers()):
                        with (work / "member").open("wb") as copy:
                            shutil.copyfileobj(pack.extractfile(member) or copy, copy)
                        part = Part(
                            tier, key, content_of(work / "member"), None, member.offset_data, len(members)
                        )
                        yield self._described(part, member.name, work / "member")
            except tarfile.TarError:
                raise FileError("it is a damaged pack") from None

    def _described(self, part: Part, name: str, path: Path) -> _Stray:
        stray = _Stray(part, name, None, BitMap())
        if stray.kind == "file":
            found = self._whole_labels.get((stray.lineage, part.content))
        else:
            text = read_label(path)
            found = unseal(PartLabeler, text, part.key) if text else None
            stray = replace(stray, rows=_row_ids(path))
        if found is None:
            return stray
        foreign = found.seed != self.state.seed and found.source != self.context.policy.source.path
        return replace(stray, label=found.labels[0], foreign=foreign)

    @cached_property
    def _whole_labels(self) -> dict[tuple[str, Content], PartLabeler]:
        found = {}
        for store in self.context.tiers.stores.values():
            for key in store.keys(WHOLE_FILES):
                with suppress(FileError):
                    batch = unseal(PartLabeler, store.read(key), key)
                    for label in batch.labels:
                        own = replace(label, take=replace(label.take, label=key))
                        found[label.file.id, label.take.before] = replace(batch, labels=(own,))
        return found

    @cached_property
    def _inventory(self) -> Inventory:
        return self.catalog.inventory(self.state, repairing=True)

    def _is_there(self, part: Part | None) -> bool:
        return part is not None and self.context.tiers.has(part)

    def _is_cold(self, part: Part | None) -> bool:
        return part is not None and part.storage_class in COLD and self._is_there(part)

    def _begins_with(self, path: str, content: Content | None) -> bool:
        with suppress(FileError):
            return bool(content and content in prefixes_of(self.context.source.chunks(path), [content.size]))
        return False

    def _is_intact(self, part: Part | None) -> bool:
        with suppress(FileError):
            return part is not None and not check_part(self.context.tiers, ("", part))
        return False

    @cached_property
    def _known(self) -> dict[object, tuple[str, str]]:
        """The lineage and take of each take's id, and of each part's content."""
        known: dict[object, tuple[str, str]] = {}
        for file in self.state.files.values():
            for take in file.takes:
                part = take.part or take.lost
                known |= dict.fromkeys(
                    (take.id, *((part.content, (file.id, part.content)) if part else ())), (file.id, take.id)
                )
        return known

    def _twin(self, stray: _Stray) -> tuple[Lineage, Take] | None:
        """The take that the ledger knows it by, in another copy. Only a labelled part is like no other."""
        content = stray.part.content
        keys = [
            content if stray.label and stray.kind != "file" else (stray.lineage, content),
            stray.label and stray.label.take.id,
        ]
        for lineage, name in (self._known[key] for key in keys if key in self._known):
            return next(
                (self.state.files[lineage], t) for t in self.state.files[lineage].takes if t.id == name
            )
        return None

    def _is_spare(self, stray: _Stray) -> bool:
        """Whether its rows are seen to be elsewhere, or were ordered deleted."""
        if twin := self._twin(stray):
            return twin[1].fate == "deleted" or self._is_intact(twin[1].part)
        file, label, begun = self.state.files.get(stray.lineage), stray.label, self.state.unfinished
        if file and file.whole and begun and begun.operation != "apply":
            # These runs divide whole files, and label the new one only when they commit it.
            divided = label.take.before == file.whole.before if label else stray.kind == "file"
            if divided and self._is_intact(file.whole.part):
                return True
        if label:
            return self._begins_with(label.file.path, label.take.before)
        if stray.kind == "file":
            alike = (
                other.path for other in self._inventory.files if other.entry.size == stray.part.content.size
            )
            return any(self._begins_with(path, stray.part.content) for path in alike)
        # The lineage is as it was before the part was cut only if the ledger has missed nothing since.
        if file is None or self.state.skipped or self.state.written_off or file.id in self.changed:
            return False
        return stray.rows <= file.ids and self._begins_with(file.path, file.content)

    def _take_in(self, stray: _Stray) -> None:
        if twin := self._twin(stray):
            file, known = twin
            take = replace(known, part=stray.part, lost=None, shared=bool(stray.rows - id_map(known).source))
            if stray.label and stray.kind == "rows" and not known.origin and not stray.rows >= known.rows:
                # The manifests that are gone had erased or restored some of its rows.
                take = replace(take, steps={step: rows & stray.rows for step, rows in known.steps.items()})
                file = replace(file, absent=file.absent | (known.rows - stray.rows))
            file = replace(file, takes=tuple(take if other is known else other for other in file.takes))
        else:
            label = stray.label or self._guessed_label(stray)
            steps = (
                label.take.steps
                if label.take.rows or stray.kind == "file"
                else dict.fromkeys(label.take.steps, stray.rows)
            )
            take = replace(label.take, steps=steps, part=stray.part)
            file = self._lineage_with(label, take)
        self.state.put(Change.restating(file))
        self.changed[file.id], self._known[take.id] = None, (file.id, take.id)
        self.taken_in.append(take)

    def _lineage_with(self, label: PartLabel, take: Take) -> Lineage:
        """The ledger's own idea of the file stands if it is the later one."""
        known = self.state.files.get(label.file.id)
        takes = known.takes if known else ()
        if take.kind == "file" and any(other.kind == "file" for other in takes):
            return replace(label.file, id=short_digest(take.id), takes=(take,))
        if take.kind == "rows" and any(
            other.kind == "rows" and other.rows.intersect(take.rows) for other in takes
        ):
            return replace(label.file, id=short_digest(take.id), content=None, dismissed=True, takes=(take,))
        later = any(other.time > take.time for other in takes)
        if not (known and (later or self._begins_with(known.path, known.content))):
            digests = label.digests if label.digests and self._is_there(label.digests.part) else None
            known = replace(label.file, digests=digests)
        return replace(known, takes=tuple(sorted((*takes, take), key=lambda one: one.time)))

    def _guessed_label(self, stray: _Stray) -> PartLabel:
        """For a part in format 1. Its key tells its run and lineage, and the ledger may know the rest."""
        run = stray.part.key.split("/")[1]
        time = datetime.strptime(run[:15], "%Y%m%dT%H%M%S").replace(tzinfo=UTC)
        name, known = short_digest(stray.part.key, stray.name), self.state.files.get(stray.lineage)
        if stray.kind == "file":
            path = f"{UNKNOWN}/{stray.name}"
            file = (
                replace(known, content=None)
                if known
                else Lineage(stray.lineage, path, None, 0, dismissed=True)
            )
            return PartLabel(file, Take(name, run, time, "file", stray.part.content, {RECOVERED: file.ids}))
        with self.context.tiers.fetch(stray.part, self.context.local_scratch) as local:
            layout, columns = part_layout(local)
        rows = stray.rows.max() + 1 if stray.rows else 0
        path = f"{UNKNOWN}/{stray.lineage}.{layout.format}"
        file = known or Lineage(stray.lineage, path, None, 0, rows, layout, dismissed=True)
        take = Take(name, run, time, "rows", file.content or stray.part.content, {RECOVERED: stray.rows})
        hot = next((other for other in self._inventory.files if other.path == file.path), None)
        if stray.kind == "cells":
            drop = bool(hot and hot.layout and not set(columns) & set(hot.layout.names))
            take = replace(take, kind="cells", columns=columns, drop=drop)
        if hot and hot.record and hot.rows == len(file.ids) - len(stray.rows) * (stray.kind == "rows"):
            file = replace(
                file,
                content=hot.record.content,
                layout=stored_lineage(hot.layout),
                judged=BitMap(range(file.rows)),
            )
        return PartLabel(file.bare(), take)


def _row_ids(part: Path) -> BitMap:
    try:
        batches = pq.ParquetFile(part).iter_batches(columns=[ROW_ID])
        return BitMap().union(*(rowset.from_ids(batch[0].to_numpy()) for batch in batches))
    except (pa.ArrowException, OSError, IndexError):
        raise FileError("it is damaged, or is no part") from None
