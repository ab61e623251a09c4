"""Cross-validation folds for the selector benchmarks, and a selector's trial beside random sampling."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import StandardScaler

from benchmarks.tables import load
from retention_agent import make_selector

_BUNDLED = ("iris", "wine", "breast cancer", "digits")
_REGRESSION = ("casp", "compactiv")
_DRAWS = 3
_warmed_up: set[str] = set()


@dataclass(frozen=True, eq=False)
class Fold:
    """One split into training and test rows."""

    x: np.ndarray
    y: np.ndarray
    test_x: np.ndarray
    test_y: np.ndarray
    task: str
    seed: int

    def score(self, rows: Any = slice(None), columns: Any = slice(None), model: Any = None) -> float:
        """Accuracy or R², in percent, of a model that is trained on these rows and columns."""
        if model is None:
            model = (KNeighborsRegressor if self.task == "regression" else KNeighborsClassifier)(
                3, algorithm="brute"
            )
        model.fit(self.x[rows][:, columns], self.y[rows])
        return 100 * model.score(self.test_x[:, columns], self.test_y)

    @cached_property
    def full(self) -> float:
        """The score with all rows and columns."""
        return self.score()

    def select(self, name: str, **options: Any) -> tuple[Any, float]:
        """The fitted selector, and the CPU seconds that it took."""
        selector = make_selector(name, task=self.task, random_state=self.seed, **options)
        if (key := f"{name} {self.task} {options.get('axis')}") not in _warmed_up:
            _warmed_up.add(key)
            selector.fit(self.x[:300], self.y[:300])
        start = time.process_time()
        return selector.fit(self.x, self.y), time.process_time() - start

    def random_rows(self, count: int, model: Any = None) -> float:
        """The mean score of stratified random samples of `count` rows."""
        options = {"fraction": 1 - count / len(self.x), "task": self.task}
        if count == len(self.x):
            return self.score(model=model)
        draws = (make_selector("random", random_state=seed, **options) for seed in range(_DRAWS))
        return float(np.mean([self.score(d.fit(self.x, self.y).sample_indices_, model=model) for d in draws]))

    def trial(self, name: str, **options: Any) -> dict[str, float]:
        """Fit a selector, and return the percentage kept, its score, random sampling's, and the seconds."""
        selector, seconds = self.select(name, **options)
        if hasattr(selector, "sample_indices_"):
            rows = selector.sample_indices_
            kept, score, random = len(rows) / len(self.x), self.score(rows), self.random_rows(len(rows))
        else:
            columns, rng = selector.get_support(), np.random.default_rng(self.seed)
            kept, score = columns.mean(), self.score(columns=columns)
            random = float(np.mean([self.score(columns=rng.permutation(columns)) for _ in range(_DRAWS)]))
        return {"kept": 100 * kept, "score": score, "random": random, "seconds": seconds}


@cache
def arrays(name: str) -> tuple[np.ndarray, np.ndarray]:
    """The inputs and the target of the named table."""
    if name in _BUNDLED:
        return getattr(datasets, f"load_{name.replace(' ', '_')}")(return_X_y=True)
    frame, target = load(name)
    y = frame.pop(target)
    return frame.to_numpy(float), y.to_numpy(float) if name in _REGRESSION else pd.factorize(y, sort=True)[0]


def folds(name: str, count: int, seed: int = 0, most_rows: int | None = None) -> list[Fold]:
    """Split a table into `count` folds, each standardised by its own training rows."""
    x, y = arrays(name)
    rows = np.random.default_rng(seed).permutation(len(x))[:most_rows]
    x, y, task = x[rows], y[rows], "regression" if name in _REGRESSION else "classification"
    result = []
    for train, test in (KFold if task == "regression" else StratifiedKFold)(count).split(x, y):
        scaled = StandardScaler().fit(x[train]).transform(x)
        result.append(Fold(scaled[train], y[train], scaled[test], y[test], task, seed * count + len(result)))
    return result


def mean_of(results: Iterable[dict[str, float]]) -> dict[str, float]:
    return pd.DataFrame(results).mean().to_dict()


def step_name(name: str, options: dict[str, Any]) -> str:
    return ", ".join([f"`{name}`", *(f"{key} {value}" for key, value in options.items() if key != "axis")])


def measure(section: str) -> tuple[str, str]:
    """Run one section, and return its name and its Markdown."""
    return section, import_module(f"benchmarks.selectors.{section}").measure()
