"""A checked scan, in the one layout that the reconstruction works in."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.fft import ifft2

from .._base.types import Array

IMAGE_AXES = (-2, -1)
BLUR_RADIUS = 6  # frequencies; a calibration region is seldom narrower than twice this


@dataclass(frozen=True)
class Scan:
    """The measured samples alone, sorted by frequency in the order of `fft2`, and then by time."""

    samples: Array  # (coils, samples)
    times: Array  # (samples,)
    visits: Array  # (n1, n2), how many frames sample each frequency
    count: int  # of the frames

    @classmethod
    def gather(cls, kspace: Array, masks: Array) -> "Scan":
        """Return the samples of kspace, (frames, coils, n1, n2), on masks, (frames, n1, n2)."""
        count, coils, n1, n2 = kspace.shape
        indices, times = np.divmod(np.flatnonzero(masks.transpose(1, 2, 0)), count)
        samples = kspace.take((times * coils + np.arange(coils)[:, None]) * (n1 * n2) + indices)
        return cls(samples, times, np.bincount(indices, minlength=n1 * n2).reshape(n1, n2), count)

    @cached_property
    def starts(self) -> Array:
        """Where the samples of each frequency begin, and where those of the last one end."""
        return np.concatenate([[0], self.visits.cumsum()])

    @cached_property
    def frequency_indices(self) -> Array:
        """Each sample's frequency, as a flat index."""
        return np.arange(self.visits.size).repeat(self.visits.ravel())

    @cached_property
    def time_average(self) -> Array:
        """Each frequency's mean over the frames that sample it, (coils, n1, n2)."""
        sums = [self.sum_in_time(y.real) + 1j * self.sum_in_time(y.imag) for y in self.samples]
        return np.array(sums) * (1 / np.maximum(self.visits, 1))

    @cached_property
    def powers(self) -> Array:
        """Each frequency's power, summed over frames and coils, (n1, n2)."""
        return self.sum_in_time(power(self.samples).sum(axis=0))

    @cached_property
    def blurred_images(self) -> Array:
        """Each coil's mean image at a resolution that is free of aliasing, at any scale."""
        blur = np.exp(
            -np.square(compute_radii(*self.visits.shape) * max(self.visits.shape) / BLUR_RADIUS)
        )
        return ifft2(self.time_average * blur)

    @cached_property
    def has_whole_columns(self) -> bool:
        """Whether every frame samples the same frequencies in all rows."""
        if (self.visits != self.visits[0]).any():
            return False
        times = self.times.reshape(len(self.visits), -1)
        return bool((times == times[0]).all())

    @property
    def sampled_fraction(self) -> float:
        """The fraction of k-space that was measured."""
        return len(self.times) / (self.count * self.visits.size)

    def sum_in_time(self, values: Array) -> Array:
        """Return the sums, (n1, n2), of a real value for each sample."""
        return np.bincount(self.frequency_indices, values, self.visits.size).reshape(
            self.visits.shape
        )

    def rearrange_frequencies(self, move: Callable[[Array], Array]) -> "Scan":
        """Return the scan with its frequencies moved as `move` moves an (n1, n2) array."""
        visits = np.ascontiguousarray(move(self.visits))
        ends = move(self.starts[1:].reshape(self.visits.shape)).ravel()
        order = np.arange(len(self.times)) + (ends - visits.cumsum()).repeat(visits.ravel())
        return Scan(self.samples.take(order, axis=1), self.times[order], visits, self.count)


def power(values: Array) -> Array:
    """Return the squared magnitudes."""
    return np.square(np.abs(values))


@lru_cache(maxsize=2)
def compute_radii(n1: int, n2: int) -> Array:
    """Return each frequency's distance from zero, in cycles a pixel, (n1, n2)."""
    return np.hypot(np.fft.fftfreq(n1)[:, None], np.fft.fftfreq(n2))
