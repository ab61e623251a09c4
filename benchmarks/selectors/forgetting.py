"""The experiment of Vasani et al. 2022, repeated over many splits."""

import numpy as np
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.pages import page, table
from benchmarks.selectors.trial import Fold, folds

TITLE = "Digital Data Forgetting"

_PUBLISHED = {"iris": 3.33, "wine": 3.48, "breast cancer": 0.58}
_SEEDS, _FOLDS, _FRACTION = 5, 5, 0.1
_MODELS = {"5-NN": KNeighborsClassifier(5), "logistic": LogisticRegression()}


def measure() -> str:
    lines, gains = [], {}
    for name, published in _PUBLISHED.items():
        splits = [fold for seed in range(_SEEDS) for fold in folds(name, _FOLDS, seed)]
        for method in ("pca", "autoencoder"):
            results = np.array([_scores(fold, method) for fold in splits])
            for model, (full, selected, random) in zip(_MODELS, results.transpose(1, 2, 0), strict=True):
                gains[name, method, model] = gain = selected - full
                spread = gain.reshape(_SEEDS, _FOLDS).mean(axis=1).std(ddof=1)
                figures = [
                    f"{gain.mean():+.2f} ± {spread:.2f}",
                    f"{np.mean(random - full):+.2f}",
                    f"{gain.max():+.2f}",
                ]
                lines.append([name, f"`{method}`", model, full.mean(), *figures, f"{published:+.2f}"])
    significant = [", ".join(case) for case, gain in gains.items() if _p_value(gain) < 0.05 / len(gains)]
    matched = sum(
        max(g.max() for c, g in gains.items() if c[0] == n) >= p - 0.01 for n, p in _PUBLISHED.items()
    )
    return page(
        "Vasani et al. (2022) report that models gain accuracy when the worst reconstructed rows are "
        f"forgotten. Here {_FRACTION:.0%} of the training rows go, in {_FOLDS} folds for each of {_SEEDS} "
        "seeds. Gains are in points over training on all rows, ± their standard deviation over the "
        "seeds. The paper's figure is one for each table, and its settings may differ from these.",
        table(["Table", "Selector", "Model", "All rows", "Gain", "Random", "Best fold", "Paper"], lines),
        (f"The gain is real for {'; '.join(significant)}." if significant else "No gain here is real.")
        + f" That is by a corrected resampled t-test at 5% over all {len(gains)} cases. The mean gain is "
        f"{np.mean(list(gains.values())):+.2f} points. On {matched} of the {len(_PUBLISHED)} tables some "
        "single fold shows a gain as large as the paper's.",
    )


def _scores(fold: Fold, method: str) -> list[list[float]]:
    rows = fold.select(method, axis="rows", fraction=_FRACTION)[0].sample_indices_
    return [
        [fold.score(model=model), fold.score(rows, model=model), fold.random_rows(len(rows), model)]
        for model in _MODELS.values()
    ]


def _p_value(gains: np.ndarray) -> float:
    """The one-sided p-value of the mean gain, with Nadeau and Bengio's correction for overlapping folds."""
    error = np.sqrt(gains.var(ddof=1) * (1 / len(gains) + 1 / (_FOLDS - 1)))
    return float(stats.t.sf(gains.mean() / max(error, 1e-12), len(gains) - 1))
