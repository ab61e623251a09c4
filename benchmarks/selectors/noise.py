"""How much accuracy each filter wins back after labels are flipped."""

from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.pages import page, table
from benchmarks.selectors.trial import Fold, folds, mean_of, step_name

TITLE = "Flipped labels"

_TABLES, _ROWS, _FOLDS = ("satimage", "banana", "magic"), 1500, 3
_LEVELS = (0.1, 0.2, 0.3)
_FILTERS: list[tuple[str, dict[str, Any]]] = [
    *((name, {}) for name in ("enn", "ensemble", "multigraph")),
    ("embedded", {"mode": "weight"}),
    *((name, {}) for name in ("ib3", "drop3", "evolutionary")),
]


def measure() -> str:
    clean = [fold for name in _TABLES for fold in folds(name, _FOLDS, most_rows=_ROWS)]
    noisy = [[_flipped(fold, level) for fold in clean] for level in _LEVELS]
    ceiling, *floors = (float(np.mean([fold.full for fold in group])) for group in (clean, *noisy))
    results = {
        step_name(name, options): [mean_of(fold.trial(name, **options) for fold in group) for group in noisy]
        for name, options in _FILTERS
    }
    lines = [["none", *(cell for floor in floors for cell in (100.0, floor, ""))]]
    lines += [
        [name, *(m[key] for m in means for key in ("kept", "score", "random"))]
        for name, means in results.items()
    ]
    verdicts = []
    for i, level in enumerate(_LEVELS):
        score, best = max((means[i]["score"], name) for name, means in results.items())
        verdicts.append(
            f"At {level:.0%}, flipping costs {ceiling - floors[i]:.1f} points, and the best filter ({best}) "
            f"wins back {score - floors[i]:.1f}."
        )
    return page(
        "A share of the training labels is changed to another class; the test labels stay. Means over "
        f"{_FOLDS} folds of {_ROWS:,} rows each of {', '.join(_TABLES)}. Without flipping, accuracy is "
        f"{ceiling:.1f}.",
        table(
            ["Filter", *(w for level in _LEVELS for w in (f"{level:.0%}: kept", "Accuracy", "Random"))], lines
        ),
        " ".join(verdicts),
    )


def _flipped(fold: Fold, level: float) -> Fold:
    rng, classes = np.random.default_rng(fold.seed), fold.y.max() + 1
    shift = (rng.permutation(len(fold.y)) < level * len(fold.y)) * rng.integers(1, classes, len(fold.y))
    return replace(fold, y=(fold.y + shift) % classes)
