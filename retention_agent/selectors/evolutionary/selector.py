"""Selects rows and columns with a genetic algorithm."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from retention_agent.features.dense import Dense
from retention_agent.features.matrix import Floats, Ints, Labels, Mask, Matrix, labelled_rows, subsample
from retention_agent.policy.units import Share
from retention_agent.selectors.base import Context, Fit, Scores, Selector
from retention_agent.selectors.evolutionary.blocks import evolve_rows
from retention_agent.selectors.evolutionary.columns import ColumnGenome, weight_coordinates
from retention_agent.selectors.evolutionary.fitness import DEFAULT_DEPTH, KnnFitness, leave_one_out_accuracy
from retention_agent.selectors.evolutionary.out_of_sample import NearestRowScorer
from retention_agent.selectors.evolutionary.rows import RowBlock
from retention_agent.selectors.evolutionary.search import GeneticAlgorithm, front_members, pareto_front
from retention_agent.selectors.helpers.abstain import abstain
from retention_agent.selectors.registry import selector_class

_WEIGHT_LEVELS = 4
_PILOT_ROWS = 3000


class Evolutionary(Selector):
    """Searches with a genetic algorithm for the fewest rows, or columns, that keep k-NN accurate.

    Fitness is alpha x accuracy + (1 - alpha) x compression, where compression is 1 - the share of rows
    kept x the share of columns kept. For a numeric target, R² stands for accuracy.
    """

    supervised: ClassVar[bool] = True

    selector: Literal["evolutionary"] = "evolutionary"
    k: Annotated[int, Field(ge=1, le=25)] = 3
    """The number of neighbours that vote."""
    alpha: Annotated[Share, Field(gt=0, lt=1)] | None = None
    """The weight of accuracy against compression. Default: 0.66, and 0.95 for columns alone."""
    genes: Literal["binary", "weighted"] = "binary"
    """`binary` keeps or forgets. `weighted` gives each row's vote, and each column's share of the
    distance, a weight from 0 to 1 in quarters, and forgets what weighs 0."""
    objective: Literal["weighted", "pareto"] = "weighted"
    """`weighted` maximises the fitness. `pareto` runs NSGA-II (Deb et al. 2002) on size and accuracy (or
    RMSE), reports the front, and picks from it by `alpha`."""
    start_from: tuple[Literal["enn", "drop3"], ...] = ()
    """Selectors whose kept rows join the first generation."""
    population: Annotated[int, Field(ge=2, le=1000)] | None = None
    """The size of a generation. Default: 4, and 10 for `pareto`. It can be small, as each child is
    improved gene by gene."""
    generations: Annotated[int, Field(ge=0)] | None = None
    """The number of generations. Default: 4 on small tables, falling to 1 on large ones."""
    depth: Annotated[int, Field(ge=2, le=1000)] = DEFAULT_DEPTH
    """How many neighbours of each row are cached for each of the k votes. Less is faster, but about one
    row in this many is then the least that can be kept."""
    smooth: bool = True
    """Keep the search from fitting noise, by smoothing the labels and rewarding clear majorities.
    With `false` it maximises plain leave-one-out accuracy, and does worse on new rows."""

    @model_validator(mode="after")
    def _check_start_from(self) -> Self:
        if self.start_from and self.axis == "columns":
            raise ValueError("`start_from` selects rows: remove it, or set `axis` to rows or both")
        return self

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        y = self.labelled(y)
        known = y.known
        if known.sum() < 2 or not x.features:
            return abstain(x, self.axis)
        labelled, labels = labelled_rows(x, y)
        staying = context.staying_mask(len(x))[known]
        dense = Dense.fit(labelled, context.scale)
        spread = (float(labels.values.std()) or 1.0) if y.regression else 1.0
        standardised = Labels((labels.values - labels.values.mean()) / spread) if y.regression else labels
        knn = KnnFitness(self.k, _WEIGHT_LEVELS if self.genes == "weighted" else 1, self.smooth, self.depth)
        table = RowBlock(dense.transform(labelled), standardised, staying)
        run = _EvolutionRun(self, dense, table, knn, context, spread)
        column_genes: Ints = np.ones(len(x.features), np.uint8)
        columns = None
        if self.axis != "rows":
            column_genes, columns = run.evolve_columns(x.forgettable)
        if self.axis == "columns":
            return Fit(columns=columns, details=run.details)
        context = replace(context, staying=staying)
        seeds = [self._kept_by(name, labelled, labels, context) for name in self.start_from]
        scores, weights = np.full(len(x), np.nan), np.ones(len(x))
        scores[known], weights[known], scorer = run.evolve_rows(column_genes, seeds, np.flatnonzero(known))
        return Fit(Scores(scores, scores > 0), columns, scorer, weights, run.details)

    def _kept_by(self, name: str, x: Matrix, y: Labels, context: Context) -> Mask:
        """The rows that the named selector keeps by its own rule."""
        rows = selector_class(name).model_validate({"selector": name, "k": self.k}).fit(x, y, context).rows
        assert rows is not None and rows.rejected is not None
        return ~rows.rejected


@dataclass
class _EvolutionRun:
    """One fit, which evolves the columns, then the rows, and collects the details to report."""

    options: Evolutionary
    dense: Dense
    table: RowBlock
    knn: KnnFitness
    context: Context
    spread: float
    """The target's standard deviation, in regression."""
    details: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng(self.context.seed)
        self.alpha = self.options.alpha or (0.95 if self.options.axis == "columns" else 0.66)

    def evolve_columns(self, mutable: Mask) -> tuple[Ints, Scores]:
        """Return the best column genes, and the columns' scores."""
        columns_only = self.options.axis == "columns"
        pareto = columns_only and self.options.objective == "pareto"
        algorithm = self._algorithm(1.0 if columns_only else self._pilot_share(), 60 // len(mutable), pareto)
        genome = ColumnGenome(self.table.points, self.dense.source, self.table.y, mutable, self.knn, self.rng)
        members = algorithm.run(genome, [np.full(len(mutable), self.knn.levels, np.uint8)], self.rng)
        best = algorithm.fittest(members)
        self.details["column_weights"] = best.genes / self.knn.levels
        if columns_only:
            front = [point.genes for point in front_members(members)] if pareto else []
            self._record_details([(None, genes) for genes in (best.genes, *front)], np.arange(len(mutable)))
        return best.genes, Scores(genome.scores(best), best.genes == 0)

    def evolve_rows(
        self, column_genes: Ints, seeds: list[Mask], positions: Ints
    ) -> tuple[Floats, Floats, NearestRowScorer]:
        """Return the labelled rows' scores and weights, and the scorer for unseen rows.

        `positions` are those rows' places among all rows.
        """
        table, source = self.table, self.dense.source
        if self.options.axis == "both":
            table = replace(table, points=weight_coordinates(table.points, source, column_genes))
        pareto = self.options.objective == "pareto"
        algorithm = self._algorithm(float(np.mean(column_genes > 0)), 6000 // len(positions), pareto)
        evolved = evolve_rows(table, seeds, self.knn, algorithm, self.context.memory, self.rng)
        self._record_details([(genes, column_genes) for genes in (evolved.genes, *evolved.front)], positions)
        # Rows that had to stay say nothing about whether rows like them should.
        eligible = ~table.staying if table.staying.any() else slice(None)
        scorer = NearestRowScorer.fit(
            self.dense, column_genes, table.points[eligible], table.y.rows(eligible), evolved.scores[eligible]
        )
        return evolved.scores, evolved.genes / self.knn.levels, scorer

    def _algorithm(self, other_share: float, budget: int, pareto: bool) -> GeneticAlgorithm:
        """Set up the algorithm for one axis, given the share that is kept of the other.

        Compression is a product, so the less of one axis is kept, the lower the penalty on the other.
        """
        options = self.options
        generations = int(np.clip(budget, 1, 4)) if options.generations is None else options.generations
        penalty = (1 - self.alpha) / self.alpha * other_share
        return GeneticAlgorithm(options.population or (10 if pareto else 4), generations, penalty, pareto)

    def _pilot_share(self) -> float:
        """Estimate the share of the rows that will be kept, by a short run on a sample."""
        rows = subsample(len(self.table.points), _PILOT_ROWS, self.context.seed)
        pilot = RowBlock(self.table.points[rows], self.table.y.rows(rows), self.table.staying[rows])
        algorithm = replace(self._algorithm(1.0, 0, False), population=1, generations=0)
        genes = evolve_rows(pilot, [], self.knn, algorithm, self.context.memory, self.rng).genes
        return max(0.01, float(np.mean(genes > 0)))

    def _record_details(self, selections: list[tuple[Ints | None, Ints]], positions: Ints) -> None:
        """Evaluate (row genes, column genes) pairs. Record the first as chosen, the rest as a front."""
        results = [self._evaluate(*selection) for selection in selections]
        costs = np.array([(result["rows"] * result["columns"], -result["accuracy"]) for result in results])
        self.details["fitness"] = float(-self.alpha * costs[0, 1] + (1 - self.alpha) * (1 - costs[0, 0]))
        if self.table.y.regression:
            for result in results:
                result["rmse"] = self.spread * max(0.0, 1 - result.pop("accuracy")) ** 0.5
        self.details["chosen"] = results[0]
        if len(selections) > 1:
            front = pareto_front(costs[1:]) + 1
            self.details["front"] = [results[i] for i in front]
            genes = (columns if rows is None else rows for rows, columns in (selections[i] for i in front))
            self.details["front_indices"] = [positions[weights > 0] for weights in genes]

    def _evaluate(self, rows: Ints | None, columns: Ints) -> dict[str, float]:
        """A selection's shares of rows and columns, and its leave-one-out accuracy. None is all rows."""
        points, y = self.table.points, self.table.y
        if rows is None:
            sample = subsample(len(points), 20_000)
            points, y, rows = points[sample], y.rows(sample), np.full(len(sample), self.knn.levels, np.uint8)
        if self.options.axis != "rows":
            points = weight_coordinates(points, self.dense.source, columns)
        accuracy = leave_one_out_accuracy(points, y, rows, self.knn)
        return {
            "rows": float(np.mean(rows > 0)),
            "columns": float(np.mean(columns > 0)),
            "accuracy": accuracy,
        }
