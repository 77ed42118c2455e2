"""`SubspaceTracker`, against solving the last few batches again."""

import pickle
import time
import warnings

import numpy as np

import fastlrmr as lr

from .common import TINY, cases
from .streams import generate_batches

DRIFTS = {"slow": 0.004, "fast": 0.012}
WINDOWS = (2,) if TINY else (2, 3, 4, 6, 8, 12, 16, 24)
SIZES = {"n": 20, "rank": 2} if TINY else {}


def compute_rms(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def run_tracker(batches, **options):
    """Return the tracker, and each batch's relative error in X and CPU time."""
    tracker = lr.SubspaceTracker(**options)
    errors, durations = [], []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lr.ConvergenceWarning)
        for batch in batches:
            start = time.process_time()
            result = tracker.fit_batch(batch.A, batch.Y)
            durations.append(time.process_time() - start)
            errors.append(batch.measure_error(result.X))
    return tracker, np.array(errors), np.array(durations)


def run_refits(batches, window, first_index):
    """Return the errors and CPU times of solving the last `window` batches at the true rank."""
    errors, durations = [], []
    for index in range(first_index, len(batches)):
        recent = batches[index + 1 - window : index + 1]
        start = time.process_time()
        A = np.concatenate([batch.A for batch in recent])
        Y = np.hstack([batch.Y for batch in recent])
        result = lr.recover(A, Y, SIZES.get("rank", 3), n_threads=1)
        durations.append(time.process_time() - start)
        errors.append(recent[-1].measure_error(result.X[:, -len(recent[-1].A) :]))
    return np.array(errors), np.array(durations)


class Drift:
    """The tracker's error and mean time, over those of the window with the least error."""

    params = cases(DRIFTS)
    param_names = ["drift"]
    unit = "ratio"
    timeout = 300

    def setup_cache(self):
        first_index = max(WINDOWS)
        ratios = {}
        for name in cases(DRIFTS):
            batches = list(generate_batches(4 if TINY else 124, drift=DRIFTS[name], **SIZES))
            _, errors, durations = run_tracker(batches, n_threads=1)
            refits = [run_refits(batches, window, first_index) for window in WINDOWS]
            refit_errors, refit_durations = min(refits, key=lambda refit: compute_rms(refit[0]))
            ratios[name] = (
                compute_rms(errors[first_index:]) / compute_rms(refit_errors),
                float(durations[first_index:].mean() / refit_durations.mean()),
            )
        return ratios

    def track_error_ratio(self, ratios, name):
        return ratios[name][0]

    def track_time_ratio(self, ratios, name):
        return ratios[name][1]


class Jumps:
    def track_error_ratio_5_batches_after_a_jump(self):
        """Over the error before it, in the root mean square of 10 jumps."""
        count, period = (1, 7) if TINY else (10, 30)
        jumps = np.arange(1, count + 1) * period
        batches = generate_batches(jumps[-1] + 6, drift=DRIFTS["slow"], jumps=jumps, **SIZES)
        errors = run_tracker(batches)[1]
        return compute_rms(errors[jumps + 5]) / compute_rms(errors[jumps - 1])

    def track_false_change_points(self):
        return len(run_tracker(generate_batches(4 if TINY else 1000, **SIZES))[0].change_points)

    def track_pickled_bytes(self):
        return len(pickle.dumps(run_tracker(generate_batches(4 if TINY else 100, **SIZES))[0]))


class Attacks:
    """The error with 3 of 10 nodes Byzantine, over that with none, under fast drift."""

    params = [cases(["rows", "columns"]), cases(["reverse_gradient", "alie", "cancel", "drift"])]
    param_names = ["split", "attack"]
    unit = "ratio"

    def track_error_ratio(self, split, attack):
        sizes = {"n": 60, "q": 40, "m": 60} | SIZES
        batches = list(generate_batches(4 if TINY else 60, drift=DRIFTS["fast"], **sizes))
        attacked, honest = (
            run_tracker(batches, nodes=10, split=split, adversary=adversary)[1]
            for adversary in (lr.Adversary(attack, [0, 4, 7]), None)
        )
        return compute_rms(attacked) / compute_rms(honest)
