"""Select and group the rows of a simulation's table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._base.types import Array
from .._base.validation import check_choice

Rows = dict[str, Array]


def select(table: Mapping[str, Any], needed: Sequence[str], where: Mapping[str, Any]) -> Rows:
    """Return the rows that match."""
    columns = {name: np.asarray(table[name]) for name in table}
    for name in (*needed, *where):
        check_choice("each column", name, columns)
    match = np.ones(len(columns[needed[0]]), bool)
    for name, value in where.items():
        if np.ndim(value):  # NumPy would compare a list with the rows, one by one
            raise ValueError(f"where must give one value for {name}; got {value!r}")
        match &= columns[name] == ("none" if value is None else value)
    if not match.any():
        raise ValueError(f"no row of the table matches {dict(where)}")
    return {name: column[match] for name, column in columns.items()}


def group_rows(rows: Rows, names: Sequence[str]) -> dict[tuple[Any, ...], list[int]]:
    """Return the rows that have each combination of values, in the table's order."""
    found: dict[tuple[Any, ...], list[int]] = {}
    columns = [rows[name].tolist() for name in names]
    for index in range(len(next(iter(rows.values())))):
        found.setdefault(tuple(column[index] for column in columns), []).append(index)
    return found


def get_setting_names(rows: Rows) -> list[str]:
    """Return the names of the settings, which precede "trial", and "round" if there is one."""
    names = list(rows)
    return names[: names.index("trial")] + ["round"] * ("round" in rows) if "trial" in rows else []


def find_varying_settings(rows: Rows, fixed: Sequence[str]) -> list[str]:
    """Return the further settings that it takes to tell the cells apart."""
    names = list(fixed)
    count = len(group_rows(rows, fixed))
    for name in get_setting_names(rows):
        varies = len(set(rows[name].tolist())) > 1
        if varies and (more := len(group_rows(rows, [*names, name]))) > count:
            names = [*names, name]
            count = more
    return names[len(fixed) :]


def check_unmixed(rows: Rows, fixed: Sequence[str]) -> None:
    """Raise if rows that agree in these columns come from different cells."""
    for name in find_varying_settings(rows, fixed):
        raise ValueError(f"{name} varies too; pick one value with where={{{name!r}: ...}}")


def encode_levels(column: Array) -> tuple[list[Any], list[int]]:
    """Return the distinct values, sorted if they are numbers, and each row's index among them."""
    values = list(dict.fromkeys(column.tolist()))
    ordered = values if column.dtype == object else sorted(values)
    indices = {value: index for index, value in enumerate(ordered)}
    return ordered, [indices[value] for value in column.tolist()]
