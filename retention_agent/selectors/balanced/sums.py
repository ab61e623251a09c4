"""Chooses the sums that a balanced sample matches.

They are the columns' averages and histograms, the gradient of a linear model, and the residuals of a
teacher model in the leaves of student models, which are trees as a reader would grow them on a sample.

Balanced residuals have a price. If they cancel over the whole sample, those of a reader's validation rows
oppose those of their training rows, and their validation looks worse than the truth. That gap is about a
quarter of a student's overfit, so only as many rows' residuals are balanced as keeps it small.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from retention_agent.features.boosting import BoostedModel, BoostingParams, fit_boosted_model
from retention_agent.features.linear_model import Design, DesignEncoder, LinearModel, fit_linear_model
from retention_agent.features.matrix import Floats, Ints, Labels, Matrix, labelled_rows, subsample
from retention_agent.selectors.balanced.partition import Terms
from retention_agent.selectors.base import Context

_TEACHER = BoostingParams(rounds=60, leaves=31, learning_rate=0.15, column_share=0.7)
_SMALL_STUDENT = BoostingParams(rounds=100, leaves=31, column_share=0.7)
_LARGE_STUDENT = BoostingParams(rounds=150, leaves=63, column_share=0.7)
_MAX_TEACHER_LABELS, _MAX_LINEAR_LABELS = 300_000, 600_000
"""The most rows x outputs that each is fitted on."""
_MIN_LABELS, _MAX_STUDENT_ROWS = 100, 40_000
_TREES, _PASSES = 300, 4
_SAMPLED_TREES, _SAMPLED_PASSES = 48, 2
"""For a source that does not fit in memory, where the time counts more and each sum has more rows."""
_MAX_BATCH_ROWS = 100_000
_MAX_VALIDATION_GAP, _GAP_PER_OVERFIT = 0.012, 0.25
_ROWS_PER_COEFFICIENT = 5
_BINS, _MAX_BINNED_COLUMNS, _MAX_WHITENED_COLUMNS = 8, 32, 512
_TREE_WEIGHT, _HISTOGRAM_WEIGHT, _STRATUM_WEIGHT = 2.0, 0.2, 2.0
_MAX_INDICATOR_MASS = 1500
"""The most that the squared weights of the indicators' sums add up to, so that they leave room for others."""


