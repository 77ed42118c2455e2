"""Read A and Y from a .npz or a .mat file."""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from .._data.observations import get_table_keys
from .variables import ContentError, convert_to_dense, is_mat, open_variables


def _list_cell_entries(cell: Any) -> list[Any]:
    """Return the entries of a cell array. An empty one, such as [], is a task of no rows."""
    entries = list(cell.ravel(order="F"))
    model = next((entry for entry in entries if 0 not in entry.shape), np.empty((0, 0)))
    no_rows = np.empty((0, model.shape[-1]), model.dtype)  # [] is double, even among singles
    return [no_rows if 0 in entry.shape else entry for entry in entries]


def _convert_matlab_problem(A: Any, Y: Any) -> tuple[Any, Any]:
    """Bring MATLAB's m x n x q arrays and cell arrays to the forms that the solver takes."""
    y_is_cell = Y.dtype == object
    # Each y_k is made a column, which cannot pass for a row of Y when m = q.
    Y = (
        [np.reshape(convert_to_dense(y), (-1, 1)) for y in _list_cell_entries(Y)]
        if y_is_cell
        else convert_to_dense(Y)
    )
    if A.dtype == object:
        return _list_cell_entries(A), Y
    q = len(Y) if y_is_cell else Y.shape[-1]
    if A.ndim == 2 and q == 1:  # MATLAB drops a last dimension of 1
        return [A], Y
    if A.ndim != 3:
        raise ContentError(f"has an A of size {A.shape}; it must be m x n x q, or a cell array")
    if not y_is_cell and Y.shape != A.shape[::2]:
        raise ContentError(
            f"must hold A as m x n x q and Y as m x q. A is {A.shape}, so Y should be "
            f"{A.shape[::2]}, but it is {Y.shape}"
        )
    return A.transpose(2, 0, 1), Y


def read_problem(path: Path) -> tuple[Any, Any]:
    """Return A and Y as `recover` takes them, or raise a ValueError that names the file."""
    with open_variables(path, ["A", "Y"]) as variables:
        A, Y = variables["A"], variables["Y"]
        return _convert_matlab_problem(A, Y) if is_mat(path) else (A, Y)


def read_matrix(path: Path, options: dict[str, Any]) -> tuple[Any]:
    """Return the long table that `options` name, the variable M, or what `save_npz` wrote."""
    if keys := get_table_keys(*map(options.get, ("row", "column", "value"))):
        with open_variables(path, keys) as variables:
            return ({key: np.squeeze(convert_to_dense(variables[key])) for key in keys},)
    if not is_mat(path):
        with open_variables(path, [], ["M", "format"]) as variables:
            if variables:  # a user's own variable "format" may stand beside M
                return (variables["M"] if "M" in variables else scipy.sparse.load_npz(path),)
    with open_variables(path, ["M"]) as variables:
        return (variables["M"],)
