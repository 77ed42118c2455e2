"""Other forms of input against a plain dense array, and the remaining public functions."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import fastlrmr as lr

from .common import clock, ratio, workload


class Forms:
    params = ["complex", "ragged", "memory-mapped", "correlated"]
    param_names = ["form"]

    def setup(self, form):
        case = workload("paper")
        self.directory = tempfile.TemporaryDirectory()
        p = case.problem()
        self.plain = partial(case.solve, p.A, p.Y)
        self.plain_bytes = p.A.nbytes
        A, Y = getattr(self, form.replace("-", "_"))(case, p)
        self.solve = partial(case.solve, A, Y)
        self.bytes = sum(A_k.nbytes for A_k in A)
        assert self.solve().converged

    def teardown(self, form):
        self.directory.cleanup()

    def complex(self, case, p):
        p = case.problem(dtype=complex)
        return p.A, p.Y

    def ragged(self, case, p):
        rows = list(enumerate(np.random.default_rng(0).integers(case.m // 2, case.m, case.q)))
        return [p.A[k, :m].copy() for k, m in rows], [p.Y[:m, k] for k, m in rows]

    def memory_mapped(self, case, p):
        np.save(Path(self.directory.name, "A.npy"), p.A)
        return np.load(Path(self.directory.name, "A.npy"), mmap_mode="r"), p.Y

    def correlated(self, case, p):
        A = p.A * np.geomspace(1, 0.1, case.n)
        return A, np.einsum("kmn,nk->mk", A, p.X)

    def time_solve(self, form):
        self.solve()

    def peakmem_solve(self, form):
        self.solve()

    def track_time_per_byte_over_plain(self, form):
        return ratio(clock(self.solve), clock(self.plain)) * self.plain_bytes / self.bytes


class NewColumns:
    def setup(self):
        case = workload("central")
        self.p = p = case.problem()
        self.estimate = partial(case.solve(p.A, p.Y).estimate_columns, p.A, p.Y)

    def numpy_estimate(self):
        AU = self.p.A @ self.p.U
        AUt = AU.swapaxes(1, 2)
        return self.p.U @ np.linalg.solve(AUt @ AU, AUt @ self.p.Y.T[..., None])[..., 0].T

    def time_estimate_columns(self):
        self.estimate()

    def track_error(self):
        return self.p.error(self.estimate())

    def track_speedup_over_numpy(self):
        return ratio(clock(self.numpy_estimate), clock(self.estimate))


class Simulating:
    def setup(self):
        self.case = workload("ten-nodes")
        self.p = self.case.problem()
        self.case.solve(self.p.A, self.p.Y)

    def time_make_problem(self):
        self.case.problem()

    def time_every_attack(self):
        for attack in lr.attacks.ATTACKS:
            adversary = lr.Adversary(attack, range(self.case.attackers))
            self.case.solve(self.p.A, self.p.Y, adversary=adversary)
