"""Choose what each round reads: small batches while the residual falls as predicted, else more.

Noise or a stealthy attack therefore ends in full-batch rounds.
"""

from math import ceil, exp, inf, log

from .._config import SolverConfig
from .._protocol.layout import Layout
from .._protocol.messages import BatchSpec
from .context import SolveContext
from .model import Evaluation, Iteration, Schedule


def predict_decrease(step_variance: float) -> float:
    """Return the fall in the log residual that a step of this variance should bring."""
    return log(1 + 1 / step_variance) / 2


def estimate_sweep_cost(layout: Layout, config: SolverConfig) -> float:
    """Return the time of a pass, in the unit of `config.round_cost`."""
    entry_cost = 1 + layout.parts if layout.magnitudes else 1  # for the search for phases
    block_count = layout.node_count * layout.min_column_count
    return layout.measurement_count * layout.n * entry_cost + config.block_cost * block_count


def count_batch_columns(layout: Layout, rank: int, fraction: float) -> int:
    """Return how many of the largest node's columns make a fraction, or 0 for all of them."""
    fraction = max(fraction, 2 * (rank + 2) / layout.min_column_count)
    return ceil(fraction * layout.max_column_count) if 2 * fraction <= 1 else 0


def choose_fraction(layout: Layout, config: SolverConfig, full_variance: float) -> float:
    """Return the batch that does the most for its cost, given a full batch's step variance.

    A batch of step variance 1 / x cuts the log residual by log(1 + x) / 2, for x units of sweep
    and `overhead` of fixed work. This x is within 20% of the best, for overheads up to 100.
    """
    round_cost = config.round_cost * (2 if layout.node_count > 2 else 1)  # for the filters
    round_cost += layout.exchange_cost
    overhead = round_cost / (full_variance * estimate_sweep_cost(layout, config))
    return full_variance * max((2 * overhead) ** 0.5 + overhead / 4, 1 / config.max_step_variance)


def _create_batch(context: SolveContext, model: Iteration, offset: int, size: int) -> BatchSpec:
    if model.fold_count == 1:
        return BatchSpec(offset, size)
    # Fold 0 is the initialisation's, and each round takes one for B and one for U.
    fold = 1 + 2 * (len(context.history) % (model.fold_count // 2))
    return BatchSpec(fold=fold, fold_count=model.fold_count)


def create_schedule(
    context: SolveContext, model: Iteration, rank: int, is_full_batch: bool = False
) -> Schedule:
    """Return the schedule of a descent's first round."""
    if is_full_batch or not model.uses_batches:
        return Schedule(_create_batch(context, model, 0, 0))
    layout = context.layout
    variance = (
        layout.n * (rank + 1) / layout.count_effective_dof(rank, layout.has_shared_columns).sum()
    )
    size = count_batch_columns(layout, rank, choose_fraction(layout, context.config, variance))
    offset = int(context.coordinator.passes * layout.max_column_count) % layout.max_column_count
    return Schedule(BatchSpec(offset, size), requires_all_nodes=False)


def update_schedule(
    context: SolveContext, model: Iteration, schedule: Schedule, evaluation: Evaluation
) -> Schedule:
    layout, config, batch = context.layout, context.config, schedule.batch
    residual, rank = max(evaluation.residual, 1e-300), evaluation.next_state.basis.shape[1]
    fraction, decrease = batch.get_fraction(layout), predict_decrease(evaluation.step_variance)
    min_fraction, resized_residual = schedule.min_fraction, schedule.resized_residual
    if rank != evaluation.rank:
        schedule, min_fraction = Schedule(batch), min(min_fraction, 1) / config.batch_growth
    elif residual > schedule.target_residual:
        min_fraction, resized_residual = (
            config.batch_growth * fraction,
            min(resized_residual, residual),
        )
    elif residual < resized_residual / config.batch_growth**2:
        min_fraction, resized_residual = 0.0, residual

    size = 0
    if model.uses_batches:
        best_fraction = choose_fraction(layout, config, evaluation.step_variance * fraction)
        size = count_batch_columns(layout, rank, max(best_fraction, min_fraction))
    # Only a complete round can confirm that the tolerance is met.
    may_be_exact = residual * exp(-decrease / 2) <= context.tolerance
    offset = (batch.offset + batch.size) % layout.max_column_count
    stalled_count, full_count, min_residual = (
        schedule.stalled_round_count,
        schedule.full_round_count,
        schedule.min_residual,
    )
    if evaluation.is_complete and rank == evaluation.rank:
        stalled_count, full_count = stalled_count + evaluation.pace, full_count + evaluation.pace
        if residual < min_residual * (
            1 - model.step_tolerance * min(evaluation.step_variance, 1) / 2
        ):
            stalled_count, min_residual = 0, residual
    # Far from the solution, the curvature and not the variance limits a step.
    target_ratio = exp(-config.sufficient_decrease_ratio * min(decrease, 1))
    target_residual = residual * target_ratio
    size = 0 if may_be_exact else size
    if size:
        # A batch's residual is noisy, so one round's surplus decrease counts for the next, and a
        # standard error of the root mean square over its columns is allowed.
        allowance = 1 + (layout.max_column_count / (size * layout.q)) ** 0.5 / 2
        has_surplus = batch.size and residual < schedule.target_residual < inf
        target_residual = (
            min(residual * allowance, schedule.target_residual * target_ratio)
            if has_surplus
            else target_residual * allowance
        )
    return Schedule(
        batch=_create_batch(context, model, offset, size),
        requires_all_nodes=may_be_exact or 2 * min_fraction > 1,
        min_fraction=min_fraction,
        resized_residual=resized_residual,
        target_residual=inf if rank < evaluation.rank else target_residual,
        stalled_round_count=stalled_count,
        full_round_count=full_count,
        min_residual=min_residual,
    )
