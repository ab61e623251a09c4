"""Nothing taken stays behind, nothing bad is accepted, and a refusal says why."""

import errno
import os
import random
import subprocess
import sys
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyroaring import BitMap

from retention_agent.errors import FileError
from retention_agent.formats.base import LocalPart
from retention_agent.formats.parquet import assembler, encoder, thrift, writer
from retention_agent.formats.parquet.format import FORMAT
from tests.formats.parquet.checks import History, duck, read, survey, traces

SECRET = "zz-secret"
NUMBER = 0x7A7A7A7A12345678


def write(folder, table, **options):
    pq.write_table(table, folder / "f.parquet", **options)
    return History(folder / "f.parquet", folder)


def with_secret(rows):
    """Row 1 has the greatest value of every column, which statistics would show."""
    words = pa.array([SECRET if n == 1 else f"w{n % 3}" for n in range(rows)])
    coded = words.dictionary_encode()
    nested = pa.ListArray.from_arrays(np.arange(rows + 1), coded)
    number = [NUMBER if n == 1 else n % 3 for n in range(rows)]
    return pa.table({"word": words, "coded": coded, "nested": nested, "number": number})


def has_secret(path):
    return traces(path, SECRET.encode()) or traces(path, NUMBER.to_bytes(8, "little"))


@pytest.mark.parametrize("rows", [12, 12_000])
@pytest.mark.parametrize("store_schema", [True, False])
@pytest.mark.parametrize("how", ["row", "cells"])
def test_a_taken_value_leaves_no_trace(rows, store_schema, how, tmp_path):
    table = with_secret(rows)
    history = write(
        tmp_path, table, row_group_size=rows // 3, store_schema=store_schema, write_page_index=True
    )
    earlier = history.take([0]).rows
    out = history.take([1, 2]) if how == "row" else history.take(columns=table.column_names, cells=[1, 2])
    part = out.rows if how == "row" else out.cells
    assert has_secret(part)
    assert not has_secret(out.hot)
    assert not has_secret(earlier)
    FORMAT.scrub_part(part, BitMap([1]), scrubbed := tmp_path / "scrubbed")
    assert not has_secret(scrubbed)
    history.parts[0] = LocalPart(history.parts[0].kind, scrubbed)
    expected = table.to_pylist()
    expected[1:2] = [] if how == "row" else [dict.fromkeys(table.column_names)]
    assert pq.read_table(history.restore()).to_pylist() == expected


def test_a_nested_dictionary_keeps_row_groups_from_being_copied(tmp_path):
    history = write(tmp_path, with_secret(12).select(["nested"]), row_group_size=4)
    assert not has_secret(history.take([1]).hot)


@pytest.mark.parametrize("threads", [False, True])
@pytest.mark.parametrize(
    "damage",
    [
        lambda x: np.where(x == 0, -0.0, x),
        lambda x: x[::-1],
        lambda x: x[:-1],
        lambda x: pa.array(x, mask=x == 0),
    ],
)
def test_an_encoder_that_changes_values_is_caught(damage, threads, tmp_path, monkeypatch):
    history = write(tmp_path, pa.table({"x": np.arange(9.0)}))
    encode = encoder.encode

    def faulty(table, file_format):
        changed = pa.table({"x": damage(table["x"].to_numpy())})
        return encode(changed if table.num_columns == 1 else table, file_format)

    monkeypatch.setattr(encoder, "encode", faulty)
    monkeypatch.setattr(writer, "_SMALL_BYTES", 0 if threads else 10**6)
    with pytest.raises(FileError, match="did not read back"):
        history.take([5])


@pytest.mark.parametrize("operation", ["split", "rebuild", "scrub"])
def test_a_bit_flipped_in_any_write_is_caught(operation, tmp_path, monkeypatch):
    table = pa.table({"x": np.arange(90.0), "y": np.arange(90)})
    history = write(tmp_path, table, row_group_size=30, write_page_index=True)
    part = history.take([0, 1]).rows
    run = {
        "split": lambda: history.take([2], ["y"], [3]),
        "rebuild": history.restore,
        "scrub": lambda: FORMAT.scrub_part(part, BitMap([0]), tmp_path / "scrubbed"),
    }[operation]
    real, rng = os.write, random.Random(0)
    state = {"writes": 0, "bad": 0}

    def flaky(descriptor, data):
        data = bytearray(data)
        state["writes"] += 1
        if state["writes"] == state["bad"]:
            data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        return real(descriptor, data)

    monkeypatch.setattr(assembler.os, "write", flaky)
    while True:
        state.update(writes=0, bad=state["bad"] + 1)
        try:
            run()
        except FileError as error:
            assert "did not read back" in str(error)
        else:
            break
    assert 2 <= state["writes"] < state["bad"]


