"""Decide how many threads a kernel may use, and limit BLAS's threads to avoid contention."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from threadpoolctl import ThreadpoolController

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, in the flags that proc(5) gives for a process


def _detect_inherited_openmp() -> bool:
    """Tell whether this process is a fork that held GNU OpenMP before it imported this package."""
    if sys.platform == "linux":
        with suppress(OSError):  # /proc is not mounted
            flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
            if flags & _FORKED_WITHOUT_EXEC:
                return bool(ThreadpoolController().select(prefix="libgomp").lib_controllers)
    return False


class _Process:
    """What the solves of one process share."""

    def __init__(self) -> None:
        self.forked = _detect_inherited_openmp()
        self.team = threading.Lock()
        self.blas = threading.Lock()
        self.blas_users = 0
        self.blas_limit: Any = None

    def reset_after_fork(self) -> None:
        # A thread that does not exist in the child may have held a lock at the fork.
        self.forked = True
        self.team = threading.Lock()
        self.blas = threading.Lock()


_process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process.reset_after_fork)


@contextmanager
def acquire_thread_team(is_requested: bool = True) -> Iterator[bool]:
    """Yield whether the caller may run a parallel region; if not, it runs the same work serially.

    GNU OpenMP dies in a forked child, and Numba's workqueue aborts when two threads enter it.
    """
    team = _process.team
    granted = is_requested and not _process.forked and team.acquire(blocking=False)
    try:
        yield granted
    finally:
        if granted:
            team.release()


def _has_per_thread_limit(library: dict[str, Any]) -> bool:
    """Tell whether threadpoolctl's limit on this BLAS binds only the thread that sets it."""
    kind = library["internal_api"], library.get("threading_layer")
    return kind[0] == "mkl" or (kind == ("openblas", "openmp") and sys.platform != "win32")


@cache
def _get_blas_controller(*, per_thread: bool) -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is found too)

    found = ThreadpoolController().select(user_api="blas")
    paths = [each["filepath"] for each in found.info() if _has_per_thread_limit(each) == per_thread]
    return found.select(filepath=paths)


@contextmanager
def _limit_shared_blas() -> Iterator[None]:
    """Limit the libraries whose one pool serves all threads, until the last caller leaves."""
    with _process.blas:
        if _process.blas_users == 0:
            shared = _get_blas_controller(per_thread=False)
            _process.blas_limit = shared.limit(limits=1)
            # threadpoolctl ignores other threads until the one that set a limit leaves a `with`.
            with shared.limit(limits=1):
                pass
        _process.blas_users += 1
    try:
        yield
    finally:
        with _process.blas:
            _process.blas_users -= 1
            if _process.blas_users == 0:
                with _process.blas_limit:  # leaving it restores the limits from before
                    pass


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, however callers in several threads overlap.

    Idle BLAS threads spin on the kernels' cores, and their number changes the rounding.
    """
    with _limit_shared_blas(), _get_blas_controller(per_thread=True).limit(limits=1):
        yield
