"""The server's app."""

import os
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

import numpy as np
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from .._base.threads import serial_blas
from .._base.types import SplitName
from .._base.validation import check_choice, check_count
from .._cli.writing import check_output, write_result
from .._data.observations import Axes, get_table_keys
from .._data.splits import SPLITS
from .._federation.checkpoint import open_checkpoint
from .._federation.handshake import get_data_dtype
from .._federation.rows import decode_rows
from .._federation.server import TIMEOUT, check_timeout, run_remote_server
from .._federation.worker import EntryWorker, Worker
from .._pipeline import check_call, emit_convergence_warning
from .._pipeline.axes import restore_lines, restrict_options
from .._pipeline.entries import check_completion_options
from .._result import COMPLETION_REMEDIES, REMEDIES
from .._solver.options import Options
from ..attacks._adversary import Adversary
from ._connection import Connection
from ._transport import FlowerTransport
from ._wire import LOGGER, Setup


def create_server_app(
    node_count: int,
    output_path: str | os.PathLike[str],
    rank: int | Literal["auto"] = "auto",
    *,
    task: Literal["recover", "complete"] = "recover",
    split: SplitName | None = None,
    row: str | None = None,
    column: str | None = None,
    value: str | None = None,
    timeout: float = TIMEOUT,
    checkpoint: str | os.PathLike[str] | None = None,
    adversary: Adversary | None = None,
    n_threads: int | None = None,
    **options: Any,
) -> ServerApp:
    """Return the Flower app that solves with the sites' shards, and writes the result.

    The app raises a `RuntimeError` if half of the sites or more fail, and a `ValueError` if the
    checkpoint belongs to another solve.

    Parameters
    ----------
    node_count : int
        The number of sites. The solve needs a majority of them; the others may join later.
    output_path : str or path
        The .npz or .mat result file, as the command line writes it. Under a column split its B
        has no columns, and each site writes a file of its own.
    rank : int or "auto"
        The rank of X.
    task : {"recover", "complete"}
        Whether the sites hold (A, Y), or columns of a matrix with missing entries.
    split : {"rows", "columns"}, optional
        What a site holds. By default, rows for "recover"; "complete" needs columns.
    row, column, value : str, optional
        For the completion of a long table, as in `fastlrmr.complete`.
    timeout : float
        How many seconds after a majority of the replies another may come.
    checkpoint : str or path, optional
        The file from which a restarted run resumes; by default, `output_path` plus ".checkpoint".
        It is deleted when the solve ends.
    adversary, n_threads, **options
        The other options of `fastlrmr.recover` or `fastlrmr.complete`, except `nodes`.

    Returns
    -------
    flwr.serverapp.ServerApp

    Examples
    --------
    >>> import fastlrmr as lr
    >>> app = lr.flower.create_server_app(node_count=5, output_path="result.npz")
    """
    solver_options, keys = Options(rank, **options), get_table_keys(row, column, value)
    check_count("node_count", node_count, 1)
    check_choice("task", task, ("recover", "complete"))
    check_timeout(timeout)
    check_call(adversary, n_threads)
    is_completion = task == "complete"
    split = split or ("columns" if is_completion else "rows")
    check_choice(f"split, for task={task!r},", split, ["columns"] if is_completion else SPLITS)
    if is_completion:
        check_completion_options(solver_options)
    if keys and not (is_completion and all(isinstance(key, str) for key in keys)):
        raise ValueError(f"row, column and value must be strings, with task='complete'; got {keys}")
    seed = solver_options.seed if isinstance(solver_options.seed, Integral) else 0
    setup = Setup(task, split, bool(solver_options.magnitudes), solver_options.tol, int(seed), keys)
    checkpoint_path = Path(checkpoint or f"{output_path}.checkpoint")
    if checkpoint_path.resolve() == Path(output_path).resolve():
        raise ValueError(f"checkpoint and output_path must differ; both are {output_path}")
    app = ServerApp()

    @app.main()
    def run_solve(grid: Grid, context: Context) -> None:
        check_output(Path(output_path))
        with open_checkpoint(checkpoint_path) as saved, serial_blas():
            transport = FlowerTransport(Connection(grid, node_count, timeout), node_count, setup)
            transport.perform_handshake(saved)
            rows, own_options = decode_rows(transport.rows), solver_options
            if rows:
                axes = rows.replace_in(Axes(np.empty(0), np.empty(0, int), (0, 0), keys))
                own_options = restrict_options(solver_options, axes)
            create_model = (EntryWorker if is_completion else Worker).create_model
            result = run_remote_server(
                transport, saved, own_options, adversary, n_threads, create_model
            )
            dtype = get_data_dtype(transport.layout)
            written = replace(result, U=result.U.astype(dtype), B=result.B.astype(dtype))
            written = restore_lines(result, axes) if rows else written
            write_result(Path(output_path), written)
            if not transport.layout.has_shared_columns:
                transport.send_result(result)
            saved.delete_file()
        LOGGER.info("%r; wrote %s", written, output_path)
        emit_convergence_warning(written, COMPLETION_REMEDIES if is_completion else REMEDIES)

    return app
