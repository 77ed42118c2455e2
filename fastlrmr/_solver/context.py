"""What all parts of one solve share, and the log of its rounds."""

from collections.abc import Callable
from dataclasses import replace
from time import perf_counter

import numpy as np

from .._base.linalg import completion, compute_qr
from .._base.types import Array
from .._config import CONFIG, SolverConfig
from .._protocol.coordinator import Coordinator
from .._protocol.transport import Transport
from .._result import Round
from ..aggregators._named import resolve_rule
from ..aggregators._rules import Aggregator
from .model import Evaluation, Termination
from .options import Options
from .suspects import RoundEvidence, collect_evidence

Observer = Callable[[Round], bool | None]  # sees each round, and stops the solve by returning True


class SolveContext:
    """The constants of a solve, its connection to the nodes, and its append-only log."""

    def __init__(
        self,
        transport: Transport,
        options: Options,
        observe: Observer | None = None,
        n_threads: int | None = None,
        config: SolverConfig = CONFIG,
    ) -> None:
        self.coordinator = Coordinator(transport)
        self.layout = transport.layout
        self.options = options
        self.config = config
        self.n_threads = n_threads
        self.tolerance = options.get_tolerance(self.layout, config)
        # The relative residual of an exact fit, even if `tol` is below the rounding error.
        self.exact_residual = max(self.tolerance, config.rounding_ratio * self.layout.epsilon)
        self.rng = np.random.default_rng(options.seed)
        self.history: list[Round] = []
        self.evidence: list[RoundEvidence] = []
        self.min_residual = np.inf  # of the complete rounds, apart from trials
        self._user_rule = (
            resolve_rule(options.aggregator).clone_without_state() if options.aggregator else None
        )
        self._observe = observe
        self._is_stopped = False
        self._start_time = perf_counter()
        self._logged_drop_count = 0

    @property
    def interruption(self) -> Termination | None:
        """Why no further round may run, if none may."""
        if self._is_stopped:
            return Termination.CALLBACK
        return Termination.MAX_ITER if len(self.history) >= self.options.max_iter else None

    def create_aggregator(self, default: str) -> Aggregator:
        """Return the user's rule, or the default, without the state of any earlier use."""
        return Aggregator(self._user_rule or default, self.layout, self.options.groups)

    def begin_round(self) -> None:
        self.coordinator.round_index = len(self.history) + 1
        self._logged_drop_count = len(self.coordinator.dropped_nodes)

    def record_round(self, basis: Array, evaluation: Evaluation, is_trial: bool) -> None:
        """Log a round, and show it to the observer."""
        coordinator, rank = self.coordinator, self.options.given_rank or basis.shape[1]
        record = Round(
            index=coordinator.round_index,
            residual=evaluation.residual,
            passes=coordinator.passes,
            seconds=perf_counter() - self._start_time,
            rank=rank,
            weights=evaluation.weights,
            dropped=tuple(sorted(set(coordinator.dropped_nodes[self._logged_drop_count :]))),
            bytes_sent=coordinator.bytes_sent,
            is_trial=is_trial,
        )
        self.history.append(record)
        if not is_trial and evaluation.is_complete:
            self.min_residual = min(self.min_residual, evaluation.residual)
        if not is_trial and (evidence := collect_evidence(evaluation)):
            self.evidence.append(evidence)
        if self._observe:
            U = compute_qr(coordinator.units.transform.apply(basis[:, :rank]))[0]
            record = replace(record, U=np.hstack([U, completion(U, rank)]))
            self._is_stopped = bool(self._observe(record))
