"""Permuting the rows of a window.

Taking rows at random from all of a window would miss the processor's cache on every value. So rows
move twice, each time within a few megabytes: as they arrive they are sorted into buckets, by where
they are bound; and as each bucket is wanted it is put in order. The window is held only once.
"""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowview.compute.kernels import Array
from rowview.compute.threads import ordered_map
from rowview.errors import DataError
from rowview.schema import Batch, Schema
from rowview.schema.buffers import offsets_of
from rowview.views.plan import BATCH_BYTES, PARTITION_BYTES, runs
from rowview.views.store import packed, unpacked

_MOST_BUCKETS = 256


@dataclass(frozen=True)
class _Sorted:
    """Rows of which those in bucket b are `bounds[b] : bounds[b + 1]`."""

    rows: pa.RecordBatch
    places: Array
    bounds: list[int]


def mixed(
    batches: Iterable[Batch], schema: Schema, places: Array, max_rows: int
) -> Generator[Batch, None, None]:
    """The batches' rows, with row i moved to `places[i]`, which is a permutation."""
    groups = _grouped(batches, places)
    leading = next(groups)
    width = sum(rows.nbytes for rows in leading[0]) // len(leading[1])
    span = max(PARTITION_BYTES // width, len(places) // _MOST_BUCKETS) + 1
    parts = list(ordered_map(partial(_sorted, span), chain([leading], groups)))
    del leading
    buckets = range(-(-len(places) // span))
    with closing(ordered_map(partial(_bucket, parts, span), buckets)) as found:
        for rows in found:
            for run in runs(len(rows), min(max_rows, 2 * BATCH_BYTES // width + 1)):
                yield unpacked(rows[run.start : run.stop], schema)


def _grouped(
    batches: Iterable[Batch], places: Array
) -> Iterator[tuple[list[pa.RecordBatch], Array]]:
    """Neighbouring batches that are worth sorting together, with the places of their rows."""
    group, size, start, stop = [], 0, 0, 0
    for batch in batches:
        group.append(packed(batch))
        size, stop = size + group[-1].nbytes, stop + len(batch)
        if stop > len(places):
            break
        if size >= PARTITION_BYTES or stop == len(places):
            yield group, places[start:stop]
            group, size, start = [], 0, stop
    if stop != len(places):
        raise DataError("The rows have changed since they were counted. Make the view again.")


def _sorted(span: int, group: tuple[list[pa.RecordBatch], Array]) -> _Sorted:
    pieces, places = group
    buckets = (places // span).astype(np.uint8)
    order = buckets.argsort(kind="stable")
    bounds = offsets_of(np.bincount(buckets, minlength=_MOST_BUCKETS)).tolist()
    return _Sorted(_take(pieces, order), places[order], bounds)


def _bucket(parts: list[_Sorted], span: int, bucket: int) -> pa.RecordBatch:
    cuts = [(part, slice(*part.bounds[bucket : bucket + 2])) for part in parts]
    places = np.concatenate([part.places[cut] for part, cut in cuts])
    order = np.empty(len(places), np.int32)
    order[places - bucket * span] = np.arange(len(places), dtype=np.int32)
    return _take([part.rows[cut] for part, cut in cuts], order)


def _take(pieces: list[pa.RecordBatch], order: Array) -> pa.RecordBatch:
    whole = pa.concat_batches(pieces) if len(pieces) > 1 else pieces[0]
    return pc.take(whole, order, boundscheck=False)
