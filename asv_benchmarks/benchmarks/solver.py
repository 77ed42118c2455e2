"""Whole solves with default settings, against a read of A and the NumPy baseline."""

import gc
import os
import shutil
import subprocess
import sys
import tempfile
import timeit
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import fastlrmr as lr

from .baseline import select_fastest_product, solve_with_numpy
from .common import (
    TINY,
    WORKLOADS,
    Workload,
    best_time,
    cases,
    clock,
    measure_extra_bytes,
    ratio,
    read_clock,
    workload,
)
from .workloads import MIN_ERROR, generate_reference_iterates, run_reference_solver


def measure_speedup_over_numpy(case, p):
    solve = partial(case.solve, p.A, p.Y)
    assert p.error(solve().X) < 2e-9
    before = best_time(solve)
    product = select_fastest_product(p.A, p.U)
    step = 0.25 if case.n > 10 * case.q else 0.5  # for a tall X, the published step diverges
    arguments = (p.A, p.Y, case.rank, case.nodes, case.attackers, product, step)
    found = []
    seconds = min(
        timeit.repeat(
            lambda: found.append(solve_with_numpy(*arguments)[0]),
            number=1,
            repeat=5 if p.A.nbytes < 1e7 else 1,
        )
    )
    assert p.error(found[0]) < 2e-9
    return 2 * seconds / (before + best_time(solve))


class Solve:
    params = cases(WORKLOADS)
    param_names = ["workload"]

    def setup(self, name):
        self.case = workload(name)
        self.p = self.case.problem()
        self.solve = partial(self.case.solve, self.p.A, self.p.Y)
        self.result = self.solve()

    def time_solve(self, name):
        self.solve()

    def peakmem_solve(self, name):
        self.solve()

    def track_error(self, name):
        return self.p.error(self.result.X)

    def track_passes(self, name):
        return self.result.passes

    def track_extra_memory_over_a(self, name):
        return measure_extra_bytes(self.solve) / self.p.A.nbytes

    def track_reads(self, name):
        return ratio(clock(self.solve), read_clock(self.p.A))

    def track_speedup_over_numpy(self, name):
        return measure_speedup_over_numpy(self.case, self.p)

    def track_speedup_over_reference(self, name):
        """The reference solver has the pooled honest rows, and stops at an error of 1e-9."""
        case, p = self.case, self.p
        first_row = case.attackers * case.m // case.nodes
        A, Y = np.ascontiguousarray(p.A[:, first_row:]), np.ascontiguousarray(p.Y[first_row:].T)
        iterates = zip(range(1, 1000), generate_reference_iterates(A, Y, case.rank), strict=False)
        count = next(index for index, (U, B) in iterates if p.error(U @ B.T) < MIN_ERROR)
        run_reference = partial(run_reference_solver, A, Y, case.rank, count)
        return best_time(run_reference) / best_time(self.solve)


