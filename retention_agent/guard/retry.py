"""A failed plan waits for more data. Tried again and again, it would pass by luck in the end."""

import numpy as np

from retention_agent.features.matrix import Mask
from retention_agent.guard.dataset import LearningData
from retention_agent.guard.keys import content_keys, mix
from retention_agent.guard.state import Attempt, digest

GROWTH = 1.2
_SKETCH = 128


def attempt_on(problem: LearningData, rows: Mask, refused: bool) -> Attempt:
    policy, sample = problem.policy, problem.sample
    # The seed is left out: another seed is just another try.
    keys = {"target", "task", "ignore", "forget", "guard", "protect", "action"}
    settings = digest(policy.model_dump(mode="json", include=keys))
    sketch = []
    if sample.share == 1:
        hashes = mix(content_keys(sample.table, [*problem.names, policy.target or ""])[rows])
        sketch = np.unique(hashes.astype(np.uint32))[:_SKETCH].tolist()
    return Attempt(settings, problem.count(rows), sketch, refused)


def standing_attempt(problem: LearningData) -> Attempt | None:
    """The last failure, unless the policy has changed since, or the data has grown or been replaced."""
    last = problem.memory.attempt
    if last is None or problem.count() >= GROWTH * last.rows:
        return None
    now = attempt_on(problem, problem.sample.hot, last.refused)
    replaced = bool(now.sketch and last.sketch) and np.isin(now.sketch, last.sketch).mean() < 0.6
    return None if replaced or now.policy != last.policy else last
