"""Start from random intercepts, and add directions while an information criterion improves."""

import numpy as np

from ..._base.linalg import compute_top_eigenpairs
from ..._base.types import Array
from ..._solver.context import SolveContext
from ..._solver.model import Evaluation, Iteration, Schedule, Termination
from .design import Design
from .posterior import Parameters
from .rounds import Iterate, check_step_size, count_parameters, descend


def fit_intercepts(context: SolveContext, design: Design) -> Iterate:
    """Fit the mean, and a random intercept if the design has one."""
    scale = design.target_energy**0.5
    basis = design.intercept * scale
    noise = design.min_noise if design.is_saturated else scale
    start = Parameters(basis, np.zeros(design.size), noise, basis.shape[1])
    return descend(context, design, start)


def _append_direction(iterate: Iterate, direction: Array, is_fixed: bool) -> Parameters:
    """Add a direction of unit information, with the variance that the tasks' scores show."""
    design, posterior, _ = iterate
    parameters = posterior.parameters
    score_variance = np.sum((posterior.scores @ direction) ** 2)  # about 1 if there is none
    variance = design.task_count * max(score_variance - 1, design.task_count**-0.5)
    return parameters._replace(
        basis=np.column_stack([parameters.basis, direction * variance**0.5]),
        fixed_count=parameters.fixed_count + is_fixed,
    )


def _propose_scale(iterate: Iterate) -> Parameters:
    """Let each task scale the mean slopes. That direction is known, so it costs few parameters."""
    design, posterior, _ = iterate
    mean = posterior.parameters.mean
    slopes = mean - design.intercept @ (design.intercept.T @ mean)
    length = np.linalg.norm(posterior.information_factor.T @ slopes)
    return _append_direction(iterate, slopes / (length or 1.0), is_fixed=True)


def _propose_direction(iterate: Iterate) -> Parameters:
    """Add the direction in which the tasks' scores vary most, relative to their information."""
    mean_factor = iterate.posterior.mean_factor
    scores = iterate.posterior.scores @ mean_factor.T
    direction = mean_factor.T @ compute_top_eigenpairs(scores.T @ scores, 1)[1][:, 0]
    return _append_direction(iterate, direction, is_fixed=False)


def compute_overfit(iterate: Iterate) -> float:
    """Return the part of the residual's degrees of freedom that the parameters of F absorb."""
    parameter_count = count_parameters(iterate.posterior.parameters)
    return parameter_count / (iterate.step.residual_dof + parameter_count)


def _compute_criterion(context: SolveContext, iterate: Iterate) -> float:
    """Return the deviance plus a cost for each parameter, which rises as residuals get scarce."""
    parameter_count = count_parameters(iterate.posterior.parameters)
    cost = context.config.direction_penalty / (1 - compute_overfit(iterate))
    return iterate.posterior.deviance + cost * parameter_count


def _select_better_fit(context: SolveContext, iterate: Iterate, start: Parameters) -> Iterate:
    design = iterate.design
    is_exact = iterate.posterior.parameters.noise <= design.min_noise
    if is_exact or design.size + count_parameters(start) >= design.row_count:
        return iterate
    criterion = _compute_criterion(context, iterate)

    def check_trial(
        context: SolveContext, model: Iteration, evaluation: Evaluation, schedule: Schedule
    ) -> Termination | None:
        deficit = _compute_criterion(context, evaluation.details) - criterion
        if deficit > context.config.trial_horizon * evaluation.details.step.decrease:
            return Termination.STALL
        return check_step_size(context, model, evaluation, schedule)

    candidate = descend(context, design, start, check_trial)
    return candidate if _compute_criterion(context, candidate) < criterion else iterate


def add_directions(context: SolveContext, intercept_fit: Iterate) -> Iterate:
    """Add free directions until one is rejected. Compare that fit with scaled mean slopes."""
    design = intercept_fit.design
    max_count = min(design.size - design.intercept.shape[1], design.task_count - 1)
    if max_count < 1:
        return intercept_fit
    iterate = intercept_fit
    for _ in range(min(max_count, context.options.given_rank or max_count)):
        previous = iterate
        iterate = _select_better_fit(context, iterate, _propose_direction(iterate))
        if iterate is previous:
            break
    return _select_better_fit(context, iterate, _propose_scale(intercept_fit))
