"""The options of a solve, checked once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Literal

import numpy as np

from .._base.arrays import to_array
from .._base.types import Array, Seed
from .._base.validation import check_choice, check_count, check_flag
from .._config import CONFIG, SolverConfig
from .._protocol.layout import Layout
from .._result import Round
from ..aggregators._rules import RULES

METHODS = ("auto", "altgdmin")


@dataclass(frozen=True)
class Options:
    """The server's part of the arguments of `recover`, which documents them."""

    rank: int | Literal["auto"] = "auto"
    method: str = "auto"
    aggregator: str | Callable[[Array], Array] | None = None
    groups: int | None = None
    init: str | Array | None = None
    sample_splitting: bool | int = False
    tol: float | None = None
    max_iter: int = 1000
    seed: Seed = 0
    callback: Callable[[Round], bool | None] | None = None
    progress: bool = False
    participation: float | Sequence[float] = 1.0
    magnitudes: bool = False
    fixed_column_count: int = 0  # not public: the leading columns of `init` that stay in U

    def __post_init__(self) -> None:
        if not (isinstance(self.rank, str) and self.rank == "auto"):
            check_count("rank, unless it is 'auto',", self.rank, 1)
        check_choice("method", self.method, METHODS)
        if self.aggregator is not None and not callable(self.aggregator):
            check_choice("aggregator, unless it is a function,", self.aggregator, RULES)
        if isinstance(self.init, str):
            check_choice("init, unless it is an array,", self.init, ("subspace_median", "power"))
        if not isinstance(self.sample_splitting, bool | np.bool_):
            check_count("sample_splitting, unless it is a bool,", self.sample_splitting, 1)
        if self.tol is not None and not (isinstance(self.tol, Real) and 0 <= self.tol < 1):
            raise ValueError(f"tol must be at least 0 and below 1; got {self.tol!r}")
        if not isinstance(self.seed, np.random.SeedSequence | np.random.Generator | None):
            check_count("seed", self.seed, 0)
        check_count("max_iter", self.max_iter, 0)
        values = self.participation_probabilities
        if values.ndim > 1 or not (((values >= 0) & (values <= 1)).all() and values.any()):
            raise ValueError(
                f"participation must be a probability above 0 and up to 1, or one for each node; "
                f"got {self.participation!r}"
            )
        if self.callback is not None and not callable(self.callback):
            raise ValueError(f"callback must be a function; got {self.callback!r}")
        check_flag("magnitudes", self.magnitudes)
        if self.magnitudes and self.uses_published_parts:
            raise ValueError(
                "method='altgdmin', sample_splitting and a named init need linear measurements; "
                "with magnitudes=True, leave them out"
            )

    @property
    def uses_published_parts(self) -> bool:
        return self.method != "auto" or bool(self.sample_splitting) or isinstance(self.init, str)

    @cached_property
    def initial_basis(self) -> Array | None:
        is_array = self.init is not None and not isinstance(self.init, str)
        return to_array("init", self.init) if is_array else None

    @cached_property
    def participation_probabilities(self) -> Array:
        return to_array("participation", self.participation)

    @property
    def initial_rank(self) -> int | None:
        """The rank to start at, if it was given as a number or by the shape of `init`."""
        if not isinstance(self.rank, str):
            return int(self.rank)
        basis = self.initial_basis
        return basis.shape[1] if basis is not None and basis.ndim == 2 else None

    @cached_property
    def given_rank(self) -> int | None:
        """The rank of the result, unless that is left to the solver."""
        return None if isinstance(self.rank, str) and self.method == "auto" else self.initial_rank

    def get_tolerance(self, layout: Layout, config: SolverConfig = CONFIG) -> float:
        default = max(config.default_tolerance, config.rounding_ratio * layout.epsilon)
        return default if self.tol is None else self.tol

    def check_layout(self, layout: Layout) -> None:
        """Raise if the federation cannot support these options, whatever the model."""
        rank, probabilities = self.initial_rank or 1, self.participation_probabilities
        if rank > (limit := min(layout.n, layout.q)):
            raise ValueError(f"rank must be at most min(n, q) = {limit}; got {rank}")
        if probabilities.shape not in ((), (layout.node_count,)):
            raise ValueError(
                f"participation lists {len(probabilities)} probabilities for "
                f"{layout.node_count} node(s)"
            )
        if self.groups is not None:
            check_count("groups", self.groups, 1, layout.node_count)
        if (basis := self.initial_basis) is None:
            return
        if basis.shape != (layout.n, self.initial_rank) or not np.can_cast(
            basis.dtype, layout.dtype
        ):
            raise ValueError(
                f"init must be ({layout.n}, {self.initial_rank or 'rank'}), and real for real "
                f"data; got shape {basis.shape} and dtype {basis.dtype}"
            )
        if not np.isfinite(basis).all() or np.linalg.matrix_rank(basis) < basis.shape[1]:
            raise ValueError("init must be finite, with independent columns")
