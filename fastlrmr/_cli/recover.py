"""`fastlrmr recover` and `fastlrmr complete`: read, solve, write and report."""

import sys
import warnings
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .._complete import complete
from .._recover import recover
from .._result import COMPLETION_REMEDIES, REMEDIES, ConvergenceWarning, Result, Status
from .reading import read_matrix, read_problem
from .writing import check_factor_sizes, check_output, write_result

_COMMAND_ARGUMENTS = ("run", "is_reporting_rank", "input", "output", "mpi", "is_completion")
_RANK_REMEDY = {
    Status.RANK_TOO_LOW: "X has more directions than the rank given; raise --rank, or leave it out"
}


def can_show_progress() -> bool:
    """Return whether stderr is a terminal and tqdm is installed."""
    return sys.stderr.isatty() and find_spec("tqdm") is not None


def _extract_solver_options(arguments: Namespace) -> dict[str, Any]:
    given = {
        name: value for name, value in vars(arguments).items() if name not in _COMMAND_ARGUMENTS
    }
    return given | {"progress": can_show_progress()}


def _solve_in_process(arguments: Namespace, options: dict[str, Any]) -> Result:
    for name in ("timeout", "checkpoint"):
        if name in options:
            raise ValueError(f"--{name} needs --mpi")
    source, output = Path(arguments.input), Path(arguments.output)
    check_output(output, source)
    inputs = read_matrix(source, options) if arguments.is_completion else read_problem(source)
    check_factor_sizes(output, inputs, options.get("rank", "auto"))
    solve: Any = complete if arguments.is_completion else recover
    result = solve(*inputs, **options)
    write_result(output, result)
    return result


def _show_warning(message: Warning | str, *details: Any) -> None:
    print(f"fastlrmr: warning: {message}", file=sys.stderr)


def _print_report(result: Result, output: str, remedies: dict[Status, str]) -> None:
    undetermined = {"row": result.undetermined_rows, "column": result.undetermined_columns}
    print(
        f"{result.status.value}: rank {result.rank}, residual {result.residual:.1e}, "
        f"{result.n_iter} rounds, suspects {result.suspects}"
        + "".join(
            f", {len(some)} undetermined {name}(s)" for name, some in undetermined.items() if some
        )
        + f" ({result.status_reason.removesuffix('.')}); wrote {output}"
    )
    if not result.converged:
        print(f"fastlrmr: did not converge: {remedies[result.status]}", file=sys.stderr)


def run_recover(arguments: Namespace) -> int:
    """Return 0 if the solve converged, and 1 if not. The result is written either way."""
    if arguments.mpi:
        from .ranks import recover_on_ranks as solve  # importing it starts MPI
    else:
        solve = _solve_in_process
    with warnings.catch_warnings():
        warnings.simplefilter("default", RuntimeWarning)
        warnings.simplefilter("ignore", ConvergenceWarning)  # the report says it
        warnings.showwarning = _show_warning  # type: ignore[assignment]
        result = solve(arguments, _extract_solver_options(arguments))
    if arguments.is_reporting_rank:
        remedies = COMPLETION_REMEDIES if arguments.is_completion else REMEDIES
        _print_report(result, arguments.output, remedies | _RANK_REMEDY)
    return int(not result.converged)
