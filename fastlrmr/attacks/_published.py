"""Attacks from the literature."""

from dataclasses import dataclass

import numpy as np

from .._base.linalg import adjoint, gaussian, orthonormal, real_rows, squared_norms
from .._base.types import Array
from .._base.validation import check_count
from ._search import estimate_squared_diameter, search_worst_message
from ._view import View


def _compute_sample_deviation(honest: Array) -> Array:
    """Return each real coordinate's standard deviation with ddof=1, or zero for one node."""
    honest = honest.astype(np.result_type(honest, 1.0), copy=False)
    deviation = real_rows(honest).std(axis=0, ddof=min(len(honest) - 1, 1))
    return deviation.view(honest.dtype).reshape(honest.shape[1:])


@dataclass(frozen=True)
class ReverseGradient:
    """Send -`scale` times the mean of all L true arrays.

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> honest, own = np.array([[9.0], [11.0]]), np.array([[10.0]])
    >>> view = lr.attacks.View(honest, own, "gradient", 1, None, None, None)
    >>> lr.attacks.ReverseGradient(scale=3)(view)
    array([-30.])
    """

    scale: float = 10.0

    def __call__(self, view: View) -> Array:
        total = np.add.reduce(view.honest) + np.add.reduce(view.own)
        return total * (-self.scale / (len(view.honest) + len(view.own)))


@dataclass(frozen=True)
class Constant:
    """Send `value` in every entry.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> p = lr.make_problem(n=30, q=30, rank=2, m=60)
    >>> adversary = lr.Adversary(lr.attacks.Constant(value=1e30), nodes=[1])
    >>> lr.recover(p.A, p.Y, rank=2, nodes=4, adversary=adversary).suspects
    [1]
    """

    value: float = 1000.0

    def __call__(self, view: View) -> float:
        return self.value


@dataclass(frozen=True)
class Alternating:
    """Send `value` with the sign (-1)^(i + j).

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> honest, own = np.zeros((2, 3)), np.zeros((1, 3))
    >>> view = lr.attacks.View(honest, own, "gradient", 1, None, None, None)
    >>> lr.attacks.Alternating(value=5)(view)
    array([ 5., -5.,  5.])
    """

    value: float = 1000.0

    def __call__(self, view: View) -> Array:
        return self.value * (-1.0) ** np.indices(view.own.shape[1:]).sum(axis=0)


@dataclass(frozen=True)
class Orthogonal:
    """Send a basis or direction orthogonal to the honest one, `scale` times as long.

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> honest, own = np.array([[[3.0], [0.0]]]), np.zeros((1, 2, 1))
    >>> view = lr.attacks.View(honest, own, "gradient", 1, None, np.random.default_rng(0), None)
    >>> abs(lr.attacks.Orthogonal(scale=2)(view)).round(9).ravel()
    array([0., 6.])
    """

    scale: float = 10.0

    def __call__(self, view: View) -> Array:
        first = view.honest[0]
        if first.ndim < 2:
            return self.scale * view.mean
        message = gaussian(view.rng, first.shape, first.dtype)
        length = np.linalg.norm(first)
        if view.kind in ("basis", "power") and len(first) >= 2 * first.shape[1]:
            # Each node's basis has its own rotation, so their mean is uninformative.
            span = orthonormal((view.honest @ (adjoint(view.honest) @ first)).sum(axis=0))
            message = orthonormal(message - span @ (adjoint(span) @ message))
        else:
            mean = view.mean
            message -= mean * np.vdot(mean, message) / (np.vdot(mean, mean) + 1e-300)
        return message * (self.scale * length / (np.linalg.norm(message) + 1e-300))


@dataclass(frozen=True)
class InnerProduct:
    """Send -`tau` times the honest mean: inner product manipulation (IPM), or a sign flip at 1.

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> honest, own = np.array([[9.0], [11.0]]), np.array([[10.0]])
    >>> view = lr.attacks.View(honest, own, "gradient", 1, None, None, None)
    >>> lr.attacks.InnerProduct(tau=2)(view)
    array([-20.])
    """

    tau: float = 0.5

    def __call__(self, view: View) -> Array:
        return -self.tau * view.mean


