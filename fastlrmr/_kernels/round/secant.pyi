from ..._base.types import Array

def append_move(
    past: Array | None, gradient: Array, metric: Array, max_length: float, step_size: float
) -> tuple[Array, float, float]: ...
