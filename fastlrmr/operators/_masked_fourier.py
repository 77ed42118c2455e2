"""A two-dimensional Fourier transform of each column, of which some frequencies are kept."""

from collections.abc import Callable

import numpy as np
import scipy  # which loads a subpackage on first use
from numpy.typing import ArrayLike, DTypeLike

from .._base.arrays import to_array
from .._base.types import Array
from .._base.validation import check_flag
from ._coil_geometry import CoilPreconditioner
from ._sampling import Sampling

_GRID_AXES = (-3, -2)  # of an array whose last axis counts the vectors


def check_masks(masks: ArrayLike) -> Array:
    """Return `masks` as an array, or raise unless it is boolean, 3-D and samples every frame."""
    masks = to_array("masks", masks)
    if masks.ndim != 3 or not masks.size:
        raise ValueError(f"masks must have shape (frames, n1, n2); got {masks.shape}")
    if masks.dtype != bool:
        raise ValueError(f"masks must be boolean, not {masks.dtype}; pass masks != 0")
    if (empty := np.flatnonzero(~masks.any(axis=(1, 2)))).size:
        raise ValueError(f"masks[{empty[0]}] is empty; every frame needs at least one sample")
    return masks


def check_coils(coils: ArrayLike, grid: tuple[int, ...]) -> Array:
    """Return the maps as (coils, n1, n2), or raise unless they are finite and fit the grid."""
    maps = to_array("coils", coils)
    maps = maps[None] if maps.shape == grid else maps
    if maps.shape[1:] != grid or not maps.size:
        advice = "; pass coils.transpose(2, 0, 1)" if maps.shape[:-1] == grid else ""
        raise ValueError(
            f"coils must be the maps, as (coils, n1, n2) with (n1, n2) = {grid}; "
            f"got shape {maps.shape}{advice}"
        )
    if not (finite := np.isfinite(maps)).all():
        raise ValueError(f"coils{np.argwhere(~finite)[0].tolist()} is not finite")
    if not maps.any():
        raise ValueError("coils is all zero")
    return maps.astype(complex)


class MaskedFourier(Sampling):
    """Measures y_k = ``fft2(x_k, norm="ortho")[masks[k]]``, as in dynamic MRI.

    Column k of X is frame k, flattened in C order. A product costs r transforms, however many
    frames there are. With maps it costs r for each coil, and y_k is
    ``fft2(coils * x_k, norm="ortho")[:, masks[k]].ravel()``: one coil's samples after another's.

    Parameters
    ----------
    masks : boolean array of shape (frames, n1, n2)
        The frequencies that each frame keeps, by default in the unshifted order of `fft2`.
    dtype : {complex128, complex64}
        A solve is in single precision if this and Y both are.
    coils : array of shape (coils, n1, n2), optional
        The sensitivity maps.
    centered : bool
        Whether the transform is ``fftshift(fft2(ifftshift(...)))``, with `masks` in that order.

    Attributes
    ----------
    shape : tuple of int
        (frames, m, n1 * n2), where m is the most samples in a frame.
    row_counts : ndarray of shape (frames,)
        The samples in each frame, over all coils.

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> rng = np.random.default_rng(0)
    >>> frames = rng.normal(size=(60, 1, 1)) * rng.normal(size=(8, 8))
    >>> masks = rng.random(frames.shape) < 0.5
    >>> Y = [y[mask] for y, mask in zip(np.fft.fft2(frames, norm="ortho"), masks)]
    >>> result = lr.recover(lr.operators.MaskedFourier(masks), Y, rank=1)
    >>> np.allclose(result.X.T.reshape(frames.shape), frames)
    True
    """

    def __init__(
        self,
        masks: ArrayLike,
        dtype: DTypeLike = np.complex128,
        *,
        coils: ArrayLike | None = None,
        centered: bool = False,
    ) -> None:
        masks = check_masks(masks)
        check_flag("centered", centered)
        if np.dtype(dtype) not in (np.complex64, np.complex128):
            raise ValueError(f"dtype must be complex64 or complex128; got {np.dtype(dtype)}")
        self._grid = masks.shape[1:]
        self._centered = centered
        maps = None if coils is None else check_coils(coils, self._grid)
        copies = 1 if maps is None else len(maps)
        super().__init__(np.tile(masks.reshape(len(masks), -1), copies), dtype)
        self._maps = None if maps is None else maps.astype(dtype)[..., None]
        if maps is not None:
            sample_counts = masks.sum(axis=0)
            self.shape = *self.shape[:2], sample_counts.size
            unshifted = scipy.fft.ifftshift(sample_counts) if centered else sample_counts
            self._precondition = CoilPreconditioner(unshifted, maps, self.dtype)

    def _transform(self, transform: Callable[..., Array], arrays: Array) -> Array:
        if not self._centered:
            return transform(arrays, axes=_GRID_AXES, norm="ortho")
        shifted = scipy.fft.ifftshift(arrays, _GRID_AXES)
        return scipy.fft.fftshift(transform(shifted, axes=_GRID_AXES, norm="ortho"), _GRID_AXES)

    def _apply_transform(self, vectors: Array) -> Array:
        rank = vectors.shape[1]
        images = vectors.reshape(*self._grid, rank)
        images = images if self._maps is None else self._maps * images
        return self._transform(scipy.fft.fft2, images).reshape(self._size, rank)

    def _apply_transform_adjoint(self, coefficients: Array) -> Array:
        n = self.shape[2]
        rank = coefficients.shape[1]
        shape = self._grid if self._maps is None else self._maps.shape[:-1]
        images = self._transform(scipy.fft.ifft2, coefficients.reshape(*shape, rank))
        images = images if self._maps is None else (self._maps.conj() * images).sum(axis=0)
        return images.reshape(n, rank)

    def preconditioned_adjoint(self, residuals: Array, B: Array, columns: Array) -> Array:
        """Return `adjoint`, preconditioned for the sampling density and the maps' magnitude."""
        if self._maps is None:
            return super().preconditioned_adjoint(residuals, B, columns)
        return self._precondition(self.adjoint(residuals, B, columns))
