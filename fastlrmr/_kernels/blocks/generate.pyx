"""Draw whole Gaussian matrices, and measure with each panel while it is in the cache."""

from libc.stdint cimport int64_t
from libc.string cimport memcpy
from numpy cimport NPY_INT64, PyArray_DATA, PyArray_ISCARRAY, import_array, ndarray

from ..arena cimport Arena, allocate_bytes, free_arena, pad_bytes
from ..arrays cimport convert_array, is_complex
from ..sweep.runtime cimport (
    Generator,
    Products,
    Rows,
    compute_dots,
    load_generator,
    load_products,
    run_tasks,
    skip_prefetch,
)
from .panels cimport count_panel_rows
from .records cimport ADDRESS, KEY, STRIDE

import numpy as np

import_array()

cdef enum:
    TASK_BYTES = 262144  # of A: enough to hide a task's setup, and few enough to share out evenly
    LOCATION_WIDTH = KEY + 1


cdef struct Draws:
    # As in a sweep, a complex number is `parts` = 2 real ones.
    const int64_t* locations  # (count, LOCATION_WIDTH) the leading columns of a block table
    char* vectors  # optional (count, parts, n): what each matrix measures
    char* entries  # optional (count, m, n)
    char* measurements  # (count, parts, m)
    Py_ssize_t m, n, parts, entry_size, panel_height, task_height, tasks_per_matrix
    Generator generate
    Products products


def generate_matrices(locations, Py_ssize_t m, ndarray X, ndarray A=None):
    """Return the (c, m) products A_k x_k, for the x_k in the rows of X, which is (c, n) or (0, n).

    The matrices have X's type. They are kept in A, if that is given: C-contiguous, and (c, m, n).
    """
    cdef ndarray table = convert_array(locations, NPY_INT64)
    cdef Py_ssize_t count = table.shape[0]
    if A is not None and not (PyArray_ISCARRAY(A) and A.dtype == X.dtype and A.size == count * m * X.shape[1]):
        raise ValueError(f"A must be a contiguous array of {count} matrices, with the type of X")
    cdef Draws job
    job.parts = 2 if is_complex(X) else 1
    cdef ndarray vectors = np.stack([X.conj(), 1j * X.conj()], axis=1) if job.parts == 2 else X
    vectors = np.ascontiguousarray(vectors)
    cdef ndarray measurements = np.empty((len(X), job.parts, m), X.real.dtype)
    job.locations = <int64_t*> PyArray_DATA(table)
    job.vectors = <char*> PyArray_DATA(vectors) if len(X) else NULL
    job.entries = NULL if A is None else <char*> PyArray_DATA(A)
    job.measurements = <char*> PyArray_DATA(measurements)
    job.m = m
    job.n = job.parts * X.shape[1]
    job.entry_size = measurements.itemsize
    cdef Py_ssize_t row_bytes = job.n * job.entry_size
    job.panel_height = count_panel_rows(row_bytes)
    job.task_height = (TASK_BYTES // (row_bytes * job.panel_height) + 1) * job.panel_height
    job.tasks_per_matrix = (m + job.task_height - 1) // job.task_height
    job.generate = load_generator(job.entry_size)
    job.products = load_products(job.entry_size, job.entry_size)
    run_tasks(draw_rows, &job, count * job.tasks_per_matrix, <double> count * m * row_bytes, None)
    return measurements[:, 0] if job.parts == 1 else measurements[:, 0] + 1j * measurements[:, 1]


cdef int64_t draw_rows(void* pointer, int64_t task) noexcept nogil:
    cdef const Draws* job = <Draws*> pointer
    cdef Py_ssize_t k = task // job.tasks_per_matrix, row_bytes = job.n * job.entry_size, part
    cdef Py_ssize_t first = task % job.tasks_per_matrix * job.task_height
    cdef Py_ssize_t stop = min(first + job.task_height, job.m)
    cdef const int64_t* location = job.locations + k * LOCATION_WIDTH
    cdef Arena arena = Arena(NULL, False)
    cdef Rows panel = Rows(allocate_bytes(&arena, 0 if job.entries else job.panel_height * row_bytes), row_bytes, 0)
    cdef Rows out = Rows(NULL, pad_bytes(job.panel_height * job.entry_size), job.parts)
    out.address = allocate_bytes(&arena, out.count * out.stride)
    while first < stop and not arena.has_failed:
        panel.count = min(job.panel_height, stop - first)
        if job.entries:
            panel.address = job.entries + (k * job.m + first) * row_bytes
        job.generate(
            panel.address, panel.stride, panel.count, location[ADDRESS] + first * location[STRIDE],
            location[STRIDE], location[KEY], job.n, job.parts,
        )
        if job.vectors:
            compute_dots(
                &job.products, out, Rows(job.vectors + k * job.parts * row_bytes, row_bytes, job.parts),
                panel, job.n, skip_prefetch(panel),
            )
            for part in range(job.parts):
                memcpy(
                    job.measurements + ((k * job.parts + part) * job.m + first) * job.entry_size,
                    out.address + part * out.stride, panel.count * job.entry_size,
                )
        first += panel.count
    return free_arena(&arena)