def test_a_full_disk_is_an_os_error(tmp_path, monkeypatch):
    history = write(tmp_path, pa.table({"x": range(99)}), row_group_size=9)

    def full(descriptor, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(writer, "_SMALL_BYTES", 0)
    monkeypatch.setattr(assembler.os, "write", full)
    with pytest.raises(OSError, match="No space"):
        history.take(range(0, 99, 2))


def test_a_damaged_file_is_refused_or_rewritten_as_it_reads(tmp_path):
    whole = write(tmp_path, with_secret(12), write_page_checksum=True).path.read_bytes()
    rng, refused = random.Random(0), 0
    for _ in range(150):
        data = bytearray(whole)
        data[rng.randrange(len(data))] = rng.randrange(256)
        (path := tmp_path / "damaged").write_bytes(data)
        try:
            before = read(path)
            history = History(path, tmp_path)
            history.take([0])
            assert len(read(history.restore())) == len(before)
        except FileError as error:
            assert SECRET not in str(error)
            refused += 1
    assert refused > 20


@pytest.mark.parametrize("content", [b"", b"PAR1", b"a,b\n1,2\n" * 9, b"PAR1" + bytes(40)])
def test_other_content_is_named(content, tmp_path):
    (path := tmp_path / "f.parquet").write_bytes(content)
    with pytest.raises(FileError, match="no Parquet footer"):
        survey(path)


def test_columns_that_cannot_be_told_apart_are_refused(tmp_path):
    with pytest.raises(FileError, match="same name"):
        write(tmp_path, pa.Table.from_arrays([[1], [2]], ["a", "a"]))
    history = write(tmp_path, pa.table({"__ROW_ID": [7, 8]}))
    assert "__row_id" in survey(history.path).unwritable
    assert read(history.path).to_pydict() == {"__ROW_ID": [7, 8]}
    with pytest.raises(FileError, match="rename"):
        history.take([0])


def test_impossible_cuts_are_refused(tmp_path):
    schema = pa.schema([pa.field("a", pa.int64(), nullable=False), ("b", pa.int64())])
    history = write(tmp_path, pa.table({"a": [1], "b": [2]}, schema))
    assert [column.blankable for column in history.layout.columns] == [False, True]
    for columns, drop, reason in (
        (["a"], False, "required"),
        (["a", "b"], True, "every"),
        (["c"], False, "no column"),
    ):
        with pytest.raises(FileError, match=reason):
            history.take(columns=columns, drop=drop)
    history.ids.add(1)
    with pytest.raises(FileError, match="1 rows where 2"):
        history.take([0])


def test_parts_that_do_not_fit_are_refused(tmp_path):
    history = write(tmp_path, pa.table({"a": [1, 2, 3]}))
    history.take([0])
    with pytest.raises(FileError, match="in the archive twice"):
        history.restore(history.parts * 2)
    with pytest.raises(FileError, match="not an archive file"):
        history.restore([LocalPart("rows", history.path)])
    for changed in (pa.table({"a": [0.5, 1.5]}), pa.table({"a": pa.array([2, 3], pa.timestamp("us"))})):
        pq.write_table(changed, history.path)
        with pytest.raises(FileError, match="owner changed it"):
            history.restore()


def test_thrift_keeps_fields_that_it_does_not_know():
    struct = {
        thrift.field(1, thrift.I64): -(2**63),
        thrift.field(2, thrift.BOOL): False,
        thrift.field(40, thrift.BINARY): b"x" * 300,
        thrift.field(2555, thrift.LIST): thrift.encode_list([{thrift.field(1, thrift.BOOL): True}] * 20),
    }
    assert thrift.decode(thrift.encode(struct)) == (struct, len(thrift.encode(struct)))


def test_a_round_trip_does_not_import_pandas(tmp_path):
    path = write(tmp_path, with_secret(12_000)).path
    script = f"""
import sys
from pathlib import Path
from pyroaring import BitMap
from retention_agent.formats.base import LocalPart, Removal, SplitOutputs
from retention_agent.formats.parquet.format import FORMAT
path, ids, out = Path({str(path)!r}), BitMap(range(12_000)), SplitOutputs(Path("h"), Path("r"), Path("c"))
layout = FORMAT.survey(path, "", None).layout
list(FORMAT.read(path, layout))
FORMAT.split(path, layout, Removal(ids, ids[:9], ("word",), ids[9:99]), out)
parts = [LocalPart("cells", out.cells), LocalPart("rows", out.rows)]
FORMAT.rebuild(out.hot, layout, ids[9:], parts, Path("b"))
sys.exit("pandas" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False).returncode == 0


def with_ordered_secret(folder):
    """Row 1 alone has the secret label, in two columns whose order is not alphabetical."""
    labels = pa.array([SECRET, "c", "b", "a"])
    coded = pa.DictionaryArray.from_arrays(pa.array([1, 0, 2, 3, 3], pa.int8()), labels, ordered=True)
    return write(folder, pa.table({"one": coded, "other": coded, "n": range(5)}))


def has_order_of_secret(path):
    return traces(path, b"%d" % zlib.crc32(SECRET.encode()))


def test_a_cells_part_does_not_record_the_categories_of_other_columns(tmp_path):
    history = with_ordered_secret(tmp_path)
    assert not has_order_of_secret(history.take(columns=["n"]).cells)


@pytest.mark.parametrize(("taken", "gone"), [([0, 1], [1]), ([0, 1], [0, 1]), ([0], [0])], ids=str)
def test_scrubbing_forgets_the_place_of_a_category(taken, gone, tmp_path):
    part = with_ordered_secret(tmp_path).take(taken).rows
    FORMAT.scrub_part(part, BitMap(gone), scrubbed := tmp_path / "scrubbed")
    assert has_order_of_secret(part)
    assert not has_order_of_secret(scrubbed)
    assert not has_secret(scrubbed)


@pytest.mark.parametrize("how", ["row", "blank", "drop"])
def test_a_partly_restored_file_does_not_keep_the_place_of_a_taken_category(how, tmp_path):
    history = with_ordered_secret(tmp_path)
    original = pq.read_table(history.path)
    history.take([0])
    history.take([2])
    assert has_order_of_secret(history.restore(history.parts[1:]))
    out = history.take([1]) if how == "row" else history.take([], ["one", "other"], [1], how == "drop")
    assert not has_order_of_secret(out.hot)
    FORMAT.scrub_part(history.parts[0].path, BitMap([1]), scrubbed := tmp_path / "scrubbed")
    assert not has_order_of_secret(scrubbed)
    assert pq.read_table(history.restore()).equals(original, check_metadata=True)


@pytest.mark.parametrize("how", ["rows", "cells"])
def test_a_part_without_any_row_left_holds_no_value(how, tmp_path):
    blooms = {"word": {"ndv": 10}, "number": {"ndv": 10}}
    history = write(tmp_path, with_secret(12), bloom_filter_options=blooms, write_page_index=True)
    history.take([0, 1]) if how == "rows" else history.take([], ["word", "coded", "nested", "number"], [0, 1])
    FORMAT.scrub_part(history.parts[0].path, BitMap([0, 1]), scrubbed := tmp_path / "scrubbed")
    assert not has_secret(scrubbed)
    assert not list(FORMAT.read_part(scrubbed))
    probe = (
        f"SELECT bool_and(bloom_filter_excludes) FROM parquet_bloom_probe('{history.path}', 'word', '{{}}')"
    )
    assert [duck(probe.format(word)) for word in (SECRET, "w2")] == [[(True,)], [(False,)]]
    hot = pq.read_table(history.path).to_pylist()
    history.parts = [LocalPart(how, scrubbed)]
    assert pq.read_table(history.restore()).to_pylist() == hot
