"""What commands report. `RunResult` is also stored in the manifest that ends a run."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from retention_agent.ledger.impact import Findings, Impact

MAX_SKIPS_LISTED = 5000
LEDGER = "the ledger"
"""Stands for a path, where a problem concerns no one file."""


@dataclass(frozen=True)
class Skip:
    """A file that was left as it is, or any other path with a remark."""

    path: str
    reason: str
    failed: bool = False
    """The file should have been handled and could not be."""


class DeferredSkip(Skip):
    """A file that `limits.max_bytes` left for a later run. It is stored as a plain `Skip`."""


@dataclass(frozen=True)
class Rows:
    before: int
    after: int


@dataclass(frozen=True)
class Bytes:
    before: int
    after: int
    reclaimed: int = 0
    """Freed in the source's storage."""
    archived: int = 0
    """Added to the archive as parts."""
    pending: int = 0
    """Still held by old object versions."""
    overhead: int = 0
    """The size of the reserve's copy, the baseline and the row digests, which the tier also holds."""


@dataclass(frozen=True)
class StepTotal:
    step: str
    files: int = 0
    rows: int = 0
    columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class TierChanges:
    """Archive parts that moved to a colder tier, or were deleted for their age."""

    moved_parts: int = 0
    moved_bytes: int = 0
    expired_parts: int = 0
    expired_bytes: int = 0


@dataclass(frozen=True)
class RunResult:
    """The result of `plan`, `apply` or `run`. Before `apply`, the byte counts after the run are estimates."""

    policy: str
    run: str
    status: Literal["planned", "applied", "nothing_to_do", "refused"]
    rows: Rows
    bytes: Bytes
    columns_forgotten: tuple[str, ...] = ()
    impact: Impact | None = None
    skipped: tuple[Skip, ...] = ()
    skipped_total: int = 0
    """How many files were skipped; `skipped` lists at most 5,000."""
    reason: str | None = None
    """Why the plan was refused, or why there is nothing to do."""
    notes: tuple[str, ...] = ()
    action: str = "archive"
    files_changed: int = 0
    steps: tuple[StepTotal, ...] = ()
    upkeep: TierChanges = TierChanges()
    findings: Findings | None = None
    seconds: float = 0.0

    def refused(self, reason: str) -> "RunResult":
        """This result with nothing taken. `steps` and `impact` still say what was proposed."""
        rows, size = Rows(self.rows.before, self.rows.before), Bytes(self.bytes.before, self.bytes.before)
        same = replace(
            self, rows=rows, bytes=size, upkeep=TierChanges(), columns_forgotten=(), files_changed=0
        )
        return replace(same, status="refused", reason=reason)

    @property
    def exit_code(self) -> int:
        return 3 if self.status == "refused" else 4 * any(skip.failed for skip in self.skipped)


@dataclass(frozen=True)
class Restored:
    path: str
    rows: int = 0
    columns: tuple[str, ...] = ()
    bytes: int = 0
    """The size of the restored file; for a dry run, of the parts to read."""


@dataclass(frozen=True)
class RestoreResult:
    policy: str
    run: str
    status: Literal["restored", "planned", "nothing_to_do", "thawing"]
    files: tuple[Restored, ...] = ()
    gaps: tuple[Skip, ...] = ()
    """What can't come back, because it was deleted or is damaged."""
    skipped: tuple[Skip, ...] = ()
    to: str | None = None
    hold_until: datetime | None = None
    reason: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def exit_code(self) -> int:
        return 4 * any(skip.failed for skip in self.skipped)


@dataclass(frozen=True)
class RowCounts:
    hot: int = 0
    archive: int = 0
    reserve: int = 0
    """The guard's copies of rows that are also hot or archived."""


