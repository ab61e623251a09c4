"""A condition from the command line, as `erase` and `restore --where` take it."""

from collections.abc import Iterable

from retention_agent.catalog.column_types import column_types
from retention_agent.catalog.inventory import Inventory
from retention_agent.errors import UsageError
from retention_agent.policy.mistakes import suggest_name
from retention_agent.rules.condition import ConditionTypeError, parse_condition
from retention_agent.rules.evaluation import PROTECT, Conditions
from retention_agent.rules.search import LineageMatches

WHERE = "--where"


def parse_where(sql: str, inventory: Inventory, protect: str | None = None) -> Conditions:
    try:
        by_key = {WHERE: parse_condition(sql)} | ({PROTECT: parse_condition(protect)} if protect else {})
    except ValueError as error:
        raise UsageError(f"{WHERE}: {error}") from None
    return Conditions(by_key, {name.lower(): kind for name, kind in column_types(inventory.files).items()})


def validate_where(
    conditions: Conditions, searched: Iterable[LineageMatches], *, resuming: bool = False
) -> None:
    """Raise `UsageError` if the condition's columns or types fit no file, so a typo is not "no match".

    When `resuming` an erasure, its columns may have gone with the lines of JSON that had them.
    """
    searched = list(searched)
    errors = [error for one in searched for error in one.errors]
    misfit = next((error for error in errors if isinstance(error, ConditionTypeError)), None)
    if misfit and all(one.errors for one in searched if one.columns):
        raise UsageError(str(misfit))
    known = set(conditions.types).union(*(one.columns for one in searched))
    for name in conditions.by_key[WHERE].columns if searched and not (errors or resuming) else ():
        if name.lower() not in known:
            raise UsageError(f"{WHERE}: no file has a column `{name}`; {suggest_name(name, known)}")
