"""Two MPI ranks of one thread against two threads in one process, on 1 GB: time and memory.

Each measurement is a job of its own, which runs this file as a script.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import fastlrmr as lr

N, Q, M = (60, 60, 60) if os.environ.get("FASTLRMR_BENCH_TINY") else (1000, 500, 250)
RANK = 4
REPEATS = 5


def shard(node, n=N, q=Q, m=M):
    """Half of the rows of every A_k, made without a temporary of that size."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((q, RANK)) @ rng.standard_normal((RANK, n))
    A = np.random.default_rng(node + 1).standard_normal((q, m // 2, n))
    return A, np.einsum("kmn,kn->mk", A, X)


def peak_bytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def best_time(function):
    return min(timeit.repeat(function, number=1, repeat=REPEATS))


def measure_threads():
    solve = partial(lr.recover, [shard(0), shard(1)], rank=RANK, n_threads=2)
    assert solve().converged
    return {"seconds": best_time(solve)}


def measure_ranks():
    from mpi4py import MPI

    from fastlrmr.mpi import recover

    comm = MPI.COMM_WORLD
    idle = peak_bytes()
    solve_small = partial(recover, *shard(comm.rank, 60, 60, 60), RANK, n_threads=1)
    small = solve_small()
    warm = peak_bytes()
    A, Y = shard(comm.rank)
    solve = partial(recover, A, Y, RANK, n_threads=1)
    result = solve()
    assert result.converged
    figures = {"seconds": best_time(solve), "rounds": result.n_iter, "passes": result.passes}
    for name, start in (("memory", idle), ("warm_memory", warm)):
        figures[name] = comm.allreduce((peak_bytes() - start) / (A.nbytes + Y.nbytes), MPI.MAX)
    figures["round"] = best_time(solve_small) / small.n_iter
    with threadpool_limits(1):
        figures["read"] = best_time(lambda: A.reshape(-1, N) @ A[0, 0])
    return figures if comm.rank == 0 else None


def launch(job):
    command = [sys.executable, __file__, job]
    if job == "ranks":
        positions = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        command = [shutil.which("mpiexec", path=positions), "-n", "2", *command]
    return json.loads(subprocess.check_output(command, stdin=subprocess.DEVNULL, timeout=600))


class TwoRanks:
    timeout = 900

    def setup_cache(self):
        # In this order the ranks find the kernels compiled, and their peak is not the compiler's.
        return {job: launch(job) for job in ("threads", "ranks")}

    def track_seconds(self, jobs):
        return jobs["ranks"]["seconds"]

    def track_time_over_threads(self, jobs):
        return jobs["ranks"]["seconds"] / jobs["threads"]["seconds"]

    def track_memory_over_shard(self, jobs):
        """The larger rank's peak above an idle import, over the size of its shard."""
        return jobs["ranks"]["memory"]

    def track_warm_memory_over_shard(self, jobs):
        """The same, above a process in which a small solve has loaded Numba's runtime."""
        return jobs["ranks"]["warm_memory"]

    def track_time_over_model(self, jobs):
        """The model is plain reads of the shard, plus the time of a tiny problem's rounds."""
        job = jobs["ranks"]
        return job["seconds"] / (job["passes"] * job["read"] + job["rounds"] * job["round"])

    def track_passes(self, jobs):
        return jobs["ranks"]["passes"]

    def track_rounds(self, jobs):
        return jobs["ranks"]["rounds"]

    def track_read_rate(self, jobs):
        return 8e-9 * N * Q * (M // 2) / jobs["ranks"]["read"]

    def track_seconds_a_tiny_round(self, jobs):
        return jobs["ranks"]["round"]

    track_seconds.unit = track_seconds_a_tiny_round.unit = "seconds"
    track_read_rate.unit = "GB/s"
    track_time_over_threads.unit = track_time_over_model.unit = "ratio"
    track_memory_over_shard.unit = track_warm_memory_over_shard.unit = "ratio"


JOBS = {"threads": measure_threads, "ranks": measure_ranks}

if __name__ == "__main__" and (figures := JOBS[sys.argv[1]]()):
    print(json.dumps(figures))
