import csv
import gzip
import io
import json
import random
import subprocess
import sys
from datetime import UTC, date, datetime
from pathlib import Path

import pytest
import zstandard

from retention_agent.errors import FileError
from retention_agent.formats.text import records
from tests.formats.text.files import TextFile, kernels, small_blocks  # noqa: F401

SPECTRUM = Path(__file__).parents[4] / "shared/files/csv-spectrum"
CLEAN = "id,city,price,day,ok\n1,Zürich,1234.5,2024-02-01,true\n2,Besançon,,2024-12-31,false\n"
ROWS = [
    {"id": 1, "city": "Zürich", "price": 1234.5, "day": date(2024, 2, 1), "ok": True},
    {"id": 2, "city": "Besançon", "price": None, "day": date(2024, 12, 31), "ok": False},
]


def dated(first, second):
    return CLEAN.replace("2024-02-01", first).replace("2024-12-31", second)


SAVED_AS = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16-be": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "cp1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN[:-1],
    "blank lines": "\n" + CLEAN.replace("\n", '\n\n  \n,,,,\n"","","","",""\n'),
    "title": 'The 5" report, 2024\n\n' + CLEAN,
    "padded title": "Report,,,,\n,,,,\n" + CLEAN,
    "facts above": "Exported,2024-01-01\nRows,2\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace("1234.5", "1.234,5"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "thin spaces": CLEAN.replace("1234.5", "1\u202f234.5"),
    "padding": CLEAN.replace(",", " , ").replace("Zürich", '"Zürich"'),
    "quotes": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter in rows": CLEAN.replace("e\n", "e,\n"),
    "truth": CLEAN.replace("true", "TRUE").replace("false", "False"),
    **{word: CLEAN.replace(",,", f",{word},") for word in ("NA", "#N/A", "null", "NaN", "\\N", "-")},
    "day first": dated("01/02/2024", "31/12/2024"),
    "month first": dated("2/1/2024", "12/31/2024"),
    "dots": dated("1.2.2024", "31.12.2024"),
    "year first": dated("2024/02/01", "2024/12/31"),
    "month names": dated("1-Feb-2024", '"December 31, 2024"'),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, way):
    file = TextFile(tmp_path, SAVED_AS[way])
    original = file.text()
    assert file.rows() == ROWS
    assert file.found.times == {"day": (1706745600, 1735603200)}
    file.take([1])
    file.survey()
    assert file.rows() == ROWS[:1]
    assert file.restore() == original


@pytest.mark.usefixtures("kernels")
@pytest.mark.slow
def test_the_splitter_agrees_with_the_csv_module(tmp_path, monkeypatch):
    rng = random.Random(0)
    parts = ['"', '""', '"a"', ",", ",", "\n", "\n", "\r\n", "\r", "a", "b", "é", "#"]
    refused = 0
    for _ in range(600):
        small_blocks(monkeypatch, rng.choice([1, 5, 4096]))
        text = ",".join(f"c{i}" for i in range(16)) + "\n" + "".join(rng.choices(parts, k=rng.randint(0, 14)))
        try:
            expected = list(csv.reader(io.StringIO(text, newline=""), strict=True))[1:]
        except csv.Error:
            with pytest.raises(FileError, match="quote"):
                TextFile(tmp_path, text, delimiter=",", skip_rows=0)
            refused += 1
            continue
        rows = TextFile(tmp_path, text, delimiter=",", skip_rows=0).rows()
        found = [[value or "" for value in row.values()] for row in rows if any(row.values())]
        assert found == [row + [""] * (16 - len(row)) for row in expected if any(row)], text
    assert 50 < refused < 500


@pytest.mark.skipif(not SPECTRUM.exists(), reason="csv-spectrum is not here")
def test_csv_spectrum(tmp_path):
    for path in sorted(SPECTRUM.glob("csvs/*.csv")):
        rows = TextFile(tmp_path, path.read_bytes()).rows()
        expected = json.loads((SPECTRUM / "json" / f"{path.stem}.json").read_text())
        if path.stem == "location_coordinates":  # The suite's answer has another number than its input.
            expected = [expected | {"Contact Phone Number": "2095257564"}]
        assert [{k: "" if v is None else str(v) for k, v in row.items()} for row in rows] == expected


