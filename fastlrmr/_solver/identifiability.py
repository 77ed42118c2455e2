"""Test whether the data determines the fit: descend on its Gauss-Newton model from a random point.

That model is a quadratic with its minimum at zero. The part of the point that does not decay lies
in the null space of the measurements. The rounds are ordinary ones, with the same filter.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._base.linalg import gaussian, upper_median
from .._base.types import Array
from .._config import SolverConfig
from .._protocol.messages import NullSpace
from .._protocol.transform import project_out
from .context import SolveContext
from .descent import run_descent
from .model import Evaluation, Fit, Model, Schedule, Termination
from .quasi_newton import StepMemory, compute_move, compute_step_size


class Identifiability(NamedTuple):
    null_space: NullSpace | None = None
    is_resolved: bool = True  # whether what stayed is flat enough to say which parts of X it moves
    measuring_nodes: Array = np.empty(0, int)  # those that measure it, but that the fit left out
    interruption: Termination | None = None


class _Perturbation(NamedTuple):
    basis: Array  # the fit's, which does not move
    direction: Array
    memory: StepMemory


def compute_decay_goal(shape: tuple[int, ...], free_count: int, config: SolverConfig) -> float:
    """Return the part of a random array's length that a null space is hardly ever under."""
    chance = config.miss_probability ** (2 / free_count)
    return float(chance * free_count / (np.e * np.prod(shape))) ** 0.5


class _GaussNewtonIteration:
    uses_batches = False
    fold_count = 1

    def __init__(self, context: SolveContext, model: Model, fit: Fit, nodes: Array) -> None:
        assert fit.evaluation is not None
        self._context = context
        self._model = model
        self._fit = fit
        self._evaluation = fit.evaluation
        self.step_tolerance = context.config.step_tolerance
        self.metric = np.sqrt(fit.evaluation.energies / fit.evaluation.energies.sum())
        self._nodes = nodes

    def restrict_direction(self, direction: Array) -> Array:
        """Keep the part of a direction along which U can move."""
        transform = self._context.coordinator.units.transform
        direction = project_out(self._fit.state.basis, transform.remove_null_space(direction))
        direction[:, : self._model.fixed_column_count] = 0
        return direction

    def run_round(self, state: _Perturbation, schedule: Schedule) -> Evaluation:
        length = float(np.linalg.norm(state.direction * self.metric))
        product = self._model.apply_curvature(self._fit, state.direction / length, self._nodes)
        gradient = self.restrict_direction(product.value)
        curvature = float(np.linalg.norm(gradient * self.metric))
        move, memory, _ = compute_move(
            state.memory,
            gradient * length,
            self.metric,
            compute_step_size(self._evaluation.step_variance),
            self._context.config.memory_size,
        )
        return replace(
            self._evaluation,
            next_state=_Perturbation(state.basis, state.direction + move, memory),
            is_complete=True,
            details=(curvature, product.losses),
        )


def find_supporting_nodes(context: SolveContext, evaluation: Evaluation) -> Array:
    """Return the nodes whose data the fit explains. What only others measure is not determined."""
    (losses, nodes), config = evaluation.losses, context.config
    is_inexact = losses > config.inexact_ratio * context.exact_residual
    is_outlying = losses > config.outlier_distance_ratio * upper_median(losses)
    return nodes[~(is_inexact & is_outlying)]


def check_identifiability(context: SolveContext, model: Model, fit: Fit) -> Identifiability:
    config, evaluation = context.config, fit.evaluation
    assert evaluation is not None
    nodes = find_supporting_nodes(context, evaluation)
    is_ample = evaluation.step_variance < config.max_overfit and 2 * evaluation.excess_leverage < 1
    is_proved = is_ample and model.is_isotropic and model.has_generic_rows(nodes)
    if is_proved or evaluation.is_prior_dominated:
        return Identifiability()
    iteration, basis = _GaussNewtonIteration(context, model, fit, nodes), fit.state.basis
    change = iteration.restrict_direction(gaussian(context.rng, basis.shape, basis.dtype))
    if (length := float(np.linalg.norm(change))) < config.flat_curvature:
        return Identifiability()
    # Small enough that no move is limited as a turn of U would be.
    start = change * (iteration.metric.min() * config.flat_curvature / length) / iteration.metric
    goal = np.linalg.norm(start * iteration.metric) * compute_decay_goal(basis.shape, 1, config)

    def check_decay(
        _: SolveContext, __: Any, found: Evaluation, ___: Schedule
    ) -> Termination | None:
        if np.linalg.norm(found.next_state.direction * iteration.metric) < goal:
            return Termination.EXACT
        return Termination.SMALL_STEP if found.details[0] < config.flat_curvature else None

    end = run_descent(
        context,
        iteration,
        _Perturbation(basis, start, StepMemory()),
        max_rounds=2 * config.max_descent_rounds,
        is_trial=True,
        should_end=check_decay,
    )
    if end.termination is Termination.EXACT:
        return Identifiability()
    if end.evaluation is None or end.termination in (Termination.MAX_ITER, Termination.CALLBACK):
        return Identifiability(interruption=end.termination)
    direction = end.state.direction / np.linalg.norm(end.state.direction * iteration.metric)
    return _describe_null_space(context, model, fit, direction, *end.evaluation.details)


def _describe_null_space(
    context: SolveContext, model: Model, fit: Fit, direction: Array, curvature: float, losses: Any
) -> Identifiability:
    """List the rows that a direction moves, if they are few; otherwise the columns are listed."""
    config, transform = context.config, context.coordinator.units.transform
    resolution = max(config.visible_drift, 2 * curvature)
    moves = model.measure_drift(fit, direction)
    rows = np.flatnonzero(moves > resolution * max(moves.max(), 1))
    unmeasured = transform.find_unmeasured_rows(context.layout.epsilon)
    if 2 * len(np.setdiff1d(rows, unmeasured)) > len(moves) - len(unmeasured):
        rows = rows[:0]
    is_measuring = losses.values > config.misfit_ratio**0.5 * upper_median(losses.values)
    return Identifiability(
        NullSpace(direction, resolution, np.union1d(rows, unmeasured)),
        resolution < config.visible_drift**0.5,
        losses.nodes[is_measuring],
    )
