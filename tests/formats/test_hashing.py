"""A hash is of the value, not of its type, its spelling or the program that saved it."""

import json
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from retention_agent.formats.hashing import row_hashes, value_hashes
from retention_agent.formats.registry import format_name, get_format
from retention_agent.policy.model import CsvOptions

NOON = datetime(2024, 2, 29, 12, 30, 5, 250_000)
ID = UUID("12345678-9abc-def0-1234-56789abcdef0")


def typed(value, *kinds):
    return [pa.array([value], kind) for kind in kinds]


def plain(*values):
    return [pa.array([value]) for value in values]


SAME = {
    "missing": plain(None, np.nan, "", "  ", "NaN", "NA", b"") + typed(None, pa.int8(), pa.list_(pa.int8())),
    "zero": plain(0, -0.0, False, "false", "-0", "0e5", Decimal("0E-10")),
    "one": plain(1, 1.0, 1 + 2e-16, True, "true", "True", "TRUE", "+1", "1.", Decimal("1.00"))
    + typed(1, pa.int8(), pa.uint64(), pa.float32(), pa.decimal32(3, 1), pa.decimal256(60, 30), pa.bool8()),
    "minus one": plain(-1, -1.0, "-1", "-01.0", Decimal(-1)) + typed(-1, pa.int8()),
    "zip": plain(2116, "02116", " 2116\t", "2.116e3"),
    "long": plain(1234567890123456789, "1234567890123456789", Decimal("1234567890123456789.00")),
    "next long": plain(1234567890123456790, "+01234567890123456790"),
    "least": plain(-(2**63), -(2.0**63), str(-(2**63))),
    "unsigned": plain(2.0**63, str(2**63)) + typed(2**63, pa.uint64()),
    "greatest": plain(str(2**64 - 1), Decimal(2**64 - 1)) + typed(2**64 - 1, pa.uint64()),
    "longer": plain("1234567890123456789012345", Decimal("1234567890123456789012345.0")),
    "next longer": plain("1234567890123456789012346"),
    "huge": plain(1e30, "1e30", Decimal(10**30)),
    "fraction": plain(1.1, 1.1000000000000003, "1.10", Decimal("1.1")) + typed(1.1, pa.float32()),
    "negative fraction": plain(-1.1, "-1.1", Decimal("-1.1")),
    "near fraction": plain(1.100000001),
    "infinity": plain(np.inf, "inf", "Infinity") + typed(np.inf, pa.float32()),
    "too great": plain("1e999"),
    "too small": plain("1e-999"),
    "day": plain(date(2024, 3, 1), datetime(2024, 3, 1), "2024-03-01", "2024-02-29T19:00-05:00")
    + typed(date(2024, 3, 1), pa.date64()),
    "no such day": plain("2024-02-30"),
    "far day": plain(date(9999, 12, 31), datetime(9999, 12, 31), "9999-12-31 00:00:00"),
    "instant": plain("2024-02-29 12:30:05.25", "2024-02-29T12:30:05.250000000Z", "2024-02-29 13:30:05.25+01")
    + plain("2024-02-29T18:00:05.250+0530")
    + typed(NOON, pa.timestamp("ms"), pa.timestamp("ns"))
    + typed(NOON.replace(tzinfo=UTC), pa.timestamp("us", "Asia/Tokyo")),
    "time": plain(time(12, 30), "12:30", "12:30:00.000") + typed(time(12, 30), pa.time32("s")),
    "duration": typed(timedelta(seconds=3), pa.duration("s"), pa.duration("ns")),
    "text": typed("größe 12 cm", pa.string(), pa.large_string(), pa.string_view(), pa.json_())
    + typed("größe 12 cm", pa.dictionary(pa.int8(), pa.string())),
    "bytes": typed(b"\xff1", pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(2)),
    "padded bytes": plain(b"\xff1\0"),
    "uuid": plain(str(ID)) + typed(ID.bytes, pa.uuid()),
    "list": plain([1.0, None, 2.0], "[1,null,2]", '[ 1.0, null, "2" ]')
    + typed([1, None, 2], pa.large_list(pa.int8()), pa.list_(pa.int8(), 3), pa.list_view(pa.int8())),
    "other order": plain([2, None, 1]),
    "shorter": plain([1, None]),
    "empty list": plain([], "[]", "[ ]"),
    "empty object": plain({"a": None}, "{}"),
    "object": plain({"a": 1, "b": 2}, '{"b":2,"a":true,"c":null}')
    + typed([("b", 2), ("a", 1)], pa.map_(pa.string(), pa.int8())),
    "swapped object": plain({"a": 2, "b": 1}),
    "deep": plain({"a": [{"b": "é/ x"}, {"b": None}]}, '{"a": [{"b": "\\u00e9\\/ x"}, {}]}'),
    "not json": plain("[1 2]"),
    "other not json": plain("[1 3]"),
}


@pytest.mark.parametrize("name", SAME)
def test_every_type_and_spelling_of_a_value_agrees(name):
    expected = value_hashes(SAME[name][0]).item()
    assert (expected == 0) == (name == "missing")
    for array in SAME[name]:
        among = pa.concat_arrays([array, pa.nulls(1, array.type), array, array])
        chunked = pa.chunked_array([array, among[:0], among[1:3]])
        assert value_hashes(chunked).tolist() == [expected, 0, expected], array


def test_different_values_differ():
    assert len({value_hashes(arrays[0]).item() for arrays in SAME.values()}) == len(SAME)