@pytest.mark.parametrize(
    ("last", "kind", "value"),
    [("1.6", "number", 1.6), ("007", "text", "007"), ("1.0.1", "text", "1.0.1"), ('"y"', "text", "y")],
)
def test_a_late_value_decides_the_type_and_is_a_witness(tmp_path, monkeypatch, last, kind, value):
    small_blocks(monkeypatch, 30_000)
    file = TextFile(tmp_path, "a\n" + "12\n" * 30_000 + last + "\n")
    assert (file.layout.columns[0].kind, file.column("a")[-1]) == (kind, value)
    assert file.found.witnesses == (30_000,)
    file.take([30_000])
    assert file.survey().layout.columns[0].kind == kind


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["02116", "10001"], None),
        (["9223372036854775807", "-9223372036854775808"], [2**63 - 1, -(2**63)]),
        (["9223372036854775808", "1"], None),
        (["9007199254740993", "0.5"], None),
        (["0.12345678901234567891", "1"], None),
        (["1e999", "1"], None),
        (["0x10", "1"], None),
        (["+4915112345678", "+3312345678"], None),
        (["+5", "\u22123"], [5, -3]),
        (["1.000000000000000056e-01", "-Inf", ".5", "2."], [0.1, float("-inf"), 0.5, 2.0]),
        (["1,234,567", "12,34,567"], [1234567, 1234567]),
        (["1 234", "5"], [1234, 5]),
        (["1.234", "0.5"], [1.234, 0.5]),
        (["1,5", "1.5"], None),
        (["EU", "NA", "None"], None),
        (["NA", "NA"], None),
        (["EU", "\\N"], ["EU", None]),
        (
            ["31.12.2024 10:00", "01.02.2024 23:59"],
            [datetime(2024, 12, 31, 10), datetime(2024, 2, 1, 23, 59)],
        ),
        (
            ["01/02/2024 10:00", "12/31/2024 23:59"],
            [datetime(2024, 1, 2, 10), datetime(2024, 12, 31, 23, 59)],
        ),
        (["2024/01/02 10:00", "2024/1/3 1:00"], [datetime(2024, 1, 2, 10), datetime(2024, 1, 3, 1)]),
        (["2024-01-01", "0000-01-01"], None),
        (["2024-02-30", "2024-02-01"], None),
        (["2024-01-01", "2024-01-01 10:30"], [datetime(2024, 1, 1), datetime(2024, 1, 1, 10, 30)]),
        (
            ["12/31/2024 12:05 AM", "1/2/2024 1:05:06.5 pm"],
            [datetime(2024, 12, 31, 0, 5), datetime(2024, 1, 2, 13, 5, 6, 500000)],
        ),
        (["2024-01-01T05:30:00+05:30", "2024-01-01T00:00:00Z"], [datetime(2024, 1, 1, tzinfo=UTC)] * 2),
        (["2023-12-31 20:30:00 -0330", "2024-01-01 00:00 UTC"], [datetime(2024, 1, 1, tzinfo=UTC)] * 2),
        (["2024-01-01T00:00:00Z", "2024-01-01T00:00:00"], None),
        (["2024-01-01T00:00:00.123456789"], None),
    ],
)
def test_values_are_exact_or_stay_text(tmp_path, cells, values):
    file = TextFile(tmp_path, "a\tb\n" + "".join(f"{cell}\tx\n" for cell in cells), "t.tsv")
    assert file.column("a") == (values or cells)


@pytest.mark.parametrize(
    ("cell", "option", "value"),
    [
        ("1,234", {"decimal": ","}, 1.234),
        ("1,234", {"decimal": "."}, 1234),
        ("1.234", {"decimal": ","}, 1234),
        ("1.234", {"decimal": "."}, 1.234),
        ("01/02/2024", {"date_order": "dmy"}, date(2024, 2, 1)),
        ("01/02/2024", {"date_order": "mdy"}, date(2024, 1, 2)),
        ("31/12/99", {"date_order": "dmy"}, date(1999, 12, 31)),
    ],
)
def test_an_ambiguous_column_is_text_until_a_key_settles_it(tmp_path, cell, option, value):
    file = TextFile(tmp_path, f"a;b\n{cell};x\n")
    assert file.column("a") == [cell]
    doubt = file.layout.columns[0].doubt
    assert doubt.csv_key in option
    assert f"source.csv.{doubt.csv_key}" in doubt.message
    file.options = file.options.model_copy(update=option)
    file.survey()
    assert file.column("a") == [value]


def test_other_columns_settle_a_spelling_and_it_outlives_them(tmp_path):
    file = TextFile(tmp_path, "a;b;c;d\n1.234;2;01/02/2024;01/01/2024\n7;2,5;01/02/2024;13/01/2024\n")
    first = {"a": 1234, "b": 2.0, "c": date(2024, 2, 1), "d": date(2024, 1, 1)}
    assert (file.rows()[0], file.found.witnesses) == (first, (1,))
    file.take([1])
    file.survey()
    assert file.rows() == [first]


