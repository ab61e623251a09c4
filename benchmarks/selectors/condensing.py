"""DROP3 and the genetic algorithm on the KEEL tables."""

import numpy as np

from benchmarks.pages import page, table
from benchmarks.selectors.trial import folds, mean_of

TITLE = "Condensing the KEEL tables"

_TABLES = {"letter": 3, "magic": 3, "satimage": 5, "banana": 5, "vehicle": 10, "pima": 10}
"""The number of folds: small tables need more, and can afford them."""
_METHODS = ("drop3", "evolutionary")


def measure() -> str:
    full, results = {}, {}
    for name, count in _TABLES.items():
        splits = folds(name, count)
        full[name] = float(np.mean([fold.full for fold in splits]))
        results[name] = [mean_of(fold.trial(method) for fold in splits) for method in _METHODS]
    full["mean"] = float(np.mean(list(full.values())))
    results["mean"] = drop3, evolved = [mean_of(each) for each in zip(*results.values(), strict=True)]
    head = [word for method in _METHODS for word in (f"`{method}` kept", "Accuracy", "Random", "Seconds")]
    lines = [
        [
            name,
            full[name],
            *(c for m in means for c in (m["kept"], m["score"], m["random"], f"{m['seconds']:.2f}")),
        ]
        for name, means in results.items()
    ]
    behind = [name for name in _TABLES if results[name][1]["score"] < results[name][0]["score"]]
    return page(
        "Folds: " + ", ".join(f"{count} on {name}" for name, count in _TABLES.items()) + ".",
        table(["Table", "All rows", *head], lines),
        f"`drop3` keeps {drop3['kept']:.1f}% of the rows, at {drop3['score'] - full['mean']:+.2f} points "
        "against all rows. Wilson and Martinez (1997) report 14.3% within 0.5 points, over 29 UCI "
        f"tables. `evolutionary` keeps {evolved['kept'] / drop3['kept']:.2f} times as many rows as "
        f"`drop3`, at {evolved['score'] - drop3['score']:+.2f} points against it."
        + (f" It is less accurate than `drop3` on {', '.join(behind)}." if behind else ""),
    )
