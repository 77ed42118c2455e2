"""Cheap centres that a minority of wild points cannot move, to start the geometric median from."""

from libc.math cimport INFINITY, fabs, isnan
from libc.stdlib cimport free, malloc
from numpy cimport NPY_FLOAT64, import_array, ndarray

from ..arrays cimport check_size, convert_doubles, create_vector, get_doubles

import_array()

cdef enum:
    SAMPLED_COLUMNS = 16


cdef struct Entry:
    double value, weight


cdef struct Points:
    const double* values  # (count, dim)
    const double* weights  # (count,)
    Py_ssize_t count, dim


def coordinate_median(ndarray rows, ndarray weights):
    """Return each column's weighted median."""
    rows = convert_doubles(rows)
    weights = check_size(convert_doubles(weights), rows.shape[0])
    cdef Points points = Points(get_doubles(rows), get_doubles(weights), rows.shape[0], rows.shape[1])
    cdef ndarray result = create_vector(points.dim, NPY_FLOAT64)
    cdef double* median = get_doubles(result)
    cdef Entry* entries = allocate(points.count)
    cdef Py_ssize_t column
    with nogil:
        for column in range(points.dim):
            median[column] = column_median(points, column, entries)
        free(entries)
    return result


def central_row(ndarray rows, ndarray weights):
    """Return the row nearest to the coordinate median, judged on a few evenly spread columns."""
    rows = convert_doubles(rows)
    weights = check_size(convert_doubles(weights), rows.shape[0])
    cdef Points points = Points(get_doubles(rows), get_doubles(weights), rows.shape[0], rows.shape[1])
    cdef Py_ssize_t samples = min(points.dim, SAMPLED_COLUMNS), row, j, best = 0
    cdef Py_ssize_t stride = points.dim // samples
    cdef double[SAMPLED_COLUMNS] median
    cdef double distance, least = INFINITY
    cdef Entry* entries = allocate(points.count)
    with nogil:
        for j in range(samples):
            median[j] = column_median(points, j * stride, entries)
        free(entries)
        for row in range(points.count):
            distance = 0
            for j in range(samples):
                distance += fabs(points.values[row * points.dim + j * stride] - median[j])
            if distance < least:
                least, best = distance, row
    return best


cdef Entry* allocate(Py_ssize_t count) except NULL:
    cdef Entry* entries = <Entry*> malloc(count * sizeof(Entry))
    if entries == NULL:
        raise MemoryError
    return entries


cdef double column_median(Points points, Py_ssize_t column, Entry* entries) noexcept nogil:
    cdef double value, total = 0
    cdef Py_ssize_t row
    for row in range(points.count):
        value = points.values[row * points.dim + column]
        entries[row] = Entry(INFINITY if isnan(value) else value, points.weights[row])
        total += points.weights[row]
    return select(entries, points.count, total / 2)


cdef double select(Entry* entries, Py_ssize_t count, double wanted) noexcept nogil:
    """Quickselect the value with the weight `wanted` below it; an exact tie gives the midpoint."""
    cdef double pivot, lower_weight, equal_weight, above = INFINITY
    cdef Py_ssize_t lower, equal, i
    cdef unsigned long long state = 0
    while True:
        # Scattered pivots keep sorted or patterned data from taking quadratic time.
        state = state * 6364136223846793005ULL + 1442695040888963407ULL
        pivot = entries[(state >> 16) % <unsigned long long> count].value
        lower = move_to_front(entries, count, pivot, False, &lower_weight)
        if lower_weight >= wanted and lower > 0:
            count, above = lower, pivot
            continue
        equal = move_to_front(entries + lower, count - lower, pivot, True, &equal_weight)
        wanted -= lower_weight + equal_weight
        entries += lower + equal
        count -= lower + equal
        if wanted <= 0 or count == 0:
            break
    if wanted != 0:
        return pivot
    for i in range(count):
        above = min(above, entries[i].value)
    return pivot / 2 + above / 2


cdef inline Py_ssize_t move_to_front(
    Entry* entries, Py_ssize_t count, double pivot, bint or_equal, double* moved_weight
) noexcept nogil:
    """Partition with no branch on the data, and return how many entries are below the pivot."""
    cdef Py_ssize_t i, below, moved = 0
    cdef double weight = 0
    cdef Entry entry
    for i in range(count):
        entry = entries[i]
        below = entry.value <= pivot if or_equal else entry.value < pivot
        entries[i] = entries[moved]
        entries[moved] = entry
        moved += below
    for i in range(moved):
        weight += entries[i].weight
    moved_weight[0] = weight
    return moved
