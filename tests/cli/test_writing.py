"""What the command writes, and that it harms no existing file."""

import os

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from cli_files import P, assert_refused, estimate, measured

import fastlrmr as lr


@pytest.mark.skipif(os.name != "posix", reason="modes")
@pytest.mark.parametrize("mode", [0o600, 0o664], ids=oct)
def test_an_existing_output_keeps_its_mode_and_group(run, directory, mode):
    output = directory / "out.npz"
    output.touch()
    group = 1 if os.geteuid() == 0 else max(os.getgroups(), default=os.getegid())
    os.chown(output, -1, group)
    output.chmod(mode)
    assert run("recover in.npz -o out.npz")[0] == 0
    assert (output.stat().st_mode & 0o777, output.stat().st_gid) == (mode, group)
    assert P.error(estimate()) < 1e-8


def test_the_result_can_be_a_mat_file(run):
    assert run("recover in.npz -o out.MAT")[0] == 0
    file = scipy.io.loadmat("out.MAT")
    assert (file["format_version"].item(), file["status"].item()) == (1, "exact")
    assert file["status_reason"].item() == lr.recover(P.A, P.Y).status_reason
    assert P.error(file["U"] @ file["B"]) < 1e-8


@pytest.mark.parametrize("name", ["out.npz", "out.mat"])
def test_undetermined_rows_are_counted_and_written(run, name):
    A = P.A * (np.arange(20) != 7)
    np.savez("in.npz", A=A, Y=measured(A))
    status, output, _ = run(f"recover in.npz --rank 2 -o {name}")
    assert status == 0
    assert "1 undetermined row(s)" in output
    file = scipy.io.loadmat(name) if name.endswith(".mat") else dict(np.load(name))
    assert (file["undetermined_rows"].item(), file["format_version"].item()) == (7, 1)


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("nowhere/out.npz", "cannot write"),
        ("directory.npz", "cannot write"),
        ("out.csv", "must be a .npz or a .mat"),
        ("./in.npz", "would overwrite the input"),
        ("link.npz", "would overwrite the input"),
    ],
)
def test_a_bad_output_fails_before_the_solve(run, directory, monkeypatch, output, words):
    (directory / "directory.npz").mkdir()
    (directory / "link.npz").hardlink_to("in.npz")
    monkeypatch.setattr("fastlrmr._cli.recover.recover", pytest.fail)
    assert_refused(run(f"recover in.npz -o {output}"), words)


def test_a_failed_write_leaves_the_old_output_whole(run, directory, monkeypatch):
    def fill_the_disk(file, **arrays):
        file.write(b"half")
        raise OSError("No space left on device")

    (directory / "out.npz").write_bytes(b"old")
    monkeypatch.setattr(np, "savez", fill_the_disk)
    assert_refused(run("recover in.npz -o out.npz"), "No space left")
    assert (directory / "out.npz").read_bytes() == b"old"
    assert sorted(path.name for path in directory.iterdir()) == ["in.npz", "out.npz"]


@pytest.mark.parametrize("command", ["recover in.npz", "complete M.npz"])
def test_a_factor_too_large_for_a_mat_file_is_rejected_before_the_solve(run, monkeypatch, command):
    np.savez("M.npz", M=P.X)
    monkeypatch.setattr("fastlrmr._cli.writing._MAX_MAT_VARIABLE_BYTES", P.B.nbytes - 1)
    assert run(f"{command} --rank 2 -o out.npz")[0] == 0
    monkeypatch.setattr(f"fastlrmr._cli.recover.{command.split()[0]}", pytest.fail)
    assert_refused(run(f"{command} --rank 2 -o out.mat"), "B of shape (2, 30)")
