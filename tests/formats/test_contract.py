"""Every format against one model, through random histories of cuts, restores and deletions."""

import csv
import io
import json
import random
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyroaring import BitMap

from retention_agent.formats.base import ROW_ID, LocalPart, Removal, SplitOutputs
from retention_agent.formats.registry import get_format
from retention_agent.policy.model import CsvOptions

NAMES = ["key", "count", "share", "note", "tag"]
NOTES = ["plain", "a, comma", 'a "quote"', "two\nlines", "größe", None]


def make_rows(rng):
    def note(number):
        return (text := rng.choice(NOTES)) and f"{text} <{number}>"

    rows = [
        [f"<{n}>", rng.randrange(9), n + 0.5, note(n), rng.choice("xyz")] for n in range(rng.randint(1, 80))
    ]
    return [dict(zip(NAMES, row, strict=True)) for row in rows]


def write(name, rows, path, rng):
    if name == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=rng.choice([7, 100]))
    elif name == "jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        writer = csv.DictWriter(text := io.StringIO(), NAMES, lineterminator=rng.choice(["\n", "\r\n"]))
        writer.writeheader()
        writer.writerows(rows)
        path.write_bytes(text.getvalue().encode())


@dataclass
class Taken:
    file: LocalPart
    values: dict
    """By row id, the values that the part should hold."""
    dropped: tuple = ()


class Model:
    """A file and its parts, newest first, beside what they should hold."""

    def __init__(self, name, folder, rng):
        self.format, self.folder, self.rng, self.files = get_format(name), folder, rng, 0
        self.original = make_rows(rng)
        self.rows = {number: dict(row) for number, row in enumerate(self.original)}
        self.names, self.parts, self.deleted = list(NAMES), [], set()
        self.path = self.first = self.fresh()
        write(name, self.original, self.path, rng)
        self.layout = self.format.survey(self.path, f"data.{name}", CsvOptions()).layout
        self.name = name

    def fresh(self):
        self.files += 1
        return self.folder / str(self.files)

    def some(self, ids):
        ids, share = sorted(ids), self.rng.choice([0.1, 0.3, 0.6, 1.0])
        if self.rng.random() < 0.3:
            return ids[self.rng.randint(0, len(ids)) :][: int(share * len(ids))]
        return [number for number in ids if self.rng.random() < share]

    def take(self):
        rng, ids = self.rng, BitMap(self.rows)
        rows = self.some(ids) if rng.random() < 0.7 else []
        columns = [name for name in self.names[1:] if rng.random() < 0.4] if rng.random() < 0.5 else []
        drop = bool(columns) and rng.random() < 0.4
        staying = ids - BitMap(rows)
        cells = list(staying) if drop else self.some(staying) if columns else []
        if not rows and not cells:
            return
        columns, drop = (columns, drop) if cells else ([], False)
        out = SplitOutputs(self.fresh(), self.fresh(), self.fresh())
        removal = Removal(ids, BitMap(rows), tuple(columns), BitMap(cells), drop)
        self.path, self.layout = out.hot, self.format.split(self.path, self.layout, removal, out)
        assert (out.rows.exists(), out.cells.exists()) == (bool(rows), bool(columns))
        if rows:
            self.parts.insert(0, Taken(LocalPart("rows", out.rows), {n: self.rows.pop(n) for n in rows}))
        if columns:
            values = {number: {name: self.rows[number][name] for name in columns} for number in cells}
            self.parts.insert(0, Taken(LocalPart("cells", out.cells), values, tuple(columns) if drop else ()))
            for number in cells:
                self.rows[number] |= dict.fromkeys(columns)
            self.names = [name for name in self.names if not drop or name not in columns]

    def restore(self, parts=None):
        if parts is None:
            kinds = [part.file.kind for part in self.parts]
            free = self.parts[: [*kinds, "cells"].index("cells")]
            newest = self.parts[: self.rng.randint(0, len(self.parts))]
            parts = self.rng.choice([newest, [part for part in free if self.rng.random() < 0.5]])
        if not parts:
            return
        out, files = self.fresh(), [part.file for part in parts]
        self.path, self.layout = (
            out,
            self.format.rebuild(self.path, self.layout, BitMap(self.rows), files, out),
        )
        for part in list(parts):
            self.parts.remove(part)
            self.names = [name for name in NAMES if name in self.names or name in part.dropped]
            for number, values in part.values.items():
                if part.file.kind == "rows" or number in self.rows:
                    self.rows[number] = self.rows.get(number, {}) | values

    def delete(self):
        """Delete some archived rows, from every part that has any of their values."""
        archived = [number for part in self.parts if part.file.kind == "rows" for number in part.values]
        gone = self.some(archived)
        self.deleted.update(gone)
        for part in self.parts:
            self.format.scrub_part(part.file.path, BitMap(gone), out := self.fresh())
            part.file = LocalPart(part.file.kind, out)
            part.values = {number: values for number, values in part.values.items() if number not in gone}
            content = repr(pq.read_table(out).to_pylist()) + repr(pq.read_metadata(out).metadata)
            assert not any(f"<{number}>" in content for number in gone)

    def expire(self):
        """Lose the oldest part, if it has rows."""
        if self.parts and self.parts[-1].file.kind == "rows":
            self.deleted.update(self.parts.pop().values)

    def check_without_hot_file(self):
        archived = {number for part in self.parts if part.file.kind == "rows" for number in part.values}
        if archived:
            parts, out = [part.file for part in self.parts], self.fresh()
            layout = self.format.rebuild(None, self.layout, BitMap(), parts, out)
            rows = [row for batch in self.format.read(out, layout) for row in batch.to_pylist()]
            assert rows == [self.original[number] for number in sorted(archived)]

    def check(self):
        found = self.format.survey(self.path, f"data.{self.name}", CsvOptions(), self.layout)
        assert (found.rows, found.unwritable) == (len(self.rows), None)
        if self.rows or self.name != "jsonl":
            assert list(self.layout.names) == self.names
        assert sum(map(len, self.format.read(self.path, self.layout, []))) == len(self.rows)
        hot = [row for batch in self.format.read(self.path, self.layout) for row in batch.to_pylist()]
        assert hot == [{name: self.rows[n][name] for name in self.names} for n in sorted(self.rows)]
        for part in self.parts[:2]:
            held = {
                row.pop(ROW_ID): row for b in self.format.read_part(part.file.path) for row in b.to_pylist()
            }
            assert list(held) == sorted(part.values)
            assert all(row.items() <= part.values[number].items() for number, row in held.items())


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("name", ["parquet", "csv", "jsonl"])
def test_a_random_history_loses_doubles_and_revives_nothing(name, seed, tmp_path):
    rng = random.Random(seed)
    model = Model(name, tmp_path, rng)
    steps = [model.take] * 6 + [model.restore] * 3 + ([model.delete, model.expire] if seed % 2 else [])
    for _ in range(12):
        rng.choice(steps)()
        model.check()
    model.check_without_hot_file()
    model.restore(model.parts)
    model.check()
    assert model.rows == {n: row for n, row in enumerate(model.original) if n not in model.deleted}
    if model.deleted:
        return
    if name == "parquet":
        assert pq.read_table(model.path).equals(pq.read_table(model.first), check_metadata=True)
    else:
        assert model.path.read_bytes() == model.first.read_bytes()
