"""Send a request, gather a quorum of replies, validate them, and count the work."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._base.types import Array
from .._config import MAX_BYZANTINE_FRACTION
from .._kernels.round.agreement import check_replies
from .messages import Request, get_reply_dtype
from .transform import Units
from .transport import RESPONDING, Aggregation, Envelope, Reply, Transport

MAX_ATTEMPTS = 30  # in a row that bring no new reply, before the missing nodes are unreachable
_MAX_QUORUM = 24  # so many nodes, drawn at random, seldom have a Byzantine majority

# In the agreed units an honest reply is about 1. Below this, sums of squares cannot overflow.
_MAX_VALUE = 1e60
_NONNEGATIVE_KINDS = (
    "dispersion energy loss noise inlier_noise spread dof leverage deviations drift structure "
    "row_counts tied_spread"
)
_RANGES = {
    **dict.fromkeys(["scale", "gain"], (0.0, np.finfo(float).max)),
    **dict.fromkeys(_NONNEGATIVE_KINDS.split(), (0.0, _MAX_VALUE)),
    **dict.fromkeys(["features", "solved", "unsolved"], (0.0, 1.0)),
}

Replies = dict[str, Reply]


class TooFewNodesError(RuntimeError):
    """No majority of the nodes sent a valid reply."""


def select_complete_replies(replies: Replies, kinds: Iterable[str]) -> list[Reply]:
    """Return some kinds of reply, from the nodes whose replies of all those kinds are valid."""
    selected = [replies[kind] for kind in kinds]
    if len({id(reply.nodes) for reply in selected}) == 1:
        return selected
    nodes = set.intersection(*(set(reply.nodes.tolist()) for reply in selected))
    if not nodes:
        raise TooFewNodesError("no node sent a complete valid reply")
    common_nodes = np.array(sorted(nodes))
    return [reply.select_nodes(common_nodes) for reply in selected]


def _stack_replies(sent: Sequence[Any], shape: tuple[int, ...], dtype: type) -> Array:
    """Stack the replies, with NaN for any that is missing or has the wrong shape or type."""
    stack: Array = np.full((len(sent), *shape), np.nan, dtype)
    for node, reply in enumerate(sent):
        array = np.asarray(reply)
        if array.shape == shape and np.can_cast(array.dtype, dtype):
            stack[node] = array
    return stack


class Coordinator:
    """Drops and records each reply that is not finite, has the wrong shape or is out of range.

    A node that sends no reply is absent, which is no fault. While too few have replied, the
    request is sent again to the others.
    """

    def __init__(self, transport: Transport) -> None:
        self.layout = transport.layout
        self.units = Units()
        self.round_index = 0
        self.passes = 0.0
        self.bytes_sent = 0
        self.dropped_nodes: list[int] = []  # the sender of each dropped reply, in order
        self.absent_count = 0  # the nodes that did not reply to the last request
        self._transport = transport
        self._all_nodes = np.arange(self.layout.node_count)
        self._unreachable_mask = np.zeros(self.layout.node_count, bool)  # until they reply again

    def send_request(
        self,
        request: Request,
        aggregations: Mapping[str, Aggregation] | None = None,
        requires_all_nodes: bool = True,
    ) -> Replies:
        """Return the valid replies of every reachable node, or of a quorum."""
        envelope = Envelope(request, self.units, self.round_index, aggregations)
        stacks, responding_mask = self._exchange(envelope)
        nodes = self._all_nodes
        if responding_mask is not None and not responding_mask.all():
            nodes = self._gather_quorum(envelope, stacks, responding_mask, requires_all_nodes)
            stacks = {kind: stack[nodes] for kind, stack in stacks.items()}
        self.absent_count = self.layout.node_count - len(nodes)
        self.passes += request.count_passes(self.layout)
        if not len(nodes):
            raise TooFewNodesError("no node replied")
        byte_count, faults = check_replies(stacks, _RANGES, (-_MAX_VALUE, _MAX_VALUE))
        self.bytes_sent += request.nbytes * len(nodes) + byte_count
        replies = {kind: Reply(stack, nodes) for kind, stack in stacks.items()}
        for kind, invalid_indices in faults.items():
            replies[kind] = self._drop_replies(kind, replies[kind], invalid_indices)
        return replies

    def _exchange(self, envelope: Envelope) -> tuple[dict[str, Array], Array | None]:
        stacks: dict[str, Any] = dict(self._transport.exchange(envelope))
        mask = stacks.pop(RESPONDING, None)
        for kind, sent in stacks.items():
            if not isinstance(sent, np.ndarray):
                shape = envelope.request.get_reply_shapes(self.layout)[kind]
                stacks[kind] = _stack_replies(
                    sent, shape, get_reply_dtype(kind, shape, self.layout)
                )
        return stacks, None if mask is None else np.array(mask)

    def _gather_quorum(
        self, envelope: Envelope, stacks: dict[str, Array], mask: Array, requires_all_nodes: bool
    ) -> Array:
        """Fill the stacks until there is a quorum or none can be had. Return the senders."""
        quorum = self.layout.node_count
        if not requires_all_nodes:
            quorum = min(2 * int(MAX_BYZANTINE_FRACTION * quorum) + 1, _MAX_QUORUM)
        stacks.update({kind: stack.copy() for kind, stack in stacks.items()})
        failed_count = 0
        while mask.sum() < quorum and not (mask | self._unreachable_mask).all():
            more, new_mask = self._exchange(replace(envelope, recipient_mask=~mask, is_retry=True))
            new_mask = ~mask if new_mask is None else new_mask & ~mask
            for kind, stack in stacks.items():
                stack[new_mask] = more[kind][new_mask]
            mask |= new_mask
            failed_count = 0 if new_mask.any() else failed_count + 1
            if failed_count == MAX_ATTEMPTS:
                self._unreachable_mask |= ~mask
        self._unreachable_mask &= ~mask
        return np.flatnonzero(mask)

    def _drop_replies(self, kind: str, reply: Reply, invalid: list[int]) -> Reply:
        sent, nodes = reply
        senders, invalid_indices = nodes.take(invalid).tolist(), set(invalid)
        self.dropped_nodes += senders
        if 2 * len(invalid) >= len(sent):
            raise TooFewNodesError(
                f"only {len(sent) - len(invalid)} of {len(sent)} nodes sent a usable {kind}, and a "
                f"majority must; nodes {senders} did not"
            )
        valid = [index for index in range(len(sent)) if index not in invalid_indices]
        return Reply(sent.take(valid, axis=0), nodes.take(valid))
