"""One round of the default method: evaluate a state, and compute the next one."""

from math import log
from typing import NamedTuple

import numpy as np

from ..._base.types import Array
from ..._kernels.round.agreement import compute_step_gains, find_upper_median
from ..._kernels.round.prior import update_prior
from ..._kernels.round.subspace import project_stack
from ..._protocol.messages import ColumnModel
from ..._protocol.transport import Reply
from ..._solver.context import SolveContext
from ..._solver.model import Evaluation, Schedule
from ..._solver.objective import compute_noise_variance
from ..._solver.quasi_newton import StepMemory, compute_move, compute_step_size
from ...aggregators._rules import Aggregate
from ..units import compute_filtered_mean
from . import transitions
from .exchange import RoundData, exchange_local_steps, exchange_shared_steps
from .rank import ProbeSpectrum, count_significant_directions, iterate_probes
from .state import SensingState


class Step(NamedTuple):
    """The aggregate of the nodes' steps, and the move of U that follows from it."""

    error: Array  # (n, r) the estimated error in U
    move: Array
    memory: StepMemory
    weights: Array  # (L,)
    variance: float
    ratio: float  # the predicted decrease, over what noise alone would give
    noise: float  # with an allowance for the part of the residual that U has absorbed
    outlier_threshold: float  # for that noise, as the bulk of the residuals shows it


def compute_step_variance(
    unknown_count: float, weights: Array, node_dof: Array
) -> tuple[float, float]:
    """Return g for a weighted mean of the nodes' steps, and the unknowns for each dof in it.

    A rule with no weights, which are then NaN, costs twice the variance.
    """
    gain, used_dof, total_dof = compute_step_gains(weights, node_dof)
    variance = unknown_count * (gain if gain == gain else 2 / total_dof) + 1e-300
    return variance, unknown_count / (used_dof + 1e-300)


