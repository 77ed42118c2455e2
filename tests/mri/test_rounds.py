"""The default round count, the stopping test, and a long sequence."""

from unittest.mock import create_autospec

import numpy as np
import pytest
from benchmarks.mri import (
    coil_kspace,
    loop_coils,
    make_perfusion_phantom,
    moving_phantom,
    radial_masks,
    random_lines,
    squared_error,
)

from fastlrmr.mri import reconstruct
from fastlrmr.mri._iteration import Descent
from fastlrmr.mri._scan import Scan
from fastlrmr.mri._stopping import StoppingTest


@pytest.mark.parametrize("period", [3.1, 5.3, 12])
def test_more_rounds_reduce_the_error_under_motion_and_changing_contrast(period):
    frames = make_perfusion_phantom(32, 48, period)
    masks = radial_masks(32, 48, 48, 6)
    kspace = np.fft.fft2(frames, norm="ortho") * masks
    short, medium, default, long = (
        squared_error(reconstruct(kspace, masks, rounds=rounds), frames)
        for rounds in (3, 32, None, 200)
    )
    assert long < default < medium < short
    assert default < 2 * long


def test_many_rounds_stay_bounded_on_interleaved_lines():
    frames = make_perfusion_phantom(40, 32, period=8)
    masks = (np.arange(32)[:, None] + np.arange(40)[:, None, None]) % 4 == 0
    kspace = np.fft.fft2(frames, norm="ortho") * masks
    default, long = (
        squared_error(reconstruct(kspace, masks, rounds=rounds), frames) for rounds in (None, 400)
    )
    assert long < 1.05 * default


@pytest.mark.parametrize("pattern", ["radial", "interleaved"])
def test_many_rounds_do_not_drift_under_slow_large_motion(pattern):
    frames = make_perfusion_phantom(32, 32, period=25, amplitude=0.15)
    masks = (np.arange(32)[:, None] + np.arange(32)[:, None, None]) % 4 == 0
    masks = radial_masks(32, 32, 32, 2) if pattern == "radial" else masks
    kspace = np.fft.fft2(frames, norm="ortho") * masks
    default, long = (
        squared_error(reconstruct(kspace, masks, rounds=rounds), frames) for rounds in (None, 400)
    )
    assert long < 1.05 * default


def test_rounds_is_a_limit_that_a_converging_scan_uses(monkeypatch):
    spy = create_autospec(Descent._run_round, side_effect=Descent._run_round)
    monkeypatch.setattr(Descent, "_run_round", spy)
    masks = radial_masks(24, 32, 32, 8)
    reconstruct(np.fft.fft2(moving_phantom(24, 32)) * masks, masks, rounds=70)
    assert 56 < spy.call_count <= 70


def test_held_out_samples_prevent_overfitting_to_undetected_noise(monkeypatch):
    monkeypatch.setattr("fastlrmr.mri._whitening.estimate_noise_level", lambda *_: 0.0)
    frames = moving_phantom(16, 32)
    maps = loop_coils(4, 32, 32)
    kspace = coil_kspace(frames, maps, random_lines(16, 32, 12), noise=0.05)
    unvalidated, default, long = (
        squared_error(reconstruct(kspace, coils=maps, centered=True, rounds=rounds), frames)
        for rounds in (31, None, 200)
    )
    assert default < unvalidated / 2
    assert long < 1.05 * default


def make_line_scan():
    masks = random_lines(24, 32, 12).swapaxes(1, 2).repeat(32, axis=1)
    return Scan.gather(coil_kspace(moving_phantom(24, 32), loop_coils(2, 32, 32), masks), masks)


def test_holds_out_whole_lines_and_keeps_every_frequency():
    scan = make_line_scan()
    weights = StoppingTest(scan, 56).weights
    assert weights.sum() == pytest.approx(1)
    assert not np.ptp(weights.reshape(32, -1), axis=0).any()
    np.testing.assert_array_equal(scan.sum_in_time(weights == 0) > 0, scan.visits > 0)


@pytest.mark.parametrize(("scale", "expected"), [(100.0, 0.9**7), (1e-6, 0.0)])
def test_stops_at_the_best_threshold_only_if_it_is_below_the_error(scale, expected):
    test = StoppingTest(make_line_scan(), 56)
    for index in range(25):
        test.record_round(0.9**index, scale * (1 + abs(index - 10)))
    assert test.final_threshold == expected


def test_a_long_sequence_is_solved_as_well_as_in_a_dense_basis(monkeypatch):
    frames = np.tile(moving_phantom(20, 16), (10, 1, 1))
    masks = radial_masks(200, 16, 16, 3)
    kspace = np.fft.fft2(frames, norm="ortho") * masks
    actual = squared_error(reconstruct(kspace, masks, rounds=32), frames)
    monkeypatch.setattr("fastlrmr.mri._prior.MAX_BASIS_LENGTH", 200)
    assert actual < 1.2 * squared_error(reconstruct(kspace, masks, rounds=32), frames)
