"""Parts go back into files that their owners have edited, re-saved or compacted."""

import gzip
import json
import random
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from itertools import count

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyroaring import BitMap

from retention_agent.errors import FileError
from retention_agent.formats.base import ROW_ID, MappedPart, Removal, SplitOutputs
from retention_agent.formats.idmap import IdMap, identity_map
from retention_agent.formats.mapped import text_merge
from retention_agent.formats.mapped.merge import merge_mapped
from retention_agent.formats.mapped.remap import read_mapped
from retention_agent.formats.registry import format_name, get_format
from retention_agent.formats.text import records
from retention_agent.policy.model import CsvOptions
from retention_agent.runtime.resources import ResourceBudget, current_budget, set_budget

_numbers = count()


class Thinned:
    """A file that is cut by `split`, changed by its owner and merged with its parts."""

    def __init__(self, folder, name, data, **options):
        self.folder, self.options, self.parts = folder, CsvOptions(**options), []
        self.save(name, data)
        found = self.survey()
        self.layout, self.ids = found.layout, BitMap(range(found.rows))

    def save(self, name, data):
        """`data` is text, bytes, a table, or a function that writes to a path."""
        path = self.folder / f"{next(_numbers)}{name}"
        if isinstance(data, pa.Table):
            pq.write_table(data, path)
        elif callable(data):
            data(path)
        else:
            path.write_bytes(data.encode() if isinstance(data, str) else data)
        self.name, self.path, self.format = name, path, get_format(format_name(name))
        return self

    def edit(self, old, new):
        assert old.encode() in self.path.read_bytes()
        return self.save(self.name, self.path.read_bytes().replace(old.encode(), new.encode(), 1))

    def survey(self, path=None):
        return self.format.survey(path or self.path, self.name, self.options)

    def take(self, rows=(), columns=(), drop=False):
        out = SplitOutputs(*(self.folder / f"{next(_numbers)}{self.name}" for _ in range(3)))
        rows, staying = BitMap(rows), self.ids - BitMap(rows)
        removal = Removal(self.ids, rows, tuple(columns), staying, drop)
        self.layout = self.format.split(self.path, self.layout, removal, out)
        if rows:
            self.parts.insert(0, MappedPart("rows", out.rows, self.layout.format, identity_map(rows)))
        if columns:
            self.parts.insert(0, MappedPart("cells", out.cells, self.layout.format, identity_map(staying)))
        self.path, self.ids = out.hot, staying
        return self

    def merge(self, gone=False):
        out = self.folder / f"{next(_numbers)}{self.name}"
        if gone:
            merge_mapped(None, replace(self.layout, columns=()), BitMap(), self.parts, out)
        else:
            merge_mapped(self.path, self.survey().layout, self.ids, self.parts, out)
        return out

    def text(self, gone=False):
        return self.merge(gone).read_bytes().decode()

    def values(self):
        out = self.merge()
        return pa.Table.from_batches(self.format.read(out, self.survey(out).layout)).to_pydict()


@pytest.fixture
def little_memory():
    before = current_budget()
    set_budget(ResourceBudget(40_000))
    yield
    set_budget(before)


CSV = 'id,zip,price,note\n1,02116,1.50,"a, b"\n2,10001,2.25,"two\nlines"\n3,00501,NA,c\n4,94110,4.00,"d"\n'
JSONL = (
    '{"id": 1, "big": 123456789012345678901234, "tags": ["a", {"b": "}"}], "note": "x"}\n'
    '{"id": 2, "big": 1.50, "note": "caf\\u00e9"}\n'
    '{"note": null, "id": 3, "tags": [], "big": 7}\n'
    '{"id": 4, "big": 8, "tags": null, "note": "z"}'
)
TABLE = pa.table(
    {
        "id": [1, 2, 3, 4, 5, 6],
        "n": [10, None, 30, 40, 50, 60],
        "x": [0.5, 1.25, None, 2.0, -3.5, 1e-9],
        "s": ["a", 'b,"c"', "d\ne", None, "é", "f"],
        "t": pa.array([datetime(2024, 1, day, 12, 30) for day in range(1, 7)], pa.timestamp("us")),
    }
)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_reads_mapped_rows_in_target_order(tmp_path, little_memory, name, shuffled):
    frame = pd.DataFrame({"k": range(2000), "v": range(2000)})
    write = frame.to_parquet if name == "t.parquet" else lambda path: frame.to_csv(path, index=False)
    (part,) = Thinned(tmp_path, name, write).take(columns=["v"]).parts
    source = np.arange(0, 2000, 2)
    target = np.random.default_rng(0).permutation(1000) * 3 if shuffled else source + 7
    batches = list(read_mapped(replace(part, ids=IdMap.from_pairs(source, target))))
    order = np.argsort(target)
    expected = {ROW_ID: target[order].tolist(), "v": source[order].tolist()}
    assert pa.Table.from_batches(batches).to_pydict() == expected
    assert not shuffled or max(batch.nbytes for batch in batches) <= current_budget().memory // 8


