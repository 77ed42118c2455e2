"""The command's exit status after a signal, and what it leaves on disk."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from cli_files import P
from mpi_launch import TIMEOUT, mpiexec

pytestmark = pytest.mark.skipif(os.name != "posix", reason="signals")

RUN_COMMAND = "import runpy; runpy.run_module('fastlrmr', run_name='__main__')"
INTERRUPT_IMPORT = """
import signal, sys
def interrupt(event, arguments):
    if event == "import" and arguments[0] == "numpy":
        signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt)
"""
INTERRUPT_RANK_1 = """
import signal
from mpi4py import MPI
from fastlrmr.mpi._worker import MpiWorker
signal.signal(signal.SIGINT, signal.default_int_handler)
if MPI.COMM_WORLD.rank == 1:
    MpiWorker.create_reply = lambda *_: signal.raise_signal(signal.SIGINT)
"""
CALL_RECOVER = """
import fastlrmr as lr
p = lr.make_problem(20, 30, 2, 24)
lr.mpi.recover(p.A, p.Y)
"""


def run_command(prologue):
    command = [sys.executable, "-c", prologue + RUN_COMMAND, "recover", "in.npz", "-o", "out.npz"]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)


def test_an_interrupt_during_the_import_prints_no_traceback():
    job = run_command(INTERRUPT_IMPORT)
    assert (job.returncode, job.stderr) == (130, "")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_the_write_leaves_no_temporary_directory(number):
    job = run_command(
        f"import os, signal; signal.signal({number:d}, signal.SIG_DFL); "
        f"os.fsync = lambda _: signal.raise_signal({number:d}); "
    )
    assert (job.returncode, job.stderr, os.listdir()) == (128 + number, "", ["in.npz"])


def test_an_interrupted_rank_of_a_script_ends_the_job_with_130(directory):
    assert mpiexec(2, "-c", INTERRUPT_RANK_1 + CALL_RECOVER, cwd=directory).returncode == 130


def test_an_interrupted_rank_of_the_command_ends_the_job_with_130(directory):
    for rank in range(2):
        np.savez(f"shard{rank}.npz", A=P.A, Y=P.Y)
    arguments = "recover", "--mpi", "shard{rank}.npz", "-o", "out.npz"
    job = mpiexec(2, "-c", INTERRUPT_RANK_1 + RUN_COMMAND, *arguments, cwd=directory)
    assert (job.returncode, "Traceback" in job.stderr) == (130, False)
