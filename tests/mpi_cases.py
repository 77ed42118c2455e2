"""The program that test_mpi.py runs on every rank: each case in turn, in one job."""

import pickle
import sys
import time
import warnings
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from mpi4py import MPI

import fastlrmr as lr
from fastlrmr import mpi
from fastlrmr._federation.handshake import ShardSizes
from fastlrmr._node.sensing import SensingNodes
from fastlrmr._protocol.messages import FactorRequest, LocalStepRequest
from fastlrmr.mpi import _cores, _worker

RANKS = 5
N, Q, M = 40, 100, 100
LIAR = lr.Adversary("reverse_gradient", nodes=[3])
# These are solved in one process too.
TWINS = {
    "rows": {},
    "columns": {"split": "columns"},
    "unequal rows": {"nodes": [30, 10, 20, 25, 15]},
    "unequal columns": {"nodes": [30, 10, 20, 25, 15], "split": "columns"},
    "attacked rows": {"adversary": LIAR},
    "attacked columns": {"adversary": LIAR, "split": "columns"},
    "random attack": {"adversary": lr.Adversary("gaussian", [0], redraw=True), "seed": 7},
    "nan attack": {"adversary": lr.Adversary("nan", [2])},
    "published": {"method": "altgdmin", "adversary": LIAR},
    "power start": {"init": "power"},
    "groups": {"init": "subspace_median", "groups": 2, "split": "columns"},
    "unknown rank": {"rank": "auto", "adversary": LIAR},
    "complex": {"dtype": complex, "adversary": LIAR},
    "noisy": {"noise": 0.01},
}


def problem(dtype=float, noise=0.0, **options):
    return lr.make_problem(N, Q, 3, M, dtype=dtype, noise=noise, seed=1)


def solver_options(dtype=float, noise=0.0, **options):
    return {"rank": 3} | options


def share(me, nodes=(20,) * RANKS):
    return slice(sum(nodes[:me]), sum(nodes[: me + 1]))


def shard(me, nodes=(20,) * RANKS, split="rows", **options):
    p, mine = problem(**options), share(me, nodes)
    A, Y = (p.A[:, mine], p.Y[mine]) if split == "rows" else (p.A[mine], p.Y[:, mine])
    return A.copy(), Y.copy()


def solve(me, change=None, at=(), **options):
    """Solve with this rank's shard, which `change` alters on the ranks listed in `at`."""
    A, Y = shard(me, **options)
    options = solver_options(**options)
    options.pop("nodes", None)
    with ExitStack() as patches:
        if me in at:
            A, Y = change(A, Y, options, patches) or (A, Y)
        return mpi.recover(A, Y, **options)


def nan_in_a(A, Y, options, patches):
    A[7, 3, 5] = np.nan


def nan_in_y(A, Y, options, patches):
    Y[3, 7] = np.nan


def with_options(**changes):
    return lambda A, Y, options, patches: options.update(changes)


def before_rounds(action):
    """Make the node call `action(round)` before it replies to the first request of a round."""

    def change(A, Y, options, patches):
        round_indices = count(0)  # the initialisation has one such request

        def exchange(self, envelope, true_exchange=SensingNodes.exchange):
            if isinstance(envelope.request, FactorRequest | LocalStepRequest):
                action(next(round_indices))
            return true_exchange(self, envelope)

        patches.enter_context(patch.object(SensingNodes, "exchange", exchange))

    return change


def crash(round_):
    if round_ == 2:
        raise OSError("the disk is gone")


def sending(forge):
    """Make the node send the messages `forge(message, serial)` in place of each true one."""

    def change(A, Y, options, patches):
        def send(comm, message, true_send=_worker.send_to_server):
            for forged in forge(message, message.tag):
                true_send(comm, forged)

        patches.enter_context(patch.object(_worker, "send_to_server", send))

    return change


def resized(length):
    return sending(lambda m, serial: [m._replace(numbers=np.ones(length)) if serial > 2 else m])


def with_stale_copies(message, serial):
    stale = [message._replace(tag=serial - 1, numbers=np.ones(n)) for n in (1, 10**5)]
    wrong = message._replace(tag=serial - 1, numbers=message.numbers + 100)
    return [*stale, wrong, message] if serial else [message]


