"""Every public function reads lists, masked arrays and tables in the same way."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastlrmr as lr
from fastlrmr._base.arrays import to_array

P = lr.make_problem(n=6, q=20, rank=1, m=10)
RNG = np.random.default_rng(0)


def add_flag_column(matrix):
    return np.c_[matrix[:, :-1], matrix[:, -1] > 0]


MATRIX = add_flag_column(P.A[0])  # (10, 6)
A = np.array([MATRIX, *P.A[1:]])
Y = np.einsum("kmn,nk->mk", A, P.X)
CALLS = {
    "recover": lambda a: lr.recover([a, *A[1:]], Y, 1).X,
    "recover, beside sparse": lambda a: lr.recover([a, *map(scipy.sparse.csr_array, A[1:])], Y).X,
    "estimate_columns, A": lambda a: lr.recover(A, Y, 1).estimate_columns([a], Y[:, :1]),
    "estimate_columns, Y": lambda a: lr.recover(A, Y, 1).estimate_columns(A[:6], a),
    "geometric_median": lr.geometric_median,
    "federated_pca": lambda a: lr.federated_pca([a, a], 2).U,
    "subspace_distance": lambda a: lr.subspace_distance(a, P.A[1]),
    "subspace_median": lambda a: lr.subspace_median([a, a]),
    "Problem.error": lr.make_problem(n=10, q=6, rank=1, m=3).error,
    "mri.reconstruct": lambda a: lr.mri.reconstruct([a] * 4, np.ones((4, 10, 6), bool)),
}
FORMS = {
    "floats and booleans": pd.DataFrame(MATRIX).astype({5: bool}),
    "nullable": pd.DataFrame(MATRIX).astype("Float64").astype({5: "boolean"}),
    "objects": MATRIX.astype(object),
    "xarray": xr.DataArray(MATRIX),
    "nothing masked": np.ma.array(MATRIX, mask=False),
    "rows as Series": [pd.Series(row) for row in MATRIX],
}
MASKED = np.ma.masked_greater(MATRIX, 1)
every_function = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@every_function
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_result_of_the_array(call, form):
    assert_allclose(call(form), call(MATRIX), rtol=0, atol=1e-9)


@every_function
@pytest.mark.parametrize(
    "masked",
    [MASKED, list(MASKED), [list(row) for row in MASKED]],
    ids=["whole", "rows", "entries"],
)
def test_hidden_values_are_never_used(call, masked):
    with pytest.raises(ValueError, match="masked"):
        call(masked)


def test_masked_weights_are_refused():
    with pytest.raises(ValueError, match="weights has masked entries"):
        lr.geometric_median(np.eye(3), np.ma.masked_equal([1, 1, 9], 9))


def test_masked_sampling_masks_are_refused():
    masks = np.ma.array(np.ones((2, 3, 3), bool), mask=[np.eye(3)] * 2)
    for call in (lr.operators.MaskedFourier, lambda m: lr.mri.reconstruct(np.ones(m.shape), m)):
        with pytest.raises(ValueError, match="masks has masked entries"):
            call(masks)


def test_k_space_may_be_masked_where_it_was_not_sampled():
    kspace = RNG.normal(size=(8, 6, 6))
    masks = RNG.random((8, 6, 6)) < 0.8
    hidden = np.ma.array(kspace, mask=~masks)
    assert_array_equal(lr.mri.reconstruct(hidden, masks), lr.mri.reconstruct(kspace, masks))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (pd.DataFrame({"x": [1.0, 2.0], "id": [1, "2"]}), r"T\[1, 1\] is a str"),
        (pd.DataFrame({"x": [1.0, 2.0], "on": pd.array([True, None])}), r"T\[1, 1\] is a NAType"),
        (scipy.sparse.csr_array(MATRIX), "T is a csr_array"),
        (xr.Dataset({"x": ("i", [1.0])}), "T cannot be read as an array"),
        ([[1, 2], [3]], "parts of T must all have one shape"),
    ],
)
def test_what_is_not_numbers_is_named(values, message):
    with pytest.raises(ValueError, match=message):
        to_array("T", values)


@pytest.mark.parametrize(("entry", "dtype"), [(Decimal(2), float), (np.complex64(2j), complex)])
def test_objects_become_real_unless_one_is_complex(entry, dtype):
    array = to_array("T", np.array([True, entry], object))
    assert_array_equal(array, np.array([1, dtype(entry)]), strict=True)


def test_an_array_is_not_copied():
    for form in (MATRIX, FORMS["xarray"], FORMS["nothing masked"]):
        assert np.shares_memory(to_array("T", form), MATRIX)
