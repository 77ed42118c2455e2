"""Turn the sums of a fit into what a node reports."""

from libc.math cimport sqrt, tgamma
from numpy cimport NPY_FLOAT64, PyArray_TYPE, import_array, ndarray

from ..arrays cimport (
    check_size,
    convert_array,
    convert_doubles,
    convert_indices,
    create_matrix,
    create_stack,
    create_vector,
    get_doubles,
    get_indices,
    get_scalar_type,
    is_complex,
)
from ..blocks.records cimport (
    COMPLEXITY,
    DOF,
    ENERGY,
    LOSS,
    ROOT_SUM,
    ROW_WEIGHT,
    STATISTIC_COUNT,
    TAIL_COST,
    WEIGHT,
    count_sums,
)
from ..loops cimport dot
from .hermitian cimport (
    compute_floored_cholesky,
    conjugate,
    get_scalars,
    invert_lower,
    real,
    scalar,
    transform_hermitian,
)

import_array()

cdef double TINY = 1e-150
cdef double MEAN_ROOT = 2**0.25 * tgamma(0.75) / tgamma(0.5)  # of the size of a standard Gaussian


cdef struct Settings:
    const double* shape  # optional (rank,)
    Py_ssize_t rank, width, fixed_column_count
    double noise, probe_ridge, information_ratio, epsilon


cdef inline double compute_spread(double root_sum, double row_count, Py_ssize_t parts) noexcept:
    return (root_sum / (row_count * parts * MEAN_ROOT + TINY)) ** 2 * sqrt(parts)


def compute_residual_levels(ndarray sums, double epsilon):
    """Return the residual relative to y and the noise level, for each row of some sums of fits."""
    sums = convert_doubles(sums)
    cdef ndarray losses = create_vector(sums.shape[0], NPY_FLOAT64)
    cdef ndarray noises = create_vector(sums.shape[0], NPY_FLOAT64)
    cdef const double* row
    cdef double noise
    cdef Py_ssize_t index
    for index in range(sums.shape[0]):
        row = get_doubles(sums) + index * sums.shape[1]
        noise = sqrt(row[LOSS] / (row[DOF] + epsilon * row[ROW_WEIGHT] + TINY))
        get_doubles(noises)[index] = noise
        get_doubles(losses)[index] = noise * sqrt(row[ROW_WEIGHT] / (row[ENERGY] + TINY))
    return losses, noises


def compute_spreads(ndarray root_sums, ndarray row_counts, Py_ssize_t parts):
    """Return the root mean square of Gaussian residuals that would have these sums of roots.

    Each entry of `row_counts` goes with an equal run of `root_sums`.
    """
    root_sums = convert_doubles(root_sums)
    row_counts = convert_doubles(row_counts)
    cdef Py_ssize_t count = row_counts.shape[0], run_length = root_sums.shape[0] // max(count, 1), index, i
    cdef ndarray result = create_vector(count, NPY_FLOAT64)
    cdef double total
    for index in range(count):
        total = 0
        for i in range(index * run_length, (index + 1) * run_length):
            total += get_doubles(root_sums)[i]
        get_doubles(result)[index] = compute_spread(total, get_doubles(row_counts)[index], parts)
    return result


