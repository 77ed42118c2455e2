"""The tasks that fit each block, in one read of A."""

from libc.math cimport sqrt
from libc.stdint cimport int64_t

from ..arena cimport free_arena
from ..loops cimport set_scaled
from .equations cimport (
    Equations,
    allocate_equations,
    combine_streamed,
    load_equations,
    project_errors,
    store_errors,
)
from .least_squares cimport LeastSquares, get_pivot
from .panels cimport CACHE_BYTES
from .phases cimport PhaseSearch, allocate_search, restore_phases
from .posterior cimport Posterior, compute_block_weight, record_fit
from .records cimport (
    DOF,
    ROW_WEIGHT,
    STATISTIC_COUNT,
    STEP_WEIGHT,
    TAIL_COST,
    VALID_ROWS,
    WEIGHT,
    count_sums,
)
from .robust cimport RobustFit, allocate_robust_fit, fit_robustly, fit_without_prior
from .workspace cimport (
    Sweep,
    Workspace,
    add_gradient_term,
    open_projection,
    open_workspace,
    select_block,
)

cdef enum:
    MAX_STREAMED_WIDTH = 4  # with a wider basis, the arithmetic costs more than a second read


cdef inline bint may_stream(const Sweep* sweep) noexcept nogil:
    """Tell whether a block that exceeds the cache can give its gradient without a second read."""
    if sweep.parts == 2 or sweep.row_weights or sweep.phases or not sweep.gradients.address:
        return False
    return 0 < sweep.width <= MAX_STREAMED_WIDTH and sweep.max_rows * sweep.n * sweep.entry_size > CACHE_BYTES


cdef inline int64_t fit_blocks(void* job, int64_t task) noexcept nogil:
    """Write B, the statistics and the sums, and the gradient or the residuals."""
    cdef const Sweep* sweep = <Sweep*> job
    cdef Workspace work
    open_workspace(&work, sweep, task)
    cdef Equations equations = allocate_equations(&work, may_stream(sweep))
    cdef Posterior* posterior = &equations.posterior
    cdef RobustFit fit = allocate_robust_fit(&work.arena, posterior, &sweep.model, sweep.max_rows)
    cdef PhaseSearch search
    if sweep.phases:
        search = allocate_search(&work.arena, sweep, posterior)
    if work.arena.has_failed:
        return free_arena(&work.arena)

    # The model's noise is that of the prior's equations. For complex magnitudes it is sqrt(2) times
    # a measurement's, since a row whose phase is fitted too has half of the information.
    cdef double variance = sweep.model.noise**2 / (sweep.parts if sweep.phases else 1)
    cdef double linear_count
    cdef double* statistics
    cdef Py_ssize_t position, j, width = sweep.width
    cdef bint is_streamed
    for position in range(work.task.start, work.task.stop):
        select_block(&work, position, 0 if equations.streamed.count else equations.rereading_share)
        is_streamed = equations.streamed.count and work.reader.m * work.reader.row_bytes > CACHE_BYTES
        load_equations(&work, &equations, position, is_streamed)
        if sweep.phases:
            restore_phases(&search, work.y_start, work.reader.m, variance)
        fit_robustly(&fit, work.reader.m, work.reader.block[VALID_ROWS])

        # The phase that the entries of a complex b share is not measured by magnitudes.
        linear_count = (fit.row_weight + sweep.parts - 1) / sweep.parts if sweep.phases else fit.row_weight
        statistics = sweep.statistics + position * STATISTIC_COUNT
        statistics[ROW_WEIGHT] = fit.row_weight
        statistics[DOF] = max(linear_count - posterior.fitted_dof / sweep.parts, 0.0)
        statistics[WEIGHT] = compute_block_weight(&sweep.model, posterior.loss, statistics[DOF], variance)
        statistics[TAIL_COST] = fit.tail_cost
        record_fit(
            posterior, &sweep.model, work.reader.m * sweep.parts, statistics,
            sweep.sums + task * count_sums(width),
        )
        set_scaled(sweep.B + position * width, 1, posterior.system.b, width)

        store_errors(&work, posterior)
        if not sweep.gradients.address:
            continue
        if is_streamed and fit.tail_cost == 0:  # the streamed products have no row weights
            combine_streamed(&work, &equations, open_projection(&work))
        else:
            project_errors(&work, &equations, open_projection(&work))
        if sweep.multipliers:
            add_gradient_term(&work, position, sweep.multipliers + position * width, -work.a_gain)
        else:
            for j in range(width):
                posterior.system.b[j] *= statistics[STEP_WEIGHT if j < sweep.model.rank else WEIGHT]
            add_gradient_term(&work, position, posterior.system.b, -work.a_gain)
    return free_arena(&work.arena)


cdef inline void store_triangular_factor(
    const Posterior* posterior, double* factor, Py_ssize_t height
) noexcept nogil:
    cdef const LeastSquares* system = &posterior.system
    cdef Py_ssize_t width = system.width, i, j
    cdef double diagonal
    for i in range(width):
        diagonal = sqrt(get_pivot(system, i))
        factor[i * height + i] = diagonal
        for j in range(i + 1, width + 1):
            factor[j * height + i] = diagonal * system.R[j * (width + 1) + i]
    factor[width * height + width] = sqrt(posterior.loss)


cdef inline int64_t factorize_blocks(void* job, int64_t task) noexcept nogil:
    """Write factors F with F^T F = [A U, y]^T [A U, y], and the sums of the row weights.

    A block with no more equations than the factor has rows is its own factor. A longer one gives
    the triangular factor of its rows, after a robust fit has down-weighted its outliers.
    """
    cdef const Sweep* sweep = <Sweep*> job
    cdef Workspace work
    open_workspace(&work, sweep, task)
    cdef Equations equations = allocate_equations(&work, False)
    cdef Posterior* posterior = &equations.posterior
    cdef RobustFit fit = allocate_robust_fit(&work.arena, posterior, &sweep.model, sweep.max_rows)
    if work.arena.has_failed:
        return free_arena(&work.arena)

    cdef Py_ssize_t height = sweep.factor_height, position, equation_count, j
    cdef double* factor
    for position in range(work.task.start, work.task.stop):
        select_block(&work, position, 0)
        load_equations(&work, &equations, position, False)
        factor = sweep.factors + position * (sweep.width + 1) * height
        equation_count = work.reader.m * sweep.parts
        if equation_count <= height:
            for j in range(sweep.width + 1):
                set_scaled(factor + j * height, 1, posterior.P + j * posterior.system.stride, equation_count)
            sweep.row_counts[position] = work.reader.block[VALID_ROWS]
        else:
            sweep.row_counts[position] = fit_without_prior(&fit, work.reader.m, work.reader.block[VALID_ROWS])
            store_triangular_factor(posterior, factor, height)
    return free_arena(&work.arena)
