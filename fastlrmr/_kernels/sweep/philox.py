"""Gaussian numbers as a function of their position, emitted as LLVM vector code.

Philox4x32-7 (Salmon, Moraes, Dror and Shaw, 2011) turns the counter (c, row, column, 0) into four
words, and the Box-Muller transform turns those into entries 4c to 4c + 3 of that row of A_column.
The arithmetic is in single precision and unfused, so the bits do not depend on the CPU.
"""

from functools import cache
from math import factorial, log, pi
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from .jit import compiled
from .products import define_function
from .tiles import INDEX, VECTOR_BYTES, Rows, Vectors

ROW_BITS = 32  # a row's number is (column << ROW_BITS) + row

_ROUNDS = 7  # the minimum that passes BigCrush, as its authors report
_MULTIPLIERS, _KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
_COUNTERS = VECTOR_BYTES // 4  # at a time: two registers a word, to hide the latency of a round
_WORD, _SINGLE, _LOW = ir.IntType(32), ir.FloatType(), 0xFFFFFFFF
_MANTISSA_BITS = 23
_ROOT_HALF = int(np.float32(0.5**0.5).view(np.int32))
# Taylor series in x^2, each long enough for single precision on its reduced range.
_ATANH = [1 / (2 * k + 1) for k in range(5)]
_SINE = [(-1) ** k / factorial(2 * k + 1) for k in range(5)]
_COSINE = [(-1) ** k / factorial(2 * k) for k in range(5)]


def _broadcast_constant(like: ir.Value, number: float) -> ir.Value:
    return like.type([number] * like.type.count)


def _interleave(v: Vectors, a: ir.Value, b: ir.Value) -> ir.Value:
    """Return a[0], b[0], a[1], b[1] and so on."""
    count = a.type.count
    return v.shuffle(a, b, [i + side for i in range(count) for side in (0, count)])


def emit_philox(b: ir.IRBuilder, counter: list[ir.Value], key: list[ir.Value]) -> list[ir.Value]:
    """Return four random words. Every word is the low half of a 64-bit lane, whatever is above."""
    low, half = _broadcast_constant(key[0], _LOW), _broadcast_constant(key[0], 32)
    for _ in range(_ROUNDS):
        first, second = (
            b.mul(b.and_(word, low), _broadcast_constant(word, factor))
            for word, factor in zip(counter[::2], _MULTIPLIERS, strict=True)
        )
        counter = [
            b.xor(b.lshr(second, half), b.xor(counter[1], key[0])),
            second,
            b.xor(b.lshr(first, half), b.xor(counter[3], key[1])),
            first,
        ]
        key = [
            b.add(word, _broadcast_constant(word, step))
            for word, step in zip(key, _KEY_STEPS, strict=True)
        ]
    return counter


