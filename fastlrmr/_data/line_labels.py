"""The labels of a matrix's rows or columns: check them, number them, and look them up."""

from datetime import datetime
from numbers import Real
from typing import Any

import numpy as np

from .._base.types import Array

UNSEEN = -1  # the index of a label that was not fitted
_TYPE_NAMES = {"U": "str", "S": "bytes", "M": "datetime", "m": "timedelta"}
_MISSING_TYPE_NAMES = ("NoneType", "NAType", "NaTType")


def _get_type_name(label_type: type) -> str:
    """Return one name for all the types whose values can be equal."""
    for base, name in ((Real | np.bool_, "number"), (str, "str"), (datetime, "datetime")):
        if issubclass(label_type, base):
            return name
    return label_type.__name__


def get_label_type(labels: Array) -> str:
    """Return the name of the type of some labels, which are not empty and all of one type."""
    return _TYPE_NAMES.get(labels.dtype.kind) or _get_type_name(type(labels.flat[0]))


def to_labels(name: str, values: Any) -> Array:
    """Return an array of labels of one type, or raise if a label is missing."""
    labels = np.asarray(values, object if isinstance(values, list | tuple) else None)
    types = set(map(type, labels.flat)) if labels.dtype == object else set()
    if any(label_type.__name__ in _MISSING_TYPE_NAMES for label_type in types) or np.any(
        labels != labels
    ):
        raise ValueError(f"{name} has missing labels; drop those records, or give them a label")
    type_names = sorted(set(map(_get_type_name, types)))
    if len(type_names) > 1:
        raise ValueError(f"{name} mixes labels of types {type_names}; convert them to one type")
    is_native = type_names == ["number"] or types <= {np.datetime64}
    return np.array(labels.tolist()) if types and is_native else labels


def factorize_labels(name: str, labels: Array) -> tuple[Array, Array]:
    """Return the distinct labels, sorted, and the index of each label among those."""
    if labels.dtype != object:
        return np.unique(labels, return_inverse=True)
    try:
        distinct = np.fromiter(sorted(set(labels)), object)
    except TypeError as error:
        raise ValueError(f"the labels in {name} must be hashable and sortable: {error}") from None
    return distinct, find_labels(name, labels, distinct)


def find_labels(name: str, labels: Array, sorted_labels: Array) -> Array:
    """Return the index of each label in `sorted_labels`, or `UNSEEN`."""
    if not labels.size:
        return np.empty(labels.shape, np.intp)
    if (label_type := get_label_type(labels)) != (expected_type := get_label_type(sorted_labels)):
        raise ValueError(
            f"{name} must hold labels of type {expected_type}, as in the fit; got "
            f"{labels.flat[0]!r}, of type {label_type}"
        )
    if sorted_labels.dtype == object:
        indices_by_label = {label: index for index, label in enumerate(sorted_labels)}
        found = (indices_by_label.get(label, UNSEEN) for label in labels.flat)
        return np.fromiter(found, np.intp).reshape(labels.shape)
    with np.errstate(invalid="ignore"):  # a label that this cast changes fails the comparison
        indices = sorted_labels[:-1].searchsorted(labels.astype(sorted_labels.dtype))
    if labels.dtype == object and sorted_labels.dtype.kind == "M":
        labels = labels.astype(sorted_labels.dtype)
    return np.where(sorted_labels[indices] == labels, indices, UNSEEN)
