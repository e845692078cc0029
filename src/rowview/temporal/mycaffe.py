"""MyCaffe's temporal data: a folder of .npy files, shaped (series, steps, fields), and a schema."""

from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa

from rowview.compute.files import PathLike
from rowview.compute.kernels import Array
from rowview.errors import DataError
from rowview.schema import TEXT, Batch, Column, Schema
from rowview.schema.buffers import offsets_of
from rowview.views.plan import RandomAccess
from rowview.views.view import View

_FILES = {"sync": "Sync"} | {
    f"{role.lower()}_{kind[:3].lower()}": f"{role}/{kind}"
    for role in ("Observed", "Known", "Static")
    for kind in ("Numeric", "Categorical")
}
"""The end of each file's name, and the element under `Data` that lists its fields."""

_TIME = pa.timestamp("ms", "UTC")
_LAST_SECOND = 253_402_300_799  # of the year 9999


def read_mycaffe(folder: PathLike, part: str = "train") -> View:
    """A long table of the valid steps of each series, read from memory-mapped files.

    Args:
        part: What the files' names begin with: "train", "test" or "validation".
    """
    return View(_Folder(Path(folder), part))


def mycaffe_roles(folder: PathLike, part: str = "train") -> dict[str, Any]:
    """The schema's roles, as arguments for `Windows`. The target is the first TARGET field."""
    path, root = _read_schema(Path(folder), part)
    time, series, *fields = _fields(path, root)
    targets = [f for f in fields if f.file == "observed_num" and "TARGET" in f.inputs]
    if not targets:
        raise DataError(f"{path} marks no observed numeric field as the TARGET.")
    if "OBSERVED" not in targets[0].inputs:
        fields.remove(targets[0])
    roles: dict[str, Any] = {"target": targets[0].name, "series": series.name, "time": time.name}
    for role in ("static", "observed", "known"):
        roles[role] = [field.name for field in fields if field.file.startswith(role)]
    return roles | {"categorical": [field.name for field in fields if field.file.endswith("cat")]}


class _Field(NamedTuple):
    name: str
    file: str
    slot: int
    inputs: list[str]


class _Folder(RandomAccess):
    def __init__(self, folder: Path, part: str) -> None:
        path, root = _read_schema(folder, part)
        self._title, fields = folder / f"{part}_*.npy", _fields(path, root)
        self._fields = {field.name: field for field in fields}
        self._paths = {field.file: folder / f"{part}_{field.file}.npy" for field in fields}
        self.stamps = {each: _stamp(each) for each in (path, *self._paths.values())}
        arrays = {file: self._open(file) for file in self._paths}
        size = (*arrays["sync"].shape, 0, 0)[:2]
        for file, array in arrays.items():
            slots = sum(field.file == file for field in fields)
            shape = (size[0], slots) if file.startswith("static") else (*size, slots)
            kinds, what = ("iuf", "numbers") if file.endswith("num") else ("iu", "integers")
            if array.shape != shape or array.dtype.kind not in kinds:
                raise DataError(
                    f"{self._paths[file]} holds {array.dtype} shaped {array.shape}, but the schema "
                    f"and the sync file call for {what} shaped {shape}."
                )
        self._firsts, counts, self._names = _series(path, root, *size)
        self._starts = offsets_of(counts)
        columns = [Column(f.name, pa.from_numpy_dtype(arrays[f.file].dtype)) for f in fields]
        label = Column(f"{fields[1].name}_name", TEXT)
        self.schema = Schema([Column(fields[0].name, _TIME), *columns[1:], label])

    def addressable(self) -> int:
        return int(self._starts[-1])

    def take(self, positions: Array, columns: Sequence[str]) -> Batch:
        series = self._starts.searchsorted(positions, "right") - 1
        steps = positions - self._starts[series] + self._firsts[series]
        files = {self._fields[name].file for name in columns if name in self._fields}
        rows = {
            file: self._open(file)[series if file.startswith("static") else (series, steps)]
            for file in files
        }

        def column(name: str) -> pa.Array:
            if (field := self._fields.get(name)) is None:
                return self._names.take(series)
            values = rows[field.file][:, field.slot]
            values = values.astype(values.dtype.newbyteorder("="))
            if (field.file, field.slot) == ("sync", 0):
                if len(wild := values[np.abs(values.astype(float)) > _LAST_SECOND]):
                    raise DataError(
                        f"{self._paths['sync']} has the time {wild[0]}, which is not Unix seconds."
                    )
                return pa.array(values.astype(np.int64) * 1000, _TIME)
            return pa.array(values)

        return Batch(self.schema, {n: column(n) for n in columns}, positions.astype(np.uint64))

    def _open(self, file: str) -> Array:
        """Mapped anew each time, so that pages that have been read are let go."""
        path = self._paths[file]
        if _stamp(path) != self.stamps[path]:
            raise DataError(f"{path} has changed since this view was made. Read it again.")
        try:
            return np.lib.format.open_memmap(path, "r")
        except (ValueError, TokenError) as error:  # NumPy parses the header as Python
            raise DataError(f"Cannot read {path}: {error}") from None

    def __str__(self) -> str:
        return self._title.name


def _stamp(path: Path) -> tuple[int, int]:
    return path.stat().st_size, path.stat().st_mtime_ns


def _read_schema(folder: Path, part: str) -> tuple[Path, ElementTree.Element]:
    own, shared = folder / f"{part}_schema.xml", folder / "schema.xml"
    path = shared if shared.exists() and not own.exists() else own
    try:
        return path, ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DataError(f"Cannot read {path}: {error}") from None


def _fields(path: Path, root: ElementTree.Element) -> list[_Field]:
    """The time, the id and the rest. Their order decides slots, as `Index` is often wrong."""
    fields: dict[str, _Field] = {}
    for file, element in _FILES.items():
        for slot, field in enumerate(root.iterfind(f"Data/{element}/Field")):
            name = (field.text or "").strip() or f"{file}_{slot}"
            while name in fields:  # the id is usually a static category too
                name += f"_{file}"
            inputs = field.get("InputType", "").upper().replace(",", " ").split()
            fields[name] = _Field(name, file, slot, inputs)
    if sum(field.file == "sync" for field in fields.values()) != 2:
        raise DataError(f"{path} must list two fields under Data/Sync: the time, then the id.")
    return list(fields.values())


def _series(
    path: Path, root: ElementTree.Element, count: int, steps: int
) -> tuple[Array, Array, pa.Array]:
    """Each series' first valid step, how many it has, and its name."""
    items = root.findall("Lookups/Lookup[1]/Item")
    if len(items) != count:
        raise DataError(
            f"{path} has {len(items):,} items in its first lookup, for {count:,} series."
        )
    try:
        first, last = (
            np.array([int(item.get(f"ValidRange{end}Idx", -1)) for item in items], np.int64)
            for end in ("Start", "End")
        )
    except (ValueError, OverflowError) as error:
        raise DataError(f"{path} has a valid range that is not whole steps: {error}") from None
    usable = (first >= 0) & (last >= 0)
    for i in np.flatnonzero(usable & ((last < first) | (last >= steps)))[:1]:
        raise DataError(
            f"{path} gives {items[i].text!r} the steps {first[i]} to {last[i]}, of {steps:,}."
        )
    return first, (last - first + 1) * usable, pa.array([item.text for item in items], TEXT)
