"""The requests of matrix completion.

A table of moments has a row for each vector v: the mean of v, and then the lower triangle of the
mean of v v^T.
"""

from dataclasses import dataclass

from .._base.types import Array
from .._data.entry_units import EntryUnits
from .layout import Layout
from .messages import Request, Shapes


@dataclass(frozen=True, eq=False)
class EntrySpreadRequest(Request):
    """The log spread of a typical row and a typical column, and each row's relative to that."""

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        scalars: Shapes = dict.fromkeys(["has_column_scales", "tied_spread"], ())
        return {"log_spreads": (2,), "row_log_scales": (layout.n,)} | scalars


@dataclass(frozen=True, eq=False)
class EntryScaleRequest(Request):
    """The typical size of the node's entries, in some units."""

    units: EntryUnits

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        return {"scale": ()}


@dataclass(frozen=True, eq=False)
class EntryModel:
    """All that is needed to fit a column to its observed entries, given the posterior of U."""

    row_moments: Array  # (n, r + r (r + 1) / 2)
    prior_equations: Array  # (r, r + 1) [T, T mean] for b, whose prior precision is T^T T
    noise: float
    outlier_threshold: float  # a larger residual is down-weighted
    units: EntryUnits
    overfit: float = 0.0  # the unknowns of U that the entries decide, for each entry

    @property
    def rank(self) -> int:
        return len(self.prior_equations)

    @property
    def basis(self) -> Array:
        return self.row_moments[:, : self.rank]

    @property
    def nbytes(self) -> int:
        return self.row_moments.nbytes + self.prior_equations.nbytes + self.units.nbytes


@dataclass(frozen=True, eq=False)
class EntryStepRequest(Request):
    """The node's normal equations for each row of U, and the moments of its b_k."""

    model: EntryModel

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        rank = self.model.rank
        return {
            "gradient": (layout.n, rank),
            "curvature": (layout.n, rank * (rank + 1) // 2),
            "moments": (rank + 1, rank),
            "loss": (),
            "noise": (),
            "inlier_noise": (),
        }

    def count_passes(self, layout: Layout) -> float:
        return 1.0


@dataclass(frozen=True, eq=False)
class EntryGramRequest(Request):
    """For each row, the sum of b_k b_k^T over the node's entries, without the b_k's variance."""

    model: EntryModel

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        return {"curvature": (layout.n, self.model.rank * (self.model.rank + 1) // 2)}

    def count_passes(self, layout: Layout) -> float:
        return 1.0


@dataclass(frozen=True, eq=False)
class EntryCurvatureRequest(Request):
    """The Gauss-Newton matrix of some rows of U, with B eliminated, times a direction."""

    model: EntryModel
    row_mask: Array  # (n,) 1 for a row whose entries count, and 0 for the others
    direction: Array  # (n, r)

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        return {"gradient": self.direction.shape, "loss": ()}

    def count_passes(self, layout: Layout) -> float:
        return 1.0


@dataclass(frozen=True, eq=False)
class EntryFinalRequest(Request):
    """The node keeps its B. It tells how well that fits, and how many columns are undetermined."""

    model: EntryModel
    row_mask: Array  # (n,) 1 for a row that is determined, and 0 for the others

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        return {"loss": (), "unsolved": ()}
