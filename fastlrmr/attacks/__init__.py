"""Attacks for `Adversary`. Give one by its name in `ATTACKS`, or build it with other parameters.

Each maps a `View` of arrays shaped (nodes, ...) to what the attacked nodes send. Below, mu and
sigma are the mean and the standard deviation of the honest arrays.
"""

from ._named import ATTACKS
from ._published import (
    Adaptive,
    Alternating,
    Constant,
    Gaussian,
    InnerProduct,
    LittleIsEnough,
    Mimic,
    MinMax,
    Orthogonal,
    ReverseGradient,
)
from ._rows import Promote
from ._targeted import (
    Bias,
    Cancel,
    Decoy,
    Drift,
    FalseFloor,
    LastWord,
    Resonate,
    Seesaw,
    Warp,
    Whisper,
)
from ._view import View

__all__ = [
    "ATTACKS", "Adaptive", "Alternating", "Bias", "Cancel", "Constant", "Decoy", "Drift",
    "FalseFloor", "Gaussian", "InnerProduct", "LastWord", "LittleIsEnough", "Mimic", "MinMax",
    "Orthogonal", "Promote", "Resonate", "ReverseGradient", "Seesaw", "View", "Warp", "Whisper",
]  # fmt: skip
