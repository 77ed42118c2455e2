"""The public solve."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

from ._base.types import Array, Seed, SplitName
from ._data.dataset import load
from ._data.splits import split_named
from ._pipeline import check_call, emit_convergence_warning, solve_in_process
from ._result import Result, Round
from ._solver.options import Options
from .attacks._adversary import Adversary


def recover(
    A: Any,
    Y: Any = None,
    rank: int | Literal["auto"] = "auto",
    *,
    magnitudes: bool = False,
    nodes: int | Sequence[int] = 1,
    split: SplitName = "rows",
    participation: float | Sequence[float] = 1.0,
    method: Literal["auto", "altgdmin"] = "auto",
    aggregator: str | Callable[[Array], Array] | None = None,
    groups: int | None = None,
    init: str | Array | None = None,
    adversary: Adversary | None = None,
    sample_splitting: bool | int = False,
    tol: float | None = None,
    max_iter: int = 1000,
    seed: Seed = 0,
    callback: Callable[[Round], bool | None] | None = None,
    progress: bool = False,
    n_threads: int | None = None,
) -> Result:
    """Recover a low-rank X from y_k = A_k x_k, although some of the nodes are Byzantine.

    Parameters
    ----------
    A : array of shape (q, m, n), list of q (m_k, n) matrices, `Operator`, or list of shards
        Real or complex, of any scale, and possibly memory-mapped. A list may hold arrays, sparse
        matrices or linear operators. With Y left out, A lists one (A_l, Y_l) pair for each node.
    Y : array of shape (m, q), or list of q vectors
        The measurements.
    rank : int or "auto"
        With "auto", directions are added while the residual shows one above the noise.
    magnitudes : bool
        Y holds |A_k x_k|. Each column of X is then found up to its sign or, if A is complex, its
        phase.
    nodes : int or list of int
        The number of nodes, which get consecutive rows or columns; or how many each one gets.
    split : {"rows", "columns"}
        Whether a node holds some rows of every A_k, or the whole of some columns.
    participation : float or list of float
        The probability that a node replies in a round, or that of each node; for simulation.
    method : {"auto", "altgdmin"}
        This package's method, with a preconditioned step, mini-batches and a learned prior; or
        Byzantine-resilient AltGDmin as it was published.
    aggregator : str, object of `fastlrmr.aggregators`, or callable, optional
        "filtered_mean" (the default of "auto"), "geometric_median" (that of "altgdmin"), "mean",
        "krum", "coordinate_median", "trimmed_mean", or a function from (L, d) to (d,).
    groups : int, optional
        Average within this many groups of consecutive nodes, and aggregate the groups.
    init : {"subspace_median", "power"} or array of shape (n, rank), optional
        By default, "auto" grows U from rank 0; "altgdmin" and magnitudes combine the bases of the
        nodes that agree. "power" is not safe under attack. With rank "auto", an array is only
        where the search for the rank begins.
    adversary : Adversary, optional
        Makes some nodes Byzantine, for simulation. The solver does not learn which.
    sample_splitting : bool or int
        Give the initialisation and each update of B and of U their own rows. An int is the number
        of rounds that get fresh rows, and True selects it; later rounds use those rows again.
    tol : float, optional
        The relative residual of an exact fit: 1e-10, or 2e-6 in single precision.
    max_iter : int
        The maximum number of rounds, including the trial rounds that check the fit.
    seed : int, optional
        Seeds the initialisation, the checks on the fit and the adversary.
    callback : callable, optional
        Gets each `Round`, trial rounds included, and stops the solve by returning True.
    progress : bool
        Show a progress bar; needs the extra `progress`.
    n_threads : int, optional
        The most threads to use; by default, Numba's setting. The result does not depend on it.

    Returns
    -------
    Result
        With U (n, rank), B (rank, q), X (n, q), the status and the suspects.

    Raises
    ------
    ValueError
        If the input is malformed or not finite, or too small to determine X.

    Warns
    -----
    ConvergenceWarning
        If the solve did not converge, unless the callback or the given rank stopped it; or if it
        lists undetermined rows or columns.

    References
    ----------
    Singh and Vaswani, "Byzantine-resilient federated PCA and low rank column-wise sensing",
    arXiv:2309.14512, gives the problem and "altgdmin". The default's step is of the kind in
    [ScaledGD](https://github.com/Titan-Tong/ScaledGD), and its aggregator of the kind in
    [robust-filter](https://github.com/hoonose/robust-filter).

    Examples
    --------
    >>> import fastlrmr as lr
    >>> p = lr.make_problem(n=60, q=60, rank=2, m=60, seed=0)
    >>> adversary = lr.Adversary("reverse_gradient", nodes=[1])
    >>> result = lr.recover(p.A, p.Y, rank=2, nodes=4, adversary=adversary)
    >>> result.suspects, p.error(result.X) < 1e-9
    ([1], True)
    """
    options = Options(
        rank, method, aggregator, groups, init, sample_splitting, tol, max_iter, seed, callback,
        progress, participation, magnitudes,
    )  # fmt: skip
    sharing = split_named(split)
    check_call(adversary, n_threads)
    data = load(A, Y, magnitudes=bool(magnitudes))
    result = solve_in_process(data, sharing, nodes, options, adversary, n_threads)
    return emit_convergence_warning(replace(result, feature_labels=data.feature_labels))
