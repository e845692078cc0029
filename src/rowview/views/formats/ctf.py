"""CNTK's text format: lines of `id |name values |name index:value ... |# comment`.

A row is a sequence: the neighbouring lines that share an id. In a file without ids it is one line.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowview.compute.kernels import Array
from rowview.compute.threads import ordered_map
from rowview.errors import DataError, ParameterError
from rowview.schema import Buffers, Dense, Sparse, Type, Vector
from rowview.schema.arrow_arrays import to_arrow
from rowview.schema.arrow_types import MAX_SLOTS, storage_type
from rowview.schema.buffers import offsets_of
from rowview.views.formats.cells import Cells
from rowview.views.formats.files import Files
from rowview.views.formats.text import error_at, first_failure, line_blocks
from rowview.views.plan import BATCH_BYTES, Plan
from rowview.views.source import Pending

T = TypeVar("T")

_ID = "sequence_id"
_FORMATS = ("dense", "sparse", "category")
_LINE = r"^(?P<id>\d{0,18})\s*\|(?P<groups>.*)$"
_GROUP = r"^(?P<name>\S+)\s*(?P<values>.*?)\s*$"
_PAIR = r"^(?P<index>\d{1,10}):(?P<value>.+)$"


@dataclass(frozen=True)
class _Stream:
    """`alias` is its name in the file. A `dim` that is `declared` was not taken from the file."""

    alias: str
    format: str | None = None
    dim: int | None = None
    declared: bool = False

    @property
    def type(self) -> Type:
        if self.format == "category":
            return pa.int32()
        return Vector(pa.float32(), (self.dim,), sparse=self.format == "sparse")


@dataclass(frozen=True)
class _Groups:
    """Each `|name values` of some lines, and the position of its line among those."""

    rows: Array
    names: pa.Array
    values: pa.Array

    @classmethod
    def of(cls, lines: pa.RecordBatch) -> "_Groups":
        groups = pc.split_pattern(lines["groups"], "|")
        wanted = pc.invert(pc.starts_with(groups.flatten(), "#"))
        rows = pc.list_parent_indices(groups).filter(wanted).to_numpy()
        names, values = _extract(groups.flatten().filter(wanted), _GROUP, "a name right after |")
        return cls(rows, names, values)

    def named(self, alias: str) -> tuple[Array, Array, pa.Array]:
        """The lines that have a stream, the offsets of each one's words, and the words."""
        chosen = pc.equal(self.names, alias)
        rows = self.rows[chosen.to_numpy(zero_copy_only=False)]
        if (np.diff(rows) == 0).any():
            raise ValueError(f"|{alias} appears twice.")
        values = self.values.filter(chosen)
        words = pc.ascii_split_whitespace(pc.if_else(pc.equal(values, ""), None, values))
        lengths = pc.list_value_length(words).fill_null(0).to_numpy()
        return rows, offsets_of(lengths), words.flatten()


