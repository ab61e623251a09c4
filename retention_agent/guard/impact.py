"""Measures the accuracy figures that a report shows. They decide nothing, so their cost is bounded."""

from dataclasses import replace
from itertools import islice

import numpy as np

from retention_agent.features.matrix import Floats, Mask, subsample
from retention_agent.guard.budget import LossBudget, Outcome
from retention_agent.guard.evaluator import Evaluator, TrainingSubset
from retention_agent.guard.metrics import (
    HeldOutLabels,
    block_sums,
    class_f1,
    confusion_matrix,
    log_losses,
    metric_score,
)
from retention_agent.guard.search import SearchResult
from retention_agent.ledger.impact import ClassScore, CurvePoint, GuardedScore, Impact, ModelScore

_OTHER_MODELS = ("gbm", "logistic", "knn")
_CURVE_SHARES = (0.05, 0.2, 0.5, 0.02, 0.1)
_MAX_TRAINING_ROWS, _MAX_TRAINING_VALUES, _MAX_TEST_ROWS = 50_000, 1_500_000, 5000
_MAX_CONFUSION_CLASSES = 100


def measure_impact(
    budgets: list[LossBudget], search: SearchResult, staying: Mask, unread: tuple[str, ...]
) -> Impact:
    """The figures for the chosen candidate, which leaves the `staying` rows of the sample hot."""
    targets = tuple(
        replace(_target_impact(budget, search, position, staying), unread=unread)
        for position, budget in enumerate(budgets)
    )
    return replace(max(targets, key=lambda one: one.loss_bound / max(one.max_loss, 1e-9)), targets=targets)


def _target_impact(budget: LossBudget, search: SearchResult, position: int, staying: Mask) -> Impact:
    evaluator, data, outcome = budget.evaluator, budget.evaluator.data, search.chosen.outcomes[position]
    labels, y, metric = evaluator.test_labels, evaluator.y, evaluator.metrics[0]
    bounds: dict[str, float] = {}
    for (name, _), bound in outcome.bounds.items():
        bounds[name] = max(bound, bounds.get(name, 0.0))
    model = max(bounds, key=lambda name: bounds[name])
    before, after = budget.baselines[model].original, evaluator.predict(model, outcome.subset)
    guarded = [
        _model_score(
            evaluator, labels, name, base.original, evaluator.predict(name, outcome.subset), bounds.get(name)
        )
        for name, base in budget.baselines.items()
    ]
    confusion_before, confusion_after = (
        tuple(map(tuple, confusion_matrix(labels, predicted).tolist()))
        if 0 < y.classes <= _MAX_CONFUSION_CLASSES
        else ()
        for predicted in (before, after)
    )
    share_shift, validation_shift = (
        (one.size for one in search.chosen.shifts[position]) if search.chosen.shifts else (None, None)
    )
    return Impact(
        metric=metric,
        model=model,
        before=evaluator.score(before),
        after=outcome.scores[model, metric],
        loss_bound=outcome.bound,
        kind="estimate"
        if not evaluator.splits.certifiable
        else "extrapolated"
        if outcome.extrapolated
        else "certified",
        random=_random_score(evaluator, model, outcome),
        task="regression" if y.regression else "classification",
        max_loss=budget.max_loss,
        confidence=budget.guard.confidence,
        reserve_rows=len(np.unique(evaluator.test_rows)),
        sampled=data.sample.share < 1,
        unlabelled=0.0
        if evaluator.pipeline.is_fair_sample
        else data.count(staying & ~y.known) / max(data.count(), 1),
        curve=_learning_curve(budget, search, position, model),
        models=(*guarded, *_unguarded_models(evaluator, outcome.subset)),
        classes=() if y.regression else _class_scores(evaluator, before, after, staying),
        confusion_before=confusion_before,
        confusion_after=confusion_after,
        target=budget.target.column,
        checks=tuple(
            GuardedScore(
                name,
                each,
                evaluator.score(budget.baselines[name].original, each),
                outcome.scores[name, each],
                bound,
            )
            for (name, each), bound in outcome.bounds.items()
        ),
        fair_sample=evaluator.pipeline.is_fair_sample,
        share_shift=share_shift,
        validation_shift=validation_shift,
    )


def _random_score(evaluator: Evaluator, model: str, outcome: Outcome) -> float:
    """The score of a random sample of the same size, less what was extrapolated for the outcome's own."""
    own, random = (
        evaluator.predict(model, one) for one in (outcome.subset, evaluator.random_like(outcome.subset))
    )
    return evaluator.score(random) - (evaluator.score(own) - outcome.scores[model, evaluator.metrics[0]])


