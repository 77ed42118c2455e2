"""Byzantine-resilient AltGDmin, as published: U <- QR(U - eta GM), with eta = 0.5 / sigma_max^2."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from .._base.linalg import orthonormal, upper_median
from .._base.types import Array
from .._kernels.round.agreement import find_upper_median
from .._node.steps import create_plain_model
from .._protocol.layout import Layout
from .._protocol.messages import FULL_BATCH, FactorRequest, NullSpace, PublishedGradientRequest
from .._solver.context import SolveContext
from .._solver.model import Estimate, Evaluation, Fit, Schedule
from .._solver.subspace import orthonormalize_columns
from .sensing import final
from .sensing.model import check_measurement_count
from .sensing.rounds import compute_step_variance
from .spectral import compute_spectral_basis, count_folds
from .units import agree_on_scale


class PublishedState(NamedTuple):
    basis: Array
    step_size: float = 0.0  # eta, from the first B


def check_local_fits(layout: Layout, rank: int, is_rank_given: bool) -> None:
    """Raise, saying what would be enough, if the nodes cannot each fit B by least squares."""
    check_measurement_count(layout, rank)
    if not layout.count_residual_dof(rank).all() or (is_rank_given and layout.min_rows <= rank):
        raise ValueError(
            f"a node holds only {layout.min_rows} rows of a column, and rank {rank} needs at "
            f"least {rank + 1}; add measurements, or lower the rank or the number of nodes"
        )
    count, needed = (
        layout.measurement_count,
        rank * layout.block_count + layout.count_unknowns(rank),
    )
    if count < needed:
        raise ValueError(
            f"{count} measurements cannot determine rank {rank} on {layout.node_count} node(s), "
            f"each with its own B: at least {needed} are needed, which is "
            f"m >= {-(-needed // layout.q)}, and about twice that works well"
        )


def _compute_median_gram(grams: Array) -> Array:
    """Return the median of each entry, so that a weak direction is judged at its own scale."""
    if grams.dtype.kind == "c":
        return upper_median(grams.real) + 1j * upper_median(grams.imag)
    return upper_median(grams)


class PublishedModel:
    """Each node fits its own B by least squares, and the rank is fixed."""

    uses_batches = False
    is_isotropic = True

    def __init__(self, context: SolveContext, rank: int) -> None:
        options = context.options
        self._context = context
        self._rank = rank
        self._aggregator = context.create_aggregator("geometric_median")
        self.fold_count = count_folds(
            context.layout, rank, options.sample_splitting, options.max_iter
        )
        self.step_tolerance = context.config.step_tolerance / context.config.block_variance_ratio

    def initialize_state(self) -> tuple[PublishedState, bool]:
        context, given = self._context, self._context.options.initial_basis
        agree_on_scale(context)
        if given is not None:
            return PublishedState(orthonormal(given.astype(context.layout.dtype))), True
        return PublishedState(compute_spectral_basis(context, self._rank, self.fold_count)), False

    def run_round(self, state: PublishedState, schedule: Schedule) -> Evaluation:
        context, layout, aggregator = self._context, self._context.layout, self._aggregator
        replies = context.coordinator.send_request(
            PublishedGradientRequest(state.basis, schedule.batch),
            {"gradient": lambda reply: aggregator.probe(reply).value},
            schedule.requires_all_nodes,
        )
        grams, aggregate = replies["gram"].values, aggregator(replies["gradient"])
        step_size = state.step_size
        if not step_size:
            step_size = 1 / (2 * max(upper_median(np.linalg.norm(grams, 2, axis=(1, 2))), 1e-100))
        gram = grams[0] if len(grams) == 1 else _compute_median_gram(grams)
        values, axes, _ = (lapack.zheev if layout.is_complex else lapack.dsyev)(gram, lower=1)
        sizes = [abs(value) for value in values.tolist()]
        min_energy = np.finfo(float).eps * max(sizes) + 1e-100
        energies = [max(size, min_energy) for size in sizes]
        residual = find_upper_median(replies["loss"].values)
        noise = max(residual, context.config.rounding_ratio * layout.epsilon) * sum(energies) ** 0.5
        node_dof = layout.count_effective_dof(self._rank)
        unknown_count = max(layout.count_unknowns(self._rank), 1) * self.fold_count
        step_variance = compute_step_variance(unknown_count, aggregate.weights, node_dof)[0]
        change = aggregate.value.dot(axes / np.sqrt(energies))
        # The weakest direction takes only this part of a scaled step, so a small one proves less.
        pace = min(2 * step_size * min(energies), 1)
        return Evaluation(
            next_state=PublishedState(
                orthonormalize_columns(state.basis - step_size * aggregate.value), step_size
            ),
            residual=residual,
            noise=noise,
            energies=np.array(energies),
            step_variance=step_variance,
            step_ratio=float(np.vdot(change, change).real / (step_variance * noise**2 * pace)),
            is_complete=schedule.requires_all_nodes or not context.coordinator.absent_count,
            is_settled=True,
            losses=replies["loss"],
            weights=aggregate.weights,
            aggregate=aggregate,
            sender_nodes=replies["gradient"].nodes,
            pace=pace,
        )

    def create_estimate(self, fit: Fit, null_space: NullSpace | None) -> Estimate:
        context, model = self._context, create_plain_model(fit.state.basis)
        if not context.layout.has_shared_columns:
            return final.create_local_estimate(context, model, None, 1.0)
        shared_fit = final.fit_all_columns(context, FactorRequest(model, FULL_BATCH))
        return final.create_shared_estimate(context, model, shared_fit, None, 1.0)