class CtfFiles(Files):
    extensions = (".ctf",)

    def __init__(
        self,
        paths: Sequence[Path],
        *,
        streams: Mapping[str, Mapping[str, Any]] | None = None,
        skip_sequence_ids: bool = False,
        encoding: str = "utf-8",
    ) -> None:
        super().__init__(paths)
        self._encoding = encoding
        self._streams = {name: _declared(name, given) for name, given in (streams or {}).items()}
        with_ids = {self._starts_with_an_id(path): path for path in paths}
        if len(with_ids) > 1 and not skip_sequence_ids:
            raise DataError(f"{with_ids[True]} has sequence ids, and {with_ids[False]} has none.")
        self._has_ids = True in with_ids and not skip_sequence_ids
        if not streams or not all(each.format and each.dim for each in self._streams.values()):
            self._survey(everything=not streams)
        if self._has_ids and _ID in self._streams:
            raise ParameterError(f"{_ID!r} holds the ids. Rename that stream, with an alias.")

    def _starts_with_an_id(self, path: Path) -> bool:
        for lines in self.guarded(path, self._lines(path)):
            return bool(lines["id"][0].is_valid)
        raise DataError(f"{path} is empty.")

    def _survey(self, everything: bool) -> None:
        """Complete the streams from every line. Nothing is allocated by a sparse index."""
        found: dict[str, tuple[bool, int]] = {}
        aliases = None if everything else {stream.alias for stream in self._streams.values()}
        for path in self.paths:
            measure = partial(_located, path, partial(_measure, aliases))
            for sizes in ordered_map(measure, self.guarded(path, self._lines(path))):
                for alias, (sparse, dim) in sizes.items():
                    was_sparse, was = found.get(alias, (False, 0))
                    found[alias] = sparse or was_sparse, max(dim, was)
        for name, stream in (self._streams or {a: _Stream(a) for a in found}).items():
            if stream.alias not in found:
                raise DataError(f"There is no |{stream.alias} in {self}.")
            sparse, dim = found[stream.alias]
            format = stream.format or ("sparse" if sparse else "dense")
            self._streams[name] = replace(stream, format=format, dim=stream.dim or max(dim, 1))

    def file_schema(self, path: Path) -> pa.Schema:
        steps = {name: storage_type(stream.type) for name, stream in self._streams.items()}
        lists = {name: pa.large_list(step) for name, step in steps.items()}
        return pa.schema({_ID: pa.int64()} | lists if self._has_ids else steps)

    def read_file(self, path: Path, place: Any, columns: Sequence[str]) -> Iterator[Pending]:
        dense = sum(s.dim or 0 for s in self._streams.values() if s.format == "dense")
        room = BATCH_BYTES // (4 * dense + 1) + 1  # a short line may stand for a long vector
        for lines, starts in self._rows(path):
            cuts = np.flatnonzero(np.diff(starts[:-1] // room, prepend=-1)).tolist()
            for first, last in zip(cuts, [*cuts[1:], len(starts) - 1], strict=True):
                bounds = starts[first : last + 1]
                yield Pending(last - first, partial(self._decode, path, columns, lines, bounds))

    def _lines(self, path: Path) -> Iterator[pa.RecordBatch]:
        """The number, the id and the groups of each line that is more than a comment."""
        for block in line_blocks(path, self._encoding):
            lines = pa.record_batch(
                {"line": block.lines, "text": Cells(block.data, block.bounds).text()}
            )
            if len(lines := _located(path, _split_off_ids, lines)):
                yield lines

    def _rows(self, path: Path) -> Iterator[tuple[pa.RecordBatch, Array]]:
        """Lines that make whole rows, with the offsets of those rows."""
        unfinished: list[pa.RecordBatch] = []
        for lines in self._lines(path):
            if not self._has_ids:
                yield lines, np.arange(len(lines) + 1)
                continue
            lines = pa.concat_batches([*unfinished, lines])
            ids = pc.fill_null_forward(lines["id"]).to_numpy()
            starts = np.flatnonzero(np.diff(ids, prepend=-1))
            if len(starts) > 1:
                yield lines, starts
            unfinished = [lines.slice(starts[-1])]
        yield from ((lines, np.array([0, len(lines)])) for lines in unfinished)

    def _decode(
        self, path: Path, columns: Sequence[str], lines: pa.RecordBatch, starts: Array, rows: slice
    ) -> dict[str, pa.Array]:
        starts = starts[rows.start : rows.stop + 1]
        lines, starts = lines[starts[0] : starts[-1]], starts - starts[0]
        streams = {name: self._streams[name] for name in columns if name in self._streams}
        arrays = {_ID: lines["id"].take(starts[:-1])}
        for name, (places, steps) in _located(path, partial(_parse, streams), lines).items():
            array = to_arrow(steps, streams[name].type)
            if self._has_ids:
                array = pa.LargeListArray.from_arrays(np.searchsorted(places, starts), array)
            elif len(places) < len(lines):
                array = array.take(pc.index_in(np.arange(len(lines)), pa.array(places)))
            arrays[name] = array
        return {name: arrays[name] for name in columns}

    @classmethod
    def write(cls, plan: Plan, file: IO[bytes]) -> None:
        raise ParameterError("CNTK's text format can be read, but not written. Write Parquet.")


def _declared(name: str, given: Any) -> _Stream:
    if isinstance(given, Mapping) and set(given) <= {"alias", "format", "dim"}:
        dim, format = given.get("dim"), given.get("format")
        is_size = dim is None or (isinstance(dim, Integral) and 0 < int(dim) <= MAX_SLOTS)
        if is_size and format in (None, *_FORMATS):
            return _Stream(str(given.get("alias", name)), format, dim, declared=dim is not None)
    raise ParameterError(
        f"The stream {name!r} takes a dict with any of a positive dim, an alias, and a format "
        f"from {_FORMATS}; not {given!r}."
    )


def _located(path: Path, function: Callable[[pa.RecordBatch], T], lines: pa.RecordBatch) -> T:
    """`function` of some lines. If it raises a ValueError, the error names the first bad one."""
    try:
        return function(lines)
    except ValueError:
        row = first_failure(len(lines), lambda rows: function(lines[rows]))
    try:
        return function(lines[: row + 1])
    except ValueError as error:
        raise error_at(path, lines["line"][row].as_py(), str(error)) from None


def _extract(texts: pa.Array, pattern: str, expected: str) -> list[pa.Array]:
    parts = pc.extract_regex(texts, pattern)
    if parts.null_count:
        raise ValueError(
            f"expected {expected}, not {texts.filter(parts.is_null())[0].as_py()!r:.60}."
        )
    return parts.flatten()


def _split_off_ids(lines: pa.RecordBatch) -> pa.RecordBatch:
    ids, groups = _extract(lines["text"], _LINE, "an id or |name")
    ids = pc.if_else(pc.equal(ids, ""), None, ids).cast(pa.int64())
    is_comment = pc.match_substring_regex(lines["text"], r"^(\|#[^|]*)+$")
    split = pa.record_batch({"line": lines["line"], "id": ids, "groups": groups})
    return split.filter(pc.invert(is_comment))


def _measure(aliases: set[str] | None, lines: pa.RecordBatch) -> dict[str, tuple[bool, int]]:
    """Whether each stream is sparse, and the least dim that holds it."""
    groups, sizes = _Groups.of(lines), {}
    for alias in groups.names.unique().to_pylist():
        if aliases is None or alias in aliases:
            _, offsets, words = groups.named(alias)
            if len(pairs := words.filter(pc.match_substring(words, ":"))):
                sizes[alias] = True, int(_pairs(pairs, MAX_SLOTS)[0].max()) + 1
            else:
                sizes[alias] = False, int(np.diff(offsets).max())
    return sizes


def _parse(
    streams: Mapping[str, _Stream], lines: pa.RecordBatch
) -> dict[str, tuple[Array, Buffers]]:
    """For each stream, the lines that have it, and its value on those."""
    groups, parsed = _Groups.of(lines), {}
    for name, stream in streams.items():
        rows, offsets, words = groups.named(stream.alias)
        try:
            parsed[name] = rows, _steps(stream, offsets, words)
        except ValueError as error:
            raise ValueError(f"in |{stream.alias}, {error}") from None
    return parsed


def _steps(stream: _Stream, offsets: Array, words: pa.Array) -> Buffers:
    dim, lengths = stream.dim or 0, np.diff(offsets)
    rows = np.repeat(np.arange(len(lengths)), lengths)
    may_be_pairs = stream.format == "category" and pc.any(pc.match_substring(words, ":")).as_py()
    if stream.format == "sparse" or may_be_pairs:
        indices, values = _pairs(words, dim)
    else:
        indices, values = np.arange(len(words)) - offsets[rows], _numbers(words)
        if (wrong := lengths[lengths > dim if stream.declared else lengths != dim]).size:
            fix = "" if stream.declared else " To pad with zeros, declare its dim in streams=."
            raise ValueError(f"expected {dim} values, not {wrong[0]}.{fix}")
    if stream.format == "sparse":
        return Sparse(offsets, indices, values, dim)
    if stream.format == "category":
        hot = values != 0
        if not (np.array_equal(rows[hot], np.arange(len(lengths))) and (values[hot] == 1).all()):
            raise ValueError("a category has exactly one value that is not 0, and that is 1.")
        return Dense(indices[hot].astype(np.int32))
    if (lengths < dim).any():
        warnings.warn(
            f"|{stream.alias} has fewer than {dim} values, and is padded with 0.", stacklevel=1
        )
    matrix = np.zeros((len(lengths), dim), np.float32)
    matrix[rows, indices] = values
    return Dense(matrix)


def _pairs(words: pa.Array, dim: int) -> tuple[Array, Array]:
    indices, values = _extract(words, _PAIR, "index:value")
    indices = indices.cast(pa.int64()).to_numpy()
    if indices.max(initial=0) >= dim:
        raise ValueError(f"the index {indices.max()} is not below {dim:,}.")
    return indices.astype(np.int32), _numbers(values)


def _numbers(words: pa.Array) -> Array:
    try:
        numbers = words.cast(pa.float32()).to_numpy()
    except pa.ArrowInvalid:
        row = first_failure(len(words), lambda rows: words[rows].cast(pa.float32()))
    else:
        if (finite := np.isfinite(numbers)).all():
            return numbers
        row = int(finite.argmin())
    raise ValueError(f"{words[row].as_py()!r:.60} is not a number that a float32 holds.")
