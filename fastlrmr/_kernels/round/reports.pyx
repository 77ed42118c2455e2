"""Pool the nodes' reports of their fits, on the server.

A node's gram is its mean of z z^H, and its score is its hat matrix with the mean of z below.
"""

from libc.float cimport FLT_EPSILON
from libc.math cimport sqrt
from numpy cimport NPY_FLOAT64, PyArray_TYPE, import_array, ndarray

from ..arrays cimport (
    check_size,
    convert_array,
    convert_doubles,
    create_matrix,
    create_vector,
    get_doubles,
    get_scalar_type,
    is_complex,
)
from ..loops cimport add_scaled, set_scaled
from ..selection cimport compute_winsorized_mean, select
from .hermitian cimport (
    cholesky,
    compute_floored_cholesky,
    conjugate,
    diagonalize,
    get_scalars,
    invert_lower,
    real,
    scalar,
    transform_hermitian,
)

import_array()

cdef double TINY = 1e-150


cdef class Reports:
    """The moments of the nodes, with weights that make their mean that of some real data.

    Impossible moments get no weight. A node loses weight if a diagonal entry exceeds `max_ratio`
    times the median, so a minority can neither inflate a direction nor remove one.
    """

    cdef readonly ndarray weights  # (L,) which sum to 1
    cdef readonly ndarray gram, score  # the weighted means
    cdef ndarray grams, scores
    cdef Py_ssize_t count, width

    def __init__(self, ndarray grams, ndarray scores, ndarray shares, double max_ratio):
        cdef int dtype = get_scalar_type(is_complex(grams))
        cdef Py_ssize_t count = grams.shape[0], width = grams.shape[1], node
        self.count = count
        self.width = width
        self.grams = check_size(convert_array(grams, dtype), count * width * width)
        self.scores = check_size(convert_array(scores, dtype), count * (width + 1) * width)
        shares = check_size(convert_doubles(shares), count)
        self.weights = create_vector(count, NPY_FLOAT64)
        cdef double* weights = get_doubles(self.weights)
        set_scaled(weights, 1, get_doubles(shares), count)
        if count > 2 and is_complex(grams):
            reduce_weights(1j, self, max_ratio)
        elif count > 2:
            reduce_weights(1.0, self, max_ratio)
        cdef double total = 0
        for node in range(count):
            total += weights[node]
        set_scaled(weights, 1 / total, weights, count)

        self.gram = create_matrix(width, width, dtype)
        self.score = create_matrix(width + 1, width, dtype)
        cdef Py_ssize_t row_size = width * (1 + is_complex(grams))
        cdef Py_ssize_t gram_size = width * row_size, score_size = gram_size + row_size
        for node in range(count):
            add_scaled(get_doubles(self.gram), weights[node], get_doubles(self.grams) + node * gram_size, gram_size)
            add_scaled(get_doubles(self.score), weights[node], get_doubles(self.scores) + node * score_size, score_size)

    def compute_probe_quotients(
        self, ndarray prior_mean, ndarray prior_factor, Py_ssize_t fixed_column_count, double winsor_ratio
    ):
        """Return the probes' descending Rayleigh quotients, their eigenvectors, and the mean b t^H.

        t holds a column's standardised scores on the probes. Its regression on the free entries of
        b is left out, since an error in U explains that part.
        """
        prior_mean = convert_array(prior_mean, PyArray_TYPE(self.gram))
        prior_factor = check_size(convert_array(prior_factor, PyArray_TYPE(self.gram)), prior_mean.shape[0] ** 2)
        if is_complex(self.gram):
            return compute_typed_quotients(1j, self, prior_mean, prior_factor, fixed_column_count, winsor_ratio)
        return compute_typed_quotients(1.0, self, prior_mean, prior_factor, fixed_column_count, winsor_ratio)


def pool_scalars(ndarray values, ndarray weights, double winsor_ratio):
    """Return the weighted mean of the nodes' values, once winsorised."""
    cdef Py_ssize_t count = values.shape[0]
    values = convert_doubles(values)
    weights = check_size(convert_doubles(weights), count)
    cdef ndarray scratch = create_vector(count, NPY_FLOAT64)
    return compute_winsorized_mean(get_doubles(values), 1, get_doubles(weights), count, winsor_ratio, get_doubles(scratch))


cdef inline void augment_gram(scalar* out, const scalar* gram, const scalar* score, Py_ssize_t width) noexcept:
    """Write the second moments of (z, 1)."""
    cdef Py_ssize_t side = width + 1, i, j
    for i in range(width):
        for j in range(i + 1):
            out[j * side + i] = conjugate(gram[i * width + j])
            out[i * side + j] = gram[i * width + j]
        out[i * side + width] = score[width * width + i]
        out[width * side + i] = conjugate(score[width * width + i])
    out[side * side - 1] = 1


cdef bint are_moments_possible(const scalar* gram, const scalar* score, Py_ssize_t width, scalar* matrix) noexcept:
    """Tell whether the second moments are positive, and the hat matrix lies between 0 and I."""
    cdef double slack = sqrt(FLT_EPSILON)
    cdef Py_ssize_t side = width + 1, bound, i, j
    augment_gram(matrix, gram, score, width)
    for i in range(side):
        matrix[i * side + i] = real(matrix[i * side + i]) * (1 + slack) + TINY
    cdef bint is_possible = cholesky(matrix, side)
    for bound in range(2):
        for i in range(width):
            for j in range(i + 1):
                matrix[i * width + j] = score[i * width + j] * (1.0 - 2 * bound) + (i == j) * (bound + slack)
        is_possible &= cholesky(matrix, width)
    return is_possible


