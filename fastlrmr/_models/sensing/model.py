"""The model of linear measurements: its starts, its curvature and its final estimate."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..._base.linalg import gaussian, orthonormal, upper_median
from ..._base.types import Array
from ..._protocol import messages
from ..._protocol.layout import Layout
from ..._protocol.messages import FULL_BATCH, ColumnModel, NullSpace, Tangent
from ..._protocol.transport import Reply
from ..._solver.batch_size import create_schedule
from ..._solver.context import SolveContext
from ..._solver.model import CurvatureProduct, Estimate, Fit
from ..._solver.model_selection import get_evaluation
from ..._solver.quasi_newton import StepMemory
from ..spectral import compute_spectral_basis, count_folds
from ..units import agree_on_units, compute_filtered_mean, find_isotropic_nodes
from . import final
from .pooling import SharedFit
from .rank import compute_noise_edge, compute_supported_rank
from .rounds import SensingRounds
from .state import SensingState
from .transitions import (
    DEFAULT_AGGREGATOR,
    get_dimension,
    increase_rank,
    resize_probes,
    truncate_rank,
)


def check_measurement_count(layout: Layout, rank: int) -> None:
    n, q, count = layout.n, layout.q, layout.measurement_count
    if count < (needed := rank * n):
        raise ValueError(
            f"{count} measurements cannot determine rank {rank} with n = {n}: at least {needed} "
            f"are needed, which is m >= {-(-needed // q)}, and {3 * rank * (n + q)} work well"
        )


class SensingModel(SensingRounds):
    """y_k = A_k U b_k + e_k, with a learned Gaussian prior on b_k and heavy-tailed noise."""

    def __init__(self, context: SolveContext) -> None:
        super().__init__(context)
        options, layout = context.options, context.layout
        check_measurement_count(layout, (options.initial_rank or 1) - self.fixed_column_count)
        self.max_rank = options.given_rank or compute_supported_rank(
            layout, self.fixed_column_count
        )
        rank = options.initial_rank or min(2, self.max_rank)
        self.fold_count = count_folds(layout, rank, options.sample_splitting, options.max_iter)
        self.uses_batches = self.fold_count == 1
        self.noise_unit = 1.0  # the size in the user's Y of a measurement of 1

    # Starts.

    def create_state(self, basis: Array, prior_variance: float = 1.0) -> SensingState:
        """Return a state at an orthonormal basis, which takes all of y for noise."""
        layout, config, rank = self.layout, self.config, basis.shape[1]
        model = ColumnModel(
            basis=basis,
            probes=basis[:, :0],
            prior_mean=np.zeros(rank, layout.dtype),
            prior_factor=np.eye(rank, dtype=layout.dtype) * (prior_variance / max(rank, 1)) ** 0.5,
            outlier_threshold=config.outlier_sigmas if self.is_isotropic else np.inf,
            probe_ridge=layout.measurement_count / layout.q / config.probe_shrinkage,
            fixed_column_count=self.fixed_column_count,
        )
        return SensingState(
            model, self.context.create_aggregator(DEFAULT_AGGREGATOR), self.max_rank
        )

    def initialize_state(self) -> tuple[SensingState, bool]:
        context, options = self.context, self.context.options
        survey, self._isotropic_nodes = agree_on_units(context)
        self.is_isotropic = bool(self._isotropic_nodes.size)
        self.dispersion = survey.dispersion
        units = context.coordinator.units
        self.noise_unit = units.scale / survey.gain
        self.max_rank = min(self.max_rank, get_dimension(context))
        if options.initial_basis is not None:
            basis = units.transform.apply_inverse(options.initial_basis.astype(self.layout.dtype))
            return self._create_warm_start(orthonormal(basis)[:, : get_dimension(context)]), True
        return self._create_cold_start(), False

    def _create_cold_start(self) -> SensingState:
        context, options = self.context, self.context.options
        rank = min(options.initial_rank or 2, self.max_rank)
        if isinstance(options.init, str):
            return self.create_state(compute_spectral_basis(context, rank, self.fold_count))
        state = self.create_state(np.empty((self.layout.n, 0), self.layout.dtype))
        state = self._iterate_probes(
            resize_probes(self.context, state, rank + 2), self.config.min_probe_rounds
        )
        return state if state.basis.size else self._add_directions(state, 1)

    def _create_warm_start(self, basis: Array) -> SensingState:
        """Learn the noise and the prior with U held, so that one round can confirm a solution."""
        has_spare_rows = self.layout.count_residual_dof(
            basis.shape[1], self.layout.has_shared_columns
        ).all()
        state = self.create_state(basis, 1 / self.layout.epsilon**0.5 if has_spare_rows else 1.0)
        state = resize_probes(self.context, state, 2)._replace(
            memory=StepMemory(max_length=0.0), is_rank_held=True
        )
        state = self._iterate_probes(state, self.config.min_probe_rounds - 1)
        threshold = min(
            state.model.outlier_threshold, self.config.outlier_sigmas * state.model.noise
        )
        model = (
            replace(state.model, outlier_threshold=threshold) if self.is_isotropic else state.model
        )
        return state._replace(model=model, memory=StepMemory(), is_rank_held=False)

    def _iterate_probes(self, state: SensingState, round_count: int) -> SensingState:
        """Run the rounds of an initialisation, which end early if they add a direction."""
        rank, layout = state.basis.shape[1], self.layout
        schedule = create_schedule(self.context, self, state.model.width)
        batch = replace(schedule.batch, fold=0)
        for _ in range(round_count):
            state = self.run_round(state, replace(schedule, batch=batch)).next_state
            batch = replace(batch, offset=(batch.offset + batch.size) % layout.max_column_count)
            if state.basis.shape[1] > rank:
                break
        return state

    def _add_directions(self, state: SensingState, count: int) -> SensingState:
        """Return the state with its top probes in U, as strong as noise could make them."""
        layout, model = self.layout, state.model
        dof = layout.count_effective_dof(model.rank, layout.has_shared_columns).sum() / layout.q
        variance = (compute_noise_edge(layout.n, layout.q) - 1) * model.noise**2 / dof
        return increase_rank(self.context, state, np.full(count, variance), dof)

    def resize_rank(self, fit: Fit, rank: int, free_rows: Array | None = None) -> SensingState:
        state, model = fit.state, fit.state.model
        if rank > model.rank:
            state = self._add_directions(state, rank - model.rank)
        elif (
            free_rows is not None
            and 0 < 2 * len(free_rows) <= self.layout.n
            and not self.fixed_column_count
        ):
            transform = self.context.coordinator.units.transform
            columns = transform.apply_stretches(model.basis) * np.sqrt(model.energies)
            columns[free_rows] = 0
            columns *= transform.scales[:, None] if transform.scales.size else 1
            basis = np.linalg.svd(transform.apply_inverse(columns), full_matrices=False)[0]
            state = self.create_state(basis[:, :rank])
        else:
            state = truncate_rank(self.context, state, rank)
        model = replace(state.model, outlier_threshold=np.inf)
        return state._replace(model=model, is_rank_held=True, max_rank=max(rank, 1))

    def release_rank(self, state: SensingState) -> SensingState:
        return state._replace(is_rank_held=False)

    def needs_restarts(self, fit: Fit) -> bool:
        """Scarce data has local minima, and so have unusual rows, where they leave structure."""
        evaluation = get_evaluation(fit)
        is_structured = evaluation.has_missing_direction and not self.is_isotropic
        return is_structured or evaluation.step_variance > self.config.max_overfit

    def create_restarts(self, fit: Fit) -> Iterator[SensingState]:
        basis, transform = fit.state.basis, self.context.coordinator.units.transform
        for _ in range(self.config.restart_count if self.needs_restarts(fit) else 0):
            start = transform.remove_null_space(
                gaussian(self.context.rng, basis.shape, basis.dtype)
            )
            start[:, : self.fixed_column_count] = basis[:, : self.fixed_column_count]
            state = self.create_state(orthonormal(start))
            yield state._replace(is_rank_held=True, max_rank=basis.shape[1])

    def create_symmetric_states(self, fit: Fit) -> Iterator[SensingState]:
        yield from ()

    # Identifiability, and the result.

    def _get_shared_fit(self, fit: Fit) -> SharedFit | None:
        evaluation = fit.evaluation
        return evaluation.details[0] if evaluation and evaluation.is_complete else None

    def has_generic_rows(self, nodes: Array) -> bool:
        """The first test holds, unless it relied on a node that the fit has since left out."""
        if not self.is_isotropic or set(self._isotropic_nodes.tolist()) <= set(nodes.tolist()):
            return self.is_isotropic
        return bool(find_isotropic_nodes(self.context, nodes).size)

    def apply_curvature(self, fit: Fit, direction: Array, nodes: Array) -> CurvatureProduct:
        context, model, shared_fit = self.context, fit.state.model, self._get_shared_fit(fit)

        def aggregate(reply: Reply) -> Array:
            reply = reply.select_nodes(nodes) if np.isin(reply.nodes, nodes).any() else reply
            changes = self.convert_to_changes(reply, model)
            return compute_filtered_mean(changes, self.layout) / model.deviations

        if shared_fit is None:
            request = messages.CurvatureRequest(model, Tangent(direction))
            replies = context.coordinator.send_request(request, {"gradient": aggregate})
            return CurvatureProduct(aggregate(replies["gradient"]), replies["loss"])
        weights = shared_fit.node_weights * np.isin(np.arange(self.layout.node_count), nodes)
        tangent, fitted = final.fit_tangent(
            context, model, shared_fit._replace(node_weights=weights), direction
        )
        step = messages.SharedStepRequest(
            final.remove_probes(model),
            FULL_BATCH,
            fitted.pooled.B,
            -get_evaluation(fit).details[1][:, : model.rank],
            np.full(self.layout.q, np.inf),
            tangent,
        )
        replies = context.coordinator.send_request(step, {"gradient": aggregate})
        return CurvatureProduct(
            aggregate(replies["gradient"]), Reply(fitted.raw_noises, fitted.losses.nodes)
        )

    def measure_drift(self, fit: Fit, direction: Array) -> Array:
        context, model = self.context, fit.state.model
        if shared_fit := self._get_shared_fit(fit):
            return final.compute_shared_drift(context, model, shared_fit, direction).measure_rows()
        request = messages.DriftRequest(model, Tangent(direction))
        return upper_median(context.coordinator.send_request(request)["drift"].values)

    def create_estimate(self, fit: Fit, null_space: NullSpace | None) -> Estimate:
        """A descent that met no plateau has cut no outliers, so a doubtful fit is made again."""
        model = fit.state.model
        estimate = self._fit_columns(model, self._get_shared_fit(fit), null_space)
        threshold = self.config.outlier_sigmas * model.noise
        if estimate.undetermined_fraction and threshold < model.outlier_threshold / 2:
            return self._fit_columns(replace(model, outlier_threshold=threshold), None, null_space)
        return estimate

    def _fit_columns(
        self, model: ColumnModel, shared_fit: SharedFit | None, null_space: NullSpace | None
    ) -> Estimate:
        context = self.context
        if not self.layout.has_shared_columns:
            return final.create_local_estimate(context, model, null_space, self.noise_unit)
        if shared_fit is None:
            request = messages.FactorRequest(final.remove_probes(model), FULL_BATCH)
            shared_fit = final.fit_all_columns(context, request)
        return final.create_shared_estimate(context, model, shared_fit, null_space, self.noise_unit)
