"""Register tiles for the two small matrix products of a sweep, emitted as LLVM vector code.

LLVM's loop vectoriser prefers 256-bit vectors and cannot prefetch, so the tiles are spelt out.
The vectors are generic: LLVM lowers them to whatever the CPU has.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features

_HAS_AVX512 = "+avx512f" in (
    get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
)
VECTOR_BYTES = 64 if _HAS_AVX512 else 32
HEIGHT = 4  # BAND_HEIGHT in runtime.pxd
_LINE_BYTES = 64
MAX_WIDTH = 5 if _HAS_AVX512 else 3  # HEIGHT x MAX_WIDTH vectors must fit in the registers

INDEX, _LANE, _BIT = ir.IntType(64), ir.IntType(32), ir.IntType(1)


def _get_byte_size(element: ir.Type) -> int:
    return 4 if element == ir.FloatType() else 8


@dataclass
class Rows:
    """Equally spaced rows in memory."""

    address: ir.Value
    stride: ir.Value
    element: ir.Type


class Vectors:
    """Emits vector operations on the entries of rows, in the precision `element`."""

    def __init__(self, builder: ir.IRBuilder, element: ir.Type) -> None:
        self.builder, self.element = builder, element
        self.lanes = VECTOR_BYTES // _get_byte_size(element)
        self.zero = ir.VectorType(element, self.lanes)(None)

    def get_pointer(self, rows: Rows, row: int, entry: ir.Value, target: ir.Type) -> ir.Value:
        b = self.builder
        start = b.add(rows.address, b.mul(rows.stride, INDEX(row)))
        first = b.inttoptr(start, rows.element.as_pointer())
        return b.bitcast(b.gep(first, [entry]), target.as_pointer())

    def call(self, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result, [arg.type for arg in args])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, args)

    def _get_type_suffix(self, element: ir.Type) -> str:
        return f"v{self.lanes}f{8 * _get_byte_size(element)}"

    def load(self, rows: Rows, row: int, entry: ir.Value, mask: ir.Value | None) -> ir.Value:
        stored = ir.VectorType(rows.element, self.lanes)
        source = self.get_pointer(rows, row, entry, stored)
        if mask is None:
            vector = self.builder.load(source, align=1)
        else:
            name = f"llvm.masked.load.{self._get_type_suffix(rows.element)}"
            vector = self.call(name, stored, source, _LANE(1), mask, stored(None))
        return vector if stored == self.zero.type else self.builder.fpext(vector, self.zero.type)

    def store(self, rows: Rows, row: int, entry: ir.Value, vector: ir.Value) -> None:
        self.builder.store(vector, self.get_pointer(rows, row, entry, vector.type), align=1)

    def store_first(self, rows: Rows, entry: ir.Value, vector: ir.Value, count: ir.Value) -> None:
        """Store at most `count` lanes of a vector of any width."""
        b, lanes = self.builder, vector.type.count
        with b.if_else(b.icmp_signed("<", count, INDEX(lanes)), likely=False) as (part, whole):
            with part:
                name = f"llvm.masked.store.v{lanes}f{8 * _get_byte_size(self.element)}"
                target, mask = (
                    self.get_pointer(rows, 0, entry, vector.type),
                    self._build_lane_mask(count, lanes),
                )
                self.call(name, ir.VoidType(), vector, target, _LANE(1), mask)
            with whole:
                self.store(rows, 0, entry, vector)

    def multiply_add(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return self.call(f"llvm.fmuladd.{self._get_type_suffix(self.element)}", c.type, a, b, c)

    def shuffle(self, a: ir.Value, b: ir.Value, lanes: Any) -> ir.Value:
        return self.builder.shuffle_vector(a, b, ir.VectorType(_LANE, len(lanes))(list(lanes)))

    def splat(self, scalar: ir.Value, lanes: int | None = None) -> ir.Value:
        empty = ir.VectorType(scalar.type, lanes or self.lanes)(None)
        first = self.builder.insert_element(empty, scalar, _LANE(0))
        return self.shuffle(first, empty, [0] * empty.type.count)

    def _build_lane_mask(self, count: ir.Value, lanes: int) -> ir.Value:
        numbers, b = ir.VectorType(_LANE, lanes)(list(range(lanes))), self.builder
        return b.icmp_signed("<", numbers, self.splat(b.trunc(count, _LANE), lanes))

    def reduce_sums(self, vectors: list[ir.Value]) -> ir.Value:
        """Return one vector that holds the sum of each of `vectors`."""
        joined = vectors
        while len(joined) > 1:
            joined = [
                self._add_pairs(a, b, 2 * self.lanes)
                for a, b in zip(joined[::2], joined[1::2], strict=True)
            ]
        total = joined[0]
        while total.type.count > len(vectors):
            total = self._add_pairs(total, total, total.type.count)
        return total

    def _add_pairs(self, a: ir.Value, b: ir.Value, count: int) -> ir.Value:
        even, odd = (self.shuffle(a, b, range(first, count, 2)) for first in (0, 1))
        return self.builder.fadd(even, odd)

    def prefetch_lines(self, prefetch: "Prefetch") -> None:
        """Prefetch the next `step` bytes, which are at most as many as a tile reads in a step."""
        b, count = self.builder, HEIGHT * VECTOR_BYTES // _LINE_BYTES
        address = b.load(prefetch.cursor)
        for index in range(count):
            offset = b.udiv(b.mul(prefetch.step, INDEX(index)), INDEX(count))
            line = b.inttoptr(b.add(address, offset), ir.IntType(8).as_pointer())
            self.call("llvm.prefetch", ir.VoidType(), line, _LANE(0), _LANE(2), _LANE(1))
        b.store(b.add(address, prefetch.step), prefetch.cursor)

    def emit_row_loop(self, tile: "Tile", emit_body: Callable[..., None]) -> None:
        """Emit `emit_body(entry, mask)` for each vector of a row; only the last one is masked."""
        b, lanes = self.builder, INDEX(self.lanes)
        with cgutils.for_range(b, b.udiv(tile.length, lanes)) as loop:
            self.prefetch_lines(tile.prefetch)
            emit_body(b.mul(loop.index, lanes), None)
        remainder = b.urem(tile.length, lanes)
        with b.if_then(b.icmp_signed(">", remainder, INDEX(0))):
            emit_body(b.sub(tile.length, remainder), self._build_lane_mask(remainder, self.lanes))


class Prefetch(NamedTuple):
    cursor: ir.Value  # points to the next address
    step: ir.Value  # in bytes, for each vector of a tile's rows


class Tile(NamedTuple):
    """HEIGHT rows of `a` against `width` rows of `small` and of `out`."""

    out: Rows
    small: Rows
    a: list[Rows]  # one for each row
    indices: list[ir.Value]  # of those rows
    valid_flags: list[ir.Value]  # false for a row that only fills the band
    length: ir.Value
    width: int
    prefetch: Prefetch


def emit_dots(v: Vectors, tile: Tile) -> None:
    """out[j, i] = small[j] . a[i]"""
    b = v.builder
    sums = [[cgutils.alloca_once_value(b, v.zero) for _ in range(tile.width)] for _ in tile.a]

    def emit_body(entry: ir.Value, mask: ir.Value | None) -> None:
        # In this order, the sums and the operands fit in the registers.
        vectors = [v.load(tile.small, j, entry, mask) for j in range(tile.width)]
        for row, row_sums in zip(tile.a, sums, strict=True):
            a = v.load(row, 0, entry, mask)
            for vector, total in zip(vectors, row_sums, strict=True):
                b.store(v.multiply_add(a, vector, b.load(total)), total)

    v.emit_row_loop(tile, emit_body)
    for j in range(tile.width):
        v.store(
            tile.out, j, tile.indices[0], v.reduce_sums([b.load(row_sums[j]) for row_sums in sums])
        )


def emit_combination(v: Vectors, tile: Tile) -> None:
    """out[j] += sum_i small[j, i] a[i]"""
    b = v.builder

    def load_factor(j: int, index: ir.Value, is_valid: ir.Value) -> ir.Value:
        factor = b.load(v.get_pointer(tile.small, j, index, v.element))
        return v.splat(b.select(is_valid, factor, v.element(0)))

    factors = [
        [load_factor(j, *row) for row in zip(tile.indices, tile.valid_flags, strict=True)]
        for j in range(tile.width)
    ]

    def emit_body(entry: ir.Value, mask: ir.Value | None) -> None:
        totals = [v.load(tile.out, j, entry, None) for j in range(tile.width)]
        for i, row in enumerate(tile.a):
            a = v.load(row, 0, entry, mask)
            totals = [v.multiply_add(factors[j][i], a, total) for j, total in enumerate(totals)]
        for j, total in enumerate(totals):
            v.store(tile.out, j, entry, total)

    v.emit_row_loop(tile, emit_body)
