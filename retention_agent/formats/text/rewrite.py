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
from retention_agent.formats.arrays import Mask, from_bytes, from_numpy, joined, slices
from retention_agent.formats.base import MISMATCH, Layout, LocalPart, Removal, SplitOutputs
from retention_agent.formats.idmap import Ids
from retention_agent.formats.row_batches import numbered
from retention_agent.formats.rowset import member
from retention_agent.formats.text.cells import Syntax
from retention_agent.formats.text.keys import UsedKeys
from retention_agent.formats.text.merge import merge
from retention_agent.formats.text.parts import RecordChunk, TextPartMetadata, about_part, writing
from retention_agent.formats.text.records import (
    RecordBlock,
    RecordReader,
    dialect_of,
    find_rows,
    parse_records,
    reading,
)
from retention_agent.formats.text.streams import Write, create_text
from retention_agent.runtime.prefetch import background_writer, ordered_map


@contextmanager
def _writing_text(path: Path, layout: Layout, like: Path, digest: blake3 | None) -> Iterator[Write]:
    with create_text(path, dialect_of(layout), like) as write, background_writer(write) as submit:

        def hash_and_write(data: bytes | memoryview) -> None:
            submit(data)
            if digest:
                digest.update(data)

        yield hash_and_write


@contextmanager
def writing_part(
    syntax: Syntax, path: Path, about: TextPartMetadata
) -> Iterator[Callable[[RecordChunk], None]]:
    """Write a part whose description names only the keys of its own records, and its taken columns."""
    keys = UsedKeys(syntax, about.layout, about.columns)
    with writing(path, about) as write:

        def see_and_write(chunk: RecordChunk) -> None:
            keys.see(chunk.records)
            write(chunk)

        yield see_and_write
        about.layout = keys.layout()


def remove_cells(
    syntax: Syntax,
    block: RecordBlock,
    layout: Layout,
    columns: Sequence[str],
    drop: bool,
    changed: Mask | None = None,
) -> pa.BinaryArray:
    """The block's records, with the cut's columns blanked or dropped in the changed rows."""
    found = list(syntax.edits(block, layout, columns, drop))
    spans, filled = np.concatenate([e.spans for e in found]), np.concatenate([e.filled for e in found])
    rows = np.searchsorted(block.firsts, spans[:, 0], "right") - 1
    if changed is not None:
        spans, filled, rows = spans[changed[rows]], filled[changed[rows]], rows[changed[rows]]
    # Slices alternate between staying and going. One more, after the block's end, is the blank.
    size = block.size
    bounds = np.concatenate([[0], spans.ravel(), [size, size + len(syntax.blank)]])
    picks = np.arange(len(bounds) - 2)
    picks[1::2] = np.where(filled, len(picks), -1)
    data = joined(slices(block.data[:size] + syntax.blank, bounds).take(from_numpy(picks[picks >= 0])))
    growth = np.bincount(rows, filled * len(syntax.blank) - (spans[:, 1] - spans[:, 0]), len(block))
    offsets = block.offsets + np.append(0, growth.cumsum()).astype(np.int32)
    again, _ = find_rows(bytes(data), layout, final=True)
    if not np.array_equal(again.offsets, offsets):
        common = min(len(again), len(block))
        row = int(np.argmin(np.append(again.offsets[1 : common + 1] == offsets[1 : common + 1], False)))
        raise block.fault(row, "would be an empty line without the forgotten columns")
    return again.records


def _divide(
    syntax: Syntax, layout: Layout, cut: Removal, rows: tuple[Ids, RecordBlock]
) -> tuple[RecordChunk, RecordChunk, dict[str, RecordChunk]]:
    """A block as it was, what stays of it, and what goes to each kind of part."""
    ids, block = rows
    whole = RecordChunk(ids, block.records)
    gone = member(whole.ids, cut.rows)
    changed = ~gone & (bool(cut.columns) and (cut.drop or member(whole.ids, cut.cells)))
    taken = {kind: whole.where(mask) for kind, mask in (("rows", gone), ("cells", changed)) if mask.any()}
    edited = whole
    if "cells" in taken:
        edited = RecordChunk(ids, remove_cells(syntax, block, layout, cut.columns, cut.drop, changed))
    return whole, edited.where(~gone), taken


def _hot_preamble(syntax: Syntax, reader: RecordReader, layout: Layout, cut: Removal) -> bytes:
    if not (cut.drop and cut.columns and reader.header):
        return reader.preamble
    header = remove_cells(syntax, reader.header, layout, cut.columns, drop=True)
    return reader.preamble[: -reader.header.size] + joined(header)


