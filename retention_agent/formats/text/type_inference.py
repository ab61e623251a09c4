"""A column's type, judged on every value: each way to read it stands until a value rules it out."""

import re
from collections.abc import Callable, Collection, Set
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from retention_agent.formats.arrays import Ints
from retention_agent.formats.base import DATE_DOUBT, NUMBER_DOUBT, OPEN_DOUBTS, YEAR_DOUBT, Column, Kind
from retention_agent.formats.text import cell_classes as sh
from retention_agent.formats.text import dates, numerals

_FRACTIONS = {sh.DECIMAL, sh.THREE_PLACES}
_NUMBERS = {sh.INTEGER, sh.LONG} | _FRACTIONS
_FITS: dict[str, Set[int]] = {"boolean": {sh.BOOLEAN}, "point": _NUMBERS, "comma": _NUMBERS} | dict.fromkeys(
    dates.SPELLINGS, frozenset(dates.TYPES)
)
_RIVALS = {"point": "comma", "comma": "point", "dmy": "mdy", "mdy": "dmy"}
_AMOUNT = re.compile(r"-?[$€£¥]? ?-?\d[\d.,]* ?[%$€£¥]?")
_ZONED = "+zone"
_KNOWN_SHAPES = {"boolean": sh.BOOLEAN, "integer": sh.INTEGER, "number": sh.DECIMAL, "date": sh.DATE}


def split_spelling(column: Column) -> tuple[str, bool]:
    """How a column's values are written, and whether its times have offsets."""
    spelling = column.spelling or "plain"
    return spelling.removesuffix(_ZONED), spelling.endswith(_ZONED)


@dataclass
class TypeCandidate:
    firsts: dict[int, int] = field(default_factory=dict)
    """The first row of each shape. A shape that only the known layout vouches for has -1."""
    least: float = np.inf
    greatest: float = -np.inf


