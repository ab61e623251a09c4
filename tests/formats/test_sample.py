"""A sample has the same rows and types as a full read has at its positions."""

from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyroaring import BitMap

from retention_agent.formats.parquet import wide_reader
from retention_agent.formats.registry import format_name, get_format
from retention_agent.policy.model import CsvOptions
from tests.formats.text.files import small_blocks

ROWS = 3000
POSITIONS = [[], [0], [*range(5, 40), *range(950, 1300), 1302, 2999, 3000, 9000], range(ROWS)]
TABLE = pa.table(
    {
        "id": np.arange(ROWS),
        "note": [f'line\n"{n}"' if n % 5 else None for n in range(ROWS)],
        "kind": pa.array(["x", "y", None] * (ROWS // 3)).dictionary_encode(),
        "price": [Decimal(n) / 4 for n in range(ROWS)],
        "late": np.arange(ROWS) % 7 == 0,
        "at": pa.array(np.arange(ROWS), pa.timestamp("ms", "UTC")),
    }
)
PAGED = {"row_group_size": 1000, "max_rows_per_page": 70, "dictionary_pagesize_limit": 900}
WRITERS = {
    "pages.parquet": lambda path: pq.write_table(TABLE, path, **PAGED, write_page_checksum=True),
    "v2.parquet": lambda path: pq.write_table(TABLE, path, **PAGED, data_page_version="2.0"),
    "nested.parquet": lambda path: pq.write_table(TABLE.append_column("l", [[[1, 2]] * ROWS]), path, **PAGED),
    "polars.parquet": lambda path: pl.from_arrow(TABLE).write_parquet(path, data_page_size=500),
    "duckdb.parquet": lambda path: duckdb.from_arrow(TABLE).write_parquet(str(path)),
    "t.csv.gz": lambda path: duckdb.from_arrow(TABLE).write_csv(str(path)),
    "t.jsonl": lambda path: pl.from_arrow(TABLE).write_ndjson(path),
}


def opened(path):
    file_format = get_format(format_name(path.name))
    return file_format, file_format.survey(path, path.name, CsvOptions()).layout


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_a_sample_is_those_rows_of_a_full_read(name, wide, tmp_path, monkeypatch):
    small_blocks(monkeypatch, 20_000)
    if wide:
        monkeypatch.setattr(wide_reader, "_LEAF_SET_BYTES", 10_000)
    WRITERS[name](path := tmp_path / name)
    file_format, layout = opened(path)
    whole = pa.Table.from_batches(file_format.read(path, layout))
    rows = whole.to_pylist()
    for positions in POSITIONS:
        found = pa.Table.from_batches(file_format.read_sample(path, layout, BitMap(positions)), whole.schema)
        assert found.to_pylist() == [rows[position] for position in positions if position < ROWS]
