"""A kernel that classifies each cell by its text. See jit.py for how it runs."""

from math import nan

from retention_agent.formats.text.jit import Buffer, seek

EMPTY, MISSING, BOOLEAN, INTEGER, LONG, DECIMAL, THREE_PLACES, DIGITS, WORDS, DATE, TIME, ZONED = range(12)
"""LONG fits int64 but not float64. THREE_PLACES is like 1.234, which may be a thousand and more.
DIGITS is anything else with a digit in it: dates.py and numerals.py classify those further."""
CLASS_COUNT = 12

PLUS, MINUS, POINT, ZERO, NINE, LETTER_E = b"+-.09e"
LOWER_CASE = 32
LONGEST_WORD = 9
INT64_HEAD = (2**63 - 1) // 10
EXACT_FLOAT = 2**53
EXACT_DIGITS = 15

MISSING_WORDS = ("na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "\\n", "-", "?", ".")
"""These mean NULL, in any letter case, in a column that is not text."""
NULL_WORDS = ("NULL", "\\N", "#N/A", "<NA>")
"""These mean NULL in a column of text too: unlike `NA` or `None`, only a program writes them."""


def pack_word(word: str) -> int:
    """A word's letters, in lower case, packed into an integer. Nine ASCII letters of seven bits each fit."""
    return sum((ord(letter) | LOWER_CASE) << 7 * place for place, letter in enumerate(word))


TRUE, FALSE = pack_word("true"), pack_word("false")
MISSING_CODES = tuple(map(pack_word, MISSING_WORDS))
INFINITY_CODES = tuple(map(pack_word, ("inf", "-inf", "infinity", "-infinity")))


def _is_digit(byte: int) -> bool:
    return (byte >= ZERO) & (byte <= NINE)


def _classify_word(data: Buffer, start: int, end: int) -> tuple[int, float]:
    """The class and value of a cell that does not start like a number."""
    code, short = 0, end - start <= LONGEST_WORD
    for at in range(start, end):
        byte = data[at]
        if _is_digit(byte):
            return DIGITS, nan
        short = short and 32 < byte < 127
        if short:
            code |= (byte | LOWER_CASE) << 7 * (at - start)
    if not short:
        return WORDS, nan
    if (code == TRUE) | (code == FALSE):
        return BOOLEAN, 1.0 if code == TRUE else 0.0
    return MISSING if code in MISSING_CODES else DECIMAL if code in INFINITY_CODES else WORDS, nan


def _classify_exponent(data: Buffer, at: int, end: int) -> int:
    """DECIMAL if the rest of the cell is an exponent in a double's range, else DIGITS."""
    limit = 323 if at < end and data[at] == MINUS else 308
    if at < end and (data[at] == MINUS or data[at] == PLUS):
        at += 1
    power, first = 0, at
    while at < end and _is_digit(data[at]) and power <= limit:
        power = power * 10 + data[at] - ZERO
        at += 1
    return DECIMAL if first < at == end and power <= limit else DIGITS


def _significant_digits(data: Buffer, start: int, end: int, whole: int) -> int:
    """The number of significant digits, given `whole` digits before the point and the places after it."""
    while end > start and data[end - 1] == ZERO:
        end -= 1
    while not whole and start < end and data[start] == ZERO:
        start += 1
    return whole + end - start


def _classify_fraction(data: Buffer, at: int, end: int, whole: int, value: int) -> tuple[int, float]:
    """The class and size of a number that goes on after `whole` digits, which come to `value`."""
    first = at
    if data[at] == POINT:
        first = at + 1
        at = seek(data, first, end, POINT, POINT, POINT, ZERO, NINE)
    positions = at - first
    if whole + positions == 0:
        return DIGITS, nan
    if at < end:
        return _classify_exponent(data, at + 1, end) if data[at] | LOWER_CASE == LETTER_E else DIGITS, nan
    if whole + positions > EXACT_DIGITS:
        large = value > (EXACT_FLOAT if value & 1 else 2 * EXACT_FLOAT)
        inexact = large or _significant_digits(data, first, at, whole if value else 0) > 17
        return DIGITS if inexact else DECIMAL, nan
    digits, scale = value, 1.0
    for place in range(first, at):
        digits, scale = digits * 10 + data[place] - ZERO, scale * 10
    # Both sides of this division are exact, so it rounds as a full parser does.
    return THREE_PLACES if positions == 3 and 0 < value < 1000 else DECIMAL, digits / scale


def _classify_cell(data: Buffer, start: int, end: int) -> tuple[int, float]:
    """A cell's class and value. It is a number only if int64 or float64 holds all of it, so 007 is not."""
    negative = 1 if data[start] == MINUS else 0
    at = first = start + negative
    value = 0
    while at < end and _is_digit(data[at]):
        if at - first < 18:
            value = value * 10 + data[at] - ZERO
        at += 1
    whole, sign = at - first, 1.0 - 2 * negative
    if whole == 0 and (end - at < 2 or data[at] != POINT):
        return _classify_word(data, start, end)
    if whole > 19 or (whole > 1) & (data[first] == ZERO):
        return DIGITS, nan
    if at < end:
        code, size = _classify_fraction(data, at, end, whole, value)
        return code, sign * size
    if value <= EXACT_FLOAT:
        return INTEGER, sign * value
    over = whole == 19 and value + (1 if data[end - 1] - ZERO > 7 + negative else 0) > INT64_HEAD
    return DIGITS if over else LONG, nan


def classify(
    data: Buffer, spans: Buffer, slots: Buffer, codes: Buffer, values: Buffer, counts: Buffer
) -> None:
    """Fill in, for each of `slots`, the class of its cell in every row and the count of each class.

    `values` gets the short numbers and the truth values, which come at little cost, and otherwise NaN.
    """
    for row in range(spans.shape[0]):
        for index in range(len(slots)):
            start, end = int(spans[row, slots[index], 0]), int(spans[row, slots[index], 1])
            code, values[index, row] = _classify_cell(data, start, end) if end > start else (EMPTY, nan)
            codes[index, row] = code
            counts[index, code] += 1
