"""Suppress warnings during trials, however trials in several threads overlap."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_lock = threading.Lock()
_saved_filters = ExitStack()
_active_count = 0


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Ignore all warnings until the last caller leaves.

    The filters are global, so overlapping `catch_warnings` blocks would restore each other's.
    """
    global _active_count
    with _lock:
        if _active_count == 0:
            _saved_filters.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
        _active_count += 1
    try:
        yield
    finally:
        with _lock:
            _active_count -= 1
            if _active_count == 0:
                _saved_filters.close()
