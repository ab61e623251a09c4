"""What every selector offers: its options, and one method from arrays to scores."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

from pydantic import ValidationError, model_validator

from retention_agent.errors import UsageError
from retention_agent.features.matrix import Floats, Labels, Mask, Matrix
from retention_agent.policy.model import Step
from retention_agent.policy.units import Fraction


@dataclass(frozen=True)
class Context:
    seed: int = 0
    scale: bool = True
    """False to use the features as given."""
    memory: int = 1_000_000_000
    """The bytes that a fit may use beside its input."""
    staying: Mask | None = None
    """Fitted rows that stay whatever their score: protected, or kept by an earlier run."""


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
    rows: Scores | None = None
    columns: Scores | None = None
    scorer: Scorer | None = None
    """Scores rows that the fit has not seen. Every row selector has one, and it can be pickled."""
    weights: Floats | None = None
    """Row weights from 0 to 1, for users who would rather weight than remove."""
    details: dict[str, Any] = field(default_factory=dict)
    """What else the method found, such as a Pareto front. Estimators expose each as `name_`.

    They turn `labels` from codes into the user's classes, and line `column_weights`, `coefficients`
    and `variances` up with the user's columns.
    """


class Selector(Step):
    """A learned method. Its fields are its options in a policy and in `make_selector`.

    A selector's module imports no ML library until `fit`, so that policies validate quickly.
    """

    supervised: ClassVar[bool] = False
    """It can't work without a target."""
    lossless: ClassVar[bool] = False
    """It compares values, so estimators give it a code for each distinct value in place of a float32."""

    reads_features: ClassVar[bool] = True
    selects_jointly: ClassVar[bool] = False
    """The rows that it keeps are chosen to suit each other, so a row that it was not fitted on is worth less."""

    axis: Literal["rows", "columns", "both"] = "rows"
    """What to forget."""
    fraction: Fraction | None = None
    """The share of the step's input to forget, worst first; `max` is as much as the guard allows."""

    def needs_target(self) -> bool:
        return self.supervised or self.fraction == "max"

    def has_rule(self) -> bool:
        """Whether `fit` fills in `Scores.rejected`, so that `fraction` may be left out."""
        return True

    @model_validator(mode="after")
    def _can_decide(self) -> Self:
        if self.fraction is None and not self.has_rule():
            raise ValueError(
                f"{self.selector} ranks {self.axis} but has no rule for how many to forget: "
                "add `fraction`, such as 0.25"
            )
        return self

    def labelled(self, y: Labels | None) -> Labels:
        """The labels, for a method that can't do without."""
        if y is None:
            raise UsageError(f"{self.selector} learns from labels: name a `target`, or in Python pass y")
        return y

    @abstractmethod
    def fit(self, x: Matrix, y: Labels | None, context: Context) -> Fit:
        """Score the rows or columns of a sample. Rows without a label may be among them."""


def describe(error: ValidationError) -> str:
    """Mistaken options in one line."""
    return "; ".join(
        ": ".join([*map(str, mistake["loc"][:1]), mistake["msg"].removeprefix("Value error, ")])
        for mistake in error.errors()
    )
