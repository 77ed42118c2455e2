"""Send calls to the SuperNodes, and wait for their replies until a deadline."""

from collections import Counter
from collections.abc import Callable, Iterator
from time import monotonic, sleep
from typing import NamedTuple

from flwr.app import Message
from flwr.serverapp import Grid
from flwr.supercore.inflatable.inflatable_object import UnexpectedObjectContentError
from google.protobuf.message import DecodeError

from .._federation.server import QUORUM_TIMEOUT_RATIO
from ._wire import LOGGER, Fields, decode_content, encode_content

_POLL_SECONDS = 0.5
_MAX_ATTEMPTS = 3  # to deliver one call to a site for which Flower reports an error
_EXPIRY_RATIO = 3  # timeouts after which a late site's message is taken to be lost
_DECODING_ERRORS = (ValueError, TypeError, LookupError, DecodeError, UnexpectedObjectContentError)


class Call(NamedTuple):
    action: str  # the name of the `ClientApp`'s query function
    fields: Fields
    handle_reply: Callable[[Fields], None]
    is_awaited: bool = True


class Connection:
    """A site has at most one message outstanding. A late one is not waited for until it replies."""

    def __init__(self, grid: Grid, node_count: int, timeout: float) -> None:
        self.late_addresses: set[int] = set()
        self._grid = grid
        self._node_count = node_count
        self._timeout = timeout
        self._pending: dict[int, tuple[str, Call, float]] = {}  # message ID, call and send time

    def run_calls(
        self,
        create_call: Callable[[int], Call | None],
        count_replies: Callable[[], int],
        awaits_new_sites: bool = False,
    ) -> None:
        """Return once all have replied, or `timeout` after a majority has, or give that up."""
        deadline = monotonic() + QUORUM_TIMEOUT_RATIO * self._timeout
        attempts: Counter[tuple[int, str]] = Counter()
        while True:
            connected = set(self._grid.get_node_ids())
            calls = {address: create_call(address) for address in connected - self._pending.keys()}
            for address, call in sorted(calls.items()):
                if call and attempts[address, call.action] < _MAX_ATTEMPTS:
                    attempts[address, call.action] += 1
                    self._push_call(address, call)
            if replies := list(self._pull_replies()):
                for call, fields in replies:
                    call.handle_reply(fields)
                continue
            awaited = {
                address for address, (_, call, _) in self._pending.items() if call.is_awaited
            }
            awaited = (awaited & connected) - self.late_addresses
            if 2 * (count := count_replies()) > self._node_count:
                deadline = min(deadline, monotonic() + self._timeout)
                if not (count < self._node_count if awaits_new_sites else awaited):
                    return
            if monotonic() >= deadline:
                for address in sorted(awaited):
                    LOGGER.warning("SuperNode %d missed the deadline", address)
                self.late_addresses |= awaited
                return
            sleep(min(_POLL_SECONDS, self._timeout / 10))

    def _push_call(self, address: int, call: Call) -> None:
        message = Message(encode_content(call.fields), address, f"query.{call.action}")
        for message_id in filter(None, self._grid.push_messages([message])):
            self._pending[address] = message_id, call, monotonic()

    def _pull_replies(self) -> Iterator[tuple[Call, Fields]]:
        """Pull one message at a time, so that one which Flower cannot decode loses no other."""
        for address, (message_id, call, send_time) in list(self._pending.items()):
            try:
                reply = next(iter(self._grid.pull_messages([message_id])), None)
            except _DECODING_ERRORS:
                del self._pending[address]
                yield call, {}
                continue
            has_expired = monotonic() - send_time > _EXPIRY_RATIO * self._timeout
            if reply is not None or (has_expired and address in self.late_addresses):
                del self._pending[address]
            if reply is not None and reply.has_error():
                LOGGER.warning("SuperNode %d failed: %.400r", address, reply.error.reason)
                self.late_addresses.add(address)
            elif reply is not None:
                self.late_addresses.discard(address)
                yield call, decode_content(reply)
