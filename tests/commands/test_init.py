"""What `init` prints works as it is."""

import os
import time

import pyarrow as pa
import pytest
from click.testing import CliRunner

from retention_agent import api, load_policy
from retention_agent.cli.main import cli
from retention_agent.errors import UsageError
from tests.site import Prefix, Site, orders


def start(site, source, *options):
    result = CliRunner().invoke(cli, ["init", str(source), *options], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    site.policy_file.write_text(result.stdout)
    return load_policy(site.policy_file)


def targets(policy):
    return [target.column for target in policy.target]


def test_each_target_option_adds_one(site):
    site.hot.write("a.csv", orders(60))
    site.hot.write("test.csv", orders(20, start=60))
    policy = start(site, site.hot.path, "--target", "late", "--target", "WEIGHT")
    assert "target: [late, weight]\n" in policy.text and policy.forget[0].selector == "balanced"
    assert "which stay: in test.csv" in policy.text
    assert api.init(site.hot.path, ["late", "weight"]).policy == policy.text
    with pytest.raises(UsageError, match="did you mean `weight`"):
        api.init(site.hot.path, ["late", "wieght"])


@pytest.mark.parametrize(("length", "said"), [(1000, "until you decide"), (2, "don't cover")])
def test_only_row_keys_are_ignored_and_bytes_are_left_to_the_user(site, length, said):
    columns = {
        "uuid": [f"k{i}" for i in range(200)],
        "product": [f"p{i % 150}" for i in range(200)],
        "review": [f"parcel number {i} came" for i in range(200)],
        "vector": [[i / 2, 1.0] for i in range(200)],
        "photo": [i.to_bytes(length, "big") for i in range(200)],
    }
    site.hot.write("a.parquet", pa.table({"id": range(200), "y": [0, 1] * 100} | columns))
    policy = start(site, site.hot.path, "--target", "y")
    comments = policy.text.replace("\n# ", " ")
    assert policy.ignore == ("id", "uuid") and "can't read photo (" in comments and said in comments


@pytest.mark.slow
def test_one_small_fresh_file_by_a_relative_path(site, monkeypatch):
    site.hot.write("my orders.csv", orders(150).drop_columns(["noise", "day", "city"]))
    monkeypatch.chdir(site.hot.path)
    policy = start(site, "my orders.csv", "--target", "LATE")
    assert (policy.name, targets(policy), policy.ignore) == ("my-orders", ["late"], ("id",))
    assert site.hot.names() == ["my orders.csv"]
    result = site("run")
    assert result["impact"] is not None and result["skipped"] == []


def test_unlabelled_tables_and_logs_with_the_policy_saved_among_them(site):
    site.hot.write("a.csv", pa.concat_tables([orders(100)] * 3))
    site.hot.write("app.log.1", b"up\n" * 20_000)
    site.hot.write("notes.txt", b"mine")
    os.utime(site.hot.path / "app.log.1", (time.time() - 40 * 86_400,) * 2)
    site.policy_file = site.hot.path / "policy.yaml"
    assert start(site, site.hot.path).target == () and "# target: late" in site.policy_file.read_text()
    site("run")
    assert (site.hot.names(), len(site.hot.table("a.csv"))) == (["a.csv", "notes.txt", "policy.yaml"], 100)


def test_only_files_that_are_no_tables(site):
    site.hot.write("scan.tiff", b"old")
    os.utime(site.hot.path / "scan.tiff", (0, 0))
    start(site, site.hot.path)
    assert site("run")["files_changed"] == 1


def test_a_partitioned_lake_on_s3(tmp_path, s3):
    site = Site(tmp_path, hot=Prefix(s3, "lake/orders"))
    for day in (1, 2):
        site.hot.write(
            f"dt=2024-01-0{day}/part.parquet", pa.concat_tables([orders(500, start=500 * day)] * 4)
        )
    policy = start(site, site.hot.place["path"], "--endpoint-url", s3.endpoint)
    assert policy.tiers[0].path.endswith("/lake/orders-archive") and "# time: dt" in policy.text
    assert site("run")["rows"]["after"] == 1000


@pytest.mark.parametrize(
    "name", ["=1+1", "a: #b", "<script>", "null", "007", "é\u2028\"'\\😀", "x\ny", "[red]"]
)
def test_odd_names_survive(site, name):
    keys = [f"k{i}" for i in range(60)]
    site.hot.write("a.parquet", pa.table({name: [0, 1] * 30, f"{name} key": keys, "x": [1.5] * 60}))
    policy = start(site, site.hot.path, "--target", name)
    assert (targets(policy), policy.ignore) == ([name], (f"{name} key",))
    assert start(site, site.hot.path).target == ()


def test_ambiguous_dates_are_named_and_not_guessed(site):
    site.hot.write("a.csv", b"day,n\n01/02/2024,1\n03/04/2024,2\n")
    policy = start(site, site.hot.path)
    assert policy.source.csv.date_order is None and "# csv: {date_order: dmy}" in policy.text
    site("plan")


def test_mistakes_name_their_cause(site):
    with pytest.raises(UsageError, match="no files"):
        api.init(site.hot.path)
    site.hot.write("a.csv", orders(30))
    with pytest.raises(UsageError, match=r"^target: .*did you mean `late`"):
        api.init(site.hot.path, "lat")
