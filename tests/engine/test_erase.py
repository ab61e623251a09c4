"""`erase` and `restore --where`, and deleting rules that can't reach all their matches."""

import io
import itertools
import json
import shutil
import tarfile
import zipfile

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import retention_agent
from tests.engine.helpers import Chain, later, on_disk, released_site, versions
from tests.killing import KILLED, interrupt
from tests.site import Folder, Prefix, Site, as_bytes, decompressed, orders, same_content

SECRET = "N77zzX"
WHERE = f"tail = '{SECRET}'"
NOTHING = {"hot": 0, "archive": 0, "reserve": 0}


def flights(count, start=0):
    """Each flight of one aircraft also has a remark that nothing else has."""
    table, mine = orders(count, start), [i % 25 == 3 for i in range(start, start + count)]
    tails = pa.array([SECRET if own else f"N{i % 40}" for i, own in enumerate(mine)])
    remarks = [f"zzX-remark-{i}" if own else "none given" for i, own in enumerate(mine, start)]
    return table.append_column("tail", tails.dictionary_encode()).append_column("remark", pa.array(remarks))


def without(table):
    return table.filter(pc.not_equal(table["tail"].cast(pa.string()), SECRET))


def records(folder, name):
    lines = folder.read(name).splitlines()
    return map(json.loads, lines) if name.endswith(".jsonl") else folder.table(name).to_pylist()


def unpacked(name, data):
    """All that a file holds, decompressed."""
    yield data
    if data.startswith(b"PAR1"):
        for column in pq.ParquetFile(io.BytesIO(data)).read().columns:
            yield repr([getattr(chunk, "dictionary", chunk).to_pylist() for chunk in column.chunks]).encode()
    elif data.startswith(b"PK"):
        yield from map((archive := zipfile.ZipFile(io.BytesIO(data))).read, archive.namelist())
    elif ".tar" in name:
        for member in (pack := tarfile.open(fileobj=io.BytesIO(data))):  # noqa: SIM115
            yield from unpacked(member.name, pack.extractfile(member).read())
    else:
        yield decompressed(name.partition("@")[0], data)


def traces(site, secret="zzX"):
    blobs = on_disk(site)
    for place in (site.hot, site.cold):
        blobs |= versions(place) if isinstance(place, Prefix) else {}
    found = [
        name for name, data in blobs.items() if any(secret.encode() in one for one in unpacked(name, data))
    ]
    for catalog in site.state.glob("*/catalog.duckdb"):
        with duckdb.connect(catalog, read_only=True) as database:
            found += [catalog] * (secret in repr(database.sql("FROM files").fetchall()))
    return found


def assert_others_restore(site, tables):
    site("restore")
    for name, table in tables.items():
        if name.endswith(".parquet"):
            assert site.hot.table(name).to_pylist() == without(table).to_pylist()
        else:
            assert same_content(name, site.hot.read(name), as_bytes(name, without(table)))


@pytest.mark.parametrize("where", ["disk", pytest.param("versioned S3", marks=pytest.mark.slow)])
def test_nothing_is_left_of_erased_rows_and_the_others_restore(request, tmp_path, where):
    site = Site(tmp_path)
    if where != "disk":
        server = request.getfixturevalue("s3")
        site = Site(
            tmp_path, *(Prefix(server, name, server.bucket(versioned=True)) for name in ("hot", "cold"))
        )
    names = ["a.parquet", "b.csv.gz", "c.jsonl", "whole.parquet", "whole.csv", "held.csv"]
    tables = {name: flights(2500, 2500 * i) for i, name in enumerate(names)}
    for name, table in tables.items():
        site.hot.write(name, table)
    keys = {"target": "late", "ignore": ["id", "remark"], "guard": {"enforce": False}}
    assert (
        site.policy([{"selector": "random", "fraction": 0.5}], **keys)("run")["impact"]["kind"] == "certified"
    )
    site.policy(
        [{"selector": "columns", "names": "tail"}, {"selector": "files", "include": "whole.*"}], **keys
    )("run")
    site("restore", "--file", "held.csv")
    site("plan")
    site.policy("auto", source={"min_age": "1h"}, **keys).hot.write(
        "young.csv", young := flights(100, 50_000)
    )
    assert any("reserve" in str(name) for name in traces(site))
    before, planned = traces(site), site("erase", "--where", WHERE, "--dry-run")
    assert (traces(site), planned["remaining"]) == (before, NOTHING)
    result = site("erase", "--where", WHERE)
    assert (result["remaining"], result["erased"]) == (NOTHING, planned["erased"])
    assert result["erased"]["hot"] + result["erased"]["archive"] == site("status")["deleted_rows"] == 604
    assert result["erased"]["reserve"] > 0 and traces(site) == []
    assert site("query", "SELECT sum(rows) AS n FROM events WHERE step = '0:erase'")["rows"] == [{"n": 604}]
    assert site("verify")["problems"] == [] and site("explain")["forgotten"]
    assert_others_restore(site, tables | {"young.csv": young})
    assert traces(site) == []


