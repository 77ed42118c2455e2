"""The one loop that sends rounds. Every model, trial and check runs through it."""

from collections.abc import Callable
from typing import Any

from .batch_size import create_schedule, update_schedule
from .context import SolveContext
from .model import Evaluation, Fit, Iteration, Schedule, Termination
from .termination import check_termination

TerminationTest = Callable[[SolveContext, Any, Evaluation, Schedule], Termination | None]


def run_descent(
    context: SolveContext,
    model: Iteration,
    state: Any,
    schedule: Schedule | None = None,
    *,
    max_rounds: int,
    is_trial: bool = False,
    should_end: TerminationTest = check_termination,
) -> Fit:
    """Run rounds from a state, until the test, `max_rounds` or an interruption ends them."""
    schedule = schedule or create_schedule(context, model, state.basis.shape[1])
    evaluation, round_count = None, 0
    termination = context.interruption
    while termination is None:
        state = evaluation.next_state if evaluation else state
        evaluation = None  # so that the round can reuse the memory of its replies
        context.begin_round()
        evaluation = model.run_round(state, schedule)
        context.record_round(state.basis, evaluation, is_trial)
        schedule = update_schedule(context, model, schedule, evaluation)
        round_count += 1
        termination = should_end(context, model, evaluation, schedule)
        if termination is None or context.interruption is Termination.CALLBACK:
            termination = context.interruption
        if termination is None and round_count >= max_rounds and evaluation.is_complete:
            termination = Termination.ROUND_LIMIT
    return Fit(state, evaluation, schedule, termination)
