"""Weiszfeld's iteration for the geometric median, accelerated by Newton steps.

Weiszfeld's step is force / stiffness. It always descends, but crawls near a point (a vertex) or
along a line of points. So it preconditions conjugate gradients for Newton's step, and takes over
where that step cannot be trusted.
"""

from libc.float cimport DBL_EPSILON
from libc.math cimport copysign, fabs, sqrt
from libc.stdlib cimport free, malloc
from numpy cimport NPY_FLOAT64, import_array, ndarray

from ..arrays cimport check_size, convert_doubles, create_vector, get_doubles
from ..loops cimport add_scaled, count_chunks, dot, normalise, set_scaled, set_zero
from .forces cimport Cloud, Probe, Tally, apply_hessian, direction_to, mean_descent, measure

import_array()

cdef int MAX_STEPS = 200
cdef int MAX_CONJUGATE_STEPS = 20
cdef Py_ssize_t CHUNK_ENTRIES = 8192
cdef double ROUNDING = 4 * DBL_EPSILON
# Over this part of the way to the nearest point, curvature varies too little for Newton to climb.
cdef double SAFE_STEP = 0.25
# Newton's method squares the error, so a step this short, relatively, leaves only rounding.
cdef double LAST_STEP = 1e-8
# Under this relative curvature, rounding moves the median by more than about 1e-12.
cdef double FLAT = 1e-3


cdef struct Search:
    Cloud cloud
    Probe here, trial
    double* way  # the unit direction of the next step
    double* residual  # this and the next two serve conjugate gradients
    double* conjugate
    double* product


def minimise(ndarray points, ndarray weights, ndarray start, bint parallel):
    """Find the median of points that are under 1e290 in size, with weights in (0, 1].

    Return the median, the convex shares that give it from the points, its distances to them, and
    whether the points nearly line up. If they do, it is accurate only for a line along axis 0.
    """
    cdef Py_ssize_t count = points.shape[0], dim = points.shape[1]
    points = convert_doubles(points)
    weights = check_size(convert_doubles(weights), count)
    start = check_size(convert_doubles(start), dim)
    cdef ndarray results = create_vector(dim + 2 * count, NPY_FLOAT64)
    cdef double* out = get_doubles(results)
    cdef const double* position = get_doubles(start)
    cdef Search search
    cdef bint flat
    describe(&search.cloud, get_doubles(points), get_doubles(weights), count, dim, parallel)
    cdef void* memory = allocate(&search)
    with nogil:
        place(&search.cloud, &search.here, position)
        descend(&search)
        flat = is_flat(&search)
        write_results(&search.cloud, &search.here, out, out + dim, out + dim + count)
        free(memory)
    return results[:dim], results[dim : dim + count], results[dim + count :], flat


cdef void descend(Search* search) noexcept nogil:
    cdef Cloud* cloud = &search.cloud
    cdef Probe* here = &search.here
    cdef double length, clearance, least_force = cloud.total_weight
    for _ in range(MAX_STEPS):
        if is_optimal(cloud, here):
            return
        least_force = min(least_force, net_force(cloud, here))
        length, clearance = plan_step(search), here.tally.clearance
        try_step(search, length)
        # The force can set a record only so many times, so accepting records cannot cycle.
        if length <= SAFE_STEP * clearance or net_force(cloud, &search.trial) < least_force / 4:
            accept(search)
        elif not jump_to_vertex(search):
            search_line(search, length)
            take_weiszfeld_step(search)
        if length <= LAST_STEP * clearance:
            return


cdef double net_force(Cloud* cloud, Probe* probe) noexcept nogil:
    """The steepest rate of descent: the force, less the weight that holds the probe in place."""
    cdef Tally* tally = &probe.tally
    cdef double across = dot(probe.force + 1, probe.force + 1, cloud.dim - 1)
    cdef double axial = fabs(probe.force[0]), sign = copysign(1, probe.force[0])
    cdef double force = sqrt(axial * axial + across)
    if tally.held == 0:
        return force
    cdef double axial_excess = (sign * tally.axial_weight - tally.held) - sign * tally.axial_loss
    return (axial_excess * (axial + tally.held) + across) / (force + tally.held)


cdef bint is_optimal(Cloud* cloud, Probe* probe) noexcept nogil:
    """Whether no direction descends, up to the rounding of the points themselves."""
    cdef double axial_noise = ROUNDING * sqrt(cloud.total_weight * probe.tally.misalignment)
    if probe.tally.held > 0:
        return net_force(cloud, probe) <= axial_noise
    return (
        fabs(probe.force[0]) <= axial_noise
        and net_force(cloud, probe) <= ROUNDING * cloud.total_weight
    )


