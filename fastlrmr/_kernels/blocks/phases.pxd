"""Give a block's magnitudes the phases that fit best, so that the rest of the sweep is linear.

P holds A U and the magnitudes. A set of phases is a row of m real parts, then m imaginary ones.
"""

from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memset

from ..arena cimport Arena, allocate_doubles
from ..loops cimport add_scaled, dot, set_scaled, set_zero
from ..sweep.runtime cimport Rows, add_combination, compute_dots, skip_prefetch, wrap_row
from .least_squares cimport LeastSquares, allocate_least_squares, solve_least_squares
from .posterior cimport Posterior
from .precision cimport read_number, write_number
from .workspace cimport Sweep

cdef enum:
    MAX_STEP_COUNT = 8  # from one start; the next round goes on from there
    POWER_STEP_COUNT = 4


cdef struct PhaseSearch:
    const Sweep* sweep
    Rows design  # (rank, parts * m) the leading rows of P; the probes take no part in the search
    double* magnitudes  # the last row of P
    LeastSquares step  # how |A U b| moves with b, then the damping; what it misses of y
    double* b
    double* best_phases
    double* trial_phases
    double* predictions  # A U b
    double* weights  # of a spectral start
    Py_ssize_t m
    double energy  # of the magnitudes
    double design_energy  # of the first row of the design
    double expected_loss  # from the noise

    double loss_tolerance  # of the loss: phases that move y by less than this are final


cdef inline PhaseSearch allocate_search(
    Arena* arena, const Sweep* sweep, const Posterior* posterior
) noexcept nogil:
    cdef Py_ssize_t rank = sweep.model.rank, stride = posterior.system.stride
    cdef PhaseSearch search
    memset(&search, 0, sizeof(PhaseSearch))
    search.sweep = sweep
    search.design = Rows(<char*> posterior.P, stride * sizeof(double), rank)
    search.magnitudes = posterior.P + sweep.width * stride
    search.step = allocate_least_squares(arena, sweep.double_products, rank, sweep.max_rows + rank)
    search.b = allocate_doubles(arena, rank)
    search.best_phases = allocate_doubles(arena, stride)
    search.trial_phases = allocate_doubles(arena, stride)
    search.predictions = allocate_doubles(arena, stride)
    search.weights = allocate_doubles(arena, stride)
    search.loss_tolerance = 0.01
    return search


cdef inline void predict_measurements(PhaseSearch* search) noexcept nogil:
    cdef Py_ssize_t length = search.sweep.parts * search.m
    set_zero(search.predictions, length)
    add_combination(
        &search.step.products, wrap_row(search.predictions), wrap_row(search.b), search.design,
        length, skip_prefetch(search.design),
    )


cdef inline double update_phases(PhaseSearch* search, double* phases, double* move) noexcept nogil:
    """Take the phases of A U b, and return the loss. `move` gets the phased y's squared change."""
    cdef double* misses = search.step.Q + search.step.width * search.step.stride
    cdef double real, imaginary, size, cosine, sine, turn, total_move = 0
    cdef Py_ssize_t m = search.m, i
    predict_measurements(search)
    for i in range(m):
        real = search.predictions[i]
        if search.sweep.parts == 1:
            size = fabs(real)
            cosine = -1.0 if real < 0 else 1.0
            turn = 0
        else:
            imaginary = search.predictions[m + i]
            size = sqrt(real * real + imaginary * imaginary)
            cosine = real / size if size > 0 else 1.0
            sine = imaginary / size if size > 0 else 0.0
            turn = (sine - phases[m + i]) ** 2
            phases[m + i] = sine
        total_move += search.magnitudes[i] ** 2 * (turn + (cosine - phases[i]) ** 2)
        phases[i] = cosine
        misses[i] = search.magnitudes[i] - size
    move[0] = total_move
    return dot(misses, misses, m)


cdef inline void apply_step(PhaseSearch* search, const double* phases, double damping) noexcept nogil:
    """Move b by Gauss-Newton on the magnitudes. For real data, that is a fit with fixed signs."""
    cdef LeastSquares* step = &search.step
    cdef Py_ssize_t m = search.m, rank = step.width, i, j
    cdef const double* design
    cdef double* row
    for j in range(rank):
        design = <double*> (search.design.address + j * search.design.stride)
        row = step.Q + j * step.stride
        for i in range(m):
            row[i] = design[i] * phases[i]
        for i in range(m if search.sweep.parts == 2 else 0):
            row[i] += design[m + i] * phases[m + i]
        set_zero(row + m, rank)
        row[m + j] = damping
    set_zero(step.Q + rank * step.stride + m, rank)
    solve_least_squares(step, m + rank, 0)
    add_scaled(search.b, 1, step.b, rank)


