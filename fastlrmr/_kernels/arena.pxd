"""The buffers of one task, which are freed together."""

from libc.stdlib cimport calloc, free

cdef enum:
    ALIGNMENT = 64  # bytes: a cache line, and the longest vector


cdef struct Arena:
    void* last_allocation  # which starts with the address of the one before it
    bint has_failed


cdef inline Py_ssize_t pad_bytes(Py_ssize_t byte_count) noexcept nogil:
    """Round up to whole vectors."""
    return (byte_count + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT


cdef inline char* allocate_bytes(Arena* arena, Py_ssize_t byte_count) noexcept nogil:
    """Return aligned and padded zeros. After a failure, `has_failed` is set."""
    cdef void** allocation = <void**> calloc(pad_bytes(byte_count) + ALIGNMENT, 1)
    if allocation == NULL:
        arena.has_failed = True
        return NULL
    allocation[0] = arena.last_allocation
    arena.last_allocation = allocation
    return <char*> allocation + ALIGNMENT - <size_t> allocation % ALIGNMENT


cdef inline double* allocate_doubles(Arena* arena, Py_ssize_t count) noexcept nogil:
    return <double*> allocate_bytes(arena, count * sizeof(double))


cdef inline bint free_arena(Arena* arena) noexcept nogil:
    """Free every buffer, and return whether an allocation failed."""
    cdef void* allocation
    while arena.last_allocation:
        allocation = arena.last_allocation
        arena.last_allocation = (<void**> allocation)[0]
        free(allocation)
    return arena.has_failed
