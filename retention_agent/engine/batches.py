"""Swapping prepared files in batches, so that few manifests are written and little is staged at once."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from retention_agent.engine.transaction import Transaction
from retention_agent.errors import FileError
from retention_agent.ledger.manifest import Change
from retention_agent.stores.base import Entry

Item = TypeVar("Item")
_MAX_FILES = 500
_MAX_BYTES = 256_000_000


def in_batches(items: Iterable[Item], size: Callable[[Item], int]) -> Iterator[list[Item]]:
    batch: list[Item] = []
    total = 0
    for item in items:
        batch.append(item)
        total += size(item)
        if len(batch) >= _MAX_FILES or total >= _MAX_BYTES:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def _staged_bytes(change: Change) -> int:
    return (change.staged.size if change.staged else 0) + sum(take.freed for take in change.added)


def swap_all(
    transaction: Transaction, prepared: Iterable[tuple[Item, Change]]
) -> Iterator[tuple[Item, Change, Entry | FileError | None]]:
    """Each item with its change and its outcome, once that is committed."""
    for batch in in_batches(prepared, lambda pair: _staged_bytes(pair[1])):
        outcomes = transaction.swap([change for _, change in batch])
        for (item, change), outcome in zip(batch, outcomes, strict=True):
            if isinstance(outcome, FileError) and change.staged:
                transaction.context.source.discard(change.staged)
            yield item, change, outcome
