"""A subsampled randomised cosine transform of each column."""

import numpy as np
import scipy  # which loads a subpackage on first use
from numpy.typing import DTypeLike

from .._base.memory import check_memory
from .._base.types import Array, Seed
from ._random import batches, validate_shape


class RandomDCT:
    """Measures x_k by random signs, a DCT, and then m random entries: a fast sketch for images.

    y_k is ``sqrt(n) * dct(signs_k * x_k, norm="ortho")[entries_k]``, so the entries of A_k have a
    mean square of 1. Each column has its own signs, held as n bits, and its own distinct entries.
    A product with A_k costs O(n log n), whatever m is.

    Parameters
    ----------
    shape : tuple of int
        (q, m, n), with m at most n.
    seed : int, optional
        None draws a new operator each time.
    dtype : {float64, float32}
        A solve is in single precision if this and Y both are. X may be complex with either.

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> A, X = lr.operators.RandomDCT((80, 24, 64)), lr.make_problem(64, 80, 2, m=1).X
    >>> Y = np.column_stack([A.forward(X[:, [k]], [k]).ravel() for k in range(80)])
    >>> np.allclose(lr.recover(A, Y, rank=2).X, X)
    True
    """

    interleave = False  # each column's entries are in a random order already

    def __init__(
        self, shape: tuple[int, int, int], seed: Seed = 0, *, dtype: DTypeLike = np.float64
    ) -> None:
        self.shape = q, m, n = validate_shape(shape)
        if m > n:
            raise ValueError(f"a DCT of length n = {n} has too few entries to keep m = {m} of them")
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise ValueError(f"dtype must be float32 or float64; got {np.dtype(dtype)}")
        check_memory(f"a RandomDCT of shape {self.shape}", q * (n // 8 + 4 * m), "lower its shape")
        self.dtype = np.dtype(dtype)
        rng = np.random.default_rng(seed)
        self._sign_bits = rng.integers(256, size=(q, -(-n // 8)), dtype=np.uint8)
        self._entries = np.empty((q, m), np.int32)
        for entries in self._entries:
            entries[:] = rng.choice(n, m, replace=False)

    def __repr__(self) -> str:
        return f"RandomDCT(shape={self.shape}, dtype={self.dtype})"

    def _unpack_signs(self, columns: Array) -> Array:
        bits = np.unpackbits(self._sign_bits[columns], axis=1, count=self.shape[2])
        return 1 - 2 * bits.view(np.int8)

    def forward(self, U: Array, columns: Array) -> Array:
        """Return A_k U for each k in `columns`, of shape (c, m, r)."""
        _, m, n = self.shape
        dtype = np.result_type(self.dtype, U)
        AU = np.empty((len(columns), m, U.shape[1]), dtype)
        vectors = np.multiply(U.T, n**0.5, dtype=dtype, order="C")
        for batch in batches(len(columns), U.size):
            signed = self._unpack_signs(columns[batch])[:, None] * vectors
            spectra = scipy.fft.dct(signed, norm="ortho", overwrite_x=True).swapaxes(1, 2)
            AU[batch] = spectra[np.arange(len(spectra))[:, None], self._entries[columns[batch]]]
        return AU

    def adjoint(self, residuals: Array, B: Array, columns: Array) -> Array:
        """Return the sum of A_k^H residual_k b_k^H, of shape (n, r)."""
        n = self.shape[2]
        dtype = np.result_type(self.dtype, residuals)
        total = np.zeros((len(B), n), np.result_type(dtype, B))
        for batch in batches(len(columns), n):
            spectra = np.zeros((len(columns[batch]), n), dtype)
            np.put_along_axis(spectra, self._entries[columns[batch]], residuals[batch], axis=1)
            back_projections = scipy.fft.idct(spectra, norm="ortho", overwrite_x=True)
            back_projections *= self._unpack_signs(columns[batch])
            total += (B[:, batch].conj() * n**0.5) @ back_projections
        return total.T
