"""Removing files from the tiers. Nothing else does, and this does only on proof."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from retention_agent.engine.part_labels import WHOLE_FILES
from retention_agent.errors import FileError
from retention_agent.ledger.state import LedgerState
from retention_agent.ledger.tiers import Tiers
from retention_agent.stores.base import BlobStore

FOLDERS = ("parts", "guard", "digests", WHOLE_FILES)
_AT_ONCE = 8


def removable(state: LedgerState, written: Collection[str], spare: Collection[str]) -> set[str]:
    """The keys that may be removed. That the ledger does not name a part is never a reason.

    A key must have one of these proofs, and must not be needed:

    - A commit released it: its rows were restored, copied or ordered deleted, or its swap is void.
    - It is `spare`: the caller has seen that its rows are elsewhere.
    - It is among those `written` by the run, and is no part, so it holds no row's only copy.
    """
    derived = (key for key in written if not key.startswith("parts/"))
    return {*state.released, *state.undeleted, *spare, *derived} - state.needed_keys()


def written_by(tiers: Tiers, run: str) -> set[str]:
    return {
        key for store in tiers.stores.values() for folder in FOLDERS for key in store.keys(f"{folder}/{run}")
    }


def remove(tiers: Tiers, keys: Collection[str]) -> set[str]:
    """Gives the keys that storage would not let go of, as under Object Lock."""
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        refused = (threads.map(partial(_refused, store), sorted(keys)) for store in tiers.stores.values())
        return {key for answers in refused for key in answers if key}


def _refused(store: BlobStore, key: str) -> str | None:
    try:
        store.remove(key)
    except FileError:
        return key
    return None


def undeleted_note(state: LedgerState) -> tuple[str, ...]:
    if not state.undeleted:
        return ()
    return (
        f"The tier refused to remove {len(state.undeleted):,} files that are no longer needed, as under "
        f"Object Lock, such as {min(state.undeleted)}. Later runs try again.",
    )
