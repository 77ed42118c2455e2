"""The requests of the server. Each type fixes the shapes of its reply, and what it reads of A."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from .._base.types import Array
from .._kernels.round.prior import compute_energies
from .layout import Layout

Shapes = dict[str, tuple[int, ...]]
EMPTY = np.empty((0, 0))
_REAL_KINDS = ("factors", "row_counts")


def get_reply_dtype(kind: str, shape: tuple[int, ...], layout: Layout) -> type:
    """Return the type of an array in a reply. Only a matrix may be complex."""
    return layout.dtype if len(shape) == 2 and kind not in _REAL_KINDS else np.float64


@dataclass(frozen=True)
class BatchSpec:
    """The part of each node's data that a request reads."""

    offset: int = 0  # the first column, in an order that is spread across the columns
    size: int = 0  # the columns of the node that has the most; 0 for all
    fold: int = 0  # under sample splitting, the first fold of rows to use
    fold_count: int = 1

    def get_fraction(self, layout: Layout) -> float:
        return (self.size / layout.max_column_count or 1.0) / self.fold_count


FULL_BATCH = BatchSpec()


@dataclass(frozen=True, eq=False)
class ColumnModel:
    """All that is needed to fit a column: y = A basis b + noise, with a Gaussian prior on b.

    The probes are candidates for new directions. A strong ridge keeps them out of the fit.
    """

    basis: Array  # (n, r)
    probes: Array  # (n, p)
    prior_mean: Array  # (r,)
    prior_factor: Array  # (r, r) upper triangular, or empty for plain least squares
    noise: float = 1.0
    outlier_threshold: float = np.inf  # no smaller residual is down-weighted
    probe_ridge: float = 1.0  # in rows
    fixed_column_count: int = 0  # the leading columns of the basis, which do not move
    widens_prior: bool = True  # for a column whose y is far larger than the prior predicts

    # These follow from the fields above, and are not sent.
    rank: int = field(init=False)
    width: int = field(init=False)  # with the probes
    extended_basis: Array = field(init=False)  # (n, width)
    energies: Array = field(init=False)  # (r,) the prior's second moment of each entry of b
    deviations: Array = field(init=False)  # their roots
    total_energy: float = field(init=False)
    nbytes: int = field(init=False)

    def __post_init__(self) -> None:
        basis, probes = self.basis, self.probes
        extended_basis = np.concatenate([basis, probes], axis=1) if probes.size else basis
        energies, deviations, total_energy = compute_energies(self.prior_mean, self.prior_factor)
        vars(self).update(
            rank=basis.shape[1],
            width=extended_basis.shape[1],
            extended_basis=extended_basis,
            energies=energies,
            deviations=deviations,
            total_energy=total_energy,
            nbytes=extended_basis.nbytes + self.prior_mean.nbytes + self.prior_factor.nbytes,
        )


@dataclass(frozen=True, eq=False)
class Request:
    """One question to all nodes."""

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        """Return the kind and the shape of each array in one node's reply."""
        raise NotImplementedError

    def count_passes(self, layout: Layout) -> float:
        """Return the work on A. A product with all of A, or with its adjoint, is half a pass."""
        return 0.0

    @property
    def nbytes(self) -> int:
        return sum([getattr(value, "nbytes", 0) for value in vars(self).values()])

    @property
    def current_basis(self) -> Array | None:
        """The server's U, if the request holds it."""
        return getattr(getattr(self, "model", self), "basis", None)


# Units and whitening.


@dataclass(frozen=True, eq=False)
class ScaleRequest(Request):
    """The typical size of the node's columns of X."""

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        return {"scale": ()}


@dataclass(frozen=True, eq=False)
class SurveyRequest(Request):
    """The scale, the gain on A, the dispersion of the row sizes, and three flags on the rows."""

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        return {"scale": (), "gain": (), "features": (3,), "dispersion": ()}


@dataclass(frozen=True, eq=False)
class GramRequest(Request):
    """The mean of a^H a over the batch's rows a, times some vectors."""

    vectors: Array
    batch: BatchSpec

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        return {"gram_product": self.vectors.shape}

    def count_passes(self, layout: Layout) -> float:
        return self.batch.get_fraction(layout)


@dataclass(frozen=True, eq=False)
class DeviationRequest(Request):
    """The root mean square of each feature, from a sketch that the next two requests reuse."""

    sketch_size: int

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        return {"deviations": (layout.n,)}

    def count_passes(self, layout: Layout) -> float:
        return 1 / 2


@dataclass(frozen=True, eq=False)
class PrincipalRequest(Request):
    """The top directions of the scaled features, by subspace iteration from `vectors`."""

    sketch_size: int
    scales: Array
    vectors: Array

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        return {"basis": self.vectors.shape}


@dataclass(frozen=True, eq=False)
class CovarianceRequest(Request):
    """The covariance of the scaled features or, with `vectors`, of their parts along those."""

    sketch_size: int
    scales: Array
    vectors: Array

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        return {"covariance": (self.vectors.shape[1] or layout.n,) * 2}


# Spectral initialisation. X0 is a node's back-projection, whose columns are A_k^H y_k.


@dataclass(frozen=True, eq=False)
class EnergyRequest(Request):
    """The mean of y^2."""

    batch: BatchSpec

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        return {"energy": ()}

    def count_passes(self, layout: Layout) -> float:
        return self.batch.get_fraction(layout) / 2  # of X0, which the requests after it share


