"""The steps of the reconstruction, each against a naive version or a known answer."""

import numpy as np
import pytest
from benchmarks.mri import coil_kspace, loop_coils, moving_phantom, random_lines
from numpy.polynomial.polynomial import polygrid2d
from scipy.fft import dctn, idctn

from fastlrmr._base.linalg import gaussian
from fastlrmr._kernels.mri.fourier import create_plan, transform
from fastlrmr._kernels.mri.residuals import Sharing
from fastlrmr._kernels.mri.updates import add_and_decay, combine_vectors
from fastlrmr._kernels.mri.vectors import (
    LANES,
    allocate_zero_vectors,
    pack_matrix,
    sum_frames,
    unpack_frames,
)
from fastlrmr.mri._centering import unshift_scan
from fastlrmr.mri._coils import fit_polynomials
from fastlrmr.mri._encoding import Encoding
from fastlrmr.mri._fast_transform import FastTransform
from fastlrmr.mri._noise import _compute_expected_min_eigenvalue
from fastlrmr.mri._prior import Denoiser, compute_temporal_basis, filter_in_basis
from fastlrmr.mri._scan import Scan
from fastlrmr.mri._sharing import ViewSharing
from fastlrmr.mri._whitening import whiten_coils


def random(*shape):
    return gaussian(np.random.default_rng(shape), shape, np.dtype(np.complex64))


