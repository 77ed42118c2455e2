"""The discrete Fourier transform of a line of vectors, by Stockham's algorithm, for any length."""

from functools import cache
from typing import NamedTuple

import numpy as np

from ..._base.types import Array
from ..sweep.jit import compiled, inlined
from .lanes import add_product, load, multiply_by_i, store, zero


class Plan(NamedTuple):
    """The factors of a length n, and the powers of exp(-2 pi i / n)."""

    radices: Array
    roots: Array


@cache
def create_plan(n: int) -> Plan:
    """Return the plan for lines of length n."""
    radices, rest = [], n
    for radix in (4, *range(2, n + 1)):
        while rest % radix == 0:
            radices.append(radix)
            rest //= radix
    return Plan(np.array(radices, np.intp), np.exp(-2j * np.pi * np.arange(n) / n).astype("F"))


@inlined
def _apply_radix_2(line: Array, side: int, stride: int, roots: Array) -> None:
    gap = len(roots) // 2
    for twiddle_index in range(0, gap, stride):
        for i in range(twiddle_index, twiddle_index + stride):
            a, b = load(line, (side, i)), load(line, (side, i + gap))
            store(line, (1 - side, i + twiddle_index), a + b)
            store(line, (1 - side, i + twiddle_index + stride), (a - b) * roots[twiddle_index])


@inlined
def _apply_radix_4(line: Array, side: int, stride: int, roots: Array) -> None:
    gap, twiddle_index = len(roots) // 4, 0
    while twiddle_index < gap:
        first, second, third = (
            roots[twiddle_index],
            roots[2 * twiddle_index],
            roots[3 * twiddle_index],
        )
        for i in range(twiddle_index, twiddle_index + stride):
            a, b = load(line, (side, i)), load(line, (side, i + gap))
            c, d = load(line, (side, i + 2 * gap)), load(line, (side, i + 3 * gap))
            out, odd = i + 3 * twiddle_index, multiply_by_i(b - d)
            store(line, (1 - side, out), (a + c) + (b + d))
            store(line, (1 - side, out + stride), (a - c - odd) * first)
            store(line, (1 - side, out + 2 * stride), ((a + c) - (b + d)) * second)
            store(line, (1 - side, out + 3 * stride), (a - c + odd) * third)
        twiddle_index += stride


@inlined
def _apply_odd_radix(line: Array, side: int, stride: int, roots: Array, radix: int) -> None:
    """Inputs j and -j share their cosines and sines, and so do outputs k and -k."""
    n, gap = len(roots), len(roots) // radix
    for twiddle_index in range(0, gap, stride):
        for i in range(twiddle_index, twiddle_index + stride):
            out = i + (radix - 1) * twiddle_index
            for k in range(radix // 2 + 1):
                even, odd, angle = load(line, (side, i)), zero(), 0
                for j in range(1, radix // 2 + 1):
                    angle += k * gap - (n if angle + k * gap >= n else 0)
                    a, b = load(line, (side, i + j * gap)), load(line, (side, i + n - j * gap))
                    even = add_product(even, a + b, roots[angle].real)
                    odd = add_product(odd, a - b, roots[angle].imag)
                minus_k = radix - k if k else 0
                low, high = even + multiply_by_i(odd), even - multiply_by_i(odd)
                store(line, (1 - side, out + k * stride), low * roots[k * twiddle_index])
                store(
                    line, (1 - side, out + minus_k * stride), high * roots[minus_k * twiddle_index]
                )


@compiled()
def transform(line: Array, side: int, plan: Plan) -> int:
    """Transform line[side], where `line` is (2, n), without scaling. Return the result's side."""
    stride, roots = 1, plan.roots
    for radix in plan.radices:
        if radix == 4:
            _apply_radix_4(line, side, stride, roots)
        elif radix == 2:
            _apply_radix_2(line, side, stride, roots)
        else:
            _apply_odd_radix(line, side, stride, roots, radix)
        side, stride = 1 - side, stride * radix
    return side
