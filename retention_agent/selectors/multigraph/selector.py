"""Random Multi-Graphs: semi-supervised voting for wide data with few labels."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from retention_agent.features.dense import Dense
from retention_agent.features.matrix import Floats, Ints, Labels, Matrix, slices, subsample
from retention_agent.policy.units import Share
from retention_agent.selectors.base import Context, Fit, Scores, Selector
from retention_agent.selectors.helpers.abstain import abstain
from retention_agent.selectors.multigraph.anchor_graph import AnchorGraph

_MAX_FITTED_ROWS = 20_000
"""The most labelled rows, and also the most unlabelled rows, that the graphs are fitted on."""
_BATCH_VALUES = 1_000_000
_TOLERANCE_RESIDUALS = 4.4
"""Three standard deviations of a normal residual, in median residuals."""


class Multigraph(Selector):
    """Forgets rows whose label a vote of anchor graphs (Liu et al. 2010) does not confirm.

    Each graph sees a random subset of the columns and infers every row's label. A row's agreement is the
    share of the votes for its label or, if it has none, for the winner, so unlabelled rows can go too.
    Without `fraction`, rows with an agreement under half go. The inferred labels are reported.
    """

    supervised: ClassVar[bool] = True

    selector: Literal["multigraph"] = "multigraph"
    axis: Literal["rows"] = "rows"
    drop: Literal["outliers", "typical"] = "outliers"
    """`typical` forgets first the rows on which the graphs agree most, and needs `fraction`."""
    graphs: Annotated[int, Field(ge=1, le=1000)] = 20
    """How many graphs vote."""
    column_share: Annotated[Share, Field(gt=0)] = 0.5
    """The share of the columns that each graph sees. It sees at least 4, if there are so many."""
    anchors: Annotated[int, Field(ge=2, le=3000)] | None = None
    """The number of anchors (k-means centres) in each graph. Default: one for every 8 rows, but from 10
    to 400."""
    k: Annotated[int, Field(ge=1, le=25)] = 3
    """The number of nearest anchors that each row is linked to."""

    def has_rule(self) -> bool:
        return self.drop == "outliers"

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        y = self.labelled(y)
        if y.known.sum() < 2 or not x.features:
            return abstain(x, self.axis)
        rng, dense = np.random.default_rng(context.seed), Dense.fit(x, context.scale)
        max_rows = int(np.clip(context.memory // (48 * dense.width + 160 * y.classes), 500, _MAX_FITTED_ROWS))
        groups = np.flatnonzero(y.known), np.flatnonzero(~y.known)
        fitted = np.concatenate([rows[subsample(len(rows), max_rows, context.seed)] for rows in groups])
        points, labels = dense.transform(x.rows(fitted)), y.rows(fitted)
        anchors = self.anchors or int(np.clip(len(points) // 8, 10, 400))
        graphs, predictions = [], []
        for _ in range(self.graphs):
            coordinates = self._draw_coordinates(dense.source, len(x.features), rng)
            graph, prediction = AnchorGraph.fit(
                points, labels, coordinates, anchors, self.k, int(rng.integers(2**31))
            )
            graphs.append(graph)
            predictions.append(prediction)
        residuals = np.abs(np.mean(predictions, axis=0) - labels.values)[labels.known]
        tolerance = 0.0
        if y.regression:
            tolerance = max(_TOLERANCE_RESIDUALS * np.median(residuals), 0.05 * np.nanstd(labels.values))
        ensemble = _GraphEnsemble(dense, tuple(graphs), y.classes, float(tolerance), self.drop == "typical")
        agreement, inferred = ensemble.vote(x, y, np.setdiff1d(np.arange(len(x)), fitted, assume_unique=True))
        agreement[fitted], inferred[fitted] = ensemble.count_votes(np.array(predictions), labels)
        inferred = np.where(y.known, y.values, inferred).astype(y.values.dtype)
        details = {"labels": inferred, "agreement": agreement}
        return Fit(rows=ensemble.scores(agreement), scorer=ensemble, weights=agreement, details=details)

    def _draw_coordinates(self, source: Ints, columns: int, rng: np.random.Generator) -> Ints:
        chosen = rng.permutation(columns)[: max(4, round(self.column_share * columns))]
        return np.flatnonzero(np.isin(source, chosen))


@dataclass(frozen=True)
class _GraphEnsemble:
    dense: Dense
    graphs: tuple[AnchorGraph, ...]
    classes: int
    tolerance: float
    """In regression, a vote this near a value agrees with it."""
    typical: bool

    def __call__(self, x: Matrix, y: Labels | None) -> Scores:
        return self.scores(self.vote(x, y, np.arange(len(x)))[0])

    def vote(self, x: Matrix, y: Labels | None, rows: Ints) -> tuple[Floats, Floats]:
        """The agreement and the winning label of these rows, in arrays as long as `x`."""
        agreement, inferred = np.zeros(len(x)), np.zeros(len(x))
        step = _BATCH_VALUES // max(self.dense.width, len(self.graphs), self.classes)
        for batch in (rows[block] for block in slices(len(rows), step)):
            points = self.dense.transform(x.rows(batch))
            predictions = np.array([graph.predict(points) for graph in self.graphs])
            agreement[batch], inferred[batch] = self.count_votes(predictions, y and y.rows(batch))
        return agreement, inferred

    def count_votes(self, predictions: Floats, y: Labels | None) -> tuple[Floats, Floats]:
        """Each row's agreement and winning label, from predictions of shape (graphs, rows)."""
        if self.classes:
            cells = (predictions + self.classes * np.arange(predictions.shape[1])).ravel()
            votes = np.bincount(cells, minlength=self.classes * predictions.shape[1])
            winner = votes.reshape(-1, self.classes).argmax(axis=1)
        else:
            winner = predictions.mean(axis=0)
        reference = winner if y is None else np.where(y.known, y.values, winner)
        return (np.abs(predictions - reference) <= self.tolerance).mean(axis=0), winner

    def scores(self, agreement: Floats) -> Scores:
        if self.typical:
            return Scores(agreement, judges_unlabelled=True)
        return Scores(1 - agreement, agreement < 0.5, judges_unlabelled=True)
