"""Which parts belong in another tier by now."""

from collections import Counter
from datetime import datetime, timedelta

from retention_agent.ledger.lineage import Part
from retention_agent.ledger.state import State
from retention_agent.policy.model import Policy


def _position(policy: Policy, part: Part) -> int:
    same_place = [i for i, tier in enumerate(policy.tiers) if tier.path == part.tier]
    same_class = [i for i in same_place if policy.tiers[i].storage_class == part.storage_class]
    return (same_class or same_place or [0])[0]


def due_moves(policy: Policy, state: State, now: datetime) -> dict[str, int]:
    """By take, the position in `tiers` that its part should go to. Parts never move to a warmer tier."""
    moves = {}
    alive = Counter(part.key for _, _, part in state.archived())
    for _, take, part in state.archived() if policy.tiers else ():
        here = _position(policy, part)
        reached = [
            i for i, tier in enumerate(policy.tiers) if now - take.time >= (tier.after or timedelta(0))
        ]
        due = max([here, *reached])
        wanted_class = policy.tiers[due].storage_class
        # A pack is written anew once one of its parts was restored or deleted, so that none lingers.
        if due > here or wanted_class not in (None, part.storage_class) or alive[part.key] < part.packed_with:
            moves[take.id] = due
    return moves
