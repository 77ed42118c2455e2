"""Order statistics, without a sort."""

from libc.math cimport INFINITY, fabs


cdef inline double select(double* values, Py_ssize_t count, Py_ssize_t k) noexcept nogil:
    """Return the k-th smallest value, counted from 0, by Hoare's selection in place."""
    cdef Py_ssize_t low = 0, high = count - 1, i, j
    cdef double pivot
    while low < high:
        pivot, i, j = values[k], low, high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while pivot < values[j]:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        if j < k:
            low = i
        if k < i:
            high = j
    return values[k]


cdef inline double compute_winsorized_mean(
    const double* values,
    Py_ssize_t stride,
    const double* weights,
    Py_ssize_t count,
    double ratio,
    double* spare,
) noexcept nogil:
    """Return the weighted mean of values clipped to `ratio` median deviations from their median."""
    cdef Py_ssize_t i
    cdef double median = 0, radius = INFINITY, total = 0, weight_sum = 0
    if count > 2:
        for i in range(count):
            spare[i] = values[i * stride]
        median = select(spare, count, count // 2)
        for i in range(count):
            spare[i] = fabs(values[i * stride] - median)
        radius = ratio * select(spare, count, count // 2)
    for i in range(count):
        total += weights[i] * min(max(values[i * stride], median - radius), median + radius)
        weight_sum += weights[i]
    return total / weight_sum
