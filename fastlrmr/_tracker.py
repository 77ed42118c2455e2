"""The public tracker of a subspace that changes over time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from ._base.labels import Labels, check_label_order
from ._base.threads import serial_blas
from ._base.types import Array, SplitName
from ._base.validation import check_count
from ._data.dataset import Dataset, load
from ._data.splits import split_named
from ._models.tracking.stream import Stream, fit_stream_batch
from ._node.new_columns import create_nodes
from ._pipeline import check_call, emit_convergence_warning, finalize_result
from ._protocol.coordinator import TooFewNodesError
from ._result import REMEDIES, Result, Status
from ._solver.context import SolveContext
from ._solver.options import Options
from ._solver.solve import report_failure
from .attacks._adversary import Adversary

_REMEDIES = REMEDIES | {Status.UNCONFIRMED: "the subspace is not yet determined; fit more batches"}


class SubspaceTracker:
    """Recover columns that arrive in batches, from a subspace that drifts, jumps or changes rank.

    A batch usually costs one round of `recover`, with a gain that is learned from the stream. No
    batch is kept. A tracker can be pickled between batches.

    Parameters
    ----------
    rank : int or "auto"
        With "auto", directions are added and dropped as the stream shows them.
    nodes, split, aggregator, adversary, n_threads
        As in `recover`, for each batch.
    seed : int
        Seeds the solves, the search for new directions and the adversary.

    Attributes
    ----------
    change_points : list of int
        The indices, from 0, of the batches at which the subspace jumped. If batches are too small
        to be solved alone, an index is added once later batches have confirmed it.
    batch_count : int
        The calls of `fit_batch` that have returned.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> tracker = lr.SubspaceTracker()
    >>> for seed in (0, 1):
    ...     p = lr.make_problem(n=30, q=120, rank=2, m=30, noise=0.01, seed=seed)
    ...     for first in (0, 40, 80):
    ...         result = tracker.fit_batch(p.A[first : first + 40], p.Y[:, first : first + 40])
    >>> tracker.change_points, result.rank, lr.subspace_distance(result.U, p.U) < 0.01
    ([3], 2, True)
    """

    def __init__(
        self,
        rank: int | Literal["auto"] = "auto",
        *,
        nodes: int | Sequence[int] = 1,
        split: SplitName = "rows",
        aggregator: str | Callable[[Array], Array] | None = None,
        adversary: Adversary | None = None,
        seed: int = 0,
        n_threads: int | None = None,
    ) -> None:
        Options(rank, aggregator=aggregator)
        split_named(split)
        check_count("seed", seed, 0)
        check_call(adversary, n_threads)
        self._rank = rank
        self._nodes = nodes
        self._split = split
        self._aggregator = aggregator
        self._adversary = adversary
        self._seed = seed
        self._n_threads = n_threads
        self._stream: Stream | None = None
        self._feature_labels: Labels = None
        self.change_points: list[int] = []
        self.batch_count = 0

    @property
    def memory_length(self) -> float:
        """The batches that U now averages over. It is long for slow drift, and NaN at first."""
        if self._stream is None:
            return np.nan
        filters = self._stream.track.filters
        return float(filters.memory_lengths[filters.best_index])

    def _load_batch(self, A: Any, Y: Any) -> Dataset:
        if self._stream is None:
            data = load(A, Y)
            if not isinstance(self._rank, str) and self._rank > data.n:
                raise ValueError(f"rank must be at most n = {data.n}; got {self._rank}")
            return data
        basis = self._stream.track.model.basis
        data = load(A, Y, is_complex=np.iscomplexobj(basis))
        if data.n != len(basis):
            raise ValueError(
                f"the earlier batches have n = {len(basis)}, but these A_k have {data.n} columns"
            )
        if np.iscomplexobj(data.y) and not np.iscomplexobj(basis):
            raise ValueError(
                "this batch is complex, but the first was real; pass the first Y as complex too"
            )
        check_label_order(
            [("the earlier batches", self._feature_labels), ("this batch", data.feature_labels)]
        )
        return data

    def fit_batch(self, A: Any, Y: Any = None) -> Result:
        """Update the subspace with a batch of columns, and return their estimate.

        Parameters
        ----------
        A, Y
            In any form that `recover` takes. Only n must be the same in every batch.

        Returns
        -------
        Result
            For these columns, in the updated subspace. Its status is `UNCONFIRMED` until the
            batches so far determine that subspace.

        Raises
        ------
        ValueError
            If the batch is malformed or not finite. Any exception leaves the tracker unchanged.

        Warns
        -----
        ConvergenceWarning
            As `recover` does.
        """
        data = self._load_batch(A, Y)
        seed = np.random.SeedSequence(self._seed, spawn_key=[self.batch_count])
        options = Options(self._rank, aggregator=self._aggregator, seed=seed)
        with serial_blas():
            blocks = split_named(self._split).share_out(data, self._nodes)
            nodes = create_nodes(data, blocks, self._split, self._n_threads)
            transport = self._adversary.corrupt(nodes, seed) if self._adversary else nodes
            contexts: list[SolveContext] = []

            def create_context() -> SolveContext:
                contexts.append(SolveContext(transport, options, None, self._n_threads))
                return contexts[-1]

            stream = self._stream
            change_point = None
            try:
                stream, result, change_point = fit_stream_batch(
                    create_context, stream, self.batch_count
                )
            except TooFewNodesError as error:
                result = report_failure(contexts[-1], error)
            result = finalize_result(result, nodes, options, nodes.layout)
        labels = data.feature_labels or self._feature_labels
        # A warning may be raised as an error, so it comes before any change.
        result = emit_convergence_warning(replace(result, feature_labels=labels), _REMEDIES)
        self._stream = stream
        self._feature_labels = labels
        self.batch_count += 1
        if change_point is not None:
            self.change_points.append(change_point)
        return result
