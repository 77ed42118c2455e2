"""The spectrum of a node's back-projection X0, whose columns are A_k^H y_k or A_k^H e_k."""

from dataclasses import replace

import numpy as np

from .._backends.interface import SweepInput
from .._base.linalg import gaussian, orthonormal, squared_norms
from .._base.types import Array
from .._kernels.blocks.records import Y_GAIN
from .._protocol.messages import BatchSpec
from .calibration import CalibratedShard

PUBLISHED_SVD_ITERATIONS = 10
TRUNCATION_RATIO = 9.0  # the published constant is 9 kappa^2 mu^2, and neither factor is known


def project_columns(columns: Array, U: Array) -> Array:
    """Return X0^H U, for X0 given by its columns, (..., p, n)."""
    return (columns @ U.conj().astype(columns.dtype, copy=False)).conj()


def combine_columns(columns: Array, V: Array) -> Array:
    """Return X0 V."""
    return (V.swapaxes(-1, -2).astype(columns.dtype, copy=False) @ columns).swapaxes(-1, -2)


def find_top_directions(columns: Array, start: Array, iteration_count: int) -> Array:
    """Return the leading left singular vectors of each X0, roughly, by subspace iteration."""
    U = start
    for _ in range(iteration_count):
        U = orthonormal(combine_columns(columns, project_columns(columns, U)))
    return U


def measure_structure(columns: Array, iteration_count: int) -> float:
    """Return how far some (c, n) vectors share a direction, whatever their sizes and their units.

    Independent ones stay under about 1, the edge of the Marchenko-Pastur law.
    """
    for _ in range(2):
        columns = columns.T / (np.sqrt(squared_norms(columns.T))[:, None] + 1e-300)
    (count, n), rng = columns.shape, np.random.default_rng(0)
    top = find_top_directions(columns, gaussian(rng, (n, 1), columns.dtype), iteration_count)
    edge = (1 + (count / n) ** 0.5) ** 2
    return float(squared_norms(project_columns(columns, top).T)[0] / edge)


def compute_squares(sweep: SweepInput) -> tuple[Array, Array]:
    """Return |y|^2 in the agreed unit, laid out like y, and each node's mean of it."""
    blocks, squares = sweep.blocks, np.zeros(len(sweep.y))
    positions, counts = blocks.positions(), blocks.measurements
    with np.errstate(over="ignore"):
        own = (abs(sweep.y[positions]) * sweep.gains[:, Y_GAIN].repeat(counts)) ** 2
    squares[positions] = own
    return squares, np.add.reduceat(own, counts.cumsum() - counts) / counts


def truncate_measurements(sweep: SweepInput, max_square: float) -> SweepInput:
    """Return the sweep with zero for each y whose square, in the agreed unit, exceeds a limit."""
    return replace(sweep, y=np.where(compute_squares(sweep)[0] > max_square, 0, sweep.y))


def project_back(node: CalibratedShard, sweep: SweepInput, B: Array) -> list[Array]:
    """Return each node's back-projected residuals, (columns, n), in the solver's coordinates."""
    columns = node.shard.check_finite(node.shard.backend.project_back(sweep, B), sweep)
    return np.split(node.units.transform.apply_adjoint(columns), sweep.batch.bounds[1:-1])


def compute_truncated_projections(
    node: CalibratedShard, spec: BatchSpec, truncation: float
) -> list[Array]:
    """Return each node's X0 of the published initialisation, which omits the large y."""
    sweep = node.create_sweep(np.empty((node.shard.data.n, 0), node.shard.data.y.dtype), spec)
    sweep = truncate_measurements(sweep, truncation)
    return project_back(node, sweep, np.empty((len(sweep.batch.picks), 0)))
