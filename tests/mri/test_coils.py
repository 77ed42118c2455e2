"""Scans with several coils, noise and centred k-space."""

import numpy as np
import pytest
from benchmarks.mri import (
    centered_fft2,
    coil_kspace,
    loop_coils,
    moving_phantom,
    random_lines,
    squared_error,
)

from fastlrmr.mri import reconstruct

FRAMES = moving_phantom(12, 32)
MAPS = loop_coils(4, 32, 32)
LINES = random_lines(12, 32, 8)
KSPACE = coil_kspace(FRAMES, MAPS, LINES)
ROWS = np.arange(32)[:, None]
PATTERNS = {
    "random lines": LINES,
    "lines of the other axis": LINES.swapaxes(1, 2),
    "interleaved": (ROWS + np.arange(12)[:, None, None]) % 3 == 0,
    "the same in every frame": np.tile((ROWS % 2 == 0) | (abs(ROWS - 16) < 4), (12, 1, 1)),
    "points": np.random.default_rng(0).random(FRAMES.shape) < 0.3,
}


def solve(kspace=KSPACE, masks=LINES, coils=MAPS, **options):
    return reconstruct(kspace, masks, coils=coils, centered=True, **options)


@pytest.fixture(scope="module")
def reference():
    return solve()


@pytest.mark.parametrize("masks", PATTERNS.values(), ids=PATTERNS)
def test_recovers_the_frames_with_given_or_estimated_maps(masks):
    kspace = coil_kspace(FRAMES, MAPS, masks, noise=0.02)
    given, estimated = (solve(kspace, masks, maps) for maps in (MAPS, None))
    assert squared_error(given, FRAMES) < 0.01
    assert squared_error(abs(estimated), FRAMES) < 1.5 * squared_error(abs(given), FRAMES)


@pytest.mark.parametrize("centered", [True, False])
def test_estimates_maps_up_to_the_edges_of_a_full_field_of_view(centered):
    frames = FRAMES + 0.5
    masks = LINES if centered else np.fft.ifftshift(LINES, 1)
    transform = centered_fft2 if centered else lambda x: np.fft.fft2(x, norm="ortho")
    estimate = reconstruct(transform(frames[:, None] * MAPS), masks, centered=centered)
    assert squared_error(abs(estimate), frames) < 5e-4


@pytest.mark.parametrize("coils", [1, 4])
def test_removes_noise_from_a_full_scan(coils):
    kspace = coil_kspace(FRAMES, maps := loop_coils(coils, 32, 32), np.ones((12, 1, 1)), noise=0.1)
    assert np.mean(abs(solve(kspace, None, maps) - FRAMES) ** 2) < 0.1**2 / 3


def test_fills_in_frequencies_that_no_frame_samples():
    masks = np.random.default_rng(0).random((32, 32)) < 0.5
    masks[14:19, 14:19] = True
    kspace = centered_fft2(FRAMES)
    zero_filled = squared_error(kspace * masks, kspace)
    assert squared_error(solve(kspace, masks, None), FRAMES) < zero_filled / 10


def test_keeps_motion_outside_the_rank():
    moving = FRAMES - FRAMES.mean(axis=0)
    assert np.linalg.norm(solve(rank=1) - FRAMES) < np.linalg.norm(moving) / 2


@pytest.mark.parametrize(
    "masks",
    [
        None,
        LINES.astype(np.uint8),
        LINES.astype(np.float32),
        LINES.tolist(),
        LINES.repeat(32, axis=2),
        LINES[:, None],
        np.broadcast_to(LINES[:, None], KSPACE.shape),
    ],
    ids=["left out", "integers", "floats", "lists", "full", "with a coil axis", "for each coil"],
)
def test_takes_masks_in_any_form(masks, reference):
    np.testing.assert_array_equal(solve(masks=masks), reference)


def test_reads_the_masks_from_a_masked_array(reference):
    is_masked = np.ma.masked_array(np.where(KSPACE, KSPACE, 7), KSPACE == 0)
    np.testing.assert_array_equal(solve(is_masked, None), reference)


