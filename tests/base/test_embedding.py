"""Processes, threads, caches and interrupts, each in a real subprocess."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import fastlrmr

# Large enough that the Numba sweep and the Cython median both go parallel.
WORK = """
import hashlib, numpy as np, fastlrmr as lr

def work(_=None):
    p = lr.make_problem(n=200, q=120, rank=2, m=60)
    X = lr.recover(p.A, p.Y, 2, nodes=3, adversary=lr.Adversary("alie", [0])).X
    assert p.error(X) < 1e-9
    median = lr.geometric_median(np.random.default_rng(0).standard_normal((12, 50_000)))
    return hashlib.sha1(X.tobytes() + median.tobytes()).hexdigest()

if __name__ == "__main__":
"""


def layers():
    try:
        import numba.np.ufunc.omppool  # noqa: F401
    except ImportError:
        return ["workqueue"]
    return ["workqueue", "omp"]


@pytest.mark.parametrize("layer", layers())
def test_python_threads_and_then_a_fork_pool(run_python, layer):
    body = """
    import multiprocessing, numba, concurrent.futures, warnings
    first = work()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, range(8))) == {first}
    warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, on forking with threads
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert set(pool.map_async(work, range(4)).get(120)) == {first}
    print(numba.threading_layer())
    """
    assert run_python(WORK + body, NUMBA_THREADING_LAYER=layer).strip() == layer


def test_spawn_and_joblib(run_python):
    body = """
    import joblib, multiprocessing
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        spawned = pool.map(work, range(2))
    print(len({work(), *spawned, *joblib.Parallel(2)(joblib.delayed(work)() for _ in range(2))}))
    """
    assert run_python(WORK + body) == "1\n"


def test_bits_are_the_same_at_any_thread_count_and_from_another_counts_cache(run_python, tmp_path):
    def bits(count):
        names = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
        threads = dict.fromkeys(names, str(count))
        return run_python(WORK + "    print(work())", NUMBA_CACHE_DIR=str(tmp_path), **threads)

    first = bits(2)
    cached = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.nbc")}
    assert cached
    assert bits(1) == bits(3) == first
    assert cached == {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.nbc")}


def test_runs_uncached_where_nothing_can_be_written(run_python, tmp_path):
    # A file where each cache directory would go stops root too, which permissions would not.
    package = tmp_path / "fastlrmr"
    shutil.copytree(Path(fastlrmr.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    for module in package.glob("_kernels/*/__init__.py"):
        blocked = module.with_name("__pycache__")
        blocked.touch()
    body = """
    p = lr.make_problem(n=30, q=30, rank=2, m=20)
    print(lr.recover(p.A, p.Y).converged, lr.__file__)
    """
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    assert run_python(WORK + body, **homes) == f"True {package / '__init__.py'}\n"
    assert not list(tmp_path.rglob("*.nbi"))


def test_the_callers_threads_and_random_state_are_left_alone(run_python):
    body = """
    import numba, random, scipy.linalg, threadpoolctl
    numba.set_num_threads(2)
    threadpoolctl.threadpool_limits(2)

    def state():
        pools = {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
        return pools, numba.get_num_threads(), random.getstate(), str(np.random.get_state())

    before = state()
    work()
    p = lr.make_problem(n=200, q=120, rank=2, m=60)
    lr.recover(p.A, p.Y, 2, n_threads=3, seed=None)
    try:
        lr.recover(p.A, p.Y, 2, callback=lambda record: 1 / 0)
    except ZeroDivisionError:
        print(state() == before)
    """
    assert run_python(WORK + body, NUMBA_NUM_THREADS="3") == "True\n"


def test_heavy_extras_are_not_imported(run_python):
    body = """
    import sys
    work()
    print({"matplotlib", "joblib", "tqdm", "mpi4py", "h5py", "pandas"} & set(sys.modules))
    """
    assert run_python(WORK + body) == "set()\n"


def test_ctrl_c_stops_an_endless_solve_and_the_next_one_works():
    source = """
import fastlrmr as lr
p = lr.make_problem(n=300, q=300, rank=3, m=100, condition=1000)
def note(record):
    if record.index == 3:
        print(flush=True)
try:
    lr.recover(p.A, p.Y, 3, method="altgdmin", max_iter=10**9, callback=note)
except KeyboardInterrupt:
    print("interrupted", lr.recover(p.A, p.Y, 3).converged)
"""
    options = {"stdout": subprocess.PIPE, "text": True}
    restore = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with subprocess.Popen([sys.executable, "-c", restore + source], **options) as process:
        process.stdout.readline()
        os.kill(process.pid, signal.SIGINT)
        try:
            assert process.communicate(timeout=60)[0] == "interrupted True\n"
        finally:
            process.kill()
