"""The monthly saving, against sums worked out by hand."""

import pytest

from retention_agent.commands.savings import monthly_saving
from retention_agent.ledger.results import TierTotal, Totals
from retention_agent.policy.model import Policy
from tests.site import orders

GB = 1024**3


def saving(tier, held, totals=None, source="s3://hot/x", **keys):
    values = {"version": 1, "name": "p", "source": source, "forget": (), "tiers": [tier]}
    total = TierTotal(tier["path"], tier.get("storage_class"), parts=held["objects"], **held)
    return monthly_saving(Policy.model_validate(values | keys), Totals(tiers=(total,), **(totals or {})))


def test_configured_prices_are_used_and_the_guards_data_is_paid_for():
    totals = {"reclaimed_bytes": 100 * GB, "overhead_bytes": 10 * GB}
    held, source = {"bytes": 40 * GB, "objects": 5}, {"path": "/hot", "price": 0.1}
    found = saving({"path": "/cold", "price": 0.02}, held, totals, source)
    assert (found.source, found.storage, found.net, found.assumed) == pytest.approx((10, 1, 9, False))


def test_small_objects_can_make_a_cold_class_a_loss():
    count = 1024**2
    held = {"bytes": GB, "objects": count, "object_sizes": {1: count}}
    found = saving({"path": "s3://c", "storage_class": "STANDARD_IA"}, held, {"reclaimed_bytes": GB})
    assert found.minimums == pytest.approx(127 * 0.0125)
    assert found.requests == pytest.approx(count * 0.015 / 1000 / 12)
    assert found.net < 0 and found.assumed


def test_glacier_bills_its_index_and_its_minimum_days():
    tier = {"path": "s3://c", "storage_class": "DEEP_ARCHIVE", "request_price": 0}
    found = saving(tier, {"bytes": 1000 * GB, "objects": 1024**2}, delete_after="60d")
    assert found.storage + found.minimums == pytest.approx(3 * (1032 * 0.00099 + 8 * 0.023))
    assert found.requests == 0


def test_status_and_report_show_it(site):
    site.policy("id < 100", source={"price": 1e6}).hot.write("a.csv", orders())
    reclaimed = site("run")["bytes"]["reclaimed"]
    assert site("status")["saving"] == site("report")["saving"]
    assert site("status")["saving"]["source"] == pytest.approx(reclaimed / GB * 1e6)
    assert f"${reclaimed / GB * 1e6:.2f} in the source" in site.command("status").out
