"""What a completion does around the server: check the options, and add the nodes' columns."""

from dataclasses import replace

import numpy as np

from .._node.entries import EntryNodes
from .._node.new_entries import fit_entry_columns
from .._result import Result, Status
from .._solver.options import Options


def check_completion_options(options: Options) -> None:
    if options.uses_published_parts or options.magnitudes:
        raise ValueError(
            "completion has one method and one start: leave out method, sample_splitting, "
            "magnitudes and a named init"
        )


def add_own_entries(result: Result, nodes: EntryNodes) -> Result:
    """Return the server's result with the columns of the nodes in this process."""
    if result.status is Status.TOO_FEW_NODES:
        return result
    fit = nodes.own_columns
    if fit is None:  # the nodes missed the last request
        fit = fit_entry_columns(result.U, result.prior, nodes.entries, result.undetermined_rows)
    solved_mask = fit.solved_mask
    if result.status is Status.EXACT:
        residual = max(result.residual, nodes.config.rounding_ratio * nodes.layout.epsilon)
        solved_mask = solved_mask & (fit.residuals <= nodes.config.inexact_ratio * residual)
    B = result.U[:, : len(fit.B)].T @ fit.basis @ fit.B
    return replace(
        result,
        B=np.pad(B, [(0, result.rank - len(B)), (0, 0)]),
        undetermined_columns=np.flatnonzero(~solved_mask).tolist(),
    )
