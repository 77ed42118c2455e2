"""Alternate a step towards the samples with the prior's denoiser, as its threshold falls.

This is plug-and-play proximal gradient descent, preconditioned, with momentum and continuation.
"""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from .._base.types import Array
from .._kernels.mri.updates import add_and_decay, combine_vectors
from .._kernels.mri.vectors import (
    LANES,
    allocate_vectors,
    allocate_zero_vectors,
    get_float_view,
    sum_frames,
)
from ._coils import MapEstimator
from ._encoding import Encoding
from ._prior import Denoiser
from ._schedule import (
    CORRECTION_MEMORY,
    Levels,
    Round,
    build_frame_schedule,
    build_map_schedule,
    compute_block_offset,
)
from ._sharing import ViewSharing
from ._step_control import StepControl
from ._stopping import RepeatBudget, StoppingTest

_EPSILON = float(np.finfo(np.float32).eps)

Progress = Callable[[list[Round]], Iterable[Round]]


class Descent:
    """The state of one run of rounds. `noise` is the standard deviation of a sample."""

    def __init__(self, encoding: Encoding, sharing: ViewSharing, rank: int, noise: float) -> None:
        self._encoding = encoding
        self._sharing = sharing
        self._denoiser = Denoiser(encoding.count, rank, encoding.for_ranges)
        self._noise = noise * encoding.sampled_fraction**0.5  # in a pixel
        self._frames, self._previous, self._correction = map(
            allocate_zero_vectors, [encoding.shape] * 3
        )
        self._scratch = allocate_vectors(encoding.shape)
        self._control = StepControl(noise**2)
        self._round_index = 0

    def refit_maps(self, estimator: MapEstimator, round_count: int, progress: Progress) -> None:
        """Improve the encoding's maps. The frames keep ghosts of the early maps: discard them."""
        encoding = self._encoding
        schedule = build_map_schedule(round_count, self._initialize_frames())
        for settings in progress(schedule):
            self._run_round(settings)
            encoding.measure_residuals(self._frames)
            image = sum_frames(self._frames) / encoding.count
            encoding.maps = estimator.refit(encoding.maps, image, encoding.compute_mean_residuals())

    def estimate_frames(
        self, length: int, test: StoppingTest, budget: RepeatBudget, progress: Progress
    ) -> Array:
        """Return the frames after a schedule of `length` rounds, and the repeats of `budget`.

        Once `test` holds, the schedule skips to the rounds that fit all samples, and those use
        the test's threshold.
        """
        self._encoding.set_validation_weights(test.weights)
        schedule = build_frame_schedule(length, self._initialize_frames())
        refit_index = length - test.refit_count if test.refit_count else 0
        average = allocate_zero_vectors(self._frames.shape)
        for index, settings in enumerate(progress(schedule)):
            if index == refit_index:
                self._encoding.set_validation_weights(np.zeros_like(test.weights))
            if index >= refit_index:
                threshold = max(settings.threshold, test.final_threshold)
                self._run_round(settings._replace(threshold=threshold))
            elif not test.final_threshold:
                threshold = self._repeat_round(settings, budget, refit_index - index)
                test.record_round(threshold, self._control.excess_error)
            if settings.output_weight:
                self._combine(average, 1.0, self._frames, settings.output_weight)
        self._frames = average
        self._restore_samples()
        return self._frames

    def _repeat_round(self, settings: Round, budget: RepeatBudget, remaining_length: int) -> float:
        """Run a round once, and again as far as `budget` allows. Return its last threshold."""
        for repeat_index in range(1 + budget.get_repeat_limit(remaining_length)):
            threshold = self._run_round(settings)
            budget.record_round(self._control.excess_error, is_repeat=repeat_index > 0)
            if not budget.is_error_falling:
                break
        return threshold

    def _initialize_frames(self) -> Levels:
        encoding = self._encoding
        encoding.add_correction(self._previous, self._sharing.for_samples, self._frames)
        pixel_count = LANES * self._frames.size  # the padding lanes hold shared samples here
        root_mean_square = float(np.linalg.norm(get_float_view(self._frames))) / pixel_count**0.5
        min_threshold = self._noise / (1 - CORRECTION_MEMORY)
        return Levels(max(root_mean_square, _EPSILON), self._sharing.aliasing, min_threshold)

    def _run_round(self, scheduled: Round) -> float:
        """Run one round within the limits of the step control, and return its threshold."""
        settings = self._control.limit_round(scheduled)
        learns_basis = self._round_index % 2 == 1  # learned bases alone would keep their aliasing
        offset = compute_block_offset(self._round_index)
        if self._round_index:
            self._apply_step(settings)
            self._denoise(self._previous, settings.threshold, learns_basis, offset)
        else:  # the initialisation is a step already
            self._denoise(self._frames, settings.threshold, learns_basis, offset)
            self._control.record_statistics(self._encoding.measure_residuals(self._frames))
        self._round_index += 1
        return settings.threshold

    def _combine(self, out: Array, out_weight: float, other: Array, other_weight: float) -> None:
        self._encoding.for_ranges(
            partial(combine_vectors, out, out_weight, other, other_weight), out.shape[1]
        )

    def _apply_step(self, settings: Round) -> None:
        """Replace the previous frames by the result of a step from the current ones."""
        target = self._previous
        self._combine(target, -settings.momentum, self._frames, 1 + settings.momentum)
        preconditioner = self._sharing.build_preconditioner(
            settings.gain, settings.view_sharing_weight
        )
        statistics = self._encoding.add_correction(target, preconditioner, self._correction)
        self._control.record_statistics(statistics)
        update = partial(add_and_decay, target, self._correction, CORRECTION_MEMORY)
        self._encoding.for_ranges(update, target.shape[1])

    def _denoise(
        self, source: Array, threshold: float, learns_basis: bool, offset: tuple[int, int]
    ) -> None:
        self._denoiser.denoise(source, threshold, learns_basis, offset, self._scratch)
        self._frames, self._previous, self._scratch = self._scratch, self._frames, self._previous

    def _restore_samples(self) -> None:
        """Restore the signal that the last threshold removed, and filter out the noise alone."""
        self._combine(self._previous, 0.0, self._frames, 1.0)
        self._encoding.add_correction(self._previous, self._sharing.for_samples, self._frames)
        if self._noise:
            self._denoise(self._frames, self._noise, learns_basis=True, offset=(0, 0))
