"""The server's updates of the Gaussian prior on b, and of the axes of U that go with it."""

from libc.float cimport DBL_EPSILON, DBL_MIN, FLT_EPSILON
from libc.math cimport sqrt
from numpy cimport NPY_FLOAT64, PyArray_TYPE, import_array, ndarray

from ..arrays cimport (
    check_size,
    convert_array,
    create_matrix,
    create_vector,
    get_doubles,
    get_scalar_type,
    is_complex,
)
from ..loops cimport dot
from .hermitian cimport (
    apply_matrix,
    compute_floored_cholesky,
    conjugate,
    diagonalize,
    get_scalars,
    invert_lower,
    real,
    scalar,
    transform_hermitian,
)

import_array()


def update_prior(ndarray mean, ndarray factor, ndarray gram, ndarray score, double min_hat, bint has_mean):
    """Return the mean and the covariance after a MacKay step on the marginal likelihood.

    The moments are those of the standardised posterior means z. At the maximum, their mean is
    zero and their covariance is the hat matrix H. The step shifts z by H^-1 times its mean, and
    takes H^-1/2 cov(z) H^-1/2 as its new covariance.
    """
    cdef int dtype = get_scalar_type(is_complex(gram))
    cdef Py_ssize_t width = gram.shape[0]
    mean = convert_array(mean, dtype)
    factor = check_size(convert_array(factor, dtype), mean.shape[0] ** 2)
    gram = convert_array(gram, dtype)
    score = check_size(convert_array(score, dtype), (width + 1) * width)
    if is_complex(gram):
        return update_typed_prior(1j, mean, factor, gram, score, min_hat, has_mean)
    return update_typed_prior(1.0, mean, factor, gram, score, min_hat, has_mean)


cdef tuple update_typed_prior(
    scalar kind, ndarray mean, ndarray factor, ndarray gram, ndarray score, double min_hat, bint has_mean
):
    cdef Py_ssize_t r = mean.shape[0], width = gram.shape[0], i, j, k
    cdef ndarray new_mean = create_vector(r, PyArray_TYPE(gram))
    cdef ndarray new_covariance = create_matrix(r, r, PyArray_TYPE(gram))
    cdef ndarray workspace = create_matrix(7, r * r, PyArray_TYPE(gram))
    cdef const scalar* scores = get_scalars(kind, score)
    cdef scalar* hat = get_scalars(kind, workspace)
    cdef scalar* covariance = hat + r * r
    cdef scalar* center = hat + 2 * r * r
    cdef scalar* vectors = hat + 3 * r * r
    cdef scalar* inverse_root = hat + 4 * r * r
    cdef scalar* product = hat + 5 * r * r
    cdef scalar* spare = hat + 6 * r * r
    cdef double scale
    for i in range(r):
        center[i] = scores[width * width + i] if has_mean else 0
        for j in range(i + 1):
            hat[i * r + j] = scores[i * width + j]
            hat[j * r + i] = conjugate(hat[i * r + j])
            covariance[i * r + j] = get_scalars(kind, gram)[i * width + j] - center[i] * conjugate(center[j])
            covariance[j * r + i] = conjugate(covariance[i * r + j])
    diagonalize(hat, vectors, 0, r)
    for k in range(r):
        scale = 1 / sqrt(max(real(hat[k * r + k]), min_hat))
        for i in range(r):
            for j in range(r):
                inverse_root[i * r + j] += conjugate(vectors[k * r + i]) * vectors[k * r + j] * scale
    for i in range(r):
        for k in range(r):
            for j in range(r):
                product[i * r + j] += get_scalars(kind, factor)[i * r + k] * inverse_root[k * r + j]
    transform_hermitian(product, covariance, get_scalars(kind, new_covariance), spare, r, r)
    apply_matrix(inverse_root, center, spare, r)
    apply_matrix(product, spare, get_scalars(kind, new_mean), r)
    for i in range(r):
        get_scalars(kind, new_mean)[i] += get_scalars(kind, mean)[i]
    return new_mean, new_covariance


def align_with_axes(
    ndarray gram, ndarray mean, ndarray covariance, Py_ssize_t fixed_column_count, double min_variance
):
    """Return the rotation that makes a basis orthonormal along the axes of X, and the prior there.

    `gram` is the basis's Gram matrix. The axes come strongest first, after the fixed columns. The
    prior is its mean and an upper triangular factor, with `min_variance` added in every direction.
    """
    cdef int dtype = get_scalar_type(is_complex(gram))
    mean = convert_array(mean, dtype)
    gram = check_size(convert_array(gram, dtype), mean.shape[0] ** 2)
    covariance = check_size(convert_array(covariance, dtype), mean.shape[0] ** 2)
    if is_complex(gram):
        return align_typed(1j, gram, mean, covariance, fixed_column_count, min_variance)
    return align_typed(1.0, gram, mean, covariance, fixed_column_count, min_variance)


