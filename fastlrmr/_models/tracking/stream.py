"""One batch on the server: a tracked round, a solve where that is not enough, and the status."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ..._protocol.messages import FULL_BATCH, ColumnModel, FactorRequest
from ..._result import Result, Status
from ..._solver.context import SolveContext
from ..._solver.model import Estimate, Evaluation
from ..._solver.solve import create_result
from ..._solver.suspects import find_outlying_nodes
from ..sensing import final
from .jumps import Alarm, ResidualAverage, is_jump_confirmed
from .rounds import TrackedRound, TrackingRounds
from .sizes import (
    compute_batch_weight,
    compute_chance_ratio,
    compute_overfit_ratio,
    compute_search_progress,
    is_solvable,
)
from .start import start_at_random, start_from_solve
from .state import Track

ContextFactory = Callable[[], SolveContext]


class Stream(NamedTuple):
    """All that the server keeps between batches."""

    track: Track
    expected_residual: ResidualAverage
    alarm: Alarm | None = None


class BatchFit(NamedTuple):
    stream: Stream
    result: Result  # the server's
    change_point: int | None = None


def _solve_batch(context: SolveContext) -> tuple[BatchFit, float]:
    """Return a new stream from this batch alone, and the residual with U's overfit removed."""
    track, result = start_from_solve(context)
    residual = result.residual * compute_overfit_ratio(context.layout, track.model.rank) ** 0.5
    # With the drift unknown, only a residual over half of y is an alarm in the next batch.
    bound = max(residual, 1 / (2 * context.config.jump_ratio)) if result.converged else 1.0
    return BatchFit(Stream(track, ResidualAverage(bound)), result), residual


def _create_estimate(rounds: TrackingRounds, model: ColumnModel) -> Estimate:
    context = rounds.context
    model = final.remove_probes(model)
    if not context.layout.has_shared_columns:
        return final.create_local_estimate(context, model, None, rounds.noise_unit)
    shared_fit = final.fit_all_columns(context, FactorRequest(model, FULL_BATCH))
    return final.create_shared_estimate(context, model, shared_fit, None, rounds.noise_unit)


def _is_predicted_exactly(context: SolveContext, evaluation: Evaluation) -> bool:
    """A U that meets the tolerance on one batch may miss it by a little on the next."""
    return evaluation.residual <= context.config.rounding_ratio * context.exact_residual


def _determine_status(
    rounds: TrackingRounds, stream: Stream, evaluation: Evaluation, estimate: Estimate
) -> tuple[Status, str]:
    context = rounds.context
    config = rounds.config
    track = stream.track
    tracked: TrackedRound = evaluation.next_state
    rank = track.model.rank
    quotient = track.search.quotient
    if 2 * estimate.undetermined_fraction > 1:
        return Status.UNCONFIRMED, "The measurements leave most of these columns undetermined."
    if _is_predicted_exactly(context, evaluation):
        status = Status.EXACT if estimate.residual <= context.exact_residual else Status.NOISE_FLOOR
        return status, (
            f"The earlier batches predict this one to a relative residual of "
            f"{evaluation.residual:.2g}."
        )
    if quotient > tracked.quotient_threshold and rank == context.options.given_rank:
        return Status.RANK_TOO_LOW, f"The residuals show a direction beyond rank={rank}."
    if track.search.feature_variance > config.outlier_distance_ratio and not track.is_solved:
        return Status.UNCONFIRMED, (
            f"The features are correlated, and no batch has had the "
            f"{config.isotropy_rows_per_feature * context.layout.n} measurements that whitening "
            f"them needs."
        )
    is_search_open = track.search.progress < 1
    is_search_open |= quotient > (tracked.quotient_threshold * rounds.dispersion) ** 0.5
    is_search_open |= stream.expected_residual.value > config.unexplained_residual
    if is_search_open:
        return Status.UNCONFIRMED, "The batches so far do not rule out another direction."
    if tracked.oversampling < config.min_oversampling_ratio:
        return Status.UNCONFIRMED, (
            f"The batches in memory have under {config.min_oversampling_ratio} measurements for "
            f"each unknown of U."
        )
    return Status.NOISE_FLOOR, (
        f"At a relative residual of {estimate.residual:.2g}, the batches in memory have "
        f"{tracked.oversampling:.3g} measurements for each unknown of U."
    )


def _update_alarm(
    context: SolveContext, stream: Stream, evaluation: Evaluation, batch_index: int
) -> Alarm | None:
    """Raise an alarm, or end one that has passed or that the data since has not confirmed."""
    config = context.config
    layout = context.layout
    alarm = stream.alarm
    track = stream.track
    if alarm:
        has_passed = evaluation.residual < config.jump_ratio * alarm.expected_residual
        has_expired = min(alarm.search_progress, track.search.progress) > config.alarm_duration
        progress = compute_search_progress(layout, track.model.rank, evaluation.residual, config)
        progress += alarm.search_progress
        return None if has_passed or has_expired else alarm._replace(search_progress=progress)
    expected = max(stream.expected_residual.value, config.rounding_ratio * context.exact_residual)
    if evaluation.residual > compute_chance_ratio(layout, track.model.rank, config) * expected:
        U = track.units.transform.apply(track.model.basis)
        return Alarm(batch_index, U, evaluation.residual, expected)
    return None


def _fit_zero_batch(rounds: TrackingRounds) -> Result:
    """Return the result of a batch that says nothing about the subspace or the noise."""
    model = rounds.track.model
    estimate = _create_estimate(rounds, replace(model, prior_mean=0 * model.prior_mean))
    reason = "The measurements are zero."
    return create_result(rounds.context, estimate, Status.EXACT, reason, [], [])


