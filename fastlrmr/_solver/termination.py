"""Decide when a descent ends. Only a round that read all the data can end one."""

import numpy as np

from .context import SolveContext
from .model import Evaluation, Iteration, Schedule, Termination


def is_exact_fit_confirmed(context: SolveContext, evaluation: Evaluation, tolerance: float) -> bool:
    """Tell whether the nodes that report a fit determine it, even if any minority is Byzantine."""
    layout, (losses, nodes), rank = context.layout, evaluation.losses, evaluation.rank
    unknowns = layout.count_unknowns(rank, context.options.fixed_column_count)
    counts = layout.count_residual_dof(rank)
    if layout.has_shared_columns:
        counts, unknowns = layout.shard_sizes * layout.information_ratio, unknowns + rank * layout.q
    fitting = nodes[losses <= tolerance]
    exposed_count = layout.node_count - context.coordinator.absent_count - len(nodes)
    fault_count = max((layout.node_count - 1) // 2 - exposed_count, 0)
    honest_counts = np.sort(counts[fitting])[: max(len(fitting) - fault_count, 0)]
    return 2 * len(fitting) > len(nodes) and honest_counts.sum() > unknowns


def check_termination(
    context: SolveContext, model: Iteration, evaluation: Evaluation, schedule: Schedule
) -> Termination | None:
    """Return why the descent ends at this round, if it does. `schedule` includes the round."""
    config, tolerance = context.config, context.tolerance
    if not evaluation.is_complete or evaluation.next_state.basis.shape[1] != evaluation.rank:
        return None
    # A step that is large beside the residual is due to rows that the residual leaves out.
    relative_step = evaluation.residual * (evaluation.step_ratio * evaluation.step_variance) ** 0.5
    is_exact = max(evaluation.residual, relative_step / config.rounding_ratio) <= tolerance
    if is_exact and is_exact_fit_confirmed(context, evaluation, tolerance):
        return Termination.EXACT
    # The longer the descent, the lower the curvature, and the less a small step or a pause proves.
    length_ratio = max(schedule.full_round_count / config.min_stalled_rounds, 1)
    if evaluation.is_settled and evaluation.step_ratio * length_ratio < model.step_tolerance:
        return Termination.SMALL_STEP
    limit = config.min_stalled_rounds + config.sufficient_decrease_ratio * schedule.full_round_count
    if schedule.stalled_round_count > limit * (1 if evaluation.is_settled else 2):
        return Termination.STALL
    return None
