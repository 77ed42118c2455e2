"""Compare a fit with other candidates, if a cheap test shows that it may not be the best one.

A candidate is the same descent from another state: at a higher rank, a lower rank, or a distant
start. It replaces the fit if its objective is lower.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import inf
from typing import Any, NamedTuple

from .._base.linalg import adjoint, orthonormal, squared_norms
from .batch_size import create_schedule
from .context import SolveContext
from .descent import run_descent
from .identifiability import Identifiability, check_identifiability
from .model import Evaluation, Fit, Model, Termination
from .objective import compute_objective, count_trusted_data

INTERRUPTIONS = (Termination.MAX_ITER, Termination.CALLBACK)


class Selection(NamedTuple):
    """The best fit, and what the candidates that did not replace it showed."""

    fit: Fit
    identifiability: Identifiability = Identifiability()
    better_rank: int | None = None  # that of a better fit, which is above the highest rank allowed
    better_oversampling: float = 0.0  # the measurements for each unknown of that fit
    is_ambiguous: bool = False  # whether a distant fit is as good
    interruption: Termination | None = None  # what ended the solve before the checks were done


def get_evaluation(fit: Fit) -> Evaluation:
    assert fit.evaluation is not None
    return fit.evaluation


def compute_oversampling(context: SolveContext, evaluation: Evaluation) -> float:
    """Return the trusted measurements for each unknown of U and B."""
    count, column_count = count_trusted_data(context, evaluation)
    if evaluation.unknown_count is not None:
        return count / evaluation.unknown_count
    free_rank = evaluation.rank - context.options.fixed_column_count
    return count / (free_rank * context.layout.n + evaluation.rank * column_count)


def is_data_scarce(context: SolveContext, evaluation: Evaluation) -> bool:
    """Tell whether the measurements are so few that a local minimum can pass for noise."""
    layout, config = context.layout, context.config
    if layout.magnitudes:
        return bool(evaluation.step_variance * config.min_magnitudes_per_unknown > layout.parts)
    return bool(compute_oversampling(context, evaluation) < config.min_oversampling_ratio)


def is_step_cancelled(context: SolveContext, evaluation: Evaluation) -> bool:
    """Tell whether most nodes still see an error in U, which the others cancel.

    That error is compared with a step's variance, or with the noise variance if that is larger.
    """
    spread = evaluation.aggregate and evaluation.aggregate.spread
    if spread is None or len(evaluation.losses.nodes) <= 2:
        return False
    scale = max(spread.variance, evaluation.noise**2)
    return bool(spread.common() > context.config.common_step_ratio * scale)


def _may_hide_directions(context: SolveContext, model: Model, fit: Fit) -> bool:
    """Tell whether the residual could hold directions of X that the probes did not add to U."""
    evaluation, layout = get_evaluation(fit), context.layout
    if evaluation.has_rejected_direction and fit.termination is Termination.SMALL_STEP:
        return False
    dof = layout.count_effective_dof(evaluation.rank, layout.has_shared_columns).sum()
    edge_fraction = (layout.n**0.5 + layout.q**0.5) ** 2 / dof
    return (
        evaluation.has_missing_direction
        or edge_fraction > context.config.max_edge_fraction
        or not model.is_isotropic
        or fit.termination is not Termination.SMALL_STEP
        or is_step_cancelled(context, evaluation)
    )


def _run_trial(context: SolveContext, model: Model, state: Any, parent: Fit | None) -> Fit:
    """Descend at the state's rank, and then let the descent drop what is not significant.

    A state that derives from a parent fit reads full batches, until it is far better than that.
    """
    rounds = context.config.max_descent_rounds
    schedule = create_schedule(context, model, state.basis.shape[1], parent is not None)
    if parent:
        residual = get_evaluation(parent).residual
        schedule = replace(schedule, min_fraction=1.0, resized_residual=residual)
    fit = run_descent(context, model, state, schedule, max_rounds=rounds, is_trial=True)
    if context.interruption:
        return fit
    state = model.release_rank(fit.state)
    if fit.termination is Termination.ROUND_LIMIT:
        return fit._replace(state=state)
    return run_descent(context, model, state, fit.schedule, max_rounds=rounds, is_trial=True)


def _propose_restarts(context: SolveContext, model: Model, fit: Fit) -> Iterator[Fit]:
    """Yield descents from distant starts, until one finds the same structureless minimum."""
    if fit.termination is Termination.ROUND_LIMIT:
        return
    evaluation = get_evaluation(fit)
    for state in model.create_restarts(fit):
        restart = _run_trial(context, model, state, None)
        yield restart
        is_same = _measure_separation(fit, restart) < evaluation.residual**2
        if is_same and not evaluation.has_missing_direction:
            return


def _count_affordable_directions(context: SolveContext, evaluation: Evaluation) -> int:
    """Return how many directions a trial may add, and still have more equations than unknowns."""
    config, layout, rank = context.config, context.layout, evaluation.rank
    max_rank = int(rank * compute_oversampling(context, evaluation) / config.min_trial_oversampling)
    return min(config.trial_rank_increase, max(max_rank - rank, 1), min(layout.n, layout.q) - rank)


def _propose_lower_ranks(
    context: SolveContext, model: Model, fit: Fit, report: Identifiability
) -> Iterator[Fit]:
    """Yield the fits at the spectrum's widest gap, and at one rank less."""
    evaluation, first = get_evaluation(fit), model.fixed_column_count
    rows = report.null_space.rows if report.null_space else None
    energies = evaluation.energies[first:]
    if len(energies) > 1:
        gap_rank = first + 1 + int((energies[1:] / energies[:-1]).argmin())
        for rank in sorted({gap_rank, evaluation.rank - 1}):
            trial = _run_trial(context, model, model.resize_rank(fit, rank, rows), fit)
            yield trial
            if fit.termination is Termination.EXACT and rank == evaluation.rank - 1:
                yield from _propose_restarts(context, model, trial)