def test_constants_become_columns(tmp_path):
    file = Thinned(tmp_path, "t.csv", "a\n1\n2\n").take([0]).save("t.csv", "a,Year\n2,2023\n")
    file.parts = [replace(file.parts[0], constants={"year": pa.scalar(2024)})]
    assert next(read_mapped(file.parts[0])).to_pylist() == [{ROW_ID: 0, "a": 1, "year": 2024}]
    assert file.text() == "a,Year\n1,2024\n2,2023\n"
    assert file.save("t.parquet", pa.table({"a": [2]})).values() == {"a": [1, 2], "year": [2024, None]}


@pytest.mark.parametrize("drop", [False, True])
@pytest.mark.parametrize(
    ("name", "text", "first", "second", "edit"),
    [
        ("t.csv", CSV, "price", "note", ("00501", "00502")),
        ("t.csv", "\ufeff# Title\r\n" + CSV.replace("\n", "\r\n")[:-2], "id", "note", ("94110", "94111")),
        ("t.csv", '"a";"b";"c";\n1,5;x;7;\n2,5;y;8;\n\n3,5;z;9;\n4,5;w;6;\n\n', "a", "c", ("z", "q")),
        ("t.csv", "1,2,3,4\n5,6,7,8\n9,1,5,2\n3,77,1,6\n", "column0", "column3", ("77", "78")),
        ("t.jsonl", JSONL, "big", "note", ('"id": 3', '"id": 33')),
        ("t.jsonl", JSONL, "tags", "note", ('"id": 4', '"id": 44')),
    ],
)
def test_one_edit_is_the_only_difference(tmp_path, name, text, first, second, edit, drop):
    file = Thinned(tmp_path, name, text).take(columns=[first], drop=drop).take([1], [second], drop)
    assert file.edit(*edit).text() == text.replace(*edit)


def test_owners_value_wins_and_only_cut_columns_are_taken(tmp_path):
    file = Thinned(tmp_path, "t.csv", "id,a,b\n1,5,x\n2,6,y\n3,7,z\n4,8,w\n").take(columns=["a"])
    file.ids = BitMap([0, 1, 3])
    assert file.save("t.csv", "id,a,b\n1,9,x\n2,,\n4,NA,w\n").text() == "id,a,b\n1,9,x\n2,6,\n4,8,w\n"
    file.save("t.parquet", pa.table({"id": [1, 2, 4], "A": [9, None, None], "b": ["x", None, "w"]}))
    assert file.values() == {"id": [1, 2, 4], "A": [9, 6, 8], "b": ["x", None, "w"]}


def test_archived_records_take_the_new_line_end_and_compression(tmp_path):
    file = Thinned(tmp_path, "t.csv", CSV).take([1, 3])
    file.save("t.csv.gz", gzip.compress(file.path.read_bytes().replace(b"\n", b"\r\n")))
    expected = CSV.replace("\n", "\r\n").replace("two\r", "two")
    assert gzip.decompress(file.merge().read_bytes()).decode() == expected


def test_fields_keep_their_text_under_another_delimiter_and_order(tmp_path):
    file = Thinned(tmp_path, "t.csv", CSV).take([0, 1], ["note"], drop=True)
    file.save("t.tsv", "PRICE\tzip\tid\tnew\n\t00501\t3\tp\n4.0\t94110\t4\tq")
    assert file.text() == (
        'PRICE\tzip\tid\tnew\tnote\n1.50\t02116\t1\t\ta, b\n2.25\t10001\t2\t\t"two\nlines"\n'
        "\t00501\t3\tp\tc\n4.0\t94110\t4\tq\td"
    )


