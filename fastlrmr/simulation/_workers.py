"""End the worker processes when their parent ends, even if it is killed."""

import os
import threading
from functools import cache
from multiprocessing.connection import Connection, Pipe, wait


@cache
def _get_pipe(process_id: int) -> tuple[Connection, Connection]:
    """Return the same pipe on each call, so that joblib can reuse its workers."""
    return Pipe(duplex=False)


def get_parent_pipe() -> Connection:
    """Return the reading end of a pipe that carries no data, and closes when this process ends."""
    return _get_pipe(os.getpid())[0]


def register_parent_monitor(parent_pipe: Connection) -> None:
    """Make this worker exit once `parent_pipe` closes."""

    def wait_for_parent() -> None:
        wait([parent_pipe])
        os._exit(1)

    threading.Thread(target=wait_for_parent, daemon=True).start()
