"""Finds the columns that no guarded model can read. The guard can't see what removing their rows costs."""

from dataclasses import dataclass

import pyarrow.compute as pc

from retention_agent.features.encoder import ID_NAME
from retention_agent.features.sparse import is_prose
from retention_agent.features.values import Column, byte_lengths, is_string
from retention_agent.guard.encoded_sample import EncodedSample
from retention_agent.ledger.reserve_file import UNREAD

_MAX_SHARE = 0.2
_LONGEST_KEY = 36
"""The bytes of a UUID."""
_MIN_NAMED_SHARE = 0.005
"""Where rows are deleted, a smaller column is not named: it may be a JSON key that names someone."""


@dataclass(frozen=True)
class UnreadColumns:
    names: tuple[str, ...]
    share: float
    """Of the source's bytes."""

    @property
    def too_large(self) -> bool:
        return self.share >= _MAX_SHARE


def _is_opaque(name: str, column: Column) -> bool:
    """Whether strings seldom recur and are neither words nor keys, as with URLs, DNA or encoded data."""
    if not is_string(column) or ID_NAME.search(name) or is_prose(column):
        return False
    values = column.drop_null()
    long = byte_lengths(values).sum() > _LONGEST_KEY * len(values)
    return bool(long and pc.count_distinct(values).as_py() > 0.9 * len(values))


def find_unread_columns(data: EncodedSample) -> UnreadColumns:
    """Finds bytes, structures and opaque strings, and without `logistic` also text, ids and vectors."""
    sample, policy = data.sample, data.policy
    linear_only = set(data.row_encoder.sparse.names) - set(data.feature_names)
    ignored = set.intersection(*(set(target.ignore) for target in policy.target))
    total = max(sum(sample.column_bytes.values()), 1)
    shares = {
        name: sample.column_bytes.get(name.lower(), 0) / total
        for name in data.input_names
        if name not in ignored
        if sample.table[name].type == UNREAD
        or (name not in data.feature_names and _is_opaque(name, sample.table[name]))
        or (name in linear_only and "logistic" not in policy.guard.models)
    }
    named = (name for name, share in shares.items() if share >= _MIN_NAMED_SHARE or not policy.deletes)
    return UnreadColumns(tuple(named), sum(shares.values()))
