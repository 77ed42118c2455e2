"""The workloads, and the clocks that the benchmarks share."""

import os
import time
import timeit
import tracemalloc
from importlib import import_module
from operator import attrgetter
from typing import NamedTuple

import numpy as np

import fastlrmr as lr

TINY = "FASTLRMR_BENCH_TINY" in os.environ  # only to prove that the suite runs


class Workload(NamedTuple):
    """Gaussian A and B under a row split, with `attackers` sending the reverse gradient."""

    n: int
    q: int
    rank: int
    m: int
    nodes: int = 1
    attackers: int = 0

    def problem(self, seed=1, **options):
        return lr.make_problem(self.n, self.q, self.rank, self.m, seed=seed, **options)

    def solve(self, A, Y, **options):
        adversary = lr.Adversary("reverse_gradient", range(self.attackers))
        defaults = {"rank": self.rank, "nodes": self.nodes, "adversary": adversary}
        return lr.recover(A, Y, **defaults | options)


WORKLOADS = {
    "paper": Workload(600, 600, 4, 198, 6, 2),
    "ten-nodes": Workload(300, 300, 4, 200, 10, 3),
    "small": Workload(100, 100, 2, 40, 4, 1),
    "central": Workload(600, 600, 4, 80),
    "high-rank": Workload(500, 300, 20, 400, 4, 1),
    "many-nodes": Workload(200, 400, 3, 1000, 100, 25),
    "wide": Workload(50, 50000, 3, 20),
    "tall": Workload(5000, 100, 2, 500),
}


def workload(name):
    return Workload(30, 40, 2, 48, 4, 1) if TINY else WORKLOADS[name]


def cases(values):
    """All the values of a parameter, or just the first in a tiny run."""
    return list(values)[: 1 if TINY else None]


def optional(name):
    try:
        return import_module(name)
    except ImportError:
        raise NotImplementedError(f"{name} is not installed") from None  # which asv skips


def best_time(function):
    """The fastest of the calls that fit in about half a second, and of at least two."""
    first = timeit.timeit(function, number=1)
    budget = 0 if TINY else 0.5
    return min(first, *timeit.repeat(function, number=1, repeat=max(1, int(budget / first))))


def ratio(numerator, denominator):
    """The median ratio of two clocks, read in turn, since a shared machine's speed drifts."""

    def rested(clock):
        time.sleep(0 if TINY else 0.15)  # lets the other side's threads stop spinning
        return clock()

    turns = range(1 if TINY else 5)
    return float(np.median([rested(numerator) / rested(denominator) for _ in turns]))


def clock(function):
    return lambda: best_time(function)


def read_clock(A):
    """Times one read of A: the faster of two multi-threaded BLAS calls."""
    flat = A.reshape(-1)[: A.size // 2 * 2].view(np.float64)
    rows = flat[: flat.size // 512 * 512].reshape(-1, 512)
    return lambda: min(best_time(lambda: flat @ flat), best_time(lambda: rows @ rows[0]))


def measure_extra_bytes(function):
    """The peak of the memory that a call allocates."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


if TINY:  # asv forks each benchmark from here, which saves a second of loading the kernels in each
    workload("").solve(*attrgetter("A", "Y")(workload("").problem()))
