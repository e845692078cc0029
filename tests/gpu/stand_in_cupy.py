"""NumPy standing in for the part of CuPy that rowview uses.

Like CuPy's, these arrays never mix with the host's or turn into them unasked, so a missing copy in
either direction fails here too. `empty` gives rubbish, as CuPy's memory pool does.
"""

import ctypes
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

FUNCTIONS = {
    "arange", "argsort", "ascontiguousarray", "concatenate", "cumsum", "flatnonzero", "full",
    "ones", "searchsorted", "stack", "where", "zeros", "zeros_like",
}  # fmt: skip
METHODS = {"all", "astype", "copy", "max", "ravel", "reshape", "sum", "view"}
PROPERTIES = {"T", "dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size"}


class ndarray(NDArrayOperatorsMixin):
    def __init__(self, shape, dtype, memptr):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        assert size <= memptr.memory.size - memptr.offset
        raw = (ctypes.c_uint8 * size).from_address(memptr.memory.ptr + memptr.offset)
        raw.owner = memptr.memory.owner
        self.held = np.frombuffer(raw, dtype).reshape(shape)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use .get().")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        assert method == "__call__"
        return _call(ufunc, *inputs, **options)

    def __getattr__(self, name):
        if name in METHODS:
            return lambda *args, **options: _call(getattr(self.held, name), *args, **options)
        if name in PROPERTIES:
            return _wrap(getattr(self.held, name))
        raise AttributeError(name)

    def __getitem__(self, index):
        return _wrap(self.held[unwrap(index)])

    def __setitem__(self, index, value):
        self.held[unwrap(index)] = unwrap(value)

    def __len__(self):
        return len(self.held)

    def __bool__(self):
        return bool(self.held)

    def __int__(self):
        return int(self.held)

    def __float__(self):
        return float(self.held)

    def __dlpack__(self, **options):
        return self.held.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.held.__dlpack_device__()

    def get(self):
        return self.held.copy()


def asarray(values):
    if isinstance(values, ndarray):
        return values
    assert np.asarray(values).dtype.kind in "biuf", "CuPy holds only numbers"
    return _wrap(np.array(values))


def empty(shape, dtype):
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[:] = 0xFF
    return _wrap(array)


cuda = SimpleNamespace(
    UnownedMemory=lambda ptr, size, owner: SimpleNamespace(ptr=ptr, size=size, owner=owner),
    runtime=SimpleNamespace(deviceSynchronize=lambda: None),
    MemoryPointer=lambda memory, offset: SimpleNamespace(memory=memory, offset=offset),
)


def __getattr__(name):
    if name not in FUNCTIONS:
        raise AttributeError(name)
    return lambda *args, **options: _call(getattr(np, name), *args, **options)


def unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("An array in the host's memory was used on the GPU.")
    if type(value) in (list, tuple):
        return type(value)(map(unwrap, value))
    return value.held if isinstance(value, ndarray) else value


def _call(function, *args, **options):
    return _wrap(function(*unwrap(args), **{name: unwrap(v) for name, v in options.items()}))


def _wrap(value):
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array = object.__new__(ndarray)
    array.held = np.asarray(value)
    return array
