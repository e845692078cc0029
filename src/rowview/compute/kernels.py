"""How kernels are compiled.

A `kernel` is a loop that Python calls. A `body` is a plain function that kernels call: the work for
one row or document, which allocates nothing, so that any target can compile it.
"""

import functools
import hashlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered and fused, but NaN and infinity keep their meaning.
FAST_MATH = frozenset({"contract", "reassoc", "arcp", "afn", "nsz"})
CACHE_LINE = 64


def kernel(function: F) -> F:
    """Compile on first call, without the GIL, and keep the machine code on disk."""
    return _compile(function)


def fast_kernel(function: F) -> F:
    """A `kernel` whose floating-point arithmetic the compiler may reorder and vectorize."""
    return _compile(function, fastmath=set(FAST_MATH))


def body(function: F) -> F:
    """Let kernels call a function, which stays plain Python for everyone else.

    It gets no reference counting, which would cost two atomic operations an array on every call,
    and so it cannot allocate.
    """
    return cast(F, register_jitable(error_model="numpy", forceinline=True, _nrt=False)(function))


def frozen(array: Array) -> Array:
    """A read-only view. Numba compiles once for read-only arrays and again for writable ones."""
    if not array.flags.writeable:
        return array
    view = array.view()
    view.setflags(write=False)
    return view


def aligned_zeros(size: int, dtype: DTypeLike = np.float32) -> Array:
    """A flat array of zeros that starts on a cache line."""
    nbytes = size * np.dtype(dtype).itemsize
    raw = np.zeros(nbytes + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + nbytes].view(dtype)


def _compile(function: F, **options: Any) -> F:
    # Numba files its cache under the qualified name and checks only the kernel's own source file.
    function.__qualname__ += f"_{_fingerprint(function.__module__)}"
    jit = functools.partial(numba.njit, nogil=True, error_model="numpy", **options)
    try:
        return cast(F, jit(cache=True)(function))
    except RuntimeError:  # no cache folder is writable
        return cast(F, jit()(function))


@functools.cache
def _fingerprint(module: str) -> str:
    """A digest of the source of every module of the same package that `module` draws on."""
    package = module.partition(".")[0]
    found, queue = {module}, [module]
    while queue:
        for value in list(vars(sys.modules[queue.pop()]).values()):
            home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
            if isinstance(home, str) and home.startswith(f"{package}.") and home not in found:
                found.add(home)
                queue.append(home)
    digest = hashlib.blake2b(digest_size=4)
    for name in sorted(found - {module}):
        digest.update(Path(inspect.getfile(sys.modules[name])).read_bytes())
    return digest.hexdigest()
