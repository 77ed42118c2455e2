"""Make some nodes Byzantine. This wraps a transport, so the solver cannot tell which."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._base.arrays import to_array
from .._base.types import Array, Seed
from .._base.validation import check_count
from .._protocol.transport import RESPONDING, Envelope, RawReplies, Reply, Transport
from ..aggregators._copies import private_copy
from ._named import named
from ._view import Attack, View


@dataclass(frozen=True)
class Adversary:
    """Nodes that see everything, collude, and send anything. For simulation only.

    Parameters
    ----------
    attack : str or callable
        A name from `fastlrmr.attacks`, or a function of a `View`. It is called for every array
        that the nodes send, and what it returns is broadcast to `view.own.shape` and sent instead.
        Anything that cannot be, None included, is an unusable answer, which the centre drops.
        Each solve works on its own deep copy of a callable object.
    nodes : sequence of int
        The attacked nodes.
    redraw : bool
        Attack as many nodes, but draw them anew each round.
    spare_start : bool
        Stay honest until the first round.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> p = lr.make_problem(n=60, q=60, rank=2, m=60, seed=0)
    >>> loud = lr.Adversary(lambda view: 100 * view.own, nodes=[3])
    >>> lr.recover(p.A, p.Y, rank=2, nodes=4, adversary=loud).suspects
    [3]
    """

    attack: str | Attack
    nodes: Sequence[int]
    _: KW_ONLY
    redraw: bool = False
    spare_start: bool = False

    def __post_init__(self) -> None:
        named(self.attack)
        nodes = np.array(list(self.nodes) if np.iterable(self.nodes) else self.nodes)
        are_indices = not nodes.size or (nodes.dtype.kind in "iu" and nodes.min() >= 0)
        if nodes.ndim != 1 or not are_indices or len(set(nodes.tolist())) < len(nodes):
            raise ValueError(
                f"nodes must list distinct node indices, as in [0, 1]; got {self.nodes}"
            )
        object.__setattr__(self, "nodes", tuple(sorted(nodes.tolist())))

    def corrupt_messages(
        self,
        messages: ArrayLike,
        *,
        kind: str = "gradient",
        round_index: int = 1,
        rng: Seed = None,
        basis: ArrayLike | None = None,
        aggregator: Callable[[Array], Array] | None = None,
    ) -> Array:
        """Return a copy of the nodes' messages, with the attack's in place of the attacked ones.

        This is for your own loop. The attack object is not copied, so it keeps its state between
        calls. With `redraw`, each call draws the nodes anew.

        Parameters
        ----------
        messages : array_like of shape (L, ...)
            What each node computed.
        kind : str
            The `View.kind`, such as "gradient" or "basis". Some attacks leave some kinds honest.
        round_index : int
            0 in the initialisation, and then from 1.
        rng : numpy.random.Generator or int, optional
            The source of the attack's random numbers.
        basis : array_like of shape (n, r), optional
            The current U. Without it, "drift" leaves a gradient honest.
        aggregator : callable, optional
            Your rule, from (L, ...) to (...), on which adaptive attacks try their messages. By
            default they assume the coordinate median.

        Returns
        -------
        ndarray of shape (L, ...)
            An unusable message, such as None, is NaN.

        Examples
        --------
        >>> import fastlrmr as lr
        >>> lr.Adversary("sign_flip", nodes=[0]).corrupt_messages([[1.0], [2.0], [4.0]]).ravel()
        array([-3.,  2.,  4.])
        """
        stack = to_array("messages", messages)
        if not stack.ndim or not stack.size:
            raise ValueError(f"messages must have shape (L, ...), not empty; got {stack.shape}")
        check_count("round_index", round_index, 0)
        self._check_node_count(len(stack))
        stack = stack.astype(np.result_type(stack, 1.0))
        if not self.nodes or (self.spare_start and round_index == 0):
            return stack
        rng = np.random.default_rng(rng)
        attacked = self._draw_nodes(len(stack), rng) if self.redraw else np.array(self.nodes)

        def aggregate(message: Array) -> Array:
            sent = _replace_messages(stack, attacked, message)
            return private_copy(aggregator)(sent) if aggregator else np.median(sent, axis=0)

        honest = np.delete(stack, attacked, axis=0)
        basis = None if basis is None else to_array("basis", basis).copy()
        view = View(honest, stack[attacked], kind, round_index, basis, rng, aggregate)
        with np.errstate(all="ignore"):
            sent = _run_attack(named(self.attack), view, stack, attacked)
        return _replace_messages(stack, attacked, np.array(np.nan)) if sent is None else sent

    def corrupt(self, transport: Transport, seed: Seed) -> Transport:
        """Return the transport with this adversary's messages in place of its nodes' replies."""
        self._check_node_count(transport.layout.node_count)
        return _CorruptedTransport(transport, self, seed) if self.nodes else transport

    def _draw_nodes(self, node_count: int, rng: np.random.Generator) -> Array:
        return np.sort(rng.permutation(node_count)[: len(self.nodes)])

    def _check_node_count(self, count: int) -> None:
        if max(self.nodes, default=0) >= count:
            raise ValueError(
                f"the adversary attacks node {max(self.nodes)}, but there are only {count} node(s)"
            )
        if len(self.nodes) == count:
            raise ValueError("the adversary must leave at least one honest node")


def check_adversary(adversary: Any) -> None:
    """Raise unless this is an `Adversary` or None. An attack alone does not say who lies."""
    if not isinstance(adversary, Adversary | None):
        raise ValueError(f"adversary must be an Adversary(attack, nodes); got {adversary!r}")


def _replace_messages(stack: Array, attacked: Array, message: Array) -> Array:
    sent = stack.copy()
    sent[attacked] = message.astype(stack.dtype, casting="same_kind", copy=False)
    return sent


def _run_attack(attack: Attack, view: View, stack: Array, attacked: Array) -> Array | None:
    """Return the stack with the attack's message in it, or None if that has no such shape."""
    message = attack(view)
    try:
        return _replace_messages(stack, attacked, np.asarray(message))
    except (ValueError, TypeError):
        return None


