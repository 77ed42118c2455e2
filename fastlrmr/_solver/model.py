"""What the solver needs of a model, and the values that pass between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._base.types import Array
from .._protocol.messages import BatchSpec, NullSpace
from .._protocol.transport import Reply
from .._result import Prior
from ..aggregators._rules import Aggregate


class State(Protocol):
    """An immutable iterate. Each model adds what else it learns."""

    @property
    def basis(self) -> Array: ...


@dataclass(frozen=True, slots=True)
class Schedule:
    """What the next round reads, and how the last ones went."""

    batch: BatchSpec
    requires_all_nodes: bool = True
    min_fraction: float = 0.0  # of the data; 0 while the residual falls as predicted
    resized_residual: float = float("inf")  # the least residual at which that last changed
    target_residual: float = float("inf")  # a round that ends above this is slow
    stalled_round_count: float = (
        0  # full-batch rounds, by their pace, since the residual last set a minimum
    )
    full_round_count: float = 0  # at this rank
    min_residual: float = float("inf")  # of those rounds


@dataclass(frozen=True, slots=True)
class Evaluation:
    """What one round found at a state. No single node's reply decides any of it."""

    next_state: Any
    residual: float  # relative to y
    noise: float  # the standard deviation of a measurement, in the agreed units
    energies: Array  # (r,) each direction's mean square in a measurement, in the same units
    step_variance: float  # the step's expected squared error, over the squared noise
    step_ratio: float  # the squared step over that error, which is about 1 for pure noise
    is_complete: bool  # whether it read all the data that can be reached, as a result needs
    is_settled: bool  # whether all that the model learns beside U has stopped changing
    losses: Reply  # each node's relative residual
    weights: Array  # (L,) each node's weight in the step; NaN where the aggregator gives none
    aggregate: Aggregate | None = None  # of the steps, unless the fit was exact without them
    sender_nodes: Array | None = None  # whose steps went into that
    deviance: float | None = None  # of one measurement given U, with B integrated out
    has_missing_direction: bool = False  # whether the residual shows one that U may not add
    has_rejected_direction: bool = False  # whether a surplus one vanished at this noise level
    outlier_fraction: float = 0.0  # of the measurements, where the model counts them
    has_coherent_direction: bool = False  # one that may only fit the outliers of a row
    cuts_outliers: bool = False  # whether a residual that is smaller than y may lose its weight
    excess_leverage: float = 0.0  # under 1 / 2, each direction has more measurements than unknowns
    pace: float = 1.0  # the part of a scaled step that the weakest direction takes
    unknown_count: float | None = None  # of U and B, where priors make it differ from the nominal
    is_prior_dominated: bool = False  # whether the prior, not the data, makes the fit unique
    details: Any = None  # the model's own

    @property
    def rank(self) -> int:
        return len(self.energies)


class Termination(Enum):
    """Why a descent ended."""

    EXACT = auto()  # the residual met the tolerance
    SMALL_STEP = auto()  # the step is far below its own standard error
    STALL = auto()  # the residual set no new minimum for many rounds
    ROUND_LIMIT = auto()  # of this descent
    MAX_ITER = auto()  # of the solve
    CALLBACK = auto()


class Fit(NamedTuple):
    """The end of a descent. The evaluation is that of the state, and None if no round ran."""

    state: Any
    evaluation: Evaluation | None
    schedule: Schedule
    termination: Termination


class Estimate(NamedTuple):
    """A fit in the user's units. Where the nodes keep B, it has no columns here."""

    U: Array
    B: Array
    prior: Prior | None
    residual: float
    undetermined_columns: Array
    undetermined_fraction: float  # of the columns, wherever they are kept
    faulty_nodes: Array  # those that the final fit shows to hold other data
    undetermined_rows: Array = np.empty(0, int)  # beside those of the null space


class CurvatureProduct(NamedTuple):
    value: Array  # (n, r) the preconditioned Gauss-Newton matrix of U, times a direction
    losses: Reply  # the part of the change in each node's measurements that B cannot absorb


class Iteration(Protocol):
    """What the descent loop needs."""

    uses_batches: bool
    fold_count: int

    @property
    def step_tolerance(self) -> float:
        """The squared step over its variance, below which a descent ends."""

    def run_round(self, state: Any, schedule: Schedule) -> Evaluation:
        """Evaluate a state on the scheduled batch, and compute the state after its step."""


class Method(Iteration, Protocol):
    """An iteration with a start and a result."""

    is_isotropic: bool  # whether the rows of A behave like independent Gaussian ones

    def initialize_state(self) -> tuple[Any, bool]:
        """Agree on units. Return the first state, and whether it may be the solution already."""

    def create_estimate(self, fit: Fit, null_space: NullSpace | None) -> Estimate: ...


class Model(Method, Protocol):
    """The server's half of a kind of problem, with what the checks on a fit need."""

    max_rank: int  # the given rank, or the highest that the measurements can determine
    fixed_column_count: int

    def resize_rank(self, fit: Fit, rank: int, free_rows: Array | None = None) -> Any:
        """Return a start at another rank, which the descent keeps, with some rows cleared."""

    def release_rank(self, state: Any) -> Any:
        """Return the state, whose descent may again add and drop directions."""

    def create_restarts(self, fit: Fit) -> Iterator[Any]:
        """Yield distant starts of the same rank, if the fit could be a local minimum."""

    def create_symmetric_states(self, fit: Fit) -> Iterator[Any]:
        """Yield other states that would fit equally well, if A had a symmetry."""

    def has_generic_rows(self, nodes: Array) -> bool:
        """Tell whether some nodes' rows are generic, so that their count proves uniqueness."""

    def apply_curvature(self, fit: Fit, direction: Array, nodes: Array) -> CurvatureProduct:
        """Return the product on the data of some nodes, in a metric where it is about I."""

    def measure_drift(self, fit: Fit, direction: Array) -> Array:
        """Return how far each row of X moves along a direction. An even move gives 1 in all."""
