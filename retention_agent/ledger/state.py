"""What the manifests add up to."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from retention_agent.ledger.lineage import Lineage, Part, Take
from retention_agent.ledger.manifest import Change, Manifest
from retention_agent.ledger.results import TierTotal, Totals

_SMALL_OBJECT = 128 * 1024


@dataclass
class State:
    number: int = 0
    last_run: str = ""
    files: dict[str, Lineage] = field(default_factory=dict)
    """By id, the most recently changed last."""
    reserve: Part | None = None
    baseline: Part | None = None
    hot_bytes: int | None = None
    loss_bound: float | None = None

    unfinished: Manifest | None = None
    """The `begin` of a run that has not ended: it is under way, or it was killed."""
    pending: tuple[Change, ...] = ()
    released: set[str] = field(default_factory=set)
    """The keys in the tiers that the unfinished run stopped needing."""
    rewritten: set[str] = field(default_factory=set)
    """The paths whose old versions the unfinished run may have to purge."""
    deleted: set[str] = field(default_factory=set)
    """The takes that the unfinished run deleted, whose values may still be in the reserve's copy."""

    def fold(self, manifest: Manifest) -> None:
        self.number, self.last_run = manifest.number, manifest.run
        if manifest.phase == "begin":
            self.unfinished = manifest
        elif manifest.phase == "prepare":
            self.pending = manifest.changes
        elif manifest.phase == "commit":
            self._commit(manifest)
        else:
            self.unfinished, self.released, self.rewritten, self.deleted = None, set(), set(), set()
            if manifest.totals:
                self.hot_bytes, self.loss_bound = manifest.totals.hot_bytes, manifest.totals.loss_bound

    def swapped(self, manifest: Manifest) -> list[Change]:
        """The pending changes that the next manifest says have happened."""
        swapped = set(manifest.swapped)
        return [change for change in self.pending if change.file.id in swapped] if swapped else []

    def _commit(self, manifest: Manifest) -> None:
        done = self.swapped(manifest)
        self.pending = ()
        self.rewritten.update(change.file.path for change in done)
        self.deleted.update(manifest.expired, (t.id for change in done for t in change.added if not t.part))
        for change in (*manifest.changes, *done):
            self._put(self.after(change))
        parts: dict[str, Part | None] = {**manifest.moved, **dict.fromkeys(manifest.expired)}
        for file in list(self.files.values()) if parts else ():
            if any(take.id in parts for take in file.takes):
                self._put(replace(file, takes=_with_parts(file.takes, parts)), reorder=False)
            if any(parts.get(take.id, take) is None for take in file.takes):
                self.rewritten.add(file.path)
        for old, new in ((self.reserve, manifest.reserve), (self.baseline, manifest.baseline)):
            if old and new:
                self.released.add(old.key)
        self.reserve = manifest.reserve or self.reserve
        self.baseline = manifest.baseline or self.baseline

    def _put(self, file: Lineage, reorder: bool = True) -> None:
        old = self.files.pop(file.id, None) if reorder else self.files[file.id]
        self.files[file.id] = file
        self.released.update(take.part.key for take in (old.takes if old else ()) if take.part)

    def after(self, change: Change) -> Lineage:
        """The file as it is once the change has happened."""
        old = self.files.get(change.file.id)
        kept = tuple(take for take in (old.takes if old else ()) if take.id not in change.restored)
        return replace(change.file, takes=_with_parts(kept, dict(change.scrubbed)) + change.added)

    def with_takes(self, file: Lineage) -> Lineage:
        return self.after(Change(file))

    def archived(self) -> Iterator[tuple[Lineage, Take, Part]]:
        return ((file, take, take.part) for file in self.files.values() for take in file.takes if take.part)

    def needed_keys(self) -> set[str]:
        own = (part.key for part in (self.reserve, self.baseline) if part)
        return {*own, *(part.key for _, _, part in self.archived())}

    def totals(self) -> Totals:
        objects: dict[tuple[str, str | None], Counter[str]] = defaultdict(Counter)
        parts: Counter[tuple[str, str | None]] = Counter()
        for _, _, part in self.archived():
            objects[part.tier, part.storage_class][part.key] += part.content.size
            parts[part.tier, part.storage_class] += 1
        tiers = tuple(
            TierTotal(
                *tier,
                bytes=sizes.total(),
                parts=parts[tier],
                objects=len(sizes),
                object_sizes=dict(Counter(size // 1024 for size in sizes.values() if size < _SMALL_OBJECT)),
            )
            for tier, sizes in objects.items()
        )
        takes = [take for file in self.files.values() for take in file.takes]
        return Totals(
            hot_bytes=self.hot_bytes,
            reclaimed_bytes=sum(take.freed for take in takes if not take.held),
            archived_rows=sum(len(take.rows) for take in takes if take.kind != "cells" and take.part),
            deleted_rows=sum(len(take.rows) for take in takes if take.kind != "cells" and not take.part),
            files_thinned=sum(bool(file.takes) for file in self.files.values()),
            tiers=tiers,
            loss_bound=self.loss_bound if takes else None,
            overhead_bytes=sum(part.content.size for part in (self.reserve, self.baseline) if part),
        )


def _with_parts(takes: tuple[Take, ...], parts: dict[str, Part | None]) -> tuple[Take, ...]:
    return tuple(replace(take, part=parts[take.id]) if take.id in parts else take for take in takes)