def _propose_other_minima(context: SolveContext, model: Model, fit: Fit) -> Iterator[Fit]:
    """Yield the candidates for a fit that is not exact."""
    evaluation = get_evaluation(fit)
    if fit.termination is not Termination.SMALL_STEP:
        yield from _propose_lower_ranks(context, model, fit, Identifiability())
    if fit.termination is Termination.ROUND_LIMIT:
        return
    increase = _count_affordable_directions(context, evaluation)
    if increase and _may_hide_directions(context, model, fit):
        wider = _run_trial(context, model, model.resize_rank(fit, evaluation.rank + increase), fit)
        yield wider
        if (
            wider.state.basis.shape[1] > min(evaluation.rank, model.max_rank)
            and not context.interruption
        ):
            rank = min(model.max_rank, wider.state.basis.shape[1] - 1)
            yield _run_trial(context, model, model.resize_rank(wider, rank), fit)
    yield from _propose_restarts(context, model, fit)


def _measure_separation(fit: Fit, other: Fit) -> float:
    """Return the part of a fit's energy that lies outside another's subspace."""
    energies = get_evaluation(fit).energies
    overlaps = squared_norms(adjoint(orthonormal(fit.state.basis)) @ orthonormal(other.state.basis))
    return float(1 - overlaps @ energies / energies.sum())


def _compute_gain(context: SolveContext, current: Evaluation, found: Evaluation) -> float:
    """Return by how much a candidate is better.

    Of two fits with about the same residual, one that the data can confirm is the better.
    """
    low, high = sorted([current.residual, found.residual])
    if low > max(context.config.regrowth_ratio * high, context.exact_residual) and (
        preference := is_data_scarce(context, current) - is_data_scarce(context, found)
    ):
        return preference * inf
    return compute_objective(context, current) - compute_objective(context, found)


def _compare_candidates(
    context: SolveContext, model: Model, selection: Selection, candidates: Iterator[Fit]
) -> Selection:
    """Return the first candidate that is better, or else the selection with what they showed."""
    fit, config = selection.fit, context.config
    evaluation = get_evaluation(fit)
    margin = max(
        config.selection_margin * min(evaluation.step_variance, 1) / evaluation.rank,
        2 * config.decisive_deviance / count_trusted_data(context, evaluation)[0],
    )
    tie_margin = max(min(evaluation.step_variance, 1) / 2, 2 * config.noise_tolerance)
    if is_step_cancelled(context, evaluation):
        margin = max(margin, 2 * config.noise_tolerance)  # such nodes can bias the noise level too
    for candidate in candidates:
        if candidate.termination in INTERRUPTIONS:
            return selection._replace(interruption=candidate.termination)
        found = get_evaluation(candidate)
        gain = _compute_gain(context, evaluation, found)
        if gain > margin and found.rank <= model.max_rank:
            return Selection(candidate)
        if gain > margin:
            # Rows of unequal sizes may have unequal noise, which weak directions can imitate.
            if not (model.is_isotropic or found.energies[model.max_rank] > found.noise**2):
                continue
            oversampling = max(compute_oversampling(context, found), selection.better_oversampling)
            selection = selection._replace(better_rank=found.rank, better_oversampling=oversampling)
        elif found.rank <= evaluation.rank and evaluation.residual > max(
            2 * found.residual, context.exact_residual
        ):  # the objective and the residual disagree
            selection = selection._replace(is_ambiguous=True)
        elif gain > -tie_margin and found.rank >= evaluation.rank:
            limit = max(config.distinct_fraction, evaluation.residual**2)
            if _measure_separation(fit, candidate) > limit:
                selection = selection._replace(is_ambiguous=True)
    return selection


