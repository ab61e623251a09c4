"""The results of `demo`, `init`, `compare`, `explain` and `query`."""

from dataclasses import dataclass
from typing import Any

from retention_agent.ledger.results import RestoreResult, RunResult, Skip


@dataclass(frozen=True)
class Demo:
    folder: str
    data: str
    result: RunResult
    restore: RestoreResult
    restored_exactly: bool
    html: str

    @property
    def exit_code(self) -> int:
        return self.result.exit_code or int(not self.restored_exactly)


@dataclass(frozen=True)
class Starter:
    name: str
    target: str | None
    """The first of `targets`."""
    suggested_targets: tuple[str, ...]
    policy: str
    """The YAML."""
    targets: tuple[str, ...] = ()

    exit_code = 0


@dataclass(frozen=True)
class TrialScore:
    """One method's outcome for one target."""

    target: str
    score: float
    random: float
    share_shift: float | None
    """The largest change in the share of a class, or of rows without a label. Null for regression."""


@dataclass(frozen=True)
class Trial:
    """One method's outcome. The counts are what would stay, and are null if it could not run."""

    selector: str
    step: dict[str, object]
    """The entry of `forget` that does this."""
    rows: int | None = None
    columns: int | None = None
    bytes: int | None = None
    score: float | None = None
    random: float | None = None
    """What a random sample of as many rows and columns scores."""
    seconds: float = 0.0
    reason: str | None = None
    """Why it could not run."""
    share_shift: float | None = None
    targets: tuple[TrialScore, ...] = ()
    """For every target. `score`, `random` and `share_shift` are the first's."""


@dataclass(frozen=True)
class ComparedTarget:
    target: str
    task: str
    metric: str
    model: str
    """Of the guard's models, the one that predicts it best."""
    score: float
    """That model's score with all the data."""


@dataclass(frozen=True)
class Comparison:
    source: str
    target: str
    task: str
    metric: str
    model: str
    rows: int
    """An estimate when only some files were read."""
    columns: int
    bytes: int
    score: float
    """The model's score with all the data."""
    sampled_rows: int
    selectors: tuple[Trial, ...]
    recompression: dict[str, int]
    """By method, the bytes that would be left with no data removed."""
    notes: tuple[str, ...]
    skipped: tuple[Skip, ...]
    targets: tuple[ComparedTarget, ...] = ()
    """Every target. `target`, `task`, `metric`, `model` and `score` are the first's."""
    evaluation_rows: int = 0
    """Test and validation rows. No model is trained on them, and they stay in every trial."""

    @property
    def exit_code(self) -> int:
        nothing_ran = all(trial.reason for trial in self.selectors)
        return 1 if nothing_ran else 4 * any(skip.failed for skip in self.skipped)


@dataclass(frozen=True)
class Example:
    file: str
    row: int
    """Its position in the original file, from 0."""
    values: dict[str, str | None]


@dataclass(frozen=True)
class ForgottenRows:
    step: str
    why: str
    options: dict[str, str]
    fate: str
    """`archived` or `deleted`; for a plan, `to archive` or `to delete`."""
    rows: int
    columns: tuple[str, ...]
    whole_files: int
    files: int
    paths: tuple[str, ...]
    """The first 100 of those files."""
    runs: tuple[str, ...]
    examples: tuple[Example, ...]


@dataclass(frozen=True)
class KeptRows:
    why: str
    rows: int
    files: int
    examples: tuple[Example, ...]


@dataclass(frozen=True)
class Explanation:
    policy: str
    plan: str | None
    """The saved plan that is included, and is not yet applied."""
    refusal: str | None
    """Why the latest plan was refused."""
    forgotten: tuple[ForgottenRows, ...]
    kept: tuple[KeptRows, ...]
    columns_kept: dict[str, str]
    """The columns that are never removed automatically, each with the policy key that names it."""
    skipped: tuple[Skip, ...]

    exit_code = 0


@dataclass(frozen=True)
class QueryResult:
    policy: str
    columns: tuple[str, ...]
    rows: tuple[dict[str, Any], ...]
    """Empty when they were written as CSV or Parquet."""
    truncated: bool
    """There are more rows than were asked for."""
    complete: bool
    """The views lack nothing: `gaps` is empty."""
    gaps: tuple[Skip, ...]
    """What the views lack. Data that the policy deleted is a gap that is not `failed`."""
    parquet: str | None = None
    """The file that the rows were written to."""
    rows_written: int | None = None

    @property
    def exit_code(self) -> int:
        return 4 * any(gap.failed for gap in self.gaps)
