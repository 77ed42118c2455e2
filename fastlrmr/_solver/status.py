"""The one function that assigns a result's status, and says which test decided it."""

from .._result import Status
from .context import SolveContext
from .model import Estimate, Termination
from .model_selection import Selection, compute_oversampling, is_data_scarce
from .termination import is_exact_fit_confirmed


def determine_status(
    context: SolveContext, selection: Selection, estimate: Estimate, row_count: int
) -> tuple[Status, str]:
    """Return the status and one sentence on it. `row_count` rows of X are undetermined."""
    config, fit, evaluation = context.config, selection.fit, selection.fit.evaluation
    if selection.interruption is Termination.CALLBACK:
        return Status.STOPPED, f"The callback stopped the solve in round {len(context.history)}."
    if selection.interruption or evaluation is None:
        stage = "descent" if fit.termination is Termination.MAX_ITER else "checks on the fit"
        return Status.MAX_ITER, f"The {stage} did not end within max_iter={len(context.history)}."

    residual, tolerance = evaluation.residual, context.exact_residual
    is_exact = residual <= tolerance
    min_residual = min(context.min_residual, fit.schedule.min_residual)
    if not is_exact and residual > config.outlier_distance_ratio * min_residual:
        return Status.STALLED, f"The residual rose from {min_residual:.2g} to {residual:.2g}."
    if selection.better_rank:
        finding = f"A fit of rank {selection.better_rank} is more probable"
        given_rank = context.options.given_rank
        if given_rank and selection.better_oversampling < config.min_oversampling_ratio:
            return Status.UNCONFIRMED, (
                f"{finding}, but has only {selection.better_oversampling:.2f} measurements for "
                f"each unknown: either rank={given_rank} is too low, or this is a local minimum."
            )
        if given_rank:
            return Status.RANK_TOO_LOW, f"{finding} than any found at rank={given_rank}."
        return Status.UNCONFIRMED, f"{finding}, but the measurements cannot determine it."
    if not is_exact and evaluation.step_ratio > config.block_variance_ratio:
        return Status.STALLED, (
            f"The residual stays at {residual:.2g}, although the squared step is "
            f"{evaluation.step_ratio:.2g} times its variance."
        )
    if is_exact and not is_exact_fit_confirmed(context, evaluation, tolerance):
        return Status.UNCONFIRMED, (
            "The fit is exact, but the nodes that report so have too few measurements to "
            "determine it if a minority of the nodes is Byzantine."
        )
    if not is_exact and is_data_scarce(context, evaluation):
        return Status.UNCONFIRMED, (
            f"With only {compute_oversampling(context, evaluation):.2f} measurements for each "
            f"unknown at rank {evaluation.rank}, a local minimum can pass for noise."
        )
    if not is_exact and evaluation.outlier_fraction > config.max_contamination:
        return Status.UNCONFIRMED, (
            f"With {evaluation.outlier_fraction:.0%} of the entries taken for outliers, a local "
            f"minimum can pass for noise."
        )
    if selection.is_ambiguous and not selection.identifiability.null_space:
        return Status.UNCONFIRMED, "Another, distant X fits as well."
    if not selection.identifiability.is_resolved:
        return Status.UNCONFIRMED, "A perturbation of U did not decay, so X may not be unique."
    if 2 * estimate.undetermined_fraction > 1 or row_count == context.layout.n:
        return Status.UNCONFIRMED, (
            f"The measurements leave {row_count} of {context.layout.n} rows and "
            f"{estimate.undetermined_fraction:.0%} of the columns undetermined."
        )
    if is_exact:
        return Status.EXACT, f"The relative residual, {residual:.2g}, is within {tolerance:.2g}."
    return Status.NOISE_FLOOR, (
        f"At a relative residual of {residual:.2g}, the squared step is "
        f"{evaluation.step_ratio:.2g} of its variance, and no check found a better fit."
    )
