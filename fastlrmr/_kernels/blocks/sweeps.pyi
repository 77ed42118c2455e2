from ..._base.types import Array

class BlockTable:
    def __init__(
        self, table: Array, working_size: int, entry_size: int, n_threads: int | None
    ) -> None: ...

class BlockSweep:
    def __init__(
        self,
        table: BlockTable,
        block_indices: Array,
        offsets: Array,
        y: Array,
        row_weights: Array | None,
        basis: Array,
        gains: Array,
        tangent: tuple[Array, Array] | None,
    ) -> None: ...
    def fit_blocks(
        self,
        equations: Array | None,
        likelihood: tuple[float, ...],
        with_gradient: bool,
        multipliers: Array | None,
        search: tuple[Array, Array] | None,
        residuals: Array | None,
    ) -> tuple[Array, Array, Array, Array | None]: ...
    def factorize_blocks(
        self, equations: Array | None, likelihood: tuple[float, ...], height: int
    ) -> tuple[Array, Array]: ...
    def compute_residuals(self, B: Array, limits: Array | None) -> tuple[Array, Array]: ...
    def compute_gradients(
        self, B: Array, multipliers: Array, limits: Array | None
    ) -> tuple[Array, Array]: ...
    def project_back(self, B: Array) -> Array: ...
    def apply_weighted_grams(self) -> Array: ...
