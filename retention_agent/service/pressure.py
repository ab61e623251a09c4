"""How full the source's filesystem is, and how much to take to relieve it."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from retention_agent.policy.model import Policy, When
from retention_agent.service.messages import Outcome

_DEFAULT_GAP = 0.1


def _existing(path: str) -> Path:
    """A source of one file may be archived whole, and a tier may not be made yet."""
    return Path(path) if os.path.exists(path) else Path(path).parent


def _usage(policy: Policy) -> tuple[int, int]:
    """Used and usable bytes. As in `df`, what is reserved for root is neither."""
    usage = shutil.disk_usage(_existing(policy.source.path))
    return usage.used, max(usage.used + usage.free, 1)


def fullness(policy: Policy) -> float | None:
    """None while the source is out of reach, which indexing reports, and for a bucket."""
    if policy.source.is_s3:
        return None
    try:
        used, size = _usage(policy)
    except OSError:
        return None
    return used / size


def _archives_on_the_same_disk(policy: Policy) -> bool:
    if not policy.tiers or policy.tiers[0].is_s3:
        return False
    source, tier = _existing(policy.source.path), _existing(policy.tiers[0].path)
    return tier.exists() and source.stat().st_dev == tier.stat().st_dev


def relieve(policy: Policy, when: When, run: Callable[[int], Outcome | None]) -> None:
    """Run with as many bytes as must go, until the disk is down to `until` or runs stop helping."""
    goal = max(when.disk_above - _DEFAULT_GAP, 0) if when.until is None else when.until
    most, reach = policy.limits.max_bytes, 0
    while True:
        used, size = _usage(policy)
        if (excess := used - int(goal * size)) <= 0:
            return
        allowance = max(excess, reach) if most is None else min(max(excess, reach), most)
        outcome = run(allowance)
        if outcome is None or outcome.status == "refused" or not outcome.backlog:
            return
        if outcome.reclaimed > 0:
            reach = 0
            if outcome.archived >= outcome.reclaimed and _archives_on_the_same_disk(policy):
                return
        elif allowance == most or allowance > size:
            return
        else:
            # The oldest files gave nothing, so look past them.
            reach = 4 * allowance
