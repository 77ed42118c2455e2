"""Jobs end, though a rank was late or sent a message that nobody reads."""

import pytest
from mpi_launch import mpiexec

# Rank 2 passes its fourth reply through `forge`.
PROLOGUE = """
import tracemalloc, warnings, numpy as np, fastlrmr as lr
from mpi4py import MPI
from fastlrmr.mpi import _worker, _wire

world = MPI.COMM_WORLD
p = lr.make_problem(n=40, q=100, rank=2, m=90)

def solve(**options):
    return lr.mpi.recover(p.A[:, world.rank :: 3], p.Y[world.rank :: 3], 2, **options)

def send(comm, message, true_send=_worker.send_to_server):
    true_send(comm, forge(message) if world.rank == 2 and message.tag == 4 else message)

_worker.send_to_server = send
"""

# The late reply is too large for MPI to send before the server asks for it.
LATE = """
def forge(message):
    world.Recv(np.empty(1), 0)
    return message._replace(numbers=np.ones(10**5))

result = solve(timeout=1.0)
if world.rank == 0:
    world.Send(np.ones(1), 2)
    print(result.converged, result.suspects)
"""

HUGE = """
def forge(message):
    return message._replace(numbers=np.zeros(2**25))

lr.recover(p.A, p.Y, 2)  # loads the kernel
tracemalloc.start()
result = solve()
assert result.converged
world.Barrier()
if world.rank == 0:
    with open("report", "w") as report:  # an abort garbles the standard output
        print(result.suspects, tracemalloc.get_traced_memory()[1] < 2**24, file=report)
    world.Abort(7)  # rank 2 would wait for its message to be read
"""

LONG_PART = """
stack = _wire.gather_from_all(world, np.ones(10**5 if world.rank == 2 else 2))
if world.rank == 0:
    print(stack.tolist())
"""


@pytest.mark.parametrize(
    "ending", ["", "MPI.Finalize()", "world.Barrier(); MPI.Finalize()"], ids=repr
)
def test_a_job_with_a_late_rank_exits(tmp_path, ending):
    job = mpiexec(3, "-c", PROLOGUE + LATE + ending, cwd=tmp_path)
    assert (job.returncode, job.stdout, job.stderr) == (0, "True []\n", "")


def test_the_server_sets_no_memory_aside_for_a_huge_reply(tmp_path):
    job = mpiexec(3, "-c", PROLOGUE + HUGE, cwd=tmp_path)
    assert (tmp_path / "report").read_text() == "[2] True\n", job.stderr


def test_a_long_part_of_a_gather_is_dropped(tmp_path):
    job = mpiexec(3, "-c", PROLOGUE + LONG_PART, cwd=tmp_path)
    assert (job.returncode, job.stdout) == (0, "[[1.0, 1.0], [1.0, 1.0], [nan, nan]]\n")


# Rank 2 holds back a reply until the server has finished, so it never gets the last request.
LATE_ENTRIES = """
def forge(message):
    world.Recv(np.empty(1), 0)
    return message

rng = np.random.default_rng(0)
X = 1e3 * rng.normal(size=(60, 2)) @ rng.normal(size=(2, 300))
M = np.where(rng.random(X.shape) < 0.5, X, np.nan)
M[:, 5] = np.nan
lr.complete(M[:, 6:])  # loads the kernels
world.Barrier()
with warnings.catch_warnings():
    warnings.simplefilter("ignore", lr.ConvergenceWarning)
    result = lr.mpi.complete(M[:, world.rank :: 3], timeout=1.0)
if world.rank == 0:
    world.Send(np.ones(1), 2)
if world.rank == 2:
    errors = abs(np.delete(result.X - X[:, 2::3], 1, axis=1))
    print(result.converged, result.undetermined_columns, errors.max() < 1e-4)
"""


def test_a_rank_that_misses_the_end_of_a_completion_catches_up(tmp_path):
    job = mpiexec(3, "-c", PROLOGUE + LATE_ENTRIES, cwd=tmp_path)
    assert (job.returncode, job.stdout, job.stderr) == (0, "True [1] True\n", "")
