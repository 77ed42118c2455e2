"""The public solve across ranks."""

import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from mpi4py import MPI

from .._base.threads import serial_blas
from .._base.types import SplitName
from .._base.validation import check_choice, check_count
from .._data.alignment import get_feature_labels
from .._data.splits import SPLITS
from .._federation.checkpoint import open_checkpoint
from .._federation.server import TIMEOUT, check_timeout, run_remote_server
from .._federation.worker import Worker
from .._pipeline import emit_convergence_warning
from .._protocol.coordinator import TooFewNodesError
from .._protocol.serialization import (
    decode_error_text,
    decode_record,
    describe_error,
    encode_error_text,
    encode_record,
)
from .._result import Result
from .._solver.options import Options
from ..attacks._adversary import Adversary
from ._collective import get_world_communicator
from ._cores import count_threads
from ._labels import check_labels_across_ranks
from ._server import MpiServer
from ._wire import SERVER_RANK, Message, Tag, duplicate_communicator
from ._worker import MpiWorker


def recover(
    A_local: Any,
    Y_local: Any,
    rank: int | Literal["auto"] = "auto",
    *,
    comm: MPI.Intracomm | None = None,
    split: SplitName = "rows",
    timeout: float = TIMEOUT,
    checkpoint: str | os.PathLike[str] | None = None,
    adversary: Adversary | None = None,
    n_threads: int | None = None,
    **options: Any,
) -> Result:
    """Recover X from shards that stay on their MPI ranks. Every rank must call this.

    Each rank is one node, and rank 0 is also the server. A rank that has NaN in its data or
    raises an exception counts as Byzantine, one that is late is absent, and the others finish.

    Parameters
    ----------
    A_local : array of shape (q, m_l, n), or (q_l, m, n) under a column split
        This rank's shard, or any other form of A that `fastlrmr.recover` takes.
    Y_local : array of shape (m_l, q), or (m, q_l) under a column split
        Its measurements.
    rank : int or "auto"
        The rank of X.
    comm : mpi4py.MPI.Intracomm, optional
        By default, `COMM_WORLD`. The solve uses a duplicate of it.
    split : {"rows", "columns"}
        Whether a rank holds some rows of every A_k, or the whole of some columns.
    timeout : float
        How many seconds after rank 0's own reply another may come.
    checkpoint : str or path, optional
        A file in which rank 0 records each exchange, so that the same call resumes a job that was
        killed. It is deleted when the solve ends.
    adversary : Adversary, optional
        Makes some ranks Byzantine, for simulation. Only rank 0's is used.
    n_threads : int, optional
        This rank's threads; by default, an equal share of the cores of its host.
    **options
        The other options of `fastlrmr.recover`, except `nodes`. They must be the same on every
        rank, but for `callback` and `progress`, which act on rank 0 alone.

    Returns
    -------
    Result
        The same on every rank, with U (n, rank) and B (rank, q). Under a column split, B is
        (rank, q_l), for this rank's columns; it is NaN on a rank that failed.

    Raises
    ------
    ValueError
        On every rank, if any rank's input is malformed, or if shapes, options or the order of
        labels disagree.
    RuntimeError
        On every rank, if half of the ranks or more fail, or if the server does; or if the launcher
        belongs to another MPI library than mpi4py's.

    Warns
    -----
    RuntimeWarning
        On a rank that failed or was left out, with the reason.
    ConvergenceWarning
        If the solve did not converge.

    Examples
    --------
    Run with ``mpiexec -n 4 python script.py``, or alone as one rank:

    >>> import fastlrmr as lr, fastlrmr.mpi
    >>> from mpi4py import MPI
    >>> p = lr.make_problem(n=60, q=60, rank=2, m=60, seed=0)
    >>> mine = slice(MPI.COMM_WORLD.rank, None, MPI.COMM_WORLD.size)
    >>> result = lr.mpi.recover(p.A[:, mine], p.Y[mine], rank=2)
    >>> p.error(result.X) < 1e-9
    True
    """
    result, has_failed = solve_on_ranks(
        Worker, (A_local, Y_local), lambda: Options(rank, **options), comm, split, timeout,
        checkpoint, adversary, n_threads,
    )  # fmt: skip
    result = replace(result, feature_labels=get_feature_labels(A_local))
    return result if has_failed else emit_convergence_warning(result)


