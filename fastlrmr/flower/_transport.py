"""The server's `Transport` to the sites."""

from dataclasses import replace
from functools import partial

import numpy as np

from .._base.types import Array
from .._federation.checkpoint import FINAL_REQUESTS, Checkpoint
from .._federation.disclosure import ShortBlocksError
from .._federation.handshake import MAX_SIZE_RATIO, create_federation_layout
from .._federation.roster import Claim, Roster
from .._federation.rows import compute_max_length, merge_rows
from .._federation.server import describe_faults
from .._protocol.coordinator import TooFewNodesError
from .._protocol.entry_messages import EntrySpreadRequest
from .._protocol.layout import Layout
from .._protocol.messages import Request, SurveyRequest
from .._protocol.serialization import ReplySchema, decode_error_text, encode_record, encode_request
from .._protocol.transform import Units
from .._protocol.transport import RESPONDING, Envelope
from .._result import Result
from ._connection import Call, Connection
from ._wire import LOGGER, Fields, Setup

_EXCHANGE_COST = 1e10  # entries of A that one site sweeps in the seconds that an exchange takes
_NO_NUMBERS = np.empty(0)
_FIRST_REQUESTS = {  # of a default solve; the reply comes with the handshake
    "recover": (SurveyRequest(), Units(equalizes_rows=True)),
    "complete": (EntrySpreadRequest(), Units()),
}


def _encode_request_fields(request: Request, units: Units) -> Fields:
    return {"request": encode_request(request), "units": encode_record(units)}


def _decode_claim(reply: Fields) -> Claim:
    index, handshake, labels, error = (
        reply.get(name, _NO_NUMBERS) for name in ("index", "handshake", "labels", "error")
    )
    is_index = len(index) == 1 and 0 <= index[0] < 2**31
    return Claim(int(index[0]) if is_index else -1, handshake, labels, decode_error_text(error))


