"""The restricted likelihood of y_k = A_k (mean + F z_k) + noise, with standard normal z_k.

With V_k = noise^2 I + A_k F F^T A_k^T, task k has the information H_k = A_k^T V_k^-1 A_k on the
mean, and the score g_k = A_k^T V_k^-1 (y_k - A_k mean). The mean is that of generalised least
squares, and H, the sum of the H_k, is the inverse of its covariance. The deviance is

    sum_k [log det V_k + (y_k - A_k mean)^T V_k^-1 (y_k - A_k mean)] + log det H

and minus half its gradient in F is the sum of g_k z_k^T - H_k F + H_k H^-1 H_k F.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ..._base.types import Array
from ..._protocol.tables import GroupProductRequest, GroupScoreRequest, PosteriorFactors
from ..._solver.context import SolveContext
from .design import Design, query_table


class Parameters(NamedTuple):
    basis: Array  # (p, r) F
    mean: Array  # (p,)
    noise: float
    fixed_count: int  # the leading columns of F, whose span does not change


class GroupFits(NamedTuple):
    """Each group's z at a given mean. K^T K is its covariance."""

    effects: Array  # (groups, r)
    local_factors: Array  # (groups, r, r) K, which is lower triangular
    loadings: Array  # (groups, r, p) K F^T A^T A / noise^2

    @property
    def sensitivities(self) -> Array:
        """(groups, r, p) the transpose of each H_k F."""
        return self.local_factors.mT @ self.loadings


class Posterior(NamedTuple):
    parameters: Parameters  # with the mean of generalised least squares
    effects: Array  # (q, r)
    scores: Array  # (q, p)
    information_factor: Array  # (p, p) lower triangular, of H
    mean_factor: Array  # (p, p) its inverse
    gradient: Array  # (p, r)
    basis_information: Array  # (p, r) H F
    lost_information: Array  # (r, r) the part of F^T H F that the mean absorbs
    loss: float  # the sum of squared residuals
    deviance: float


def fit_groups(context: SolveContext, products: Array, parameters: Parameters) -> GroupFits:
    """Solve for each z, from the replies to a GroupProductRequest."""
    rank = parameters.basis.shape[1]
    rounding = context.config.rounding_ratio * context.layout.epsilon
    products = products / parameters.noise**2
    moments = products.reshape(-1, products.shape[2]) @ parameters.basis
    moments = moments.reshape(len(products), rank + 1, rank)
    precisions = moments[:, :rank] * (1 + rounding * np.eye(rank)) + np.eye(rank)
    factors = np.linalg.inv(np.linalg.cholesky(precisions))
    effects = (moments[:, rank:] @ factors.mT @ factors)[:, 0]
    return GroupFits(effects, factors, factors @ products[:, :rank])


def compute_posterior(context: SolveContext, design: Design, parameters: Parameters) -> Posterior:
    """Integrate out the z_k and the mean, in two exchanges."""
    basis, mean, noise, _ = parameters
    rounding = context.config.rounding_ratio * context.layout.epsilon
    products = query_table(context, GroupProductRequest(design.rows, basis, mean))["products"]
    fits = fit_groups(context, products, parameters)
    sensitivities = fits.sensitivities

    loadings = fits.loadings.reshape(-1, design.size)
    # H is a difference, which is raised by its rounding error so that it stays positive definite.
    information = design.gram * ((1 + rounding * design.size) / noise**2) - loadings.T @ loadings
    information += design.mean_prior.T @ design.mean_prior
    information_factor = np.linalg.cholesky(information)
    mean_factor = lapack.dtrtri(information_factor, lower=True)[0]
    score = products[:, -1].sum(axis=0) - np.tensordot(fits.effects, products[:, :-1], 2)
    score = score / noise**2 - design.mean_prior.T @ (design.mean_prior @ mean)
    mean_step = mean_factor.T @ (mean_factor @ score)
    mean = mean + mean_step
    effects = fits.effects - sensitivities @ mean_step

    # H_k x is A_k^T A_k (x - F F^T H_k x) / noise^2, here for the columns x of H^-1 H_k F.
    vectors = sensitivities.reshape(-1, design.size) @ mean_factor.T @ mean_factor
    vectors = vectors.reshape(sensitivities.shape)
    lost_information = vectors @ sensitivities.mT
    vectors -= lost_information @ basis.T
    reply = query_table(context, GroupScoreRequest(design.rows, mean + effects @ basis.T, vectors))
    scores = reply["scores"] / noise**2
    basis_information = sensitivities.sum(axis=0).T

    log_determinant = (
        design.row_count * np.log(noise)
        - np.log(fits.local_factors.diagonal(0, 1, 2)).sum()
        + np.log(information_factor.diagonal()).sum()
    )
    penalty = np.sum(effects**2) + np.sum((design.mean_prior @ mean) ** 2)
    return Posterior(
        parameters=parameters._replace(mean=mean),
        effects=effects,
        scores=scores,
        information_factor=information_factor,
        mean_factor=mean_factor,
        gradient=scores.T @ effects - basis_information + reply["gram_products"].T / noise**2,
        basis_information=basis_information,
        lost_information=lost_information.sum(axis=0),
        loss=float(reply["loss"]),
        deviance=float(2 * log_determinant + reply["loss"] / noise**2 + penalty),
    )


def get_posterior_factors(posterior: Posterior, fits: GroupFits) -> PosteriorFactors:
    basis = posterior.parameters.basis
    return PosteriorFactors(basis, fits.local_factors, fits.sensitivities, posterior.mean_factor)
