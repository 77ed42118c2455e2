"""The public completion across ranks."""

import os
from typing import Any, Literal

import numpy as np
from mpi4py import MPI

from .._base.types import Array
from .._data.entries import Entries
from .._data.observations import Axes, Observations, get_table_keys, load_observations
from .._federation.handshake import MAX_SIZE_RATIO
from .._federation.rows import (
    Rows,
    adopt_rows,
    compute_max_length,
    decode_rows,
    encode_own_rows,
    merge_rows,
)
from .._federation.server import TIMEOUT
from .._federation.worker import EntryWorker, LoadedEntries
from .._pipeline import emit_convergence_warning
from .._pipeline.axes import restore_lines, restrict_options
from .._result import COMPLETION_REMEDIES, Result
from .._solver.options import Options
from ..attacks._adversary import Adversary
from ._collective import get_world_communicator
from ._recover import solve_on_ranks
from ._wire import duplicate_communicator, gather_from_all, reduce_on_server


def _gather_rows(comm: MPI.Intracomm, own_rows: Array) -> Rows | None:
    """Return the agreed rows. A rank whose input failed to load passes no numbers."""
    lengths = gather_from_all(comm, np.array([len(own_rows)], float)).ravel()
    return decode_rows(reduce_on_server(comm, own_rows, compute_max_length(lengths), merge_rows))


def _adopt_all_entries(observations: Observations, rows: Rows) -> Entries:
    entries = adopt_rows(observations, rows)
    if len(entries.columns.values) < len(observations.entries.columns.values):
        raise ValueError(
            f"this rank has entries in {observations.entries.n} rows, which is over "
            f"{MAX_SIZE_RATIO} times as many as the median rank; spread the columns more evenly"
        )
    return entries


def _load_shard(
    comm: MPI.Intracomm, M_local: Any, keys: tuple[Any, ...]
) -> tuple[Entries | Exception, Axes]:
    """Return this rank's entries in the agreed rows. An error is returned, not raised."""
    outcome: Entries | Exception
    table_keys: tuple[Any, ...] = ()
    try:
        table_keys = get_table_keys(*keys)
        observations = load_observations(M_local, table_keys)
        own_rows = encode_own_rows(observations.axes)
    except Exception as error:
        outcome = error
        rows = _gather_rows(comm, np.empty(0))
        q = 0 if table_keys else (*getattr(M_local, "shape", ()), 0, 0)[1]
        axes = Axes(np.empty(0, int), np.arange(q), (0, q), table_keys)
    else:
        axes = observations.axes
        rows = _gather_rows(comm, own_rows)
        try:
            outcome = _adopt_all_entries(observations, rows or Rows(None, axes.row_labels))
        except ValueError as error:
            outcome = error
    return outcome, rows.replace_in(axes) if rows else axes


def complete(
    M_local: Any,
    rank: int | Literal["auto"] = "auto",
    *,
    row: Any = None,
    column: Any = None,
    value: Any = None,
    comm: MPI.Intracomm | None = None,
    timeout: float = TIMEOUT,
    checkpoint: str | os.PathLike[str] | None = None,
    adversary: Adversary | None = None,
    n_threads: int | None = None,
    **options: Any,
) -> Result:
    """Fill in a matrix whose columns stay on their MPI ranks. Every rank must call this.

    Parameters
    ----------
    M_local : matrix of shape (n, q_l)
        This rank's columns, in any form that `fastlrmr.complete` takes.
    row, column, value
        As in `fastlrmr.complete`. X has the row labels of all ranks, and this rank's columns.
    rank, comm, timeout, checkpoint, adversary, n_threads
        As in `fastlrmr.mpi.recover`, which also describes the errors and the warnings.
    **options
        The other options of `fastlrmr.complete`, except `nodes`.

    Returns
    -------
    Result
        U is the same on every rank, and B is (rank, q_l), for this rank's columns.

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr, fastlrmr.mpi
    >>> from mpi4py import MPI
    >>> rng, world = np.random.default_rng(0), MPI.COMM_WORLD
    >>> X = rng.normal(size=(80, 2)) @ rng.normal(size=(2, 200))
    >>> M = np.where(rng.random(X.shape) < 0.4, X, np.nan)
    >>> mine = slice(world.rank, None, world.size)
    >>> np.allclose(lr.mpi.complete(M[:, mine]).X, X[:, mine])
    True
    """
    comm = get_world_communicator() if comm is None else comm
    with duplicate_communicator(comm) as duplicate:
        entries, axes = _load_shard(duplicate, M_local, (row, column, value))

    def create_options() -> Options:
        return restrict_options(Options(rank, **options), axes)

    shard = LoadedEntries(None if axes.table_keys else M_local, entries, len(axes.column_labels))
    result, has_failed = solve_on_ranks(
        EntryWorker, shard, create_options, comm, "columns", timeout, checkpoint, adversary,
        n_threads,
    )  # fmt: skip
    result = restore_lines(result, axes)
    return result if has_failed else emit_convergence_warning(result, COMPLETION_REMEDIES)
