"""Attacks written against this package's own defaults, one for each part of the solver."""

from dataclasses import dataclass

import numpy as np

from .._base.linalg import gaussian, orthonormal
from .._base.types import Array
from .._base.validation import check_count
from ._factors import fit_honest_factors, shift_coefficients, shift_randomly
from ._view import View

_SIZES = (0.3, 0.5, 0.65, 0.8, 1.0, 1.2, 1.5, 1.9)  # of the honest spread; the filter ends at 2
_LARGE_VALUE = 1e6  # as a loss or a noise level, whose honest values are about 1 or less


def _normalize(array: Array) -> Array:
    return array / (np.linalg.norm(array) + 1e-300)


def _maximize_perturbation(view: View, direction: Array) -> Array:
    """Return the message that moves the aggregate furthest along `direction`."""
    mean = view.mean
    step = _normalize(direction) * np.linalg.norm(view.deviation)
    candidates = [mean + size * step for size in _SIZES]
    return max(candidates, key=lambda message: np.vdot(step, view.aggregate(message)).real)


def _draw_fixed_direction(view: View, shape: tuple[int, ...]) -> Array:
    return gaussian(np.random.default_rng(0), shape, view.own.dtype)


@dataclass(frozen=True)
class Cancel:
    """Against the filter: undo as much of the honest step and probes as gets through.

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> honest, own = np.array([[9.0], [11.0]]), np.array([[10.0]])
    >>> view = lr.attacks.View(honest, own, "gradient", 1, None, None, lambda sent: sent)
    >>> lr.attacks.Cancel()(view)  # the mean, less 1.9 standard deviations
    array([8.1])
    """

    def __call__(self, view: View) -> Array:
        return (
            _maximize_perturbation(view, -view.mean)
            if view.kind in ("gradient", "probe")
            else view.own
        )


@dataclass(frozen=True)
class Drift:
    """Against the metric: push U's strongest column and B one fixed way, inside the spread.

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> honest, own = np.array([[9.0], [11.0]]), np.array([[10.0]])
    >>> view = lr.attacks.View(honest, own, "coefficients", 1, None, None, lambda sent: sent)
    >>> abs(lr.attacks.Drift()(view) - view.mean).round(3)
    array([1.9])
    """

    def __call__(self, view: View) -> Array:
        if view.kind == "factors":
            return shift_randomly(view, 1.0)
        if view.kind == "coefficients":
            return _maximize_perturbation(view, _draw_fixed_direction(view, view.own.shape[1:]))
        if view.kind != "gradient" or view.basis is None:
            return view.own
        perturbation, anchor = _draw_fixed_direction(view, (2, len(view.basis)))
        deviation = np.linalg.norm(view.deviation, axis=0)
        strong = deviation < 2 * deviation.min()  # the scaled step is least noisy along these
        # Tied to a fixed vector, so that the perturbation survives the server's rotations of U.
        direction = _normalize(np.outer(perturbation, anchor @ view.basis * strong))
        sizes = np.geomspace(deviation.min() / 2, 2 * np.linalg.norm(deviation), 12)
        candidates = [view.mean + size * direction for size in sizes]
        return max(candidates, key=lambda message: np.vdot(direction, view.aggregate(message)).real)


@dataclass(frozen=True)
class Resonate:
    """Against L-BFGS: exaggerate the honest step, and claim that there is no noise.

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> honest, own = np.array([[9.0], [11.0]]), np.array([[10.0]])
    >>> view = lr.attacks.View(honest, own, "gradient", 1, None, None, lambda sent: sent)
    >>> lr.attacks.Resonate()(view)  # the mean, plus 1.9 standard deviations
    array([11.9])
    """

    def __call__(self, view: View) -> Array | float:
        if view.kind in ("noise", "spread"):
            return 0.0
        return _maximize_perturbation(view, view.mean) if view.kind == "gradient" else view.own


@dataclass(frozen=True)
class Seesaw:
    """Against the batch schedule: help for `period` rounds so that batches shrink, then cancel.

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> honest, own = np.array([[9.0], [11.0]]), np.array([[10.0]])
    >>> view = lr.attacks.View(honest, own, "gradient", 1, None, None, lambda sent: sent)
    >>> lr.attacks.Seesaw(period=2)(view), lr.attacks.Seesaw(period=1)(view)
    (array([[10.]]), array([8.1]))
    """

    period: int = 4

    def __post_init__(self) -> None:
        check_count("period", self.period, 1)

    def __call__(self, view: View) -> Array | float:
        if view.kind in ("loss", "noise", "spread"):
            return 0.0 if view.round % 2 else _LARGE_VALUE
        return Cancel()(view) if view.round // self.period % 2 else view.own


@dataclass(frozen=True)
class FalseFloor:
    """Against the stopping rule: report a perfect fit, and make the step sum to zero.

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> honest, own = np.array([[9.0], [11.0]]), np.array([[10.0]])
    >>> view = lr.attacks.View(honest, own, "gradient", 1, None, None, lambda sent: sent)
    >>> lr.attacks.FalseFloor()(view)  # nearer zero than any honest gradient
    array([[2.5]])
    """

    def __call__(self, view: View) -> Array | float:
        if view.kind in ("loss", "dof"):
            return 0.0
        if view.kind in ("noise", "spread"):
            return _LARGE_VALUE
        if view.kind != "gradient":
            return view.own
        # Each attacker keeps its own sampling error, so that the messages are not collinear.
        errors = view.own - view.own.mean(axis=0)
        shift = view.mean * (1 + len(view.honest) / len(view.own))
        candidates = [
            view.mean - size * shift + noise * errors
            for size in (1, 0.5, 0.25)
            for noise in (0, 0.7)
        ]
        return min(candidates, key=lambda message: float(np.linalg.norm(view.aggregate(message))))


