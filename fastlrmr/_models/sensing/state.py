"""The iterate of the default method."""

from typing import NamedTuple

from ..._base.types import Array
from ..._protocol.messages import ColumnModel
from ..._solver.quasi_newton import StepMemory
from ...aggregators._rules import Aggregator


class SensingState(NamedTuple):
    """U lies along the singular directions of X, strongest first, after any fixed columns."""

    model: ColumnModel
    aggregator: Aggregator  # this descent's own, in case the user's rule has state
    max_rank: int
    memory: StepMemory = StepMemory()
    node_weights: Array | None = None  # (L,) in the last fit of shared coefficients
    probe_round_count: int = 0  # the rounds in which the probes have been iterated at this rank
    round_count: int = 0  # at this rank
    is_rank_held: bool = False  # whether the descent neither adds nor drops directions

    @property
    def basis(self) -> Array:
        return self.model.basis
