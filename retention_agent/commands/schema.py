"""The JSON Schema of a policy, for editors. It is made from the models that read policies."""

import ast
import inspect
from contextlib import suppress
from itertools import pairwise
from textwrap import dedent
from typing import Any

from pydantic import AliasChoices, BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from retention_agent.planner.validation import step_class, step_names
from retention_agent.policy.model import Policy, Section

Schema = dict[str, Any]
_TEXT = {"type": "string"}


class _AsWritten(GenerateJsonSchema):
    """The models hold parsed values. A policy's author writes `1h`, not `PT1H`, and may leave `2024` bare."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def str_schema(self, schema: Any) -> Schema:
        return super().str_schema(schema) | {"type": ["string", "number"]}

    def generate_inner(self, schema: Any) -> Schema:
        found = super().generate_inner(schema)
        if found.get("title") == "list":
            found = found | {"items": {"type": ["string", "number"]}}
        return found

    def default_schema(self, schema: Any) -> Schema:
        found = super().default_schema(schema)
        if not isinstance(schema.get("default"), str | int | float):
            found.pop("default", None)
        return found


def _attribute_docstrings(kind: type) -> dict[str, str]:
    found = {}
    with suppress(OSError, TypeError):  # a plug-in may come without its source
        statements = ast.iter_child_nodes(ast.parse(dedent(inspect.getsource(kind))).body[0])
        for pair in pairwise(statements):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(words))):
                    found[name] = inspect.cleandoc(words)
    return found


def _describe(section: type[Section]) -> None:
    """Give the keys of a section, and of all its kinds, their docstrings as descriptions.

    pydantic can do so as each class is made, but that would add a tenth to the time of a quick command.
    """
    for kind in section.__mro__:
        for name, words in _attribute_docstrings(kind).items() if issubclass(kind, Section) else ():
            if field := section.model_fields.get(name):
                field.description = field.description or words
    section.model_rebuild(force=True)
    for narrower in section.__subclasses__():
        _describe(narrower)


def _or(schema: Schema, *others: Schema) -> Schema:
    about = {key: schema[key] for key in ("description", "default") if key in schema}
    rest = {key: value for key, value in schema.items() if key not in about}
    return about | {"anyOf": [*(rest["anyOf"] if rest.keys() == {"anyOf"} else [rest]), *others]}


def _step(name: str, schema: Schema) -> Schema:
    schema["properties"]["selector"] = {"const": name, "description": schema.get("description", name)}
    for key, field in step_class(name).model_fields.items():
        if isinstance(field.validation_alias, AliasChoices):
            spellings = list(map(str, field.validation_alias.choices))
            schema["properties"] |= dict.fromkeys(spellings, schema["properties"][key])
            schema["required"].remove(key)
            schema["anyOf"] = [{"required": [spelling]} for spelling in spellings]
    return schema


def policy_schema() -> Schema:
    """With the steps of the plug-ins that are installed."""
    steps = {name: step_class(name) for name in step_names()}
    every: list[type[BaseModel]] = [Policy, *steps.values()]
    # A section takes in the schemas of those within it, which the first round may have described after it.
    _describe(Section)
    _describe(Section)
    references, top = models_json_schema(
        [(model, "validation") for model in every], schema_generator=_AsWritten
    )
    models = top["$defs"]
    policy = models.pop("Policy")
    written = [references[model, "validation"] for model in steps.values()]
    for name, reference in zip(steps, written, strict=True):
        _step(name, models[reference["$ref"].rpartition("/")[2]])
    models["Step"] = {"anyOf": [{"enum": list(steps)}, *written]}
    keys, guard = policy["properties"], models["Guard"]["properties"]
    keys["forget"] = _or(keys["forget"] | {"minItems": 1}, {"const": "auto"})
    keys["tiers"]["items"] = _or(keys["tiers"]["items"], _TEXT)
    keys["source"], keys["ledger"] = _or(keys["source"], _TEXT), _or(keys["ledger"], _TEXT)
    guard["split"] = _or(guard["split"], {"const": "random"})
    # A key with nothing after it counts as left out.
    for key in keys.keys() - policy["required"]:
        if {"type": "null"} not in keys[key].get("anyOf", ()):
            keys[key] = _or(keys[key], {"type": "null"})
    return {
        "$schema": _AsWritten.schema_dialect,
        **policy,
        "title": "retention-agent policy",
        "$defs": models,
    }
