"""Inline routines on small Hermitian matrices, real or complex, stored by rows."""

from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport copysign, fabs, hypot, sqrt
from numpy cimport PyArray_DATA, ndarray

from ..loops cimport dot

# A function that is generic in this type but takes arrays has a first argument of the type, `kind`,
# whose value is not used.
ctypedef fused scalar:
    double
    double complex


cdef inline scalar* get_scalars(scalar kind, ndarray array) noexcept:
    """Return the entries of a converted or new array."""
    return <scalar*> PyArray_DATA(array)


cdef inline scalar conjugate(scalar x) noexcept nogil:
    if scalar is double:
        return x
    else:
        return x.conjugate()


cdef inline double real(scalar x) noexcept nogil:
    if scalar is double:
        return x
    else:
        return x.real


cdef inline scalar compute_inner_product(const scalar* x, const scalar* y, Py_ssize_t n) noexcept nogil:
    """Return x^H y."""
    cdef scalar total = 0
    cdef Py_ssize_t t
    if scalar is double:
        return dot(x, y, n)
    else:
        for t in range(n):
            total = total + conjugate(x[t]) * y[t]
        return total


cdef inline bint cholesky(scalar* a, Py_ssize_t r) noexcept nogil:
    """Overwrite the lower triangle with L, where a = L L^H. False if a is not positive definite."""
    cdef Py_ssize_t i, j
    cdef scalar total
    for i in range(r):
        for j in range(i + 1):
            total = a[i * r + j] - compute_inner_product(a + j * r, a + i * r, j)
            if j < i:
                a[i * r + j] = total * (1 / real(a[j * r + j]))
            elif real(total) > 0:
                a[i * r + i] = sqrt(real(total))
            else:
                return False
    return True


cdef inline void invert_lower(scalar* a, Py_ssize_t r) noexcept nogil:
    """Overwrite a with the inverse of its lower triangle."""
    cdef Py_ssize_t i, j, k
    cdef scalar total
    for i in range(r):
        a[i * r + i] = 1 / real(a[i * r + i])
        for j in range(i):
            total = 0
            for k in range(j, i):
                total = total - a[i * r + k] * a[k * r + j]
            a[i * r + j], a[j * r + i] = total * a[i * r + i], 0


cdef inline void compute_floored_cholesky(scalar* a, Py_ssize_t r, double floor) noexcept nogil:
    """Like `cholesky`, for a matrix that rounding or an attack has left indefinite.

    No entry of L may explain more than the variance that its row has left, and no squared pivot is
    under `floor`. A positive definite matrix with larger pivots is factored exactly.
    """
    cdef Py_ssize_t i, j, k
    cdef scalar total
    cdef double remainder, entry_square
    for i in range(r):
        remainder = max(real(a[i * r + i]), 0.0)
        for j in range(i):
            total = a[i * r + j]
            for k in range(j):
                total = total - a[i * r + k] * conjugate(a[j * r + k])
            total = total * (1 / real(a[j * r + j]) if real(a[j * r + j]) > 0 else 0.0)
            entry_square = real(total * conjugate(total))
            a[i * r + j] = total * sqrt(remainder / entry_square) if entry_square > remainder else total
            a[j * r + i], remainder = 0, max(remainder - entry_square, 0.0)
        a[i * r + i] = sqrt(max(remainder, floor))


cdef inline double square(scalar x) noexcept nogil:
    return real(x * conjugate(x))


cdef inline void transform_hermitian(
    const scalar* t, const scalar* a, scalar* out, scalar* spare, Py_ssize_t m, Py_ssize_t r
) noexcept nogil:
    """out = t a t^H, for t of (m, r). `spare` holds r numbers, and `out` must not be `a`."""
    cdef Py_ssize_t i, j, k
    cdef scalar total
    for i in range(m):
        for j in range(r):
            spare[j] = 0
        for k in range(r):
            for j in range(r):
                spare[j] = spare[j] + t[i * r + k] * a[k * r + j]
        for j in range(i + 1):
            total = 0
            for k in range(r):
                total = total + spare[k] * conjugate(t[j * r + k])
            out[j * m + i] = conjugate(total)
            out[i * m + j] = total


cdef inline void apply_matrix(
    const scalar* a, const scalar* x, scalar* out, Py_ssize_t r
) noexcept nogil:
    """out = a x, for a of (r, r)."""
    cdef Py_ssize_t i, j
    for i in range(r):
        out[i] = 0
        for j in range(r):
            out[i] = out[i] + a[i * r + j] * x[j]


cdef inline void rotate_pair(
    scalar* first, scalar* second, Py_ssize_t stride, Py_ssize_t count, double cosine, scalar sine
) noexcept nogil:
    cdef Py_ssize_t k
    cdef scalar x, y
    for k in range(count):
        x, y = first[k * stride], second[k * stride]
        first[k * stride] = x * cosine - y * sine
        second[k * stride] = x * conjugate(sine) + y * cosine


cdef inline void diagonalize(scalar* a, scalar* v, Py_ssize_t first, Py_ssize_t r) noexcept nogil:
    """Replace a by v a v^H, whose diagonal block from `first` on is diagonal and descending.

    This is Jacobi's method. Unlike LAPACK's QR iteration, it finds the small eigenvalues of a graded
    matrix to their own precision, and v stays near I if a is nearly diagonal already.
    """
    cdef Py_ssize_t p, q, largest
    cdef double size, ratio, tangent, cosine
    cdef scalar sine
    cdef bint is_diagonal = False
    cdef int remaining_sweeps = 30  # convergence is quadratic, and takes under 10
    for p in range(r * r):
        v[p] = 1.0 if p % (r + 1) == 0 else 0.0
    while not is_diagonal and remaining_sweeps:
        is_diagonal, remaining_sweeps = True, remaining_sweeps - 1
        for p in range(first, r):
            for q in range(p + 1, r):
                size = square(a[p * r + q])
                if size > DBL_EPSILON * fabs(real(a[p * r + p]) * real(a[q * r + q])) + DBL_MIN:
                    is_diagonal, size = False, sqrt(size)
                    ratio = (real(a[q * r + q]) - real(a[p * r + p])) / (2 * size)
                    tangent = copysign(1 / (fabs(ratio) + hypot(1, ratio)), ratio)
                    cosine = 1 / hypot(1, tangent)
                    sine = a[p * r + q] * (tangent * cosine / size)
                    rotate_pair(a + p * r, a + q * r, 1, r, cosine, sine)
                    rotate_pair(v + p * r, v + q * r, 1, r, cosine, sine)
                    rotate_pair(a + p, a + q, r, r, cosine, conjugate(sine))
    sine = -1
    for p in range(first, r):
        largest = p
        for q in range(p + 1, r):
            if real(a[q * r + q]) > real(a[largest * r + largest]):
                largest = q
        if largest != p:
            rotate_pair(a + p * r, a + largest * r, 1, r, 0.0, sine)
            rotate_pair(v + p * r, v + largest * r, 1, r, 0.0, sine)
            rotate_pair(a + p, a + largest, r, r, 0.0, sine)
