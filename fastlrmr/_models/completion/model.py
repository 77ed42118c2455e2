"""The model of observed entries: its starts, its curvature and its final estimate."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..._base.linalg import compute_qr, orthonormal, squared_norms, upper_median
from ..._base.types import Array
from ..._config import SolverConfig
from ..._data.entry_units import EntryUnits
from ..._protocol.entry_messages import EntryFinalRequest
from ..._protocol.messages import NullSpace
from ..._result import Prior
from ..._solver.context import SolveContext
from ..._solver.model import CurvatureProduct, Estimate, Fit
from ..._solver.model_selection import compute_oversampling, get_evaluation
from ..._solver.suspects import find_unexplained_nodes
from .identifiability import RowCurvature
from .rounds import CompletionRounds
from .state import TINY, CompletionState, append_directions, transform_state
from .units import agree_on_entry_units

DEFAULT_AGGREGATOR = "filtered_mean"


def compute_incoherent_svd(U: Array, config: SolverConfig) -> tuple[Array, Array]:
    """Return U's left and right singular vectors, once no row has more leverage than the median.

    In a local minimum a direction concentrates on a few rows. This makes it the weakest.
    """
    for _ in range(config.max_refit_count):
        leverages = squared_norms(orthonormal(U))
        limit = np.median(leverages) + 1e-300
        U = U * np.sqrt(limit / np.maximum(leverages, limit))[:, None]
    left, _, right = np.linalg.svd(U, full_matrices=False)
    return left, right.T


class CompletionModel(CompletionRounds):
    """M_ik = s_i t_k (u_i^T b_k + e_ik), with Gaussian priors on u_i and b_k, and heavy tails."""

    fixed_column_count = 0
    is_isotropic = False

    def __init__(self, context: SolveContext) -> None:
        super().__init__(context)
        layout, options = self.layout, context.options
        supported_rank = max(layout.measurement_count // (layout.n + layout.q), 1)
        self.max_rank = options.given_rank or max(
            min(supported_rank, layout.n, layout.q), options.initial_rank or 1
        )
        # A stream of its own, or a test matrix drawn with the same seed would be the start.
        self._rng = np.random.default_rng(context.rng.integers(2**63))
        self._curvature: RowCurvature | None = None  # a cache

    # Starts. They are random, so Byzantine nodes meet the same defences as in any round.

    def _draw_directions(self, count: int) -> Array:
        return self._rng.standard_normal((self.layout.n, count))

    def _add_directions(self, state: CompletionState, directions: Array) -> CompletionState:
        """Start the warm-up of some directions, whose sizes are not yet known."""
        directions = directions / abs(directions).max() * TINY
        state = append_directions(state, state.rank, directions, self.config)
        return replace(state, warmup_round_count=self.config.warmup_rounds)

    def _create_state(self, basis: Array, units: EntryUnits) -> CompletionState:
        """Return a state at a basis, which takes all of M for noise."""
        empty_state = CompletionState(
            row_moments=np.zeros((self.layout.n, 0)),
            row_prior=np.zeros((1, 0)),
            column_prior=np.zeros((1, 0)),
            aggregator=self.context.create_aggregator(DEFAULT_AGGREGATOR),
            row_scales=np.ones((self.layout.n, 1)),
            units=units,
        )
        return self._add_directions(empty_state, basis)

    def initialize_state(self) -> tuple[CompletionState, bool]:
        units = agree_on_entry_units(self.context)
        options = self.context.options
        if options.initial_basis is not None:
            basis = self.context.coordinator.units.transform.apply_inverse(options.initial_basis)
            return self._create_state(basis, units), True
        rank = options.initial_rank or min(self.config.initial_completion_rank, self.max_rank)
        return self._create_state(self._draw_directions(rank), units), False

    def _extend_state(self, state: CompletionState, count: int) -> CompletionState:
        """Return the start of a trial with some more random directions."""
        aggregator = self.context.create_aggregator(DEFAULT_AGGREGATOR)
        count = min(count, min(self.layout.n, self.layout.q) - state.rank)
        state = self._add_directions(state, self._draw_directions(count))
        return replace(state, aggregator=aggregator)

    def resize_rank(self, fit: Fit, rank: int, free_rows: Array | None = None) -> CompletionState:
        """Start anew for a lower rank, since the priors have adapted to any local minimum."""
        state = fit.state
        if rank <= state.rank:
            basis = compute_incoherent_svd(state.means, self.config)[0][:, :rank]
            return self._create_state(basis, state.units)
        if state.rank < self.max_rank:
            rank = min(rank, self.max_rank)
        return self._extend_state(state, rank - state.rank)

    def release_rank(self, state: CompletionState) -> CompletionState:
        """Return the state as it is: the priors make a surplus direction vanish in any descent."""
        return state

    def create_restarts(self, fit: Fit) -> Iterator[CompletionState]:
        """Yield the fit under the other noise model, and without its most coherent direction."""
        evaluation, units = get_evaluation(fit), fit.state.units
        # Near full rank, the directions can imitate either noise model.
        is_testable = 2 * evaluation.rank < min(self.layout.n, self.layout.q)
        if units.has_scales and is_testable and not units.has_common_noise:
            yield replace(
                fit.state,
                units=replace(units, has_common_noise=True),
                aggregator=self.context.create_aggregator(DEFAULT_AGGREGATOR),
                previous_step=None,
            )
        oversampling = compute_oversampling(self.context, evaluation)
        if evaluation.has_rejected_direction or oversampling > self.config.safe_entries_per_unknown:
            return
        axes = compute_incoherent_svd(fit.state.means, self.config)[1][:, :-1]
        axes = axes @ np.linalg.svd(fit.state.means @ axes, full_matrices=False)[2].T
        state = transform_state(fit.state, axes, axes)
        for count in (self.config.trial_rank_increase, 1):
            yield self._extend_state(state, count)

    def create_symmetric_states(self, fit: Fit) -> Iterator[CompletionState]:
        yield from ()

    # Identifiability, and the result.

    def has_generic_rows(self, nodes: Array) -> bool:
        return False

    def _get_curvature(self, fit: Fit) -> RowCurvature:
        if self._curvature is None or self._curvature.fit is not fit:
            self._curvature = RowCurvature(self.context, fit)
        return self._curvature

    def apply_curvature(self, fit: Fit, direction: Array, nodes: Array) -> CurvatureProduct:
        return self._get_curvature(fit).multiply(direction, nodes)

    def measure_drift(self, fit: Fit, direction: Array) -> Array:
        return self._get_curvature(fit).measure_drift(direction)

    def create_estimate(self, fit: Fit, null_space: NullSpace | None) -> Estimate:
        """Have each node fit and keep its own columns."""
        coordinator, evaluation = self.context.coordinator, fit.evaluation
        undetermined_mask = self._get_curvature(fit).singular_mask.copy()
        if evaluation:
            undetermined_mask |= evaluation.details
        if null_space:  # one that lists no rows moves most of them
            undetermined_mask[null_space.rows if null_space.rows.size else slice(None)] = True
        model = fit.state.create_entry_model(self.config)
        request = EntryFinalRequest(model, np.where(undetermined_mask, 0.0, 1.0))
        replies = coordinator.send_request(request)
        (U, R), scale = (
            compute_qr(coordinator.units.transform.apply(fit.state.means)),
            coordinator.units.scale,
        )
        factor = R @ np.linalg.inv(model.prior_equations[:, :-1]) * scale
        noise = evaluation.noise if evaluation else fit.state.noise
        return Estimate(
            U=U,
            B=R[:, :0],
            prior=Prior(factor @ model.prior_equations[:, -1], factor, noise * scale, model.units),
            residual=float(upper_median(replies["loss"].values)),
            undetermined_columns=np.empty(0, int),
            undetermined_fraction=float(upper_median(replies["unsolved"].values)),
            faulty_nodes=find_unexplained_nodes(replies["loss"], self.config),
            undetermined_rows=np.flatnonzero(undetermined_mask),
        )
