"""Build one state from another: after a step, with other directions, or with other probes."""

from dataclasses import replace

import numpy as np

from ..._base.linalg import adjoint, gaussian
from ..._base.types import Array
from ..._kernels.round.prior import align_with_axes
from ..._protocol.messages import ColumnModel
from ..._solver.context import SolveContext
from ..._solver.quasi_newton import StepMemory
from ..._solver.subspace import orthonormalize_columns
from .state import SensingState

DEFAULT_AGGREGATOR = "filtered_mean"


def get_dimension(context: SolveContext) -> int:
    """Return the highest rank that U can have."""
    return context.layout.n - context.coordinator.units.transform.null_count


def create_probes(context: SolveContext, basis: Array, directions: Array, count: int) -> Array:
    """Return `count` orthonormal columns beside a basis: the directions, then random ones."""
    (n, rank), directions = basis.shape, directions[:, :count]
    count = min(count, get_dimension(context) - rank)
    if count <= 0:
        return basis[:, :0]
    if count > directions.shape[1]:
        random = gaussian(context.rng, (n, count - directions.shape[1]), basis.dtype)
        directions = np.concatenate([directions, random], axis=1)
    directions = context.coordinator.units.transform.remove_null_space(directions[:, :count])
    return orthonormalize_columns(directions, basis)


def append_directions(
    context: SolveContext,
    basis: Array,
    prior: tuple[Array, Array],
    directions: Array,
    variances: Array,
) -> tuple[Array, tuple[Array, Array]]:
    """Return the basis with the leading directions, and the prior's mean and covariance."""
    new = create_probes(context, orthonormalize_columns(basis), directions, len(variances))
    rank, width = basis.shape[1], basis.shape[1] + new.shape[1]
    mean, covariance = np.zeros(width, basis.dtype), np.zeros((width, width), basis.dtype)
    mean[:rank], covariance[:rank, :rank] = prior
    for index in range(rank, width):
        covariance[index, index] = variances[index - rank]
    return np.concatenate([basis, new], axis=1), (mean, covariance)


def align_model(
    context: SolveContext,
    template: ColumnModel,
    basis: Array,
    prior: tuple[Array, Array],
    noise: float,
    dof: float,
) -> tuple[Array, Array, Array, Array]:
    """Return U along the axes of X, the prior's mean and factor there, and the rotation to it."""
    # No variance can be told from zero below its standard error, and zero would be a trap.
    min_variance = noise**2 / dof / context.layout.q**0.5
    rotation, mean, factor = align_with_axes(
        basis.T.conj().dot(basis), *prior, template.fixed_column_count, min_variance
    )
    return basis.dot(rotation), mean, factor, rotation


def reset_descent(context: SolveContext, state: SensingState) -> SensingState:
    """Forget what only holds at the state's previous rank."""
    aggregator = context.create_aggregator(DEFAULT_AGGREGATOR)
    return state._replace(
        aggregator=aggregator, memory=StepMemory(), probe_round_count=0, round_count=0
    )


def truncate_rank(context: SolveContext, state: SensingState, rank: int) -> SensingState:
    """Return the state with only its leading directions. What the others held is noise."""
    model = state.model
    noise = float(model.noise**2 + model.energies[rank:].sum()) ** 0.5
    prior = model.prior_mean[:rank], model.prior_factor[:rank] @ adjoint(model.prior_factor[:rank])
    basis, mean, factor, _ = align_model(
        context, model, model.basis[:, :rank], prior, model.noise, np.inf
    )
    model = replace(model, basis=basis, prior_mean=mean, prior_factor=factor, noise=noise)
    return reset_descent(context, state._replace(model=model))


def increase_rank(
    context: SolveContext, state: SensingState, variances: Array, dof: float
) -> SensingState:
    """Return the state with its leading probes, and then random directions, in U."""
    model = state.model
    prior = model.prior_mean, model.prior_factor @ adjoint(model.prior_factor)
    basis, prior = append_directions(context, model.basis, prior, model.probes, variances)
    basis, mean, factor, _ = align_model(context, model, basis, prior, model.noise, dof)
    probes = create_probes(context, basis, model.probes[:, len(variances) :], model.probes.shape[1])
    model = replace(model, basis=basis, probes=probes, prior_mean=mean, prior_factor=factor)
    return reset_descent(context, state._replace(model=model))


def resize_probes(context: SolveContext, state: SensingState, count: int) -> SensingState:
    probes = create_probes(context, state.basis, state.model.probes, count)
    return state._replace(model=replace(state.model, probes=probes))