@dataclass(frozen=True)
class EraseResult:
    policy: str
    run: str
    status: Literal["erased", "planned", "thawing", "incomplete"]
    erased: RowCounts = RowCounts()
    """For a dry run, what would go."""
    remaining: RowCounts = RowCounts()
    """What a second search found. Rows in old versions of source objects count as `hot`."""
    old_versions: int = 0
    """The old versions of source objects that had such rows, and were removed."""
    skipped: tuple[Skip, ...] = ()
    """What could not be searched or changed."""
    notes: tuple[str, ...] = ()

    @property
    def exit_code(self) -> int:
        return 4 * bool(self.skipped or self.remaining != RowCounts())


@dataclass(frozen=True)
class RepairResult:
    policy: str
    run: str
    status: Literal["repaired", "planned", "nothing_to_do"]
    mended: tuple[Skip, ...] = ()
    """What was put right."""
    lost: tuple[Skip, ...] = ()
    """What can't be rebuilt."""
    skipped: tuple[Skip, ...] = ()
    """What could not be looked at, and is left as it is."""

    @property
    def exit_code(self) -> int:
        return 4 * bool(self.skipped)


@dataclass(frozen=True)
class DismissResult:
    policy: str
    run: str
    status: Literal["dismissed", "nothing_to_do"]
    files: tuple[Restored, ...] = ()
    """Each with the rows and bytes that stay archived."""

    exit_code = 0


@dataclass(frozen=True)
class AdoptResult:
    policy: str
    status: Literal["adopted", "nothing_to_do"]
    source: str
    ledger: str
    run: str | None = None
    former_source: str | None = None
    files: int = 0
    """The ledger's hot files that were found in the source."""
    detached: int = 0
    """Those that were not."""
    parts: int = 0
    discarded: str | None = None
    """The policy whose archive was declared gone."""
    released_files: int = 0
    """The files that it had thinned, which now count as new data."""

    exit_code = 0


@dataclass(frozen=True)
class Problem:
    kind: Literal["damaged", "missing", "detached", "unreadable", "unlisted"]
    path: str
    """The source file concerned."""
    cause: str
    part: str | None = None


@dataclass(frozen=True)
class VerifyResult:
    policy: str
    status: Literal["ok", "failed"]
    manifests: int
    files: int
    parts: int
    bytes: int
    problems: tuple[Problem, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def exit_code(self) -> int:
        return int(self.status == "failed")


@dataclass(frozen=True)
class IndexResult:
    policy: str
    files: int
    tables: int
    opened: int
    rows: int
    bytes: int
    catalog: str
    skipped: tuple[Skip, ...] = ()

    @property
    def exit_code(self) -> int:
        return 4 * any(skip.failed for skip in self.skipped)


@dataclass(frozen=True)
class TierTotal:
    tier: str
    storage_class: str | None
    bytes: int
    parts: int
    object_sizes: dict[int, int] = field(default_factory=dict)
    """For objects under 128 KiB, which cold classes round up: how many there are of each size in KiB."""
    objects: int = 0


@dataclass(frozen=True)
class Totals:
    """A policy's totals after a run, stored so that `status` need not replay the ledger."""

    hot_bytes: int | None = None
    reclaimed_bytes: int = 0
    """What the source would grow by if nothing had been forgotten, but for what old versions hold."""
    archived_rows: int = 0
    deleted_rows: int = 0
    files_thinned: int = 0
    tiers: tuple[TierTotal, ...] = ()
    loss_bound: float | None = None
    overhead_bytes: int = 0
    """The size of the reserve's copy, the baseline and the row digests."""
    lost_rows: int = 0

    @property
    def archived_bytes(self) -> int:
        return sum(tier.bytes for tier in self.tiers)


def skips_to_list(skips: list[Skip]) -> tuple[Skip, ...]:
    """The skips that a result names: failures first, and at most `MAX_SKIPS_LISTED`."""
    return tuple(sorted(skips, key=lambda skip: (not skip.failed, skip.path))[:MAX_SKIPS_LISTED])