class _CorruptedTransport:
    def __init__(self, transport: Transport, adversary: Adversary, seed: Seed) -> None:
        self.layout = transport.layout
        self._transport = transport
        self._adversary = adversary
        self._attack = private_copy(named(adversary.attack))
        self._rng = np.random.default_rng(np.random.default_rng(seed).integers(2**63, size=2))
        self._round_index = -1
        self._select_nodes(np.array(adversary.nodes))

    def _select_nodes(self, attacked: Array) -> None:
        self._attacked = attacked
        self._honest = np.delete(np.arange(self.layout.node_count), attacked)

    def exchange(self, envelope: Envelope) -> RawReplies:
        replies, adversary = self._transport.exchange(envelope), self._adversary
        if adversary.spare_start and envelope.round_index == 0:
            return replies
        if adversary.redraw and envelope.round_index != self._round_index:
            self._select_nodes(adversary._draw_nodes(self.layout.node_count, self._rng))
        self._round_index = envelope.round_index
        mask = np.asarray(replies[RESPONDING]) if RESPONDING in replies else None
        honest = self._honest if mask is None else self._honest[mask[self._honest]]
        sent = dict(replies)
        with np.errstate(all="ignore"):
            # In the request's order, so that random attacks do not depend on the transport.
            for kind in envelope.request.get_reply_shapes(self.layout):
                if len(honest):
                    stack = np.asarray(replies[kind])
                    sent[kind] = self._corrupt_stack(kind, stack, honest, mask, envelope)
        return sent

    def _corrupt_stack(
        self, kind: str, stack: Array, honest: Array, mask: Array | None, envelope: Envelope
    ) -> Array | list[Any]:
        def aggregate(message: Array) -> Array:
            nodes = np.arange(len(stack)) if mask is None else np.flatnonzero(mask)
            values = _replace_messages(stack, self._attacked, message)[nodes]
            if envelope.aggregations and kind in envelope.aggregations:
                return envelope.aggregations[kind](Reply(values, nodes))
            return np.median(values, axis=0)

        basis = envelope.request.current_basis
        view = View(
            stack.take(honest, axis=0),
            stack.take(self._attacked, axis=0),
            kind,
            envelope.round_index,
            None if basis is None or not basis.size else basis.copy(),
            self._rng,
            aggregate,
        )
        sent = _run_attack(self._attack, view, stack, self._attacked)
        if sent is not None:
            return sent
        attacked = set(self._attacked.tolist())  # the server drops their replies
        return [None if node in attacked else reply for node, reply in enumerate(stack)]
