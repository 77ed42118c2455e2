"""A round of completion: variational Bayes, with a learned Gaussian prior on both factors.

Each row of U takes its own Newton step. The nodes get its posterior variance with its mean, which
limits the influence of a row with few entries, and lets a direction that only fits noise vanish.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._backends import entries as backend
from ..._base.linalg import upper_median
from ..._base.types import Array
from ..._protocol.coordinator import select_complete_replies
from ..._protocol.entry_messages import EntryModel, EntryStepRequest
from ..._protocol.transport import Reply
from ..._solver.context import SolveContext
from ..._solver.model import Evaluation, Schedule
from ...aggregators._rules import Aggregate
from . import pooling
from .state import CompletionState, append_directions, transform_state

_EPSILON = float(np.finfo(float).eps)


class RowEquations(NamedTuple):
    """The federation's normal equations for each row."""

    gradient: Array  # (n, r)
    curvature: Array  # (n, r (r + 1) / 2)
    aggregate: Aggregate
    sender_nodes: Array  # whose gradients went into that
    row_scales: Array  # (n, 1)
    disputed_mask: Array  # (n,) the rows in which a trusted node is overruled, not by a majority


class CompletionRounds:
    """The iteration of `CompletionModel`. An evaluation's details mark the disputed rows."""

    uses_batches = False  # a row needs all the nodes that observe it
    fold_count = 1

    def __init__(self, context: SolveContext) -> None:
        self.context = context
        self.layout = context.layout
        self.config = context.config
        self.step_tolerance = context.config.anisotropic_step_tolerance

    def run_round(self, state: CompletionState, schedule: Schedule) -> Evaluation:
        layout, config, rank, U = self.layout, self.config, state.rank, state.means
        entry_count = layout.measurement_count

        def aggregate_gradients(reply: Reply) -> Array:
            standardized = pooling.standardize_gradients(reply, state.row_scales, layout)
            return state.aggregator.probe(standardized).value / state.row_scales

        request = EntryStepRequest(state.create_entry_model(config))
        replies = self.context.coordinator.send_request(request, {"gradient": aggregate_gradients})
        gradients, curvatures = select_complete_replies(replies, ("gradient", "curvature"))
        noise = float(upper_median(replies["noise"].values))
        noise = max(noise, config.rounding_ratio * _EPSILON)

        inlier_ratio = min(float(upper_median(replies["inlier_noise"].values)) / noise, 1)

        annealed_noise = self._anneal_noise(state, noise)
        equations = self._pool_equations(state, gradients, curvatures, annealed_noise)
        weights, curvature = equations.aggregate.weights, equations.curvature
        losses = replies["loss"]
        if len(equations.sender_nodes) < len(gradients.nodes):
            idle_nodes = np.setdiff1d(gradients.nodes, equations.sender_nodes)
            losses = losses.select_nodes(np.setdiff1d(losses.nodes, idle_nodes))
        residual = float(upper_median(losses.values))
        moments, prior_dof = self._solve_rows(state, equations, annealed_noise)
        step = moments[:, :rank] - U
        squared_step = float(np.vdot(step, backend.multiply_triangles(curvature[None], step)))
        row_dof = max(float((rank - prior_dof).sum()), 1.0)
        step_ratio = squared_step / (row_dof * noise**2)

        oversampling = self._compute_oversampling(state, row_dof, noise, residual)
        stepped = replace(
            self._apply_momentum(state, moments, noise),
            row_scales=equations.row_scales,
            noise=noise,
            annealed_noise=annealed_noise,
            inlier_ratio=inlier_ratio,
            overfit=row_dof / entry_count,
        )
        if self._may_lower_threshold(state, noise, oversampling):
            outlier_noise = min(state.outlier_noise, inlier_ratio * annealed_noise)
            stepped = replace(stepped, outlier_noise=outlier_noise)
        diagonals = backend.get_diagonals(curvature, rank)
        counts = diagonals.mean(axis=1)
        if state.warmup_round_count:
            next_state = self._iterate_new_directions(stepped)
        else:
            prior = pooling.pool_column_moments(replies["moments"], weights, layout)
            has_converged = step_ratio < self.step_tolerance or residual <= self.context.tolerance
            next_state = self._update_directions(
                replace(stepped, column_prior=prior, new_direction_count=0), counts, has_converged
            )

        is_exact = residual <= self.context.exact_residual
        observed_dof = prior_dof[counts >= rank]
        prior_fraction = observed_dof.sum() / max(rank * len(observed_dof), 1)
        is_prior_dominated = not is_exact and prior_fraction > config.max_prior_fraction
        # Otherwise the rank is sharp, and a weak direction may have vanished before it was aligned.
        has_rejected_direction = (
            is_prior_dominated and noise > config.regrowth_ratio * state.pruning_noise
        )
        max_leverage = max(config.max_row_leverage, config.outlier_sigmas**2 / layout.n)
        energies = state.energies
        if state.units.has_common_noise:  # the entries have unequal weights
            energies = np.einsum("ij,ij->j", abs(diagonals), U**2) / entry_count
        return Evaluation(
            next_state=next_state,
            residual=residual,
            noise=noise,
            energies=energies,
            step_variance=row_dof / layout.count_effective_dof(rank).sum(),
            step_ratio=step_ratio,
            is_complete=not state.new_direction_count,
            is_settled=annealed_noise < (1 + config.noise_tolerance) * noise
            and abs(inlier_ratio - state.inlier_ratio) <= config.noise_tolerance * inlier_ratio,
            losses=losses,
            weights=weights,
            aggregate=equations.aggregate,
            sender_nodes=equations.sender_nodes,
            has_rejected_direction=has_rejected_direction,
            outlier_fraction=self._estimate_outlier_fraction(request.model, noise, inlier_ratio),
            has_coherent_direction=bool((state.basis**2).max() > max_leverage),
            unknown_count=entry_count / oversampling,
            is_prior_dominated=is_prior_dominated,
            details=equations.disputed_mask & is_exact,
        )

    @staticmethod
    def _estimate_outlier_fraction(model: EntryModel, noise: float, inlier_ratio: float) -> float:
        """Each outlier adds the squared threshold to the clipped variance, in place of its own."""
        excess = max((model.outlier_threshold / noise) ** 2 - inlier_ratio**2, 1)
        return (1 - inlier_ratio**2) / excess

    def _anneal_noise(self, state: CompletionState, noise: float) -> float:
        """Keep the part of the noise that the unknowns absorbed, as EM does."""
        column_overfit = state.rank * self.layout.q / self.layout.measurement_count
        absorbed = state.overfit + column_overfit if state.overfit else 0.0
        retained = min(absorbed, self.config.max_alternation_rate) ** 0.5
        return max(noise, retained * state.annealed_noise)

    def _compute_oversampling(
        self, state: CompletionState, row_dof: float, noise: float, residual: float
    ) -> float:
        """Return the entries for each unknown of the square problem that is as hard as this one.

        The larger factor follows from the smaller, so a narrow table needs few surplus entries.
        The residual counts as further directions of the same energy.
        """
        signals = state.energies * self.layout.measurement_count / self.layout.q
        column_dof = max(self.layout.q * float((signals / (signals + noise**2)).sum()), 1.0)
        surplus = self.layout.measurement_count - row_dof - column_dof
        unknown_count = 2 * min(row_dof, column_dof) if surplus > 0 else row_dof + column_dof
        return (1 + surplus / unknown_count) * max(1 - residual**2, _EPSILON)

    def _pool_equations(
        self, state: CompletionState, gradients: Reply, curvatures: Reply, noise: float
    ) -> RowEquations:
        """Weigh whole nodes by the aggregator, and then each node's equations for each row."""
        layout, config, nodes = self.layout, self.config, gradients.nodes
        if len(nodes) == 1:
            aggregate = state.aggregator(gradients)
            pooling.compute_node_trust(aggregate.weights, nodes, layout)  # checks the aggregator
            sums = gradients.values[0], curvatures.values[0]
            return RowEquations(*sums, aggregate, nodes, state.row_scales, np.zeros(layout.n, bool))
        counts, cap_weights, scales = pooling.count_row_entries(
            curvatures, state.rank, layout, config
        )
        gains = pooling.compute_gains(gradients.values, curvatures.values, cap_weights, config)
        senders = pooling.find_moving_nodes(gains, nodes, layout, config)
        standardized = pooling.standardize_gradients(
            gradients.select_nodes(senders), scales, layout
        )
        aggregate = state.aggregator(standardized)
        trust = pooling.compute_node_trust(aggregate.weights, nodes, layout)
        agreement_weights = pooling.compute_agreement_weights(gains, state.rank, noise, config)
        row_trust = pooling.compute_row_trust(trust, np.isin(nodes, senders), counts)
        weights = row_trust * cap_weights * agreement_weights
        return RowEquations(
            gradient=pooling.sum_over_nodes(weights, gradients.values),
            curvature=pooling.sum_over_nodes(weights, curvatures.values),
            aggregate=aggregate,
            sender_nodes=senders,
            row_scales=scales,
            disputed_mask=pooling.find_disputed_rows(counts, agreement_weights, trust, config),
        )

    def _solve_rows(
        self, state: CompletionState, equations: RowEquations, noise: float
    ) -> tuple[Array, Array]:
        """Return each row's posterior moments, and how many of its unknowns the prior decides."""
        products = backend.multiply_triangles(equations.curvature[None], state.means)[0]
        moments, prior_dof = backend.compute_posteriors(
            np.hstack([products - equations.gradient, equations.curvature]),
            state.compute_prior_equations(state.row_prior, self.config),
            noise**2,
            self.context.n_threads,
        )
        is_indefinite = np.isnan(prior_dof)  # only by a corrupted message
        moments[is_indefinite] = state.row_moments[is_indefinite]
        prior_dof[is_indefinite] = state.rank
        return moments, prior_dof

    def _may_lower_threshold(
        self, state: CompletionState, noise: float, oversampling: float
    ) -> bool:
        """Tell whether a large residual shows an outlier, and not a row that converges slowly."""
        if state.warmup_round_count:
            return state.new_direction_count == state.rank
        is_plateau = noise > (1 - self.config.noise_tolerance) * state.noise
        return is_plateau and oversampling > self.config.min_oversampling_ratio

    def _apply_momentum(
        self, state: CompletionState, moments: Array, noise: float
    ) -> CompletionState:
        """Return the state at the rows' new posterior, with part of the previous step added.

        While the noise falls fast, the factors are Polyak's, for the rate that alternation has on
        random entries. Otherwise they are Nesterov's, with a restart whenever the noise rises.
        """
        layout, config = self.layout, self.config
        if state.warmup_round_count:
            return replace(state, row_moments=moments)
        step = moments[:, : state.rank] - state.means
        momentum = 0.0
        round_count = 0
        if noise < config.max_alternation_rate * state.noise:
            rate = state.rank * (layout.n**0.5 + layout.q**0.5) ** 2 / layout.measurement_count
            root = (1 - min(config.uneven_rate_ratio * rate, config.max_alternation_rate)) ** 0.5
            step *= (2 / (1 + root)) ** 2
            momentum = ((1 - root) / (1 + root)) ** 2
        elif noise < state.noise and state.previous_step is not None:
            round_count = state.momentum_round_count + 1
            momentum = round_count / (round_count + 3)
        if state.previous_step is not None:
            step += momentum * state.previous_step
        moments = backend.replace_means(moments, state.means + step)
        return replace(
            state, row_moments=moments, previous_step=step, momentum_round_count=round_count
        )

    def _iterate_new_directions(self, state: CompletionState) -> CompletionState:
        """Keep the priors and the size of the new directions, so the step is a power iteration."""
        rank = state.rank - state.new_direction_count
        state = append_directions(state, rank, state.means[:, rank:], self.config)
        return replace(state, warmup_round_count=state.warmup_round_count - 1)

    def _update_directions(
        self, state: CompletionState, counts: Array, has_converged: bool
    ) -> CompletionState:
        """Rotate to the singular vectors of X, and drop the directions that are not significant."""
        layout, config = self.layout, self.config
        values, vectors = np.linalg.eigh(state.column_prior[:-1])
        roots = np.sqrt(np.maximum(values, _EPSILON * abs(values).max() + 1e-300))
        whitened = state.means @ (vectors * roots)
        axes = np.linalg.eigh(whitened.T @ whitened)[1][:, ::-1]
        # A direction that stays under the annealed noise to the end was never fitted.
        noise = state.annealed_noise if has_converged else state.noise
        noise = max(noise, config.rounding_ratio * layout.epsilon)
        gains = counts @ (whitened @ axes) ** 2 / noise**2
        is_kept = gains > min(layout.n, layout.q)
        # At the end, a direction must explain more than pure noise adds to the top singular value,
        # unless the prior decides most of its unknowns.
        if has_converged and 2 * state.overfit * layout.measurement_count > state.means.size:
            is_kept = gains > 2 * (layout.n * layout.q) ** 0.5
        is_kept[0] = True
        if not is_kept.all():
            state, axes = replace(state, pruning_noise=state.annealed_noise), axes[:, is_kept]
        return transform_state(state, vectors * roots @ axes, vectors / roots @ axes)
