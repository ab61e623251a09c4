"""Combines the votes of several selectors, or of one selector on subsets of the rows and columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, SerializeAsAny, ValidationError, ValidationInfo, WithJsonSchema, field_validator

from retention_agent.features.matrix import Floats, Ints, Labels, Mask, Matrix, subsample
from retention_agent.policy.units import Share
from retention_agent.selectors.base import Context, Fit, Scorer, Scores, Selector, format_option_errors
from retention_agent.selectors.helpers.ranks import Ranks
from retention_agent.selectors.registry import selector_class
from retention_agent.selectors.thresholds import Threshold, decide_columns, decide_rows

_Members = Annotated[
    tuple[SerializeAsAny[Selector], ...],
    WithJsonSchema({"type": "array", "items": {"type": ["string", "object"]}, "title": "list of steps"}),
]


class Ensemble(Selector):
    """Forgets what most of its member selectors would forget.

    With `fraction`, what the members rank worst on average goes first.
    """

    selector: Literal["ensemble"] = "ensemble"
    axis: Literal["rows", "columns"] = "rows"
    """Whether to forget rows or columns. It applies to every member."""
    members: _Members = Field(default=(), validate_default=True)
    """Selector names, or steps with their options. Default: `enn` for rows, `lasso` for columns."""
    subsets: Annotated[int, Field(ge=1, le=100)] | None = None
    """How many random subsets each member is fitted on. Default: 1, which is all the data; 9 for a lone
    member."""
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
        return tuple(_build_member(item, axis, info.data.get("fraction")) for item in given)

    def needs_target(self) -> bool:
        return super().needs_target() or any(member.needs_target() for member in self.members)

    def named_columns(self) -> tuple[str, ...]:
        return tuple(name for member in self.members for name in member.named_columns())

    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        subsets = self.subsets or (9 if len(self.members) == 1 else 1)
        tally = _Tally(len(x) if self.axis == "rows" else len(x.features))
        voters = []
        # Every member's scorer is held to the end, so they share the memory.
        memory = context.memory // (subsets * len(self.members))
        for member, rows, columns, seed in self._draw_subsets(x, subsets, context.seed):
            staying = None if context.staying is None else context.staying[rows]
            subset, labels = _submatrix(x, rows, columns), y and y.rows(rows)
            fit = member.fit(subset, labels, Context(seed, context.scale, memory, staying))
            fraction = member.fraction if isinstance(member.fraction, float) else None
            if self.axis == "columns":
                assert fit.columns is not None
                votes = self.fraction is None and decide_columns(fit.columns, subset.features, fraction, seed)
                tally.add(columns, Ranks.fit(fit.columns.values).transform(fit.columns.values), votes)
                continue
            assert fit.rows is not None and fit.scorer is not None
            decision = decide_rows(fit.rows, labels, fraction if self.fraction is None else 0.0, seed=seed)
            voter = _Voter(fit.scorer, columns, Ranks.fit(fit.rows.values), decision.threshold, seed)
            tally.add(rows, voter.ranks.transform(fit.rows.values), decision.forget)
            voter.vote(tally, x, y, np.setdiff1d(np.arange(len(x)), rows, assume_unique=True))
            voters.append(voter)
        if self.axis == "columns":
            return Fit(columns=tally.scores(self.quorum))
        return Fit(rows=tally.scores(self.quorum), scorer=partial(self._score_unseen, voters))

    def _draw_subsets(self, x: Matrix, subsets: int, seed: int) -> Iterator[tuple[Selector, Ints, Ints, int]]:
        """Yield a member, its rows, its columns and its seed for each fit.

        The columns drawn least often so far are drawn first, so that each gets scored.
        """
        rng = np.random.default_rng(seed)
        shares = (1.0, 1.0) if subsets == 1 else (self.row_share, self.column_share)
        height, width = np.ceil(np.multiply(shares, x.values.shape)).astype(int)
        times_drawn = np.zeros(len(x.features))
        for member in self.members * subsets:
            drawn = np.argsort(times_drawn + rng.random(len(times_drawn)))[:width]
            times_drawn[drawn] += 1
            named = np.flatnonzero([feature.name in member.named_columns() for feature in x.features])
            member_seed = int(rng.integers(2**31))
            yield member, subsample(len(x), height, member_seed), np.union1d(drawn, named), member_seed

    def _score_unseen(self, voters: list["_Voter"], x: Matrix, y: Labels | None) -> Scores:
        tally = _Tally(len(x))
        for voter in voters:
            voter.vote(tally, x, y, np.arange(len(x)))
        return tally.scores(self.quorum)


class _Tally:
    """Sums the members' ranks and votes for each row or column."""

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
    """A fitted member, which votes on the rows that it was not fitted on."""

    scorer: Scorer
    columns: Ints
    ranks: Ranks
    threshold: Threshold
    seed: int

    def vote(self, tally: _Tally, x: Matrix, y: Labels | None, rows: Ints) -> None:
        if len(rows):
            labels = y and y.rows(rows)
            scores = self.scorer(_submatrix(x, rows, self.columns), labels)
            votes = self.threshold.apply(scores, labels, self.seed)
            tally.add(rows, self.ranks.transform(scores.values), votes)


def _build_member(given: Any, axis: str, fraction: float | str | None) -> Selector:
    """Validate one entry of `members`, and give it the ensemble's axis and fraction."""
    if isinstance(given, Selector):
        given = given.model_dump(exclude_unset=True) | {"selector": given.selector}
    options = {"selector": given} if isinstance(given, str) else given
    if not isinstance(options, dict) or not isinstance(options.get("selector"), str):
        raise ValueError("a member is a selector's name, or a mapping such as {selector: enn, k: 5}")
    name, options = options["selector"], {"axis": axis, **options}
    member_type = selector_class(name)
    if member_type.lossless:
        raise ValueError(f"{name} is exact and needs no vote: make it a step of its own")
    if options["axis"] != axis:
        raise ValueError(f"member {name} must forget {axis}, as the ensemble does")
    try:
        member = member_type.model_validate(options if fraction is None else {"fraction": fraction} | options)
    except ValidationError as error:
        raise ValueError(f"member {name}: {format_option_errors(error)}") from None
    if member.fraction == "max" and fraction is None:
        raise ValueError(f"member {name} needs a number for `fraction`: `max` belongs on the ensemble")
    return member


def _submatrix(x: Matrix, rows: Ints, columns: Ints) -> Matrix:
    if x.values.shape == (len(rows), len(columns)):
        return x
    return Matrix(x.values[np.ix_(rows, columns)], tuple(x.features[i] for i in columns))
