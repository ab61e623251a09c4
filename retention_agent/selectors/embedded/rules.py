"""Extracts if-then rules by fitting a small tree to a network's predictions (Craven and Shavlik 1995)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from retention_agent.features.matrix import Floats, Labels, Matrix

_MAX_LEVELS = 8
"""How many of a category's commonest levels the rules can name."""

Bounds = dict[int, tuple[float, float, bool]]
"""For each column tested on the way to a leaf: above what, up to what, and whether missing values pass."""


@dataclass(frozen=True)
class _RuleInput:
    """A column that the tree may split on: a number, or the indicator of one level of a category."""

    name: str
    values: Floats
    level: int | None = None

    def condition(self, low: float, high: float, missing: bool) -> str:
        """The text of the condition `low < value <= high`. `missing` says whether a missing value passes."""
        if self.level is not None:
            return f"{self.name} is {'not ' if high < 1 else ''}level {self.level}"
        if low == np.inf:
            return f"{self.name} is missing"
        if np.isinf(low) and np.isinf(high):
            return f"{self.name} is not missing"
        text = f"{self.name} > {low:.6g}" if np.isinf(high) else f"{self.name} <= {high:.6g}"
        text = text if np.isinf(low) or np.isinf(high) else f"{low:.6g} < {text}"
        return f"({text} or missing)" if missing and np.isnan(self.values).any() else text


def extract_rules(x: Matrix, predictions: Labels, max_rules: int, seed: int) -> dict[str, Any]:
    """Return the `rules`, commonest first, and their `fidelity`.

    Fidelity is their agreement with `predictions` on held-out rows, or R² in regression.
    """
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    inputs = list(_rule_inputs(x))
    table = np.column_stack([rule_input.values for rule_input in inputs])
    held_out, train = np.split(np.random.default_rng(seed).permutation(len(x)), [max(1, len(x) // 4)])
    tree_type = DecisionTreeRegressor if predictions.regression else DecisionTreeClassifier
    model = tree_type(max_leaf_nodes=max_rules, random_state=seed % 2**32)
    model.fit(table[train], predictions.values[train])
    predicted, expected = model.predict(table[held_out]), predictions.values[held_out]
    fidelity = np.mean(predicted == expected)
    if predictions.regression:
        fidelity = 1 - np.mean((predicted - expected) ** 2) / max(predictions.values.var(), 1e-30)
    tree, rules = model.tree_, []
    for node, bounds in sorted(_leaves(tree, 0, {}), key=lambda leaf: -tree.n_node_samples[leaf[0]]):
        value = tree.value[node, 0]
        outcome = f"{value[0]:.4g}" if predictions.regression else f"class {model.classes_[value.argmax()]}"
        condition = " and ".join(inputs[column].condition(*bound) for column, bound in bounds.items())
        rules.append(f"if {condition} then {outcome}" if condition else f"always {outcome}")
    return {"rules": rules, "fidelity": float(fidelity)}


def _rule_inputs(x: Matrix) -> Iterator[_RuleInput]:
    for feature, values in zip(x.features, x.values.T, strict=True):
        if feature.kind == "number":
            yield _RuleInput(feature.name, values)
        elif feature.kind == "time":
            # Times are held in the encoder's own units, so a rule can only rank them.
            yield _RuleInput(f"percentile of {feature.name}", _percentiles(values))
        else:
            counts = np.bincount(values[~np.isnan(values)].astype(np.intp), minlength=1)
            for level in np.argsort(-counts, kind="stable")[:_MAX_LEVELS]:
                yield _RuleInput(feature.name, (values == level).astype(np.float32), int(level))


def _percentiles(values: Floats) -> Floats:
    known = np.sort(values[~np.isnan(values)])
    return np.where(np.isnan(values), np.nan, 100 * np.searchsorted(known, values) / max(1, len(known)))


def _leaves(tree: Any, node: int, bounds: Bounds) -> Iterator[tuple[int, Bounds]]:
    """Yield each leaf under `node` with the bounds that lead to it."""
    if tree.children_left[node] < 0:
        yield node, bounds
        return
    column, threshold, left = tree.feature[node], tree.threshold[node], bool(tree.missing_go_to_left[node])
    low, high, missing = bounds.get(column, (-np.inf, np.inf, True))
    left_bounds = bounds | {column: (low, min(threshold, high), missing and left)}
    right_bounds = bounds | {column: (threshold, high, missing and not left)}
    yield from _leaves(tree, tree.children_left[node], left_bounds)
    yield from _leaves(tree, tree.children_right[node], right_bounds)
