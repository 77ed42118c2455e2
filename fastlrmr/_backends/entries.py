"""The kernels of matrix completion, for the nodes and the server."""

from .._kernels.entries.moments import (
    average_moments,
    create_point_moments,
    get_diagonals,
    invert_cholesky_factors,
    multiply_triangles,
    replace_means,
    transform_moments,
    unpack_triangles,
)
from .._kernels.entries.posterior import compute_posteriors, find_singular_lines
from .._kernels.entries.residuals import (
    LineLosses,
    LineModel,
    compute_line_losses,
    compute_weighted_equations,
)
from .._kernels.entries.sweep import Lines, compute_normal_equations, project_products

__all__ = [
    "LineLosses",
    "LineModel",
    "Lines",
    "average_moments",
    "compute_line_losses",
    "compute_normal_equations",
    "compute_posteriors",
    "compute_weighted_equations",
    "create_point_moments",
    "find_singular_lines",
    "get_diagonals",
    "invert_cholesky_factors",
    "multiply_triangles",
    "project_products",
    "replace_means",
    "transform_moments",
    "unpack_triangles",
]
