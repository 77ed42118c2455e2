"""The tasks that need no fit. Each reads A once, and uses a panel twice while it is in the cache."""

from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int64_t

from ..arena cimport free_arena
from ..sweep.runtime cimport Rows, add_combination, compute_dots
from .panels cimport plan_prefetch, read_panel
from .precision cimport read_number, write_number
from .workspace cimport (
    Sweep,
    Workspace,
    add_column,
    add_gradient_term,
    allocate_rows,
    clear_rows,
    open_projection,
    open_workspace,
    read_measurement,
    read_row_weight,
    select_block,
)


cdef inline double weigh_errors(
    Workspace* work, Py_ssize_t first, Py_ssize_t count, double limit, Py_ssize_t parts
) noexcept nogil:
    """Turn a panel's predictions in `work.errors` into its e, and return its ROOT_SUM."""
    cdef const Sweep* sweep = work.sweep
    cdef Py_ssize_t size = sweep.working_size, i, part
    cdef double[2] errors
    cdef double root, square, root_sum = 0
    for i in range(count):
        root = read_row_weight(work, first + i)
        square = 0
        for part in range(parts):
            errors[part] = 0 if sweep.direction else read_measurement(work, first + i, part)
            errors[part] -= read_number(work.errors.address + part * work.errors.stride, i, size)
            square += (root * errors[part]) ** 2
        if square > limit:
            root *= limit / square
        for part in range(parts):
            root_sum += sqrt(fabs(errors[part]) * root)
            errors[part] *= root * root
            write_number(work.errors.address + part * work.errors.stride, i, errors[part], size)
            if sweep.residuals:
                write_number(sweep.residuals, (work.y_start + first + i) * parts + part, errors[part], size)
    return root_sum


cdef inline Rows project_block(Workspace* work, Py_ssize_t position) noexcept nogil:
    """Return the current block's A^T e, unless the sweep asks for e itself."""
    cdef const Sweep* sweep = work.sweep
    cdef double limit = sweep.outlier_limits[position] if sweep.outlier_limits else INFINITY
    cdef double rate = 1.0 / max(work.reader.m, 1), root_sum = 0, progress
    cdef Rows panel, projection = open_projection(work)
    cdef Py_ssize_t first = 0
    clear_rows(work.column)
    add_column(work, work.U, sweep.B + position * sweep.width, 1)
    if sweep.direction:
        add_column(work, work.direction, sweep.tangent_coefficients + position * sweep.width, -1)
    while first < work.reader.m:
        panel = read_panel(&work.reader, first, False)
        progress = rate * (first + (panel.count if sweep.residuals else panel.count / 2.0))
        compute_dots(
            &sweep.entry_products, work.errors, work.column, panel, sweep.n if sweep.width else 0,
            plan_prefetch(&work.reader, panel, progress if sweep.width else 0),
        )
        if sweep.parts == 1:  # a constant, for which the compiler specialises the loop
            root_sum += weigh_errors(work, first, panel.count, limit, 1)
        else:
            root_sum += weigh_errors(work, first, panel.count, limit, 2)
        first += panel.count
        if not sweep.residuals:
            add_combination(
                &sweep.entry_products, projection, work.errors, panel, sweep.n,
                plan_prefetch(&work.reader, panel, rate * first),
            )
    sweep.root_sums[position] = root_sum
    return projection


cdef inline void store_back_projection(Workspace* work, Py_ssize_t position, Rows rows) noexcept nogil:
    """Write A^H e, from the products of A^T with each part of e."""
    cdef const Sweep* sweep = work.sweep
    cdef Py_ssize_t size = sweep.working_size, t
    cdef char* imaginary = rows.address + rows.stride
    cdef double value
    for t in range(sweep.n):
        value = read_number(rows.address, t, size)
        if sweep.parts == 2:
            value = read_number(imaginary, t ^ 1, size) + (-value if t % 2 else value)
        write_number(sweep.back_projections, position * sweep.n + t, work.a_gain * value, size)


cdef inline int64_t project_residuals(void* job, int64_t task) noexcept nogil:
    """Write the root sums, and the residuals, the back-projections or the gradient at B."""
    cdef const Sweep* sweep = <Sweep*> job
    cdef Workspace work
    cdef Rows projection
    cdef Py_ssize_t position
    open_workspace(&work, sweep, task)
    if work.arena.has_failed:
        return free_arena(&work.arena)
    for position in range(work.task.start, work.task.stop):
        select_block(&work, position, 0)
        projection = project_block(&work, position)
        if sweep.back_projections:
            store_back_projection(&work, position, projection)
        if sweep.gradients.address:
            add_gradient_term(&work, position, sweep.multipliers + position * sweep.width, -work.a_gain)
    return free_arena(&work.arena)


cdef inline int64_t apply_weighted_grams(void* job, int64_t task) noexcept nogil:
    """Write the sum of A^H diag(y) A U as the gradient. Only the real parts of y are read."""
    cdef const Sweep* sweep = <Sweep*> job
    cdef Workspace work
    open_workspace(&work, sweep, task)
    cdef Rows panel, products = allocate_rows(&work, sweep.width, work.reader.panel_height)
    if work.arena.has_failed:
        return free_arena(&work.arena)
    cdef Py_ssize_t size = sweep.working_size, position, first, i, j
    cdef double rate, weight
    cdef char* row
    for position in range(work.task.start, work.task.stop):
        select_block(&work, position, 0)
        rate = 1.0 / max(work.reader.m, 1)
        first = 0
        while first < work.reader.m:
            panel = read_panel(&work.reader, first, False)
            compute_dots(
                &sweep.entry_products, products, work.U, panel, sweep.n,
                plan_prefetch(&work.reader, panel, rate * (first + panel.count / 2.0)),
            )
            for i in range(panel.count):
                weight = read_number(sweep.y, (work.y_start + first + i) * sweep.parts, size)
                for j in range(sweep.width):
                    row = products.address + j * products.stride
                    write_number(row, i, weight * read_number(row, i, size), size)
            first += panel.count
            add_combination(
                &sweep.entry_products, work.gradient, products, panel, sweep.n,
                plan_prefetch(&work.reader, panel, rate * first),
            )
    return free_arena(&work.arena)
