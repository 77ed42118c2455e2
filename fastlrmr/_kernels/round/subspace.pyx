"""Project vectors off an orthonormal basis. NumPy's broadcasting is slow for so few columns."""

from libc.float cimport DBL_MIN, FLT_EPSILON
from libc.math cimport sqrt
from numpy cimport NPY_COMPLEX128, PyArray_TYPE, import_array, ndarray

from ..arrays cimport (
    check_size,
    convert_array,
    convert_doubles,
    create_matrix,
    create_stack,
    get_doubles,
    get_scalar_type,
    is_complex,
)
from .hermitian cimport compute_inner_product, get_scalars, real, scalar

import_array()


cdef inline void project_row(scalar* row, const scalar* rows, Py_ssize_t count, Py_ssize_t n) noexcept nogil:
    """Subtract from `row` its parts along some orthonormal rows."""
    cdef Py_ssize_t j, t
    cdef scalar product
    for j in range(count):
        product = compute_inner_product(rows + j * n, row, n)
        for t in range(n):
            row[t] = row[t] - product * rows[j * n + t]


cdef inline void transpose(const scalar* matrix, scalar* out, Py_ssize_t n, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j, t
    for j in range(count):
        for t in range(n):
            out[j * n + t] = matrix[t * count + j]


def project_stack(ndarray basis, ndarray stack, ndarray scales):
    """Return (I - basis basis^H) V diag(scales), for each (n, p) matrix V of a stack."""
    cdef int dtype = get_scalar_type(is_complex(basis) or is_complex(stack))
    stack = convert_array(stack, dtype)
    basis = check_size(convert_array(basis, dtype), stack.shape[1] * basis.shape[1])
    if scales is not None:
        scales = check_size(convert_doubles(scales), stack.shape[2])
    if dtype == NPY_COMPLEX128:
        return project_typed_stack(1j, basis, stack, scales)
    return project_typed_stack(1.0, basis, stack, scales)


cdef ndarray project_typed_stack(scalar kind, ndarray basis, ndarray stack, ndarray scales):
    cdef Py_ssize_t n = stack.shape[1], count = stack.shape[2], rank = basis.shape[1], index, j, t
    cdef ndarray result = create_stack(stack.shape[0], n, count, PyArray_TYPE(stack))
    cdef ndarray workspace = create_matrix(rank + count, n, PyArray_TYPE(stack))
    cdef scalar* rows = get_scalars(kind, workspace)
    cdef scalar* row
    cdef scalar* out
    cdef double scale
    transpose(get_scalars(kind, basis), rows, n, rank)
    for index in range(stack.shape[0]):
        transpose(get_scalars(kind, stack) + index * n * count, rows + rank * n, n, count)
        out = get_scalars(kind, result) + index * n * count
        for j in range(count):
            row = rows + (rank + j) * n
            scale = 1 if scales is None else get_doubles(scales)[j]
            project_row(row, rows, rank, n)
            for t in range(n):
                out[t * count + j] = row[t] * scale
    return result


def orthonormalize_beside(ndarray basis, ndarray vectors):
    """Return orthonormal columns that extend a basis to the span of some vectors, in their order.

    This is Gram-Schmidt, twice. It returns None if a vector depends on the columns before it.
    """
    cdef int dtype = get_scalar_type(is_complex(basis) or is_complex(vectors))
    vectors = convert_array(vectors, dtype)
    basis = check_size(convert_array(basis, dtype), vectors.shape[0] * basis.shape[1])
    if dtype == NPY_COMPLEX128:
        return orthonormalize_typed(1j, basis, vectors)
    return orthonormalize_typed(1.0, basis, vectors)


cdef ndarray orthonormalize_typed(scalar kind, ndarray basis, ndarray vectors):
    cdef Py_ssize_t n = vectors.shape[0], count = vectors.shape[1], rank = basis.shape[1], j, t, repetition
    cdef ndarray result = create_matrix(n, count, PyArray_TYPE(vectors))
    cdef ndarray workspace = create_matrix(rank + count, n, PyArray_TYPE(vectors))
    cdef scalar* rows = get_scalars(kind, workspace)
    cdef scalar* row
    cdef double square, scale
    transpose(get_scalars(kind, basis), rows, n, rank)
    transpose(get_scalars(kind, vectors), rows + rank * n, n, count)
    for j in range(rank, rank + count):
        row = rows + j * n
        for repetition in range(2):
            project_row(row, rows, j, n)
            square = real(compute_inner_product(row, row, n))
            if not square > (FLT_EPSILON if repetition else DBL_MIN):
                return None
            scale = 1 / sqrt(square)
            for t in range(n):
                row[t] = row[t] * scale
    transpose(rows + rank * n, get_scalars(kind, result), count, n)
    return result
