"""Limit the threshold, the gain and the view sharing of a round by what the residuals show."""

from ._encoding import ResidualStatistics
from ._schedule import STABLE_GAIN, Round

_TRANSIENT_ROUND_COUNT = 3  # the residual first rises, as the filters remove the initial aliasing
_SHARING_VARIANCE_RATIO = 10  # threshold**2 over the excess error; below it, view sharing falls


class StepControl:
    """The residual statistics of the rounds so far, and the limits that follow from them."""

    def __init__(self, noise_variance: float) -> None:
        self._noise_variance = noise_variance  # of a sample
        self._history: list[ResidualStatistics] = []
        self._has_diverged = False
        self.excess_error = 0.0  # the last validation error, less the noise

    def record_statistics(self, statistics: ResidualStatistics) -> None:
        """Record one round. Rounds alternate two bases, so it is compared with the second last."""
        self._history.append(statistics)
        if statistics.validation_error:
            self.excess_error = max(statistics.validation_error - self._noise_variance, 0)
        if len(self._history) > _TRANSIENT_ROUND_COUNT + 2:
            self._has_diverged |= statistics.training_error > self._history[-3].training_error

    def limit_round(self, settings: Round) -> Round:
        """Return the scheduled settings, within the limits.

        Far below the error, a threshold leaves the unsampled frequencies as they are. View sharing
        adds errors at those frequencies, which only a threshold above the error removes.
        """
        threshold = max(
            settings.threshold, (settings.min_variance_ratio * self.excess_error) ** 0.5
        )
        weight = settings.view_sharing_weight
        if self.excess_error:
            weight *= min(settings.threshold**2 / (_SHARING_VARIANCE_RATIO * self.excess_error), 1)
        return settings._replace(
            threshold=threshold,
            view_sharing_weight=weight,
            gain=STABLE_GAIN if self._has_diverged else settings.gain,
        )
