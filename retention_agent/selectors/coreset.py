"""Keep the rows that are learnable and not yet learnt."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from retention_agent.errors import UsageError
from retention_agent.features.boosting import Boosted, Growth, boost
from retention_agent.features.matrix import Floats, Labels, Matrix
from retention_agent.policy.units import Fraction
from retention_agent.selectors.base import Context, Fit, Scores, Selector


def _fit_of(model: Boosted, x: Matrix, y: Labels) -> Floats:
    guess = model.predict(x)
    return -((guess - y.values) ** 2) if y.regression else guess[np.arange(len(x)), y.values]


def _worth(teacher: Floats, student: Floats, regression: bool) -> Floats:
    return np.maximum(teacher - student, 0) ** (1 if regression else 2)


@dataclass(frozen=True)
class _Scorer:
    teacher: Boosted
    student: Boosted
    floor: float
    quantiles: Floats
    seed: int

    def __call__(self, x: Matrix, y: Labels | None) -> Scores:
        scores = np.zeros(len(x))
        if y is not None:
            known = y.known
            x, y = x.rows(known), y.rows(known)
            worth = _worth(_fit_of(self.teacher, x, y), _fit_of(self.student, x, y), y.regression)
            wait = np.random.default_rng(self.seed).exponential(size=len(x)) / (worth + self.floor)
            scores[known] = np.interp(wait, self.quantiles, np.linspace(0, 1, len(self.quantiles)))
        return Scores(scores)


class Coreset(Selector):
    """Keeps the rows that a model can learn from and has not yet learnt; skips noise and repeats."""

    selector: Literal["coreset"] = "coreset"
    axis: Literal["rows"] = "rows"
    fraction: Fraction | None = "max"

    def needs_target(self) -> bool:
        return True

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        if y is None or not y.known.any():
            raise UsageError("coreset needs rows with a label: set `target` to a column that has values")
        rng, known = np.random.default_rng(context.seed), y.known
        kept = np.zeros(len(x), bool) if context.staying is None else context.staying.copy()
        scores = np.zeros(len(x))
        x, y, kept = x.rows(known), y.rows(known), kept[known]
        n, growth = len(x), Growth(rounds=200, rate=0.2, patience=10)
        fold, teacher = rng.permutation(n) % 3, np.zeros(n)
        for k in range(3):
            stop = np.flatnonzero(fold == k)[:5000]
            model = boost(
                x.rows(fold != k), y.rows(fold != k), stop=(x.rows(stop), y.rows(stop)), growth=growth
            )
            teacher[fold == k] = _fit_of(model, x.rows(fold == k), y.rows(fold == k))
        place, worth = np.where(kept, -1, n), np.ones(n)
        stop = rng.permutation(n)[:3000]
        student, witness = model, (model, worth)
        while not kept.all():
            count = n if kept.sum() > 0.3 * n else max(40, n // 200, int(0.4 * kept.sum()))
            wait = rng.exponential(size=n) / (worth + 0.02 * worth.mean() + 1e-12)
            drawn = np.argsort(np.where(kept, np.inf, wait))[: min(count, n - kept.sum())]
            place[drawn], kept[drawn] = kept.sum() + np.arange(len(drawn)), True
            if not kept.all():
                student = boost(x.rows(kept), y.rows(kept), stop=(x.rows(stop), y.rows(stop)), growth=growth)
                worth = _worth(teacher, _fit_of(student, x, y), y.regression)
                witness = (student, worth) if kept.mean() < 0.05 or witness[0] is model else witness
        free = place >= 0
        scores[np.flatnonzero(known)[free]] = (place[free].argsort().argsort() + 0.5) / max(free.sum(), 1)
        floor = 0.02 * float(witness[1].mean()) + 1e-12
        quantiles = np.quantile(rng.exponential(size=n) / (witness[1] + floor), np.linspace(0, 1, 1001))
        return Fit(rows=Scores(scores), scorer=_Scorer(model, witness[0], floor, quantiles, context.seed))


SELECTOR = Coreset
