"""Form a block's equations [A U, y] for a fit, and project the residual of the fit back."""

from ..sweep.runtime cimport (
    Rows,
    add_combination,
    compute_dots,
    skip_prefetch,
)
from .panels cimport plan_prefetch, read_panel
from .posterior cimport Posterior, allocate_posterior
from .precision cimport read_number, read_row, write_number, write_row
from .workspace cimport (
    Sweep,
    Workspace,
    add_column,
    allocate_rows,
    clear_rows,
    read_measurement,
    read_row_weight,
)


cdef struct Equations:
    Posterior posterior
    Rows products  # (width + 1, rows) A U and y in the working precision; P itself if that is double
    Rows streamed  # (width + 1, n) A^T [A U, y], if a block is read only once
    double rereading_share  # of the work on a block: that of its back-projection


cdef inline Equations allocate_equations(Workspace* work, bint may_stream) noexcept nogil:
    cdef const Sweep* sweep = work.sweep
    cdef Equations equations
    equations.posterior = allocate_posterior(
        &work.arena, sweep.double_products, sweep.width, sweep.parts * sweep.max_rows
    )
    equations.products = Rows(
        <char*> equations.posterior.P, equations.posterior.system.stride * sizeof(double), sweep.width + 1
    )
    if sweep.working_size != sizeof(double):
        equations.products = allocate_rows(work, sweep.width + 1, sweep.max_rows)
    equations.streamed = allocate_rows(work, sweep.width + 1 if may_stream else 0, sweep.n)
    equations.rereading_share = 2.0 / (sweep.width + 2) if sweep.gradients.address else 0.0
    return equations


cdef inline Rows skip_entries(Rows rows, Py_ssize_t count, Py_ssize_t size) noexcept nogil:
    return Rows(rows.address + count * size, rows.stride, rows.count)


cdef inline void load_measurements(Workspace* work, Py_ssize_t position, double* y) noexcept nogil:
    """Write the current block's y, or that of the tangent. The imaginary parts follow the real."""
    cdef const Sweep* sweep = work.sweep
    cdef Py_ssize_t m = work.reader.m, size = sweep.working_size, first = 0, part, i
    cdef Rows panel
    if not sweep.direction:
        for part in range(sweep.parts):
            for i in range(m):
                y[part * m + i] = read_measurement(work, i, part)
        return
    clear_rows(work.column)
    add_column(work, work.direction, sweep.tangent_coefficients + position * sweep.width, 1)
    while first < m:
        panel = read_panel(&work.reader, first, False)
        compute_dots(
            &sweep.entry_products, skip_entries(work.errors, first, size), work.column, panel,
            sweep.n, skip_prefetch(panel),
        )
        first += panel.count
    for part in range(sweep.parts):
        read_row(y + part * m, work.errors.address + part * work.errors.stride, m, size)


cdef inline void multiply_block(Workspace* work, Equations* equations, bint is_streamed) noexcept nogil:
    """Form A U. A streamed block also yields A^T [A U, y], so it is not read again."""
    cdef const Sweep* sweep = work.sweep
    cdef double rate = (1 if is_streamed else 1 - equations.rereading_share) / max(work.reader.m, 1)
    cdef double progress
    cdef Py_ssize_t first = 0
    cdef Rows panel, out
    while first < work.reader.m:
        panel = read_panel(&work.reader, first, sweep.direction != NULL)
        out = skip_entries(equations.products, first, sweep.working_size)
        progress = rate * (first + (panel.count / 2.0 if is_streamed else panel.count))
        compute_dots(
            &sweep.entry_products, out, work.U, panel, sweep.n,
            plan_prefetch(&work.reader, panel, progress),
        )
        first += panel.count
        if is_streamed:
            add_combination(
                &sweep.entry_products, equations.streamed, out, panel, sweep.n,
                plan_prefetch(&work.reader, panel, rate * first),
            )


cdef inline void load_equations(
    Workspace* work, Equations* equations, Py_ssize_t position, bint is_streamed
) noexcept nogil:
    """Put the current block's A U and y in P."""
    cdef const Sweep* sweep = work.sweep
    cdef Py_ssize_t m = work.reader.m, width = sweep.width, size = sweep.working_size, i, j
    cdef Py_ssize_t stride = equations.posterior.system.stride
    cdef double* P = equations.posterior.P
    cdef Rows products = equations.products
    cdef double weight
    load_measurements(work, position, P + width * stride)
    if is_streamed:
        write_row(products.address + width * products.stride, P + width * stride, m, size)
        clear_rows(equations.streamed)
    multiply_block(work, equations, is_streamed)
    for j in range(width):
        read_row(P + j * stride, products.address + j * products.stride, m, size)
    for j in range(0, width if sweep.parts == 2 else 0, 2):
        for i in range(m):
            P[j * stride + m + i] = P[(j + 1) * stride + i]
            P[(j + 1) * stride + m + i] = -P[j * stride + i]
    for i in range(m * sweep.parts if sweep.row_weights else 0):
        weight = read_row_weight(work, i if i < m else i - m)
        for j in range(width + 1):
            P[j * stride + i] *= weight


cdef inline void store_errors(Workspace* work, const Posterior* posterior) noexcept nogil:
    """Put the e of the last fit in `work.errors`, and in the sweep's residuals if it has any."""
    cdef const Sweep* sweep = work.sweep
    cdef const double* residual = posterior.system.Q + sweep.width * posterior.system.stride
    cdef Py_ssize_t m = work.reader.m, size = sweep.working_size, part, i
    cdef char* errors
    for part in range(sweep.parts):
        errors = work.errors.address + part * work.errors.stride
        for i in range(m):
            write_number(errors, i, residual[part * m + i] * posterior.roots[i] * read_row_weight(work, i), size)
        for i in range(m if sweep.residuals else 0):
            write_number(sweep.residuals, (work.y_start + i) * sweep.parts + part, read_number(errors, i, size), size)


cdef inline void project_errors(Workspace* work, const Equations* equations, Rows out) noexcept nogil:
    """Add A^T `work.errors` to `out`, by a second read of the block."""
    cdef const Sweep* sweep = work.sweep
    cdef double rate = equations.rereading_share / max(work.reader.m, 1)
    cdef Py_ssize_t first = 0
    cdef Rows panel, errors
    while first < work.reader.m:
        panel = read_panel(&work.reader, first, True)
        errors = skip_entries(work.errors, first, sweep.working_size)
        first += panel.count
        add_combination(
            &sweep.entry_products, out, errors, panel, sweep.n,
            plan_prefetch(&work.reader, panel, 1 - rate * (work.reader.m - first)),
        )


cdef inline void combine_streamed(Workspace* work, const Equations* equations, Rows out) noexcept nogil:
    """Add A^T (y - A U b) to `out`, from the products of a streamed block."""
    cdef const Sweep* sweep = work.sweep
    cdef Py_ssize_t j
    for j in range(sweep.width):
        write_number(work.coefficients.address, j, -equations.posterior.system.b[j], sweep.working_size)
    write_number(work.coefficients.address, sweep.width, 1, sweep.working_size)
    add_combination(
        &sweep.working_products, out, work.coefficients, equations.streamed, sweep.n, skip_prefetch(out)
    )
