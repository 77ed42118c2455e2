"""Resume a solve by replaying the replies that it has received.

The server is deterministic given its seed and those replies, so the file holds no solver state.
"""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from .._base.types import Array
from .._protocol.entry_messages import EntryFinalRequest
from .._protocol.messages import FinalRequest
from .._protocol.serialization import (
    ReplySchema,
    compute_digest,
    decode_record,
    encode_record,
    encode_request,
)
from .._protocol.transport import RESPONDING, Envelope, RawReplies, Transport
from .._solver.options import Options
from .journal import Journal, open_journal

FINAL_REQUESTS = FinalRequest | EntryFinalRequest  # from which a node keeps its own B


@dataclass(frozen=True)
class Header:
    """The first record: what the nodes agreed on before the first request."""

    nodes: Array  # the indices of those with a valid handshake
    handshakes: Array  # one row for each
    rows: Array  # of a completion over Flower, encoded
    seed: int = field(default_factory=lambda: secrets.randbits(53))  # replaces seed=None

    def get_handshakes(self) -> dict[int, Array]:
        return dict(zip(self.nodes.tolist(), self.handshakes, strict=True))


class Checkpoint:
    """The record of one solve. Without a journal, it stores nothing."""

    def __init__(self, journal: Journal | None) -> None:
        self._journal = journal
        numbers = journal.read_record() if journal else None
        self.header = None if numbers is None else decode_record(numbers, Header)

    def create_mismatch_error(self, difference: str) -> ValueError:
        assert self._journal is not None
        return ValueError(
            f"the checkpoint {self._journal.path} belongs to another solve: {difference}; restore "
            f"that solve's inputs, or delete the file to start again"
        )

    def set_header(self, handshakes: dict[int, Array], rows: Array) -> Header:
        """Start a new solve. The file gets the header only with the first exchange."""
        self.header = Header(np.array([*handshakes]), np.array([*handshakes.values()]), rows)
        return self.header

    def attach(self, transport: Transport, options: Options) -> tuple[Transport, Options]:
        """Return a transport that replays and records, and options that a restart repeats."""
        if self._journal is None or self.header is None:
            return transport, options
        if options.seed is None:
            options = replace(options, seed=self.header.seed)
        return _ReplayingTransport(transport, self, self._journal), options

    def discard_last_exchange(self) -> None:
        """Make a restart repeat the exchange that ended the solve with too few nodes."""
        if self._journal:
            self._journal.discard_last_record()

    def delete_file(self) -> None:
        if self._journal:
            self._journal.delete_file()


@contextmanager
def open_checkpoint(path: str | os.PathLike[str] | None) -> Iterator[Checkpoint]:
    if path is None:
        yield Checkpoint(None)
        return
    with open_journal(Path(path)) as journal:
        yield Checkpoint(journal)


class _ReplayingTransport:
    """Each record is the request's digest, the mask of the nodes that replied, and the replies."""

    def __init__(self, transport: Transport, checkpoint: Checkpoint, journal: Journal) -> None:
        self.layout = transport.layout
        self._transport = transport
        self._checkpoint = checkpoint
        self._journal = journal
        self._exchange_count = 0

    def exchange(self, envelope: Envelope) -> RawReplies:
        request, node_count = envelope.request, self.layout.node_count
        schema = ReplySchema(request, self.layout)
        digest = compute_digest(
            encode_record(self.layout), encode_record(envelope.units), encode_request(request)
        )
        self._exchange_count += 1
        record = self._journal.read_record()
        if record is None:
            replies = self._transport.exchange(envelope)
            mask = np.asarray(replies[RESPONDING])
            rows = [
                schema.encode_reply({kind: stack[node] for kind, stack in replies.items()})
                for node in np.flatnonzero(mask).tolist()
            ]
            if self._journal.is_empty:
                self._journal.append_record(encode_record(self._checkpoint.header))
            self._journal.append_record(np.concatenate([[digest], mask, *rows]))
            return replies
        if record[0] != digest:
            raise self._checkpoint.create_mismatch_error(
                f"request {self._exchange_count} differs, so the options, the node count or the "
                f"software changed"
            )
        if isinstance(request, FINAL_REQUESTS):
            self._transport.exchange(envelope)
        mask = record[1 : 1 + node_count] > 0
        numbers = np.full((node_count, schema.length), np.nan)
        numbers[mask] = record[1 + node_count :].reshape(-1, schema.length)
        return {**schema.decode_replies(numbers), RESPONDING: mask}
