"""The manual's examples, with its plug-in installed as a real distribution."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

from retention_agent.errors import UsageError
from retention_agent.selectors.estimators import make_selector
from retention_agent.selectors.registry import BUILT_IN, ENTRY_POINT_GROUP, selector_class, selector_names
from tests.selectors.fitting import forgotten

MANUAL = (Path(__file__).parents[2] / "docs" / "selectors.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


@pytest.fixture
def installed(tmp_path, monkeypatch):
    declared = tomllib.loads(blocks("toml")[0])["project"]["entry-points"][ENTRY_POINT_GROUP]
    declared |= {"enn": "far_rows:Far", "lost": "far_rows:Lost", "odd": "far_rows:np"}
    (tmp_path / "far_rows.py").write_text(blocks("python")[1])
    info = tmp_path / "far_rows-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: far-rows\nVersion: 1.0\n")
    lines = [f"[{ENTRY_POINT_GROUP}]", *(f"{name} = {target}" for name, target in declared.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(tmp_path)
    yield
    selector_class.cache_clear()


def test_a_plug_in_works_like_a_built_in(installed):
    x = np.random.default_rng(0).normal(size=(500, 2))
    x[7] = 30
    assert selector_names() == [*BUILT_IN, "far", "lost", "odd"]
    assert np.flatnonzero(forgotten("far", x, radius=5)).tolist() == [7]
    assert np.flatnonzero(forgotten("ensemble", x, members=["far", "iqr"])).tolist() == [7]
    assert selector_class("enn").__name__ == "Enn"


@pytest.mark.parametrize(("name", "message"), [("lost", "can't be loaded"), ("odd", "not a subclass")])
def test_a_broken_plug_in_is_named(installed, name, message):
    with pytest.raises(UsageError, match=f"'{name}' .far_rows:.*{message}"):
        make_selector(name)


def test_the_python_example_runs():
    names = {}
    exec(blocks("python")[0], names)
    assert len(names["fewer_rows"]) < len(names["X"]) / 4
    assert names["search"].best_score_ > 0.94


def test_the_manual_describes_every_selector():
    assert [name for name in BUILT_IN if f"\n| `{name}` |" not in MANUAL] == []
