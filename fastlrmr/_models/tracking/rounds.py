"""The default method's round on one batch of a stream, with a transition that has memory."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..._base.linalg import adjoint, upper_median
from ..._base.types import Array
from ..._kernels.round.prior import align_with_axes, update_prior
from ..._kernels.round.subspace import project_stack
from ..._protocol.messages import FULL_BATCH, ColumnModel, SurveyRequest
from ..._protocol.transport import Reply
from ..._solver.context import SolveContext
from ..._solver.model import Evaluation, Schedule
from ...aggregators._rules import Aggregate
from ..sensing import transitions
from ..sensing.exchange import RoundData
from ..sensing.rank import ProbeSpectrum, iterate_probes
from ..sensing.rounds import SensingRounds, Step
from ..sensing.state import SensingState
from ..units import compute_filtered_mean
from .filters import Measurement
from .sizes import (
    compute_batch_weight,
    compute_chance_ratio,
    compute_search_factor,
    compute_search_progress,
)
from .state import ProbeSearch, Track

ColumnPrior = tuple[Array, Array]  # the mean and the covariance of b


class TrackedRound(NamedTuple):
    track: Track  # after the batch
    oversampling: float  # remembered measurements for each unknown, in the least known direction
    quotient_threshold: float  # above which `track.search.quotient` shows a direction


def _compute_second_moment(model: ColumnModel, data: RoundData) -> Array:
    """Return the batch's posterior mean of b b^H."""
    rank = model.rank
    factor = model.prior_factor
    gram, score = data.reports.gram[:rank, :rank], data.reports.score
    shift = factor @ score[-1, :rank].conj()
    mean = model.prior_mean + shift
    moment = factor @ (gram - score[:rank, :rank] + np.eye(rank)) @ adjoint(factor)
    return moment + mean[:, None] * mean.conj() - shift[:, None] * shift.conj()


