"""The requests that only federated PCA sends. A node's samples are the columns of its X0."""

from dataclasses import dataclass

from .._base.types import Array
from .._protocol.layout import Layout
from .._protocol.messages import Request, Shapes


@dataclass(frozen=True, eq=False)
class CenterRequest(Request):
    """The mean of the node's samples, which it then subtracts from them."""

    unit: float
    covariance_factor: Array | None = None  # (n, k) in `unit`; the node adds its outer product

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        return {"mean": (layout.n, 1)}


@dataclass(frozen=True, eq=False)
class SpectrumRequest(Request):
    """The node's total variance, and its covariance within a basis as a fraction of that."""

    basis: Array

    def get_reply_shapes(self, layout: Layout) -> Shapes:
        return {"gram": self.basis.shape[1:] * 2, "log_variance": ()}
