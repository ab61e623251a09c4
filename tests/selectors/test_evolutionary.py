import pickle

import numpy as np
import pytest
from pydantic import ValidationError
from sklearn.neighbors import KNeighborsClassifier

from retention_agent.features.matrix import Feature, Labels, Matrix
from retention_agent.selectors.base import Context
from retention_agent.selectors.evolutionary.fitness import KnnFitness, neighbours_among, target_credits
from retention_agent.selectors.evolutionary.kernels import ANY, count_votes, sweep
from retention_agent.selectors.evolutionary.search import nsga_order
from retention_agent.selectors.evolutionary.selector import Evolutionary
from retention_agent.selectors.thresholds import decide_rows
from tests.selectors.fitting import fit, knn_score, random_score
from tests.selectors.tables import ring, slope, with_messy_columns


def evolve(x, y, context=None, **options):
    return fit("evolutionary", x, y, context, **{"generations": 1} | options)


@pytest.mark.parametrize("genes", ["binary", "weighted"])
def test_a_few_rows_beat_a_random_sample(genes):
    x, y, _ = ring(flipped=0.1)
    found, test = evolve(x, y, genes=genes), ring(2000, seed=1)
    kept = ~found.rows.rejected
    assert kept.mean() < 0.12
    assert knn_score(x, y, kept, test) > random_score(x, y, kept.sum(), test) + 0.05
    assert np.array_equal(found.weights > 0, kept)
    assert (len(np.unique(found.weights)) > 2) == (genes == "weighted")


def test_regression_beats_a_random_sample():
    x, y, _ = slope(wild=0.1)
    kept, test = ~evolve(x, y).rows.rejected, slope(1000, seed=1)
    assert knn_score(x, y, kept, test) > max(0.9, random_score(x, y, kept.sum(), test) + 0.1)


@pytest.mark.parametrize("fraction", [0.3, 0.7, 0.9, 0.97])
def test_any_fraction_beats_a_random_sample(fraction):
    x, y, _ = ring(flipped=0.2)
    kept, test = ~decide_rows(evolve(x, y).rows, y, fraction).forget, ring(2000, seed=1)
    assert knn_score(x, y, kept, test) > random_score(x, y, kept.sum(), test) + 0.02


@pytest.mark.parametrize("make", [ring, slope])
@pytest.mark.parametrize(
    ("axis", "genes"), [("columns", "binary"), ("columns", "weighted"), ("both", "binary")]
)
def test_useless_columns_go(make, axis, genes):
    x, y, _ = make(400, idle=8)
    found = evolve(x, y, axis=axis, genes=genes)
    assert np.flatnonzero(~found.columns.rejected).tolist() == [0, 1]
    assert set(np.argsort(found.columns.values)[:2]) == {0, 1}
    assert (found.rows is None) == (axis == "columns")


def test_rows_and_columns_that_must_stay_count_as_kept():
    x, y, _ = ring(300, idle=2)
    x = Matrix(x.values, (*x.features[:3], Feature("fixed", "number", forgettable=False)))
    staying = np.arange(300) < 100
    found = evolve(x, y, Context(staying=staying), axis="both")
    assert not found.rows.rejected[staying].any()
    assert found.rows.rejected[~staying].mean() > 0.8
    assert found.columns.rejected.tolist() == [False, False, True, False]


@pytest.mark.parametrize("context", [Context(), Context(seed=1, memory=1)], ids=["whole", "in blocks"])
def test_the_front_trades_rows_for_error_and_beats_random_samples(context):
    x, y, _ = slope(700, wild=0.05)
    details, test = evolve(x, y, context, objective="pareto").details, slope(1000, seed=1)
    sizes, errors = ([point[key] for point in details["front"]] for key in ("rows", "rmse"))
    assert len(sizes) >= 3  # beyond some size, more rows no longer lower the error
    assert (np.diff(sizes) > 0).all() and (np.diff(errors) < 0).all()
    for size, rows in zip(sizes, details["front_indices"], strict=True):
        assert len(rows) == round(size * len(x))
        assert knn_score(x, y, rows, test) > random_score(x, y, len(rows), test)


def test_a_front_of_columns():
    x, y, _ = ring(300, idle=4)
    details = evolve(x, y, axis="columns", objective="pareto").details
    assert [0, 1] in [columns.tolist() for columns in details["front_indices"]]


