"""What a released format stored opens, whole, in every later release. Never regenerate these files."""

import os

import pytest

from tests.engine.helpers import released_site
from tests.site import Folder, Site, orders

STORED = {
    1: (13, ["applied"] * 3, 90),
    2: (12, ["applied"] * 3 + ["erased", "restored"], 128),
    3: (7, ["applied"] * 2, 90),
}
"""By format: the number of parts, the history, and 30% of 300 new rows and of any restored ones."""


@pytest.fixture(params=STORED, ids=lambda version: f"format {version}")
def released(request, tmp_path):
    return released_site(request.param, tmp_path)


@pytest.mark.parametrize("snapshot", [True, False])
def test_it_is_verified_reported_and_restored(released, request, snapshot):
    parts, history, _ = STORED[request.node.callspec.params["released"]]
    if not snapshot:
        (released.cold.path / "released/ledger/snapshot").unlink(missing_ok=True)
    assert released("verify")["parts"] == parts
    assert [past["status"] for past in released("report")["history"]] == history
    # Only root can give a whole file back to the user who owned it then.
    in_place = os.geteuid() == 0
    released("restore", *(() if in_place else ("--to", released.root / "out")))
    restored = released if in_place else Site(released.root, Folder(released.root / "out"))
    restored.assert_holds(Folder(released.root / "originals").snapshot())


def test_the_guard_goes_on_from_its_stored_record(released, request):
    released.hot.write("new.csv", orders(300, start=1000))
    released.policy(
        [{"selector": "random", "fraction": 0.3}], name="released", target="late", guard={"enforce": False}
    )
    assert released("run")["steps"][0]["rows"] == STORED[request.node.callspec.params["released"]][2]


def test_a_file_that_it_thinned_is_recognised_after_an_edit(released):
    """Format 1 has no row digests, so the first run of this release takes them."""
    released.policy("false", name="released")("run")
    rows = released("query", "SELECT count(*) AS n FROM everything")["rows"]
    released.hot.write("a.csv", released.hot.read("a.csv").replace(b"Oslo", b"Rome", 1))
    assert released("query", "SELECT count(*) AS n FROM everything")["rows"] == rows
