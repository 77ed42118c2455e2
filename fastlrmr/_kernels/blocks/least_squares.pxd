"""One column's least squares, by Gram-Schmidt: normal equations would square the condition."""

from ..arena cimport Arena, allocate_doubles, pad_bytes
from ..loops cimport dot, set_zero
from ..sweep.runtime cimport (
    Products,
    Rows,
    add_combination,
    compute_dots,
    select_rows,
    skip_prefetch,
    wrap_row,
)


cdef enum:
    MAX_CANCELLATION = 16  # of a squared norm, in one projection


cdef struct LeastSquares:
    Products products  # in double precision
    Py_ssize_t width
    Py_ssize_t stride  # of the rows of Q, in entries
    double* Q  # (width + 1, stride) the transposed design, then y
    double* R  # (width + 1, width + 1) each row's multiples of those above it, then its pivot
    double* inverse_pivots  # (width,) 0 for a row that depends on those above it
    double* factors  # (width + 1,)
    double* b  # (width,)


cdef inline LeastSquares allocate_least_squares(
    Arena* arena, Products products, Py_ssize_t width, Py_ssize_t max_length
) noexcept nogil:
    cdef LeastSquares system
    system.products = products
    system.width = width
    system.stride = pad_bytes(max_length * sizeof(double)) // sizeof(double)
    system.Q = allocate_doubles(arena, (width + 1) * system.stride)
    system.R = allocate_doubles(arena, (width + 1) * (width + 1))
    system.inverse_pivots = allocate_doubles(arena, width)
    system.factors = allocate_doubles(arena, width + 1)
    system.b = allocate_doubles(arena, width)
    return system


cdef inline double get_pivot(const LeastSquares* system, Py_ssize_t j) noexcept nogil:
    """Return the squared norm of row j of Q, after a solve."""
    return system.R[j * (system.width + 2)]


cdef inline double project_row(LeastSquares* system, Py_ssize_t j, Py_ssize_t length) noexcept nogil:
    """Subtract from row j of Q its parts along those above it, and add their multiples to R.

    Returns what is left of its squared norm, and leaves the one from before in `factors[j]`.
    """
    cdef Rows rows = Rows(<char*> system.Q, system.stride * sizeof(double), j + 1)
    cdef Rows row = select_rows(rows, j, 1)
    cdef double* multiples = system.R + j * (system.width + 1)
    cdef double* factors = system.factors
    cdef double multiple
    cdef Py_ssize_t i
    compute_dots(&system.products, wrap_row(factors), row, rows, length, skip_prefetch(rows))
    cdef double square = factors[j]
    for i in range(j):
        multiple = factors[i] * system.inverse_pivots[i]
        square -= multiple * factors[i]
        multiples[i] += multiple
        factors[i] = -multiple
    if j:
        rows.count = j
        add_combination(&system.products, row, wrap_row(factors), rows, length, skip_prefetch(rows))
    return square


cdef inline double orthogonalize_row(LeastSquares* system, Py_ssize_t j, Py_ssize_t length) noexcept nogil:
    """Make row j of Q orthogonal to those above it, and return its squared norm.

    A projection that cancels most of the row is repeated, and twice is enough.
    """
    cdef const double* row = system.Q + j * system.stride
    cdef double square
    cdef Py_ssize_t repetition
    for repetition in range(2):
        square = project_row(system, j, length)
        if MAX_CANCELLATION * square > system.factors[j]:
            return square
    return dot(row, row, length)


cdef inline Py_ssize_t solve_least_squares(
    LeastSquares* system, Py_ssize_t length, double tolerance
) noexcept nogil:
    """Fit the last row of Q by those above it, and leave the residual there.

    The other rows become orthogonal. One whose pivot is under `tolerance` of the largest gets the
    coefficient 0. Returns the number of the others.
    """
    cdef Py_ssize_t width = system.width, side = width + 1, rank = 0, j, t
    cdef double pivot, total, max_pivot = 0
    set_zero(system.R, side * side)
    for j in range(width):
        pivot = orthogonalize_row(system, j, length)
        system.R[j * side + j] = pivot
        max_pivot = max(max_pivot, pivot)
        system.inverse_pivots[j] = 0
        if pivot > tolerance * max_pivot:
            system.inverse_pivots[j] = 1 / pivot
            rank += 1
    project_row(system, width, length)
    for j in range(width - 1, -1, -1):
        total = system.R[width * side + j]
        for t in range(j + 1, width):
            total -= system.R[t * side + j] * system.b[t]
        system.b[j] = total
    return rank