def sum_excess_leverages(
    ndarray B, ndarray statistics, ndarray offsets, ndarray energies, Py_ssize_t first, double n, double q
):
    """Return the sum of each column's leverage beyond DOF / 2 n, in each run between `offsets`.

    The columns that support a direction of X have a leverage of at least 1 together. So if the sum
    is under 1 / 2, they have over n degrees of freedom. A column that has so many alone is left
    out. The entries of b before `first` belong to fixed columns of U. A run of all q columns has
    its own energies, since `energies` may have come from a mini-batch.
    """
    B = convert_array(B, get_scalar_type(is_complex(B)))
    statistics = check_size(convert_doubles(statistics), B.shape[0] * STATISTIC_COUNT)
    offsets = convert_indices(offsets)
    energies = convert_doubles(energies)
    cdef Py_ssize_t parts = 1 + is_complex(B), index, column, j
    cdef ndarray result = create_vector(offsets.shape[0] - 1, NPY_FLOAT64)
    cdef const double* entry
    cdef double leverage, dof
    cdef ndarray total_array = create_vector(energies.shape[0], NPY_FLOAT64)
    cdef double* totals = get_doubles(total_array)
    cdef Py_ssize_t start, end
    for index in range(result.shape[0]):
        start = get_indices(offsets)[index]
        end = get_indices(offsets)[index + 1]
        for j in range(first, energies.shape[0]):
            totals[j] = 1e-300 if end - start == q else q * get_doubles(energies)[j]
            for column in range(start, end if end - start == q else start):
                entry = get_doubles(B) + (column * B.shape[1] + j) * parts
                totals[j] += dot(entry, entry, parts)
        for column in range(start, end):
            leverage = 0
            for j in range(first, energies.shape[0]):
                entry = get_doubles(B) + (column * B.shape[1] + j) * parts
                leverage += dot(entry, entry, parts) / totals[j]
            dof = get_doubles(statistics)[column * STATISTIC_COUNT + DOF]
            if dof < n:
                get_doubles(result)[index] += max(min(leverage, 1.0) - dof / (2 * n), 0.0)
    return result


cdef inline double read_symmetric(const double* a, Py_ssize_t r, Py_ssize_t i, Py_ssize_t j) noexcept:
    return a[i * r + j] if j <= i else a[j * r + i]


cdef inline void read_hermitian(
    scalar* out, const double* a, Py_ssize_t width, Py_ssize_t size, double factor
) noexcept:
    """Read the leading block of a sum of x x^H from the lower triangle of its real form."""
    cdef Py_ssize_t i, j, side = 2 * width
    for i in range(size):
        for j in range(size):
            if scalar is double:
                out[i * size + j] = factor * read_symmetric(a, width, i, j)
            else:
                out[i * size + j] = factor * (
                    read_symmetric(a, side, 2 * i, 2 * j)
                    + read_symmetric(a, side, 2 * i + 1, 2 * j + 1)
                    + 1j * read_symmetric(a, side, 2 * i, 2 * j + 1)
                    - 1j * read_symmetric(a, side, 2 * i + 1, 2 * j)
                )


cdef void invert_curvature(const Settings* settings, scalar* curvature, scalar* out, scalar* spare) noexcept:
    """Put the inverse of the curvature's block of free columns in that block of `out`."""
    cdef Py_ssize_t first = settings.fixed_column_count, rank = settings.rank, width = settings.width
    cdef const double* shape = settings.shape
    cdef double ridge = sqrt(settings.epsilon)
    cdef Py_ssize_t size = rank - first, i, j, k
    cdef double trace = 0, shape_sum = TINY
    for i in range(first, rank):
        trace += real(curvature[i * rank + i])
        shape_sum += shape[i] if shape else 0
    for i in range(size):
        for j in range(size):
            spare[i * size + j] = curvature[(first + i) * rank + first + j]
            if shape:
                spare[i * size + j] = (spare[i * size + j] + (i == j) * trace * shape[first + i] / shape_sum) / 2
        spare[i * size + i] = real(spare[i * size + i]) * (1 + ridge) + TINY
    compute_floored_cholesky(spare, size, TINY)
    invert_lower(spare, size)
    for k in range(size):
        for i in range(k + 1):
            for j in range(k + 1):
                out[(first + i) * width + first + j] += conjugate(spare[k * size + i]) * spare[k * size + j]


def compute_node_moments(
    ndarray sums,
    ndarray row_counts,
    ndarray prior_factor,
    shape,
    Py_ssize_t fixed_column_count,
    Py_ssize_t width,
    double noise,
    double probe_ridge,
    double information_ratio,
    double epsilon,
):
    """Return the fields of `FitMoments` in _backends/moments.py.

    With a `shape`, half of a node's curvature is that diagonal matrix, scaled to the same trace.
    """
    cdef Py_ssize_t count = sums.shape[0], rank = prior_factor.shape[0]
    cdef Settings settings = Settings(
        NULL, rank, width, fixed_column_count, noise, probe_ridge, information_ratio, epsilon
    )
    prior_factor = convert_array(prior_factor, get_scalar_type(is_complex(prior_factor)))
    sums = check_size(convert_doubles(sums), count * count_sums((1 + is_complex(prior_factor)) * width))
    row_counts = check_size(convert_doubles(row_counts), count)
    if shape is not None:
        shape = check_size(convert_doubles(shape), rank)
        settings.shape = get_doubles(shape)
    if is_complex(prior_factor):
        return compute_typed_moments(1j, &settings, sums, row_counts, prior_factor)
    return compute_typed_moments(1.0, &settings, sums, row_counts, prior_factor)


