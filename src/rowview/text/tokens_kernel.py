"""The rules that normalize UTF-8 text and cut it into tokens.

A piece of text is a *span*: `data[spans[i, 0] : spans[i, 1]]`, with `spans` (n, 2) uint32. The
tables are those of `characters.Alphabet`. Positions are unsigned because Numba tests every signed
index for a negative value.
"""

from typing import Any

import numpy as np
from numpy import uint64 as u64

from rowview.compute.kernels import Array, body, kernel
from rowview.text.characters import CLASS_SHIFT, CODES, DROPPED, JOINS, OPEN, SIMPLE, SPACE

ONE = u64(1)
UNUSUAL = 2**32 - 1
"""The end of a span whose text the tables cannot normalize."""


@body
def char_size(lead: Any) -> Any:
    """The bytes in a character that starts with this one."""
    return u64(1 + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0))


@body
def decode(data: Array, at: Any, stop: Any) -> tuple[Any, Any]:
    """The code point beyond ASCII at `at`, and where it ends. One cut short is `DROPPED`."""
    lead = np.int64(data[at])
    if lead < 0xC0 or at + char_size(lead) > stop:
        return u64(DROPPED), at + ONE
    code = (lead << 6) | (data[at + ONE] & 63)
    if lead < 0xE0:
        return u64(code & 0x7FF), at + u64(2)
    code = (code << 6) | (data[at + u64(2)] & 63)
    if lead < 0xF0:
        return u64(code & 0xFFFF), at + u64(3)
    return u64(((code << 6) | (data[at + u64(3)] & 63)) & (CODES - 1)), at + u64(4)


@body
def encode(code: int, out: Array, at: Any) -> Any:
    """Write a code point at `at`, and return where it ends."""
    if code < 0x80:
        out[at] = code
        return at + ONE
    if code < 0x800:
        out[at] = 0xC0 | code >> 6
    else:
        if code < 0x10000:
            out[at] = 0xE0 | code >> 12
        else:
            out[at] = 0xF0 | code >> 18
            at += ONE
            out[at] = 0x80 | (code >> 12) & 63
        at += ONE
        out[at] = 0x80 | (code >> 6) & 63
    out[at + ONE] = 0x80 | code & 63
    return at + u64(2)


@body
def fold_ascii(data: Array, start: Any, stop: Any, folds: Array, out: Array) -> bool:
    """Normalize as if all were ASCII, in a loop that vectorizes, and say whether it was."""
    shift = np.uint8(folds[65] - 65)
    seen = np.uint8(0)
    for i in range(start, stop):
        byte = data[i]
        seen = np.uint8(seen | byte)
        out[i] = np.uint8(byte + shift) if np.uint8(byte - 65) < 26 else byte
    return bool(seen < 0x80)


@body
def fold_row(data: Array, start: Any, stop: Any, folds: Array, out: Array) -> Any:
    """Write a row's normal form to `out[start:]`, and return its end or `UNUSUAL`."""
    at, end, before = start, start, 0
    while at < stop:
        if data[at] < 0x80:
            out[end] = folds[data[at]]
            at, end, before = at + ONE, end + ONE, OPEN
            continue
        code, after = decode(data, at, stop)
        fold: Any = np.int64(folds[code])
        rank = (fold >> CLASS_SHIFT) & 255
        out_of_order = (rank > 0) & (rank < (before >> CLASS_SHIFT) & 255)
        composes = (fold & JOINS != 0) & (before & OPEN != 0)
        if (fold & SIMPLE == 0) | out_of_order | composes:
            return u64(UNUSUAL)
        if fold & DROPPED != DROPPED:
            end, before = encode(fold & DROPPED, out, end), fold
        at = after
    return end


@kernel
def fold_rows(offsets: Array, data: Array, folds: Array, out: Array, spans: Array) -> int:
    """Normalize each row in its own place in `out`. Returns the number of unusual rows."""
    unusual, ascii_until = 0, u64(0)
    for row in range(len(spans)):
        start, end = u64(offsets[row]), u64(offsets[row + 1])
        if end > ascii_until:
            # A row may be too short for vectors, so look ahead, unless the last was not ASCII.
            ahead = max(end, min(start + u64(512), u64(len(data)))) if ascii_until >= start else end
            if fold_ascii(data, start, ahead, folds, out):
                ascii_until = ahead
            else:
                end = fold_row(data, start, end, folds, out)
        spans[row, 0], spans[row, 1] = start, end
        unusual += end == UNUSUAL
    return unusual


@body
def cut_words(
    data: Array, at: Any, stop: Any, kinds: Array, joined: int, alone: int, edges: Array, n: Any
) -> Any:
    """Append to `edges[:n]` the ends of runs of kind `joined` and of characters of kind `alone`."""
    inside = u64(0)
    while at < stop:
        # An edge is always written and only sometimes kept: a branch would be mispredicted.
        edges[n] = at
        if data[at] < 0x80:
            kind, at = kinds[data[at]], at + ONE
        else:
            code, after = decode(data, at, stop)
            kind = kinds[code]
            if kind & alone:
                n += inside
                edges[n], edges[n + ONE] = at, after
                n, inside = n + u64(2), u64(0)
            at = after
        now = u64(kind & joined != 0)
        n, inside = n + (now ^ inside), now
    edges[n] = stop
    return n + inside


@body
def drop_single_characters(data: Array, edges: Array, first: Any, last: Any) -> Any:
    """Close up `edges[first:last]` over the tokens of one character, and return its new end."""
    n = first
    for i in range(first, last, u64(2)):
        start, stop = edges[u64(i)], edges[u64(i) + ONE]
        edges[n], edges[n + ONE] = start, stop
        n += u64(2 * (start + char_size(data[start]) < stop))
    return n


@kernel
def split_words(
    data: Array, rows: Array, kinds: Array, joined: int, alone: int, singles: bool,
    edges: Array, offsets: Array,
) -> None:  # fmt: skip
    """Fill `edges`, the flat spans of the words, and the `offsets` of each row's words."""
    n = u64(0)
    for row in range(len(rows)):
        last = cut_words(data, u64(rows[row, 0]), u64(rows[row, 1]), kinds, joined, alone, edges, n)
        n = last if singles else drop_single_characters(data, edges, n, last)
        offsets[row + 1] = n >> ONE


@body
def cut_characters(data: Array, at: Any, stop: Any, kinds: Array, edges: Array, n: Any) -> Any:
    """Append each character's ends to `edges[:n]`. Two or more blanks become one space."""
    was_blank = False
    while at < stop:
        code, after = (u64(data[at]), at + ONE) if data[at] < 0x80 else decode(data, at, stop)
        blank = kinds[code] & SPACE != 0
        if blank & was_blank:
            data[at], edges[n - u64(2)], edges[n - ONE] = 32, at, at + ONE
        else:
            edges[n], edges[n + ONE] = at, after
            n += u64(2)
        at, was_blank = after, blank
    return n


@kernel
def split_characters(data: Array, rows: Array, kinds: Array, edges: Array, offsets: Array) -> None:
    """Like `split_words`, for characters."""
    n = u64(0)
    for row in range(len(rows)):
        n = cut_characters(data, u64(rows[row, 0]), u64(rows[row, 1]), kinds, edges, n)
        offsets[row + 1] = n >> ONE
