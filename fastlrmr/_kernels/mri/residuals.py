"""The passes from frames to residuals and back, where the samples are of fft2(maps * frames).

Frames are vectors, (groups, n1, n2). Each kernel covers the rows or columns from `start` to `stop`.
The inverse transform of z is the conjugate of the transform of its conjugate.
"""

from typing import NamedTuple

import numpy as np

from ..._base.types import Array
from ..sweep.jit import compiled, inlined
from .fourier import Plan, transform
from .lanes import add_product, conj, entry, load, store, zero
from .vectors import LANES

COLUMN_BATCH_SIZE = 4  # neighbours in a row come from memory together


class Samples(NamedTuple):
    """One coil's samples, sorted by frequency. Those of frequency k begin at starts[k]."""

    values: Array
    times: Array
    starts: Array
    validation_weights: Array  # positive for a held-out sample, which is scored and not fitted
    scale: float  # makes the transform unitary


class Sharing(NamedTuple):
    """How a frequency's residuals reach all frames: by a weighted mean, times a gain."""

    # Real vectors, (2 max_lag + LANES, 1). Row i holds the weights, in each frame of a group, of a
    # residual that comes i - max_lag frames after the group's first frame. With no rows, the
    # residuals are only summarised.
    weights: Array
    average_weight: float  # of the mean of the frequency's residuals
    zero_weight: float  # of a residual of zero
    gains: Array  # for each number of samples that a frequency may have


class ResidualSummary(NamedTuple):
    """The statistics that `correct_rows` writes for one coil.

    The columns of `row_sums` are the weighted squared residuals of the held-out samples, and the
    squared residuals of the fitted samples.
    """

    means: Array  # (n1, n2), the mean residual of each frequency
    row_sums: Array  # (n1, 2)


@compiled()
def transform_columns(
    frames: Array, maps: Array, out: Array, plan: Plan, lines: Array, start: int, stop: int
) -> None:
    """Set `out` to the transform of the columns of maps * frames, without scaling."""
    (groups, n1, _), side = frames.shape, 0
    for group in range(groups):
        for left in range(start, stop, COLUMN_BATCH_SIZE):
            width = min(COLUMN_BATCH_SIZE, stop - left)
            for i, j in np.ndindex(n1, width):
                store(lines, (j, 0, i), load(frames, (group, i, left + j)) * maps[i, left + j])
            for j in range(width):
                side = transform(lines[j], np.intp(0), plan)
            for i, j in np.ndindex(n1, width):
                store(out, (group, i, left + j), load(lines, (j, side, i)))


@compiled()
def add_columns(
    spectra: Array, maps: Array, out: Array, plan: Plan, lines: Array, start: int, stop: int
) -> None:
    """Add the adjoint of `transform_columns` to `out`."""
    (groups, n1, _), side = spectra.shape, 0
    for group in range(groups):
        for left in range(start, stop, COLUMN_BATCH_SIZE):
            width = min(COLUMN_BATCH_SIZE, stop - left)
            for i, j in np.ndindex(n1, width):
                store(lines, (j, 0, i), conj(load(spectra, (group, i, left + j))))
            for j in range(width):
                side = transform(lines[j], np.intp(0), plan)
            for i, j in np.ndindex(n1, width):
                image = conj(load(lines, (j, side, i)) * maps[i, left + j])
                store(out, (group, i, left + j), load(out, (group, i, left + j)) + image)


@inlined
def _share_residuals(
    lines: Array, side: int, row: int, samples: Samples, sharing: Sharing, summary: ResidualSummary
) -> None:
    """Replace a row's spectra by the conjugates of their shared residuals, on the other side."""
    values, times, starts, validation_weights, scale = samples
    weights, average_weight, zero_weight, gains = sharing
    means, row_sums = summary
    n2 = lines.shape[2]
    frame_count = len(gains) - 1
    group_count = -(-frame_count // LANES) if len(weights) else 0
    max_lag = (len(weights) - LANES) // 2
    residuals = np.empty(frame_count, np.complex64)
    residual_times = np.empty(frame_count, np.intp)
    training_error = validation_error = 0.0
    for i in range(n2):
        visits = 0
        total = np.complex64(0)
        for index in range(starts[row * n2 + i], starts[row * n2 + i + 1]):
            time = times[index]
            predicted = entry(lines, (time // LANES, side, i), time % LANES) * np.float32(scale)
            residual = values[index] - predicted
            residual_power = residual.real**2 + residual.imag**2
            if validation_weights[index]:
                validation_error += validation_weights[index] * residual_power
                continue
            training_error += residual_power
            residuals[visits] = residual
            residual_times[visits] = time
            total += residual
            visits += 1
        means[row, i] = total * np.float32(1 / max(visits, 1))
        first = stop = 0  # the range of the visits within max_lag of the group
        for group in range(group_count):
            if not visits:
                store(lines, (group, 1 - side, i), zero())
                continue
            earliest_time = group * LANES - max_lag
            while first < visits and residual_times[first] < earliest_time:
                first += 1
            while stop < visits and residual_times[stop] < earliest_time + len(weights):
                stop += 1
            shared, divisor = zero() + means[row, i] * np.float32(average_weight), zero()
            for visit in range(first, stop):
                weight = load(weights, (residual_times[visit] - earliest_time, 0))
                shared, divisor = add_product(shared, weight, residuals[visit]), divisor + weight
            shared = shared * (gains[visits] * scale) / (divisor + (average_weight + zero_weight))
            store(lines, (group, 1 - side, i), conj(shared))
    row_sums[row, 0] = validation_error
    row_sums[row, 1] = training_error


@compiled()
def correct_rows(
    frames: Array,
    maps: Array,
    samples: Samples,
    sharing: Sharing,
    summary: ResidualSummary,
    out: Array,
    plan: Plan,
    lines: Array,
    start: int,
    stop: int,
) -> None:
    """Transform the rows of maps * frames, share their residuals in time, and go back.

    The result replaces the frames if `out` is empty, and is added to `out` otherwise.
    """
    (groups, _, n2), side = frames.shape, 0
    for row in range(start, stop):
        for group in range(groups):
            for i in range(n2):
                store(lines, (group, 0, i), load(frames, (group, row, i)) * maps[row, i])
            side = transform(lines[group], np.intp(0), plan)
        _share_residuals(lines, side, row, samples, sharing, summary)
        if not len(sharing.weights):
            continue
        for group in range(groups):
            back = transform(lines[group], 1 - side, plan)
            for i in range(n2):
                image = conj(load(lines, (group, back, i)) * maps[row, i])
                if out.size:
                    store(out, (group, row, i), load(out, (group, row, i)) + image)
                else:
                    store(frames, (group, row, i), image)
