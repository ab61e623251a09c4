"""Parsing dates and times. Arrow reads ISO 8601; other forms are parsed once for each distinct value."""

import re
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from retention_agent.formats.arrays import Ints, to_numpy
from retention_agent.formats.text.cell_classes import DATE, DIGITS, TIME, ZONED

SPELLINGS = ("ymd", "dmy", "mdy")
"""`ymd` takes every form that can be read only one way. The others take those and their own order."""

DAY = 86_400_000_000
TYPES = {DATE: pa.date32(), TIME: pa.timestamp("us"), ZONED: pa.timestamp("us", "UTC")}
SHORT_YEAR = r"^\d\d?[-/.]\d\d?[-/.]\d\d\b|[A-Za-z][-/ ]\d\d(?:$|[ T]\d\d?:)"

_EPOCH = date(1970, 1, 1).toordinal()
_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:n]: i for i, name in enumerate(_NAMES.split(), 1) for n in (3, 9)} | {"sept": 9}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_YEAR = r"(?P<y>\d{4}|\d\d)"
_CLOCK = (
    r"(?:(?:T|,? +|:)(?P<H>\d\d?)(?::(?P<M>\d\d)(?::(?P<S>\d\d)(?:[.,](?P<f>\d{1,6})0*)?)?)?"
    r"(?:[ \u202f]?(?P<half>[ap])m)?"
    r" ?(?P<zone>Z|UTC|GMT|(?:UTC|GMT)?(?P<sign>[-+])(?P<zh>[01]\d|2[0-3])(?::?(?P<zm>[0-5]\d))?)?)?"
)
_UNAMBIGUOUS = (
    r"(?P<y>\d{4})(?P<s>[-/.])(?P<m>\d\d?)(?P=s)(?P<d>\d\d?)",
    _WEEKDAY + r"(?P<d>\d\d?)(?:st|nd|rd|th|\.)?[-/ ](?P<m>[a-z]{3,9})[.,]?[-/ ]" + _YEAR,
    _WEEKDAY + r"(?P<m>[a-z]{3,9})\.?[-/ ](?P<d>\d\d?)(?:st|nd|rd|th)?,?[-/ ]" + _YEAR,
)
_BY_ORDER = {
    "ymd": (),
    "dmy": (r"(?P<d>\d\d?)(?P<s>[-/.])(?P<m>\d\d?)(?P=s)" + _YEAR,),
    "mdy": (r"(?P<m>\d\d?)(?P<s>[-/.])(?P<d>\d\d?)(?P=s)" + _YEAR,),
}
_PATTERNS = {
    spelling: [re.compile(pattern + _CLOCK, re.IGNORECASE | re.ASCII) for pattern in own + _UNAMBIGUOUS]
    for spelling, own in _BY_ORDER.items()
}


def parse_one(text: str, spelling: str) -> tuple[int, int]:
    """The cell class of a date or time, or DIGITS for anything else, and its microseconds since 1970."""
    for pattern in _PATTERNS[spelling]:
        if match := pattern.fullmatch(text):
            break
    else:
        return DIGITS, 0
    year = int(match["y"])
    if len(match["y"]) == 2:
        year += 1900 if year >= 69 else 2000
    try:
        days = date(year, _MONTHS.get(match["m"].lower()) or int(match["m"]), int(match["d"])).toordinal()
    except ValueError:
        return DIGITS, 0
    if not match["H"]:
        return DATE, (days - _EPOCH) * DAY
    hour, minute, second = int(match["H"]), int(match["M"] or 0), int(match["S"] or 0)
    if hour > (12 if match["half"] else 23) or minute > 59 or second > 59:
        return DIGITS, 0
    if match["half"]:
        hour = hour % 12 + (12 if match["half"] in "pP" else 0)
    if match["sign"]:
        minute -= (int(match["zh"]) * 60 + int(match["zm"] or 0)) * (-1 if match["sign"] == "-" else 1)
    micros = (hour * 3600 + minute * 60 + second) * 1_000_000 + int((match["f"] or "").ljust(6, "0"))
    return ZONED if match["zone"] else TIME, (days - _EPOCH) * DAY + micros


def parse(strings: pa.StringArray, spelling: str) -> tuple[Ints, Ints]:
    """`parse_one` for an array without NULLs. The results after the first that is no date are arbitrary."""
    code, _ = parse_one(strings[0].as_py(), spelling)
    if code == DIGITS:
        return np.full(len(strings), DIGITS, np.uint8), np.zeros(len(strings), np.int64)
    try:
        # One value first: a cast that fails does so for each value, which is slow.
        _as_iso(strings[:1], spelling).cast(TYPES[code])
        times = _as_iso(strings, spelling).cast(TYPES[code])
    except pa.ArrowInvalid:
        return _parse_distinct(strings, spelling)
    micros = to_numpy(times).astype(np.int64) * DAY if code == DATE else to_numpy(times)
    return np.where(micros < (1 - _EPOCH) * DAY, DIGITS, code).astype(np.uint8), micros


def _as_iso(strings: pa.StringArray, spelling: str) -> pa.StringArray:
    """Zero-padded timestamps rewritten as ISO 8601, since too many are distinct to parse one by one.

    Measured gain: `index` on day-first timestamps is 1.8 times as fast.
    """
    first = strings[0].as_py()
    if len(first) <= len("2024-12-31") or first[4] == "-":
        return strings
    mark = re.escape(first[4] if first[:4].isdigit() else first[2])
    if first[:4].isdigit():
        return pc.replace_substring_regex(strings, rf"^(\d{{4}}){mark}(\d\d){mark}", r"\1-\2-")
    if first[2] not in "-/." or spelling == "ymd":
        return strings
    order = r"\3-\2-\1" if spelling == "dmy" else r"\3-\1-\2"
    return pc.replace_substring_regex(strings, rf"^(\d\d){mark}(\d\d){mark}(\d{{4}})", order)


def _parse_distinct(strings: pa.StringArray, spelling: str) -> tuple[Ints, Ints]:
    coded = strings.dictionary_encode()
    size = len(coded.dictionary)
    codes, micros = np.full(size, DIGITS, np.uint8), np.zeros(size, np.int64)
    for index, text in enumerate(coded.dictionary.to_pylist()):
        code, micros[index] = parse_one(text, spelling)
        if code == DIGITS:
            break
        codes[index] = code
    indices = to_numpy(coded.indices)
    return codes[indices], micros[indices]
