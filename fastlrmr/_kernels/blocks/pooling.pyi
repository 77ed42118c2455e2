from ..._base.types import Array

def pool_factors(
    factors: Array,
    row_counts: Array,
    node_weights: Array,
    equations: Array | None,
    likelihood: tuple[float, ...],
    reference_variance: float,
    parts: int,
    has_rows: bool,
    n_threads: int | None,
) -> tuple[Array, Array, Array, Array, Array, Array]: ...
