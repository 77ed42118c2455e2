"""Completion of a long table, by label."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.io
from mpi_launch import mpiexec

import fastlrmr as lr
from fastlrmr._cli import main
from fastlrmr._federation.rows import _encode_rows, decode_rows, merge_rows

KEYS = {"row": "item", "column": "user", "value": "rating"}
RNG = np.random.default_rng(0)
X = RNG.normal(2, 1, size=(30, 2)) @ RNG.normal(1, 1, size=(2, 60))
ROWS, COLUMNS = RNG.permutation(np.argwhere(RNG.random(X.shape) < 0.6)).T
ITEMS = np.array([f"item {index}" for index in range(30)])
USERS = 2**60 + np.arange(60)  # which a float cannot hold
TABLE = pd.DataFrame({"item": ITEMS[ROWS], "user": USERS[COLUMNS], "rating": X[ROWS, COLUMNS]})


@pytest.fixture(scope="module")
def result():
    return lr.complete(TABLE, **KEYS)


@pytest.mark.parametrize(
    "items",
    [
        pd.Series(ITEMS),
        pd.Series(ITEMS, dtype=pd.CategoricalDtype([*ITEMS, "unused"])),
        pd.Series(np.arange(30) * -7, dtype="Int64"),
        pd.Series(np.arange(30) / 4),
        pd.Series(pd.date_range("2020", periods=30)),
        pd.Series(pd.date_range("2020", periods=30, tz="UTC")),
    ],
)
def test_labels_of_any_type_predict(items):
    result = lr.complete(TABLE.assign(item=items.array[ROWS]), **KEYS)
    assert list(pd.Series(result.row_labels)) == sorted(items)
    np.testing.assert_allclose(result.predict(items, USERS[:, None]), X.T, atol=1e-7)
    assert result.predict(items[3], int(USERS[5])) == pytest.approx(X[3, 5])


@pytest.mark.parametrize(
    "table",
    [
        TABLE.to_dict("list"),
        TABLE.to_records(index=False),
        TABLE.iloc[::-1],
        pd.concat([TABLE, TABLE.head(3).assign(rating=np.nan)]),
    ],
)
def test_every_form_of_table_gives_the_same_result(result, table):
    np.testing.assert_array_equal(lr.complete(table, **KEYS).X, result.X)


def test_an_unseen_label_gets_the_mean_line(result):
    np.testing.assert_allclose(result.predict("new", USERS), X.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(result.predict(ITEMS, 0), X.mean(axis=1), atol=1e-6)
    assert result.predict("new", 0.5) == pytest.approx(X.mean())
    assert result.predict([], []).shape == (0,)


@pytest.mark.parametrize(
    ("rows", "columns", "message"),
    [
        (3, USERS[0], "'item'.* type str"),
        ("item 3", "7", "'user'.* type number"),
        ([None], 1, "'item'.* missing"),
    ],
)
def test_a_label_of_another_type_is_refused(result, rows, columns, message):
    with pytest.raises(ValueError, match=message):
        result.predict(rows, columns)


@pytest.mark.parametrize(
    ("table", "keys", "message"),
    [
        (pd.concat([TABLE, TABLE.head(1)]), KEYS, f"item={ITEMS[ROWS[0]]} and user="),
        (TABLE, KEYS | {"row": "film"}, "no column 'film'"),
        (TABLE, {"row": "item"}, "three different columns"),
        (TABLE, KEYS | {"column": "item"}, "three different columns"),
        (X, KEYS, "must be a DataFrame"),
        (TABLE.assign(item=TABLE["item"].where(ROWS > 0)), KEYS, "'item' has missing labels"),
        (TABLE.assign(user=np.where(ROWS, COLUMNS, np.nan)), KEYS, "'user' has missing labels"),
        (TABLE.assign(item=[1, *ITEMS[ROWS[1:]]]), KEYS, "'item' mixes labels"),
        (TABLE.assign(rating="good"), KEYS, "'rating' must hold numbers"),
        (TABLE.assign(rating=np.inf), KEYS, "'rating' is inf"),
        (TABLE.assign(rating=np.nan), KEYS, "'rating' has no observed"),
        (TABLE.assign(rating=1j), KEYS, "'rating' must be real"),
        ({"item": [1], "user": [1, 2], "rating": [1]}, KEYS, "one length"),
    ],
)
def test_an_error_names_its_column(table, keys, message):
    with pytest.raises(ValueError, match=message):
        lr.complete(table, **keys)


def test_a_warning_lists_labels():
    rare_item = pd.DataFrame({"item": ["rare"], "user": USERS[:1], "rating": [1.0]})
    with pytest.warns(lr.ConvergenceWarning, match=r"rows \['rare'\]"):
        lr.complete(pd.concat([TABLE, rare_item]), **KEYS)


def test_new_users_need_no_refit():
    result = lr.complete(TABLE[COLUMNS < 50], **KEYS)
    unseen_item = pd.DataFrame({"item": ["new"], "user": USERS[-1:] + 1, "rating": [99.0]})
    estimate = result.estimate_columns(pd.concat([TABLE[COLUMNS >= 50], unseen_item]))
    expected = np.column_stack([X[:, 50:], X[:, :50].mean(axis=1)])
    np.testing.assert_allclose(estimate, expected[ITEMS.argsort()], atol=1e-6)


def test_a_pickle_keeps_the_labels(result):
    restored = pickle.loads(pickle.dumps(result))
    np.testing.assert_allclose(restored.predict(ITEMS, USERS[4]), X[:, 4], atol=1e-7)
    np.testing.assert_allclose(restored.estimate_columns(TABLE), result.X, atol=1e-7)


def save_table(path, mask):
    np.savez(path, item=ITEMS[ROWS[mask]], user=USERS[COLUMNS[mask]], rating=X[ROWS, COLUMNS][mask])


@pytest.mark.parametrize("name", ["out.npz", "out.mat"])
def test_a_result_file_has_the_labels(name, tmp_path):
    save_table(tmp_path / "in.npz", ROWS >= 0)
    options = [f"--{key}={value}" for key, value in KEYS.items()]
    assert main(["complete", str(tmp_path / "in.npz"), "-o", str(tmp_path / name), *options]) == 0
    if name == "out.mat":
        saved = scipy.io.loadmat(tmp_path / name, squeeze_me=True)
    else:
        with np.load(tmp_path / name, allow_pickle=False) as file:
            saved = dict(file)
    assert saved["row_labels"].tolist() == sorted(ITEMS)
    assert saved["column_labels"].tolist() == USERS.tolist()
    np.testing.assert_allclose(saved["U"] @ saved["B"], X[ITEMS.argsort()], atol=1e-7)


@pytest.mark.parametrize(
    "message",
    [
        np.empty(0),
        np.full(5, np.nan),
        _encode_rows(9, np.array([9])),
        _encode_rows(9, np.array([[1]])),
        _encode_rows([9], np.array([1])),
        _encode_rows(None, np.array(["a"])),
        _encode_rows(None, np.array([{}])),
    ],
)
def test_one_rank_with_invalid_rows_does_not_change_the_union(message):
    valid_messages = [_encode_rows(9, np.array(rows)) for rows in ([0, 4], [4, 8])]
    n, rows = decode_rows(merge_rows([message, *valid_messages]))
    assert (n, rows.tolist()) == (9, [0, 4, 8])


RANK_SCRIPT = """
import warnings, numpy as np, pytest, fastlrmr as lr, fastlrmr.mpi
from mpi4py import MPI
warnings.simplefilter("ignore")
rank, rng = MPI.COMM_WORLD.rank, np.random.default_rng(0)
X = rng.normal(size=(40, 2)) @ rng.normal(size=(2, 90)) * np.exp(3 * rng.normal(size=(40, 1)))
M = np.where(rng.random(X.shape) < 0.6, X, np.nan)
M[3] = M[:, 4] = M[7, :30] = np.nan
own = slice(30 * rank, 30 * rank + 30)
expected = lr.complete(M, nodes=[30] * 3)
result = lr.mpi.complete(M[:, own])
assert result.prior.units.has_scales and result.undetermined_rows == [3]
np.testing.assert_allclose(result.X, expected.X[:, own], rtol=1e-6, atol=1e-9)

rows, columns = np.nonzero(~np.isnan(M[:, own]))
table = {"i": rows.astype(str), "u": columns + own.start, "y": M[:, own][rows, columns]}
result = lr.mpi.complete(table, row="i", column="u", value="y")
np.testing.assert_allclose(result.predict("7", own.start), X[7, own.start], rtol=1e-6)
with pytest.raises(ValueError, match="'i' must hold labels of type str"):
    lr.mpi.complete(table | ({"i": rows} if rank == 0 else {}), row="i", column="u", value="y")
with pytest.raises(ValueError, match="same n"):
    lr.mpi.complete(M[rank // 2 :, own])

result = lr.mpi.complete(M[:, own] * (np.inf if rank == 0 else 1))
assert result.X.shape == (40, 30) and np.isnan(result.X).all() == (rank == 0)
"""


def test_ranks_agree_on_the_rows_and_the_units(tmp_path):
    job = mpiexec(3, "-c", RANK_SCRIPT, cwd=tmp_path)
    assert job.returncode == 0, job.stderr
