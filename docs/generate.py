"""Writes commands.md, policy.md and policy.schema.json from the code: python docs/generate.py"""

import dataclasses
import inspect
import itertools
import json
import re
import types
import typing
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import click
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from retention_agent import errors
from retention_agent.cli.main import cli
from retention_agent.commands import events, stored_data, validate
from retention_agent.commands.schema import attribute_docstrings, policy_schema
from retention_agent.ledger import results
from retention_agent.planner.validation import step_class
from retention_agent.policy import model
from retention_agent.report import results as reports
from retention_agent.report import status
from retention_agent.rules.steps import RULES
from retention_agent.selectors.base import Selector
from retention_agent.selectors.registry import BUILT_IN

DOCS = Path(__file__).parent
Lines = Iterator[str]
_RESULTS: dict[str, tuple[type, ...]] = {
    "demo": (reports.Demo,),
    "init": (reports.Starter,),
    "compare": (reports.Comparison,),
    "validate": (validate.Validation,),
    "index": (results.IndexResult,),
    **dict.fromkeys(("plan", "apply", "run"), (results.RunResult,)),
    "restore": (results.RestoreResult,),
    "verify": (results.VerifyResult,),
    "erase": (results.EraseResult,),
    "repair": (results.RepairResult,),
    "dismiss": (results.DismissResult,),
    "adopt": (results.AdoptResult,),
    "status": (status.PolicyStatus, status.Statuses, status.FileStatus),
    "report": (status.Report,),
    "explain": (reports.Explanation,),
    "query": (reports.QueryResult,),
}
_SECTIONS: dict[str, type[BaseModel]] = {
    "source": model.Source,
    "source.csv": model.CsvOptions,
    "protect": model.Protect,
    "guard": model.Guard,
    "guard.split": model.Split,
    "limits": model.Limits,
    "tiers": model.Tier,
    "ledger": model.Place,
    "when": model.When,
}
_TYPES = {str: "text", int: "integer", float: "number", bool: "boolean", datetime: "time", type(None): "null"}
_FAILURES = (errors.RetentionError, errors.UsageError, errors.RefusedError, errors.LockedError)


def _table(headers: tuple[str, ...], rows: typing.Iterable[tuple[object, ...]]) -> Lines:
    for row in (headers, ("---",) * len(headers), *rows):
        yield "| " + " | ".join(" ".join(str(cell).split()).replace("|", "\\|") for cell in row) + " |"
    yield ""


def _paragraphs(text: str | None) -> Lines:
    for paragraph in inspect.cleandoc(text or "").split("\n\n"):
        yield from (" ".join(paragraph.split()), "")


def _link(name: str) -> str:
    return f"[{name}](#{re.sub('[^a-z0-9_]', '', name.lower())})"


