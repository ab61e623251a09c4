import gzip
import json
import random

import pyarrow.parquet as pq
import pytest
import zstandard
from pyroaring import BitMap

from retention_agent.errors import FileError
from retention_agent.formats.base import ROW_ID, LocalPart
from retention_agent.formats.text import parts, rewrite
from tests.formats.text.files import TextFile, kernels, small_blocks  # noqa: F401

MESSY = b'\xef\xbb\xbfReport\r\n\r\nzip,price,item\r\n02116,1.50,5" nail\n\n,,\n10001, 2 ,"a\r\nb"\r\n7,3,z'


def csv_line(rng, names, ending):
    """The line with these of the columns a to d, and as a restore gives it back."""
    width = len(names)
    cells = ["1", "x", "", "", '"a,b"', '"q""\n"', " 2 ", '5" x', "é"]
    line = [rng.choice(cells) for _ in range(width)]
    line[rng.randrange(width)] = "v"
    above = rng.choice(["", "", "", ending, "," * (width - 1) + ending])
    whole = [line[names.index(name)] if name in names else "" for name in "abcd"]
    return above + ",".join(line) + ending, above + ",".join(whole) + ending


def json_line(rng, names, ending):
    values = [1, "x", None, 'q"\n\u2028', {"a": [1, "}"]}, 2.5, ""]
    row = {key: rng.choice(values) for key in rng.sample("abcd", rng.randint(0, 4))}
    style = {"separators": rng.choice([(",", ":"), (" , ", " : ")]), "ensure_ascii": rng.random() < 0.5}
    return (rng.choice(["", "", " " + ending]) + json.dumps(row, **style) + ending,) * 2


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.jsonl", "t.jsonl.zst"])
@pytest.mark.slow
def test_any_history_of_cuts_and_appends_is_undone_exactly(tmp_path, monkeypatch, name):
    for seed in range(18):
        rng = random.Random(seed)
        small_blocks(monkeypatch, rng.choice([7, 60, 4096]))
        monkeypatch.setattr("retention_agent.formats.text.cells.MAX_CELLS", rng.choice([9, 9000]))
        line, ending = csv_line if "csv" in name else json_line, rng.choice(["\n", "\r\n", "\r"])
        encoding = rng.choice(["utf-8", "utf-8", "utf-16-le"])
        text = "\ufeff" + ("a,b,c,d" + ending) * ("csv" in name)
        text += "".join(line(rng, "abcd", ending)[0] for _ in range(rng.randint(1, 12)))
        text = text.rstrip("\r\n") if seed % 3 == 0 else text
        file = TextFile(tmp_path, text.encode(encoding), name)
        for _ in range(4):
            expected = dict(zip(file.ids, file.rows(), strict=True))
            rows = [i for i in file.ids if rng.random() < 0.3]
            names = file.layout.names
            columns = rng.sample(names, rng.randint(0, max(len(names) - 1, 0)))
            drop = rng.random() < 0.3 and '""' not in file.text().decode(encoding).replace('q""', "")
            cells = [i for i in file.ids if i not in rows and (drop or rng.random() < 0.7)]
            file.take(rows, columns, cells, drop)
            for i in cells:
                expected[i] = {k: None if k in columns else v for k, v in expected[i].items()}
            assert file.survey().rows == len(expected) - len(rows)
            assert file.rows() == [{k: expected[i][k] for k in file.layout.names} for i in file.ids]
            if seed % 3 and rng.random() < 0.5:
                more, restored = line(rng, file.layout.names, ending)
                file.append(more.encode(encoding))
                file.survey()
                text += restored
        assert file.restore() == text.encode(encoding), seed


