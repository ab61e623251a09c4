"""What a restored text file will look like: its columns, its header and its line end."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from io import BytesIO
from pathlib import Path

import pyarrow as pa

from retention_agent.errors import FileError
from retention_agent.formats.base import Column, Layout, MappedPart
from retention_agent.formats.mapped import parquet_reader
from retention_agent.formats.mapped.column_order import fold_names, insert_restored
from retention_agent.formats.mapped.record_fields import decode_record, encode_record, quote, split_fields
from retention_agent.formats.mapped.remap import constants_of
from retention_agent.formats.mapped.value_text import NUMBER_KINDS, decimal_mark
from retention_agent.formats.parquet import typed
from retention_agent.formats.parquet.part import read_part_metadata
from retention_agent.formats.parquet.reader import open_parquet
from retention_agent.formats.text.parts import TextPartMetadata, read_chunks, read_text_part_metadata
from retention_agent.formats.text.records import RecordReader, dialect_of, open_records
from retention_agent.formats.unify import require_distinct_names


@dataclass(frozen=True)
class TextPart:
    """A mapped part of any format, described for a merge into a text file."""

    mapped: MappedPart
    layout: Layout
    """The layout of the file that it was taken from."""
    names: tuple[str, ...]
    """The columns that may be taken from it."""
    metadata: TextPartMetadata | None = None
    """None for a Parquet part."""
    renames: dict[str, str] | None = None
    """For a Parquet part: what each of its columns is called in `names`."""

    @property
    def constants(self) -> dict[str, pa.Scalar]:
        return constants_of(self.mapped, list(self.names))


@dataclass(frozen=True)
class TextMergePlan:
    layout: Layout
    hot_names: tuple[str, ...]
    preamble: bytes
    newline: bytes
    parts: list[TextPart]

    @cached_property
    def columns(self) -> dict[str, Column]:
        """The result's columns, by lower-case name."""
        return dict(zip(fold_names(self.layout.names), self.layout.columns, strict=True))


def typed_column(name: str, dtype: pa.DataType) -> Column:
    """The column that values of this type make when they are spelled out. Only nested ones are `other`."""
    kind = typed.column_kind(dtype)
    if kind == "other" and not dtype.num_fields:
        kind = "boolean" if isinstance(dtype, pa.Bool8Type) else "text"
    return Column(name, kind, spelling={"number": "plain", "date": "ymd", "timestamp": "ymd"}.get(kind))


def same_syntax(one: Layout, other: Layout) -> bool:
    return one.format == other.format and dialect_of(one).delimiter == dialect_of(other).delimiter


def line_end(data: bytes) -> bytes | None:
    return next((end for end in (b"\r\n", b"\n", b"\r") if data.endswith(end)), None)


def part_line_end(part: TextPart) -> bytes | None:
    """The line end of the file that a text part was taken from, if the part shows it."""
    if part.metadata is None:
        return None
    firsts = (chunk.records[0].as_py() for chunk in read_chunks(part.mapped.path) if len(chunk))
    return line_end(part.metadata.preamble) or line_end(next(firsts, b""))


def plan_text(hot: Path | None, layout: Layout, mapped: Sequence[MappedPart]) -> TextMergePlan:
    parts = [_describe(part, layout, whole=hot is None) for part in mapped]
    if hot is None:
        base = next((part for part in parts if same_syntax(part.layout, layout)), parts[0])
        stored = dialect_of(layout)
        dialect = replace(dialect_of(base.layout), compression=stored.compression, encoding=stored.encoding)
        layout, newline = replace(base.layout, dialect=dialect), part_line_end(base)
        preamble = read_text_part_metadata(base.mapped.path).preamble
    else:
        with open_records(hot, layout) as reader:
            firsts = (block.records[0].as_py() for block in reader.blocks(1))
            preamble, newline = reader.preamble, line_end(reader.preamble) or line_end(next(firsts, b""))
        layout = _name_unnamed_columns(layout, parts) if layout.format == "csv" else layout
    newline = newline or next(filter(None, map(part_line_end, parts)), b"\n")
    merged = _merged_layout(layout, parts)
    return TextMergePlan(
        merged, layout.names, _merged_preamble(preamble, layout, merged, parts), newline, parts
    )


