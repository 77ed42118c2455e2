"""Run a user's own solver on a `NodeGroup`, and describe its solve as `recover` would."""

from collections.abc import Callable
from copy import copy
from math import nan
from time import perf_counter
from typing import Any

import numpy as np

from .._base.arrays import to_array
from .._base.types import Array
from .._group import NodeGroup
from .._result import Result, Round, Status
from .._solver.options import Options
from ..attacks._adversary import Adversary

CustomSolver = Callable[..., tuple[Array, Array]]

_NO_ADVERSARY = Adversary("zero", nodes=())
_GROUP_OPTIONS = ("nodes", "split", "n_threads")
_CALLBACK_OPTIONS = ("tol", "max_iter", "callback")


def _check_basis(name: str, U: Any, n: int) -> Array:
    U = to_array(name, U)
    if U.ndim != 2 or len(U) != n:
        raise ValueError(f"{name} must have shape (n, r) = ({n}, r); got {U.shape}")
    return U


class _Recorder:
    """The callback of a custom solver. Its own work counts in neither passes nor seconds."""

    def __init__(self, group: NodeGroup, options: Options, tolerance: float, start: float) -> None:
        self._group = group
        self._options = options
        self._tolerance = tolerance
        self._start_time = start
        self.history: list[Round] = []
        self.overhead_seconds = 0.0

    def compute_residual(self, U: Array, B: Array | None = None) -> float:
        start_time = perf_counter()
        residuals = copy(self._group).compute_residuals(U, B)  # the copy counts its own passes
        residual = float(np.median(residuals))
        self.overhead_seconds += perf_counter() - start_time
        return residual

    def __call__(self, U: Any) -> bool:
        U = _check_basis("the argument of callback", U, self._group.n)
        residual = self.compute_residual(U)
        fields: dict[str, Any] = {
            "index": len(self.history) + 1,
            "residual": residual,
            "passes": self._group.passes,
            "seconds": perf_counter() - self._start_time - self.overhead_seconds,
            "rank": U.shape[1],
            "weights": np.full(self._group.node_count, nan),
            "dropped": (),
            "bytes_sent": nan,
        }
        self.history.append(Round(**fields))
        callback = self._options.callback
        is_stopped = bool(callback and callback(Round(**fields, U=U.copy())))
        is_last = len(self.history) >= self._options.max_iter
        return is_stopped or is_last or residual <= self._tolerance


def _check_supported(problem: Any, options: dict[str, Any]) -> None:
    """Raise if the solver would get an easier problem than the grid describes."""
    if options.get("magnitudes", getattr(problem, "magnitudes", False)):
        raise ValueError("a custom solver needs linear measurements; got magnitudes=True")
    if np.any(np.asarray(options.get("participation", 1)) < 1):
        raise ValueError(
            f"a custom solver gets every node's reply, so participation must be 1; "
            f"got {options['participation']!r}"
        )


def run_custom_solver(
    solver: CustomSolver, problem: Any, options: dict[str, Any], seed: int
) -> tuple[Result, float]:
    """Return the result, and the seconds that were spent on scoring it."""
    start_time = perf_counter()
    _check_supported(problem, options)
    group_options = {name: options[name] for name in _GROUP_OPTIONS if name in options}
    group = NodeGroup(problem.A, problem.Y, **group_options)
    limits = Options(**{name: options[name] for name in _CALLBACK_OPTIONS if name in options})
    tolerance = limits.get_tolerance(group._layout)
    recorder = _Recorder(group, limits, tolerance, start_time)
    adversary = options.get("adversary") or _NO_ADVERSARY
    rank = options.get("rank", "auto")
    factors = solver(group, rank, adversary=adversary, callback=recorder, seed=seed)
    if not (isinstance(factors, tuple | list) and len(factors) == 2):
        raise ValueError(f"solver must return the pair (U, B); got a {type(factors).__name__}")
    U = _check_basis("the U that solver returns", factors[0], group.n)
    B = to_array("the B that solver returns", factors[1])
    residual = recorder.compute_residual(U, B)
    U, R = np.linalg.qr(U)
    is_overdetermined = group.measurement_counts.sum() > len(R) * (group.n + group.q - len(R))
    result = Result(
        U=U,
        B=R @ B,
        status=Status.EXACT if residual <= tolerance and is_overdetermined else Status.STOPPED,
        residual=residual,
        history=tuple(recorder.history),
        passes=group.passes,
        suspects=[],
        undetermined_columns=[],
        bytes_sent=nan,  # type: ignore[arg-type]
        status_reason=f"The solver returned a residual of {residual:.2g}; tol is {tolerance:.2g}.",
    )
    return result, recorder.overhead_seconds