def _track_batch(
    rounds: TrackingRounds, stream: Stream, batch_index: int
) -> tuple[BatchFit, Evaluation]:
    """Return the fit after one round, and that round's evaluation of the previous U."""
    context = rounds.context
    config = rounds.config
    layout = rounds.layout
    evaluation = rounds.run_batch()
    track = evaluation.next_state.track
    weight = compute_batch_weight(layout.q, config.prior_memory * track.model.rank)
    next_stream = Stream(
        track,
        stream.expected_residual.update(evaluation.residual, weight),
        _update_alarm(context, stream, evaluation, batch_index),
    )
    estimate = _create_estimate(rounds, track.model)
    status, reason = _determine_status(rounds, next_stream, evaluation, estimate)
    is_isotropic = track.is_solved and not track.units.transform.scales.size
    outlying_nodes = find_outlying_nodes(
        context.evidence, layout, config, track.model.rank, is_isotropic, False
    )
    suspects = [*outlying_nodes.tolist(), *estimate.faulty_nodes.tolist()]
    rows = track.undetermined_rows.tolist()
    result = create_result(context, estimate, status, reason, rows, suspects)
    if stream.alarm and is_jump_confirmed(stream.alarm, result, evaluation.residual, config):
        next_stream = next_stream._replace(alarm=None)
        return BatchFit(next_stream, result, stream.alarm.batch_index), evaluation
    return BatchFit(next_stream, result), evaluation


def _add_work(result: Result, earlier: Result, later: Result) -> Result:
    """Return one of two results for a batch, with the rounds and the work of both."""
    rounds = [
        replace(
            record,
            index=record.index + earlier.n_iter,
            passes=record.passes + earlier.passes,
            bytes_sent=record.bytes_sent + earlier.bytes_sent,
            is_trial=record.is_trial or result is earlier,
        )
        for record in later.history
    ]
    return replace(
        result,
        history=(*earlier.history, *rounds),
        passes=earlier.passes + later.passes,
        bytes_sent=earlier.bytes_sent + later.bytes_sent,
    )


def _should_solve(
    context: SolveContext, stream: Stream, tracked: BatchFit, evaluation: Evaluation
) -> bool:
    """Tell whether a solve of the batch alone may be better than the tracked round."""
    config = context.config
    residual = evaluation.residual
    if not stream.track.is_solved:
        return True
    if _is_predicted_exactly(context, evaluation):
        return False
    has_risen = residual > config.jump_ratio * stream.expected_residual.value
    max_noise_ratio = config.jump_ratio * (1 + evaluation.step_variance)
    has_risen |= evaluation.noise > max_noise_ratio * stream.track.model.noise
    # A step that removes more of the residual than it could from noise has also left some error.
    max_decrease = config.max_step_excess * (1 + 2 * evaluation.step_variance)
    return has_risen or residual**2 > max_decrease * tracked.result.residual**2


def _compare_with_solve(
    context: SolveContext, tracked: BatchFit, evaluation: Evaluation
) -> BatchFit:
    """Solve the batch, and start again from that after a jump or if it is more accurate."""
    config = context.config
    stream = tracked.stream
    solved, residual = _solve_batch(context)
    # Squared errors in X: of the old U, of the batch's step, of their best blend, and of the solve.
    old_error = max(evaluation.residual**2 - residual**2, 0)
    step_error = evaluation.step_variance * evaluation.residual**2
    tracked_error = old_error * step_error / (old_error + step_error + 1e-300)
    overfit_ratio = compute_overfit_ratio(context.layout, solved.stream.track.model.rank)
    solved_error = residual**2 * (overfit_ratio - 1)
    if stream.alarm and is_jump_confirmed(stream.alarm, solved.result, residual, config):
        chosen = solved._replace(change_point=stream.alarm.batch_index)
    elif not stream.track.is_solved or solved_error < tracked_error:
        chosen = tracked._replace(
            stream=Stream(solved.stream.track, stream.expected_residual), result=solved.result
        )
    elif solved.result.converged:  # the rise is noise
        chosen = tracked._replace(stream=stream._replace(alarm=None))
    else:
        chosen = tracked
    return chosen._replace(result=_add_work(chosen.result, tracked.result, solved.result))


def fit_stream_batch(
    create_context: ContextFactory, stream: Stream | None, batch_index: int
) -> tuple[Stream | None, Result, int | None]:
    """Fit the batch that the contexts' nodes hold. Return the fields of a `BatchFit`.

    The stream is None until a batch has had measurements other than zero.
    """
    context = create_context()
    layout = context.layout
    rank = context.options.given_rank or (stream.track.model.rank if stream else min(2, layout.n))
    can_solve = is_solvable(layout, rank, context.config)
    rounds = TrackingRounds(context, stream.track if stream else start_at_random(context))
    if rounds.is_zero:
        return stream, _fit_zero_batch(rounds), None
    if stream is None and can_solve:
        return _solve_batch(create_context())[0]
    stream = stream or Stream(rounds.track, ResidualAverage(1.0))
    fit, evaluation = _track_batch(rounds, stream, batch_index)
    if can_solve and _should_solve(context, stream, fit, evaluation):
        fit = _compare_with_solve(create_context(), fit, evaluation)
    if (alarm := fit.stream.alarm) is None:
        return fit
    reason = (
        f"The residual rose from {alarm.expected_residual:.2g} to {alarm.residual:.2g} in batch "
        f"{alarm.batch_index}, and the data does not yet show whether the subspace jumped."
    )
    return fit._replace(result=replace(fit.result, status=Status.UNCONFIRMED, status_reason=reason))
