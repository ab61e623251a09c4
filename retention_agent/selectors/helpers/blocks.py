"""Splits rows into blocks of nearby points, for selectors whose cost grows faster than the rows."""

from collections.abc import Callable, Iterator

import numpy as np

from retention_agent.features.matrix import Floats, Ints, subsample


def split_into_blocks(rows: Ints, coordinates: Callable[[Ints], Floats], max_rows: int) -> Iterator[Ints]:
    """Bisect `rows` along a 2-means direction until no block has over `max_rows`. Rows keep their order.

    `coordinates` returns the points of some rows. It is given at most 8,192 rows at a time.
    """
    if len(rows) <= max_rows:
        if len(rows):
            yield rows
        return
    sample = coordinates(rows[subsample(len(rows), 2000)])
    sample = sample - sample.mean(axis=0)
    direction = sample[np.argsort(np.linalg.norm(sample, axis=1))[len(sample) // 2]]
    for _ in range(5):
        side = sample @ direction > 0
        if side.any() and not side.all():
            direction = sample[side].mean(axis=0) - sample[~side].mean(axis=0)
    batches = np.array_split(rows, 1 + len(rows) // 8192)
    position = np.concatenate([coordinates(batch) @ direction for batch in batches])
    # Cutting at the median, not between the centres, bounds the depth whatever the data.
    side = np.zeros(len(rows), bool)
    side[np.argpartition(position, len(rows) // 2)[: len(rows) // 2]] = True
    yield from split_into_blocks(rows[side], coordinates, max_rows)
    yield from split_into_blocks(rows[~side], coordinates, max_rows)
