"""A JSON Lines key can be data, so it is named only where a record has it."""

import pickle
from dataclasses import replace

import pytest
from pyroaring import BitMap

from retention_agent.formats.base import (
    ROW_ID,
    Column,
    Dialect,
    Layout,
    LocalPart,
    hash_json_keys,
    name_digest,
)
from retention_agent.formats.text import parts as text_parts
from retention_agent.ledger.codec import decode, encode
from tests.formats.text.files import TextFile, small_blocks

KEY = "alice@example.com"
LINES = (
    '{"n":0.5,"day":"31/01/2024","note":"é"}\n'
    f'{{"n":1,"{KEY}":1}}\n'
    '{"day":"01/02/2024","n":2,"note":"2024-01-01"}\n'
)


def test_a_layout_without_keys_has_their_types_but_not_their_names():
    layout = Layout("jsonl", (Column(KEY, "date", spelling="dmy"),), Dialect())
    hidden = hash_json_keys(layout)
    assert hidden == replace(layout, columns=(), hints=(Column(name_digest(KEY), "date", spelling="dmy"),))
    assert name_digest(KEY.upper()) == "b0592e381d5b6b5b"
    assert hidden.hint_for(KEY) == layout.columns[0]
    assert hidden == hash_json_keys(hidden) == pickle.loads(pickle.dumps(hidden))
    assert hidden == decode(Layout, encode(hidden))
    assert b"hints" not in encode(layout)
    assert hash_json_keys(csv := replace(layout, format="csv")) == csv
    later = hash_json_keys(replace(hidden, columns=(Column("n", "integer"), Column(KEY, "text"))))
    assert [hint.kind for hint in later.hints] == ["text", "integer"]


def test_hints_keep_the_types_and_order_of_the_keys_that_are_left(tmp_path):
    file = TextFile(tmp_path, LINES.encode("cp1252"), "t.jsonl")
    first = file.layout
    file.take([0, 1])
    file.layout = hash_json_keys(first)
    assert file.survey().layout == replace(first, columns=first.columns[:3])
    assert [column.kind for column in file.layout.columns] == ["number", "date", "text"]


def test_the_dialect_stands_when_no_key_is_left(tmp_path):
    file = TextFile(tmp_path, LINES.encode("cp1252"), "t.jsonl")
    file.take([0, 1, 2])
    file.layout = hash_json_keys(file.layout)
    assert file.survey().layout.dialect.encoding == "cp1252"
    assert file.restore() == LINES.encode("cp1252")


def test_a_layout_without_keys_is_enough_to_rebuild(tmp_path):
    file = TextFile(tmp_path, LINES, "t.jsonl")
    rows = file.rows()
    file.take([1], ["note"], drop=True)
    file.layout = hash_json_keys(file.layout)
    layout = file.format.rebuild(None, file.layout, BitMap(), file.parts, out := tmp_path / "out")
    assert next(file.format.read(out, layout, ["n", KEY])).to_pylist() == [{"n": 1.0, KEY: 1}]
    assert file.restore() == LINES.encode()
    file.survey()
    assert file.rows() == rows


def names_in(part):
    return text_parts.read_text_part_metadata(part.path).layout.names


@pytest.mark.parametrize("hide", [False, True])
@pytest.mark.parametrize("block_bytes", [30, 4096])
def test_the_hot_file_and_each_part_name_only_their_own_keys(tmp_path, monkeypatch, block_bytes, hide):
    small_blocks(monkeypatch, block_bytes)
    text = '{"n":1}\n' * 40 + f'{{"{KEY}":1}}\n{{"n":2,"c\\u0065ll":3}}\n{{"hot":4,"x":5}}'
    file = TextFile(tmp_path, text, "t.jsonl")
    file.layout = hash_json_keys(file.layout) if hide else file.layout
    file.take([*range(20), 40], ["x"], [*range(20, 40), 41])
    assert (file.layout.names, file.layout.hints) == (("n", "cell", "hot", "x"), ())
    assert [names_in(part) for part in file.parts] == [("n", "cell", "x"), ("n", KEY)]
    assert KEY.encode() not in file.parts[0].path.read_bytes()
    assert file.restore() == text.encode()
    assert file.column(KEY)[40] == 1


@pytest.mark.parametrize(
    ("gone", "names"), [([], ("n", KEY)), ([1], ("n",)), ([0, 1], ()), ([0, 1, 2], ())], ids=str
)
def test_scrubbing_prunes_a_part_that_names_every_key_of_its_file(tmp_path, gone, names):
    lines = ['{"n":0}\n', f'{{"{KEY}":1}}\n', "{}\n", '{"hot":3}\n']
    file = TextFile(tmp_path, "".join(lines), "t.jsonl")
    metadata = text_parts.TextPartMetadata(file.layout, b"", b"")
    file.take([0, 1, 2])
    with text_parts.create_part(unpruned := tmp_path / "unpruned", metadata) as write:
        write(*text_parts.read_chunks(file.parts[0].path))
    file.format.scrub_part(unpruned, BitMap(gone), out := tmp_path / "scrubbed")
    file.parts = [LocalPart("rows", out)]
    assert names_in(file.parts[0]) == names
    assert (KEY.encode() in out.read_bytes()) == (KEY in names)
    ids = [row[ROW_ID] for batch in file.format.read_part(out) for row in batch.to_pylist()]
    assert ids == [n for n in range(3) if n not in gone]
    assert file.restore().decode() == "".join(line for n, line in enumerate(lines) if n not in gone)
