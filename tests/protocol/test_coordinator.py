"""The coordinator's quorum and its validation of replies, on a scripted transport."""

import numpy as np
import pytest

from fastlrmr._protocol.coordinator import Coordinator, TooFewNodesError
from fastlrmr._protocol.layout import Layout
from fastlrmr._protocol.messages import ScaleRequest
from fastlrmr._protocol.transport import RESPONDING


class ScriptedTransport:
    """Ten nodes that send their own index, in the exchanges for which the script lists them."""

    layout = Layout(2, 10, "columns", np.ones(10, int), *np.full((2, 10), 5), 5, False, 1e-16)

    def __init__(self, *script):
        self.script = list(script)
        self.replies = list(np.arange(10.0))

    def exchange(self, envelope):
        responding_nodes = self.script.pop(0) if self.script else []
        return {"scale": self.replies, RESPONDING: np.isin(np.arange(10), responding_nodes)}


def request_scales(coordinator, **options):
    return coordinator.send_request(ScaleRequest(), **options)["scale"]


def test_a_request_is_repeated_until_byzantine_nodes_cannot_be_a_majority():
    coordinator = Coordinator(ScriptedTransport([], [0, 1, 2], [2, 3], [5, 6, 7, 8], [9]))
    reply = request_scales(coordinator, requires_all_nodes=False)
    assert reply.nodes.tolist() == reply.values.tolist() == [0, 1, 2, 3, 5, 6, 7, 8]
    assert (coordinator.absent_count, coordinator.dropped_nodes) == (2, [])


def test_unreachable_nodes_are_not_waited_for_until_they_reply_again():
    transport = ScriptedTransport(range(6))
    coordinator = Coordinator(transport)
    assert len(request_scales(coordinator).nodes) == 6
    transport.script = [range(6), range(10)]
    assert [len(request_scales(coordinator).nodes) for _ in range(2)] == [6, 10]
    with pytest.raises(TooFewNodesError):
        request_scales(coordinator)


@pytest.mark.parametrize("invalid_reply", [np.nan, np.inf, -1.0, 1j, None, [1.0], "1"], ids=repr)
def test_an_invalid_reply_is_dropped_and_recorded(invalid_reply):
    transport = ScriptedTransport(range(10))
    transport.replies[3] = invalid_reply
    coordinator = Coordinator(transport)
    reply = request_scales(coordinator)
    assert reply.nodes.tolist() == reply.values.tolist() == [0, 1, 2, 4, 5, 6, 7, 8, 9]
    assert (coordinator.absent_count, coordinator.dropped_nodes) == (0, [3])


def test_half_of_the_replies_being_invalid_is_an_error():
    transport = ScriptedTransport(range(10))
    transport.replies[:5] = [np.nan] * 5
    with pytest.raises(TooFewNodesError, match=r"nodes \[0, 1, 2, 3, 4\]"):
        request_scales(Coordinator(transport))
