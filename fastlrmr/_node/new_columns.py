"""Fit columns in a subspace that is already known."""

from typing import Any

import numpy as np

from .._base.labels import Labels, check_label_order
from .._base.threads import serial_blas
from .._base.types import Array, SplitName
from .._data.blocks import Blocks
from .._data.dataset import Dataset, load
from .._data.splits import SPLITS
from .._protocol.messages import ColumnModel, FinalRequest
from .._protocol.transform import Units
from .._protocol.transport import Envelope
from .final import OwnColumns
from .magnitudes import MagnitudeNodes
from .sensing import SensingNodes
from .steps import create_plain_model


def create_nodes(
    data: Dataset, blocks: Blocks, split: SplitName, n_threads: int | None
) -> SensingNodes:
    return (MagnitudeNodes if data.magnitudes else SensingNodes)(data, blocks, split, n_threads)


def fit_in_subspace(nodes: SensingNodes, U: Array, prior: Any) -> OwnColumns:
    """Return the nodes' fit of their columns in a result's U, under its `Prior` if it has one."""
    U, gain = U.astype(nodes.layout.dtype), nodes.calibrate(Units()).calibration.gains[0]
    model, scale = create_plain_model(U), float(nodes.shard.median_y[0] * gain) or 1.0
    if prior:
        scale = float(max(abs(prior.factor).max(), abs(prior.mean).max()))
        mean, factor = (
            np.ascontiguousarray(part / scale, U.dtype) for part in (prior.mean, prior.factor)
        )
        noise = max(prior.noise * gain / scale, nodes.shard.epsilon)
        model = ColumnModel(
            U,
            model.probes,
            mean,
            factor,
            noise,
            nodes.shard.config.outlier_sigmas * noise,
            widens_prior=False,
        )
    nodes.exchange(Envelope(FinalRequest(model), Units(scale)))
    assert nodes.own_columns is not None
    return nodes.own_columns


def fit_columns(
    U: Array, prior: Any, A: Any, Y: Any, magnitudes: bool = False, feature_labels: Labels = None
) -> Array:
    """Return the (r, c) coefficients of each y_k on A_k U."""
    (n, rank), data = U.shape, load(A, Y, U.dtype.kind == "c", magnitudes)
    if data.n != n:
        raise ValueError(f"the learned subspace has n = {n}, but these A_k have {data.n} columns")
    check_label_order([("the solve", feature_labels), ("the columns of A[k]", data.feature_labels)])
    with serial_blas():
        nodes = create_nodes(data, SPLITS["columns"].share_out(data, 1), "columns", None)
        fit = fit_in_subspace(nodes, U, prior)
    unsolved = np.flatnonzero(~fit.solved_mask).tolist()
    if magnitudes and unsolved:
        raise ValueError(
            f"columns {unsolved} are not solved: they have too few magnitudes for rank {rank}, or "
            f"no fit in the learned subspace explains them"
        )
    if not prior and unsolved:
        raise ValueError(
            f"columns {unsolved} are not determined: with no learned prior, each needs at least "
            f"rank = {rank} independent measurements"
        )
    return (fit.B.T * fit.units.scale).astype(data.y.dtype)
