"""Check that the labelled axes of A and Y, which are matched by position, are in one order."""

from collections.abc import Sequence
from typing import Any

from .._base.arrays import unpack_cells
from .._base.labels import Labels, check_label_order, get_axis_labels


def _list_part_labels(values: Any, axis: int) -> list[Labels] | None:
    """Return the labels along `axis` of each A_k or y_k, or None if `values` is not a list."""
    parts = unpack_cells(values)
    if isinstance(parts, list | tuple):
        return [get_axis_labels(part, axis) for part in parts]
    return None


def _list_feature_labels(A: Any) -> list[Labels]:
    return _list_part_labels(A, 1) or [get_axis_labels(A, 2)]


def get_feature_labels(A: Any) -> Labels:
    """Return the column labels of the first A_k that has any."""
    return next(filter(None, _list_feature_labels(A)), None)


def get_column_labels(A: Any, Y: Any) -> Labels:
    """Return the labels of the columns of X, from A or else from Y."""
    return get_axis_labels(A, 0) or get_axis_labels(Y, -1)


def _check_row_labels(A: Any, Y: Any, suffix: str) -> None:
    """Compare each A_k's rows with y_k's. Different k may order their rows differently."""
    a_labels = _list_part_labels(A, 0)
    y_labels = _list_part_labels(Y, 0)
    shared_a_labels = get_axis_labels(A, 1)
    shared_y_labels = get_axis_labels(Y, 0)
    a_labels = a_labels or [shared_a_labels] * len(y_labels or [None])
    y_labels = y_labels or [shared_y_labels] * len(a_labels)
    for k, (a_rows, y_rows) in enumerate(zip(a_labels, y_labels, strict=False)):
        if a_rows and y_rows:
            check_label_order(
                [(f"the rows of A[{k}]{suffix}", a_rows), (f"the rows of Y{suffix}", y_rows)]
            )


def check_shard_labels(shards: Sequence[Any]) -> Labels:
    """Raise if the labels of the features, the rows or the columns of X are in different orders.

    Return the labels of the features.
    """
    feature_labels: list[tuple[str, Labels]] = []
    column_labels: list[tuple[str, Labels]] = []
    for index, (A, Y) in enumerate(shards):
        suffix = f" of shard {index}" if len(shards) > 1 else ""
        _check_row_labels(A, Y, suffix)
        for k, labels in enumerate(_list_feature_labels(A)):
            if labels:
                feature_labels.append((f"the columns of A[{k}]{suffix}", labels))
        # A Series of matrices or of vectors is labelled by k, on its only axis.
        column_labels.append((f"the first axis of A{suffix}", get_axis_labels(A, 0)))
        column_labels.append((f"the last axis of Y{suffix}", get_axis_labels(Y, -1)))
    check_label_order(feature_labels)
    check_label_order(column_labels)
    return feature_labels[0][1] if feature_labels else None
