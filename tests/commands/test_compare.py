"""`compare` measures selectors, and changes nothing."""

import json
import sys

import pyarrow as pa
import pytest
from click.testing import CliRunner

from retention_agent import api
from retention_agent.cli.main import cli
from retention_agent.errors import UsageError
from tests.site import orders


def test_selectors_stand_beside_random_sampling(site, tmp_path):
    site.hot.write("a.csv", pa.concat_tables([orders(150)] * 2))
    before = site.hot.snapshot()
    selectors = ["--selector=duplicates", "--selector=random", "--selector={selector: pca, fraction: 0.4}"]
    result = CliRunner().invoke(cli, ["compare", str(site.hot.path), "--target=late", *selectors, "--json"])
    found = json.loads(result.stdout)
    repeats, random, pca = found["selectors"]
    assert (found["rows"], repeats["rows"], pca["rows"], found["bytes"]) == (300, 150, 300, site.hot.size())
    assert 70 <= random["rows"] <= 80 and pca["columns"] < found["columns"] and pca["bytes"] < found["bytes"]
    assert repeats["bytes"] == pytest.approx(found["bytes"] / 2, rel=0.02)
    assert min(found["score"], repeats["score"], repeats["random"]) > 0.75
    assert 0 < found["recompression"]["The same text with zstd"] < found["bytes"] / 2
    assert site.hot.snapshot() == before and not (tmp_path / "default-state").exists()


def test_a_selector_that_cannot_run_says_why(site, monkeypatch):
    site.hot.write("a.parquet", orders(120))
    monkeypatch.setitem(sys.modules, "torch", None)
    options = ["--target=late", "--selector=autoencoder", "--selector=random", "--keep=50%"]
    result = CliRunner().invoke(cli, ["compare", str(site.hot.path), *options])
    assert result.exit_code == 0 and "neural" in result.stdout and "random keep 50%" in result.stdout


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"target": "lat"}, "did you mean `late`"),
        ({"target": "late", "selectors": ["en"]}, "did you mean 'enn'"),
        ({"target": "late", "selectors": ["{selector: enn, kk: 1}"]}, "^kk: unknown key"),
    ],
)
def test_mistakes_are_named(site, options, said):
    site.hot.write("a.csv", orders(30))
    with pytest.raises(UsageError, match=said):
        api.compare(site.hot.path, **options)
