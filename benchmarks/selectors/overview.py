"""Every selector, beside random sampling at the same size."""

from typing import Any

import numpy as np

from benchmarks.pages import page, table
from benchmarks.selectors.trial import Fold, folds, mean_of, step_name

TITLE = "Every selector"

_CLASSIFICATION, _REGRESSION, _REGRESSION_ROWS = ("satimage", "banana", "vehicle", "pima"), "compactiv", 4500
_ROWS: list[tuple[str, dict[str, Any]]] = [
    *((name, {}) for name in ("duplicates", "missing", "iqr")),
    ("pca", {"fraction": 0.1}),
    *((name, {}) for name in ("autoencoder", "enn", "ensemble", "multigraph", "embedded", "interior")),
    *((name, {}) for name in ("cnn", "ib3", "drop3", "evolutionary")),
    ("coreset", {"fraction": 0.9}),
]
_COLUMNS: list[tuple[str, dict[str, Any]]] = [
    *((name, {"fraction": 0.5}) for name in ("variance", "pca", "autoencoder", "ridge")),
    *((name, {}) for name in ("lasso", "embedded", "evolutionary")),
]
_HEAD = ["Kept", "Accuracy", "Random", "Seconds", "Kept", "R²", "Random", "Seconds"]


def measure() -> str:
    regression = folds(_REGRESSION, 3, most_rows=_REGRESSION_ROWS)
    by_table = {name: folds(name, 3) for name in _CLASSIFICATION}
    all_folds = [fold for table_folds in by_table.values() for fold in table_folds]
    wide = [fold for fold in all_folds if fold.x.shape[1] > 2]
    return page(
        f"Means over 3 folds. On the left, classification: {', '.join(_CLASSIFICATION)}. On the right, "
        f"regression: {_REGRESSION_ROWS:,} rows of {_REGRESSION}.",
        table(["Rows", *_HEAD], _table_rows("rows", _ROWS, [all_folds, regression])),
        "Columns, beside as many random ones. banana is left out, as it has only two.",
        table(["Columns", *_HEAD], _table_rows("columns", _COLUMNS, [wide, regression])),
    )


def _table_rows(
    axis: str, methods: list[tuple[str, dict[str, Any]]], groups: list[list[Fold]]
) -> list[list[Any]]:
    full = [float(np.mean([fold.full for fold in group])) for group in groups]
    lines = [["all", *(cell for score in full for cell in (100.0, score, "", ""))]]
    for name, options in methods:
        lines.append([step_name(name, options)])
        for group in groups:
            mean = mean_of(fold.trial(name, axis=axis, **options) for fold in group)
            lines[-1] += [mean["kept"], mean["score"], mean["random"], f"{mean['seconds']:.2f}"]
    return lines
