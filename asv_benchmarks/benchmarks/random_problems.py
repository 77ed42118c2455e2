"""Seeded sweeps of random problems, each scored against an oracle that starts from the truth.

`draw` gives exactly low-rank problems with Gaussian noise. `draw_wide` adds one departure from that
model. Tests name seeds of both, so the order of the random draws must not change.
"""

import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np

import fastlrmr as lr

from .common import TINY
from .problem_variants import (
    MIN_OVERSAMPLING,
    VARIANTS,
    compute_measurements,
    compute_node_indices,
)

FIRST_SEED = 3 * 10**6
FIRST_WIDE_SEED = 7 * 10**6
MAX_ERROR_RATIO = 5  # of a correct result's error to the oracle's
EXACT_TOLERANCE = 1e-6  # a relative error below this is always correct

# Listed here, so that an attack added to `lr.attacks.ATTACKS` does not change what a seed draws.
ATTACK_NAMES = (
    "reverse_gradient", "ones", "alternating", "orthogonal", "sign_flip", "ipm", "alie", "min_max",
    "mimic", "gaussian", "zero", "nan", "inf", "adaptive", "cancel", "drift", "resonate", "seesaw",
    "false_floor", "decoy", "last_word", "whisper", "warp", "promote",
)  # fmt: skip
NODE_COUNTS = (1, 1, 3, 4, 7, 10, 20)


