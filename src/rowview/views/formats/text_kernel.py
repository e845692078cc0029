"""Finding lines, fields and numbers in bytes.

`bounds` is always an int32 array of (start, end) pairs that index `data`. Indices into `data` are
made unsigned, which spares every load Numba's test for a negative index.
"""

import numpy as np

from rowview.compute.kernels import Array, body, kernel

TAB, LF, CR, SPACE, PLUS, MINUS, ZERO = b"\t\n\r +-0"

FINISHED, OPEN_QUOTE, TEXT_AFTER_QUOTE = range(3)
"""Why `find_fields` stopped."""

EMPTY, INTEGER, REAL, LONG_REAL, OTHER = range(5)
"""What `read_number` found. A long real is well formed, but needs a library to round it right."""

_RUN = 32  # bytes that are tested together, in a loop that the compiler vectorizes
_POWERS = 10.0 ** np.arange(23)  # all exact in float64


@body
def at(data: Array, i: int) -> int:
    return data[np.uint64(i)]


@body
def span(bounds: Array, row: int) -> tuple[int, int]:
    return bounds[row, 0] + 0, bounds[row, 1] + 0  # adding widens them to 64 bits


@body
def is_space(byte: int) -> bool:
    return (byte == SPACE) | (byte == TAB)


@body
def _count(data: Array, i: int, byte: int) -> int:
    """How often a byte occurs in the run that starts at `i`."""
    count, wanted = np.uint8(0), np.uint8(byte)
    for k in range(_RUN):
        count = np.uint8(count + (at(data, i + k) == wanted))
    return int(count)


@body
def _past_line_end(data: Array, i: int) -> int:
    """Where the next line starts, given a line end at `i`. It is -1 if that is not known yet."""
    if i >= len(data) or (at(data, i) == CR and i + 1 == len(data)):
        return -1
    return i + 2 if at(data, i) == CR and at(data, i + 1) == LF else i + 1


@kernel
def find_lines(
    data: Array, comment: int, line: int, bounds: Array, lines: Array
) -> tuple[int, int, int]:
    """Note each whole line that is not blank. Returns (lines found, bytes used, next line)."""
    rows = used = 0
    while True:
        start = end = used
        while end + _RUN <= len(data) and not _count(data, end, LF) | _count(data, end, CR):
            end += _RUN
        while end < len(data) and at(data, end) != LF and at(data, end) != CR:
            end += 1
        after = _past_line_end(data, end)
        if after < 0:
            return rows, used, line
        if comment >= 0:
            stop, end = end, start
            while end + _RUN <= stop and not _count(data, end, comment):
                end += _RUN
            while end < stop and at(data, end) != comment:
                end += 1
        while start < end and is_space(at(data, start)):
            start += 1
        while start < end and is_space(at(data, end - 1)):
            end -= 1
        if start < end:
            bounds[rows, 0], bounds[rows, 1], lines[rows] = start, end, line
            rows += 1
        used, line = after, line + 1


@body
def _ends_field(byte: int, delimiter: int) -> bool:
    return (byte == delimiter) | (byte == LF) | (byte == CR)


@body
def _past_spaces(data: Array, i: int, delimiter: int) -> int:
    while i < len(data) and at(data, i) == SPACE and delimiter != SPACE:
        i += 1
    return i


@body
def _past_quoted(data: Array, i: int, quote: int) -> tuple[int, int]:
    """Where the field that opens at `i` ends (-1 if it does not), and the line ends inside it."""
    lines = 0
    i += 1
    while i + 1 < len(data):
        if i + _RUN < len(data) and not _count(data, i, quote) | _count(data, i, CR):
            i, lines = i + _RUN, lines + _count(data, i, LF)
            continue
        stop = min(i + _RUN, len(data) - 1)
        while i < stop:
            byte = at(data, i)
            if byte == quote:
                if at(data, i + 1) != quote:
                    return i + 1, lines
                i += 1
            elif byte <= CR:
                lines += byte == LF or (byte == CR and at(data, i + 1) != LF)
            i += 1
    return -1, lines


