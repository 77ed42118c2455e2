"""The kernels of completion, against plain NumPy."""

import numpy as np
import pytest

from fastlrmr._data.entries import load_entries
from fastlrmr._kernels.entries import moments
from fastlrmr._kernels.entries.posterior import compute_posteriors, find_singular_lines
from fastlrmr._kernels.entries.residuals import (
    LineModel,
    compute_line_losses,
    compute_weighted_equations,
)
from fastlrmr._kernels.entries.sweep import compute_normal_equations, project_products

RANKS = [1, 2, 7]
LINES = 300  # more than two tasks


def pack_table(vectors, matrices):
    i, j = np.tril_indices(vectors.shape[1])
    return np.ascontiguousarray(np.hstack([vectors, matrices[:, i, j]]))


def compute_outer_products(vectors):
    return vectors[:, :, None] * vectors[:, None]


def draw_moments(rng, count, rank):
    roots = rng.normal(size=(count, rank, rank))
    return rng.normal(size=(count, rank)), roots @ roots.swapaxes(1, 2)


@pytest.mark.parametrize("rank", RANKS)
def test_the_sweep(rank):
    rng = np.random.default_rng(rank)
    seen = rng.random((20, LINES)) < np.linspace(0, 1, LINES)
    Y = rng.normal(size=seen.shape) * seen
    U, seconds = draw_moments(rng, 20, rank)
    lines = load_entries(np.where(seen, Y, np.nan)).columns
    table = pack_table(U, seconds)
    sums = pack_table(Y.T @ U, np.einsum("ik,iab->kab", seen, seconds))
    np.testing.assert_allclose(compute_normal_equations(lines, table, None), sums, atol=1e-12)


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize("repeat_count", [1, 3])
@pytest.mark.parametrize("limit", [2.0, np.inf])
def test_robust_losses_and_equations(rank, repeat_count, limit):
    rng = np.random.default_rng(rank)
    mask = rng.random((20, LINES)) < np.linspace(0, 1, LINES)
    Y = rng.normal(size=mask.shape) * mask
    U, seconds = draw_moments(rng, 20, rank)
    B = rng.normal(size=(LINES // repeat_count, rank))
    model = LineModel(pack_table(U, seconds), rng.random(20), B, rng.random(len(B)))
    lines = load_entries(np.where(mask, Y, np.nan)).columns
    selection = rng.permutation(LINES)[:200]
    precisions = np.outer(model.precisions, np.tile(model.own_precisions, repeat_count)) * mask
    squares = precisions * (Y - U @ np.tile(B, (repeat_count, 1)).T) ** 2
    excess = np.maximum(squares / limit, 1)
    expected = np.sum([np.minimum(squares, limit), np.log(excess), excess > 1], axis=1)
    losses = compute_line_losses(lines, model, selection, limit, None)
    np.testing.assert_allclose(losses, expected[:, selection], atol=1e-12)
    weights = precisions / excess
    expected = pack_table((weights * Y).T @ U, np.einsum("ik,iab->kab", weights, seconds))
    sums = compute_weighted_equations(lines, model, selection, limit, None)
    np.testing.assert_allclose(sums, expected[selection], atol=1e-12)


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize("repeat_count", [1, 3])
def test_projected_products(rank, repeat_count):
    rng = np.random.default_rng(rank)
    mask = rng.random((20, LINES)) < np.linspace(0, 1, LINES)
    pairs = rng.normal(size=(20, 2 * rank))
    own_pairs = rng.normal(size=(LINES // repeat_count, 2 * rank))
    lines = load_entries(np.where(mask, 1, np.nan)).columns
    products = pairs @ np.tile(own_pairs, (repeat_count, 1)).T * mask
    sums, squares = project_products(lines, pairs, own_pairs, None)
    np.testing.assert_allclose(sums, products.T @ pairs[:, :rank], atol=1e-12)
    np.testing.assert_allclose(squares, (products**2).sum(axis=0))


@pytest.mark.parametrize("rank", RANKS)
def test_posteriors(rank):
    rng = np.random.default_rng(rank)
    sides, grams = draw_moments(rng, LINES, rank)
    mean = rng.normal(size=rank)
    T = np.triu(rng.normal(size=(rank, rank))) + 3 * np.eye(rank)
    precision = T.T @ T
    noise = 0.3
    covariances = np.linalg.inv(grams / noise + precision)
    means = np.einsum("kab,kb->ka", covariances, sides / noise + precision @ mean)
    table, prior_dof = compute_posteriors(
        pack_table(sides, grams), np.column_stack([T, T @ mean]), noise
    )
    np.testing.assert_allclose(
        table, pack_table(means, covariances + compute_outer_products(means)), atol=1e-10
    )
    np.testing.assert_allclose(prior_dof, np.einsum("kab,ba->k", covariances, precision))


def test_singular_and_indefinite_equations_are_told_apart_from_sound_ones():
    grams = np.array([np.eye(2), np.ones((2, 2)), np.zeros((2, 2)), -np.eye(2)])
    assert find_singular_lines(pack_table(np.ones((4, 2)), grams)).tolist() == [
        False,
        True,
        True,
        True,
    ]


@pytest.mark.parametrize("rank", RANKS)
def test_tables_of_moments(rank):
    rng = np.random.default_rng(rank)
    means, covariances = draw_moments(rng, 9, rank)
    others = rng.normal(size=(9, rank))
    seconds = covariances + compute_outer_products(means)
    matrix = rng.normal(size=(rank, 3))
    table = pack_table(means, seconds)
    close = np.testing.assert_allclose
    close(moments.create_point_moments(means), pack_table(means, compute_outer_products(means)))
    close(
        moments.replace_means(table, others),
        pack_table(others, covariances + compute_outer_products(others)),
    )
    close(
        moments.transform_moments(table, matrix),
        pack_table(means @ matrix, matrix.T @ seconds @ matrix),
    )
    close(
        moments.multiply_triangles(table[None, :, rank:], others)[0],
        np.einsum("kab,kb->ka", seconds, others),
    )
    close(moments.average_moments(table), np.vstack([seconds.mean(axis=0), means.mean(axis=0)]))


@pytest.mark.parametrize("rank", RANKS)
def test_inverse_cholesky_factors(rank):
    means, matrices = draw_moments(np.random.default_rng(rank), 9, rank)
    mask = np.arange(9) != 4
    triangles = pack_table(means, matrices)[:, rank:]
    expected = np.linalg.inv(np.linalg.cholesky(matrices)) * mask[:, None, None]
    inverses = moments.invert_cholesky_factors(triangles, mask, rank)
    np.testing.assert_allclose(inverses, expected, atol=1e-12)
    assert not moments.invert_cholesky_factors(-triangles, mask, rank).any()
