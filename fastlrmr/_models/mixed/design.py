"""The rows that a fit uses, and coordinates in which they are isotropic."""

from typing import NamedTuple

import numpy as np

from ..._base.types import Array
from ..._protocol.messages import Request
from ..._protocol.tables import RowSelection, TableGramRequest, WhiteningRequest
from ..._solver.context import SolveContext


class Design(NamedTuple):
    """The coordinates are p <= n, since a direction that no row measures has none."""

    rows: RowSelection  # grouped by task
    inverse: Array  # (p, n) the left inverse of the transform
    gram: Array  # (p, p) about row_count times the identity
    row_count: int
    task_count: int  # of those that have a row
    target_energy: float  # the mean of y^2
    min_noise: float
    mean_prior: Array  # (k, p) K, where K^T K is the mean's prior precision; k = 0 for a flat one
    intercept: Array  # (p, 1) the intercept's direction, or (p, 0) if tasks have none of their own

    @property
    def size(self) -> int:
        return len(self.gram)

    @property
    def is_saturated(self) -> bool:
        """Whether the mean alone fits any y exactly."""
        return self.row_count <= self.size


def query_table(context: SolveContext, request: Request) -> dict[str, Array]:
    """Return the replies of the one node that holds a table."""
    replies = context.coordinator.send_request(request)
    return {kind: reply.values[0] for kind, reply in replies.items()}


def _compute_whitening(
    context: SolveContext, mask: Array, has_intercept: bool
) -> tuple[Array, Array]:
    """Return the transform and its left inverse. The smallest solution is in the former's span."""
    width = min(context.layout.n, context.layout.measurement_count)
    reply = query_table(context, WhiteningRequest(mask, width, has_intercept))
    is_measured = reply["singular_values"] > 0
    if not is_measured.any():
        raise ValueError("every feature is zero, and fit_intercept=False leaves nothing to fit")
    axes = reply["axes"][:, is_measured]
    values = reply["singular_values"][is_measured] / mask.sum() ** 0.5
    gains = np.outer(reply["column_norms"], values)
    transform = axes / gains
    transform[-1] -= reply["column_means"] @ transform
    inverse = (axes * gains).T
    inverse += inverse[:, -1:] * reply["column_means"]
    return transform, inverse


def _create_mean_prior(transform: Array, inverse: Array, has_intercept: bool) -> Array:
    """Return a prior for scarce rows, under which the features share a variance of 1 equally."""
    features = slice(len(transform) - has_intercept)
    standardized = transform[features] * np.linalg.norm(inverse[:, features], axis=0)[:, None]
    return np.linalg.qr(standardized, mode="r") * len(standardized) ** 0.5


def create_design(context: SolveContext, tasks: Array, mask: Array, has_intercept: bool) -> Design:
    """Whiten the masked rows. The intercept, if there is one, is the last feature."""
    layout = context.layout
    config = context.config
    row_count = int(mask.sum())
    transform, inverse = _compute_whitening(context, mask, has_intercept)
    rows = RowSelection(mask, tasks, layout.q, transform)
    gram = query_table(context, TableGramRequest(rows))["gram"]
    energy = float(gram[-1, -1]) / row_count or 1.0
    task_count = len(np.unique(tasks[mask]))
    min_variance = config.min_noise_fraction * energy * row_count / task_count
    mean_prior = transform[:0]
    if row_count < config.min_oversampling_ratio * len(inverse):
        mean_prior = _create_mean_prior(transform, inverse, has_intercept) / energy**0.5
    if row_count <= len(inverse):  # the mean interpolates, and H must stay far above its rounding
        min_variance = config.min_noise_fraction**0.5 * energy
    intercept = inverse[:, layout.n - (has_intercept and task_count > 1) :]
    return Design(
        rows=rows,
        inverse=inverse,
        gram=gram[:-1, :-1],
        row_count=row_count,
        task_count=task_count,
        target_energy=energy,
        min_noise=min_variance**0.5,
        mean_prior=mean_prior,
        intercept=intercept / np.linalg.norm(intercept, axis=0),
    )
