"""Run the server of a federation, with what is simulated around it and what observes it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from .._base.extras import require
from .._models.altgdmin import PublishedModel, check_local_fits
from .._models.phase_retrieval import PhaseRetrievalModel
from .._models.sensing.model import SensingModel
from .._protocol.transport import IntermittentTransport, Transport
from .._result import Result, Round, Status
from .._solver.context import Observer, SolveContext
from .._solver.model import Model
from .._solver.options import Options
from .._solver.solve import solve_problem, solve_without_checks
from ..attacks._adversary import Adversary

ModelFactory = Callable[[SolveContext], Model]


@contextmanager
def _open_observer(options: Options) -> Iterator[Observer | None]:
    callback = options.callback
    if not options.progress:
        yield callback
        return
    with require("tqdm.auto", "progress", "progress=True").tqdm(unit=" rounds") as bar:

        def observe(record: Round) -> bool | None:
            description = f"residual {record.residual:.1e}, rank {record.rank}"
            bar.set_postfix_str(description, refresh=False)
            bar.update()
            return callback(record) if callback else None

        yield observe


def create_default_model(context: SolveContext) -> Model:
    return (PhaseRetrievalModel if context.layout.magnitudes else SensingModel)(context)


def run_server(
    transport: Transport,
    options: Options,
    adversary: Adversary | None = None,
    n_threads: int | None = None,
    create_model: ModelFactory = create_default_model,
) -> Result:
    """Solve as the server. Where the nodes keep B, the result's has no columns."""
    options.check_layout(transport.layout)
    if adversary:
        transport = adversary.corrupt(transport, options.seed)
    if (options.participation_probabilities < 1).any():
        probabilities = options.participation_probabilities
        transport = IntermittentTransport(transport, probabilities, options.seed)
    with _open_observer(options) as observe:
        if options.method == "altgdmin":
            return _run_published_method(transport, options, observe, n_threads)
        context = SolveContext(transport, options, observe, n_threads)
        return solve_problem(context, create_model(context))


def _run_published_method(
    transport: Transport, options: Options, observe: Observer | None, n_threads: int | None
) -> Result:
    """The default method finds the rank for the published one, and checks its fit."""

    def run_default(**changes: object) -> Result:
        default = replace(Options(tol=options.tol, seed=options.seed), **changes)  # type: ignore[arg-type]
        context = SolveContext(transport, default, None, n_threads)
        other_results.append(solve_problem(context, SensingModel(context)))
        return other_results[-1]

    other_results: list[Result] = []
    check_local_fits(transport.layout, options.given_rank or 1, options.given_rank is not None)
    # The published step is too slow along weak directions to tell them from noise.
    rank = options.given_rank or run_default().rank
    context = SolveContext(transport, replace(options, rank=rank), observe, n_threads)
    result = solve_without_checks(context, PublishedModel(context, rank))
    if result.converged:
        result = _merge_verdict(context, result, run_default(rank=rank, init=result.U))
    passes = result.passes + sum(other.passes for other in other_results)
    bytes_sent = result.bytes_sent + sum(other.bytes_sent for other in other_results)
    return replace(result, passes=passes, bytes_sent=bytes_sent)


def _merge_verdict(context: SolveContext, result: Result, check: Result) -> Result:
    """Return a result with the verdict of a default solve that started from it."""
    if not check.converged:
        result = replace(result, status=check.status, status_reason=check.status_reason)
    limit = context.config.regrowth_ratio * result.residual
    if result.status is not Status.EXACT and check.residual < limit:
        reason = (
            f"The steps ended at a residual of {result.residual:.2g}, but the default method "
            f"goes on from there to {check.residual:.2g}."
        )
        result = replace(result, status=Status.STALLED, status_reason=reason)
    columns = sorted({*result.undetermined_columns, *check.undetermined_columns})
    return replace(result, undetermined_columns=columns, undetermined_rows=check.undetermined_rows)
