"""`NodeGroup.compute_gradients`, against NumPy and one read of A; and the serverless example."""

import runpy
from functools import partial
from pathlib import Path

import numpy as np

import fastlrmr as lr

from .baseline import run_numpy_round, select_fastest_product
from .common import TINY, WORKLOADS, Workload, cases, clock, ratio, read_clock

SIZES = {
    "40": Workload(40, 40, 2, 40),
    "40-four-nodes": Workload(40, 40, 2, 40, 4),
    "40-ten-nodes": Workload(40, 40, 2, 40, 10),
    **WORKLOADS,
}
LARGE_SIZES = [name for name in WORKLOADS if name != "small"]


def create_inputs(name):
    case = SIZES["40-four-nodes" if TINY else name]
    p = case.problem()
    return p, lr.NodeGroup(p.A, p.Y, nodes=case.nodes), np.linalg.qr(p.U + 0.01)[0]


def compute_local_gradients(A, Y, bases):
    """Return the (L, n, r) gradients in NumPy, for equal row shares with one basis each."""
    q, _, n = A.shape
    blocks = A.reshape(q, len(bases), -1, n)
    y = Y.T.reshape(q, len(bases), -1, 1)
    AU = blocks @ bases
    B = np.linalg.solve(AU.mT @ AU, AU.mT @ y)
    projections = ((AU @ B - y).mT @ blocks)[:, :, 0]
    return projections.transpose(1, 2, 0) @ B[..., 0].swapaxes(0, 1)


class Gradients:
    params = cases(SIZES)
    param_names = ["size"]

    def setup(self, name):
        self.problem, self.group, self.U = create_inputs(name)
        self.group.compute_gradients(self.U)

    def time_gradients(self, name):
        self.group.compute_gradients(self.U)

    def track_speedup(self, name):
        A = self.problem.A
        Y = self.problem.Y
        U = self.U
        peer = partial(
            run_numpy_round, A, Y, U, self.group.node_count, select_fastest_product(A, U)
        )
        return ratio(clock(peer), clock(partial(self.group.compute_gradients, U)))

    def track_speedup_with_local_bases(self, name):
        bases = np.stack([self.U] * self.group.node_count)
        peer = partial(compute_local_gradients, self.problem.A, self.problem.Y, bases)
        return ratio(clock(peer), clock(partial(self.group.compute_gradients, bases)))


class GradientReads:
    params = cases(LARGE_SIZES)
    param_names = ["size"]

    def track_reads(self, name):
        p, group, U = create_inputs(name)
        return ratio(clock(partial(group.compute_gradients, U)), read_clock(p.A))


class Serverless:
    timeout = 300

    def track_largest_distance(self):
        """Of any honest node, under any named attack on a basis."""
        example = runpy.run_path(str(Path(__file__).parents[2] / "examples/serverless_graph.py"))
        attacks = cases(example["list_basis_attacks"]())
        adversaries = [lr.Adversary(attack, example["ATTACKERS"]) for attack in attacks]
        measure = partial(example["measure_distances"], max_round_count=2 if TINY else 400)
        return float(max(measure(adversary)[-1] for adversary in adversaries))
