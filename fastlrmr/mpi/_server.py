"""The transport of rank 0: its own node, and a connection to each of the other ranks."""

from collections import Counter
from collections.abc import Callable

import numpy as np
from mpi4py import MPI

from .._base.types import Array, SplitName
from .._federation.checkpoint import Checkpoint
from .._federation.handshake import (
    HANDSHAKE_LENGTH,
    create_federation_layout,
    get_shared_properties,
    is_valid_handshake,
)
from .._federation.server import QUORUM_TIMEOUT_RATIO, describe_faults
from .._protocol.coordinator import MAX_ATTEMPTS, TooFewNodesError
from .._protocol.layout import Layout
from .._protocol.serialization import ReplySchema, decode_error_text, encode_record, encode_request
from .._protocol.transport import RESPONDING, Envelope
from ._connection import MpiConnection
from ._polling import defer_completion, wait_until
from ._wire import SERVER_RANK, Message, Tag
from ._worker import MpiWorker

_COMPILE_SECONDS = 300.0  # added to the timeout of a handshake, which may wait on Numba
_SHORT_TIMEOUT_RATIO = 0.05  # of the timeout, for a rank that has missed several deadlines


def _wait_for_all(
    connections: list[MpiConnection], poll: Callable[[MpiConnection], bool], timeout: float
) -> list[MpiConnection]:
    """Wait until `poll` is true of every connection. Return those that timed out."""
    pending = list(connections)

    def poll_pending() -> bool:
        pending[:] = [connection for connection in pending if not poll(connection)]
        return not pending

    wait_until(poll_pending, timeout)
    return pending


def _check_agreement(handshakes: dict[int, Array], split: SplitName) -> None:
    """Raise if an MPI rank differs from most."""
    properties = {node: get_shared_properties(own, split) for node, own in handshakes.items()}
    for name in next(iter(properties.values())):
        values = {node: own[name] for node, own in properties.items()}
        mode = Counter(values.values()).most_common(1)[0][0]
        reference = next(node for node, value in values.items() if value == mode)
        for node, value in values.items():
            if value != mode:
                detail = f"rank {node} has {value}, and rank {reference} has {mode}"
                if name.startswith("`"):
                    detail = f"rank {node} differs from rank {reference}"
                raise ValueError(f"every rank must have the same {name}, but {detail}")


