"""Tables of any size: copies of the public flights, and made-up readings that hardly compress."""

from collections.abc import Callable
from functools import cache
from itertools import chain
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.tables import load

Maker = Callable[[int, int], pa.Table]
"""From a batch's number and the rows still wanted, at most that many rows."""


@cache
def _flights() -> pa.Table:
    return pa.Table.from_pandas(load("flights")[0], preserve_index=False).replace_schema_metadata()


def flights(number: int, rows: int) -> pa.Table:
    """Real flights, with each copy a year later and its departures jittered, so that rows don't repeat.

    Flights of one day with a similar delay swap labels, or a model would learn a label from its copies.
    """
    table, random = _flights().slice(0, rows), np.random.default_rng(number)
    jitter = random.integers(-2, 3, len(table))
    changed = {name: table[name].to_numpy() + jitter for name in ("dep_time", "dep_delay")}
    changed["year"] = table["year"].to_numpy() + number
    changed["time_hour"] = table["time_hour"].to_numpy() + np.timedelta64(365 * number, "D")
    alike = (table["dep_delay"].to_numpy() // 5, table["day"].to_numpy(), table["month"].to_numpy())
    changed["late"] = late = table["late"].to_numpy().copy()
    late[np.lexsort(alike)] = late[np.lexsort((random.random(len(table)), *alike))]
    for name, values in changed.items():
        column = pa.array(values, table[name].type, from_pandas=True)
        table = table.set_column(table.column_names.index(name), name, column)
    return table


def narrow_flights(number: int, rows: int) -> pa.Table:
    return flights(number, rows).select(["dep_time", "dep_delay", "distance", "late"])


def flights_with_notes(number: int, rows: int) -> pa.Table:
    """Each has 6 kB of random text."""
    table = flights(number, rows)
    text = pa.py_buffer(np.random.default_rng(number).bytes(3000 * len(table)).hex().encode())
    offsets = pa.py_buffer(6000 * np.arange(len(table) + 1, dtype=np.int32))
    return table.append_column("note", pa.Array.from_buffers(pa.string(), len(table), [None, offsets, text]))


def readings(number: int, rows: int) -> pa.Table:
    """An id, a time, six random doubles, a category and a label."""
    random, rows = np.random.default_rng(number), min(rows, 1_000_000)
    ids, values = 1_000_000 * number + np.arange(rows), random.normal(size=(6, rows))
    columns = {"id": ids, "time": ids.astype("datetime64[s]").astype("datetime64[us]")}
    columns |= {f"x{i}": column for i, column in enumerate(values)}
    columns["site"] = pa.array([f"site{i}" for i in range(20)]).take(random.integers(0, 20, rows))
    return pa.table(columns | {"late": values[0] + values[1] * values[2] + random.normal(size=rows) > 0})


def write(path: Path, rows: int, maker: Maker = flights, first: int = 0) -> Path:
    """In the format that the name says."""
    path.parent.mkdir(parents=True, exist_ok=True)
    head = maker(first, rows)
    starts = range(len(head), rows, len(head))
    tables = chain([head], (maker(first + 1 + i, rows - start) for i, start in enumerate(starts)))
    if path.suffix == ".parquet":
        with pq.ParquetWriter(path, head.schema) as writer:
            for table in tables:
                writer.write_table(table)
    else:
        stream = (batch for table in tables for batch in table.to_batches())
        with duckdb.connect() as connection:
            connection.register("made", pa.RecordBatchReader.from_batches(head.schema, stream))
            connection.execute(f"SET enable_progress_bar = false; COPY made TO '{path}'")
    return path
