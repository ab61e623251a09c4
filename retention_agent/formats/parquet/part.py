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
from retention_agent.formats.parquet.categories import CategoryUsage, LabelOrder
from retention_agent.formats.parquet.file_template import GEO, FileTemplate
from retention_agent.formats.parquet.reader import BatchReader
from retention_agent.formats.parquet.schema import parse_schema, project_schema
from retention_agent.formats.parquet.settings import LeafSettings, WriterSettings
from retention_agent.formats.parquet.spec import FileMetaData, Physical
from retention_agent.formats.versions import NEWER_VERSION, require_known_keys, require_version

KEY = b"retention_agent.part"
VERSION = 1

_KEYS = ("version", "kind", "footer", "settings", "group_starts", "category_orders")
_ID_FIELD = pa.field(ROW_ID, pa.int64(), nullable=False)
_IN_PLACE_OF_PLAIN = {
    Physical.INT64: "DELTA_BINARY_PACKED",
    Physical.FLOAT: "BYTE_STREAM_SPLIT",
    Physical.DOUBLE: "BYTE_STREAM_SPLIT",
}
"""The encodings that a part uses in place of PLAIN. Under zstd they are quicker, and mostly smaller."""


@dataclass(frozen=True)
class ParquetPartMetadata:
    """What a part records of the hot file as it was before the take."""

    template: FileTemplate
    group_starts: list[int]
    """The first row id of each row group, if the groups are sorted."""
    orders: dict[str, LabelOrder]

    def pruned(self, names: Collection[str], usages: Mapping[str, CategoryUsage]) -> ParquetPartMetadata:
        """A copy with the category orders of only these columns, less the labels that leave them."""
        template = categories.prune_carried(self.template, names, usages)
        return ParquetPartMetadata(
            template, self.group_starts, categories.prune_orders(self.orders, names, usages)
        )


def part_template(original: ParquetPartMetadata, kind: str, names: Collection[str]) -> FileTemplate:
    """The template of a part that holds these columns."""
    template = original.template
    schema = project_schema(template.schema, tuple(name for name in template.names if name in names), ROW_ID)
    leaves = {}
    for leaf in schema.leaves:
        encoding = template.settings.leaf(leaf.path).encoding
        better = _IN_PLACE_OF_PLAIN.get(leaf.physical) if encoding == "PLAIN" and leaf.flat else None
        leaves[leaf.path] = LeafSettings("ZSTD", better or encoding)
    part = FileTemplate(schema, (), 2, WriterSettings(leaves, checksums=True))
    if kind == "rows":
        # Without it DuckDB would give a geometry another type here than in the hot file.
        part = part.put(GEO, template.get(GEO))
    return part.put(KEY, json.dumps({"version": VERSION, "kind": kind} | _describe(original)).encode())


def with_ids(table: pa.Table, ids: Ids) -> pa.Table:
    return table.append_column(_ID_FIELD, from_numpy(ids))


def read_part_metadata(part: BatchReader) -> tuple[str, ParquetPartMetadata]:
    """A part's kind, `rows` or `cells`, and its metadata. Refuses a part of a later version."""
    stored = part.bare_template.document(KEY)
    if "version" not in stored:
        raise FileError("it is not an archive file with rows of a Parquet file")
    require_version(stored["version"], VERSION)
    require_known_keys(stored, _KEYS)
    header = thrift.decode(_unpack(stored["footer"]))[0]
    settings = json.loads(_unpack(stored["settings"]))
    require_known_keys(settings, (field.name for field in fields(WriterSettings)))
    if any(len(values) > len(LeafSettings._fields) for _, values in settings["leaves"]):
        raise FileError(NEWER_VERSION)
    settings["leaves"] = {tuple(path): LeafSettings(*values) for path, values in settings["leaves"]}
    settings["sorting"] = tuple((tuple(path), *how) for path, *how in settings["sorting"])
    metadata = footer.decode_metadata(header.get(FileMetaData.METADATA))
    template = FileTemplate(
        parse_schema(header[FileMetaData.SCHEMA]),
        metadata,
        header[FileMetaData.VERSION],
        WriterSettings(**settings),
    )
    return stored["kind"], ParquetPartMetadata(template, stored["group_starts"], stored["category_orders"])


def _describe(original: ParquetPartMetadata) -> dict[str, Any]:
    template = original.template
    header = {FileMetaData.VERSION: template.version, FileMetaData.SCHEMA: template.schema.encoded}
    settings = vars(template.settings) | {"leaves": list(template.settings.leaves.items())}
    return {
        "footer": _pack(thrift.encode(header | footer.metadata_field(template.metadata))),
        "settings": _pack(json.dumps(settings).encode()),
        "group_starts": original.group_starts,
        "category_orders": original.orders,
    }


@lru_cache(maxsize=8)
def _pack(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()


def _unpack(text: str) -> bytes:
    try:
        return zlib.decompress(base64.b64decode(text))
    except zlib.error as error:
        raise FileError("the metadata of an archive file is damaged; run `verify`") from error
