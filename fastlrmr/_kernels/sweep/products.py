"""Two matrix products as functions of integers, which `runtime.pxd` declares and describes.

A matrix is an address, a row stride and a row count, so one compiled function serves whole, sliced,
ragged and memory-mapped data.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from .jit import compiled
from .tiles import (
    HEIGHT,
    INDEX,
    MAX_WIDTH,
    Prefetch,
    Rows,
    Tile,
    Vectors,
    emit_combination,
    emit_dots,
)

_TileEmitter = Callable[[Vectors, Tile], None]
_ARGUMENT_COUNT = 11


def _skip_rows(builder: ir.IRBuilder, rows: Rows, count: ir.Value) -> Rows:
    address = builder.add(rows.address, builder.mul(rows.stride, count))
    return Rows(address, rows.stride, rows.element)


def _emit_band(v: Vectors, emit_tile: _TileEmitter, band: Tile, count: ir.Value) -> None:
    """Cover `count` rows of `out` with tiles. None has a width of 1, unless `count` is 1."""
    builder = v.builder
    done_count = cgutils.alloca_once_value(builder, INDEX(0))
    with cgutils.for_range(builder, _count_parts(builder, count, MAX_WIDTH)):
        first = builder.load(done_count)
        remaining = builder.sub(count, first)
        is_last = builder.icmp_signed("<=", remaining, INDEX(MAX_WIDTH))
        is_halved = builder.icmp_signed("==", remaining, INDEX(MAX_WIDTH + 1))
        width = builder.select(is_halved, INDEX((MAX_WIDTH + 1) // 2), INDEX(MAX_WIDTH))
        width = builder.select(is_last, remaining, width)
        builder.store(builder.add(first, width), done_count)
        out = _skip_rows(builder, band.out, first)
        small = _skip_rows(builder, band.small, first)
        end = builder.append_basic_block()
        switch = builder.switch(width, end)
        for case in range(1, MAX_WIDTH + 1):
            block = builder.append_basic_block()
            switch.add_case(case, block)
            builder.position_at_end(block)
            emit_tile(v, band._replace(out=out, small=small, width=case))
            builder.branch(end)
        builder.position_at_end(end)


def _count_parts(builder: ir.IRBuilder, count: ir.Value, part_size: int) -> ir.Value:
    return builder.udiv(builder.add(count, INDEX(part_size - 1)), INDEX(part_size))


def _emit_product(
    function: ir.Function, emit_tile: _TileEmitter, working: ir.Type, stored: ir.Type
) -> None:
    """Cover the rows of `a` with bands. The last band repeats the last row as often as needed."""
    builder = ir.IRBuilder(function.append_basic_block())
    v = Vectors(builder, working)
    out = Rows(function.args[0], function.args[1], working)
    small = Rows(function.args[2], function.args[3], working)
    a = Rows(function.args[5], function.args[6], stored)
    small_count = function.args[4]
    row_count, length, prefetch_address, prefetch_size = function.args[7:]

    # The prefetches are spread evenly over the iterations, so that the memory bus is never idle.
    tile_count = builder.mul(
        _count_parts(builder, row_count, HEIGHT), _count_parts(builder, small_count, MAX_WIDTH)
    )
    iteration_count = builder.mul(tile_count, builder.udiv(length, INDEX(v.lanes)))
    step = builder.udiv(
        builder.add(prefetch_size, iteration_count), builder.add(iteration_count, INDEX(1))
    )
    prefetch = Prefetch(cgutils.alloca_once_value(builder, prefetch_address), step)

    last_row = builder.sub(row_count, INDEX(1))
    with cgutils.for_range_slice(builder, INDEX(0), row_count, INDEX(HEIGHT)) as (first, _):
        indices = [builder.add(first, INDEX(offset)) for offset in range(HEIGHT)]
        valid_flags = [builder.icmp_signed("<", index, row_count) for index in indices]
        indices = [
            builder.select(*pair, last_row) for pair in zip(valid_flags, indices, strict=True)
        ]
        rows = [_skip_rows(builder, a, index) for index in indices]
        band = Tile(out, small, rows, indices, valid_flags, length, 0, prefetch)
        _emit_band(v, emit_tile, band, small_count)
    builder.ret_void()


def define_function(
    builder: ir.IRBuilder, name: str, argument_count: int, emit: Callable[[ir.Function], None]
) -> ir.Value:
    """Add a C function of integers to the module, and return its address."""
    signature = ir.FunctionType(ir.VoidType(), [INDEX] * argument_count)
    function = ir.Function(builder.module, signature, f"fastlrmr_{name}")
    function.linkage = "internal"
    emit(function)
    return builder.ptrtoint(function, INDEX)


@intrinsic
def _define_products(_: Any, working: Any, entry: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, _: Any) -> Any:
        elements = context.get_value_type(working), context.get_value_type(entry)

        def define_product(emit_tile: _TileEmitter) -> ir.Value:
            return define_function(
                builder,
                emit_tile.__name__,
                _ARGUMENT_COUNT,
                lambda function: _emit_product(function, emit_tile, *elements),
            )

        addresses = [define_product(emit_dots), define_product(emit_combination)]
        return context.make_tuple(builder, signature.return_type, addresses)

    return types.UniTuple(types.int64, 2)(working, entry), generate


@compiled()
def _compile_products(working: Any, entry: Any) -> tuple[int, int]:
    return _define_products(working, entry)


@cache
def get_product_addresses(working_size: int, entry_size: int) -> tuple[int, int]:
    """Return the addresses of the dots and the combination, for these sizes of a real number."""
    return _compile_products(*(np.dtype(f"f{size}").type(0) for size in (working_size, entry_size)))
