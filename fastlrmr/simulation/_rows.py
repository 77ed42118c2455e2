"""Decode one row of a checkpoint, in any version of the format."""

from math import nan
from typing import Any

from ._headers import COLUMNS, Study
from ._records import Outcome, Record

# The values of the columns that a version of the format lacks.
_MISSING_COLUMNS: dict[int, dict[str, Any]] = {
    1: {"bytes_sent": nan, "generator": "numpy", "solver_version": "0.1.0"},
    2: {"solver_version": "unknown"},
}


def decode_row(row: Any, version: int, study: Study) -> Record:
    """Return the record, or raise a `ValueError` that says what is wrong with the row."""
    if not isinstance(row, list) or len(row) != len(COLUMNS[version]):
        raise ValueError(f"it is not a JSON list of {len(COLUMNS[version])} values")
    values = _MISSING_COLUMNS.get(version, {}) | dict(zip(COLUMNS[version], row, strict=True))
    cell = _convert_value("cell", values["cell"], int)
    trial = _convert_value("trial", values["trial"], int)
    if not (0 <= cell < len(study.cells) and trial >= 0):
        raise ValueError(f"the grid has no cell {cell} with a trial {trial}")
    fields = [
        _convert_value(name, values[name], type(default))
        for name, default in Outcome()._asdict().items()
    ]
    metrics = _decode_metrics(values.get("metrics", {}), study)
    return Record(cell, trial, Outcome(*fields), metrics, _decode_trace(values.get("trace", {})))


def _convert_value(name: str, value: Any, expected_type: type) -> Any:
    """Return `value` as the type. JSON tools write 34.0 as 34, 34 as 34.0, and NaN as null."""
    if type(value) is expected_type:
        return value
    if expected_type is float and (value is None or type(value) is int):
        return nan if value is None else float(value)
    if expected_type is int and type(value) is float and value.is_integer():
        return int(value)
    raise ValueError(f"{name} is {value!r}, which is not of type {expected_type.__name__}")


def _decode_metrics(saved: Any, study: Study) -> dict[str, float]:
    if unknown := _convert_value("metrics", saved, dict).keys() - study.measures.metrics.keys():
        raise ValueError(f"it has the unknown metric {unknown.pop()!r}")
    return {name: _convert_value(name, value, float) for name, value in saved.items()}


def _decode_trace(saved: Any) -> dict[str, list[float]]:
    trace = {}
    for name, column in _convert_value("trace", saved, dict).items():
        entries = _convert_value(name, column, list)
        # bytes_sent is NaN for a custom solver, and NaN differs from itself.
        has_byte_counts = name == "bytes_sent" and all(e is not None and e == e for e in entries)
        value_type = int if name in ("round", "found_rank") or has_byte_counts else float
        trace[name] = [_convert_value(name, entry, value_type) for entry in entries]
    if len(set(map(len, trace.values()))) > 1:
        raise ValueError("the columns of its trace differ in length")
    return trace
