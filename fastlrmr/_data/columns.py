"""Turn a table's columns into numbers. Each error names its column."""

import reprlib
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from .._base.memory import check_memory
from .._base.types import Array


class Categories(NamedTuple):
    """A column that is encoded as one indicator for each level after the first."""

    levels: Array
    frequencies: Array  # in the training rows


def _parse_number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError):
        return None


def _is_missing(label: Any) -> bool:
    is_equal = label == label  # not for NaN or NaT, and pandas' NA gives no boolean
    return label is None or not (isinstance(is_equal, bool | np.bool_) and is_equal)


def read_labels(column: Any, description: str) -> list[Any]:
    """Return a column's values, of which none may be missing."""
    labels = np.asarray(column, dtype=object).tolist()
    try:
        distinct_labels = set(labels)
    except TypeError as error:
        raise TypeError(f"{description} must hold strings or numbers: {error}") from error
    if any(map(_is_missing, distinct_labels)):
        row = next(row for row, label in enumerate(labels) if _is_missing(label))
        raise ValueError(f"{description} is missing in row {row} of X")
    return labels


def sort_labels(labels: Iterable[Any]) -> Array:
    """Return the distinct labels, with numbers before strings."""
    ordered = sorted(set(labels), key=lambda label: (isinstance(label, str), label))
    return np.fromiter(ordered, object)


def find_label_indices(labels: list[Any], known_labels: Array, description: str) -> Array:
    """Return each label's index among the known ones, or -1 for a new label."""
    index_by_label = {label: index for index, label in enumerate(known_labels)}
    if new_labels := set(labels).difference(index_by_label):
        _check_label_types(new_labels, known_labels, description)
    return np.array([index_by_label.get(label, -1) for label in labels], int)


def _check_label_types(new_labels: set[Any], known_labels: Array, description: str) -> None:
    """Raise if a new label is a known one in another type, such as "7" for 7."""

    def normalize_label(label: Any) -> Any:
        return str(label) if (number := _parse_number(label)) is None else number

    known_by_value = {normalize_label(label): label for label in known_labels}
    for label in new_labels:
        known = known_by_value.get(normalize_label(label), label)
        if isinstance(known, str) != isinstance(label, str):
            raise ValueError(
                f"{description} has the {type(label).__name__} {label!r}, but fit saw the "
                f"{type(known).__name__} {known!r}; convert the column to the type that it had"
            )


def _get_max_level_count(row_count: int) -> float:
    """Return how many distinct values are always plausible as the levels of a category."""
    return row_count**0.5 + 2


def _has_text(values: Array, description: str) -> bool:
    """Tell whether there are strings that are not numbers. Raise if they are stray entries."""
    if values.dtype.kind not in "OUT":
        return False
    strings = {value for value in values.tolist() if isinstance(value, str)}
    texts = sorted(string for string in strings if _parse_number(string) is None)
    if not texts:
        return False
    number_count = len(set(read_labels(values, description))) - len(texts)
    if number_count > max(len(texts), _get_max_level_count(len(values))):
        raise ValueError(
            f"{description} holds mostly numbers, but also {reprlib.repr(texts)}; correct those, "
            f"or give the column a categorical dtype"
        )
    return True


def find_categories(column: Any, row_indices: Array, description: str) -> Categories | None:
    """Return the levels that some rows of a categorical or string column have, or else None."""
    declared_levels = getattr(getattr(column, "dtype", None), "categories", None)
    if declared_levels is None and not _has_text(np.asarray(column), description):
        return None
    all_labels = read_labels(column, description)
    labels = [all_labels[row] for row in row_indices]
    levels = sort_labels(labels) if declared_levels is None else np.array(declared_levels, object)
    counts = np.bincount(find_label_indices(labels, levels, description), minlength=len(levels))
    level_count = int(np.count_nonzero(counts))
    remedy = "drop it, or pass it as task="
    if level_count > max(len(labels) / 2, _get_max_level_count(len(labels))):
        raise ValueError(f"{description} has {level_count} levels in {len(labels)} rows; {remedy}")
    check_memory(
        f"{description}, with {level_count} levels,", 8 * level_count * len(labels), remedy
    )
    return Categories(levels[counts > 0], counts[counts > 0] / len(labels))


def encode_categories(
    column: Any, categories: Categories, row_indices: Array, description: str
) -> Array:
    """Return some rows' indicators. A new level gets the frequencies, and so the mean effect."""
    all_labels = read_labels(column, description)
    labels = [all_labels[row] for row in row_indices]
    indices = find_label_indices(labels, categories.levels, description)
    indicators = (indices[:, None] == np.arange(1, len(categories.levels))).astype(float)
    if new_rows := np.flatnonzero(indices < 0).tolist():
        new_levels = reprlib.repr(sort_labels(labels[row] for row in new_rows).tolist())
        message = f"{description} has levels that fit did not see, {new_levels}"
        warnings.warn(f"{message}; they get the mean effect of the others", stacklevel=2)
        indicators[new_rows] = categories.frequencies[1:]
    return indicators


def convert_numbers(column: Any, description: str) -> Array:
    """Return a column as finite floats."""
    values = np.asarray(column)
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, as in {description}")
    if values.dtype.kind in "mM":
        raise ValueError(f"{description} has dtype {values.dtype}; convert it to numbers")
    try:
        numbers = values.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        if any(np.isscalar(value) is False and _is_missing(value) for value in values):
            read_labels(values, description)
        raise type(error)(f"{description} is not numeric: {error}") from error
    if not np.isfinite(numbers).all():
        row = np.isfinite(numbers).argmin()
        raise ValueError(f"{description} is {numbers[row]} in row {row}; NaN and inf are refused")
    return numbers