def claiming(**sizes):
    def forge(message, serial):
        for name, size in sizes.items() if serial == 0 else ():
            message.numbers[ShardSizes._fields.index(name)] = size
        return [message]

    return sending(forge)


def server_fails(record):
    raise KeyError("no such plot")


def held_in_round_two(round_):
    if round_ == 2:
        MPI.COMM_WORLD.Recv(np.empty(1), 0)


def release():
    MPI.COMM_WORLD.Send(np.ones(1), 2)


def nap_in_round_two():
    naps = [0.8]
    return lambda round_: time.sleep(naps.pop() if round_ == 2 and naps else 0)


def in_other_units(A, Y, options, patches):
    A *= np.geomspace(0.3, 10, N) * np.geomspace(1, 100, A.shape[1])[:, None]
    Y = np.einsum("kmn,nk->mk", A, problem().X)
    Y[3, 7] *= -100
    return A, Y


def pad_with_zeros(A, Y, options, patches):
    return np.pad(A, [(0, 0), (0, 5), (0, 0)]), np.pad(Y, [(0, 5), (0, 0)])


def few_rows(A, Y, options, patches):
    return A[:, :3], Y[:3]


def one_matrix(A, Y, options, patches):
    A = A[:1, :6] * np.linspace(1, 2, Q)[:, None, None]
    return A, np.einsum("kmn,nk->mk", A, problem().X)


def late_once(me):
    """Rank 2 answers round 2 once that is over, and the server dawdles until the reply is in."""

    def dawdle(record):
        if record.index == 2:
            release()
            time.sleep(0.5)

    return solve(me, before_rounds(held_in_round_two), [2], timeout=1.0, callback=dawdle)


def always_late(me):
    """Rank 2 is late whenever it is asked, and is back in time to be asked again."""
    asked = []

    def nap(round_):
        asked.append(round_)
        time.sleep(1.3 * (round_ > 0))

    def dawdle(record):
        time.sleep(0.6 * (record.index <= 3))

    result = solve(me, before_rounds(nap), [2], timeout=1.0, callback=dawdle, split="columns")
    return result, np.count_nonzero(asked)


def absent_until_the_end(me):
    """Rank 2 answers only once rank 0 has returned, so the others cannot have waited for it."""
    result = solve(me, before_rounds(held_in_round_two), [2], timeout=1.0)
    if me == 0:
        release()
    return result


def two_communicators(me):
    comm = MPI.COMM_WORLD.Split(me % 2)
    result = solve(me, comm=comm)
    comm.Free()
    return result


def solve_on_one_rank(me):
    p = problem()
    return mpi.recover(p.A, p.Y, 3, comm=MPI.COMM_SELF)


def threads(me):
    def share_of(cores):
        with (
            patch.object(_cores, "_get_usable_cores", lambda: cores),
            patch("numba.get_num_threads", lambda: 64),
        ):
            return _cores.count_threads(MPI.COMM_WORLD)

    return share_of(list(range(20))), share_of([0, 1]), share_of([2 * me, 2 * me + 1])


def case(change=None, *at, **options):
    return partial(solve, change=change, at=at, **options)


def solve_with_large_rank(me, kind):
    """Return the result and its largest error, where rank 2 has 100 times the others' data."""
    sizes = [30, 30, 3000, 30, 30]
    own = share(me, sizes)
    if kind == "rows":
        p = lr.make_problem(20, 20, 2, sum(sizes))
        result = mpi.recover(p.A[:, own], p.Y[own], 2)
        return result, abs(result.X - p.X).max()
    p = lr.make_problem(20, sum(sizes), 2, 14, completion=kind == "entries")
    if kind == "columns":
        result = mpi.recover(p.A[own], p.Y[:, own], 2, split="columns")
    else:
        result = mpi.complete(p.M[:, own], 2)
    return result, abs(result.X - p.X[:, own]).max()


def solve_with_labels(me, axis, reversed_ranks=(2,)):
    """Label one axis that the ranks share, in reverse order on `reversed_ranks`."""
    A, Y = shard(me)
    labels = np.arange(Q if axis == "columns" else N)[:: -1 if me in reversed_ranks else 1]
    if axis == "columns":
        return mpi.recover(A, pd.DataFrame(Y, columns=labels), 3)
    if axis == "entries":
        return mpi.complete(pd.DataFrame(problem().X[:, share(me)], labels), 3)
    return mpi.recover([pd.DataFrame(matrix, columns=labels) for matrix in A], Y, 3)


