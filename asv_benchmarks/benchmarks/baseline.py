"""The published algorithm as a skilled NumPy user would write it: the peer to beat."""

import numpy as np

from .common import best_time


def run_product(A, U):
    return A.reshape(-1, A.shape[2]) @ U


def run_wide_product(A, U):
    return (U.T @ A.reshape(-1, A.shape[2]).T).T


def select_fastest_product(A, U):
    """Return whichever way to form every A_k U suits this shape best."""
    ways = (np.matmul, run_product, run_wide_product)
    return min(ways, key=lambda product: best_time(lambda: product(A, U)))


def run_numpy_round(A, Y, U, nodes, product):
    """Return each node's gradient (L, n, r), its B (L, q, r) and its residual, for equal shares."""
    q, _, n = A.shape
    r = U.shape[1]
    AU = product(A, U).reshape(q, nodes, -1, r)
    y = Y.T.reshape(q, nodes, -1, 1)
    AUt = AU.swapaxes(2, 3)
    B = np.linalg.solve(AUt @ AU, AUt @ y)
    residual = AU @ B - y
    back = (residual.swapaxes(2, 3) @ A.reshape(q, nodes, -1, n))[:, :, 0]
    B = B[..., 0].swapaxes(0, 1)
    return back.transpose(1, 2, 0) @ B, B, np.linalg.norm(residual)


def weiszfeld(points, tol=1e-6, max_iter=100):
    """Return the geometric median, to the modest accuracy that a step needs."""
    median = np.median(points, axis=0)
    for _ in range(max_iter):
        distances = np.linalg.norm(points - median, axis=1)
        weights = 1 / np.maximum(distances, 1e-12 * distances.max())
        median, previous = weights @ points / weights.sum(), median
        if np.linalg.norm(median - previous) <= tol * np.linalg.norm(median):
            break
    return median


def solve_with_numpy(
    A, Y, rank, nodes, attackers, product, step=0.5, tol=5e-10, max_iter=3000, is_done=None
):
    """Return X and the number of rounds. The attackers reverse gradients, but spare the start.

    `is_done`, a function of X, can end the solve before `tol` does.
    """
    _, m, n = A.shape
    size = np.linalg.norm(Y)
    truncated = np.where(Y**2 > 9 * np.mean(Y**2), 0, Y)
    X0 = (truncated.T[:, None] @ A)[:, 0]
    U = np.random.default_rng(1).standard_normal((n, rank), dtype=A.dtype)
    for _ in range(10):
        U = np.linalg.qr(X0.T @ (X0 @ U))[0]
    for rounds in range(1, max_iter + 1):
        gradients, B, residual = run_numpy_round(A, Y, U, nodes, product)
        if rounds == 1:
            eta = step / np.median(np.linalg.norm(B, 2, axis=(1, 2))) ** 2
        if residual <= tol * size or (is_done and is_done(U @ B[0].T)):
            break
        gradients[:attackers] = -10 * gradients.mean(axis=0)
        points = gradients.reshape(nodes, -1)
        step = weiszfeld(points) if nodes > 1 else points[0]
        U = np.linalg.qr(U - eta * nodes / m * step.reshape(n, rank))[0]
    return U @ np.median(B, axis=0).T, rounds
