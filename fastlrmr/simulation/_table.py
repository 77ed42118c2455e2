"""Collect the trials, in whatever order they end, into columns."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._base.memory import check_memory
from .._base.types import Array
from ._grid import list_setting_names
from ._records import Measures, Outcome, Record
from ._settings import Cell
from ._trials import compute_trial_seed


class Table:
    """One row for each cell and trial, held in arrays that are allocated once."""

    def __init__(self, cells: Sequence[Cell], trials: int, seed: int, measures: Measures) -> None:
        column_count = len(list_setting_names(cells)) + len(Outcome._fields) + len(measures.metrics)
        check_memory(
            f"a table of {len(cells)} cell(s) and {trials} trials",
            8 * column_count * len(cells) * int(trials),
            "lower trials, or split the grid",
        )
        self._cells = cells
        self._trials = trials
        self._seed = seed
        self.done = np.zeros((len(cells), trials), bool)
        self._outcomes = {
            name: np.empty(self.done.shape, object if isinstance(default, str) else type(default))
            for name, default in Outcome()._asdict().items()
        }
        self._outcomes |= {name: np.full(self.done.shape, np.nan) for name in measures.metrics}
        if measures.trace is not None:
            self._outcomes["trace"] = np.empty(self.done.shape, object)

    def add(self, record: Record) -> None:
        if record.trial >= self._trials:  # a checkpoint may hold more than is asked for now
            return
        index = record.cell, record.trial
        self.done[index] = True
        trace = {name: np.array(values) for name, values in record.trace.items()}
        row = record.outcome._asdict() | record.metrics | {"trace": trace}
        for name in row.keys() & self._outcomes.keys():
            value = row[name]
            self._outcomes[name][index] = sys.intern(value) if isinstance(value, str) else value

    def columns(self) -> dict[str, Array]:
        cells = self._cells
        trials = range(self._trials)
        names = list_setting_names(cells)
        settings = {
            name: _build_column([cell.labels.get(name) for cell in cells]) for name in names
        }
        return {
            **{name: column.repeat(len(trials)) for name, column in settings.items()},
            "trial": np.tile(trials, len(cells)),
            "seed": np.tile(
                [compute_trial_seed(self._seed, trial) for trial in trials], len(cells)
            ),
            **{name: column.ravel() for name, column in self._outcomes.items()},
        }


def _build_column(labels: list[Any]) -> Array:
    """Keep numbers as numbers. None becomes "none", since pandas leaves None out of a groupby."""
    kinds = {type(label) for label in labels}
    if kinds <= {int, float} or kinds == {bool}:
        return np.array(labels)
    return np.array(["none" if label is None else label for label in labels], object)


def by_round(table: Mapping[str, Any]) -> dict[str, Array]:
    """Expand the traces of a table into a table with one row for each round of each trial.

    Parameters
    ----------
    table : dict of arrays, or pandas.DataFrame
        From `run` with a `trace`.

    Returns
    -------
    dict of arrays
        The settings, trial, seed, generator and solver_version; then round, distance, residual,
        found_rank, passes, bytes_sent, seconds and the metrics of the trace.

    Examples
    --------
    >>> import fastlrmr as lr
    >>> table = lr.simulation.run(dict(n=30, q=30, rank=2, m=30, rounds=3), trials=2, trace=True)
    >>> rounds = lr.simulation.by_round(table)
    >>> rounds["trial"].tolist(), rounds["round"].tolist()
    ([0, 0, 0, 1, 1, 1], [1, 2, 3, 1, 2, 3])
    """
    names = list(table)
    traces = [trace for trace in table["trace"] if trace] if "trace" in names else []
    if not traces:
        raise ValueError("no row of the table has a trace; pass trace=True to simulation.run")
    counts = [len(trace.get("round", ())) for trace in table["trace"]]
    provenance = [name for name in ("generator", "solver_version") if name in names]
    kept = [*names[: names.index("seed") + 1], *provenance]
    return {
        **{name: np.asarray(table[name]).repeat(counts) for name in kept},
        **{name: np.concatenate([trace[name] for trace in traces]) for name in traces[0]},
    }
