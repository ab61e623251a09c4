import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from retention_agent.features.neighbours import Neighbours


def cloud(rows, width, rank, seed=0):
    generator = np.random.default_rng(seed)
    points = generator.normal(size=(rows, rank)) @ np.random.default_rng(9).normal(size=(rank, width))
    return (points + 500).astype(np.float32)


@pytest.mark.parametrize("shape", [(200, 2, 2), (200, 60, 60), (3333, 11, 11), (3100, 70, 4), (3100, 70, 70)])
def test_exact_search_finds_the_nearest(shape):
    points, queries = cloud(*shape), cloud(150, *shape[1:], seed=1)
    search = Neighbours(points, exact=True)
    distances, found = search.query(queries, 5)
    truth = cdist(queries, points)
    np.testing.assert_allclose(distances, np.sort(truth)[:, :5], rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(distances, np.take_along_axis(truth, found, 1), rtol=1e-3, atol=1e-3)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).query(queries, 5)[1], found)


def test_the_default_search_finds_nearly_all():
    points = cloud(20_000, 14, 14)
    truth = np.sort(cdist(points[:300], points))[:, 3:4]
    assert (Neighbours(points).own(3, slice(300))[0] <= truth * 1.0001).mean() > 0.985


@pytest.mark.parametrize(("rows", "width"), [(100, 2), (100, 40), (4000, 6)])
def test_a_point_is_never_its_own_neighbour_even_among_copies(rows, width):
    points = np.tile(cloud(4, width, width), (rows // 4, 1))
    _, found = Neighbours(points).own(3)
    own = np.arange(rows)[:, None]
    assert (found != own).all() and (found % 4 == own % 4).all()
    assert (np.diff(np.sort(found)) > 0).all()


def test_too_few_points_give_fewer_columns():
    assert [Neighbours(cloud(rows, 2, 2)).own(3)[1].shape for rows in (0, 1, 3)] == [(0, 0), (1, 0), (3, 2)]
    assert Neighbours(np.empty((5, 0))).own(2)[1].shape == (5, 2)


def test_threads_do_not_change_the_answer(monkeypatch):
    points, answers = cloud(9000, 8, 8), []
    for threads in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        answers.append(Neighbours(points).own(3)[1])
    np.testing.assert_array_equal(*answers)
