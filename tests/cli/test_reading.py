"""The command reads files as NumPy and MATLAB users save them, and explains those it cannot."""

import io
import struct

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from cli_files import (
    SAVERS,
    P,
    as_stored,
    assert_refused,
    cell,
    estimate,
    measured,
    save,
    store_v73,
)

import fastlrmr as lr


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("dtype", ["f8", "f4", "c16", "c8", "i1", "?"])
def test_every_format_and_type_is_read(run, name, dtype):
    p = lr.make_problem(20, 30, 2, 24, dtype=dtype) if dtype[0] in "fc" else P
    A = {"i1": np.sign(p.A), "?": p.A > 0}.get(dtype, p.A).astype(dtype)
    save(name, A, measured(A, p.X))
    status, _, errors = run(f"recover {name} --rank 2 -o out.npz")
    assert (status, errors) == (0, "")
    assert estimate().dtype == p.X.dtype
    assert p.error(estimate()) < (1e-4 if dtype in ("f4", "c8") else 1e-8)


@pytest.mark.parametrize("name", ["v7.mat", "v73.mat"])
@pytest.mark.parametrize("matrix", [np.asarray, scipy.sparse.csc_matrix])
def test_cell_arrays_may_be_ragged_and_sparse(run, name, matrix):
    A = cell([matrix(P.A[k, k % 5 :]) for k in range(30)])
    SAVERS[name](name, {"A": A, "Y": cell([P.Y[k % 5 :, k, None] for k in range(30)])})
    assert run(f"recover {name} -o out.npz")[0] == 0
    assert P.error(estimate()) < 1e-8


@pytest.mark.parametrize("name", ["v7.mat", "v73.mat"])
def test_y_may_be_sparse(run, name):
    save(name, P.A, scipy.sparse.csc_matrix(P.Y))
    assert run(f"recover {name} -o out.npz")[0] == 0
    assert P.error(estimate()) < 1e-8


def tasks(matrices, X=P.X):
    Y = [A_k @ x[:, None] for A_k, x in zip(matrices, X.T, strict=True)]
    return {"A": cell(matrices), "Y": cell(Y)}


def dense(A, X):
    return {"A": A.transpose(1, 2, 0), "Y": measured(A, X)}


def replace_first_task(A_0, y_0):
    return {"A": cell([A_0, *P.A[1:]]), "Y": cell([y_0, *P.Y.T[1:, :, None]])}


SQUARE = lr.make_problem(n=10, q=24, rank=2, m=24)
COMPLEX = lr.make_problem(n=20, q=30, rank=2, m=24, dtype=complex)
# Each has its variables, the true X, and the first column that the data determines.
MATLAB_CASES = {
    "complex sparse": (tasks([*map(scipy.sparse.csc_array, COMPLEX.A)]), P.X, 0),
    "a sparse task of zeros": (tasks([scipy.sparse.csc_array((5, 20)), *P.A[1:]]), P.X, 1),
    "a task of one row": (replace_first_task(P.A[0, :1], P.Y[:1, :1]), P.X, 1),
    "a task of no rows": (replace_first_task(P.A[0, :0], P.Y[:0, :1]), P.X, 1),
    "a task that is []": (replace_first_task(np.empty((0, 0)), np.empty((0, 0))), P.X, 1),
    "n = 1": (dense(P.A[..., :1], P.X[:1]), P.X[:1], 0),
    "n = 1, in cells": (tasks(P.A[..., :1], P.X[:1]), P.X[:1], 0),
    "q = 1": ({"A": P.A[0], "Y": P.Y[:, :1]}, P.X[:, :1], 0),
    "q = 1, in cells": (tasks(P.A[:1], P.X[:, :1]), P.X[:, :1], 0),
    "m = q, with a cell for Y": (
        dense(SQUARE.A, SQUARE.X) | {"Y": cell(SQUARE.Y.T[..., None])},
        SQUARE.X,
        0,
    ),
}


@pytest.mark.parametrize("name", ["v7.mat", "v73.mat"])
@pytest.mark.parametrize(("variables", "X", "first"), MATLAB_CASES.values(), ids=MATLAB_CASES)
def test_every_size_and_kind_of_task_is_read(run, name, variables, X, first):
    SAVERS[name](name, variables)
    status, _, errors = run(f"recover {name} -o out.npz")
    assert (status, errors) == (0, "")
    np.testing.assert_allclose(estimate()[:, first:], X[:, first:], rtol=0, atol=1e-7)


def test_complex_integers_are_read(run):
    A = np.round(100 * COMPLEX.A)
    pairs = as_stored(A).T.astype([("real", np.int16), ("imag", np.int16)])
    save("v73.mat", pairs, measured(A))
    assert run("recover v73.mat -o out.npz")[0] == 0
    assert P.error(estimate()) < 1e-8


