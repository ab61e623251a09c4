"""Random Multi-Graphs: semi-supervised voting for wide data with few labels."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from retention_agent.features.dense import Dense
from retention_agent.features.matrix import Floats, Ints, Labels, Matrix, subsample
from retention_agent.policy.units import Share
from retention_agent.selectors.base import Context, Fit, Scores, Selector
from retention_agent.selectors.helpers.abstain import abstain
from retention_agent.selectors.multigraph.anchor_graph import AnchorGraph

_FITTED_ROWS = 20_000
"""Of the labelled rows, and of the others."""
_BATCH_VALUES = 1_000_000
_TYPICAL_MISSES = 4.4
"""Three standard deviations of a normal residual, in median residuals."""


class Multigraph(Selector):
    """Anchor graphs on random subsets of the columns infer each row's label, and vote.

    Agreement is the share of the votes that goes to a row's label or, for a row without one, to the
    winner. So this selector judges unlabelled rows too. Without `fraction` it forgets the rows whose
    agreement is under half. The inferred labels are reported.
    """

    supervised: ClassVar[bool] = True

    selector: Literal["multigraph"] = "multigraph"
    axis: Literal["rows"] = "rows"
    """What to forget."""
    drop: Literal["outliers", "typical"] = "outliers"
    """`typical` forgets first the rows on which the graphs agree most, and needs `fraction`."""
    graphs: Annotated[int, Field(ge=1, le=1000)] = 20
    """How many graphs vote."""
    column_share: Annotated[Share, Field(gt=0)] = 0.5
    """The share of the columns that each graph sees. It sees at least 4, if there are so many."""
    anchors: Annotated[int, Field(ge=2, le=3000)] | None = None
    """The k-means centres of each graph. Default: one for every 8 rows, but from 10 to 400."""
    k: Annotated[int, Field(ge=1, le=25)] = 3
    """The anchors that each row is tied to."""

    def has_rule(self) -> bool:
        return self.drop == "outliers"

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        y = self.labelled(y)
        if y.known.sum() < 2 or not x.features:
            return abstain(x, self.axis)
        rng, dense = np.random.default_rng(context.seed), Dense.fit(x, context.scale)
        most = int(np.clip(context.memory // (48 * dense.width + 160 * y.classes), 500, _FITTED_ROWS))
        groups = np.flatnonzero(y.known), np.flatnonzero(~y.known)
        fitted = np.concatenate([rows[subsample(len(rows), most, context.seed)] for rows in groups])
        points, labels = dense.transform(x.rows(fitted)), y.rows(fitted)
        anchors = self.anchors or int(np.clip(len(points) // 8, 10, 400))
        graphs, ballots = [], []
        for _ in range(self.graphs):
            coordinates = self._subset(dense.source, len(x.features), rng)
            graph, ballot = AnchorGraph.fit(
                points, labels, coordinates, anchors, self.k, int(rng.integers(2**31))
            )
            graphs.append(graph)
            ballots.append(ballot)
        misses = np.abs(np.mean(ballots, axis=0) - labels.values)[labels.known]
        tolerance = (
            max(_TYPICAL_MISSES * np.median(misses), 0.05 * np.nanstd(labels.values)) if y.regression else 0
        )
        jury = _Jury(dense, tuple(graphs), y.classes, float(tolerance), self.drop == "typical")
        agreement, inferred = jury.deliberate(
            x, y, np.setdiff1d(np.arange(len(x)), fitted, assume_unique=True)
        )
        agreement[fitted], inferred[fitted] = jury.verdict(np.array(ballots), labels)
        inferred = np.where(y.known, y.values, inferred).astype(y.values.dtype)
        details = {"labels": inferred, "agreement": agreement}
        return Fit(rows=jury.scores(agreement), scorer=jury, weights=agreement, details=details)

    def _subset(self, source: Ints, columns: int, rng: np.random.Generator) -> Ints:
        chosen = rng.permutation(columns)[: max(4, round(self.column_share * columns))]
        return np.flatnonzero(np.isin(source, chosen))


@dataclass(frozen=True)
class _Jury:
    dense: Dense
    graphs: tuple[AnchorGraph, ...]
    classes: int
    tolerance: float
    """In regression, a vote this near a value agrees with it."""
    typical: bool

    def __call__(self, x: Matrix, y: Labels | None) -> Scores:
        return self.scores(self.deliberate(x, y, np.arange(len(x)))[0])

    def deliberate(self, x: Matrix, y: Labels | None, rows: Ints) -> tuple[Floats, Floats]:
        """The agreement and the winning label of these rows, in arrays as long as `x`."""
        agreement, inferred = np.zeros(len(x)), np.zeros(len(x))
        step = _BATCH_VALUES // max(self.dense.width, len(self.graphs), self.classes)
        for batch in (rows[start : start + step] for start in range(0, len(rows), step)):
            points = self.dense.transform(x.rows(batch))
            ballots = np.array([graph.infer(points) for graph in self.graphs])
            agreement[batch], inferred[batch] = self.verdict(ballots, None if y is None else y.rows(batch))
        return agreement, inferred

    def verdict(self, ballots: Floats, y: Labels | None) -> tuple[Floats, Floats]:
        if self.classes:
            cells = (ballots + self.classes * np.arange(ballots.shape[1])).ravel()
            votes = np.bincount(cells, minlength=self.classes * ballots.shape[1])
            winner = votes.reshape(-1, self.classes).argmax(axis=1)
        else:
            winner = ballots.mean(axis=0)
        claimed = winner if y is None else np.where(y.known, y.values, winner)
        return (np.abs(ballots - claimed) <= self.tolerance).mean(axis=0), winner

    def scores(self, agreement: Floats) -> Scores:
        if self.typical:
            return Scores(agreement, judges_unlabelled=True)
        return Scores(1 - agreement, agreement < 0.5, judges_unlabelled=True)