@dataclass(frozen=True)
class LittleIsEnough:
    """Send the honest mean plus `tau` standard deviations: "a little is enough" (ALIE).

    As in ByzFL, the deviation has ddof=1. Real and imaginary parts are separate coordinates.

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> honest, own = np.array([[9.0], [11.0]]), np.array([[10.0]])
    >>> view = lr.attacks.View(honest, own, "gradient", 1, None, None, None)
    >>> lr.attacks.LittleIsEnough(tau=0.5)(view).round(3)
    array([10.707])
    """

    tau: float = 1.5

    def __call__(self, view: View) -> Array:
        return view.mean + self.tau * _compute_sample_deviation(view.honest)


@dataclass(frozen=True)
class MinMax:
    """Send mu - gamma sigma, with the largest gamma that stays within the honest diameter.

    Among hundreds of nodes the diameter is searched for in linear time, and may come out short.

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> honest, own = np.array([[9.0], [11.0]]), np.array([[10.0]])
    >>> view = lr.attacks.View(honest, own, "gradient", 1, None, None, None)
    >>> lr.attacks.MinMax()(view)  # as far from 11 as 9 is
    array([9.])
    """

    def __call__(self, view: View) -> Array:
        mean = view.mean
        deviation = _compute_sample_deviation(view.honest)
        offsets = real_rows(view.honest - mean)
        direction = real_rows(np.asarray(deviation, view.honest.dtype)[None])[0]
        along = offsets @ direction
        length = direction @ direction
        if not length > 0:
            return mean
        margin = np.maximum(estimate_squared_diameter(offsets) - squared_norms(offsets), 0)
        along = along / length
        margin = margin / length
        return mean - (np.sqrt(along**2 + margin) - along).min() * deviation


@dataclass(frozen=True)
class Mimic:
    """Send a copy of the `target`-th honest node's array.

    If fewer honest nodes reply, the index wraps around.

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> honest, own = np.array([[9.0], [11.0]]), np.array([[10.0]])
    >>> view = lr.attacks.View(honest, own, "gradient", 1, None, None, None)
    >>> lr.attacks.Mimic(target=1)(view)
    array([11.])
    """

    target: int = 0

    def __call__(self, view: View) -> Array:
        return view.honest[self.target % len(view.honest)]


@dataclass(frozen=True)
class Gaussian:
    """Send independent Gaussian noise of standard deviation `scale`.

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> honest, own = np.zeros((2, 10_000)), np.zeros((1, 10_000))
    >>> view = lr.attacks.View(honest, own, "gradient", 1, None, np.random.default_rng(0), None)
    >>> round(lr.attacks.Gaussian(scale=5)(view).std())
    5
    """

    scale: float = 100.0

    def __call__(self, view: View) -> Array:
        return self.scale * gaussian(view.rng, view.own.shape, view.own.dtype)


@dataclass(frozen=True)
class Adaptive:
    """Send the mu + t mu or mu + t sigma that moves the aggregate furthest, searched each time.

    t has either sign and one of `tries` sizes, from a tenth of the honest spread to 1000 times.
    The search selects a direction, then the size along it, and then a direction again.

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> honest, own = np.array([[9.0], [11.0]]), np.array([[10.0]])
    >>> view = lr.attacks.View(honest, own, "gradient", 1, None, None, lambda sent: sent.clip(9))
    >>> lr.attacks.Adaptive()(view)  # a rule that only clips from below
    array([1010.])
    """

    tries: int = 8

    def __post_init__(self) -> None:
        check_count("tries", self.tries, 2)

    def __call__(self, view: View) -> Array:
        mean = view.mean
        deviation = view.deviation
        along_mean = mean * (np.linalg.norm(deviation) / (np.linalg.norm(mean) + 1e-300))
        clean = view.aggregate(view.own)

        def measure_error(message: Array) -> float:
            moved = view.aggregate(message)
            if view.kind == "basis":
                return -float(np.linalg.norm(adjoint(clean) @ moved))
            return float(np.linalg.norm(moved - clean))

        return search_worst_message(
            mean, [along_mean, -along_mean, deviation, -deviation], self.tries, measure_error
        )
