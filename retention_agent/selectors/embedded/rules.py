"""If-then rules that mimic a trained network: a small tree grown on its answers (Craven and Shavlik 1995)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from retention_agent.features.matrix import Floats, Labels, Matrix

_LEVELS = 8
"""Rules can name a category's commonest levels."""

Bounds = dict[int, tuple[float, float, bool]]
"""For each column tested on the way to a leaf: above what, up to what, and whether missing values pass."""


@dataclass(frozen=True)
class _Test:
    name: str
    values: Floats
    level: int | None = None

    def words(self, low: float, high: float, missing: bool) -> str:
        if self.level is not None:
            return f"{self.name} is {'not ' if high < 1 else ''}level {self.level}"
        if low == np.inf:
            return f"{self.name} is missing"
        if np.isinf(low) and np.isinf(high):
            return f"{self.name} is not missing"
        text = f"{self.name} > {low:.6g}" if np.isinf(high) else f"{self.name} <= {high:.6g}"
        text = text if np.isinf(low) or np.isinf(high) else f"{low:.6g} < {text}"
        return f"({text} or missing)" if missing and np.isnan(self.values).any() else text


def extract_rules(x: Matrix, answers: Labels, most: int, seed: int) -> dict[str, Any]:
    """The rules, commonest first, and their fidelity: agreement (or R²) with the network on held-out rows."""
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    tests = list(_tests(x))
    table = np.column_stack([test.values for test in tests])
    held, grown = np.split(np.random.default_rng(seed).permutation(len(x)), [max(1, len(x) // 4)])
    kind = DecisionTreeRegressor if answers.regression else DecisionTreeClassifier
    model = kind(max_leaf_nodes=most, random_state=seed % 2**32).fit(table[grown], answers.values[grown])
    said, wanted = model.predict(table[held]), answers.values[held]
    fidelity = np.mean(said == wanted)
    if answers.regression:
        fidelity = 1 - np.mean((said - wanted) ** 2) / max(answers.values.var(), 1e-30)
    tree, rules = model.tree_, []
    for node, bounds in sorted(_leaves(tree, 0, {}), key=lambda leaf: -tree.n_node_samples[leaf[0]]):
        value = tree.value[node, 0]
        outcome = f"{value[0]:.4g}" if answers.regression else f"class {model.classes_[value.argmax()]}"
        condition = " and ".join(tests[column].words(*bound) for column, bound in bounds.items())
        rules.append(f"if {condition} then {outcome}" if condition else f"always {outcome}")
    return {"rules": rules, "fidelity": float(fidelity)}


def _tests(x: Matrix) -> Iterator[_Test]:
    for feature, values in zip(x.features, x.values.T, strict=True):
        if feature.kind != "category":
            # Times are held in the encoder's own units, so a rule can only rank them.
            timed = feature.kind == "time"
            yield (
                _Test(f"percentile of {feature.name}", _percentiles(values))
                if timed
                else _Test(feature.name, values)
            )
            continue
        counts = np.bincount(values[~np.isnan(values)].astype(np.intp), minlength=1)
        for level in np.argsort(-counts, kind="stable")[:_LEVELS]:
            yield _Test(feature.name, (values == level).astype(np.float32), int(level))


def _percentiles(values: Floats) -> Floats:
    known = np.sort(values[~np.isnan(values)])
    return np.where(np.isnan(values), np.nan, 100 * np.searchsorted(known, values) / max(1, len(known)))


def _leaves(tree: Any, node: int, bounds: Bounds) -> Iterator[tuple[int, Bounds]]:
    if tree.children_left[node] < 0:
        yield node, bounds
        return
    column, cut, left = tree.feature[node], tree.threshold[node], bool(tree.missing_go_to_left[node])
    low, high, missing = bounds.get(column, (-np.inf, np.inf, True))
    yield from _leaves(
        tree, tree.children_left[node], bounds | {column: (low, min(cut, high), missing and left)}
    )
    yield from _leaves(tree, tree.children_right[node], bounds | {column: (cut, high, missing and not left)})
