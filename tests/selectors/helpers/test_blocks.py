import numpy as np
import pytest

from retention_agent.selectors.helpers.blocks import split_into_blocks
from tests.selectors.tables import blobs


@pytest.mark.parametrize("count", [0, 1, 100, 101, 999])
@pytest.mark.parametrize("spread", [0, 1])
def test_blocks_are_small_and_hold_each_row_once_in_order(count, spread):
    points = spread * blobs(count)[0]
    blocks = list(split_into_blocks(np.arange(count), lambda rows: points[rows], 100))
    assert all(0 < len(block) <= 100 and (np.diff(block) > 0).all() for block in blocks)
    assert sorted(row for block in blocks for row in block) == list(range(count))


def test_separate_clusters_get_separate_blocks():
    points, cluster = blobs(400, classes=2, gap=20)
    blocks = split_into_blocks(np.arange(400), lambda rows: points[rows], 200)
    assert sorted(cluster[block].mean() for block in blocks) == [0, 1]
