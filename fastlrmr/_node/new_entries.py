"""Fit columns to their observed entries, in a subspace that is already known."""

from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from .._backends.entries import create_point_moments
from .._base.types import Array
from .._config import CONFIG
from .._data.entries import Entries
from .._data.entry_units import EntryUnits
from .._protocol.entry_messages import EntryModel
from .entry_shard import EntryColumns, EntryShard


def _count_fitted_directions(prior: Any) -> int:
    """Return the rank without the columns of U that only pad a result to the given rank."""
    deviations = abs(prior.factor.diagonal())
    limits = np.minimum.accumulate(deviations)[:-1] * np.finfo(np.float32).eps
    return 1 + int(np.cumprod((deviations[1:] > limits) | (prior.mean[1:] != 0)).sum())


def fit_entry_columns(
    U: Array, prior: Any, entries: Entries, undetermined_rows: list[int]
) -> EntryColumns:
    """Return the fit in the leading columns of a result's U, under its `Prior`."""
    rank = _count_fitted_directions(prior)
    units = prior.units or EntryUnits()
    basis = U[:, :rank] / units.row_scales[:, None] if units.row_scales.size else U[:, :rank]
    coefficients = np.column_stack([prior.factor[:rank, :rank], prior.mean[:rank]])
    scale = float(abs(basis @ coefficients).max()) or 1.0
    targets = np.column_stack([np.eye(rank), prior.mean[:rank] / scale])
    noise = max(prior.noise / scale, entries.epsilon)
    model = EntryModel(
        row_moments=create_point_moments(basis),
        prior_equations=solve_triangular(prior.factor[:rank, :rank] / scale, targets),
        noise=noise,
        outlier_threshold=CONFIG.outlier_sigmas * noise,
        units=units,
    )
    row_mask = np.ones(len(U))
    row_mask[undetermined_rows] = 0
    shard = EntryShard(entries, np.array([0, len(entries.counts)]), units, scale, None, CONFIG)
    return shard.finalize_columns(model, row_mask)
