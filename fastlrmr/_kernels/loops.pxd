"""Inline loops on vectors, which the kernels share."""

from cython.parallel cimport prange
from libc.math cimport fabs, sqrt

ctypedef void (*ChunkTask)(void* job, Py_ssize_t chunk) noexcept nogil


cdef inline void run_chunks(
    ChunkTask task, void* job, Py_ssize_t chunks, bint parallel
) noexcept nogil:
    """Run every chunk. The serial branch never enters OpenMP, so it is safe after a fork."""
    cdef Py_ssize_t chunk
    if parallel and chunks > 1:
        for chunk in prange(chunks, schedule="static"):
            task(job, chunk)
    else:
        for chunk in range(chunks):
            task(job, chunk)


cdef inline Py_ssize_t count_chunks(Py_ssize_t most) noexcept nogil:
    """A power of two that ignores the thread count, so sums always round the same way."""
    cdef Py_ssize_t chunks = 1
    while 2 * chunks <= min(most, 32):
        chunks *= 2
    return chunks


cdef inline double dot(const double* x, const double* y, Py_ssize_t size) noexcept nogil:
    # Separate sums let the compiler vectorise without leave to reorder additions.
    cdef double a = 0, b = 0, c = 0, d = 0
    cdef Py_ssize_t j
    for j in range(size // 4):
        a += x[4 * j] * y[4 * j]
        b += x[4 * j + 1] * y[4 * j + 1]
        c += x[4 * j + 2] * y[4 * j + 2]
        d += x[4 * j + 3] * y[4 * j + 3]
    for j in range(size - size % 4, size):
        a += x[j] * y[j]
    return (a + c) + (b + d)


cdef inline void add_scaled(
    double* y, double factor, const double* x, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(size):
        y[j] += factor * x[j]


cdef inline void set_scaled(
    double* y, double factor, const double* x, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(size):
        y[j] = factor * x[j]


cdef inline void set_zero(double* x, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(size):
        x[j] = 0


cdef inline double normalise(double* x, Py_ssize_t size) noexcept nogil:
    """Scale x to unit length and return the length it had, taken as zero below 1e-290."""
    cdef double scale = 1, squared = dot(x, x, size)
    cdef Py_ssize_t j
    if not 1e-280 < squared < 1e280:
        scale = 0
        for j in range(size):
            scale = max(scale, fabs(x[j]))
        if scale < 1e-290:
            set_zero(x, size)
            return 0
        set_scaled(x, 1 / scale, x, size)
        squared = dot(x, x, size)
    set_scaled(x, 1 / sqrt(squared), x, size)
    return scale * sqrt(squared)
