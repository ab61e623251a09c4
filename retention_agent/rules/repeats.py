"""Exact repeats of rows across all the files of a source."""

from collections.abc import Mapping, Sequence
from contextlib import closing

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.inventory import SourceFile
from retention_agent.catalog.reading import read_rows
from retention_agent.catalog.sql import connect, quote_name, quote_text
from retention_agent.catalog.workspace import Workspace
from retention_agent.errors import FileError
from retention_agent.formats import rowset


def _fingerprint(names: Sequence[str]) -> str:
    """Each value is spelt with its column and its length, so different rows never spell alike."""
    texts = {name.lower(): f"{quote_name(name)}::VARCHAR" for name in names}
    fields = [
        f"{quote_text(name)} || ':' || strlen({text}) || ':' || {text}"
        for name, text in sorted(texts.items())
    ]
    return f"md5_number(concat('', {', '.join(fields)}))"


def find_repeats(
    workspace: Workspace, files: Sequence[SourceFile], staying: Mapping[str, BitMap], keys: Sequence[str]
) -> dict[str, BitMap | FileError]:
    """By path, the rows among `staying` that repeat an earlier one. Rows already judged come first."""
    columns = {key.lower() for key in keys} or None
    found: dict[str, BitMap | FileError] = {}
    with closing(connect(workspace.policy.limits.memory // 2, workspace.scratch)) as connection:
        connection.execute("SET preserve_insertion_order = false")
        connection.execute("CREATE TABLE seen (fingerprint UHUGEINT, place BIGINT)")
        for number, file in enumerate(files):
            workspace.progress("Finding duplicates", number, len(files))
            blanks = (
                rows for name, rows in file.lineage.blanks.items() if columns is None or name in columns
            )
            try:
                for ids, table in read_rows(
                    workspace.job, file, columns, staying[file.path].difference(*blanks)
                ):
                    if not table.num_columns or (columns and table.num_columns < len(columns)):
                        continue
                    is_new = ~rowset.member(ids, file.lineage.judged)
                    place = is_new.astype(np.int64) << 62 | number << 32 | ids
                    names = table.column_names
                    # Rows with no value for a key are unknown, not alike.
                    known = (
                        " AND ".join(f"{quote_name(name)} IS NOT NULL" for name in names) if keys else "true"
                    )
                    connection.register("batch", table.append_column("__place", pa.array(place)))
                    connection.execute(
                        f"INSERT INTO seen SELECT {_fingerprint(names)}, __place FROM batch WHERE {known}"
                    )
            except FileError as error:
                found[file.path] = error
                connection.execute(f"DELETE FROM seen WHERE (place >> 32) & {2**30 - 1} = {number}")
        repeats = connection.sql(
            """SELECT place FROM seen JOIN (
                SELECT fingerprint, min(place) AS first FROM seen GROUP BY ALL HAVING count(*) > 1
            ) USING (fingerprint) WHERE place > first ORDER BY place"""
        )
        rows: dict[str, BitMap] = {}
        for batch in repeats.to_arrow_reader():
            places = batch.column(0).to_numpy()
            for run in np.split(places, np.flatnonzero(np.diff(places >> 32)) + 1):
                path = files[int(run[0]) >> 32 & (2**30 - 1)].path
                rows.setdefault(path, BitMap()).update(rowset.from_ids(run & (2**32 - 1)))
    return found | rows