def solve_on_ranks(
    worker_type: type[Worker],
    shard: tuple[Any, ...],
    create_options: Callable[[], Options],
    comm: MPI.Intracomm | None,
    split: SplitName,
    timeout: float,
    checkpoint_path: str | os.PathLike[str] | None,
    adversary: Adversary | None,
    n_threads: int | None,
) -> tuple[Result, bool]:
    """Run this rank's part of a solve. Return the result, and whether its node failed."""
    comm = get_world_communicator() if comm is None else comm
    with duplicate_communicator(comm) as comm, serial_blas():
        worker = MpiWorker(comm.rank)
        thread_count = count_threads(comm)
        labels_by_axis = {}
        with suppress(ValueError):  # load_shard reports a malformed shard, after the broadcast
            labels_by_axis = worker_type.get_shared_labels(shard, split)
        try:
            check_labels_across_ranks(comm, labels_by_axis)
            options = create_options()
            _check_arguments(split, timeout, n_threads)
        except (TypeError, ValueError) as error:
            worker.reject_input(error)
            options, timeout = Options(), TIMEOUT
        else:
            thread_count = n_threads or thread_count
            is_stateless = checkpoint_path is not None
            worker.load_shard(
                lambda: worker_type(shard, split, options, thread_count, is_stateless=is_stateless)
            )

        def solve_as_server(server: MpiServer) -> Result:
            with open_checkpoint(checkpoint_path) as checkpoint:
                server.perform_handshake(split, bool(options.magnitudes), checkpoint)
                result = run_remote_server(
                    server, checkpoint, options, adversary, thread_count, worker_type.create_model
                )
                checkpoint.delete_file()
            return result

        if comm.rank == SERVER_RANK:
            result = _broadcast_outcome(MpiServer(comm, worker, timeout), solve_as_server)
        else:
            result = _decode_outcome(worker.serve_requests(comm), worker.error)
        result = worker.finalize_result(result, worker_type.count_columns(shard))
    if warning := _describe_exclusion(worker):
        warnings.warn(warning, RuntimeWarning, stacklevel=3)
    return result, worker.error is not None


def _check_arguments(split: SplitName, timeout: float, n_threads: int | None) -> None:
    check_choice("split", split, SPLITS)
    check_timeout(timeout)
    if n_threads is not None:
        check_count("n_threads", n_threads, 1)


def _broadcast_outcome(server: MpiServer, solve: Callable[[MpiServer], Result]) -> Result:
    """Solve, and send the result or the error to every rank."""
    cause: BaseException | None = None
    try:
        outcome = Message(Tag.RESULT, encode_record(solve(server)))
    except BaseException as error:
        tag = Tag.BAD_INPUT if isinstance(error, ValueError) else Tag.FAILURE
        cause, outcome = error, Message(tag, encode_error_text(_describe_server_error(error)))
    server.close(outcome)
    if cause and not isinstance(cause, Exception):  # Ctrl-C or exit
        raise cause
    return _decode_outcome(outcome, cause)


def _describe_server_error(error: BaseException) -> str:
    if isinstance(error, ValueError | TooFewNodesError):
        return str(error)
    return f"the server failed with {describe_error(error)}"


def _decode_outcome(outcome: Message, cause: BaseException | None) -> Result:
    """Return the result, or raise the error, that is the same on every rank."""
    if outcome.tag == Tag.RESULT:
        return decode_record(outcome.numbers, Result)
    error_type = ValueError if outcome.tag == Tag.BAD_INPUT else RuntimeError
    raise error_type(decode_error_text(outcome.numbers)) from cause


def _describe_exclusion(worker: MpiWorker) -> str | None:
    """Return why this rank did not take part to the end, which the result does not record."""
    if worker.error:
        return f"rank {worker.rank} counted as Byzantine: {describe_error(worker.error)}"
    if not worker.is_accepted:
        return f"rank {worker.rank} was left out: its first message was late or invalid"
    return None