@pytest.mark.slow
def test_a_kill_at_any_step_of_an_erasure_is_finished_by_the_next(tmp_path):
    model, tables = Site(tmp_path / "model"), {"a.csv": flights(100), "b.parquet": flights(100, 100)}
    for name, table in tables.items():
        model.hot.write(name, table)
    keys = {"source": {"path": "hot"}, "tiers": ["cold"]}
    model.policy(
        [{"selector": "where", "sql": "id % 2 = 0"}, {"selector": "columns", "names": "tail"}], **keys
    )("run")
    model.policy([{"selector": "files", "include": "b.*"}], **keys)("run")
    model.lose_state()
    for step in itertools.count(1):
        site = Site(shutil.copytree(model.root, tmp_path / str(step)))
        code = interrupt(site, "erase", "--where", WHERE, step=step)
        assert site("verify")["problems"] == []
        assert site("erase", "--where", WHERE)["remaining"] == NOTHING and traces(site) == []
        assert_others_restore(site, tables)
        if code != KILLED:
            break
    assert step > 20


def test_an_erasure_goes_on_once_packs_have_thawed(tmp_path, moto):
    chain = Chain(tmp_path, moto, [])
    site, tables = (
        chain.site,
        {"a.csv": flights(200), "b.parquet": flights(200, 200), "c.csv": without(flights(50, 400))},
    )
    for name, table in tables.items():
        site.hot.write(name, table)
    site("run")
    with later(91):
        site("run")
        first = site("erase", "--where", WHERE, code=4)
        assert (first["status"], first["erased"]["hot"]) == ("thawing", 8)
        assert site("erase", "--where", WHERE)["status"] == "erased"
        for name in chain.ice.parts():
            chain.ice.client.restore_object(
                Bucket=chain.ice.bucket, Key=f"ice/{name}", RestoreRequest={"Days": 1}
            )
            assert not any(b"zzX" in data for data in unpacked(name, chain.ice.read(name)))
        assert traces(site) == []
        assert_others_restore(site, tables)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("fate", ["deleted", "split", "edited"])
@pytest.mark.slow
def test_rows_are_erased_from_the_parts_of_rewritten_and_detached_files(site, name, fate):
    site.policy(
        [{"selector": "where", "sql": "id % 2 = 0"}, {"selector": "columns", "names": ["tail", "remark"]}]
    )
    site.hot.write(name, flights(200))
    site("run")
    table = site.hot.table(name)
    site.hot.remove(name)
    for i, some in enumerate({"deleted": [], "split": [table[:50], table[50:]], "edited": [table[5:]]}[fate]):
        site.hot.write(f"{i}{name}", some)
    assert site("erase", "--where", WHERE)["remaining"] == NOTHING and traces(site) == []
    site("restore", "--to", site.root / "out")
    out = Folder(site.root / "out")
    assert sum(len(out.table(path)["tail"].drop_null()) for path in out.names()) == 192


