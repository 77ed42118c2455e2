"""This rank's node. An error in it becomes a message, so that no other rank waits for it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from mpi4py import MPI

from .._federation.worker import MalformedInputError, Worker
from .._protocol.layout import Layout
from .._protocol.messages import Request
from .._protocol.serialization import (
    decode_record,
    decode_request,
    describe_error,
    encode_error_text,
)
from .._protocol.transform import Units
from .._result import Result
from ._wire import Message, Tag, get_reply_tag, receive_from_server, send_to_server


class MpiWorker:
    """One rank's side of the protocol."""

    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.error: Exception | None = None  # why it cannot take part
        self.is_accepted = False  # whether the server accepted its handshake
        self.handshake = Message(Tag.FAULT, encode_error_text("it has no data"))
        self._layout: Layout  # of the federation, after the handshake
        self._worker: Worker
        self._request_count = 0

    def _record_error(self, tag: Tag, error: Exception) -> Message:
        self.error = error
        return Message(tag, encode_error_text(describe_error(error)))

    def reject_input(self, error: Exception) -> None:
        """Send the error in place of the handshake, which ends the solve on every rank."""
        self.handshake = self._record_error(Tag.BAD_INPUT, error)

    def load_shard(self, create_worker: Callable[[], Worker]) -> None:
        try:
            self._worker = create_worker()
            self.handshake = Message(get_reply_tag(0), self._worker.create_handshake())
        except MalformedInputError as error:
            self.reject_input(error)
        except Exception as error:
            self.handshake = self._record_error(Tag.FAULT, error)

    def set_layout(self, layout: Layout, is_accepted: bool) -> None:
        self._layout = layout
        self.is_accepted = is_accepted
        if not self.error:
            self._worker.join_federation(layout, self.rank)

    def create_reply(self, request: Request, units: Units) -> Message:
        self._request_count += 1
        try:
            numbers = self._worker.compute_reply(request, units)
        except Exception as error:
            return self._record_error(Tag.FAULT, error)
        return Message(get_reply_tag(self._request_count), numbers)

    def serve_requests(self, comm: MPI.Intracomm) -> Message:
        """Reply to the server until it sends the outcome, and return that."""
        send_to_server(comm, self.handshake)
        units = Units()
        while True:
            tag, numbers = message = receive_from_server(comm)
            if tag in (Tag.ACCEPTED, Tag.REJECTED):
                self.set_layout(decode_record(numbers, Layout), tag == Tag.ACCEPTED)
            elif tag == Tag.UNITS:
                units = decode_record(numbers, Units)
            elif tag == Tag.REQUEST:
                send_to_server(comm, self.create_reply(decode_request(numbers), units))
            else:
                return message

    def finalize_result(self, result: Result, column_count: int) -> Result:
        """Add the node's own part to the server's result. If it failed, its own B is NaN."""
        if not self.error:
            try:
                return self._worker.finalize_result(result)
            except Exception as error:
                self.error = error
        if self._layout.has_shared_columns:
            return result
        B = np.full((result.rank, column_count), np.nan, result.U.dtype)
        return replace(result, B=B, undetermined_columns=list(range(column_count)))
