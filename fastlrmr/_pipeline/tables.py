"""Fit a mixed model to a table of samples, each of which belongs to a task and to a site."""

import sys
from typing import Literal, NamedTuple

import numpy as np
from scipy.linalg import rq

from .._backends.tables import compute_row_variances
from .._base.linalg import squared_norms
from .._base.threads import serial_blas
from .._base.types import Array
from .._data.tables import StandardTable, Table, standardize_table
from .._models.mixed.design import Design
from .._models.mixed.diagnostics import Diagnosis
from .._models.mixed.estimate import TaskModels, estimate_task_models
from .._models.mixed.rounds import evaluate_final_fit
from .._models.mixed.selection import FitSelector
from .._node.tables import TableNode
from .._protocol.tables import PosteriorFactors
from .._result import Prior, Result
from .._solver.context import SolveContext
from .._solver.model import Estimate
from .._solver.model_selection import Selection
from .._solver.options import Options
from .._solver.solve import create_result
from .._solver.status import determine_status


class Coordinates(NamedTuple):
    """For coefficients v in a design's coordinates, y = level + scale * convert_rows(...) @ v."""

    center: Array  # (features,) the mean of the fitted rows, or 0 without an intercept
    transform: Array  # (features, p)
    origin: Array  # (p,) the row at the center
    level: float  # the mean of their y, likewise
    scale: float

    def convert_rows(self, features: Array) -> Array:
        return (features - self.center) @ self.transform + self.origin


class Uncertainty(NamedTuple):
    """The error of the tasks' models. The last task is one that has no rows."""

    coordinates: Coordinates
    factors: PosteriorFactors
    noise_variance: float

    def compute_deviations(self, features: Array, tasks: Array) -> Array:
        """Return the standard deviation of a new sample about each row's prediction."""
        design = self.coordinates.convert_rows(features)
        variances = sum(compute_row_variances(design, self.factors, tasks))
        return self.coordinates.scale * np.sqrt(variances + self.noise_variance)


class TableFit(NamedTuple):
    """The models of the q tasks are followed by the mean model."""

    result: Result
    slopes: Array  # (q + 1, features)
    intercepts: Array  # (q + 1,)
    standard_errors: Array  # (features + 1,) of the mean model, with the intercept last
    uncertainty: Uncertainty


def fit_table(table: Table, rank: int | Literal["auto"], has_intercept: bool) -> TableFit:
    options = Options(rank, max_iter=sys.maxsize)  # each descent has a limit of its own
    standard = standardize_table(table, has_intercept)
    node = TableNode(table, standard)
    options.check_layout(node.layout)
    context = SolveContext(node, options)
    with serial_blas():
        diagnosis = FitSelector(context, table.tasks, table.sites, has_intercept).select_fit()
        design = diagnosis.iterate.design
        coordinates, shift = _create_coordinates(table, standard, design, has_intercept)
        models = estimate_task_models(context, diagnosis, shift)
        determined_mask = _find_determined_terms(standard, design, len(coordinates.center))
        result = _create_result(context, diagnosis, models, coordinates, determined_mask)
        terms = np.vstack([coordinates.transform, coordinates.convert_rows(0 * coordinates.center)])
        values = coordinates.scale * models.coefficients @ terms.T
        errors = coordinates.scale * np.sqrt(squared_norms(terms @ models.factors.mean_factor.T))
    return TableFit(
        result=result,
        slopes=values[:, :-1],
        intercepts=values[:, -1] + coordinates.level,
        standard_errors=np.where(determined_mask, errors, np.inf),
        uncertainty=Uncertainty(coordinates, models.factors, models.noise_variance),
    )


def _create_coordinates(
    table: Table, standard: StandardTable, design: Design, has_intercept: bool
) -> tuple[Coordinates, Array]:
    """Return the coordinates, and the coefficients that the fit's lose if y is centred too."""
    features = slice(table.features.shape[1])
    transform = design.rows.transform
    means = (design.rows.mask * has_intercept) @ standard.values / design.row_count
    center = standard.offsets + standard.scales * means
    coordinates = Coordinates(
        center=center[features],
        transform=transform[features] / standard.scales[features, None],
        origin=means[:-1] @ transform,
        level=float(center[-1]),
        scale=float(standard.scales[-1]),
    )
    return coordinates, means[-1] * design.inverse[:, -1]


def _find_determined_terms(standard: StandardTable, design: Design, feature_count: int) -> Array:
    """Tell for each slope, and for the intercept, whether the rows determine it."""
    tolerance = np.finfo(float).eps ** 0.5
    transform = design.rows.transform
    kept_fractions = np.einsum("ij,ji->i", transform, design.inverse)[:feature_count]
    zero_row = -(standard.offsets / standard.scales)[:-1]
    zero_row[feature_count:] = 1
    lost_energy = squared_norms(zero_row @ transform @ design.inverse - zero_row)
    has_intercept_value = lost_energy <= tolerance * squared_norms(zero_row)
    return np.append(kept_fractions > 1 - tolerance, has_intercept_value)


def _create_result(
    context: SolveContext,
    diagnosis: Diagnosis,
    models: TaskModels,
    coordinates: Coordinates,
    determined_mask: Array,
) -> Result:
    """Return the tasks' models for the centred features, with the intercept last."""
    design, posterior, _ = diagnosis.iterate
    terms = np.vstack([coordinates.transform, coordinates.origin])[: context.layout.n]
    U, R = np.linalg.qr(terms @ models.subspace)
    projection = coordinates.scale * R @ models.subspace.T
    B = projection @ models.coefficients.T
    spread = projection @ np.hstack([posterior.parameters.basis, posterior.mean_factor.T])
    noise = coordinates.scale * posterior.parameters.noise
    prior = Prior(B[:, -1], rq(spread, mode="economic")[0], noise)

    fit = evaluate_final_fit(context, diagnosis.iterate)
    assert fit.evaluation is not None
    empty_tasks = np.flatnonzero(models.empty_mask | design.is_saturated)
    suspects = np.flatnonzero(~diagnosis.partition.trusted_sites)
    fraction = len(empty_tasks) / context.layout.q
    estimate = Estimate(
        U, B[:, :-1], prior, fit.evaluation.residual, empty_tasks, fraction, suspects
    )
    selection = Selection(fit, better_rank=models.better_rank, better_oversampling=np.inf)
    rows = np.flatnonzero(~determined_mask[:-1]).tolist()
    status, reason = determine_status(context, selection, estimate, len(rows))
    return create_result(context, estimate, status, reason, rows, suspects.tolist())
