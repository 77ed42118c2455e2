"""Carry a few long points into the small space that they span, and a combination of them back."""

from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.float cimport DBL_EPSILON
from libc.math cimport sqrt
from libc.stdlib cimport calloc, free
from numpy cimport NPY_FLOAT64, import_array, ndarray

from ..arrays cimport check_size, convert_doubles, create_matrix, create_vector, get_doubles
from ..loops cimport add_scaled, count_chunks, dot, run_chunks, set_zero

from scipy.linalg import cython_blas

import_array()

cdef extern from *:
    """
    #ifdef __GNUC__
    #define prefetch(address) __builtin_prefetch(address)
    #else
    #define prefetch(address)
    #endif
    """
    void prefetch(const double* address) noexcept nogil

cdef enum:
    BLOCK = 256  # columns handled at once, so that a block of every row stays in cache
    CHUNK_COLUMNS = 2048


cdef struct Job:
    const double* points  # (count, dim)
    const double* centre  # one of the rows
    const double* shares  # (count,)
    Py_ssize_t count, dim, chunks
    double* scratch  # (chunks, count, count + BLOCK)
    double* out


ctypedef void (*Syrk)(
    const char*, const char*, int*, int*, double*, double*, int*, double*, double*, int*
) noexcept nogil


cdef Syrk load_syrk() except NULL:
    """Take the routine from SciPy at import, as a cimport does, but with no SciPy to build."""
    capsule = cython_blas.__pyx_capi__["dsyrk"]
    cdef const char* signature = PyCapsule_GetName(capsule)
    if not (<bytes> signature).startswith(b"void (char *, char *, int *, int *,"):
        raise ImportError("fastlrmr needs a SciPy whose Cython BLAS takes 32-bit integers")
    return <Syrk> PyCapsule_GetPointer(capsule, signature)


cdef Syrk dsyrk = load_syrk()


