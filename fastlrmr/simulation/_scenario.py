"""Make the nodes of a problem unlike each other, and poison the data of some."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from .._base.arrays import to_array
from .._base.linalg import gaussian
from .._base.types import Array
from .._base.validation import check_choice, check_count
from .._data.dataset import load
from .._data.splits import Split, compute_shard_edges, split_named
from .._problems import Problem

Poison = Callable[[Array, np.random.Generator], Array]

SPREADS = ("noise_spread", "scale_spread", "size_spread")
_SCALES, _NOISE, _POISON = 1, 2, 3  # a random stream each, so that none shifts another's draws


def _compute_rms(values: Array) -> float:
    return float(np.linalg.norm(values)) / values.size**0.5


POISONS: dict[str, Poison] = {
    "flip": lambda y, rng: -y,
    "shuffle": lambda y, rng: rng.permutation(y),
    "noise": lambda y, rng: _compute_rms(y) * gaussian(rng, y.shape, y.dtype),
}


@dataclass(frozen=True)
class Scenario:
    """How the nodes differ. Each spread is the ratio of the largest value to the smallest."""

    noise: Any = 0.0  # that the problem already has, at every node
    noise_spread: float = 1
    scale_spread: float = 1
    size_spread: float = 1
    poison: str | Poison | None = None
    poisoned: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        for name in SPREADS:
            if not (
                isinstance(spread := getattr(self, name), Real) and 1 <= float(spread) < np.inf
            ):
                raise ValueError(f"{name} must be a finite ratio of at least 1; got {spread!r}")
        if self.poison is not None and not callable(self.poison):
            check_choice("poison, unless it is a function,", self.poison, POISONS)

    def apply(self, problem: Any, nodes: Any, split: str, seed: int) -> tuple[Any, Any]:
        """Return the problem as the nodes hold it, and the `nodes` to solve it with."""
        if not self.poisoned and all(getattr(self, name) == 1 for name in SPREADS):
            return problem, nodes
        if not (isinstance(problem, Problem) and isinstance(problem.Y, np.ndarray)):
            raise ValueError("the spreads and poison need a fastlrmr.Problem whose Y is an array")
        if problem.magnitudes and (self.scale_spread != 1 or self.poison == "flip"):
            raise ValueError(
                "scale_spread and poison='flip' need linear measurements; leave them out for "
                "magnitudes"
            )
        sharing = split_named(split)
        if self.size_spread != 1:
            total = problem.Y.shape[0 if sharing.shared_columns else 1]
            nodes = _compute_shard_sizes(nodes, total, self.size_spread)
        return self._transform_problem(
            problem, _assign_owners(problem, nodes, sharing), seed
        ), nodes

    def _transform_problem(self, problem: Problem, owners: Array, seed: int) -> Problem:
        def create_rng(purpose: int) -> np.random.Generator:
            return np.random.default_rng([seed, purpose])

        if self.scale_spread != 1:
            problem = _apply_node_scales(problem, owners, self.scale_spread, create_rng(_SCALES))
        Y = problem.Y.copy()
        if self.noise_spread != 1:
            # Only the part of complex noise that lies along a measurement changes its magnitude.
            along = 0.5**0.5 if problem.magnitudes and problem.U.dtype.kind == "c" else 1
            Y += along * _draw_extra_noise(
                Y, owners, self.noise, self.noise_spread, create_rng(_NOISE)
            )
        if self.poison is not None:
            poison = POISONS[self.poison] if isinstance(self.poison, str) else self.poison
            _apply_poison(Y, owners, self.poisoned, poison, create_rng(_POISON))
        return replace(problem, Y=abs(Y) if problem.magnitudes else Y)


def _compute_shard_sizes(nodes: Any, total: int, spread: float) -> list[int]:
    """Return shares of at least 1 that grow geometrically."""
    check_count("nodes, when there is a size_spread,", nodes, 1, total)
    ends = np.geomspace(1, spread, nodes).cumsum()
    ends = np.maximum(np.rint(ends * total / ends[-1]), np.arange(1, nodes + 1))
    return np.sort(np.diff(ends, prepend=0)).astype(int).tolist()


def _assign_owners(problem: Problem, nodes: Any, split: Split) -> Array:
    """Return the node that holds each entry of Y."""
    if problem.completion:
        edges = compute_shard_edges(nodes, np.array([len(problem.A)]), "columns")[:, 0]
        return np.broadcast_to(np.arange(len(edges) - 1).repeat(np.diff(edges)), problem.Y.shape)
    blocks = split.share_out(load(problem.A, problem.Y), nodes)
    node = np.arange(len(blocks.bounds) - 1).repeat(np.diff(blocks.bounds))
    order = blocks.y_start.argsort()
    return node[order].repeat(blocks.rows[order]).reshape(problem.Y.shape[::-1]).T


def _apply_node_scales(
    problem: Problem, owners: Array, spread: float, rng: np.random.Generator
) -> Problem:
    """Give each node's features scales of its own, and keep the noise as it was."""
    if problem.completion or not isinstance(problem.A, np.ndarray):
        raise ValueError("scale_spread needs a problem whose A is an array of matrices")
    base_scales = np.geomspace(1, spread, problem.A.shape[2])
    scales = rng.permuted(
        np.tile(base_scales / _compute_rms(base_scales), (owners.max() + 1, 1)), axis=1
    )
    A = problem.A.copy()
    Y = problem.Y.copy()
    for k, x in enumerate(problem.X.T):  # a column at a time, to hold only one more A
        A[k] *= scales[owners[:, k]]
        Y[:, k] += (A[k] - problem.A[k]) @ x
    return replace(problem, A=A, Y=Y)


def _draw_extra_noise(
    Y: Array, owners: Array, noise: float, spread: float, rng: np.random.Generator
) -> Array:
    """Return what raises the noise from `noise` at node 0 to `spread` times that at the last."""
    factors = np.geomspace(1, spread, owners.max() + 1)
    present = noise * _compute_rms(Y) / (1 + noise**2) ** 0.5
    return present * np.sqrt(factors**2 - 1)[owners] * gaussian(rng, Y.shape, Y.dtype)


def _apply_poison(
    Y: Array, owners: Array, nodes: tuple[int, ...], poison: Poison, rng: np.random.Generator
) -> None:
    for node in nodes:
        if not (own := owners == node).any():
            raise ValueError(f"node {node} is poisoned, but there are {owners.max() + 1} node(s)")
        Y[own] = to_array("what poison returns", poison(Y[own], rng))
