"""The posterior of one column's coefficients b, given weighted equations and a Gaussian prior.

The prior is `width` more equations in the least-squares problem. After the solve, their entries of
Q hold the posterior of the standardised coefficients z = T (b - mean): the residual gives its
mean, and the rows above give a factor of its covariance.
"""

from libc.math cimport fabs, log, sqrt
from libc.string cimport memset
from numpy cimport NPY_COMPLEX128, NPY_FLOAT64, ndarray

from ..arena cimport Arena, allocate_doubles
from ..arrays cimport convert_array, create_matrix, get_doubles
from ..loops cimport dot
from ..sweep.runtime cimport Products
from .least_squares cimport LeastSquares, allocate_least_squares, get_pivot, solve_least_squares
from .records cimport (
    COMPLEXITY,
    DOF,
    ENERGY,
    LOSS,
    ROOT_SUM,
    ROW_WEIGHT,
    STATISTIC_COUNT,
    STEP_WEIGHT,
    TAIL_COST,
    WEIGHT,
)

cdef enum:
    PIVOT_TOLERANCE = 64  # times the precision: a smaller relative pivot is rounding error


cdef struct Model:
    # The fields of `Likelihood` in _backends/interface.py.
    Py_ssize_t rank
    double noise
    double outlier_limit
    double energy_limit
    double step_variance_limit
    double outlier_sigmas
    double trimming_sigmas
    double block_variance_ratio
    Py_ssize_t max_refit_count

    const double* prior  # (width, width + 1) [T, T mean] in real form; NULL for least squares
    double epsilon  # the precision of the equations
    Py_ssize_t parts


cdef struct Posterior:
    LeastSquares system
    double* P  # laid out like Q: the equations, without their weights
    double* roots  # of each equation's weight
    double energy  # the weighted squared norm of y
    double loss  # the same of the residual
    double fitted_dof  # the trace of the hat matrix, in real equations
    double strength  # the factor on the prior's equations


cdef inline ndarray read_model(Model* model, likelihood, equations):
    """Fill in a likelihood and a prior. The caller keeps the array that is returned."""
    (
        model.rank, model.noise, model.outlier_limit, model.energy_limit, model.step_variance_limit,
        model.outlier_sigmas, model.trimming_sigmas, model.block_variance_ratio, model.max_refit_count,
    ) = likelihood
    model.prior = NULL
    if equations is None or not len(equations):
        return None
    cdef ndarray source = convert_array(equations, NPY_COMPLEX128 if model.parts == 2 else NPY_FLOAT64)
    model.prior = get_doubles(source)
    if model.parts == 1:
        return source
    cdef Py_ssize_t width = 2 * source.shape[0], i, j
    cdef ndarray result = create_matrix(width, width + 1, NPY_FLOAT64)
    cdef double* out = get_doubles(result)
    cdef const double* row
    for i in range(0, width, 2):
        row = model.prior + i // 2 * (width + 2)
        for j in range(width + 1):
            out[i * (width + 1) + j] = row[j]
            out[(i + 1) * (width + 1) + j] = row[j - 1] if j % 2 else -row[j + 1]
    model.prior = out
    return result


cdef inline Posterior allocate_posterior(
    Arena* arena, Products products, Py_ssize_t width, Py_ssize_t max_equation_count
) noexcept nogil:
    cdef Posterior fit
    memset(&fit, 0, sizeof(Posterior))
    fit.system = allocate_least_squares(arena, products, width, max_equation_count + width)
    fit.P = allocate_doubles(arena, (width + 1) * fit.system.stride)
    fit.roots = allocate_doubles(arena, fit.system.stride)
    return fit