class TrackingRounds(SensingRounds):
    """Takes a track through the batch that the context's nodes hold."""

    def __init__(self, context: SolveContext, track: Track) -> None:
        super().__init__(context)
        coordinator = context.coordinator
        coordinator.units = track.units
        replies = coordinator.send_request(SurveyRequest())
        survey = {kind: upper_median(reply.values) for kind, reply in replies.items()}
        self.is_zero = not survey["scale"]  # whether most nodes measure nothing but zeros
        self.track = track if self.is_zero else self._follow_scale(track, float(survey["scale"]))
        coordinator.units = self.track.units
        self.max_rank = context.options.given_rank or self.layout.n
        self.noise_unit = self.track.units.scale / (float(survey["gain"]) or 1.0)
        self.dispersion = max(float(survey["dispersion"]), 1.0)

    def _follow_scale(self, track: Track, scale: float) -> Track:
        """Rescale the prior and the noise with y if it changes much, or all rows seem outliers."""
        config = self.config
        ratio = scale / track.y_scale
        # The nodes' scale is the median of a small sample, so it varies more than y does.
        limit = config.block_variance_ratio * compute_chance_ratio(
            self.layout, track.model.rank, config
        )
        if 1 / limit < ratio < limit:
            weight = compute_batch_weight(self.layout.q, config.prior_memory * track.model.rank)
            return track._replace(y_scale=track.y_scale * ratio**weight)
        return track._replace(
            y_scale=scale, units=replace(track.units, scale=track.units.scale * ratio)
        )

    def run_batch(self) -> Evaluation:
        """Run one round. The evaluation is of the old U, and its next state a `TrackedRound`."""
        aggregator = self.context.create_aggregator(transitions.DEFAULT_AGGREGATOR)
        state = SensingState(self.track.model, aggregator, self.max_rank)
        self.context.begin_round()
        evaluation = self.run_round(state, Schedule(FULL_BATCH))
        self.context.record_round(state.basis, evaluation, is_trial=False)
        return evaluation

    def _compute_step(
        self,
        state: SensingState,
        data: RoundData,
        aggregate: Aggregate | None,
        node_dof: Array,
        fraction: float,
        is_full: bool,
    ) -> Step:
        """U has not been fitted to this batch, so it is a mini-batch of the stream."""
        return super()._compute_step(state, data, aggregate, node_dof, fraction, is_full=False)

    def _advance_state(
        self,
        state: SensingState,
        schedule: Schedule,
        data: RoundData,
        step: Step,
        spectrum: ProbeSpectrum,
        residual: float,
    ) -> Any:
        """Return a `TrackedRound`. It learns what `SensingRounds` does, but from many batches."""
        config = self.config
        model = state.model
        weight = compute_batch_weight(data.dof * data.fit_count, config.noise_memory)
        noise = ((1 - weight) * model.noise**2 + weight * step.noise**2) ** 0.5
        measurement = self._measure_error(data, step, max(noise, step.noise))
        filters, move = self.track.filters.update(measurement, config)

        probe_memory = config.probe_memory * self.layout.n * compute_search_factor(data.dof, config)
        search, directions = self._advance_search(data, step, spectrum, residual, probe_memory)
        sampling_error = ((1 + config.probe_margin) / (probe_memory + self.layout.q)) ** 0.5
        threshold = self.dispersion * (1 + 2 * sampling_error) ** 2
        is_found = search.quotient > threshold and residual > self.context.tolerance
        fit_variance = noise**2 / data.dof  # of an entry of b
        rank = self._count_kept_directions((threshold - 1) / 2 * fit_variance, is_found)

        prior_weight = self._compute_prior_weight(data)
        mean, covariance = self._update_prior(data, prior_weight)
        basis = (model.basis + move)[:, :rank]
        prior = mean[:rank], covariance[:rank, :rank]
        if is_found and rank < self.max_rank:
            variances = np.array([(search.quotient - 1) * fit_variance])
            basis, prior = transitions.append_directions(
                self.context, basis, prior, directions, variances
            )
            directions = directions[:, :0]
        if not rank == model.rank == basis.shape[1]:
            search = ProbeSearch()

        # A variance of zero would be a trap. This floor is well under that for dropping one.
        min_variance = prior_weight * sampling_error * fit_variance / 4
        rotation, mean, factor = align_with_axes(adjoint(basis) @ basis, *prior, 0, min_variance)
        basis = basis @ rotation
        filters = filters.change_basis(basis, np.eye(model.rank, rank) @ rotation[:rank])
        outlier_threshold = step.outlier_threshold * noise / step.noise
        next_model = ColumnModel(
            basis=basis,
            probes=transitions.create_probes(self.context, basis, directions, 1),
            prior_mean=mean,
            prior_factor=factor,
            noise=min(noise, outlier_threshold),
            outlier_threshold=outlier_threshold,
            probe_ridge=self.layout.measurement_count / self.layout.q / config.probe_shrinkage,
        )
        information = filters.information[filters.best_index].diagonal().real
        oversampling = information / self._compute_min_information(next_model, noise)
        track = self.track._replace(model=next_model, filters=filters, search=search)
        return TrackedRound(track, float(oversampling.min()), threshold)

    def _count_kept_directions(self, min_energy: float, has_replacement: bool) -> int:
        """U keeps one direction, however weak, until there is another to replace it."""
        model = self.track.model
        rounding = self.config.rounding_ratio * self.context.exact_residual**2 * model.total_energy
        count = int((model.energies > max(min_energy, rounding)).sum())
        return count if has_replacement else max(count, 1)

    def _compute_min_information(self, model: ColumnModel, noise: float) -> Array:
        """The error in X is at most the residual, and that in a column of U at most 1."""
        row_count = max(self.layout.n - model.rank, 1)
        return row_count * np.maximum(model.rank * model.energies / noise**2, 1)

    def _measure_error(self, data: RoundData, step: Step, noise: float) -> Measurement:
        model = self.track.model
        node_errors = step.error[None]
        if self.layout.node_count > 2 and (gradients := data.steps.get("gradient")):
            node_errors = gradients.values
        moment = _compute_second_moment(model, data)
        # Rows that are not isotropic magnify some errors. As in Polyak's step, the residual bounds
        # the true error, which keeps the step stable.
        square = np.vdot(step.error, step.error @ moment).real
        magnification = max(square / ((1 + step.variance) * noise**2), 1)
        dof = max(self.layout.count_unknowns(model.rank), 1) / step.variance
        return Measurement(
            step.error / magnification,
            node_errors / magnification,
            moment * (dof / noise**2),
            self._compute_min_information(model, noise),
        )

    def _compute_prior_weight(self, data: RoundData) -> float:
        """A batch replaces the prior if it shows that a direction has all but vanished."""
        config = self.config
        rank = self.track.model.rank
        reports = data.reports
        if self.layout.q >= config.local_rows_per_rank * rank:
            excess = config.misfit_ratio * reports.gram - reports.score[:-1]
            if np.linalg.eigvalsh(excess[:rank, :rank])[0] < 0:
                return 1.0
        return compute_batch_weight(self.layout.q, config.prior_memory * rank)

    def _update_prior(self, data: RoundData, weight: float) -> ColumnPrior:
        """Take the prior's usual step, as if the earlier columns had matched the prior exactly."""
        model = self.track.model
        score = data.reports.score.copy()
        gram = weight * data.reports.gram + (1 - weight) * score[:-1]
        score[-1] *= weight
        min_hat = self.config.probe_shrinkage / self.layout.q**0.5
        return update_prior(model.prior_mean, model.prior_factor, gram, score, min_hat, True)

    def _advance_search(
        self,
        data: RoundData,
        step: Step,
        spectrum: ProbeSpectrum,
        residual: float,
        memory_size: float,
    ) -> tuple[ProbeSearch, Array]:
        """Return the search after this batch, and the next probe, which is not yet normalised."""
        model = self.track.model
        search = self.track.search
        progress = compute_search_progress(self.layout, model.rank, residual, self.config)
        search = search._replace(progress=search.progress + progress)
        if not spectrum.quotients:
            return search, model.probes
        if data.fit_count > 2 * model.rank:  # the regression on b has used up `rank` fits
            quotient = spectrum.quotients[0] * data.fit_count / (data.fit_count - model.rank)
        else:  # it would remove a new direction along with the error in U
            spectrum = self._iterate_without_regression(data, step)
            quotient = spectrum.quotients[0]
        weight = compute_batch_weight(self.layout.q, memory_size)
        image = (1 - weight) * search.length * model.probes + weight * spectrum.directions
        quotient = (1 - weight) * search.quotient + weight * quotient
        variance = data.reports.score[model.rank, model.rank].real * model.probe_ridge / data.dof
        variance_weight = max(weight, progress / search.progress)  # a plain mean at first
        variance = (1 - variance_weight) * search.feature_variance + variance_weight * variance
        return ProbeSearch(float(np.linalg.norm(image)), quotient, search.progress, variance), image

    def _iterate_without_regression(self, data: RoundData, step: Step) -> ProbeSpectrum:
        model = self.track.model
        images, nodes = data.steps["probe"]
        images = project_stack(model.extended_basis, images, None)
        image = compute_filtered_mean(Reply(images, nodes), self.layout)
        model = replace(model, fixed_column_count=model.rank)
        return iterate_probes(model, data, image, step.error, step.noise, 1.0, 0.0, self.config)
