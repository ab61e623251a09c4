"""What a released format stored opens, whole, in every later release. Never regenerate these files."""

import os
import tarfile
from pathlib import Path

import pytest

from tests.site import Folder, Site, orders


@pytest.fixture(params=sorted(Path(__file__).with_name("released").iterdir()), ids=lambda path: path.name)
def released(request, tmp_path):
    """Made-up tables after runs that took rows, a whole file, and blanked and dropped columns."""
    with tarfile.open(request.param) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    return Site(tmp_path)


def test_it_is_verified_reported_and_restored(released):
    assert released("verify")["parts"] == 13
    assert [past["status"] for past in released("report")["history"]] == ["applied"] * 3
    # Only root can give a whole file back to the user who owned it then.
    in_place = os.geteuid() == 0
    released("restore", *(() if in_place else ("--to", released.root / "out")))
    restored = released if in_place else Site(released.root, Folder(released.root / "out"))
    restored.assert_holds(Folder(released.root / "originals").snapshot())


def test_the_guard_goes_on_from_its_stored_record(released):
    released.hot.write("new.csv", orders(300, start=1000))
    released.policy(
        [{"selector": "random", "fraction": 0.3}], name="released", target="late", guard={"enforce": False}
    )
    assert released("run")["steps"][0]["rows"] == 90
