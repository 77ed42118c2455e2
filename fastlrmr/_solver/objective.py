"""The one objective that compares fits: the negative log marginal likelihood."""

from math import log

import numpy as np

from .context import SolveContext
from .model import Evaluation


def count_trusted_data(context: SolveContext, evaluation: Evaluation) -> tuple[float, int]:
    """Return the linear measurements and the columns of the nodes that have weight in the step."""
    layout, mask = context.layout, ~(evaluation.weights == 0)
    column_count = layout.q if layout.has_shared_columns else int(layout.column_counts[mask].sum())
    return float(layout.shard_sizes[mask].sum()) * layout.information_ratio, column_count


def compute_noise_variance(context: SolveContext, noise: float, total_energy: float) -> float:
    """Return the variance that the objective assumes. All exact fits count as equally exact."""
    return max(noise**2, context.exact_residual**2 * total_energy)


def compute_objective(context: SolveContext, evaluation: Evaluation) -> float:
    """Return the deviance of one measurement, with U and B integrated out.

    The integral over U is Laplace's, with the expected information: each unknown costs the log of
    its prior variance over its posterior one. So is that over B, unless the model has it exactly.
    At an exact fit the variance tends to zero, and only the number of unknowns matters.
    """
    if evaluation.residual <= context.exact_residual:
        layout, rank = context.layout, evaluation.rank
        unknowns = layout.count_unknowns(rank, context.options.fixed_column_count) + rank * layout.q
        dof_ratio = 1 - unknowns / (layout.measurement_count * layout.information_ratio)
        return dof_ratio * 2 * log(context.exact_residual)
    energies, (count, column_count) = evaluation.energies, count_trusted_data(context, evaluation)
    variance = compute_noise_variance(context, evaluation.noise, float(energies.sum()))
    signals, deviance = energies * count / variance, evaluation.deviance
    if deviance is None:
        deviance = np.log(variance) + column_count * np.log1p(signals / column_count).sum() / count
    dof_ratio = max(1 - evaluation.rank * column_count / count, 1 / (evaluation.rank + 1))
    # A direction is free to turn towards every direction but the stronger ones.
    free = slice(context.options.fixed_column_count, None)
    free_counts = np.maximum(context.layout.n - 1 - np.arange(evaluation.rank), 1)[free]
    return float(deviance + free_counts @ np.log1p(signals[free] * dof_ratio / free_counts) / count)
