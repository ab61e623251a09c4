"""Driving the Parquet format, and looking at its files as other readers do."""

from base64 import b64decode
from dataclasses import dataclass, field
from json import loads
from pathlib import Path
from zlib import decompress

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import BitMap

from retention_agent.formats.base import LocalPart, Removal, SplitOutputs
from retention_agent.formats.parquet import thrift
from retention_agent.formats.parquet.format import FORMAT
from retention_agent.formats.parquet.spec import PageHeader
from retention_agent.policy.model import CsvOptions

DUCK = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


def survey(path):
    return FORMAT.survey(path, path.name, CsvOptions())


def read(path, columns=None):
    return pa.Table.from_batches(FORMAT.read(path, survey(path).layout, columns))


@dataclass
class History:
    """A file and the parts taken from it, newest first."""

    path: Path
    folder: Path
    parts: list = field(default_factory=list)
    steps: int = 0

    def __post_init__(self):
        found = survey(self.path)
        self.layout, self.ids = found.layout, BitMap(range(found.rows))

    def fresh(self, name):
        self.steps += 1
        return self.folder / f"{self.steps}-{name}.parquet"

    def take(self, rows=(), columns=(), cells=None, drop=False):
        rows = BitMap(rows)
        staying = self.ids - rows
        out = SplitOutputs(self.fresh("hot"), self.fresh("rows"), self.fresh("cells"))
        removal = Removal(self.ids, rows, tuple(columns), staying if cells is None else BitMap(cells), drop)
        self.layout = FORMAT.split(self.path, self.layout, removal, out)
        assert self.layout == survey(out.hot).layout
        assert (out.rows.exists(), out.cells.exists()) == (bool(rows), bool(columns))
        made = [LocalPart("cells", out.cells), LocalPart("rows", out.rows)]
        self.parts[:0] = [part for part in made if part.path.exists()]
        self.path, self.ids = out.hot, staying
        return out

    def restore(self, parts=None):
        parts = list(self.parts if parts is None else parts)
        out = self.fresh("restored")
        self.layout = FORMAT.rebuild(self.path, self.layout, self.ids, parts, out)
        assert self.layout == survey(out).layout
        for part in parts:
            self.parts.remove(part)
            if part.kind == "rows":
                for batch in FORMAT.read_part(part.path):
                    self.ids = self.ids | BitMap(batch["__row_id"].to_pylist())
        self.path = out
        return out


def footer_facts(path):
    """What must not change, by DuckDB's and pyarrow's own readings of the footer."""
    metadata = pq.read_metadata(path)
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    chunks = [group.column(number) for group in groups for number in range(group.num_columns)]
    return {
        "arrow": pq.read_schema(path).to_string(truncate_metadata=False),
        "parquet": str(metadata.schema).split("\n", 1)[1],
        "elements": duck(f"SELECT * EXCLUDE (file_name) FROM parquet_schema('{path}')"),
        "metadata": duck(f"SELECT key, value FROM parquet_kv_metadata('{path}')"),
        "version": metadata.format_version,
        "sorting": {group.sorting_columns for group in groups},
        "chunks": {
            (c.path_in_schema, c.physical_type, c.compression, bool(c.bloom_filter_offset), str(c.metadata))
            for c in chunks
        },
        "page index": any(chunk.has_offset_index for chunk in chunks),
    }


def duck(sql):
    try:
        return DUCK.sql(sql).fetchall()
    except duckdb.Error as error:
        return type(error)


def duck_rows(path):
    return duck(f"SELECT COLUMNS(*)::VARCHAR FROM read_parquet('{path}')")


def arrow_rows(path, unit="ns"):
    """Each row as text, so that NaN and -0.0 compare. A timestamp outside Python's range is its number."""
    table = pq.ParquetFile(path, coerce_int96_timestamp_unit=unit).read(use_threads=False)

    def spell(column):
        try:
            return map(repr, column.to_pylist())
        except (OverflowError, ValueError):
            return (value.to_string(window=99) for value in (column.slice(n, 1) for n in range(len(column))))

    return list(zip(*map(spell, table.columns), strict=True))


def assert_same(original, path, rows=None):
    """`path` is `original`, or these rows of it, to every reader."""
    assert footer_facts(path) == footer_facts(original)
    for reader in (duck_rows, arrow_rows, lambda file: arrow_rows(file, "ms")):
        expected = reader(original)
        if isinstance(expected, list):
            assert reader(path) == (expected if rows is None else [expected[row] for row in rows])


def traces(path, secret):
    """Whether `secret` is in the file's bytes, its decompressed pages or its part description."""
    data = path.read_bytes()
    found = [data]
    metadata = pq.read_metadata(path)
    part = loads((metadata.metadata or {}).get(b"retention_agent.part", "{}"))
    found += [decompress(b64decode(part[key])) for key in ("footer", "settings") if key in part]
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            at = chunk.dictionary_page_offset or chunk.data_page_offset
            end = at + chunk.total_compressed_size
            while at < end and chunk.compression != "UNCOMPRESSED":
                header, at = thrift.decode(data, at=at)
                page, at = data[at : at + header[PageHeader.COMPRESSED]], at + header[PageHeader.COMPRESSED]
                size = header[thrift.field(2, thrift.I32)]
                if header[PageHeader.TYPE] == PageHeader.DATA_V2:
                    details = thrift.decode(header[thrift.field(8, thrift.STRUCT)])[0]
                    levels = sum(details[thrift.field(number, thrift.I32)] for number in (5, 6))
                    if not details.get(thrift.field(7, thrift.BOOL), True):
                        continue
                    page, size = page[levels:], size - levels
                found.append(pa.decompress(page, size, chunk.compression.lower(), asbytes=True))
    return any(secret in content for content in found)
