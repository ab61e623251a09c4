"""Inferring a column's type from all its values: each spelling is a candidate until a value rules it out."""

import re
from collections.abc import Callable, Collection, Set
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from retention_agent.formats.arrays import Ints
from retention_agent.formats.base import Column, Kind
from retention_agent.formats.doubt import Doubt, DoubtCause
from retention_agent.formats.text import cell_classes as classes
from retention_agent.formats.text import dates, numerals

_FRACTIONS = {classes.DECIMAL, classes.THREE_PLACES}
_NUMBERS = {classes.INTEGER, classes.LONG} | _FRACTIONS
_ALLOWED_CLASSES: dict[str, Set[int]] = {
    "boolean": {classes.BOOLEAN},
    "point": _NUMBERS,
    "comma": _NUMBERS,
} | dict.fromkeys(dates.SPELLINGS, frozenset(dates.TYPES))
_ALTERNATIVES = {"point": "comma", "comma": "point", "dmy": "mdy", "mdy": "dmy"}
_AMOUNT = re.compile(r"-?[$€£¥]? ?-?\d[\d.,]* ?[%$€£¥]?")
_ZONED = "+zone"
_CLASS_OF_KIND = {
    "boolean": classes.BOOLEAN,
    "integer": classes.INTEGER,
    "number": classes.DECIMAL,
    "date": classes.DATE,
}


def split_spelling(column: Column) -> tuple[str, bool]:
    """How a column's values are written, and whether its times have offsets."""
    spelling = column.spelling or "plain"
    return spelling.removesuffix(_ZONED), spelling.endswith(_ZONED)


@dataclass
class TypeCandidate:
    first_rows: dict[int, int] = field(default_factory=dict)
    """The first row of each cell class, or -1 for one that is only implied by the known layout."""
    least: float = np.inf
    greatest: float = -np.inf


