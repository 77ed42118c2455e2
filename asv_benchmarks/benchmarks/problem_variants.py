"""Departures from the low-rank Gaussian-noise model, which `random_problems.draw_wide` applies.

Each function maps a generator and a `random_problems.Case` to a new case. It also sets the fields
that keep the oracle fair: the rows to exclude, the ranks to try, or the features to excuse.
"""

import numpy as np

MIN_OVERSAMPLING = 2.5  # honest measurements per unknown in a well-posed problem
MAX_EXTRA_ORACLE_RANK = 4  # limits the oracle's cost on a decaying spectrum


def compute_measurements(A, X):
    return np.einsum("kmn,nk->mk", A, X)


def compute_node_indices(options, q, m):
    """Return the (q, m) index of the node that holds each measurement."""
    indices = np.arange(len(options["nodes"])).repeat(options["nodes"])
    return np.broadcast_to(indices if options["split"] == "rows" else indices[:, None], (q, m))


def _replace_model(case, A, U, B):
    """Return the case with new A, U and B, and the same additive noise."""
    noise = case.Y - compute_measurements(case.A, case.U @ case.B)
    return case._replace(A=A, Y=compute_measurements(A, U @ B) + noise, U=U, B=B)


def _add_outliers(rng, case, magnitudes):
    """Add `magnitudes` (q, m), in units of the RMS of Y, to 1% to 10% of the measurements.

    A column with k honest rows gets at most (k - rank) // 3 outliers, which is below the breakdown
    point of (k - rank) / 2. Otherwise no estimator could match an oracle that excludes them.
    """
    rank = len(case.B)
    outliers = rng.random(magnitudes.shape) < rng.choice([0.01, 0.03, 0.1])
    usable_rows = case.honest | (case.options["split"] == "columns")
    max_counts = (usable_rows.sum(axis=1, keepdims=True) - rank) // 3
    outliers &= outliers.cumsum(axis=1) <= max_counts
    signs = rng.choice([-1, 1], outliers.shape) if rng.random() < 0.5 else 1
    errors = outliers * signs * magnitudes * np.sqrt(np.mean(case.Y**2))
    return case._replace(Y=case.Y + errors.T, excluded=outliers)


def add_gross_outliers(rng, case):
    """Add outliers of 10 to 10,000 times the RMS of Y."""
    scale = 10 ** rng.uniform(1, 3.5)
    return _add_outliers(rng, case, scale * rng.uniform(1, 3, case.honest.shape))


def add_moderate_outliers(rng, case):
    """Add outliers of 0.5 to 3 times the RMS of Y, which the magnitude of y does not reveal."""
    return _add_outliers(rng, case, rng.uniform(0.5, 3, case.honest.shape))


def pad_with_zeros(rng, case):
    """Zero each column's trailing rows of A and Y, as when ragged data is stored in one array."""
    q, m = case.honest.shape
    min_row_count = max(int(rng.choice([0.2, 0.5]) * m), len(case.B) + 1)
    padding = np.arange(m) >= rng.integers(min_row_count, m + 1, (q, 1))
    A = np.where(padding[..., None], 0, case.A)
    return case._replace(A=A, Y=np.where(padding.T, 0, case.Y), excluded=padding)


def add_decaying_spectrum(rng, case):
    """Extend X to full rank, with components that decay geometrically from its weakest one.

    The solver gets rank="auto". The oracle takes the best of the ranks that are well posed.
    """
    n, rank = case.U.shape
    q = case.B.shape[1]
    tail_rank = min(n, q) - rank
    decay = rng.choice([0.2, 0.5, 0.8]) ** np.arange(1, tail_rank + 1)
    row_scales = np.sqrt(np.mean(case.U**2, axis=1, keepdims=True))  # the units of the features
    tail_basis = row_scales * rng.normal(size=(n, tail_rank))
    tail_scales = decay[:, None] * np.sqrt(np.mean(case.B[-1] ** 2))
    U = np.hstack([case.U, tail_basis])
    B = np.vstack([case.B, tail_scales * rng.normal(size=(tail_rank, q))])
    well_posed_rank = int(case.honest.sum() / (MIN_OVERSAMPLING * (n + q)))
    max_rank = min(max(well_posed_rank, rank), rank + MAX_EXTRA_ORACLE_RANK, n, q)
    return _replace_model(case, case.A, U, B)._replace(
        options=case.options | {"rank": "auto"}, oracle_ranks=tuple(range(rank, max_rank + 1))
    )


def restrict_features_to_minority(rng, case):
    """Zero 1 to n / 8 features of A on all nodes but an honest minority. Needs 3 nodes or more.

    A resilient solver cannot verify those rows of X, so it may list them as undetermined.
    """
    q, m, n = case.A.shape
    node_count = len(case.options["nodes"])
    node_indices = compute_node_indices(case.options, q, m)
    minority_size = rng.integers(1, (node_count - 1) // 2 + 1)
    minority = rng.permutation(np.unique(node_indices[case.honest]))[:minority_size]
    features = np.sort(rng.permutation(n)[: rng.integers(1, n // 8 + 1)])
    A = case.A.copy()
    A[..., features] *= np.isin(node_indices, minority)[..., None]
    return _replace_model(case, A, case.U, case.B)._replace(
        minority_features=tuple(features.tolist())
    )


VARIANTS = {
    "gross outliers": add_gross_outliers,
    "moderate outliers": add_moderate_outliers,
    "zero padding": pad_with_zeros,
    "decaying spectrum": add_decaying_spectrum,
    "minority features": restrict_features_to_minority,
}