def encode_matlab_string(name):
    """Return a string variable as MATLAB writes it into a v6 file: an opaque object."""

    def element(kind, content):
        return struct.pack("=II", kind, len(content)) + content + bytes(-len(content) % 8)

    file = io.BytesIO()
    scipy.io.savemat(file, {"handle": np.array([0xDD000000, 2, 1, 1, 1, 1], np.uint32)})
    texts = b"".join(element(1, text) for text in (name, b"MCOS", b"string"))
    return element(14, element(6, struct.pack("=II", 17, 0)) + texts + file.getvalue()[128:])


def save_with_strings(name, variables):
    SAVERS[name](name, variables)
    if name == "v73.mat":
        with h5py.File(name, "r+") as file:
            file.create_group("#subsystem#")
            store_v73(file, "note", np.ones((6, 1), np.uint32)).attrs["MATLAB_class"] = b"string"
        return
    with open(name, "r+b") as file:
        header = file.read(128)
        rest = file.read()
        file.seek(0)
        file.write(header + encode_matlab_string(b"note") + rest + encode_matlab_string(b"title"))


@pytest.mark.parametrize("name", ["v7.mat", "v73.mat"])
def test_matlab_strings_beside_the_problem_are_ignored(run, name):
    save_with_strings(name, dense(P.A, P.X))
    assert run(f"recover {name} -o out.npz")[::2] == (0, "")
    assert P.error(estimate()) < 1e-8
    save_with_strings(name, {"Y": P.Y})
    assert_refused(run(f"recover {name} -o out.npz"), "no variable A; its variables: Y")


def test_text_in_a_v73_file_is_not_taken_for_numbers(run):
    save("v73.mat", P.A, np.ones_like(P.Y, np.uint16))
    with h5py.File("v73.mat", "r+") as file:
        file["Y"].attrs["MATLAB_class"] = np.bytes_("char")
    assert_refused(run("recover v73.mat -o out.npz"), "a MATLAB char where numbers belong")


@pytest.mark.parametrize("name", SAVERS)
def test_a_missing_variable_lists_those_in_the_file(run, name):
    SAVERS[name](name, {"a": P.A, "Y": P.Y, "notes": np.ones((1, 1))})
    assert_refused(run(f"recover {name} -o out.npz"), "no variable A; its variables: Y, a, notes")


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("kept", [0, 0.001, 0.5, 0.99])
def test_a_truncated_file_is_refused(run, directory, name, kept):
    save(name, P.A, P.Y)
    content = (directory / name).read_bytes()
    (directory / name).write_bytes(content[: int(kept * len(content))])
    assert_refused(run(f"recover {name} -o out.npz"), f"cannot read {name}")


@pytest.mark.parametrize(
    ("name", "variables", "words"),
    [
        ("v7.mat", {"A": P.A, "Y": P.Y}, "A as m x n x q"),
        ("v73.mat", {"A": P.A[0], "Y": P.Y}, "it must be m x n x q"),
        ("v7.mat", {"A": {"field": 1}, "Y": P.Y}, "it must be m x n x q"),
        ("plain.npz", {"A": P.A, "Y": P.Y.T}, "Y should be (24, 30)"),
        ("plain.npz", {"A": P.A, "Y": P.Y * np.nan}, "Y[0, 0] is nan"),
        ("plain.npz", {"A": cell(list(P.A)), "Y": P.Y}, "Object arrays cannot be loaded"),
    ],
)
def test_wrong_contents_are_refused(run, name, variables, words):
    SAVERS[name](name, variables)
    assert_refused(run(f"recover {name} -o out.npz"), words)


def test_a_variable_named_format_does_not_hide_m(run):
    np.savez("in.npz", M=P.X, format="ratings")
    assert run("complete in.npz -o out.npz")[::2] == (0, "")
    assert P.error(estimate()) < 1e-8


def test_a_damaged_matrix_file_gets_a_recipe(run, directory):
    (directory / "in.npz").write_bytes(b"not a zip")
    assert_refused(run("complete in.npz -o out.npz"), "numpy.savez(file, M=M)")


@pytest.mark.parametrize(
    "command", ["complete bad.npz", "complete bad.mat", "recover bad.mat", "recover cell.mat"]
)
def test_a_sparse_index_out_of_range_is_rejected(run, command):
    matrix = scipy.sparse.csc_array(P.Y)
    matrix.indices[len(P.Y) - 1] = 2**30
    scipy.sparse.save_npz("bad.npz", matrix)
    scipy.io.savemat("bad.mat", {"M": matrix, "A": P.A.transpose(1, 2, 0), "Y": matrix})
    scipy.io.savemat("cell.mat", {"A": cell([matrix]), "Y": P.Y[:, :1]})
    assert_refused(run(f"{command} -o out.npz"), "corrupt sparse matrix")