class TypeInferrer:
    def __init__(self, name: str, known: Column | None, allows_marks: bool) -> None:
        """`allows_marks` says that numbers may have thousands marks or a decimal comma, unlike in JSON."""
        self.name, self.known, self._allows_marks = name, known, allows_marks
        self.candidates = {spelling: TypeCandidate() for spelling in _ALLOWED_CLASSES}
        self.counts = np.zeros(classes.CLASS_COUNT, np.int64)
        self.nested = False
        self._ruled_out: dict[str, int] = {}
        self._first_value = -1
        self._short_years = False
        self._doubt: Doubt | None = None
        self._text_rows: list[int] = []
        if known and known.kind != "empty" and not (known.doubt and known.doubt.csv_key):
            self._restrict_to(known)

    def _restrict_to(self, known: Column) -> None:
        """Keep only candidates that fit the known column: new rows may widen a type, but none narrows it."""
        spelling, zoned = split_spelling(known)
        if known.kind in ("text", "other"):
            self.candidates, self.nested, self._doubt = {}, known.kind == "other", known.doubt
            return
        code = _CLASS_OF_KIND.get(known.kind, classes.ZONED if zoned else classes.TIME)
        allowed = [name for name, fits in _ALLOWED_CLASSES.items() if code in fits]
        if known.spelling and spelling != "ymd":
            allowed = ["point" if spelling == "plain" else spelling]
        self.candidates = {name: TypeCandidate({code: -1}) for name in allowed}

    def observe(self, start: int, codes: Ints, counts: Ints, text: Callable[[], pa.StringArray]) -> None:
        """Update the candidates with rows from `start` on. `text` gives the cells that hold a value."""
        self.counts += counts
        present = {code for code in np.flatnonzero(counts).tolist() if code > classes.MISSING}
        if not present:
            return
        if self._first_value < 0:
            self._first_value = start + int(np.argmax(codes > classes.MISSING))
        text, before, unambiguous = cache(text), list(self.candidates), None
        for spelling, candidate in list(self.candidates.items()):
            read, seen = codes, present
            if spelling in dates.SPELLINGS and classes.DIGITS in present:
                values, micros = unambiguous or dates.parse(text(), spelling)
                read, seen = _scatter(values, codes)
                if seen <= _ALLOWED_CLASSES[spelling]:
                    unambiguous = (values, micros) if spelling == "ymd" else unambiguous
                    candidate.least = min(candidate.least, int(micros.min()) / 1e6)
                    candidate.greatest = max(candidate.greatest, int(micros.max()) / 1e6)
            elif self._allows_marks and spelling in numerals.PATTERNS and _needs_text(spelling, present):
                if numerals.PATTERNS[spelling].match(text()[0].as_py()):
                    read, seen = _scatter(numerals.classify(text(), spelling), codes)
                else:
                    read, seen = np.where(codes > classes.MISSING, classes.WORDS, 0), {classes.WORDS}
            elif spelling == "comma" and classes.DECIMAL in present:
                read = np.where(codes == classes.DECIMAL, classes.WORDS, codes)
                seen = present | {classes.WORDS}
            if unfit := seen - _ALLOWED_CLASSES[spelling]:
                self._ruled_out[spelling] = start + min(int(np.argmax(read == code)) for code in unfit)
                del self.candidates[spelling]
                continue
            for code in seen - candidate.first_rows.keys():
                candidate.first_rows[code] = start + int(np.argmax(read == code))
        if self.candidates.keys() & set(dates.SPELLINGS) and not self._short_years:
            self._short_years = _has_short_years(text())
        if before and not self.candidates:
            self._record_text_cause(max(self._ruled_out[spelling] for spelling in before), text)

    def _record_text_cause(self, row: int, text: Callable[[], pa.StringArray]) -> None:
        """Record the row that made this column text, and why, if its other values look typed."""
        typed = int(self.counts[classes.BOOLEAN : classes.DIGITS].sum())
        values = text()
        sample = [values[int(i)].as_py() for i in np.linspace(0, len(values) - 1, min(len(values), 5))]
        share = sum(map(looks_typed, sample)) / len(sample)
        if typed or share or row != self._first_value:
            self._text_rows = [row]
        amounts = not typed and all(map(_AMOUNT.fullmatch, sample))
        if amounts and not self._allows_marks:
            self._doubt = Doubt(DoubtCause.JSON_STRINGS)
        elif amounts and not any(value[0].isdigit() and value[-1].isdigit() for value in sample):
            self._doubt = Doubt(DoubtCause.UNIT_SIGN)
        elif 2 * typed > self.counts[classes.BOOLEAN :].sum() or share > 0.5:
            self._doubt = Doubt(DoubtCause.ODD_VALUE, row + 1)

    @property
    def proven_spellings(self) -> set[str]:
        """The decimal mark or date order that this column proves."""
        return {name for name in self.candidates if _ALTERNATIVES.get(name, name) not in self.candidates}

    def result(
        self, rows: int, configured: Collection[str], proven: Collection[str], assume_point: bool
    ) -> "InferredType":
        """The column's type, once all rows are seen.

        `configured` and `proven` are the spellings that the policy names and that other columns prove.
        `assume_point` says that the file is of a kind in which 1.234 has a decimal point.
        """
        if not self.candidates:
            return self._text_result(self._doubt, self._text_rows)
        if self._first_value < 0:
            if self.known and self.known.kind != "empty":
                return InferredType(self.known)
            # With no number beside it, `NA` may as well be North America.
            empty = Column(self.name, "empty")
            return self._text_result(None) if self.counts[classes.MISSING] else InferredType(empty)
        spelling = self._choose_spelling(configured, proven, assume_point)
        if spelling is None:
            cause = DoubtCause.DECIMAL_MARK if "point" in self.candidates else DoubtCause.DATE_ORDER
            return self._text_result(Doubt(cause))
        was_date = self.known is not None and self.known.kind in ("date", "timestamp")
        if (
            spelling in dates.SPELLINGS
            and self._short_years
            and not (was_date or {"dmy", "mdy"} & {*configured})
        ):
            return self._text_result(Doubt(DoubtCause.SHORT_YEARS))
        result = self._typed_result(spelling)
        witnesses = {*result.witnesses}
        if _ALTERNATIVES.get(spelling) in self._ruled_out and (
            self._has_marks or (not assume_point and self._has_three_places)
        ):
            witnesses.add(self._ruled_out[_ALTERNATIVES[spelling]])
        if 2 * self.counts[classes.BOOLEAN :].sum() < rows:
            witnesses.add(self._first_value)
        return replace(result, witnesses=witnesses - {-1})

    @property
    def _has_marks(self) -> bool:
        return bool(self.counts[classes.DIGITS])

    @property
    def _has_three_places(self) -> bool:
        return bool(self.counts[classes.THREE_PLACES])

    def _choose_spelling(
        self, configured: Collection[str], proven: Collection[str], assume_point: bool
    ) -> str | None:
        """Choose among the remaining candidates, or return None if the values are ambiguous."""
        first = next(iter(self.candidates))
        if len(self.candidates) == 1 or first == "ymd" or not (self._has_marks or self._has_three_places):
            return first
        for hints in (configured, proven):
            if len(named := self.candidates.keys() & hints) == 1:
                return named.pop()
        if (
            first == "point"
            and self._has_marks
            and len({(*r.first_rows,) for r in self.candidates.values()}) == 1
        ):
            # Only spaces or signs, which both spellings read alike, unless 1,234 and 1.234 both occur.
            return None if _FRACTIONS & self.candidates[first].first_rows.keys() else first
        return "point" if assume_point and not self._has_marks else None

    def _typed_result(self, spelling: str) -> "InferredType":
        candidate = self.candidates[spelling]
        first_rows = candidate.first_rows
        if spelling == "boolean":
            return InferredType(Column(self.name, "boolean"))
        if spelling in dates.SPELLINGS:
            if classes.ZONED in first_rows and len(first_rows) > 1:
                return self._text_result(Doubt(DoubtCause.MIXED_ZONES), first_rows.values())
            kind: Kind = "date" if first_rows.keys() == {classes.DATE} else "timestamp"
            column = Column(
                self.name, kind, spelling=spelling + (_ZONED if classes.ZONED in first_rows else "")
            )
            return InferredType(column, [first_rows[classes.TIME]] if len(first_rows) > 1 else [], candidate)
        fractions = [first_rows[code] for code in _FRACTIONS & first_rows.keys()]
        if fractions and classes.LONG in first_rows:
            doubt = Doubt(DoubtCause.LONG_INTEGERS)
            return self._text_result(doubt, [min(fractions), first_rows[classes.LONG]])
        written = spelling if self._has_marks or spelling == "comma" else "plain" if fractions else None
        if self.known and self.known.spelling in numerals.PATTERNS:
            written = self.known.spelling
        column = Column(self.name, "number" if fractions else "integer", spelling=written)
        return InferredType(column, [min(fractions)] if fractions and classes.INTEGER in first_rows else [])

    def _text_result(self, doubt: Doubt | None, witnesses: Collection[int] = ()) -> "InferredType":
        column = Column(self.name, "other") if self.nested else Column(self.name, "text", doubt=doubt)
        return InferredType(column, {*witnesses} - {-1})


