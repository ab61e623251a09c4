"""S3 replies that fail, time out or succeed without an answer, at every write of a command."""

import itertools

import pytest

from tests.engine.scenes import Scene
from tests.servers import FaultProxy
from tests.site import Prefix, Site, orders


@pytest.fixture
def proxy(s3, monkeypatch):
    # With no retries to hide behind, every fault reaches the agent.
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with FaultProxy(s3.endpoint) as started:
        yield started


def site_behind(proxy, server, root, bucket):
    site = Site(root, Prefix(server, f"{root.name}/hot", bucket), Prefix(server, f"{root.name}/cold", bucket))
    for store in (site.hot, site.cold):
        store.place["endpoint_url"] = proxy.endpoint
    return site


@pytest.mark.parametrize("operation", ["apply", "restore", "expire"])
@pytest.mark.parametrize("kinds", [["drop"], ["fail", "timeout", "deny"]], ids=["unanswered", "not done"])
@pytest.mark.slow
def test_a_fault_at_every_write(tmp_path, s3, proxy, operation, kinds):
    bucket = s3.bucket()
    for method in ("PUT", "DELETE"):
        for nth in itertools.count(1):
            scene = Scene(site_behind(proxy, s3, tmp_path / f"{method}{nth}", bucket), operation, turn=nth)
            fault = proxy.inject(
                kinds[nth % len(kinds)], method, path=r"\.(json|csv|parquet|log)(\?|$)", nth=nth
            )
            assert scene.site.command(scene.command).code in (0, 1, 4)
            proxy.clear()
            scene.check_readers()
            scene.check_recovery(finish_first=nth % 2)
            if not fault.fired:
                break
        assert nth > 1


def test_an_owners_upload_just_before_the_swap_wins(tmp_path, s3, proxy):
    site = site_behind(proxy, s3, tmp_path, s3.bucket()).policy("id < 50")
    site.hot.write("a.csv", orders())
    proxy.inject("pass", "PUT", path=r"hot/a\.csv", action=lambda: site.hot.write("a.csv", b"id\n1\n"))
    assert site("run", code=4)["bytes"]["reclaimed"] == 0
    assert (site.hot.read("a.csv"), site.cold.parts()) == (b"id\n1\n", [])
