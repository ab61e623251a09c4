"""`balanced` beside other representative samples. They need `pip install goodpoints twinning`."""

import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import lightgbm
import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.preprocessing import StandardScaler

from benchmarks.pages import page, table
from benchmarks.tables import load
from retention_agent import make_selector

_ROWS, _ONE_IN, _SEEDS = 4**7, 8, 3
"""Kernel thinning halves a power of four rows."""


def _with_labels(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The peers take one matrix, so the target is among its standardised columns."""
    labels = y[:, None] if y.dtype.kind == "f" else np.eye(y.max() + 1)[y]
    return np.column_stack([x, StandardScaler().fit_transform(labels) / np.sqrt(labels.shape[1])])


def _methods() -> dict[str, Callable[[np.ndarray, np.ndarray, int], np.ndarray]]:
    from goodpoints.compress import compress_kt
    from twinning import twin

    def thinning(x: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
        points = _with_labels(x, y)
        return compress_kt(points, b"gaussian", np.array([2.0 * points.shape[1]]), g=4, num_bins=1, seed=seed)

    return {
        "random": lambda x, y, seed: np.random.default_rng(seed).permutation(len(x))[: len(x) // _ONE_IN],
        "`balanced`": lambda x, y, seed: (
            make_selector("balanced", fraction=1 - 1 / _ONE_IN, seed=seed).fit(x, y).sample_indices_
        ),
        "goodpoints": thinning,
        "twinning": lambda x, y, seed: twin(_with_labels(x, y), _ONE_IN, u1=seed).astype(int),
    }


def _errors(x: np.ndarray, y: np.ndarray, test_x: np.ndarray, test_y: np.ndarray) -> np.ndarray:
    """Boosting's and a linear model's squared error, or log loss."""
    if y.dtype.kind == "f":
        models = lightgbm.LGBMRegressor(reg_lambda=1, verbose=-1), Ridge()
        return np.array([mean_squared_error(test_y, model.fit(x, y).predict(test_x)) for model in models])
    classifiers = lightgbm.LGBMClassifier(reg_lambda=1, verbose=-1), LogisticRegression(max_iter=300)
    return np.array([log_loss(test_y, model.fit(x, y).predict_proba(test_x)) for model in classifiers])


def measure(folder: Path, _: Namespace) -> str:
    lines = []
    for name in ("magic", "casp", "letter"):
        frame, target = load(name)
        frame = frame.sample(frac=1, random_state=0)
        labels = frame[target].to_numpy()
        labels = labels if labels.dtype.kind == "f" else np.unique(labels, return_inverse=True)[1]
        inputs = StandardScaler().fit_transform(frame.drop(columns=target).to_numpy(float))
        x, y, test = inputs[:_ROWS], labels[:_ROWS], (inputs[_ROWS:], labels[_ROWS:])
        whole = _errors(x, y, *test)
        for method, draw in _methods().items():
            draw(x[:4096], y[:4096], 0)
            figures = []
            for seed in range(_SEEDS):
                start = time.process_time()
                rows = draw(x, y, seed)
                seconds = time.process_time() - start
                assert abs(len(rows) - _ROWS / _ONE_IN) < 2, (method, len(rows))
                excess = 100 * (_errors(x[rows], y[rows], *test) / whole - 1)
                figures.append([*excess, 100 * np.abs(x[rows].mean(axis=0) - x.mean(axis=0)).max(), seconds])
            lines.append([name, method, *(f"{figure:.2f}" for figure in np.mean(figures, axis=0))])
    return page(
        f"Each method keeps one in {_ONE_IN} of {_ROWS:,} rows, and the figures are means of {_SEEDS} "
        "draws. Boosting and linear are how much higher, in percent, a model's log loss or squared error "
        "on other rows is than with all rows. Mean is the largest move of a column's mean, in percent of "
        "its deviation. Seconds are CPU time.",
        table(["Table", "Method", "Boosting", "Linear", "Mean", "Seconds"], lines),
    )
