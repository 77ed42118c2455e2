"""Reorder each column's rows, so that consecutive shares of them all see the whole of X."""

from dataclasses import replace

import numpy as np

from .._base.linalg import gaussian, squared_norms
from .._base.types import Array
from ..operators import Operator
from .dataset import Dataset

_SAMPLE_COLUMNS = 32
_SLICE_COUNT = 7  # of each column's rows; 30% of them in one run touch at most three slices
_MIN_CONTRAST = 16.0  # rows in no order give about 1, and sorted samples give hundreds


def _detect_row_order(operator: Operator, rows: Array, dtype: np.dtype) -> bool:
    """Tell whether most slices of the A_k measure another part of X than most other slices do.

    Noise is projected back through each slice of some columns, and measured by other columns. A
    minority of unusual rows is no order: shuffling would spread one node's data over all nodes.
    """
    q, m, _ = operator.shape
    rng = np.random.default_rng(0)
    columns = np.sort(rng.permutation(q)[:_SAMPLE_COLUMNS])
    if len(columns) < 2:
        return False
    count = min(_SLICE_COUNT, max(int(np.median(rows)), 1))
    slice_indices = np.arange(m) * count // np.maximum(rows[columns, None], 1)
    masks = slice_indices == np.arange(count)[:, None, None]
    noise = gaussian(rng, masks[:, ::2].shape, dtype) * masks[:, ::2]
    ones = np.ones((1, noise.shape[1]), dtype)
    with np.errstate(all="ignore"):  # an A that is not finite is reported by the first sweep
        vectors = np.hstack([operator.adjoint(part, ones, columns[::2]) for part in noise])
        products = operator.forward(vectors / abs(vectors).max(), columns[1::2])
        products = products / abs(products).max()
        energies = np.array([squared_norms(products[mask].T) for mask in masks[:, 1::2]])
        own = energies.diagonal()
        is_apart = np.outer(own, own) > _MIN_CONTRAST * energies * energies.T
    return bool(2 * np.count_nonzero(2 * is_apart.sum(axis=1) >= count) > count)


def needs_interleaving(operator: Operator, data: Dataset) -> bool:
    """Tell whether an operator asks for interleaved shares or, if it does not say, needs them."""
    wish = getattr(operator, "interleave", None)
    return _detect_row_order(operator, data.rows, data.y.dtype) if wish is None else wish


def interleave(data: Dataset) -> tuple[Dataset, Array]:
    """Return the dataset with each y_k shuffled, and the (q, m) rows of A_k that go with it.

    Each column gets an order of its own. A fixed stride would send a frequency that every frame
    samples to the same node every time.
    """
    present = np.arange(data.rows.max()) < data.rows[:, None]
    order = np.tile(np.arange(present.shape[1]), (len(present), 1))
    rng = np.random.default_rng(0)
    for rows, count in zip(order, data.rows, strict=True):
        rng.shuffle(rows[:count])
    starts = data.rows.cumsum() - data.rows
    return replace(data, y=data.y[(starts[:, None] + order)[present]]), order
