"""Begin a track: with the ordinary solve of a batch, or at random if the batch is too small."""

from dataclasses import replace

import numpy as np

from ..._base.types import Array
from ..._protocol.messages import ColumnModel
from ..._result import Result
from ..._solver.context import SolveContext
from ..._solver.model_selection import select_fit
from ..._solver.solve import report_selection, run_first_descent
from ..sensing.model import SensingModel
from ..sensing.transitions import create_probes
from ..units import agree_on_scale
from .filters import FilterBank
from .sizes import compute_overfit_ratio, compute_search_progress, count_dof
from .state import ProbeSearch, Track
from .whitening import change_transform, remove_sampling_error


def start_from_solve(context: SolveContext) -> tuple[Track, Result]:
    """Return the track that a solve of the batch gives, and the server's result of that solve."""
    method = SensingModel(context)
    config = context.config
    fit = run_first_descent(context, method, config.max_descent_rounds)
    selection = select_fit(context, method, fit)
    result = report_selection(context, method, selection)
    units = context.coordinator.units
    transform = remove_sampling_error(units.transform, context.layout, config)
    model, units = change_transform(selection.fit.state.model, units, transform)
    # The next batch's residual also holds the error in U.
    noise = model.noise * compute_overfit_ratio(context.layout, model.rank) ** 0.5
    model = replace(model, probes=create_probes(context, model.basis, model.probes, 1), noise=noise)
    dof = count_dof(context.layout, model.rank)
    information = np.diag(model.energies * (dof / noise**2))
    progress = compute_search_progress(context.layout, model.rank, result.residual, config)
    track = Track(
        model,
        FilterBank.create(model.basis, information, config),
        ProbeSearch(progress=1.0 if result.converged else progress),
        units,
        y_scale=units.scale,
        is_solved=True,
        undetermined_rows=np.array(result.undetermined_rows, int),
    )
    return track, result


def start_at_random(context: SolveContext) -> Track:
    """Return a track with one random direction, which takes all of y for noise."""
    layout = context.layout
    config = context.config
    agree_on_scale(context)
    no_basis: Array = np.empty((layout.n, 0), layout.dtype)
    directions = create_probes(context, no_basis, no_basis, 2)
    model = ColumnModel(
        basis=directions[:, :1].copy(),
        probes=directions[:, 1:].copy(),
        prior_mean=np.zeros(1, layout.dtype),
        prior_factor=np.full((1, 1), layout.n**-0.5, layout.dtype),
        probe_ridge=layout.measurement_count / layout.q / config.probe_shrinkage,
    )
    return Track(
        model,
        FilterBank.create(model.basis, np.zeros((1, 1)), config),
        ProbeSearch(),
        replace(context.coordinator.units, equalizes_rows=True),
        y_scale=context.coordinator.units.scale,
        is_solved=False,
        undetermined_rows=np.empty(0, int),
    )
