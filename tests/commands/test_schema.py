"""The generated references are current, and the schema agrees with the loader."""

import runpy

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from retention_agent import load_policy
from retention_agent.commands.schema import policy_schema
from retention_agent.policy.mistakes import PolicyError
from tests.site import REPOSITORY

SHORT = {"version": "1", "name": "x", "source": "data", "target": "y", "forget": "auto", "tiers": "[cold]"}


@pytest.fixture(scope="module")
def validator():
    Draft202012Validator.check_schema(schema := policy_schema())
    return Draft202012Validator(schema)


def test_the_references_are_current():
    pages = runpy.run_path(str(REPOSITORY / "docs/generate.py"))["pages"]()
    stale = [name for name, text in pages.items() if (REPOSITORY / "docs" / name).read_text("utf-8") != text]
    assert stale == [], "run `python docs/generate.py`"


def test_the_schema_accepts_the_examples(validator):
    for file in (REPOSITORY / "policies").glob("*.yaml"):
        validator.validate(YAML(typ="safe").load(file))


@pytest.mark.parametrize(
    ("keys", "valid"),
    [
        ({}, True),
        ({"name": "2024", "target": "7", "ignore": "[1, id]", "ledger": "elsewhere", "protect": ""}, True),
        ({"source": "{path: data, include: '*.csv', min_age: 2 d}", "limits": "{memory: 1GiB}"}, True),
        ({"guard": "{split: random, max_loss: 1%, confidence: 99%, models: knn}"}, True),
        ({"guard": "{split: {time: day}}", "tiers": "[a, {path: b, after: 1y}]"}, True),
        ({"forget": "[enn, {selector: columns, columns: a}, {selector: pca, fraction: max}]"}, True),
        ({"forget": "[{selector: ensemble, members: [enn, {selector: cnn, block: 500}]}]"}, True),
        ({"forget": "[]"}, False),
        ({"forget": "[{selector: enn, kk: 3}]"}, False),
        ({"forget": "[{selector: columns}]"}, False),
        ({"forget": "[unheard]"}, False),
        ({"source": "{path: data, min_age: 90}"}, False),
        ({"colour": "red"}, False),
    ],
)
def test_the_schema_and_the_loader_agree(validator, tmp_path, keys, valid):
    file = tmp_path / "policy.yaml"
    file.write_text("".join(f"{key}: {value}\n" for key, value in (SHORT | keys).items()))
    try:
        loaded = bool(load_policy(file))
    except PolicyError:
        loaded = False
    assert (loaded, validator.is_valid(YAML(typ="safe").load(file))) == (valid, valid)
