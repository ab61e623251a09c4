"""The only place where a part, or any other file of a tier, is deleted."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from retention_agent.errors import FileError
from retention_agent.ledger.state import LedgerState
from retention_agent.ledger.tiers import Tiers
from retention_agent.stores.base import BlobStore

_DELETES_AT_ONCE = 8


def delete_unneeded(
    tiers: Tiers, state: LedgerState, redundant: Collection[str] = (), written: Collection[str] = ()
) -> None:
    """Delete from every tier the keys that the ledger does not need and that have one of three proofs.

    - A commit released the key: its rows were restored, copied or ordered deleted, or its swap is void.
    - It is in `redundant`: the caller has seen that its rows are elsewhere.
    - It is among those `written` by the run, and is no part, so it holds no row's only copy.

    That no manifest names a part is never a proof. Keys that storage refuses to delete, as under Object
    Lock, become `state.undeleted`.
    """
    derived = (key for key in written if not key.startswith("parts/"))
    keys = sorted({*state.released, *state.undeleted, *redundant, *derived} - state.needed_keys())
    with ThreadPoolExecutor(_DELETES_AT_ONCE) as threads:
        answers = (threads.map(partial(_key_if_refused, store), keys) for store in tiers.stores.values())
        state.undeleted = {key for refused in answers for key in refused if key}


def _key_if_refused(store: BlobStore, key: str) -> str | None:
    try:
        store.remove(key)
    except FileError:
        return key
    return None


def undeleted_note(state: LedgerState) -> tuple[str, ...]:
    """A note for the result if the tier refused to delete some files."""
    if not state.undeleted:
        return ()
    return (
        f"The tier refused to remove {len(state.undeleted):,} files that are no longer needed, as under "
        f"Object Lock, such as {min(state.undeleted)}. Later runs try again.",
    )
