"""A sparse matrix with an invalid index is rejected before SciPy follows it."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastlrmr as lr

P = lr.make_problem(n=20, q=30, rank=1, m=12, completion=True)


def make_corrupt_matrix(format_name, index):
    matrix = P.M.asformat(format_name)
    if format_name == "lil":
        matrix.rows[3][0] = index
    else:
        (matrix.coords[0] if format_name == "coo" else matrix.indices)[5] = index
    return matrix


@pytest.mark.parametrize("index", [-1, 30, 2**30])
@pytest.mark.parametrize("format_name", ["csr", "csc", "coo", "lil"])
def test_an_index_out_of_range_is_rejected(format_name, index):
    matrix = make_corrupt_matrix(format_name, index)
    with pytest.raises(ValueError, match="M is a corrupt sparse matrix"):
        lr.complete(matrix)
    with pytest.raises(ValueError, match=r"A\[1\] is a corrupt sparse matrix"):
        lr.recover([P.M, matrix], np.ones((20, 2)))


@pytest.mark.parametrize("offsets", [[0, 2**30, 2], [0, 2**30, 0]])
def test_decreasing_offsets_are_rejected(offsets):
    matrix = sparse.csr_array(np.eye(2))
    matrix.indptr[:] = offsets
    with pytest.raises(ValueError, match="non-decreasing"):
        lr.complete(matrix)


def test_a_sparse_frame_with_a_numeric_fill_value_is_ambiguous():
    frame = pd.DataFrame(P.M.toarray()).astype(pd.SparseDtype(float, 0))
    with pytest.raises(ValueError, match=r"fill_value=0.*to_coo\(\) if they are missing"):
        lr.complete(frame)
    assert P.error(lr.complete(frame.sparse.to_coo())) < 1e-8


def test_a_sparse_frame_that_fills_with_nan_is_read():
    dense = np.where(P.M.toarray() == 0, np.nan, P.X)
    assert P.error(lr.complete(pd.DataFrame(dense).astype(pd.SparseDtype(float)))) < 1e-8


@pytest.mark.parametrize("missing", [None, pd.NA], ids=repr)
def test_none_and_na_are_missing_entries(missing):
    rows = [[entry or missing for entry in row] for row in P.M.toarray().tolist()]
    for M in (rows, np.array(rows, object), pd.DataFrame(rows, dtype=object)):
        assert P.error(lr.complete(M)) < 1e-8


@pytest.mark.parametrize("matrix_type", [sparse.lil_array, sparse.dok_array])
def test_assigning_zero_stores_no_observation(matrix_type):
    matrix = matrix_type((2, 2))
    matrix[0, 0] = 0
    with pytest.raises(ValueError, match="no observed entries"):
        lr.complete(matrix)
