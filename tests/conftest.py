import os

import pytest

pytest.register_assert_rewrite("tests.site", "tests.engine.scenes", "tests.engine.helpers")

from tests.site import Prefix, Site  # noqa: E402

pytest_plugins = ["tests.servers"]

# Test processes run side by side, and threads that spin while they wait would starve each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(autouse=True)
def _own_state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RETENTION_AGENT_STATE", str(tmp_path / "default-state"))


@pytest.fixture(autouse=True)
def _short_wait_for_requests_in_flight(monkeypatch):
    monkeypatch.setattr("retention_agent.engine.recovery.IN_FLIGHT_SECONDS", 0.3)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture(params=["disk", "s3"])
def any_site(request, tmp_path):
    """Source and tier on disk, then both on an S3 server."""
    if request.param == "disk":
        return Site(tmp_path)
    server = request.getfixturevalue("s3")
    bucket = server.bucket()
    return Site(tmp_path, Prefix(server, "hot", bucket), Prefix(server, "cold", bucket))
