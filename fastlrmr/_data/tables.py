"""A table of samples, and its standardisation by medians."""

from typing import NamedTuple

import numpy as np

from .._base.linalg import compute_positive_median, upper_median
from .._base.types import Array
from .._config import CONFIG

_MAX_DEVIATION = 1e20  # in scales; sums of squares then stay within the range of a valid reply


class Table(NamedTuple):
    """Tasks and sites are numbered from 0, without gaps."""

    features: Array  # (N, features)
    y: Array
    tasks: Array
    sites: Array
    weights: Array  # positive, with a median of 1


class StandardTable(NamedTuple):
    """The columns are the features, the intercept's ones if there is one, and y."""

    values: Array  # (N, n + 1) the table less `offsets`, over `scales`
    medians: Array  # (n + 1,) of `values`
    offsets: Array  # (n + 1,) zero without an intercept
    scales: Array  # (n + 1,)


def _select_balanced_rows(sites: Array) -> Array:
    """Return row indices of which no site has many more than the median site."""
    sizes = np.bincount(sites)
    order = sites.argsort(kind="stable")
    positions = np.arange(len(sites)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return order[positions < CONFIG.max_share_ratio * upper_median(sizes)]


def standardize_table(table: Table, has_intercept: bool) -> StandardTable:
    """Center and scale each column, in a way that a minority of the rows or sites cannot move."""
    ones = np.ones((len(table.y), int(has_intercept)))
    values = np.column_stack([table.features, ones, table.y])
    sample = values[_select_balanced_rows(table.sites)]
    medians = upper_median(sample).copy()
    scales = compute_positive_median(abs(sample - medians).T)
    scales = np.where(scales > 0, scales, abs(medians))
    scales = np.where(scales > 0, scales, abs(values).max(axis=0))
    scales[scales == 0] = 1
    offsets = medians * has_intercept
    offsets[table.features.shape[1] : -1] = 0
    with np.errstate(over="ignore"):
        values -= offsets
        values /= scales
    np.clip(values, -_MAX_DEVIATION, _MAX_DEVIATION, out=values)
    return StandardTable(values, (medians - offsets) / scales, offsets, scales)