@dataclass(frozen=True)
class SumsModel:
    """The fitted models that define the sums. Without enough labels, there are only the columns' own."""

    encoder: DesignEncoder
    passes: int
    batch_rows: int
    linear: LinearModel | None = None
    teacher: BoostedModel | None = None
    students: tuple[BoostedModel, ...] = ()
    overfit: float = 0.0
    """How much better a student scores on its own rows than on others."""
    student_share: float = 0.1
    fitted_rows: int = 0

    @classmethod
    def fit(cls, x: Matrix, y: Labels | None, context: Context, large: bool) -> SumsModel:
        """The students get a tenth of the rows, or half of them if the sample is to be `large`."""
        trees, passes = (_SAMPLED_TREES, _SAMPLED_PASSES) if context.sampled else (_TREES, _PASSES)
        outputs = y.classes if y is not None and y.classes > 2 else 1
        row_bytes = 4 * trees + 60 * len(x.features) + 80 * outputs + 200
        if (extra := x.extras.sparse) is not None:
            row_bytes += 50 * extra.values.nnz // max(extra.values.shape[0], 1)
        model = cls(
            DesignEncoder.fit(x), passes, int(np.clip(context.memory // row_bytes, 1000, _MAX_BATCH_ROWS))
        )
        if y is None or y.known.sum() < _MIN_LABELS or y.classes == 1:
            return model
        x, y = labelled_rows(x, y)
        rng = np.random.default_rng(context.seed)

        def some(count: int) -> tuple[Matrix, Labels]:
            rows = subsample(len(x), count, int(rng.integers(2**31)))
            return x.rows(rows), y.rows(rows)

        linear = fit_linear_model(*some(_MAX_LINEAR_LABELS // outputs), iterations=60)
        model = replace(model, encoder=linear.encoder, linear=linear, fitted_rows=len(x))
        if not x.features:
            return model
        teacher = fit_boosted_model(
            *some(_MAX_TEACHER_LABELS // max(outputs, 3)), seed=context.seed, params=_TEACHER
        )
        params, one_in = (_LARGE_STUDENT, 2) if large else (_SMALL_STUDENT, 10)
        params = replace(params, rounds=int(np.clip(trees // outputs, 1, params.rounds)))
        size = int(np.clip(len(x) // one_in, _MIN_LABELS, _MAX_STUDENT_ROWS // (1 if large else 2)))
        examples = [some(size) for _ in range(max(1, trees // (params.rounds * outputs)))]
        students = tuple(fit_boosted_model(*rows, seed=context.seed, params=params) for rows in examples)
        overfit = _score(students[0], *examples[0]) - _score(students[0], *some(_MAX_STUDENT_ROWS // 2))
        overfit *= 2 if large else 1  # half of the rows in the second score are the student's own
        # With many classes a student gets fewer rounds than a reader's model, and overfits less.
        overfit *= np.sqrt(max(1, _SMALL_STUDENT.rounds * outputs / _TREES))
        return replace(
            model, teacher=teacher, students=students, overfit=overfit, student_share=size / len(x)
        )

    def terms(
        self, x: Matrix, y: Labels | None, share: float, rng: np.random.Generator
    ) -> tuple[Terms, Ints]:
        """A batch's terms, and its rows in an order that keeps files, classes and similar rows together."""
        design, ones = self.encoder.transform(x), np.ones((len(x), 1), np.float32)
        strata = np.zeros(len(x), int) if y is None else y.binned(16).values + 1
        position, outputs, cells = _whitened(design)[:, -1], [], []
        linear_curvatures = ones[:, :0]
        if y is not None and self.teacher is not None:
            position, residuals, curvatures = _teacher_residuals(self.teacher, x, y)
            outputs.append(_of_some_rows(residuals, self._tree_strength(share), rng))
            leaves = np.hstack([student.leaves(x, _LARGE_STUDENT.rounds) for student in self.students])
            weight = _TREE_WEIGHT * np.sqrt(residuals.shape[1] / max(leaves.shape[1], 1))
            for tree, leaf in enumerate(np.ascontiguousarray(leaves.T)):
                output = tree % residuals.shape[1]
                cells.append((leaf, output, weight / np.sqrt(1 + np.bincount(leaf, curvatures[:, output]))))
        if y is not None and self.linear is not None:
            _, residuals, linear_curvatures = self.linear.derivatives(design.times(self.linear.weights), y)
            if y.regression:
                residuals = residuals / (residuals.std() or 1)
            coefficients = design.dense.shape[1] * residuals.shape[1]
            outputs.append(
                _of_some_rows(
                    residuals, share * self.fitted_rows / (_ROWS_PER_COEFFICIENT * coefficients), rng
                )
            )
        all_outputs = np.hstack([*outputs, ones]).astype(np.float32)

        others = (labels.binned(_BINS).values + 1 for labels in x.extras.other_targets)
        counted = [(cell, _STRATUM_WEIGHT) for cell in (strata, _quantile_bins(position), *others)]
        counted += [
            (_quantile_bins(column), _HISTOGRAM_WEIGHT)
            for column in design.dense.T[1 : 1 + _MAX_BINNED_COLUMNS]
        ]
        cells += [
            (cell, all_outputs.shape[1] - 1, weight / np.sqrt(1 + np.bincount(cell)))
            for cell, weight in counted
        ]
        inputs, input_scales = _inputs(design, np.hstack([linear_curvatures, ones]))
        terms = Terms(
            all_outputs,
            np.ascontiguousarray(np.array([cell for cell, _, _ in cells], np.uint16).T),
            np.cumsum([0, *(len(scales) for _, _, scales in cells)]),
            np.array([output for _, output, _ in cells]),
            np.concatenate([scales for _, _, scales in cells]).astype(np.float32),
            inputs.indptr.astype(np.int64),
            inputs.indices.astype(np.int32),
            inputs.data,
            input_scales,
        )
        files = np.zeros(len(x), int) if x.extras.files is None else x.extras.files
        return terms, np.lexsort((rng.random(len(x)), position, strata, files))

    def _tree_strength(self, share: float) -> float:
        """The share of the rows whose residuals can be balanced within `_MAX_VALIDATION_GAP`."""
        gap = _GAP_PER_OVERFIT * self.overfit * (1 - share) * np.sqrt(self.student_share / max(share, 1e-6))
        return _MAX_VALIDATION_GAP / max(gap, 1e-9)


def _score(model: BoostedModel, x: Matrix, y: Labels) -> float:
    """Accuracy, or R²."""
    predicted = model.predict(x)
    if y.regression:
        return 1 - float(np.mean((predicted - y.values) ** 2) / (y.values.var() or 1))
    return float(np.mean(predicted.argmax(axis=1) == y.values))


def _teacher_residuals(teacher: BoostedModel, x: Matrix, y: Labels) -> tuple[Floats, Floats, Floats]:
    """Each row's prediction for its own label, and its residual and curvature for each output."""
    predicted, known = teacher.predict(x), y.known[:, None]
    if y.regression:
        residuals = np.where(known, (y.values - predicted)[:, None], 0)
        return predicted, residuals / (residuals.std() or 1), known.astype(float)
    outputs = slice(1 if y.classes == 2 else 0, None)
    residuals = ((y.values[:, None] == np.arange(y.classes)) - predicted) * known
    curvatures = predicted * (1 - predicted) * known
    return predicted[np.arange(len(x)), y.values], residuals[:, outputs], curvatures[:, outputs]


def _of_some_rows(residuals: Floats, share: float, rng: np.random.Generator) -> Floats:
    """The residuals of a random share of the rows, and 0 for the others."""
    return residuals * (rng.random((len(residuals), 1)) < share)


def _quantile_bins(values: Floats) -> Ints:
    return np.searchsorted(
        np.quantile(values[:: 1 + len(values) // 5000], np.arange(1, _BINS) / _BINS), values
    )


def _whitened(design: Design) -> Floats:
    """The dense inputs on their principal axes, the widest last, each with unit variance."""
    dense = design.dense
    if dense.shape[1] > _MAX_WHITENED_COLUMNS:
        return dense
    variances, axes = np.linalg.eigh(dense.T.astype(float) @ dense / len(dense))
    used = variances > 1e-6
    return dense @ (axes[:, used] / np.sqrt(variances[used])).astype(np.float32)


def _inputs(design: Design, curvatures: Floats) -> tuple[sparse.csr_array, Floats]:
    """The inputs that more than one row has, and the scale of each one's sum for each output."""
    dense = _whitened(design)
    counts = np.bincount(design.indicators.indices, minlength=design.indicators.shape[1])
    inputs = sparse.hstack([sparse.csr_array(dense), design.indicators[:, np.flatnonzero(counts > 1)]], "csr")
    information = inputs.power(2).T @ curvatures
    scales = 1 / np.sqrt(10 + information)
    indicators = slice(dense.shape[1], None)
    mass = (information[indicators] * scales[indicators] ** 2).sum(axis=0)
    # The indicators' counts matter less than their gradients.
    scales[indicators, :-1] *= min(1, np.sqrt(_MAX_INDICATOR_MASS / max(mass[:-1].sum(), 1)))
    scales[indicators, -1] *= min(0.3, np.sqrt(_MAX_INDICATOR_MASS / 50 / max(mass[-1], 1)))
    return inputs, scales.astype(np.float32)