def _type_name(kind: Any, classes: list[type]) -> str:
    """A type in words. The dataclasses that it mentions are appended to `classes`."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        classes += [kind] if kind not in classes else []
        return _link(kind.__name__)
    if origin is typing.Literal:
        return ", ".join(f"`{value}`" for value in arguments)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(_type_name(argument, classes) for argument in arguments)
    if origin is tuple:
        return f"list of {_type_name(arguments[0], classes)}"
    return "object" if origin is dict else _TYPES[kind]


def _result_classes() -> Lines:
    classes = list(dict.fromkeys(itertools.chain(*_RESULTS.values())))
    for kind in classes:
        notes, hints = attribute_docstrings(kind), typing.get_type_hints(kind)
        yield from (f"### {kind.__name__}", "")
        rows = [(f"`{name}`", _type_name(hint, classes), notes.get(name, "")) for name, hint in hints.items()]
        yield from _table(("Field", "Type", "Notes"), rows)


def _option(option: click.Option) -> tuple[str, str]:
    spelling = f"{option.opts[0]} {option.metavar or 'N'}" if not option.is_flag else option.opts[0]
    default = f" Default: `{option.default}`." if type(option.default) in (str, int) else ""
    return f"`{spelling}`", f"{option.help}{default}{' Required.' * option.required}"


def _commands() -> Lines:
    summaries = ((_link(name), next(_paragraphs(command.help))) for name, command in cli.commands.items())
    yield from _table(("Command", "Does"), summaries)
    for name, command in cli.commands.items():
        usage = " ".join(command.collect_usage_pieces(click.Context(command)))
        yield from (f"### {name}", "", f"    retention-agent {name} {usage}", "")
        yield from _paragraphs(command.help)
        own = [
            p for p in command.params if isinstance(p, click.Option) and p.name not in ("as_json", "state")
        ]
        yield from _table(("Option", "Meaning"), map(_option, own)) if own else ()
        if any(parameter.name == "as_json" for parameter in command.params):
            yield from (f"With `--json`: {' or '.join(_link(kind.__name__) for kind in _RESULTS[name])}.", "")


def _exit_codes() -> Lines:
    meanings = {
        0: "Done, or nothing to do.",
        4: "Done in part: some files could not be handled, or are still being retrieved from Glacier.",
        130: "Interrupted. Nothing is lost.",
    } | {error.exit_code: str(error.__doc__) for error in _FAILURES}
    yield from _table(("Code", "Meaning"), sorted(meanings.items()))


def _accepted_values(schema: dict[str, Any]) -> list[str]:
    """What a key takes, from its JSON Schema."""
    if "anyOf" in schema:
        return [word for option in schema["anyOf"] for word in _accepted_values(option)]
    if "$ref" in schema:
        return ["mapping"]
    if "title" in schema:
        return [schema["title"]]
    if "enum" in schema or "const" in schema:
        return [f"`{value}`" for value in schema.get("enum") or [schema["const"]]]
    kind = schema["type"][0] if isinstance(schema["type"], list) else schema["type"]
    return {"null": [], "string": ["text"], "array": ["list"]}.get(kind, [kind])


def _default(field: FieldInfo) -> str:
    value = field.default
    if field.is_required():
        return "required"
    if value is None or value == () or isinstance(value, BaseModel):
        return ""
    if isinstance(value, timedelta):
        return f"`{value / timedelta(hours=1):g}h`"
    return "`{}`".format(json.dumps(value).replace('"', ""))


def _keys(section: type[BaseModel], schema: dict[str, Any], omit: tuple[str, ...] = ()) -> Lines:
    properties = schema["$defs"].get(section.__name__, schema)["properties"]
    rows = [
        (f"`{key}`", ", ".join(_accepted_values(properties[key])), _default(field), field.description)
        for key, field in section.model_fields.items()
        if key not in omit
    ]
    yield from _table(("Key", "Takes", "Default", "Meaning"), rows)


def _sections(schema: dict[str, Any]) -> Lines:
    yield from _keys(model.Policy, schema)
    for key, section in _SECTIONS.items():
        yield from (f"### `{key}`", "", *_paragraphs(section.__doc__), *_keys(section, schema))


def _steps(names: typing.Iterable[str], schema: dict[str, Any]) -> Lines:
    for name in names:
        step = step_class(name)
        yield from (f"### `{name}`", "", *_paragraphs(step.__doc__))
        if issubclass(step, Selector):
            plain = step.model_construct(selector=name)
            undecided = plain.fraction is None and not plain.has_rule()
            needs = ["`target`"] * plain.needs_target() + ["`fraction`"] * undecided
            yield from (f"Needs {' and '.join(needs)}.", "") if needs else ()
        yield from _keys(step, schema, omit=("selector", "fraction"))


def pages() -> dict[str, str]:
    """Each generated file's text, by name. The prose around the generated parts is in docs/templates."""
    schema = policy_schema()
    parts = {
        "commands": _commands(),
        "exit_codes": _exit_codes(),
        "json": _result_classes(),
        "files": [", ".join(f"`{name}`" for name in stored_data.FILES.names)],
        "events": [", ".join(f"`{name}`" for name in events.EVENTS.names)],
        "keys": _sections(schema),
        "rules": _steps(RULES, schema),
        "selectors": _steps(BUILT_IN, schema),
    }
    filled = {name: "\n".join(lines).strip() for name, lines in parts.items()}
    found = {"policy.schema.json": json.dumps(schema, indent=1) + "\n"}
    for name in ("commands.md", "policy.md"):
        text = re.sub(r"\{\{(\w+)\}\}", lambda m: filled[m[1]], (DOCS / f"templates/{name}.in").read_text())
        found[name] = f"<!-- Made by docs/generate.py from the code and docs/templates/{name}.in. -->\n{text}"
    return found


if __name__ == "__main__":
    for name, text in pages().items():
        (DOCS / name).write_text(text, encoding="utf-8")
