"""The example policies and the demo, run as they are."""

import json
import os
import shutil
import time
from datetime import date, timedelta

import pytest

from tests.site import REPOSITORY, Folder, Prefix, Site, orders, spawn

LONG_AGO = (time.time() - 100 * 86_400,) * 2


@pytest.mark.parametrize(
    "name", [*(pytest.param(name, marks=pytest.mark.slow) for name in ("auto", "selectors")), "logs", "erase"]
)
def test_an_example_policy_reclaims_space(tmp_path, name):
    site = Site(tmp_path, hot=Folder(tmp_path / "data"))
    shutil.copy(REPOSITORY / f"policies/{name}.yaml", site.policy_file)
    files = {
        "orders/a.csv": orders(8000),
        "orders/b.parquet": orders(8000, start=8000),
        "app.log": b"up\n" * 99,
    }
    for file, content in files.items():
        site.hot.write(file, content)
        os.utime(site.hot.path / file, LONG_AGO)
    originals, before = site.hot.snapshot(), site.hot.size()
    site("validate")
    assert site("run")["bytes"]["reclaimed"] == before - site.hot.size() > 0
    restored = site("restore")
    if name == "erase":
        assert (restored["files"], len(restored["gaps"])) == ([], 4)
    else:
        site.assert_holds(originals)


@pytest.mark.slow
def test_the_lake_example_leaves_ninety_days_untouched(tmp_path, s3):
    bucket = s3.bucket()
    site = Site(tmp_path, hot=Prefix(s3, "orders", bucket))
    text = (REPOSITORY / "policies/lake.yaml").read_text()
    text = text.replace("# endpoint_url: https://s3.example.com:9000", f"endpoint_url: {s3.endpoint}")
    site.policy_file.write_text(
        text.replace("s3://lake", f"s3://{bucket}").replace("s3://archive", f"s3://{s3.bucket()}")
    )
    names = {days: f"dt={date.today() - timedelta(days)}/part-0.parquet" for days in (10, 100, 200)}
    for days, name in names.items():
        site.hot.write(name, orders(6000, start=days * 1000))
    originals = site.hot.snapshot()
    assert site("run")["status"] == "applied"
    assert [days for days, name in names.items() if site.hot.read(name) != originals[name]] == [100, 200]


def test_every_example_is_run_here():
    assert {path.stem for path in (REPOSITORY / "policies").iterdir()} == {
        "auto",
        "selectors",
        "logs",
        "erase",
        "lake",
    }


@pytest.mark.slow
def test_the_demo_thins_made_up_data_and_proves_the_restore(tmp_path):
    answer = spawn("demo", "--json", cwd=tmp_path)
    demo = json.loads(answer.out)
    assert (answer.code, demo["data"], demo["restored_exactly"]) == (0, "made up", True)
    assert demo["result"]["rows"]["after"] < 10_000 and demo["result"]["impact"]["loss_bound"] <= 0.01
    assert [step["step"] for step in demo["result"]["steps"]] == ["1:balanced"]
    assert spawn("verify", "retention-demo/policy.yaml", cwd=tmp_path).code == 0
    assert spawn("demo", ".", cwd=tmp_path).code == 2
