"""The sparse text of LIBSVM (`label index:value ...`) and libffm (`label field:index:value ...`).

Neither states its size, so opening a file finds the largest index. That index is only a number in
the schema: nothing is allocated by it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np
import pyarrow as pa

from rowview.compute.kernels import Array, frozen
from rowview.compute.threads import ordered_map
from rowview.errors import DataError, ParameterError
from rowview.schema import Sparse, Vector
from rowview.schema.arrow_arrays import to_arrow
from rowview.schema.arrow_types import MAX_SLOTS, SparseType
from rowview.views.formats import libsvm_kernel, libsvm_writing
from rowview.views.formats.cells import Cells, Numbers
from rowview.views.formats.files import Files
from rowview.views.formats.inference import Hints, arrow_types
from rowview.views.formats.text import Block, first_failure, line_blocks, sample, succeeds
from rowview.views.plan import Plan
from rowview.views.source import Pending

_MAX_FIELDS = 10_000  # each is a column
_CELLS = 1 << 20  # fields times rows in a batch, as every field has an offset in every row
_INTEGERS = Numbers(pa.int64(), (), ".", asked=True, zero_fraction=True)
_REALS = Numbers(pa.float64(), (), ".", asked=True)


@dataclass(frozen=True)
class _Items:
    """A block's lines, split. Row i's items are `offsets[i] : offsets[i + 1]`."""

    block: Block
    labels: Cells
    queries: Cells
    offsets: Array
    fields: Array
    indices: Array
    values: Cells

    def error(self, item: int, message: str) -> DataError:
        return self.block.error(int(np.searchsorted(self.offsets, item, "right")) - 1, message)

    def refuse(self, flags: Array, message: str) -> None:
        """Raise at the first flagged item, whose `{field}` and `{index}` the message may name."""
        if flags.any():
            item = int(flags.argmax())
            field = self.fields[item] if len(self.fields) else 0
            raise self.error(item, message.format(field=field, index=self.indices[item]))

    def reals(self) -> Array:
        try:
            return _REALS(self.values).to_numpy()
        except ValueError:
            item = first_failure(len(self.values), lambda items: _REALS(self.values[items]))
        raise self.error(item, f"the value {self.values.shown(item)} is not a number.")


@dataclass(frozen=True)
class _Summary:
    last_indices: dict[int, int]  # by field
    has_queries: bool
    whole_labels: bool


class SvmFiles(Files):
    extensions: ClassVar[tuple[str, ...]] = (".svm", ".libsvm", ".svmlight")
    item_form = "index:value"

    def __init__(
        self,
        paths: Sequence[Path],
        *,
        n_features: int | None = None,
        zero_based: bool = True,
        types: Mapping[str, Any] | None = None,
        encoding: str = "utf-8",
    ) -> None:
        super().__init__(paths)
        self._base, self._encoding = int(not zero_based), encoding
        self._survey(_count("n_features", n_features, MAX_SLOTS), 1, types)

    def _survey(
        self, n_features: int | None, n_fields: int | None, types: Mapping[str, Any] | None
    ) -> None:
        """Settle the columns. With both sizes given, the first rows are enough."""
        files = (self.guarded(path, self._blocks(path)) for path in self.paths)
        blocks: Iterable[Block] = (block for file in files for block in file)
        if n_features and n_fields:
            blocks, _ = sample(files, len(self.paths))
        last, has_queries, whole_labels = dict.fromkeys(range(n_fields or 0), 0), False, True
        for summary in ordered_map(self._summarize, blocks):
            for field, index in summary.last_indices.items():
                if n_fields is None or field < n_fields:
                    last[field] = max(last.get(field, 0), index)
            has_queries |= summary.has_queries
            whole_labels &= summary.whole_labels
        self._sizes = {f: n_features or last[f] + 1 - self._base for f in sorted(last)}
        self._scalars = {"label": _INTEGERS if whole_labels else _REALS}
        asked = arrow_types(types)
        Hints(asked).check(["label", "qid"])
        if has_queries or "qid" in asked:
            self._scalars["qid"] = _INTEGERS
        for name, type in asked.items():
            if type not in (pa.int64(), pa.float64()):
                raise ParameterError(f"{name!r} can be read as int or float, not as {type}.")
            self._scalars[name] = _REALS if type == pa.float64() else _INTEGERS

    def _blocks(self, path: Path) -> Iterator[Block]:
        return line_blocks(path, self._encoding, comment="#")

    def _summarize(self, block: Block) -> _Summary:
        items = self._split(block)
        self._scalar(_REALS, "label", items.labels, block)
        has_queries = bool(items.queries.bounds.any())
        return _Summary(self._last_indices(items), has_queries, succeeds(_INTEGERS, items.labels))

    def _last_indices(self, items: _Items) -> dict[int, int]:
        return {0: int(items.indices.max(initial=0))}

    def _split(self, block: Block) -> _Items:
        has_fields, rows = self.item_form.startswith("field"), len(block)
        room = (block.bounds[-1, 1] - block.bounds[0, 0]) // 4 + 1
        labels, queries, values = (np.empty((n, 2), np.int32) for n in (rows, rows, room))
        fields, indices = np.empty(room * has_fields, np.int32), np.empty(room, np.int32)
        offsets = np.empty(rows + 1, np.int64)
        row, start = libsvm_kernel.find_items(
            block.data, block.bounds, has_fields, labels, queries, offsets, fields, indices, values
        )
        if row >= 0:
            item = block.data[start : block.bounds[row, 1]].tobytes().decode().split(" ")[0]
            rule = f"is not {self.item_form}, with an index from 0 to {MAX_SLOTS - 1:,}."
            raise block.error(row, f"{item!r:.80} {rule}")
        count, cells = offsets[-1], partial(Cells, block.data)
        found = offsets, fields[:count], indices[:count], cells(values[:count])
        items = _Items(block, cells(labels), cells(queries), *found)
        if self._base:
            items.refuse(items.indices == 0, "an index is 0. Leave out zero_based=False.")
        return items

    def _scalar(self, reading: Numbers, name: str, cells: Cells, block: Block) -> pa.Array:
        try:
            return reading(cells)
        except ValueError:
            row = first_failure(len(cells), lambda rows: reading(cells[rows]))
        fault = "is not one number. A line is a label, then items: " + self.item_form
        if succeeds(_REALS, cells[row : row + 1]):
            fault = f"is not an integer. Pass types={{{name!r}: float}}"
        raise block.error(row, f"the {name} {cells.shown(row)} {fault}.")

    def _name(self, field: int) -> str:
        return "features"

    def file_schema(self, path: Path) -> pa.Schema:
        scalars = [(name, reading.type) for name, reading in self._scalars.items()]
        vectors = [(self._name(f), SparseType(pa.float64(), n)) for f, n in self._sizes.items()]
        return pa.schema(scalars + vectors)

    def read_file(self, path: Path, place: None, columns: Sequence[str]) -> Iterator[Pending]:
        most = _CELLS // max(len(columns), 1)
        for block in self._blocks(path):
            for start in range(0, len(block), most):
                part = block[start : start + most]
                yield Pending(len(part), partial(self._decode, part, columns))

    def _decode(self, block: Block, columns: Sequence[str], rows: slice) -> dict[str, pa.Array]:
        block = block[rows]
        items = self._split(block)
        if "qid" not in self._scalars and len(late := np.flatnonzero(items.queries.bounds[:, 1])):
            raise block.error(late[0], "the first rows have no qid. Pass types={'qid': int}.")
        cells = {"label": items.labels, "qid": items.queries}
        arrays = {
            n: self._scalar(self._scalars[n], n, cells[n], block)
            for n in cells
            if n in columns and n in self._scalars
        }
        if wanted := [field for field in self._sizes if self._name(field) in columns]:
            beyond = items.fields > max(self._sizes)
            items.refuse(beyond, "field {field} is beyond n_fields. Raise it, or leave it out.")
            # Only a size that the user gave can be too small, and all fields share that.
            beyond = items.indices >= max(self._sizes.values()) + self._base
            items.refuse(beyond, "index {index} is beyond n_features. Raise it, or leave it out.")
            for field, vectors in zip(wanted, self._vectors(items, wanted), strict=True):
                type = Vector(pa.float64(), (vectors.size,), sparse=True)
                arrays[self._name(field)] = to_arrow(vectors, type)
        return arrays

    def _vectors(self, items: _Items, fields: Sequence[int]) -> Iterator[Sparse]:
        yield Sparse(items.offsets, items.indices - self._base, items.reals(), self._sizes[0])

    @classmethod
    def write(
        cls,
        plan: Plan,
        file: IO[bytes],
        *,
        label: str = "label",
        features: str | Sequence[str] | None = None,
        qid: str | None = None,
        zero_based: bool = True,
    ) -> None:
        has_fields = cls.item_form.startswith("field")
        libsvm_writing.write(plan, file, label, features, qid, int(not zero_based), has_fields)


class FfmFiles(SvmFiles):
    """One sparse column for each field, in which an item's slot is its index in the file."""

    extensions = (".ffm", ".libffm")
    item_form = "field:index:value"

    def __init__(
        self,
        paths: Sequence[Path],
        *,
        n_features: int | None = None,
        n_fields: int | None = None,
        zero_based: bool = True,
        types: Mapping[str, Any] | None = None,
        encoding: str = "utf-8",
    ) -> None:
        Files.__init__(self, paths)
        self._base, self._encoding = int(not zero_based), encoding
        sizes = (
            _count("n_features", n_features, MAX_SLOTS),
            _count("n_fields", n_fields, _MAX_FIELDS),
        )
        self._survey(*sizes, types)

    def _split(self, block: Block) -> _Items:
        items = super()._split(block)
        rule = f"field {{field}} is too large. Each is a column, so they stop at {_MAX_FIELDS - 1}."
        items.refuse(items.fields >= _MAX_FIELDS, rule)
        return items

    def _last_indices(self, items: _Items) -> dict[int, int]:
        last = np.full(_MAX_FIELDS, -1, np.int32)
        np.maximum.at(last, items.fields, items.indices)
        return {int(field): int(last[field]) for field in np.flatnonzero(last >= 0)}

    def _name(self, field: int) -> str:
        return f"field_{field}"

    def _vectors(self, items: _Items, fields: Sequence[int]) -> Iterator[Sparse]:
        ranks = np.full(_MAX_FIELDS, -1, np.int32)
        ranks[fields] = np.arange(len(fields))
        starts = np.zeros((len(fields), len(items.offsets)), np.int64)
        order = np.empty(len(items.indices), np.int64)
        libsvm_kernel.group_by_field(items.offsets, frozen(ranks[items.fields]), starts, order)
        values = items.reals()
        for field, offsets in zip(fields, starts, strict=True):
            chosen = order[offsets[0] : offsets[-1]]
            slots = items.indices[chosen] - self._base
            yield Sparse(offsets - offsets[0], slots, values[chosen], self._sizes[field])


def _count(name: str, value: int | None, most: int) -> int | None:
    if value is not None and not (isinstance(value, Integral) and 0 < value <= most):
        raise ParameterError(f"{name} must be an integer from 1 to {most:,}, not {value!r}.")
    return None if value is None else int(value)
