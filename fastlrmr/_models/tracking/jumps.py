"""Tell a jump of the subspace from a rise of the noise.

Both raise the residual at the old U, which is an alarm. It becomes a change point only once
another U has removed most of that rise, and lies far enough from the old one to account for it.
Every residual here is a median over the nodes, so a minority can neither raise nor confirm one.
"""

from typing import NamedTuple

import numpy as np

from ..._base.linalg import orthonormal
from ..._base.types import Array
from ..._config import SolverConfig
from ..._protocol.transform import project_out
from ..._result import Result


class Alarm(NamedTuple):
    """A rise of the residual that is not yet explained."""

    batch_index: int
    U: Array  # before that batch, in the user's units
    residual: float  # of that batch at U
    expected_residual: float
    search_progress: float = 0.0  # since then, as in `ProbeSearch`


class ResidualAverage(NamedTuple):
    """A moving average of the residual that each batch has at the U before it."""

    value: float
    is_measured: bool = False  # if not, it is a bound that the first batch replaces

    def update(self, residual: float, weight: float) -> "ResidualAverage":
        weight = weight if self.is_measured else 1.0
        return ResidualAverage(self.value + weight * (residual - self.value), True)


def is_jump_confirmed(alarm: Alarm, result: Result, residual: float, config: SolverConfig) -> bool:
    """Tell whether a result, whose unbiased residual is given, explains an alarm as a jump."""
    if config.jump_ratio * residual > alarm.residual or result.prior is None:
        return False
    axes = result.U @ np.column_stack([result.prior.mean, result.prior.factor])
    axes /= abs(axes).max()
    outside_fraction = (
        np.linalg.norm(project_out(orthonormal(alarm.U), axes)) / np.linalg.norm(axes)
    ) ** 2
    return bool(2 * outside_fraction > min(alarm.residual, 1) ** 2 - alarm.expected_residual**2)
