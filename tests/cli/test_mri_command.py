"""`fastlrmr mri`, on files as NumPy and MATLAB users save them."""

import re
import sys

import numpy as np
import pytest
import scipy.io
from benchmarks.mri import coil_kspace, loop_coils, moving_phantom, random_lines
from cli_files import save_v73

from fastlrmr._cli import main
from fastlrmr.mri import reconstruct

MAPS = loop_coils(3, 24, 20)
LINES = random_lines(10, 24, 8)
KSPACE = coil_kspace(moving_phantom(10, 24)[..., 2:22], MAPS, LINES)
MATLAB = {
    "kspace": KSPACE.transpose(2, 3, 1, 0),
    "masks": LINES.transpose(1, 2, 0).astype(float),
    "coils": MAPS.transpose(1, 2, 0),
}


@pytest.fixture(autouse=True)
def scan_file(directory):
    np.savez("in.npz", kspace=KSPACE, masks=LINES, coils=MAPS)


@pytest.fixture(scope="module")
def frames():
    return reconstruct(KSPACE, LINES, coils=MAPS, centered=True)


def written():
    with np.load("out.npz") as file:
        return file["frames"]


def test_writes_what_the_function_returns(frames, capsys):
    assert main(["mri", "in.npz", "--centered", "-o", "out.npz"]) == 0
    np.testing.assert_array_equal(written(), frames)
    assert capsys.readouterr() == ("10 frames of 24 x 20, as frames,n1,n2; wrote out.npz\n", "")


@pytest.mark.parametrize("save", [scipy.io.savemat, save_v73])
def test_a_mat_file_is_in_matlab_order(save, frames):
    save("in.mat", MATLAB)
    assert main(["mri", "in.mat", "--centered", "-o", "out.mat"]) == 0
    actual = scipy.io.loadmat("out.mat")["frames"]
    np.testing.assert_allclose(actual.transpose(2, 0, 1), frames, atol=1e-4)


@pytest.mark.parametrize("kspace", [KSPACE, KSPACE[:, 0]], ids=["3 coils", "1 coil"])
def test_needs_only_kspace(kspace):
    np.savez("in.npz", kspace=kspace)
    assert main(["mri", "in.npz", "--centered", "--rank=4", "--rounds=6", "-o", "out.npz"]) == 0
    np.testing.assert_array_equal(written(), reconstruct(kspace, centered=True, rank=4, rounds=6))


def test_its_advice_leads_to_the_right_frames(frames, capsys):
    scipy.io.savemat("in.mat", {"kspace": KSPACE, "mask": LINES, "coils": MAPS})
    command = ["mri", "in.mat", "-o", "out.npz"]
    for _ in ("axes", "centering"):
        assert main(command) == 2
        command += re.search(r"pass (--axes \S+|--centered)", capsys.readouterr().err)[1].split()
    assert main(command) == 0
    np.testing.assert_allclose(written(), frames, atol=1e-4)


def test_shows_progress_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(["mri", "in.npz", "--centered", "-o", "out.npz"]) == 0
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"data": KSPACE}, "has no variable kspace; its variables: data"),
        ({"kspace": KSPACE[0, 0]}, "needs 3 or 4 axes"),
        ({"kspace": KSPACE, "coils": MAPS[None]}, "its axes must be coils,n1,n2"),
        ({"kspace": KSPACE.astype(object)}, "cannot read"),
    ],
)
def test_refuses_a_bad_file(variables, message, capsys):
    np.savez("in.npz", **variables)
    assert main(["mri", "in.npz", "-o", "out.npz"]) == 2
    assert message in capsys.readouterr().err


def test_refuses_unknown_axes(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["mri", "in.npz", "--axes", "x,y,t", "-o", "out.npz"])
    assert "frames,coils,n1,n2 in any order" in capsys.readouterr().err


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_frames_too_large_for_a_mat_file_are_rejected_before_the_solve(dtype, monkeypatch, capsys):
    np.savez("in.npz", kspace=KSPACE.astype(dtype))
    command = ["mri", "in.npz", "--centered", "--rounds=1", "-o"]
    byte_count = KSPACE[:, 0].astype(dtype).nbytes
    monkeypatch.setattr("fastlrmr._cli.writing._MAX_MAT_VARIABLE_BYTES", byte_count)
    assert main([*command, "out.mat"]) == 0
    monkeypatch.setattr("fastlrmr._cli.writing._MAX_MAT_VARIABLE_BYTES", byte_count - 1)
    assert main([*command, "out.npz"]) == 0
    monkeypatch.setattr("fastlrmr._cli.mri.reconstruct", pytest.fail)
    assert main([*command, "out.mat"]) == 2
    assert "frames of shape (10, 24, 20)" in capsys.readouterr().err
