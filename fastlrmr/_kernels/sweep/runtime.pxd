"""What the Cython kernels take from Numba: vector code for this CPU, and threads."""

from libc.stdint cimport int64_t

# The arguments are those of `compute_dots`, with each matrix and the prefetch range unpacked.
ctypedef void (*Product)(
    char*, Py_ssize_t, char*, Py_ssize_t, Py_ssize_t, char*, Py_ssize_t, Py_ssize_t, Py_ssize_t,
    char*, Py_ssize_t,
) noexcept nogil
# The output matrix, the first row's number, the step to the next, the key, the length, the parts.
ctypedef void (*Generator)(
    char*, Py_ssize_t, Py_ssize_t, int64_t, int64_t, int64_t, Py_ssize_t, Py_ssize_t
) noexcept nogil
# Runs one task of a job. It returns 1 if it could not allocate its buffers, and otherwise 0.
ctypedef int64_t (*Task)(void* job, int64_t index) noexcept nogil

cdef enum:
    BAND_HEIGHT = 4  # a product takes the rows of `a` in bands of this many


cdef struct Rows:
    char* address
    Py_ssize_t stride  # in bytes
    Py_ssize_t count


cdef struct ByteRange:
    char* address
    Py_ssize_t size


cdef struct Products:
    Product dots
    Product combination


cdef Products load_products(Py_ssize_t working_size, Py_ssize_t entry_size) except *
cdef Generator load_generator(Py_ssize_t entry_size) except NULL
cdef int run_tasks(Task task, void* job, Py_ssize_t count, double byte_count, n_threads) except -1


cdef inline Rows select_rows(Rows rows, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    return Rows(rows.address + first * rows.stride, rows.stride, count)


cdef inline Rows wrap_row(const void* row) noexcept nogil:
    return Rows(<char*> row, 0, 1)


cdef inline void compute_dots(
    const Products* products, Rows out, Rows small, Rows a, Py_ssize_t length, ByteRange prefetch
) noexcept nogil:
    """out = small a^T, where the rows of `out` have room for whole bands."""
    products.dots(
        out.address, out.stride, small.address, small.stride, small.count,
        a.address, a.stride, a.count, length, prefetch.address, prefetch.size,
    )


cdef inline void add_combination(
    const Products* products, Rows out, Rows small, Rows a, Py_ssize_t length, ByteRange prefetch
) noexcept nogil:
    """out += small a, where the rows of `out` are padded to whole vectors."""
    products.combination(
        out.address, out.stride, small.address, small.stride, small.count,
        a.address, a.stride, a.count, length, prefetch.address, prefetch.size,
    )


cdef inline ByteRange skip_prefetch(Rows a) noexcept nogil:
    """Return an empty range at a valid address, since an invalid one costs a page walk."""
    return ByteRange(a.address, 0)
