"""Recover a low-rank matrix from a few measurements of each column, despite Byzantine nodes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import aggregators, attacks, operators
    from ._complete import complete
    from ._group import NodeGroup
    from ._problems import Problem, make_problem
    from ._recover import recover
    from ._result import ConvergenceWarning, Prior, Result, Round, Status
    from ._subspaces.geometry import subspace_distance, subspace_median
    from ._subspaces.pca import PCAResult, federated_pca
    from ._tracker import SubspaceTracker
    from .aggregators._median import geometric_median
    from .attacks._adversary import Adversary

__all__ = [
    "Adversary",
    "ConvergenceWarning",
    "NodeGroup",
    "PCAResult",
    "Prior",
    "Problem",
    "Result",
    "Round",
    "Status",
    "SubspaceTracker",
    "aggregators",
    "attacks",
    "complete",
    "federated_pca",
    "geometric_median",
    "make_problem",
    "operators",
    "recover",
    "subspace_distance",
    "subspace_median",
]

# Every name loads on first use, so that the command line can handle Ctrl-C before NumPy loads.
_SUBMODULES = ("aggregators", "attacks", "operators")
# These are not in a star import.
_OPTIONAL_SUBMODULES = ("estimators", "flower", "mpi", "mri", "plot", "simulation")
_NAMES_BY_MODULE = {
    "._complete": ["complete"],
    "._group": ["NodeGroup"],
    "._problems": ["Problem", "make_problem"],
    "._recover": ["recover"],
    "._result": ["ConvergenceWarning", "Prior", "Result", "Round", "Status"],
    "._subspaces.geometry": ["subspace_distance", "subspace_median"],
    "._subspaces.pca": ["PCAResult", "federated_pca"],
    "._tracker": ["SubspaceTracker"],
    ".aggregators._median": ["geometric_median"],
    ".attacks._adversary": ["Adversary"],
}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES + _OPTIONAL_SUBMODULES:
        return import_module(f".{name}", __name__)
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return globals().setdefault(name, getattr(import_module(module, __name__), name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