def test_a_hash_does_not_depend_on_the_values_beside_it():
    texts = [array for arrays in SAME.values() for array in arrays if array.type == pa.string()]
    alone = [value_hashes(array).item() for array in texts]
    assert value_hashes(pa.concat_arrays(texts * 300)[3:]).tolist() == (alone * 300)[3:]


def test_stored_hashes_never_change():
    pinned = {
        "one": 0x3564B439CD1E1F16,
        "minus one": 0xF6D2B5621392381E,
        "longer": 0x3BFE325FA9795F25,
        "fraction": 0xC5602D6AE6818610,
        "instant": 0x54395ECCFBD849AF,
        "text": 0xD68E51C36CD2167F,
        "bytes": 0xC6C30D4DF37E0CE7,
        "list": 0x4DAE300250CA5E24,
        "deep": 0xB7E9C35B80130C51,
    }
    hashes = {name: value_hashes(SAME[name][0]) for name in pinned}
    assert {name: column.item() for name, column in hashes.items()} == pinned
    assert row_hashes(hashes, 7).item() == 0x453D453A568CFC2F


def test_a_float32_agrees_with_its_shortest_spelling():
    rng = np.random.default_rng(0)
    values = pa.array((rng.normal(size=20_000) * 10.0 ** rng.integers(-20, 7, 20_000)).astype(np.float32))
    assert np.array_equal(value_hashes(values), value_hashes(values.cast(pa.string())))


@pytest.mark.parametrize("kind", [pa.int64(), pa.binary()], ids=str)
def test_similar_values_get_well_mixed_hashes(kind):
    hashes = value_hashes(pa.array(np.arange(10**9, 10**9 + 50_000)).cast(pa.string()).cast(kind))
    flips = np.unpackbits((hashes[1:] ^ hashes[:-1]).view(np.uint8)).reshape(-1, 64).mean(axis=0)
    assert len(set(hashes)) == len(hashes)
    assert np.abs(flips - 0.5).max() < 0.02


def test_a_row_is_its_named_values():
    one, two, none = (value_hashes(pa.array([value])) for value in (1, 2, None))
    row = row_hashes({"a": one, "b": two}, 5)
    assert row == row_hashes({"B": two, "c": none, "A": one}, 5)
    assert row != row_hashes({"a": two, "b": one}, 5)
    assert row != row_hashes({"a": one, "b": two}, 6)
    assert len(row_hashes({"a": one[:0]}, 5)) == 0


def hashes_of(path):
    file_format = get_format(format_name(path.name))
    table = pa.Table.from_batches(
        file_format.read(path, file_format.survey(path, path.name, CsvOptions()).layout)
    )
    return row_hashes({name: value_hashes(table[name]) for name in table.column_names}, 1).tolist()


def save_with_pandas(source, out):
    frame = pd.read_parquet(source) if source.suffix == ".parquet" else pd.read_csv(source)
    if out.suffix == ".jsonl":
        frame.to_json(out, orient="records", lines=True, date_format="iso", double_precision=15)
    else:
        (frame.to_csv if out.suffix == ".csv" else frame.to_parquet)(out, index=False)


def save_with_polars(source, out):
    frame = {".parquet": pl.read_parquet, ".csv": pl.read_csv, ".jsonl": pl.read_ndjson}[source.suffix](
        source
    )
    {".parquet": frame.write_parquet, ".csv": frame.write_csv, ".jsonl": frame.write_ndjson}[out.suffix](out)


def save_with_duckdb(source, out):
    duckdb.connect(config={"threads": 1}).execute(f"COPY (FROM '{source}') TO '{out}'")


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("save", [save_with_pandas, save_with_polars, save_with_duckdb])
def test_rows_are_recognised_after_saving_again(save, suffix, tmp_path):
    rows = [
        {
            "id": 10**18 + n,
            "count": n if n % 3 else None,
            "share": 1 + n / 7,
            "late": n % 2 == 0,
            "zip": f"{n:05}",
            "day": date(2024, 1, 1) + timedelta(n),
            "at": (NOON + timedelta(hours=n)).replace(tzinfo=UTC),
            "note": ['a, "b"/é', "", None, " padded "][n % 4],
        }
        for n in range(60)
    ]
    pq.write_table(pa.Table.from_pylist(rows), first := tmp_path / "first.parquet")
    save(first, second := tmp_path / "second.csv")
    save(second, third := tmp_path / f"third.{suffix}")
    assert hashes_of(first) == hashes_of(second) == hashes_of(third)
    assert len(set(hashes_of(first))) == len(rows)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
@pytest.mark.parametrize("save", [save_with_polars, save_with_duckdb])
def test_nested_values_are_recognised_after_saving_again(save, suffix, tmp_path):
    rows = [{"tags": ["é"] * n, "user": {"n": n} | ({"scores": [n, 0.5]} if n % 2 else {})} for n in range(9)]
    (first := tmp_path / "first.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    save(first, second := tmp_path / f"second.{suffix}")
    assert hashes_of(first) == hashes_of(second)


def test_hashing_imports_no_heavy_library():
    script = """
import sys
from retention_agent.formats.hash_text import encode_texts
from retention_agent.formats.hashing import row_hashes, value_hashes
row_hashes({"a": value_hashes(encode_texts([" a", "0", "9" * 20, "12:30", '{"a":[1]}']).cast("string"))}, 1)
sys.exit(bool({"pandas", "numba", "duckdb"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
