"""The rules: steps that take exactly what they name, with no model involved."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, AliasChoices, Field, model_validator

from retention_agent.policy.globs import is_included
from retention_agent.policy.labels import ERASE, StepLabel
from retention_agent.policy.model import Step
from retention_agent.policy.units import Duration, Names, Size
from retention_agent.rules.condition import Condition, parse_condition


def _validate_sql(sql: str) -> str:
    parse_condition(sql)
    return sql


class Files(Step):
    """Whole files of any type. A file must meet every condition that is given."""

    is_rule: ClassVar[bool] = True

    older_than: Duration | None = None
    """By modification time, or by `source.time`."""
    larger_than: Size | None = None
    """By size on storage."""
    include: Names = ()
    """Glob patterns of the files to take."""
    exclude: Names = ()
    """Glob patterns of the files to leave."""

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if self.older_than is None and self.larger_than is None and not self.include:
            raise ValueError("needs `older_than`, `larger_than` or `include`; it would take every file")
        return self

    def matches_path(self, path: str) -> bool:
        return is_included(self.include, self.exclude, path)

    def matches_size_and_age(self, size: Any, age_seconds: Any) -> Any:
        """Whether the size and age meet the rule, for one file or for arrays."""
        old = self.older_than is None or age_seconds > self.older_than.total_seconds()
        return old & (self.larger_than is None or size > self.larger_than)

    def matches(self, path: str, size: int, age_seconds: float) -> bool:
        return self.matches_size_and_age(size, age_seconds) and self.matches_path(path)


class Where(Step):
    """Rows for which a SQL condition is true."""

    is_rule: ClassVar[bool] = True

    sql: Annotated[str, AfterValidator(_validate_sql)]
    """A DuckDB condition on one row and its partitions. Times without a zone are UTC."""

    @property
    def condition(self) -> Condition:
        return parse_condition(self.sql)

    def named_columns(self) -> tuple[str, ...]:
        return self.condition.columns


class Columns(Step):
    """Columns by name."""

    is_rule: ClassVar[bool] = True

    names: Annotated[Names, Field(min_length=1, validation_alias=AliasChoices("names", "columns"))]
    """The columns to blank or drop. The key may also be written `columns`."""

    def named_columns(self) -> tuple[str, ...]:
        return self.names


RULES: dict[str, type[Step]] = {"files": Files, "where": Where, "columns": Columns}


def is_selector_label(label: str) -> bool:
    """Whether a step's label is that of a selector that samples: not a rule, `duplicates` or `erase`."""
    if label == ERASE:
        return False
    step = StepLabel.parse(label)
    return not (step.selector in RULES or step.is_duplicates)
