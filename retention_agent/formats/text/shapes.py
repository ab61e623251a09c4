"""A kernel that says what each cell looks like. See jit.py for how it runs."""

from retention_agent.formats.text.jit import Buffer

EMPTY, MISSING, BOOLEAN, INTEGER, LONG, DECIMAL, THREE_PLACES, DIGITS, WORDS, DATE, TIME, ZONED = range(12)
"""LONG fits int64 but not float64. THREE_PLACES is like 1.234, which may be a thousand and more.
DIGITS is anything else with a digit in it: dates.py and numerals.py take a closer look."""
SHAPES = 12

PLUS, MINUS, POINT, ZERO, NINE, LETTER_E = b"+-.09e"
LOWER_CASE = 32
LONGEST_WORD = 9
INT64_HEAD = (2**63 - 1) // 10
EXACT_FLOAT = 2**53

MISSING_WORDS = ("na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "\\n", "-", "?", ".")
WORD_SHAPES = (
    dict.fromkeys(MISSING_WORDS, MISSING)
    | dict.fromkeys(("true", "false"), BOOLEAN)
    | dict.fromkeys(("inf", "-inf", "infinity", "-infinity"), DECIMAL)
)
# Nine ASCII letters of seven bits each fit one integer.
CODES = tuple(sum((ord(c) | LOWER_CASE) << 7 * i for i, c in enumerate(word)) for word in WORD_SHAPES)
CODE_SHAPES = tuple(WORD_SHAPES.values())


def _is_digit(byte: int) -> bool:
    return (byte >= ZERO) & (byte <= NINE)


def _other(data: Buffer, start: int, end: int) -> int:
    code, short = 0, end - start <= LONGEST_WORD
    for at in range(start, end):
        byte = data[at]
        if _is_digit(byte):
            return DIGITS
        short = short and 32 < byte < 127
        if short:
            code |= (byte | LOWER_CASE) << 7 * (at - start)
    if short:
        for word in range(len(CODES)):
            if code == CODES[word]:
                return CODE_SHAPES[word]
    return WORDS


def _exponent(data: Buffer, at: int, end: int) -> int:
    limit = 323 if at < end and data[at] == MINUS else 308
    if at < end and (data[at] == MINUS or data[at] == PLUS):
        at += 1
    power, first = 0, at
    while at < end and _is_digit(data[at]) and power <= limit:
        power = power * 10 + data[at] - ZERO
        at += 1
    return DECIMAL if first < at == end and power <= limit else DIGITS


def _shape(data: Buffer, start: int, end: int) -> int:
    """A number counts only if int64 or float64 holds all that was written, so 007 does not."""
    negative = 1 if data[start] == MINUS else 0
    at = first = start + negative
    value = 0
    while at < end and _is_digit(data[at]):
        if at - first < 18:
            value = value * 10 + data[at] - ZERO
        at += 1
    whole = at - first
    if whole > 19 or (whole > 1 and data[first] == ZERO):
        return DIGITS
    if at == end and whole > 0:
        if whole == 19 and value + (1 if data[end - 1] - ZERO > 7 + negative else 0) > INT64_HEAD:
            return DIGITS
        return INTEGER if value <= EXACT_FLOAT else LONG
    places, significant = 0, whole if value else 0
    if at < end and data[at] == POINT:
        at += 1
        seen = significant
        while at < end and _is_digit(data[at]):
            if data[at] != ZERO:
                significant = seen = seen + 1
            elif seen:
                seen += 1
            places += 1
            at += 1
    if whole + places == 0:
        return _other(data, start, end)
    if at < end:
        return _exponent(data, at + 1, end) if data[at] | LOWER_CASE == LETTER_E else DIGITS
    if significant > 17 or value > (EXACT_FLOAT if value & 1 else 2 * EXACT_FLOAT):
        return DIGITS
    return THREE_PLACES if places == 3 and 0 < value < 1000 else DECIMAL


def classify(data: Buffer, spans: Buffer, slots: Buffer, shapes: Buffer, counts: Buffer) -> None:
    """For each of `slots`, the shape of its cell in every row, and how many there are of each shape."""
    for row in range(spans.shape[0]):
        for index in range(len(slots)):
            start, end = int(spans[row, slots[index], 0]), int(spans[row, slots[index], 1])
            shape = _shape(data, start, end) if end > start else EMPTY
            shapes[index, row] = shape
            counts[index, shape] += 1