@pytest.mark.parametrize("grid", [(31, 24), (21, 29)])
def test_odd_and_unequal_sizes_in_single_precision(grid):
    frames = FRAMES[:, : grid[0], : grid[1]]
    maps = loop_coils(3, *grid)
    kspace = coil_kspace(frames, maps, random_lines(12, grid[0], 10)).astype(np.complex64)
    given, estimated = (solve(kspace, None, coils) for coils in (maps, None))
    assert given.dtype == estimated.dtype == np.complex64
    assert max(squared_error(given, frames), squared_error(abs(estimated), frames)) < 0.002


def test_maps_need_no_common_size_and_may_be_cropped():
    sizes = 1e3 * (1 + ROWS / 32) * (ROWS > 1)
    estimate = solve(coil_kspace(FRAMES, MAPS * sizes, LINES), coils=MAPS * sizes)
    assert not estimate[:, :2].any()
    assert squared_error(estimate, FRAMES) < 0.005


@pytest.mark.parametrize("first", range(4))
def test_estimates_maps_from_interleaved_lines_while_the_contrast_changes(first):
    still = moving_phantom(1, 32)
    frames = still * (0.3 + np.exp(-np.linspace(0, 2, 24)[:, None, None] / (0.2 + still)))
    masks = (ROWS + np.arange(24)[:, None, None]) % 4 == first
    kspace = coil_kspace(frames, MAPS, masks, noise=0.02)
    given, estimated = (abs(solve(kspace, masks, maps)) for maps in (MAPS, None))
    assert squared_error(estimated, frames) < 1.5 * squared_error(given, frames)


def test_estimated_maps_take_in_the_phase():
    assert squared_error(solve(1j * KSPACE, coils=None), FRAMES) < 0.05


def test_a_dead_coil_does_no_harm():
    masks = PATTERNS["the same in every frame"]
    kspace = np.insert(coil_kspace(FRAMES, MAPS, masks), 2, 0, axis=1)
    assert squared_error(abs(solve(kspace, None, None)), FRAMES) < 0.001


def test_one_frame_is_parallel_imaging():
    kspace = coil_kspace(FRAMES[:1], MAPS, PATTERNS["the same in every frame"][:1])
    assert squared_error(abs(solve(kspace, None, None)), FRAMES[:1]) < 0.002


def test_shows_progress_only_when_asked(capsys):
    solve()
    assert capsys.readouterr().err == ""
    solve(progress=True)
    assert "100%" in capsys.readouterr().err


def test_the_frames_do_not_depend_on_the_thread_count(run_python):
    source = """
        import numba, numpy as np
        from fastlrmr.mri import _threads, reconstruct

        _threads._MIN_VECTORS_PER_THREAD = 1
        rng = np.random.default_rng(0)
        kspace = np.fft.fft2(rng.random((6, 3, 24, 24))) * (rng.random((6, 1, 24, 24)) < 0.8)
        several = reconstruct(kspace)
        numba.set_num_threads(1)
        print(np.array_equal(several, reconstruct(kspace)))
    """
    assert run_python(source, NUMBA_NUM_THREADS="3").strip() == "True"


@pytest.mark.parametrize("shift", [(8, 0), (0, -11), (5, 9)])
def test_estimates_maps_in_an_offset_field_of_view(shift):
    frames = np.roll(FRAMES, shift, (1, 2))
    maps = np.roll(MAPS, shift, (1, 2))
    kspace = coil_kspace(frames, maps, LINES, noise=0.02)
    given, estimated = (abs(solve(kspace, LINES, coils)) for coils in (maps, None))
    assert squared_error(estimated, frames) < 1.5 * squared_error(given, frames)


@pytest.mark.parametrize(
    "is_measured",
    [ROWS.T >= 8, abs(ROWS.T - 16) < 12, np.hypot(ROWS - 16, ROWS.T - 16) < 15],
    ids=["partial echo", "interpolation", "elliptical shutter"],
)
def test_line_masks_exclude_zero_padding(is_measured):
    kspace = KSPACE * is_measured
    np.testing.assert_array_equal(solve(kspace), solve(kspace, LINES & is_measured))


def test_removes_noise_from_one_frame_with_two_coils():
    frames = moving_phantom(1, 64)
    maps = loop_coils(2, 64, 64)
    rows = np.arange(64)[None, :, None]
    kspace = coil_kspace(frames, maps, (rows % 2 == 0) | (abs(rows - 32) < 6), noise=0.06)
    assert np.mean(abs(solve(kspace, None, maps) - frames) ** 2) < 0.06**2 / 2
