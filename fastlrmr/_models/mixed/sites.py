"""Decide which sites to trust, by comparing each with the model and with the median site.

A site has three statistics, each about 1 if the model holds: its residual variance, the variance
of its tasks' effects, and its squared score for the mean. The filter of the other models does not
serve here, since in few dimensions honest replies differ widely in length.
"""

import numpy as np
from scipy.special import chdtri

from ..._base.linalg import compute_positive_median, squared_norms, upper_median
from ..._base.types import Array
from ..._config import SolverConfig
from ..._solver.context import SolveContext
from .diagnostics import Diagnosis
from .posterior import compute_posterior
from .rounds import Iterate, convert_parameters, count_parameters


def select_trusted_sites(excess: Array, limit: float) -> Array:
    """Return the mask of the sites within the limit, which is always a majority."""
    return excess <= max(limit, upper_median(excess))


def screen_sites(site_energies: Array, config: SolverConfig) -> Array:
    """Return the mask of the sites in which no column is far larger than in the median site."""
    references = compute_positive_median(site_energies.T)
    excess = (site_energies / np.where(references > 0, references, 1)).max(axis=1)
    return select_trusted_sites(excess, config.site_variance_ratio * max(upper_median(excess), 1))


def _compute_quantile(dof: Array | float, tail_probability: float) -> Array:
    """Return the mean of `dof` squared standard normals that is exceeded with this probability."""
    return chdtri(dof, tail_probability) / dof


def _measure_noise_excess(diagnosis: Diagnosis, config: SolverConfig) -> Array:
    partition = diagnosis.partition
    design, posterior, _ = diagnosis.iterate
    noise = posterior.parameters.noise
    squares = (diagnosis.residuals / noise) ** 2
    sizes = np.bincount(partition.sites)
    # The mean square of a binary or heavy-tailed residual varies more than a Gaussian one's.
    dof = 2 * sizes / np.clip(squares[design.rows.mask].var(), 2, 1 / config.miss_probability)
    quantiles = _compute_quantile(dof, config.miss_probability)
    # With this cap, outliers make a site a suspect only in a large part of its rows.
    caps = np.maximum(config.outlier_sigmas**2, 2 * config.site_variance_ratio * quantiles)
    variances = np.bincount(partition.sites, np.minimum(squares, caps[partition.sites])) / sizes
    # Noisy sites inflate the fitted noise. Enough rows at the median site then show a lower one.
    upper_bounds = variances / _compute_quantile(np.maximum(dof, 1), 1 - config.miss_probability)
    reference = min(upper_median(upper_bounds), max(upper_median(variances), 1))
    return variances / (max(reference, (design.min_noise / noise) ** 2) * quantiles)


def _measure_effect_excess(diagnosis: Diagnosis, config: SolverConfig) -> Array:
    """Each group counts at a site by the part of its rows that the site holds."""
    partition = diagnosis.partition
    effects, factors, _ = diagnosis.fits
    shares = 1 / np.bincount(partition.groups)[partition.groups]
    group_dof = effects.shape[1] - squared_norms(factors).sum(axis=1)
    dof = np.bincount(partition.sites, shares * group_dof[partition.groups])
    sums = np.bincount(partition.sites, shares * squared_norms(effects)[partition.groups])
    dof = np.maximum(dof, 1)
    variances = sums / dof
    reference = max(upper_median(variances), 1)
    return variances / (reference * _compute_quantile(dof, config.miss_probability))


def _measure_score_excess(diagnosis: Diagnosis, config: SolverConfig) -> Array:
    partition = diagnosis.partition
    design, posterior, _ = diagnosis.iterate
    noise_variance = posterior.parameters.noise**2
    # A site's score has the covariance H if its tasks are its own, and A^T A / noise^2 if it holds
    # a small part of each.
    block_sizes = np.unique_counts(partition.sites * design.rows.group_count + partition.tasks)[1]
    nested_fraction = np.sum(block_sizes**2) / np.sum(np.bincount(partition.tasks) ** 2)
    covariance = nested_fraction * posterior.information_factor @ posterior.information_factor.T
    covariance += (1 - nested_fraction) * design.gram / noise_variance
    scores = np.linalg.solve(np.linalg.cholesky(covariance), diagnosis.site_scores.T).T

    leverages = np.maximum(diagnosis.site_leverages, 1 / (design.row_count * design.size))
    biases = scores / (noise_variance * leverages[:, None])
    variances = 1 / leverages + np.pi / (2 * len(leverages) * upper_median(leverages))
    variances += ~partition.trusted_sites  # the error of a mean that the site had no part in
    distances = squared_norms(biases - np.median(biases, axis=0)) / (design.size * variances)
    # Honest sites may differ by more than chance, and all in one direction.
    heterogeneity = max(upper_median(distances) - 1, 0)
    limit = _compute_quantile(design.size, config.miss_probability)
    return distances / (limit + heterogeneity * _compute_quantile(1, config.miss_probability))


def measure_site_excess(diagnosis: Diagnosis, config: SolverConfig) -> Array:
    """Return each site's largest statistic, over the most that chance explains."""
    tests = (_measure_noise_excess, _measure_effect_excess, _measure_score_excess)
    return np.max([measure_excess(diagnosis, config) for measure_excess in tests], axis=0)


def find_dominant_sites(diagnosis: Diagnosis, config: SolverConfig) -> Array:
    """Return the mask of the sites whose rows have far more leverage than the median site's."""
    leverages = diagnosis.site_leverages / np.bincount(diagnosis.partition.sites)
    return leverages > config.site_variance_ratio * upper_median(leverages)


def is_fit_harmed(
    context: SolveContext, iterate: Iterate, candidate: Iterate, site_count: int
) -> bool:
    """Tell whether a fit to `site_count` more sites is notably worse on the rows of `iterate`."""
    config = context.config
    design, own_posterior, _ = iterate
    parameters = convert_parameters(candidate, design)
    posterior = compute_posterior(context, design, parameters)
    mean_error = posterior.information_factor.T @ (posterior.parameters.mean - parameters.mean)
    increase = posterior.deviance + mean_error @ mean_error - own_posterior.deviance
    dof = design.size + count_parameters(own_posterior.parameters) + 1
    chance_limit = site_count * chdtri(dof, config.miss_probability)
    return bool(increase > chance_limit + config.max_site_harm * design.row_count)
