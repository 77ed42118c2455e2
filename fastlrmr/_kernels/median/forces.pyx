"""Passes over the points: the slope and curvature of the weighted sum of distances.

When the points nearly lie on a line, their pulls along it cancel down to the square of its
thickness. Sums along axis 0 avoid that cancellation, so a caller can turn the line onto it.
"""

from libc.math cimport INFINITY, copysign, fabs

from ..loops cimport add_scaled, dot, normalise, run_chunks, set_scaled, set_zero


cdef struct Pass:
    Cloud* cloud
    Probe* probe
    const double* vector


ctypedef void (*RowsTask)(
    Pass* job, Py_ssize_t chunk, double* total, double* unit, Py_ssize_t dim
) noexcept nogil


cdef double direction_to(Cloud* cloud, Probe* probe, Py_ssize_t row, double* unit) noexcept nogil:
    """Write the unit vector from the probe to a point, and return their distance."""
    return aim(probe, cloud.points + row * cloud.dim, unit, cloud.dim)


cdef inline double aim(
    Probe* probe, const double* point, double* unit, Py_ssize_t dim
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(dim):
        unit[j] = (point[j] - probe.origin[j]) - probe.offset[j]
    return normalise(unit, dim)


cdef void measure(Cloud* cloud, Probe* probe) noexcept nogil:
    """Fill in the probe's force, distances and tally, for its position."""
    cdef Pass job = Pass(cloud, probe, NULL)
    cdef Py_ssize_t chunk
    run_chunks(measure_chunk, &job, cloud.chunks, cloud.parallel)
    sum_chunks(cloud, probe.force)
    probe.tally = cloud.tallies[0]
    for chunk in range(1, cloud.chunks):
        merge(&probe.tally, &cloud.tallies[chunk])
    probe.force[0] = probe.tally.axial_weight - probe.tally.axial_loss


cdef void measure_chunk(void* job, Py_ssize_t chunk) noexcept nogil:
    run_rows(measure_rows, <Pass*> job, chunk)


cdef inline void measure_rows(
    Pass* job, Py_ssize_t chunk, double* force, double* unit, Py_ssize_t dim
) noexcept nogil:
    cdef Cloud* cloud = job.cloud
    cdef Tally tally = Tally(0, 0, 0, 0, 0, 0, INFINITY, 0, 0, 0)
    cdef double distance, weight
    cdef Py_ssize_t row
    for row in range(first_row(cloud, chunk), first_row(cloud, chunk + 1)):
        distance, weight = aim(job.probe, cloud.points + row * dim, unit, dim), cloud.weights[row]
        job.probe.distances[row] = distance
        if distance == 0:
            tally.held += weight
        else:
            add_scaled(force, weight, unit, dim)
            add_point(&tally, row, weight, distance, unit, dim)
    cloud.tallies[chunk] = tally


cdef inline void add_point(
    Tally* tally, Py_ssize_t row, double weight, double distance, const double* unit, Py_ssize_t dim
) noexcept nogil:
    cdef double off_axis = dot(unit + 1, unit + 1, dim - 1)
    cdef double loss = weight * off_axis / (1 + fabs(unit[0]))
    tally.stiffness += weight / distance
    tally.axial_stiffness += weight / distance * off_axis
    tally.axial_weight += copysign(weight, unit[0])
    tally.axial_loss += copysign(loss, unit[0])
    tally.misalignment += loss
    if distance < tally.clearance:
        tally.clearance, tally.nearest = distance, row
    if distance > tally.reach:
        tally.reach, tally.farthest = distance, row


cdef void merge(Tally* tally, const Tally* other) noexcept nogil:
    tally.held += other.held
    tally.stiffness += other.stiffness
    tally.axial_stiffness += other.axial_stiffness
    tally.axial_weight += other.axial_weight
    tally.axial_loss += other.axial_loss
    tally.misalignment += other.misalignment
    if other.clearance < tally.clearance:
        tally.clearance, tally.nearest = other.clearance, other.nearest
    if other.reach > tally.reach:
        tally.reach, tally.farthest = other.reach, other.farthest


cdef void apply_hessian(Cloud* cloud, Probe* probe, const double* v, double* out) noexcept nogil:
    """Write H v / stiffness, where H is the sum of (w / d) (I - u u^T)."""
    cdef Pass job = Pass(cloud, probe, v)
    run_chunks(hessian_chunk, &job, cloud.chunks, cloud.parallel)
    sum_chunks(cloud, out)
    out[0] += v[0] * (probe.tally.axial_stiffness / probe.tally.stiffness)
    add_scaled(out + 1, 1, v + 1, cloud.dim - 1)


cdef void hessian_chunk(void* job, Py_ssize_t chunk) noexcept nogil:
    run_rows(hessian_rows, <Pass*> job, chunk)


cdef inline void hessian_rows(
    Pass* job, Py_ssize_t chunk, double* out, double* unit, Py_ssize_t dim
) noexcept nogil:
    cdef Cloud* cloud = job.cloud
    cdef const double* v = job.vector
    cdef double distance, share, off_axis
    cdef Py_ssize_t row
    for row in range(first_row(cloud, chunk), first_row(cloud, chunk + 1)):
        distance = aim(job.probe, cloud.points + row * dim, unit, dim)
        if distance > 0:
            share = cloud.weights[row] / distance / job.probe.tally.stiffness
            off_axis = dot(unit + 1, v + 1, dim - 1)
            out[0] -= share * unit[0] * off_axis
            add_scaled(out + 1, -share * (unit[0] * v[0] + off_axis), unit + 1, dim - 1)


cdef double mean_descent(Cloud* cloud, Probe* start, Probe* end, const double* way) noexcept nogil:
    """Return the objective's fall per unit length, between two probes along the unit `way`.

    Subtracting the two objectives would leave nothing when one point is very far away.
    """
    cdef double* unit = cloud.scratch
    cdef double before, after, along, descent = 0
    cdef Py_ssize_t row
    for row in range(cloud.count):
        before = direction_to(cloud, start, row, unit)
        along = before * dot(unit, way, cloud.dim)
        after = direction_to(cloud, end, row, unit)
        along += after * dot(unit, way, cloud.dim)
        if before + after > 0:
            descent += cloud.weights[row] * (along / (before + after))
    return descent


cdef inline void run_rows(RowsTask task, Pass* job, Py_ssize_t chunk) noexcept nogil:
    """Sum a chunk's vectors into its scratch row. A constant dimension keeps them in registers."""
    cdef Py_ssize_t dim = job.cloud.dim
    cdef double* out = job.cloud.scratch + chunk * job.cloud.stride
    cdef double[3] total, unit
    if dim == 2 or dim == 3:
        set_zero(total, 3)
        if dim == 2:
            task(job, chunk, total, unit, 2)
        else:
            task(job, chunk, total, unit, 3)
        set_scaled(out, 1, total, dim)
    else:
        set_zero(out, dim)
        task(job, chunk, out, out + dim, dim)


cdef inline Py_ssize_t first_row(Cloud* cloud, Py_ssize_t chunk) noexcept nogil:
    return cloud.count * chunk // cloud.chunks


cdef void sum_chunks(Cloud* cloud, double* out) noexcept nogil:
    cdef Py_ssize_t chunk
    set_scaled(out, 1, cloud.scratch, cloud.dim)
    for chunk in range(1, cloud.chunks):
        add_scaled(out, 1, cloud.scratch + chunk * cloud.stride, cloud.dim)
