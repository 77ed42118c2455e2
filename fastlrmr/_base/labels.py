"""Reject pandas and xarray inputs whose labels show that their positions do not correspond."""

from collections.abc import Iterable
from typing import Any

Labels = list[Any] | None


def get_axis_labels(values: Any, axis: int) -> Labels:
    """Return the labels along one axis of a pandas or xarray object, or None if it has none."""
    if not hasattr(values, "to_numpy") or not -(ndim := getattr(values, "ndim", 0)) <= axis < ndim:
        return None
    if hasattr(values, "indexes"):  # xarray
        index = values.indexes.get(values.dims[axis])
    else:
        index = values.axes[axis] if hasattr(values, "axes") else None
    return None if index is None else index.tolist()


def check_label_order(named_labels: Iterable[tuple[str, Labels]]) -> None:
    """Raise if two axes that are matched by position have their labels in different orders."""
    labelled_axes = ((name, labels) for name, labels in named_labels if labels is not None)
    reference_name, reference_labels = next(labelled_axes, ("", []))
    for name, labels in labelled_axes:
        if labels == reference_labels:
            continue
        positions = {label: index for index, label in enumerate(reference_labels)}
        # Integer labels are often left over from slicing, so only a permutation is evidence.
        is_permutation = positions.keys() == set(labels)
        for index, (label, expected) in enumerate(zip(labels, reference_labels, strict=False)):
            is_evidence = is_permutation or isinstance(label, str)
            if is_evidence and label in positions and label not in {expected}:
                raise ValueError(
                    f"the label {label!r} is at index {index} in {name}, but at index "
                    f"{positions[label]} in {reference_name}; give both one order with "
                    f".reindex(), or pass .to_numpy() to match them by position"
                )
