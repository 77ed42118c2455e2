"""The second moments of each node's features."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from .._base.linalg import squared_norms
from .._base.types import Array
from .._protocol.messages import GramRequest
from .calibration import CalibratedShard, count_rows
from .spectral import find_top_directions


def compute_gram_products(node: CalibratedShard, request: GramRequest) -> Array:
    shard, sweep = node.shard, node.create_sweep(request.vectors, request.batch)
    sweep = replace(sweep, y=node.squared_row_weights)
    products = shard.check_finite(shard.backend.apply_weighted_grams(sweep), sweep)
    factors = node.calibration.gains / count_rows(sweep)
    return node.transform_gradients(products * factors[:, None, None])


class Sketch:
    """Sums of consecutive rows with random signs, as in a CountSketch.

    A sample would miss a rare feature. With as many sums as rows, the moments are exact.
    """

    def __init__(self, node: CalibratedShard, size: int) -> None:
        blocks, y = node.shard.blocks, node.shard.data.y
        counts, pieces = blocks.measurements, blocks.split_blocks(size)
        indices = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
        signs = np.random.default_rng(0).integers(0, 2, counts.max()) * 2.0 - 1
        factors = np.empty_like(y)
        factors[blocks.positions()] = signs[indices]
        if node.calibration.row_weights is not None:
            factors *= node.calibration.row_weights
        rows = node.shard.combine_rows(pieces, factors)
        self._rows = [rows[first:last] for first, last in pairwise(pieces.bounds)]
        self._gains = node.calibration.gains / np.sqrt(count_rows(node.create_sweep(rows.T[:, :0])))
        self._dtype = np.result_type(y, float)

    def _iterate_rows(self, scales: Array | float) -> Iterator[Array]:
        for rows, gain in zip(self._rows, self._gains, strict=True):
            yield np.multiply(rows, gain * scales, dtype=self._dtype)

    def compute_deviations(self) -> Array:
        """Return the root mean square of each feature, (L, n)."""
        return np.sqrt([squared_norms(rows.T) for rows in self._iterate_rows(1.0)])

    def find_principal_directions(self, scales: Array, start: Array, iterations: int) -> Array:
        """Return the top directions of the scaled features, (L, n, k)."""
        return np.stack(
            [find_top_directions(rows, start, iterations) for rows in self._iterate_rows(scales)]
        )

    def compute_covariances(self, scales: Array, basis: Array) -> Array:
        """Return the mean of a^H a for the scaled rows a, or for their parts along a basis."""
        parts = (rows @ basis.conj() if basis.size else rows for rows in self._iterate_rows(scales))
        return np.stack([rows.T @ rows.conj() for rows in parts])
