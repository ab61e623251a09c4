import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from retention_agent.errors import UsageError
from retention_agent.features.matrix import Labels, Matrix
from retention_agent.guard import models
from retention_agent.guard.budget import LossBudget
from retention_agent.guard.encoded_sample import EncodedSample
from retention_agent.guard.evaluator import Evaluator
from retention_agent.guard.model_registry import BUILT_IN, load_plugin, model_names
from retention_agent.guard.pipeline import SelectorPipeline
from retention_agent.guard.search import search_max
from retention_agent.guard.splits import make_splits
from retention_agent.guard.state import GuardState
from tests.guard.lake import Lake, policy


@pytest.mark.parametrize(("model", "classes"), [*((m, c) for m in BUILT_IN for c in (0, 3)), ("ridge", 3)])
def test_every_model_learns_with_gaps_and_an_absent_class(model, classes, plug_ins):
    values = np.random.default_rng(0).normal(size=(600, 3))
    y = Labels(2 * (values[:, 0] > 0), 3) if classes else Labels(values[:, 0].copy())
    values[::7, 1] = np.nan
    x, parts = Matrix.of(values), (slice(400), slice(400, 500))
    guess = models.fit_predict(model, *((x.rows(p), y.rows(p)) for p in parts), x.rows(slice(500, 600)), 0)
    said = guess.argmax(axis=1) if classes else guess
    assert np.corrcoef(said, y.values[500:])[0, 1] > 0.8


def test_plug_ins_are_listed_and_a_broken_one_is_named(plug_ins):
    assert model_names() == [*BUILT_IN, "broken", "known", "ridge"]
    with pytest.raises(UsageError, match=r"'broken' \(more_models:broken\) can't be loaded"):
        load_plugin("broken")


def test_listing_models_imports_no_ml_library():
    code = (
        "import sys; from retention_agent.guard.model_registry import model_names; model_names();"
        "assert not {'numpy', 'sklearn', 'lightgbm'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.slow
def test_max_seldom_passes_a_plan_whose_true_loss_is_just_over_budget(plug_ins, monkeypatch):
    """Eleven of the candidates are over budget, so testing them in any order would often pass one."""
    known = load_plugin("known")
    monkeypatch.setattr(models, "load_plugin", lambda name: known)
    guarded = policy(
        {"selector": "random", "fraction": "max"}, guard={"models": ["known"], "metric": "accuracy"}
    )
    shares = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        y = rng.integers(2, size=6000)
        sample = Lake(pa.table({"a": y + rng.random(6000) / 9, "b": rng.random(6000), "y": y})).sample()
        data = EncodedSample.of(guarded, sample, state := GuardState(seed))
        splits = make_splits(data, state).for_labels(data.y)
        budget = LossBudget(Evaluator(data, SelectorPipeline.of(data, splits, state), splits), state)
        assert splits.certifiable
        shares.append(budget.share_kept(search_max([budget], [0]).chosen.outcomes[0].subset))
    assert np.mean(np.array(shares) < 0.55) <= 0.07
    assert max(shares) < 0.65
