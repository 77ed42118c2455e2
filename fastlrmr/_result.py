"""What a solve returns."""

import reprlib
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from ._base.arrays import to_array
from ._base.labels import Labels
from ._base.types import Array
from ._data.entry_units import EntryUnits
from ._data.line_labels import find_labels, to_labels
from ._data.observations import load_new_entries
from ._node.new_columns import fit_columns
from ._node.new_entries import fit_entry_columns


class ConvergenceWarning(UserWarning):
    """A solve ended without converging. The message says why, and what may help.

    Examples
    --------
    >>> import warnings, fastlrmr as lr
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", lr.ConvergenceWarning)
    ...     p = lr.make_problem(n=30, q=30, rank=2, m=20)
    ...     lr.recover(p.A, p.Y, 2, max_iter=1).converged
    False
    """


class Status(Enum):
    """Why a solve ended. `EXACT` and `NOISE_FLOOR` count as converged.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> lr.Status.EXACT.converged, lr.Status.MAX_ITER.converged
    (True, False)
    """

    EXACT = "exact"
    """The residual met `tol` at enough nodes to determine X, whichever minority is Byzantine."""
    NOISE_FLOOR = "noise_floor"
    """What is left of the residual is noise."""
    MAX_ITER = "max_iter"
    """The descent, or the checks on its fit, did not end within `max_iter` rounds."""
    STALLED = "stalled"
    """The residual rose, or stopped falling while the step in U was still large."""
    UNCONFIRMED = "unconfirmed"
    """The fit is exact or at a floor, but the measurements do not rule out another X."""
    TOO_FEW_NODES = "too_few_nodes"
    """Half of the nodes or more sent invalid replies, or none replied."""
    STOPPED = "stopped"
    """The callback asked to stop."""
    RANK_TOO_LOW = "rank_too_low"
    """This is the best fit found at the rank that was given, but X has more directions."""

    @property
    def converged(self) -> bool:
        """Whether the estimate is as good as the data allows."""
        return self in (Status.EXACT, Status.NOISE_FLOOR)


REMEDIES = {
    Status.MAX_ITER: "the round limit came first; raise max_iter",
    Status.STALLED: (
        "progress ended while the nodes still saw an error; there may be too few measurements, "
        "too many attackers, or an aggregator that they can steer"
    ),
    Status.UNCONFIRMED: (
        "there are too few measurements to rule out another X; add some, check that they do not "
        "repeat, or lower the rank or the number of nodes"
    ),
    Status.TOO_FEW_NODES: "half of the nodes or more sent unusable replies; see result.suspects",
}
COMPLETION_REMEDIES = REMEDIES | {
    Status.STALLED: (
        "progress ended while the nodes still saw an error; there may be too few entries or too "
        "many attackers, or another seed may help"
    ),
    Status.UNCONFIRMED: (
        "there are too few entries to rule out another X; observe more, drop the rows and columns "
        "that have the fewest, or pass a lower rank"
    ),
}


@dataclass(frozen=True, eq=False)
class Round:
    """The record of one round.

    Attributes
    ----------
    index : int
        Counts from 1.
    residual : float
        The nodes' median relative residual, before this round's step.
    passes, seconds : float
        The passes over A and the time so far, including the initialisation.
    rank : int
        The rank in use.
    weights : ndarray of shape (L,)
        Each node's weight in the step. It is 0 for a reply that was dropped, and NaN where the
        aggregator is no weighted mean.
    dropped : tuple of int
        The nodes with a reply that was not finite, of the wrong shape or out of range.
    U : ndarray of shape (n, rank), or None
        The basis that was evaluated. The callback gets it; the history does not keep it.
    bytes_sent : int
        The bytes of all arrays in the requests and the replies so far.
    is_trial : bool
        Whether the round belongs to a check on the fit: a descent from another state, or the
        identifiability test, whose rounds repeat the fit's residual and weights.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> p = lr.make_problem(n=30, q=30, rank=2, m=40)
    >>> lr.recover(p.A, p.Y, 2, nodes=3).history[0].weights.shape
    (3,)
    """

    index: int
    residual: float
    passes: float
    seconds: float
    rank: int
    weights: Array
    dropped: tuple[int, ...]
    U: Array | None = None
    bytes_sent: int = 0
    is_trial: bool = False

    def __setstate__(self, state: dict[str, Any] | list[Any]) -> None:
        names = self.__dataclass_fields__  # 0.1.0 pickled a list, which ends at U
        self.__dict__.update(state if isinstance(state, dict) else zip(names, state, strict=False))


