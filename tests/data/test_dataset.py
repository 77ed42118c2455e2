"""How Y is read when m = q, so that its rows could pass for the y_k."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import fastlrmr as lr
from fastlrmr._data.dataset import load

P = lr.make_problem(n=5, q=8, rank=1, m=8)


def cell(entries):
    """Return a cell array as `scipy.io.loadmat` does."""
    array = np.empty((1, len(entries)), object)
    for k, entry in enumerate(entries):
        array[0, k] = entry
    return array


MATRICES = {"array": P.A, "list": list(P.A), "cell": cell(P.A)}
MEASUREMENTS = {
    "column vectors": list(P.Y.T[..., None]),
    "Series": [pd.Series(y) for y in P.Y.T],
    "xarray vectors": list(xr.DataArray(P.Y.T)),
    "cell": cell(P.Y.T[..., None]),
    "a Series of lists": pd.Series(P.Y.T.tolist()),
    "nested columns": P.Y.T[..., None].tolist(),
    "DataFrame": pd.DataFrame(P.Y),
    "DataFrame's objects": P.Y.astype(object),
}


@pytest.mark.parametrize("A", MATRICES.values(), ids=MATRICES)
@pytest.mark.parametrize("Y", MEASUREMENTS.values(), ids=MEASUREMENTS)
def test_y_is_never_transposed(A, Y):
    assert_array_equal(load(A, Y).y, P.Y.T.ravel())


@pytest.mark.parametrize("form", ["list", "cell"])
def test_flat_arrays_are_columns_beside_a_list(form):
    assert_array_equal(load(MATRICES[form], list(P.Y.T)).y, P.Y.T.ravel())


@pytest.mark.parametrize(
    ("form", "Y"), [("array", list(P.Y)), ("array", P.Y.tolist()), ("list", P.Y.T.tolist())]
)
def test_an_ambiguous_list_is_rejected(form, Y):
    with pytest.raises(ValueError, match=r"np.column_stack\(Y\) if it holds the y_k"):
        load(MATRICES[form], Y)


def test_a_list_of_one_measurement_is_not_ambiguous():
    assert_array_equal(load(np.ones((1, 1, 3)), [[2.0]]).y, [2])
