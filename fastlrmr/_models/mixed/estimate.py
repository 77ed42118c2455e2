"""Turn a fit into each task's coefficients and their uncertainty, in standardised units."""

from typing import NamedTuple

import numpy as np

from ..._base.linalg import squared_norms
from ..._base.types import Array
from ..._protocol.tables import PosteriorFactors
from ..._solver.context import SolveContext
from .diagnostics import Diagnosis
from .posterior import fit_groups, get_posterior_factors
from .rank import compute_overfit


class TaskModels(NamedTuple):
    """In the coordinates of the design. After the q tasks comes one that has no rows."""

    coefficients: Array  # (q + 1, p)
    factors: PosteriorFactors
    noise_variance: float  # of a new sample about its task's model
    subspace: Array  # (p, rank) orthonormal; it holds all the coefficients
    better_rank: int | None  # that of the fit, if the given rank loses a notable part of it
    empty_mask: Array  # (q,) the tasks of which no row is used


def _select_task_groups(diagnosis: Diagnosis, task_count: int) -> Array:
    """Return the group that estimates each task.

    That is its trusted rows. An untrusted site decides the tasks that no trusted site holds, if
    those make up most of its rows: its data then affects only its own predictions.
    """
    partition = diagnosis.partition
    trusted_sizes = np.bincount(partition.tasks, partition.trusted_rows)
    is_unshared = trusted_sizes[partition.tasks] == 0
    is_nested = 2 * np.bincount(partition.sites, is_unshared) > np.bincount(partition.sites)
    is_decisive = is_unshared & is_nested[partition.sites]
    groups = np.arange(task_count)
    groups[partition.tasks[is_decisive]] = partition.groups[is_decisive]
    return groups


def _estimate_noise_variance(context: SolveContext, diagnosis: Diagnosis) -> float:
    """Allow for the outliers, each as if at the limit, and for the error in the directions."""
    config = context.config
    design = diagnosis.iterate.design
    if design.is_saturated:  # the residual shows nothing, so all of y may be noise
        return design.target_energy
    outlier_fraction = 1 - diagnosis.inlier_mask[diagnosis.partition.trusted_rows].mean()
    overfit = min(compute_overfit(diagnosis.iterate), config.max_overfit)
    variance = diagnosis.iterate.posterior.parameters.noise**2
    variance *= 1 + outlier_fraction * (config.outlier_sigmas**2 - 1)
    return float(variance * (1 + overfit) / (1 - overfit))


def _find_subspace(context: SolveContext, coefficients: Array, factors: PosteriorFactors) -> Array:
    """Return the principal directions of the coefficients, which lie in the span of mean and F."""
    span = np.linalg.qr(np.column_stack([coefficients[-1], factors.basis]))[0]
    _, values, axes = np.linalg.svd(coefficients @ span, full_matrices=False)
    rank = np.count_nonzero(values > context.layout.epsilon**0.5 * values[0])
    return span @ axes[: max(rank, 1)].T


def estimate_task_models(context: SolveContext, diagnosis: Diagnosis, shift: Array) -> TaskModels:
    """Return the posterior means less `shift`, projected to the given rank if there is one."""
    posterior = diagnosis.iterate.posterior
    parameters = posterior.parameters
    groups = _select_task_groups(diagnosis, context.layout.q)
    products = np.pad(diagnosis.products[groups], [(0, 1), (0, 0), (0, 0)])
    fits = fit_groups(context, products, parameters)
    # The prior was not learned from an untrusted site, so it widens to the size of its effects.
    is_untrusted = np.append(groups >= context.layout.q, False)
    widths = np.maximum(squared_norms(fits.effects[is_untrusted]), 1)
    own_products = products[is_untrusted] * widths[:, None, None]
    fits.effects[is_untrusted] = fit_groups(context, own_products, parameters).effects
    coefficients = parameters.mean - shift + fits.effects @ parameters.basis.T
    factors = get_posterior_factors(posterior, fits)

    directions = _find_subspace(context, coefficients, factors)
    subspace = directions[:, : context.options.given_rank]
    projected = coefficients @ subspace @ subspace.T
    lost_variance = float(squared_norms(coefficients - projected).mean())
    noise_variance = _estimate_noise_variance(context, diagnosis)
    is_rank_too_low = lost_variance > context.config.noise_tolerance * noise_variance
    group_sizes = np.bincount(diagnosis.partition.groups, diagnosis.inlier_mask, context.layout.q)
    return TaskModels(
        coefficients=projected,
        factors=factors,
        noise_variance=noise_variance + lost_variance,
        subspace=subspace,
        better_rank=directions.shape[1] if is_rank_too_low else None,
        empty_mask=group_sizes[groups] == 0,
    )
