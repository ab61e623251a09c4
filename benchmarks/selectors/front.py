"""The test error along NSGA-II's Pareto front, for regression."""

import numpy as np

from benchmarks.pages import page, table
from benchmarks.selectors.trial import Fold, folds

TITLE = "The Pareto front for regression"

_TABLES, _FOLDS = ("casp", "compactiv"), 3


def measure() -> str:
    lines, verdicts = [], []
    for name in _TABLES:
        splits = folds(name, _FOLDS)
        fronts, seconds = zip(*map(_front, splits), strict=True)
        for position in np.linspace(0, 1, 5):
            point = np.mean([front[round(position * (len(front) - 1))] for front in fronts], axis=0)
            lines.append([name, point[0], f"{point[1]:.2f}", f"{point[2]:.2f}"])
        lines.append([name, 100.0, "", f"{np.mean([_rmse(fold, fold.full) for fold in splits]):.2f}"])
        points = np.concatenate(fronts)
        wins = int((points[:, 1] < points[:, 2]).sum())
        verdicts.append(
            f"On {name} the front {'dominates' if wins == len(points) else 'does not wholly dominate'} "
            f"random sampling: {wins} of its {len(points)} points have the lower error. One takes "
            f"{np.mean(seconds):.1f} s."
        )
    return page(
        f"`evolutionary` with `objective: pareto`. Five points along the front, as means over {_FOLDS} "
        "folds. Errors are RMSE on the test rows, in the target's units.",
        table(["Table", "Kept", "Front", "Random"], lines),
        " ".join(verdicts),
    )


def _front(fold: Fold) -> tuple[list[list[float]], float]:
    selector, seconds = fold.select("evolutionary", objective="pareto")
    return [
        [
            100 * len(rows) / len(fold.x),
            _rmse(fold, fold.score(rows)),
            _rmse(fold, fold.random_rows(len(rows))),
        ]
        for rows in selector.front_indices_
    ], seconds


def _rmse(fold: Fold, r2: float) -> float:
    return float(np.sqrt((1 - r2 / 100) * fold.test_y.var()))
