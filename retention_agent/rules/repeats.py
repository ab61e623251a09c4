"""Exact repeats of rows across all the files of a source."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

import duckdb
import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.inventory import SourceFile
from retention_agent.catalog.reading import read_rows
from retention_agent.catalog.sql import connect, quote_name, quote_text
from retention_agent.catalog.workspace import Workspace
from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.base import Column

# A row's place sorts as (not yet judged, file, row id).
_NEW, _FILE, _FILE_MASK, _ID_MASK = 62, 32, 2**30 - 1, 2**32 - 1


@dataclass
class Repeats:
    rows: BitMap = field(default_factory=BitMap)
    firsts: set[str] = field(default_factory=set)
    """The files that hold the copies which stay."""


def _as_written(file: SourceFile) -> SourceFile:
    """Text is compared as text: `1.1` and `1.10` are one number, but two versions."""
    if not (file.record and file.survey) or file.survey.layout.format == "parquet":
        return file
    layout = file.survey.layout
    columns = tuple(Column(c.name, "text") if c.kind in ("integer", "number") else c for c in layout.columns)
    survey = replace(file.survey, layout=replace(layout, columns=columns))
    return replace(file, record=replace(file.record, survey=survey))


def _exact(table: pa.Table) -> pa.Table:
    """DuckDB would cut nanoseconds to microseconds."""
    for index, column in enumerate(table.schema):
        if "[ns" in str(column.type):
            if pa.types.is_nested(column.type):
                raise FileError(f"the nanoseconds within `{column.name}` can't be compared; name `keys`")
            table = table.set_column(index, f"{column.name}[ns]", table.column(index).cast(pa.int64()))
    return table


def _fingerprint(names: Sequence[str]) -> str:
    """Each value is spelt with its column and its length, so different rows never spell alike."""
    texts = {name.lower(): f"{quote_name(name)}::VARCHAR" for name in names}
    fields = [
        f"{quote_text(name)} || ':' || strlen({text}) || ':' || {text}"
        for name, text in sorted(texts.items())
    ]
    return f"md5_number(concat('', {', '.join(fields)}))"


def _add_file(
    connection: duckdb.DuckDBPyConnection,
    workspace: Workspace,
    number: int,
    file: SourceFile,
    rows: BitMap,
    keys: set[str],
) -> None:
    blanks = (blank for name, blank in file.lineage.blanks.items() if not keys or name in keys)
    for ids, values in read_rows(workspace.job, _as_written(file), keys or None, rows.difference(*blanks)):
        if values.num_columns < max(len(keys), 1):
            return
        table = _exact(values)
        place = (~rowset.member(ids, file.lineage.judged)).astype(np.int64) << _NEW | number << _FILE | ids
        # Rows with no value for a key are unknown, not alike.
        known = (
            " AND ".join(f"{quote_name(name)} IS NOT NULL" for name in table.column_names) if keys else "true"
        )
        try:
            connection.register("batch", table.append_column("__place", pa.array(place)))
            fingerprint = _fingerprint(table.column_names)
            connection.execute(f"INSERT INTO seen SELECT {fingerprint}, __place FROM batch WHERE {known}")
        except (duckdb.NotImplementedException, duckdb.DataError, duckdb.ProgrammingError):
            raise FileError("one of its columns has a type that can't be compared; name `keys`") from None


def find_repeats(
    workspace: Workspace, files: Sequence[SourceFile], staying: Mapping[str, BitMap], keys: Sequence[str]
) -> dict[str, Repeats | FileError]:
    """By path, the rows among `staying` that repeat an earlier one. Rows already judged come first."""
    failed: dict[str, FileError] = {}
    found: dict[str, Repeats] = {}
    with closing(connect(workspace.policy.limits.memory // 2, workspace.scratch)) as connection:
        connection.execute("SET preserve_insertion_order = false")
        connection.execute("CREATE TABLE seen (fingerprint UHUGEINT, place BIGINT)")
        for number, file in enumerate(files):
            workspace.progress("Finding duplicates", number, len(files))
            try:
                _add_file(
                    connection, workspace, number, file, staying[file.path], {key.lower() for key in keys}
                )
            except FileError as error:
                failed[file.path] = error
                connection.execute(f"DELETE FROM seen WHERE (place >> {_FILE}) & {_FILE_MASK} = {number}")
        repeats = connection.sql(
            f"""SELECT place, (first >> {_FILE}) & {_FILE_MASK} FROM seen JOIN (
                SELECT fingerprint, min(place) AS first FROM seen GROUP BY ALL HAVING count(*) > 1
            ) USING (fingerprint) WHERE place > first ORDER BY place"""
        )
        for batch in repeats.to_arrow_reader():
            places, firsts = (column.to_numpy() for column in batch.columns)
            ends = np.flatnonzero(np.diff(places >> _FILE)) + 1
            for run, holders in zip(np.split(places, ends), np.split(firsts, ends), strict=True):
                of_file = found.setdefault(files[int(run[0]) >> _FILE & _FILE_MASK].path, Repeats())
                of_file.rows.update(rowset.from_ids(run & _ID_MASK))
                of_file.firsts.update(files[number].path for number in np.unique(holders))
    return {**found, **failed}