cdef tuple align_typed(
    scalar kind, ndarray gram, ndarray mean, ndarray covariance, Py_ssize_t fixed_column_count,
    double min_variance,
):
    cdef Py_ssize_t r = mean.shape[0], i, j, k
    cdef ndarray rotation = create_matrix(r, r, PyArray_TYPE(gram))
    cdef ndarray new_mean = create_vector(r, PyArray_TYPE(gram))
    cdef ndarray new_factor = create_matrix(r, r, PyArray_TYPE(gram))
    cdef ndarray workspace = create_matrix(7, r * r, PyArray_TYPE(gram))
    cdef scalar* lower = get_scalars(kind, workspace)
    cdef scalar* upper = lower + r * r
    cdef scalar* moved = lower + 2 * r * r
    cdef scalar* second = lower + 3 * r * r
    cdef scalar* axes = lower + 4 * r * r
    cdef scalar* center = lower + 5 * r * r
    cdef scalar* spare = lower + 6 * r * r
    for i in range(r * r):
        lower[i] = get_scalars(kind, gram)[i]
    # Triangular, so that a weak direction never disturbs a stronger one.
    compute_floored_cholesky(lower, r, DBL_EPSILON)
    for i in range(r):
        for j in range(i + 1):
            upper[j * r + i] = conjugate(lower[i * r + j])
    transform_hermitian(upper, get_scalars(kind, covariance), moved, spare, r, r)
    apply_matrix(upper, get_scalars(kind, mean), center, r)
    for i in range(r):
        for j in range(r):
            second[i * r + j] = moved[i * r + j] + center[i] * conjugate(center[j])
    diagonalize(second, axes, fixed_column_count, r)
    apply_matrix(axes, center, get_scalars(kind, new_mean), r)
    invert_lower(lower, r)
    for i in range(r):
        for j in range(r):
            for k in range(i, r):
                get_scalars(kind, rotation)[i * r + j] += conjugate(lower[k * r + i] * axes[j * r + k])

    # Cholesky's factor of the covariance in reverse order is upper triangular in the usual one.
    transform_hermitian(axes, moved, upper, spare, r, r)
    for i in range(r * r):
        lower[i] = upper[r * r - 1 - i]
    for i in range(r):
        lower[i * r + i] = max(real(lower[i * r + i]), 0.0) * (1 + FLT_EPSILON * FLT_EPSILON * r) + min_variance
    compute_floored_cholesky(lower, r, max(min_variance, DBL_MIN))
    for i in range(r):
        for j in range(i + 1):
            get_scalars(kind, new_factor)[r * r - 1 - i * r - j] = lower[i * r + j]
    return rotation, new_mean, new_factor


def compute_energies(ndarray mean, ndarray factor):
    """Return the prior's second moment of each entry of b, the roots of those, and their sum."""
    cdef int dtype = get_scalar_type(is_complex(mean) or is_complex(factor))
    cdef Py_ssize_t r = mean.shape[0], i
    mean = convert_array(mean, dtype)
    factor = check_size(convert_array(factor, dtype), r * r)
    cdef Py_ssize_t parts = 1 + is_complex(mean)
    cdef ndarray energies = create_vector(r, NPY_FLOAT64)
    cdef ndarray deviations = create_vector(r, NPY_FLOAT64)
    cdef const double* row
    cdef const double* entry
    cdef double energy, total = 0
    for i in range(r):
        row = get_doubles(factor) + i * r * parts
        entry = get_doubles(mean) + i * parts
        energy = dot(row, row, r * parts) + dot(entry, entry, parts)
        get_doubles(energies)[i] = energy
        get_doubles(deviations)[i] = sqrt(energy)
        total += energy
    return energies, deviations, total


def build_prior_equations(ndarray mean, ndarray factor, Py_ssize_t width, double probe_weight):
    """Return [T, T mean], where T is the inverse of the upper triangular factor, then the probes'."""
    cdef int dtype = get_scalar_type(is_complex(factor))
    mean = convert_array(mean, dtype)
    factor = check_size(convert_array(factor, dtype), mean.shape[0] ** 2)
    if is_complex(factor):
        return build_typed_equations(1j, mean, factor, width, probe_weight)
    return build_typed_equations(1.0, mean, factor, width, probe_weight)


cdef ndarray build_typed_equations(
    scalar kind, ndarray mean, ndarray factor_array, Py_ssize_t width, double probe_weight
):
    cdef Py_ssize_t r = mean.shape[0], side = width + 1, i, j, k
    cdef ndarray result = create_matrix(width, side, PyArray_TYPE(mean))
    cdef const scalar* factor = get_scalars(kind, factor_array)
    cdef scalar* out = get_scalars(kind, result)
    for i in range(r - 1, -1, -1):
        out[i * side + i] = 1
        out[i * side + width] = get_scalars(kind, mean)[i]
        for k in range(i + 1, r):
            for j in range(k, side):
                out[i * side + j] -= factor[i * r + k] * out[k * side + j]
        for j in range(i, side):
            out[i * side + j] /= factor[i * r + i]
    for i in range(r, width):
        out[i * side + i] = probe_weight
    return result