cdef bint is_flat(Search* search) noexcept nogil:
    """Whether the points so nearly line up through the median that rounding decided its place."""
    cdef Cloud* cloud = &search.cloud
    cdef Probe* here = &search.here
    if cloud.dim == 1 or cloud.count <= 2 or net_force(cloud, here) < -FLAT * here.tally.held:
        return False
    direction_to(cloud, here, here.tally.farthest, search.way)
    return curvature_along(search, search.way) < FLAT


cdef double plan_step(Search* search) noexcept nogil:
    """Set the way of Newton's step and return its length, kept within the points' reach."""
    cdef Cloud* cloud = &search.cloud
    cdef Probe* here = &search.here
    cdef double length
    if here.tally.held > 0:  # A vertex has no Hessian, but each ray from it is smooth.
        set_scaled(search.way, 1, here.force, cloud.dim)
        normalise(search.way, cloud.dim)
        length = net_force(cloud, here) / curvature_along(search, search.way)
    else:
        solve_newton(search)
        length = normalise(search.way, cloud.dim)
    return min(length / here.tally.stiffness, here.tally.reach)


cdef void solve_newton(Search* search) noexcept nogil:
    """Solve (H / stiffness) way = force by conjugate gradients, as finely as the step deserves."""
    cdef Py_ssize_t dim = search.cloud.dim
    cdef Tally* tally = &search.here.tally
    cdef double axial_gain = 1 / max(tally.axial_stiffness / tally.stiffness, 1e-40)
    cdef double* residual = search.residual
    cdef double* conjugate = search.conjugate
    set_scaled(residual, 1, search.here.force, dim)
    set_zero(conjugate, dim)
    set_zero(search.way, dim)
    cdef double size = squared_size(residual, axial_gain, dim), previous = size, length
    cdef double relative = size / search.cloud.total_weight**2
    cdef double enough = size * max(min(relative, 1e-2), (ROUNDING / 8) ** 2 / relative)
    for _ in range(MAX_CONJUGATE_STEPS):
        set_scaled(conjugate, size / previous, conjugate, dim)
        conjugate[0] += axial_gain * residual[0]
        add_scaled(conjugate + 1, 1, residual + 1, dim - 1)
        length = size / curvature_along(search, conjugate)
        add_scaled(search.way, length, conjugate, dim)
        add_scaled(residual, -length, search.product, dim)
        previous, size = size, squared_size(residual, axial_gain, dim)
        # The eigenvalues lie in (0, 2), so such a length means a direction with no curvature.
        if size <= enough or length > 1 / ROUNDING:
            return


cdef inline double squared_size(const double* x, double axial_gain, Py_ssize_t dim) noexcept nogil:
    return axial_gain * x[0] * x[0] + dot(x + 1, x + 1, dim - 1)


cdef double curvature_along(Search* search, const double* v) noexcept nogil:
    """Return v^T H v / stiffness, kept positive, and leave H v / stiffness in `product`."""
    cdef Py_ssize_t dim = search.cloud.dim
    apply_hessian(&search.cloud, &search.here, v, search.product)
    return max(dot(v, search.product, dim), 1e-60 * dot(v, v, dim))


cdef bint jump_to_vertex(Search* search) noexcept nogil:
    """Move to the nearest point if it is the median or lies lower: steps would never land on it."""
    cdef Cloud* cloud = &search.cloud
    cdef Py_ssize_t row = search.here.tally.nearest
    place(cloud, &search.trial, cloud.points + row * cloud.dim)
    if not is_optimal(cloud, &search.trial):
        direction_to(cloud, &search.here, row, search.residual)
        if (
            mean_descent(cloud, &search.here, &search.trial, search.residual)
            <= ROUNDING * cloud.total_weight
        ):
            return False
    accept(search)
    return True


cdef void search_line(Search* search, double too_long) noexcept nogil:
    """Go most of the way down the line, bisecting the logarithm since any scale is possible."""
    cdef Cloud* cloud = &search.cloud
    cdef Probe* here = &search.here
    cdef double descent = dot(here.force, search.way, cloud.dim) - here.tally.held
    cdef double safe = max(descent / here.tally.stiffness, DBL_EPSILON * here.tally.clearance)
    cdef double length = too_long
    while too_long > 1.1 * safe:
        try_step(search, length)
        if dot(search.trial.force, search.way, cloud.dim) >= search.trial.tally.held:
            safe = length
        else:
            too_long = length
        length = sqrt(safe) * sqrt(too_long)
    try_step(search, min(safe, too_long))
    accept(search)