def test_protected_and_unreadable_rows_remain_and_are_named(site):
    site.policy("id % 2 = 0", protect={"rows": "id = 3", "files": "audit/**"})
    for name, start in (("a.csv", 0), ("audit/b.csv", 100)):
        site.hot.write(name, flights(100, start))
    site("run")
    site.hot.write("broken.parquet", b"PAR1 but no more")
    result = site("erase", "--where", WHERE, code=4)
    assert (result["status"], result["erased"]["hot"], result["remaining"]["hot"]) == ("incomplete", 1, 5)
    assert [skip["path"] for skip in result["skipped"]] == ["a.csv", "audit/b.csv", "broken.parquet"]


@pytest.mark.parametrize(
    ("where", "cause"),
    [("tial = 'x'", "did you mean `tail`"), ("id +", "not a SQL"), ("id", "true or false")],
)
@pytest.mark.parametrize("command", ["erase", "restore"])
def test_a_mistaken_condition_is_no_empty_answer(site, command, where, cause):
    site.policy("id % 2 = 0").hot.write("a.csv", flights(100))
    site("run")
    assert cause in site(command, "--where", where, code=2)["error"]


def test_a_deleting_rule_that_leaves_matches_says_so_and_erase_clears_its_text(site):
    site.policy("id % 2 = 0").hot.write("a.csv", flights(200))
    site("run")
    site.policy(WHERE, action="delete")
    assert "4 rows" in site("run", code=4)["skipped"][0]["reason"]
    site("restore")
    assert any("on hold" in skip["reason"] and skip["failed"] for skip in site("run", code=4)["skipped"])
    assert (
        "policy.yaml names a value"
        in retention_agent.erase(site.policy_file, WHERE, state=site.state).notes[0]
    )
    assert traces(site) == [] and site("run")["status"] == "nothing_to_do"
    assert site("explain")["forgotten"]


@pytest.mark.parametrize("how", ["rule", "erase", "expiry"])
@pytest.mark.parametrize("rows", [40, 12_000])
@pytest.mark.slow
def test_a_json_key_goes_with_its_only_line(site, how, rows):
    lines = [json.loads(line) for line in as_bytes("a.jsonl", orders(rows)).splitlines()]
    lines[5]["alice@example.com"] = 1
    site.hot.write("a.jsonl", "".join(json.dumps(line) + "\n" for line in lines).encode())
    keys = {"target": "late", "guard": {"enforce": False}}
    site.policy(
        [{"selector": "where", "sql": "id % 4 = 0"}, {"selector": "random", "fraction": 0.001}], **keys
    )("run")
    if how == "erase":
        site("erase", "--where", '"alice@example.com" IS NOT NULL')
    else:
        site.policy("id = 5", **keys | ({"action": "delete"} if how == "rule" else {}))("plan")
        site("apply")
    if how == "expiry":
        site.policy("false", delete_after="0s")("run")
    assert traces(site, "alice@example.com") == []


def test_erasing_from_format_1_leaves_no_key_in_its_manifests(tmp_path):
    released = released_site(1, tmp_path)
    assert any(
        b'"name":"city"' in released.cold.read(name) for name in released.cold.names() if "ledger" in name
    )
    assert released("erase", "--where", "id < 10")["remaining"] == NOTHING
    layouts = [
        change["file"].get("layout") or {}
        for name in released.cold.names()
        if "ledger/0" in name
        for change in json.loads(released.cold.read(name)).get("changes", ())
    ]
    assert {bool(layout["columns"]) for layout in layouts if layout.get("format") == "jsonl"} == {False}
    assert released("verify")["problems"] == []


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
@pytest.mark.parametrize("later_step", ["none", "blank", "drop", "whole"])
@pytest.mark.slow
def test_restore_where_puts_only_those_rows_back_in_their_places(site, name, later_step):
    site.hot.write(name, table := flights(200))
    site.hot.write("other.log", b"")
    originals = site.hot.snapshot()
    site.policy("id % 2 = 0")("run")
    if later_step == "whole":
        site.policy([{"selector": "files", "include": name}])("run")
    elif later_step != "none":
        site.policy([{"selector": "columns", "names": "noise"}], forgotten_columns=later_step)("run")
        site.policy("id % 3 = 0")("run")
    hot = set(site.hot.table(name)["id"].to_pylist()) if later_step != "whole" else set()
    mine = {*range(3, 200, 25)}
    assert site("restore", "--where", WHERE, "--dry-run")["files"][0]["rows"] == len(mine - hot)
    site("restore", "--where", WHERE, "--to", site.root / "out")
    assert site("restore", "--where", WHERE)["files"][0]["rows"] == len(mine - hot)
    noise, every = table["noise"].to_pylist(), later_step in ("none", "whole")
    expected = [{"id": id, "noise": noise[id] if every or id in mine else None} for id in sorted(hot | mine)]
    for folder in (site.hot, Folder(site.root / "out")):
        assert [{"id": row["id"], "noise": row.get("noise")} for row in records(folder, name)] == expected
    assert site("restore", "--where", WHERE)["status"] == "nothing_to_do"
    assert (
        site("query", "SELECT id, noise FROM everything ORDER BY id")["rows"]
        == table.select(["id", "noise"]).to_pylist()
    )
    site("restore")
    site.assert_holds(originals)
    assert site.cold.parts() == []


