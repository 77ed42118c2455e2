"""The attacks that can be given by name."""

from math import inf, nan

from .._base.validation import check_not_a_class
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
from ._view import Attack

ATTACKS: dict[str, Attack] = {
    "reverse_gradient": ReverseGradient(),
    "ones": Constant(),
    "alternating": Alternating(),
    "orthogonal": Orthogonal(),
    "sign_flip": InnerProduct(1.0),
    "ipm": InnerProduct(),
    "alie": LittleIsEnough(),
    "min_max": MinMax(),
    "mimic": Mimic(),
    "gaussian": Gaussian(),
    "zero": Constant(0.0),
    "nan": Constant(nan),
    "inf": Constant(inf),
    "adaptive": Adaptive(),
    "cancel": Cancel(),
    "drift": Drift(),
    "resonate": Resonate(),
    "seesaw": Seesaw(),
    "false_floor": FalseFloor(),
    "decoy": Decoy(),
    "last_word": LastWord(),
    "whisper": Whisper(),
    "warp": Warp(),
    "promote": Promote(),
    "bias": Bias(),
}
"""Every attack that has a name."""


def resolve_attack(attack: str | Attack) -> Attack:
    """Return the attack of this name; a function is returned as it is."""
    check_not_a_class(attack)
    if callable(attack):
        return attack
    if not isinstance(attack, str) or attack not in ATTACKS:
        raise ValueError(
            f"attack must be a function or one of {', '.join(ATTACKS)}; got {attack!r}"
        )
    return ATTACKS[attack]
