from ..._base.types import Array

class Reports:
    weights: Array
    gram: Array
    score: Array
    def __init__(self, grams: Array, scores: Array, shares: Array, max_ratio: float) -> None: ...
    def compute_probe_quotients(
        self, prior_mean: Array, prior_factor: Array, fixed_column_count: int, winsor_ratio: float
    ) -> tuple[list[float], Array, Array]: ...

def pool_scalars(values: Array, weights: Array, winsor_ratio: float) -> float: ...
