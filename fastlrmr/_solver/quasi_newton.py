"""The step in U: L-BFGS on the nodes' preconditioned gradient, with a bound on its length.

The gradient is an estimate of the error in U, so the plain step has a length of about 1. Inner
products weigh each column by its direction's energy, which makes them inner products of changes
in X.
"""

from typing import NamedTuple

from .._base.types import Array
from .._kernels.round.secant import append_move


class StepMemory(NamedTuple):
    vectors: Array | None = None  # (2 k, n, r) the gradient and the move of each recent full round
    max_length: float = 2.0  # of a move, over that of its gradient

    def rotate(self, rotation: Array) -> "StepMemory":
        """Follow a change of basis from U to U rotation."""
        if self.vectors is None:
            return self
        rotated = self.vectors.reshape(-1, len(rotation)).dot(rotation)
        return StepMemory(rotated.reshape(self.vectors.shape), self.max_length)


class Move(NamedTuple):
    value: Array  # (n, r)
    memory: StepMemory  # with this move
    decrease: float  # the squared gradient, or what L-BFGS predicts if that is larger


def compute_step_size(step_variance: float, step_ratio: float = 0) -> float:
    """Return the factor on a gradient that is used without a memory.

    1 / (1 + variance) is best for exact data. A `step_ratio` near 1 shows that the step is mostly
    noise, and shrinks it as the estimator of James and Stein does. Byzantine nodes can fake that,
    so it at most halves the size.
    """
    step_size = 1 / (1 + step_variance)
    return min(step_size, max(1 - 1 / step_ratio, step_size / 2)) if step_ratio else step_size


def compute_move(
    memory: StepMemory, gradient: Array, metric: Array, step_size: float, memory_size: int
) -> Move:
    """Return the move of U. `metric`, (r,), has the energies' roots.

    With no memory, the move is `step_size` times the negative gradient. No column of U turns by
    more than 45 degrees.
    """
    vectors, max_length, decrease = append_move(
        memory.vectors, gradient, metric, memory.max_length, step_size
    )
    kept_vectors = vectors[-2 * memory_size :] if memory_size and gradient.size else None
    return Move(vectors[-1], StepMemory(kept_vectors, max_length), decrease)