def drawn(me):
    p, mine = lr.make_problem(N, Q, 3, M, seed=1, store=False), share(me)
    return mpi.recover(p.A[:, mine], p.Y[mine], 3)


CASES = {name: case(**options) for name, options in TWINS.items()} | {
    "single precision": case(dtype=np.float32),
    "drawn": drawn,
    "round limit": case(max_iter=2),
    "nan in A": case(nan_in_a, 2),
    "nan in Y": case(nan_in_y, 2),
    "nan in the server's A": case(nan_in_a, 0),
    "nan in the server's Y": case(nan_in_y, 0),
    "nan in a column shard": case(nan_in_y, 2, split="columns"),
    "exception": case(before_rounds(crash), 2),
    "exception in the server's node": case(before_rounds(crash), 0),
    "short reply": case(resized(3), 2),
    "long reply": case(resized(10**5), 2),
    "stale replies": case(sending(with_stale_copies), 2),
    "claims nan": case(claiming(n=np.nan), 2),
    "claims a negative size": case(claiming(measurement_count=-5), 2),
    "claims endless rows": case(claiming(measurement_count=1e15), 2),
    "claims endless rows and lies": case(claiming(measurement_count=1e15), 3, adversary=LIAR),
    "large rank of rows": partial(solve_with_large_rank, kind="rows"),
    "large rank of columns": partial(solve_with_large_rank, kind="columns"),
    "large rank of entries": partial(solve_with_large_rank, kind="entries"),
    "claims endless columns": case(
        claiming(column_count=1e12, measurement_count=1e15), 2, split="columns"
    ),
    "claims many rows and lies": case(claiming(measurement_count=30 * 20 * Q), 3, adversary=LIAR),
    "claims few rows": case(claiming(measurement_count=2 * Q, min_rows=2), 2, rank="auto"),
    "other n": case(lambda A, Y, *_: (A[..., 1:], Y), 2),
    "other q": case(lambda A, Y, *_: (A[1:], Y[:, 1:]), 0),
    "other type": case(lambda A, Y, *_: (A, Y + 0j), 2),
    "transposed Y": case(lambda A, Y, *_: (A, Y.T), 4),
    "equal labels": partial(solve_with_labels, axis="features", reversed_ranks=()),
    "reordered features": partial(solve_with_labels, axis="features"),
    "reordered columns": partial(solve_with_labels, axis="columns"),
    "reordered rows of M": partial(solve_with_labels, axis="entries"),
    "other rank": case(with_options(rank=2), 1),
    "other split": case(with_options(split="columns"), 1),
    "bad option": case(with_options(timeout=-1), 0),
    "unknown option": case(with_options(colour=1), 3),
    "too little data": case(rank=20, method="altgdmin"),
    "too few at the start": case(nan_in_y, 0, 1, 4),
    "too few later": case(before_rounds(crash), 1, 2, 3),
    "server fails": case(callback=server_fails),
    "two communicators": two_communicators,
    "one rank": solve_on_one_rank,
    "threads": threads,
    "late once": late_once,
    "most late once": case(before_rounds(nap_in_round_two()), 1, 2, 3, timeout=0.3),
    "participation": case(participation=0.6, split="columns"),
    "awkward data": case(in_other_units, *range(RANKS)),
    "zero padding": case(pad_with_zeros, 1, 2),
    "one B": case(few_rows, *range(RANKS)),
    "one matrix": case(one_matrix, *range(RANKS)),
    "always late": always_late,
    "absent until the end": absent_until_the_end,
}


def run(function, me):
    """Return what a case returned or raised, and its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            value = function(me)
        except Exception as error:
            value = error
    return value, [warning.message for warning in caught]


if __name__ == "__main__":
    me = MPI.COMM_WORLD.rank
    outcomes = {name: run(function, me) for name, function in CASES.items()}
    Path(sys.argv[1], f"{me}.pickle").write_bytes(pickle.dumps(outcomes))
