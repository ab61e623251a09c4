"""Holds back a failed policy until its data has changed. Retried often, it would pass by chance."""

import numpy as np

from retention_agent.features.matrix import Mask
from retention_agent.guard.encoded_sample import EncodedSample
from retention_agent.guard.row_hashes import content_hashes, mix
from retention_agent.guard.state import Attempt, GuardState, settings_digest

GROWTH_BEFORE_RETRY = 1.2
_SKETCH_SIZE = 128


def record_attempt(data: EncodedSample, rows: Mask, refused: bool) -> Attempt:
    """Describes a failed attempt on these rows, so that a later run can tell if it is the same."""
    policy, sample = data.policy, data.sample
    # The seed is left out: another seed is just another try.
    keys = {"target", "task", "ignore", "forget", "guard", "protect", "action"}
    sketch = []
    if sample.share == 1:
        hashes = mix(
            content_hashes(sample.table, [*data.feature_names, *(t.column for t in policy.target)])[rows]
        )
        sketch = np.unique(hashes.astype(np.uint32))[:_SKETCH_SIZE].tolist()
    return Attempt(
        settings_digest(policy.model_dump(mode="json", include=keys)), data.count(rows), sketch, refused
    )


def blocking_attempt(data: EncodedSample, state: GuardState) -> Attempt | None:
    """The last failed attempt, unless the policy has changed, or the data has grown or been replaced."""
    last = state.attempt
    if last is None or data.count() >= GROWTH_BEFORE_RETRY * last.rows:
        return None
    now = record_attempt(data, data.sample.hot, last.refused)
    replaced = bool(now.sketch and last.sketch) and np.isin(now.sketch, last.sketch).mean() < 0.6
    return None if replaced or now.policy != last.policy else last
