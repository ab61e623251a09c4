"""The column `_weight`: how many original rows each row of the source stands for."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.hot_rows import RowIds
from retention_agent.engine.sampling_pools import is_fair_sample, selected_rows
from retention_agent.formats import rowset
from retention_agent.ledger.lineage import Lineage, Take
from retention_agent.policy.labels import ERASE

WEIGHT = "_weight"
Factors = tuple[tuple[BitMap, float], ...]
"""Sets of rows, each with a factor of their weight. It is NaN where no honest weight exists."""


def weight_factors(files: Iterable[Lineage]) -> dict[str, Factors]:
    """By lineage, the factors of its rows' weights. `files` are all the ledger's lineages."""
    files = list(files)
    sampled: dict[str, set[str]] = {}
    for file in (file for file in files if _samples(file)):
        for name in (file.id, *file.formerly):
            sampled.setdefault(name, set()).add(file.id)
    # After an owner's rewrite, some of the rows that a file's rows stand for may be with another lineage.
    return {
        file.id: tuple(_factors(file, any(sampled.get(name, set()) - {file.id} for name in file.formerly)))
        for file in files
    }


def weights(factors: Factors, ids: RowIds) -> pa.Array:
    values = np.ones(len(ids))
    for rows, factor in factors:
        values[rowset.isin(ids, rows)] *= factor
    return pa.array(values, mask=np.isnan(values))


def _samples(file: Lineage) -> list[Take]:
    return [take for take in file.takes if take.kind == "rows" and selected_rows(take.steps)]


def _factors(file: Lineage, has_rows_elsewhere: bool) -> Iterator[tuple[BitMap, float]]:
    takes = _samples(file)
    erased = BitMap().union(*(take.steps.get(ERASE, BitMap()) for take in file.takes))
    for take in takes:
        # An erasure removes its matches from an archived take, so those that stayed must not count either.
        kept = take.pool - take.rows - (erased if take.part else BitMap())
        taken = sum(map(len, selected_rows(take.steps).values()))
        if kept:
            yield kept, 1 + taken / len(kept) if is_fair_sample(take.steps) else np.nan
    if has_rows_elsewhere or not all(take.pool for take in takes):
        yield file.judged.difference(BitMap(), *(take.pool for take in takes)), np.nan
