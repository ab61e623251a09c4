"""Votes of several selectors, or of one over subsets of the rows and columns."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, SerializeAsAny, ValidationError, ValidationInfo, WithJsonSchema, field_validator

from retention_agent.features.matrix import Floats, Ints, Labels, Mask, Matrix, subsample
from retention_agent.policy.units import Share
from retention_agent.selectors.base import Context, Fit, Scorer, Scores, Selector, describe
from retention_agent.selectors.decide import Threshold, decide_columns, decide_rows
from retention_agent.selectors.registry import selector_class

_Members = Annotated[
    tuple[SerializeAsAny[Selector], ...],
    WithJsonSchema({"type": "array", "items": {"type": ["string", "object"]}, "title": "list of steps"}),
]


class Ensemble(Selector):
    """Forgets what most members would. With `fraction`, what they rank worst on average goes first."""

    selector: Literal["ensemble"] = "ensemble"
    axis: Literal["rows", "columns"] = "rows"
    """What to forget. The members take it over."""
    members: _Members = Field(default=(), validate_default=True)
    """Selector names, or steps with their options. Default: `enn` for rows, `lasso` for columns."""
    subsets: Annotated[int, Field(ge=1, le=100)] | None = None
    """How often each member votes. Default: once, on all the data; a lone member on 9 subsets."""
    row_share: Annotated[Share, Field(gt=0)] = 0.7
    """The share of the rows in a subset."""
    column_share: Annotated[Share, Field(gt=0)] = 0.8
    """The share of the columns in a subset, rounded up."""
    quorum: Annotated[Share, Field(gt=0)] | None = None
    """Without `fraction`, the share of the votes that it takes to forget. Default: more than half."""

    @field_validator("members", mode="before")
    @classmethod
    def _build_members(cls, given: Any, info: ValidationInfo) -> tuple[Selector, ...]:
        axis = info.data.get("axis", "rows")
        given = given if isinstance(given, list | tuple) else [given]
        given = given or ["enn" if axis == "rows" else "lasso"]
        return tuple(_member(item, axis, info.data.get("fraction")) for item in given)

    def needs_target(self) -> bool:
        return super().needs_target() or any(member.needs_target() for member in self.members)

    def named_columns(self) -> tuple[str, ...]:
        return tuple(name for member in self.members for name in member.named_columns())

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        subsets = self.subsets or (9 if len(self.members) == 1 else 1)
        seeds = iter(np.random.default_rng(context.seed).integers(2**31, size=subsets * len(self.members)))
        tally = _Tally(len(x) if self.axis == "rows" else len(x.features))
        voters = []
        for member in self.members * subsets:
            seed = int(next(seeds))
            rows, columns = self._subset(x, member, subsets, seed)
            staying = None if context.staying is None else context.staying[rows]
            # Every member's scorer is held to the end, so they share the memory.
            share = replace(
                context, seed=seed, staying=staying, memory=context.memory // (subsets * len(self.members))
            )
            part, labels = _part(x, rows, columns), y and y.rows(rows)
            fit = member.fit(part, labels, share)
            fraction = member.fraction if isinstance(member.fraction, float) else None
            if self.axis == "columns":
                assert fit.columns is not None
                votes = self.fraction is None and decide_columns(fit.columns, part.features, fraction, seed)
                tally.add(columns, _ranks(fit.columns, _scale(fit.columns)), votes)
                continue
            assert fit.rows is not None and fit.scorer is not None
            decision = decide_rows(fit.rows, labels, fraction if self.fraction is None else 0.0, seed=seed)
            voter = _Voter(fit.scorer, columns, _scale(fit.rows), decision.threshold, seed)
            tally.add(rows, _ranks(fit.rows, voter.scale), decision.forget)
            voter.vote(tally, x, y, np.setdiff1d(np.arange(len(x)), rows, assume_unique=True))
            voters.append(voter)
        if self.axis == "columns":
            return Fit(columns=tally.scores(self.quorum))
        return Fit(rows=tally.scores(self.quorum), scorer=partial(self._score, voters))

    def _subset(self, x: Matrix, member: Selector, subsets: int, seed: int) -> tuple[Ints, Ints]:
        if subsets == 1:
            return np.arange(len(x)), np.arange(len(x.features))
        rows = subsample(len(x), int(np.ceil(self.row_share * len(x))), seed)
        columns = subsample(len(x.features), int(np.ceil(self.column_share * len(x.features))), seed + 1)
        named = [feature.name in member.named_columns() for feature in x.features]
        return rows, np.union1d(columns, np.flatnonzero(named))

    def _score(self, voters: list["_Voter"], x: Matrix, y: Labels | None) -> Scores:
        tally = _Tally(len(x))
        for voter in voters:
            voter.vote(tally, x, y, np.arange(len(x)))
        return tally.scores(self.quorum)


class _Tally:
    def __init__(self, count: int) -> None:
        self.ranks, self.votes, self.voters = np.zeros((3, count))

    def add(self, which: Ints, ranks: Floats, votes: Mask | bool) -> None:
        self.ranks[which] += np.nan_to_num(ranks)
        self.votes[which] += votes
        self.voters[which] += ~np.isnan(ranks)

    def scores(self, quorum: float | None) -> Scores:
        voters = np.where(self.voters > 0, self.voters, np.nan)
        share = self.votes / voters
        return Scores(self.ranks / voters, share > 0.5 if quorum is None else share >= quorum)


@dataclass(frozen=True)
class _Voter:
    scorer: Scorer
    columns: Ints
    scale: Floats
    threshold: Threshold
    seed: int

    def vote(self, tally: _Tally, x: Matrix, y: Labels | None, rows: Ints) -> None:
        if len(rows):
            labels = y and y.rows(rows)
            scores = self.scorer(_part(x, rows, self.columns), labels)
            tally.add(rows, _ranks(scores, self.scale), self.threshold.apply(scores, labels, self.seed))


def _member(given: Any, axis: str, fraction: float | str | None) -> Selector:
    if isinstance(given, Selector):
        given = given.model_dump(exclude_unset=True) | {"selector": given.selector}
    options = {"selector": given} if isinstance(given, str) else given
    if not isinstance(options, dict) or not isinstance(options.get("selector"), str):
        raise ValueError("a member is a selector's name, or a mapping such as {selector: enn, k: 5}")
    name, options = options["selector"], {"axis": axis, **options}
    kind = selector_class(name)
    if kind.lossless:
        raise ValueError(f"{name} is exact and needs no vote: make it a step of its own")
    if options["axis"] != axis:
        raise ValueError(f"member {name} must forget {axis}, as the ensemble does")
    try:
        member = kind.model_validate(options if fraction is None else {"fraction": fraction} | options)
    except ValidationError as error:
        raise ValueError(f"member {name}: {describe(error)}") from None
    if member.fraction == "max" and fraction is None:
        raise ValueError(f"member {name} needs a number for `fraction`: `max` belongs on the ensemble")
    return member


def _part(x: Matrix, rows: Ints, columns: Ints) -> Matrix:
    if x.values.shape == (len(rows), len(columns)):
        return x
    return Matrix(x.values[np.ix_(rows, columns)], tuple(x.features[i] for i in columns))


def _scale(scores: Scores) -> Floats:
    """Up to 10,000 of the scores, in order, against which others are ranked."""
    ordered = np.sort(scores.values[~np.isnan(scores.values)])
    return ordered[:: 1 + len(ordered) // 10_000].copy()


def _ranks(scores: Scores, scale: Floats) -> Floats:
    """From 0 to 1; tied scores share the middle of their ranks."""
    below, through = np.searchsorted(scale, scores.values), np.searchsorted(scale, scores.values, "right")
    return np.where(np.isnan(scores.values), np.nan, (below + through) / (2 * max(1, len(scale))))


SELECTOR = Ensemble
