"""The `Format` for text files, given their syntax."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa
from pyroaring import BitMap

from retention_agent.formats.arrays import from_numpy
from retention_agent.formats.base import ROW_ID, Column, FileInfo, Layout, LocalPart, Removal, SplitOutputs
from retention_agent.formats.rowset import consecutive_runs, isin
from retention_agent.formats.text import rewrite
from retention_agent.formats.text.cells import Syntax
from retention_agent.formats.text.parts import parse_part_records, read_chunks, read_text_part_metadata
from retention_agent.formats.text.records import open_records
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
        info = Surveyor(self.syntax, layout, known=False).survey(path, options)
        # A delimiter at the end of every line makes no column.
        columns = list(info.layout.columns)
        while len(columns) > 1 and columns[-1] == Column(f"column{len(columns) - 1}", "empty"):
            columns.pop()
        return replace(info, layout=replace(info.layout, columns=tuple(columns)))

    def read(
        self, path: Path, layout: Layout, columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        work = partial(read_block, self.syntax, layout, layout.names if columns is None else columns)
        with open_records(path, layout) as reader:
            yield from ordered_flat_map(work, reader.blocks())

    def read_sample(self, path: Path, layout: Layout, positions: BitMap) -> Iterator[pa.RecordBatch]:
        start = 0
        with open_records(path, layout) as reader:
            for block in reader.blocks(positions.max() + 1 if positions else 0):
                for run in consecutive_runs(positions, start, start + len(block)):
                    yield from read_block(self.syntax, layout, layout.names, block.rows(run.start, run.stop))
                start += len(block)

    def split(self, path: Path, layout: Layout, removal: Removal, out: SplitOutputs) -> Layout:
        if layout.hints:
            # A part must name its keys to be read.
            layout = self.survey(path, path.name, CsvOptions(), layout).layout
        return rewrite.split(self.syntax, path, layout, removal, out)

    def rebuild(
        self, path: Path | None, layout: Layout, ids: BitMap, parts: Sequence[LocalPart], out: Path
    ) -> Layout:
        if path is None:
            return rewrite.rebuild_from_parts(self.syntax, layout, parts, out)
        return rewrite.rebuild(self.syntax, path, layout, ids, parts, out)

    def read_part(self, path: Path, *, whole: bool = False) -> Iterator[pa.RecordBatch]:
        metadata = read_text_part_metadata(path)
        names = metadata.layout.names if whole else metadata.columns or metadata.layout.names
        for chunk in read_chunks(path):
            ids, block = from_numpy(chunk.ids), parse_part_records(chunk.records, metadata.layout)
            for batch in read_block(self.syntax, metadata.layout, names, block):
                yield pa.RecordBatch.from_arrays([ids[: len(batch)], *batch.columns], [ROW_ID, *names])
                ids = ids[len(batch) :]

    def scrub_part(self, path: Path, rows: BitMap, out: Path, *, deleted: bool = True) -> None:
        metadata = read_text_part_metadata(path)
        if metadata.last and metadata.last[0] in rows:
            metadata.last = None
        with rewrite.create_pruned_part(self.syntax, out, metadata) as write:
            for chunk in read_chunks(path):
                write(chunk.where(~isin(chunk.ids, rows)))
