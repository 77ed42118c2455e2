"""All that the server knows of the data: its sizes, its precision and the limits on access."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._base.types import Array, SplitName


@dataclass(frozen=True)
class Layout:
    """The sizes of a federation. A measurement whose row of A and y are zero is not counted."""

    n: int
    q: int
    split: SplitName
    column_counts: Array  # (L,) the columns that each node measures
    shard_sizes: Array  # (L,) the measurements that each node holds
    max_rows: Array  # (L,) the most rows that each node holds of one column
    min_rows: int  # the fewest rows that any node holds of one column
    is_complex: bool
    epsilon: float  # the precision of Y
    magnitudes: bool = False  # whether Y has lost its signs or phases
    exchange_cost: float = 0.0  # the transport's latency, in entries of A that are swept
    max_factor_width: int = 2**31  # of a FactorRequest's model, that most nodes reply to

    @cached_property
    def node_count(self) -> int:
        return len(self.column_counts)

    @cached_property
    def has_shared_columns(self) -> bool:
        """Whether several nodes measure each column, so that the server forms B."""
        return self.split == "rows" and self.node_count > 1

    @cached_property
    def block_count(self) -> int:
        return int(self.column_counts.sum())

    @cached_property
    def max_column_count(self) -> int:
        return int(self.column_counts.max())

    @cached_property
    def min_column_count(self) -> int:
        return int(self.column_counts.min())

    @cached_property
    def measurement_count(self) -> int:
        return int(self.shard_sizes.sum())

    @property
    def dtype(self) -> type:
        """The type of bases and steps, which the server always holds in double precision."""
        return np.complex128 if self.is_complex else np.float64

    @cached_property
    def parts(self) -> int:
        """The real numbers in one entry of X."""
        return 2 if self.is_complex else 1

    @cached_property
    def information_ratio(self) -> float:
        """What a measurement is worth beside a linear one. A complex magnitude is worth half."""
        return 1 / self.parts if self.magnitudes else 1.0

    def count_residual_dof(self, rank: int, is_shared: bool = False) -> Array:
        """Return each node's measurements that are left for U after a least-squares fit of B."""
        linear_counts = self.shard_sizes * self.information_ratio
        if is_shared:
            return linear_counts * max(1 - rank * self.q / linear_counts.sum(), 0)
        return np.maximum(linear_counts - rank * self.column_counts, 0)

    def count_effective_dof(self, rank: int, is_shared: bool = False) -> Array:
        """Like `count_residual_dof`, for a fit with a prior, which never uses up all the rows."""
        if (rank, is_shared) not in self._effective_dof:
            least = self.shard_sizes * self.information_ratio / (rank + 1)
            dof = np.maximum(self.count_residual_dof(rank, is_shared), least)
            dof.flags.writeable = False
            self._effective_dof[rank, is_shared] = dof
        return self._effective_dof[rank, is_shared]

    @cached_property
    def _effective_dof(self) -> dict[tuple[int, bool], Array]:
        return {}

    def count_unknowns(self, rank: int, fixed_column_count: int = 0) -> int:
        """Return how many numbers fix a subspace of this rank, part of which may be given."""
        return (rank - fixed_column_count) * (self.n - rank)

    def assign_groups(self, group_count: int) -> Array:
        """Return each node's group, for near-equal groups of consecutive nodes."""
        return np.arange(self.node_count) * group_count // self.node_count