def pack_frames(frames):
    vectors = allocate_zero_vectors((-(-len(frames) // LANES), *frames.shape[1:]))
    for time, frame in enumerate(frames):
        for part in ("real", "imag"):
            vectors[part][time // LANES, ..., time % LANES] = getattr(frame, part)
    return vectors


def assert_frames_close(vectors, frames, atol=1e-4):
    actual = unpack_frames(vectors, len(frames), np.ones(frames.shape[1:], np.complex64))
    np.testing.assert_allclose(actual, frames, atol=atol)


def estimate_noise_level(scan):
    return whiten_coils(scan).noise


def run_in_two_ranges(work, count):
    work(count // 2, count)
    work(0, count // 2)


def test_sums_and_multiples_of_packs():
    first = random(19, 3, 5)
    second = random(20, 3, 5)[1:]
    factors = random(3, 5)
    vectors = pack_frames(first)
    np.testing.assert_allclose(sum_frames(vectors), first.sum(axis=0), atol=1e-5)
    np.testing.assert_allclose(unpack_frames(vectors, 19, factors), first * factors, atol=1e-5)
    run_in_two_ranges(
        lambda *span: combine_vectors(vectors, 0.5, pack_frames(second), -2.0, *span), 3
    )
    assert_frames_close(vectors, 0.5 * first - 2 * second)
    other = pack_frames(second)
    run_in_two_ranges(lambda *span: add_and_decay(vectors, other, 0.25, *span), 3)
    assert_frames_close(vectors, 0.5 * first - second)
    assert_frames_close(other, 0.25 * second)


@pytest.mark.parametrize("n", [1, 2, 3, 4, 8, 30, 49, 53, 96, 128])
def test_the_transform_is_numpys(n):
    values = random(LANES, 2, n)
    line = pack_frames(values)
    side = transform(line[0], 1, create_plan(n))
    assert_frames_close(line[:, side, None], np.fft.fft(values[:, 1:]))


def filter_block_naively(block, basis, rank, threshold):
    """Filter (frames, n1, n2) through the singular values, and then the cosines."""
    rows = basis.T @ block.reshape(len(block), -1)
    left, values, right = np.linalg.svd(rows[:rank], full_matrices=False)
    rows[:rank] = left * (values**3 / (values**2 + rows.shape[1] * threshold**2)) @ right
    spectra = dctn(rows.reshape(block.shape), axes=(1, 2), norm="ortho")
    spectra *= abs(spectra) ** 2 / (abs(spectra) ** 2 + (1.25 * threshold) ** 2)
    return np.tensordot(basis, idctn(spectra, axes=(1, 2), norm="ortho"), 1)


@pytest.mark.parametrize("grid", [(16, 8), (13, 19), (5, 9)])
@pytest.mark.parametrize("learned", [True, False])
@pytest.mark.parametrize(("count", "rank"), [(5, 3), (3, 16), (35, 16), (35, 21)])
def test_the_denoiser_filters_each_block_by_itself(grid, learned, count, rank):
    frames = random(count, *grid)
    offset = (3, 6)
    basis = compute_temporal_basis(pack_frames(frames), count, learned)
    expected = np.empty_like(frames)
    for top in range(0, grid[0], 8):
        for left in range(0, grid[1], 8):
            rows = (offset[0] + top + np.arange(8))[:, None] % grid[0]
            columns = (offset[1] + left + np.arange(8)) % grid[1]
            block = filter_block_naively(frames[:, rows, columns], basis, rank, 0.4)
            height = grid[0] - top
            width = grid[1] - left
            expected[:, rows[:height], columns[:width]] = block[:, :height, :width]
    actual = pack_frames(0 * frames)
    filter_in_basis(pack_frames(frames), basis, rank, 0.4, offset, actual, run_in_two_ranges)
    assert_frames_close(actual, expected, atol=1e-5)


def test_a_long_sequence_is_filtered_in_its_sorted_cosines():
    frames = random(147, 8, 8)
    basis = compute_temporal_basis(pack_frames(frames), 147, learned=False)
    actual = pack_frames(0 * frames)
    Denoiser(147, 16, run_in_two_ranges).denoise(pack_frames(frames), 0.4, False, (0, 0), actual)
    assert_frames_close(actual, filter_block_naively(frames, basis, 16, 0.4))


def test_the_fast_transform_is_orthogonal_and_concentrates_a_low_rank_sequence():
    series = random(500, 20).real @ random(20, 301).real
    transform = FastTransform(series, is_learned=True)
    matrix = transform.apply(np.eye(301))
    np.testing.assert_allclose(matrix @ matrix.T, np.eye(301), atol=1e-5)
    np.testing.assert_allclose(transform.apply_inverse(matrix), np.eye(301), atol=1e-5)
    np.testing.assert_allclose(transform.apply(series)[:, 128:], 0, atol=1e-4)


def test_learned_basis_holds_the_principal_components():
    course = np.linalg.qr(random(20, 1).real)[0][:, 0]
    frames = course[:, None, None] * random(50, 60) + 1e-3 * random(20, 50, 60)
    assert (
        abs(compute_temporal_basis(pack_frames(frames), 20, learned=True)[:, 0] @ course) > 0.9999
    )


@pytest.mark.parametrize("shape", [(19, 7, 6), (19, 7, 1), (19, 1, 6), (19, 1, 1)])
def test_the_residuals_are_those_of_the_full_transform(shape):
    frames = random(19, 7, 6)
    maps = random(3, 7, 6)
    rng = np.random.default_rng(0)
    masks = np.broadcast_to(rng.random(shape) < 0.2, frames.shape)
    kspace = random(19, 3, 7, 6)
    gains = rng.random(20)
    lag_weights = np.pad(rng.random(7), 18)  # for the lags from -21 to 21, and 0 beyond 3
    weights = lag_weights[21 + np.arange(19)[:, None] - np.arange(19)]
    band = lag_weights[18 + np.arange(6 + LANES)[:, None] - np.arange(LANES)]
    residuals = masks[:, None] * (kspace - np.fft.fft2(frames[:, None] * maps, norm="ortho"))
    means = residuals.sum(axis=0) / masks.sum(axis=0).clip(1)
    shared = (np.tensordot(weights.T, residuals, 1) + 0.1 * means) * gains[masks.sum(axis=0)]
    shared /= np.tensordot(weights.T, masks, 1)[:, None] + 0.1 + 0.3
    encoding = Encoding(Scan.gather(kspace, masks), maps, run_in_two_ranges)
    out = pack_frames(frames)
    sharing = Sharing(pack_matrix(band), 0.1, 0.3, gains)
    encoding.add_correction(pack_frames(frames), sharing, out)
    assert_frames_close(
        out, frames + (maps.conj() * np.fft.ifft2(shared, norm="ortho")).sum(axis=1)
    )
    actual = encoding.compute_mean_residuals()
    np.testing.assert_allclose(actual, np.fft.ifft2(means, norm="ortho"), atol=1e-4)


def test_held_out_samples_are_scored_and_not_fitted():
    frames = random(9, 7, 6)
    maps = random(2, 7, 6)
    kspace = random(9, 2, 7, 6)
    draws = np.random.default_rng(0).random(frames.shape)
    masks = draws < 0.6
    held_out = draws < 0.1
    scan = Scan.gather(kspace, masks)
    preconditioner = ViewSharing(scan).build_preconditioner(gain=2.0, weight=1.0)
    encoding = Encoding(scan, maps, run_in_two_ranges)
    encoding.set_validation_weights(
        0.5 * held_out.reshape(9, -1)[scan.times, scan.frequency_indices]
    )
    actual = pack_frames(0 * frames)
    expected = pack_frames(0 * frames)
    statistics = encoding.add_correction(pack_frames(frames), preconditioner, actual)
    reference = Encoding(Scan.gather(kspace, masks & ~held_out), maps, run_in_two_ranges)
    reference.add_correction(pack_frames(frames), preconditioner, expected)
    np.testing.assert_array_equal(actual, expected)
    powers = np.sum(abs(kspace - np.fft.fft2(frames[:, None] * maps, norm="ortho")) ** 2, axis=1)
    assert statistics.validation_error == pytest.approx(0.5 * powers[held_out].sum() / 2, rel=1e-4)
    assert encoding.measure_residuals(pack_frames(frames)) == statistics
    assert statistics.training_error == pytest.approx(powers[masks & ~held_out].sum(), rel=1e-4)


@pytest.mark.parametrize("move", [np.transpose, np.fft.ifftshift])
def test_rearranging_a_scan_is_like_rearranging_its_arrays(move):
    kspace = random(4, 2, 7, 6)
    masks = random(4, 7, 6).real > 0
    moved = np.array([[move(y) for y in frame] for frame in kspace]), np.array([*map(move, masks)])
    actual = Scan.gather(kspace, masks).rearrange_frequencies(move)
    expected = Scan.gather(*moved)
    for field in ("samples", "times", "visits"):
        np.testing.assert_array_equal(getattr(actual, field), getattr(expected, field))


@pytest.mark.parametrize("shape", [(6, 240), (16, 100)])
def test_the_least_singular_value_of_noise_is_as_expected(shape):
    noise = random(300, *shape)
    min_count = np.linalg.svd(noise, compute_uv=False)[:, -1] ** 2 / np.mean(abs(noise) ** 2)
    assert min_count.mean() == pytest.approx(_compute_expected_min_eigenvalue(*shape), rel=0.03)


@pytest.mark.parametrize("coils", [1, 4])
@pytest.mark.parametrize("noise", [0, 0.01, 0.1])
def test_measures_the_noise(coils, noise):
    masks = random_lines(24, 64, 16).repeat(64, axis=2)
    kspace = coil_kspace(moving_phantom(24, 64), loop_coils(coils, 64, 64), masks, noise)
    assert (
        0.8 * noise
        <= estimate_noise_level(unshift_scan(Scan.gather(kspace, masks)))
        <= 1.2 * noise + 1e-5
    )


def test_a_nearly_square_block_does_not_bias_the_noise_level():
    masks = random_lines(24, 64, 16).repeat(64, axis=2)
    kspace = coil_kspace(moving_phantom(24, 64), loop_coils(8, 64, 64), masks, 0.05)
    assert estimate_noise_level(unshift_scan(Scan.gather(kspace, masks))) == pytest.approx(
        0.05, rel=0.1
    )


def test_measures_the_noise_where_frames_share_few_frequencies():
    masks = np.random.default_rng(0).random((24, 64, 64)) < 0.1
    kspace = coil_kspace(moving_phantom(24, 64), np.ones((1, 64, 64)), masks, 0.05)
    assert estimate_noise_level(unshift_scan(Scan.gather(kspace, masks))) == pytest.approx(
        0.05, rel=0.2
    )


def test_frames_that_are_white_throughout_are_not_taken_for_noise():
    assert (
        estimate_noise_level(Scan.gather(random(12, 1, 16, 16), np.ones((12, 16, 16), bool))) == 0
    )


@pytest.mark.parametrize("edges", [(0, 0), (8, 6), (3, 0)])
def test_polynomial_maps_are_fitted_exactly(edges, monkeypatch):
    monkeypatch.setattr("fastlrmr.mri._coils._RIDGE_WEIGHT", 0)
    maps = polygrid2d(np.linspace(-1, 1, 15), np.linspace(-1, 1, 12), random(3, 3, 2))
    maps = np.roll(maps, edges, (1, 2))
    image = random(15, 12)
    np.testing.assert_allclose(fit_polynomials(maps * image, image, 2, edges), maps, atol=1e-5)
