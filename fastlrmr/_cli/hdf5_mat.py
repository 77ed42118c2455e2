"""Read a variable of a v7.3 .mat file, which is HDF5, as `scipy.io.loadmat` reads older ones."""

from typing import Any

import h5py
import numpy as np
import scipy.sparse

from .._base.sparse import check_sparse_indices
from .._base.types import Array

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_CLASSES = {"double", "single", "logical", *_INTEGERS, "cell", "canonical empty"}


def read_variable(node: h5py.Dataset | h5py.Group) -> Any:
    """Return an array in MATLAB's shape, a sparse matrix, or an array of objects for a cell."""
    kind = np.bytes_(node.attrs.get("MATLAB_class", "double")).decode()
    if kind not in _CLASSES:
        raise ValueError(f"it holds a MATLAB {kind} where numbers belong")
    if "MATLAB_sparse" in node.attrs:
        return _read_sparse(node)
    if node.attrs.get("MATLAB_empty"):  # what is stored is its size
        return np.empty(node[()].ravel(), object if kind == "cell" else float)
    if kind == "cell":
        return np.frompyfunc(lambda link: read_variable(node.file[link]), 1, 1)(node[()].T)
    return _read_numbers(node).T


def _read_numbers(node: h5py.Dataset) -> Array:
    """Complex numbers are stored as pairs, whose parts may be integers."""
    if node.dtype.names is None:
        return node[()]
    part = np.float32 if node.dtype["real"].char == "f" else np.float64
    pairs = node[()].astype([("real", part), ("imag", part)], copy=False)
    return pairs.view(np.result_type(part, np.complex64))


def _read_sparse(group: h5py.Group) -> Any:
    shape = int(group.attrs["MATLAB_sparse"]), len(group["jc"]) - 1
    if "data" not in group:  # all zeros
        return scipy.sparse.csc_array(shape)
    matrix = scipy.sparse.csc_array((_read_numbers(group["data"]), group["ir"], group["jc"]), shape)
    check_sparse_indices(group.name.lstrip("/"), matrix)
    return matrix
