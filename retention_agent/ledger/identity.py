"""Checking that a ledger belongs to the policy's source."""

from contextlib import suppress

from retention_agent.errors import RetentionError, UsageError
from retention_agent.ledger.journal import Journal
from retention_agent.ledger.manifest import Manifest
from retention_agent.policy.model import Policy
from retention_agent.stores.base import StoreError
from retention_agent.stores.opening import open_store

_MOST_NEIGHBOURS = 200


def check_not_renamed(policy: Policy) -> None:
    """Under a new name a policy would see no history, and thin the survivors again."""
    try:
        names = open_store(policy.ledger_place).folders()
    except StoreError:
        return
    for name in names[:_MOST_NEIGHBOURS]:
        with suppress(RetentionError):
            first = Journal(policy.model_copy(update={"name": name})).read(1)
            if isinstance(first, Manifest) and first.source == policy.source.path:
                break
    else:
        return
    raise UsageError(
        f"{policy.where('name')}: the policy `{name}` already keeps a ledger for this source in "
        f"{policy.ledger_place.path}; use that name, or rename its folder in every tier"
    )