def centred_gram(ndarray points, Py_ssize_t centre, bint parallel):
    """Return the inner products of the rows less the row `centre`, or None if out of range."""
    cdef Py_ssize_t count = points.shape[0], dim = points.shape[1]
    points = convert_doubles(points)
    cdef const double* values = get_doubles(points)
    cdef ndarray result = create_matrix(count, count, NPY_FLOAT64)
    cdef Py_ssize_t chunks = count_chunks(dim // max(8 * count, CHUNK_COLUMNS))
    cdef double* scratch = <double*> calloc(chunks * count * (count + BLOCK), sizeof(double))
    if scratch == NULL:
        raise MemoryError
    cdef Job job = Job(values, values + centre * dim, NULL, count, dim, chunks, scratch, get_doubles(result))
    cdef bint in_range
    with nogil:
        run_chunks(gram_chunk, &job, chunks, parallel)
        sum_triangles(&job)
        free(scratch)
        in_range = is_in_range(&job)
    return result if in_range else None


cdef void gram_chunk(void* context, Py_ssize_t chunk) noexcept nogil:
    cdef Job* job = <Job*> context
    cdef double* gram = job.scratch + chunk * job.count * (job.count + BLOCK)
    cdef double* block = gram + job.count * job.count
    cdef Py_ssize_t row, start = first_column(job, chunk), stop = first_column(job, chunk + 1)
    cdef int count = <int> job.count, width
    cdef double one = 1
    while start < stop:
        width = <int> min(BLOCK, stop - start)
        for row in range(count):
            centre_run(job, row, start, width, block + row * width)
        dsyrk("U", "T", &count, &width, &one, block, &width, &one, gram, &count)
        start += width


cdef inline void centre_run(
    Job* job, Py_ssize_t row, Py_ssize_t start, Py_ssize_t width, double* out
) noexcept nogil:
    cdef const double* run = job.points + row * job.dim + start
    cdef Py_ssize_t j
    if row + 2 < job.count:  # Runs are too short for the CPU to foresee the next by itself.
        for j in range(0, width, 8):
            prefetch(run + 2 * job.dim + j)
    for j in range(width):
        out[j] = run[j] - job.centre[start + j]


cdef void sum_triangles(Job* job) noexcept nogil:
    cdef Py_ssize_t chunk, i, j, count = job.count
    set_zero(job.out, count * count)
    for chunk in range(job.chunks):
        add_scaled(job.out, 1, job.scratch + chunk * count * (count + BLOCK), count * count)
    for i in range(count):
        for j in range(i):
            job.out[j * count + i] = job.out[i * count + j]


cdef bint is_in_range(Job* job) noexcept nogil:
    """Whether every row equals the centre, or has a squared length that is safe to work with."""
    cdef Py_ssize_t row, j
    for row in range(job.count):
        if not 1e-280 < job.out[row * job.count + row] < 1e280:
            for j in range(job.dim):
                if job.points[row * job.dim + j] - job.centre[j] != 0:
                    return False
    return True


def coordinates(ndarray gram):
    """Return (count, rank) points with these inner products, by pivoted Cholesky."""
    cdef Py_ssize_t count = gram.shape[0], rank = 0, pivot
    gram = check_size(convert_doubles(gram), count * count)
    cdef ndarray result = create_matrix(count, count, NPY_FLOAT64)
    cdef ndarray fractions = create_vector(count, NPY_FLOAT64)
    cdef const double* products = get_doubles(gram)
    cdef double* factor = get_doubles(result)
    cdef double* unexplained = get_doubles(fractions)
    with nogil:
        for pivot in range(count):
            unexplained[pivot] = 1
        while (pivot := least_explained(products, unexplained, count)) >= 0:
            add_column(products, factor, unexplained, count, pivot, rank)
            rank += 1
    return convert_doubles(result[:, : max(rank, 1)])


cdef Py_ssize_t least_explained(const double* gram, double* unexplained, Py_ssize_t count) noexcept nogil:
    """The next pivot, or -1. It goes by fractions, so that long rows cannot drown short ones."""
    cdef Py_ssize_t row, pivot = -1
    cdef double most = (count + 8) * DBL_EPSILON
    for row in range(count):
        if gram[row * count + row] > 0 and unexplained[row] > most:
            most, pivot = unexplained[row], row
    return pivot


cdef void add_column(
    const double* gram, double* factor, double* unexplained, Py_ssize_t count, Py_ssize_t pivot,
    Py_ssize_t column,
) noexcept nogil:
    cdef double entry, length = sqrt(unexplained[pivot]) * sqrt(gram[pivot * count + pivot])
    cdef Py_ssize_t row
    for row in range(count):
        if row != pivot and gram[row * count + row] > 0 and unexplained[row] > -1:
            entry = gram[pivot * count + row] - dot(factor + row * count, factor + pivot * count, column)
            entry /= length
            factor[row * count + column] = entry
            unexplained[row] -= entry * entry / gram[row * count + row]
    factor[pivot * count + column] = length
    unexplained[pivot] = -1  # Marks the row as complete.


def combine(ndarray points, ndarray shares, bint parallel):
    """Return shares @ points, summed round the row with the largest share to keep its digits."""
    cdef Py_ssize_t count = points.shape[0], dim = points.shape[1], centre = shares.argmax()
    points = convert_doubles(points)
    shares = check_size(convert_doubles(shares), count)
    cdef const double* values = get_doubles(points)
    cdef ndarray result = create_vector(dim, NPY_FLOAT64)
    cdef Py_ssize_t chunks = count_chunks(dim // CHUNK_COLUMNS)
    cdef Job job = Job(
        values, values + centre * dim, get_doubles(shares), count, dim, chunks, NULL, get_doubles(result)
    )
    with nogil:
        run_chunks(combine_chunk, &job, chunks, parallel)
    return result


cdef void combine_chunk(void* context, Py_ssize_t chunk) noexcept nogil:
    cdef Job* job = <Job*> context
    cdef Py_ssize_t start = first_column(job, chunk), stop = first_column(job, chunk + 1)
    cdef Py_ssize_t row, width
    cdef double[BLOCK] run
    while start < stop:
        width = min(BLOCK, stop - start)
        set_zero(job.out + start, width)
        for row in range(job.count):
            centre_run(job, row, start, width, run)
            add_scaled(job.out + start, job.shares[row], run, width)
        add_scaled(job.out + start, 1, job.centre + start, width)
        start += width


cdef inline Py_ssize_t first_column(Job* job, Py_ssize_t chunk) noexcept nogil:
    return job.dim * chunk // job.chunks
