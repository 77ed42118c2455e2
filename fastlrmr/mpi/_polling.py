"""Wait for MPI without spinning: now, or, for what a late rank leaves open, before MPI ends."""

import atexit
import os
import threading
from collections.abc import Callable
from functools import cache
from math import inf
from time import monotonic, sleep
from typing import Any

from mpi4py import MPI

_YIELD_SECONDS = 5e-3  # of polling with no sleep, which would delay a mini-batch round
_MAX_SLEEP_SECONDS = 2e-3
_yield_core = getattr(os, "sched_yield", lambda: sleep(0))

_lock = threading.Lock()
_unfinished: list[tuple[MPI.Intracomm, Callable[[], bool]]] = []
_to_free: list[MPI.Intracomm] = []


def wait_until(poll: Callable[[], Any], timeout: float = inf) -> Any:
    """Poll with growing sleeps, and return the last value of `poll`.

    MPI's own waits spin, on cores that other ranks may need.
    """
    start_time = monotonic()
    while not (value := poll()) and (elapsed := monotonic() - start_time) < timeout:
        if elapsed < _YIELD_SECONDS:
            _yield_core()
        else:
            sleep(min(elapsed / 32, _MAX_SLEEP_SECONDS))
    return value


def defer_completion(comm: MPI.Intracomm, poll: Callable[[], bool]) -> None:
    """Poll now and then until `poll` is true, at the latest when MPI ends."""
    _register_finalize_hook()
    with _lock:
        _unfinished.append((comm, poll))
    _poll_unfinished()


def defer_free(comm: MPI.Intracomm) -> None:
    """Free a communicator once nothing on it is unfinished, which is usually at once."""
    with _lock:
        _to_free.append(comm)
    _poll_unfinished()


def _poll_unfinished() -> bool:
    """Poll each unfinished operation once, and tell whether none is left."""
    with _lock:
        _unfinished[:] = [(comm, poll) for comm, poll in _unfinished if not poll()]
        busy = [comm for comm, _ in _unfinished]
        for comm in [comm for comm in _to_free if comm not in busy]:
            _to_free.remove(comm)
            comm.Free()
        return not _unfinished


@atexit.register  # mpi4py finalises MPI only when Python can no longer be called back
def wait_for_unfinished() -> None:
    """Wait for all that is unfinished."""
    if _unfinished:
        wait_until(_poll_unfinished)


@cache
def _register_finalize_hook() -> None:
    """The first step of `MPI.Finalize` is to delete the attributes of COMM_SELF."""
    key = MPI.Comm.Create_keyval(delete_fn=lambda *_: wait_for_unfinished())
    MPI.COMM_SELF.Set_attr(key, True)
