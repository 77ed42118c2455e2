"""Run a grid of problems, methods and attacks over many seeded trials, and get one tidy table."""

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np

from .._base.extras import require
from .._base.types import Array
from .._base.validation import check_count
from ._checkpoint import checkpointed
from ._grid import Grid, cells_of, setting_names
from ._headers import Study
from ._records import Measures, Metrics, Record
from ._storage import Storage
from ._table import Table, by_round
from ._trials import run_trial
from ._workers import end_with_parent, lifeline

__all__ = ["by_round", "run"]


def run(
    grid: Grid,
    trials: int = 10,
    *,
    seed: int = 0,
    metrics: Metrics | None = None,
    trace: bool | Metrics = False,
    n_jobs: int = 1,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> dict[str, Array]:
    """Solve `trials` random problems for every combination of the settings.

    Cells with the same problem settings get the same problems. Every column but "seconds" is the
    same for any `n_jobs`, and whether or not the run was interrupted.

    Parameters
    ----------
    grid : dict, or list of dicts
        Maps each setting to one value, a list of values, or a dict from labels to values. A list of
        grids is run one after another, into one table. The settings are:

        - any keyword of `make_problem`, of which n, q, rank and m are required. Unless store
          is given, A is stored if it fits in memory, and otherwise generated as it is read;
        - problem: your own function in its place, which takes `seed` and the settings that it
          names, and returns a `Problem`, or any object with A and Y, or with an M to complete;
        - any keyword of `recover`; solver_rank, which is the true rank by default; and rounds,
          which sets max_iter and a tol of 0;
        - solver: None for `recover`, or your own function in its place. It is called as
          `solver(group, rank, adversary=..., callback=..., seed=...)` with a `NodeGroup`, calls
          `callback(U)` each round until that returns True, and returns U (n, r) and B (r, q);
        - of `Adversary`: attack, or None; attackers, which is how many of the first nodes attack
          (1 by default); redraw and spare_start;
        - poison, which changes the attackers' Y: "flip", "shuffle", "noise" or a function;
        - noise_spread, scale_spread and size_spread, which make the nodes unlike each other.
    trials : int
        The number of problems for each cell.
    seed : int
        Seeds the trials.
    metrics : dict, optional
        Maps the names of more columns to functions of the problem and the `Result`.
    trace : bool or dict
        Record each round, in a column "trace" that `by_round` expands. A dict adds functions of
        the problem and the `Round`.
    n_jobs : int
        The number of worker processes, or -1 for one on each core. Any but 1 needs the extra
        `simulation`.
    checkpoint : path, optional
        A text file that gets each finished trial. The same call resumes from it.
    progress : bool
        Show a progress bar; needs the extra `progress`.

    Returns
    -------
    dict of arrays of shape (cells * trials,)
        `pandas.DataFrame` takes it as it is. There is a column for each setting given, then trial,
        seed, error (of X), distance (of U), status, converged, residual, found_rank, n_iter,
        passes, caught, falsely_accused, seconds, failure, bytes_sent, generator, solver_version and
        the metrics. A trial that raises an exception has the status "failed", and its message
        under failure.

    Raises
    ------
    ValueError
        If a setting is unknown, the grid exceeds the size limits, or the checkpoint is not one of
        this grid, seed and metrics.
    RuntimeError
        If another run is using the checkpoint.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> grid = dict(n=40, q=40, rank=2, m=60, nodes=4, attack=[None, "reverse_gradient"])
    >>> table = lr.simulation.run(grid, trials=2)
    >>> table["attack"].tolist(), table["caught"].tolist()
    (['none', 'none', 'reverse_gradient', 'reverse_gradient'], [0, 0, 1, 1])
    >>> bool(table["error"].max() < 1e-8)
    True
    """
    check_count("trials", trials, 1)
    check_count("seed", seed, 0)
    if n_jobs != -1:
        check_count("n_jobs, unless it is -1,", n_jobs, 1)
    cells = cells_of(grid)
    measures = Measures.checked(metrics, trace, setting_names(cells))
    table, study = Table(cells, trials, seed, measures), Study(cells, int(seed), measures)
    with ExitStack() as stack:
        save = stack.enter_context(checkpointed(checkpoint, study, table.add))
        advance = stack.enter_context(_progress_bar(table.done, progress))
        jobs = _jobs(study, table.done.copy(), Storage(_count_workers(n_jobs)))
        for records in stack.enter_context(closing(_results(jobs, n_jobs))):
            for record in records:
                save(record)
                table.add(record)
            advance(len(records))
    return table.columns()


def _count_workers(n_jobs: int) -> int:
    return n_jobs if n_jobs > 0 else os.cpu_count() or 1


def _jobs(study: Study, done: Array, storage: Storage) -> Iterator[tuple[Any, ...]]:
    """Yield the arguments of `run_trial` for what is left, so that each problem is drawn once."""
    cells, seed, measures = study
    sharing: dict[str, list[int]] = {}
    for index, cell in enumerate(cells):
        sharing.setdefault(cell.problem_key, []).append(index)
    for trial in np.flatnonzero(~done.all(axis=0)):
        for indices in sharing.values():
            if left := {index: cells[index] for index in indices if not done[index, trial]}:
                yield left, measures, seed, int(trial), storage


def _results(jobs: Iterator[tuple[Any, ...]], n_jobs: int) -> Generator[list[Record], None, None]:
    if n_jobs == 1:
        yield from (run_trial(*job) for job in jobs)
        return
    joblib = require("joblib", "simulation", f"n_jobs={n_jobs}")
    parallel = joblib.Parallel(
        n_jobs, return_as="generator_unordered", initializer=end_with_parent, initargs=(lifeline(),)
    )
    yield from parallel(joblib.delayed(run_trial)(*job) for job in jobs)


@contextmanager
def _progress_bar(done: Array, shown: bool) -> Iterator[Callable[[int], object]]:
    if not shown:
        yield lambda count: None
        return
    tqdm = require("tqdm.auto", "progress", "progress=True").tqdm
    with tqdm(total=done.size, initial=int(done.sum()), unit=" trials") as bar:
        yield bar.update
