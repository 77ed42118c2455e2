"""Add the B that the nodes keep to the result, with any node-local subspace.

Such a subspace needs no trust, since only that node's columns use it.
"""

from dataclasses import replace

import numpy as np

from .._base.linalg import adjoint, orthonormal
from .._base.types import Array
from .._models.sensing.model import SensingModel
from .._node.final import OwnColumns
from .._node.new_columns import fit_in_subspace
from .._node.sensing import SensingNodes
from .._protocol.transform import project_out
from .._result import Result, Status, widened
from .._solver.context import SolveContext
from .._solver.options import Options
from .._solver.solve import solve_problem


def _get_final_fit(result: Result, nodes: SensingNodes) -> tuple[OwnColumns, Array]:
    """Return the nodes' fit in the result's U, and its B in as many of U's columns as it uses."""
    last_fit = nodes.own_columns
    if last_fit:
        U, B = last_fit.convert_to_user_units()
        if np.array_equal(U, result.U[:, : len(B)]):
            return last_fit, B
    # The node missed the last request, or that belonged to the check on the published method.
    fit = fit_in_subspace(nodes, result.U, result.prior)
    if last_fit and not result.prior:
        fit = replace(fit, solved_mask=fit.solved_mask & last_fit.solved_mask)
    return fit, fit.B.T * fit.units.scale


def _find_new_directions(result: Result, directions: Array, tolerance: float) -> Array:
    """Return orthonormal columns that, with U's, span some unit vectors."""
    U = result.U
    extra, sizes, _ = np.linalg.svd(project_out(U, directions), full_matrices=False)
    count = min(np.count_nonzero(sizes > tolerance), len(U) - result.rank)
    return orthonormal(project_out(U, extra[:, :count]))


def add_own_columns(
    result: Result, nodes: SensingNodes, options: Options, node_count: int
) -> Result:
    """Return the server's result with the columns of the nodes in this process."""
    (fit, B), config, layout = _get_final_fit(result, nodes), nodes.shard.config, nodes.layout
    rank, passes, solved_mask, local_fits = len(B), result.passes, fit.solved_mask.copy(), []
    tolerance = max(options.get_tolerance(layout), config.rounding_ratio * layout.epsilon)
    is_inexact = fit.losses > config.misfit_ratio * tolerance
    if not (result.converged and result.prior and node_count > 1 and rank < layout.n):
        is_inexact[:] = False
    structure = nodes.measure_structure(nodes.calibrate(fit.units), fit.model, fit.B, is_inexact)
    passes += float(layout.shard_sizes @ is_inexact / layout.measurement_count / 2)
    is_structured = structure > config.structure_threshold
    noise_ratios = fit.noises / fit.model.noise
    is_noisier = is_inexact & (noise_ratios > config.outlier_distance_ratio)

    for node in np.flatnonzero(is_structured | is_noisier):
        alone = nodes.isolate_node(int(node))
        columns = slice(*nodes.shard.blocks.bounds[node : node + 2])
        has_typical_noise = noise_ratios[node] < config.block_variance_ratio
        spare_ratio = alone.layout.count_residual_dof(rank + 1)[0] / layout.n
        if spare_ratio < 1:  # too few measurements to tell a direction from noise
            solved_mask[columns] &= has_typical_noise and not is_structured[node]
            continue
        local_options = Options(
            init=result.U[:, :rank], fixed_column_count=rank, tol=options.tol, seed=options.seed
        )
        context = SolveContext(alone, local_options)
        own = solve_problem(context, SensingModel(context))
        passes += own.passes * alone.layout.measurement_count / layout.measurement_count
        own_fit, own_b = _get_final_fit(own, alone)
        # Columns that are far out in the shared prior can pass for noise.
        if own.rank > rank or own.residual < fit.losses[node] / config.outlier_distance_ratio:
            is_measured = set(own.undetermined_rows) <= set(result.undetermined_rows)
            solved_mask[columns] = own_fit.solved_mask & own.converged & is_measured
            local_fits.append((columns, own.U, own_b))
        else:  # only noisier than the rest, unless nothing is explained or a direction could hide
            is_noise = own.converged and own.residual < config.unexplained_residual
            solved_mask[columns] &= is_noise and (
                has_typical_noise or spare_ratio >= config.min_oversampling_ratio
            )

    result = replace(
        result,
        B=np.pad(B, [(0, result.rank - rank), (0, 0)]),
        passes=passes,
        undetermined_columns=np.flatnonzero(~solved_mask).tolist(),
    )
    if local_fits:
        exact_tolerance = config.inexact_ratio * result.residual * (result.status is Status.EXACT)
        directions = np.hstack([U for _, U, _ in local_fits])
        tolerance = max(exact_tolerance, np.finfo(float).eps ** 0.5)
        result = widened(result, _find_new_directions(result, directions, tolerance))
        for columns, U, own_b in local_fits:
            result.B[:, columns] = adjoint(result.U) @ U @ own_b
    return result
