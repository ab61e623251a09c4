"""The base class of selectors, and the values that go into and come out of a fit."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import ValidationError, model_validator

from retention_agent.errors import UsageError
from retention_agent.features.matrix import Floats, Labels, Mask, Matrix
from retention_agent.policy.model import Step
from retention_agent.policy.units import Fraction


@dataclass(frozen=True)
class Context:
    """The settings of one fit that are not the selector's own options."""

    seed: int = 0
    scale: bool = True
    """False to use the features as given."""
    memory: int = 1_000_000_000
    """The bytes that a fit may use beside its input."""
    staying: Mask | None = None
    """Fitted rows that stay whatever their score: protected, or kept by an earlier run."""
    sampled: bool = False
    """True if the rows are a sample of a larger source, whose other rows go to the scorer."""

    def staying_mask(self, count: int) -> Mask:
        """`staying`, or all False for `count` rows if it is not given."""
        return np.zeros(count, bool) if self.staying is None else self.staying


@dataclass(frozen=True)
class Scores:
    """One score for each row or column. The highest is forgotten first."""

    values: Floats
    rejected: Mask | None = None
    """What the method's own rule forgets when no `fraction` is given."""
    judges_unlabelled: bool = False
    """True if the scores of rows without a label mean something, so that those rows may go too."""


Scorer = Callable[[Matrix, Labels | None], Scores]


@dataclass(frozen=True)
class Fit:
    """What a selector's `fit` returns: scores for the rows, the columns or both."""

    rows: Scores | None = None
    columns: Scores | None = None
    scorer: Scorer | None = None
    """Scores rows that the fit has not seen. Every row selector has one, and it can be pickled."""
    weights: Floats | None = None
    """Row weights from 0 to 1, for users who would rather weight than remove."""
    details: dict[str, Any] = field(default_factory=dict)
    """Other results, such as a Pareto front. Estimators expose each as `name_`.

    They turn `labels` from codes into the user's classes, and line `column_weights`, `coefficients` and
    `variances` up with the user's columns.
    """
    at_fraction: "Callable[[float], Fit] | None" = None
    """For a method whose scores depend on the fraction: the fit for another one."""


class Selector(Step):
    """A method that scores rows or columns. Its fields are its options in a policy and `make_selector`.

    A selector's module imports no ML library until `fit`, so that policies validate quickly.
    """

    supervised: ClassVar[bool] = False
    """True if it needs a target."""
    lossless: ClassVar[bool] = False
    """True if it compares exact values. Estimators then pass a code for each distinct value, not a
    float32."""

    reads_features: ClassVar[bool] = True
    """False if it needs no input columns."""
    selects_jointly: ClassVar[bool] = False
    """True if the kept rows are chosen as a set, so that it selects less well among unseen rows."""
    equal_chance: ClassVar[bool] = False
    """True if every row has the same chance to stay, so that what it keeps is a fair sample."""

    axis: Literal["rows", "columns", "both"] = "rows"
    """Whether to forget rows or columns."""
    fraction: Fraction | None = None
    """The share of the step's input to forget, worst first; `max` is as much as the guard allows."""

    def needs_target(self) -> bool:
        return self.supervised or self.fraction == "max"

    def for_sampled_source(self) -> "Selector":
        """The step to run in its place on a source that does not fit in memory."""
        return self

    def has_rule(self) -> bool:
        """Whether `fit` fills in `Scores.rejected`, so that `fraction` may be left out."""
        return True

    @model_validator(mode="after")
    def _require_fraction_or_rule(self) -> Self:
        if self.fraction is None and not self.has_rule():
            raise ValueError(
                f"{self.selector} ranks {self.axis} but has no rule for how many to forget: "
                "add `fraction`, such as 0.25"
            )
        return self

    def labelled(self, y: Labels | None) -> Labels:
        """Return `y`, or raise a `UsageError` if there is no target."""
        if y is None:
            raise UsageError(
                f"{self.selector} needs a column to predict: name a `target`, or in Python pass y"
            )
        return y

    @abstractmethod
    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        """Score the rows or columns of a sample. Rows without a label may be among them."""


def format_option_errors(error: ValidationError) -> str:
    """Describe the invalid options in one line."""
    return "; ".join(
        ": ".join([*map(str, detail["loc"][:1]), detail["msg"].removeprefix("Value error, ")])
        for detail in error.errors()
    )
