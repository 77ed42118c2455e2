"""Recovery from magnitudes: how few are enough, and the speed beside batched NumPy."""

import warnings
from functools import partial

import numpy as np

import fastlrmr as lr

from .baseline import select_fastest_product
from .common import TINY, cases, clock, ratio

N, Q, RANK = (20, 60, 2) if TINY else (200, 400, 4)
TRIALS = 1 if TINY else 10
SOLVED = 1e-8


def problem(m, dtype="float64", seed=0):
    return lr.make_problem(N, Q, RANK, m, dtype=dtype, seed=seed, magnitudes=True)


def solve(p, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lr.ConvergenceWarning)
        return lr.recover(p.A, p.Y, RANK, magnitudes=True, **options)


def _alternate(W, inverse, y, b):
    """Alternate phases and least squares three times. Return b, the residual and its square."""
    for _ in range(3):
        b = inverse @ (y * np.sign(W @ b))
    fitted = W @ b
    residual = fitted - y * np.sign(fitted)
    return b, residual, (abs(residual) ** 2).sum(axis=(1, 2), keepdims=True)


def solve_with_numpy(A, Y, rank, product=np.matmul, tol=1e-10, max_iter=500):
    """Return X, by the same start, phase fits and scaled step, in whole rounds of batched NumPy."""
    q, m, n = A.shape
    y = Y.T[..., None]
    rows = A.reshape(-1, n)
    squares = y**2 / (y**2).mean(axis=1, keepdims=True)
    weights = (squares - 1) / (squares + 1)
    U = np.linalg.eigh((rows.conj() * weights.reshape(-1, 1)).T @ rows)[1][:, -rank:]
    step = (2 if np.iscomplexobj(A) else 1) / (m - rank)
    b = None
    loss = np.inf
    for _ in range(max_iter):
        W = product(A, U).reshape(q, m, rank)
        Wh = W.conj().swapaxes(1, 2)
        inverse = np.linalg.inv(Wh @ W) @ Wh
        fit = _alternate(W, inverse, y, np.linalg.eigh(Wh @ (weights * W))[1][..., -1:])
        if b is not None:
            warm = _alternate(W, inverse, y, b)
            fit = [np.where(fit[2] < warm[2], *pair) for pair in zip(fit, warm, strict=True)]
        b, residual, loss = fit
        if loss.sum() <= tol**2 * (y**2).sum():
            break
        B = b[..., 0]
        back = (residual.conj().swapaxes(1, 2) @ A)[:, 0].conj()
        U, R = np.linalg.qr(U - step * back.T @ B.conj() @ np.linalg.inv(B.T @ B.conj()))
        b = R @ b
    return U @ b[..., 0].T


class FewMagnitudes:
    params = cases(["float64-50", "float64-24", "complex128-35"])
    param_names = ["dtype-m"]
    timeout = 300

    def track_share_solved(self, case):
        dtype, m = case.split("-")
        problems = (problem(int(m), dtype, seed) for seed in range(TRIALS))
        return float(np.mean([p.error(solve(p).X) < SOLVED for p in problems]))


class Speed:
    params = cases(["float64", "complex128"])
    param_names = ["dtype"]
    timeout = 300

    def setup(self, dtype):
        self.p = p = problem(80, dtype)
        self.peer = partial(solve_with_numpy, p.A, p.Y, RANK, select_fastest_product(p.A, p.U))
        assert max(p.error(self.peer()), p.error(solve(p).X)) < SOLVED

    def time_solve(self, dtype):
        solve(self.p)

    def track_speedup_over_numpy(self, dtype):
        return ratio(clock(self.peer), clock(partial(solve, self.p)))


class OneLiarInFive:
    params = (cases(["rows", "columns"]), cases(["float64", "complex128"]))
    param_names = ["split", "dtype"]
    timeout = 300

    def track_share_solved(self, split, dtype):
        adversary = lr.Adversary("reverse_gradient", [1])
        m = 200 if split == "rows" else 80
        problems = (problem(m, dtype, seed) for seed in range(TRIALS))
        errors = [p.error(solve(p, nodes=5, split=split, adversary=adversary).X) for p in problems]
        return float(np.mean(np.less(errors, SOLVED)))