@dataclass(frozen=True)
class InferredType:
    column: Column
    witnesses: Collection[int] = ()
    times: TypeCandidate | None = None


def looks_typed(text: str) -> bool:
    """Whether some spelling makes a number, a date or a truth value of this."""
    if not any(map(str.isdigit, text)):
        return text.lower() in ("true", "false")
    return any(pattern.match(text) for pattern in numerals.PATTERNS.values()) or any(
        dates.parse_one(text, spelling)[0] != classes.DIGITS for spelling in ("dmy", "mdy")
    )


def _needs_text(spelling: str, present: set[int]) -> bool:
    ambiguous = spelling == "comma" and classes.THREE_PLACES in present and classes.DECIMAL not in present
    return ambiguous or classes.DIGITS in present


def _scatter(values: Ints, codes: Ints) -> tuple[Ints, set[int]]:
    """The classes of the cells that hold values, put back among all rows; and which classes occur."""
    read = np.zeros(len(codes), np.uint8)
    read[codes > classes.MISSING] = values
    return read, set(np.flatnonzero(np.bincount(values)).tolist())


def _has_short_years(strings: pa.StringArray) -> bool:
    year_first = strings[0].as_py()[:4].isdigit() and strings[-1].as_py()[:4].isdigit()
    return not year_first and pc.any(pc.match_substring_regex(strings, dates.SHORT_YEAR)).as_py()
