"""The one interface between the server and the nodes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._base.types import Array, Seed
from .layout import Layout
from .messages import Request
from .transform import Units

RESPONDING = "responding"  # beside the replies, an optional (L,) mask of the nodes that sent one

RawReplies = Mapping[str, Array | Sequence[Any]]


class Reply(NamedTuple):
    """The valid replies of one kind."""

    values: Array  # stacked along axis 0
    nodes: Array  # the sender of each

    def select_nodes(self, nodes: Array) -> "Reply":
        if nodes is self.nodes:
            return self
        selected = set(nodes.tolist())
        indices = [index for index, node in enumerate(self.nodes.tolist()) if node in selected]
        if len(indices) == len(self.nodes):
            return self
        return Reply(self.values.take(indices, axis=0), self.nodes.take(indices))


Aggregation = Callable[[Reply], Array]


@dataclass(slots=True)
class Envelope:
    """A request, with what a transport needs to deliver it. A node gets the first two fields."""

    request: Request
    units: Units
    round_index: int = 0  # 0 during the initialisation
    aggregations: Mapping[str, Aggregation] | None = None  # by kind; they are no secret
    recipient_mask: Array | None = None  # (L,), or None for all nodes
    is_retry: bool = False  # whether some nodes have already replied to this request


class Transport(Protocol):
    """A way to reach the nodes."""

    @property
    def layout(self) -> Layout: ...

    def exchange(self, envelope: Envelope) -> RawReplies:
        """Return each kind of reply: a stack of the right shape, or a list with one per node."""


class IntermittentTransport:
    """Simulates nodes that reply to each request with a probability of their own."""

    def __init__(self, transport: Transport, probabilities: Array | float, seed: Seed) -> None:
        self.layout = transport.layout
        self._transport = transport
        self._probabilities = probabilities * np.ones(self.layout.node_count)
        self._rng = np.random.default_rng(np.random.default_rng(seed).integers(2**63, size=3))
        self._replies: RawReplies = {}

    def exchange(self, envelope: Envelope) -> RawReplies:
        probabilities = self._probabilities
        if envelope.recipient_mask is not None:
            probabilities = probabilities * envelope.recipient_mask
        mask = np.zeros(len(probabilities), bool)
        while probabilities.any() and not mask.any():  # a request with no reply costs nothing
            mask = self._rng.random(len(probabilities)) < probabilities
        if not envelope.is_retry or RESPONDING in self._replies:  # or all have replied already
            self._replies = self._transport.exchange(replace(envelope, recipient_mask=mask))
        return {**self._replies, RESPONDING: mask & np.asarray(self._replies.get(RESPONDING, True))}
