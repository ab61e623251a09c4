"""From a YAML file to a `Policy`, finding every mistake on the way."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from retention_agent.policy.checks import PATTERN_KEYS, check_policy
from retention_agent.policy.document import Document, read_document
from retention_agent.policy.globs import relative_pattern
from retention_agent.policy.mistakes import Mistake, suggest_name
from retention_agent.policy.model import Place, Policy, Step, auto_step

_Model = TypeVar("_Model", bound=BaseModel)
_Place = TypeVar("_Place", bound=Place)
_PLACEHOLDERS = {"version": 1, "name": "unnamed", "source": {"path": os.devnull}}
_MESSAGES = {
    "missing": "is required",
    "model_type": "should be a mapping of keys to values",
    "tuple_type": "should be a list",
    "string_type": "should be text; put it in quotes",
    "string_pattern_mismatch": "may have letters, digits, spaces, `.`, `_` and `-`",
}


@dataclass(frozen=True)
class StepRegistry:
    """The steps and guard models that a policy may name."""

    step_names: Callable[[], list[str]]
    step_class: Callable[[str], type[Step]]
    model_names: Callable[[], list[str]]


def parse_policy(file: Path, registry: StepRegistry) -> tuple[Policy, list[Mistake]]:
    """The policy and its mistakes. With any, the policy has the valid keys only and must not be run."""
    document = read_document(file)
    values = dict(document.values)
    values["forget"] = _parse_steps(values, document, registry)
    policy = _validate(Policy, values, "", document)
    if policy is None:
        failed = {mistake.key.partition(".")[0] for mistake in document.mistakes}
        policy = _partial_policy({key: value for key, value in values.items() if key not in failed}, values)
    policy = _resolve_places(policy, Path(os.path.abspath(file)).parent)
    policy = _relative_patterns(policy).written_in(file, document.text, document.lines)
    invalid_keys = [f"{mistake.key}." for mistake in document.mistakes]
    found = [
        policy.mistake(key, cause)
        for key, cause in check_policy(policy, set(values), registry.model_names)
        if not any(known.startswith(f"{key}.") or f"{key}.".startswith(known) for known in invalid_keys)
    ]
    return policy, document.mistakes + found


def _partial_policy(valid: dict[str, Any], values: dict[str, Any]) -> Policy:
    """A policy of only the valid keys, so that the later checks can find its other mistakes."""
    source = values.get("source")
    if "source" not in valid and isinstance(source, dict) and isinstance(source.get("path"), str):
        valid["source"] = {"path": source["path"] or os.devnull}
    return Policy.model_validate(_PLACEHOLDERS | valid | {"forget": values["forget"]})


def _parse_steps(values: dict[str, Any], document: Document, registry: StepRegistry) -> tuple[Step, ...]:
    entries = values.get("forget")
    if entries == "auto":
        entries = [auto_step(bool(values.get("target")))]
    if not isinstance(entries, list) or not entries:
        document.add("forget", "should be `auto` or a list of steps, such as `- {selector: enn}`")
        return ()
    return tuple(
        _parse_step(entry, f"forget.{i}", document, registry) or Step(selector="")
        for i, entry in enumerate(entries)
    )


def _parse_step(entry: object, key: str, document: Document, registry: StepRegistry) -> Step | None:
    entry = {"selector": entry} if isinstance(entry, str) else entry
    if not isinstance(entry, dict) or not isinstance(entry.get("selector"), str):
        document.add(key, "a step needs `selector`, as in `{selector: enn}`")
        return None
    try:
        step_class = registry.step_class(entry["selector"])
    except (KeyError, ValueError):
        hint = suggest_name(entry["selector"], registry.step_names())
        document.add(f"{key}.selector", f"unknown selector `{entry['selector']}`; {hint}")
        return None
    return _validate(step_class, entry, key, document)


def _validate(model: type[_Model], values: dict[str, Any], key: str, document: Document) -> _Model | None:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        for detail in error.errors():
            # A list whose only item is wrong is also reported as too short.
            if detail["type"] != "too_short" or not detail["input"]:
                dotted_key = ".".join(str(part) for part in (key, *detail["loc"]) if part != "")
                document.add(dotted_key, _cause(model, detail))
        return None


def _cause(model: type[BaseModel], detail: ErrorDetails) -> str:
    if detail["type"] == "extra_forbidden":
        keys = _section(model, detail["loc"][:-1]).model_fields
        return f"unknown key; {suggest_name(detail['loc'][-1], keys)}"
    if detail["type"] == "literal_error":
        expected = detail["ctx"]["expected"]
        options = re.findall(r"'([^']*)'", expected)
        hint = suggest_name(detail["input"], options) if options else f"write {expected}"
        return f"`{detail['input']}` is not valid; {hint}"
    return _MESSAGES.get(detail["type"]) or re.sub("^(Value error,|Input) ", "", detail["msg"])


def _section(model: type[BaseModel], location: tuple[int | str, ...]) -> type[BaseModel]:
    for name in location:
        if isinstance(name, str) and name in model.model_fields:
            model = _model_in(model.model_fields[name].annotation) or model
    return model


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _resolve_places(policy: Policy, folder: Path) -> Policy:
    """Make paths absolute, and let S3 places with no server of their own use the source's."""

    def resolve(place: _Place) -> _Place:
        if not place.is_s3 and "://" not in place.path:
            path = os.path.normpath(folder / os.path.expanduser(place.path))
            return place.model_copy(update={"path": path})
        keys = () if place.endpoint_url else ("endpoint_url", "profile", "region")
        shared = {key: getattr(place, key) or getattr(default_server, key) for key in keys}
        return place.model_copy(update=shared | {"path": place.path.rstrip("/")})

    default_server = next((place for place in (policy.source, *policy.tiers) if place.is_s3), policy.source)
    return policy.model_copy(
        update={
            "source": resolve(policy.source) if not policy.source.is_s3 else policy.source,
            "tiers": tuple(map(resolve, policy.tiers)),
            "ledger": policy.ledger and resolve(policy.ledger),
        }
    )


def _relative_patterns(policy: Policy) -> Policy:
    def relative(section: _Model) -> _Model:
        keys = (key for key in PATTERN_KEYS if key in type(section).model_fields)
        patterns = {
            key: tuple(relative_pattern(policy.source.path, p) for p in getattr(section, key)) for key in keys
        }
        return section.model_copy(update=patterns)

    steps = tuple(relative(step) if step.is_rule else step for step in policy.forget)
    return policy.model_copy(
        update={"source": relative(policy.source), "protect": relative(policy.protect), "forget": steps}
    )