@dataclass(frozen=True, eq=False)
class BasisRequest(Request):
    """The node's own estimate of U, by iteration from `vectors`."""

    vectors: Array
    batch: BatchSpec = FULL_BATCH
    truncation: float = np.inf  # a larger y^2 is left out of X0
    product_count: int = 0  # for magnitudes, the blocks of the Krylov space

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        return {"basis": self.vectors.shape}

    def count_passes(self, layout: Layout) -> float:
        return self.product_count * self.batch.get_fraction(layout)


@dataclass(frozen=True, eq=False)
class PowerRequest(Request):
    """X0^H V, X0 V or X0 X0^H V, where V is the matrix of the node's group."""

    product: Literal["project", "lift", "both"]
    vectors: Array  # (groups, n or q, k)
    batch: BatchSpec = FULL_BATCH
    truncation: float = np.inf

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        length = layout.q if self.product == "project" else layout.n
        return {"power": (length, self.vectors.shape[-1])}


# Rounds.


@dataclass(frozen=True, eq=False)
class PublishedGradientRequest(Request):
    """The gradient of the published method at the node's own least-squares B, and B B^H."""

    basis: Array
    batch: BatchSpec

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        return {"gradient": self.basis.shape, "gram": self.basis.shape[1:] * 2, "loss": ()}

    def count_passes(self, layout: Layout) -> float:
        return self.batch.get_fraction(layout) * (2 if self.batch.fold_count > 1 else 1)


def _get_step_shapes(model: ColumnModel) -> Shapes:
    shapes = {"gradient": model.basis.shape, "probe": model.probes.shape}
    return {kind: shape for kind, shape in shapes.items() if shape[1]} | {"spread": ()}


@dataclass(frozen=True, eq=False)
class LocalStepRequest(Request):
    """The node's estimate of the error in U at its own B, and the moments of that B."""

    model: ColumnModel
    batch: BatchSpec

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        width = self.model.width
        moments = {"gram": (width, width), "score": (width + 1, width)}
        scalars: Shapes = dict.fromkeys(["loss", "noise", "dof", "penalty", "leverage"], ())
        return _get_step_shapes(self.model) | moments | scalars

    def count_passes(self, layout: Layout) -> float:
        return self.batch.get_fraction(layout) * (2 if self.batch.fold_count > 1 else 1)


@dataclass(frozen=True, eq=False)
class Tangent:
    """Replaces each y_k by A_k direction b_k, which is its change when U moves that way."""

    direction: Array  # (n, r)
    coefficients: Array = field(default_factory=lambda: EMPTY)  # (q, r); empty for the node's own

    @property
    def nbytes(self) -> int:
        return self.direction.nbytes + self.coefficients.nbytes


@dataclass(frozen=True, eq=False)
class FactorRequest(Request):
    """A factor of each block's [A_k basis, A_k probes, y_k], in real form, and its row count."""

    model: ColumnModel
    batch: BatchSpec
    tangent: Tangent | None = None
    phase_reference: Array = field(default_factory=lambda: EMPTY)  # (q, r) b that gives y its phase

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        column_count, side = self.batch.size or layout.q, layout.parts * self.model.width + 1
        height = min(side, layout.parts * int(layout.max_rows.max()))
        return {"factors": (column_count, side, height), "row_counts": (column_count,)}

    def count_passes(self, layout: Layout) -> float:
        return self.batch.get_fraction(layout) / (1 if self.phase_reference.size else 2)


@dataclass(frozen=True, eq=False)
class SharedStepRequest(Request):
    """The mean over the node's rows of -a^H e multiplier^H, for the residuals e at a given B."""

    model: ColumnModel
    batch: BatchSpec
    coefficients: Array  # (columns, r + p)
    multipliers: Array  # (columns, r + p)
    outlier_limits: Array  # (columns,) on the squared residual
    tangent: Tangent | None = None

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        return _get_step_shapes(self.model)

    def count_passes(self, layout: Layout) -> float:
        return self.batch.get_fraction(layout) / 2


# Identifiability, and the end of a solve.


@dataclass(frozen=True, eq=False)
class CurvatureRequest(Request):
    """The Gauss-Newton matrix of U, with the node's own B eliminated, times a direction."""

    model: ColumnModel
    tangent: Tangent

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        return {"gradient": self.model.basis.shape, "loss": ()}

    def count_passes(self, layout: Layout) -> float:
        return 1.0


@dataclass(frozen=True, eq=False)
class DriftRequest(Request):
    """How far each row of the node's columns of X moves when U moves along a direction."""

    model: ColumnModel
    tangent: Tangent

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        return {"drift": (layout.n,)}

    def count_passes(self, layout: Layout) -> float:
        return 1 / 2


@dataclass(frozen=True, eq=False)
class StructureRequest(Request):
    """The top eigenvalue of the back-projected residuals at a given B, over that of noise."""

    model: ColumnModel
    coefficients: Array  # (q, r)
    node_mask: Array  # (L,) the nodes that compute it; the others reply 0

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        return {"structure": ()}

    def count_passes(self, layout: Layout) -> float:
        return float(layout.shard_sizes @ self.node_mask / layout.measurement_count / 2)


@dataclass(frozen=True, eq=False)
class NullSpace:
    """A direction in which U can move without changing the measurements."""

    direction: Array  # (n, r), for a unit relative change of X
    resolution: float  # a smaller relative move of a row or a column is none
    rows: Array  # the rows of X that account for it; it blames a column that moves in others


@dataclass(frozen=True, eq=False)
class FinalRequest(Request):
    """The node's own B, which it keeps unless the columns are shared, and how well that fits."""

    model: ColumnModel
    null_space: NullSpace | None = None

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        if layout.has_shared_columns:
            return {"coefficients": (self.model.rank, layout.q), "solved": (layout.q,)}
        return {"loss": (), "unsolved": ()}