@pytest.mark.parametrize(
    ("text", "witnesses"),
    [
        ("zip,n\nK1A,x\n10001,y\n10002,z\n", (0,)),
        ("a,b,c\n1,x,N14228\n2,y,N3\n", ()),
        ("a,b\n1,\n2,\n3,4\n", (2,)),
    ],
)
def test_witnesses_are_few(tmp_path, text, witnesses):
    assert TextFile(tmp_path, text).found.witnesses == witnesses


@pytest.mark.parametrize(
    ("text", "options", "names", "rows"),
    [
        ("a,b\n1,x\n#2,y\n", {}, ("a", "b"), 2),
        ("1,2.5,x\n2,3.5,y\n", {}, ("column0", "column1", "column2"), 2),
        ("1,5;2,5\n3,5;4,5\n", {}, ("column0", "column1"), 2),
        ("a,b\nx,y\n", {"header": False}, ("column0", "column1"), 2),
        ("country,2019,2020\nPeru,5,6\n", {}, ("country", "2019", "2020"), 1),
        ("0,1\n0.5,0.7\n", {}, ("0", "1"), 1),
        (",a,A,a_1\n0,1,2,3\n", {}, ("column0", "a", "A_2", "a_1"), 1),
        ('"a\nb","c""d"\n1,2\n', {}, ("a\nb", 'c"d'), 1),
        ("a,b,c\n1,2\n3\n", {}, ("a", "b", "c"), 2),
        ("a,tags\n1,x;y;z\n2,p;q;r\n", {}, ("a", "tags"), 2),
        ("note\na;b\nplain\nmore\n", {}, ("note",), 3),
        ("x,y\na,b\n1,2\n", {"skip_rows": 1}, ("a", "b"), 1),
        ("a b\n1 2\n", {"delimiter": " "}, ("a", "b"), 1),
        ("# Made today\na,b\nx,y\n", {}, ("a", "b"), 1),
        ("a,b", {}, ("a", "b"), 0),
        ("", {}, (), 0),
    ],
)
def test_headers(tmp_path, text, options, names, rows):
    file = TextFile(tmp_path, text, **options)
    assert (file.layout.names, file.found.rows) == (names, rows)
    assert sum(map(len, file.format.read(file.path, file.layout, []))) == rows


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("t.csv", "a,b\n1,2\n" + "3,4,secret\n" * 9, "line 3 has more fields"),
        ("t.csv", 'a,b\r\n"x\r\ny",2\r\n\r\n3,"secret\r\n', "line 5 has a quote"),
        ("t.csv", "a,b\n1,2\n".encode("utf-16-le"), "source.csv.encoding"),
        ("t.csv", b"\xef\xbb\xbfa,b\n1,secret\xe9\n", "line 2 is not utf-8"),
        ("t.jsonl", '{"a":1}\n{"a":"secret\n', "line 2 is not one complete"),
        ("t.jsonl", '{"a":secret}\n', "line 1 is not one complete"),
        ("t.jsonl", '{"a":1,}\n', "line 1 is not one complete"),
        ("t.jsonl", '{"a":1}{"a":2}\n', "line 1 is not one complete"),
        ("t.jsonl", '[{"a":"secret"}]\n', "line 1 is not one complete"),
        ("t.jsonl", '{"a":"secret","a":2}\n', "line 1 has the same key twice"),
    ],
)
def test_a_refusal_names_the_line_but_no_value(tmp_path, name, text, reason):
    with pytest.raises(FileError, match=reason) as caught:
        TextFile(tmp_path, text, name)
    assert "secret" not in str(caught.value)


def test_an_endless_record_is_refused(tmp_path, monkeypatch):
    small_blocks(monkeypatch, 100)
    monkeypatch.setattr(records, "RECORD_LIMIT", 1000)
    with pytest.raises(FileError, match="line 3 starts a record longer"):
        TextFile(tmp_path, 'a,b\n1,2\n3,"' + "x\n" * 1000)


def test_a_half_written_last_line_holds_off_a_rewrite(tmp_path):
    assert "incomplete" in TextFile(tmp_path, "a,b,c\n1,2,3\n4,5").found.unwritable
    assert TextFile(tmp_path, "a,b,c\n1,2,3\n4,5,6").found.unwritable is None


def test_a_quoted_crlf_across_a_block_boundary_keeps_both_bytes(tmp_path, monkeypatch):
    small_blocks(monkeypatch, 1 << 20)
    value = "x" * ((1 << 20) - 8) + "\r\ny"
    assert TextFile(tmp_path, f'a,b\n1,"{value}"\n2,z\n').column("b") == [value, "z"]


