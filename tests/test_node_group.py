"""Each method of `NodeGroup` equals a naive NumPy version, for every form of input."""

import numpy as np
import pytest
from oracles import Dense, error, measure, node_round
from scipy.sparse import csr_array

import fastlrmr as lr

N = 13
Q = 11
M = 20
RANK = 2
NODE_COUNT = 3


def create_problem(dtype=float):
    return lr.make_problem(N, Q, RANK, M, noise=0.1, dtype=dtype, seed=3)


def create_bases(dtype=float):
    """Return one basis for each node. They are not orthonormal."""
    parts = np.random.default_rng(0).standard_normal((2, NODE_COUNT, N, RANK))
    return parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]


def split_data(A, Y, split):
    """Return each node's list of A_k, list of y_k and column indices."""
    columns = np.arange(len(A))
    if split == "columns":
        parts = np.array_split(columns, NODE_COUNT)
        return [([A[k] for k in part], [Y[k] for k in part], part) for part in parts]
    A_parts, y_parts = ([np.array_split(entry, NODE_COUNT) for entry in data] for data in (A, Y))
    return [
        ([parts[node] for parts in A_parts], [parts[node] for parts in y_parts], columns)
        for node in range(NODE_COUNT)
    ]


def compute_spectral_basis(A, Y):
    limit = 9 * np.mean(abs(np.concatenate(Y)) ** 2)
    X0 = [A_k.conj().T @ np.where(abs(y) ** 2 > limit, 0, y) for A_k, y in zip(A, Y, strict=True)]
    return np.linalg.svd(np.transpose(X0))[0][:, :RANK]


def assert_matches_oracle(group, A, Y, tolerance=1e-10):
    """`A` and `Y` list the A_k and the y_k."""
    A, Y = ([entry.astype(group.dtype) for entry in data] for data in (A, Y))
    shards = split_data(A, Y, group.split)
    bases = create_bases(group.dtype)
    for U in (bases[0], bases):
        node_bases = np.broadcast_to(U, bases.shape)
        fits = [node_round(*shard[:2], V) for shard, V in zip(shards, node_bases, strict=True)]
        coefficients, gradients, residuals = zip(*fits, strict=True)
        expected_B = np.stack(coefficients) if group.split == "rows" else np.hstack(coefficients)
        assert group.fit_coefficients(U).shape == expected_B.shape
        assert error(group.fit_coefficients(U), expected_B) < tolerance
        assert error(group.compute_gradients(U), np.stack(gradients)) < tolerance
        B = expected_B[0] if group.split == "rows" else expected_B[::-1]
        for node, (A_l, Y_l, columns) in enumerate(shards):
            y = np.concatenate(Y_l)
            expected = np.linalg.norm(np.concatenate(residuals[node])) / np.linalg.norm(y)
            assert group.compute_residuals(U)[node] == pytest.approx(expected, tolerance)
            X = node_bases[node] @ B[:, columns]
            expected = error(np.concatenate(list(map(np.matmul, A_l, X.T))), y)
            assert group.compute_residuals(U, B)[node] == pytest.approx(expected, tolerance)
    for U, shard in zip(group.compute_spectral_bases(RANK), shards, strict=True):
        assert lr.subspace_distance(U, compute_spectral_basis(*shard[:2])) < tolerance
        np.testing.assert_allclose(U.conj().T @ U, np.eye(RANK), atol=1e-10)


@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.parametrize("dtype", ["float64", "complex128", "float32", "complex64"])
def test_every_method_matches_the_oracle(dtype, split):
    p = create_problem(dtype)
    p.Y[3, 5] = 20  # which the spectral initialisation truncates
    group = lr.NodeGroup(p.A, p.Y, nodes=NODE_COUNT, split=split)
    assert_matches_oracle(group, p.A, p.Y.T, 1e3 * float(np.finfo(dtype).eps))


@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.parametrize("form", ["generated", "sparse", "ragged", "shards", "complex_y"])
def test_every_input_form_matches_the_oracle(form, split):
    p = create_problem()
    A = list(p.A)
    Y = list(p.Y.T * (1 + 2j if form == "complex_y" else 1))
    if form == "ragged":
        A, Y = ([entry[: M - k] for k, entry in enumerate(data)] for data in (A, Y))
    arguments = {
        "generated": (lr.make_problem(N, Q, RANK, M, seed=3, store=False).A, p.Y),
        "sparse": (lr.operators.PerColumn(list(map(csr_array, A)), interleave=False), p.Y),
        "shards": ([shard[:2] for shard in split_data(A, Y, split)],),
    }.get(form, (A, Y))
    assert_matches_oracle(lr.NodeGroup(*arguments, nodes=NODE_COUNT, split=split), A, Y)


