"""Evolutionary selection of rows and columns."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from retention_agent.features.dense import Dense
from retention_agent.features.matrix import Floats, Ints, Labels, Mask, Matrix, subsample
from retention_agent.policy.units import Share
from retention_agent.selectors.base import Context, Fit, Scores, Selector
from retention_agent.selectors.evolutionary.blocks import evolve_rows, front_of
from retention_agent.selectors.evolutionary.columns import ColumnGenome, weighted
from retention_agent.selectors.evolutionary.fitness import DEPTH, Voting, leave_one_out
from retention_agent.selectors.evolutionary.out_of_sample import Lookalike
from retention_agent.selectors.evolutionary.rows import RowBlock
from retention_agent.selectors.evolutionary.search import Evolution, undominated
from retention_agent.selectors.helpers.abstain import abstain
from retention_agent.selectors.registry import selector_class

_WEIGHT_LEVELS = 4
_PILOT_ROWS = 3000


class Evolutionary(Selector):
    """A genetic algorithm keeps the fewest rows, or columns, with which k-NN stays accurate.

    Fitness is alpha x accuracy + (1 - alpha) x compression, where compression is 1 - the share of
    rows kept x the share of columns kept. In regression, R² stands for accuracy.
    """

    supervised: ClassVar[bool] = True

    selector: Literal["evolutionary"] = "evolutionary"
    k: Annotated[int, Field(ge=1, le=25)] = 3
    """The neighbours that vote."""
    alpha: Annotated[Share, Field(gt=0, lt=1)] | None = None
    """The weight of accuracy against compression. Default: 0.66, and 0.95 for columns alone."""
    genes: Literal["binary", "weighted"] = "binary"
    """`weighted` gives each row's vote, and each column's share of the distance, a weight from 0 to 1
    in quarters. What weighs 0 is forgotten."""
    objective: Literal["weighted", "pareto"] = "weighted"
    """`pareto` runs NSGA-II on size and accuracy (or RMSE) and reports the front. `alpha` picks from it."""
    start_from: tuple[Literal["enn", "drop3"], ...] = ()
    """Selectors whose kept rows join the first generation."""
    population: Annotated[int, Field(ge=2, le=1000)] | None = None
    """Default: 4, and 10 for `pareto`. It can be small, as each child is improved gene by gene."""
    generations: Annotated[int, Field(ge=0)] | None = None
    """Default: 4 on small tables, falling to 1 on large ones."""
    depth: Annotated[int, Field(ge=2, le=1000)] = DEPTH
    """How many neighbours of each row are cached for each of the k votes. Less is faster, but about one
    row in this many is then the least that can be kept."""
    smooth: bool = True
    """Keep the search from fitting noise, by smoothing the labels and rewarding clear majorities.
    With `false` it maximises plain leave-one-out accuracy, and does worse on new rows."""

    @model_validator(mode="after")
    def _seeds_are_rows(self) -> Self:
        if self.start_from and self.axis == "columns":
            raise ValueError("`start_from` selects rows: remove it, or set `axis` to rows or both")
        return self

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        y = self.labelled(y)
        known = y.known
        if known.sum() < 2 or not x.features:
            return abstain(x, self.axis)
        labelled, labels = (x, y) if known.all() else (x.rows(known), y.rows(known))
        staying = np.zeros(len(labelled), bool) if context.staying is None else context.staying[known]
        dense = Dense.fit(labelled, context.scale)
        spread = (float(labels.values.std()) or 1.0) if y.regression else 1.0
        standard = Labels((labels.values - labels.values.mean()) / spread) if y.regression else labels
        voting = Voting(self.k, _WEIGHT_LEVELS if self.genes == "weighted" else 1, self.smooth, self.depth)
        run = _Run(
            self, dense, RowBlock(dense.transform(labelled), standard, staying), voting, context, spread
        )
        column_genes: Ints = np.ones(len(x.features), np.uint8)
        columns = None
        if self.axis != "rows":
            column_genes, columns = run.columns(np.array([feature.forgettable for feature in x.features]))
        if self.axis == "columns":
            return Fit(columns=columns, details=run.details)
        seeds = [
            self._kept_by(name, labelled, labels, replace(context, staying=staying))
            for name in self.start_from
        ]
        scores, weights = np.full(len(x), np.nan), np.ones(len(x))
        scores[known], weights[known], scorer = run.rows(column_genes, seeds, np.flatnonzero(known))
        return Fit(Scores(scores, scores > 0), columns, scorer, weights, run.details)

    def _kept_by(self, name: str, x: Matrix, y: Labels, context: Context) -> Mask:
        rows = selector_class(name).model_validate({"selector": name, "k": self.k}).fit(x, y, context).rows
        assert rows is not None and rows.rejected is not None
        return ~rows.rejected


@dataclass
class _Run:
    options: Evolutionary
    dense: Dense
    table: RowBlock
    voting: Voting
    context: Context
    spread: float
    """The target's standard deviation, in regression."""
    details: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng(self.context.seed)
        self.alpha = self.options.alpha or (0.95 if self.options.axis == "columns" else 0.66)

    def columns(self, free: Mask) -> tuple[Ints, Scores]:
        alone = self.options.axis == "columns"
        evolution = self._evolution(
            1.0 if alone else self._pilot_share(),
            60 // len(free),
            alone and self.options.objective == "pareto",
        )
        problem = ColumnGenome(
            self.table.points, self.dense.source, self.table.y, free, self.voting, self.rng
        )
        members = evolution.run(problem, [np.full(len(free), self.voting.levels, np.uint8)], self.rng)
        best = max(members, key=lambda member: member.fitness(evolution.price))
        self.details["column_weights"] = best.genes / self.voting.levels
        if alone:
            front = [member.genes for member in front_of(members)] if evolution.pareto else []
            self._report([(None, genes) for genes in (best.genes, *front)], np.arange(len(free)))
        return best.genes, Scores(problem.scores(best), best.genes == 0)

    def rows(
        self, column_genes: Ints, seeds: list[Mask], positions: Ints
    ) -> tuple[Floats, Floats, Lookalike]:
        table, source = self.table, self.dense.source
        if self.options.axis == "both":
            table = replace(table, points=weighted(table.points, source, column_genes))
        pareto = self.options.objective == "pareto"
        evolution = self._evolution(float(np.mean(column_genes > 0)), 6000 // len(positions), pareto)
        evolved = evolve_rows(table, seeds, self.voting, evolution, self.context.memory, self.rng)
        self._report([(genes, column_genes) for genes in (evolved.genes, *evolved.front)], positions)
        # Rows that had to stay say nothing about whether rows like them should.
        free = ~table.staying if table.staying.any() else slice(None)
        scorer = Lookalike.fit(
            self.dense, column_genes, table.points[free], table.y.rows(free), evolved.scores[free]
        )
        return evolved.scores, evolved.genes / self.voting.levels, scorer

    def _evolution(self, other_share: float, affordable: int, pareto: bool) -> Evolution:
        """Compression is a product, so the less of one axis is kept, the cheaper the other is."""
        options = self.options
        generations = int(np.clip(affordable, 1, 4)) if options.generations is None else options.generations
        price = (1 - self.alpha) / self.alpha * other_share
        return Evolution(options.population or (10 if pareto else 4), generations, price, pareto)

    def _pilot_share(self) -> float:
        """About what share of the rows will be kept."""
        rows = subsample(len(self.table.points), _PILOT_ROWS, self.context.seed)
        pilot = RowBlock(self.table.points[rows], self.table.y.rows(rows), self.table.staying[rows])
        evolution = replace(self._evolution(1.0, 0, False), population=1, generations=0)
        genes = evolve_rows(pilot, [], self.voting, evolution, self.context.memory, self.rng).genes
        return max(0.01, float(np.mean(genes > 0)))

    def _report(self, selections: list[tuple[Ints | None, Ints]], positions: Ints) -> None:
        """The plain leave-one-out figures of the first selection, and the others as a front."""
        figures = [self._figures(*selection) for selection in selections]
        costs = np.array([(each["rows"] * each["columns"], -each["accuracy"]) for each in figures])
        self.details["fitness"] = float(-self.alpha * costs[0, 1] + (1 - self.alpha) * (1 - costs[0, 0]))
        if self.table.y.regression:
            for each in figures:
                each["rmse"] = self.spread * max(0.0, 1 - each.pop("accuracy")) ** 0.5
        self.details["chosen"] = figures[0]
        if len(selections) > 1:
            front = undominated(costs[1:]) + 1
            self.details["front"] = [figures[i] for i in front]
            genes = (columns if rows is None else rows for rows, columns in (selections[i] for i in front))
            self.details["front_indices"] = [positions[each > 0] for each in genes]

    def _figures(self, rows: Ints | None, columns: Ints) -> dict[str, float]:
        points, y = self.table.points, self.table.y
        if rows is None:
            some = subsample(len(points), 20_000)
            points, y, rows = points[some], y.rows(some), np.full(len(some), self.voting.levels, np.uint8)
        if self.options.axis != "rows":
            points = weighted(points, self.dense.source, columns)
        accuracy = leave_one_out(points, y, rows, self.voting)
        return {
            "rows": float(np.mean(rows > 0)),
            "columns": float(np.mean(columns > 0)),
            "accuracy": accuracy,
        }
