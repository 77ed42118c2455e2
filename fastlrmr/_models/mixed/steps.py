"""The step in the basis F and the noise level, and its Anderson acceleration.

Within the span of F, the step is MacKay's fixed point. Across it, the step is Gauss-Newton's, with
the curvature approximated by the Kronecker product of H and the second moment of the z_k.
"""

from typing import NamedTuple

import numpy as np

from ..._base.types import Array
from .design import Design
from .posterior import Parameters, Posterior

_RIDGE = 1e-9  # for each task, on moments that are at most about 1; zero would be absorbing


class Step(NamedTuple):
    move: Array  # (p r + 1,) in the entries of F, and then in the log of the noise level
    decrease: float  # of the deviance, as predicted
    effect_factor: Array  # (r, r) the square root of the mean information on a z_k
    residual_dof: float


def _raise_to_power(matrix: Array, power: float, min_eigenvalue: float = _RIDGE) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, min_eigenvalue) ** power) @ vectors.T


def compute_step(design: Design, posterior: Posterior, length: float = 1.0) -> Step:
    """Return `length` times the plain step, which keeps the span of the fixed columns."""
    basis, _, noise, fixed_count = posterior.parameters
    rank = basis.shape[1]
    free = slice(fixed_count, None)
    ridge = _RIDGE * design.task_count * np.eye(rank)
    expected = basis.T @ posterior.basis_information + ridge
    observed = posterior.effects.T @ posterior.effects + posterior.lost_information + ridge

    inverse_root = _raise_to_power(expected, -1 / 2)
    covariance = inverse_root @ observed @ inverse_root + _RIDGE * np.eye(rank)
    scaling = _factor_upper(length * covariance + (1 - length) * np.eye(rank))

    within_span = inverse_root @ inverse_root @ (basis.T @ posterior.gradient)
    gradient = (posterior.gradient - posterior.basis_information @ within_span)[:, free]
    whitened = posterior.mean_factor @ gradient
    # Along a weak direction, the sampling error of the scores' variance dominates the curvature.
    moments = observed[free, free] / design.task_count
    whitened_turn = whitened @ _raise_to_power(moments, -1, design.task_count**-0.5)
    turned = basis.copy()
    turned[:, free] += length * posterior.mean_factor.T @ whitened_turn

    mean_dof = design.size - np.sum((design.mean_prior @ posterior.mean_factor.T) ** 2)
    used_dof = mean_dof + np.trace(expected - ridge - posterior.lost_information)
    residual_dof = max(design.row_count - used_dof, _RIDGE)
    variance = 0.0 if design.is_saturated else posterior.loss / residual_dof
    noise_move = np.log(max(variance**0.5, design.min_noise) / noise)
    decrease = (
        np.vdot(whitened, whitened_turn)
        + np.vdot(observed - expected, covariance - np.eye(rank)) / 2
        + 2 * residual_dof * noise_move**2
    )
    move = np.append(turned @ scaling - basis, length * noise_move)
    effect_factor = _raise_to_power(expected / design.task_count, 1 / 2)
    return Step(move, float(abs(decrease)), effect_factor, float(residual_dof))


def _factor_upper(covariance: Array) -> Array:
    """Return the upper triangular T with T T^T = covariance."""
    return np.linalg.cholesky(covariance[::-1, ::-1])[::-1, ::-1]


def apply_move(design: Design, parameters: Parameters, move: Array) -> Parameters:
    basis = parameters.basis + move[:-1].reshape(parameters.basis.shape)
    noise = max(parameters.noise * float(np.exp(move[-1])), design.min_noise)
    return parameters._replace(basis=basis, noise=noise)


def accelerate_step(
    posterior: Posterior, step: Step, past_steps: Array, past_moves: Array
) -> Array:
    """Return Anderson's move, from the plain steps of the last rounds and the moves they took."""
    steps = np.vstack([past_steps, step.move])
    bases = steps[:, :-1].reshape(len(steps), *posterior.parameters.basis.shape)
    whitened = (posterior.information_factor.T @ bases @ step.effect_factor).reshape(len(steps), -1)
    whitened = np.column_stack([whitened, steps[:, -1] * (2 * step.residual_dof) ** 0.5])
    weights = np.linalg.lstsq(np.diff(whitened, axis=0).T, whitened[-1])[0]
    return step.move - weights @ (past_moves + np.diff(steps, axis=0))
