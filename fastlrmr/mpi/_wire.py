"""The tags of the messages, and how they are sent and received."""

import atexit
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from mpi4py import MPI
from mpi4py.run import set_abort_status

from .._base.types import Array
from ._polling import defer_completion, defer_free, wait_for_unfinished, wait_until

SERVER_RANK = 0
_MAX_EXCESS_LENGTH = 1 << 17  # 1 MiB of numbers; a message with a larger excess is not read


class Tag(IntEnum):
    """What a message holds. Lower tags are the serial numbers of replies."""

    FAULT = 32000  # from a node: why it can reply no more
    BAD_INPUT = 32001  # either way: the text of a ValueError for every rank
    ACCEPTED = 32002  # the layout, for a rank that takes part; the rest come from the server
    REJECTED = 32008  # the layout, for a rank whose handshake was late or invalid
    REQUEST = 32003
    UNITS = 32007  # those of the requests that follow
    RESULT = 32004
    FAILURE = 32005  # the text of a RuntimeError for every rank
    GATHERED = 32006  # either way: a part of a reduction, or a broadcast


class Message(NamedTuple):
    """A tag and its numbers."""

    tag: int
    numbers: Array


def get_reply_tag(request_count: int) -> int:
    """Return the tag of the reply to the latest request, within the range that MPI guarantees."""
    return request_count % Tag.FAULT


class Inbox:
    """Takes one rank's messages in turn, and learns the size of each before it reads it.

    A receive that is posted ahead is not safe: Open MPI writes a longer message past the buffer.
    """

    def __init__(self, comm: MPI.Intracomm, rank: int) -> None:
        self._comm, self._rank = comm, rank
        self._pending_receive: tuple[MPI.Request, Message] | None = None

    def poll(self, length: int) -> Message | None:
        """Return the next message, if it is in. One far over `length` is left unread, as empty."""
        if self._pending_receive is None:
            status = MPI.Status()
            matched = self._comm.Improbe(self._rank, MPI.ANY_TAG, status)
            if matched is None:
                return None
            count = status.Get_count(MPI.DOUBLE)  # negative if it is not whole numbers
            if not 0 <= count <= length + _MAX_EXCESS_LENGTH:
                return Message(status.tag, np.empty(0))
            message = Message(status.tag, np.empty(count))
            self._pending_receive = matched.Irecv(message.numbers), message
        receive, message = self._pending_receive
        if not receive.Test():
            return None
        self._pending_receive = None
        return message

    def wait(self, length: int) -> Message:
        return wait_until(lambda: self.poll(length))


@contextmanager
def duplicate_communicator(comm: MPI.Intracomm) -> Iterator[MPI.Intracomm]:
    """Yield a communicator whose messages cannot mix with the caller's own."""
    duplicate, creation = comm.Idup()
    wait_until(creation.Test)
    duplicate.Set_errhandler(MPI.ERRORS_RETURN)  # an error must raise, not abort
    try:
        yield duplicate
    except (KeyboardInterrupt, SystemExit) as error:
        # End the job with this process, or the others would wait for it. Ctrl-C gives status 130.
        set_abort_status(error if isinstance(error, KeyboardInterrupt) else 1)
        atexit.unregister(wait_for_unfinished)
        raise
    finally:
        defer_free(duplicate)


def reduce_on_server(
    comm: MPI.Intracomm, numbers: Array, length: int, reduce: Callable[[list[Array]], Array]
) -> Array:
    """Return a function of every rank's `numbers`. A part far over `length` counts as empty.

    MPI's own gather would trust each rank to send the right size.
    """
    if comm.rank != SERVER_RANK:
        send_to_server(comm, Message(Tag.GATHERED, numbers))
        return broadcast_from_server(comm, numbers)
    parts = [Inbox(comm, rank).wait(length).numbers for rank in range(1, comm.size)]
    return broadcast_from_server(comm, reduce([numbers, *parts]))


def broadcast_from_server(comm: MPI.Intracomm, numbers: Array) -> Array:
    """Return the server's `numbers`, flattened on the other ranks, whose own are ignored."""
    if comm.rank != SERVER_RANK:
        return receive_from_server(comm).numbers
    sends = [comm.Isend(numbers, rank, Tag.GATHERED) for rank in range(1, comm.size)]
    wait_until(lambda: MPI.Request.Testall(sends))
    return numbers


def gather_from_all(comm: MPI.Intracomm, numbers: Array) -> Array:
    """Return every rank's `numbers`, stacked, with NaN for a part of the wrong size."""
    length = len(numbers)

    def stack_parts(parts: list[Array]) -> Array:
        return np.array(
            [part if len(part) == length else np.full(length, np.nan) for part in parts]
        )

    return reduce_on_server(comm, numbers, length, stack_parts).reshape(comm.size, -1)


def send_to_server(comm: MPI.Intracomm, message: Message) -> None:
    """Send without waiting, since the server may have stopped listening to a late rank."""
    defer_completion(comm, comm.Isend(message.numbers, SERVER_RANK, message.tag).Test)


def receive_from_server(comm: MPI.Intracomm) -> Message:
    return Inbox(comm, SERVER_RANK).wait(sys.maxsize)  # the server is trusted
