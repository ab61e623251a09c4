"""The record splitter: kernels that find rows, and the cells in them. See jit.py for how they run."""

from retention_agent.formats.text.jit import Buffer, seek

TAB, LF, CR, SPACE, QUOTE, COMMA, COLON, BACKSLASH = b'\t\n\r ",:\\'
OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT = b"[]{}"

# A cell's tag is a sum of these. An absent cell has none.
PRESENT, FILLED, QUOTED, ESCAPED, NESTED, BROKEN = 1, 2, 4, 8, 16, 32

# Why a kernel stopped.
DONE, TOO_WIDE, MALFORMED, REPEATED_KEY = range(4)


def _is_pad(byte: int) -> bool:
    return (byte == SPACE) | (byte == TAB)


def _ends_field(byte: int, delimiter: int) -> bool:
    return (byte == delimiter) | (byte == LF) | (byte == CR)


def _field(data: Buffer, at: int, stop: int, delimiter: int) -> tuple[int, int, int, int]:
    """The field at `at`: where its value starts and ends, where the field ends, and its tag."""
    while at < stop and _is_pad(data[at]) and data[at] != delimiter:
        at += 1
    start, tag = at, PRESENT
    if at < stop and data[at] == QUOTE:
        start = at = at + 1
        tag |= QUOTED
        while True:
            at = seek(data, at, stop, QUOTE, QUOTE, QUOTE)
            if at + 1 >= stop or data[at + 1] != QUOTE:
                break
            tag |= ESCAPED
            at += 2
        if at == stop:
            return start, at, at, tag | FILLED | BROKEN
        end = at
        at += 1
        while at < stop and not _ends_field(data[at], delimiter):
            if not _is_pad(data[at]):
                tag |= FILLED | BROKEN
            at += 1
        while start < end and _is_pad(data[start]):
            start += 1
    else:
        end = at = seek(data, at, stop, delimiter, LF, CR)
    while end > start and _is_pad(data[end - 1]):
        end -= 1
    return start, end, at, tag | (FILLED if end > start else 0)


def _next_line(data: Buffer, at: int, stop: int, final: bool) -> int:
    """What follows the line end at `at`, or -1 if more data could still belong to the line."""
    if not final and (at == stop or (at + 1 == stop and data[at] == CR)):
        return -1
    if at == stop:
        return stop
    return at + (2 if data[at] == CR and at + 1 < stop and data[at + 1] == LF else 1)


def plain_rows(data: Buffer, final: bool, delimiter: int, firsts: Buffer, ends: Buffer) -> tuple[int, int]:
    """`quoted_rows` for text without quotes: a row is a line with more than padding and delimiters.

    Measured gain: a run on such a CSV file is 1.5 times as fast.
    """
    count = at = 0
    stop = len(data)
    while at < stop:
        first, end = at, seek(data, at, stop, LF, CR, CR)
        while at < end and (_is_pad(data[at]) or data[at] == delimiter):
            at += 1
        filled, at = at < end, _next_line(data, end, stop, final)
        if at < 0:
            break
        if filled:
            firsts[count], ends[count] = first, at
            count += 1
    return count, -1


def quoted_rows(data: Buffer, final: bool, delimiter: int, firsts: Buffer, ends: Buffer) -> tuple[int, int]:
    """Fill in where each whole row starts and ends. Returns their count, and the first broken one or -1."""
    count = at = 0
    stop, broken = len(data), -1
    while at < stop:
        first = at
        fields = quoted = tags = 0
        while True:
            _, _, at, tag = _field(data, at, stop, delimiter)
            fields += 1
            quoted += 1 if tag & QUOTED else 0
            tags |= tag
            if at == stop or data[at] != delimiter:
                break
            at += 1
        at = _next_line(data, at, stop, final)
        if at < 0:
            break
        # `""` and `"",,` are rows of NULLs. `,,` and `"","",""` are how spreadsheets save an empty line.
        if tags & FILLED or (quoted > 0 and (fields == 1 or quoted < fields)):
            if tags & BROKEN and broken < 0:
                broken = count
            firsts[count], ends[count] = first, at
            count += 1
    return count, broken


def delimited_cells(
    data: Buffer, firsts: Buffer, ends: Buffer, delimiter: int, outer: bool, spans: Buffer, tags: Buffer
) -> None:
    """Fill in as many fields of each row as `tags` has room for. `outer` spans hold quotes and padding."""
    for row in range(len(firsts)):
        at, stop = int(firsts[row]), int(ends[row])
        for slot in range(tags.shape[1]):
            start, end, after, tag = _field(data, at, stop, delimiter)
            spans[row, slot, 0] = at if outer else start
            spans[row, slot, 1] = after if outer else end
            tags[row, slot] = tag
            if after == stop or data[after] != delimiter:
                break
            at = after + 1


