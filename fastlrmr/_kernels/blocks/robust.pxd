"""Heavy-tailed noise: a row whose squared residual t exceeds a limit has weight (limit / t)^2.

A block with such a row is refitted as an MM-estimator is: first with a low limit, which unmasks
outliers that hide each other, and then once with the efficient limit.
"""

from libc.math cimport INFINITY, log, sqrt
from libc.string cimport memset

from ..arena cimport Arena, allocate_doubles
from ..loops cimport add_scaled
from ..selection cimport select
from .posterior cimport Model, Posterior, solve_posterior


cdef struct RobustFit:
    Posterior* posterior
    const Model* model
    double* squares  # of each row's residual
    double* scratch
    Py_ssize_t m
    Py_ssize_t worst_row  # the one that adds most to the loss
    double worst_limit  # its limit in a fit without it
    double row_weight  # the sum of the rows' weights
    double tail_cost


cdef inline RobustFit allocate_robust_fit(
    Arena* arena, Posterior* posterior, const Model* model, Py_ssize_t max_rows
) noexcept nogil:
    cdef RobustFit fit
    memset(&fit, 0, sizeof(RobustFit))
    fit.posterior = posterior
    fit.model = model
    fit.squares = allocate_doubles(arena, max_rows)
    fit.scratch = allocate_doubles(arena, max_rows)
    return fit


cdef inline double store_squares(RobustFit* fit, const double* matrix) noexcept nogil:
    """Store the squared size of each measurement in the last row of P or Q. Return the largest."""
    cdef const double* row = matrix + fit.posterior.system.width * fit.posterior.system.stride
    cdef double peak = 0
    cdef Py_ssize_t i
    for i in range(fit.m):
        fit.squares[i] = row[i] ** 2 + (row[fit.m + i] ** 2 if fit.model.parts == 2 else 0)
        peak = max(peak, fit.squares[i])
    return peak


cdef inline void studentize_squares(RobustFit* fit, double dof) noexcept nogil:
    """Divide each squared residual by 1 - leverage, so that an outlier cannot attract the fit.

    Also find the worst row, since in a short block one outlier raises the median too.
    """
    cdef Posterior* posterior = fit.posterior
    cdef double* leverages = fit.scratch
    cdef double worst_loss = 0, loss = 0, weight, min_freedom = sqrt(fit.model.epsilon)
    cdef Py_ssize_t i, j
    for i in range(fit.m):
        leverages[i] = 0
    for j in range(posterior.system.width):
        weight = posterior.system.inverse_pivots[j]
        for i in range(fit.m):
            leverages[i] += weight * posterior.system.Q[j * posterior.system.stride + i] ** 2
    store_squares(fit, posterior.system.Q)
    fit.worst_row = 0
    for i in range(fit.m):
        loss += fit.squares[i]
        fit.squares[i] /= max(1 - leverages[i], min_freedom)
        if fit.squares[i] > worst_loss:
            fit.worst_row = i
            worst_loss = fit.squares[i]
        fit.squares[i] = fit.squares[i] / posterior.roots[i] / posterior.roots[i]
    fit.worst_limit = INFINITY
    if dof >= 1.5:  # or the other rows would fit exactly
        fit.worst_limit = fit.model.outlier_sigmas**2 * (loss - worst_loss) / (dof - 1)


cdef inline bint update_weights(
    RobustFit* fit, double dof, double min_limit, double sigmas
) noexcept nogil:
    """Weigh the rows by their squares. Return whether a weight changed twofold."""
    cdef double median_gaussian_square = 0.455
    cdef double max_square = fit.model.epsilon**-5  # so that no weight underflows
    cdef double* roots = fit.posterior.roots
    cdef double limit, root
    cdef Py_ssize_t m = fit.m, i
    cdef bint has_changed = False
    for i in range(m):
        fit.squares[i] = min(fit.squares[i], max_square)
        fit.scratch[i] = fit.squares[i]
    # The median of those residuals that the fit cannot make zero, as in least median of squares.
    cdef double median = select(fit.scratch, m, min(<Py_ssize_t> (m - dof / 2), m - 1))
    cdef double usual_limit = sigmas**2 * median / median_gaussian_square
    for i in range(m):
        limit = max(min_limit, min(usual_limit, fit.worst_limit) if i == fit.worst_row else usual_limit)
        root = limit / fit.squares[i] if fit.squares[i] > limit else 1.0
        has_changed |= not 0.5 < (root / roots[i]) ** 2 < 2
        roots[i] = root
        roots[(fit.model.parts - 1) * m + i] = root
    return has_changed


cdef inline void fit_robustly(RobustFit* fit, Py_ssize_t m, double row_count) noexcept nogil:
    """Fit the m measurements in P, of which `row_count` are not padding."""
    cdef Posterior* posterior = fit.posterior
    cdef const Model* model = fit.model
    cdef Py_ssize_t equation_count = m * model.parts, i
    cdef double peak = 0, weight
    fit.m = m
    fit.row_weight = row_count
    fit.tail_cost = 0
    for i in range(equation_count):
        posterior.roots[i] = 1
    solve_posterior(posterior, model, equation_count, row_count)
    if model.outlier_limit < posterior.loss < INFINITY:
        peak = store_squares(fit, posterior.system.Q)
    if not peak > model.outlier_limit:
        return

    cdef double dof = max(row_count - posterior.fitted_dof / model.parts, 0.0)
    fit.worst_row = -1
    if peak > model.energy_limit:  # an outlier that shows in y itself spoils the first fit
        store_squares(fit, posterior.P)
        update_weights(fit, row_count, model.energy_limit, model.trimming_sigmas)
        solve_posterior(posterior, model, equation_count, row_count)
    for i in range(model.max_refit_count):
        studentize_squares(fit, dof)
        if not update_weights(fit, dof, model.outlier_limit, model.trimming_sigmas):
            break
        solve_posterior(posterior, model, equation_count, row_count)
    update_weights(fit, dof, model.outlier_limit, model.outlier_sigmas)
    solve_posterior(posterior, model, equation_count, row_count)
    for i in range(m):
        if posterior.roots[i] < 1:
            weight = posterior.roots[i] ** 2
            fit.row_weight -= 1 - weight
            fit.tail_cost += model.outlier_sigmas**2 * (1 - weight) - 2 * log(posterior.roots[i])


cdef inline double fit_without_prior(RobustFit* fit, Py_ssize_t m, double row_count) noexcept nogil:
    """Solve plain least squares on the rows of a robust fit, and return the sum of their weights.

    Without their ridge the probes would absorb outliers, so their part counts as residual.
    """
    cdef Posterior* posterior = fit.posterior
    cdef Model plain_model = fit.model[0]
    cdef Py_ssize_t width = posterior.system.width, equation_count = m * fit.model.parts, j
    cdef double* Q = posterior.system.Q
    plain_model.prior = NULL
    fit.m = m
    for j in range(equation_count):
        posterior.roots[j] = 1
    solve_posterior(posterior, &plain_model, equation_count, row_count)
    for j in range(fit.model.rank, width):
        add_scaled(
            Q + width * posterior.system.stride, posterior.system.R[width * (width + 1) + j],
            Q + j * posterior.system.stride, equation_count,
        )
    if not store_squares(fit, Q) > fit.model.outlier_limit:
        return row_count
    fit_robustly(fit, m, row_count)
    solve_posterior(posterior, &plain_model, equation_count, row_count)
    return fit.row_weight
