"""Guessing a delimited file's delimiter, title lines and header from its first lines.

The scanner then checks every row against what was chosen here.
"""

import csv
import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile

from retention_agent.errors import FileError
from retention_agent.formats.base import Dialect
from retention_agent.formats.text.cell_classes import MISSING_WORDS
from retention_agent.formats.text.type_inference import looks_typed
from retention_agent.policy.model import CsvOptions

_DELIMITERS = "\t;,|"
"""Candidates, best first: where tabs or semicolons fit as well as commas, the commas are in the values."""
_ROWS = 100
_BODY = 10
_MAX_TITLES = 30
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)


@dataclass(frozen=True)
class _SampleRow:
    line: int
    after_blank: bool
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def extent(self) -> int:
        """The number of cells, without the empty ones at the end."""
        return len(self.cells) - sum(1 for _ in takewhile(lambda cell: not cell, reversed(self.cells)))


def _sample_rows(text: str, delimiter: str) -> list[_SampleRow]:
    lines = (line.group() for line in _LINE.finditer(text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    rows: list[_SampleRow] = []
    line, after_blank = 0, False
    try:
        for fields in reader:
            cells = list(map(str.strip, fields))
            if any(cells):
                rows.append(_SampleRow(line, after_blank, cells))
            line, after_blank = reader.line_num, not any(cells)
            if len(rows) == _ROWS:
                break
    except csv.Error:
        pass  # A field beyond the csv module's limit: the rows above it have to do.
    return rows


def _usual_width(rows: list[_SampleRow]) -> tuple[int, int]:
    """The commonest number of fields, the greater of equals, and how many rows have it."""
    return max(Counter(len(row.cells) for row in rows).items(), key=lambda item: item[::-1], default=(1, 0))


def _delimiter_score(rows: list[_SampleRow]) -> float:
    """How well a delimiter explains the rows: the share that it splits, and splits alike."""
    split = [row for row in rows if len(row.cells) > 1]
    if not split or (2 * len(split) < len(rows) and len(rows[0].cells) == len(rows[-1].cells) == 1):
        return 0
    unbalanced = sum(
        any(cell.count('"') % 2 for cell in row.cells) for row in split if '"' in "".join(row.cells)
    )
    return (len(split) + _usual_width(split)[1] - unbalanced / 2) / len(rows)


def _typed_columns(rows: list[_SampleRow]) -> set[int]:
    """The columns in which most values are numbers, dates or truth values."""
    votes: Counter[int] = Counter()
    for row in rows[:_BODY]:
        for index, cell in enumerate(row.cells[:200]):
            if cell and cell.lower() not in MISSING_WORDS:
                votes[index] += 1 if looks_typed(cell) else -1
    return {index for index, vote in votes.items() if vote > 0}


def _names_typed_columns(row: _SampleRow, body: list[_SampleRow]) -> bool:
    """Whether the row has a word above a column of numbers, dates or truth values."""
    typed = _typed_columns(body)
    names = (cell for index, cell in enumerate(row.cells) if index in typed and cell)
    return any(not looks_typed(name) and name.lower() not in MISSING_WORDS for name in names)


def _is_ascending(row: _SampleRow) -> bool:
    numbers = [int(cell) for cell in row.cells if cell.isdecimal() and len(cell) < 9]
    return len(numbers) > 1 and all(a < b for a, b in pairwise(numbers))


def _is_header(row: _SampleRow, body: list[_SampleRow]) -> bool:
    """Whether the row is a header. If unsure it is: a row mistaken for one stays, but a header could go."""
    typed = [cell for cell in row.cells if looks_typed(cell)]
    if not typed or _names_typed_columns(row, body):
        return True
    if body and not _typed_columns([row]) <= _typed_columns(body):
        return True
    years = all(re.fullmatch(r"(19|20)\d\d(-\d\d-\d\d)?", cell) for cell in typed) and len({*typed}) > 1
    numbered = typed == [str(index) for index in range(len(typed))] and row.filled == len(typed)
    series = all(map(str.isdecimal, typed)) and _is_ascending(row) and not any(map(_is_ascending, body))
    return years or numbered or series


def _count_titles(rows: list[_SampleRow], header: bool | None) -> int:
    """The number of title rows above the table. Rows that may be a narrower table do not count as titles."""
    width, _ = _usual_width([row for row in rows if len(row.cells) > 1])
    extent = max((row.extent for row in rows if len(row.cells) == width), default=1)
    wide = (
        i for i, row in enumerate(rows[:_MAX_TITLES]) if row.extent >= extent and 2 * row.filled >= extent
    )
    first = next(wide, 0)
    if first == 0 or header is False:
        return 0
    titles, top, body = rows[:first], rows[first], rows[first + 1 :]
    narrow = all(row.filled == 1 for row in titles) and not looks_typed("".join(titles[0].cells))
    if narrow and all(row.cells[0].startswith("#") for row in titles):
        return first
    if narrow and _is_header(top, body) and (extent > 2 or top.after_blank or len(titles[0].cells) > 1):
        return first
    if any(map(looks_typed, top.cells)):
        return 0
    mostly_empty = all(2 * row.filled <= extent for row in titles)
    return first if _names_typed_columns(top, body) or (top.after_blank and mostly_empty) else 0


def sniff(text: str, tabs: bool, options: CsvOptions, stored: Dialect) -> Dialect:
    """Detect the dialect from `text`, whole lines at a file's start. `tabs` says that it is named .tsv."""
    lines = _LINE.finditer(text)
    declared = _SEP_LINE.fullmatch(first.group()) if (first := _LINE.match(text)) else None
    skip = max(options.skip_rows or 0, 1 if declared else 0)
    text = text[max((line.end() for _, line in zip(range(skip), lines, strict=False)), default=0) :]
    given = options.delimiter or (declared and declared[1])
    if given and (not given.isascii() or given in '"\r\n'):
        raise FileError("its delimiter must be an ASCII character other than a quote or a line end")
    default = given or ("\t" if tabs else ",")
    tables = {d: _sample_rows(text, d) for d in given or _DELIMITERS if d in text or d == default}
    fits = {delimiter: _delimiter_score(rows) for delimiter, rows in tables.items()}
    delimiter = max(fits, key=fits.__getitem__) if any(fits.values()) else default
    if (
        tabs
        and "\t" in fits
        and (fits["\t"] or len(tables[delimiter][0].cells if tables[delimiter] else ()) < 2)
    ):
        delimiter = default
    rows = tables[delimiter]
    if options.skip_rows is None and fits[delimiter] and (titles := _count_titles(rows, options.header)):
        rows = rows[titles:]
        skip += rows[0].line
    header = options.header if options.header is not None else not rows or _is_header(rows[0], rows[1:])
    width = max((len(row.cells) for row in rows), default=0)
    return replace(stored, delimiter=delimiter, header=header, skip_rows=skip, width=width)
