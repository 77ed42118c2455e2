from ..._base.types import Array

def update_prior(
    mean: Array,
    factor: Array,
    grams: Array,
    scores: Array,
    weights: Array,
    min_hat: float,
    has_mean: bool,
) -> tuple[Array, Array]: ...
def align_with_axes(
    gram: Array, mean: Array, covariance: Array, fixed_column_count: int, min_variance: float
) -> tuple[Array, Array, Array]: ...
def build_prior_equations(mean: Array, factor: Array, width: int, probe_weight: float) -> Array: ...
def orthonormalize_rows(rows: Array, first: int) -> bool: ...
