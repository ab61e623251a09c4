"""A part of any earlier version is read, and one that this release may misread is refused."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from retention_agent.errors import FileError
from retention_agent.formats import part_labels
from retention_agent.formats.parquet import part as parquet_part
from retention_agent.formats.parquet.format import FORMAT
from retention_agent.formats.text import parts as text_parts
from tests.formats.parquet.checks import History
from tests.formats.text.files import TextFile


def made(name, folder):
    """A format, a part of it with one row, and the key of the part's description."""
    if name == "csv":
        file = TextFile(folder, "n\n5\n6\n")
        file.take([0])
        return file.format, file.parts[0].path, b"retention_agent"
    pq.write_table(pa.table({"n": [5, 6]}), folder / "t.parquet")
    return FORMAT, History(folder / "t.parquet", folder).take([0]).rows, parquet_part.KEY


@pytest.mark.parametrize("name", ["csv", "parquet"])
def test_a_later_release_reads_this_version(name, tmp_path, monkeypatch):
    file_format, part, _ = made(name, tmp_path)
    module = text_parts if name == "csv" else parquet_part
    monkeypatch.setattr(module, "VERSION", module.VERSION + 1)
    assert next(file_format.read_part(part))["n"].to_pylist() == [5]


def in_settings(edit):
    def edit_packed(metadata):
        edit(settings := json.loads(parquet_part._unpack(metadata["settings"])))
        metadata["settings"] = parquet_part._pack(json.dumps(settings).encode())

    return edit_packed


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("csv", lambda metadata: metadata.update(version=text_parts.VERSION + 1)),
        ("csv", lambda metadata: metadata.update(new=1)),
        ("csv", lambda metadata: metadata["layout"].update(new=1)),
        ("csv", lambda metadata: metadata["layout"]["dialect"].update(new=1)),
        ("csv", lambda metadata: metadata["layout"]["columns"][0].update(new=1)),
        ("parquet", lambda metadata: metadata.update(version=2)),
        ("parquet", lambda metadata: metadata.update(new=1)),
        ("parquet", in_settings(lambda settings: settings.update(new=1))),
        ("parquet", in_settings(lambda settings: settings["leaves"][0][1].append(1))),
    ],
)
def test_a_newer_description_asks_for_an_upgrade(name, edit, tmp_path, monkeypatch):
    file_format, part, key = made(name, tmp_path)
    monkeypatch.setattr(part_labels, "KEY", key)
    edit(metadata := json.loads(part_labels.read_label(part)))
    part_labels.write_label(part, json.dumps(metadata).encode())
    with pytest.raises(FileError, match="upgrade"):
        list(file_format.read_part(part))
