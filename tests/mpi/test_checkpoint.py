"""A job whose server is killed resumes from its checkpoint."""

from mpi_launch import mpiexec

import fastlrmr as lr

# Every solve but the last is interrupted by an exception, so that one killed job covers them all.
PROLOGUE = """
import os, signal, numpy as np, pytest, fastlrmr as lr
from mpi4py import MPI
from fastlrmr._federation.worker import Worker

me = MPI.COMM_WORLD.rank
p = lr.make_problem(30, 90, 2, 60, noise=0.05)
unsigned = lr.make_problem(30, 90, 2, 30, noise=0.02, magnitudes=True)
M = np.where(np.random.default_rng(0).random(p.X.shape) < 0.5, p.X, np.nan)
SOLVES = {
    "columns": lambda **options: lr.mpi.recover(
        p.A[me::3], p.Y[:, me::3], split="columns", **options
    ),
    "magnitudes": lambda **options: lr.mpi.recover(
        unsigned.A[me::3], unsigned.Y[:, me::3], split="columns", magnitudes=True, **options
    ),
    "completion": lambda **options: lr.mpi.complete(M[:, me::3], **options),
    "rows": lambda **options: lr.mpi.recover(p.A[:, me::3], p.Y[me::3], **options),
}
requests = []

def compute_reply(self, request, units, true_compute=Worker.compute_reply):
    requests.append(request)
    return true_compute(self, request, units)

Worker.compute_reply = compute_reply
"""

KILL = """
def interrupt(record):
    if record.index == 2:
        os.kill(os.getpid(), signal.SIGKILL) if name == "rows" else 1 / 0

for name, solve in SOLVES.items():
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        solve(checkpoint=name, callback=interrupt)
"""

RESUME = """
with pytest.raises(ValueError, match="rank 2's data or options changed"):
    lr.mpi.recover(p.A[:, me::3], p.Y[me::3] * (1 + (me == 2)), checkpoint="rows")
for name, solve in SOLVES.items():
    requests.clear()
    resumed = solve(checkpoint=name)
    resumed_count = len(requests)
    expected = solve(checkpoint=name)
    assert resumed.converged and np.array_equal(resumed.X, expected.X), name
    assert resumed_count + 4 <= len(requests) - resumed_count, name
    assert not os.path.exists(name) or me, name
"""


def test_a_restarted_job_gives_the_same_bits(tmp_path):
    p = lr.make_problem(30, 90, 2, 30, magnitudes=True)
    lr.recover(p.A, p.Y, 2, magnitudes=True)  # compiles once, instead of on every rank
    lr.complete(p.X)
    killed = mpiexec(3, "-c", PROLOGUE + KILL, cwd=tmp_path)
    assert killed.returncode != 0
    assert (tmp_path / "rows").exists(), killed.stderr
    job = mpiexec(3, "-c", PROLOGUE + RESUME, cwd=tmp_path)
    assert job.returncode == 0, job.stderr
