"""Fit each column's shared b to the factors of all nodes, although some factors are corrupt.

A block loses weight if its design, its loss or its score is large, both for the noise and beside
the column's median block. The score is the gradient of the block's loss in b. A block that attracts
the fit has a small loss, but its score must balance those of all the others. One that attracts it
within both limits leaves the column unexplained, which is then trimmed to its median block.

Blocks too short to be compressed are too short for a node to find their outliers. Their rows are
weighed here, beside those of the other nodes.
"""

from libc.float cimport DBL_EPSILON
from libc.math cimport log, sqrt
from libc.stdint cimport int64_t
from numpy cimport NPY_FLOAT64, PyArray_NBYTES, import_array, ndarray

from ..arena cimport Arena, allocate_doubles, free_arena
from ..arrays cimport convert_doubles, create_matrix, create_stack, get_doubles, get_scalar_type
from ..loops cimport add_scaled, set_scaled
from ..selection cimport select
from ..sweep.runtime cimport (
    Products,
    Rows,
    add_combination,
    load_products,
    run_tasks,
    skip_prefetch,
    wrap_row,
)
from .posterior cimport (
    Model,
    Posterior,
    allocate_posterior,
    compute_block_weight,
    read_model,
    record_fit,
    solve_posterior,
)
from .records cimport (
    DOF,
    NODE_ENERGY,
    NODE_LOSS,
    NODE_RAW_LOSS,
    NODE_ROWS,
    NODE_SUM_COUNT,
    ROW_WEIGHT,
    STATISTIC_COUNT,
    TAIL_COST,
    WEIGHT,
    count_sums,
)
from .robust cimport RobustFit, allocate_robust_fit, fit_robustly

import_array()

cdef enum:
    COLUMNS_PER_TASK = 25


cdef struct Pooling:
    const double* factors  # (L, columns, width + 1, height)
    const double* row_counts  # (L, columns)
    const double* node_weights  # (L,)
    Py_ssize_t node_count, column_count, width, height
    Model model
    Products products
    double reference_variance  # of the noise, for the weights of the blocks
    bint has_rows  # whether each factor is the block itself

    double* B  # (columns, width)
    double* statistics  # (columns, STATISTIC_COUNT)
    double* sums  # (tasks, count_sums(width))
    double* block_weights  # (L, columns)
    double* scores  # (L, columns, width) each block's, clipped
    double* node_sums  # (tasks, NODE_SUM_COUNT, L)


cdef struct Column:
    const Pooling* job
    Posterior posterior  # on the stacked factors
    double* residuals  # of those equations
    RobustFit row_fit
    Model row_model  # in which each real equation is a measurement
    double median_ratio  # the limit on a block's value, over that of the median block
    # The other arrays have an entry for each node's block.
    double* row_counts
    double* energies
    double* losses
    double* sizes  # the squared norm of the design, and then of the score
    double* base_weights  # those that do not depend on y
    double* weights
    double* next_weights
    double* size_clips
    double* loss_clips
    double* scratch