cdef inline void solve_posterior(
    Posterior* fit, const Model* model, Py_ssize_t equation_count, double row_count
) noexcept nogil:
    """Fit the equations in P, weighted by `roots`, and put the posterior mean in b.

    The prior widens for a column whose y is far larger than usual, as a heavy-tailed prior would.
    """
    cdef Py_ssize_t width = fit.system.width, stride = fit.system.stride, i, j
    cdef Py_ssize_t prior_count = width if model.prior else 0
    cdef double* Q = fit.system.Q
    cdef double* y = Q + width * stride
    cdef double* prior_part = Q + equation_count
    cdef double factor, design_energy
    cdef double tolerance = 0 if model.prior else (PIVOT_TOLERANCE * model.epsilon) ** 2
    for j in range(width + 1):
        for i in range(equation_count):
            Q[j * stride + i] = fit.P[j * stride + i] * fit.roots[i]
    fit.energy = dot(y, y, equation_count)
    fit.strength = model.noise
    if fit.energy > model.energy_limit * row_count:
        design_energy = max(row_count, dot(Q, Q, equation_count))
        fit.strength *= sqrt(min(model.energy_limit * design_energy / fit.energy, 1.0))
    for i in range(prior_count):
        factor = fit.strength if i < model.rank else model.noise
        for j in range(width + 1):
            prior_part[j * stride + i] = factor * model.prior[i * (width + 1) + j]
    fit.fitted_dof = solve_least_squares(&fit.system, equation_count + prior_count, tolerance)
    for j in range(prior_count):
        factor = 0
        for i in range(j + 1):
            factor += prior_part[j * stride + i] ** 2
        fit.fitted_dof -= factor * fit.system.inverse_pivots[j]
    fit.loss = dot(y, y, equation_count)


cdef inline double compute_block_weight(
    const Model* model, double loss, double dof, double variance
) noexcept nogil:
    """Return 1, or less for a block whose loss is too large for noise of this variance."""
    cdef double limit = variance * (model.block_variance_ratio * dof + model.outlier_sigmas**2)
    return limit / loss if loss > limit else 1.0


cdef inline double sum_roots(const double* values, Py_ssize_t count) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(count):
        total += sqrt(fabs(values[i]))
    return total


cdef inline double compute_complexity(const Posterior* fit, const Model* model) noexcept nogil:
    """Return the log determinant of the posterior precision over the prior's."""
    cdef Py_ssize_t j
    cdef double total = 0, product = 1
    for j in range(model.rank if model.prior else 0):
        product *= get_pivot(&fit.system, j) / (fit.strength * model.prior[j * (fit.system.width + 2)]) ** 2
        if product > 1e100:  # otherwise one logarithm serves all the factors
            total += log(product)
            product = 1
    return total + log(product)


cdef inline void record_fit(
    Posterior* fit, const Model* model, Py_ssize_t equation_count, double* statistics, double* sums
) noexcept nogil:
    """Complete the statistics of the last solve, and add it to a task's sums.

    The caller has set ROW_WEIGHT, DOF, WEIGHT and the TAIL_COST of the rows.
    """
    cdef Py_ssize_t width = fit.system.width, stride = fit.system.stride, i, j, t
    cdef const double* b = fit.system.b
    cdef const double* residual = fit.system.Q + width * stride
    cdef double weight = statistics[WEIGHT], scaled
    statistics[LOSS] = fit.loss
    statistics[ENERGY] = fit.energy
    statistics[ROOT_SUM] = sum_roots(residual, equation_count)
    statistics[COMPLEXITY] = compute_complexity(fit, model)
    cdef double max_loss = model.step_variance_limit * (statistics[DOF] + 1)
    statistics[STEP_WEIGHT] = max_loss / fit.loss if weight * fit.loss > max_loss else weight
    if weight < 1:
        statistics[TAIL_COST] -= statistics[ROW_WEIGHT] * log(weight)
    for i in range(STATISTIC_COUNT):
        sums[i] += statistics[i] * (weight if i < WEIGHT else 1.0)

    cdef double* means = sums + STATISTIC_COUNT
    cdef double* products = means + width
    cdef double* covariance = products + width * width
    cdef double* curvature = covariance + width * width
    cdef double* z = fit.system.factors
    cdef const double* row
    for j in range(width):
        scaled = statistics[STEP_WEIGHT] * statistics[DOF] * b[j]
        for i in range(j + 1):
            curvature[j * width + i] += scaled * b[i]
    cdef double inverse_noise = 1 / model.noise
    for j in range(width if model.prior else 0):
        z[j] = -residual[equation_count + j] * inverse_noise
        means[j] += weight * z[j]
        row = fit.system.Q + j * stride + equation_count
        for i in range(j + 1):
            products[j * width + i] += weight * z[j] * z[i]
            scaled = weight * fit.system.inverse_pivots[j] * row[i]
            for t in range(i + 1):
                covariance[i * width + t] += scaled * row[t]
