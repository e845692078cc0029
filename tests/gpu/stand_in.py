"""A GPU's stand-in, for machines that have numba-cuda and no GPU.

Each launch is compiled to PTX for sm_90, with the types that it was really given. The same binding
then compiles it for the CPU, with one lane and with bounds checked, and runs its items in a
shuffled order. Inside `warps()`, Python threads run it instead, one for each lane.
"""

import functools
import importlib.util
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace

import numba
import numpy as np

from rowview.compute import settings
from tests.gpu import stand_in_cudf, stand_in_cupy

compiled = set()
"""The bodies that have been compiled to PTX."""
_in_warps = False


def install():
    sys.modules.update(cupy=stand_in_cupy, cudf=stand_in_cudf, pylibcudf=stand_in_cudf.pylibcudf)
    settings.require_gpu = lambda: None
    import numba.cuda.dispatcher

    from rowview.compute.cuda import Kernel

    numba.cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(9, 0))
    Kernel.real, Kernel.compiled = property(Kernel.compiled.func), property(_Launches)


@contextmanager
def warps():
    global _in_warps
    _in_warps = True
    try:
        yield
    finally:
        _in_warps = False


class _Launches:
    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        return functools.partial(self._launch, *grid)

    def _launch(self, blocks, size, count, arguments):
        kernel, arguments = self.kernel, stand_in_cupy.unwrap(arguments)
        assert blocks * size >= count * kernel.threads
        assert all(a.flags.c_contiguous for a in arguments if isinstance(a, np.ndarray))
        _to_ptx(kernel, numba.cuda.typing.typeof.typeof((count, arguments)))
        if _in_warps and kernel.threads > 1:
            _in_threads(kernel, count, arguments)
        else:
            _one_lane(kernel.body)(np.random.default_rng(0).permutation(count), arguments)


@functools.cache
def _to_ptx(kernel, types):
    ptx, _ = numba.cuda.compile_ptx(kernel.real.py_func, tuple(types), cc=(9, 0))
    assert ".target sm_90" in ptx
    assert ("bar.warp.sync" in ptx) == (kernel.threads > 1)
    compiled.add(kernel.body)


def _binding(cuda):
    """Another copy of the binding, over another `numba.cuda`."""
    spec = importlib.util.find_spec("rowview.compute.cuda")
    binding = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(binding)
    binding.cuda = cuda
    return binding


@functools.cache
def _one_lane_binding():
    cuda = ModuleType("one_lane")
    options = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    cuda.jit = lambda **_: numba.njit(boundscheck=True, _nrt=False, **options)
    cuda.laneid = 0
    cuda.shfl_sync = cuda.shfl_xor_sync = numba.njit(lambda mask, value, lane: value)
    return _binding(cuda)


@functools.cache
def _one_lane(body):
    work = _one_lane_binding()._bound(body, 1)

    @numba.njit
    def loop(order, arguments):
        for item in order:
            work(item, *arguments)

    return loop


class _Warp(threading.local):
    """What `numba.cuda` is to one thread. Between barriers, the threads run in any order."""

    def jit(self, function=None, **_):
        return function or (lambda function: function)

    def grid(self, _):
        return self.index

    @property
    def laneid(self):
        return np.int64(self.index % 32)

    def syncwarp(self, mask):
        assert np.uint32(mask) == sum(1 << lane for lane in self.shared)
        self.barrier.wait()

    def shfl_sync(self, mask, value, lane):
        self.shared[self.laneid] = value
        self.syncwarp(mask)
        value = self.shared[lane]
        self.syncwarp(mask)
        return value

    def shfl_xor_sync(self, mask, value, distance):
        return self.shfl_sync(mask, value, self.laneid ^ distance)


def _in_threads(kernel, count, arguments):
    warp, width = _Warp(), kernel.threads
    loop = _binding(warp).Kernel(kernel.body, width).compiled

    def run(shared, barrier, index):
        warp.shared, warp.barrier, warp.index = shared, barrier, index
        try:
            loop(count, arguments)
        except Exception:
            barrier.abort()
            raise

    with ThreadPoolExecutor(width) as pool:
        for item in range(count + 1):  # a grid may have threads to spare
            threads = range(item * width, (item + 1) * width)
            shared = dict.fromkeys(index % 32 for index in threads)
            barrier = threading.Barrier(width, timeout=300)
            runs = [pool.submit(run, shared, barrier, index) for index in threads]
            errors = [error for each in runs if (error := each.exception())]
            if errors:
                raise min(errors, key=lambda error: isinstance(error, threading.BrokenBarrierError))
