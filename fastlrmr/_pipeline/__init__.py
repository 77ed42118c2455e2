"""What every public solve does around the server: add what only the nodes know, and warn."""

import reprlib
import warnings
from collections.abc import Mapping
from dataclasses import replace

from .._base.threads import serial_blas
from .._base.types import Array
from .._base.validation import check_count
from .._data.dataset import Dataset
from .._data.splits import NodeSizes, Split
from .._node.new_columns import create_nodes
from .._node.sensing import SensingNodes
from .._protocol.layout import Layout
from .._result import REMEDIES, ConvergenceWarning, Result, Status
from .._solver.options import Options
from ..attacks._adversary import Adversary, check_adversary
from .own_columns import add_own_columns
from .server import run_server

__all__ = [
    "check_call",
    "emit_convergence_warning",
    "finalize_result",
    "run_server",
    "solve_in_process",
]


def check_call(adversary: Adversary | None, n_threads: int | None) -> None:
    """Check the arguments that are not options of the server."""
    if n_threads is not None:
        check_count("n_threads", n_threads, 1)
    check_adversary(adversary)


def solve_in_process(
    data: Dataset,
    split: Split,
    node_sizes: NodeSizes,
    options: Options,
    adversary: Adversary | None = None,
    n_threads: int | None = None,
) -> Result:
    """Solve with all the nodes in this process."""
    with serial_blas():
        nodes = create_nodes(data, split.share_out(data, node_sizes), split.name, n_threads)
        result = run_server(nodes, options, adversary, n_threads)
        return finalize_result(result, nodes, options, nodes.layout)


def finalize_result(
    result: Result, nodes: SensingNodes, options: Options, layout: Layout
) -> Result:
    """Add what only the nodes of this process know. `layout` is the whole federation's."""
    if not layout.has_shared_columns and result.status is not Status.TOO_FEW_NODES:
        result = add_own_columns(result, nodes, options, layout.node_count)
    dtype = nodes.shard.data.y.dtype
    return replace(result, U=result.U.astype(dtype), B=result.B.astype(dtype))


def _describe_lines(name: str, indices: list[int], labels: Array | None) -> str:
    shown = indices[: reprlib.aRepr.maxlist + 1]
    return f"{name} {reprlib.repr(shown if labels is None else labels[shown].tolist())}"


def emit_convergence_warning(result: Result, remedies: Mapping[Status, str] = REMEDIES) -> Result:
    """Warn the public function's caller if some of X cannot be relied on."""
    axes = [
        ("rows", result.undetermined_rows, result.row_labels),
        ("columns", result.undetermined_columns, result.column_labels),
    ]
    parts = [_describe_lines(name, indices, labels) for name, indices, labels in axes if indices]
    if result.status in remedies:
        message = f"fastlrmr did not converge: {remedies[result.status]}. {result.status_reason}"
    elif parts and result.converged:
        message = (
            f"the measurements do not determine {' and '.join(parts)} of X; "
            f"see result.undetermined_rows and result.undetermined_columns"
        )
    else:
        return result
    warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return result
