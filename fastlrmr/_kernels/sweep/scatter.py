"""The indexed loops round an operator's products, which NumPy would do in several passes."""

import numpy as np

from ..._base.types import Array
from .jit import compiled


@compiled()
def pad_rows(values: Array, blocks: Array, order: Array) -> Array:
    """Return each block's values on its own rows of an operator, and zero on the others: (c, m).

    Each of the (c, 4) `blocks` is a column, a first row, a number of rows, and where its values
    begin. Row i of column k goes to `order[k, i]`.
    """
    padded = np.zeros((len(blocks), order.shape[1]), values.dtype)
    for c in range(len(blocks)):
        k, start, rows, first = blocks[c, 0], blocks[c, 1], blocks[c, 2], blocks[c, 3]
        for i in range(rows):
            padded[c, order[k, start + i]] = values[first + i]
    return padded


@compiled()
def scatter_products(total: Array, entries: Array, values: Array, factors: Array) -> None:
    """Add values[k, i] * factors[k] to row entries[k, i] of `total`, for every k and i."""
    for k in range(entries.shape[0]):
        for i in range(entries.shape[1]):
            value, row = values[k, i], entries[k, i]
            if value != 0:  # under a row split, most belong to other nodes
                for j in range(factors.shape[1]):
                    total[row, j] += value * factors[k, j]
