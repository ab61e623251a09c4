"""Selection inside a neural network as it trains."""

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
from retention_agent.selectors.helpers.training import import_torch
from retention_agent.selectors.random import batch_generator

_RULE_ROWS = 5000


class Embedded(Selector):
    """Trains a network that gradually drops noisy rows, rows far from the boundary, and idle inputs.

    A row's error runs from 0 to 1: the odds of the strongest other class against its own, or in
    regression its residual against the typical one. It needs the extra `neural`.
    """

    supervised: ClassVar[bool] = True

    selector: Literal["embedded"] = "embedded"
    mode: Literal["drop", "weight"] = "drop"
    """`weight` trains on weighted rows, and without `fraction` forgets only those that weigh 0: the noise."""
    noise: Annotated[Share, Field(ge=0.5)] = 0.8
    """Rows with a larger error are noise, and go first. In regression, 0.8 is three standard deviations."""
    easy: Annotated[Share, Field(lt=0.5)] | None = None
    """Rows with a smaller error are thinned, the easiest to a fifth, but never more than half of a class
    counts as easy. Default: 0.1, and 0.3 in regression."""
    min_signal: Annotated[Share, Field(lt=1)] = 0.05
    """Columns go that move the outputs less than this share of what the strongest column does."""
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
        most = min(inputs.most_rows(context.memory), max(1000, context.memory // (1500 + 30 * y.classes)))
        fitted = known[subsample(len(known), most, context.seed)]
        target = _Target.fit(y.rows(fitted))
        points, labels = inputs.transform(x.rows(fitted)), target.standard(y.rows(fitted))
        easy = (0.3 if y.regression else 0.1) if self.easy is None else self.easy
        forgettable = np.array([feature.forgettable for feature in x.features])
        rows = None if self.axis == "columns" else RowPruning(easy, self.noise, self.mode == "weight")
        columns = (
            None if self.axis == "rows" else ColumnPruning(inputs.dense.source, forgettable, self.min_signal)
        )
        network = PruningNetwork(torch, points, labels, self.hidden, self.steps, context.seed).train(
            rows, columns
        )

        outputs = network(points)
        some = subsample(len(fitted), _RULE_ROWS, context.seed)
        answers = target.answers(outputs[some], y.classes)
        details: dict[str, Any] = extract_rules(x.rows(fitted[some]), answers, self.rules, context.seed)
        column_scores = None
        if columns:
            details["column_weights"] = np.where(columns.dropped, 0, columns.signal)
            column_scores = Scores(columns.dropped - columns.signal, columns.dropped)
        if not rows:
            return Fit(columns=column_scores, details=details)
        difficulty = Difficulty.fit(outputs, labels, easy, self.noise)
        scorer = _Worth(inputs, network, target, difficulty, rows.soft, context.seed)
        errors, weights = scorer.weigh(x, y)
        return Fit(scorer.scores(x, errors, weights), column_scores, scorer, weights, details)


@dataclass(frozen=True)
class _Target:
    centre: float = 0.0
    spread: float = 1.0

    @classmethod
    def fit(cls, y: Labels) -> "_Target":
        if not y.regression:
            return cls()
        # A few wild labels must not shrink all the others to nothing.
        usual = np.clip(y.values, *np.quantile(y.values, [0.01, 0.99]))
        return cls(float(usual.mean()), float(usual.std() or y.values.std()) or 1.0)

    def standard(self, y: Labels) -> Labels:
        return Labels(np.clip((y.values - self.centre) / self.spread, -1e6, 1e6)) if y.regression else y

    def answers(self, outputs: Floats, classes: int) -> Labels:
        values = (
            outputs.argmax(axis=1)
            if classes
            else outputs[:, 0].astype(np.float64) * self.spread + self.centre
        )
        return Labels(values, classes)


@dataclass(frozen=True)
class _Worth:
    inputs: NetworkInputs
    network: Network
    target: _Target
    difficulty: Difficulty
    soft: bool
    seed: int

    def __call__(self, x: Matrix, y: Labels | None) -> Scores:
        return self.scores(x, *self.weigh(x, y))

    def weigh(self, x: Matrix, y: Labels | None) -> tuple[Floats, Floats]:
        errors, weights = np.full(len(x), np.nan), np.ones(len(x))
        if y is not None:
            known = np.flatnonzero(y.known)
            for rows in (known[batch] for batch in self.inputs.batches(len(known))):
                labels = self.target.standard(y.rows(rows))
                errors[rows] = self.difficulty.errors(
                    self.network(self.inputs.transform(x.rows(rows))), labels
                )
                weights[rows] = self.difficulty.weights(errors[rows], labels)
        return errors, weights

    def scores(self, x: Matrix, errors: Floats, weights: Floats) -> Scores:
        """Noise first. The rest by a draw in which a row's chance to stay is its weight, at any cut."""
        luck, noise = batch_generator(x, self.seed).random(len(errors)), weights == 0
        values = np.where(noise, 1 + errors, luck / (luck + weights))
        values[np.isnan(errors)] = np.nan
        return Scores(values, noise if self.soft else values > 0.5)