def _skip_space(data: Buffer, at: int, stop: int) -> int:
    while at < stop and data[at] <= SPACE and (_is_pad(data[at]) or _ends_field(data[at], SPACE)):
        at += 1
    return at


def _string(data: Buffer, at: int, stop: int) -> tuple[int, int]:
    """Where the closing quote is, at or past `stop` if there is none, and the string's tag."""
    tag = PRESENT | QUOTED
    at = seek(data, at, stop, QUOTE, BACKSLASH, BACKSLASH)
    while at < stop and data[at] != QUOTE:
        tag |= ESCAPED
        at = seek(data, at + 2, stop, QUOTE, BACKSLASH, BACKSLASH)
    return at, tag


def _value(data: Buffer, at: int, stop: int) -> tuple[int, int]:
    """Where the JSON value ends, at or past `stop` if it doesn't, and its tag."""
    if data[at] == QUOTE:
        at, tag = _string(data, at + 1, stop)
        return at + 1, tag
    if data[at] != OPEN_OBJECT and data[at] != OPEN_LIST:
        return seek(data, at, stop, COMMA, CLOSE_OBJECT, SPACE, SPACE), PRESENT
    depth = 0
    while at < stop:
        byte = data[at]
        if byte == QUOTE:
            at, _ = _string(data, at + 1, stop)
        depth += int((byte == OPEN_OBJECT) | (byte == OPEN_LIST))
        depth -= int((byte == CLOSE_OBJECT) | (byte == CLOSE_LIST))
        at += 1
        if depth == 0:
            break
    return at, PRESENT | NESTED


def _is_key(data: Buffer, at: int, stop: int, key: int, size: int) -> bool:
    if at + size > stop:
        return False
    same = 0
    while same < size and data[at + same] == data[key + same]:
        same += 1
    return same == size


def _slot(data: Buffer, at: int, stop: int, keys: Buffer, known: int, guess: int) -> int:
    """The slot of the known key at `at`, or `known`. Keys mostly keep their order, so `guess` goes first."""
    for step in range(known):
        slot = guess + step if guess + step < known else guess + step - known
        if _is_key(data, at, stop, keys[slot, 0], keys[slot, 1]):
            return slot
    return known


def object_cells(
    data: Buffer, firsts: Buffer, ends: Buffer, keys: Buffer, outer: bool, spans: Buffer, tags: Buffer
) -> tuple[int, int]:
    """Give each key a slot, noting its start and size in `keys`. `outer` spans hold the key as well.

    Returns DONE and the number of keys, or what stopped it and in which row.
    """
    known = 0
    for row in range(len(firsts)):
        stop = int(ends[row])
        at = _skip_space(data, int(firsts[row]), stop)
        if at == stop or data[at] != OPEN_OBJECT:
            return MALFORMED, row
        at, slot = _skip_space(data, at + 1, stop), -1
        more = at < stop and data[at] != CLOSE_OBJECT
        while more:
            key, slot = at, _slot(data, at, stop, keys, known, slot + 1)
            if slot == known:
                if at >= stop or data[at] != QUOTE:
                    return MALFORMED, row
                if known == tags.shape[1]:
                    return TOO_WIDE, row
                keys[slot, 0], keys[slot, 1] = at, _string(data, at + 1, stop)[0] + 1 - at
                known += 1
            at = _skip_space(data, at + keys[slot, 1], stop)
            start = _skip_space(data, at + 1, stop)
            if start >= stop or data[at] != COLON:
                return MALFORMED, row
            end, tag = _value(data, start, stop)
            at = _skip_space(data, end, stop)
            if at >= stop or end == start:
                return MALFORMED, row
            if tags[row, slot]:
                return REPEATED_KEY, row
            quote = 1 if tag & QUOTED and not outer else 0
            spans[row, slot, 0] = key if outer else start + quote
            spans[row, slot, 1] = end - quote
            tags[row, slot] = tag | FILLED
            more = data[at] == COMMA
            if more:
                at = _skip_space(data, at + 1, stop)
        if at >= stop or data[at] != CLOSE_OBJECT or _skip_space(data, at + 1, stop) < stop:
            return MALFORMED, row
    return DONE, known
