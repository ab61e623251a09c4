"""JSON Lines: one object a line, whose keys are the columns."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from retention_agent.formats.arrays import Ints, Mask, from_bytes, from_numpy, gather_strings
from retention_agent.formats.base import Layout
from retention_agent.formats.text import cell_classes as classes
from retention_agent.formats.text import scan
from retention_agent.formats.text.cells import CellClasses, Cells, Edits, cell_batches, spans_to_remove
from retention_agent.formats.text.encoding import detect_storage
from retention_agent.formats.text.format import TextFormat
from retention_agent.formats.text.jit import run_kernel
from retention_agent.formats.text.records import RecordBlock
from retention_agent.policy.model import CsvOptions

MAX_KEYS = 20_000
_MALFORMED = "is not one complete JSON object; JSON Lines has an object on each line"
_REASONS = {scan.MALFORMED: _MALFORMED, scan.REPEATED_KEY: "has the same key twice"}
_NUMBER = re.compile(rb"-?\d+(\.\d+)?([eE][-+]?\d+)?")
_DECODER = json.JSONDecoder(strict=False)


def _unescape(block: RecordBlock, start: int, end: int) -> bytes:
    """The string between these quotes. Half a surrogate pair, which UTF-8 can't hold, stays escaped."""
    try:
        return _DECODER.decode(block.data[start - 1 : end + 1].decode()).encode(errors="backslashreplace")
    except ValueError:
        raise block.error_at(int(np.searchsorted(block.firsts, start)) - 1, _MALFORMED) from None


def _by_name(block: RecordBlock, keys: Ints, spans: Ints, tags: Ints) -> Cells:
    """The cells by the decoded name of each key. Slots whose keys differ only in escapes are merged."""
    slots: dict[str, int] = {}
    for slot, (start, size) in enumerate(keys.tolist()):
        first = slots.setdefault(_unescape(block, start + 1, start + size - 1).decode(), slot)
        if first != slot:  # The same key, escaped in another way.
            rows = tags[:, slot] != 0
            if (twice := rows & (tags[:, first] != 0)).any():
                raise block.error_at(int(np.argmax(twice)), _REASONS[scan.REPEATED_KEY])
            spans[rows, first], tags[rows, first], tags[:, slot] = spans[rows, slot], tags[rows, slot], 0
    return Cells(block, slots, spans, tags)


class JsonLines:
    blank = b"null"

    def sniff(self, path: Path, name: str, options: CsvOptions) -> Layout:
        return Layout("jsonl", (), replace(detect_storage(path, name, options.encoding), header=False))

    def cells(self, block: RecordBlock, layout: Layout, slots: int, outer: bool = False) -> Iterator[Cells]:
        room = max(slots, len(layout.columns), len(layout.hints), 4)
        for rows, spans, tags in cell_batches(block, room):
            keys, ends = np.empty((room, 2), np.int64), rows.offsets[1:]
            stop, at = run_kernel(
                scan.object_cells, rows.size, rows.data, rows.firsts, ends, keys, outer, spans, tags
            )
            if stop == scan.DONE:
                yield _by_name(rows, keys[:at], spans, tags)
            elif stop != scan.TOO_WIDE:
                raise rows.error_at(at, _REASONS[stop])
            elif room >= MAX_KEYS:
                raise rows.error_at(at, f"brings the number of different keys above {MAX_KEYS:,}")
            else:
                yield from self.cells(rows, layout, min(4 * room, MAX_KEYS), outer)

    def check(self, cells: Cells, layout: Layout) -> None:
        """Accept every row, since any key may appear in any of them."""

    def cell_classes(self, cells: Cells, names: Sequence[str]) -> CellClasses:
        classified = cells.classify(names)
        codes, counts, seen = classified.codes, classified.counts, cells.seen
        for index, name in enumerate(names):
            slot, column = cells.slots[name], codes[index]
            if (
                seen[slot] & (scan.QUOTED | scan.NESTED)
                or counts[index, [classes.MISSING, classes.DIGITS, classes.WORDS]].any()
            ):
                self._correct(cells, slot, column)
                counts[index] = np.bincount(column, minlength=classes.CLASS_COUNT)
        return classified

    def _correct(self, cells: Cells, slot: int, codes: Ints) -> None:
        """Correct classes in place: a string is never a number or a truth value, nor a bare word text."""
        tags = cells.tags[:, slot]
        strings, bare = tags & scan.QUOTED != 0, tags == scan.PRESENT | scan.FILLED
        for row in np.flatnonzero(bare & (codes >= classes.DIGITS)).tolist():
            if not _NUMBER.fullmatch(cells.block.data, *cells.spans[row, slot].tolist()):
                raise cells.block.error_at(row, _MALFORMED)
        codes[bare & (codes == classes.MISSING)] = classes.EMPTY
        codes[strings & (codes == classes.EMPTY)] = classes.MISSING
        codes[strings & (codes > classes.MISSING) & (codes < classes.DIGITS)] = classes.WORDS
        codes[~strings & (codes == classes.DIGITS)] = classes.WORDS
        codes[tags & scan.NESTED != 0] = classes.WORDS

    def text(self, cells: Cells, name: str, valid: Mask | None = None) -> pa.StringArray:
        data, (spans, tags) = cells.block.data, cells.column(name)
        if valid is None:
            initials = np.frombuffer(data, np.uint8)[spans[:, 0]]
            valid = (tags != 0) & ((tags & scan.QUOTED != 0) | ~np.isin(initials, list(b"nN")))
        strings = gather_strings(data, spans, valid)
        if not (escaped := valid & (tags & scan.ESCAPED != 0)).any():
            return strings
        plain = from_bytes([_unescape(cells.block, *span) for span in spans[escaped].tolist()])
        picks = np.where(escaped, np.cumsum(escaped) + len(strings) - 1, np.arange(len(strings)))
        return pa.concat_arrays([strings, plain.view(pa.string())]).take(from_numpy(picks))

    def edits(
        self, block: RecordBlock, layout: Layout, columns: Sequence[str], drop: bool
    ) -> Iterator[Edits]:
        for cells in self.cells(block, layout, 0, outer=drop):
            for slot in () if drop else {cells.slots[name] for name in columns if name in cells.slots}:
                quote = cells.tags[:, slot] & scan.QUOTED != 0
                cells.spans[:, slot, 0] -= quote
                cells.spans[:, slot, 1] += quote
            _, spans = spans_to_remove(cells, columns, drop)
            yield Edits(spans, np.full(len(spans), not drop))


FORMAT = TextFormat(JsonLines())
