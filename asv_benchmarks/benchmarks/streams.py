"""Streams of batches from a subspace that drifts and jumps. The tests use them too."""

from typing import NamedTuple

import numpy as np


class Batch(NamedTuple):
    A: np.ndarray
    Y: np.ndarray
    X: np.ndarray

    def measure_error(self, X):
        return float(np.linalg.norm(X - self.X) / np.linalg.norm(self.X))


def generate_batches(
    count, n=100, rank=3, m=30, q=20, noise=0.05, drift=0.0, jumps=(), dtype=float, seed=0
):
    """Yield batches. Each direction takes a random step of length `drift` between two.

    `rank` and `noise` may be functions of the batch's index.
    """
    rng = np.random.default_rng(seed)

    def draw_gaussian(*shape):
        if np.dtype(dtype).kind != "c":
            return rng.standard_normal(shape)
        return rng.standard_normal((*shape, 2)).view(complex)[..., 0] / 2**0.5

    ranks = [rank(index) if callable(rank) else rank for index in range(count)]
    for index in range(count):
        if index == 0 or index in jumps:
            U = np.linalg.qr(draw_gaussian(n, max(ranks))).Q
        U = np.linalg.qr(U + drift / n**0.5 * draw_gaussian(*U.shape)).Q
        X = U[:, : ranks[index]] @ draw_gaussian(ranks[index], q)
        A = draw_gaussian(q, m, n)
        deviation = (noise(index) if callable(noise) else noise) * ranks[index] ** 0.5
        Y = np.einsum("kmn,nk->mk", A, X) + deviation * draw_gaussian(m, q)
        yield Batch(A.astype(dtype), Y.astype(dtype), X)
