"""Operators against the dense matrices that they stand for, alone and in a solve."""

import pickle

import numpy as np
import pytest
import scipy.fft
import scipy.sparse
from oracles import Dense
from scipy.sparse.linalg import aslinearoperator

import fastlrmr as lr
from fastlrmr.operators import MaskedFourier, Operator, PerColumn, check_adjoint

LIAR = lr.Adversary("reverse_gradient", nodes=[1])
FEDERATIONS = {
    "one node": {},
    "rows": {"nodes": 4, "adversary": LIAR},
    "columns": {"nodes": 4, "adversary": LIAR, "split": "columns"},
}
federations = pytest.mark.parametrize("options", FEDERATIONS.values(), ids=FEDERATIONS)


def draw_complex_normal(rng, *shape):
    return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)


def error(result, X):
    return np.linalg.norm(result.X - X) / np.linalg.norm(X)


def make_fourier_problem(density, dtype=np.complex128):
    rng = np.random.default_rng(0)
    X = draw_complex_normal(rng, 16 * 12, 2) @ draw_complex_normal(rng, 2, 100)
    masks = rng.random((100, 16, 12)) < density
    kspace = np.fft.fft2(X.T.reshape(masks.shape), norm="ortho").astype(dtype)
    return MaskedFourier(masks, dtype), [y[m] for y, m in zip(kspace, masks, strict=True)], X


def measure(matrices):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((matrices[0].shape[1], 2)) @ rng.standard_normal((2, len(matrices)))
    return [matrix @ x for matrix, x in zip(matrices, X.T, strict=True)], X


def selections(density):
    kept = np.random.default_rng(0).random((100, 120)) < density
    return [scipy.sparse.eye(120, format="csr")[np.flatnonzero(rows)] for rows in kept]


def assert_stands_for(operator, matrices, tolerance=1e-12):
    rng = np.random.default_rng(0)
    q, m, n = operator.shape
    padded = Dense(np.stack([np.pad(a, ((0, m - len(a)), (0, 0))) for a in matrices]))
    columns = np.array([q - 1, 0, 2])
    U, B, residuals = (
        draw_complex_normal(rng, *shape).astype(np.result_type(operator.dtype, np.complex64))
        for shape in ((n, 2), (2, 3), (3, m))
    )
    assert isinstance(operator, Operator)
    assert operator.row_counts.tolist() == [len(a) for a in matrices]
    for method, arguments in (("forward", (U,)), ("adjoint", (residuals, B))):
        actual = getattr(operator, method)(*arguments, columns)
        assert actual.dtype == U.dtype
        expected = getattr(padded, method)(*arguments, columns)
        np.testing.assert_allclose(actual, expected, atol=tolerance)
    check_adjoint(operator)


class TestMaskedFourier:
    masks = np.random.default_rng(0).random((5, 6, 7)) < 0.5
    transform = np.kron(*(np.fft.fft(np.eye(n), norm="ortho") for n in (6, 7)))

    @pytest.mark.parametrize(("dtype", "tolerance"), [("complex128", 1e-12), ("complex64", 1e-5)])
    def test_is_rows_of_the_fourier_matrix(self, dtype, tolerance):
        operator = pickle.loads(pickle.dumps(MaskedFourier(self.masks, dtype)))
        assert_stands_for(operator, [self.transform[m.ravel()] for m in self.masks], tolerance)

    def test_preconditioner_inverts_the_mean_normal_matrix(self):
        rng = np.random.default_rng(0)
        operator = MaskedFourier(self.masks)
        columns = np.arange(5)
        normal = self.transform.conj().T * self.masks.sum(axis=0).ravel() @ self.transform
        arguments = (
            draw_complex_normal(rng, 5, operator.shape[1]),
            draw_complex_normal(rng, 2, 5),
            columns,
        )
        undone = normal @ operator.preconditioned_adjoint(*arguments) * 42 / normal.trace()
        np.testing.assert_allclose(undone, operator.adjoint(*arguments), atol=1e-12)

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ((masks[0],), "frames, n1, n2"),
            ((masks[:0],), "frames, n1, n2"),
            ((masks * 1.0,), "boolean"),
            ((masks & (np.arange(5) != 3)[:, None, None],), r"masks\[3\] is empty"),
            ((masks, float), "complex64 or complex128"),
        ],
    )
    def test_refuses_bad_input(self, arguments, message):
        with pytest.raises(ValueError, match=message):
            MaskedFourier(*arguments)

    def test_adjoint_refuses_wrong_shapes(self):
        with pytest.raises(ValueError, match="residuals must be"):
            MaskedFourier(self.masks).adjoint(np.ones((2, 1)), np.ones((1, 2)), np.arange(2))

    @federations
    @pytest.mark.parametrize("variable", [False, True], ids=["uniform", "variable density"])
    def test_recovers(self, variable, options):
        radii = np.hypot(np.fft.fftfreq(16)[:, None], np.fft.fftfreq(12))
        operator, Y, X = make_fourier_problem(1.1 - 1.1 * radii**0.7 if variable else 0.45)
        result = lr.recover(operator, Y, 2, **options)
        assert error(result, X) < 1e-7

    def test_recovers_smooth_images(self):
        rng = np.random.default_rng(0)
        radii = 16 * np.hypot(np.fft.fftfreq(16)[:, None], np.fft.fftfreq(16))
        spectra = draw_complex_normal(rng, 2, 16, 16) / (1 + radii) ** 1.5
        kspace = np.tensordot(rng.standard_normal((100, 2)), spectra, 1)
        masks = rng.random(kspace.shape) < 0.25 + 2 / (1 + radii)
        Y = [y[mask] for y, mask in zip(kspace, masks, strict=True)]
        X = np.fft.ifft2(kspace, norm="ortho").reshape(100, -1).T
        for options in FEDERATIONS.values():
            assert error(lr.recover(MaskedFourier(masks), Y, 2, **options), X) < 1e-7

    def test_recovers_in_single_precision(self):
        operator, Y, X = make_fourier_problem(0.45, np.complex64)
        result = lr.recover(operator, Y, 2)
        assert result.X.dtype == np.complex64
        assert error(result, X) < 1e-4

    def test_a_round_takes_rank_transforms_each_way(self, monkeypatch):
        counts = {"fft2": 0, "ifft2": 0}
        rounds = []

        def counting(name, transform):
            def counted(images, **options):
                counts[name] += images.shape[2]
                return transform(images, **options)

            return counted

        for name in counts:
            monkeypatch.setattr(scipy.fft, name, counting(name, getattr(scipy.fft, name)))
        operator, Y, _ = make_fourier_problem(0.45)
        result = lr.recover(operator, Y, 2, callback=lambda _: rounds.append(list(counts.values())))
        is_trial = np.array([record.is_trial for record in result.history[1:]])
        transform_counts = np.diff(rounds, axis=0)[~is_trial]
        assert np.median(transform_counts) == 2
        assert transform_counts.max() <= 2 + 2  # with two probes for a missing direction

    def test_a_frequency_that_is_never_sampled_is_no_exact_fit(self):
        density = np.full((16, 12), 0.45)
        density[3, 4] = 0
        with pytest.warns(lr.ConvergenceWarning, match="too few measurements"):
            assert not lr.recover(*make_fourier_problem(density)[:2], 2).converged

    def test_too_few_samples_are_refused(self):
        masks = np.zeros((10, 16, 12), bool)
        masks[:, 0] = True
        with pytest.raises(ValueError, match="cannot determine"):
            lr.recover(MaskedFourier(masks), np.ones((12, 10)), 2)