class RandomShapes:
    """Shapes that nothing was tuned to, each with 1 to 300 MB of A."""

    timeout = 1800

    @staticmethod
    def draw(rng):
        def spread(low, high):
            return round(np.exp(rng.uniform(np.log(low), np.log(high))))

        while True:
            n = spread(30, 2000)
            q = spread(50, 5000)
            rank = spread(1, 10)
            nodes = int(rng.choice([1, 1, 4, 5, 10, 20]))
            # The baseline's start fails unless each node has plenty of rows for both factors.
            rows = spread(1, 3) * max(4 * rank + 4, -(-12 * rank * n // (q * nodes)))
            if 1e6 < 8 * n * q * rows * nodes < 3e8 and min(n, q) > 10 * rank:
                return Workload(n, q, rank, rows * nodes, nodes, nodes // 4)

    def setup_cache(self):
        rng = np.random.default_rng(13)
        shapes = [workload("")] if TINY else [self.draw(rng) for _ in range(20)]
        return [measure_speedup_over_numpy(case, case.problem()) for case in shapes]

    def track_least_speedup_over_numpy(self, speedups):
        return min(speedups)

    def track_median_speedup_over_numpy(self, speedups):
        return float(np.median(speedups))


class PublishedMethod:
    """`method="altgdmin"` on the same kernels, which parts their gain from the algorithm's."""

    def setup(self):
        case = workload("paper")
        self.p = case.problem()
        self.default = partial(case.solve, self.p.A, self.p.Y)
        self.solve = partial(self.default, method="altgdmin", tol=5e-10)
        self.result = self.solve()

    def time_solve(self):
        self.solve()

    def track_error(self):
        return self.p.error(self.result.X)

    def track_passes(self):
        return self.result.passes

    def track_extra_memory_over_a(self):
        return measure_extra_bytes(self.solve) / self.p.A.nbytes

    def track_time_over_default(self):
        return ratio(clock(self.solve), clock(self.default))


class SmallPublishedTrial:
    """100 rounds on one node, against the same rounds in NumPy."""

    def track_speedup_over_numpy(self):
        p = Workload(40, 40, 2, 30).problem()
        options = {"tol": 0, "max_iter": 100}

        def solve():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", lr.ConvergenceWarning)
                return lr.recover(p.A, p.Y, 2, method="altgdmin", **options)

        assert solve().n_iter == options["max_iter"]
        run_numpy = partial(
            solve_with_numpy, p.A, p.Y, 2, 1, 0, select_fastest_product(p.A, p.U), **options
        )
        return ratio(clock(run_numpy), clock(solve))


class Variations:
    def track_correlated_time_over_gaussian(self):
        """On `paper`, with features whose covariance has a condition number of 10^4."""
        case = workload("paper")
        p = case.problem()
        axes = np.linalg.qr(np.random.default_rng(0).standard_normal((case.n, case.n))).Q
        mixing = axes * np.geomspace(1, 0.01, case.n) @ axes.T
        A = (p.A.reshape(-1, case.n) @ mixing).reshape(p.A.shape)
        solve = partial(case.solve, A, np.einsum("kmn,nk->mk", A, p.X))
        assert p.error(solve().X) < 1e-7
        return ratio(clock(solve), clock(partial(case.solve, p.A, p.Y)))

    def track_float32_speedup(self):
        """On `paper`, both to an error under 1e-5."""
        case = workload("paper")
        clocks = []
        for p in (case.problem(), case.problem(dtype=np.float32)):
            solve = partial(case.solve, p.A, p.Y, tol=8e-6)
            assert p.error(solve().X) < 1e-5
            clocks.append(clock(solve))
        return ratio(*clocks)

    def track_noisy_passes(self):
        case = workload("paper")
        p = case.problem(noise=0.05)
        return case.solve(p.A, p.Y).passes

    def track_noisy_error_over_final(self):
        """Against the same solve, restarted from its answer five times."""
        case = workload("paper")
        p = case.problem(noise=0.05)
        first = final = case.solve(p.A, p.Y)
        for _ in range(5):
            final = case.solve(p.A, p.Y, init=final.U)
        return p.error(first.X) / p.error(final.X)

    def track_passes_at_kappa_100_over_1(self):
        case = workload("central")
        hard, easy = (case.problem(condition=kappa) for kappa in (100, 1))
        return case.solve(hard.A, hard.Y).passes / case.solve(easy.A, easy.Y).passes

    def track_unknown_rank_time_over_known(self):
        case = workload("paper")
        p = case.problem()
        solve = partial(case.solve, p.A, p.Y)
        return ratio(clock(partial(solve, rank="auto")), clock(solve))


class Scaling:
    """Ten times one size, and so ten times the data; with the nodes, m grows too."""

    params = cases(["n", "q", "m", "nodes"])
    param_names = ["size"]

    def setup(self, size):
        base = workload("") if TINY else Workload(100, 400, 3, 200, 5, 1)
        grown = ("m", "nodes", "attackers") if size == "nodes" else (size,)
        large = base._replace(**{name: 10 * getattr(base, name) for name in grown})
        self.solves = []
        for case in (large, base):
            p = case.problem()
            self.solves.append(partial(case.solve, p.A, p.Y))
            self.solves[-1]()

    def track_time_growth(self, size):
        return ratio(*map(clock, self.solves))

    def track_memory_growth(self, size):
        return measure_extra_bytes(self.solves[0]) / measure_extra_bytes(self.solves[1])


class UnequalShares:
    """One node with half of the columns and 400 with the rest, against 401 equal ones."""

    def setup(self):
        case = Workload(30, 80, 2, 20) if TINY else Workload(57, 8000, 3, 20)
        shares = [case.q // 2] + [10] * (case.q // 20)
        p = case.problem()
        self.solves = [
            partial(case.solve, p.A, p.Y, nodes=nodes, split="columns")
            for nodes in (shares, len(shares))
        ]
        self.solves[0]()

    def track_time_over_equal(self):
        return ratio(*map(clock, self.solves))

    def track_memory_over_equal(self):
        return measure_extra_bytes(self.solves[0]) / measure_extra_bytes(self.solves[1])


class NoGarbageCollector:
    def track_peak_in_problems(self):
        """Over 20 solves, each of a fresh problem."""
        case = workload("") if TINY else Workload(500, 500, 4, 100, 5, 1)

        def loop():
            for seed in range(20):
                p = case.problem(seed)
                case.solve(p.A, p.Y)

        loop()
        gc.disable()
        try:
            return measure_extra_bytes(loop) / (8 * case.n * case.q * case.m)
        finally:
            gc.enable()


class NewProcess:
    """Import, and solve `small`."""

    SOURCE = (
        "import fastlrmr as lr; p = lr.make_problem(100, 100, 2, 40); "
        "lr.recover(p.A, p.Y, 2, nodes=4, adversary=lr.Adversary('reverse_gradient', [0]))"
    )

    def measure_seconds(self, source, **environment):
        command = [sys.executable, "-c", source]
        run = partial(subprocess.run, command, env=os.environ | environment, check=True)
        return timeit.timeit(run, number=1)

    def track_warm_time_over_imports(self):
        """Over a process that only imports Numba and scipy.linalg."""
        sources = self.SOURCE, "import numba, scipy.linalg"
        return ratio(*(partial(self.measure_seconds, source) for source in sources))

    def track_cold_seconds(self):
        with tempfile.TemporaryDirectory() as directory:
            return self.measure_seconds(self.SOURCE, NUMBA_CACHE_DIR=directory)


class Build:
    timeout = 600

    def setup(self):
        if TINY:
            raise NotImplementedError("a build has no tiny size")  # which asv skips

    def track_seconds(self):
        """Translate and compile every Cython module, in a copy of the source."""
        root = Path(__file__).parents[2]
        with tempfile.TemporaryDirectory() as directory:
            ignored = shutil.ignore_patterns("*.so", "__pycache__")
            shutil.copytree(root / "fastlrmr", Path(directory, "fastlrmr"), ignore=ignored)
            for name in ("setup.py", "pyproject.toml", "README.md"):
                shutil.copy(root / name, directory)
            command = [sys.executable, "setup.py", "--quiet", "build_ext"]
            return timeit.timeit(
                partial(subprocess.run, command, cwd=directory, check=True), number=1
            )