cdef inline double minimize_locally(PhaseSearch* search, double* phases) noexcept nogil:
    """Alternate between b and some phases, and return the loss.

    Nothing holds the phase that a complex b's entries share, so the residual damps its steps.
    """
    cdef double epsilon = search.sweep.model.epsilon, loss = search.expected_loss, damping, move
    cdef Py_ssize_t step_index
    set_zero(search.b, search.step.width)
    set_scaled(search.step.Q + search.step.width * search.step.stride, 1, search.magnitudes, search.m)
    for step_index in range(MAX_STEP_COUNT):
        damping = (search.sweep.parts - 1) * min(loss / search.energy, 0.1) + epsilon
        apply_step(search, phases, sqrt(search.design_energy * damping))
        loss = update_phases(search, phases, &move)
        if not move > max(search.loss_tolerance * loss, (16 * epsilon) ** 2 * search.energy):
            break
    return loss


cdef inline void compute_spectral_start(PhaseSearch* search) noexcept nogil:
    """Turn b towards the top eigenvector of (A U)^H diag(weights) A U.

    The weights are bounded and grow with y^2, so that the rows along x stand out.
    """
    cdef Py_ssize_t m = search.m, rank = search.step.width, step_index, part, i
    cdef double mean_weight = 0, square, largest
    for i in range(m):
        square = search.magnitudes[i] ** 2
        search.weights[i] = square / (square + search.energy / m + 1e-300)
        mean_weight += search.weights[i] / m
    for step_index in range(POWER_STEP_COUNT):
        predict_measurements(search)
        for part in range(search.sweep.parts):
            for i in range(m):
                search.predictions[part * m + i] *= search.weights[i] - mean_weight
        compute_dots(
            &search.step.products, wrap_row(search.b), wrap_row(search.predictions), search.design,
            search.sweep.parts * m, skip_prefetch(search.design),
        )
        largest = 1e-300
        for i in range(rank):
            largest = max(largest, fabs(search.b[i]))
        set_scaled(search.b, 1 / largest, search.b, rank)


cdef inline void search_phases(PhaseSearch* search) noexcept nogil:
    """Improve the best phases, then try fresh starts while the fit may be a local minimum."""
    cdef double outlying_loss_ratio = 9  # times the expected loss: three times the deviation
    cdef double stuck_loss_fraction = 0.02  # of the energy; a local minimum leaves more
    cdef const Sweep* sweep = search.sweep
    cdef Py_ssize_t rank = search.step.width, attempt
    cdef double best_loss = INFINITY, loss, move
    if search.best_phases[0] or search.best_phases[(sweep.parts - 1) * search.m]:
        best_loss = minimize_locally(search, search.best_phases)
    for attempt in range(sweep.start_count):
        if not (
            best_loss > outlying_loss_ratio * search.expected_loss
            or (attempt == 0 and best_loss > stuck_loss_fraction * search.energy)
        ):
            break
        set_scaled(search.b, 1, sweep.starts + attempt * rank, rank)
        if attempt == 0:
            compute_spectral_start(search)
        update_phases(search, search.trial_phases, &move)
        loss = minimize_locally(search, search.trial_phases)
        if loss < (1 - search.loss_tolerance) * best_loss:
            best_loss = loss
            search.best_phases, search.trial_phases = search.trial_phases, search.best_phases


cdef inline void restore_phases(
    PhaseSearch* search, Py_ssize_t y_start, Py_ssize_t m, double variance
) noexcept nogil:
    """Multiply the last row of P by the best phases that are found.

    The search goes on from the block's entries of the sweep's phases, unless they are 0.
    """
    cdef const Sweep* sweep = search.sweep
    cdef Py_ssize_t parts = sweep.parts, size = sweep.working_size, part, i
    cdef const double* first_row = <double*> search.design.address
    cdef double phase
    search.m = m
    search.energy = dot(search.magnitudes, search.magnitudes, m)
    search.design_energy = dot(first_row, first_row, m) + 1e-30
    search.expected_loss = variance * m / parts
    for part in range(parts):
        for i in range(m):
            search.best_phases[part * m + i] = read_number(sweep.phases, (y_start + i) * parts + part, size)
    if search.energy > 0:
        search_phases(search)
    for part in range(parts - 1, -1, -1):
        for i in range(m):
            phase = search.best_phases[part * m + i]
            write_number(sweep.phases, (y_start + i) * parts + part, phase, size)
            search.magnitudes[part * m + i] = search.magnitudes[i] * phase
