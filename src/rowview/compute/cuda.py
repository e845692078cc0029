"""The CUDA binding: it compiles the CPU's own kernel bodies for a GPU, and launches them.

A GPU kernel is a body whose first argument is the number of an item, such as a row:

    @by_lanes(16)
    def solve(row, fixed, solved): ...

    solve(len(rows), fixed, solved)

Items run at once and in no order, so each writes only to memory of its own. `by_thread` gives an
item one thread. `by_lanes(n)` gives it n threads of a warp: all of them run its scalar code, and
each holds one float of its lanes. Every width in the body becomes n, so n must divide them all.

Only the GPU forms of steps import this module, and only once a GPU has been chosen.
"""

import ast
import functools
import importlib
import inspect
import math
import textwrap
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from rowview.compute import lanes
from rowview.compute.kernels import Array
from rowview.compute.lanes import WIDTH
from rowview.errors import import_extra

cp: Any = import_extra("cupy", "gpu")
import_extra("numba_cuda", "gpu")  # without it, `numba.cuda` is Numba's own abandoned target
cuda: Any = importlib.import_module("numba.cuda")

if not hasattr(np, "row_stack"):  # numba-cuda 0.30 looks it up once, and NumPy 2.5 has removed it
    vars(np)["row_stack"] = lambda arrays: np.vstack(arrays)
    importlib.import_module("numba.cuda.np.arrayobj")
    del vars(np)["row_stack"]

GpuArray: TypeAlias = Any
Body: TypeAlias = Callable[..., Any]

_BLOCK = 64  # threads: few, as items differ much in length
_FEWEST_BLOCKS = 128  # numba-cuda warns the user of any smaller grid
_lock = threading.Lock()  # a numba-cuda launch keeps its arguments in an object that calls share


class Kernel:
    """Call it with a count of items, then the body's other arguments: CuPy arrays and numbers."""

    def __init__(self, body: Body, threads: int) -> None:
        self.body, self.threads = body, threads

    def __call__(self, count: int, *arguments: Any) -> None:
        if count:
            blocks = max(-(-int(count) * self.threads // _BLOCK), _FEWEST_BLOCKS)
            with _lock:
                self.compiled[blocks, _BLOCK](int(count), arguments)

    @functools.cached_property
    def compiled(self) -> Any:
        threads, work = self.threads, _bound(self.body, self.threads)

        def loop(count: int, arguments: tuple[Any, ...]) -> None:
            item = cuda.grid(1) // threads
            if item < count:
                work(item, *arguments)

        return cuda.jit(loop)


def by_thread(body: Body) -> Kernel:
    return Kernel(body, 1)


def by_lanes(width: int) -> Callable[[Body], Kernel]:
    return functools.partial(Kernel, threads=width)


def offsets_from(lengths: GpuArray) -> GpuArray:
    """The offsets of rows with these lengths."""
    return cp.concatenate([cp.zeros(1, np.int64), cp.cumsum(lengths, dtype=np.int64)])


def rows_of(offsets: GpuArray) -> GpuArray:
    """The row that each item is in."""
    return cp.searchsorted(offsets, cp.arange(int(offsets[-1])), side="right") - 1


def closed_up(starts: GpuArray, stops: GpuArray) -> tuple[GpuArray, GpuArray]:
    """For rows with gaps between them: their offsets without the gaps, and their items' places."""
    offsets = offsets_from(stops - starts)
    rows = rows_of(offsets)
    return offsets, cp.arange(len(rows)) + (starts - offsets[:-1])[rows]


def to_gpu(*arrays: Array) -> list[GpuArray]:
    """Copies in C order, which is the one layout that kernels are compiled for."""
    return [cp.asarray(np.ascontiguousarray(array)) for array in arrays]


@functools.cache
def _bound(body: Body, width: int) -> Any:
    """A device function from a body's source, in which lanes and other bodies are the GPU's."""
    lines, first = inspect.getsourcelines(body)
    tree = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first - 1)
    (definition,) = tree.body
    assert isinstance(definition, ast.FunctionDef)
    definition.decorator_list, definition.returns = [], None
    for argument in definition.args.args:
        argument.annotation = None
    if width > 1:
        _Fences().visit(tree)

    scope = {**body.__globals__, **inspect.getclosurevars(body).nonlocals, "_sync": _sync}
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    names = {name: scope[name] for name in used & scope.keys() - {*body.__code__.co_varnames}}
    for name, value in names.items():
        value = next((ours for theirs, ours in _LANES if value is theirs), value)
        names[name] = _bound(value, width) if inspect.isfunction(value) else value
    names |= dict.fromkeys(_widths(tree), width)
    names["__name__"] = body.__module__
    exec(compile(tree, body.__code__.co_filename, "exec"), names)
    return cuda.jit(device=True, forceinline=True)(names[definition.name])


def _widths(tree: ast.AST) -> Iterator[str]:
    """The names of the constants that stand for a count of lanes."""
    yield "WIDTH"
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name("load" | "splat"), [*_, ast.Name(width)]):
                yield width


