"""The L-BFGS step, by the two-loop recursion. A complex number counts as two real ones."""

from libc.float cimport DBL_MIN, FLT_EPSILON
from libc.math cimport sqrt
from libc.string cimport memcpy
from numpy cimport NPY_FLOAT64, PyArray_SIZE, import_array, ndarray

from ..arrays cimport (
    check_size,
    convert_array,
    convert_doubles,
    create_stack,
    create_vector,
    get_doubles,
    get_scalar_type,
    is_complex,
)
from ..loops cimport add_scaled, dot, set_scaled

import_array()


cdef struct History:
    double* vectors  # a gradient, then a move and the gradient after it for each later round
    Py_ssize_t size  # of a vector
    const double* weights  # (size,) of the inner product
    double* scratch  # (size,)


cdef inline double* get_vector(History* history, Py_ssize_t index) noexcept nogil:
    return history.vectors + index * history.size


cdef inline double* weigh_vector(History* history, const double* vector) noexcept nogil:
    """Return the vector whose plain dot product with another is their inner product."""
    cdef Py_ssize_t i
    for i in range(history.size):
        history.scratch[i] = history.weights[i] * vector[i]
    return history.scratch


cdef inline double compute_square(History* history, const double* vector) noexcept nogil:
    return dot(weigh_vector(history, vector), vector, history.size)


cdef inline double multiply_change(History* history, Py_ssize_t index, const double* weighted) noexcept nogil:
    """Return the inner product with the change that led to gradient `index`."""
    cdef double later = dot(get_vector(history, index), weighted, history.size)
    return later - dot(get_vector(history, index - 2), weighted, history.size)


cdef inline void add_change(History* history, Py_ssize_t index, double factor, double* out) noexcept nogil:
    cdef const double* later = get_vector(history, index)
    cdef const double* earlier = get_vector(history, index - 2)
    cdef Py_ssize_t i
    for i in range(history.size):
        out[i] += factor * (later[i] - earlier[i])


cdef double update_length_bound(History* history, Py_ssize_t last, double max_length) noexcept nogil:
    """Return half the last move's relative length if it raised the loss, or twice the old bound.

    The trapezoid rule gives the change in the loss. Gradients tell it more reliably than losses,
    whose median Byzantine nodes can swing within the honest range.
    """
    cdef const double* move = get_vector(history, last - 1)
    cdef const double* earlier = get_vector(history, last - 2)
    cdef const double* weighted = weigh_vector(history, move)
    cdef double move_square = dot(weighted, move, history.size)
    if dot(weighted, get_vector(history, last), history.size) + dot(weighted, earlier, history.size) > 0:
        return sqrt(move_square / (compute_square(history, earlier) + DBL_MIN)) / 2
    return min(2 * max_length, 1 / FLT_EPSILON)


cdef void apply_inverse_hessian(History* history, Py_ssize_t last, double* records, double* out) noexcept nogil:
    """Multiply the last gradient, using the pairs after the last one of no positive curvature."""
    cdef Py_ssize_t size = history.size, first = last, index
    cdef const double* weighted
    cdef double curvature, factor
    set_scaled(out, 1, get_vector(history, last), size)
    while first:
        weighted = weigh_vector(history, get_vector(history, first - 1))
        curvature = multiply_change(history, first, weighted)
        if not curvature > 0:
            break
        records[first - 1] = curvature
        records[first] = dot(weighted, out, size) / curvature
        add_change(history, first, -records[first], out)
        first -= 2
    if first < last:
        set_scaled(history.scratch, 1, get_vector(history, last), size)
        add_scaled(history.scratch, -1, get_vector(history, last - 2), size)
        factor = 0
        for index in range(size):
            factor += history.weights[index] * history.scratch[index] ** 2
        set_scaled(out, records[last - 1] / max(factor, DBL_MIN), out, size)
    for index in range(first + 2, last + 1, 2):
        factor = multiply_change(history, index, weigh_vector(history, out)) / records[index - 1]
        add_scaled(out, records[index] - factor, get_vector(history, index - 1), size)


cdef void limit_columns(double* move, Py_ssize_t n, Py_ssize_t rank, Py_ssize_t parts) noexcept nogil:
    """Shorten each column to a length of at most 1."""
    cdef Py_ssize_t j, t, part
    cdef double square
    for j in range(rank if dot(move, move, n * rank * parts) > 1 else 0):
        square = 0
        for t in range(n):
            for part in range(parts):
                square += move[(t * rank + j) * parts + part] ** 2
        for t in range(n if square > 1 else 0):
            for part in range(parts):
                move[(t * rank + j) * parts + part] /= sqrt(square)


def append_move(past, ndarray gradient, ndarray metric, double max_length, double step_size):
    """Return the past vectors with the gradient and the move, the move's bound, and its slope.

    `past` is None, or (2 k, n, r): each round's gradient and move. With none, the move is
    `step_size` times the negative gradient. Inner products weigh each column by its `metric`,
    squared. The slope is the larger of the gradient's square and its product with minus the move.
    """
    cdef int dtype = get_scalar_type(is_complex(gradient))
    cdef Py_ssize_t n = gradient.shape[0], rank = gradient.shape[1], parts = 1 + is_complex(gradient)
    cdef Py_ssize_t size = n * rank * parts, last = 0 if past is None else len(past), index
    cdef ndarray result = create_stack(last + 2, n, rank, dtype)
    cdef ndarray workspace = create_vector(2 * size + last + 1, NPY_FLOAT64)
    cdef double* weights = get_doubles(workspace)
    cdef History history = History(get_doubles(result), size, weights, weights + size)
    cdef double* move = get_vector(&history, last + 1)
    metric = check_size(convert_doubles(metric), rank)
    for index in range(rank * parts if n else 0):
        weights[index] = get_doubles(metric)[index // parts] ** 2
    for index in range(rank * parts, size):
        weights[index] = weights[index - rank * parts]
    gradient = convert_array(gradient, dtype)
    memcpy(get_vector(&history, last), get_doubles(gradient), size * sizeof(double))
    cdef double square = compute_square(&history, get_doubles(gradient))
    if last:
        past = check_size(convert_array(past, dtype), last * PyArray_SIZE(gradient))
        memcpy(history.vectors, get_doubles(past), last * size * sizeof(double))
        max_length = update_length_bound(&history, last, max_length)
        apply_inverse_hessian(&history, last, weights + 2 * size, move)
        step_size = min(max_length * sqrt(square / max(compute_square(&history, move), DBL_MIN)), 1.0)
        set_scaled(move, -step_size, move, size)
    else:
        set_scaled(move, -min(step_size, max_length), get_doubles(gradient), size)
    limit_columns(move, n, rank, parts)
    return result, max_length, max(square, -dot(weigh_vector(&history, move), get_doubles(gradient), size))