cdef tuple compute_typed_moments(
    scalar kind, const Settings* settings, ndarray sums, ndarray row_counts, ndarray prior_factor
):
    cdef Py_ssize_t count = sums.shape[0], rank = settings.rank, width = settings.width, node, i, j
    cdef Py_ssize_t parts = 1 if scalar is double else 2, side = parts * width
    cdef int dtype = PyArray_TYPE(prior_factor)
    cdef ndarray grams = create_stack(count, width, width, dtype)
    cdef ndarray scores = create_stack(count, width + 1, width, dtype)
    cdef ndarray preconditioners = create_stack(count, width, width, dtype)
    cdef ndarray losses, noises
    losses, noises = compute_residual_levels(sums, settings.epsilon)
    cdef ndarray dofs = create_vector(count, NPY_FLOAT64)
    cdef ndarray penalties = create_vector(count, NPY_FLOAT64)
    cdef ndarray spreads = create_vector(count, NPY_FLOAT64)
    cdef ndarray workspace = create_matrix(3, rank * rank, dtype)
    cdef scalar* curvature = get_scalars(kind, workspace)
    cdef scalar* covariance = curvature + rank * rank
    cdef scalar* gram
    cdef scalar* score
    cdef scalar* preconditioner
    cdef const double* s
    cdef const double* matrices
    cdef double epsilon = settings.epsilon, noise = settings.noise, weight, measured, scale
    for node in range(count):
        gram = get_scalars(kind, grams) + node * width * width
        score = get_scalars(kind, scores) + node * (width + 1) * width
        preconditioner = get_scalars(kind, preconditioners) + node * width * width
        s = get_doubles(sums) + node * count_sums(side)
        matrices = s + STATISTIC_COUNT + side
        weight = s[WEIGHT] + TINY
        get_doubles(dofs)[node] = s[DOF] / weight
        get_doubles(spreads)[node] = compute_spread(s[ROOT_SUM], s[ROW_WEIGHT], parts)
        # The determinant of a complex matrix's real form is the square of its own.
        get_doubles(penalties)[node] = (s[TAIL_COST] + s[COMPLEXITY] / parts) / (
            get_doubles(row_counts)[node] * settings.information_ratio
        )

        # Each part of a complex z was given the variance of the whole.
        read_hermitian(gram, matrices, width, width, 1 / weight)
        read_hermitian(score, matrices + side * side, width, width, -1 / (parts * weight))
        for i in range(width):
            score[i * width + i] += 1
            if scalar is double:
                score[width * width + i] = s[STATISTIC_COUNT + i] / weight
            else:
                score[width * width + i] = (s[STATISTIC_COUNT + 2 * i] - 1j * s[STATISTIC_COUNT + 2 * i + 1]) / weight

        # As in EM, the posterior covariance counts as curvature, so no weak direction overshoots.
        if rank and s[DOF] > 0:  # fits that interpolate their rows say nothing about U
            read_hermitian(curvature, matrices + side * side, width, rank, s[DOF] / weight / parts)
            transform_hermitian(get_scalars(kind, prior_factor), curvature, covariance, covariance + rank * rank, rank, rank)
            read_hermitian(curvature, matrices + 2 * side * side, width, rank, 1.0)
            for i in range(rank * rank):
                curvature[i] += covariance[i]
            invert_curvature(settings, curvature, preconditioner, covariance)
        measured = max(get_doubles(noises)[node], epsilon * noise)
        scale = noise / settings.information_ratio / measured
        for i in range(rank, width):
            preconditioner[i * width + i] = -settings.probe_ridge / max(s[LOSS], weight * (epsilon * noise) ** 2)
            score[width * width + i] *= scale
            for j in range(width):
                gram[i * width + j] *= scale
                gram[j * width + i] *= scale
    return grams, scores, preconditioners, losses, noises, spreads, dofs, penalties