class _Fences(ast.NodeTransformer):
    """Makes the threads of an item wait for each other on both sides of each write to an array.

    They need not run in step, so `sums[i] += x` could otherwise add up to sixteen times.
    """

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        if not isinstance(node.target, ast.Subscript):
            return node
        value = ast.unparse(ast.BinOp(node.target, node.op, node.value))
        return self._fenced(node, ast.unparse(node.target), value)

    def visit_Assign(self, node: ast.Assign) -> Any:
        parts = (part for target in node.targets for part in ast.walk(target))
        if not any(isinstance(part, ast.Subscript) for part in parts):
            return node
        targets = " = ".join(map(ast.unparse, node.targets))
        return self._fenced(node, targets, ast.unparse(node.value))

    def _fenced(self, node: ast.stmt, targets: str, value: str) -> list[ast.stmt]:
        held = f"_value_{node.lineno}"
        code = ast.parse(f"{held} = {value}; _sync(); {targets} = {held}; _sync()")
        return ast.increment_lineno(code, node.lineno - 1).body


# What `lanes` are on a GPU.


def _lane() -> Any:
    return cuda.laneid & (WIDTH - 1)


def _mask() -> Any:
    """The threads of the warp that share this one's item."""
    return np.int32(((1 << WIDTH) - 1) << (cuda.laneid - _lane()))


def _sync() -> None:
    cuda.syncwarp(_mask())


def _load(array: GpuArray, index: int, width: int) -> Any:
    return array[np.uint64(np.int64(index) + _lane())]


def _store(array: GpuArray, index: int, value: Any) -> None:
    array[np.uint64(np.int64(index) + _lane())] = value


def _splat(value: float, width: int) -> Any:
    return np.float32(value)


def _total(value: Any) -> Any:
    distance = WIDTH >> 1
    while distance:
        value += cuda.shfl_xor_sync(_mask(), value, distance)
        distance >>= 1
    # Fused additions may round each thread's sum its own way, and all must take the same branches.
    return _first(value)


def _maximum(left: Any, right: Any) -> Any:
    return left if left > right else right


def _rsqrt(value: Any) -> Any:
    return np.float32(1) / np.float32(math.sqrt(value))


def _first(value: Any) -> Any:
    return cuda.shfl_sync(_mask(), value, cuda.laneid - _lane())


def _copy(source: GpuArray, start: int, out: GpuArray, at: int, count: int) -> None:
    for item in range(count):
        out[np.uint64(at + item)] = source[np.uint64(start + item)]


def _prefetch(array: GpuArray, index: int) -> None:
    """Other warps run while one waits for memory."""


def _as_written() -> None:
    """A hint for the CPU's compiler."""


_LANES: list[tuple[Any, Body]] = [
    (lanes.load, _load),
    (lanes.store, _store),
    (lanes.splat, _splat),
    (lanes.total, _total),
    (lanes.maximum, _maximum),
    (lanes.rsqrt, _rsqrt),
    (lanes.first, _first),
    (lanes.copy, _copy),
    (lanes.prefetch, _prefetch),
    (lanes.as_written, _as_written),
]