def test_seeds_take_part():
    x, y, _ = ring(flipped=0.1)
    options = {"population": 2, "generations": 0}
    seeded = evolve(x, y, start_from=("enn", "drop3"), **options)
    assert seeded.details["chosen"]["accuracy"] > 0.83
    assert not np.array_equal(seeded.rows.rejected, evolve(x, y, **options).rows.rejected)
    with pytest.raises(ValidationError, match="selects rows"):
        Evolutionary(axis="columns", start_from=("enn",))


def test_a_large_table_is_done_in_blocks():
    x, y, _ = ring(30_000, flipped=0.1)
    kept, test = ~evolve(x, y, population=2, generations=0).rows.rejected, ring(3000, seed=1)
    assert kept.mean() < 0.08
    assert knn_score(x, y, kept, test) > random_score(x, y, kept.sum(), test) + 0.02


def test_unseen_rows_are_thinned_alike():
    x, y, _ = ring(2000, idle=6)
    found = evolve(x, y, generations=0)
    new_x, new_y, _ = ring(4000, idle=6, seed=1)
    rejected = pickle.loads(pickle.dumps(found.scorer))(new_x, new_y).rejected
    assert rejected.mean() == pytest.approx(found.rows.rejected.mean(), abs=0.02)


@pytest.mark.parametrize("make", [ring, slope])
def test_messy_tables_repeat_and_spare_unlabelled_rows(make):
    x, y = with_messy_columns(*make(200)[:2])
    first, second = (evolve(x, y, axis="both", genes="weighted") for _ in range(2))
    np.testing.assert_array_equal(first.rows.values, second.rows.values)
    assert np.array_equal(np.isfinite(first.rows.values), y.known)
    assert np.array_equal(np.isfinite(first.scorer(x, y).values), y.known)


@pytest.mark.parametrize("rows", [1, 2, 3, 7])
@pytest.mark.parametrize("axis", ["rows", "columns", "both"])
def test_tiny_tables(rows, axis):
    for x, y, _ in (ring(rows), slope(rows)):
        found = evolve(x, y, axis=axis, objective="pareto")
        assert axis == "columns" or len(found.scorer(x, y).values) == rows
        assert axis == "rows" or not found.columns.rejected.all()


def test_the_reported_fitness_is_scikit_learns():
    x, y, _ = ring(300, flipped=0.1)
    found = evolve(x, y, Context(scale=False), alpha=0.8, smooth=False)
    kept = ~found.rows.rejected
    model = KNeighborsClassifier(3).fit(x.values[kept], y.values[kept])
    predicted = model.predict(x.values)
    predicted[kept] = model.predict(None)
    expected = 0.8 * np.mean(predicted == y.values) + 0.2 * (1 - kept.mean())
    assert found.details["fitness"] == pytest.approx(expected)


@pytest.mark.parametrize("levels", [1, 4])
@pytest.mark.parametrize("classes", [0, 4])
def test_incremental_fitness_equals_a_fresh_count_and_never_falls_when_cold(levels, classes):
    rng = np.random.default_rng(0)
    rows = np.arange(200)
    y = Labels(rng.integers(classes, size=200) if classes else rng.normal(size=200), classes)
    neighbours = neighbours_among(rng.random((200, 3)), rows, rows, 20)
    graph = KnnFitness(3, levels, smooth=True).graph(neighbours, y, target_credits(y))
    genes = rng.integers(levels + 1, size=200).astype(np.uint8)
    counts = count_votes(graph, genes)
    for temperature in (0.5, 0.0, 0.0):
        before = counts.credit.sum() - 0.5 * np.count_nonzero(genes)
        sweep(graph, genes, counts, rows >= 0, 0.5, temperature, ANY, rng)
        np.testing.assert_allclose(counts.credit, count_votes(graph, genes).credit)
        assert temperature or counts.credit.sum() - 0.5 * np.count_nonzero(genes) >= before


def test_nsga_takes_fronts_in_turn_and_the_crowded_last():
    costs = np.array([[5, 5], [0, 9], [4, 4], [9, 0], [1, 8], [0.5, 8.5], [6, 6]])
    assert nsga_order(costs).tolist() == [1, 3, 2, 4, 5, 0, 6]