class PreconditionedOperator(Dense):
    interleave = False

    def preconditioned_adjoint(self, residuals, B, columns):
        return 2 * self.adjoint(residuals, B, columns)


@pytest.mark.parametrize("dtype", [float, complex])
def test_gradients_ignore_the_preconditioner_of_an_operator(dtype):
    p = create_problem(dtype)
    group = lr.NodeGroup(PreconditionedOperator(p.A), p.Y, nodes=NODE_COUNT)
    assert_matches_oracle(group, p.A, p.Y.T)


def test_a_basis_may_change_in_place_between_calls():
    p = create_problem()
    group = lr.NodeGroup(PreconditionedOperator(p.A), p.Y)
    U = create_bases()[0]
    group.fit_coefficients(U)
    U[:] = p.U
    assert error(group.fit_coefficients(U)[0], node_round(p.A, p.Y.T, U)[0]) < 1e-12


@pytest.mark.parametrize(("a_scale", "y_scale"), [(1e-25, 1e-25), (1e-20, 1e25), (1e25, 1e-20)])
def test_results_are_in_the_units_of_the_data(a_scale, y_scale):
    p = create_problem("float32")
    A = p.A * a_scale
    Y = p.Y * y_scale
    assert_matches_oracle(lr.NodeGroup(A, Y, nodes=NODE_COUNT), A, Y.T, 1e-4)


def test_a_node_with_zero_measurements_has_a_zero_gradient():
    p = create_problem()
    Y = measure(p.A, p.X)
    Y[:7] = 0
    group = lr.NodeGroup(p.A, Y, nodes=NODE_COUNT)
    assert not group.compute_gradients(create_bases())[0].any()
    assert np.isfinite(group.compute_spectral_bases(RANK)).all()


def test_passes_count_the_work():
    p = create_problem()
    group = lr.NodeGroup(p.A, p.Y, nodes=NODE_COUNT)
    group.compute_gradients(group.compute_spectral_bases(RANK))
    group.compute_residuals(p.U, group.fit_coefficients(p.U)[0])
    assert group.passes == 2.5


@pytest.mark.parametrize("method", ["fit_coefficients", "compute_gradients", "compute_residuals"])
@pytest.mark.parametrize(
    ("U", "message"),
    [
        (np.ones(N), r"\(13, r\), or \(L, n, r\) = \(3, 13, r\).*got \(13,\)"),
        (np.ones((RANK, N)), r"\(13, r\).*got \(2, 13\)"),
        (np.ones((2, N, RANK)), r"\(3, 13, r\).*got \(2, 13, 2\)"),
        (np.ones((N, 0)), "r >= 1"),
        (np.ones((N, RANK), complex), "U must be real"),
        (np.full((N, RANK), np.inf), r"U\[0, 0\] is inf"),
        (np.eye(N, 7), "node 2 holds at most 6 row"),
    ],
)
def test_an_invalid_basis_is_refused(method, U, message):
    p = create_problem()
    with pytest.raises(ValueError, match=message):
        getattr(lr.NodeGroup(p.A, p.Y, nodes=NODE_COUNT), method)(U)


def test_other_invalid_arguments_are_refused():
    p = create_problem()
    group = lr.NodeGroup(p.A, p.Y, nodes=NODE_COUNT, split="columns")
    with pytest.raises(ValueError, match=r"Y should be \(20, 11\)"):
        lr.NodeGroup(p.A, p.Y.T)
    with pytest.raises(ValueError, match=r"\(2, 11\); got \(11, 2\)"):
        group.compute_residuals(p.U, p.B.T)
    with pytest.raises(ValueError, match="from 1 to 3; got 4"):
        group.compute_spectral_bases(4)


@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.parametrize("U", [create_bases()[0], create_bases()], ids=["shared", "local"])
def test_a_nonfinite_entry_of_a_is_located(U, split):
    p = create_problem()
    group = lr.NodeGroup(p.A, p.Y, nodes=NODE_COUNT, split=split)
    p.A[9, 17, 4] = np.nan  # after the constructor, which reads only a sample of the rows
    for method, arguments in [
        (group.compute_spectral_bases, [RANK]),
        (group.fit_coefficients, [U]),
        (group.compute_gradients, [U]),
        (group.compute_residuals, [U]),
        (group.compute_residuals, [U, p.B]),
    ]:
        with pytest.raises(ValueError, match=r"A\[9, 17, 4\] is nan"):
            method(*arguments)