def _sample_entries(rng, A):
    q, m, n = A.shape
    return np.eye(n)[rng.permuted(np.tile(np.arange(n), (q, m // n + 1)), axis=1)[:, :m]]


def _add_task_level_features(rng, A):
    feature_count = A.shape[2] // 4
    A[:, :, :feature_count] = A[:, :1, :feature_count]
    A[:, :, -1] = 1
    return A


def _correlate_features(rng, A):
    n = A.shape[2]
    scales = np.geomspace(1, 10 ** -rng.uniform(0.3, 2), n)
    return A * scales @ np.linalg.qr(rng.normal(size=(n, n)))[0]


MATRIX_TRANSFORMS = {
    "Gaussian": lambda rng, A: A,
    "0/1": lambda rng, A: (A > 0) * 1.0,
    "heavy tails": lambda rng, A: rng.standard_t(4, A.shape),
    "sparse": lambda rng, A: A * (rng.random(A.shape) < 0.15),
    "correlated": _correlate_features,
    "feature units": lambda rng, A: A * rng.lognormal(0, 2, A.shape[2]),
    "row units": lambda rng, A: A * rng.lognormal(0, 1, (*A.shape[:2], 1)),
    "sampled entries": _sample_entries,
    "task-level features": _add_task_level_features,
    "collinear": lambda rng, A: np.concatenate([A[..., 1:], A[..., 1:2] - A[..., 2:3]], axis=2),
    "few matrices": lambda rng, A: A[np.arange(len(A)) % rng.integers(1, 4)],
}
COEFFICIENT_TRANSFORMS = {
    "Gaussian": lambda rng, B: B,
    "common mean": lambda rng, B: B + 3 * np.eye(len(B), 1),
    "heavy tails": lambda rng, B: B * rng.lognormal(0, 1, B.shape[1]),
    "sparse": lambda rng, B: B * (rng.random(B.shape) < 0.5),
    "smooth": lambda rng, B: np.cos(
        np.outer(1 + 3 * np.arange(len(B)), np.linspace(0, 3, B.shape[1]))
    ),
}


class Case(NamedTuple):
    """A problem with X = U B, the arguments of its solve, and what the oracle knows of it."""

    name: str
    A: np.ndarray
    Y: np.ndarray
    U: np.ndarray
    B: np.ndarray
    options: dict
    honest: np.ndarray  # (q, m) mask of the measurements on honest nodes
    excluded: np.ndarray | np.bool_ = np.False_  # (q, m) mask of outliers and padding
    oracle_ranks: tuple[int, ...] = ()  # in ascending order; by default only the rank of B
    minority_features: tuple[int, ...] = ()  # rows of X that a solved result may list

    def get_oracle_ranks(self):
        return self.oracle_ranks or (len(self.B),)


def _draw_log_uniform(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def _draw_transform_name(rng, transforms):
    return "Gaussian" if rng.random() < 0.35 else list(transforms)[rng.integers(len(transforms))]


def _draw_federation_options(rng, q, m, min_node_count):
    """Return the `nodes`, `split` and `adversary` arguments of `recover`."""
    split = str(rng.choice(["rows", "columns"]))
    total = m if split == "rows" else q
    node_count = max(min(int(rng.choice(NODE_COUNTS)), total // 3), min_node_count)
    weights = rng.lognormal(0, rng.choice([0, 0, 0.5]), node_count)
    offsets = np.round(np.r_[0, weights.cumsum()] / weights.sum() * (total - node_count))
    shard_sizes = 1 + np.diff(offsets).astype(int)
    options = {"nodes": shard_sizes.tolist(), "split": split}
    if node_count > 3 and rng.random() < 0.6:
        byzantine_nodes = rng.permutation(node_count)[: rng.integers(1, 3 * node_count // 10 + 1)]
        options["adversary"] = lr.Adversary(str(rng.choice(ATTACK_NAMES)), byzantine_nodes)
    return options


def _draw_case(rng, min_oversampling, min_node_count):
    n = int(_draw_log_uniform(rng, 8, 70))
    q = int(_draw_log_uniform(rng, 20, 200))
    rank = int(rng.integers(1, 6))
    oversampling = _draw_log_uniform(rng, min_oversampling, 20)
    m = int(np.ceil(oversampling * rank * (n + q) / q))
    noise = rng.choice([0, 0, 0, 1e-4, 0.01, 0.1, 0.3])
    matrix_kind = _draw_transform_name(rng, MATRIX_TRANSFORMS)
    coefficient_kind = _draw_transform_name(rng, COEFFICIENT_TRANSFORMS)
    A = MATRIX_TRANSFORMS[matrix_kind](rng, rng.normal(size=(q, m, n)))
    singular_values = np.geomspace(1, 1 / rng.choice([1, 3, 10, 30]), rank)[:, None]
    B = singular_values * COEFFICIENT_TRANSFORMS[coefficient_kind](rng, rng.normal(size=(rank, q)))
    U = np.linalg.qr(rng.normal(size=(n, rank)))[0]
    if matrix_kind == "feature units":
        U /= A.std(axis=(0, 1))[:, None]
    Y = compute_measurements(A, U @ B)
    row_scales = np.linalg.norm(A, axis=2).T if matrix_kind == "row units" else np.ones(Y.shape)
    Y += noise * np.sqrt(np.mean((Y / row_scales) ** 2)) * row_scales * rng.normal(size=Y.shape)
    options = _draw_federation_options(rng, q, m, min_node_count)
    options["rank"] = ["auto", "auto", rank, rank, rank + 1][rng.integers(5)]
    byzantine_nodes = options["adversary"].nodes if "adversary" in options else ()
    honest = ~np.isin(compute_node_indices(options, q, m), byzantine_nodes)
    name = f"A {matrix_kind}, B {coefficient_kind}, n={n} q={q} m={m} rank={rank} noise={noise:g}"
    return Case(name, A, Y, U, B, options, honest)


def draw(seed):
    """Return an exactly low-rank problem, with Gaussian noise or none."""
    return _draw_case(np.random.default_rng(seed), min_oversampling=1.5, min_node_count=1)


def get_variant_name(seed):
    return list(VARIANTS)[seed % len(VARIANTS)]


def draw_wide(seed):
    """Return a problem with one of `VARIANTS`. Consecutive seeds cycle through them."""
    rng = np.random.default_rng(seed)
    variant = get_variant_name(seed)
    min_node_count = 3 if variant == "minority features" else 1
    case = _draw_case(rng, min_oversampling=3, min_node_count=min_node_count)
    return VARIANTS[variant](rng, case)._replace(name=f"{variant}: {case.name}")


def _fit_from_truth(case, rank):
    """Return the least-squares X nearest the truth, and whether the honest data determines it."""
    n = len(case.U)
    included = ~case.excluded
    basis_mask = case.honest & included
    # Under a column split, a Byzantine node still fits its own columns from its true data.
    column_mask = included if case.options["split"] == "columns" else basis_mask
    scales = np.sqrt(np.mean(case.A**2, axis=(0, 1))) + 1e-300
    A = case.A * basis_mask[..., None] / scales
    Y = case.Y.T * basis_mask
    column_A = case.A * column_mask[..., None] / scales
    column_Y = case.Y.T * column_mask
    U = case.U[:, :rank] * scales[:, None]
    for _ in range(3):  # Gauss-Newton, with B eliminated
        U = np.linalg.qr(U)[0]
        B = (np.linalg.pinv(column_A @ U, 1e-9) @ column_Y[..., None])[..., 0]
        V = np.linalg.qr(B)[0]
        W = A @ U
        projected = A - W @ (np.linalg.pinv(W, 1e-9) @ A)
        grams = projected.swapaxes(1, 2) @ projected
        hessian = np.einsum("kij,ka,kb->iajb", grams, V, V, optimize=True)
        values, vectors = np.linalg.eigh(hessian.reshape(n * rank, -1))
        nonzero = values > 1e-9 * values[-1]
        gradient = vectors[:, nonzero].T @ (np.einsum("kmn,km->nk", projected, Y) @ V).ravel()
        step = (vectors[:, nonzero] @ (gradient / values[nonzero])).reshape(n, rank)
        X = U @ B.T
        U = U + step @ np.linalg.pinv(B.T @ V)
    is_basis_determined = nonzero.sum() == rank * (n - rank)
    is_determined = is_basis_determined and (np.linalg.matrix_rank(column_A @ U) == rank).all()
    return X / scales[:, None], bool(is_determined)


def compute_oracle(case):
    """Return the oracle's least relative error, and whether its lowest rank is identifiable."""
    X = case.U @ case.B
    fits = [_fit_from_truth(case, rank) for rank in case.get_oracle_ranks()]
    errors = [np.linalg.norm(estimate - X) / np.linalg.norm(X) for estimate, _ in fits]
    return min(errors), fits[0][1]


def solve_case(case):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lr.ConvergenceWarning)
        return lr.recover(case.A, case.Y, **case.options)


def score_result(case, result, oracle):
    """Return the counts that `result` adds to, its error outside what it lists, and the bound."""
    bound, is_determined = oracle
    if not is_determined:  # the oracle then relies on the truth, so only the noise sets the bound
        bound = min(bound, 10 * result.residual)
    X = case.U @ case.B
    difference = result.X - X
    difference[result.undetermined_rows] = 0
    difference[:, result.undetermined_columns] = 0
    error = np.linalg.norm(difference) / np.linalg.norm(X)
    is_correct = error <= max(MAX_ERROR_RATIO * bound, EXACT_TOLERANCE)
    listed_rows = set(result.undetermined_rows) - set(case.minority_features)
    is_complete = not (listed_rows or result.undetermined_columns)
    unknown_count = case.get_oracle_ranks()[0] * sum(X.shape)
    measurement_count = (case.honest & ~case.excluded).sum()
    is_well_posed = is_determined and measurement_count >= MIN_OVERSAMPLING * unknown_count
    is_attacked = "adversary" in case.options
    counts = {
        "wrong": result.converged and not is_correct,
        "well posed": is_well_posed,
        "solved": is_well_posed and result.converged and is_correct and is_complete,
        "no attack": not is_attacked,
        "false suspect": not is_attacked and bool(result.suspects),
    }
    return {name: int(count) for name, count in counts.items()}, (error, bound)


def evaluate_case(case):
    """Solve a case. Return the result, its counts, and (its error, the oracle's bound)."""
    result = solve_case(case)
    return result, *score_result(case, result, compute_oracle(case))


def count_outcomes(seeds, draw_case=draw):
    totals = Counter()
    for seed in seeds:
        try:
            totals.update(evaluate_case(draw_case(seed))[1])
        except ValueError as error:  # padding can leave fewer measurements than U has entries
            if "measurements cannot determine rank" not in str(error):
                raise
            totals["refused"] += 1
    return totals


def _compute_fraction(totals, numerator, denominator):
    return totals[numerator] / max(totals[denominator], 1)


class RandomProblems:
    """On seeds that neither the tests nor the development used."""

    timeout = 1800

    def setup_cache(self):
        return count_outcomes(range(FIRST_SEED, FIRST_SEED + (3 if TINY else 4000)))

    def track_converged_but_wrong(self, totals):
        return totals["wrong"]

    def track_share_of_well_posed_solved(self, totals):
        return _compute_fraction(totals, "solved", "well posed")

    def track_share_with_a_false_suspect(self, totals):
        return _compute_fraction(totals, "false suspect", "no attack")


class WideRandomProblems:
    """The same counts for `draw_wide`, on 200 problems of each variant."""

    params = list(VARIANTS)
    param_names = ["variant"]
    timeout = 1800

    def setup_cache(self):
        seeds = range(FIRST_WIDE_SEED, FIRST_WIDE_SEED + len(VARIANTS) * (1 if TINY else 200))
        return {
            variant: count_outcomes((s for s in seeds if get_variant_name(s) == variant), draw_wide)
            for variant in VARIANTS
        }

    def track_converged_but_wrong(self, totals, variant):
        return totals[variant]["wrong"]

    def track_share_of_well_posed_solved(self, totals, variant):
        return _compute_fraction(totals[variant], "solved", "well posed")

    def track_share_with_a_false_suspect(self, totals, variant):
        return _compute_fraction(totals[variant], "false suspect", "no attack")