def _learning_curve(
    budget: LossBudget, search: SearchResult, position: int, model: str
) -> tuple[CurvePoint, ...]:
    """The score by the share of rows kept, with that of a random sample at a few of the points."""
    evaluator, everything = budget.evaluator, budget.evaluator.everything
    scaled = evaluator.pipeline.scales_to_source

    def size(outcome: Outcome) -> tuple[float, float]:
        rows = outcome.kept * evaluator.after_rules.row_count if scaled else outcome.subset.row_count
        return rows / everything.row_count, float(outcome.subset.columns[0].sum() + 1) / (
            everything.columns[0].sum() + 1
        )

    # After the first run every fit includes all the earlier survivors, and the points lie close together.
    count = 0 if budget.rows_forgotten or scaled else 4 if evaluator.splits.certifiable else 2
    tested = (candidate.outcomes[position] for candidate in search.tested)
    # A fair sample's curve is close to a random sample's, and each point costs a draw.
    count = min(count, 2) if evaluator.pipeline.is_fair_sample else count
    by_size = {size(one): one for one in (*tested, *_extra_outcomes(budget, search, count))}
    by_size.pop((1.0, 1.0), None)
    sizes = sorted(by_size, reverse=True)
    cheap = [one for one in sizes if by_size[one].subset.row_count <= _MAX_TRAINING_ROWS]
    spaced = np.linspace(len(cheap) - 1, 0, min(count, len(cheap))).round()
    compared = {size(search.chosen.outcomes[position]), *(cheap[int(at)] for at in spaced)}
    whole = evaluator.score(evaluator.predict(model, everything))
    points = [
        CurvePoint(
            one[0],
            by_size[one].scores[model, evaluator.metrics[0]],
            _random_score(evaluator, model, by_size[one]) if one in compared else None,
            by_size[one].bound,
            columns=float(by_size[one].subset.columns[0].sum() / everything.columns[0].sum())
            if one[1] < 1
            else 1.0,
        )
        for one in sizes
    ]
    return CurvePoint(1.0, whole, whole, 0.0), *points


def _extra_outcomes(budget: LossBudget, search: SearchResult, count: int) -> list[Outcome]:
    """Up to `count` other fractions of the last step, away from those that the search tested."""
    evaluator, steps = budget.evaluator, budget.evaluator.data.steps
    idle = len(search.tested) == 1 and not search.chosen.takes
    if idle or not count or not steps or evaluator.pipeline.is_settled(steps[position := max(steps)]):
        return []
    tested = [1 - one.fractions[position] for one in search.tested if position in one.fractions]
    shares = [share for share in _CURVE_SHARES if all(abs(np.log(share / other)) > 0.5 for other in tested)]
    options = ({**search.chosen.fractions, position: 1 - share} for share in shares)
    cheap = (one for one in options if evaluator.subset_after(one).row_count <= _MAX_TRAINING_ROWS)
    return [budget.test(fractions) for fractions in islice(cheap, count // 2 if tested else count)]


def _unguarded_models(evaluator: Evaluator, subset: TrainingSubset) -> list[ModelScore]:
    """Scores of other common models. On large data they use part of the sample, which overstates the loss."""
    data, everything, test_rows = evaluator.data, evaluator.everything, evaluator.test_rows
    if subset == everything:
        return []
    max_rows = min(
        _MAX_TRAINING_ROWS, _MAX_TRAINING_VALUES / max(len(data.feature_names) + evaluator.y.classes, 1)
    )
    share = max_rows / everything.rows[0].sum()
    tested = np.zeros(len(data.x), bool)
    tested[test_rows[subsample(len(test_rows), _MAX_TEST_ROWS)]] = True
    labels, scores = evaluator.test_labels.rows(tested[test_rows]), []
    for model in (model for model in _OTHER_MODELS if model not in evaluator.models):
        before, after = (
            evaluator.predict(model, rows.random_part(share), tested) for rows in (everything, subset)
        )
        scores.append(_model_score(evaluator, labels, model, before, after, None))
    return scores


def _model_score(
    evaluator: Evaluator,
    labels: HeldOutLabels,
    model: str,
    before: Floats,
    after: Floats,
    bound: float | None,
) -> ModelScore:
    scores = [metric_score(evaluator.metrics[0], labels, predicted) for predicted in (before, after)]
    losses = [
        None if labels.y.regression else labels.mean_and_error(log_losses(labels.y, predicted))[0]
        for predicted in (before, after)
    ]
    return ModelScore(model, bound is not None, scores[0], scores[1], bound, losses[0], losses[1])


def _class_scores(
    evaluator: Evaluator, before: Floats, after: Floats, staying: Mask
) -> tuple[ClassScore, ...]:
    data, y, labels = evaluator.data, evaluator.y, evaluator.test_labels
    counts = [np.bincount(y.values[r], data.row_weights[r], y.classes) for r in (y.known, y.known & staying)]
    shares = [(count / max(count.sum(), 1)).tolist() for count in counts]
    f1 = [class_f1(block_sums("f1_macro", labels, each).sum(axis=1)).tolist() for each in (before, after)]
    tested = np.bincount(labels.y.values, minlength=y.classes) > 0
    return tuple(
        ClassScore(name, shares[0][i], shares[1][i], *((f1[0][i], f1[1][i]) if tested[i] else (None, None)))
        for i, name in enumerate(data.class_names)
    )
