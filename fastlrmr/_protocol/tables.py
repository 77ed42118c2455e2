"""The requests of the mixed model. A is a table's design, with one row for each sample."""

from dataclasses import dataclass
from typing import NamedTuple

from .._base.types import Array
from .layout import Layout
from .messages import Request, Shapes


class RowSelection(NamedTuple):
    """The rows that a request sums, the group of each, and the coordinates of its reply."""

    mask: Array  # (N,) whether a row counts
    groups: Array  # (N,) from 0 to group_count - 1
    group_count: int
    transform: Array  # (n, p); the request is on A times this


class PosteriorFactors(NamedTuple):
    """The posterior covariance of each group's coefficients x = mean + basis z, in factors."""

    basis: Array  # (p, r)
    local_factors: Array  # (groups, r, r) K, where K^T K is the covariance of z given the mean
    sensitivities: Array  # (groups, r, p) minus the derivative of z in the mean
    mean_factor: Array  # (p, p) K, where K^T K is the covariance of the mean


@dataclass(frozen=True, eq=False)
class TableSurveyRequest(Request):
    """The deviations from the column medians: by row, and as mean squares by site and column."""

    site_count: int

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        row_shape = (layout.measurement_count,)
        return {
            "target_deviations": row_shape,
            "feature_deviations": row_shape,
            "site_energies": (self.site_count, layout.n + 1),
        }


@dataclass(frozen=True, eq=False)
class WhiteningRequest(Request):
    """Coordinates in which the masked rows are isotropic, padded with zeros to `width` axes."""

    mask: Array
    width: int
    has_intercept: bool  # as the last feature, on which the others are then centred

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        return {
            "column_norms": (layout.n,),
            "column_means": (layout.n,),
            "axes": (layout.n, self.width),
            "singular_values": (self.width,),
        }

    def count_passes(self, layout: Layout) -> float:
        return self.width / 2


@dataclass(frozen=True, eq=False)
class TableGramRequest(Request):
    """The Gram matrix of [A, y]."""

    rows: RowSelection

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        return {"gram": (self.rows.transform.shape[1] + 1,) * 2}

    def count_passes(self, layout: Layout) -> float:
        return self.rows.transform.shape[1] / 2


@dataclass(frozen=True, eq=False)
class GroupProductRequest(Request):
    """For each group, [A basis, y - A mean]^T A."""

    rows: RowSelection
    basis: Array  # (p, r)
    mean: Array  # (p,)

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        return {"products": (self.rows.group_count, self.basis.shape[1] + 1, len(self.mean))}

    def count_passes(self, layout: Layout) -> float:
        return 1.0


@dataclass(frozen=True, eq=False)
class GroupScoreRequest(Request):
    """Each group's A^T e at its coefficients, and the sum over groups of A^T A times vectors."""

    rows: RowSelection
    coefficients: Array  # (groups, p)
    vectors: Array  # (groups, r, p)

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        return {
            "scores": self.coefficients.shape,
            "gram_products": self.vectors.shape[1:],
            "loss": (),
        }

    def count_passes(self, layout: Layout) -> float:
        return 1.0


@dataclass(frozen=True, eq=False)
class RowResidualRequest(Request):
    """Each row's residual, the two parts of its fitted value's variance, and sums by site.

    A row is unmeasured if it is outside the span of `inverse`, so that the fit cannot predict it.
    """

    rows: RowSelection
    coefficients: Array  # (groups, p)
    factors: PosteriorFactors
    inverse: Array  # (p, n) the left inverse of the transform
    site_count: int

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        row_kinds = ("residuals", "local_variances", "mean_variances", "unmeasured")
        row_shapes: Shapes = dict.fromkeys(row_kinds, (layout.measurement_count,))
        return row_shapes | {
            "site_scores": (self.site_count, len(self.inverse)),
            "site_leverages": (self.site_count,),
        }

    def count_passes(self, layout: Layout) -> float:
        return 1 + len(self.inverse) / 2
