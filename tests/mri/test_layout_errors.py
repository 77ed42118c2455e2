"""Input that disagrees with the arguments is refused, and the advice leads to the right frames."""

import re
from ast import literal_eval
from itertools import permutations

import numpy as np
import pytest
from benchmarks.mri import coil_kspace, loop_coils, moving_phantom, random_lines, squared_error
from numpy.fft import fft2, fftshift, ifftshift

from fastlrmr.mri import reconstruct

GRID = (-2, -1)
FRAMES = moving_phantom(12, 32)
MAPS = loop_coils(4, 32, 32)
LINES = random_lines(12, 32, 8)
KSPACE = coil_kspace(FRAMES, MAPS, LINES)
UNIFORM = np.random.default_rng(0).random(FRAMES.shape) < 0.4  # these tell nothing of the layout
FULL = coil_kspace(FRAMES, MAPS, np.ones((12, 1, 1)))


def parse_advised_order(kspace, *arguments, **options):
    with pytest.raises(ValueError, match="axes in another order") as error:
        reconstruct(kspace, *arguments, **options)
    return literal_eval(re.search(r"kspace\.transpose(\(.*?\))", str(error.value))[1])


@pytest.mark.parametrize("masks", [LINES, UNIFORM, None], ids=["lines", "uniform", "full"])
def test_centered_data_needs_centered(masks):
    with pytest.raises(ValueError, match=r"frequency zero in the middle.*pass centered=True"):
        reconstruct(FULL, masks, coils=MAPS)
    assert squared_error(reconstruct(FULL, masks, coils=MAPS, centered=True), FRAMES) < 0.01


def test_data_that_was_shifted_only_in_k_space_is_told_to_undo_that():
    kspace = fftshift(fft2(FRAMES, norm="ortho"), GRID) * LINES
    with pytest.raises(ValueError, match=r"so apply numpy\.fft\.ifftshift"):
        reconstruct(kspace)
    assert squared_error(reconstruct(ifftshift(kspace, GRID)), FRAMES) < 0.02


def test_unshifted_data_refuses_centered():
    with pytest.raises(ValueError, match="leave out centered=True"):
        reconstruct(fft2(FRAMES), UNIFORM, centered=True)


@pytest.mark.parametrize("axis", GRID)
@pytest.mark.parametrize(("centered", "shift"), [(True, "fftshift"), (False, "ifftshift")])
def test_names_the_one_axis_that_is_shifted(axis, centered, shift):
    kspace = fftshift(FULL if centered else ifftshift(FULL, GRID), axis)
    with pytest.raises(ValueError, match=rf"fft\.{shift}\(\.\.\., axes={axis}\)"):
        reconstruct(kspace, centered=centered)


@pytest.mark.parametrize("kspace", [KSPACE, FULL, KSPACE[:, 0]], ids=["lines", "full", "one coil"])
def test_every_order_of_the_axes_is_told_how_to_get_back(kspace):
    for order in list(permutations(range(kspace.ndim)))[1:]:
        if order.index(kspace.ndim - 2) < order.index(kspace.ndim - 1):
            mixed = kspace.transpose(order)
            np.testing.assert_array_equal(mixed.transpose(parse_advised_order(mixed)), kspace)


@pytest.mark.parametrize("centered", [True, False])
def test_a_cube_in_matlab_order_is_refused_with_its_masks(centered):
    kspace = fft2(moving_phantom(16, 16)).transpose(1, 2, 0)
    masks = np.random.default_rng(0).random(kspace.shape) < 0.4
    kspace = fftshift(kspace, (0, 1)) if centered else kspace
    assert parse_advised_order(kspace, masks, centered=centered) == (2, 0, 1)


def test_a_fading_sequence_is_assessed_by_its_k_space():
    kspace = fft2(FRAMES * np.exp(-np.arange(12))[:, None, None])
    assert parse_advised_order(kspace.transpose(1, 2, 0)) == (2, 0, 1)
    assert reconstruct(kspace[..., :1], rounds=1).shape == (12, 32, 1)


@pytest.mark.parametrize("grid", [(16, 5), (8, 9), (21, 8), (2, 9), (1, 21), (21, 1)])
@pytest.mark.parametrize("coils", [1, 4])
def test_a_strip_that_brightens_in_mid_sequence_is_not_refused(grid, coils):
    bolus = 0.05 + np.exp(-((np.arange(16) - 8) ** 2) / 8)[:, None, None]
    frames = bolus * moving_phantom(16, 32)[:, 10 : 10 + grid[0], 10 : 10 + grid[1]]
    kspace = coil_kspace(frames, loop_coils(coils, *grid), np.ones((16, 1, 1)), noise=0)
    assert squared_error(abs(reconstruct(kspace, centered=True)), frames) < 0.01


