"""Selects rows and columns inside a neural network as it trains."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveInt

from retention_agent.features.matrix import Floats, Labels, Matrix, subsample
from retention_agent.policy.units import Share
from retention_agent.selectors.base import Context, Fit, Scores, Selector
from retention_agent.selectors.embedded.difficulty import Difficulty
from retention_agent.selectors.embedded.pruning import ColumnPruning, PruningNetwork, RowPruning
from retention_agent.selectors.embedded.rules import extract_rules
from retention_agent.selectors.helpers.abstain import abstain
from retention_agent.selectors.helpers.network import Network, NetworkInputs
from retention_agent.selectors.helpers.sampling import batch_rng
from retention_agent.selectors.helpers.training import import_torch

_RULE_ROWS = 5000


class Embedded(Selector):
    """Trains a network, and forgets the rows and columns that it drops on the way.

    Those are rows with wrong labels, easy rows far from the class boundary, and columns that hardly
    affect the output. A row's error runs from 0 to 1. It compares the strongest other class with the
    row's own, or for a numeric target the row's residual with the median one. It needs the extra
    `neural`.
    """

    supervised: ClassVar[bool] = True

    selector: Literal["embedded"] = "embedded"
    mode: Literal["drop", "weight"] = "drop"
    """`drop` drops rows in training. `weight` weights them, and without `fraction` forgets only the
    noise, whose weight is 0."""
    noise: Annotated[Share, Field(ge=0.5)] = 0.8
    """Rows with a larger error are noise, and go first. In regression, 0.8 is three standard deviations."""
    easy: Annotated[Share, Field(lt=0.5)] | None = None
    """Rows with a smaller error are thinned, the easiest to a fifth, but never more than half of a class
    counts as easy. Default: 0.1, and 0.3 in regression."""
    min_signal: Annotated[Share, Field(lt=1)] = 0.05
    """A column goes when its effect on the output is under this share of the strongest column's."""
    hidden: tuple[PositiveInt, ...] = Field((64, 64), max_length=8)
    """The widths of the hidden layers."""
    steps: PositiveInt | None = None
    """Training batches of 128 rows. Default: 30 passes over the rows, but from 400 to 4,000 batches."""
    rules: Annotated[int, Field(ge=2, le=1000)] = 8
    """The most if-then rules to extract from the trained network. They are reported with their fidelity,
    and name classes and a category's levels by their codes."""

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        y = self.labelled(y)
        torch = import_torch("embedded")
        known = np.flatnonzero(y.known)
        if len(known) < 2 or not x.features:
            return abstain(x, self.axis)
        inputs = NetworkInputs.fit(x, context.scale)
        row_bytes = 1500 + 30 * y.classes
        max_rows = min(inputs.max_training_rows(context.memory), max(1000, context.memory // row_bytes))
        fitted = known[subsample(len(known), max_rows, context.seed)]
        target = _TargetScaler.fit(y.rows(fitted))
        points, labels = inputs.transform(x.rows(fitted)), target.standardise(y.rows(fitted))
        easy = (0.3 if y.regression else 0.1) if self.easy is None else self.easy
        rows = None if self.axis == "columns" else RowPruning(easy, self.noise, self.mode == "weight")
        columns = (
            None
            if self.axis == "rows"
            else ColumnPruning(inputs.dense.source, x.forgettable, self.min_signal)
        )
        pruning = PruningNetwork(torch, points, labels, self.hidden, self.steps, context.seed)
        network = pruning.train(rows, columns)

        outputs = network(points)
        sample = subsample(len(fitted), _RULE_ROWS, context.seed)
        predictions = target.predictions(outputs[sample], y.classes)
        details: dict[str, Any] = extract_rules(x.rows(fitted[sample]), predictions, self.rules, context.seed)
        column_scores = None
        if columns:
            details["column_weights"] = np.where(columns.dropped, 0, columns.signal)
            column_scores = Scores(columns.dropped - columns.signal, columns.dropped)
        if not rows:
            return Fit(columns=column_scores, details=details)
        difficulty = Difficulty.fit(outputs, labels, easy, self.noise)
        scorer = _DifficultyScorer(inputs, network, target, difficulty, rows.soft, context.seed)
        errors, weights = scorer.errors_and_weights(x, y)
        return Fit(scorer.scores(x, errors, weights), column_scores, scorer, weights, details)


@dataclass(frozen=True)
class _TargetScaler:
    """Standardises a numeric target, and converts outputs back to labels."""

    centre: float = 0.0
    spread: float = 1.0

    @classmethod
    def fit(cls, y: Labels) -> "_TargetScaler":
        if not y.regression:
            return cls()
        # Clipped, so that a few extreme labels don't shrink all the others to nothing.
        clipped = np.clip(y.values, *np.quantile(y.values, [0.01, 0.99]))
        return cls(float(clipped.mean()), float(clipped.std() or y.values.std()) or 1.0)

    def standardise(self, y: Labels) -> Labels:
        return Labels(np.clip((y.values - self.centre) / self.spread, -1e6, 1e6)) if y.regression else y

    def predictions(self, outputs: Floats, classes: int) -> Labels:
        if classes:
            return Labels(outputs.argmax(axis=1), classes)
        return Labels(outputs[:, 0].astype(np.float64) * self.spread + self.centre)


@dataclass(frozen=True)
class _DifficultyScorer:
    inputs: NetworkInputs
    network: Network
    target: _TargetScaler
    difficulty: Difficulty
    soft: bool
    seed: int

    def __call__(self, x: Matrix, y: Labels | None) -> Scores:
        return self.scores(x, *self.errors_and_weights(x, y))

    def errors_and_weights(self, x: Matrix, y: Labels | None) -> tuple[Floats, Floats]:
        errors, weights = np.full(len(x), np.nan), np.ones(len(x))
        if y is not None:
            known = np.flatnonzero(y.known)
            for rows in (known[batch] for batch in self.inputs.batches(len(known))):
                labels = self.target.standardise(y.rows(rows))
                outputs = self.network(self.inputs.transform(x.rows(rows)))
                errors[rows] = self.difficulty.errors(outputs, labels)
                weights[rows] = self.difficulty.weights(errors[rows], labels)
        return errors, weights

    def scores(self, x: Matrix, errors: Floats, weights: Floats) -> Scores:
        """Score noise highest, and the rest at random, so that rows stay in proportion to their weight."""
        uniform, noise = batch_rng(x, self.seed).random(len(errors)), weights == 0
        values = np.where(noise, 1 + errors, uniform / (uniform + weights))
        values[np.isnan(errors)] = np.nan
        return Scores(values, noise if self.soft else values > 0.5)
