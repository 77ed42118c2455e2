"""Choose how a trial holds A. Stored, it is faster, since a solve reads it several times."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from .._base.memory import get_memory_limit
from .._base.types import Array
from ..operators._random import validate_shape

_MEMORY_FRACTION = 0.5  # of the free memory, for the A of all workers together


def _iterate_memory_limits() -> Iterator[float]:
    """Yield, in bytes, the limit of the machine or the container, and the free memory if known."""
    yield get_memory_limit()
    with suppress(OSError, IndexError):
        yield 1024 * int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0])


class Storage:
    """The memory for each worker's A. Trials reuse it, since fresh pages slow the drawing."""

    def __init__(self, workers: int) -> None:
        self._budget = _MEMORY_FRACTION * min(_iterate_memory_limits()) / workers
        self._arrays: dict[int, Array] = {}  # by thread, since joblib's threads share this object

    def release(self) -> None:
        self._arrays.pop(threading.get_ident(), None)

    def allocate_store(self, settings: Mapping[str, Any], is_exposed: bool) -> Array | bool:
        """Return `store` for `make_problem`. If `is_exposed` to a user, A is not reused."""
        shape = validate_shape((settings["q"], settings["m"], settings["n"]))
        dtype = np.dtype(np.dtype(settings.get("dtype", float)).char)
        array = self._arrays.pop(threading.get_ident(), None)
        if array is None or (array.shape, array.dtype) != (shape, dtype):
            del array  # before the next is allocated
            if prod(shape) * dtype.itemsize > self._budget:
                return False
            try:
                array = np.empty(shape, dtype)
            except MemoryError:
                return False
        if not is_exposed:
            self._arrays[threading.get_ident()] = array
        return array
