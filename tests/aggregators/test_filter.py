"""The filter, on few nodes and on so many that it compares no pairs."""

import tracemalloc
from functools import cache

import numpy as np
import pytest

import fastlrmr as lr
from fastlrmr._base.linalg import adjoint, gaussian, orthonormal
from fastlrmr.aggregators._bases import (
    _build_sketched_gram,
    compute_consensus_basis,
    mean_of_agreeing,
    select_median_basis,
)
from fastlrmr.aggregators._gram import ImplicitGram, estimate_median, find_top_component
from fastlrmr.aggregators._spread import OUTLIER_DISTANCE_RATIO, Spread

SEEDS = pytest.mark.parametrize("seed", range(6))
GROSS = ["reverse_gradient", "ones", "alternating", "orthogonal", "gaussian", "nan", "inf"]


@SEEDS
@pytest.mark.parametrize("count", [20, 200])
@pytest.mark.parametrize("size", [0, 0.5, 1, 1.5, 1.9, 3, 1e50])
def test_colluders_move_the_filtered_mean_less_than_the_honest_noise_does(seed, size, count):
    rng = np.random.default_rng(seed)
    byzantine = 3 * count // 10
    points = rng.standard_normal((count, 900)) / 30  # errors of length 1
    mean = points[byzantine:].mean(axis=0)
    points[:byzantine] = mean + size * points[0] + (seed % 2) * points[:byzantine]
    weights = Spread.of(points + 5, np.ones(count)).weights()
    assert weights.sum() == pytest.approx(1)
    assert np.linalg.norm(weights @ points - mean) < np.linalg.norm(mean)


def test_honest_nodes_keep_weights_in_step_with_their_shares():
    shares = np.array([4.0, 8, 8, 10, 12])
    points = np.random.default_rng(0).standard_normal((5, 2000)) / np.sqrt(shares)[:, None]
    np.testing.assert_allclose(Spread.of(points, shares).weights(), shares / shares.sum())


def test_many_honest_nodes_keep_weights_in_step_with_their_shares():
    shares = np.tile([4.0, 8, 8, 10, 12], 40)
    points = np.random.default_rng(0).standard_normal((200, 2000)) / np.sqrt(shares)[:, None]
    spread = Spread.of(points + 3, shares)
    np.testing.assert_allclose(spread.weights(), shares / shares.sum())
    assert spread.variance == pytest.approx(2000 / 8, rel=0.02)
    np.testing.assert_allclose(spread.squared_lengths, ((points + 3) ** 2).sum(axis=1))


@pytest.mark.parametrize("offset", [0, 1e3])
@pytest.mark.parametrize("corruption", [0, -1, 5, 1e59])
def test_just_under_half_of_many_nodes_cannot_pass_from_afar(corruption, offset):
    points = np.random.default_rng(0).standard_normal((400, 100)) + 10 + offset
    points[:180] *= corruption
    spread = Spread.of(points, np.ones(400))
    assert ((spread.excess > OUTLIER_DISTANCE_RATIO**2) == (np.arange(400) < 180)).all()
    assert not spread.weights()[:180].any()


def test_many_copies_of_one_reply_share_one_weight():
    points = np.random.default_rng(0).standard_normal((400, 300))
    points[:100] = points[0] / 5
    weights = Spread.of(points + 2, np.ones(400)).weights()
    assert weights[:100].sum() == pytest.approx(np.median(weights[100:]))


def estimate_signal_energy_naively(points, batches):
    kept = points
    for batch in batches:
        order = np.argsort([x @ (kept.sum(axis=0) - x) for x in kept])
        kept = kept[order[batch:]]
    gram = kept @ kept.T
    return (gram.sum() - gram.trace() * (1 - len(kept) / len(points))) / len(kept) ** 2


