"""`verify` names what is wrong, and `restore` never uses it."""

from tests.engine.helpers import flip
from tests.site import orders


def test_a_flipped_byte_a_missing_part_and_a_detached_file_are_each_named(any_site):
    site, parts = any_site.policy("id < 50"), []
    for name in ("flipped.csv", "missing.parquet", "detached.csv", "sound.csv"):
        site.hot.write(name, orders(seed=len(name)))
        site("run")
        parts += set(site.cold.parts()) - set(parts)
    assert site("verify")["status"] == "ok"
    flip(site.cold, parts[0])
    site.cold.remove(parts[1])
    site.hot.remove("detached.csv")
    problems = site("verify", code=1)["problems"]
    assert {(p["kind"], p["path"], p["part"] and f"test/{p['part']}") for p in problems} == {
        ("damaged", "flipped.csv", parts[0]),
        ("missing", "missing.parquet", parts[1]),
        ("detached", "detached.csv", None),
    }
    assert [file["path"] for file in site("restore", code=4)["files"]] == ["sound.csv"]
    assert len(site.hot.table("flipped.csv")) == 150
