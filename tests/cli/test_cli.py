"""The command's options, messages and exit status."""

import io
import subprocess
import sys

import numpy as np
import pytest
from cli_files import (
    P,
    assert_refused,
    estimate,
    save,
)
from mpi_launch import TIMEOUT

import fastlrmr as lr
from fastlrmr._cli import main


def test_an_unexpected_error_does_not_promise_a_result(run, monkeypatch):
    monkeypatch.setattr("fastlrmr._cli.recover.recover", lambda *_, **options: options["key"])
    assert_refused(run("recover in.npz -o out.npz"), "unexpected KeyError: 'key'")


def test_options_reach_the_solver_and_the_result_is_plain_arrays(run, directory):
    options = "--nodes 12,18 --split columns --method altgdmin --tol 1e-6 --seed 3 --threads 1"
    status, output, _ = run(f"recover in.npz --rank 2 {options} -o out.npz")
    expected = lr.recover(
        P.A, P.Y, 2, nodes=[12, 18], split="columns", method="altgdmin", tol=1e-6, seed=3
    )
    assert status == 0
    assert output.startswith("exact: rank 2")
    assert f" ({expected.status_reason[:-1]}); wrote out.npz" in output
    with np.load("out.npz", allow_pickle=False) as file:
        assert (file["format_version"], file["status"]) == (1, "exact")
        for name in set(file.files) - {"format_version", "status"}:
            np.testing.assert_array_equal(file[name], getattr(expected, name))
    assert sorted(path.name for path in directory.iterdir()) == ["in.npz", "out.npz"]


def test_no_convergence_fails_but_keeps_the_result(run):
    status, _, errors = run("recover in.npz --max-iter 1 -o out.npz")
    assert (status, errors.count("\n")) == (1, 1)
    assert "did not converge" in errors
    assert estimate().shape == P.X.shape


def test_a_rank_that_is_too_low_fails_but_keeps_the_result(run):
    p = lr.make_problem(n=20, q=60, rank=2, m=40, condition=3)
    np.savez("in.npz", A=p.A, Y=p.Y)
    status, output, errors = run("recover in.npz --rank 1 -o out.npz")
    assert (status, errors.count("\n")) == (1, 1)
    assert output.startswith("rank_too_low: rank 1")
    assert "raise --rank" in errors
    with np.load("out.npz") as file:
        assert (file["status"], file["converged"]) == ("rank_too_low", False)
    assert p.error(estimate()) < 0.4


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("absent.npz -o out.npz", "absent.npz does not exist"),
        ("in.txt -o out.npz", "must be a .npz or a .mat"),
        ("zip.mat -o out.npz", "cannot read zip.mat"),
        ("octave.mat -o out.npz", "'-v7'"),
        ("in.npz -o out.npz --rank two", "a positive integer or auto"),
        ("in.npz -o out.npz --rank 50", "rank must be at most"),
        ("in.npz -o out.npz --nodes 3,4", "add up to 7"),
        ("in.npz -o out.npz --timeout 5", "needs --mpi"),
        ("in.npz -o out.npz --checkpoint saved", "needs --mpi"),
        ("in.npz", "-o/--output"),
    ],
)
def test_bad_arguments_are_refused(run, directory, arguments, words):
    for name in ("in.txt", "zip.mat"):
        (directory / name).write_bytes((directory / "in.npz").read_bytes())
    (directory / "octave.mat").write_text("# Created by Octave\n# name: A\n" + " 1 2 3\n" * 50)
    assert_refused(run(f"recover {arguments}"), words)
    assert not (directory / "out.npz").exists()


@pytest.mark.parametrize("has_tqdm", [True, False])
def test_a_terminal_shows_progress_if_it_can(monkeypatch, has_tqdm):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    if not has_tqdm:
        monkeypatch.setitem(sys.modules, "tqdm", None)
    assert main(["recover", "in.npz", "-o", "out.npz"]) == 0
    assert ("rounds" in sys.stderr.getvalue()) == has_tqdm


def test_a_base_install_reads_old_files_and_names_the_extras():
    for name in ("v7.mat", "v73.mat"):
        save(name, P.A, P.Y)
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['tqdm', 'h5py', 'mpi4py']))\n"
        "from fastlrmr._cli import main\n"
        "for line in ['in.npz', 'v7.mat', 'v73.mat', 'in.npz --mpi']:\n"
        "    print(main(f'recover {line} -o out.mat'.split()), file=sys.stderr)\n"
    )
    job = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=TIMEOUT
    )
    endings = [line.split()[-1] for line in job.stderr.splitlines()]
    assert endings == ["0", "0", "fastlrmr[cli]", "2", "fastlrmr[mpi]", "2"]


def test_the_demo_catches_the_attackers(run):
    status, output, _ = run("demo")
    report = dict(line.split(maxsplit=1) for line in output.splitlines()[-3:])
    assert status == 0
    assert float(report["error"]) < 1e-9
    assert report["caught"] == "nodes [1, 4]"