def pool_factors(
    factors, row_counts, node_weights, equations, likelihood, double reference_variance,
    Py_ssize_t parts, bint has_rows, n_threads,
):
    """Return the fields of `PooledFit` in _backends/factors.py."""
    cdef ndarray factor_array = convert_doubles(factors)
    cdef ndarray count_array = convert_doubles(row_counts)
    cdef ndarray weight_array = convert_doubles(node_weights)
    cdef Pooling job
    job.factors = get_doubles(factor_array)
    job.row_counts = get_doubles(count_array)
    job.node_weights = get_doubles(weight_array)
    job.node_count = factor_array.shape[0]
    job.column_count = factor_array.shape[1]
    job.width = factor_array.shape[2] - 1
    job.height = factor_array.shape[3]
    job.products = load_products(sizeof(double), sizeof(double))
    job.reference_variance = reference_variance
    job.has_rows = has_rows
    job.model.epsilon = DBL_EPSILON
    job.model.parts = parts
    prior_array = read_model(&job.model, likelihood, equations)

    cdef Py_ssize_t task_count = (job.column_count + COLUMNS_PER_TASK - 1) // COLUMNS_PER_TASK
    cdef ndarray B = create_matrix(job.column_count, job.width // parts, get_scalar_type(parts == 2))
    cdef ndarray statistics = create_matrix(job.column_count, STATISTIC_COUNT, NPY_FLOAT64)
    cdef ndarray sums = create_matrix(task_count, count_sums(job.width), NPY_FLOAT64)
    cdef ndarray block_weights = create_matrix(job.node_count, job.column_count, NPY_FLOAT64)
    cdef ndarray scores = create_stack(job.node_count, job.column_count, job.width, NPY_FLOAT64)
    cdef ndarray node_sums = create_stack(task_count, NODE_SUM_COUNT, job.node_count, NPY_FLOAT64)
    job.B = get_doubles(B)
    job.statistics = get_doubles(statistics)
    job.sums = get_doubles(sums)
    job.block_weights = get_doubles(block_weights)
    job.scores = get_doubles(scores)
    job.node_sums = get_doubles(node_sums)
    run_tasks(pool_columns, &job, task_count, PyArray_NBYTES(factor_array) * (job.width + 1.0), n_threads)
    add_to_first_row(job.sums, task_count, count_sums(job.width))
    add_to_first_row(job.node_sums, task_count, NODE_SUM_COUNT * job.node_count)
    return B.conj() if parts == 2 else B, statistics, sums[:1], block_weights, scores, node_sums[0]


cdef void add_to_first_row(double* rows, Py_ssize_t count, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t index
    for index in range(1, count):
        add_scaled(rows, 1, rows + index * length, length)


cdef int64_t pool_columns(void* pointer, int64_t task) noexcept nogil:
    cdef const Pooling* job = <Pooling*> pointer
    cdef Py_ssize_t count = job.node_count, start = task * COLUMNS_PER_TASK, index
    cdef Arena arena = Arena(NULL, False)
    cdef Column column
    column.job = job
    column.median_ratio = job.model.block_variance_ratio
    column.posterior = allocate_posterior(&arena, job.products, job.width, count * job.height)
    column.residuals = allocate_doubles(&arena, count * job.height)
    column.row_model = job.model
    column.row_model.parts = 1
    column.row_fit = allocate_robust_fit(&arena, &column.posterior, &column.row_model, count * job.height)
    cdef double row_weight
    cdef double* buffer = allocate_doubles(&arena, 10 * count)
    if arena.has_failed:
        return free_arena(&arena)
    column.row_counts = buffer
    column.energies = buffer + count
    column.losses = buffer + 2 * count
    column.sizes = buffer + 3 * count
    column.base_weights = buffer + 4 * count
    column.weights = buffer + 5 * count
    column.next_weights = buffer + 6 * count
    column.size_clips = buffer + 7 * count
    column.loss_clips = buffer + 8 * count
    column.scratch = buffer + 9 * count
    for index in range(start, min(start + COLUMNS_PER_TASK, job.column_count)):
        load_column(&column, index, NULL)
        row_weight = fit_column(&column, index)
        if count > 2 and compute_block_weight(&job.model, column.posterior.loss, row_weight, job.reference_variance) < 1:
            column.median_ratio = 1
            fit_column(&column, index)
            column.median_ratio = job.model.block_variance_ratio
            row_weight = fit_column(&column, index)
        if job.has_rows and has_outlier(&column):
            weigh_rows(&column)
            load_column(&column, index, column.posterior.roots)
            row_weight = fit_column(&column, index)
        record_column(&column, index, task, row_weight)
    return free_arena(&arena)


cdef inline void clip_values(
    Column* column, const double* values, double* clips, double variance, double dof, bint is_per_row
) noexcept nogil:
    """Write the factors that bring each block's value within its limit.

    A value is about `variance` times a chi-squared variable. That has `dof` degrees of freedom for
    each row if `is_per_row`; otherwise it has `dof` in all, and is multiplied by the row count.
    """
    cdef const Model* model = &column.job.model
    cdef const double* counts = column.row_counts
    cdef Py_ssize_t node_count = column.job.node_count, valid_count = 0, node
    cdef bint is_clipped = False
    for node in range(node_count):
        if is_per_row:
            clips[node] = compute_block_weight(model, values[node], dof * counts[node], variance)
        else:
            clips[node] = compute_block_weight(model, values[node], dof, variance * counts[node])
        is_clipped |= clips[node] < 1
    for node in range(node_count if is_clipped else 0):
        if counts[node] > 0:
            column.scratch[valid_count] = values[node] / counts[node]
            valid_count += 1
    if not valid_count:
        return
    cdef double limit = column.median_ratio * select(column.scratch, valid_count, valid_count // 2)
    for node in range(node_count):
        if clips[node] < 1:
            clips[node] = max(clips[node], min(limit * counts[node] / values[node], 1.0))


cdef bint has_outlier(Column* column) noexcept nogil:
    """Tell whether the last fit left a large residual in a block that has most of its weight."""
    cdef const Pooling* job = column.job
    cdef Py_ssize_t node, i
    for node in range(job.node_count):
        if column.losses[node] > job.model.outlier_limit and 2 * column.base_weights[node] > 1:
            for i in range(node * job.height, (node + 1) * job.height):
                if column.residuals[i] ** 2 > job.model.outlier_limit:
                    return True
    return False


cdef void weigh_rows(Column* column) noexcept nogil:
    """Fit the stacked rows robustly, which leaves the root of each one's weight in `roots`."""
    cdef const Pooling* job = column.job
    cdef double* block
    cdef double row_count = 0
    cdef Py_ssize_t node, j
    for node in range(job.node_count):
        row_count += column.base_weights[node] * column.row_counts[node] * job.model.parts
        for j in range(job.width + 1):
            block = column.posterior.P + j * column.posterior.system.stride + node * job.height
            set_scaled(block, sqrt(column.base_weights[node]), block, job.height)
    fit_robustly(&column.row_fit, job.node_count * job.height, row_count)


cdef double reduce_row_count(const Pooling* job, double row_count, const double* roots) noexcept nogil:
    """Return the sum of a block's row weights, which rounding must not bring to zero."""
    cdef double lost_count = 0, min_weight = 1
    cdef Py_ssize_t i
    for i in range(job.height):
        lost_count += (1 - roots[i] ** 2) / job.model.parts
        min_weight = min(min_weight, roots[i] ** 2)
    return max(row_count - lost_count, min_weight * row_count)


cdef void load_column(Column* column, Py_ssize_t index, const double* roots) noexcept nogil:
    """Stack the column's factors in P, and set the weights that need no fit.

    `roots`, unless it is NULL, holds the root of each row's weight.
    """
    cdef const Pooling* job = column.job
    cdef Py_ssize_t height = job.height, stride = column.posterior.system.stride, node, j, i
    cdef const double* factor
    cdef double* out
    cdef double design, energy, row_count, value
    for node in range(job.node_count):
        factor = job.factors + (node * job.column_count + index) * (job.width + 1) * height
        out = column.posterior.P + node * height
        row_count = job.row_counts[node * job.column_count + index]
        design = energy = 0
        for j in range(job.width + 1):
            design += energy
            energy = 0
            for i in range(height):
                value = factor[j * height + i] * roots[node * height + i] if roots else factor[j * height + i]
                out[j * stride + i] = value
                energy += value * value
        if roots:
            row_count = reduce_row_count(job, row_count, roots + node * height)
        column.row_counts[node] = row_count if design > 0 else 0.0
        column.sizes[node] = design
        column.energies[node] = energy
    clip_values(column, column.sizes, column.size_clips, 1, job.width, True)
    clip_values(column, column.energies, column.loss_clips, job.model.energy_limit, 1, True)
    for node in range(job.node_count):
        column.base_weights[node] = job.node_weights[node] * column.size_clips[node] if column.row_counts[node] else 0.0
        column.weights[node] = column.base_weights[node] * column.loss_clips[node] ** 2


cdef bint update_weights(Column* column, Py_ssize_t index) noexcept nogil:
    """Weigh the blocks by their residuals at b. Return whether a weight changed twofold."""
    cdef const Pooling* job = column.job
    cdef Py_ssize_t width = job.width, height = job.height, length = job.node_count * height
    cdef Py_ssize_t stride = column.posterior.system.stride, node, j, i
    cdef const double* P = column.posterior.P
    cdef Rows design = Rows(<char*> P, stride * sizeof(double), width)
    cdef double* negated_b = column.posterior.system.factors
    cdef double* residuals = column.residuals
    cdef double* scores
    cdef double total, size, previous, base, weight
    cdef bint has_changed = False
    set_scaled(residuals, 1, P + width * stride, length)
    set_scaled(negated_b, -1, column.posterior.system.b, width)
    add_combination(&job.products, wrap_row(residuals), wrap_row(negated_b), design, length, skip_prefetch(design))
    for node in range(job.node_count):
        scores = job.scores + (node * job.column_count + index) * width
        size = 0
        for j in range(width):
            total = 0
            for i in range(node * height, (node + 1) * height):
                total += P[j * stride + i] * residuals[i]
            scores[j] = total
            size += total * total
        total = 0
        for i in range(node * height, (node + 1) * height):
            total += residuals[i] ** 2
        column.losses[node] = total
        column.sizes[node] = size
    clip_values(column, column.sizes, column.size_clips, job.reference_variance, width // job.model.parts, False)
    clip_values(column, column.losses, column.loss_clips, job.reference_variance, 1, True)
    for node in range(job.node_count):
        previous = column.weights[node]
        base = column.base_weights[node]
        weight = base * column.size_clips[node] * column.loss_clips[node] ** 2
        column.next_weights[node] = weight
        has_changed |= not previous / 2 <= weight <= 2 * previous or (weight < base) != (previous < base)
    return has_changed


cdef double fit_column(Column* column, Py_ssize_t index) noexcept nogil:
    """Alternate between b and the weights of the blocks. Return the sum of the row weights."""
    cdef const Pooling* job = column.job
    cdef Py_ssize_t refit_count = 0, node, i
    cdef double row_weight, root
    while True:
        row_weight = 0
        for node in range(job.node_count):
            row_weight += column.weights[node] * column.row_counts[node]
            root = sqrt(column.weights[node])
            for i in range(node * job.height, (node + 1) * job.height):
                column.posterior.roots[i] = root
        solve_posterior(&column.posterior, &job.model, job.node_count * job.height, row_weight)
        if not update_weights(column, index) or refit_count == job.model.max_refit_count:
            return row_weight
        column.weights, column.next_weights = column.next_weights, column.weights
        refit_count += 1


cdef void record_column(Column* column, Py_ssize_t index, Py_ssize_t task, double row_weight) noexcept nogil:
    cdef const Pooling* job = column.job
    cdef Posterior* posterior = &column.posterior
    cdef Py_ssize_t count = job.node_count, node
    cdef double* statistics = job.statistics + index * STATISTIC_COUNT
    cdef double* node_sums = job.node_sums + task * NODE_SUM_COUNT * count
    cdef double* scores
    cdef double dof = max(row_weight - posterior.fitted_dof / job.model.parts, 0.0)
    cdef double weight = compute_block_weight(&job.model, posterior.loss, dof, job.model.noise**2)
    cdef double tail_cost = 0, block_weight, base_weight, clip
    for node in range(count):
        block_weight = column.weights[node]
        base_weight = column.base_weights[node]
        job.block_weights[node * job.column_count + index] = block_weight
        if 0 < block_weight < base_weight:  # the part of the weight that is due to the residual
            tail_cost -= base_weight * column.row_counts[node] * log(block_weight / base_weight) / 2
        clip = weight * column.size_clips[node] * column.loss_clips[node]
        if clip < 1:
            scores = job.scores + (node * job.column_count + index) * job.width
            set_scaled(scores, sqrt(clip), scores, job.width)
        clip = weight * column.loss_clips[node] ** 2
        node_sums[NODE_LOSS * count + node] += clip * column.losses[node]
        node_sums[NODE_ENERGY * count + node] += clip * column.energies[node]
        node_sums[NODE_ROWS * count + node] += clip * column.row_counts[node]
        node_sums[NODE_RAW_LOSS * count + node] += column.losses[node]
    statistics[ROW_WEIGHT] = row_weight
    statistics[DOF] = dof
    statistics[WEIGHT] = weight
    statistics[TAIL_COST] = tail_cost
    record_fit(posterior, &job.model, count * job.height, statistics, job.sums + task * count_sums(job.width))
    set_scaled(job.B + index * job.width, 1, posterior.system.b, job.width)
