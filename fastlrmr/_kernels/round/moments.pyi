from ..._base.types import Array

def compute_node_moments(
    sums: Array,
    row_counts: Array,
    prior_factor: Array,
    shape: Array | None,
    fixed_column_count: int,
    width: int,
    noise: float,
    probe_ridge: float,
    information_ratio: float,
    epsilon: float,
) -> tuple[Array, Array, Array, Array, Array, Array, Array, Array]: ...
def compute_residual_levels(sums: Array, epsilon: float) -> tuple[Array, Array]: ...
def compute_spreads(root_sums: Array, row_counts: Array, parts: int) -> Array: ...
def sum_excess_leverages(
    B: Array, statistics: Array, offsets: Array, energies: Array, first: int, n: int, q: int
) -> Array: ...
