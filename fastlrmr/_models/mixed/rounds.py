"""A descent on the restricted likelihood, for fixed rows and at a fixed rank."""

from typing import NamedTuple

import numpy as np

from ..._base.linalg import squared_norms
from ..._base.types import Array
from ..._protocol.transport import Reply
from ..._solver.context import SolveContext
from ..._solver.descent import TerminationTest, run_descent
from ..._solver.model import Evaluation, Fit, Iteration, Schedule, Termination
from .design import Design
from .posterior import Parameters, Posterior, compute_posterior
from .steps import Step, accelerate_step, apply_move, compute_step


class Iterate(NamedTuple):
    """A point that the descent accepted."""

    design: Design
    posterior: Posterior
    step: Step


class MixedState(NamedTuple):
    parameters: Parameters
    origin: Iterate | None = None  # from which the last move led here
    steps: tuple[Array, ...] = ()  # the plain steps of the recent iterates, oldest first
    moves: tuple[Array, ...] = ()  # what was taken in place of each
    length: float = 1.0  # of the last move, if that was a part of a plain step

    @property
    def basis(self) -> Array:
        return self.parameters.basis


def count_parameters(parameters: Parameters) -> int:
    """Return the dimension of the covariances F F^T of this rank that span the fixed columns."""
    size, rank = parameters.basis.shape
    return (rank - parameters.fixed_count) * (size - rank) + rank * (rank + 1) // 2


def convert_parameters(iterate: Iterate, design: Design) -> Parameters:
    """Return a fit's parameters in the coordinates of another design."""
    parameters = iterate.posterior.parameters
    change = design.inverse @ iterate.design.rows.transform
    return parameters._replace(basis=change @ parameters.basis, mean=change @ parameters.mean)


class MixedIteration:
    uses_batches = False
    fold_count = 1

    def __init__(self, context: SolveContext, design: Design) -> None:
        self._context = context
        self._design = design
        self.step_tolerance = context.config.mixed_step_tolerance

    def run_round(self, state: MixedState, schedule: Schedule) -> Evaluation:
        design = self._design
        config = self._context.config
        posterior = compute_posterior(self._context, design, state.parameters)
        origin = state.origin
        if origin and posterior.deviance > origin.posterior.deviance + self.step_tolerance:
            return self._evaluate(origin, self._backtrack(origin, state), False)

        step = compute_step(design, posterior)
        iterate = Iterate(design, posterior, step)
        move = step.move
        steps = state.steps
        moves = state.moves
        if abs(step.move[-1]) > config.noise_tolerance:  # the metric is changing
            steps = moves = ()
        elif steps:
            move = accelerate_step(posterior, step, np.array(steps), np.array(moves))
            move = move * (config.noise_tolerance / max(abs(move[-1]), config.noise_tolerance))
        recent = slice(-config.memory_size, None)
        next_state = MixedState(
            apply_move(design, posterior.parameters, move),
            iterate,
            (*steps, step.move)[recent],
            (*moves, move)[recent],
        )
        # At the least noise level the deviance is flat, and only the loss shows progress.
        previous_loss = origin.posterior.loss if origin else np.inf
        is_settled = posterior.loss >= (1 - config.noise_tolerance) * previous_loss
        return self._evaluate(iterate, next_state, is_settled)

    def _backtrack(self, origin: Iterate, state: MixedState) -> MixedState:
        """Replace an accelerated move by the plain step, and halve any other."""
        length = 1.0 if len(state.moves) > 1 else state.length / 2
        move = compute_step(self._design, origin.posterior, length).move
        parameters = apply_move(self._design, origin.posterior.parameters, move)
        return MixedState(parameters, origin, (origin.step.move,), (move,), length)

    def _evaluate(self, iterate: Iterate, next_state: MixedState, is_settled: bool) -> Evaluation:
        design, posterior, step = iterate
        basis, _, noise, _ = posterior.parameters
        parameter_count = count_parameters(posterior.parameters) + 1
        residual = (posterior.loss / (design.row_count * design.target_energy)) ** 0.5
        return Evaluation(
            next_state=next_state,
            residual=residual,
            noise=noise,
            energies=squared_norms(basis.T),
            step_variance=parameter_count / design.row_count,
            step_ratio=step.decrease / parameter_count,
            is_complete=True,
            is_settled=is_settled,
            losses=Reply(np.array([residual]), np.zeros(1, int)),
            weights=np.ones(1),
            unknown_count=design.size + parameter_count,
            details=iterate,
        )


def check_step_size(
    context: SolveContext, model: Iteration, evaluation: Evaluation, schedule: Schedule
) -> Termination | None:
    """End a descent by its predicted decrease. The residual may rise while the deviance falls."""
    if evaluation.next_state.length < model.step_tolerance:
        return Termination.STALL
    if evaluation.step_ratio >= model.step_tolerance:
        return None
    if evaluation.residual <= context.tolerance:
        return Termination.EXACT
    return Termination.SMALL_STEP if evaluation.is_settled else None


def descend(
    context: SolveContext,
    design: Design,
    parameters: Parameters,
    should_end: TerminationTest = check_step_size,
) -> Iterate:
    """Return the end of a descent. It is a trial, since a later one may use other rows."""
    fit = run_descent(
        context,
        MixedIteration(context, design),
        MixedState(parameters),
        max_rounds=context.config.max_descent_rounds,
        is_trial=True,
        should_end=should_end,
    )
    assert fit.evaluation is not None
    return fit.evaluation.details


def evaluate_final_fit(context: SolveContext, iterate: Iterate) -> Fit:
    """Run the one round that is no trial, from which the status is assigned."""
    iteration = MixedIteration(context, iterate.design)
    state = MixedState(iterate.posterior.parameters)
    return run_descent(context, iteration, state, max_rounds=1, should_end=check_step_size)
