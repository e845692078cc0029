"""Estimators as JSON plus binary parts, and back, without pickle.

An estimator is its public name, its parameters and its fitted attributes. Each of those is None, a
boolean, a number, text, a date, a list, tuple, set or dict, a NumPy or Arrow array, a Polars frame,
a type, a schema, a `KeyIndex`, a function, or another estimator. JSON holds the plain ones as they
are, and any other as an object with one key, its tag.
"""

import importlib
import inspect
import math
from collections.abc import Callable, Mapping
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from rowview.errors import ModelFileError
from rowview.schema import Column, Key, Schema, Vector
from rowview.schema.keys import KeyIndex
from rowview.steps import foreign
from rowview.views.frames import to_polars
from rowview.views.store import only_chunk, serialize

_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_PLAIN_KINDS = "biufmMSU"


class Encoder:
    """Gives a value's JSON, and gathers in `parts` the bytes that it refers to by position."""

    def __init__(self, base: type) -> None:
        self.parts: list[Any] = []
        self._base = base
        self._custom: dict[str, object] = {}
        self._frames: dict[int, tuple[pl.DataFrame, int]] = {}

    def encode(self, value: Any) -> Any:
        match value:
            case np.generic():
                return {"scalar": self.encode(np.array(value))}
            case float() if not math.isfinite(value):
                return {"float": str(value)}
            case None | bool() | int() | float() | str():
                return value
            case list():
                return [self.encode(item) for item in value]
            case tuple():
                return {"tuple": self.encode(list(value))}
            case set() | frozenset():
                return {type(value).__name__: self.encode(sorted(value, key=repr))}
            case dict():
                return {"dict": [self.encode(list(pair)) for pair in value.items()]}
            case datetime() | date():
                return {"datetime" if isinstance(value, datetime) else "date": value.isoformat()}
            case timedelta():
                return {"timedelta": [value.days, value.seconds, value.microseconds]}
            case np.ndarray() if value.dtype.kind in _PLAIN_KINDS:
                data = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
                return {"array": [self._part(data), value.dtype.str, value.shape]}
            case np.ndarray():
                return {"objects": [self.encode(value.ravel().tolist()), value.shape]}
            case pa.Array():
                return {"arrow": self._part(serialize(pa.table([value], [""])))}
            case pl.DataFrame():
                if id(value) not in self._frames:  # one may be both a parameter and an attribute
                    self._frames[id(value)] = value, self._part(serialize(value.to_arrow()))
                return {"frame": self._frames[id(value)][1]}
            case KeyIndex():
                return {"keys": self.encode(value.values)}
            case pa.DataType():
                return {"type": self.encode(pa.nulls(0, value))}
            case Key():
                return {"key": value.count}
            case Vector():
                return {"vector": [self.encode(value.item), value.shape, value.sparse]}
            case Schema():
                return {"schema": [[column.name, self.encode(column.type)] for column in value]}
            case _ if isinstance(value, self._base):
                return {"step": self._step(value)}
            case type() if value in _PYTHON_TYPES.values():
                return {"python_type": value.__name__}
            case _ if hasattr(value, "get_params") and not isinstance(value, type):
                format, dumped = foreign.dump(value)
                return {"foreign": [format, self._part(dumped)]}
            case _ if callable(value):
                return {"custom": self._custom_name(value)}
        raise ModelFileError(f"A model file cannot hold a {type(value).__name__}: {value!r:.80}")

    def _step(self, step: Any) -> dict[str, Any]:
        fitted = {k: v for k, v in vars(step).items() if _is_fitted_attribute(k)}
        public = _public_name(type(step))
        return {
            "class": public or {"custom": self._custom_name(type(step))},
            "parameters": {k: self.encode(v) for k, v in step.saved_parameters().items()},
            "fitted": {name: self.encode(value) for name, value in fitted.items()},
            "output": getattr(step, "_sklearn_output_config", {}).get("transform"),
        }

    def _custom_name(self, value: object) -> str:
        name = getattr(value, "__name__", "")
        if not name.isidentifier() or self._custom.setdefault(name, value) is not value:
            raise ModelFileError(
                f"{value!r} is saved by name, and has none of its own. Define it with def."
            )
        return name

    def _part(self, data: Any) -> int:
        self.parts.append(data)
        return len(self.parts) - 1


