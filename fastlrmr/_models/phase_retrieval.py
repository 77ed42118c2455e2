"""The default method for measurements that have lost their sign or phase."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._base.linalg import align_phases, gaussian, orthonormal, upper_median
from .._base.types import Array
from .._node.magnitudes import MIN_MAGNITUDES_PER_RANK
from .._protocol.coordinator import select_complete_replies
from .._protocol.layout import Layout
from .._protocol.messages import (
    FULL_BATCH,
    BasisRequest,
    BatchSpec,
    FactorRequest,
    FinalRequest,
    NullSpace,
)
from .._solver.batch_size import count_batch_columns
from .._solver.context import SolveContext
from .._solver.model import Estimate, Fit
from .._solver.model_selection import get_evaluation, is_data_scarce
from .sensing import final
from .sensing.model import SensingModel
from .sensing.state import SensingState
from .sensing.transitions import reset_descent
from .spectral import combine_node_bases


def _check_magnitude_count(layout: Layout, rank: int) -> None:
    """Raise unless most nodes can find the phases of a column from their own rows."""
    row_count = upper_median(layout.shard_sizes / layout.column_counts)
    if row_count < (needed := MIN_MAGNITUDES_PER_RANK * rank * layout.parts):
        raise ValueError(
            f"a node holds about {row_count:.0f} magnitudes of a column, and rank {rank} needs at "
            f"least {needed}, and {12 * rank} work well; add measurements, or lower the rank or "
            f"the number of nodes"
        )


def select_central_coefficients(values: Array, solved_mask: Array) -> Array:
    """Return, for each column, the node's b that a majority lies nearest to, up to their phases.

    `values` is (L, r, q), and `solved_mask`, (L, q), has the b that count.
    """
    radii = np.empty(solved_mask.shape)
    for radius, own in zip(radii, values, strict=True):
        distances = np.linalg.norm(align_phases(values, own) - own, axis=1)
        radius[:] = upper_median(
            np.where(solved_mask | ~solved_mask.any(axis=0), distances, np.inf)
        )
    radii = np.where(solved_mask, np.minimum(radii, np.finfo(float).max), np.inf)
    return np.take_along_axis(values, radii.argmin(axis=0)[None, None], axis=0)[0]


class PhaseRetrievalModel(SensingModel):
    """y_k = |A_k U b_k + e_k|. Each node finds the phases inside its fit, so B is never shared."""

    def __init__(self, context: SolveContext) -> None:
        super().__init__(context)
        _check_magnitude_count(self.layout, context.options.initial_rank or 1)

    def _create_cold_start(self) -> SensingState:
        """A_k^H y_k says nothing about x_k, but the rows with a large y lie along it."""
        context, layout, config = self.context, self.layout, self.config
        rank = min(context.options.initial_rank or 2, self.max_rank)
        # Each direction has 1 / rank of a signal that is of second order.
        row_count = config.magnitude_start_rows * layout.n * rank**2 * layout.parts**0.5
        size = count_batch_columns(
            layout, rank, row_count * layout.node_count / layout.measurement_count
        )
        request = BasisRequest(
            gaussian(context.rng, (layout.n, rank), layout.dtype),
            BatchSpec(size=size),
            product_count=config.magnitude_start_products,
        )
        basis = combine_node_bases(context.coordinator, request)
        return self.create_state(
            orthonormal(context.coordinator.units.transform.remove_null_space(basis))
        )

    def needs_restarts(self, fit: Fit) -> bool:
        """Free phases explain much of y in any subspace, so a failed descent looks like noise."""
        evaluation = get_evaluation(fit)
        is_scarce = is_data_scarce(self.context, evaluation)
        return is_scarce or evaluation.residual > self.config.distinct_fraction

    def create_symmetric_states(self, fit: Fit) -> Iterator[SensingState]:
        """Yield the conjugate, which fits if A is real, or U with the signs of rows changed.

        The second fits if each row of A measures one feature.
        """
        model, transform = fit.state.model, self.context.coordinator.units.transform
        if self.is_isotropic and not self.layout.is_complex:
            return
        U = transform.apply(model.basis)
        image = (
            U.conj()
            if self.layout.is_complex
            else U * self.context.rng.choice([-1, 1], (len(U), 1))
        )
        basis = orthonormal(transform.apply_inverse(image))
        model = replace(
            model, basis=basis, probes=basis[:, :0], prior_factor=model.prior_factor.conj()
        )
        yield reset_descent(
            self.context, fit.state._replace(model=model, is_rank_held=True, max_rank=model.rank)
        )

    def create_estimate(self, fit: Fit, null_space: NullSpace | None) -> Estimate:
        """Under a row split, pool the rows of all nodes at the phases that most of them support."""
        context, model = self.context, fit.state.model
        if not self.layout.has_shared_columns:
            return super().create_estimate(fit, null_space)
        replies = context.coordinator.send_request(FinalRequest(model, null_space))
        coefficients, solved = select_complete_replies(replies, ("coefficients", "solved"))
        solved_mask = 2 * solved.values > 1
        B = select_central_coefficients(coefficients.values, solved_mask).T
        is_exact = fit.evaluation and fit.evaluation.residual <= context.exact_residual
        for _ in range(1 if is_exact else self.config.max_pooling_count):
            request = FactorRequest(final.remove_probes(model), FULL_BATCH, phase_reference=B)
            shared_fit = final.fit_all_columns(context, request)
            B = shared_fit.pooled.B
        is_unsolved = 2 * solved_mask.sum(axis=0) <= len(solved_mask)
        return final.create_shared_estimate(
            context, model, shared_fit, None, self.noise_unit, is_unsolved
        )
