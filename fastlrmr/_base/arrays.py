"""Turn what users hold, such as lists, masked arrays and tables, into plain arrays of numbers."""

from numbers import Complex, Number, Real
from typing import Any

import numpy as np

from .labels import check_label_order, get_axis_labels
from .types import Array

_SCALARS = (Number, np.bool_)
_KINDS = "biufc"  # the dtypes that hold numbers
_MISSING_TYPE_NAMES = ("NoneType", "NAType")  # of None and pandas.NA


def to_array(name: str, values: Any, *, masked_as_nan: bool = False) -> Array:
    """Return an array of numbers, without a copy where one exists, or raise a `ValueError`.

    Masked entries and None are refused, unless they may stand as NaN. The labels of a table are
    dropped, and tables that are stacked must have them in one order.
    """
    if type(values) is np.ndarray and values.dtype.kind in _KINDS:  # tasks come in thousands
        return values
    values = unpack_cells(values)
    if _has_parts(values):  # NumPy would drop their masks
        for axis in range(getattr(values[0], "ndim", 1)):
            check_label_order(
                (f"{name}[{index}]", get_axis_labels(part, axis))
                for index, part in enumerate(values)
            )
        values = [
            to_array(f"{name}[{index}]", part, masked_as_nan=masked_as_nan)
            for index, part in enumerate(values)
        ]
        if len({part.shape for part in values}) > 1:
            raise ValueError(f"the parts of {name} must all have one shape")
    try:
        array = np.asanyarray(values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} cannot be read as an array: {error}") from None
    numbers = _convert_to_numbers(name, np.asarray(array), masked_as_nan)
    if not np.ma.is_masked(array):
        return numbers
    if not masked_as_nan:
        raise ValueError(f"{name} has masked entries; leave them out, or fill them in")
    return np.where(np.ma.getmask(array), np.nan, numbers)


def convert_to_double(name: str, values: Any) -> Array:
    """Return the numbers as a float64 or complex128 array."""
    array = to_array(name, values)
    return array.astype(complex if array.dtype.kind == "c" else float, copy=False)


def unpack_cells(values: Any) -> Any:
    """Return a MATLAB cell array, or a Series of arrays, as a list; and anything else as it is."""
    if getattr(getattr(values, "dtype", None), "kind", None) == "O":
        cells = np.asarray(values).ravel(order="F")
        if cells.size and np.shape(cells[0]):
            return list(cells)
    return values


def _has_parts(values: Any) -> bool:
    if not isinstance(values, list | tuple):
        return False
    return not all(issubclass(kind, _SCALARS) for kind in set(map(type, values)))


def _convert_to_numbers(name: str, array: Array, missing_as_nan: bool) -> Array:
    if array.dtype.kind in _KINDS:
        return array
    if array.dtype != object:
        raise ValueError(f"{name} must hold numbers, but its dtype is {array.dtype}")
    # A table whose columns differ in type, such as floats and booleans, arrives as objects.
    kinds = set(map(type, array.flat))
    missing_types = {kind for kind in kinds if kind.__name__ in _MISSING_TYPE_NAMES}
    if missing_as_nan and missing_types:
        missing_mask = [type(entry) in missing_types for entry in array.flat]
        array = np.where(np.reshape(missing_mask, array.shape), np.nan, array)
        kinds -= missing_types
    if others := {kind for kind in kinds if not issubclass(kind, _SCALARS)}:
        index, entry = next(item for item in np.ndenumerate(array) if type(item[1]) in others)
        position = f"{name}{list(index) or ''}"
        raise ValueError(f"{name} must hold numbers, but {position} is a {type(entry).__name__}")
    is_complex = any(issubclass(kind, Complex) and not issubclass(kind, Real) for kind in kinds)
    return array.astype(complex if is_complex else float)
