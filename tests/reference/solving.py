"""LU, Cholesky and triangular solves of one float64 matrix, an element at a time."""

import gmpy2
import numpy as np

GROUPS = (64, 8)


def less_products(x, left, right, groups=GROUPS):
    terms = list(zip(left.tolist(), right.tolist(), strict=True))
    with gmpy2.ieee(64):
        rest = gmpy2.mpfr(float(x))
        for size in groups:
            while len(terms) >= size:
                total = gmpy2.mpfr(0)
                for a, b in terms[:size]:
                    total = gmpy2.fma(a, b, total)
                rest, terms = rest - total, terms[size:]
        for a, b in terms:
            rest = gmpy2.fma(-a, b, rest)
        return np.float64(rest)


def _first(flags):
    return np.int64(np.argmax(flags) + 1 if flags.any() else 0)


def lu_factor(a, groups=GROUPS):
    lu, (rows, cols), pivots = a.copy(), a.shape, []
    for s in range(min(rows, cols)):
        for i in range(s, rows):
            lu[i, s] = less_products(lu[i, s], lu[i, :s], lu[:s, s], groups)
        pivots.append(s + np.argmax(abs(lu[s:, s])))  # the first NaN, or else the first largest
        lu[[s, pivots[-1]]] = lu[[pivots[-1], s]]
        if lu[s, s] != 0:
            lu[s + 1 :, s] /= lu[s, s]
        for j in range(s + 1, cols):
            lu[s, j] = less_products(lu[s, j], lu[s, :s], lu[:s, j], groups)
    return lu, np.array(pivots, np.int64), _first(lu.diagonal() == 0)


def cholesky(a):
    lower = np.tril(a)
    for s in range(len(a)):
        for i in range(s, len(a)):
            lower[i, s] = less_products(lower[i, s], lower[i, :s], lower[s, :s])
        if lower[s, s] > 0:
            lower[s, s] = np.sqrt(lower[s, s])
        lower[s + 1 :, s] /= lower[s, s]
    return lower, _first(~(lower.diagonal() > 0))


def solve_triangular(a, b, upper, unit=False):
    if upper:
        return solve_triangular(a[::-1, ::-1], b[::-1], False, unit)[::-1]
    x = b.copy()
    for i, j in np.ndindex(x.shape):
        x[i, j] = less_products(b[i, j], a[i, :i], x[:i, j]) / (1 if unit else a[i, i])
    return x


def solve(a, b):
    lu, pivots, _ = lu_factor(a)
    b = b.copy()
    for s, pivot in enumerate(pivots):
        b[[s, pivot]] = b[[pivot, s]]
    return solve_triangular(lu, solve_triangular(lu, b, upper=False, unit=True), upper=True)


def determinant(a):
    """While the product stays among the normal numbers."""
    lu, pivots, _ = lu_factor(a)
    product = np.float64(1)
    for s, pivot in enumerate(pivots):
        product *= lu[s, s] if pivot == s else -lu[s, s]
    return product