@pytest.mark.parametrize("word", ["café", "Müller", "£5", "it\u2019s", "ÉCOLE FRANÇAISE", "ñ", "5 °C", "€"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_late_accent_decides_the_encoding(tmp_path, word, encoding):
    text = "a,b\n" + f"1,{'x' * 999}\n" * 70 + f"2,{word}\n"
    assert TextFile(tmp_path, text.encode(encoding)).column("b")[-1] == word


@pytest.mark.parametrize("word", ["東京", "Москва", "🙂🙂", "→★©§¶", "Ã©", "\ufffd\ufffd"])
def test_utf8_is_never_taken_for_anything_else(tmp_path, word):
    assert TextFile(tmp_path, f"a,b\n1,{word}\n").column("b") == [word]


def test_a_named_encoding_is_used(tmp_path):
    assert TextFile(tmp_path, "a|b\n1|ポ\n".encode("cp932"), encoding="cp932").column("b") == ["ポ"]


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("zst", zstandard)])
def test_all_frames_are_read_and_a_short_one_is_damage(tmp_path, suffix, library):
    file = TextFile(tmp_path, "a\n1\n", f"t.csv.{suffix}")
    file.append("2\n")
    assert file.survey().rows == 2
    file.path.write_bytes(file.path.read_bytes() + library.compress(b"3\n" * 50)[:-3])
    with pytest.raises(FileError, match="damaged"):
        file.survey()


@pytest.mark.usefixtures("kernels")
def test_json_values(tmp_path):
    text = (
        '{"n":1,"s":"a\u2028b","é":true,"t":"2024-01-01T01:00:00+01:00","o":{"k":[1,"]"]},"z":"12"}\n\n'
        '{"s":"\\"\\u00e9\\n","\\u00e9":null,"n":1.5e0,"o":[],"z":"13","big":18446744073709551616}\n'
        '{"n":NaN,"s":"","z":null}\n'
    )
    file = TextFile(tmp_path, text, "t.jsonl")
    assert {name: file.column(name) for name in file.layout.names} == {
        "n": [1.0, 1.5, None],
        "s": ["a\u2028b", '"é\n', ""],
        "é": [True, None, None],
        "t": [datetime(2024, 1, 1, tzinfo=UTC), None, None],
        "o": ['{"k":[1,"]"]}', "[]", None],
        "z": ["12", "13", None],
        "big": [None, "18446744073709551616", None],
    }
    assert file.layout.columns[4].kind == "other"


@pytest.mark.usefixtures("kernels")
def test_json_agrees_with_the_json_module(tmp_path, monkeypatch):
    rng = random.Random(1)
    makers = {
        "i": lambda: rng.randint(-(2**63), 2**63 - 1),
        "f": lambda: rng.gauss(0, 1) * 10 ** rng.randint(-30, 30),
        "s": lambda: "x" + "".join(rng.choices('"\\/\n\t{}[],:é🙂 \u2028', k=5)),
    }
    keys = [f'{kind}"{i}' for kind in makers for i in range(12)]
    rows = [{key: makers[key[0]]() for key in rng.sample(keys, rng.randint(0, 20))} for _ in range(300)]
    small_blocks(monkeypatch, 9000)
    text = "".join(json.dumps(row, ensure_ascii=rng.random() < 0.5) + "\n" for row in rows)
    assert TextFile(tmp_path, text, "t.jsonl").rows() == [dict.fromkeys(keys) | row for row in rows]


def test_small_files_load_neither_numba_nor_pandas(tmp_path):
    script = f"""
import sys, pathlib
from tests.formats.text.files import TextFile
for name, text in (("t.csv", {SAVED_AS["decimal commas"]!r}), ("t.jsonl", '{{"id":1,"ok":"a"}}\\n{{}}')):
    file = TextFile(pathlib.Path({str(tmp_path)!r}), text, name)
    list(file.format.read(file.path, file.layout)), file.take([1], ["ok"]), file.restore()
print(sorted({{"numba", "pandas"}} & sys.modules.keys()))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, cwd=Path(__file__).parents[3])
    assert done.stdout.strip() == b"[]", done.stderr


def test_another_alphabet_is_not_taken_for_windows_1252(tmp_path):
    with pytest.raises(FileError, match=r"source\.csv\.encoding"):
        TextFile(tmp_path, "id,city,name\n1,Москва,Иван Петров\n2,Казань,Анна\n".encode("cp1251"))


@pytest.mark.usefixtures("kernels")
def test_decimals_round_as_python_does(tmp_path, monkeypatch):
    rng = random.Random(2)
    cells = [f"{rng.gauss(0, 10 ** rng.randint(-3, 6)):.{rng.randint(0, 9)}f}" for _ in range(3000)]
    small_blocks(monkeypatch, 200)
    assert TextFile(tmp_path, "a\n" + "\n".join(cells)).column("a") == list(map(float, cells))
