"""Numba's disk cache and its switches, each in a real subprocess."""

import re
from pathlib import Path

import numba
import pytest
from packaging.specifiers import SpecifierSet

# Both processes read the index before either writes. Then the first writes its index last, and
# the second its code last.
RACE = """
import multiprocessing, sys, numpy as np
from numba.core.caching import IndexDataCacheFile as File
from fastlrmr._kernels.sweep.jit import compiled

@compiled()
def first(values):
    return values[0]

def compile_cold(dtype, barrier, turns):
    def in_turn(write, turn):
        def patched(*arguments):
            for now in range(2):
                barrier.wait(100)
                if now == turn:
                    write(*arguments)
        return patched
    File._save_index, File._save_data = map(in_turn, (File._save_index, File._save_data), turns)
    first(np.ones(1, dtype))

if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(2)
    racers = [
        context.Process(target=compile_cold, args=(dtype, barrier, turns))
        for dtype, turns in (("f", (1, 0)), ("d", (0, 1)))
    ]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join()
        assert racer.exitcode == 0
    print(*(first(np.full(1, 3, dtype)) for dtype in "fd"), len(first.stats.cache_hits))
"""


def test_two_cold_processes_of_different_types_share_a_cache(run_python, tmp_path):
    assert run_python(RACE, NUMBA_CACHE_DIR=str(tmp_path)) == "3.0 3.0 2\n"


def test_a_solve_runs_uncached_when_the_cache_has_no_room(run_python, tmp_path):
    pytest.importorskip("resource")
    source = """
    import resource, fastlrmr as lr
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
    p = lr.make_problem(n=30, q=30, rank=2, m=20)
    print(lr.recover(p.A, p.Y).converged)
    """
    assert run_python(source, NUMBA_CACHE_DIR=str(tmp_path)) == "True\n"
    assert not list(tmp_path.rglob("*.nbc*"))


def test_with_numba_turned_off_the_package_imports_and_a_solve_says_why_not(run_python):
    source = """
    import fastlrmr as lr, numpy as np, pytest
    for size in (20, 200):  # the larger takes the parallel route
        A = np.random.default_rng(0).standard_normal((size, 20, size))
        with pytest.raises(RuntimeError, match="unset NUMBA_DISABLE_JIT"):
            lr.recover(A, A[..., 0].T)
        with pytest.raises(RuntimeError, match="unset NUMBA_DISABLE_JIT"):
            lr.make_problem(n=size, q=size, rank=2, m=20)
    print(lr.geometric_median([[0], [1], [5]]))
    """
    assert run_python(source, NUMBA_DISABLE_JIT="1") == "[1.]\n"


def test_the_range_of_numba_is_closed_and_holds_the_version_under_test():
    project = (Path(__file__).parents[2] / "pyproject.toml").read_text()
    allowed = SpecifierSet(re.search(r'"numba(.*?)"', project)[1])
    assert {bound.operator for bound in allowed} == {">=", "<"}
    assert numba.__version__ in allowed


@pytest.mark.parametrize("kept_fraction", [0, 0.5])
@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_truncated_cache_file_is_replaced(run_python, tmp_path, pattern, kept_fraction):
    source = """
    from fastlrmr._kernels.sweep.jit import compiled
    import os
    os.utime(__file__, (0, 0))  # the cache is keyed on the time of the source

    @compiled()
    def add_one(value):
        return value + 1

    print(add_one(1), len(add_one.stats.cache_hits))
    """
    run_python(source, NUMBA_CACHE_DIR=str(tmp_path))
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    outputs = [run_python(source, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert outputs == ["2 0\n", "2 1\n"]
