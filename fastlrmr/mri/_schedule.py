"""The settings that change from one round to the next."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._kernels.mri.filters import BLOCK_SIDE

MAX_SCHEDULE_LENGTH = 56  # rounds; a higher limit repeats some of them, and adds no new settings
# Fractions of the frames' root mean square.
# The last is divided by the square of the round count, the rate of descent with momentum.
_FIRST_THRESHOLD = 0.29
_LAST_THRESHOLD = 2.25
_ALIASING_WEIGHT = 1.2  # of the initial aliasing, whose power adds to that of the first threshold
_MAX_THRESHOLD_RATIO = 0.5  # last over first; even three rounds remove half of the aliasing
_MAP_THRESHOLD_RATIO = 0.07  # under a lower threshold, the frames absorb the errors of the maps
_VARIANCE_RATIOS = 1.0, 0.03  # the first and last value of Round.min_variance_ratio
_MOMENTUM = 0.75
_RAMP_ROUND_COUNT = 2  # the first change mostly removes aliasing, so it gets less momentum
CORRECTION_MEMORY = 0.4  # the fraction of a correction that is applied again, against the bias
# A step is stable if gain * slope < (1 + memory) (2 + 2 momentum) / (1 + 2 momentum) = 1.96, where
# the slope of the two Wiener filters is at most (9 / 8)^2 = 1.27.
STABLE_GAIN = 1.5
# The filters keep only a part of a sparse residual, so the first steps may exceed the stable gain.
_FIRST_OVERSHOOT = 1.6
_OVERSHOOT_DECAY = 0.96  # per round, or faster with the threshold; it ends by round 30
_OVERSHOOT_EXPONENT = 0.25
_AVERAGED_FRACTION = 0.1  # of the rounds; averaging the last ones hides the edges of their blocks
_OFFSET_STEPS = np.array([0.7548776662, 0.5698402910])  # the R2 sequence spreads offsets evenly


class Levels(NamedTuple):
    """What the thresholds are measured against."""

    root_mean_square: float  # of the initial frames
    aliasing: float  # of the initial frames, as a fraction of root_mean_square
    min_threshold: float  # set by the noise


class Round(NamedTuple):
    """The settings of one round."""

    threshold: float
    min_variance_ratio: float  # of threshold**2 to the validation error above the noise
    view_sharing_weight: float  # falls from 1 as the aliasing does, because it biases the frames
    gain: float
    momentum: float
    output_weight: float  # of its frames in the result


def compute_block_offset(round_index: int) -> tuple[int, int]:
    """Return the row and the column at which the grid of blocks begins in a round."""
    row, column = (round_index * _OFFSET_STEPS % 1 * BLOCK_SIDE).astype(int).tolist()
    return row, column


def _interpolate_geometrically(
    bounds: Sequence[float], count: int, final_count: int
) -> list[float]:
    """Return `count` values between the bounds, of which the last `final_count` are equal."""
    values = np.geomspace(bounds[0], bounds[1], count - final_count + 1)
    return np.pad(values, (0, final_count - 1), mode="edge").tolist()


def _build_schedule(
    round_count: int, levels: Levels, threshold_fractions: Sequence[float], last_weight: float
) -> list[Round]:
    """Return rounds from the first threshold to the last, as sharing falls to `last_weight`."""
    bounds = [
        max(each * levels.root_mean_square, levels.min_threshold) for each in threshold_fractions
    ]
    averaged_count = max(int(_AVERAGED_FRACTION * round_count), 1)
    thresholds = _interpolate_geometrically(bounds, round_count, averaged_count)
    variance_ratios = _interpolate_geometrically(_VARIANCE_RATIOS, round_count, averaged_count)
    schedule = []
    for index, threshold in enumerate(thresholds):
        view_sharing_weight = last_weight ** (index / max(round_count - 1, 1))
        overshoot_ratio = min(view_sharing_weight**_OVERSHOOT_EXPONENT, _OVERSHOOT_DECAY**index)
        settings = Round(
            threshold,
            variance_ratios[index],
            view_sharing_weight,
            gain=max(1 + _FIRST_OVERSHOOT * overshoot_ratio, STABLE_GAIN),
            momentum=_MOMENTUM * min(index / _RAMP_ROUND_COUNT, 1),
            output_weight=1 / averaged_count if index >= round_count - averaged_count else 0.0,
        )
        schedule.append(settings)
    return schedule


def build_frame_schedule(round_count: int, levels: Levels) -> list[Round]:
    """Return the rounds that estimate the frames."""
    ratio = min(_LAST_THRESHOLD / _FIRST_THRESHOLD / round_count**2, _MAX_THRESHOLD_RATIO)
    first = float(np.hypot(_FIRST_THRESHOLD, _ALIASING_WEIGHT * levels.aliasing))
    return _build_schedule(round_count, levels, (first, first * ratio), ratio)


def build_map_schedule(round_count: int, levels: Levels) -> list[Round]:
    """Return the rounds that refit the maps."""
    fractions = max(_FIRST_THRESHOLD, levels.aliasing), _FIRST_THRESHOLD * _MAP_THRESHOLD_RATIO
    return _build_schedule(round_count, levels, fractions, _MAP_THRESHOLD_RATIO)
