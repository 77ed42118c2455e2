"""Read and alter the factors from which the server fits the shared B of a row split."""

import numpy as np

from .._base.linalg import gaussian
from .._base.types import Array
from ._view import View


def fit_honest_factors(view: View) -> tuple[Array, float]:
    """Return the honest nodes' B, (columns, width), and the standard error of one node's own."""
    gram = np.einsum("lcih,lcjh->cij", view.honest, view.honest, optimize=True)
    design = gram[:, :-1, :-1]
    products = gram[:, :-1, -1]
    width = gram.shape[1] - 1
    B = (np.linalg.pinv(design, hermitian=True) @ products[..., None])[..., 0]
    loss = max(np.median(gram[:, -1, -1] - np.sum(B * products, axis=1)), 0)
    row_count = np.median(np.trace(design, axis1=1, axis2=2)) / max(width, 1) + 1e-300
    return B, float(loss / max(row_count - width, 1) * len(view.honest) / row_count) ** 0.5


def shift_coefficients(factors: Array, shifts: Array) -> Array:
    """Return the factors of blocks whose y is that of b + shift, for (columns, width) shifts."""
    shifted = factors.copy()
    shifted[:, :, -1] += np.einsum("cj,lcjh->lch", shifts, factors[:, :, :-1])
    return shifted


def shift_randomly(view: View, size: float) -> Array:
    """Return the attackers' factors, shifted by `size` standard errors in fixed directions."""
    B, standard_error = fit_honest_factors(view)
    shifts = gaussian(np.random.default_rng(0), B.shape, float) * (size * standard_error)
    return shift_coefficients(view.own, shifts)
