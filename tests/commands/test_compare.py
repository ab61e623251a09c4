"""`compare` measures selectors, and changes nothing."""

import json
import sys

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

from retention_agent import api
from retention_agent.cli.main import cli
from retention_agent.errors import UsageError
from retention_agent.report.terminal import print_result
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


def test_every_target_is_scored_by_the_model_that_predicts_it_best(site):
    table = orders(200)
    happy = np.random.default_rng(1).random(200) < 0.5
    reviews = [f"order {i} was {'great' if one else 'awful'}" for i, one in enumerate(happy)]
    site.hot.write("a.csv", table.append_column("review", [reviews]).append_column("happy", [happy]))
    options = ["--target=happy", "--target=weight", "--selector=random"]
    found = json.loads(CliRunner().invoke(cli, ["compare", str(site.hot.path), *options, "--json"]).stdout)
    assert (found["target"], found["model"]) == ("happy", "logistic") and found["score"] > 0.95
    assert [(one["target"], one["metric"]) for one in found["targets"]] == [
        ("happy", "accuracy"),
        ("weight", "r2"),
    ]
    first, second = (trial := found["selectors"][0])["targets"]
    assert first["score"] == trial["score"] > 0.9 > second["score"] and second["share_shift"] is None


def test_evaluation_data_stays_whole_and_trains_nothing(site, capsys):
    site.hot.write("a.csv", orders(600).append_column("split", [["train"] * 500 + ["val"] * 100]))
    site.hot.write("test.csv", orders(300, start=600))
    found = api.compare(site.hot.path, "late", selectors=["balanced", "random"], keep=[0.2])
    assert (found.rows, found.evaluation_rows, found.sampled_rows, found.skipped) == (900, 400, 500, ())
    assert [trial.rows for trial in found.selectors] == pytest.approx([500, 500], abs=2)
    assert found.selectors[0].bytes > 0.5 * found.bytes
    print_result(found)
    out = capsys.readouterr().out
    assert "Shift" in out and "400 rows" in out and "scaled up" not in out
    site.hot.remove("a.csv")
    with pytest.raises(UsageError, match="name the training data"):
        api.compare(site.hot.path, "late")


@pytest.mark.slow
def test_coreset_moves_the_shares_and_balanced_does_not(site):
    table = orders(600)
    site.hot.write(
        "a.csv",
        table.set_column(6, "late", [table["distance"].to_numpy() + 30 * table["noise"].to_numpy() > 100]),
    )
    balanced, coreset = api.compare(
        site.hot.path, "late", selectors=["balanced", "coreset"], keep=[0.2]
    ).selectors
    assert balanced.share_shift < 0.01 and coreset.share_shift > 0.05


def test_a_selector_that_cannot_run_says_why(site, monkeypatch):
    site.hot.write("a.parquet", orders(120))
    monkeypatch.setitem(sys.modules, "torch", None)
    options = ["--target=late", "--selector=autoencoder", "--selector=random", "--keep=50%"]
    result = CliRunner().invoke(cli, ["compare", str(site.hot.path), *options])
    assert result.exit_code == 0 and "neural" in result.stdout and "random keep 50%" in result.stdout


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"target": []}, "name a target"),
        ({"target": "lat"}, "did you mean `late`"),
        ({"target": "late", "selectors": ["en"]}, "did you mean 'enn'"),
        ({"target": "late", "selectors": ["{selector: enn, kk: 1}"]}, "^kk: unknown key"),
    ],
)
def test_mistakes_are_named(site, options, said):
    site.hot.write("a.csv", orders(30))
    with pytest.raises(UsageError, match=said):
        api.compare(site.hot.path, **options)
