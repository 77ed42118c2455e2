"""Run the server over a transport between processes."""

from numbers import Real
from typing import Any, Protocol

from .._pipeline.server import ModelFactory, run_server
from .._protocol.coordinator import TooFewNodesError
from .._protocol.transport import Transport
from .._result import Result, Status
from .._solver.options import Options
from ..attacks._adversary import Adversary
from .checkpoint import Checkpoint
from .disclosure import ShortBlocksError

TIMEOUT = 60.0  # seconds for which a late node is waited for, by default
QUORUM_TIMEOUT_RATIO = 10  # timeouts for which half of the nodes or more may be late


class RemoteTransport(Transport, Protocol):
    def create_quorum_error(self, suspects: list[int]) -> TooFewNodesError: ...


def check_timeout(timeout: Any) -> None:
    if not (isinstance(timeout, Real) and float(timeout) > 0):
        raise ValueError(f"timeout must be a positive number of seconds; got {timeout!r}")


def describe_faults(
    node_count: int, suspects: list[int], reasons: dict[int, str], noun: str
) -> str:
    """Name the faulty nodes, with the reasons of the first few. `noun` is the word for a node."""
    details = "".join(f"; {noun} {node}: {text}" for node, text in sorted(reasons.items())[:3])
    return (
        f"too few nodes are left: a majority of the {node_count} must reply, "
        f"but {noun}s {sorted({*suspects, *reasons})} are faulty{details}"
    )


def run_remote_server(
    transport: RemoteTransport,
    checkpoint: Checkpoint,
    options: Options,
    adversary: Adversary | None,
    n_threads: int | None,
    create_model: ModelFactory,
) -> Result:
    """Solve, from where the checkpoint ends. Raise if too few nodes are left."""
    recording_transport, options = checkpoint.attach(transport, options)
    try:
        result = run_server(recording_transport, options, adversary, n_threads, create_model)
    except ShortBlocksError:
        checkpoint.delete_file()  # the remedy changes the handshakes
        raise
    if result.status is Status.TOO_FEW_NODES:
        checkpoint.discard_last_exchange()
        raise transport.create_quorum_error(result.suspects)
    return result
