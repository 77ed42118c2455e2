"""One solve on the server: initialise, descend, select a fit, and report on it."""

import numpy as np

from .._base.linalg import completion
from .._base.types import Array
from .._protocol.coordinator import TooFewNodesError
from .._result import Result, Status, widened
from .batch_size import create_schedule
from .context import SolveContext
from .descent import run_descent
from .model import Estimate, Fit, Method, Model
from .model_selection import INTERRUPTIONS, Selection, select_fit
from .status import determine_status
from .suspects import find_outlying_nodes


def run_first_descent(context: SolveContext, model: Method, max_rounds: int) -> Fit:
    state, may_be_solution = model.initialize_state()
    schedule = create_schedule(context, model, state.basis.shape[1], may_be_solution)
    return run_descent(context, model, state, schedule, max_rounds=max_rounds)


def solve_problem(context: SolveContext, model: Model) -> Result:
    """Return the server's result. Where the nodes keep B, the result's has no columns."""
    try:
        fit = run_first_descent(context, model, context.config.max_descent_rounds)
        return report_selection(context, model, select_fit(context, model, fit))
    except TooFewNodesError as error:
        return report_failure(context, error)


def solve_without_checks(context: SolveContext, method: Method) -> Result:
    """Return the result of one descent."""
    try:
        fit = run_first_descent(context, method, context.options.max_iter + 1)
        interruption = fit.termination if fit.termination in INTERRUPTIONS else None
        return report_selection(context, method, Selection(fit, interruption=interruption))
    except TooFewNodesError as error:
        return report_failure(context, error)


def report_selection(context: SolveContext, model: Method, selection: Selection) -> Result:
    coordinator, layout, report = context.coordinator, context.layout, selection.identifiability
    coordinator.round_index = len(context.history) + 1
    estimate = model.create_estimate(selection.fit, report.null_space)
    rows = coordinator.units.transform.find_unmeasured_rows(layout.epsilon)
    rows = report.null_space.rows if report.null_space else rows
    rows = np.union1d(rows, estimate.undetermined_rows)
    status, reason = determine_status(context, selection, estimate, len(rows))
    has_converged = status.converged or status is Status.STOPPED
    outlying = find_outlying_nodes(
        context.evidence,
        layout,
        context.config,
        estimate.U.shape[1],
        model.is_isotropic,
        has_converged,
    )
    # A node that measures what the others do not has a reason to differ from them, and to misfit.
    suspects = outlying if report.null_space else np.r_[outlying, estimate.faulty_nodes]
    suspects = np.setdiff1d(suspects, report.measuring_nodes)
    return create_result(context, estimate, status, reason, rows.tolist(), suspects.tolist())


def report_failure(context: SolveContext, error: TooFewNodesError) -> Result:
    layout = context.layout
    U: Array = np.eye(layout.n, 1, dtype=layout.dtype)
    no_indices = np.empty(0, int)
    B: Array = np.full((1, layout.q), np.nan, layout.dtype)
    estimate = Estimate(U, B, None, np.nan, no_indices, 0.0, no_indices)
    reason = f"{str(error).capitalize()}."
    result = create_result(context, estimate, Status.TOO_FEW_NODES, reason, [], [])
    result.B[:] = np.nan
    return result


def create_result(
    context: SolveContext,
    estimate: Estimate,
    status: Status,
    reason: str,
    undetermined_rows: list[int],
    suspects: list[int],
) -> Result:
    coordinator = context.coordinator
    result = Result(
        U=estimate.U,
        B=estimate.B,
        status=status,
        residual=estimate.residual,
        history=tuple(context.history),
        passes=float(coordinator.passes),
        suspects=sorted({*suspects, *coordinator.dropped_nodes}),
        undetermined_columns=estimate.undetermined_columns.tolist(),
        undetermined_rows=undetermined_rows,
        prior=estimate.prior,
        bytes_sent=coordinator.bytes_sent,
        magnitudes=context.layout.magnitudes,
        status_reason=reason,
    )
    return widened(result, completion(estimate.U, context.options.given_rank or 0))