@dataclass(frozen=True, eq=False)
class Prior:
    """The Gaussian prior on each column's coefficients b, which the default method learns.

    Attributes
    ----------
    mean : ndarray of shape (rank,)
        The mean of b, so that U @ mean is the estimate of a column with no measurements.
    factor : ndarray of shape (rank, rank)
        Upper triangular. The covariance of b is this times its conjugate transpose.
    noise : float
        The standard deviation of a measurement's noise, outliers apart, in the units of Y.
    units : object or None
        The scales of the rows or the columns that `complete` found, for `estimate_columns`. If it
        found any, the other attributes describe a row or a column of typical scale.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> p = lr.make_problem(n=30, q=200, rank=2, m=20, noise=0.1)
    >>> print(round(lr.recover(p.A, p.Y).prior.noise / p.Y.std(), 2))
    0.1
    """

    mean: Array
    factor: Array
    noise: float
    units: EntryUnits | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The estimate X = U B, and how it was reached.

    Attributes
    ----------
    U : ndarray of shape (n, rank)
        An orthonormal basis.
    B : ndarray of shape (rank, q)
        Each column's coefficients.
    status : Status
        Why the solve ended.
    residual : float
        The median over the nodes of ||y - A x|| / ||y||.
    history : tuple of Round
        A record of each round, including the trial rounds, which have `is_trial` set.
    passes : float
        The work on A, including the initialisation and the checks on the fit. A pass is one
        product with all of A plus one with its adjoint.
    suspects : list of int
        The nodes flagged as faulty, sorted.
    undetermined_columns : list of int
        The columns of X that their measurements do not determine, as when an A_k is zero.
        The default method estimates them through the prior.
    undetermined_rows : list of int
        The same for rows, as when features are collinear. Along a direction that nothing measures,
        X is the smallest solution.
    prior : Prior or None
        What was learned of the columns and the noise; None for the published method.
    bytes_sent : int
        The bytes of all arrays in the requests and the replies, each request once for each node.
    magnitudes : bool
        Whether Y held magnitudes, so that each column of X is known up to its sign or phase.
    status_reason : str
        One sentence that names the test which decided `status`, with its values.
    feature_labels : list or None
        The column labels of the A_k, if they had any. `estimate_columns` checks their order.
    row_labels, column_labels : ndarray or None
        For a long table, the sorted labels of X's rows and columns. The undetermined lists hold
        indices into these.
    table_keys : tuple
        For a long table, the names of its row, column and value.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> p = lr.make_problem(n=30, q=40, rank=2, m=20)
    >>> result = lr.recover(p.A, p.Y)
    >>> result.converged, result.rank, result.X.shape
    (True, 2, (30, 40))
    """

    U: Array
    B: Array
    status: Status
    residual: float
    history: tuple[Round, ...]
    passes: float
    suspects: list[int]
    undetermined_columns: list[int]
    undetermined_rows: list[int] = field(default_factory=list)
    prior: Prior | None = None
    bytes_sent: int = 0
    magnitudes: bool = False
    status_reason: str = ""
    feature_labels: Labels = field(default=None, metadata={"is_local": True})
    row_labels: Array | None = None
    column_labels: Array | None = None
    table_keys: tuple[str, ...] = ()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({"undetermined_rows": [], **state})  # 0.1.0 pickled none

    @property
    def X(self) -> Array:
        """The (n, q) estimate, formed on each use."""
        return self.U @ self.B

    @property
    def rank(self) -> int:
        """The rank that was given or found."""
        return self.U.shape[1]

    @property
    def n_iter(self) -> int:
        """The number of rounds, including the trial rounds."""
        return len(self.history)

    @property
    def converged(self) -> bool:
        """Whether the status is an exact fit or a noise floor."""
        return self.status.converged

    def predict(self, rows: Any, columns: Any) -> Array:
        """Return the entries X[rows, columns], without forming X.

        Parameters
        ----------
        rows, columns : scalar or array
            Positions or, after a fit to a long table, labels. They are broadcast against each
            other. A label that the table did not have gets the mean row or column.

        Returns
        -------
        ndarray of the broadcast shape

        Examples
        --------
        >>> import numpy as np, fastlrmr as lr
        >>> p = lr.make_problem(n=30, q=40, rank=2, m=20)
        >>> np.allclose(lr.recover(p.A, p.Y).predict([0, 5], [7, 7]), p.X[[0, 5], 7])
        True
        """
        U, B = self.U, self.B
        if self.table_keys:
            rows = self._find_labels(0, rows, self.row_labels)
            columns = self._find_labels(1, columns, self.column_labels)
            U = np.vstack([U, U.mean(axis=0)])  # the index UNSEEN selects these last lines
            B = np.column_stack([B, self.prior.mean if self.prior else B.mean(axis=1)])
        else:
            rows = _positions("rows", rows, len(U))
            columns = _positions("columns", columns, B.shape[1])
        terms = (u[rows] * b[columns] for u, b in zip(U.T, B, strict=True))
        return sum(terms, np.zeros((), self.U.dtype))

    def _find_labels(self, axis: int, values: Any, sorted_labels: Any) -> Array:
        name = f"{('rows', 'columns')[axis]} ({self.table_keys[axis]!r})"
        return find_labels(name, to_labels(name, values), sorted_labels)

    def estimate_columns(self, A: Any, Y: Any = None) -> Array:
        """Estimate new columns of X in the learned subspace, from as few as one sample each.

        Each is the posterior mean under the learned prior. The published method learns none, so
        its result fits by least squares, and needs `rank` samples. If the solve was on magnitudes,
        so is this, and a column that is not solved raises a `ValueError`.

        Parameters
        ----------
        A : array of shape (c, m, n), or any other form that `recover` takes
            Without Y, the observed entries of the new columns, in the form that `complete` was
            given: an (n, c) matrix, or a long table. Its entries in unseen rows are ignored.
        Y : array of shape (m, c), or a list of the y_k

        Returns
        -------
        ndarray of shape (n, c)
            For a long table, the columns are in the sorted order of their labels.

        Examples
        --------
        >>> import numpy as np, fastlrmr as lr
        >>> p = lr.make_problem(n=30, q=41, rank=2, m=20)
        >>> result = lr.recover(p.A[:40], p.Y[:, :40], rank=2)
        >>> np.allclose(result.estimate_columns(p.A[40:, :3], p.Y[:3, 40:]), p.X[:, 40:])
        True
        """
        if Y is not None:
            return self.U @ fit_columns(
                self.U, self.prior, A, Y, self.magnitudes, self.feature_labels
            )
        if self.prior is None or self.magnitudes or self.U.dtype.kind == "c":
            raise ValueError("Y is required, unless this is the result of a completion")
        entries = load_new_entries(A, len(self.U), self.row_labels, self.table_keys)
        fit = fit_entry_columns(self.U, self.prior, entries, self.undetermined_rows)
        return fit.basis @ fit.B

    def __repr__(self) -> str:
        lists = {name: getattr(self, f"undetermined_{name}") for name in ("columns", "rows")}
        listed = [f", undetermined_{name}={reprlib.repr(v)}" for name, v in lists.items() if v]
        return (
            f"Result(status={self.status.name}, shape=({len(self.U)}, {self.B.shape[1]}), "
            f"rank={self.rank}, residual={self.residual:.2e}, n_iter={self.n_iter}, "
            f"passes={self.passes:.1f}, suspects={self.suspects}{''.join(listed)})"
        )


def _positions(name: str, given: Any, size: int) -> Array:
    """Refuse negative positions too, since pandas codes an unknown label as -1."""
    positions = to_array(name, given)
    if positions.size and positions.dtype.kind not in "iu":
        raise ValueError(f"{name} must be integer positions; got dtype {positions.dtype}")
    if (outside := positions[(positions < 0) | (positions >= size)]).size:
        raise ValueError(f"{name} must be from 0 to {size - 1}; got {outside[0]}")
    return positions.astype(np.intp, copy=False)


def widened(result: Result, extra: Array) -> Result:
    """Return the same X with more columns in U, which the prior all but rules out."""
    added, prior = extra.shape[1], result.prior
    if not added:
        return result
    if prior:
        faint = np.eye(added) * abs(prior.factor.diagonal()).min() * np.finfo(np.float32).eps
        prior = replace(
            prior, mean=np.pad(prior.mean, (0, added)), factor=block_diag(prior.factor, faint)
        )
    B = np.pad(result.B, [(0, added), (0, 0)])
    return replace(result, U=np.hstack([result.U, extra]), B=B, prior=prior)
