"""A source held in memory, which does with the guard's decisions what the planner and the engine do."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from retention_agent.guard.decision import decide
from retention_agent.guard.sample import KEPT, Sample
from retention_agent.guard.state import GuardState
from retention_agent.policy.model import Policy, Step, auto_step
from retention_agent.selectors.registry import selector_class


class Rule(Step):
    is_rule = True


def policy(*steps, **keys):
    made = [
        step if isinstance(step, Step) else selector_class(step["selector"])(**step)
        for step in steps or [auto_step(has_target=True)]
    ]
    return Policy(
        **{"version": 1, "name": "t", "source": {"path": "hot"}, "target": "y", "forget": made} | keys
    )


def waves(rows, seed=0, noise=0.03, turn=0.0):
    """Two classes on either side of a wavy border, which `turn` moves, and two useless columns."""
    rng = np.random.default_rng(seed)
    a, b, c, d = rng.uniform(-2, 2, (4, rows))
    y = (b > np.sin(2 * a + turn)) ^ (rng.random(rows) < noise)
    return pa.table({"a": a, "b": b, "c": c, "d": d, "y": y.astype(int)})


@dataclass
class Lake:
    table: pa.Table | None = None
    state: bytes | None = None
    blanked: set = field(default_factory=set)

    def __post_init__(self):
        table, self.table, self.files = self.table, None, 0
        self.file = np.zeros(0, int)
        self.hot, self.judged, self.seen, self.reserve = np.zeros((4, 0), bool)
        if table is not None:
            self.add(table)

    def add(self, table):
        self.table = table if self.table is None else pa.concat_tables([self.table, table])
        self.file = np.append(self.file, np.full(len(table), self.files))
        self.files += 1
        for name in ("hot", "judged", "seen", "reserve"):
            setattr(self, name, np.append(getattr(self, name), np.full(len(table), name == "hot")))

    def restore(self):
        self.hot[:], self.judged[:] = True, False
        self.blanked = set()

    def sample(self, share=1.0, taken_by=KEPT):
        self.taken = taken = np.where(self.hot, taken_by, KEPT).astype(np.int16)
        drawn = np.random.default_rng(1).random(len(taken)) < share
        rows = np.append(np.flatnonzero(self.hot & drawn & ~self.reserve), np.flatnonzero(self.reserve))
        eligible, table = self.hot & ~self.judged, self.table
        for name in self.blanked:
            values = pa.array(table[name].to_numpy(), mask=self.seen & ~self.reserve)
            table = table.set_column(table.column_names.index(name), name, values)
        masks = (mask[rows] for mask in (self.file, self.hot, eligible, self.seen, self.reserve, taken))
        self.rows = rows
        return Sample(table.take(rows), share, *masks, blanked=frozenset(self.blanked))

    def run(self, policy, share=1.0, taken_by=KEPT):
        stored = GuardState.from_bytes(self.state) if self.state else GuardState(policy.seed)
        decision = decide(policy, self.sample(share, taken_by), stored)
        self.state = decision.state.to_bytes() if decision.state else self.state
        rows, taken = self.rows, self.taken
        judged = self.judged.copy()
        taken[rows], judged[rows] = decision.taken_by, judged[rows] | decision.judged
        outside = np.setdiff1d(np.flatnonzero(self.hot & ~self.judged), rows)
        if len(outside):
            taken[outside] = decision.fitted.apply(self.table.take(outside), taken[outside], 7)
            judged[outside] = decision.fitted.final
        if decision.refusal is None:
            self.hot &= taken == KEPT
            self.judged, self.seen[:], self.reserve[:] = judged, True, False
            self.reserve[rows] = decision.reserve
            self.blanked |= set(decision.columns)
        return decision
