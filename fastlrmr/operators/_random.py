"""What the operators that are drawn from a seed have in common."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._base.validation import check_count

_MAX_AXIS_LENGTH = 2**31 - 1  # positions are held in 32 bits
_BATCH_ENTRIES = 1 << 17  # that are worked on at a time: about what the L2 cache holds


def validate_shape(shape: Any) -> tuple[int, int, int]:
    """Return (q, m, n) as plain integers, or raise."""
    if not np.iterable(shape) or len(sizes := tuple(shape)) != 3:
        raise ValueError(f"shape must be (q, m, n); got {shape!r}")
    for name, size in zip("qmn", sizes, strict=True):
        check_count(f"{name} in shape (q, m, n)", size, 1, _MAX_AXIS_LENGTH)
    return int(sizes[0]), int(sizes[1]), int(sizes[2])


def batches(count: int, entries_each: int, entries: int = _BATCH_ENTRIES) -> Iterator[slice]:
    """Split `count` items into slices of about `entries` array entries each."""
    step = entries // max(entries_each, 1) + 1
    return (slice(first, first + step) for first in range(0, count, step))