class SensingRounds:
    """The rounds of one solve. Its attributes are fixed once the units are agreed."""

    def __init__(self, context: SolveContext) -> None:
        self.context = context
        self.layout = context.layout
        self.config = context.config
        self.fixed_column_count = context.options.fixed_column_count
        self.fold_count = 1
        self.uses_batches = True
        self.is_isotropic = True
        self.dispersion = 1.0
        self._median_rows = find_upper_median(self.layout.shard_sizes) / self.layout.q

    @property
    def step_tolerance(self) -> float:
        config = self.config
        return config.step_tolerance if self.is_isotropic else config.anisotropic_step_tolerance

    def _should_share_coefficients(self, state: SensingState, schedule: Schedule) -> bool:
        """A node's own b uses up r of its rows, which only matters if they are few or noisy."""
        if not self.layout.has_shared_columns or self.layout.magnitudes or self.fold_count > 1:
            return False
        model = state.model
        if model.width > (max_width := self.layout.max_factor_width):
            # The nodes would decline. That ends the solve only if the fit's rank is too high.
            history = self.context.history
            is_trial = state.is_rank_held or bool(history and history[-1].is_trial)
            return model.rank > max_width and not is_trial
        has_few_rows = self._median_rows < self.config.local_rows_per_rank * model.width
        return has_few_rows or schedule.requires_all_nodes or not self.is_isotropic

    def convert_to_changes(self, steps: Reply, model: ColumnModel) -> Reply:
        """Return steps as changes in X, where a weak direction's noise cannot hide an attack.

        What lies in the span of U only rescales B, and is left out.
        """
        values = self.context.coordinator.units.transform.remove_null_space(steps.values)
        changes = project_stack(model.basis, values, model.deviations)
        if self.fixed_column_count:
            changes[..., : self.fixed_column_count] = 0
        return Reply(changes, steps.nodes)

    def run_round(self, state: SensingState, schedule: Schedule) -> Evaluation:
        context, layout, model = self.context, self.layout, state.model
        is_shared = self._should_share_coefficients(state, schedule)
        node_dof = layout.count_effective_dof(model.rank, is_shared)

        def predict_aggregate(reply: Reply) -> Array:
            changes = self.convert_to_changes(reply, model)
            return state.aggregator.probe(changes, node_dof).value / model.deviations

        def aggregate_probes(reply: Reply) -> Array:
            values = project_stack(model.extended_basis, reply.values, None)
            return compute_filtered_mean(Reply(values, reply.nodes), layout)

        aggregations = {"gradient": predict_aggregate, "probe": aggregate_probes}
        if is_shared:
            data = exchange_shared_steps(context, model, state.node_weights, schedule, aggregations)
        else:
            data = exchange_local_steps(context, model, schedule, aggregations)
        gradients, images = data.steps.get("gradient"), data.steps.get("probe")
        aggregate = gradients and state.aggregator(
            self.convert_to_changes(gradients, model), node_dof
        )

        has_all_nodes = schedule.requires_all_nodes or not context.coordinator.absent_count
        is_full = not schedule.batch.size and has_all_nodes
        fraction = schedule.batch.get_fraction(layout)
        step = self._compute_step(state, data, aggregate, node_dof, fraction, is_full)
        image = images and aggregate_probes(images)
        spectrum = iterate_probes(
            model,
            data,
            image,
            step.error,
            step.noise,
            self.dispersion,
            fraction if self.is_isotropic else 1.0,
            self.config,
        )
        residual = find_upper_median(data.losses.values)
        next_state = self._advance_state(state, schedule, data, step, spectrum, residual)
        return Evaluation(
            next_state=next_state,
            residual=residual,
            noise=step.noise,
            energies=model.energies,
            step_variance=step.variance,
            step_ratio=step.ratio,
            is_complete=is_full
            and (is_shared or not layout.has_shared_columns or schedule.requires_all_nodes),
            is_settled=self._is_settled(state, step, bool(spectrum.quotients)),
            losses=data.losses,
            weights=step.weights,
            aggregate=aggregate,
            sender_nodes=gradients and gradients.nodes,
            deviance=self._compute_deviance(model, data, step.noise),
            has_missing_direction=spectrum.count_above(spectrum.threshold) > 0,
            cuts_outliers=model.outlier_threshold < 1,
            excess_leverage=data.excess_leverage,
            details=(data.shared_fit, data.multipliers),
        )

    def _compute_step(
        self,
        state: SensingState,
        data: RoundData,
        aggregate: Aggregate | None,
        node_dof: Array,
        fraction: float,
        is_full: bool,
    ) -> Step:
        layout, config, model = self.layout, self.config, state.model
        if aggregate:
            weights, change = aggregate.weights, aggregate.value
        else:  # the factors show an exact fit, or U has no columns yet
            weights, change = np.zeros(layout.node_count), np.zeros_like(model.basis)
            weights[data.losses.nodes] = layout.shard_sizes[data.losses.nodes]
            weights *= data.shared_fit.node_weights if data.shared_fit else 1
            weights /= weights.sum() + 1e-300
        unknown_count = max(layout.count_unknowns(model.rank, self.fixed_column_count), 1)
        variance, overfit = compute_step_variance(unknown_count / fraction, weights, node_dof)
        noise, memory, memory_size = data.noise, StepMemory(None, state.memory.max_length), 0
        if is_full and self.fold_count == 1:
            # A residual on the data that U was fitted to understates the noise.
            noise /= (1 - min(overfit, config.max_overfit)) ** 0.5
            is_same_objective = (data.shared_fit is None) == (state.node_weights is None)
            memory, memory_size = state.memory if is_same_objective else memory, config.memory_size
        noise = max(noise, config.rounding_ratio * layout.epsilon)
        error = change / model.deviations
        step_size = compute_step_size(variance)
        if not is_full and state.round_count * fraction < 1:  # later, U may have fitted the batch
            square = np.vdot(change, change).real
            step_size = compute_step_size(variance, square / (variance * noise**2))
        move, memory, decrease = compute_move(
            memory, error, model.deviations, step_size, memory_size
        )
        threshold = max(
            config.outlier_sigmas * noise * min(data.robust_ratio, 1),
            config.misfit_ratio * config.default_tolerance,
        )
        ratio = decrease / (variance * noise**2)
        return Step(error, move, memory, weights, variance, ratio, noise, threshold)

    def _advance_state(
        self,
        state: SensingState,
        schedule: Schedule,
        data: RoundData,
        step: Step,
        spectrum: ProbeSpectrum,
        residual: float,
    ) -> SensingState:
        """Move U, learn the prior and the noise, and add or drop directions."""
        context, config, model, noise = self.context, self.config, state.model, step.noise
        basis, directions = model.basis + step.move, spectrum.directions
        prior = update_prior(
            model.prior_mean,
            model.prior_factor,
            data.reports.gram,
            data.reports.score,
            config.probe_shrinkage / self.layout.q**0.5,
            not self.layout.magnitudes,  # b and -b are equally probable
        )
        is_exact = residual <= context.tolerance
        may_grow = not (state.is_rank_held or is_exact)
        new_count = (
            min(spectrum.count_above(spectrum.threshold), state.max_rank - model.rank) * may_grow
        )
        if new_count > 0:
            variances = (np.array(spectrum.quotients[:new_count]) - 1) * noise**2 / data.dof
            basis, prior = transitions.append_directions(
                context, basis, prior, directions, variances
            )
            directions = directions[:, new_count:]
        basis, mean, factor, rotation = transitions.align_model(
            context, model, basis, prior, noise, data.dof
        )

        is_slow = residual > schedule.target_residual
        is_plateau = self._is_plateau(schedule, step, is_slow)
        threshold = min(model.outlier_threshold, step.outlier_threshold if is_plateau else np.inf)

        probe_count = model.probes.shape[1]
        if basis.shape[1] < state.max_rank:  # twice as many as show promise
            promising_count = spectrum.count_above(spectrum.threshold**0.5)
            least_count = 2 if state.probe_round_count > 1 or new_count else max(probe_count, 2)
            probe_count = min(
                max(2 * promising_count, least_count), state.max_rank - basis.shape[1] + 1
            )
        elif schedule.target_residual < np.inf:  # at the highest rank, they only test the fit
            probe_count = 2 if is_slow or is_plateau or schedule.min_fraction else 0
        else:
            probe_count = min(probe_count, 2)
        next_model = ColumnModel(
            basis,
            transitions.create_probes(context, basis, directions, probe_count),
            mean,
            factor,
            min(noise, threshold),  # or the columns that outliers have spoilt would raise it
            threshold,
            model.probe_ridge,
            model.fixed_column_count,
        )
        next_state = state._replace(
            model=next_model,
            memory=state.memory if new_count > 0 else step.memory.rotate(rotation),
            node_weights=data.shared_fit and data.shared_fit.node_weights,
            probe_round_count=state.probe_round_count + 1 if spectrum.quotients else 0,
            round_count=state.round_count + 1,
        )
        if new_count > 0:
            return transitions.reset_descent(context, next_state)
        if state.is_rank_held or not (is_exact or next_state.round_count > 2):
            return next_state
        min_variance = config.rounding_ratio * context.exact_residual**2 * next_model.total_energy
        rank = count_significant_directions(next_model, data, self.dispersion, min_variance)
        if rank >= model.rank:
            return next_state
        return transitions.truncate_rank(context, next_state, rank)

    def _is_plateau(self, schedule: Schedule, step: Step, is_slow: bool) -> bool:
        """Tell whether large residuals are outliers, and not the rows that are fitted last.

        Isotropic rows are all fitted at one rate. Among others, one that few support lags behind.
        """
        config = self.config
        stalled_count = schedule.stalled_round_count
        if self.is_isotropic:
            return step.ratio < 1 or stalled_count > 1 or (is_slow and schedule.batch.size > 0)
        if schedule.batch.size or not step.move.size:
            return False
        if stalled_count > 1:
            return (
                stalled_count > config.min_stalled_rounds
                or step.ratio < config.block_variance_ratio
            )
        return step.ratio < (1 if is_slow else config.step_tolerance)

    def _is_settled(self, state: SensingState, step: Step, has_probes: bool) -> bool:
        """Tell whether the probes have had time, and the noise that the round assumed was right."""
        config, model = self.config, state.model
        has_probed = has_probes and state.probe_round_count + 1 >= config.min_probe_rounds
        is_full_rank = model.rank >= min(transitions.get_dimension(self.context), self.layout.q)
        max_threshold = step.outlier_threshold * (1 + 2 * config.noise_tolerance)
        is_noise_known = abs(log(step.noise / model.noise)) < config.noise_tolerance
        return (
            (has_probed or is_full_rank)
            and is_noise_known
            and model.outlier_threshold < max_threshold
        )

    def _compute_deviance(self, model: ColumnModel, data: RoundData, noise: float) -> float:
        """The nodes' penalty is at the noise that they assumed, and is moved to the one found."""
        linear_count = self.layout.measurement_count * self.layout.information_ratio
        fitted_ratio = max(1 - data.dof * data.fit_count / linear_count, 0)
        variance = compute_noise_variance(self.context, noise, model.total_energy)
        return log(variance) + data.penalty + fitted_ratio * log(model.noise**2 / variance)
