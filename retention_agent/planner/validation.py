"""Loads a policy with all its steps, and lists the conditions and columns that it names."""

from collections.abc import Collection, Iterator
from pathlib import Path

from pydantic import ConfigDict

from retention_agent.guard.model_registry import model_names
from retention_agent.policy.load import StepRegistry, parse_policy
from retention_agent.policy.mistakes import Mistake, PolicyError, suggest_name
from retention_agent.policy.model import Policy, Step
from retention_agent.rules.condition import Condition, parse_condition
from retention_agent.rules.steps import RULES, Where


def step_names() -> list[str]:
    from retention_agent.selectors.registry import selector_names

    return [*RULES, *selector_names()]


def step_class(name: str) -> type[Step]:
    if name in RULES:
        return RULES[name]
    from retention_agent.selectors.registry import selector_class

    return selector_class(name)


def read_policy(file: Path) -> tuple[Policy, list[Mistake]]:
    """As `parse_policy`, with the built-in and plug-in steps."""
    policy, mistakes = parse_policy(file, StepRegistry(step_names, step_class, model_names))
    try:
        protection(policy)
    except ValueError as error:
        mistakes.append(policy.mistake("protect.rows", str(error)))
        unprotected = policy.protect.model_copy(update={"rows": None})
        policy = policy.model_copy(update={"protect": unprotected})
    return policy, mistakes


def load_policy(path: Path | str) -> Policy:
    """Read a policy file, or raise `PolicyError` with every mistake in it."""
    policy, mistakes = read_policy(Path(path))
    if mistakes:
        raise PolicyError(mistakes)
    return policy


class _UnreadStep(Step):
    model_config = ConfigDict(extra="ignore")


def load_outline(path: Path | str) -> Policy:
    """Reads a policy without checking its steps, which are slow to load. Enough for `status`."""
    policy, mistakes = parse_policy(Path(path), StepRegistry(list, lambda name: _UnreadStep, model_names))
    if mistakes:
        raise PolicyError(mistakes)
    return policy


def protection(policy: Policy) -> Condition | None:
    return parse_condition(policy.protect.rows) if policy.protect.rows else None


def where_keys(policy: Policy) -> dict[int, str]:
    """The policy key of each `where` rule's condition, by step."""
    return {i: f"forget.{i}.sql" for i, step in enumerate(policy.forget) if isinstance(step, Where)}


def conditions(policy: Policy) -> dict[str, Condition]:
    """Every SQL condition, by its policy key."""
    keys, protect = where_keys(policy), protection(policy)
    found = {keys[i]: step.condition for i, step in enumerate(policy.forget) if isinstance(step, Where)}
    return found | ({"protect.rows": protect} if protect else {})


def uses_clock(policy: Policy) -> bool:
    """Whether a condition may match other rows tomorrow than today."""
    return any(condition.uses_clock for condition in conditions(policy).values())


def named_columns(policy: Policy) -> Iterator[tuple[str, str]]:
    """Each key that names a column, with the name."""
    split, protect = policy.guard.split, protection(policy)
    single = {
        "source.time": policy.source.time,
        "guard.split.time": split.time,
        "guard.split.group": split.group,
    }
    for position, target in enumerate(policy.target):
        yield policy.target_key(position), target.column
        yield from ((f"{policy.target_key(position)}.ignore", name) for name in target.ignore)
    yield from ((key, name) for key, name in single.items() if name)
    yield from ((f"ignore.{i}", name) for i, name in enumerate(policy.ignore))
    yield from ((f"protect.columns.{i}", name) for i, name in enumerate(policy.protect.columns))
    yield from (("protect.rows", name) for name in (protect.columns if protect else ()))
    for i, step in enumerate(policy.forget):
        yield from ((where_keys(policy).get(i, f"forget.{i}"), name) for name in step.named_columns())


def unknown_columns(policy: Policy, columns: Collection[str]) -> list[Mistake]:
    known = {name.lower() for name in columns}
    return [
        policy.mistake(key, f"no file has a column `{name}`; {suggest_name(name, columns)}")
        for key, name in named_columns(policy)
        if name.lower() not in known
    ]
