"""What the manifests add up to."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field, replace

from retention_agent.ledger.lineage import Lineage, Part, Take
from retention_agent.ledger.manifest import Change, Manifest
from retention_agent.ledger.results import TierTotal, Totals

_SMALL_OBJECT = 128 * 1024


@dataclass
class LedgerState:
    """The result of applying the manifests in order. It is stored as the snapshot when a run ends."""

    number: int = 0
    last_run: str = ""
    source: str | None = None
    ledger: str | None = None
    """The paths of the source and of the ledger's place when the last run began. Format 1 has no `ledger`."""
    seed: str = ""
    """The id of the first run. It identifies the ledger, and keys the row digests."""
    discarded: set[str] = field(default_factory=set)
    files: dict[str, Lineage] = field(default_factory=dict)
    """By id, the most recently changed last."""
    reserve: Part | None = None
    baseline: Part | None = None
    hot_bytes: int | None = None
    loss_bound: float | None = None
    undeleted: set[str] = field(default_factory=set)
    """Released keys that storage refused to remove, as under Object Lock."""
    skipped: set[int] = field(default_factory=set)
    """The manifests that could not be read, and whose effect this state lacks."""
    written_off: set[int] = field(default_factory=set)
    """The unreadable manifests that a repair has made up for."""
    unlisted: set[str] = field(default_factory=set)
    ignored: set[str] = field(default_factory=set)
    """Keys that no manifest names: those that wait for a repair, and those that it could not read."""
    erasing: bool = False
    """The last erasure was cut short, or waits for a thaw."""
    names_keys: bool = False
    """A manifest in format 1 spells out the keys of a JSON Lines file."""

    unfinished: Manifest | None = None
    """The `begin` of a run that has not ended: it is under way, or it was killed."""
    pending: tuple[Change, ...] = ()
    """The changes of the last `prepare`, until a `commit` says which of them were swapped."""
    copying: tuple[str, ...] = ()
    """The takes whose parts the unfinished run has begun to move."""
    released: set[str] = field(default_factory=set)
    """The keys in the tiers that a commit of the unfinished run has replaced, given up or made void."""
    rewritten: set[str] = field(default_factory=set)
    """The paths whose old versions the unfinished run may have to purge."""
    deleted: set[str] = field(default_factory=set)
    """The takes that the unfinished run deleted, whose values may still be in the reserve's copy."""

    def copy(self) -> "LedgerState":
        return LedgerState(**{name: copy(value) for name, value in vars(self).items()})

    def apply_manifest(self, manifest: Manifest) -> None:
        """Apply the next manifest."""
        self.skip_to(manifest.number - 1)
        self.number, self.last_run = manifest.number, manifest.run
        self.seed = self.seed or manifest.run
        if manifest.phase == "begin":
            self.source, self.ledger = manifest.source, manifest.ledger
            self.unlisted.update(manifest.unlisted)
        if manifest.operation == "erase":
            self.erasing = manifest.status in (None, "thawing")
        if manifest.phase == "end":
            self._end(manifest)
        elif self.unfinished is None or self.unfinished.run != manifest.run:
            # If its `begin` is unreadable, the first manifest that is left of a run stands in.
            self.unfinished = manifest
        if manifest.phase == "prepare":
            self.pending = manifest.changes
        elif manifest.phase == "commit":
            self._commit(manifest)

    def skip_to(self, number: int) -> None:
        """Pass over unreadable manifests. Swaps that waited for one count as done, and release nothing."""
        if number <= self.number:
            return
        self.skipped.update(range(self.number + 1, number + 1))
        self.number, released = number, self.released.copy()
        for change in self.pending:
            self.put(change)
        self.pending, self.released = (), released

    def _end(self, manifest: Manifest) -> None:
        self.unfinished, self.copying, self.undeleted = None, (), set(manifest.undeleted)
        self.released, self.rewritten, self.deleted = set(), set(), set()
        if manifest.totals:
            self.hot_bytes, self.loss_bound = manifest.totals.hot_bytes, manifest.totals.loss_bound

    def swapped(self, manifest: Manifest) -> list[Change]:
        """The pending changes that the next manifest says have happened."""
        swapped = set(manifest.swapped)
        return [change for change in self.pending if change.file.id in swapped] if swapped else []

    def _commit(self, manifest: Manifest) -> None:
        done = self.swapped(manifest)
        self.released.update(key for change in self.pending for key in self.after(change).stored_keys())
        self.pending, self.copying = (), manifest.copying or self.copying
        self.rewritten.update(change.file.path for change in done)
        changes = (*manifest.changes, *done)
        self.deleted.update(manifest.expired, (t.id for c in changes for t in c.added if not t.part))
        if manifest.written_off is not None:
            self.files, self.skipped, self.written_off = {}, set(), set(manifest.written_off)
            self.reserve = self.baseline = None
            self.unlisted, self.ignored = set(manifest.unlisted), set(manifest.ignored)
        for change in changes:
            self.put(change)
        parts: dict[str, Part | None] = {**manifest.moved, **dict.fromkeys(manifest.expired)}
        for file in list(self.files.values()) if parts else ():
            if any(take.id in parts for take in file.takes):
                takes = (replace(t, part=parts[t.id], lost=None) if t.id in parts else t for t in file.takes)
                self._replace_lineage(replace(file, takes=tuple(takes)))
            if any(parts.get(take.id, take) is None for take in file.takes):
                self.rewritten.add(file.path)
        for old, new in ((self.reserve, manifest.reserve), (self.baseline, manifest.baseline)):
            if old and new:
                self.released.add(old.key)
        self.discarded.update(manifest.discarded)
        self.reserve = manifest.reserve or self.reserve
        self.baseline = manifest.baseline or self.baseline
        self.names_keys &= not manifest.redacted

    def put(self, change: Change) -> None:
        """Apply a change. The file's old keys are released, and a lineage with nothing left is dropped."""
        file = self.after(change)
        self.names_keys |= file.layout != change.file.layout
        self._replace_lineage(file)
        file = self.files.pop(file.id)
        if file.content or file.takes:
            self.files[file.id] = file

    def _replace_lineage(self, file: Lineage) -> None:
        if old := self.files.get(file.id):
            self.released.update(old.stored_keys())
        self.files[file.id] = file if file.needs_digests else replace(file, digests=None)

    def after(self, change: Change) -> Lineage:
        """The file as it is once the change has happened."""
        old = self.files.get(change.file.id)
        earlier = change.takes if change.takes is not None else old.takes if old else ()
        kept = tuple(take for take in earlier if take.id not in change.restored)
        trimmed = change.scrubbed
        kept = tuple(replace(t, part=trimmed[t.id], shared=False) if t.id in trimmed else t for t in kept)
        digests = change.digests or (old.digests if old else None)
        return replace(change.file.without_takes(), takes=kept + change.added, digests=digests)

    def with_takes(self, file: Lineage) -> Lineage:
        return self.after(Change(file))

    def archived(self) -> Iterator[tuple[Lineage, Take, Part]]:
        return ((file, take, take.part) for file in self.files.values() for take in file.takes if take.part)

    def auxiliary(self) -> Iterator[tuple[str, Part]]:
        """The reserve, the baseline and the row digests, each with its name or its file's path."""
        yield from (("the reserve", part) for part in (self.reserve,) if part)
        yield from (("the baseline", part) for part in (self.baseline,) if part)
        yield from ((file.path, file.digests.part) for file in self.files.values() if file.digests)

    def needed_keys(self) -> set[str]:
        """The keys in the tiers that must not be deleted."""
        own = (part.key for part in (self.reserve, self.baseline) if part)
        return {*own, *(key for file in self.files.values() for key in file.stored_keys())}

    def totals(self) -> Totals:
        objects: dict[tuple[str, str | None], Counter[str]] = defaultdict(Counter)
        parts: Counter[tuple[str, str | None]] = Counter()
        for part in {part for _, _, part in self.archived()}:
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
            for tier, sizes in sorted(objects.items(), key=str)
        )
        takes = [take for file in self.files.values() for take in file.takes]
        rows: Counter[str] = Counter()
        for take in takes:
            rows[take.fate] += 0 if take.kind == "cells" else sum(map(len, take.steps.values()))
        return Totals(
            hot_bytes=self.hot_bytes,
            reclaimed_bytes=sum(take.freed for take in takes if not take.held),
            archived_rows=rows["archived"],
            deleted_rows=rows["deleted"],
            lost_rows=rows["lost"],
            files_thinned=sum(bool(file.takes) for file in self.files.values()),
            tiers=tiers,
            loss_bound=self.loss_bound if takes else None,
            overhead_bytes=sum(part.content.size for _, part in self.auxiliary()),
        )
