"""The command under MPI, with one file for each rank."""

import re

import numpy as np
import pytest
from cli_files import P, assert_refused, estimate
from mpi_launch import mpiexec


def run_on_ranks(directory, ranks, arguments):
    command = ["-m", "fastlrmr", "recover", "--mpi", *arguments.split()]
    job = mpiexec(ranks, *command, cwd=directory)
    # Open MPI's launcher may add a line of its own when the ranks exit with an error.
    return job.returncode, job.stdout, re.sub(r"(?m)^\[\S+\] PMIX ERROR: .*\n", "", job.stderr)


def test_ranks_read_their_own_rows_and_one_writes(directory):
    for rank in range(3):
        Y = P.Y[rank::3] * (np.nan if rank == 1 else 1)
        np.savez(f"shard{rank}.npz", A=P.A[:, rank::3], Y=Y)
    status, output, errors = run_on_ranks(directory, 3, "shard{rank}.npz --rank 2 -o out.npz")
    assert (status, output.count("\n"), errors.count("\n")) == (0, 1, 1)
    assert "suspects [1]" in output
    assert "warning: rank 1 counted as Byzantine" in errors
    assert P.error(estimate()) < 1e-8


def test_ranks_write_their_own_columns(directory):
    for rank in range(2):
        np.savez(f"shard{rank}.npz", A=P.A[rank::2], Y=P.Y[:, rank::2])
    assert run_on_ranks(directory, 2, "shard{rank}.npz --split columns -o out{rank}.npz")[0] == 0
    for rank in range(2):
        np.testing.assert_allclose(estimate(f"out{rank}.npz"), P.X[:, rank::2], atol=1e-8)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("shard{rank}.npz -o shard1.npz", "on rank 1: the output shard1.npz would overwrite"),
        ("lone{rank}.npz -o out.npz", "on rank 1: lone1.npz does not exist"),
        ("shard{rank}.npz --split columns -o out.npz", "OUTPUT must hold {rank}"),
    ],
)
def test_a_mistake_on_one_rank_ends_all_with_one_line(directory, arguments, words):
    for name in ("shard0", "shard1", "lone0"):
        np.savez(name, A=P.A, Y=P.Y)
    assert_refused(run_on_ranks(directory, 2, arguments), words)


@pytest.mark.parametrize("rank_count", [1, 2])
def test_a_shard_without_a_rank_is_not_ignored(directory, rank_count):
    for rank in range(3):
        np.savez(f"shard{rank}.npz", A=P.A, Y=P.Y)
    arguments = "shard{rank}.npz -o out.npz"
    assert_refused(
        run_on_ranks(directory, rank_count, arguments), f"shard{rank_count}.npz would be"
    )
    assert run_on_ranks(directory, rank_count, f"{arguments} --nodes {rank_count}")[0] == 0


def test_the_launcher_of_another_library_is_detected(run_python):
    source = """
    import os, pytest, fastlrmr as lr
    from mpi4py import MPI
    os.environ["PMI_SIZE"] = "4"
    with pytest.raises(RuntimeError, match="PMI_SIZE=4, but MPI.COMM_WORLD has 1 rank"):
        lr.mpi.recover(None, None)
    p = lr.make_problem(20, 30, 2, 24)
    print(lr.mpi.recover(p.A, p.Y, comm=MPI.COMM_SELF).converged)
    """
    assert run_python(source) == "True\n"
