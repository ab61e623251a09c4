"""Which parts belong in another tier by now."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta

from retention_agent.ledger.lineage import Part
from retention_agent.ledger.state import LedgerState
from retention_agent.ledger.tiers import Tiers
from retention_agent.policy.model import Policy
from retention_agent.stores.base import StoreError


def _tier_position(policy: Policy, part: Part) -> int:
    same_place = [i for i, tier in enumerate(policy.tiers) if tier.path == part.tier]
    same_class = [i for i in same_place if policy.tiers[i].storage_class == part.storage_class]
    return (same_class or same_place or [0])[0]


def parts_in_stale_packs(state: LedgerState) -> dict[str, str]:
    """By take, the key of its pack, if that pack also holds a part that was restored or deleted."""
    alive = Counter(key for key, _ in {(part.key, part.offset) for _, _, part in state.archived()})
    return {take.id: part.key for _, take, part in state.archived() if alive[part.key] < part.packed_with}


def due_moves(policy: Policy, state: LedgerState, now: datetime) -> dict[str, int]:
    """By take, the position in `tiers` that its part should go to. Parts never move to a warmer tier."""
    moves, stale = {}, parts_in_stale_packs(state)
    for _, take, part in state.archived() if policy.tiers else ():
        here = _tier_position(policy, part)
        age = now - take.time
        due = max([here, *(i for i, tier in enumerate(policy.tiers) if age >= (tier.after or timedelta(0)))])
        target = policy.tiers[due]
        elsewhere = due > here and target.path != part.tier
        # A pack is written anew once one of its parts was restored or deleted, so that none lingers.
        if elsewhere or target.storage_class not in (None, part.storage_class) or take.id in stale:
            moves[take.id] = due
    return moves


def require_tiers_mounted(tiers: Tiers, parts: Iterable[Part]) -> None:
    """Raise `StoreError` if a tier of these parts is not mounted: a deletion would only seem to work."""
    for path in sorted({part.tier for part in parts} & tiers.stores.keys()):
        store = tiers.stores[path]
        store.check()
        if not path.startswith("s3://") and not store.folders():
            raise StoreError(
                f"{store.url} is empty, but the ledger has parts there. Is its disk mounted? "
                f"If they are gone for good, make the folder {store.url}/parts"
            )
