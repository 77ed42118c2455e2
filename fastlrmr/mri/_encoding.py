"""The scanner's model, A x = mask * fft2(maps * x), and its residuals as images."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.fft import ifft, ifftn

from .._base.types import Array
from .._kernels.mri.fourier import create_plan
from .._kernels.mri.residuals import (
    COLUMN_BATCH_SIZE,
    ResidualSummary,
    Samples,
    Sharing,
    add_columns,
    correct_rows,
    transform_columns,
)
from .._kernels.mri.vectors import LANES, REAL_VECTOR, allocate_vectors
from ._scan import Scan
from ._threads import ForRanges

_IN_PLACE = allocate_vectors((0, 0, 0))


class ResidualStatistics(NamedTuple):
    """What one evaluation of y - A x measures."""

    training_error: float  # the sum of the squared residuals of the fitted samples
    validation_error: float  # the weighted squared residual of the held-out samples, per coil


class Encoding:
    """Holds a scan and its maps, whose squares sum to 1 or 0 at each pixel, so that |A| <= 1.

    Frames are vectors of `shape`. Whole columns of samples are transformed once, here.
    """

    def __init__(self, scan: Scan, maps: Array, for_ranges: ForRanges) -> None:
        self.maps, self.for_ranges = np.ascontiguousarray(maps, np.complex64), for_ranges
        self.sampled_fraction = scan.sampled_fraction
        self.count, (coils, n1, n2) = scan.count, maps.shape
        self.shape, self._rows_only = (-(-scan.count // LANES), n1, n2), scan.has_whole_columns
        values, scale = scan.samples.astype(np.complex64, copy=False), (n1 * n2) ** -0.5
        if self._rows_only:
            values, scale = ifft(values.reshape(coils, n1, -1), axis=1, norm="ortho"), n2**-0.5
        self._validation_weights = np.zeros(len(scan.times), np.float32)
        self._samples = [
            Samples(y.ravel(), scan.times, scan.starts, self._validation_weights, scale)
            for y in values
        ]
        self._row_sums = np.empty((coils, n1, 2))
        self._means, self._ones = np.empty_like(self.maps), np.ones_like(self.maps[0])
        self._spectra = allocate_vectors(self.shape)

    def _run_along_axis(self, axis: int, kernel: Callable[..., None], *arguments: Any) -> None:
        length, lines = self._ones.shape[axis], self._ones.shape[1 - axis]
        plan, scratch = create_plan(length), (max(self.shape[0], COLUMN_BATCH_SIZE), 2, length)
        self.for_ranges(
            lambda *span: kernel(*arguments, plan, allocate_vectors(scratch), *span), lines
        )

    def set_validation_weights(self, weights: Array) -> None:
        """Hold out the samples whose weight is positive. A weight of 0 fits the sample again."""
        self._validation_weights[:] = weights

    def add_correction(self, frames: Array, sharing: Sharing, out: Array) -> ResidualStatistics:
        """Add the image of y - A x, shared among the frames, to `out`, which is not `frames`."""
        summaries = map(ResidualSummary, self._means, self._row_sums)
        for maps, samples, summary in zip(self.maps, self._samples, summaries, strict=True):
            if self._rows_only:
                self._run_along_axis(1, correct_rows, frames, maps, samples, sharing, summary, out)
                continue
            spectra = self._spectra
            self._run_along_axis(0, transform_columns, frames, maps, spectra)
            self._run_along_axis(
                1, correct_rows, spectra, self._ones, samples, sharing, summary, _IN_PLACE
            )
            if len(sharing.weights):
                self._run_along_axis(0, add_columns, spectra, maps, out)
        validation_error, training_error = self._row_sums.sum(axis=(0, 1)).tolist()
        return ResidualStatistics(training_error, validation_error / len(self.maps))

    def measure_residuals(self, frames: Array) -> ResidualStatistics:
        """Evaluate y - A x without transforming it back."""
        no_sharing = Sharing(
            allocate_vectors((0, 1), REAL_VECTOR), 0.0, 0.0, np.ones(self.count + 1)
        )
        return self.add_correction(frames, no_sharing, _IN_PLACE)

    def compute_mean_residuals(self) -> Array:
        """Return each coil's image of the last y - A x, averaged in time at each frequency."""
        return ifftn(self._means, axes=[-1] if self._rows_only else [-2, -1], norm="ortho")
