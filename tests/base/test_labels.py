"""Labelled inputs are matched by position, unless their labels contradict that."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastlrmr as lr

P = lr.make_problem(n=4, q=6, rank=1, m=10)
A = [pd.DataFrame(matrix, columns=list("abcd")) for matrix in P.A]
Y = pd.DataFrame(P.Y)
PCA = pickle.loads(pickle.dumps(lr.federated_pca(A, 1)))
LABELLED_A = xr.DataArray(P.A, [("k", range(6)), ("row", range(10)), ("feature", list("abcd"))])


def solve():
    return pickle.loads(pickle.dumps(lr.recover(A, Y, 1)))


# Each passes one labelled axis through `order`, which keeps or reverses it.
CALLS = {
    "PCA shards": lambda order: lr.federated_pca([A[0], A[1].iloc[:, order]], 1),
    "PCA transform": lambda order: PCA.transform(A[0].iloc[:, order]),
    "PCA transform of one sample": lambda order: PCA.transform(A[0].iloc[0, order]),
    "features": lambda order: lr.recover([A[0].iloc[:, order], *A[1:]], Y, 1),
    "features of an operator": lambda order: lr.operators.PerColumn([A[0], A[1].iloc[:, order]]),
    "features of shards": lambda order: lr.recover([(A, Y), (LABELLED_A[..., order], Y)], rank=1),
    "features of new columns": lambda order: solve().estimate_columns(
        [A[0].iloc[:, order]], Y[[0]]
    ),
    "rows of Y": lambda order: lr.recover(A, Y.iloc[order], 1),
    "rows of y_k": lambda order: lr.recover(A, [Y[k].iloc[order] for k in Y], 1),
    "rows of an xarray": lambda order: lr.recover(LABELLED_A[:, order], Y, 1),
    "columns of Y": lambda order: lr.recover(LABELLED_A, Y.iloc[:, order], 1),
    "columns of shards": lambda order: lr.recover([(P.A, Y), (P.A, Y.iloc[:, order])], rank=1),
    "points": lambda order: lr.aggregators.Mean()([A[0].iloc[0], A[0].iloc[1, order]]),
    "weights": lambda order: lr.geometric_median(A[0], abs(Y[0]).iloc[order]),
    "bases": lambda order: lr.subspace_median([A[0], A[1].iloc[order]]),
    "subspace distance": lambda order: lr.subspace_distance(A[0], A[0].iloc[order]),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_labels_in_different_orders_are_rejected(call):
    call(slice(None))
    with pytest.raises(ValueError, match=r"the label .* is at index .*\.reindex\(\)"):
        call(slice(None, None, -1))


def test_a_shared_name_at_another_index_is_rejected():
    with pytest.raises(ValueError, match=r"'c' is at index 1 in .*shards\[1\], but at index 2"):
        lr.federated_pca([A[0], A[1].set_axis(list("acde"), axis=1)], 1)


def test_labels_that_do_not_conflict_are_ignored():
    filtered = [matrix.set_axis(range(0, 20, 2)) for matrix in A]
    renamed = [A[0].set_axis(list("wxyz"), axis=1), *A[1:]]
    expected = lr.recover(P.A, P.Y, 1).X
    for matrices in (filtered, renamed):
        np.testing.assert_allclose(lr.recover(matrices, Y, 1).X, expected)


def test_each_task_may_have_its_own_row_order():
    matrices = [matrix.sample(frac=1, random_state=k) for k, matrix in enumerate(A)]
    vectors = [Y[k].reindex(matrix.index) for k, matrix in enumerate(matrices)]
    assert P.error(lr.recover(matrices, vectors, 1)) < 1e-8
