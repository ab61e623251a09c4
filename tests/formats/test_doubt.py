"""Causes are stored as codes, and the sentences that earlier versions stored are still read."""

import json

import pytest
from blake3 import blake3

from retention_agent.errors import FileError, RetentionError
from retention_agent.formats import part_labels
from retention_agent.formats.doubt import Doubt, DoubtCause
from retention_agent.formats.text.parts import read_text_part_metadata
from retention_agent.ledger.manifest import Manifest, seal, unseal
from tests.formats.text.files import TextFile

# Each sentence that was ever released, with a file that causes it and the code that replaces it.
CASES = {
    "decimal_mark": (
        "a;b\n1,234;x\n",
        "its numbers fit both a decimal point and a decimal comma: set source.csv.decimal",
    ),
    "date_order": (
        "a;b\n01/02/2024;x\n",
        "its dates fit both day first and month first: set source.csv.date_order",
    ),
    "short_years": (
        "a;b\n31/12/99;x\n",
        "its years have two digits: set source.csv.date_order to read them as 1969 to 2068",
    ),
    "json_strings": ('{"a":"12"}\n', "its numbers are JSON strings, or have more digits than 64 bits hold"),
    "unit_sign": ("a;b\n$5;x\n", "its numbers carry a currency or percent sign"),
    "mixed_zones": (
        "a;b\n2024-01-01T00:00:00Z;x\n2024-01-01T00:00:00;x\n",
        "only some of its times have an offset from UTC",
    ),
    "long_integers": (
        "a;b\n9007199254740993;x\n0.5;x\n",
        "it mixes fractions with integers that a 64-bit float would round",
    ),
    "odd_value:12": (
        "a;b\n" + "1;x\n" * 11 + "y;x\n",
        "row 12 holds a value that is not of the same type as the rest, or that has leading zeros or more "
        "digits than the type holds",
    ),
}


def surveyed(code, folder):
    return TextFile(folder, CASES[code][0], "t.jsonl" if code == "json_strings" else "t.csv")


def manifest_with(version, doubt):
    layout = {"format": "csv", "columns": [{"name": "a", "kind": "text", "doubt": doubt}]}
    file = {"id": "f", "path": "t.csv", "content": None, "mtime_ns": 0, "layout": layout}
    head = {"version": version, "number": 1, "phase": "prepare", "run": "r", "operation": "apply"}
    record = head | {"time": "2024-01-01T00:00:00Z", "user": "u", "changes": [{"file": file}]}
    body = json.dumps(record, separators=(",", ":")).encode()[:-1]
    return body + b',"checksum":"%s"}\n' % blake3(body).hexdigest().encode()


def part_with(file, version, doubt, monkeypatch):
    """A part of the file as this version wrote it, and what this release had stored in `doubt`."""
    file.take([0])
    monkeypatch.setattr(part_labels, "KEY", b"retention_agent")
    metadata = json.loads(part_labels.read_label(path := file.parts[0].path))
    column = metadata["layout"]["columns"][0]
    stored, column["doubt"] = column["doubt"], doubt
    part_labels.write_label(path, json.dumps(metadata | {"version": version}).encode())
    return path, stored


def test_every_cause_has_a_case():
    assert {Doubt.decode(code).cause for code in CASES} == set(DoubtCause)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("code", CASES)
def test_a_manifest_with_an_old_sentence_is_read_and_written_back_with_a_code(code, version, tmp_path):
    manifest = unseal(Manifest, manifest_with(version, CASES[code][1]), "old")
    doubt = manifest.changes[0].file.layout.columns[0].doubt
    assert doubt == surveyed(code, tmp_path).layout.columns[0].doubt
    assert doubt.message == CASES[code][1]
    assert seal(manifest) == manifest_with(version, code)
    assert unseal(Manifest, seal(manifest), "new") == manifest


@pytest.mark.parametrize("code", CASES)
def test_a_part_with_an_old_sentence_is_read_and_restored(code, tmp_path, monkeypatch):
    file = surveyed(code, tmp_path)
    columns = file.layout.columns
    path, stored = part_with(file, 1, CASES[code][1], monkeypatch)
    assert stored == code
    assert read_text_part_metadata(path).layout.columns == columns
    assert file.restore().decode() == CASES[code][0]


def test_an_unknown_cause_asks_for_an_upgrade(tmp_path, monkeypatch):
    with pytest.raises(RetentionError, match="upgrade"):
        unseal(Manifest, manifest_with(2, "novel"), "new")
    with pytest.raises(FileError, match="upgrade"):
        read_text_part_metadata(part_with(surveyed("unit_sign", tmp_path), 2, "novel", monkeypatch)[0])
