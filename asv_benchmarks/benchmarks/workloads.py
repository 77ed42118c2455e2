"""Default solves of noisy problems, against a short NumPy solver with privileged information.

The reference solver runs scaled gradient descent on the pooled honest rows, at the true rank. It is
timed up to the first iteration whose error against the true X is within 2% of its final error.
"""

import timeit
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

import fastlrmr as lr

from .baseline import select_fastest_product, solve_with_numpy
from .common import TINY, best_time, cases, clock, ratio

CONDITION_NUMBER = 3
MIN_ERROR = 1e-9  # smaller relative errors count as equal
REFERENCE_SLACK = 1.02  # on the reference solver's final error
NOISY_ITERATION_COUNT = 20  # by which the reference solver has converged
EXACT_ITERATION_COUNT = 100


class NoisyWorkload(NamedTuple):
    """Gaussian A. With an `attack`, the first 30% of the nodes of a row split are Byzantine."""

    n: int
    q: int
    rank: int
    m: int
    node_count: int = 1
    split: str = "rows"
    attack: str | None = None
    noise: float = 0.05

    @property
    def byzantine_count(self):
        return 3 * self.node_count // 10 if self.attack else 0

    def create_problem(self):
        return lr.make_problem(
            self.n, self.q, self.rank, self.m, noise=self.noise, condition=CONDITION_NUMBER, seed=1
        )

    def solve_problem(self, A, Y):
        adversary = lr.Adversary(self.attack, range(self.byzantine_count)) if self.attack else None
        return lr.recover(A, Y, nodes=self.node_count, split=self.split, adversary=adversary)

    def select_honest_rows(self, A, Y):
        """Return contiguous A (q, m, n) and Y (q, m) without the Byzantine nodes' rows."""
        first_row = self.byzantine_count * self.m // self.node_count
        return np.ascontiguousarray(A[:, first_row:]), np.ascontiguousarray(Y[first_row:].T)


NOISY_WORKLOADS = {
    "central": NoisyWorkload(600, 600, 4, 80),
    "rows": NoisyWorkload(400, 400, 4, 120, node_count=5),
    "rows-attacked": NoisyWorkload(400, 400, 4, 120, node_count=10, attack="alie"),
    "columns": NoisyWorkload(400, 400, 4, 120, node_count=10, split="columns"),
    "few-rows": NoisyWorkload(100, 2000, 5, 30, node_count=5),
    "few-rows-attacked": NoisyWorkload(100, 2000, 5, 30, node_count=10, attack="reverse_gradient"),
    "high-rank": NoisyWorkload(300, 300, 16, 200, node_count=4),
    "small": NoisyWorkload(100, 100, 2, 40),
    "small-rows": NoisyWorkload(100, 100, 2, 40, node_count=5),
    "tiny-exact": NoisyWorkload(40, 40, 2, 30, noise=0),
}


def get_workload(name):
    return NoisyWorkload(30, 40, 2, 48, 4, attack="alie") if TINY else NOISY_WORKLOADS[name]


def generate_reference_iterates(A, Y, rank):
    """Yield U (n, rank) and B (q, rank) at each iteration, for A (q, m, n) and Y (q, m)."""
    q, m, n = A.shape
    back_projections = (Y[:, None] @ A)[:, 0]
    U = np.linalg.eigh(back_projections.T @ back_projections).eigenvectors[:, n - rank :]
    # The gradient's mean curvature, plus its sampling variance.
    curvature = (m - rank) + (rank + 1) * n / q
    while True:
        designs = A @ U
        transposed = designs.swapaxes(1, 2)
        B = np.linalg.solve(transposed @ designs, transposed @ Y[..., None])[..., 0]
        yield U, B
        residuals = Y - (designs @ B[..., None])[..., 0]
        back_projections = (residuals[:, None] @ A)[:, 0]
        step = np.linalg.solve(B.T @ B, B.T @ back_projections).T
        U = np.linalg.qr(U + step / curvature).Q


def run_reference_solver(A, Y, rank, iteration_count):
    return next(islice(generate_reference_iterates(A, Y, rank), iteration_count - 1, None))


class NoisySolve:
    params = cases(NOISY_WORKLOADS)
    param_names = ["workload"]
    timeout = 300

    def setup(self, name):
        self.workload = get_workload(name)
        self.problem = self.workload.create_problem()
        self.solve = partial(self.workload.solve_problem, self.problem.A, self.problem.Y)
        self.result = self.solve()

    def _prepare_reference(self):
        """Return the reference solver's arguments, and its error at each iteration."""
        workload = self.workload
        problem = self.problem
        arguments = *workload.select_honest_rows(problem.A, problem.Y), workload.rank
        iteration_count = NOISY_ITERATION_COUNT if workload.noise else EXACT_ITERATION_COUNT
        iterates = islice(generate_reference_iterates(*arguments), iteration_count)
        return arguments, np.maximum([problem.error(U @ B.T) for U, B in iterates], MIN_ERROR)

    def time_solve(self, name):
        self.solve()

    def track_passes(self, name):
        return self.result.passes

    def track_error_ratio_to_pooled_honest_rows(self, name):
        reference_errors = self._prepare_reference()[1]
        return max(self.problem.error(self.result), MIN_ERROR) / reference_errors[-1]

    def track_speedup_over_numpy(self, name):
        arguments, errors = self._prepare_reference()
        iteration_count = 1 + int(np.flatnonzero(errors <= REFERENCE_SLACK * errors[-1])[0])
        run_reference = partial(run_reference_solver, *arguments, iteration_count)
        return ratio(clock(run_reference), clock(self.solve))

    def track_speedup_over_published_algorithm(self, name):
        """In NumPy, on the pooled honest rows, until it is within 5% of the reference's error."""
        (A, Y, rank), errors = self._prepare_reference()
        run = partial(
            solve_with_numpy, A, Y.T, rank, 1, 0, select_fastest_product(A, self.problem.U)
        )
        round_count = run(is_done=lambda X: self.problem.error(X) <= 1.05 * errors[-1])[1]
        return timeit.timeit(partial(run, max_iter=round_count), number=1) / best_time(self.solve)


class CauchyNoise:
    """One problem under Cauchy noise and under Gaussian noise, with the same scale parameter."""

    params = cases(["central", "rows", "columns", "small", "small-rows"])
    param_names = ["workload"]
    timeout = 300

    def track_error_ratio_to_gaussian_noise(self, name):
        workload = get_workload(name)
        rng = np.random.default_rng(0)
        problem = workload._replace(noise=0).create_problem()
        scale = workload.noise * problem.Y.std()
        shape = problem.Y.shape
        cauchy_error, gaussian_error = (
            problem.error(workload.solve_problem(problem.A, problem.Y + scale * noise))
            for noise in (rng.standard_cauchy(shape), rng.standard_normal(shape))
        )
        return cauchy_error / gaussian_error