def _describe(mapped: MappedPart, hot: Layout, whole: bool) -> TextPart:
    if mapped.format != "parquet":
        metadata = read_text_part_metadata(mapped.path)
        names = metadata.layout.names if whole or mapped.kind == "rows" else metadata.columns
        require_distinct_names(names)
        return TextPart(mapped, metadata.layout, names, metadata)
    with open_parquet(mapped.path) as source:
        template = read_part_metadata(source)[1].template
        renames = parquet_reader.part_names(source, template, hot.names)
        schema = typed.open_schema(template).schema_arrow
    require_distinct_names(renames.values())
    shown = {*typed.owner_columns(template), *renames}
    columns = tuple(typed_column(renames.get(f.name, f.name), f.type) for f in schema if f.name in shown)
    return TextPart(mapped, Layout("parquet", columns), tuple(renames.values()), renames=renames)


def _name_unnamed_columns(layout: Layout, parts: Sequence[TextPart]) -> Layout:
    """The hot file's layout, with its unnamed columns called what the parts call them.

    A survey numbers those by position, which a drop changes, and omits them at the end if they are empty.
    """
    dialect, known = dialect_of(layout), {name for part in parts for name in part.layout.names}
    width = max(dialect.width, len(layout.columns))
    columns = [*layout.columns, *(Column(f"column{n}", "empty") for n in range(len(layout.columns), width))]
    if not dialect.header and parts and all(c.name == f"column{n}" for n, c in enumerate(columns)):
        newest = parts[0].layout.names
        drops = [part.metadata for part in parts if part.metadata and part.metadata.drop]
        names = [name for name in newest if not any(name in drop.columns for drop in drops)]
        if len(names) > width > 0:
            raise FileError("it has no header and fewer columns than its archived rows; give it a header")
        spare = (name for n in range(len(names), len(known) + width) if (name := f"column{n}") not in known)
        columns = [
            replace(c, name=names[n] if n < len(names) else next(spare)) for n, c in enumerate(columns)
        ]
    while len(columns) > len(layout.columns) and columns[-1].name not in known:
        columns.pop()
    return replace(layout, columns=tuple(columns))


def _merged_layout(hot: Layout, parts: Sequence[TextPart]) -> Layout:
    """The hot file's columns and those that return, each with the spelling that its values must have."""
    names, columns = list(hot.names), dict(zip(fold_names(hot.names), hot.columns, strict=True))
    marks = {decimal_mark(column) for column in hot.columns}
    default = "comma" if "comma" in marks else "plain" if "point" in marks or hot.format == "jsonl" else None
    for part in parts:
        added = [typed_column(name, value.type) for name, value in part.constants.items()]
        taken = {*part.names, *part.constants}
        names = insert_restored(names, [*part.layout.names, *(column.name for column in added)], taken)
        for old in (column for column in (*part.layout.columns, *added) if column.name in taken):
            new = columns.setdefault(old.name.lower(), Column(old.name, "empty"))
            if new.kind == "empty" or (new.kind in NUMBER_KINDS and not new.spelling and decimal_mark(old)):
                own = same_syntax(part.layout, hot) or old.kind not in NUMBER_KINDS or not default
                spelling = old.spelling if own else default
                columns[old.name.lower()] = Column(new.name, old.kind, spelling=spelling)
    dialect = dialect_of(hot)
    width = max(dialect.width - len(hot.columns), 0) + len(names)
    return Layout(hot.format, tuple(columns[key] for key in fold_names(names)), replace(dialect, width=width))


def _split_header(preamble: bytes, layout: Layout) -> tuple[str, list[str], str]:
    """What precedes the header's fields, the fields, and what follows."""
    header = RecordReader(BytesIO(preamble).read, layout).header
    if not header:
        return decode_record(preamble), [], ""
    leading, names, end = split_fields(decode_record(preamble[-header.size :]), dialect_of(layout).delimiter)
    return decode_record(preamble[: -header.size]) + leading, names, end


def _merged_preamble(preamble: bytes, hot: Layout, merged: Layout, parts: Sequence[TextPart]) -> bytes:
    """The hot file's preamble with the returning columns in its header, quoted as they used to be."""
    if not dialect_of(hot).header or merged.names == hot.names:
        return preamble
    delimiter = dialect_of(hot).delimiter
    written: dict[str, str] = {}
    for part in reversed(parts):
        if part.metadata and same_syntax(part.layout, hot) and not set(part.names) <= set(hot.names):
            written |= zip(
                part.layout.names, _split_header(part.metadata.preamble, part.layout)[1], strict=False
            )
    leading, names, end = _split_header(preamble, hot)
    written |= zip(hot.names, names, strict=False)
    row = [written.get(name, quote(name, delimiter)) for name in merged.names]
    return encode_record(leading + delimiter.join([*row, *names[len(hot.names) :]]) + end)
