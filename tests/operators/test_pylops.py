"""PyLops operators, whose `@` and whose types follow rules of their own."""

import numpy as np
import pylops
import pytest
from oracles import error

import fastlrmr as lr

N = 24
Q = 40
M = 16
P = lr.make_problem(N, Q, 1, M)
COMPLEX_X = lr.make_problem(N, Q, 1, M, dtype=complex).X


def solve(operators, X):
    Y = [operator.todense() @ x for operator, x in zip(operators, X.T, strict=True)]
    return lr.recover(operators, Y, 1).X


def test_dims_that_match_the_shape_of_u():
    operators = [pylops.MatrixMult(A_k) @ pylops.Flip((N, 1), axis=0) for A_k in P.A]
    assert error(solve(operators, P.X), P.X) < 1e-8


@pytest.mark.parametrize("kind", ["stack", "derivative"])
def test_a_real_operator_measures_a_complex_x(kind):
    smooth = pylops.Identity(N) + 0.2 * pylops.FirstDerivative(N)
    operators = [
        pylops.VStack([pylops.MatrixMult(half) for half in np.split(A_k, 2)])
        if kind == "stack"
        else pylops.MatrixMult(A_k) @ smooth
        for A_k in P.A
    ]
    assert error(solve(operators, COMPLEX_X), COMPLEX_X) < 1e-8


def test_an_operator_that_is_linear_only_over_the_reals_is_refused_for_complex_data():
    transform = pylops.signalprocessing.FFT(N, real=True)
    operators = [transform @ pylops.Diagonal(A_k[0]) for A_k in P.A]
    with pytest.raises(ValueError, match=r"A\[\d+\] has clinear=False"):
        lr.recover(operators, [each @ x for each, x in zip(operators, P.X.T, strict=True)], 1)


def test_such_an_operator_serves_for_real_data():
    operators = [pylops.LinearOperator(pylops.MatrixMult(A_k), clinear=False) for A_k in P.A]
    assert error(solve(operators, P.X), P.X) < 1e-8
