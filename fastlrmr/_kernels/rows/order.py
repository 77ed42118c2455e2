"""Order statistics of each column, by a sorting network that handles many columns at once."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import get_num_threads, prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from ..._base.threads import acquire_thread_team
from ..._base.types import Array
from ..sweep.jit import compiled, inlined

_LANES = 16  # columns sorted together: two cache lines a row, so that 256 rows fit in 32 KB
_VECTOR = ir.VectorType(ir.DoubleType(), _LANES)
_LINE = 64  # bytes
_PARALLEL_ENTRIES = 2**17  # with fewer, starting threads costs more than they save


def _get_vector_address(
    context: Any, builder: ir.IRBuilder, kind: Any, array: Any, index: Any
) -> ir.Value:
    """Return the address of array.flat[index] as a vector's: a loop this short would be slow."""
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _VECTOR.as_pointer())


@intrinsic
def _copy(_: Any, source: Any, i: Any, target: Any, j: Any) -> Any:
    """Copy the lanes at source.flat[i] to target.flat[j]."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        lanes = builder.load(_get_vector_address(context, builder, source, *args[:2]), align=8)
        builder.store(lanes, _get_vector_address(context, builder, target, *args[2:]), align=8)

    return types.void(source, types.intp, target, types.intp), emit


@intrinsic
def _sum_rows(_: Any, block: Any, factor: Any, out: Any) -> Any:
    """Set `out` to the sum of factor * row, which stays in registers until the end."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        total = cgutils.alloca_once_value(builder, _VECTOR(None))
        one = builder.insert_element(_VECTOR(None), args[1], ir.IntType(32)(0))
        factors = builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), _LANES)(None))
        size = context.make_array(block)(context, builder, args[0]).nitems
        with cgutils.for_range_slice(builder, size.type(0), size, size.type(_LANES)) as (i, _):
            row = builder.load(_get_vector_address(context, builder, block, args[0], i), align=8)
            builder.store(builder.fadd(builder.load(total), builder.fmul(factors, row)), total)
        target = _get_vector_address(context, builder, out, args[2], size.type(0))
        builder.store(builder.load(total), target, align=8)

    return types.void(block, types.float64, out), emit


