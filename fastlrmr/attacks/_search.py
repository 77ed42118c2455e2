"""The searches that attacks make for every array, bounded so that they cost less than the solve."""

from collections.abc import Callable
from functools import cache

import numpy as np

from .._base.linalg import squared_norms
from .._base.types import Array

_ENDPOINT_COUNT = (
    128  # points that are compared with all others; up to this many, a diameter is exact
)
_INITIAL_STEP_SIZE = 1.6  # of the honest spread: about the most that a rule lets through


def estimate_squared_diameter(offsets: Array) -> float:
    """Return the largest squared distance between centred real rows, or nearly, but never more.

    One end of the longest pair is almost always among the rows furthest from the mean.
    """
    radii = squared_norms(offsets)
    ends = radii.argsort()[-_ENDPOINT_COUNT:]
    return float((radii[ends, None] + radii - 2 * (offsets[ends] @ offsets.T)).max())


@cache
def _get_step_sizes(count: int) -> list[float]:
    return [0.1, *np.geomspace(0.3, 2.5, count - 2).tolist(), 1000.0]


def search_worst_message(
    center: Array, directions: list[Array], tries: int, measure_error: Callable[[Array], float]
) -> Array:
    """Return the center + size * direction with the largest error found by coordinate search.

    The best size barely depends on the direction, so sizes are searched along only one.
    """
    sizes = _get_step_sizes(tries)
    errors = dict[tuple[float, int], float]()

    def select_best(choices: list[tuple[float, int]]) -> tuple[float, int]:
        for size, direction_index in choices:
            if (size, direction_index) not in errors:
                errors[size, direction_index] = measure_error(
                    center + size * directions[direction_index]
                )
        # Break ties toward the larger size: another direction may not have saturated.
        return max(errors, key=lambda choice: (errors[choice], choice))

    size = min(sizes, key=lambda size: abs(size - _INITIAL_STEP_SIZE))
    _, direction_index = select_best(
        [(size, direction_index) for direction_index in range(len(directions))]
    )
    size, _ = select_best([(size, direction_index) for size in sizes])
    select_best([(size, direction_index) for direction_index in range(len(directions))])
    size, direction_index = max(
        sorted(errors), key=errors.__getitem__
    )  # in a tie, the smallest size
    return center + size * directions[direction_index]
