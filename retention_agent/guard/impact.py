"""The figures that a report shows. What is only reported gets a bounded share of the time."""

import numpy as np

from retention_agent.features.matrix import Floats, Mask, subsample
from retention_agent.guard.budget import BudgetCheck, LossBudget
from retention_agent.guard.evaluator import Evaluator, TrainingSubset
from retention_agent.guard.metrics import Truth, block_sums, class_f1, confusion, log_losses, score
from retention_agent.guard.pipeline import remembered
from retention_agent.guard.search import Search
from retention_agent.ledger.impact import ClassScore, CurvePoint, Impact, ModelScore

_OTHER_MODELS = ("gbm", "logistic", "knn")
_CURVE = (0.05, 0.2, 0.5, 0.02, 0.1)
_EXTRA_ROWS, _EXTRA_VALUES, _EXTRA_TESTS = 50_000, 1_500_000, 5000
_MAX_CONFUSED_CLASSES = 100


def describe(budget: LossBudget, found: Search, left: Mask) -> Impact:
    """`left` is the sample's rows that stay hot."""
    exam, chosen, guard = budget.exam, found.chosen, budget.guard
    model = max(exam.models, key=lambda name: chosen.bounds[name])
    before, after = budget.baselines[model].before, exam.guess(model, chosen.kept)
    guarded = [
        _model_score(exam, exam.truth, name, base.before, exam.guess(name, chosen.kept), chosen.bounds[name])
        for name, base in budget.baselines.items()
    ]
    tables = [
        tuple(map(tuple, confusion(exam.truth, guess).tolist()))
        if 0 < exam.y.classes <= _MAX_CONFUSED_CLASSES
        else ()
        for guess in (before, after)
    ]
    return Impact(
        metric=exam.metric,
        model=model,
        before=exam.score(before),
        after=chosen.scores[model],
        loss_bound=chosen.bounds[model],
        kind="certified" if exam.layout.certified else "estimate",
        random=_random(exam, model, chosen.kept),
        task="regression" if exam.y.regression else "classification",
        max_loss=guard.max_loss,
        confidence=guard.confidence,
        reserve_rows=len(np.unique(exam.test)),
        sampled=exam.problem.sample.share < 1,
        unlabelled=exam.problem.count(left & ~exam.y.known) / max(exam.problem.count(), 1),
        curve=_curve(budget, found, model),
        models=(*guarded, *_other_models(exam, chosen.kept)),
        classes=() if exam.y.regression else _classes(exam, before, after, left),
        confusion_before=tables[0],
        confusion_after=tables[1],
    )


def _random(exam: Evaluator, model: str, kept: TrainingSubset) -> float:
    return exam.score(exam.guess(model, exam.at_random(kept)))


def _rows_kept(exam: Evaluator, kept: TrainingSubset) -> float:
    return float(sum(rows.sum() for rows in kept.rows) / sum(rows.sum() for rows in exam.everything.rows))


def _curve(budget: LossBudget, found: Search, model: str) -> tuple[CurvePoint, ...]:
    exam, chosen = budget.exam, found.chosen
    whole = exam.score(exam.guess(model, exam.everything))
    affordable = _EXTRA_ROWS / sum(rows.sum() for rows in exam.everything.rows)
    # After the first run every fit includes all the earlier survivors, and the points lie close together.
    count = 0 if exam.problem.forgotten else 4 if exam.layout.certified else 2
    verdicts = {
        verdict.kept.key: verdict for verdict in (*found.tried, *_further(budget, found, count, affordable))
    }
    verdicts.pop(exam.everything.key, None)
    ordered = sorted(verdicts.values(), key=lambda verdict: -_rows_kept(exam, verdict.kept))
    cheap = [verdict for verdict in ordered if _rows_kept(exam, verdict.kept) <= affordable]
    spaced = np.linspace(len(cheap) - 1, 0, min(count, len(cheap))).round()
    compared = {chosen.kept.key, *(cheap[int(position)].kept.key for position in spaced)}
    points = [
        CurvePoint(
            _rows_kept(exam, verdict.kept),
            verdict.scores[model],
            _random(exam, model, verdict.kept) if verdict.kept.key in compared else None,
            verdict.bounds[model],
            columns=float(verdict.kept.columns[0].sum() / max(exam.everything.columns[0].sum(), 1)),
        )
        for verdict in ordered
    ]
    return CurvePoint(1.0, whole, whole, 0.0), *points


def _further(budget: LossBudget, found: Search, count: int, affordable: float) -> list[BudgetCheck]:
    """Other sizes of the last step, away from those that the search tried. They decide nothing."""
    exam, problem = budget.exam, budget.exam.problem
    idle = len(found.tried) == 1 and found.chosen.kept.key == exam.after_rules.key
    if idle or not count or not problem.steps:
        return []
    position, step = list(problem.steps.items())[-1]
    if step.axis == "columns" and remembered(problem, step) is not None:
        return []
    done = [1 - verdict.fractions[position] for verdict in found.tried if position in verdict.fractions]
    shares = [share for share in _CURVE if all(abs(np.log(share / other)) > 0.5 for other in done)]
    sizes = {share: {**found.chosen.fractions, position: 1 - share} for share in shares}
    cheap = [
        fractions for fractions in sizes.values() if _rows_kept(exam, exam.after(fractions)) <= affordable
    ]
    return [budget.examine(fractions) for fractions in cheap[: count // 2 if done else count]]


def _other_models(exam: Evaluator, kept: TrainingSubset) -> list[ModelScore]:
    """On large data both fits use the same random part of the sample, which tends to overstate the loss."""
    if kept.key == exam.everything.key:
        return []
    most = min(_EXTRA_ROWS, _EXTRA_VALUES / max(len(exam.problem.names) + exam.y.classes, 1))
    share = most / exam.everything.rows[0].sum()
    tested = np.zeros(len(exam.problem.x), bool)
    tested[exam.test[subsample(len(exam.test), _EXTRA_TESTS)]] = True
    truth, scores = exam.truth.rows(tested[exam.test]), []
    for model in _OTHER_MODELS:
        if model not in exam.models:
            before, after = (exam.guess(model, rows.part(share), tested) for rows in (exam.everything, kept))
            scores.append(_model_score(exam, truth, model, before, after, None))
    return scores


def _model_score(
    exam: Evaluator, truth: Truth, model: str, before: Floats, after: Floats, bound: float | None
) -> ModelScore:
    scores = [score(exam.metric, truth, guess) for guess in (before, after)]
    losses = [
        None if truth.y.regression else truth.mean_and_error(log_losses(truth.y, guess))[0]
        for guess in (before, after)
    ]
    return ModelScore(model, bound is not None, scores[0], scores[1], bound, losses[0], losses[1])


def _classes(exam: Evaluator, before: Floats, after: Floats, left: Mask) -> tuple[ClassScore, ...]:
    problem, y = exam.problem, exam.y
    assert problem.target is not None
    counts = [np.bincount(y.values[r], problem.stands_for[r], y.classes) for r in (y.known, y.known & left)]
    shares = [(count / max(count.sum(), 1)).tolist() for count in counts]
    f1 = [
        class_f1(block_sums("f1_macro", exam.truth, guess).sum(axis=1)).tolist() for guess in (before, after)
    ]
    tested = np.bincount(exam.truth.y.values, minlength=y.classes) > 0
    return tuple(
        ClassScore(name, shares[0][i], shares[1][i], *((f1[0][i], f1[1][i]) if tested[i] else (None, None)))
        for i, name in enumerate(problem.class_names)
    )
