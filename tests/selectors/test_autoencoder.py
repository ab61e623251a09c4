import pickle
import subprocess
import sys

import numpy as np
import pytest
from pydantic import ValidationError

from retention_agent.errors import UsageError
from retention_agent.features.matrix import Matrix
from retention_agent.selectors.autoencoder import Autoencoder
from retention_agent.selectors.base import Context
from tests.selectors.fitting import fit
from tests.selectors.tables import ring, with_messy_columns


def curve(rows=500, seed=0):
    """A bent line, and in the first ten rows ordinary values that don't belong together."""
    rng = np.random.default_rng(seed)
    t = rng.uniform(-1, 1, rows)
    values = np.column_stack([t, t**2, 1000 * np.sin(2 * t), np.abs(t)])
    values[:10, 1] = np.where(np.abs(t[:10]) > 0.7, 0, 1)
    values[:10, 2] = -1000 * np.sign(t[:10])
    return values


def test_rows_off_the_curve_go_first_in_unseen_data_too():
    found = fit("autoencoder", Matrix.of(curve()), None)
    unseen = pickle.loads(pickle.dumps(found.scorer))(Matrix.of(curve(seed=1)), None)
    for scores in (found.rows, unseen):
        assert set(np.argsort(-scores.values)[:10]) == set(range(10))
        assert scores.rejected[:10].all() and scores.rejected.sum() <= 12


def test_typical_keeps_the_anomalies():
    scores = fit("autoencoder", Matrix.of(curve()), None, drop="typical", fraction=0.5).rows
    assert set(np.argsort(scores.values)[:10]) == set(range(10))


def test_constant_and_unrelated_columns_go_first():
    x = Matrix.of(np.column_stack([curve(), np.random.default_rng(5).normal(size=500), np.ones(500)]))
    options = {"axis": "columns", "fraction": 0.3}
    assert np.argsort(-fit("autoencoder", x, None, **options).columns.values)[:2].tolist() == [5, 4]
    typical = np.argsort(-fit("autoencoder", x, None, drop="typical", **options).columns.values)
    assert (typical[0], typical[-1]) == (5, 4)


def test_a_wider_bottleneck_reconstructs_more():
    x = ring(idle=1)[0]
    narrow, wide = (fit("autoencoder", x, None, bottleneck=width).details["loss"] for width in (1, 3))
    assert wide < narrow / 10


@pytest.mark.parametrize("scale", [True, False])
def test_messy_tables_repeat_by_seed_alone(scale):
    x, _ = with_messy_columns(*ring(200)[:2])
    first, again, other = (fit("autoencoder", x, None, Context(s, scale), steps=20).rows for s in (0, 0, 1))
    assert np.isfinite(first.values).all() and first.values.argmax() == 0
    assert np.array_equal(first.values, again.values) and not np.array_equal(first.values, other.values)


@pytest.mark.parametrize("options", [{"axis": "columns"}, {"drop": "typical"}])
def test_forms_without_a_rule_ask_for_a_fraction(options):
    with pytest.raises(ValidationError, match="fraction"):
        Autoencoder(**options)


@pytest.mark.parametrize("name", ["autoencoder", "embedded"])
def test_without_torch_it_says_what_to_install(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UsageError, match="the extra `neural`"):
        fit(name, *ring(20)[:2])


def test_scoring_needs_no_torch():
    scorer = fit("autoencoder", Matrix.of(curve()), None, steps=1).scorer
    code = (
        "import pickle, sys; f, x = pickle.load(sys.stdin.buffer); f(x, None); exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], input=pickle.dumps((scorer, Matrix.of(curve()))), check=True)
