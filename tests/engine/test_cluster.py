"""A real Dask scheduler with two worker processes, on S3."""

import os
import signal

import pytest

import retention_agent
from tests.site import Prefix, Site, orders

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def cluster(seaweedfs):
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as started:
        yield started


@pytest.fixture
def lake(tmp_path, seaweedfs):
    bucket = seaweedfs.bucket()
    site = Site(tmp_path, Prefix(seaweedfs, "hot", bucket), Prefix(seaweedfs, "cold", bucket))
    for i in range(12):
        site.hot.write(f"batch={i}/a.{'csv' if i % 2 else 'parquet'}", orders(1000, start=1000 * i))
    return site


def on(cluster):
    return {"limits": {"max_fraction": 1, "scheduler": cluster.scheduler_address}}


@pytest.mark.slow
def test_the_plan_equals_the_local_one_and_no_data_passes_the_coordinator(lake, cluster, monkeypatch):
    from retention_agent.planner.sample import read
    from retention_agent.stores.s3.storage import S3Storage

    # A sample smaller than the source, so that the workers score the rest.
    monkeypatch.setattr(read, "_MAX_ROWS", 6000)
    steps = [{"selector": "where", "sql": "batch = 3"}, {"selector": "enn"}]
    keys = {"target": "late", "ignore": ["id"], "guard": {"enforce": False}}
    local = retention_agent.plan(lake.policy(steps, **keys).policy_file, state=lake.root / "local")
    monkeypatch.delattr(S3Storage, "fetch")
    remote = retention_agent.plan(lake.policy(steps, **keys, **on(cluster)).policy_file, state=lake.state)
    assert remote.files == local.files and remote.result.impact == local.result.impact
    assert remote.result.impact.sampled
    assert lake("apply")["rows"] == vars(local.result.rows)


@pytest.mark.slow
def test_killing_a_worker_in_mid_run_loses_and_doubles_nothing(lake, cluster):
    originals = lake.hot.snapshot()
    with distributed.Client(cluster, set_as_default=False) as client:
        victims = list(client.run(os.getpid).values())[:1]

    def kill_one(activity, done, total):
        if (activity, done) == ("Rewriting", 3):
            os.kill(victims.pop(), signal.SIGKILL)

    policy = lake.policy("id % 2 = 0", **on(cluster)).policy_file
    result = retention_agent.run(policy, state=lake.state, progress=kill_one)
    assert (victims, result.rows.after, len(lake.cold.parts())) == ([], 6000, 12)
    assert [
        i for name in lake.hot.names() for i in lake.hot.table(name)["id"].to_pylist() if i % 2 == 0
    ] == []
    assert not lake.hot.client.list_multipart_uploads(Bucket=lake.hot.bucket).get("Uploads")
    lake("restore")
    lake.assert_holds(originals)


@pytest.mark.slow
def test_duplicates_are_found_alike_by_workers_and_in_files_too_large_for_them(lake, cluster, monkeypatch):
    lake.hot.write("batch=1/b.parquet", orders(1000, start=1000).take([*range(1000), *range(700)]))
    local = retention_agent.plan(lake.policy(["duplicates"]).policy_file, state=lake.root / "local")
    # Room for 1,250 rows at a time.
    monkeypatch.setattr("retention_agent.rules.duplicates.BYTES_A_ROW", 200_000)
    remote = retention_agent.plan(lake.policy(["duplicates"], **on(cluster)).policy_file, state=lake.state)
    assert remote.files == local.files and local.result.rows.before - local.result.rows.after >= 700