cdef int reduce_weights(scalar kind, Reports reports, double max_ratio) except -1:
    cdef Py_ssize_t count = reports.count, width = reports.width, side = width + 1, node, i
    cdef ndarray matrix = create_matrix(side, side, PyArray_TYPE(reports.grams))
    cdef ndarray workspace = create_matrix(3, count, NPY_FLOAT64)
    cdef const scalar* grams = get_scalars(kind, reports.grams)
    cdef const scalar* scores = get_scalars(kind, reports.scores)
    cdef double* weights = get_doubles(reports.weights)
    cdef double* entries = get_doubles(workspace)
    cdef double* scratch = entries + count
    cdef double* excess = entries + 2 * count
    cdef double limit
    for i in range(2 * width):
        for node in range(count):
            if i < width:
                entries[node] = real(grams[node * width * width + i * side])
            else:
                entries[node] = real(scores[node * side * width + (i - width) * side])
            scratch[node] = entries[node]
        limit = max_ratio * max(select(scratch, count, count // 2), TINY)
        for node in range(count):
            excess[node] = max(excess[node], entries[node] / limit)
    for node in range(count):
        if not are_moments_possible(grams + node * width * width, scores + node * side * width, width, get_scalars(kind, matrix)):
            weights[node] *= TINY
        weights[node] = max(weights[node] / max(excess[node], 1.0), TINY * TINY)
    return 0


cdef tuple compute_typed_quotients(
    scalar kind, Reports reports, ndarray prior_mean, ndarray prior_factor, Py_ssize_t fixed_column_count,
    double winsor_ratio,
):
    cdef Py_ssize_t count = reports.count, width = reports.width, side = width + 1
    cdef Py_ssize_t rank = prior_mean.shape[0], p = width - rank, free = rank - fixed_column_count
    cdef Py_ssize_t size = free + p, parts = 1 if scalar is double else 2, node, i, j, k
    cdef int dtype = PyArray_TYPE(reports.gram)
    cdef ndarray vectors = create_matrix(p, p, dtype)
    cdef ndarray products = create_matrix(rank, p, dtype)
    cdef ndarray workspace = create_vector(5 * side * side + count * p * p, dtype)
    cdef ndarray real_workspace = create_vector(count + p, NPY_FLOAT64)
    cdef const scalar* grams = get_scalars(kind, reports.grams)
    cdef const scalar* scores = get_scalars(kind, reports.scores)
    cdef const double* weights = get_doubles(reports.weights)
    cdef scalar* augmented = get_scalars(kind, workspace)
    cdef scalar* transform = augmented + side * side  # from (z, 1) to (b, t)
    cdef scalar* moments = augmented + 2 * side * side
    cdef scalar* residual = augmented + 3 * side * side  # from (z, 1) to the residual of t
    cdef scalar* spare = augmented + 4 * side * side
    cdef scalar* by_node = augmented + 5 * side * side
    cdef double* scratch = get_doubles(real_workspace)
    cdef double* probe_scales = scratch + count
    for i in range(free):
        for j in range(rank):
            transform[i * side + j] = get_scalars(kind, prior_factor)[(fixed_column_count + i) * rank + j]
        transform[i * side + width] = get_scalars(kind, prior_mean)[fixed_column_count + i]
    for i in range(p):
        transform[(free + i) * side + rank + i] = 1
        probe_scales[i] = compute_winsorized_mean(
            <double*> (scores + (rank + i) * side), parts * side * width, weights, count, winsor_ratio, scratch
        )
        probe_scales[i] = 1 / sqrt(max(probe_scales[i], FLT_EPSILON))
    augment_gram(augmented, get_scalars(kind, reports.gram), get_scalars(kind, reports.score), width)
    transform_hermitian(transform, augmented, moments, spare, size, side)
    for i in range(free):
        for j in range(p):
            get_scalars(kind, products)[(fixed_column_count + i) * p + j] = moments[i * size + free + j] * probe_scales[j]
        moments[i * size + i] = real(moments[i * size + i]) * (1 + FLT_EPSILON) + TINY

    # With the probes' block of the Cholesky factor set to I, its inverse holds the regression.
    compute_floored_cholesky(moments, size, TINY)
    for i in range(free, size):
        for j in range(free, i + 1):
            moments[i * size + j] = 1.0 if i == j else 0.0
    invert_lower(moments, size)
    for i in range(p):
        for k in range(size):
            for j in range(side):
                residual[i * side + j] += moments[(free + i) * size + k] * transform[k * side + j] * probe_scales[i]
    for node in range(count):
        augment_gram(augmented, grams + node * width * width, scores + node * side * width, width)
        transform_hermitian(residual, augmented, by_node + node * p * p, spare, p, side)
    for i in range(parts * p * p):
        (<double*> moments)[i] = compute_winsorized_mean(
            <double*> by_node + i, parts * p * p, weights, count, winsor_ratio, scratch
        )
    for i in range(p):
        for j in range(i):
            moments[j * p + i] = conjugate(moments[i * p + j])
    diagonalize(moments, spare, 0, p)
    for i in range(p):
        for j in range(p):
            get_scalars(kind, vectors)[j * p + i] = conjugate(spare[i * p + j])
    return [real(moments[i * p + i]) for i in range(p)], vectors, products