def test_kept_records_and_fields_keep_their_bytes(tmp_path):
    file = TextFile(tmp_path, MESSY)
    assert file.take([1]) == b'\xef\xbb\xbfReport\r\n\r\nzip,price,item\r\n02116,1.50,5" nail\n7,3,z'
    assert file.take(columns=["price"], cells=[0]).endswith(b'\r\n02116,,5" nail\n7,3,z')
    assert file.take(columns=["zip"], drop=True) == b'\xef\xbb\xbfReport\r\n\r\nprice,item\r\n,5" nail\n3,z'
    assert file.take([0, 2]) == b"\xef\xbb\xbfReport\r\n\r\nprice,item\r\n"
    assert file.restore() == MESSY


def test_json_blanks_are_null_and_other_bytes_stay(tmp_path):
    file = TextFile(tmp_path, '{ "a" : 1.50, "b":"x" }\n{"b":{"a":2}}\n', "t.jsonl")
    assert file.take(columns=["b"]) == b'{ "a" : 1.50, "b":null }\n{"b":null}\n'
    assert file.take(columns=["b"], drop=True) == b'{ "a" : 1.50 }\n{}\n'


@pytest.mark.parametrize(
    ("text", "take", "hot"),
    [
        ("a\n1\n2\n", {"columns": ["a"]}, b'a\n""\n""\n'),
        ("a,b\n1,\n2,x\n", {"columns": ["a"]}, b'a,b\n"",\n,x\n'),
        ('a,b\n"1",""\n', {"columns": ["a"]}, b'a,b\n,""\n'),
        ("a,b\n1,\n2,x\n", {"columns": ["a"], "drop": True}, b'b\n""\nx\n'),
    ],
)
def test_a_row_without_values_stays_a_row(tmp_path, text, take, hot):
    file = TextFile(tmp_path, text)
    rows = file.found.rows
    assert file.take(**take) == hot
    assert file.survey().rows == rows
    assert file.restore() == text.encode()


def test_a_drop_that_would_leave_an_empty_line_is_refused(tmp_path):
    with pytest.raises(FileError, match="line 3 would be an empty line"):
        TextFile(tmp_path, 'a,b,c\n1,2,3\n4,"",""\n').take(columns=["a"], drop=True)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.csv.zst"])
@pytest.mark.parametrize(
    ("take", "appended", "after"),
    [
        ({"rows": [1]}, "5,z\n", "\n5,z\n"),
        ({"rows": [1]}, "\n5,z\n", None),
        ({"rows": [0, 1]}, '5,"half', '\n5,"half'),
        ({"rows": [0]}, "\n5,z", None),
        ({"rows": [0]}, "es\n5,z", None),
        ({"columns": ["b"]}, "\r\n5,z\n", None),
        ({"columns": ["b"]}, "es\n5,z\n", None),
        ({"columns": ["a"], "drop": True}, '\n5,z\n6,"half', None),
        ({"rows": [1], "columns": ["a"], "drop": True}, "5,z\n", "\n5,z\n"),
    ],
)
def test_appends_after_a_last_record_without_a_line_end(tmp_path, name, take, appended, after):
    file = TextFile(tmp_path, "a,b\n1,x\n2,y", name)
    file.take(**take)
    file.append(appended)
    assert file.restore().decode() == "a,b\n1,x\n2,y" + (after or appended)


@pytest.mark.parametrize(("encoding", "appended"), [("utf-16", b"3\x00,\x00z"), ("cp1252", b"3,\x81\n")])
def test_appended_bytes_that_are_not_text_are_kept(tmp_path, encoding, appended):
    original = "a,b\n1,café\n2,y\n".encode(encoding)
    file = TextFile(tmp_path, original)
    file.take([0])
    file.append(appended)
    assert file.restore() == original + appended


def test_a_full_width_row_after_a_drop_is_not_misread(tmp_path):
    file = TextFile(tmp_path, "a,b,c\n1,2,3\n")
    file.take(columns=["b"], drop=True)
    file.append("4,5,\n")
    with pytest.raises(FileError, match="line 3 has more fields"):
        file.survey()
    assert file.restore() == b"a,b,c\n1,2,3\n4,5,\n"
    assert file.survey().layout.names == ("a", "b", "c")


