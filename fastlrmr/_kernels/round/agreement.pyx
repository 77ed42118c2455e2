"""The server's small loops over nodes. In NumPy, their calls would outweigh a small sweep."""

from libc.math cimport sqrt
from numpy cimport NPY_FLOAT64, PyArray_NBYTES, PyArray_SIZE, import_array, ndarray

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
from ..loops cimport dot, set_scaled
from ..selection cimport select
from .hermitian cimport cholesky

import_array()


def check_replies(dict stacks, dict ranges, tuple default_range):
    """Return the bytes of some stacks of replies, and the invalid indices of each that has any."""
    cdef Py_ssize_t byte_count = 0
    cdef dict faults = {}
    cdef ndarray stack
    for kind, stack in stacks.items():
        byte_count += PyArray_NBYTES(stack)
        low, high = ranges.get(kind, default_range)
        if indices := find_invalid_replies(stack, low, high):
            faults[kind] = indices
    return byte_count, faults


cdef list find_invalid_replies(ndarray stack, double low, double high):
    """Return the indices along axis 0 at which a real number is NaN or out of bounds."""
    stack = convert_array(stack, get_scalar_type(is_complex(stack)))
    cdef Py_ssize_t count = stack.shape[0], index, j
    cdef Py_ssize_t size = PyArray_SIZE(stack) * (1 + is_complex(stack)) // max(count, 1)
    cdef const double* values = get_doubles(stack)
    cdef double is_invalid  # of the entries' type, so that the loop is vectorised
    cdef list indices = []
    for index in range(count):
        is_invalid = 0
        for j in range(index * size, (index + 1) * size):
            is_invalid = is_invalid if (low <= values[j]) & (values[j] <= high) else 1.0
        if is_invalid:
            indices.append(index)
    return indices


cdef double compute_upper_median(const double* values, Py_ssize_t count, double* scratch) noexcept nogil:
    set_scaled(scratch, 1, values, count)
    return select(scratch, count, count // 2)


def find_upper_median(ndarray values):
    """Return the median of some real numbers. Unlike a midpoint, it is one of them."""
    values = convert_doubles(values)
    cdef Py_ssize_t count = PyArray_SIZE(values)
    if not count:
        raise ValueError("there is no value to take the median of")
    cdef ndarray scratch = create_vector(count, NPY_FLOAT64)
    return compute_upper_median(get_doubles(values), count, get_doubles(scratch))


def compute_step_gains(ndarray weights, ndarray dofs):
    """Return the sum of weight^2 / dof, the dof of the nodes with a weight, and that of all."""
    cdef Py_ssize_t count = weights.shape[0], i
    weights = convert_doubles(weights)
    dofs = check_size(convert_doubles(dofs), count)
    cdef double gain = 0, used_dof = 0, total_dof = 0, weight, dof
    for i in range(count):
        weight = get_doubles(weights)[i]
        dof = get_doubles(dofs)[i]
        gain += weight * weight / dof
        used_dof += dof if weight != 0 else 0
        total_dof += dof
    return gain, used_dof, total_dof


def measure_spread(ndarray gram, ndarray shares, double copy_ratio):
    """Return the typical squared error, then each node's share, excess and number of copies.

    Shares are relative to the median one. The excess is a node's squared error over the typical,
    at least 1. Another node counts in part as a copy within `copy_ratio` of the typical distance.
    """
    cdef Py_ssize_t count = gram.shape[0], i, j
    gram = convert_doubles(gram)
    shares = check_size(convert_doubles(shares), count)
    cdef ndarray relative_array = create_vector(count, NPY_FLOAT64)
    cdef ndarray excess_array = create_vector(count, NPY_FLOAT64)
    cdef ndarray copies_array = create_vector(count, NPY_FLOAT64)
    cdef ndarray workspace = create_matrix(count + 1, count, NPY_FLOAT64)
    cdef const double* products = get_doubles(gram)
    cdef double* relative = get_doubles(relative_array)
    cdef double* excess = get_doubles(excess_array)
    cdef double* copies = get_doubles(copies_array)
    cdef double* distances = get_doubles(workspace)
    cdef double* scratch = distances + count * count
    cdef double unit = compute_upper_median(get_doubles(shares), count, scratch)
    cdef double* lengths = copies
    for i in range(count):
        relative[i] = get_doubles(shares)[i] / unit
        lengths[i] = products[i * count + i]
    for i in range(count):
        for j in range(count):
            distances[i * count + j] = max(lengths[i] + lengths[j] - 2 * products[i * count + j], 0.0) * (
                relative[i] * relative[j] / (relative[i] + relative[j])
            )
        # Any majority holds an honest node, so the radius that takes one in cannot be faked.
        excess[i] = compute_upper_median(distances + i * count, count, scratch)
    cdef double variance = max(
        compute_upper_median(excess, count, scratch),
        1e-14 * compute_upper_median(lengths, count, scratch),
        1e-300,
    )
    for i in range(count):
        excess[i] = max(2 * min(excess[i] / variance, 1e12) - 1, 1.0)
        copies[i] = 0
        for j in range(count):
            copies[i] += max(1 - distances[i * count + j] / (copy_ratio * variance), 0.0)
    return variance, relative_array, excess_array, copies_array


def discount_shares(
    ndarray shares, ndarray excess, ndarray copies, double max_share, double slack, double max_excess
):
    """Return each capped share over its copies and its excess past the slack, or 0 if far off.

    Also return how many are not 0, and their sum.
    """
    cdef Py_ssize_t count = shares.shape[0], i
    shares = convert_doubles(shares)
    excess = check_size(convert_doubles(excess), count)
    copies = check_size(convert_doubles(copies), count)
    cdef ndarray result = create_vector(count, NPY_FLOAT64)
    cdef Py_ssize_t near_count = 0
    cdef double total = 0
    for i in range(count):
        if get_doubles(excess)[i] <= max_excess:
            get_doubles(result)[i] = min(get_doubles(shares)[i], max_share) / (
                get_doubles(copies)[i] * max(get_doubles(excess)[i] / slack, 1.0)
            )
        near_count += get_doubles(result)[i] != 0
        total += get_doubles(result)[i]
    return result, near_count, total


def center_gram_above(ndarray gram, ndarray weight_array, double limit):
    """Return the inner products about the weighted mean, if their top eigenvalue exceeds `limit`.

    That eigenvalue is of the sum of weight * offset offset^T. Below the limit, return None.
    """
    cdef Py_ssize_t count = gram.shape[0], i, j
    gram = convert_doubles(gram)
    weight_array = check_size(convert_doubles(weight_array), count)
    cdef ndarray result = create_matrix(count, count, NPY_FLOAT64)
    cdef ndarray workspace = create_matrix(count + 1, count, NPY_FLOAT64)
    cdef const double* products = get_doubles(gram)
    cdef const double* weights = get_doubles(weight_array)
    cdef double* centered = get_doubles(result)
    cdef double* margins = get_doubles(workspace)
    cdef double* means = margins + count * count
    cdef double total = 0
    for i in range(count):
        total += weights[i]
    for i in range(count):
        means[i] = dot(products + i * count, weights, count) / total
    cdef double center = dot(means, weights, count) / total
    for i in range(count):
        for j in range(count):
            if weights[i] and weights[j]:
                centered[i * count + j] = products[i * count + j] - means[i] - means[j] + center
            margins[i * count + j] = limit * (i == j) - centered[i * count + j] * sqrt(weights[i] * weights[j])
    return None if cholesky(margins, count) else result
