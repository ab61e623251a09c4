"""Splitting a text file and rebuilding it, each checked by reading back what was written."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from blake3 import blake3
from pyroaring import BitMap

from retention_agent.errors import FileError
from retention_agent.formats.arrays import Mask, binary_slices, from_bytes, from_numpy, joined_bytes
from retention_agent.formats.base import READ_BACK_MISMATCH, Layout, LocalPart, Removal, SplitOutputs
from retention_agent.formats.idmap import Ids
from retention_agent.formats.row_batches import with_row_ids
from retention_agent.formats.rowset import isin
from retention_agent.formats.text.cells import Syntax
from retention_agent.formats.text.keys import UsedKeys
from retention_agent.formats.text.merge import merge
from retention_agent.formats.text.parts import (
    RecordChunk,
    TextPartMetadata,
    create_part,
    read_text_part_metadata,
)
from retention_agent.formats.text.records import (
    RecordBlock,
    RecordReader,
    dialect_of,
    find_rows,
    open_records,
    parse_records,
)
from retention_agent.formats.text.streams import Write, create_text
from retention_agent.runtime.prefetch import background_writer, ordered_map


@contextmanager
def _create_hashed_text(path: Path, layout: Layout, like: Path, digest: blake3 | None) -> Iterator[Write]:
    with create_text(path, dialect_of(layout), like) as write, background_writer(write) as submit:

        def hash_and_write(data: bytes | memoryview) -> None:
            submit(data)
            if digest:
                digest.update(data)

        yield hash_and_write


@contextmanager
def create_pruned_part(
    syntax: Syntax, path: Path, metadata: TextPartMetadata
) -> Iterator[Callable[[RecordChunk], None]]:
    """As `create_part`, but the metadata names only the keys of its own records and its taken columns."""
    keys = UsedKeys(syntax, metadata.layout, metadata.columns)
    with create_part(path, metadata) as write:

        def observe_and_write(chunk: RecordChunk) -> None:
            keys.observe(chunk.records)
            write(chunk)

        yield observe_and_write
        metadata.layout = keys.layout()


def remove_cells(
    syntax: Syntax,
    block: RecordBlock,
    layout: Layout,
    columns: Sequence[str],
    drop: bool,
    changed: Mask | None = None,
) -> pa.BinaryArray:
    """The block's records with these columns blanked or dropped, in the `changed` rows or in all."""
    found = list(syntax.edits(block, layout, columns, drop))
    spans, filled = np.concatenate([e.spans for e in found]), np.concatenate([e.filled for e in found])
    rows = np.searchsorted(block.firsts, spans[:, 0], "right") - 1
    if changed is not None:
        spans, filled, rows = spans[changed[rows]], filled[changed[rows]], rows[changed[rows]]
    # Slices alternate between kept and removed. One more, after the block's end, holds the blank.
    size = block.size
    bounds = np.concatenate([[0], spans.ravel(), [size, size + len(syntax.blank)]])
    indices = np.arange(len(bounds) - 2)
    indices[1::2] = np.where(filled, len(indices), -1)
    data = joined_bytes(
        binary_slices(block.data[:size] + syntax.blank, bounds).take(from_numpy(indices[indices >= 0]))
    )
    growth = np.bincount(rows, filled * len(syntax.blank) - (spans[:, 1] - spans[:, 0]), len(block))
    offsets = block.offsets + np.append(0, growth.cumsum()).astype(np.int32)
    reparsed, _ = find_rows(bytes(data), layout, final=True)
    if not np.array_equal(reparsed.offsets, offsets):
        common = min(len(reparsed), len(block))
        row = int(np.argmin(np.append(reparsed.offsets[1 : common + 1] == offsets[1 : common + 1], False)))
        raise block.error_at(row, "would be an empty line without the forgotten columns")
    return reparsed.records


def _split_block(
    syntax: Syntax, layout: Layout, removal: Removal, rows: tuple[Ids, RecordBlock]
) -> tuple[RecordChunk, RecordChunk, dict[str, RecordChunk]]:
    """A block as it was, what stays of it, and what goes to each kind of part."""
    ids, block = rows
    whole = RecordChunk(ids, block.records)
    removed = isin(whole.ids, removal.rows)
    changed = ~removed & (bool(removal.columns) and (removal.drop or isin(whole.ids, removal.cells)))
    taken = {kind: whole.where(mask) for kind, mask in (("rows", removed), ("cells", changed)) if mask.any()}
    edited = whole
    if "cells" in taken:
        edited = RecordChunk(ids, remove_cells(syntax, block, layout, removal.columns, removal.drop, changed))
    return whole, edited.where(~removed), taken


def _hot_preamble(syntax: Syntax, reader: RecordReader, layout: Layout, removal: Removal) -> bytes:
    if not (removal.drop and removal.columns and reader.header):
        return reader.preamble
    header = remove_cells(syntax, reader.header, layout, removal.columns, drop=True)
    return reader.preamble[: -reader.header.size] + joined_bytes(header)


def _hot_layout(layout: Layout, removal: Removal) -> Layout:
    if unknown := [name for name in removal.columns if name not in layout.names]:
        raise FileError(f"it has no column {unknown[0]!r}")
    if not (removal.drop and removal.columns):
        return layout
    columns = tuple(column for column in layout.columns if column.name not in removal.columns)
    if not columns:
        raise FileError("dropping these columns would leave none; blank them, or forget the whole file")
    dialect = dialect_of(layout)
    width = max(dialect.width - len(layout.columns) + len(columns), 0)
    return replace(layout, columns=columns, dialect=replace(dialect, width=width))


