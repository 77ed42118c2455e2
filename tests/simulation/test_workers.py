"""The worker processes of a grid."""

import os
import signal
import subprocess
import sys
import warnings
from contextlib import suppress

import joblib
import numpy as np
import pytest

import fastlrmr as lr

ENDLESS_TRIALS = """
import os, time, fastlrmr as lr

def attack(view):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(600)

lr.simulation.run(dict(n=20, q=20, rank=1, m=24, nodes=4, attack=attack), 2, n_jobs=2)
"""


def test_workers_end_when_their_parent_is_killed():
    command = [sys.executable, "-c", ENDLESS_TRIALS]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=subprocess.DEVNULL) as parent:
        workers = [int(parent.stdout.readline()) for _ in range(2)]
        parent.kill()
        try:
            parent.communicate(timeout=60)  # returns once no process holds the pipe open
        except subprocess.TimeoutExpired:
            for worker in workers:
                with suppress(OSError):
                    os.kill(worker, signal.SIGTERM)
            pytest.fail("the workers outlived their parent")
    assert len({parent.pid, *workers}) == 3


@pytest.mark.parametrize("is_nested", [False, True])
def test_trials_on_threads_give_the_same_rows_and_restore_the_warning_filters(is_nested):
    grid = {"n": 60, "q": 60, "rank": 2, "m": 60, "nodes": 4, "max_iter": [2, 100]}
    expected = lr.simulation.run(grid, 12)
    expected_filters = list(warnings.filters)
    with joblib.parallel_config(backend="threading"):
        run = joblib.delayed(lr.simulation.run)(grid, 12, n_jobs=2)
        tables = joblib.Parallel(2 if is_nested else 1)([run, run])
    for table in tables:
        np.testing.assert_array_equal(table["error"], expected["error"])
    assert warnings.filters == expected_filters
