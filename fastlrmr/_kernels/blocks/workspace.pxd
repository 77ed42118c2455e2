"""The arguments of a sweep, and the buffers in which a task forms its products with A."""

from libc.stdint cimport int64_t
from libc.string cimport memset

from ..arena cimport Arena, allocate_bytes, pad_bytes
from ..sweep.runtime cimport (
    BAND_HEIGHT,
    Generator,
    Products,
    Rows,
    add_combination,
    select_rows,
    skip_prefetch,
)
from .panels cimport BlockReader, allocate_reader, open_block
from .posterior cimport Model
from .precision cimport read_number, rotate_part, write_number
from .records cimport A_GAIN, GAIN_COUNT, TABLE_WIDTH, Y_GAIN, Y_START


cdef struct TaskRange:
    Py_ssize_t node
    Py_ssize_t start, stop  # positions in the batch


cdef struct Sweep:
    # An optional array may be NULL. One of type char* is in the working precision, and p is the
    # number of blocks in the batch.
    const int64_t* table  # (blocks, TABLE_WIDTH)
    const Py_ssize_t* block_indices  # (p,)
    const TaskRange* tasks
    const char* y  # all measurements
    const char* row_weights  # optional: a factor on each measurement and on its row of A
    const double* basis  # (n / parts, width / parts), real or complex
    const double* direction  # optional, like the basis: y is replaced by A direction b
    const double* tangent_coefficients  # with a direction, (p, width): that b
    const double* gains  # (L, GAIN_COUNT)
    const double* multipliers  # optional (p, width): replaces weight * b in the gradient
    const double* outlier_limits  # optional (p,): on the squared residuals at a given b
    const double* starts  # for magnitudes, (start_count, rank) values of b to search from
    Model model
    Py_ssize_t n, width, parts, max_rows, start_count, factor_height
    Py_ssize_t working_size, entry_size  # the bytes of a real number in y and in A
    double max_value  # |y| is clipped to this, so that no sum overflows
    Products entry_products  # with rows of A
    Products working_products
    Products double_products
    Generator generate  # optional: for blocks that are not stored

    # The output. e is y - A U b, times the squared weight of each row.
    double* B  # (p, width); an input of the residual kernel
    double* statistics  # (p, STATISTIC_COUNT)
    double* root_sums  # (p,) ROOT_SUM, at a given b
    double* row_counts  # (p,) ROW_WEIGHT, in a factor
    double* sums  # (tasks, count_sums(width))
    double* factors  # (p, width + 1, factor_height) transposed factors of [A U, y]
    char* phases  # for magnitudes, laid out like y: the last estimates, or 0; updated
    char* residuals  # optional: e, laid out like y
    char* back_projections  # optional (p, n): each block's A^H e
    Rows gradients  # optional (tasks * width, n): each task's sum of -weight * b (A^T e)^T


cdef struct Workspace:
    const Sweep* sweep
    Arena arena
    BlockReader reader
    TaskRange task
    double a_gain, y_gain
    Py_ssize_t y_start  # of the current block
    Rows U  # (width, n) the transposed basis, times the node's gain
    Rows direction  # likewise
    Rows column  # (parts, n) a column of X
    Rows coefficients  # (parts, width + 1) of a combination
    Rows errors  # (parts, rows) a vector of the block's measurements
    Rows projections  # (BAND_HEIGHT, n) A^T e of the last blocks, which are not yet in the gradient
    Rows projection_factors  # (width, BAND_HEIGHT) their factors in it
    Py_ssize_t projection_count
    Rows gradient  # (width, n) this task's


cdef inline Rows allocate_rows(Workspace* work, Py_ssize_t count, Py_ssize_t length) noexcept nogil:
    """Return zero rows of the working precision, which are padded to whole vectors."""
    cdef Py_ssize_t stride = pad_bytes(length * work.sweep.working_size)
    return Rows(allocate_bytes(&work.arena, count * stride), stride, count)


cdef inline void clear_rows(Rows rows) noexcept nogil:
    memset(rows.address, 0, rows.count * rows.stride)


