"""Frame vectors as values in Numba's kernels, which stay in vector registers.

`+`, `-`, `*` and `/` work lane by lane. The right operand may also be a real vector or a number,
and a divisor must be real.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

from .vectors import LANES

_FLOAT, _INDEX = ir.FloatType(), ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, LANES)
_FLAGS = ("contract",)  # fuses products with sums, and reorders nothing
Parts = list[ir.Value]  # the real vector, then any imaginary one


class FrameVector(types.Type):
    """The Numba type of a vector of one part, which is real, or of two."""

    def __init__(self, parts: int) -> None:
        super().__init__(f"FrameVector{parts}")
        self.parts = parts


@register_model(FrameVector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: FrameVector) -> None:
        super().__init__(manager, kind, ir.ArrayType(_VECTOR, kind.parts))


_REAL, _COMPLEX = FrameVector(1), FrameVector(2)


def _broadcast(builder: Any, number: ir.Value) -> ir.Value:
    first = builder.insert_element(_VECTOR(None), number, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)(None))


def _split_parts(context: Any, builder: Any, kind: Any, value: ir.Value) -> Parts:
    if isinstance(kind, FrameVector):
        return cgutils.unpack_tuple(builder, value, kind.parts)
    if isinstance(kind, types.Complex):
        numbers = cgutils.unpack_tuple(builder, context.cast(builder, value, kind, types.c8), 2)
        return [_broadcast(builder, number) for number in numbers]
    return [_broadcast(builder, context.cast(builder, value, kind, types.float32))]


def _build_lanewise_intrinsic(emit: Callable[..., Parts], result: FrameVector, *kinds: Any) -> Any:
    """Return what an intrinsic returns, for `emit(builder, *parts of each argument)`."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        parts = [_split_parts(context, builder, *each) for each in zip(kinds, values, strict=True)]
        return cgutils.pack_array(builder, emit(builder, *parts))

    return result(*kinds), generate


def _add_product(builder: Any, total: Parts, x: Parts, y: Parts) -> Parts:
    total = list(total)
    for i, left in enumerate(x):
        for j, right in enumerate(y):
            combine = builder.fsub if i and j else builder.fadd
            total[i ^ j] = combine(
                total[i ^ j], builder.fmul(left, right, flags=_FLAGS), flags=_FLAGS
            )
    return total


def _add(builder: Any, x: Parts, y: Parts) -> Parts:
    return [builder.fadd(*pair, flags=_FLAGS) for pair in zip(x, y, strict=False)] + x[len(y) :]


def _define(symbol: Any, emit: Callable[..., Parts]) -> None:
    operation = intrinsic(lambda _, x, y: _build_lanewise_intrinsic(emit, x, x, y))
    overload(symbol)(
        lambda x, y: (lambda x, y: operation(x, y)) if isinstance(x, FrameVector) else None
    )


_NEUTRAL = _VECTOR([-0.0] * LANES)  # LLVM drops a sum with -0, and must keep one with +0
_define(operator.add, _add)
_define(operator.sub, lambda b, x, y: _add(b, x, [b.fneg(part) for part in y]))
_define(operator.mul, lambda b, x, y: _add_product(b, [_NEUTRAL] * len(x), x, y))
_define(operator.truediv, lambda b, x, y: [b.fdiv(part, y[0]) for part in x])


@intrinsic
def add_product(_: Any, total: Any, x: Any, y: Any) -> Any:
    """Return total + x * y, with fused multiply-adds only."""
    return _build_lanewise_intrinsic(_add_product, total, total, x, y)


@intrinsic
def zero(_: Any) -> Any:
    """Return a complex vector of zeros."""
    return _build_lanewise_intrinsic(lambda _: [_VECTOR(None)] * 2, _COMPLEX)


@intrinsic
def conj(_: Any, x: Any) -> Any:
    """Return the complex conjugate."""
    return _build_lanewise_intrinsic(lambda b, x: [x[0], b.fneg(x[1])], x, x)


@intrinsic
def multiply_by_i(_: Any, x: Any) -> Any:
    """Return 1j * x."""
    return _build_lanewise_intrinsic(lambda b, x: [b.fneg(x[1]), x[0]], x, x)


@intrinsic
def power(_: Any, x: Any) -> Any:
    """Return the squared magnitudes, as a real vector."""
    return _build_lanewise_intrinsic(
        lambda b, x: [b.fadd(*(b.fmul(part, part) for part in x))], _REAL, x
    )


def _compute_address(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
    """Return the address of `array[index]`, which are the first two arguments, as a vector's."""
    (kind, index_kinds, *_), (array, index, *_) = signature.args, values
    indices = zip(cgutils.unpack_tuple(builder, index), index_kinds, strict=True)
    index = [context.cast(builder, *typed, types.intp) for typed in indices]
    array = context.make_array(kind)(context, builder, array)
    address = cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(address, ir.ArrayType(_VECTOR, len(kind.dtype.fields)).as_pointer())


@intrinsic
def load(_: Any, vectors: Any, index: Any) -> Any:
    """Return vectors[index], where `index` is a tuple."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_compute_address(context, builder, signature, values), align=4)

    return FrameVector(len(vectors.dtype.fields))(vectors, index), generate


@intrinsic
def store(_: Any, vectors: Any, index: Any, value: Any) -> Any:
    """Set vectors[index] to `value`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _compute_address(context, builder, signature, values), align=4)
        return context.get_dummy_value()

    return types.none(vectors, index, value), generate


@intrinsic
def entry(_: Any, vectors: Any, index: Any, lane: Any) -> Any:
    """Return one lane of a complex vector, as a number."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.bitcast(
            _compute_address(context, builder, signature, values), _FLOAT.as_pointer()
        )
        real = builder.gep(first, [values[2]])
        parts = builder.load(real), builder.load(builder.gep(real, [_INDEX(LANES)]))
        return cgutils.make_anonymous_struct(builder, parts)

    return types.complex64(vectors, index, types.intp), generate