def test_numbers_and_dates_are_respelled_where_they_would_be_misread(tmp_path):
    file = Thinned(tmp_path, "t.csv", "x;day\n1.234,50;03/04/2024\n2,5;25/04/2024\n").take([0])
    assert (
        file.save("t.csv", "x,day\n2.5,04/25/2024\n").text() == "x,day\n1234.50,2024-04-03\n2.5,04/25/2024\n"
    )
    file = Thinned(tmp_path, "t.parquet", pa.table({"k": ["a", "b", "c"], "x": [1.125, 2.5, 1e-7]})).take(
        [0, 2]
    )
    assert file.save("t.csv", "k;x\nb;2,5\n").text() == "k;x\na;1,125\nb;2,5\nc;1,0e-7\n"


def test_conversions_between_json_and_other_formats(tmp_path):
    file = Thinned(tmp_path, "t.jsonl", JSONL).take([0, 1, 2])
    assert file.save("t.csv", "id,big,note\n4,8,z\n").text().splitlines()[:3] == [
        "id,big,tags,note",
        '1,123456789012345678901234,"[""a"", {""b"": ""}""}]",x',
        "2,1.50,,café",
    ]
    first = file.save("t.jsonl", '{"ID":4}\n').text().splitlines()[0]
    assert first == '{"ID":1,"big":123456789012345678901234,"tags":["a", {"b": "}"}],"note":"x"}'
    file = Thinned(tmp_path, "t.csv", CSV).take([0, 1, 2]).save("t.jsonl", '{"id":4}\n')
    assert file.text().splitlines()[0] == '{"id":1,"zip":"02116","price":1.50,"note":"a, b"}'
    nested = {"k": [1, 2], "v": [{"a": [1, 2], "b": "x"}, {"a": [], "b": None}]}
    file = Thinned(tmp_path, "t.parquet", pa.table(nested)).take([0]).save("t.jsonl", '{"k":2}\n')
    assert json.loads(file.text().splitlines()[0]) == {"k": 1, "v": nested["v"][0]}
    file = Thinned(tmp_path, "t.jsonl", '{"k":1,"v":{"a":[1,2],"b":"x"}}\n{"k":2}\n').take([0])
    assert file.save("t.parquet", pa.table(nested)[1:]).values() == nested


WRITERS = {
    "pandas.parquet": lambda table, path: table.to_pandas().to_parquet(path, compression="gzip"),
    "polars.parquet": lambda table, path: pl.from_arrow(table).write_parquet(path),
    "duckdb.parquet": lambda table, path: duckdb.from_arrow(table).write_parquet(str(path)),
    "pandas.csv": lambda table, path: table.to_pandas().to_csv(path, index=False, sep=";", decimal=","),
    "polars.jsonl": lambda table, path: pl.from_arrow(table).write_ndjson(path),
    "duckdb.csv": lambda table, path: duckdb.from_arrow(table).write_csv(str(path)),
}


@pytest.mark.parametrize("new", WRITERS)
@pytest.mark.parametrize("old", ["duckdb.parquet", "duckdb.csv", "polars.jsonl"])
def test_any_writer_and_format_gives_the_same_values(tmp_path, old, new):
    file = Thinned(tmp_path, old, lambda path: WRITERS[old](TABLE, path))
    file.take([0], ["x"], drop=True).take([2], ["s"])
    hot = pa.Table.from_batches(file.format.read(file.path, file.layout))
    assert file.save(new, lambda path: WRITERS[new](hot, path)).values() == TABLE.to_pydict()


@pytest.mark.parametrize(
    ("old", "hot", "kind"),
    [
        (pa.array([2**40, 1]), pa.array([1], pa.int8()), pa.int64()),
        (pa.array([1.5, 1]), pa.array([1]), pa.float64()),
        (pa.array([2**60, 1]), pa.array([1.0]), pa.float64()),
        (pa.array([0.1, 1]), pa.array([1], pa.float32()), pa.float64()),
        (pa.array([float("nan"), 1]), pa.array([1], pa.float32()), pa.float32()),
        (pa.array(["a", None]), pa.array([None], pa.float64()), pa.string()),
        (pa.array([1001, 1000], pa.timestamp("us")), pa.array([1], pa.timestamp("ms")), pa.timestamp("us")),
        (pa.array([Decimal("1.25"), Decimal("1.5")]), pa.array([Decimal("1.5")]), pa.decimal128(3, 2)),
    ],
)
def test_a_column_is_widened_only_as_needed(tmp_path, old, hot, kind):
    file = Thinned(tmp_path, "t.parquet", pa.table({"v": old})).take([0])
    found = pq.read_table(file.save("t.parquet", pa.table({"v": hot})).merge())["v"]
    assert found.type == kind
    assert repr(found.cast(old.type, safe=False).to_pylist()) == repr(old.to_pylist())


