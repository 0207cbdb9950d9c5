"""Matrices that trouble factorisations, and the errors of a factorisation. Each maker takes (rng, m, n)."""

import numpy as np

ROUNDOFF = 2.0**-53


def orthonormal(rng, rows, cols):
    return np.linalg.qr(rng.standard_normal((rows, cols)))[0]


def with_values(values):
    """The matrix is symmetric if it is square."""

    def make(rng, m, n):
        k = min(m, n)
        u = orthonormal(rng, m, k)
        return u * values(rng, k) @ (u if m == n else orthonormal(rng, n, k)).T

    return make


def graded(rng, m, n):
    return rng.standard_normal((m, n)) * np.logspace(0, -8, m)[:, None] * np.logspace(0, -8, n)


def wilkinson(rng, m, n):
    """Tridiagonal, with pairs of values that agree to many digits."""
    return np.eye(m, n) * abs(np.arange(n) - n // 2) + np.eye(m, n, 1) + np.eye(m, n, -1)


KINDS = {
    "random": lambda rng, m, n: rng.standard_normal((m, n)),
    "positive": lambda rng, m, n: rng.random((m, n)),
    "graded": graded,
    "graded upwards": lambda rng, m, n: graded(rng, m, n)[::-1, ::-1],
    "one cluster": with_values(lambda rng, k: 1 + 1e-13 * rng.standard_normal(k)),
    "three clusters": with_values(lambda rng, k: np.arange(k) % 3 + 1 + 1e-9 * rng.standard_normal(k)),
    "ill-conditioned": with_values(lambda rng, k: np.logspace(0, -14, k)),
    "half rank": with_values(lambda rng, k: (1 + rng.random(k)) * (np.arange(k) <= k // 2)),
    "rank one": with_values(lambda rng, k: np.arange(k) == 0),
    "ones": lambda rng, m, n: np.ones((m, n)),
    "hilbert": lambda rng, m, n: 1 / (np.arange(m)[:, None] + np.arange(n) + 1),
    "wilkinson": wilkinson,
}


def symmetric(a):
    return np.tril(a) + np.tril(a, -1).T


def residual(a, left, right):
    return np.linalg.norm(left @ right - a) / np.linalg.norm(a)


def departure(columns):
    """From orthonormality, for each column."""
    count = columns.shape[1]
    return np.linalg.norm(columns.T @ columns - np.eye(count)) / np.sqrt(count)


def _inner(x, y):
    return (x.astype(np.longdouble) * y).sum(0)


def exact_values(a, u, v):
    """Rayleigh quotients in extended precision, whose error is the square of the vectors' over the gap."""
    return _inner(u, a.astype(np.longdouble) @ v) / np.sqrt(_inner(u, u) * _inner(v, v))


def value_error(values, a, u, v):
    return float(abs(np.sort(values) - np.sort(exact_values(a, u, v))).max() / abs(values).max())


def qr_errors(a, q, r):
    return {"residual": residual(a, q, r), "orthogonality": departure(q)}


def eigh_errors(a, values, v):
    return {"residual": residual(a, v * values, v.T), "orthogonality": departure(v)}


def svd_errors(a, u, values, vh):
    return {"residual": residual(a, u * values, vh), "orthogonality": max(departure(u), departure(vh.T))}
