import pytest

from tests.servers import PROGRAMS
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
