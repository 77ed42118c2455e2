"""What a tracker keeps of U between batches. Its size depends only on n and the rank."""

from typing import NamedTuple

from ..._base.types import Array
from ..._protocol.messages import ColumnModel
from ..._protocol.transform import Units
from .filters import FilterBank


class ProbeSearch(NamedTuple):
    """Oja's iteration for the top direction of the residuals. The model holds the probe."""

    length: float = 0.0  # of the average of the probe's images
    quotient: float = 1.0  # the average of its Rayleigh quotients, each on data that is new to it
    progress: float = 0.0  # since the rank last changed; a missing direction would show by 1
    feature_variance: float = 1.0  # along the probe, which is drawn to where it is high


class Track(NamedTuple):
    """The estimate after some batches."""

    model: ColumnModel
    filters: FilterBank
    search: ProbeSearch
    units: Units
    y_scale: float  # a moving average of the batches' typical size, in the user's units of X
    is_solved: bool  # whether it began with a solve, which whitens the features if they need it
    undetermined_rows: Array  # of that solve