def test_cells_that_their_owner_has_overwritten_are_erased_with_their_row(site):
    site.policy([{"selector": "columns", "names": "remark"}]).hot.write("a.parquet", flights(100))
    site("run")
    site.hot.write("a.parquet", site.hot.table("a.parquet").to_pandas().fillna({"remark": "?"}).to_parquet())
    assert site("erase", "--where", WHERE)["remaining"] == NOTHING and traces(site) == []


def test_a_column_that_may_have_been_renamed_is_not_passed_over(site):
    site.policy("id % 2 = 0").hot.write("a.parquet", flights(200))
    site("run")
    site.hot.write("a.parquet", site.hot.table("a.parquet").rename_columns({"tail": "plane"}))
    assert "former name" in site("erase", "--where", f"plane = '{SECRET}'", code=4)["skipped"][0]["reason"]
    site("erase", "--where", f"plane = '{SECRET}' OR {WHERE}")
    assert traces(site) == []


def test_the_reserve_is_searched_when_its_file_is_gone(site):
    site.hot.write("a.parquet", flights(12_000))
    site.policy([{"selector": "random", "fraction": 0.5}], target="late", guard={"enforce": False})("run")
    site.hot.remove("a.parquet")
    assert site("erase", "--where", f"coalesce(tail, '') = '{SECRET}'")["erased"]["reserve"] > 0
    assert traces(site) == []


@pytest.mark.slow
def test_a_killed_erasure_is_finished_when_its_column_has_gone(tmp_path):
    for step in itertools.count(1, 3):
        site = Site(tmp_path / str(step)).policy("id = 2")
        site.hot.write("a.jsonl", b'{"id": 1, "email": "zzX"}\n{"id": 2}\n{"id": 3}\n')
        site("run")
        if interrupt(site, "erase", "--where", "email = 'zzX'", step=step) != KILLED:
            break
        assert site.command("erase", "--where", "email = 'zzX'").code in (0, 2) and traces(site) == []
        assert site("report")["history"][-1]["status"] == "erased"
    assert step > 10


def test_an_earlier_copy_of_a_part_brings_no_erased_row_back(site):
    site.policy("id % 2 = 0").hot.write("a.csv", flights(200))
    site("run")
    backup = {name: site.cold.read(name) for name in site.cold.parts()}
    site("erase", "--where", WHERE)
    site.cold.remove(*site.cold.parts())
    for name, content in backup.items():
        site.cold.write(name, content)
    site("repair")
    site("run")
    assert traces(site) == []
    assert_others_restore(site, {"a.csv": flights(200)})


def test_restoring_some_rows_does_not_open_the_others_to_selectors(site):
    steps = [{"selector": "random", "fraction": 0.3}, {"selector": "columns", "names": "noise"}]
    site.policy(steps).hot.write("a.csv", flights(1000))
    site("run")
    site("restore", "--where", WHERE, "--hold", "0s")
    assert site("run")["rows"]["after"] >= 700
