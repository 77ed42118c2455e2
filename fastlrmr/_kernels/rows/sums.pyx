"""Sums along and across rows, with no temporary of the size of the input."""

from libc.float cimport DBL_MAX
from libc.math cimport NAN, fabs, isfinite, sqrt
from numpy cimport NPY_FLOAT64, import_array, ndarray

from ..arrays cimport (
    check_size,
    convert_doubles,
    convert_indices,
    create_matrix,
    create_vector,
    get_doubles,
    get_indices,
)
from ..loops cimport add_scaled

import_array()

cdef enum:
    SUMS = 8  # separate sums let the compiler vectorise without leave to reorder additions
    BLOCK = 2048  # columns handled at once, so that each group's sum stays in cache


cdef double squared_distance(const double* x, const double* y, Py_ssize_t size) noexcept nogil:
    cdef double[SUMS] sums = [0, 0, 0, 0, 0, 0, 0, 0]
    cdef double total = 0
    cdef Py_ssize_t j, k
    for j in range(size // SUMS):
        for k in range(SUMS):
            sums[k] += (x[k] - y[k]) * (x[k] - y[k])
        x += SUMS
        y += SUMS
    for k in range(size % SUMS):
        total += (x[k] - y[k]) * (x[k] - y[k])
    for k in range(SUMS):
        total += sums[k]
    return total


cdef double rescaled_rms(const double* x, const double* y, Py_ssize_t size) noexcept nogil:
    cdef double scale = 0, total = 0
    cdef Py_ssize_t j
    for j in range(size):
        if not isfinite(x[j]):
            return NAN
        scale = max(scale, fabs(x[j] / 2 - y[j] / 2))
    if scale == 0:
        return 0
    for j in range(size):
        total += ((x[j] / 2 - y[j] / 2) / scale) ** 2
    return min(2 * sqrt(total / size) * scale, DBL_MAX)


def rms_distances(ndarray rows, ndarray centre):
    """Return the root mean square of each row less the centre, or NaN if the row is not finite.

    Unlike a length, that does not overflow.
    """
    cdef Py_ssize_t count = rows.shape[0], size = rows.shape[1], i
    rows = convert_doubles(rows)
    centre = check_size(convert_doubles(centre), size)
    cdef ndarray result = create_vector(count, NPY_FLOAT64)
    cdef const double* values = get_doubles(rows)
    cdef const double* origin = get_doubles(centre)
    cdef double* out = get_doubles(result)
    cdef double squared
    with nogil:
        for i in range(count):
            squared = squared_distance(values + i * size, origin, size)
            if 1e-280 < squared < 1e280:
                out[i] = sqrt(squared / size)
            else:
                out[i] = rescaled_rms(values + i * size, origin, size)
    return result


def group_sums(ndarray rows, ndarray factors, ndarray group, Py_ssize_t groups):
    """Return the (groups, d) sums of factor * row over the rows of each group."""
    cdef Py_ssize_t count = rows.shape[0], size = rows.shape[1], block, first, i
    rows = convert_doubles(rows)
    factors = check_size(convert_doubles(factors), count)
    group = check_size(convert_indices(group), count)
    cdef ndarray result = create_matrix(groups, size, NPY_FLOAT64)
    cdef const double* values = get_doubles(rows)
    cdef const double* weights = get_doubles(factors)
    cdef const Py_ssize_t* indices = get_indices(group)
    cdef double* out = get_doubles(result)
    with nogil:
        for block in range((size + BLOCK - 1) // BLOCK):
            first = block * BLOCK
            for i in range(count):
                add_scaled(
                    out + indices[i] * size + first, weights[i], values + i * size + first,
                    min(BLOCK, size - first),
                )
    return result
