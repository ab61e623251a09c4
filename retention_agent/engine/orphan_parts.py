"""Parts that no manifest names: each is proved to be a redundant copy, or is taken into the ledger again."""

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

from retention_agent.catalog.archived_rows import part_layout, take_id_map
from retention_agent.catalog.catalog import Catalog
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.inventory import Inventory, stored_layout
from retention_agent.engine.part_writer import LabelFile, PartLabel, work_folder
from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.base import ROW_ID
from retention_agent.formats.part_labels import read_label
from retention_agent.ledger.content import Content, content_of, file_starts_with, short_digest
from retention_agent.ledger.health import check_part
from retention_agent.ledger.lineage import Lineage, Part, Take
from retention_agent.ledger.manifest import Change, unseal
from retention_agent.ledger.state import LedgerState
from retention_agent.ledger.tiers import WHOLE_FILES, kind_in_name
from retention_agent.policy.labels import RECOVERED
from retention_agent.stores.base import ColdError
from retention_agent.stores.layout import COLD_CLASSES

UNKNOWN = "_unknown"
"""The folder that `restore --to` gives a file whose name is lost."""


@dataclass(frozen=True)
class _Orphan:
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
        return kind_in_name(self.name)


@dataclass
class OrphanParts:
    """Decides on keys in the tiers. It changes only `state`, which must be a copy, and deletes nothing."""

    context: TaskContext
    catalog: Catalog
    state: LedgerState
    thaw: bool = True
    redundant: set[str] = field(default_factory=set)
    """The keys that are safe to delete."""
    changed: dict[str, None] = field(default_factory=dict)
    """The lineages that have taken a part in, as an ordered set."""
    taken_in: list[Take] = field(default_factory=list)
    undecided: dict[str, FileError] = field(default_factory=dict)
    """By key, why it could not be decided."""

    @property
    def changes(self) -> tuple[Change, ...]:
        return tuple(Change.restating(self.state.files[name]) for name in self.changed)

    def resolve(self, keys: Collection[str]) -> None:
        """Sort the keys into `redundant`, `taken_in` and `undecided`. Older parts are decided first."""
        orphans: list[_Orphan] = []
        for key in sorted(keys):
            try:
                orphans += list(self._read(key))
            except FileError as error:
                self.undecided[key] = error
        kept = set()
        orphans.sort(
            key=lambda one: (one.label.take.time.timestamp() if one.label else 0, one.kind != "rows")
        )
        for orphan in orphans:
            if orphan.foreign:
                self.undecided[orphan.part.key] = FileError("it belongs to another policy's ledger")
            elif (match := self._matching_take(orphan)) and self._is_cold(match[1].part):
                cause = "it is a copy of a part in cold storage, which can't be checked"
                self.undecided[orphan.part.key] = FileError(cause)
            elif not self._is_redundant(orphan):
                self._take_in(orphan)
                kept.add(orphan.part.key)
        self.redundant |= set(keys) - kept - self.undecided.keys()

    def _read(self, key: str) -> Iterator[_Orphan]:
        """The part at a key, or each part of a pack."""
        tiers = self.context.tiers
        tier = next(path for path, store in tiers.stores.items() if store.stat(key))
        if self.thaw and not tiers.stores[tier].thaw(key):
            raise ColdError("it is thawing; run `repair` again in some hours")
        with work_folder(self.context) as work, tiers.stores[tier].fetch(key, work) as path:
            if not PurePosixPath(key).name.startswith("pack."):
                yield self._describe(Part(tier, key, content_of(path)), PurePosixPath(key).name, path)
                return
            try:
                with tarfile.open(path) as pack:
                    for member in (members := pack.getmembers()):
                        with (work / "member").open("wb") as copy:
                            shutil.copyfileobj(pack.extractfile(member) or copy, copy)
                        content = content_of(work / "member")
                        part = Part(tier, key, content, None, member.offset_data, len(members))
                        yield self._describe(part, member.name, work / "member")
            except tarfile.TarError:
                raise FileError("it is a damaged pack") from None

    def _describe(self, part: Part, name: str, path: Path) -> _Orphan:
        orphan = _Orphan(part, name, None, BitMap())
        if orphan.kind == "file":
            found = self._whole_labels.get((orphan.lineage, part.content))
        else:
            text = read_label(path)
            found = unseal(LabelFile, text, part.key) if text else None
            orphan = replace(orphan, rows=_row_ids(path))
        if found is None:
            return orphan
        foreign = found.seed != self.state.seed and found.source != self.context.policy.source.path
        return replace(orphan, label=found.labels[0], foreign=foreign)

    @cached_property
    def _whole_labels(self) -> dict[tuple[str, Content], LabelFile]:
        found = {}
        for store in self.context.tiers.stores.values():
            for key in store.keys(WHOLE_FILES):
                with suppress(FileError):
                    batch = unseal(LabelFile, store.read(key), key)
                    for label in batch.labels:
                        own = replace(label, take=replace(label.take, label=key))
                        found[label.file.id, label.take.before] = replace(batch, labels=(own,))
        return found

    @cached_property
    def _inventory(self) -> Inventory:
        return self.catalog.inventory(self.state, repairing=True)

    def _exists(self, part: Part | None) -> bool:
        return part is not None and bool(self.context.tiers.tier_with(part.key))

    def _is_cold(self, part: Part | None) -> bool:
        return part is not None and part.storage_class in COLD_CLASSES and self._exists(part)

    def _is_intact(self, part: Part | None) -> bool:
        with suppress(FileError):
            return part is not None and not check_part(self.context.tiers, ("", part))
        return False

    @cached_property
    def _take_index(self) -> dict[object, tuple[str, str]]:
        """The ids of a lineage and a take, by that take's id, its part's content, and (lineage, content)."""
        known: dict[object, tuple[str, str]] = {}
        for file in self.state.files.values():
            for take in file.takes:
                part = take.part or take.lost
                contents = (part.content, (file.id, part.content)) if part else ()
                known |= dict.fromkeys((take.id, *contents), (file.id, take.id))
        return known

    def _matching_take(self, orphan: _Orphan) -> tuple[Lineage, Take] | None:
        """The ledger's take of which this is a copy. Content alone identifies only a labelled part."""
        content = orphan.part.content
        by_content = content if orphan.label and orphan.kind != "file" else (orphan.lineage, content)
        if not (
            ids := self._take_index.get(by_content)
            or self._take_index.get(orphan.label and orphan.label.take.id)
        ):
            return None
        file = self.state.files[ids[0]]
        return file, next(take for take in file.takes if take.id == ids[1])

    def _is_redundant(self, orphan: _Orphan) -> bool:
        """Whether its rows are seen to be elsewhere, or were ordered deleted."""
        if match := self._matching_take(orphan):
            return match[1].fate == "deleted" or self._is_intact(match[1].part)
        file, label, begun = self.state.files.get(orphan.lineage), orphan.label, self.state.unfinished
        if file and file.whole and begun and begun.operation != "apply":
            # These operations split whole files, and label the new one only when they commit it.
            divided = label.take.before == file.whole.before if label else orphan.kind == "file"
            if divided and self._is_intact(file.whole.part):
                return True
        if label:
            return file_starts_with(self.context.source, label.file.path, label.take.before)
        if orphan.kind == "file":
            alike = (hot.path for hot in self._inventory.files if hot.entry.size == orphan.part.content.size)
            return any(file_starts_with(self.context.source, path, orphan.part.content) for path in alike)
        # The lineage is as it was before the part was cut only if the ledger has missed nothing since.
        if file is None or self.state.skipped or self.state.written_off or file.id in self.changed:
            return False
        return orphan.rows <= file.ids and file_starts_with(self.context.source, file.path, file.content)

    def _take_in(self, orphan: _Orphan) -> None:
        if match := self._matching_take(orphan):
            file, known = match
            take = replace(
                known, part=orphan.part, lost=None, shared=bool(orphan.rows - take_id_map(known).source)
            )
            if orphan.label and orphan.kind == "rows" and not known.origin and not orphan.rows >= known.rows:
                # The manifests that are gone had erased or restored some of its rows.
                take = replace(take, steps={step: rows & orphan.rows for step, rows in known.steps.items()})
                file = replace(file, absent=file.absent | (known.rows - orphan.rows))
            file = replace(file, takes=tuple(take if other is known else other for other in file.takes))
        else:
            label = orphan.label or self._guessed_label(orphan)
            take = replace(label.take, part=orphan.part)
            if not take.rows and orphan.kind != "file":
                take = replace(take, steps=dict.fromkeys(take.steps, orphan.rows))
            file = self._lineage_with(label, take)
        self.state.put(Change.restating(file))
        self.changed[file.id], self._take_index[take.id] = None, (file.id, take.id)
        self.taken_in.append(take)

    def _lineage_with(self, label: PartLabel, take: Take) -> Lineage:
        """The lineage with the take added, or a new one if it overlaps a known take. The later state wins."""
        known = self.state.files.get(label.file.id)
        takes = known.takes if known else ()
        if take.kind == "file" and any(other.kind == "file" for other in takes):
            return replace(label.file, id=short_digest(take.id), takes=(take,))
        if take.kind == "rows" and any(t.kind == "rows" and t.rows.intersect(take.rows) for t in takes):
            return replace(label.file, id=short_digest(take.id), content=None, dismissed=True, takes=(take,))
        later = any(other.time > take.time for other in takes)
        if not (known and (later or file_starts_with(self.context.source, known.path, known.content))):
            digests = label.digests if label.digests and self._exists(label.digests.part) else None
            known = replace(label.file, digests=digests)
        return replace(known, takes=tuple(sorted((*takes, take), key=lambda one: one.time)))

    def _guessed_label(self, orphan: _Orphan) -> PartLabel:
        """Infer a label for a part in format 1, from the run and lineage in its key and from the ledger."""
        run = orphan.part.key.split("/")[1]
        time = datetime.strptime(run[:15], "%Y%m%dT%H%M%S").replace(tzinfo=UTC)
        name, known = short_digest(orphan.part.key, orphan.name), self.state.files.get(orphan.lineage)
        if orphan.kind == "file":
            unknown = Lineage(orphan.lineage, f"{UNKNOWN}/{orphan.name}", None, 0, dismissed=True)
            file = replace(known or unknown, content=None)
            return PartLabel(file, Take(name, run, time, "file", orphan.part.content, {RECOVERED: file.ids}))
        with self.context.tiers.fetch(orphan.part, self.context.local_scratch) as local:
            layout, columns = part_layout(local)
        rows = orphan.rows.max() + 1 if orphan.rows else 0
        path = f"{UNKNOWN}/{orphan.lineage}.{layout.format}"
        file = known or Lineage(orphan.lineage, path, None, 0, rows, layout, dismissed=True)
        take = Take(name, run, time, "rows", file.content or orphan.part.content, {RECOVERED: orphan.rows})
        hot = next((other for other in self._inventory.files if other.path == file.path), None)
        if orphan.kind == "cells":
            drop = bool(hot and hot.layout and not set(columns) & set(hot.layout.names))
            take = replace(take, kind="cells", columns=columns, drop=drop)
        if hot and hot.record and hot.rows == len(file.ids) - len(orphan.rows) * (orphan.kind == "rows"):
            file = replace(file, content=hot.record.content, layout=stored_layout(hot.layout))
            file = replace(file, judged=BitMap(range(file.rows)))
        return PartLabel(file.without_takes(), take)


def _row_ids(part: Path) -> BitMap:
    try:
        batches = pq.ParquetFile(part).iter_batches(columns=[ROW_ID])
        return BitMap().union(*(rowset.from_ids(batch[0].to_numpy()) for batch in batches))
    except (pa.ArrowException, OSError, IndexError):
        raise FileError("it is damaged, or is no part") from None
