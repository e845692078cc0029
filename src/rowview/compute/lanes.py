"""A fixed-width float32 vector for kernels, on portable LLVM vector instructions.

Numba's loops vectorize poorly when they are short, as a model's rank is. Lanes say what is meant:

    products = splat(0, WIDTH)
    for j in range(0, rank, WIDTH):
        products = products + load(p, i + j, WIDTH) * load(q, k + j, WIDTH)
    score = total(products)

Arrays are flat, widths are compile-time constants, and nothing here checks bounds unless
`NUMBA_BOUNDSCHECK` is set. LLVM splits a width that the processor lacks into ones that it has.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from rowview.compute.kernels import FAST_MATH

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FLAGS = tuple(sorted(FAST_MATH))
_FEATURES = (
    binding.get_host_cpu_features().flatten()
    if config.CPU_FEATURES is None
    else config.CPU_FEATURES
).split(",")

WIDTH = 16 if "+avx512f" in _FEATURES else 8
"""The width that fills this processor's registers. It divides 16; no saved layout may use it."""


class Lanes(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        self.vector = ir.VectorType(_FLOAT, width)
        super().__init__(f"float32x{width}")


@register_model(Lanes)
class _Register(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.vector)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, width: Any) -> Any:
    """`array[index : index + width]`."""
    if not _is_flat_float32(array) or not isinstance(width, types.IntegerLiteral):
        return None
    lanes = Lanes(width.literal_value)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = _span(context, builder, array, args[0], args[1], lanes)
        return builder.load(address, align=4, typ=lanes.vector)

    return lanes(array, types.intp, width), emit


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`array[index : index + width] = lanes`."""
    if not _is_flat_float32(array) or not array.mutable:
        return None

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.store(args[2], _span(context, builder, array, args[0], args[1], lanes), align=4)

    return types.void(array, types.intp, lanes), emit


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, width: Any) -> Any:
    """One value in every lane."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    lanes = Lanes(width.literal_value)

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        first = builder.insert_element(ir.Constant(lanes.vector, None), args[0], _INT(0))
        return _shuffle(builder, first, first, [0] * lanes.width)

    return lanes(types.float32, width), emit


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{lanes.width}f32"
        return _call(builder, name, _FLOAT, [_FLOAT(0), args[0]], _FLAGS)

    return types.float32(lanes), emit


@intrinsic
def any_above(_: Any, left: Any, right: Any) -> Any:
    """Whether any lane of `left` is greater than the same lane of `right`."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", *args), ir.IntType(left.width))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(left, left), emit


@intrinsic
def first(_: Any, lanes: Any) -> Any:
    """The value in lane 0."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.extract_element(args[0], _INT(0))

    return types.float32(lanes), emit


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    """The greater of each pair of lanes; `right` where either is NaN."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args), *args)

    return left(left, left), emit


@intrinsic
def rsqrt(_: Any, lanes: Any) -> Any:
    """`1 / sqrt(x)` to at least 11 bits, which is enough to size a gradient step."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        (x,), vector = args, lanes.vector
        if lanes.width == 16 and "+avx512f" in _FEATURES:
            every_lane = ir.IntType(16)(-1)
            return _call(builder, "llvm.x86.avx512.rsqrt14.ps.512", vector, [x, x, every_lane])
        if lanes.width == 8 and "+avx" in _FEATURES:
            return _call(builder, "llvm.x86.avx.rsqrt.ps.256", vector, [x])
        if lanes.width == 4 and "+sse" in _FEATURES:
            return _call(builder, "llvm.x86.sse.rsqrt.ps", vector, [x])
        root = _call(builder, f"llvm.sqrt.v{lanes.width}f32", vector, [x], _FLAGS)
        return builder.fdiv(ir.Constant(vector, [1.0] * lanes.width), root, flags=_FLAGS)

    return lanes(lanes), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching `array[index]` into the cache. An index out of range is harmless."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        for_reading, keep_close, as_data = _INT(0), _INT(3), _INT(1)
        hints = [for_reading, keep_close, as_data]
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, *hints])

    return types.void(array, types.intp), emit


@intrinsic
def as_written(_: Any) -> Any:
    """Keep the compiler from unrolling or vectorizing the loop that calls this. It emits no code.

    In a loop of a few turns, choosing among unrolled versions and gathering scattered values into
    vectors costs more than the loop itself.
    """

    def emit(_: Any, builder: Any, __: Any, ___: Any) -> None:
        nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
        builder.call(nothing, [], attrs=("convergent", "nounwind"))

    return types.void(), emit


@intrinsic
def copy(_: Any, source: Any, start: Any, out: Any, at: Any, count: Any) -> Any:
    """out[at : at + count] = source[start : start + count]. A loop is slow on the last items."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        from_, to = (
            builder.gep(context.make_array(kind)(context, builder, array).data, [index])
            for kind, array, index in ((source, *args[:2]), (out, *args[2:4]))
        )
        cgutils.raw_memcpy(builder, to, from_, args[4], source.dtype.bitwidth // 8)

    return types.void(source, types.intp, out, types.intp, types.intp), emit


def _is_flat_float32(array: Any) -> bool:
    return (array.dtype, array.ndim, array.layout) == (types.float32, 1, "C")


def _span(context: Any, builder: Any, kind: Any, value: Any, index: Any, lanes: Lanes) -> Any:
    array = context.make_array(kind)(context, builder, value)
    if context.enable_boundscheck:
        for end in (index, builder.add(index, index.type(lanes.width - 1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    return builder.bitcast(builder.gep(array.data, [index]), lanes.vector.as_pointer())


def _shuffle(builder: Any, left: Any, right: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_INT, len(order)), order))


def _call(builder: Any, name: str, result: Any, args: list[Any], flags: Any = ()) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, args, fastmath=flags)


def _define(instruction: str, *operators: Callable[[Any, Any], Any]) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=_FLAGS)

        return left(left, right), emit

    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba matches it with the lambda
        if isinstance(left, Lanes) and left == right:
            return lambda left, right: apply(left, right)
        return None

    for each in operators:
        overload(each)(choose)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
_define("fdiv", operator.truediv, operator.itruediv)
