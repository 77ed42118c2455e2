"""Exit on a signal with the shell's status for it, 128 plus its number, and no traceback."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def exit_on_signal(number: int, cleanup: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Make the signal call `cleanup` and end the process at once, unless it is being ignored.

    An exception is not reliable: an extension module that is loading turns it into an
    `ImportError`, and an MPI rank that unwinds waits for the others in `MPI_Finalize`.
    """

    def exit_process(number: int, frame: FrameType | None) -> None:
        cleanup()
        os._exit(128 + number)

    if threading.current_thread() is not threading.main_thread():  # the only one with handlers
        yield
        return
    previous_handler = signal.getsignal(number)
    if previous_handler != signal.SIG_IGN:
        signal.signal(number, exit_process)
    try:
        yield
    finally:
        signal.signal(number, previous_handler)
