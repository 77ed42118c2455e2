"""Rules that turn the nodes' answers into one, although some of them lie.

Each maps (L, ...) points, lists of layers or state dicts to one of the same structure, and can be
passed to `recover` as its `aggregator`.
"""

from ._clipping import CenteredClipping
from ._coordinates import CoordinateMedian, MeaMed, TrimmedMean
from ._krum import Bulyan, Krum, MultiKrum
from ._means import CAF, FilteredMean, GeometricMedian, Mean
from ._wrappers import AdaptiveClipping, Bucketing, NearestNeighborMixing

__all__ = [
    "CAF",
    "AdaptiveClipping",
    "Bucketing",
    "Bulyan",
    "CenteredClipping",
    "CoordinateMedian",
    "FilteredMean",
    "GeometricMedian",
    "Krum",
    "MeaMed",
    "Mean",
    "MultiKrum",
    "NearestNeighborMixing",
    "TrimmedMean",
]
