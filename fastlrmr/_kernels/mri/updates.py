"""Sums of vectors, (groups, n1, n2), in one pass over the rows from `start` to `stop`."""

import numpy as np

from ..._base.types import Array
from ..sweep.jit import compiled
from .lanes import add_product, load, store


@compiled()
def combine_vectors(
    out: Array, out_weight: float, other: Array, other_weight: float, start: int, stop: int
) -> None:
    """Set out = kept * out + added * other."""
    for group, row, column in np.ndindex(len(out), stop - start, out.shape[2]):
        index = group, start + row, column
        store(
            out, index, add_product(load(out, index) * out_weight, load(other, index), other_weight)
        )


@compiled()
def add_and_decay(out: Array, other: Array, out_weight: float, start: int, stop: int) -> None:
    """Add `other` to `out`, and then multiply `other` by `kept`."""
    for group, row, column in np.ndindex(len(out), stop - start, out.shape[2]):
        index = group, start + row, column
        store(out, index, load(out, index) + load(other, index))
        store(other, index, load(other, index) * out_weight)
