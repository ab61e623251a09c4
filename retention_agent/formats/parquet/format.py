"""The `Format` for Parquet."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
from pyroaring import BitMap

from retention_agent.formats.base import ROW_ID, FileInfo, Format, Layout, LocalPart, Removal, SplitOutputs
from retention_agent.formats.parquet import typed
from retention_agent.formats.parquet.part import read_part_metadata
from retention_agent.formats.parquet.reader import open_parquet
from retention_agent.formats.parquet.rebuild import rebuild
from retention_agent.formats.parquet.split import scrub, split
from retention_agent.formats.rowset import consecutive_runs
from retention_agent.policy.model import CsvOptions


class Parquet:
    """Implements `Format`. A Parquet file describes itself, so a stored layout is not needed to read it."""

    def survey(self, path: Path, name: str, options: CsvOptions, known: Layout | None = None) -> FileInfo:
        with open_parquet(path) as source:
            return typed.survey(source)

    def read(
        self, path: Path, layout: Layout, columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        with open_parquet(path) as source:
            yield from typed.read(source, source.bare_template, layout.names if columns is None else columns)

    def read_sample(self, path: Path, layout: Layout, positions: BitMap) -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in self.read(path, layout):
            runs = consecutive_runs(positions, start, start := start + len(batch))
            yield from (batch.slice(run.start, len(run)) for run in runs)

    def split(self, path: Path, layout: Layout, removal: Removal, out: SplitOutputs) -> Layout:
        with open_parquet(path) as source:
            return split(source, removal, out)

    def rebuild(
        self, path: Path | None, layout: Layout, ids: BitMap, parts: Sequence[LocalPart], out: Path
    ) -> Layout:
        with ExitStack() as stack:
            hot = None if path is None else stack.enter_context(open_parquet(path))
            readers = [stack.enter_context(open_parquet(part.path)) for part in parts]
            return rebuild(hot, ids, readers, out)

    def read_part(self, path: Path, *, whole: bool = False) -> Iterator[pa.RecordBatch]:
        with open_parquet(path) as part:
            template = read_part_metadata(part)[1].template
            names = [name for name in typed.owner_columns(template) if name in part.schema.columns]
            yield from typed.read(part, template.with_columns(part.schema.columns, ROW_ID), [ROW_ID, *names])

    def scrub_part(self, path: Path, rows: BitMap, out: Path, *, deleted: bool = True) -> None:
        with open_parquet(path) as part:
            scrub(part, rows, out, deleted)


FORMAT: Format = Parquet()
