"""What a batch of a given size can show."""

from math import exp

from ..._config import SolverConfig
from ..._protocol.layout import Layout
from ..sensing.rank import compute_supported_rank


def count_dof(layout: Layout, rank: int) -> float:
    """Return the degrees of freedom that the fit of B leaves in a batch's residual."""
    return float(layout.count_effective_dof(rank, layout.has_shared_columns).sum())


def is_solvable(layout: Layout, rank: int, config: SolverConfig) -> bool:
    """Tell whether a batch alone can determine both the whitening and a subspace of this rank."""
    has_rows = layout.measurement_count >= config.isotropy_rows_per_feature * layout.n
    return has_rows and compute_supported_rank(layout, 0) >= rank


def compute_overfit_ratio(layout: Layout, rank: int) -> float:
    """Return the variance of the noise over that of the residual, if U is fitted to the batch."""
    dof = count_dof(layout, rank)
    return dof / max(dof - layout.count_unknowns(rank), 1.0)


def compute_batch_weight(batch_size: float, memory_size: float) -> float:
    """Return the weight of a batch in a moving average."""
    return batch_size / (batch_size + memory_size)


def compute_chance_ratio(layout: Layout, rank: int, config: SolverConfig) -> float:
    """Return a factor by which chance seldom changes a batch's relative residual, or its scale."""
    log_deviation = (1 / (2 * rank * layout.q) + 1 / (2 * count_dof(layout, rank))) ** 0.5
    return max(config.jump_ratio, exp(config.outlier_sigmas * log_deviation))


def compute_search_factor(column_dof: float, config: SolverConfig) -> float:
    """Return the factor on the columns in which a direction shows, if each has few rows.

    The direction raises an eigenvalue by at most `column_dof`, and the columns that it takes to
    detect an eigenvalue grow with the inverse square of that rise.
    """
    return 1 + (config.short_block_dof / column_dof) ** 2


def compute_search_progress(
    layout: Layout, rank: int, residual: float, config: SolverConfig
) -> float:
    """Return the batch's fraction of the data in which one more direction would show.

    A relative residual that could hold a distinct part of X needs a longer search.
    """
    dof = count_dof(layout, rank)
    required_dof = config.min_oversampling_ratio * layout.n * (rank + 1)
    required_dof *= 1 + min(residual, 1) ** 2 / config.distinct_fraction
    return dof / (required_dof * compute_search_factor(dof / layout.q, config))
