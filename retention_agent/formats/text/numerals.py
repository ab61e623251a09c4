"""Numbers with thousands marks or a decimal comma."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from retention_agent.formats.arrays import Ints, joined_bytes, offsets_of, to_mask
from retention_agent.formats.text.cell_classes import DIGITS
from retention_agent.formats.text.cells import CellClasses

_SPACERS = " '\u00a0\u202f\u2009\u2019"
_MINUS = "\u2212"
_MARKS = {"point": (".", ","), "comma": (",", ".")}


def _pattern(decimal: str, thousands: str) -> str:
    grouped = f"[1-9][0-9]{{0,2}}(?:[{thousands}{_SPACERS}][0-9]{{3}})+"
    lakhs = "[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}|" if thousands == "," else ""
    # A plus sign before seven digits or more starts a telephone number.
    signed = f"[+](?:[0-9]{{1,6}}|[1-9][0-9]{{0,2}}[{thousands}][0-9]{{3}})"
    whole = f"[-{_MINUS}]?(?:{grouped}|{lakhs}[0-9]*)|{signed}"
    return f"^(?:(?:{whole})(?:[{decimal}][0-9]*)?(?:[eE][-+]?[0-9]+)?|-?(?i:inf|infinity))$"


PATTERNS = {spelling: re.compile(_pattern(*marks)) for spelling, marks in _MARKS.items()}


def normalize(strings: pa.StringArray, spelling: str) -> pa.StringArray:
    """The same numbers without thousands marks or plus signs, and with a decimal point."""
    decimal, thousands = _MARKS[spelling]
    text = bytes(joined_bytes(strings))
    for old, new in (dict.fromkeys(thousands + _SPACERS + "+", "") | {decimal: ".", _MINUS: "-"}).items():
        if old != new and old.encode() in text:
            strings = pc.replace_substring(strings, old, new)
    return strings


def classify(strings: pa.StringArray, spelling: str) -> Ints:
    """The cell class of each value in its plain form: DIGITS for one that is no number in this spelling."""
    fits = to_mask(pc.match_substring_regex(strings, PATTERNS[spelling].pattern))
    strings = normalize(strings, spelling)
    offsets = offsets_of(strings)
    spans = np.column_stack([offsets[:-1], offsets[1:]])[:, None] - offsets[0]
    return np.where(fits, CellClasses.of(bytes(joined_bytes(strings)), spans, [0]).codes[0], DIGITS)
