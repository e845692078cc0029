"""Splitting lines of `label [qid:n] [field:]index:value ...`."""

from rowview.compute.kernels import Array, body, kernel
from rowview.schema.arrow_types import MAX_SLOTS
from rowview.views.formats.text_kernel import at, is_space, read_digits, span

COLON = ord(":")
_Q, _I, _D = b"qid"


@body
def _token_end(data: Array, i: int, end: int) -> int:
    while i < end and not is_space(at(data, i)):
        i += 1
    return i


@body
def _next_token(data: Array, i: int, end: int) -> int:
    while i < end and is_space(at(data, i)):
        i += 1
    return i


@body
def _is_query(data: Array, i: int, end: int) -> bool:
    if i + 4 >= end or at(data, i) != _Q:
        return False
    return (at(data, i + 1) == _I) & (at(data, i + 2) == _D) & (at(data, i + 3) == COLON)


@body
def _read_index(data: Array, start: int, end: int) -> tuple[int, int]:
    """Where `index:` ends, and the index. It is -1 if it is malformed, too large or last."""
    i, index = read_digits(data, start, min(end, start + 18), 0)
    if i == start or index >= MAX_SLOTS or i + 1 >= end or at(data, i) != COLON:
        return i, -1
    return i + 1, index


@kernel
def find_items(
    data: Array,
    lines: Array,
    has_fields: bool,
    labels: Array,
    queries: Array,
    offsets: Array,
    fields: Array,
    indices: Array,
    values: Array,
) -> tuple[int, int]:
    """Split each line, and return (row, byte) of the first malformed item, or (-1, 0).

    Row i's items are `offsets[i] : offsets[i + 1]`. `lines`, `labels`, `queries` and `values` hold
    (start, end) pairs that index `data`. A row with no query gets an empty pair.
    """
    count = offsets[0] = 0
    for row in range(len(lines)):
        start, end = span(lines, row)
        stop = _token_end(data, start, end)
        labels[row, 0], labels[row, 1] = start, stop
        start = _next_token(data, stop, end)
        queries[row, 0] = queries[row, 1] = 0
        if _is_query(data, start, end):
            stop = _token_end(data, start, end)
            queries[row, 0], queries[row, 1] = start + 4, stop
            start = _next_token(data, stop, end)
        while start < end:
            i, field = _read_index(data, start, end) if has_fields else (start, 0)
            i, index = _read_index(data, i, end)
            stop = _token_end(data, i, end)
            if field < 0 or index < 0 or stop == i:
                return row, start
            if has_fields:
                fields[count] = field
            indices[count], values[count, 0], values[count, 1] = index, i, stop
            count += 1
            start = _next_token(data, stop, end)
        offsets[row + 1] = count
    return -1, 0


@kernel
def group_by_field(offsets: Array, ranks: Array, starts: Array, order: Array) -> None:
    """Sort items by the rank of their field, keeping their order. Rank -1 is left out.

    Afterwards the items of field f in row i are `order[starts[f, i] : starts[f, i + 1]]`. `starts`
    is (fields, rows + 1), and comes in as zeros.
    """
    rows = len(offsets) - 1
    for row in range(rows):
        for item in range(offsets[row], offsets[row + 1]):
            if ranks[item] >= 0:
                starts[ranks[item], row + 1] += 1
    total = 0
    for field in range(len(starts)):
        starts[field, 0] = total
        for row in range(rows):
            starts[field, row + 1], total = total, total + starts[field, row + 1]
    for row in range(rows):
        for item in range(offsets[row], offsets[row + 1]):
            if ranks[item] >= 0:
                order[starts[ranks[item], row + 1]] = item
                starts[ranks[item], row + 1] += 1