class MpiServer:
    """A `Transport`. A late rank is absent, and a faulty one's reply is NaN, which is dropped."""

    layout: Layout

    def __init__(self, comm: MPI.Intracomm, worker: MpiWorker, timeout: float) -> None:
        self._comm = comm
        self._worker = worker
        self._rank_count = comm.size
        self._timeout = timeout
        self._connections = [
            MpiConnection(comm, rank, HANDSHAKE_LENGTH) for rank in range(1, comm.size)
        ]
        self._fault_reasons: dict[int, str] = {}  # the latest, by rank
        self._excluded_ranks: set[int] = set()  # which get no more requests

    def perform_handshake(self, split: SplitName, magnitudes: bool, checkpoint: Checkpoint) -> None:
        """Agree on the layout with the ranks that can take part, or raise."""
        timeout = self._timeout + _COMPILE_SECONDS
        messages = self._collect_messages(self._connections, self._worker.handshake, timeout)
        for rank, (tag, numbers) in messages.items():
            if tag == Tag.BAD_INPUT:
                raise ValueError(f"on rank {rank}: {decode_error_text(numbers)}")
        handshakes = {}
        for rank, handshake in self._select_well_formed(messages, HANDSHAKE_LENGTH).items():
            if is_valid_handshake(handshake):
                handshakes[rank] = handshake
            else:
                self._fault_reasons[rank] = "it claims impossible sizes"
        saved = checkpoint.header.get_handshakes() if checkpoint.header else handshakes
        for rank, handshake in list(handshakes.items()):
            if rank not in saved:
                self._fault_reasons[rank] = "it is not in the checkpoint"
                del handshakes[rank]
            elif not np.array_equal(handshake, saved[rank]):
                raise checkpoint.create_mismatch_error(f"rank {rank}'s data or options changed")
        self._excluded_ranks = set(range(self._rank_count)) - handshakes.keys()
        if 2 * len(handshakes) <= self._rank_count:
            raise self.create_quorum_error([])
        _check_agreement(handshakes, split)
        if checkpoint.header is None:
            checkpoint.set_header(handshakes, np.empty(0))
        self.layout = create_federation_layout(saved, self._rank_count, split, magnitudes)
        self._worker.set_layout(self.layout, SERVER_RANK in handshakes)
        numbers = encode_record(self.layout)
        for connection in self._connections:
            tag = Tag.ACCEPTED if connection.rank in handshakes else Tag.REJECTED
            connection.send_message(Message(tag, numbers))

    def exchange(self, envelope: Envelope) -> dict[str, Array]:
        request, units, mask = envelope.request, envelope.units, envelope.recipient_mask
        schema, numbers = ReplySchema(request, self.layout), encode_request(request)
        recipients = set(range(self._rank_count) if mask is None else np.flatnonzero(mask).tolist())
        recipients -= self._excluded_ranks
        connections = self._select_idle_connections(recipients, envelope.is_retry)
        for connection in connections:
            connection.send_request(numbers, units, schema.length)
        # A large message moves only while its sender is inside MPI, so complete the sends first.
        blocked = _wait_for_all(connections, MpiConnection.poll_sends, self._timeout)
        own_reply = self._worker.create_reply(request, units) if SERVER_RANK in recipients else None
        self._record_missed_deadlines(blocked)
        connections = [connection for connection in connections if connection not in blocked]
        messages = self._collect_messages(connections, own_reply, self._timeout)

        replies = np.full((self._rank_count, schema.length), np.nan)
        for rank, reply in self._select_well_formed(messages, schema.length).items():
            replies[rank] = reply
        responding_mask = np.zeros(self._rank_count, bool)
        responding_mask[[*messages, *self._excluded_ranks]] = True
        return {**schema.decode_replies(replies), RESPONDING: responding_mask}

    def _select_idle_connections(self, ranks: set[int], is_retry: bool) -> list[MpiConnection]:
        """Return those that can take a request. Wait for one only if most ranks are late."""
        selected = [connection for connection in self._connections if connection.rank in ranks]
        if is_retry:
            late_count = sum(not connection.poll_reply() for connection in self._connections)
            if 2 * late_count >= self._rank_count:
                timeout = QUORUM_TIMEOUT_RATIO * self._timeout / MAX_ATTEMPTS
                wait_until(lambda: any(map(MpiConnection.poll_reply, selected)), timeout)
        return [connection for connection in selected if connection.poll_reply()]

    def _collect_messages(
        self, connections: list[MpiConnection], own_message: Message | None, timeout: float
    ) -> dict[int, Message]:
        punctual = [connection for connection in connections if connection.has_full_timeout]
        _wait_for_all(punctual, MpiConnection.poll_reply, timeout)
        extra_timeout = _SHORT_TIMEOUT_RATIO * timeout if len(punctual) < len(connections) else 0
        late = _wait_for_all(connections, MpiConnection.poll_reply, extra_timeout)
        self._record_missed_deadlines(late)
        messages = {SERVER_RANK: own_message} | {each.rank: each.reply for each in connections}
        return {rank: message for rank, message in messages.items() if message}

    def _record_missed_deadlines(self, connections: list[MpiConnection]) -> None:
        for connection in connections:
            connection.record_missed_deadline()
            self._fault_reasons[connection.rank] = "it missed the deadline"

    def _select_well_formed(self, messages: dict[int, Message], length: int) -> dict[int, Array]:
        """Return the messages of the expected length, and record the faults of the others."""
        well_formed = {}
        for rank, (tag, numbers) in messages.items():
            if tag >= Tag.FAULT:
                self._fault_reasons[rank] = decode_error_text(numbers)
                self._excluded_ranks.add(rank)
            elif len(numbers) != length:
                self._fault_reasons[rank] = "it sent a message of the wrong size"
            else:
                well_formed[rank] = numbers
        return well_formed

    def create_quorum_error(self, suspects: list[int]) -> TooFewNodesError:
        reasons = self._fault_reasons
        return TooFewNodesError(describe_faults(self._rank_count, suspects, reasons, "rank"))

    def close(self, outcome: Message) -> None:
        """Send the outcome to every rank. A late one reads it later, and blocks no other."""
        for connection in self._connections:
            connection.send_message(outcome)
        idle = [connection for connection in self._connections if connection.poll_reply()]
        _wait_for_all(idle, MpiConnection.poll_sends, self._timeout)
        for connection in self._connections:
            defer_completion(self._comm, connection.poll_completion)
