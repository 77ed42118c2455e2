"""The server's connection to one other rank. It never blocks, and trusts no received message."""

from mpi4py import MPI

from .._base.types import Array
from .._protocol.serialization import ERROR_TEXT_LENGTH, encode_record
from .._protocol.transform import Units
from ._wire import Inbox, Message, Tag, get_reply_tag

_MAX_MISSED_DEADLINES = 1  # after more, a rank still gets requests, but with a short timeout


class MpiConnection:
    """At most one reply is outstanding, so a late rank builds up no backlog."""

    def __init__(self, comm: MPI.Intracomm, rank: int, handshake_length: int) -> None:
        self.rank = rank
        self.reply: Message | None = None
        self._comm = comm
        self._inbox = Inbox(comm, rank)
        self._pending_sends: list[MPI.Request] = []
        self._reply_length = handshake_length
        self._request_count = 0
        self._missed_deadline_count = 0
        self._units: Units | None = None  # the last that were sent

    def send_message(self, message: Message) -> None:
        self._pending_sends.append(self._comm.Isend(message.numbers, self.rank, message.tag))

    def send_request(self, request: Array, units: Units, reply_length: int) -> None:
        """Send an encoded request. The units can be large, so they go only if they changed."""
        if units is not self._units:
            self._units = units
            self.send_message(Message(Tag.UNITS, encode_record(units)))
        self._request_count += 1
        self.reply, self._reply_length = None, reply_length
        self.send_message(Message(Tag.REQUEST, request))

    def poll_sends(self) -> bool:
        """Return whether every send has completed."""
        self._pending_sends = [send for send in self._pending_sends if not send.Test()]
        return not self._pending_sends

    def poll_reply(self) -> bool:
        """Return whether the reply to the latest request is in. Other messages are dropped."""
        if self.reply is None:
            message = self._inbox.poll(max(self._reply_length, ERROR_TEXT_LENGTH))
            expected_tags = get_reply_tag(self._request_count), Tag.FAULT, Tag.BAD_INPUT
            if message and message.tag in expected_tags:
                self.reply = message
        return self.reply is not None

    def poll_completion(self) -> bool:
        """Return whether no message is outstanding, in either direction."""
        return self.poll_reply() and self.poll_sends()

    def record_missed_deadline(self) -> None:
        self._missed_deadline_count += 1

    @property
    def has_full_timeout(self) -> bool:
        return self._missed_deadline_count <= _MAX_MISSED_DEADLINES