cdef void take_weiszfeld_step(Search* search) noexcept nogil:
    """Take the classical step, shortened at a vertex as Vardi and Zhang do."""
    cdef double force = net_force(&search.cloud, &search.here)
    if force > 0:
        set_scaled(search.way, 1, search.here.force, search.cloud.dim)
        normalise(search.way, search.cloud.dim)
        try_step(search, force / search.here.tally.stiffness)
        accept(search)


cdef void place(Cloud* cloud, Probe* probe, const double* position) noexcept nogil:
    probe.origin = position
    set_zero(probe.offset, cloud.dim)
    measure(cloud, probe)


cdef void try_step(Search* search, double length) noexcept nogil:
    search.trial.origin = search.here.origin
    set_scaled(search.trial.offset, 1, search.here.offset, search.cloud.dim)
    add_scaled(search.trial.offset, length, search.way, search.cloud.dim)
    measure(&search.cloud, &search.trial)


cdef void accept(Search* search) noexcept nogil:
    """Move to the trial, and take its nearest point as origin if the old one is left far behind."""
    search.here, search.trial = search.trial, search.here
    cdef Cloud* cloud = &search.cloud
    cdef Probe* here = &search.here
    cdef const double* nearest = cloud.points + here.tally.nearest * cloud.dim
    cdef Py_ssize_t j
    set_scaled(search.residual, 1, here.offset, cloud.dim)
    if normalise(search.residual, cloud.dim) > 4 * here.tally.clearance:
        for j in range(cloud.dim):
            here.offset[j] += here.origin[j] - nearest[j]
        here.origin = nearest
        measure(cloud, here)


cdef void write_results(
    Cloud* cloud, Probe* probe, double* median, double* shares, double* distances
) noexcept nogil:
    cdef Py_ssize_t row
    set_scaled(distances, 1, probe.distances, cloud.count)
    set_scaled(median, 1, probe.origin, cloud.dim)
    add_scaled(median, 1, probe.offset, cloud.dim)
    for row in range(cloud.count):
        if probe.tally.held == 0:
            shares[row] = cloud.weights[row] / distances[row] / probe.tally.stiffness
        else:
            shares[row] = cloud.weights[row] / probe.tally.held if distances[row] == 0 else 0


cdef void describe(
    Cloud* cloud,
    const double* points,
    const double* weights,
    Py_ssize_t count,
    Py_ssize_t dim,
    bint parallel,
) noexcept nogil:
    cdef Py_ssize_t row
    cloud.points, cloud.weights, cloud.parallel = points, weights, parallel
    cloud.count, cloud.dim = count, dim
    cloud.chunks = count_chunks(min(count // 8, count * dim // CHUNK_ENTRIES))
    cloud.stride = 2 * dim + 16  # The gap keeps threads off each other's cache lines.
    cloud.total_weight = 0
    for row in range(count):
        cloud.total_weight += weights[row]


cdef void* allocate(Search* search) except NULL:
    """Point the search's arrays into one block, which the caller frees."""
    cdef Cloud* cloud = &search.cloud
    cdef Py_ssize_t doubles = cloud.chunks * cloud.stride + 8 * cloud.dim + 2 * cloud.count
    cloud.tallies = <Tally*> malloc(cloud.chunks * sizeof(Tally) + doubles * sizeof(double))
    if cloud.tallies == NULL:
        raise MemoryError
    cdef double* rest = <double*> (cloud.tallies + cloud.chunks)
    cloud.scratch = carve(&rest, cloud.chunks * cloud.stride)
    search.way, search.residual = carve(&rest, cloud.dim), carve(&rest, cloud.dim)
    search.conjugate, search.product = carve(&rest, cloud.dim), carve(&rest, cloud.dim)
    carve_probe(&rest, cloud, &search.here)
    carve_probe(&rest, cloud, &search.trial)
    return cloud.tallies


cdef void carve_probe(double** rest, Cloud* cloud, Probe* probe) noexcept nogil:
    probe.offset, probe.force = carve(rest, cloud.dim), carve(rest, cloud.dim)
    probe.distances = carve(rest, cloud.count)


cdef inline double* carve(double** rest, Py_ssize_t size) noexcept nogil:
    rest[0] += size
    return rest[0] - size
