"""Keep a node from sending the factor of a short block, which is the block's [A_k U, y_k] itself.

A block is short if it has no more rows than the factor has: the width of U and the probes, plus 1.
"""

import numpy as np

from .._base.types import Array
from .._data.blocks import Blocks
from .._protocol.messages import FactorRequest

OPT_IN_KEY = "reveal-short-blocks"  # in a SuperNode's --node-config


class ShortBlocksError(ValueError):
    """The node declines a request. That is no fault."""


def compute_max_factor_width(blocks: Blocks) -> int:
    """Return the largest width at which at most half of the nonempty blocks are short."""
    row_counts = np.sort(blocks.valid_rows[blocks.valid_rows > 0])
    return max(int(row_counts[len(row_counts) // 2]) - 2, 0) if row_counts.size else 0


def remove_short_blocks(
    reply: dict[str, Array], request: FactorRequest, blocks: Blocks
) -> dict[str, Array]:
    """Return one node's factors with its short blocks empty, or raise if most are short."""
    width = request.model.width
    if width > compute_max_factor_width(blocks):
        raise ShortBlocksError(
            f"most of the site's blocks have at most {width + 1} rows, which their factors would "
            f"reveal; start its SuperNode with --node-config '{OPT_IN_KEY}=true' to allow that"
        )
    batch = blocks.batch(request.batch.offset, request.batch.size, len(blocks.rows))
    short_mask = blocks.valid_rows[batch.picks] <= width + 1
    for stack in reply.values():
        stack[0, short_mask] = 0
    return reply
