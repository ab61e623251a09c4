"""Archive parts: how one is written, and what it records of the file that it came from."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any

import pyarrow as pa

from retention_agent.errors import FileError
from retention_agent.formats.arrays import from_numpy
from retention_agent.formats.base import ROW_ID
from retention_agent.formats.idmap import Ids
from retention_agent.formats.parquet import categories, footer, thrift
from retention_agent.formats.parquet.categories import Census, Order
from retention_agent.formats.parquet.file_template import GEO, FileTemplate
from retention_agent.formats.parquet.reader import BatchReader
from retention_agent.formats.parquet.schema import parse, reshape
from retention_agent.formats.parquet.settings import LeafSettings, WriterSettings
from retention_agent.formats.parquet.spec import FileMetaData, Physical
from retention_agent.formats.versions import NEWER, require_known, require_version

KEY = b"retention_agent.part"
VERSION = 1

_KEYS = ("version", "kind", "footer", "settings", "group_starts", "category_orders")
_ID_FIELD = pa.field(ROW_ID, pa.int64(), nullable=False)
_IN_PLACE_OF_PLAIN = {
    Physical.INT64: "DELTA_BINARY_PACKED",
    Physical.FLOAT: "BYTE_STREAM_SPLIT",
    Physical.DOUBLE: "BYTE_STREAM_SPLIT",
}
"""Under zstd these are quicker, and mostly smaller."""


@dataclass(frozen=True)
class ParquetPartMetadata:
    """The hot file as it was before the cut."""

    form: FileTemplate
    group_starts: list[int]
    """The first row id of each row group, if the groups are sorted."""
    orders: dict[str, Order]

    def pruned(self, names: Collection[str], counts: Mapping[str, Census]) -> ParquetPartMetadata:
        """With the category orders of only these columns, less the labels that leave them."""
        form = categories.prune_carried(self.form, names, counts)
        return ParquetPartMetadata(form, self.group_starts, categories.pruned(self.orders, names, counts))


def part_form(origin: ParquetPartMetadata, kind: str, names: Collection[str]) -> FileTemplate:
    """The form of a part that holds these columns."""
    form = origin.form
    schema = reshape(form.schema, tuple(name for name in form.names if name in names), ROW_ID)
    leaves = {}
    for leaf in schema.leaves:
        encoding = form.settings.leaf(leaf.path).encoding
        better = _IN_PLACE_OF_PLAIN.get(leaf.physical) if encoding == "PLAIN" and leaf.flat else None
        leaves[leaf.path] = LeafSettings("ZSTD", better or encoding)
    part = FileTemplate(schema, (), 2, WriterSettings(leaves, checksums=True))
    if kind == "rows":
        # Without it DuckDB would give a geometry another type here than in the hot file.
        part = part.put(GEO, form.get(GEO))
    return part.put(KEY, json.dumps({"version": VERSION, "kind": kind} | _describe(origin)).encode())


def with_ids(table: pa.Table, ids: Ids) -> pa.Table:
    return table.append_column(_ID_FIELD, from_numpy(ids))


def read_origin(part: BatchReader) -> tuple[str, ParquetPartMetadata]:
    """A part's kind and origin."""
    about = part.outline.document(KEY)
    if "version" not in about:
        raise FileError("it is not an archive part of a Parquet file")
    require_version(about["version"], VERSION)
    require_known(about, _KEYS)
    outline = thrift.decode(_unpack(about["footer"]))[0]
    found = json.loads(_unpack(about["settings"]))
    require_known(found, (field.name for field in fields(WriterSettings)))
    if any(len(values) > len(LeafSettings._fields) for _, values in found["leaves"]):
        raise FileError(NEWER)
    found["leaves"] = {tuple(path): LeafSettings(*values) for path, values in found["leaves"]}
    found["sorting"] = tuple((tuple(path), *how) for path, *how in found["sorting"])
    metadata = footer.decode_metadata(outline.get(FileMetaData.METADATA))
    form = FileTemplate(
        parse(outline[FileMetaData.SCHEMA]), metadata, outline[FileMetaData.VERSION], WriterSettings(**found)
    )
    return about["kind"], ParquetPartMetadata(form, about["group_starts"], about["category_orders"])


def _describe(origin: ParquetPartMetadata) -> dict[str, Any]:
    form = origin.form
    outline = {FileMetaData.VERSION: form.version, FileMetaData.SCHEMA: form.schema.encoded}
    settings = vars(form.settings) | {"leaves": list(form.settings.leaves.items())}
    return {
        "footer": _pack(thrift.encode(outline | footer.metadata_field(form.metadata))),
        "settings": _pack(json.dumps(settings).encode()),
        "group_starts": origin.group_starts,
        "category_orders": origin.orders,
    }


@lru_cache(maxsize=8)
def _pack(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()


def _unpack(text: str) -> bytes:
    try:
        return zlib.decompress(base64.b64decode(text))
    except zlib.error as error:
        raise FileError("its part's description is damaged") from error
