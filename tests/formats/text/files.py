"""Helpers for the tests of text formats."""

import gzip

import pyarrow as pa
import pytest
import zstandard
from pyroaring import BitMap

from retention_agent.formats.base import LocalPart, Removal, SplitOutputs
from retention_agent.formats.registry import format_name, get_format
from retention_agent.formats.text import jit, records
from retention_agent.policy.model import CsvOptions


@pytest.fixture(params=["interpreted", "compiled"])
def kernels(request, monkeypatch):
    monkeypatch.setattr(jit, "STEPS_BEFORE_COMPILING", 0 if request.param == "compiled" else float("inf"))


def small_blocks(monkeypatch, size):
    monkeypatch.setattr(records, "BLOCK_BYTES", size)


class TextFile:
    """A file that can be read, cut, appended to and rebuilt."""

    def __init__(self, folder, data, name="t.csv", **options):
        self.folder, self.name, self.options = folder, name, CsvOptions(**options)
        self.path, self.format = folder / name, get_format(format_name(name))
        self.path.write_bytes(b"")
        self.layout, self.parts, self.ids, self.count, self.cuts = None, [], BitMap(), 0, 0
        self.append(data)
        self.survey()

    def append(self, data):
        data = data.encode() if isinstance(data, str) else data
        pack = {"gz": gzip.compress, "zst": zstandard.compress}.get(self.name.rpartition(".")[2], bytes)
        with self.path.open("ab") as file:
            file.write(pack(data))

    def survey(self):
        self.found = self.format.survey(self.path, self.name, self.options, self.layout)
        self.layout, new = self.found.layout, self.found.rows - len(self.ids)
        self.ids |= BitMap(range(self.count, self.count + new))
        self.count += new
        return self.found

    def text(self):
        with pa.input_stream(self.path) as stream:
            return stream.read()

    def rows(self):
        return [row for batch in self.format.read(self.path, self.layout) for row in batch.to_pylist()]

    def column(self, name):
        return [v for batch in self.format.read(self.path, self.layout, [name]) for v in batch[0].to_pylist()]

    def take(self, rows=(), columns=(), cells=None, drop=False):
        self.cuts += 1
        out = SplitOutputs(*(self.folder / f"{kind}{self.cuts}" for kind in ("hot", "rows", "cells")))
        staying = self.ids - BitMap(rows)
        removal = Removal(
            self.ids, BitMap(rows), tuple(columns), staying if cells is None else BitMap(cells), drop
        )
        self.layout = self.format.split(self.path, self.layout, removal, out)
        out.hot.replace(self.path)
        self.ids = staying
        self.parts[:0] = [LocalPart("cells", out.cells)] * bool(columns) + [
            LocalPart("rows", out.rows)
        ] * bool(rows)
        return self.text()

    def restore(self, parts=None):
        parts = list(self.parts if parts is None else parts)
        out = self.folder / "restored"
        self.layout = self.format.rebuild(self.path, self.layout, self.ids, parts, out)
        out.replace(self.path)
        for part in parts:
            self.parts.remove(part)
            if part.kind == "rows":
                self.ids |= BitMap(i for b in self.format.read_part(part.path) for i in b[0].to_pylist())
        return self.text()
