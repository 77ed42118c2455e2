"""The public completion."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, Literal

import numpy as np

from ._base.threads import serial_blas
from ._base.types import Array, Seed
from ._data.entries import check_completion_size
from ._data.observations import get_table_keys, load_observations
from ._models.completion.model import CompletionModel
from ._node.entries import EntryNodes
from ._pipeline import check_call, emit_convergence_warning, run_server
from ._pipeline.axes import restore_lines, restrict_node_sizes, restrict_options
from ._pipeline.entries import add_own_entries, check_completion_options
from ._result import COMPLETION_REMEDIES, Result, Round
from ._solver.options import Options
from .attacks._adversary import Adversary


def complete(
    M: Any,
    rank: int | Literal["auto"] = "auto",
    *,
    row: Any = None,
    column: Any = None,
    value: Any = None,
    nodes: int | Sequence[int] = 1,
    participation: float | Sequence[float] = 1.0,
    aggregator: str | Callable[[Array], Array] | None = None,
    groups: int | None = None,
    init: Array | None = None,
    adversary: Adversary | None = None,
    tol: float | None = None,
    max_iter: int = 1000,
    seed: Seed = 0,
    callback: Callable[[Round], bool | None] | None = None,
    progress: bool = False,
    n_threads: int | None = None,
) -> Result:
    """Fill in a low-rank matrix from some of its entries, although some nodes are Byzantine.

    Parameters
    ----------
    M : array, DataFrame, masked array or SciPy sparse matrix, of shape (n, q)
        Real. An entry is missing if it is NaN, None or masked or, in a sparse matrix, not stored.
        A stored zero is an observation. With `row`, `column` and `value`, M is a long table with
        one entry in each record: a DataFrame, a dict of columns or a structured array.
    rank : int or "auto"
        With "auto", directions are kept while they explain more than noise.
    row, column, value : optional
        The names of a long table's columns. X has a row and a column for each distinct label, in
        sorted order, and `Result.predict` takes labels.
    nodes : int or list of int
        A number of near-equal shards of consecutive columns with entries, or the size of each.
    aggregator : str or callable, optional
        A rule that weighs whole nodes: "filtered_mean" (the default), "geometric_median", "krum"
        or "mean". Each node's equations for each row are weighed as well.
    init : array of shape (n, rank), optional
        A basis to start from, in place of a random one.
    participation, groups, adversary, tol, max_iter, seed, callback, progress, n_threads
        As in `recover`.

    Returns
    -------
    Result
        In double precision. `Result.predict` gives entries without forming X. Rows and columns
        with too few entries are estimated through the learned priors, and listed.

    Raises
    ------
    ValueError
        If M is malformed or complex, has an infinite entry, or gives an entry more than once; or
        if its shape or the rank exceeds the size limits.

    Warns
    -----
    ConvergenceWarning
        If the solve did not converge, or some rows or columns are not determined.

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(80, 2)) @ rng.normal(size=(2, 90))
    >>> result = lr.complete(np.where(rng.random(X.shape) < 0.4, X, np.nan))
    >>> result.rank, np.allclose(result.X, X)
    (2, True)
    >>> rows, columns = np.nonzero(rng.random(X.shape) < 0.4)
    >>> table = {"item": 10 * rows, "user": columns.astype(str), "rating": X[rows, columns]}
    >>> result = lr.complete(table, row="item", column="user", value="rating")
    >>> np.allclose(result.predict([30, 50], "7"), X[[3, 5], 7])
    True
    """
    options = Options(
        rank=rank,
        aggregator=aggregator,
        groups=groups,
        init=init,
        tol=tol,
        max_iter=max_iter,
        seed=seed,
        callback=callback,
        progress=progress,
        participation=participation,
    )
    check_completion_options(options)
    check_call(adversary, n_threads)
    entries, axes = load_observations(M, get_table_keys(row, column, value))
    options = restrict_options(options, axes)
    node_count = int(nodes) if isinstance(nodes, Integral) else np.size(nodes)
    check_completion_size(entries, options.initial_rank or 1, node_count)
    with serial_blas():
        entry_nodes = EntryNodes(entries, restrict_node_sizes(nodes, axes), n_threads)
        result = run_server(entry_nodes, options, adversary, n_threads, CompletionModel)
        result = restore_lines(add_own_entries(result, entry_nodes), axes)
    return emit_convergence_warning(result, COMPLETION_REMEDIES)