def _build_sorting_network(*pairs: tuple[int, int]) -> Any:
    """Make a kernel's call f(block, a, b, c, d) that puts these pairs of four rows in order.

    Stores limit the speed, and two stages in registers need half as many.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        starts = [builder.mul(row, row.type(_LANES)) for row in args[1:]]
        addresses = [
            _get_vector_address(context, builder, signature.args[0], args[0], i) for i in starts
        ]
        rows = [builder.load(address, align=8) for address in addresses]
        for i, j in pairs:
            x = rows[i]
            y = rows[j]
            rows[i], rows[j] = (builder.select(builder.fcmp_ordered(t, x, y), x, y) for t in "<>")
        for row, address in zip(rows, addresses, strict=True):
            builder.store(row, address, align=8)

    return intrinsic(lambda _, block, a, b, c, d: (types.void(block, *[types.intp] * 4), emit))


_mirrored_stages = _build_sorting_network((0, 3), (1, 2), (0, 1), (2, 3))
_shifted_stages = _build_sorting_network((0, 2), (1, 3), (0, 1), (2, 3))


@inlined
def _advance_in_first_quarter(row: int, quarter: int) -> int:
    return ((row | 3 * quarter) + 1) & ~(3 * quarter)


@inlined
def _split_in_quarters(block: Array, start: int, stop: int, quarter: int) -> None:
    """Split each bitonic run of four quarters into four bitonic runs, which are in order."""
    row = start
    while row + quarter < stop:
        _shifted_stages(block, row, row + quarter, row + 2 * quarter, row + 3 * quarter)
        row = _advance_in_first_quarter(row, quarter)


@inlined
def _merge_pairs_of_runs(block: Array, count: int, quarter: int, cut: int) -> None:
    """Merge sorted runs of two quarters into runs of four, in the order that `_sort` promises."""
    row = 0
    while row + quarter < count:
        mirror = row ^ (4 * quarter - 1)
        _mirrored_stages(block, row, row + quarter, mirror - quarter, mirror)
        row = _advance_in_first_quarter(row, quarter)
    run = quarter
    while run > 1:
        run = max(run // 4, 1)
        if cut and 4 * quarter >= count:  # in the last merge, only the runs across a cut matter
            for edge in (cut, count - cut):
                start = edge & -(4 * run)
                _split_in_quarters(block, start, min(start + 4 * run, count), run)
        else:
            _split_in_quarters(block, 0, count, run)


@inlined
def _sort(block: Array, count: int, cut: int) -> None:
    """Sort each column by Batcher's bitonic network. Inf pads `count` rows to a power of two.

    With a `cut`, so many values go to each end, and the three parts may be in any order inside.
    """
    _split_in_quarters(block, 0, count, 1)  # this sorts the pairs
    quarter = 1
    while 2 * quarter < count:
        _merge_pairs_of_runs(block, count, quarter, cut)
        quarter *= 2


@inlined
def _load(rows: Array, first: int, block: Array) -> None:
    count, dimension = rows.shape
    for i in range(count):
        if first + _LANES <= dimension:
            _copy(rows, i * dimension + first, block, i * _LANES)
        else:
            for j in range(dimension - first):
                block[i, j] = rows[i, first + j]


@inlined
def _fold(block: Array, keep: int, median: Array) -> None:
    """Move the `keep` values nearest to the median into the first rows, in any order.

    They are consecutive, so they hold exactly one of the rows i, i + keep, i + 2 keep and so on.
    """
    count = len(block)
    for j in range(_LANES):
        median[j] = block[(count - 1) // 2, j] / 2 + block[count // 2, j] / 2
    for row in range(keep, count):
        for j in range(_LANES):
            kept = block[row % keep, j]
            candidate = block[row, j]
            block[row % keep, j] = candidate if candidate - median[j] < median[j] - kept else kept


@inlined
def _allocate_padded_block(count: int) -> Array:
    """Return `count` rows of zeros on cache lines, then rows of Inf up to a power of two."""
    height = 4
    while height < count:
        height *= 2
    space = np.zeros(height * _LANES + _LINE // 8)
    skip = (_LINE - np.intp(space.ctypes.data) % _LINE) // 8
    space[skip + count * _LANES :] = np.inf
    return space[skip : skip + height * _LANES].reshape(height, _LANES)


@compiled()
def _fill(rows: Array, cut: int, keep: int, means: Array, start: int, stop: int) -> None:
    count = len(rows)
    median = np.empty(_LANES)
    block = _allocate_padded_block(count)
    folds = keep < count - 2 * cut
    share = 1 / keep  # applied first, since the sum could overflow
    for run in range(start, stop):
        _load(rows, run * _LANES, block)
        _sort(block, count, 0 if folds else cut)
        if folds:
            _fold(block[cut : count - cut], keep, median)
        _sum_rows(block[cut : cut + keep], share, means[run])


@compiled(parallel=True)
def _fill_in_parallel(rows: Array, cut: int, keep: int, means: Array, tasks: int) -> None:
    for task in prange(tasks):
        k = np.intp(task)
        _fill(rows, cut, keep, means, k * len(means) // tasks, (k + 1) * len(means) // tasks)


def compute_central_means(rows: Array, cut: int, keep: int, threaded: bool) -> Array:
    """Drop `cut` values at each end of a column, and average the `keep` nearest to its median.

    The rows must be finite.
    """
    rows = np.ascontiguousarray(rows, float)
    means = np.zeros((-(-rows.shape[1] // _LANES), _LANES))
    with acquire_thread_team(threaded and rows.size >= _PARALLEL_ENTRIES) as parallel:
        if parallel:
            _fill_in_parallel(rows, cut, keep, means, get_num_threads())
        else:
            _fill(rows, cut, keep, means, 0, len(means))
    return means.reshape(-1)[: rows.shape[1]]