@pytest.mark.parametrize(
    ("old", "hot"),
    [
        (pa.array([2**53 + 1, 1]), pa.array([1.5])),
        (pa.array([0.5, 1]), pa.array([2**53 + 1])),
        (pa.array(["02116", "1"]), pa.array([1])),
        (pa.array([1, 1]), pa.array([1], pa.timestamp("us"))),
        (pa.array([{"a": 1, "b": "2116"}] * 2), pa.array([{"b": [1]}])),
    ],
)
def test_a_value_that_fits_no_type_is_refused(tmp_path, old, hot):
    file = Thinned(tmp_path, "t.parquet", pa.table({"v": old})).take([0])
    with pytest.raises(FileError, match="column 'v'") as error:
        file.save("t.parquet", pa.table({"v": hot})).merge()
    assert "2116" not in str(error.value)


@pytest.mark.parametrize("index", [pd.RangeIndex(4), pd.RangeIndex(10, 18, 2, name="key")])
@pytest.mark.parametrize("resave", [False, True])
def test_pandas_frames_come_back_and_can_be_thinned_again(tmp_path, index, resave):
    size = pd.Categorical(["S", "L", "M", "S"], ["S", "M", "L", "XL"], ordered=True)
    frame = pd.DataFrame({"a": [1, 2, 3, 4], "n": pd.array([1, None, 3, 4], "Int32"), "size": size}, index)
    file = Thinned(tmp_path, "t.parquet", frame.to_parquet).take([1], ["n"], drop=True)
    if resave:
        file.save("t.parquet", pd.read_parquet(file.path).to_parquet)
    out = file.merge()
    pd.testing.assert_frame_equal(pd.read_parquet(out), frame)
    again = Thinned(tmp_path, "t.parquet", out.read_bytes()).take([0], ["a"], drop=True)
    assert pd.read_parquet(again.path)["n"].tolist() == [pd.NA, 3, 4]


@pytest.mark.parametrize(
    "times",
    [pa.array([1, 2, 3], pa.timestamp("ns")), pa.array([datetime(9999, 1, 1), None, datetime(1, 1, 1, 5)])],
)
def test_schema_metadata_codec_and_int96_are_kept(tmp_path, times):
    wide = pa.array([Decimal(10**50 + n) for n in range(3)], pa.decimal256(60))
    labels = pa.array(["a", "b", "a"]).cast(pa.dictionary(pa.int8(), pa.string()))
    table = pa.table({"t": times, "wide": wide, "label": labels}, metadata={"owner": "me"})
    options = {"use_deprecated_int96_timestamps": True, "compression": "brotli"}
    file = Thinned(tmp_path, "t.parquet", lambda path: pq.write_table(table, path, **options)).take([0])
    found = pq.ParquetFile(file.merge(), coerce_int96_timestamp_unit=times.type.unit)
    assert found.read().equals(table, check_metadata=True)
    first = found.metadata.row_group(0).column(0)
    assert (first.physical_type, first.compression) == ("INT96", "BROTLI")


def test_what_cannot_be_written_faithfully_is_refused(tmp_path):
    spans = duckdb.sql("SELECT to_days(range::INT) AS span FROM range(2)")
    file = Thinned(tmp_path, "t.parquet", lambda path: spans.write_parquet(str(path))).take([0])
    with pytest.raises(FileError, match="its column 'span'"):
        file.merge()
    with pytest.raises(FileError, match="archived column 'span'"):
        file.save("t.csv", "k\n1\n").merge()
    file = Thinned(tmp_path, "t.csv", "a,b\n日本,1\ncafé,2\n").take([0])
    with pytest.raises(FileError, match="UTF-8"):
        file.save("t.csv", "a,b\ncafé,2\n".encode("cp1252")).merge()
    file = Thinned(tmp_path, "t.csv", "1,2,3\n4,5,6\n7,8,9\n", header=False).take([0])
    with pytest.raises(FileError, match="no header"):
        file.save("t.csv", "4,6\n7,9\n").merge()


@pytest.mark.parametrize(("name", "data"), [("t.csv", CSV), ("t.parquet", TABLE)])
def test_wrong_ids_are_refused(tmp_path, name, data):
    file = Thinned(tmp_path, name, data).take([1])
    file.ids = BitMap(range(len(file.ids)))
    with pytest.raises(FileError, match="both in the file and in the archive"):
        file.merge()
    file.ids = BitMap([0])
    with pytest.raises(FileError, match="rows that were counted"):
        file.merge()


