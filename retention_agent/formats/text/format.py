"""The `Format` of any syntax of text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa
from pyroaring import BitMap

from retention_agent.formats.arrays import from_numpy
from retention_agent.formats.base import ROW_ID, FileInfo, Layout, LocalPart, Removal, SplitOutputs
from retention_agent.formats.rowset import member, runs
from retention_agent.formats.text import parts, rewrite
from retention_agent.formats.text.cells import Syntax
from retention_agent.formats.text.records import reading
from retention_agent.formats.text.survey import Surveyor
from retention_agent.formats.text.values import read_block
from retention_agent.policy.model import CsvOptions
from retention_agent.runtime.prefetch import ordered_flat_map


@dataclass(frozen=True)
class TextFormat:
    syntax: Syntax

    def survey(self, path: Path, name: str, options: CsvOptions, known: Layout | None = None) -> FileInfo:
        if known and (known.columns or (known.format == "jsonl" and known.dialect)):
            return Surveyor(self.syntax, known, known=True).survey(path, options)
        layout = self.syntax.sniff(path, name, options)
        found = Surveyor(self.syntax, layout, known=False).survey(path, options)
        # A delimiter at the end of every line makes no column.
        columns = list(found.layout.columns)
        while (
            len(columns) > 1
            and columns[-1].kind == "empty"
            and columns[-1].name == f"column{len(columns) - 1}"
        ):
            columns.pop()
        return replace(found, layout=replace(found.layout, columns=tuple(columns)))

    def read(
        self, path: Path, layout: Layout, columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        work = partial(read_block, self.syntax, layout, layout.names if columns is None else columns)
        with reading(path, layout) as reader:
            yield from ordered_flat_map(work, reader.blocks())

    def read_sample(self, path: Path, layout: Layout, positions: BitMap) -> Iterator[pa.RecordBatch]:
        start = 0
        with reading(path, layout) as reader:
            for block in reader.blocks(positions.max() + 1 if positions else 0):
                for run in runs(positions, start, start + len(block)):
                    yield from read_block(self.syntax, layout, layout.names, block.rows(run.start, run.stop))
                start += len(block)

    def split(self, path: Path, layout: Layout, cut: Removal, out: SplitOutputs) -> Layout:
        if layout.hints:
            # A part must name its keys to be read.
            layout = self.survey(path, path.name, CsvOptions(), layout).layout
        return rewrite.split(self.syntax, path, layout, cut, out)

    def rebuild(
        self, path: Path | None, layout: Layout, ids: BitMap, pieces: Sequence[LocalPart], out: Path
    ) -> Layout:
        if path is None:
            return rewrite.rebuild_from_parts(self.syntax, layout, pieces, out)
        return rewrite.rebuild(self.syntax, path, layout, ids, pieces, out)

    def read_part(self, path: Path, *, whole: bool = False) -> Iterator[pa.RecordBatch]:
        about = parts.about_part(path)
        names = about.layout.names if whole else about.columns or about.layout.names
        for chunk in parts.chunks_of(path):
            ids = from_numpy(chunk.ids)
            for batch in read_block(
                self.syntax, about.layout, names, parts.block_of(chunk.records, about.layout)
            ):
                yield pa.RecordBatch.from_arrays([ids[: len(batch)], *batch.columns], [ROW_ID, *names])
                ids = ids[len(batch) :]

    def scrub_part(self, path: Path, rows: BitMap, out: Path, *, deleted: bool = True) -> None:
        about = parts.about_part(path)
        if about.last and about.last[0] in rows:
            about.last = None
        with rewrite.writing_part(self.syntax, out, about) as write:
            for chunk in parts.chunks_of(path):
                write(chunk.where(~member(chunk.ids, rows)))
