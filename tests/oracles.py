"""Naive NumPy versions of what the package computes: slow, and plainly right."""

import numpy as np


def measure(A, X):
    return np.stack([A_k @ x for A_k, x in zip(A, X.T, strict=True)], axis=1)


def error(estimate, true):
    return np.linalg.norm(estimate - true) / np.linalg.norm(true)


def node_round(A, Y, U):
    """Return one node's B (r, q), gradient (n, r) and residuals."""
    B = np.stack([np.linalg.lstsq(A_k @ U, y, rcond=None)[0] for A_k, y in zip(A, Y, strict=True)])
    residuals = [A_k @ U @ b - y for A_k, b, y in zip(A, B, Y, strict=True)]
    terms = zip(A, residuals, B, strict=True)
    return B.T, sum(np.outer(A_k.conj().T @ e, b.conj()) for A_k, e, b in terms), residuals


def weiszfeld(points):
    median = np.median(points, axis=0)
    for _ in range(3000):
        weights = 1 / np.maximum(np.linalg.norm(points - median, axis=1), 1e-300)
        median = weights @ points / weights.sum()
    return median


def altgdmin(A, Y, U, nodes, attackers, rounds, groups):
    """Yield U before each round of the published algorithm, under the reverse gradient."""
    rows = np.array_split(np.arange(len(Y)), nodes)
    eta = None
    for _ in range(rounds):
        yield U
        fits = [node_round(A[:, own], Y[own].T, U) for own in rows]
        if eta is None:
            sigmas = [np.linalg.norm(B, 2) for B, _, _ in fits]
            eta = 0.5 / np.sort(sigmas)[nodes // 2] ** 2
        sent = np.array([G.ravel() for _, G, _ in fits])
        sent[:attackers] = -10 * sent.mean(axis=0)
        means = sent.reshape(groups, -1, sent.shape[1]).mean(axis=1)
        U = np.linalg.qr(U - eta / len(rows[0]) * weiszfeld(means).reshape(U.shape))[0]


class Dense:
    """A user's operator, with only what the protocol requires."""

    def __init__(self, A):
        self.A = A
        self.shape = A.shape
        self.dtype = A.dtype

    def forward(self, U, columns):
        return self.A[columns] @ U

    def adjoint(self, residuals, B, columns):
        return np.einsum("kmn,km,rk->nr", self.A[columns].conj(), residuals, B.conj())
