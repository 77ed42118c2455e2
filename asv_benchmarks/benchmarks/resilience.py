"""The worst outcome of every named attack, over several seeds that the tests do not use."""

import warnings

import numpy as np

import fastlrmr as lr

from .common import TINY, Workload, cases, workload

SEEDS = range(100, 101 if TINY else 110)
GROSS = ["reverse_gradient", "ones", "alternating", "orthogonal", "gaussian", "zero", "nan", "inf"]


def attacked(case, p, attack, redraw=False, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lr.ConvergenceWarning)
        adversary = lr.Adversary(attack, range(case.attackers), redraw=redraw)
        return case.solve(p.A, p.Y, adversary=adversary, **options)


def poisoned(case, p, seed):
    """Solve with the attackers' data replaced: by measurements of another X, and by noise."""
    rows = case.attackers * case.m // case.nodes
    other = case._replace(m=1).problem(seed + 1000).X
    noise = np.random.default_rng(seed).standard_normal((rows, case.q))
    for poison in (np.einsum("kmn,nk->mk", p.A[:, :rows], other), noise):
        yield case.solve(p.A, np.vstack([poison, p.Y[rows:]]), adversary=None)


def collect_exact_outcomes(name, condition):
    """Return the worst error and passes, and how often a gross attack's suspects were wrong."""
    case = workload(name)
    errors = []
    passes = []
    misses = 0
    for seed in SEEDS:
        p = case.problem(seed, condition=condition)
        results = {attack: attacked(case, p, attack) for attack in lr.attacks.ATTACKS}
        misses += sum(results[name].suspects != list(range(case.attackers)) for name in GROSS)
        redrawn = [attacked(case, p, attack, True) for attack in ("reverse_gradient", "cancel")]
        for result in (*results.values(), *redrawn, *poisoned(case, p, seed)):
            errors.append(p.error(result.X))
            passes.append(result.passes)
    return {"error": max(errors), "passes": max(passes), "wrong suspects": misses}


def collect_noisy_outcomes(name, condition):
    """Return the worst errors with 5% noise, over that of one node with the honest rows."""
    case = workload(name)
    ratios = {attack: [] for attack in lr.attacks.ATTACKS}
    rows = case.attackers * case.m // case.nodes
    for seed in SEEDS:
        p = case.problem(seed, condition=condition, noise=0.05)
        best = p.error(lr.recover(p.A[:, rows:], p.Y[rows:], case.rank).X)
        for attack, found in ratios.items():
            found.append(p.error(attacked(case, p, attack).X) / best)
    worst = {attack: max(found) for attack, found in ratios.items()}
    return {"gross": max(worst[attack] for attack in GROSS), "any": max(worst.values())}


SETTINGS = {"ten-nodes, 1": ("ten-nodes", 1), "ten-nodes, 10": ("ten-nodes", 10)}


class ExactData:
    params = (cases([*SETTINGS, "paper"]), ["error", "passes", "wrong suspects"])
    param_names = ["workload, kappa", "figure"]
    timeout = 1800

    def setup_cache(self):
        return {
            key: collect_exact_outcomes(*SETTINGS.get(key, (key, None))) for key in self.params[0]
        }

    def track_worst(self, outcomes, setting, figure):
        return outcomes[setting][figure]


class NoisyData:
    params = (cases(SETTINGS), ["gross", "any"])
    param_names = ["workload, kappa", "attacks"]

    def setup_cache(self):
        return {key: collect_noisy_outcomes(*SETTINGS[key]) for key in self.params[0]}

    def track_worst_error_over_honest(self, outcomes, setting, attacks):
        return outcomes[setting][attacks]


class Limits:
    def track_successes_from_eight_rows(self):
        case = workload("") if TINY else Workload(200, 200, 4, 80, 10, 3)
        problems = map(case.problem, SEEDS)
        return sum(p.error(attacked(case, p, "reverse_gradient").X) < 1e-8 for p in problems)

    def track_column_split_passes(self):
        """The published case, with the start attacked too."""
        case = workload("") if TINY else Workload(1000, 1000, 3, 50, 20, 8)
        passes = []
        for p in map(case.problem, SEEDS):
            result = attacked(case, p, "reverse_gradient", split="columns")
            passes.append(result.passes if p.error(result.X) < 1e-9 else np.inf)
        return max(passes)

    def track_trials_with_false_suspects(self):
        """Of 400 with no attack: with and without noise, on equal and unequal shares."""
        count = 0
        for seed in range(4 if TINY else 400):
            p = lr.make_problem(120, 120, 3, 120, noise=0.05 * (seed % 2), seed=seed)
            nodes = 8 if seed % 4 < 2 else [8, 10, 12, 20, 30, 40]
            count += bool(lr.recover(p.A, p.Y, 3, nodes=nodes).suspects)
        return count

    def track_ranks_found(self):
        """Of 100, over ranks 1 to 10, kappa up to 10 and noise up to 1%, with 1 of 4 attacking."""
        rng = np.random.default_rng(7)
        found = 0
        for trial in range(2 if TINY else 100):
            case = Workload(150, 150, trial % 10 + 1, 160, 4, 1)
            p = case.problem(trial, condition=rng.uniform(1, 10), noise=rng.choice([0, 1e-3, 1e-2]))
            found += attacked(case, p, "reverse_gradient", rank="auto").rank == case.rank
        return found
