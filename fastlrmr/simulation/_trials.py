"""Draw one problem, solve it in each of several ways, and score the results."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from time import perf_counter
from typing import Any

import numpy as np

from .._base.threads import serial_blas
from .._problems import make_problem
from ._isolation import isolated
from ._records import Measures, Outcome, Record, Trace
from ._scores import Tracer, measure, message_of, outcome_of
from ._settings import Cell
from ._solvers import is_completion, solve, split_of
from ._storage import Storage
from ._warnings import suppress_warnings

_Scores = tuple[Outcome, dict[str, float], Trace]


def trial_seed(seed: int, trial: int) -> int:
    """Return a seed that depends on nothing else, and that a float holds exactly."""
    return int(np.random.SeedSequence([seed, trial]).generate_state(1, np.uint64)[0]) >> 11


@cache
def _get_solver_version() -> str:
    return version("fastlrmr")


def run_trial(
    cells: Mapping[int, Cell], measures: Measures, seed: int, trial: int, storage: Storage
) -> list[Record]:
    """Run one trial of cells that share their problem."""
    first, seed = next(iter(cells.values())), trial_seed(seed, trial)
    with _same_in_every_process():
        try:
            problem = _draw(first, seed, _storing(cells.values(), measures, storage))
        except Exception as error:
            scores = [_failed(error)] * len(cells)
        else:
            scores = [_attempt(problem, cell, measures, seed) for cell in cells.values()]
    generator = "philox" if first.factory is make_problem else "custom"
    provenance: dict[str, Any] = {"generator": generator, "solver_version": _get_solver_version()}
    return [
        Record(index, trial, outcome._replace(**provenance), metrics, trace)
        for index, (outcome, metrics, trace) in zip(cells, scores, strict=True)
    ]


def _storing(cells: Collection[Cell], measures: Measures, storage: Storage) -> dict[str, Any]:
    """Return the setting `store`, if it applies and is left to the simulation."""
    first = next(iter(cells))
    given = "store" in first.problem or first.problem.get("completion")
    rescaled = any(cell.scenario.scale_spread != 1 for cell in cells)  # which needs an array
    if given or rescaled or first.factory is not make_problem:
        storage.release()
        return {}
    return {"store": storage.for_problem(first.problem, bool(measures.metrics or measures.trace))}


def _draw(cell: Cell, seed: int, storing: dict[str, Any]) -> Any:
    problem = cell.factory(**cell.problem, **storing, seed=seed)
    if not (is_completion(problem) or (hasattr(problem, "A") and hasattr(problem, "Y"))):
        raise ValueError(
            f"problem must return a fastlrmr.Problem, an object with M, or an object with A and Y; "
            f"got a {type(problem).__name__}"
        )
    return problem


@contextmanager
def _same_in_every_process() -> Iterator[None]:
    """Set aside the caller's warning filters and BLAS threads, which a worker would not have."""
    with suppress_warnings(), np.errstate(all="ignore"), serial_blas():
        yield


def _failed(error: Exception) -> _Scores:
    return Outcome(failure=message_of(error)), {}, {}


def _attempt(problem: Any, cell: Cell, measures: Measures, seed: int) -> _Scores:
    try:
        return _solve(problem, cell, measures, seed)
    except Exception as error:
        return _failed(error)


def _solve(problem: Any, cell: Cell, measures: Measures, seed: int) -> _Scores:
    options, failures = isolated(cell.solver), list[str]()
    nodes, split = options.get("nodes", 1), split_of(problem, options)
    problem, options["nodes"] = cell.scenario.apply(problem, nodes, split, seed)
    tracer = Tracer(problem, measures.trace or {}, options.get("callback"), failures)
    if measures.trace is not None:
        options["callback"] = tracer
    began = perf_counter()
    result, overhead_seconds = solve(problem, options, seed)
    seconds = perf_counter() - began - tracer.seconds - overhead_seconds
    metrics = measure(measures.metrics, problem, result, failures)
    outcome = outcome_of(problem, result, cell)
    outcome = outcome._replace(seconds=seconds, failure=next(iter(failures), ""))
    return outcome, metrics, tracer.trace(cell.values.get("rounds") or 0)