@pytest.mark.parametrize(
    "kspace", [KSPACE, KSPACE[:, :1], fft2(moving_phantom(1, 64))], ids=["4", "1", "frame"]
)
def test_matlab_order_is_refused_with_short_last_axes(kspace):
    mixed = np.moveaxis(kspace.T, 0, 1)
    assert parse_advised_order(mixed)[-2:] == (0, 1)


@pytest.mark.parametrize("seed", range(5))
def test_white_frames_that_fade_are_not_refused(seed):
    rng = np.random.default_rng(seed)
    frames = np.exp(-np.arange(16))[:, None, None] * rng.normal(size=(8, 8))
    np.testing.assert_allclose(reconstruct(fft2(frames, norm="ortho")), frames, atol=1e-10)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"masks": LINES[..., 0]}, r"whole lines are \(frames, n1, 1\)"),
        ({"masks": LINES.swapaxes(1, 2)}, "do not mark the entries"),
        ({"masks": ifftshift(LINES, 1)}, "do not mark the entries"),
        ({"masks": (KSPACE != 0) | (np.arange(4) == 1)[:, None, None]}, "same for every coil"),
        ({"masks": LINES / 2}, "only 0 and 1; one entry is 0.5"),
        (
            {"kspace": KSPACE * (np.arange(12) != 3)[:, None, None, None]},
            r"kspace\[3\] is all zero",
        ),
        ({"kspace": np.where(KSPACE, KSPACE, np.nan)}, "must be finite"),
        ({"kspace": KSPACE[None]}, r"must be \(frames, coils, n1, n2\)"),
        ({"kspace": KSPACE[:, 0]}, "coils has 4 maps.*has 1 coil"),
        ({"kspace": FULL * (np.arange(32) % 2 == 0), "coils": None}, "cannot estimate the coil"),
        ({"coils": MAPS.transpose(1, 2, 0)}, r"coils\.transpose\(2, 0, 1\)"),
        ({"coils": MAPS.transpose(0, 2, 1)}, r"coils\.transpose\(0, 2, 1\) does"),
        ({"coils": ifftshift(MAPS, GRID)}, r"fftshift\(coils"),
        ({"coils": MAPS.conj()}, r"coils\.conj\(\) does"),
        ({"coils": 4}, "coils must be the maps"),
        ({"coils": 0 * MAPS}, "all zero"),
        ({"coils": np.nan * MAPS}, r"coils\[0, 0, 0\] is not finite"),
        ({"centered": "yes"}, "True or False"),
    ],
)
def test_names_the_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        reconstruct(**{"kspace": KSPACE, "coils": MAPS, "centered": True} | changes)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("kspace", [KSPACE, KSPACE[:, 0]], ids=["4 coils", "1 coil"])
def test_rejects_stacked_real_and_imaginary_parts(kspace, axis):
    with pytest.raises(ValueError, match="one complex array"):
        reconstruct(np.stack([kspace.real, kspace.imag], axis), centered=True)


@pytest.mark.parametrize("axis", GRID)
@pytest.mark.parametrize("centered", [True, False])
@pytest.mark.parametrize("coils", [slice(None), 0], ids=["4 coils", "1 coil"])
def test_rejects_a_transformed_readout(axis, centered, coils):
    kspace = (KSPACE if axis == -1 else KSPACE.swapaxes(-1, -2))[:, coils]
    hybrid = fftshift(np.fft.ifft(ifftshift(kspace, GRID), axis=axis, norm="ortho"), GRID)
    hybrid = hybrid if centered else ifftshift(hybrid, -3 - axis)
    with pytest.raises(ValueError, match=f"axis {axis} of kspace is in the image domain"):
        reconstruct(hybrid, centered=centered)


@pytest.mark.parametrize("coil_count", [2, 3])
def test_rejects_few_coils_on_the_last_axis_of_a_noisy_scan(coil_count):
    kspace = coil_kspace(FRAMES, loop_coils(coil_count, 32, 32), np.ones((12, 1, 1)), noise=0.1)
    assert parse_advised_order(kspace.transpose(0, 2, 3, 1), centered=True) == (0, 3, 1, 2)