@kernel
def find_fields(
    data: Array,
    delimiter: int,
    quote: int,
    trim: bool,
    keep_blank: bool,
    line: int,
    bounds: Array,
    widths: Array,
    lines: Array,
) -> tuple[int, int, int, int, int]:
    """Split whole CSV records into fields, strictly. A quoted field's bounds include its quotes.

    Record i has `widths[i]` fields and starts on line `lines[i]`. Returns (records, bytes used,
    next line, why it stopped, the line of the field at which it stopped).
    """
    rows = fields = used = 0
    while True:
        i, width, inner = used, 0, 0
        while True:
            start = i = _past_spaces(data, i, delimiter) if trim else i
            if i < len(data) and at(data, i) == quote:
                end, within = _past_quoted(data, i, quote)
                if end < 0:
                    return rows, used, line, OPEN_QUOTE, line + inner
                i = _past_spaces(data, end, delimiter)
                if i < len(data) and not _ends_field(at(data, i), delimiter):
                    return rows, used, line, TEXT_AFTER_QUOTE, line + inner
                inner += within
            else:
                while i < len(data) and not _ends_field(at(data, i), delimiter):
                    i += 1
                end = i
                while trim and end > start and at(data, end - 1) == SPACE:
                    end -= 1
            field = np.uint64(fields + width)
            bounds[field, 0], bounds[field, 1] = start, end
            width += 1
            if i == len(data) or at(data, i) != delimiter:
                break
            i += 1
        after = _past_line_end(data, i)
        if after < 0:
            return rows, used, line, FINISHED, line
        while used < i and (at(data, used) == delimiter or is_space(at(data, used))):
            used += 1
        if used < i or keep_blank:
            widths[rows], lines[rows] = width, line
            rows, fields = rows + 1, fields + width
        used, line = after, line + inner + 1


@kernel
def copy_fields(data: Array, bounds: Array, quote: int, offsets: Array, out: Array) -> None:
    """Lay fields end to end as Arrow text, without their quotes and with doubled quotes halved."""
    size = offsets[0] = 0
    for row in range(len(bounds)):
        i, end = span(bounds, row)
        is_quoted = i < end and at(data, i) == quote
        i, end = i + is_quoted, end - is_quoted
        while i < end:
            stop = end
            if is_quoted:  # up to and including the first quote of the next pair
                stop = i
                while stop + _RUN <= end and not _count(data, stop, quote):
                    stop += _RUN
                while stop < end and at(data, stop) != quote:
                    stop += 1
                stop = min(stop + 1, end)
            for k in range(stop - i):
                out[np.uint64(size + k)] = at(data, i + k)
            size, i = size + stop - i, stop + 1
        offsets[row + 1] = size


@body
def read_digits(data: Array, i: int, end: int, value: int) -> tuple[int, int]:
    """Append the digits at `i` to `value`, which may wrap around past 18 of them."""
    while i < end and ZERO <= at(data, i) <= ZERO + 9:
        value, i = value * 10 + (at(data, i) - ZERO), i + 1
    return i, value


@body
def read_number(data: Array, start: int, end: int, point: int) -> tuple[int, int, float]:
    """(kind, integer, float) for a plainly written number. Anything unusual is left as OTHER.

    A real is exact: digits below 2^53, times or over a power of ten up to 10^22, round only once.
    """
    if start == end:
        return EMPTY, 0, np.nan
    sign = -1 if at(data, start) == MINUS else 1
    start += sign < 0
    i, digits = read_digits(data, start, end, 0)
    count, exponent = i - start, 0
    if count == 0 or count > 18 or (count > 1 and at(data, start) == ZERO):
        return OTHER, 0, np.nan
    if i == end:
        return INTEGER, sign * digits, sign * float(digits) if digits <= 2**53 else np.nan
    if at(data, i) == point:
        stop, digits = read_digits(data, i + 1, end, digits)
        exponent, count, i = i + 1 - stop, count + stop - i - 1, stop
        if exponent == 0:
            return OTHER, 0, np.nan
    if i + 1 < end and at(data, i) | 32 == ord("e"):
        negative = at(data, i + 1) == MINUS
        first = i + 1 + (negative or at(data, i + 1) == PLUS)
        i, power = read_digits(data, first, min(end, first + 2), 0)
        if i == first:
            return OTHER, 0, np.nan
        exponent += -power if negative else power
    if i < end:
        return OTHER, 0, np.nan
    if count > 18 or digits >= 2**53 or abs(exponent) > 22:
        return LONG_REAL, 0, np.nan
    scale = _POWERS[abs(exponent)]
    return REAL, 0, sign * (digits / scale if exponent < 0 else digits * scale)


@kernel
def read_numbers(
    data: Array, bounds: Array, quote: int, point: int, kinds: Array, integers: Array, reals: Array
) -> None:
    """`read_number` of each field. An integer that a float might round has NaN for its real."""
    for row in range(len(bounds)):
        start, end = span(bounds, row)
        if start < end and at(data, start) == quote:
            start, end = start + 1, end - 1
        kinds[row], integers[row], reals[row] = read_number(data, start, end, point)
