"""Hand a problem to the function that solves its kind."""

from typing import Any

from .._complete import complete
from .._recover import recover
from .._result import Result
from ._custom import run_custom_solver

# The options of `recover` that `complete` lacks, at the one value that describes it.
_FIXED = {"split": "columns", "method": "auto", "sample_splitting": False, "magnitudes": False}


def is_completion(problem: Any) -> bool:
    """Tell a completion by its flag or, among a user's own objects, by its M."""
    return bool(getattr(problem, "completion", hasattr(problem, "M") and not hasattr(problem, "A")))


def split_of(problem: Any, options: dict[str, Any]) -> str:
    return str(options.get("split", _FIXED["split"] if is_completion(problem) else "rows"))


def solve(problem: Any, options: dict[str, Any], seed: int) -> tuple[Result, float]:
    """Return the result, and the seconds of this call that were not the solver's."""
    options = dict(options)
    solver = options.pop("solver", None)
    if solver is None:
        return _run_builtin_solver(problem, options, seed), 0.0
    if is_completion(problem):
        raise ValueError("a custom solver needs A and Y; got a completion")
    return run_custom_solver(solver, problem, options, seed)


def _run_builtin_solver(problem: Any, options: dict[str, Any], seed: int) -> Result:
    if not is_completion(problem):
        options = {"magnitudes": getattr(problem, "magnitudes", False)} | options
        return recover(problem.A, problem.Y, seed=seed, **options)
    for name, value in _FIXED.items():
        if options.get(name, value) != value:
            raise ValueError(f"a completion has {name}={value!r}; got {options[name]!r}")
    options = {name: value for name, value in options.items() if name not in _FIXED}
    return complete(problem.M, seed=seed, **options)
