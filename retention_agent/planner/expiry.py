"""Finds the archived parts that `delete_after` expires, less those that `protect` keeps."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa

from retention_agent.catalog.archived_rows import read_take
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.hot_rows import with_partitions
from retention_agent.catalog.partitions import partitions_of
from retention_agent.errors import FileError
from retention_agent.formats.registry import format_name
from retention_agent.ledger.due_moves import require_tiers_mounted
from retention_agent.ledger.lineage import Lineage, Take
from retention_agent.ledger.results import Skip
from retention_agent.ledger.state import LedgerState
from retention_agent.planner.validation import protection
from retention_agent.policy.globs import is_protected
from retention_agent.rules.evaluation import PROTECT, Conditions
from retention_agent.stores.base import ColdError

_MISSING_BEFORE_DISMISSAL = timedelta(days=30)


@dataclass(frozen=True)
class Expiry:
    takes: list[Take]
    early_bytes: int
    """Of those, what would not be due under the `delete_after` that held when it was archived."""
    skips: list[Skip]


def plan_expiry(context: TaskContext, state: LedgerState, now: datetime) -> Expiry:
    after = context.policy.delete_after
    if after is None:
        return Expiry([], 0, [])
    takes, skips = [], []
    partitions = partitions_of(file.path for file in state.files.values())
    for file in state.files.values():
        kept_earlier = False
        for take in (take for take in file.takes if take.fate != "deleted" and now - take.time >= after):
            # An earlier part is restored through the later cells, and may hold the same values.
            if kept_earlier and take.kind != "rows":
                continue
            if skip := _reason_to_keep(context, file, take, partitions[file.path.rpartition("/")[0]]):
                skips += [] if kept_earlier else [skip]
                kept_earlier = True
                if take.kind == "cells":
                    # It holds values of the rows that later runs took, so those are not gone either.
                    break
            else:
                takes.append(take)
    require_tiers_mounted(context.tiers, (take.part for take in takes if take.part))
    return Expiry(
        takes, sum(take.freed for take in takes if take.expires is None or take.expires > now), skips
    )


def vanished_files(detached: Iterable[Lineage], now: datetime) -> Iterator[Lineage]:
    """Marks files that are gone and have nothing archived as missing, and later as dismissed."""
    for file in (file for file in detached if file.digests and not file.archived):
        if file.missing_since is None:
            yield replace(file.without_takes(), missing_since=now)
        elif now - file.missing_since >= _MISSING_BEFORE_DISMISSAL:
            yield replace(file.without_takes(), dismissed=True)


def _reason_to_keep(
    context: TaskContext, file: Lineage, take: Take, partitions: dict[str, pa.Scalar]
) -> Skip | None:
    try:
        if take.part and take.part.tier not in context.tiers.stores:
            # What can't be found can't be deleted, and must not be recorded as such.
            context.tiers.store_of(take.part)
        if _protected(context, file, take, partitions):
            return Skip(file.path, "`protect` keeps its archived data past `delete_after`")
    except ColdError:
        return Skip(
            file.path, "expires once its archived data has thawed, so that `protect.rows` can be checked"
        )
    except FileError as error:
        return Skip(file.path, f"not expired: {error}", failed=True)
    return None


def _protected(context: TaskContext, file: Lineage, take: Take, partitions: dict[str, pa.Scalar]) -> bool:
    protect, condition = context.policy.protect, protection(context.policy)
    columns = {name.lower() for name in protect.columns} & {name.lower() for name in take.columns}
    if columns or is_protected(context.policy, file.path):
        return True
    if (
        condition is None
        or format_name(file.path) is None
        or (take.protect == protect.rows and not condition.uses_clock)
    ):
        return False
    if take.lost:
        return True
    conditions = Conditions({PROTECT: condition}, {})

    def tables() -> Iterator[pa.Table]:
        return (with_partitions(batch, partitions) for batch in read_take(context, file, take))

    return any(conditions.matches(PROTECT, np.arange(len(table)), table) for table in tables())