cdef inline Rows load_basis(Workspace* work, const double* basis) noexcept nogil:
    """Return rows whose products with the real form of a row a give the parts of conj(a basis)."""
    cdef Py_ssize_t n = work.sweep.n, width = work.sweep.width, size = work.sweep.working_size, j, t
    cdef Rows rows = allocate_rows(work, width, n)
    cdef const double* entry
    cdef char* row
    for j in range(0 if work.arena.has_failed else width):
        row = rows.address + j * rows.stride
        if work.sweep.parts == 1:
            for t in range(n):
                write_number(row, t, work.a_gain * basis[t * width + j], size)
            continue
        for t in range(n // 2):
            entry = basis + t * width + j - j % 2
            write_number(row, 2 * t, work.a_gain * entry[j % 2], size)
            write_number(row, 2 * t + 1, work.a_gain * rotate_part(entry, j % 2), size)
    return rows


cdef inline void open_workspace(Workspace* work, const Sweep* sweep, Py_ssize_t task) noexcept nogil:
    """Allocate a task's buffers. The caller checks and frees `work.arena`."""
    work.sweep = sweep
    work.arena = Arena(NULL, False)
    work.task = sweep.tasks[task]
    work.a_gain = sweep.gains[work.task.node * GAIN_COUNT + A_GAIN]
    work.y_gain = sweep.gains[work.task.node * GAIN_COUNT + Y_GAIN]
    work.reader = allocate_reader(
        &work.arena, sweep.generate, sweep.n, sweep.parts, sweep.entry_size, sweep.max_rows
    )
    work.U = load_basis(work, sweep.basis)
    if sweep.direction:
        work.direction = load_basis(work, sweep.direction)
    work.column = allocate_rows(work, sweep.parts, sweep.n)
    work.coefficients = allocate_rows(work, sweep.parts, sweep.width + 1)
    work.errors = allocate_rows(work, sweep.parts, sweep.max_rows)
    work.projections = allocate_rows(work, BAND_HEIGHT, sweep.n)
    work.projection_factors = allocate_rows(work, sweep.width, BAND_HEIGHT)
    work.projection_count = 0
    work.gradient = select_rows(sweep.gradients, task * sweep.width, sweep.width)


cdef inline void select_block(
    Workspace* work, Py_ssize_t position, double rereading_share
) noexcept nogil:
    cdef const Sweep* sweep = work.sweep
    cdef const int64_t* block = sweep.table + TABLE_WIDTH * sweep.block_indices[position]
    cdef Py_ssize_t next_index = sweep.block_indices[min(position + 1, work.task.stop - 1)]
    open_block(&work.reader, block, sweep.table + TABLE_WIDTH * next_index, rereading_share)
    work.y_start = block[Y_START]


cdef inline double read_measurement(const Workspace* work, Py_ssize_t i, Py_ssize_t part) noexcept nogil:
    """Return a part of the current block's measurement i, in the agreed units."""
    cdef const Sweep* sweep = work.sweep
    cdef Py_ssize_t index = (work.y_start + i) * sweep.parts + part
    cdef double value = work.y_gain * read_number(sweep.y, index, sweep.working_size)
    return min(max(value, -sweep.max_value), sweep.max_value)


cdef inline double read_row_weight(const Workspace* work, Py_ssize_t i) noexcept nogil:
    cdef const Sweep* sweep = work.sweep
    if sweep.row_weights:
        return read_number(sweep.row_weights, work.y_start + i, sweep.working_size)
    return 1


cdef inline void add_column(Workspace* work, Rows basis, const double* b, double factor) noexcept nogil:
    """Add factor * basis b to the column, which has one row for each part of a measurement."""
    cdef const Sweep* sweep = work.sweep
    cdef Rows out = work.coefficients
    cdef Py_ssize_t j
    for j in range(sweep.width):
        write_number(out.address, j, factor * b[j], sweep.working_size)
    for j in range(sweep.width if sweep.parts == 2 else 0):
        write_number(out.address + out.stride, j, factor * rotate_part(b, j), sweep.working_size)
    add_combination(&sweep.working_products, work.column, out, basis, sweep.n, skip_prefetch(basis))


cdef inline Rows open_projection(Workspace* work) noexcept nogil:
    """Return zero rows for the current block's A^T e."""
    cdef Rows rows = select_rows(work.projections, work.projection_count, work.sweep.parts)
    clear_rows(rows)
    return rows


cdef inline void add_gradient_term(
    Workspace* work, Py_ssize_t position, const double* b, double factor
) noexcept nogil:
    """Add factor * b times the open projection to the gradient. One product serves a whole band."""
    cdef const Sweep* sweep = work.sweep
    cdef Rows factors = work.projection_factors
    cdef Py_ssize_t index = work.projection_count, j
    cdef char* row
    for j in range(sweep.width):
        row = factors.address + j * factors.stride
        write_number(row, index, factor * b[j], sweep.working_size)
        if sweep.parts == 2:
            write_number(row, index + 1, factor * rotate_part(b, j), sweep.working_size)
    work.projection_count += sweep.parts
    if work.projection_count == BAND_HEIGHT or position + 1 == work.task.stop:
        add_combination(
            &sweep.working_products, work.gradient, factors,
            select_rows(work.projections, 0, work.projection_count), sweep.n, skip_prefetch(factors),
        )
        work.projection_count = 0
