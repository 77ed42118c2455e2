"""Coil noise that is unequal or correlated is whitened, and white noise is left unchanged."""

import numpy as np
import pytest
from benchmarks.mri import (
    coil_kspace,
    loop_coils,
    moving_phantom,
    radial_masks,
    random_lines,
    squared_error,
)

from fastlrmr._base.linalg import gaussian
from fastlrmr.mri import reconstruct
from fastlrmr.mri._centering import unshift_scan
from fastlrmr.mri._scan import Scan
from fastlrmr.mri._whitening import whiten_coils

FRAMES = moving_phantom(12, 48)
MAPS = loop_coils(4, 48, 48)
PATTERNS = {
    "random lines": random_lines(12, 48, 16).swapaxes(1, 2),
    "interleaved": (np.arange(48) + np.arange(12)[:, None, None]) % 3 == 0,
    "radial": np.fft.fftshift(radial_masks(12, 48, 48, 12), (1, 2)),
}
NOISE_FACTORS = {
    "unequal": np.diag([1.0, 1, 2, 4]),
    "correlated": np.linalg.cholesky(0.3 * np.eye(4) + 0.7) * 1j ** np.arange(4)[:, None],
}


def mix_coils(matrix, values):
    return np.einsum("ij,...jxy->...ixy", matrix, values)


def make_kspace(masks, noise_factor, noise=0.03):
    white = noise * gaussian(np.random.default_rng(0), (12, *MAPS.shape), np.dtype(complex))
    return coil_kspace(FRAMES, MAPS, masks, 0) + mix_coils(noise_factor, white) * masks[:, None]


def estimate_matrix(kspace, masks):
    return whiten_coils(
        unshift_scan(Scan.gather(kspace, np.broadcast_to(masks, FRAMES.shape)))
    ).matrix


@pytest.mark.parametrize("noise_factor", NOISE_FACTORS.values(), ids=NOISE_FACTORS)
@pytest.mark.parametrize("masks", PATTERNS.values(), ids=PATTERNS)
def test_the_error_is_near_that_of_prewhitened_data(masks, noise_factor):
    kspace = make_kspace(masks, noise_factor)
    inverse = np.linalg.inv(noise_factor)
    prewhitened = mix_coils(inverse, kspace), mix_coils(inverse, MAPS)
    expected, actual = (
        squared_error(abs(reconstruct(values, masks, coils=maps, centered=True)), FRAMES)
        for values, maps in (prewhitened, (kspace, MAPS))
    )
    assert actual < 1.1 * expected


def test_estimated_maps_gain_from_whitening_and_keep_the_scale(monkeypatch):
    kspace = make_kspace(PATTERNS["random lines"], NOISE_FACTORS["unequal"], noise=0.01)
    whitened = abs(reconstruct(kspace, centered=True))
    monkeypatch.setattr("fastlrmr.mri._whitening._list_floor_covariances", lambda *_: [])
    unwhitened = abs(reconstruct(kspace, centered=True))
    assert squared_error(whitened, FRAMES) < 0.7 * squared_error(unwhitened, FRAMES)


@pytest.mark.parametrize("noise", [0.003, 0.03])
@pytest.mark.parametrize("masks", PATTERNS.values(), ids=PATTERNS)
def test_signal_is_not_taken_for_correlated_noise(masks, noise):
    matrix = estimate_matrix(make_kspace(masks, np.eye(4), noise), masks)
    np.testing.assert_array_equal(matrix, np.eye(4))


def test_a_dead_coil_does_not_prevent_whitening():
    masks = PATTERNS["random lines"]
    kspace = np.insert(make_kspace(masks, NOISE_FACTORS["unequal"]), 4, 0, axis=1)
    assert np.linalg.cond(estimate_matrix(kspace, masks)[:, :4] @ NOISE_FACTORS["unequal"]) < 1.5


def test_a_duplicated_coil_gives_finite_frames():
    kspace = make_kspace(PATTERNS["random lines"], NOISE_FACTORS["unequal"])[:, [0, 0, 1, 2, 3]]
    assert np.isfinite(reconstruct(kspace, centered=True, rounds=4)).all()
