"""Adapt one batch's whitening to the batches after it, which do not share its sampling error."""

from dataclasses import replace

import numpy as np

from ..._base.linalg import adjoint, upper_median
from ..._base.types import Array
from ..._config import SolverConfig
from ..._kernels.round.prior import align_with_axes
from ..._protocol.layout import Layout
from ..._protocol.messages import ColumnModel
from ..._protocol.transform import IDENTITY, FeatureTransform, Units


def _find_bulk(variances: Array, spread: float) -> Array:
    """Mark the variances that lie within the Marchenko-Pastur law around their median."""
    return abs(np.sqrt(variances / upper_median(variances)) - 1) < spread


def remove_sampling_error(
    transform: FeatureTransform, layout: Layout, config: SolverConfig
) -> FeatureTransform:
    """Return the transform with one stretch for all the axes that differ only by chance."""
    first = transform.null_count
    if len(transform.stretches) < layout.n or first == layout.n:
        return transform
    spread = (config.max_alignment_ratio * layout.n / layout.measurement_count) ** 0.5
    variances = transform.stretches[first:] ** -2
    is_bulk = _find_bulk(variances, spread)
    scale_spread = config.outlier_sigmas / layout.measurement_count**0.5
    if not first and is_bulk.all() and _find_bulk(transform.scales**-2, scale_spread).all():
        return IDENTITY
    variances[is_bulk] = variances[is_bulk].mean()
    return replace(transform, stretches=np.r_[np.zeros(first), variances**-0.5])


def change_transform(
    model: ColumnModel, units: Units, transform: FeatureTransform
) -> tuple[ColumnModel, Units]:
    """Return the model of the same X under another transform, and the units that go with it."""
    basis = transform.apply_inverse(units.transform.apply(model.basis))
    length = float(np.linalg.norm(basis * model.deviations)) / model.total_energy**0.5
    basis = basis / length
    covariance = model.prior_factor @ adjoint(model.prior_factor)
    rotation, mean, factor = align_with_axes(
        adjoint(basis) @ basis, model.prior_mean, covariance, 0, 0.0
    )
    model = replace(model, basis=basis @ rotation, prior_mean=mean, prior_factor=factor)
    return model, replace(units, scale=units.scale * length, transform=transform)