class TestPerColumn:
    @pytest.mark.parametrize("wrap", [np.asarray, scipy.sparse.csr_array, aslinearoperator])
    def test_is_its_matrices(self, wrap):
        matrices = [draw_complex_normal(np.random.default_rng(m), m, 6) for m in (3, 5, 2, 4)]
        assert_stands_for(PerColumn([wrap(a) for a in matrices]), matrices)

    def test_refuses_mixed_widths(self):
        with pytest.raises(ValueError, match="same n"):
            PerColumn([np.eye(3), np.eye(4)])

    @federations
    def test_recovers_from_sparse_matrices(self, options):
        A = [scipy.sparse.random(48, 80, 0.1, "csr", random_state=k) for k in range(60)]
        Y, X = measure(A)
        assert error(lr.recover(A, Y, 2, **options), X) < 1e-7

    @federations
    def test_recovers_from_sorted_samples(self, options):
        A = selections(0.5)
        Y, X = measure(A)
        assert error(lr.recover(A, Y, 2, **options), X) < 1e-7

    def test_recovers_from_pylops(self):
        pylops = pytest.importorskip("pylops")
        transform = pylops.signalprocessing.DCT(120)
        A = [pylops.Restriction(120, rows.indices) @ transform for rows in selections(0.5)]
        Y, X = measure(A)
        assert error(lr.recover(A, Y, 2, **FEDERATIONS["rows"]), X) < 1e-7

    def test_an_entry_that_is_never_sampled_is_listed(self):
        A = selections(0.5 * (np.arange(120) != 7))
        with pytest.warns(lr.ConvergenceWarning, match="do not determine"):
            assert lr.recover(A, measure(A)[0], 2).undetermined_rows == [7]

    def test_an_entry_that_is_not_finite_is_named_by_its_own_row(self):
        A = selections(0.5)
        Y, _ = measure(A)
        A[9].data[4] = np.nan
        with pytest.raises(ValueError, match=r"row 4 of A\[9\]"):
            lr.recover(PerColumn(A, interleave=True), Y, 2, nodes=4)


class TestUsersOperator:
    problem = lr.make_problem(n=40, q=50, rank=2, m=48, seed=0)

    @federations
    def test_recovers(self, options):
        result = lr.recover(Dense(self.problem.A), self.problem.Y, 2, **options)
        assert error(result, self.problem.X) < 1e-7

    def test_rows_in_no_order_stay_with_their_node(self):
        Y = self.problem.Y.copy()
        Y[12:24] = np.random.default_rng(0).standard_normal((12, 50))
        result = lr.recover(Dense(self.problem.A), Y, 2, nodes=4)
        assert result.suspects == [1]
        assert error(result, self.problem.X) < 1e-7

    @pytest.mark.parametrize("method", ["forward", "adjoint"])
    def test_a_wrong_shape_is_named(self, method):
        operator = Dense(self.problem.A)
        right = getattr(operator, method)
        setattr(operator, method, lambda *arguments: right(*arguments)[1:])
        with pytest.raises(ValueError, match=f"{method} returned shape"):
            check_adjoint(operator)
        with pytest.raises(ValueError, match=f"{method} returned shape"):
            lr.recover(operator, self.problem.Y, 2)

    @pytest.mark.parametrize("flaw", [np.conj, lambda total: 1.01 * total, lambda t: t * np.nan])
    def test_check_adjoint_finds_a_flaw(self, flaw):
        operator = Dense(draw_complex_normal(np.random.default_rng(0), 5, 4, 3))
        check_adjoint(operator)
        right = operator.adjoint
        operator.adjoint = lambda *arguments: flaw(right(*arguments))
        with pytest.raises(ValueError, match="does not match"):
            check_adjoint(operator)
