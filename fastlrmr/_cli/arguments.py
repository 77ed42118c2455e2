"""The commands and their options."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError
from importlib.metadata import version
from typing import NoReturn

from ..aggregators._rules import RULES
from .demo import run_demo
from .mri import AXES, MATLAB_AXES, run_mri
from .recover import run_recover


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fastlrmr: error: {message}; see `{self.prog} --help`\n")


def _parse_rank(text: str) -> int | str:
    if text != "auto" and not text.isdecimal():
        raise ArgumentTypeError(f"expected a positive integer or auto, not {text!r}")
    return text if text == "auto" else int(text)


def _parse_nodes(text: str) -> int | list[int]:
    sizes = [size.strip() for size in text.split(",")]
    if not all(size.isdecimal() for size in sizes):
        raise ArgumentTypeError(f"expected a count, or share sizes such as 30,50,20, not {text!r}")
    return [int(size) for size in sizes] if len(sizes) > 1 else int(text)


def _parse_axes(text: str) -> list[str]:
    axes = [axis.strip() for axis in text.split(",")]
    if sorted({*axes, "coils"}) != sorted(AXES) or len(set(axes)) < len(axes):
        raise ArgumentTypeError(f"expected {','.join(AXES)} in any order, not {text!r}")
    return axes


def _add_mri_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("input", metavar="INPUT", help=".npz or .mat with kspace, and optionally masks and coils")
    add("-o", "--output", required=True, help="the .npz or .mat to write")
    add("--centered", action="store_true", help="frequency zero is in the middle of k-space")
    orders = f"{','.join(AXES)}; in a .mat file, {','.join(MATLAB_AXES)}"
    add("--axes", type=_parse_axes, help=f"the order of the axes (default: {orders})")
    add("--rank", type=int, metavar="R", help="a block's highest rank in time (default: 16)")
    add("--rounds", type=int, help="the maximum number of iterations (default: 56)")


def _add_recover_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("input", metavar="INPUT", help=".npz with A (q, m, n), or .mat with A m x n x q; and Y")
    _add_solver_options(parser)
    add("--magnitudes", action="store_true", help="Y holds |A_k x_k|, with no signs or phases")
    add("--split", choices=["rows", "columns"], help="what a node holds (default: rows)")
    add("--method", choices=["auto", "altgdmin"], help="this package's, or the published one")


def _add_complete_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("input", metavar="INPUT", help=".npz or .mat with M, or from scipy.sparse.save_npz")
    add("--row", metavar="NAME", help="in a long table, the variable with each entry's row label")
    add("--column", metavar="NAME", help="the same for its column label")
    add("--value", metavar="NAME", help="the same for its value")
    _add_solver_options(parser)


def _add_solver_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", required=True, help="the .npz or .mat to write")
    add("--rank", type=_parse_rank, metavar="R", help="the rank of X (default: auto)")
    add(
        "--nodes",
        type=_parse_nodes,
        metavar="L",
        help="a count, or sizes such as 30,50 (default: 1)",
    )
    add("--aggregator", choices=list(RULES), help="by default, the method's own")
    add("--groups", type=int, help="aggregate the means of this many groups of nodes")
    add("--tol", type=float, help="the relative residual of an exact fit")
    add("--max-iter", type=int, metavar="N", help="the maximum number of rounds")
    add("--seed", type=int, help="seeds the initialisation")
    add("--threads", type=int, dest="n_threads", metavar="N", help="the maximum threads a process")
    add("--mpi", action="store_true", default=False, help="one node a rank; INPUT holds {rank}")
    add("--timeout", type=float, metavar="SECONDS", help="with --mpi, the deadline of a reply")
    add("--checkpoint", metavar="FILE", help="with --mpi, the file from which a killed job resumes")


def make_parser() -> ArgumentParser:
    """Return the parser. An option that is not given is left out, so the solver's default holds."""
    parser = _Parser(
        prog="fastlrmr",
        description="Recover a low-rank matrix from column-wise samples, despite Byzantine nodes.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('fastlrmr')}")
    commands = parser.add_subparsers(required=True, metavar="{demo,recover,complete,mri}")
    commands.add_parser("demo", help="solve an attacked problem").set_defaults(run=run_demo)
    recover = commands.add_parser(
        "recover",
        help="solve the problem in a file",
        description="Read A and Y (m, q), find X = U B with y_k = A_k x_k, and write U and B.",
        epilog="Exit status: 0 if it converged; 1 if not, with the result still written; "
        "2 if there is no result.",
        argument_default=SUPPRESS,
    )
    recover.set_defaults(run=run_recover, is_completion=False)
    _add_recover_options(recover)
    complete = commands.add_parser(
        "complete",
        help="fill in the matrix in a file",
        description="Read M, with NaN for each missing entry or sparse, and write U and B.",
        epilog=recover.epilog,
        argument_default=SUPPRESS,
    )
    complete.set_defaults(run=run_recover, is_completion=True)
    _add_complete_options(complete)
    mri = commands.add_parser(
        "mri",
        help="reconstruct the dynamic MRI scan in a file",
        description="Read undersampled k-space from one coil or several, and write the frames.",
    )
    mri.set_defaults(run=run_mri)
    _add_mri_options(mri)
    return parser
