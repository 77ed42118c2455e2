"""Federations as they are: few rows a node, absent nodes, and nodes with unlike features."""

import numpy as np

import fastlrmr as lr

from .common import TINY, Workload, cases
from .resilience import SEEDS, attacked


def few_rows(rows):
    side = 30 if TINY else 200
    return Workload(side, side, 4, 10 * rows, 10, 3)


class FewRows:
    """3 of 10 nodes attack, and each holds this many rows of a column. The rank is 4."""

    params = cases([4, 3, 2])
    param_names = ["rows"]
    timeout = 1800

    def track_successes(self, rows):
        case = few_rows(rows)
        problems = map(case.problem, SEEDS)
        return sum(p.error(attacked(case, p, "reverse_gradient").X) < 1e-8 for p in problems)

    def track_converged_but_wrong(self, rows):
        """Under every attack, outside the columns that a result lists."""
        case = few_rows(rows)
        count = 0
        for p in map(case.problem, SEEDS[:3]):
            for attack in cases(lr.attacks.ATTACKS):
                result = attacked(case, p, attack)
                miss = np.delete(result.X - p.X, result.undetermined_columns, axis=1)
                count += result.converged and np.linalg.norm(miss) > 1e-6 * np.linalg.norm(p.X)
        return int(count)


class Federations:
    timeout = 600

    def track_error_from_six_noisy_rows(self):
        """With 10% noise, over the error of one node with the honest rows."""
        case = few_rows(6)
        ratios = []
        for p in (case.problem(seed, noise=0.1) for seed in SEEDS):
            pooled = lr.recover(p.A[:, 18:], p.Y[18:], case.rank)
            ratios.append(p.error(attacked(case, p, "reverse_gradient").X) / p.error(pooled.X))
        return max(ratios)

    def track_error_when_few_take_part(self):
        """10 of 100 nodes attack, and 30% reply each round. Inf if an honest one is a suspect."""
        case = Workload(50, 200 if TINY else 1000, 3, 30, 100, 10)
        errors = []
        for p in map(case.problem, SEEDS[:3]):
            for attack in cases(lr.attacks.ATTACKS):
                result = attacked(case, p, attack, split="columns", participation=0.3)
                fair = max(result.suspects, default=0) < case.attackers
                errors.append(p.error(result.X) if fair and result.converged else np.inf)
        return max(errors)


class UnlikeFeatures:
    """Each of 10 nodes has its own log-normal scale on each feature, and the noise is 5%."""

    params = cases([0, 2])
    param_names = ["nodes that send alie"]

    def track_error_over_one_node(self, byzantine):
        case = Workload(50, 300, 3, 40, 10, byzantine)
        ratios = []
        for seed in SEEDS:
            p = case.problem(seed)
            rng = np.random.default_rng(seed)
            A = p.A * rng.lognormal(0, 1, (10, 1, case.n)).repeat(case.q // 10, axis=0)
            Y = np.einsum("kmn,nk->mk", A, p.X)
            Y += 0.05 * Y.std() * rng.standard_normal(Y.shape)
            spread = case.solve(
                A, Y, split="columns", adversary=lr.Adversary("alie", range(byzantine))
            )
            ratios.append(p.error(spread.X) / p.error(lr.recover(A, Y, case.rank).X))
        return max(ratios)
