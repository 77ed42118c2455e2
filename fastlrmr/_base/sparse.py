"""Validate a SciPy sparse matrix before any compiled routine follows its indices."""

from copy import copy
from typing import Any

import scipy  # which loads a subpackage on first use


def check_sparse_indices(name: str, matrix: Any) -> None:
    """Raise if `matrix` is sparse and an index is out of range. Other values are ignored.

    SciPy's compressed constructors and file readers skip this check, and its conversions and
    products then read and write out of bounds.
    """
    if not scipy.sparse.issparse(matrix):
        return
    try:
        if matrix.format == "coo":
            scipy.sparse.coo_array((matrix.data, matrix.coords), matrix.shape)  # checks the range
        elif matrix.format == "lil":
            _check_compressed_indices(matrix.tocsr())  # copies the indices without following them
        elif matrix.format in ("csr", "csc", "bsr"):
            _check_compressed_indices(matrix)
    except ValueError as error:
        raise ValueError(f"{name} is a corrupt sparse matrix: {error}") from None


def _check_compressed_indices(matrix: Any) -> None:
    # check_format skips this test if the last offset is not positive.
    if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
        raise ValueError("indptr must be a non-decreasing sequence")
    copy(matrix).check_format(full_check=True)  # it rebinds the attributes of its matrix
