"""BLAS limits and forks, each in a real subprocess."""

import sys

import pytest

OVERLAPPING_SOLVES = """
import threading, concurrent.futures, threadpoolctl, fastlrmr as lr

def limits():
    pools = threadpoolctl.threadpool_info()
    return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}

p = lr.make_problem(n=30, q=30, rank=2, m=20)
first_in, second_in, first_out = (threading.Event() for _ in range(3))
before, during = limits(), set()

def solve(arrived, may_leave):
    def hold(record):
        arrived.set()
        assert may_leave.wait(200)
        during.update(limits())
    lr.recover(p.A, p.Y, 2, callback=hold)
    return limits()

with concurrent.futures.ThreadPoolExecutor(1) as pool:  # its thread outlives its solve
    first = pool.submit(solve, first_in, second_in)
    first.add_done_callback(lambda _: first_out.set())
    assert first_in.wait(200)
    after = solve(second_in, first_out)
    first.result()
    print(during, after == before == pool.submit(limits).result(), end=" ")
    with threadpoolctl.threadpool_limits(3):
        print(limits())
"""

IMPORT_AFTER_FORK = """
import multiprocessing, sys, numba, numpy as np

@numba.njit(parallel=True)
def total(values):
    return values.sum()

def child():
    import fastlrmr as lr
    from fastlrmr._base.threads import acquire_thread_team
    p = lr.make_problem(n=200, q=120, rank=2, m=60)
    assert p.error(lr.recover(p.A, p.Y, 2).X) < 1e-9
    lr.geometric_median(np.random.default_rng(0).standard_normal((12, 50_000)))
    with acquire_thread_team() as parallel:
        print("parallel" if parallel else "serial", flush=True)

if sys.argv[1] == "after parallel code":
    total(np.ones(1000))
process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
process.start()
process.join(200)
print(process.exitcode)
"""


def test_solves_that_overlap_in_threads_leave_blas_as_it_was(run_python):
    assert run_python(OVERLAPPING_SOLVES, OPENBLAS_NUM_THREADS="2") == "{1} True {3}\n"


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_numpys_and_scipys_blas_are_both_found(run_python):
    source = """
    import os, re, fastlrmr._base.threads as threads
    controllers = [threads._get_blas_controller(per_thread=each) for each in (True, False)]
    found = {os.path.realpath(each["filepath"]) for c in controllers for each in c.info()}
    loaded = set(re.findall(r"/\\S*/lib[^/\\s]*openblas\\S*", open("/proc/self/maps").read()))
    print(loaded - found)
    """
    assert run_python(source) == "set()\n"


@pytest.mark.skipif(sys.platform != "linux", reason="GNU OpenMP")
@pytest.mark.parametrize(
    ("when", "mode"), [("after parallel code", "serial"), ("at once", "parallel")]
)
def test_a_forked_child_may_be_the_first_to_import(run_python, when, mode):
    pytest.importorskip("numba.np.ufunc.omppool", exc_type=ImportError)
    quiet = {"PYTHONWARNINGS": "ignore::DeprecationWarning"}  # Python's, on forking with threads
    output = run_python(IMPORT_AFTER_FORK, when, NUMBA_THREADING_LAYER="omp", **quiet)
    assert output == f"{mode}\n0\n"
