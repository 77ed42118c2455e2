"""Agree on the rows of a completion: those in which any node has an entry."""

import json
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._base.linalg import upper_median
from .._base.types import Array
from .._data.entries import Entries
from .._data.line_labels import factorize_labels, get_label_type, to_labels
from .._data.observations import Axes, Observations
from .handshake import MAX_SIZE_RATIO

_LABEL_TYPES = ("number", "str")


class Rows(NamedTuple):
    n: int | None  # of a matrix, with its empty rows; None for a long table
    labels: Array

    def replace_in(self, axes: Axes) -> Axes:
        """Return a node's axes, with these rows in place of its own."""
        shape = self.n or len(self.labels), axes.shape[1]
        return replace(axes, row_labels=self.labels, shape=shape)


def _encode_rows(n: int | None, labels: Array) -> Array:
    """Return the fields of `Rows` as JSON, with four bytes in each number."""
    text = json.dumps([n, labels.tolist()]).encode()
    return np.frombuffer(text + b" " * (-len(text) % 4), "<u4").astype(float)


def decode_rows(numbers: Array) -> Rows | None:
    """Return what `_encode_rows` was given, or None for any other numbers."""
    try:
        with np.errstate(invalid="ignore"):
            n, values = json.loads(numbers.astype("<u4").tobytes())
        labels = to_labels("rows", values)
        is_valid = labels.ndim == 1 and get_label_type(labels) in _LABEL_TYPES
        if n is not None:
            is_valid &= (
                type(n) is int
                and labels.dtype.kind == "i"
                and 0 <= labels.min() <= labels.max() < n
            )
    except (IndexError, RecursionError, TypeError, ValueError):
        return None
    return Rows(n, labels) if is_valid else None


def compute_max_length(lengths: Array) -> int:
    """Return the longest message of rows that counts, given the length of each node's."""
    return int(MAX_SIZE_RATIO * upper_median(np.nan_to_num(lengths, posinf=0)))


def merge_rows(messages: list[Array]) -> Array:
    """Return the union of the labels, of the nodes with the most common n and type of label."""
    claims = [claim for claim in map(decode_rows, messages) if claim]
    if not claims:
        return np.empty(0)
    kinds = [(n, get_label_type(labels)) for n, labels in claims]
    mode = Counter(kinds).most_common(1)[0][0]
    parts = [labels for (_, labels), kind in zip(claims, kinds, strict=True) if kind == mode]
    return _encode_rows(mode[0], factorize_labels("rows", np.concatenate(parts))[0])


def _get_matrix_height(axes: Axes) -> int | None:
    return None if axes.table_keys else axes.shape[0]


def encode_own_rows(axes: Axes) -> Array:
    """Return the rows in which a node has entries."""
    if (label_type := get_label_type(axes.row_labels)) not in _LABEL_TYPES:
        raise ValueError(
            f"across processes, column {axes.table_keys[0]!r} must hold numbers or strings; got "
            f"labels of type {label_type}"
        )
    return _encode_rows(_get_matrix_height(axes), axes.row_labels)


def adopt_rows(observations: Observations, rows: Rows) -> Entries:
    """Return those of a node's entries that are in the agreed rows."""
    if rows.n != (n := _get_matrix_height(observations.axes)):
        raise ValueError(
            f"every node must have the same n in M's shape (n, q), or pass a long table; this "
            f"node has n={n}, and most have n={rows.n}"
        )
    return observations.reindex_rows(rows.labels)
