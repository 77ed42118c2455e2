"""Score a solve and each of its rounds."""

from collections.abc import Callable
from math import nan
from time import perf_counter
from typing import Any

from .._base.types import Array
from .._problems import Problem
from .._result import Result, Round
from .._subspaces.geometry import subspace_distance
from ._records import ROUND_COLUMNS, Metrics, Outcome, Trace
from ._settings import Cell


def message_of(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def measure(metrics: Metrics, problem: Any, subject: Any, failures: list[str]) -> dict[str, float]:
    """Return the user's metrics. One that raises is NaN, so that the solve is not lost."""
    values = dict.fromkeys(metrics, nan)
    for name, metric in metrics.items():
        try:
            values[name] = float(metric(problem, subject))
        except Exception as error:
            failures.append(f"metric {name!r}: {message_of(error)}")
    return values


def _error(problem: Any, result: Result) -> float:
    if type(problem) is Problem:  # a user's own `error` expects X
        return problem.error(result)
    return float(problem.error(result.X)) if hasattr(problem, "error") else nan


def _distance(problem: Any, U: Array | None) -> float:
    truth = getattr(problem, "U", None)
    return nan if truth is None or U is None else subspace_distance(truth, U)


def outcome_of(problem: Any, result: Result, cell: Cell) -> Outcome:
    """Return the standard columns. Those that need the truth are NaN if the problem lacks it."""
    adversary = cell.solver.get("adversary")
    faulty = {*cell.scenario.poisoned, *(adversary.nodes if adversary else ())}
    anyone = bool(adversary and adversary.redraw and adversary.nodes)  # may have attacked
    caught = sum(anyone or node in faulty for node in result.suspects)
    return Outcome(
        error=_error(problem, result),
        distance=_distance(problem, result.U),
        status=result.status.value,
        converged=result.converged,
        residual=float(result.residual),
        found_rank=result.rank,
        n_iter=result.n_iter,
        passes=float(result.passes),
        caught=caught,
        falsely_accused=len(result.suspects) - caught,
        bytes_sent=float(result.bytes_sent),
    )


_CLOCK_COLUMNS = ("round", "passes", "bytes_sent", "seconds")


class Tracer:
    """A callback that records each round, and then calls the user's own."""

    def __init__(
        self,
        problem: Any,
        metrics: Metrics,
        callback: Callable[[Round], bool | None] | None,
        failures: list[str],
    ) -> None:
        self._problem, self._metrics, self._failures = problem, metrics, failures
        self._callback = callback
        self._rows: list[dict[str, float]] = []
        self.seconds = 0.0  # spent in recording, which is not the solver's time

    def __call__(self, record: Round) -> bool | None:
        began = perf_counter()
        standard = (
            record.index, _distance(self._problem, record.U), float(record.residual), record.rank,
            float(record.passes), record.bytes_sent, record.seconds - self.seconds,
        )  # fmt: skip
        own = measure(self._metrics, self._problem, record, self._failures)
        row = dict(zip(ROUND_COLUMNS, standard, strict=True)) | own
        if record.is_trial and self._rows:  # the estimate stays while candidates are tried
            row = self._rows[-1] | {name: row[name] for name in _CLOCK_COLUMNS}
        self._rows.append(row)
        self.seconds += perf_counter() - began
        return self._callback(record) if self._callback else None

    def trace(self, rounds: int) -> Trace:
        """Return the columns. A solve that ended before `rounds` stays where it was until then."""
        if not self._rows:
            return {}
        later = range(len(self._rows) + 1, rounds + 1)
        rows = self._rows + [self._rows[-1] | {"round": index} for index in later]
        return {name: [row[name] for row in rows] for name in rows[0]}
