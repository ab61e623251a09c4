"""A plan: all that `apply` will do, as row ids and checksums. It holds no row's values."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from pyroaring import BitMap

from retention_agent.formats.base import Layout
from retention_agent.ledger.codec import Blob, RowSet
from retention_agent.ledger.content import short_digest
from retention_agent.ledger.lineage import Lineage
from retention_agent.ledger.results import RunResult, StepTotal
from retention_agent.ledger.state import LedgerState
from retention_agent.policy.labels import StepLabel
from retention_agent.policy.model import Policy
from retention_agent.stores.base import Entry


@dataclass(frozen=True)
class FilePlan:
    """What a run will take from one file."""

    entry: Entry
    file: Lineage
    """The file as the plan saw it, without its takes. Its content is None if it was never read."""
    layout: Layout | None = None
    hot_rows: int = 0
    whole: str | None = None
    """The step that takes the whole file."""
    rows: dict[str, RowSet] = field(default_factory=dict)
    """The rows to take, by step."""
    columns: dict[str, str] = field(default_factory=dict)
    """The columns to take, each with its step."""
    cells: RowSet = field(default_factory=BitMap)
    """The rows in which the values of `columns` are taken."""
    drop: bool = False
    """The columns are removed from the file, and not only emptied."""
    ordered: bool = False
    """A rule takes some of it, so it is carried out even if the file does not shrink."""
    judged: RowSet = field(default_factory=BitMap)
    """The rows that count as judged once this is carried out."""
    pool: RowSet = field(default_factory=BitMap)
    """As `Take.pool`."""
    reserve: RowSet = field(default_factory=BitMap)
    """The rows that join the reserve."""
    settles: bool = False
    """Afterwards this policy has nothing more to take from the file."""
    estimate: int = 0
    """About how many bytes it frees."""
    limited_share: float = 0.0
    """The fraction of those bytes that counts against `limits.max_fraction`."""
    relies_on: tuple[Entry, ...] = ()
    """Files that must be unchanged, because they hold the first copies of the duplicates that it takes."""
    holders: tuple[str, ...] = ()
    """The lineage ids of those files, which become `Take.relies_on`."""

    @property
    def takes(self) -> bool:
        return bool(self.whole or self.rows or self.columns)


@dataclass(frozen=True)
class Plan:
    """All that one run will do. It is valid once, for the policy and the ledger that it was made from."""

    id: str
    time: datetime
    policy_digest: str
    ledger_number: int
    ledger_run: str
    """With `ledger_number`, the ledger's last manifest when the plan was made."""
    result: RunResult
    policy_file: str
    byte_limit: int | None = None
    """What `limits.max_fraction` allows, to check the estimates against."""
    files: tuple[FilePlan, ...] = ()
    moves: dict[str, int] = field(default_factory=dict)
    """By take, the position in `tiers` that its part moves to."""
    expiries: tuple[str, ...] = ()
    """The takes whose parts are deleted for their age."""
    baseline: Blob | None = None
    """The guard's new stored state, if it changes."""
    old_reserve: dict[str, RowSet] | None = None
    """By lineage, the rows that stay in the reserve. None leaves the reserve as it is."""
    reconciliation: str | None = None
    """A digest of the owners' changes that the plan has taken into account, which are recorded first."""
    vanished: tuple[Lineage, ...] = ()
    """Detached lineages with nothing archived, as they are to be recorded."""
    undigested: tuple[str, ...] = ()
    """The lineages whose row digests are missing or out of date."""

    def why_stale(self, policy: Policy, state: LedgerState) -> str | None:
        """Why the plan can no longer be applied, or None if it can."""
        if self.policy_digest != policy_digest(policy):
            return f"the policy has changed since plan {self.id} was made; run `plan` again"
        if (self.ledger_number, self.ledger_run) == (state.number, state.last_run):
            return None
        if state.last_run == self.id:
            return f"plan {self.id} has already been applied, and a plan is applied once; run `plan` again"
        return (
            f"the ledger has changed since plan {self.id} was made (run {state.last_run}); run `plan` again"
        )


def policy_digest(policy: Policy) -> str:
    """Identifies a policy by its text and its values. Limits that were changed in memory do not count."""
    return short_digest(policy.model_dump(exclude={"limits"}), policy.text)


def step_totals(files: Sequence[FilePlan]) -> tuple[StepTotal, ...]:
    """The files, rows and columns that each step takes, in the policy's order."""
    counts: dict[str, list[int]] = defaultdict(list)
    columns: dict[str, dict[str, None]] = defaultdict(dict)
    for file in files:
        rows = dict.fromkeys(file.columns.values(), 0) | {step: len(ids) for step, ids in file.rows.items()}
        for step, count in ({file.whole: file.hot_rows} if file.whole else rows).items():
            counts[step].append(count)
        for name, step in file.columns.items():
            columns[step][name] = None
    steps = sorted(counts, key=lambda step: StepLabel.parse(step).number)
    return tuple(
        StepTotal(step, len(counts[step]), sum(counts[step]), tuple(columns[step])) for step in steps
    )
