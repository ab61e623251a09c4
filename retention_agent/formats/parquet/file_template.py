"""All of a file but its rows: schema, key-value metadata and writer settings."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from retention_agent.formats.parquet.footer import Metadata
from retention_agent.formats.parquet.schema import Schema, project_schema
from retention_agent.formats.parquet.settings import WriterSettings

ARROW, PANDAS, GEO = b"ARROW:schema", b"pandas", b"geo"

# Spark and Avro prefer their own copy of the schema to the footer's.
SCHEMA_COPIES = (b"org.apache.spark.sql.parquet.row.metadata", b"parquet.avro.schema", b"avro.schema")


@dataclass(frozen=True)
class FileTemplate:
    schema: Schema
    metadata: Metadata
    version: int
    settings: WriterSettings = field(default_factory=WriterSettings)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.schema.columns)

    def get(self, key: bytes) -> bytes | None:
        return next((value for name, value in self.metadata if name == key), None)

    def document(self, key: bytes) -> dict[str, Any]:
        """The JSON object under a key, or an empty one if there is none: readers ignore anything else."""
        try:
            found = json.loads(self.get(key) or b"{}")
        except ValueError:
            return {}
        return found if isinstance(found, dict) else {}

    def put(self, key: bytes, value: bytes | None) -> FileTemplate:
        """The template with a key set in its old position, or removed if `value` is None."""
        pairs = self.metadata if self.get(key) is not None else (*self.metadata, (key, None))
        kept = (pair for pair in pairs if value is not None or pair[0] != key)
        return replace(self, metadata=tuple((name, value if name == key else old) for name, old in kept))

    def arrow_schema(self) -> pa.Schema | None:
        """The Arrow schema that the writer stored, if any."""
        stored = self.get(ARROW)
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored))) if stored else None

    def edit_arrow_schema(self, edit: Callable[[pa.Schema], pa.Schema]) -> FileTemplate:
        stored = self.arrow_schema()
        return self if stored is None else self.put(ARROW, base64.b64encode(edit(stored).serialize()))

    def put_document(self, key: bytes, document: dict[str, Any]) -> FileTemplate:
        """The template with a key set to JSON, also inside the Arrow schema, which pyarrow prefers."""
        value = json.dumps(document).encode()

        def edit(schema: pa.Schema) -> pa.Schema:
            return schema.with_metadata((schema.metadata or {}) | {key: value})

        return self.put(key, value).edit_arrow_schema(edit)

    def with_columns(self, keep: Collection[str], add: str | None = None) -> FileTemplate:
        """The template with only these columns and then an int64 `add`, also in the metadata's schemas."""
        template = replace(
            self, schema=project_schema(self.schema, tuple(n for n in self.names if n in keep), add)
        )
        removed = set(self.names).difference(keep)
        added = [] if add is None else [pa.field(add, pa.int64(), nullable=False)]
        template = template.edit_arrow_schema(
            lambda schema: pa.schema([*(f for f in schema if f.name not in removed), *added], schema.metadata)
        )
        for key, member in ((PANDAS, "columns"), *((key, "fields") for key in SCHEMA_COPIES)):
            document = template.document(key)
            if removed and member in document:
                kept = [one for one in document[member] if one.get("field_name", one["name"]) not in removed]
                template = template.put_document(key, document | {member: kept})
        return template

    def essential_columns(self) -> set[str]:
        """Columns that readers can't do without: a pandas index, a GeoParquet geometry."""
        index = {name for name in self.document(PANDAS).get("index_columns", ()) if isinstance(name, str)}
        return index | set(self.document(GEO).get("columns", ()))
