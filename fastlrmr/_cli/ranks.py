"""`recover` and `complete` with `--mpi`: each rank opens only its own file."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from .. import mpi
from .._result import Result
from ..mpi._collective import get_world_communicator, raise_on_all_ranks
from .reading import read_matrix, read_problem
from .writing import check_factor_sizes, check_output, protect_input, write_result

_RANK_PLACEHOLDER = "{rank}"


def _resolve_path(pattern: str, rank: int) -> Path:
    return Path(pattern.replace(_RANK_PLACEHOLDER, str(rank)))


def _check_arguments(arguments: Namespace, options: dict[str, Any], ranks: int) -> None:
    next_shard = _resolve_path(arguments.input, ranks)
    if "nodes" not in options and _RANK_PLACEHOLDER in arguments.input and next_shard.exists():
        raise ValueError(
            f"the job has {ranks} rank(s), so {next_shard} would be ignored; start one rank for "
            f"each file, with the mpiexec of the MPI library that mpi4py uses, or pass "
            f"--nodes {ranks} to read only the first {ranks}"
        )
    if options.pop("nodes", ranks) != ranks:
        raise ValueError(f"with --mpi each of the {ranks} rank(s) is a node; leave --nodes out")
    if ranks > 1 and _RANK_PLACEHOLDER not in arguments.input:
        raise ValueError("with --mpi, INPUT names each rank's own file, as in 'shard{rank}.npz'")
    by_columns = arguments.is_completion or options.get("split") == "columns"
    if ranks > 1 and by_columns and _RANK_PLACEHOLDER not in arguments.output:
        raise ValueError("each rank writes the B of its own columns, so OUTPUT must hold {rank}")


def recover_on_ranks(arguments: Namespace, options: dict[str, Any]) -> Result:
    """Solve as one rank. Rank 0 writes the result, or every rank if OUTPUT is a pattern."""
    comm = get_world_communicator()
    arguments.is_reporting_rank = comm.rank == 0
    source, output = (
        _resolve_path(arguments.input, comm.rank),
        _resolve_path(arguments.output, comm.rank),
    )
    writes = comm.rank == 0 or _RANK_PLACEHOLDER in arguments.output
    with raise_on_all_ranks(comm):
        _check_arguments(arguments, options, comm.size)
        for rank in range(comm.size):
            protect_input(_resolve_path(arguments.output, rank), source)
        if writes:
            check_output(output, source)
    with raise_on_all_ranks(comm):
        shard = read_matrix(source, options) if arguments.is_completion else read_problem(source)
        if writes:
            check_factor_sizes(output, shard, options.get("rank", "auto"))
    with raise_on_all_ranks(comm):
        solve: Any = mpi.complete if arguments.is_completion else mpi.recover
        result = solve(*shard, **options)
        if writes:
            write_result(output, result)
    return result