def _hot_layout(layout: Layout, cut: Removal) -> Layout:
    if unknown := [name for name in cut.columns if name not in layout.names]:
        raise FileError(f"has no column {unknown[0]!r}")
    if not (cut.drop and cut.columns):
        return layout
    columns = tuple(column for column in layout.columns if column.name not in cut.columns)
    if not columns:
        raise FileError("dropping these columns would leave none; blank them, or forget the whole file")
    dialect = dialect_of(layout)
    width = max(dialect.width - len(layout.columns) + len(columns), 0)
    return replace(layout, columns=columns, dialect=replace(dialect, width=width))


def split(syntax: Syntax, path: Path, layout: Layout, cut: Removal, out: SplitOutputs) -> Layout:
    hot_keys = UsedKeys(syntax, _hot_layout(layout, cut))
    # Records from a cells part hide the hot file's own in a merge, so those need a check of their own.
    original, hot = blake3(), blake3() if cut.columns else None
    with reading(path, layout) as reader, ExitStack() as stack:
        write = stack.enter_context(_writing_text(out.hot, layout, path, hot))
        preamble = _hot_preamble(syntax, reader, layout, cut)
        about = TextPartMetadata(layout, reader.preamble, preamble, cut.columns, cut.drop)
        take: dict[str, Callable[[RecordChunk], None]] = {}
        if cut.columns:
            take["cells"] = stack.enter_context(writing_part(syntax, out.cells, about))
        if cut.rows:
            take["rows"] = stack.enter_context(writing_part(syntax, out.rows, replace(about, columns=())))
        original.update(reader.preamble)
        write(preamble)
        for whole, kept, taken in ordered_map(
            partial(_divide, syntax, layout, cut), numbered(reader.blocks(), cut.ids)
        ):
            original.update(joined(whole.records))
            for kind, chunk in taken.items():
                take[kind](chunk)
            if kept:
                write(joined(kept.records))
                hot_keys.see(kept.records)
                last = int(kept.ids[-1]), len(kept.records[-1].as_py())
                about.last = last if "cells" in taken and taken["cells"].ids[-1] == last[0] else None
        for data in reader.rest():
            original.update(data)
            write(data)
    pieces = [p for p in (LocalPart("cells", out.cells), LocalPart("rows", out.rows)) if p.kind in take]
    staying, hot_layout = cut.ids - cut.rows, hot_keys.layout()
    _verify(out.hot, hot_layout, staying, pieces, original)
    if hot:
        _verify(out.hot, hot_layout, staying, [], hot)
    return hot_layout


def _verify(path: Path, layout: Layout, ids: BitMap, pieces: Sequence[LocalPart], expected: blake3) -> None:
    found = blake3()
    try:
        with reading(path, layout) as reader, background_writer(found.update) as update:
            merge(reader, ids, pieces, update)
    except FileError:
        raise FileError(MISMATCH) from None
    if found.digest() != expected.digest():
        raise FileError(MISMATCH)


def _widened(syntax: Syntax, about: TextPartMetadata, records: pa.BinaryArray) -> pa.BinaryArray:
    """Rows that were appended without the dropped columns, with an empty field in the place of each."""
    layout, widened = about.layout, records.to_pylist()
    if layout.format != "csv":
        return records
    delimiter = dialect_of(layout).delimiter.encode()
    gaps = [place - i for i, place in enumerate(sorted(map(layout.names.index, about.columns)))]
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


def _restored_layout(layout: Layout, pieces: Sequence[LocalPart]) -> Layout:
    """Dropped columns return to their places. The others keep their types, which only ever widen."""
    for piece in pieces:
        before = about_part(piece.path).layout
        old, new = dialect_of(before), dialect_of(layout)
        if replace(old, width=0, compression=None) != replace(new, width=0, compression=None):
            raise FileError("it is now read with another encoding, delimiter or header than its parts were")
        returning = () if set(before.names) <= set(layout.names) else before.columns
        columns = {column.name: layout.hinted(column.name) or column for column in returning}
        columns |= {column.name: column for column in layout.columns}
        dialect = replace(new, width=max(old.width, new.width))
        layout = replace(layout, columns=tuple(columns.values()), dialect=dialect)
    return layout


def rebuild(
    syntax: Syntax, path: Path, layout: Layout, ids: BitMap, pieces: Sequence[LocalPart], out: Path
) -> Layout:
    restored, written = _restored_layout(layout, pieces), blake3()
    with reading(path, layout) as reader, _writing_text(out, layout, path, written) as write:
        rows = merge(reader, ids, pieces, write, partial(_widened, syntax))
    _verify(out, restored, BitMap(range(rows)), [], written)
    return restored


def rebuild_from_parts(syntax: Syntax, layout: Layout, pieces: Sequence[LocalPart], out: Path) -> Layout:
    """A file with the header and no rows stands in for the hot file."""
    with tempfile.NamedTemporaryFile(dir=out.parent) as hollow:
        path = Path(hollow.name)
        with create_text(path, dialect_of(layout), like=Path(os.devnull)) as write:
            write(about_part(pieces[0].path).hot_preamble)
        return rebuild(syntax, path, layout, BitMap(), pieces, out)