def test_a_write_that_goes_wrong_is_noticed(tmp_path, monkeypatch):
    texts, tables = Thinned(tmp_path, "t.csv", CSV).take([1]), Thinned(tmp_path, "t.parquet", TABLE).take([1])
    create, write = text_merge.create_text, pq.ParquetWriter.write_table
    monkeypatch.setattr(
        text_merge, "create_text", lambda p, d, like: create(p, replace(d, encoding="utf-7"), like)
    )
    monkeypatch.setattr(pq.ParquetWriter, "write_table", lambda self, t, rows: write(self, t[::-1], rows))
    for file in (texts.edit("a, b", "é"), tables):
        with pytest.raises(FileError, match="did not read back"):
            file.merge()


@pytest.mark.parametrize("drop", [False, True])
def test_without_the_file_every_archived_value_is_written(tmp_path, drop):
    assert (
        Thinned(tmp_path, "t.csv", CSV).take([0], ["zip"], drop).take([2], ["note"], drop).text(True) == CSV
    )
    assert (
        Thinned(tmp_path, "t.jsonl", JSONL).take([0], ["big"], drop).take([2]).take([1]).text(True) == JSONL
    )
    schema = pa.schema([pa.field("k", pa.int64(), nullable=False), ("v", pa.string())])
    file = Thinned(tmp_path, "t.parquet", pa.table({"k": [1, 2, 3], "v": list("abc")}, schema))
    found = pq.read_table(file.take([0], ["v"], drop).take([2]).merge(gone=True))
    assert found.to_pydict() == {"k": [1, None, 3], "v": list("abc")}


@pytest.mark.parametrize("name", ["duckdb.csv", "duckdb.parquet"])
@pytest.mark.parametrize("interleaved", [False, True])
def test_many_pieces_are_not_open_at_once(tmp_path, monkeypatch, name, interleaved):
    file = Thinned(tmp_path, name, lambda path: WRITERS[name](pa.table({"v": range(4)}), path)).take(
        [0, 1, 2]
    )
    places = np.arange(120).reshape(3, 40).T if interleaved else np.arange(120).reshape(40, 3)
    file.parts = [replace(file.parts[0], ids=IdMap.from_pairs(np.arange(3), to)) for to in places]
    file.ids, process, open_files, opened = BitMap([120]), psutil.Process(), [], pa.OSFile
    monkeypatch.setattr(pa, "OSFile", lambda *args: open_files.append(process.num_fds()) or opened(*args))
    expected = np.repeat([0, 1, 2], 40) if interleaved else np.tile([0, 1, 2], 40)
    assert file.values() == {"v": [*expected, 3]}
    assert max(open_files) - min(open_files) < 20


@pytest.mark.parametrize("seed", range(20))
def test_random_cuts_and_changes_lose_nothing(tmp_path, monkeypatch, little_memory, seed):
    """The owner deletes rows, shuffles the rest, reorders the columns and saves with any writer."""
    monkeypatch.setattr(records, "BLOCK_BYTES", 200)
    rng, size = random.Random(seed), 30
    pools = {"n": [1, -20, None], "x": [0.25, 1.5e20, -7.5], "s": ["a b", 'q"', "x,y;z", "l\nm", "é", None]}
    rows = [{"id": n} | {name: rng.choice(pool) for name, pool in pools.items()} for n in range(size)]
    old, new = rng.choice(list(WRITERS)), rng.choice(list(WRITERS))
    file = Thinned(tmp_path, old, lambda path: WRITERS[old](pa.Table.from_pylist(rows), path))
    for name in rng.sample(list(pools), 2):
        file.take(rng.sample(list(file.ids), 5), [name] * rng.randrange(2), drop=rng.random() < 0.5)
    hot = pa.Table.from_batches(file.format.read(file.path, file.layout))
    hot = hot.take(rng.sample(range(len(hot)), len(hot) - 3)).select(
        rng.sample(hot.column_names, hot.shape[1])
    )
    order = hot["id"].to_pylist()
    for archived in BitMap(range(size)) - file.ids:
        order.insert(rng.randrange(len(order)), archived)
    moves = IdMap.from_pairs(np.array(order), np.arange(len(order)))
    file.parts = [replace(part, ids=part.ids.compose(moves)) for part in file.parts]
    file.ids = moves.image(file.ids)
    found = file.save(new, lambda path: WRITERS[new](hot, path)).values()
    assert found == pa.Table.from_pylist([rows[n] for n in order]).to_pydict()
