"""Archived rows as typed values."""

from collections.abc import Iterator

import pyarrow as pa

from retention_agent.catalog.workspace import Job
from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.base import ROW_ID
from retention_agent.formats.registry import get_format
from retention_agent.ledger.lineage import Lineage, Take


def read_take(job: Job, file: Lineage, take: Take, *, thaw: bool = True) -> Iterator[pa.RecordBatch]:
    """The rows or cells in a take's part, with `ROW_ID`. With `thaw`, a cold part is asked to thaw."""
    if take.part is None or file.layout is None:
        raise FileError("it could not be read as a table when it was archived")
    form = get_format(file.layout.format)
    if thaw:
        job.tiers.warm([take.part])
    with job.tiers.fetch(take.part, job.scratch) as path:
        if take.kind != "file":
            yield from form.read_part(path)
            return
        layout = form.survey(path, file.path, job.policy.source.csv, file.layout).layout
        position = 0
        for batch in form.read(path, layout):
            yield batch.append_column(ROW_ID, pa.array(rowset.window(take.rows, position, len(batch))))
            position += len(batch)
