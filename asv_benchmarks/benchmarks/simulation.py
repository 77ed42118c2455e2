"""Trials through `simulation`: their time and memory, and what a second worker gains."""

import timeit

import numpy as np

import fastlrmr as lr

from .common import TINY, best_time, cases, workload

TRIALS = 4 if TINY else 1000
SMALL = {"n": 100, "q": 100, "rank": 2, "m": 40, "nodes": 4, "attack": "reverse_gradient"}


def run(trials, n_jobs=1):
    return lr.simulation.run(SMALL | {"n_threads": 1}, trials, n_jobs=n_jobs)


class WholeTrial:
    """Drawing, solving and scoring."""

    params = cases(["paper", "small"])
    param_names = ["workload"]
    timeout = 300

    def setup(self, name):
        self.grid = workload(name)._asdict() | {"attack": "reverse_gradient"}
        self.trials = 4 if name == "paper" else 40
        assert self.run()["error"].max() < 1e-8

    def run(self):
        return lr.simulation.run(self.grid, self.trials)

    def track_seconds(self, name):
        return float(best_time(self.run) / self.trials)

    def track_share_outside_the_solve(self, name):
        began = timeit.default_timer()
        solving = self.run()["seconds"].sum()
        return float(1 - solving / (timeit.default_timer() - began))

    track_seconds.unit = "seconds"
    track_share_outside_the_solve.unit = "share"


class Trials:
    """The peak memory should be the same for both counts."""

    params = [TRIALS // 4, TRIALS]
    param_names = ["trials"]
    number = 1
    repeat = 1
    rounds = 1
    warmup_time = 0
    timeout = 300

    def setup(self, trials):
        run(1)

    def time_trials(self, trials):
        run(trials)

    def peakmem_trials(self, trials):
        run(trials)

    def track_worst_error(self, trials):
        return float(run(trials)["error"].max())

    track_worst_error.unit = "relative error"


class PhaseTransition:
    """2,000 trials of 40 x 40, of which those with the fewest rows fail."""

    params = cases(["auto", "altgdmin"])
    param_names = ["method"]
    timeout = 1800

    def track_seconds(self, method):
        grid = {"n": 40, "q": 40, "rank": 2, "m": [5, 8, 12, 20, 30], "method": method}
        trial_count = 1 if TINY else 400
        return timeit.timeit(lambda: lr.simulation.run(grid, trial_count), number=1)

    track_seconds.unit = "seconds"


class TwoWorkers:
    timeout = 300

    def setup(self):
        run(1)

    def track_speedup(self):
        """Over one thread, with the workers' start included."""
        one, two = (timeit.timeit(lambda jobs=jobs: run(TRIALS, jobs), number=1) for jobs in (1, 2))
        return one / two

    def track_differing_errors(self):
        return int(np.sum(run(TRIALS // 4)["error"] != run(TRIALS // 4, 2)["error"]))

    track_speedup.unit = "times"
    track_differing_errors.unit = "trials"
