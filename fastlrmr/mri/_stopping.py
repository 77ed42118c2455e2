"""The error on held-out samples decides which rounds are repeated, and when the threshold stops."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .._base.types import Array
from ._scan import Scan

_REFIT_FRACTION = 0.2  # of the rounds; the last ones fit all samples
_HELD_OUT_FRACTION = 1 / 32  # of the eligible samples; the last rounds fit them too
_MIN_HELD_OUT_COUNT = 64  # values over all coils; fewer do not give the error to an eighth
_MIN_VALIDATED_ROUND_COUNT = 32  # with fewer, the refit leaves too few rounds for the descent
_WINDOW_FRACTION = 1 / 8  # of the rounds, over which the threshold falls by a factor of 2 or more
_MIN_WINDOW_LENGTH = 5  # a mean over fewer rounds varies with the offsets of the blocks
_MIN_DECREASE = 0.01  # of the validation error above the noise, from one window to the next
_MIN_REPEAT_DECREASE = 0.08  # of that error, over two rounds, for a round to be repeated


def _draw_validation_weights(scan: Scan) -> Array:
    """Return each sample's weight in the validation error. The weights sum to 1 or are all 0.

    A held-out sample represents the missing samples of its frequency. Frequencies of more than
    average power are never held out, each frequency of a sequence keeps a sample, and whole lines
    stay whole.
    """
    row_count = len(scan.visits) if scan.has_whole_columns else 1
    frequencies = scan.frequency_indices[: len(scan.frequency_indices) // row_count]
    visits = scan.visits.take(frequencies)
    powers = scan.powers.reshape(row_count, -1).sum(axis=0)
    is_weak = powers[frequencies] / visits < powers.sum() / len(frequencies)
    is_repeat = np.diff(frequencies, prepend=-1) == 0
    eligible = np.flatnonzero(is_weak & (is_repeat | (scan.count == 1)))
    held_out_count = int(_HELD_OUT_FRACTION * len(eligible))
    weights = np.zeros(len(frequencies), np.float32)
    value_count = held_out_count * row_count * len(scan.samples)
    if value_count >= _MIN_HELD_OUT_COUNT and scan.sampled_fraction < 1:
        held_out = np.random.default_rng(0).choice(eligible, held_out_count, replace=False)
        weights[held_out] = (scan.count + 1 - visits[held_out]) / visits[held_out]
        weights /= weights.sum() * row_count
    return np.tile(weights, row_count)


class StoppingTest:
    """Compares the mean validation error of the last window of rounds with the window before."""

    def __init__(self, scan: Scan, round_count: int) -> None:
        self._window_length = max(int(_WINDOW_FRACTION * round_count), _MIN_WINDOW_LENGTH)
        self._thresholds: list[float] = []
        self._errors: list[float] = []
        self.final_threshold = 0.0  # once the test holds, the threshold with the lowest error
        self.weights = np.zeros(len(scan.times), np.float32)
        if round_count >= _MIN_VALIDATED_ROUND_COUNT:
            self.weights = _draw_validation_weights(scan)
        # The last rounds fit all samples, at a threshold that the test has validated.
        self.refit_count = int(_REFIT_FRACTION * round_count) if self.weights.any() else 0

    def record_round(self, threshold: float, excess_error: float) -> None:
        """Record one round, and set `final_threshold` if the error has stopped falling.

        `excess_error` is the validation error less the noise.
        A threshold above it still biases the frames, so a plateau there does not count.
        """
        self._thresholds.append(threshold)
        self._errors.append(excess_error)
        length = self._window_length
        if len(self._errors) < 2 * length or threshold**2 >= excess_error:
            return
        means = sliding_window_view(self._errors, length).mean(axis=1)
        previous = means[-1 - length]
        if previous - means[-1] < _MIN_DECREASE * previous:
            self.final_threshold = self._thresholds[means.argmin()]


class RepeatBudget:
    """Spends the rounds beyond the schedule's length where they lower the validation error.

    A round at a high threshold also biases strong frequencies, which are not held out, so a
    uniformly slower schedule would let them drift.
    """

    def __init__(self, round_count: int) -> None:
        self._remaining_count = round_count
        self._errors: list[float] = []

    def get_repeat_limit(self, remaining_length: int) -> int:
        """Return the most repeats of the first of `remaining_length` scheduled rounds."""
        return -(-self._remaining_count // remaining_length)

    def record_round(self, excess_error: float, is_repeat: bool) -> None:
        self._errors.append(excess_error)
        self._remaining_count -= is_repeat

    @property
    def is_error_falling(self) -> bool:
        """Whether the last two rounds, one in each basis, improved enough on the two before."""
        return sum(self._errors[-2:]) < (1 - _MIN_REPEAT_DECREASE) * sum(self._errors[-4:-2])
