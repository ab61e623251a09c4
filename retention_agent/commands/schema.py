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

JsonSchema = dict[str, Any]
_TEXT = {"type": "string"}


class _YamlSchemaGenerator(GenerateJsonSchema):
    """Describes values as a policy's author writes them: `1h` and not `PT1H`, and `2024` without quotes."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def str_schema(self, schema: Any) -> JsonSchema:
        return super().str_schema(schema) | {"type": ["string", "number"]}

    def generate_inner(self, schema: Any) -> JsonSchema:
        found = super().generate_inner(schema)
        if found.get("title") == "list":
            found = found | {"items": {"type": ["string", "number"]}}
        return found

    def default_schema(self, schema: Any) -> JsonSchema:
        found = super().default_schema(schema)
        if not isinstance(schema.get("default"), str | int | float):
            found.pop("default", None)
        return found


def attribute_docstrings(kind: type) -> dict[str, str]:
    """By attribute, the docstring that follows it in the class's source."""
    found = {}
    with suppress(OSError, TypeError):  # a plug-in may come without its source
        statements = ast.iter_child_nodes(ast.parse(dedent(inspect.getsource(kind))).body[0])
        for pair in pairwise(statements):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(
                    value=ast.Constant(value=str(docstring))
                ):
                    found[name] = inspect.cleandoc(docstring)
    return found


def _add_descriptions(section: type[Section]) -> None:
    """Give the keys of a section, and of its subclasses, their docstrings as descriptions.

    pydantic can do so as each class is made, but that would add a tenth to the time of a quick command.
    """
    for kind in section.__mro__:
        for name, docstring in attribute_docstrings(kind).items() if issubclass(kind, Section) else ():
            if field := section.model_fields.get(name):
                field.description = field.description or docstring
    section.model_rebuild(force=True)
    for subclass in section.__subclasses__():
        _add_descriptions(subclass)


def _any_of(schema: JsonSchema, *others: JsonSchema) -> JsonSchema:
    annotations = {key: schema[key] for key in ("description", "default") if key in schema}
    rest = {key: value for key, value in schema.items() if key not in annotations}
    return annotations | {"anyOf": [*(rest["anyOf"] if rest.keys() == {"anyOf"} else [rest]), *others]}


def _adjust_step_schema(name: str, schema: JsonSchema) -> None:
    schema["properties"]["selector"] = {"const": name, "description": schema.get("description", name)}
    for key, field in step_class(name).model_fields.items():
        if isinstance(field.validation_alias, AliasChoices):
            aliases = list(map(str, field.validation_alias.choices))
            schema["properties"] |= dict.fromkeys(aliases, schema["properties"][key])
            schema["required"].remove(key)
            schema["anyOf"] = [{"required": [alias]} for alias in aliases]


def policy_schema() -> JsonSchema:
    """The JSON Schema of a policy, including the steps of installed plug-ins."""
    steps = {name: step_class(name) for name in step_names()}
    classes: list[type[BaseModel]] = [Policy, *steps.values()]
    # Twice: a section copies the schemas of those within it, which the first pass may describe after it.
    _add_descriptions(Section)
    _add_descriptions(Section)
    references, definitions = models_json_schema(
        [(model, "validation") for model in classes], schema_generator=_YamlSchemaGenerator
    )
    models = definitions["$defs"]
    policy = models.pop("Policy")
    step_references = [references[model, "validation"] for model in steps.values()]
    for name, reference in zip(steps, step_references, strict=True):
        _adjust_step_schema(name, models[reference["$ref"].rpartition("/")[2]])
    models["Step"] = {"anyOf": [{"enum": list(steps)}, *step_references]}
    keys, guard = policy["properties"], models["Guard"]["properties"]
    keys["forget"] = _any_of(keys["forget"] | {"minItems": 1}, {"const": "auto"})
    keys["tiers"]["items"] = _any_of(keys["tiers"]["items"], _TEXT)
    keys["source"], keys["ledger"] = _any_of(keys["source"], _TEXT), _any_of(keys["ledger"], _TEXT)
    target = _any_of(keys["target"]["items"], {"type": ["string", "number"]})
    keys["target"] = _any_of(keys["target"] | {"items": target}, *target["anyOf"])
    for section in (guard, models["Target"]["properties"]):
        section["metric"] = _any_of(section["metric"], section["metric"]["items"])
    guard["split"] = _any_of(guard["split"], {"const": "random"})
    # A key with nothing after it counts as left out.
    for key in keys.keys() - policy["required"]:
        if {"type": "null"} not in keys[key].get("anyOf", ()):
            keys[key] = _any_of(keys[key], {"type": "null"})
    return {
        "$schema": _YamlSchemaGenerator.schema_dialect,
        **policy,
        "title": "retention-agent policy",
        "$defs": models,
    }