@pytest.mark.parametrize(("count", "batches"), [(12, [1] * 4), (200, [9] * 7 + [3])])
def test_the_common_part_shows_although_attackers_cancel_most_of_it(count, batches):
    points = np.random.default_rng(0).standard_normal((count, 400)) / 20
    shares = np.ones(count)
    noise = Spread.of(points, shares).estimate_signal_energy()
    assert noise == pytest.approx(estimate_signal_energy_naively(points, batches))
    points[:, 0] += np.where(np.arange(count) < count // 4, -0.6, 0.3)
    cancelled = Spread.of(points, shares).estimate_signal_energy()
    assert cancelled == pytest.approx(estimate_signal_energy_naively(points, batches))
    assert cancelled > max(0.3**2, 1.5 * noise)


@pytest.mark.parametrize("shape", [(3, 1), (50, 2), (30, 100), (500, 40)])
def test_the_top_principal_direction_matches_eigh(shape):
    rng = np.random.default_rng(0)
    points = rng.standard_normal(shape) + 1
    weights = rng.random(shape[0])
    points[0] = 1e50
    weights[0] = 0
    offsets = (points - weights @ points / weights.sum()) * (weights > 0)[:, None]
    values, vectors = np.linalg.eigh(offsets.T * weights @ offsets)
    top = find_top_component(ImplicitGram.build_from_points(points), weights, 1e-10)
    reach = offsets @ vectors[:, -1]
    assert top.value == pytest.approx(values[-1])
    np.testing.assert_allclose(
        top.squared_projections / top.squared_projections.sum(),
        reach**2 / (reach @ reach),
        atol=1e-8,
    )


def test_the_median_from_inner_products_is_the_geometric_median():
    points = np.random.default_rng(0).exponential(size=(60, 8))
    weights, distances = estimate_median(
        ImplicitGram.build_from_points(points), np.ones(60) / 60, 1e-7
    )
    median = lr.geometric_median(points)
    np.testing.assert_allclose(weights @ points, median, atol=1e-6)
    np.testing.assert_allclose(distances, ((points - median) ** 2).sum(axis=1), rtol=1e-6)


def make_noisy_bases(count, n=12, dtype=float):
    """Return a plane, and bases of which the first quarter are corrupted."""
    rng = np.random.default_rng(0)
    U, other = orthonormal(gaussian(rng, (2, n, 2), dtype))
    centres = np.where(np.arange(count)[:, None, None] < count // 4, other, U)
    return U, orthonormal(centres + 0.1 / n**0.5 * gaussian(rng, centres.shape, dtype))


@pytest.mark.parametrize(("n", "dtype"), [(12, float), (12, complex), (320, float)])
def test_many_bases_are_combined_as_their_projectors_would_be(n, dtype):
    U, bases = make_noisy_bases(150, n, dtype)
    flat = (bases @ adjoint(bases)).reshape(150, -1)
    nearest = np.linalg.norm(flat - lr.geometric_median(flat), axis=1).argmin()
    assert select_median_basis(bases)[1].argmax() == nearest
    for combine in mean_of_agreeing, compute_consensus_basis:
        found, weights = combine(bases, np.ones(150))
        assert not weights[:37].any()
        assert lr.subspace_distance(found, U) < 0.02


@pytest.mark.parametrize(
    "work",
    [
        lambda bases, shares: Spread.of(bases.reshape(len(bases), -1), shares).weights(),
        lambda bases, shares: Spread.of(
            bases.reshape(len(bases), -1), shares
        ).estimate_signal_energy(),
        lambda bases, shares: select_median_basis(bases),
        mean_of_agreeing,
        compute_consensus_basis,
    ],
)
def test_memory_is_linear_in_the_nodes(work):
    bases = make_noisy_bases(4000, 30)[1]
    tracemalloc.start()
    work(bases, np.ones(4000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * bases.nbytes  # a Gram matrix alone would take 67 times


@cache
def make_many_replies(noise):
    """Return a problem for 200 nodes, and the error in U from the honest columns alone."""
    p = lr.make_problem(30, 2000, 2, 20, noise=noise, seed=2)
    return p, lr.subspace_distance(lr.recover(p.A[500:], p.Y[:, 500:], 2).U, p.U)


def make_attacked(p, attack, **options):
    adversary = lr.Adversary(attack, range(50))
    return lr.recover(p.A, p.Y, 2, nodes=200, split="columns", adversary=adversary, **options)


@pytest.mark.parametrize("attack", lr.attacks.ATTACKS)
def test_many_nodes_bear_every_attack(attack):
    p, _ = make_many_replies(0)
    noisy, best = make_many_replies(0.05)
    result = make_attacked(p, attack)
    assert result.status is lr.Status.EXACT
    assert p.error(result.X) < 1e-8
    assert set(result.suspects) <= set(range(50))
    if attack == "orthogonal":  # it also claims to be that noisy, as an honest node may be
        assert not any(record.weights[:50].any() for record in result.history)
    else:
        assert len(result.suspects) == 50 or attack not in GROSS
    result = make_attacked(noisy, attack)
    assert result.status is lr.Status.NOISE_FLOOR
    assert lr.subspace_distance(result.U, noisy.U) < (1.25 if attack in GROSS else 2.5) * best


def test_the_published_method_works_on_many_nodes():
    p = make_many_replies(0)[0]
    assert p.error(make_attacked(p, "ones", method="altgdmin", init="subspace_median").X) < 1e-8


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(("n", "tolerance"), [(12, 1e-12), (320, 1e-5)])
def test_the_sketched_gram_is_close_to_that_of_the_projectors(n, tolerance, dtype):
    bases = make_noisy_bases(150, n, dtype)[1]
    gram = _build_sketched_gram(bases)
    actual = np.array([gram @ column for column in np.eye(150)])
    expected = (abs(adjoint(bases)[:, None] @ bases) ** 2).sum(axis=(2, 3))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)
