"""What is measured in a trial."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from math import nan
from typing import Any, NamedTuple

Metrics = Mapping[str, Callable[[Any, Any], float]]  # of a problem, and a `Result` or a `Round`
Trace = dict[str, list[float]]  # each column's value in each round

ROUND_COLUMNS = ("round", "distance", "residual", "found_rank", "passes", "bytes_sent", "seconds")


class Outcome(NamedTuple):
    """The measured part of a row. The defaults are those of a trial that raised an exception."""

    error: float = nan
    distance: float = nan
    status: str = "failed"
    converged: bool = False
    residual: float = nan
    found_rank: int = 0
    n_iter: int = 0
    passes: float = nan
    caught: int = 0
    falsely_accused: int = 0
    seconds: float = nan
    failure: str = ""
    bytes_sent: float = nan  # a float, since it may be unknown
    generator: str = ""
    solver_version: str = ""


class Record(NamedTuple):
    """The results of a trial, and its index in the table."""

    cell: int
    trial: int
    outcome: Outcome
    metrics: dict[str, float]
    trace: Trace


@dataclass(frozen=True)
class Measures:
    """What the user wants measured, beyond an `Outcome`."""

    metrics: Metrics
    trace: Metrics | None  # None for no trace

    @classmethod
    def parse_arguments(cls, metrics: Any, trace: Any, settings: Iterable[str]) -> "Measures":
        """Return the arguments of `run`, unless two columns would have one name."""
        own = {"trial", "seed", "trace", *Outcome._fields, *ROUND_COLUMNS}
        if clashes := own.intersection(settings):
            raise ValueError(f"the table has a column {clashes.pop()!r}; rename that setting")
        taken = own.union(settings)
        metrics = _validate_metrics("metrics", {} if metrics is None else metrics, taken)
        if trace is False or trace is None:
            return cls(metrics, None)
        per_round = {} if trace is True else trace
        return cls(metrics, _validate_metrics("trace, unless it is a bool,", per_round, taken))


def _validate_metrics(name: str, metrics: Any, taken: set[str]) -> Metrics:
    if not isinstance(metrics, Mapping) or not all(
        isinstance(column, str) and callable(metric) for column, metric in metrics.items()
    ):
        raise ValueError(f"{name} must be a dict from column names to functions; got {metrics!r}")
    if clashes := taken.intersection(metrics):
        raise ValueError(f"the table has a column {clashes.pop()!r}; rename that metric")
    return dict(metrics)
