"""Expand a grid into its cells, and label their settings."""

import inspect
import itertools
import re
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from ._settings import Cell, make_cell

Grid = Mapping[str, Any] | Sequence[Mapping[str, Any]]

MAX_CELL_COUNT = 10**6  # each is validated and held in memory before the first trial


def expand_grid(grid: Grid) -> list[Cell]:
    """Return every combination, with the last setting varying fastest."""
    parts: Sequence[Any] = grid if isinstance(grid, list | tuple) else [grid]
    if not parts or not all(isinstance(part, Mapping) for part in parts):
        raise ValueError(f"grid must be a dict of settings, or a list of such dicts; got {grid!r}")
    grid_axes = [[_parse_axis(name, values) for name, values in part.items()] for part in parts]
    if (cell_count := sum(prod(map(len, axes)) for axes in grid_axes)) > MAX_CELL_COUNT:
        raise ValueError(
            f"the grid has {cell_count:,} cells, but the limit is {MAX_CELL_COUNT:,}; give fewer "
            f"values, or use a list of grids for settings that vary together"
        )
    cells = []
    for part, axes in zip(parts, grid_axes, strict=True):
        for choice in itertools.product(*axes):
            labels = {name: label for name, (label, _) in zip(part, choice, strict=True)}
            values = {name: value for name, (_, value) in zip(part, choice, strict=True)}
            cells.append(make_cell(labels, values))
    return cells


def _parse_axis(name: str, values: Any) -> list[tuple[Any, Any]]:
    """Return the label and the value of each choice for one setting."""
    if isinstance(values, Mapping):
        choices = [(make_label(label), value) for label, value in values.items()]
    else:
        is_iterable = np.iterable(values) and not isinstance(values, str)
        values = list(itertools.islice(values, MAX_CELL_COUNT + 1)) if is_iterable else [values]
        if len(values) > MAX_CELL_COUNT:
            raise ValueError(f"{name} has more values than the limit of {MAX_CELL_COUNT:,} cells")
        choices = [(make_label(value), value) for value in values]
    labels = [label for label, _ in choices]
    if not labels or len(set(labels)) < len(labels):
        raise ValueError(
            f"{name} needs one or more values that read differently in the table; got {labels}. "
            f"A dict from labels to values names them"
        )
    return choices


def make_label(value: Any) -> Any:
    """Return a plain scalar that stands for the value, and is the same in every process.

    A checkpoint of version 1 knows its grid by these, so they must not change.
    """
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple | range):
        return str([make_label(item) for item in value])
    if (inspect.isroutine(value) or inspect.isclass(value)) and hasattr(value, "__name__"):
        return value.__name__
    return re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))


def list_setting_names(cells: Sequence[Cell]) -> list[str]:
    """Return the settings that any cell has, in the order in which they were given."""
    return list(dict.fromkeys(name for cell in cells for name in cell.labels))