class Decoder:
    """Builds what an `Encoder` described. It calls only rowview and what is in `custom`."""

    def __init__(self, base: type, part: Callable[[int], Any], custom: Mapping[str, Any]) -> None:
        self._base, self._part, self._custom = base, part, custom

    def decode(self, json: Any) -> Any:
        if isinstance(json, list):
            return [self.decode(item) for item in json]
        if not isinstance(json, dict):
            return json
        ((tag, body),) = json.items()
        match tag:
            case "scalar":
                return self.decode(body)[()]
            case "float":
                return float(body)
            case "tuple" | "set" | "frozenset":
                return _COLLECTIONS[tag](self.decode(body))
            case "dict":
                return dict(self.decode(body))
            case "datetime" | "date":
                return (datetime if tag == "datetime" else date).fromisoformat(body)
            case "timedelta":
                return timedelta(*body)
            case "array" if np.dtype(body[1]).kind in _PLAIN_KINDS:
                return self._part(body[0]).view(body[1]).reshape(body[2])
            case "objects":
                return np.fromiter(self.decode(body[0]), object).reshape(body[1])
            case "arrow":
                return only_chunk(self._table(body)[0])
            case "frame":
                return to_polars(self._table(body))
            case "keys":
                return KeyIndex.of(self.decode(body))
            case "type":
                return self.decode(body).type
            case "key":
                return Key(body)
            case "vector":
                return Vector(*self.decode(body))
            case "schema":
                return Schema(Column(*column) for column in self.decode(body))
            case "step":
                return self._step(body)
            case "python_type":
                return _PYTHON_TYPES[body]
            case "foreign":
                return foreign.restore(body[0], self._part(body[1]).tobytes(), self._custom)
            case "custom":
                if body not in self._custom:
                    raise ModelFileError(
                        f"This model needs your own {body!r}. "
                        f"Pass it: load(path, custom={{{body!r}: ...}})"
                    )
                return self._custom[body]
        raise ValueError(f"unknown tag {tag!r}")

    def _step(self, body: dict[str, Any]) -> Any:
        name = body["class"]
        cls = _public_class(name) if isinstance(name, str) else self.decode(name)
        if not (inspect.isclass(cls) and issubclass(cls, self._base)):
            raise ModelFileError(f"{name!r} is not a step in this version of rowview.")
        step: Any = cls(**{key: self.decode(value) for key, value in body["parameters"].items()})
        for key, value in body["fitted"].items():
            if not _is_fitted_attribute(key):
                raise ValueError(f"{key!r} is not a fitted attribute")
            setattr(step, key, self.decode(value))
        step.set_output(transform=body["output"])
        step.restored()
        return step

    def _table(self, part: int) -> pa.Table:
        table = pa.ipc.open_stream(pa.py_buffer(self._part(part))).read_all()
        table.validate(full=True)
        return table


_PYTHON_TYPES: dict[str, type] = {
    each.__name__: each
    for each in (bool, int, float, str, np.int32, np.int64, np.float32, np.float64)
}


def _is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _public_name(cls: type) -> str | None:
    """The name that users reach a class by, such as "NGrams" or "neural.Tagger"."""
    package, _, rest = cls.__module__.partition(".")
    names = (
        (cls.__name__, f"{rest.partition('.')[0]}.{cls.__name__}") if package == "rowview" else ()
    )
    return next((name for name in names if _public_class(name) is cls), None)


def _public_class(name: str) -> Any:
    found: Any = importlib.import_module("rowview")
    for part in name.split("."):
        if part not in getattr(found, "__all__", ()):
            return None
        found = getattr(found, part)
    return found