def _evaluate_symmetric_states(context: SolveContext, model: Model, fit: Fit) -> Iterator[Fit]:
    for state in model.create_symmetric_states(fit):
        schedule = create_schedule(context, model, state.basis.shape[1])
        trial = run_descent(
            context, model, state, schedule, max_rounds=1, is_trial=True,
            should_end=lambda *_: Termination.ROUND_LIMIT,
        )  # fmt: skip
        limit = context.config.block_variance_ratio * max(
            get_evaluation(fit).residual, context.exact_residual**0.5
        )
        if trial.evaluation is None:
            yield trial
        elif trial.evaluation.residual < limit:
            yield _run_trial(context, model, state, fit)


def _refit_undetermined_rows(
    context: SolveContext, model: Model, fit: Fit, report: Identifiability
) -> Selection | None:
    """Return an exact fit that is unique, if this one only lost rows that it took for outliers."""
    evaluation = get_evaluation(fit)
    if not (
        report.null_space and evaluation.cuts_outliers and fit.termination is Termination.EXACT
    ):
        return None
    state = model.resize_rank(fit, evaluation.rank, report.null_space.rows)
    trial = _run_trial(context, model, state, fit)
    if trial.termination is not Termination.EXACT:
        return None
    report = check_identifiability(context, model, trial)
    return None if report.null_space or report.interruption else Selection(trial, report)


def _check_fit(context: SolveContext, model: Model, fit: Fit) -> Selection:
    """Return a better fit if there is one, or else this fit with the result of every check."""
    selection, evaluation = Selection(fit), get_evaluation(fit)
    if evaluation.residual > context.exact_residual:
        candidates = _propose_other_minima(context, model, fit)
        selection = _compare_candidates(context, model, selection, candidates)
    if selection.fit is not fit or selection.interruption:
        return selection
    if fit.termination is Termination.ROUND_LIMIT:
        rounds = 2 * int(fit.schedule.full_round_count) + context.config.max_descent_rounds
        state = evaluation.next_state
        resumed = run_descent(context, model, state, fit.schedule, max_rounds=rounds)
        return (
            Selection(resumed)
            if resumed.evaluation
            else selection._replace(interruption=resumed.termination)
        )
    candidates = _evaluate_symmetric_states(context, model, fit)
    selection = _compare_candidates(context, model, selection, candidates)
    if selection.fit is not fit or selection.interruption or selection.better_rank:
        return selection
    report = check_identifiability(context, model, fit)
    selection = selection._replace(identifiability=report, interruption=report.interruption)
    is_scarce = is_data_scarce(context, evaluation) and fit.termination is not Termination.EXACT
    may_have_surplus = report.null_space or is_scarce or evaluation.has_coherent_direction
    if report.interruption or not may_have_surplus:
        return selection
    if refit := _refit_undetermined_rows(context, model, fit, report):
        return refit
    # A surplus direction can leave X undetermined where a lower rank determines it.
    candidates = _propose_lower_ranks(context, model, fit, report)
    lowered = _compare_candidates(context, model, selection, candidates)
    return selection if lowered.interruption is Termination.MAX_ITER else lowered


def select_fit(context: SolveContext, model: Model, fit: Fit) -> Selection:
    """Replace a fit by better candidates, until one passes every check or the rounds run out."""
    while fit.termination not in INTERRUPTIONS:
        selection = _check_fit(context, model, fit)
        if selection.fit is fit:
            return selection
        fit = selection.fit
    return Selection(fit, interruption=fit.termination)