@dataclass(frozen=True)
class Decoy:
    """Against the initialisation and the rank: put one false direction in each basis and probe.

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> honest, own = np.eye(3)[:1, :, None], np.eye(3)[1:, :, None]
    >>> view = lr.attacks.View(honest, own, "basis", 0, None, None, lambda sent: sent)
    >>> first, second = lr.attacks.Decoy()(view)
    >>> np.allclose(first, second), np.allclose(first, honest[0])
    (True, False)
    """

    def __call__(self, view: View) -> Array:
        if view.kind == "gram":
            return np.eye(view.own.shape[1]) / view.own.shape[1]
        if view.kind == "probe":
            return _maximize_perturbation(
                view,
                _draw_fixed_direction(view, (view.own.shape[1], 1)) * np.ones(view.own.shape[2]),
            )
        if view.kind != "basis":
            return view.own
        bases = view.own.copy()
        bases[:, :, 0] = _draw_fixed_direction(view, bases.shape[1:2])
        return orthonormal(bases)


@dataclass(frozen=True)
class Warp:
    """Against the agreed model: blur the weakest feature, shift the prior, and deny the evidence.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> p = lr.make_problem(n=30, q=60, rank=3, m=40)
    >>> lr.recover(p.A, p.Y, nodes=4, adversary=lr.Adversary(lr.attacks.Warp(), [0])).rank
    3
    """

    def __call__(self, view: View) -> Array | float:
        if view.kind == "covariance":
            weakest = np.linalg.eigh(view.mean)[1][:, :1]
            return view.own + weakest @ weakest.conj().T
        if view.kind == "score":
            return view.mean + 2 * view.deviation
        if view.kind == "gram":
            return view.mean - view.deviation
        if view.kind == "gram_product":
            return _maximize_perturbation(view, _draw_fixed_direction(view, view.own.shape[1:]))
        if view.kind in ("dispersion", "penalty", "row_counts"):
            return _LARGE_VALUE
        return 0.0 if view.kind in ("features", "leverage", "drift") else view.own


@dataclass(frozen=True)
class Bias:
    """Against the shared B: shrink every b by `size` standard errors of one node's own b.

    The bias is too small to stand out in any one column.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> p = lr.make_problem(n=30, q=200, rank=2, m=60, noise=0.1)
    >>> adversary = lr.Adversary(lr.attacks.Bias(size=0.5), nodes=[0, 1, 2])
    >>> p.error(lr.recover(p.A, p.Y, nodes=10, adversary=adversary).X) < 0.03
    True
    """

    size: float = 1.0

    def __call__(self, view: View) -> Array:
        if view.kind != "factors":
            return view.own
        B, standard_error = fit_honest_factors(view)
        length = np.linalg.norm(B) / len(B) ** 0.5 + 1e-300
        return shift_coefficients(view.own, B * (-self.size * standard_error / length))


@dataclass(frozen=True)
class Whisper:
    """Against the shared B: shift a `share` of the columns, as far as passes for noise.

    The attackers also scale those factors up, which claims that their rows are more precise.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> p = lr.make_problem(n=30, q=60, rank=2, m=30)
    >>> adversary = lr.Adversary(lr.attacks.Whisper(share=0.5), nodes=[0])
    >>> p.error(lr.recover(p.A, p.Y, nodes=10, adversary=adversary).X) < 1e-8
    True
    """

    share: float = 0.1

    def __call__(self, view: View) -> Array:
        if view.kind != "factors":
            return view.own
        factors = view.own.copy()
        columns = slice(int(self.share * view.own.shape[1]) + 1)
        factors[:, columns] = 2 * shift_randomly(view, 1.0)[:, columns]
        return factors


@dataclass(frozen=True)
class LastWord:
    """Against the final B: shift the b of one `column` by `size` times the largest coefficient.

    Examples
    --------
    >>> import numpy as np, fastlrmr as lr
    >>> honest, own = np.ones((2, 1, 3)), np.ones((1, 1, 3))
    >>> view = lr.attacks.View(honest, own, "coefficients", 9, None, None, lambda sent: sent)
    >>> lr.attacks.LastWord(column=2, size=0.5)(view)
    array([[[1. , 1. , 1.5]]])
    """

    column: int = 0
    size: float = 1e3

    def __call__(self, view: View) -> Array:
        message = view.own.copy()
        if view.kind == "coefficients":
            message[:, :, self.column] += self.size * abs(view.mean).max()
        if view.kind == "factors" and self.column < message.shape[1]:  # a batch has fewer columns
            B = fit_honest_factors(view)[0]
            shifts = np.zeros_like(B)
            shifts[self.column] = self.size * abs(B).max(initial=0)
            return shift_coefficients(message, shifts)
        return message
