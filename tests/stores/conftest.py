import pytest
from botocore.retries.standard import ExponentialBackoff

from tests.servers import PROGRAMS, FaultProxy
from tests.stores.sites import Folder, Prefix


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@pytest.fixture(params=PROGRAMS)
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["local", *PROGRAMS])
def site(request, tmp_path):
    return (
        Folder(tmp_path)
        if request.param == "local"
        else Prefix(tmp_path, request.getfixturevalue(request.param))
    )


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr(ExponentialBackoff, "delay_amount", lambda *_: 0)


@pytest.fixture
def proxy(s3):
    with FaultProxy(s3.endpoint) as started:
        yield started
