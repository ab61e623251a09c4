"""Every selector, from a policy through apply and restore."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from retention_agent.selectors.registry import BUILT_IN
from tests.site import SHARED, needs_shared, orders

FRACTIONS = {
    "random",
    "variance",
    "pca",
    "autoencoder",
    "ridge",
    "lasso",
    "balanced",
    "coreset",
    "multigraph",
    "embedded",
    "missing",
}


def messy():
    """Noisy labels, outliers, missing values and repeats, so that every method has something to find."""
    table = orders(500)
    flipped = table["late"].to_numpy() ^ (np.arange(500) % 10 == 0)
    far = np.where(np.arange(500) % 25 == 1, 900, table["distance"].to_numpy())
    table = table.set_column(6, "late", pa.array(flipped)).set_column(3, "distance", pa.array(far))
    return pa.concat_tables([table, table.slice(0, 30)])


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_selector_runs_from_a_policy_and_is_undone(site, name):
    step = {"selector": name} | ({"fraction": 0.34} if name in FRACTIONS else {})
    site.policy([step], target="late", ignore=["id"], guard={"enforce": False}).hot.write("a.csv", messy())
    originals, before = site.hot.snapshot(), site.hot.size()
    result = site("run")
    assert result["bytes"]["reclaimed"] == before - site.hot.size() > 0
    assert result["impact"]["kind"] == "estimate"
    assert site("run")["status"] == "nothing_to_do"
    site.lose_state()
    site("restore")
    site.assert_holds(originals)


def test_the_guard_refuses_a_plan_over_budget(site):
    site.policy([{"selector": "random", "fraction": 0.998}], target="distance").hot.write(
        "a.csv", orders(12_000)
    )
    before = site.hot.snapshot()
    result = site("run", code=3)
    assert (result["impact"]["metric"], site.hot.snapshot(), site.cold.parts()) == ("r2", before, [])
    assert result["impact"]["loss_bound"] > 0.01 and result["status"] == "refused"


@needs_shared
@pytest.mark.slow
def test_real_flights_with_dates_categories_and_gaps(any_site):
    flights = pq.read_table(SHARED / "data/flights.parquet").take(np.arange(0, 336_776, 20))
    site = any_site.policy(
        [{"selector": "enn"}, {"selector": "pca", "fraction": 0.2}], target="late", guard={"enforce": False}
    )
    site.hot.write("a.parquet", flights[:8000])
    site.hot.write("b.csv", flights[8000:])
    originals = site.hot.snapshot()
    result = site("run")
    assert (
        result["columns_forgotten"]
        and result["rows"]["after"] < len(flights)
        and result["impact"]["before"] > 0.85
    )
    site.lose_state()
    site("restore")
    site.assert_holds(originals)


@pytest.mark.parametrize("command", ["--help", "validate", "status"])
def test_quick_commands_import_no_machine_learning(site, command):
    site.policy(
        [{"selector": name, "fraction": 0.1} for name in ("enn", "autoencoder", "coreset")], target="late"
    )
    site.hot.write("a.csv", orders())
    arguments = [command] if command == "--help" else site.arguments(command)
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "retention_agent", *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported and not imported & {
        "sklearn",
        "scipy",
        "torch",
        "lightgbm",
        "faiss",
        "numba",
        "pandas",
    }


@pytest.mark.slow
def test_a_rule_reports_its_effect_on_rows_that_a_selector_left(site):
    site.hot.write("a.csv", orders(600))
    site.policy([{"selector": "random", "fraction": 0.1}], target="late", guard={"enforce": False})("run")
    assert site.policy("city = 'Oslo'", target="late")("run")["impact"]["kind"] == "estimate"