def test_row_parts_return_in_any_order_and_around_gaps(tmp_path):
    file = TextFile(tmp_path, "n\n" + "".join(f"{i}\n" for i in range(6)))
    for rows in ([0, 3], [5], [1, 4]):
        file.take(rows)
    newest, middle, _ = file.parts
    assert file.restore([middle]) == b"n\n2\n5\n"
    with pytest.raises(FileError, match="both in the file and in the archive"):
        file.restore([middle])
    assert file.restore([newest]) == b"n\n1\n2\n4\n5\n"


def test_parts_are_read_and_scrubbed_on_their_own(tmp_path):
    file = TextFile(tmp_path, "n;x\n1;0,5\n2;secret\n3;y\n4;hidden".replace("0,5", "w"))
    file.take([0, 1], ["x"])
    cells, rows = file.parts
    assert next(file.format.read_part(rows.path)).to_pydict() == {
        ROW_ID: [0, 1],
        "n": [1, 2],
        "x": ["w", "secret"],
    }
    assert next(file.format.read_part(cells.path)).to_pydict() == {ROW_ID: [2, 3], "x": ["y", "hidden"]}
    file.take([3])
    file.parts = [LocalPart(part.kind, part.path.with_suffix(".new")) for part in (cells, rows)]
    for old, new in zip((cells, rows), file.parts, strict=True):
        file.format.scrub_part(old.path, BitMap([1, 3]), new.path)
        assert pq.read_table(new.path).num_rows == 1
        assert b"secret" not in new.path.read_bytes()
        assert b"hidden" not in new.path.read_bytes()
    assert file.restore() == b"n;x\n1;w\n3;y\n"


@pytest.mark.parametrize("take", [{"rows": [0]}, {"columns": ["a"]}, None])
def test_a_corrupted_write_is_caught(tmp_path, monkeypatch, take):
    file = TextFile(tmp_path, "a,b\n1,x\n2,y\n")
    if not take:
        file.take([0])
    verify = rewrite._verify

    def flip_then_verify(path, *rest):
        path.write_bytes(path.read_bytes().replace(b"y", b"Y"))
        verify(path, *rest)

    monkeypatch.setattr(rewrite, "_verify", flip_then_verify)
    with pytest.raises(FileError, match="did not read back"):
        file.take(**take) if take else file.restore()


def test_a_part_that_lost_a_row_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "concat", lambda chunks: chunks[0][1:])
    with pytest.raises(FileError, match="did not read back"):
        TextFile(tmp_path, "a\n1\n2\n3\n").take([0, 1])


def test_a_damaged_part_is_named(tmp_path):
    file = TextFile(tmp_path, "a\nfirst\nsecond\n")
    file.take([0])
    part = file.parts[0].path
    part.write_bytes(part.read_bytes().replace(b"first", b"firsT"))
    with pytest.raises(FileError, match="archive file is damaged"):
        file.restore()


@pytest.mark.parametrize("change", ["a\n1\n", "a\n1\n2\n3\n"])
def test_a_file_with_other_rows_than_were_counted_is_not_cut(tmp_path, change):
    file = TextFile(tmp_path, "a\n1\n2\n")
    file.path.write_text(change)
    with pytest.raises(FileError, match="changed since"):
        file.take([0])


@pytest.mark.parametrize(("suffix", "level"), [("gz", 1), ("gz", 6), ("gz", 9), ("zst", 1), ("zst", 19)])
def test_compression_stays_about_as_tight(tmp_path, suffix, level):
    rng = random.Random(0)
    text = "a,b\n" + "".join(f"{i},{rng.choice(['north', 'south', 'east'])}\n" for i in range(9000))
    file = TextFile(tmp_path, text, f"t.csv.{suffix}")
    size = file.path.write_bytes((gzip if suffix == "gz" else zstandard).compress(text.encode(), level))
    file.take([0])
    assert file.path.stat().st_size < 1.08 * size
