"""Partition the rows of a kernel among threads. No result depends on the partition."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numba

from .._base.threads import acquire_thread_team, serial_blas

_MIN_VECTORS_PER_THREAD = (
    1 << 13
)  # for each thread; with fewer, the dispatch costs more than it saves

ForRanges = Callable[[Callable[[int, int], None], int], None]


@contextmanager
def open_thread_pool(vectors: int) -> Iterator[ForRanges]:
    """Yield `for_ranges(work, count)`, whose calls of `work(start, stop)` cover range(count)."""
    useful = vectors // _MIN_VECTORS_PER_THREAD
    with serial_blas(), acquire_thread_team(useful > 1) as granted:
        threads = min(numba.get_num_threads(), useful) if granted else 1
        with ThreadPoolExecutor(threads) as pool:

            def for_ranges(work: Callable[[int, int], None], count: int) -> None:
                edges = [count * thread // threads for thread in range(threads + 1)]
                others = pool.map(work, edges[1:-1], edges[2:])
                work(*edges[:2])
                list(others)

            yield for_ranges