def split(syntax: Syntax, path: Path, layout: Layout, removal: Removal, out: SplitOutputs) -> Layout:
    """Write the new hot file and the parts, check that they rebuild the original, and return its layout."""
    hot_keys = UsedKeys(syntax, _hot_layout(layout, removal))
    # Records from a cells part hide the hot file's own in a merge, so those need a check of their own.
    original, hot = blake3(), blake3() if removal.columns else None
    with open_records(path, layout) as reader, ExitStack() as stack:
        write = stack.enter_context(_create_hashed_text(out.hot, layout, path, hot))
        preamble = _hot_preamble(syntax, reader, layout, removal)
        metadata = TextPartMetadata(layout, reader.preamble, preamble, removal.columns, removal.drop)
        part_writers: dict[str, Callable[[RecordChunk], None]] = {}
        if removal.columns:
            part_writers["cells"] = stack.enter_context(create_pruned_part(syntax, out.cells, metadata))
        if removal.rows:
            part_writers["rows"] = stack.enter_context(
                create_pruned_part(syntax, out.rows, replace(metadata, columns=()))
            )
        original.update(reader.preamble)
        write(preamble)
        for whole, kept, taken in ordered_map(
            partial(_split_block, syntax, layout, removal), with_row_ids(reader.blocks(), removal.ids)
        ):
            original.update(joined_bytes(whole.records))
            for kind, chunk in taken.items():
                part_writers[kind](chunk)
            if kept:
                write(joined_bytes(kept.records))
                hot_keys.observe(kept.records)
                last = int(kept.ids[-1]), len(kept.records[-1].as_py())
                metadata.last = last if "cells" in taken and taken["cells"].ids[-1] == last[0] else None
        for data in reader.rest():
            original.update(data)
            write(data)
    parts = [
        p for p in (LocalPart("cells", out.cells), LocalPart("rows", out.rows)) if p.kind in part_writers
    ]
    staying, hot_layout = removal.ids - removal.rows, hot_keys.layout()
    _verify(out.hot, hot_layout, staying, parts, original)
    if hot:
        _verify(out.hot, hot_layout, staying, [], hot)
    return hot_layout


def _verify(path: Path, layout: Layout, ids: BitMap, parts: Sequence[LocalPart], expected: blake3) -> None:
    """Raise `FileError` unless the file, with these parts put back, has the expected hash."""
    found = blake3()
    try:
        with open_records(path, layout) as reader, background_writer(found.update) as update:
            merge(reader, ids, parts, update)
    except FileError:
        raise FileError(READ_BACK_MISMATCH) from None
    if found.digest() != expected.digest():
        raise FileError(READ_BACK_MISMATCH)


def _insert_empty_fields(
    syntax: Syntax, metadata: TextPartMetadata, records: pa.BinaryArray
) -> pa.BinaryArray:
    """Rows that were appended without the dropped columns, with an empty field in the place of each."""
    layout, widened = metadata.layout, records.to_pylist()
    if layout.format != "csv":
        return records
    delimiter = dialect_of(layout).delimiter.encode()
    gaps = [place - i for i, place in enumerate(sorted(map(layout.names.index, metadata.columns)))]
    width = len(layout.columns) - len(gaps)
    block = parse_records(records, layout)
    found = (
        row
        for cells in syntax.cells(block, layout, width + 1, outer=True)
        for row in zip(cells.spans, cells.tags, strict=True)
    )
    for row, (spans, tags) in enumerate(found if len(block) == len(records) else ()):
        for gap in reversed(gaps) if tags[width - 1] and not tags[width] else ():
            at = (spans[gap, 0] if gap < width else spans[width - 1, 1]) - block.offsets[row]
            widened[row] = widened[row][:at] + delimiter + widened[row][at:]
    return from_bytes(widened)


def _restored_layout(layout: Layout, parts: Sequence[LocalPart]) -> Layout:
    """The layout with the parts' columns back in place. The others keep their types, which only widen."""
    for part in parts:
        before = read_text_part_metadata(part.path).layout
        old, new = dialect_of(before), dialect_of(layout)
        if replace(old, width=0, compression=None) != replace(new, width=0, compression=None):
            raise FileError("it now has another encoding, delimiter or header than its archived rows")
        restored = () if set(before.names) <= set(layout.names) else before.columns
        columns = {column.name: layout.hint_for(column.name) or column for column in restored}
        columns |= {column.name: column for column in layout.columns}
        dialect = replace(new, width=max(old.width, new.width))
        layout = replace(layout, columns=tuple(columns.values()), dialect=dialect)
    return layout


def rebuild(
    syntax: Syntax, path: Path, layout: Layout, ids: BitMap, parts: Sequence[LocalPart], out: Path
) -> Layout:
    restored, written = _restored_layout(layout, parts), blake3()
    with open_records(path, layout) as reader, _create_hashed_text(out, layout, path, written) as write:
        rows = merge(reader, ids, parts, write, partial(_insert_empty_fields, syntax))
    _verify(out, restored, BitMap(range(rows)), [], written)
    return restored


def rebuild_from_parts(syntax: Syntax, layout: Layout, parts: Sequence[LocalPart], out: Path) -> Layout:
    """Write a file of the parts' rows alone, by rebuilding one that has the header and no rows."""
    with tempfile.NamedTemporaryFile(dir=out.parent) as empty_file:
        path = Path(empty_file.name)
        with create_text(path, dialect_of(layout), like=Path(os.devnull)) as write:
            write(read_text_part_metadata(parts[0].path).hot_preamble)
        return rebuild(syntax, path, layout, BitMap(), parts, out)
