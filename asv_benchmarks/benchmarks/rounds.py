"""One full-batch round, the server's work included, and the sweep kernel inside it."""

import warnings
from functools import partial

import numpy as np

import fastlrmr as lr
from fastlrmr._backends.dense import DenseBackend
from fastlrmr._backends.interface import Prior, SweepInput
from fastlrmr._config import CONFIG
from fastlrmr._data.dataset import load
from fastlrmr._data.splits import RowSplit
from fastlrmr._node.steps import create_plain_model

from .baseline import run_numpy_round, select_fastest_product
from .common import (
    TINY,
    WORKLOADS,
    Workload,
    cases,
    clock,
    ratio,
    read_clock,
    workload,
)


def round_clock(case, p, max_iter=9, **options):
    """Times a round of the published method, all of whose rounds read the whole of A."""
    start = np.linalg.qr(p.U + 0.01)[0]

    def seconds():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", lr.ConvergenceWarning)
            result = case.solve(
                p.A, p.Y, method="altgdmin", init=start, max_iter=max_iter, **options
            )
        return np.diff([record.seconds for record in result.history]).min()

    seconds()
    return seconds


class AgainstNumpy:
    params = (cases([1, 2, 3, 4, 6, 8, 11, 16, 24, 32]), cases(["float64", "float32"]))
    param_names = ["rank", "dtype"]

    def track_speedup(self, rank, dtype):
        case = workload("") if TINY else Workload(600, 400, rank, 200, 2)
        p = case.problem(dtype=dtype)
        peer = partial(run_numpy_round, p.A, p.Y, p.U, case.nodes, select_fastest_product(p.A, p.U))
        return ratio(clock(peer), round_clock(case, p))


class AgainstARead:
    params = cases(name for name in WORKLOADS if name not in ("small", "high-rank"))
    param_names = ["workload"]

    def track_reads(self, name):
        p = workload(name).problem()
        rounds = min(max(int(3e10 / p.A.nbytes), 9), 60)  # as many tries as the read gets
        return ratio(round_clock(workload(name), p, rounds), read_clock(p.A))


class Threads:
    def track_speedup_of_two(self):
        """A is 24 MB, which fits in the last-level cache."""
        case = workload("") if TINY else Workload(250, 120, 12, 100)
        p = case.problem()
        return ratio(round_clock(case, p, n_threads=1), round_clock(case, p, n_threads=2))


class Sweep:
    params = cases(["paper", "high-rank", "wide"])
    param_names = ["workload"]

    def setup(self, name):
        case = workload(name)
        p = case.problem()
        data = load(p.A, p.Y)
        U = np.linalg.qr(p.U + 0.01)[0]
        blocks = RowSplit().share_out(data, case.nodes)
        sweep = SweepInput(blocks, blocks.whole, data.y, U, np.ones((case.nodes, 2)))
        prior = Prior.from_model(create_plain_model(U), CONFIG, data.epsilon)
        self.sweep = partial(DenseBackend(data.A).fit_blocks, sweep, prior)
        self.peer = partial(
            run_numpy_round, p.A, p.Y, U, case.nodes, select_fastest_product(p.A, U)
        )
        self.sweep()

    def time_sweep(self, name):
        self.sweep()

    def time_numpy_round(self, name):
        self.peer()

    def peakmem_sweep(self, name):
        self.sweep()

    def track_error(self, name):
        expected = self.peer()[0]
        return float(np.linalg.norm(self.sweep().gradient - expected) / np.linalg.norm(expected))
