"""Single-coil scans, on phantoms that the tests make."""

import numpy as np
import pytest
from benchmarks.mri import moving_phantom, radial_masks, squared_error, three_step_recipe

from fastlrmr.mri import reconstruct

FRAMES = moving_phantom(24, 32)
MASKS = radial_masks(24, 32, 32, 4)


def fft2(frames):
    return np.fft.fft2(frames, norm="ortho")


KSPACE = fft2(FRAMES)


def changing_contrast(count, side):
    still = moving_phantom(1, side)
    return still * np.exp(-np.linspace(0, 1, count)[:, None, None] / (0.2 + still))


def cartesian_masks(count, side):
    density = np.where(abs(np.fft.fftfreq(side)) < 0.04, 1, 0.15)[:, None]
    return (np.random.default_rng(0).random((count, side, 1)) < density).repeat(side, axis=2)


@pytest.mark.parametrize("phantom", [moving_phantom, changing_contrast])
@pytest.mark.parametrize("lines", [4, 8, 16, None], ids=lambda lines: str(lines or "cartesian"))
def test_beats_the_three_step_recipe(phantom, lines):
    frames = phantom(30, 64)
    masks = radial_masks(30, 64, 64, lines) if lines else cartesian_masks(30, 64)
    ours, theirs = (method(fft2(frames), masks) for method in (reconstruct, three_step_recipe))
    assert squared_error(ours, frames) < squared_error(theirs, frames)


def test_ignores_values_off_the_masks_and_leaves_its_input_alone():
    kspace = np.where(MASKS, KSPACE, np.nan)
    given = kspace.copy()
    np.testing.assert_array_equal(reconstruct(given, MASKS), reconstruct(KSPACE, MASKS))
    np.testing.assert_array_equal(given, kspace)


@pytest.mark.parametrize("factor", [1e-200, 1e200, 1j])
def test_follows_the_scale_of_its_input(factor):
    scaled = reconstruct(KSPACE * factor, MASKS) / factor
    np.testing.assert_allclose(scaled, reconstruct(KSPACE, MASKS), atol=1e-8)


def test_keeps_single_precision_and_takes_any_layout():
    single = reconstruct(np.asfortranarray(KSPACE, np.complex64), np.asfortranarray(MASKS))
    assert single.dtype == np.complex64
    np.testing.assert_allclose(single, reconstruct(KSPACE, MASKS), atol=1e-3)


def test_a_still_sequence_shares_its_samples():
    kspace = KSPACE[:1].repeat(24, axis=0)
    expected = kspace * MASKS.any(axis=0)
    np.testing.assert_allclose(fft2(reconstruct(kspace, MASKS)), expected, atol=0.02)


def test_low_rank_frames_that_are_smooth_in_neither_time_nor_space():
    rng = np.random.default_rng(0)
    frames = np.tensordot(rng.normal(size=(40, 2)), rng.normal(size=(2, 32, 32)), 1)
    masks = rng.random(frames.shape) < 0.4
    assert squared_error(reconstruct(fft2(frames), masks), frames) < 0.01


def test_removes_noise_from_one_coil():
    rng = np.random.default_rng(0)
    masks = rng.random(FRAMES.shape) < 0.8
    noise = 0.1 * rng.normal(size=(*FRAMES.shape, 2)) @ [1, 1j] / 2**0.5
    assert np.mean(abs(reconstruct(KSPACE + noise, masks) - FRAMES) ** 2) < 0.1**2 / 3


ODD_SCANS = {
    "radial": (KSPACE, MASKS),
    "one frame": (KSPACE[:1], MASKS[:1]),
    "two frames": (KSPACE[:2], MASKS[:2]),
    "one pixel": (KSPACE[:, :1, :1], MASKS[:, :1, :1]),
    "odd sides": (KSPACE[:, :15, :9], MASKS[:, :15, :9]),
    "zeros": (0 * KSPACE, MASKS),
    "integers": (KSPACE.real.astype(int), MASKS),
    "all sampled": (KSPACE, np.ones_like(MASKS)),
    "one mask": (KSPACE, MASKS[:1].repeat(24, axis=0)),
    "no overlap": (KSPACE, np.eye(24, 32, dtype=bool)[..., None].repeat(32, axis=2)),
    "a thin frame": (KSPACE, np.concatenate([MASKS[1:], np.eye(1, 1024).reshape(1, 32, 32) > 0])),
}


@pytest.mark.parametrize(("kspace", "masks"), ODD_SCANS.values(), ids=ODD_SCANS)
def test_agrees_with_the_samples(kspace, masks):
    filled = fft2(reconstruct(kspace, masks))
    np.testing.assert_allclose(filled[masks], kspace[masks], atol=1e-10)
    assert abs(filled).max() <= 2 * abs(kspace).max()


@pytest.mark.parametrize(
    ("kspace", "masks", "message"),
    [
        (KSPACE[0], MASKS[0], "frames, n1, n2"),
        (KSPACE[1:], MASKS, "must both be"),
        (KSPACE, 2 * MASKS, "only 0 and 1"),
        (MASKS, KSPACE, "boolean"),
        (KSPACE.astype(str).astype(object), MASKS, "must hold numbers"),
        (KSPACE, np.zeros_like(MASKS), r"masks\[0\] is empty"),
        (np.where(np.arange(24)[:, None, None] == 2, np.nan, KSPACE), MASKS, r"kspace\[2, 0, 0\]"),
        (KSPACE, np.fft.fftshift(MASKS, axes=(1, 2)), "ifftshift"),
        (KSPACE, np.fft.fftshift(cartesian_masks(24, 32), axes=(1, 2)), "ifftshift"),
    ],
)
def test_refuses_bad_input(kspace, masks, message):
    with pytest.raises(ValueError, match=message):
        reconstruct(kspace, masks)


@pytest.mark.parametrize("option", ["rank", "rounds"])
def test_refuses_a_bad_count(option):
    with pytest.raises(ValueError, match=option):
        reconstruct(KSPACE, MASKS, **{option: 0})


def test_more_rounds_are_more_accurate():
    errors = [squared_error(reconstruct(KSPACE, MASKS, rounds=n), FRAMES) for n in (1, 4, 40)]
    assert errors[0] > errors[1] > errors[2]