class TypeInferrer:
    def __init__(self, name: str, known: Column | None, spelled: bool) -> None:
        """`spelled` says that numbers may have marks in them, as they may not in JSON."""
        self.name, self.known, self._spelled = name, known, spelled
        self.readings = {spelling: TypeCandidate() for spelling in _FITS}
        self.counts = np.zeros(sh.SHAPES, np.int64)
        self.nested = False
        self._ruled_out: dict[str, int] = {}
        self._first_value = -1
        self._short_years = False
        self._doubt: str | None = None
        self._text_witness: list[int] = []
        if known and known.kind != "empty" and known.doubt not in OPEN_DOUBTS:
            self._stand_by(known)

    def _stand_by(self, known: Column) -> None:
        """Appended rows may widen a type, but the rows that are left never narrow it."""
        spelling, zoned = split_spelling(known)
        if known.kind in ("text", "other"):
            self.readings, self.nested, self._doubt = {}, known.kind == "other", known.doubt
            return
        shape = _KNOWN_SHAPES.get(known.kind, sh.ZONED if zoned else sh.TIME)
        allowed = [name for name, fits in _FITS.items() if shape in fits]
        if known.spelling and spelling != "ymd":
            allowed = ["point" if spelling == "plain" else spelling]
        self.readings = {name: TypeCandidate({shape: -1}) for name in allowed}

    def see(self, start: int, shapes: Ints, counts: Ints, text: Callable[[], pa.StringArray]) -> None:
        """Take in the rows from `start` on. `text` gives the cells that are neither empty nor missing."""
        self.counts += counts
        present = {shape for shape in np.flatnonzero(counts).tolist() if shape > sh.MISSING}
        if not present:
            return
        if self._first_value < 0:
            self._first_value = start + int(np.argmax(shapes > sh.MISSING))
        text, before, one_way = cache(text), list(self.readings), None
        for spelling, reading in list(self.readings.items()):
            read, found = shapes, present
            if spelling in dates.SPELLINGS and sh.DIGITS in present:
                values, micros = one_way or dates.parse(text(), spelling)
                read, found = _spread(values, shapes)
                if found <= _FITS[spelling]:
                    one_way = (values, micros) if spelling == "ymd" else one_way
                    reading.least = min(reading.least, int(micros.min()) / 1e6)
                    reading.greatest = max(reading.greatest, int(micros.max()) / 1e6)
            elif self._spelled and spelling in numerals.PATTERNS and _needs_text(spelling, present):
                if numerals.PATTERNS[spelling].match(text()[0].as_py()):
                    read, found = _spread(numerals.shapes_of(text(), spelling), shapes)
                else:
                    read, found = np.where(shapes > sh.MISSING, sh.WORDS, 0), {sh.WORDS}
            elif spelling == "comma" and sh.DECIMAL in present:
                read, found = np.where(shapes == sh.DECIMAL, sh.WORDS, shapes), present | {sh.WORDS}
            if misfits := found - _FITS[spelling]:
                self._ruled_out[spelling] = start + min(int(np.argmax(read == shape)) for shape in misfits)
                del self.readings[spelling]
                continue
            for shape in found - reading.firsts.keys():
                reading.firsts[shape] = start + int(np.argmax(read == shape))
        if self.readings.keys() & set(dates.SPELLINGS) and not self._short_years:
            self._short_years = _has_short_years(text())
        if before and not self.readings:
            self._explain(max(self._ruled_out[spelling] for spelling in before), text)

    def _explain(self, row: int, text: Callable[[], pa.StringArray]) -> None:
        """Note the row that made this column text, if the others look like something else."""
        typed = int(self.counts[sh.BOOLEAN : sh.DIGITS].sum())
        values = text()
        sample = [values[int(i)].as_py() for i in np.linspace(0, len(values) - 1, min(len(values), 5))]
        share = sum(map(looks_typed, sample)) / len(sample)
        if typed or share or row != self._first_value:
            self._text_witness = [row]
        amounts = not typed and all(map(_AMOUNT.fullmatch, sample))
        if amounts and not self._spelled:
            self._doubt = "its numbers are JSON strings, or have more digits than 64 bits hold"
        elif amounts and not any(value[0].isdigit() and value[-1].isdigit() for value in sample):
            self._doubt = "its numbers carry a currency or percent sign"
        elif 2 * typed > self.counts[sh.BOOLEAN :].sum() or share > 0.5:
            self._doubt = (
                f"row {row + 1} holds a value that is not of the same type as the rest, or that has leading "
                "zeros or more digits than the type holds"
            )

    @property
    def evidence(self) -> set[str]:
        """The decimal mark or date order that this column proves."""
        return {
            name for name, rival in _RIVALS.items() if name in self.readings and rival not in self.readings
        }

    def verdict(
        self, rows: int, ordered: Collection[str], shown: Collection[str], usual: bool
    ) -> "InferredType":
        """`ordered` and `shown` are the spellings that the policy names and that other columns prove.

        `usual` says that the file is of a kind in which 1.234 has a decimal point.
        """
        if not self.readings:
            return self._text(self._doubt, self._text_witness)
        if self._first_value < 0:
            if self.known and self.known.kind != "empty":
                return InferredType(self.known)
            # With no number beside it, `NA` may as well be North America.
            return self._text(None) if self.counts[sh.MISSING] else InferredType(Column(self.name, "empty"))
        spelling = self._spelling(ordered, shown, usual)
        if spelling is None:
            return self._text(NUMBER_DOUBT if "point" in self.readings else DATE_DOUBT)
        settled = self.known is not None and self.known.kind in ("date", "timestamp")
        if spelling in dates.SPELLINGS and self._short_years and not (settled or {"dmy", "mdy"} & {*ordered}):
            return self._text(YEAR_DOUBT)
        verdict = self._typed(spelling)
        witnesses = {*verdict.witnesses}
        if _RIVALS.get(spelling) in self._ruled_out and (self._marked or (not usual and self._threes)):
            witnesses.add(self._ruled_out[_RIVALS[spelling]])
        if 2 * self.counts[sh.BOOLEAN :].sum() < rows:
            witnesses.add(self._first_value)
        return replace(verdict, witnesses=witnesses - {-1})

    @property
    def _marked(self) -> bool:
        return bool(self.counts[sh.DIGITS])

    @property
    def _threes(self) -> bool:
        return bool(self.counts[sh.THREE_PLACES])

    def _spelling(self, ordered: Collection[str], shown: Collection[str], usual: bool) -> str | None:
        first = next(iter(self.readings))
        if len(self.readings) == 1 or first == "ymd" or not (self._marked or self._threes):
            return first
        for hints in (ordered, shown):
            if len(named := self.readings.keys() & hints) == 1:
                return named.pop()
        if first == "point" and self._marked and len({(*r.firsts,) for r in self.readings.values()}) == 1:
            # Only spaces or signs, which both spellings read alike, unless 1,234 and 1.234 both occur.
            return None if _FRACTIONS & self.readings[first].firsts.keys() else first
        return "point" if usual and not self._marked else None

    def _typed(self, spelling: str) -> "InferredType":
        reading = self.readings[spelling]
        firsts = reading.firsts
        if spelling == "boolean":
            return InferredType(Column(self.name, "boolean"))
        if spelling in dates.SPELLINGS:
            if sh.ZONED in firsts and len(firsts) > 1:
                return self._text("only some of its times have an offset from UTC", firsts.values())
            kind: Kind = "date" if firsts.keys() == {sh.DATE} else "timestamp"
            column = Column(self.name, kind, spelling=spelling + (_ZONED if sh.ZONED in firsts else ""))
            return InferredType(column, [firsts[sh.TIME]] if len(firsts) > 1 else [], reading)
        fractions = [firsts[shape] for shape in _FRACTIONS & firsts.keys()]
        if fractions and sh.LONG in firsts:
            doubt = "it mixes fractions with integers that a 64-bit float would round"
            return self._text(doubt, [min(fractions), firsts[sh.LONG]])
        written = spelling if self._marked or spelling == "comma" else "plain" if fractions else None
        if self.known and self.known.spelling in numerals.PATTERNS:
            written = self.known.spelling
        column = Column(self.name, "number" if fractions else "integer", spelling=written)
        return InferredType(column, [min(fractions)] if fractions and sh.INTEGER in firsts else [])

    def _text(self, doubt: str | None, witnesses: Collection[int] = ()) -> "InferredType":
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
        dates.parse_one(text, spelling)[0] != sh.DIGITS for spelling in ("dmy", "mdy")
    )


def _needs_text(spelling: str, present: set[int]) -> bool:
    ambiguous = spelling == "comma" and sh.THREE_PLACES in present and sh.DECIMAL not in present
    return ambiguous or sh.DIGITS in present


def _spread(values: Ints, shapes: Ints) -> tuple[Ints, set[int]]:
    """The shapes of the cells that hold values, put back among all rows; and which shapes occur."""
    read = np.zeros(len(shapes), np.uint8)
    read[shapes > sh.MISSING] = values
    return read, set(np.flatnonzero(np.bincount(values)).tolist())


def _has_short_years(strings: pa.StringArray) -> bool:
    year_first = strings[0].as_py()[:4].isdigit() and strings[-1].as_py()[:4].isdigit()
    return not year_first and pc.any(pc.match_substring_regex(strings, dates.SHORT_YEAR)).as_py()