def _evaluate_polynomial(b: ir.IRBuilder, square: ir.Value, coefficients: list[float]) -> ir.Value:
    total = _broadcast_constant(square, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = b.fadd(b.fmul(total, square), _broadcast_constant(square, coefficient))
    return total


def _sample_exponential(b: ir.IRBuilder, words: ir.Value) -> ir.Value:
    """Return -log u, for u = (word + 1/2) / 2^32, which is 2^exponent times a factor near 1."""
    singles = ir.VectorType(_SINGLE, words.type.count)
    u, shift = b.uitofp(words, singles), _broadcast_constant(words, _MANTISSA_BITS)
    bits = b.bitcast(b.fadd(u, _broadcast_constant(u, 0.5)), words.type)
    exponent = b.ashr(b.sub(bits, _broadcast_constant(words, _ROOT_HALF)), shift)
    factor, one = (
        b.bitcast(b.sub(bits, b.shl(exponent, shift)), singles),
        _broadcast_constant(u, 1.0),
    )
    x = b.fdiv(b.fsub(one, factor), b.fadd(one, factor))  # -log(factor) = 2 atanh(x)
    rest = b.fmul(x, _evaluate_polynomial(b, b.fmul(x, x), [2 * term for term in _ATANH]))
    octaves = b.sitofp(b.sub(_broadcast_constant(words, 32), exponent), singles)
    return b.fadd(b.fmul(octaves, _broadcast_constant(u, log(2))), rest)


def emit_box_muller(v: Vectors, sizes: ir.Value, turns: ir.Value, energy: ir.Value) -> ir.Value:
    """Return a pair of Gaussians for each pair of words, whose squares add to `energy` on average.

    30 bits of a turn give an angle within pi / 4 of 0. The next reflects it, and the last adds pi.
    """
    b, singles, zero = (
        v.builder,
        ir.VectorType(_SINGLE, sizes.type.count),
        _broadcast_constant(turns, 0),
    )
    square = b.fmul(_sample_exponential(b, sizes), v.splat(energy, singles.count))
    radius = v.call(f"llvm.sqrt.v{singles.count}f32", singles, square)
    radius = b.select(b.icmp_signed("<", turns, zero), b.fneg(radius), radius)
    angle = b.fmul(
        b.sitofp(b.shl(turns, _broadcast_constant(turns, 2)), singles),
        _broadcast_constant(radius, pi / 2**33),
    )
    square = b.fmul(angle, angle)
    x = b.fmul(radius, _evaluate_polynomial(b, square, _COSINE))
    y = b.fmul(radius, b.fmul(angle, _evaluate_polynomial(b, square, _SINE)))
    reflected = b.icmp_signed("!=", b.and_(turns, _broadcast_constant(turns, 1 << 30)), zero)
    return _interleave(v, b.select(reflected, y, x), b.select(reflected, x, y))


def _emit_entries(v: Vectors, first: ir.Value, row: ir.Value, key: ir.Value, energy: Any) -> Any:
    """Return 4 * _COUNTERS entries of a row, from those of counter `first` on."""
    b, half = v.builder, INDEX(ROW_BITS)
    first, row, column, *keys = (
        v.splat(number, _COUNTERS)
        for number in (first, row, b.lshr(row, half), key, b.lshr(key, INDEX(32)))
    )
    counter = [
        b.add(first, first.type(list(range(_COUNTERS)))),
        row,
        column,
        _broadcast_constant(row, 0),
    ]
    words = [
        b.trunc(word, ir.VectorType(_WORD, _COUNTERS)) for word in emit_philox(b, counter, keys)
    ]
    sizes, turns = _interleave(v, *words[::2]), _interleave(v, *words[1::2])
    entries = emit_box_muller(v, sizes, turns, energy)
    return (
        entries
        if v.element == _SINGLE
        else b.fpext(entries, ir.VectorType(v.element, 4 * _COUNTERS))
    )


def _emit_rows(function: ir.Function, element: ir.Type) -> None:
    """Fill a matrix with the rows numbered first_row, first_row + row_step and so on.

    Each of the `length` real numbers of a row has the variance 1 / `parts`.
    """
    b = ir.IRBuilder(function.append_basic_block())
    address, stride, count, first_row, row_step, key, length, parts = function.args
    v, width = Vectors(b, element), 4 * _COUNTERS
    energy = b.fdiv(_SINGLE(2), b.sitofp(parts, _SINGLE))
    with cgutils.for_range(b, count) as loop:
        out = Rows(b.add(address, b.mul(stride, loop.index)), stride, element)
        row = b.add(first_row, b.mul(row_step, loop.index))
        with cgutils.for_range_slice(b, INDEX(0), length, INDEX(width)) as (entry, _):
            entries = _emit_entries(v, b.udiv(entry, INDEX(4)), row, key, energy)
            v.store_first(out, entry, entries, b.sub(length, entry))
    b.ret_void()


@intrinsic
def _define_generator(_: Any, entry: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, *_: Any) -> Any:
        element = context.get_value_type(entry)
        return define_function(builder, "draw", 8, lambda function: _emit_rows(function, element))

    return types.int64(entry), generate


@compiled()
def _compile_generator(entry: Any) -> int:
    return _define_generator(entry)


@cache
def get_generator_address(entry_size: int) -> int:
    """Return the address of the `Generator` of runtime.pxd, for this size of a real number."""
    return _compile_generator(np.dtype(f"f{entry_size}").type(0))