class FlowerTransport:
    """A late site is absent, and a faulty one's reply is NaN, which is dropped."""

    layout: Layout

    def __init__(self, connection: Connection, node_count: int, setup: Setup) -> None:
        self.rows = _NO_NUMBERS  # of a completion, encoded
        self._connection = connection
        self._setup = setup
        self._roster = Roster(node_count, setup.split, {})
        self._first_request = _encode_request_fields(*_FIRST_REQUESTS[setup.task])
        self._first_replies: dict[int, Fields] = {}
        self._final_request: Fields = {}
        self._replies: dict[int, Fields] = {}  # to the latest request, by index

    def _add_setup(self, fields: Fields) -> Fields:
        return {"setup": encode_record(self._setup), "rows": self.rows, **fields}

    def _call_new_sites(self, action: str, fields: Fields) -> dict[int, Fields]:
        """Return the replies by address, before there is a roster."""
        replies: dict[int, Fields] = {}

        def create_call(address: int) -> Call | None:
            store_reply = partial(replies.__setitem__, address)
            return None if address in replies else Call(action, fields, store_reply)

        self._connection.run_calls(create_call, replies.__len__, awaits_new_sites=True)
        if 2 * len(replies) <= (node_count := self._roster.node_count):
            raise RuntimeError(
                f"only {len(replies)} of node_count={node_count} sites replied, and a majority must"
            )
        return dict(replies)

    def perform_handshake(self, checkpoint: Checkpoint) -> None:
        """Agree on the layout with the sites that are there, or adopt the checkpoint's."""
        header, setup, node_count = checkpoint.header, self._setup, self._roster.node_count
        if header:
            self.rows = header.rows
            self._roster = Roster(node_count, setup.split, header.get_handshakes())
        elif setup.task == "complete":
            replies = self._call_new_sites("rows", self._add_setup({}))
            parts = [reply.get("rows", _NO_NUMBERS) for reply in replies.values()]
            max_length = compute_max_length(np.array([len(part) for part in parts], float))
            self.rows = merge_rows([part for part in parts if len(part) <= max_length])
        roster, replies = self._roster, self._call_new_sites("join", self._get_join_fields())
        roster.admit_first_sites({address: _decode_claim(own) for address, own in replies.items()})
        for address, outcome in roster.outcomes.items():
            LOGGER.info("SuperNode %d is %s", address, outcome)
        if header and {*header.nodes} - {*roster.indices.values()} and roster.surplus_addresses:
            raise checkpoint.create_mismatch_error("a site's data or the options changed")
        if 2 * len(roster.indices) <= node_count:
            raise self.create_quorum_error([])
        self._first_replies = {index: replies[address] for address, index in roster.indices.items()}
        header = header or checkpoint.set_header(roster.handshakes, self.rows)
        handshakes = header.get_handshakes()
        layout = create_federation_layout(handshakes, node_count, setup.split, setup.magnitudes)
        # A site that joins later may have longer blocks than the median site.
        ratios = [1 if index in handshakes else MAX_SIZE_RATIO for index in range(node_count)]
        self.layout = replace(
            layout, max_rows=layout.max_rows * ratios, exchange_cost=_EXCHANGE_COST * node_count
        )

    def _get_join_fields(self) -> Fields:
        return self._add_setup(self._first_request)

    def _admit_site(self, address: int, reply: Fields) -> None:
        previous_outcome = self._roster.outcomes.get(address)
        self._roster.admit_site(address, _decode_claim(reply))
        if (outcome := self._roster.outcomes[address]) != previous_outcome:
            LOGGER.info("SuperNode %d is %s", address, outcome)

    def _call_sites(self, action: str, fields: Fields, replies: dict[int, Fields]) -> None:
        """Add each site's reply, by index. Any site that is not in the roster is asked to join."""
        roster, fields = self._roster, self._add_setup(fields)
        fields["layout"], asked = encode_record(self.layout), set()

        def create_call(address: int) -> Call | None:
            if (index := roster.indices.get(address)) is None:
                if address in asked or address in roster.surplus_addresses:
                    return None
                asked.add(address)
                admit_site = partial(self._admit_site, address)
                return Call("join", self._get_join_fields(), admit_site, is_awaited=False)
            own_fields = fields | {"index": np.array([index])}
            store_reply = partial(replies.__setitem__, index)
            return None if index in replies else Call(action, own_fields, store_reply)

        self._connection.run_calls(create_call, replies.__len__)
        for index, reply in replies.items():
            reason = decode_error_text(reply.get("error", _NO_NUMBERS))
            if reason and reason != roster.fault_reasons.get(index):
                roster.fault_reasons[index] = reason
                LOGGER.warning("site %d: %s", index, reason)
        absent = [index for index in range(roster.node_count) if index not in replies]
        declined = [index for index, reply in replies.items() if "declined" in reply]
        if 2 * len(absent) >= roster.node_count:
            reasons = dict.fromkeys(absent, "it did not reply") | roster.fault_reasons
            raise RuntimeError(describe_faults(roster.node_count, [], reasons, "site"))
        if 2 * len(absent + declined) >= roster.node_count:
            reason = roster.fault_reasons.get(min(declined), "")
            raise ShortBlocksError(f"sites {sorted(declined)} declined a request: {reason}")

    def exchange(self, envelope: Envelope) -> dict[str, Array]:
        """Ask all sites. A retry gets the same replies, since they were already waited for."""
        if not envelope.is_retry:
            fields = _encode_request_fields(envelope.request, envelope.units)
            is_first = all(map(np.array_equal, fields.values(), self._first_request.values()))
            replies = dict(self._first_replies) if is_first else {}
            self._call_sites("request", fields, replies)
            self._replies = dict(replies)
            if isinstance(envelope.request, FINAL_REQUESTS):
                self._final_request = fields
        schema, node_count = ReplySchema(envelope.request, self.layout), self.layout.node_count
        numbers = np.full((node_count, schema.length), np.nan)
        mask = np.isin(np.arange(node_count), [*self._roster.faulty_indices.values()])
        for index, reply in self._replies.items():
            mask[index] = "declined" not in reply
            if len(reply.get("reply", ())) == schema.length:
                numbers[index] = reply["reply"]
        if envelope.recipient_mask is not None:
            mask &= envelope.recipient_mask
        return {**schema.decode_replies(numbers), RESPONDING: mask}

    def create_quorum_error(self, suspects: list[int]) -> TooFewNodesError:
        roster = self._roster
        return TooFewNodesError(
            describe_faults(roster.node_count, suspects, roster.fault_reasons, "site")
        )

    def send_result(self, result: Result) -> None:
        """Have each site repeat the final request, and write the result with its own B."""
        self._connection.late_addresses.clear()
        self._call_sites("result", {"result": encode_record(result), **self._final_request}, {})
