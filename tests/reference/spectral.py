"""QR by reflections; the symmetric eigendecomposition and the SVD by reflections and then rotations.

Each function takes one float64 matrix.
"""

import math

import gmpy2
import numpy as np

from .matmul import dot
from .reduce import _sum_terms

UP, DOWN, LEAST_NORMAL = 2.0**600, 2.0**-600, 2.0**-1022
_DOUBLE = gmpy2.ieee(64)


def fma(a, b, c):
    return np.float64(_DOUBLE.fma(float(a), float(b), float(c)))


def fma_each(a, b, c):
    return np.array([fma(*terms) for terms in np.broadcast(a, b, c)])


def lane_dot(x, y):
    return np.float64(_sum_terms(list(zip(x, y, strict=True)), lambda lane, pair: fma(*pair, lane)))


def compensated(product, terms):
    """The product in short blocks. The rounding errors of adding those are summed too, and added last."""

    def in_blocks(x, y):
        if len(x) <= terms:
            return product(x, y)
        total = lost = np.float64(0)
        for start in range(0, len(x), terms):
            before, block = total, product(x[start : start + terms], y[start : start + terms])
            total = before + block
            lost += math.fsum([before, block, -total]) if np.isfinite(total) else np.nan
        return total + lost

    return in_blocks


fine_dot, fine_lane_dot = compensated(dot, 128), compensated(lane_dot, 512)


def column_products(a, b):
    size = max(a.shape[1], 128)
    whole = len(a) // size * size

    def product(x, y):
        blocks = [dot(x[i : i + size], y[i : i + size]) for i in range(0, whole, size)]
        return lane_dot(blocks, np.ones(len(blocks))) + dot(x[whole:], y[whole:])

    return np.array([[product(x, y) for y in b.T] for x in a.T])


# Reflections


def reflection(x, lanes=fine_lane_dot):
    """The direction and weight of the reflection that clears x[1:], and what it leaves of x[0]."""
    if not x[1:].any():
        return np.eye(1, len(x))[0], 0.0, x[0]
    squares = lanes(x, x)
    scale = UP if squares < LEAST_NORMAL else 1.0 if squares < math.inf else DOWN
    x = x * scale
    image = -np.copysign(np.sqrt(lanes(x, x)), x[0])
    return np.append(1.0, x[1:] / (x[0] - image)), (image - x[0]) / image, image / scale


def reflect(block, direction, weight, product=fine_dot):
    """The last rows of each column, in place."""
    for column in block[len(block) - len(direction) :].T:
        column -= direction * weight * product(direction, column)


def triangularise(a, chains=fine_dot, lanes=fine_lane_dot):
    r, reflections = a.copy(), []
    for j in range(min(a.shape)):
        reflections.append(reflection(r[j:, j], lanes)[:2])
        reflect(r[:, j:], *reflections[j], chains)
    return np.triu(r), reflections


def householder(a, long_chains=False):
    packed, reflections = triangularise(a, dot, lane_dot) if long_chains else triangularise(a)
    for j, (direction, _) in enumerate(reflections):
        packed[j + 1 :, j] = direction[1:]
    return packed, np.array([weight for _, weight in reflections], np.float64)


def householder_product(packed, tau, columns, long_chains=False):
    q = np.eye(len(packed), columns)
    for j in reversed(range(len(tau))):
        reflect(q[:, j:], np.append(1.0, packed[j + 1 :, j]), tau[j], dot if long_chains else fine_dot)
    return q


def qr(a, complete=False, long_chains=False):
    packed, tau = householder(a, long_chains)
    kept = len(a) if complete else len(tau)
    return householder_product(packed, tau, kept, long_chains), np.triu(packed[:kept])


def tridiagonalise(a):
    a, beside, reflections = a.copy(), [], []
    for j in range(len(a) - 1):
        v, weight, image = reflection(a[j, j + 1 :])
        rest = a[j + 1 :, j + 1 :]
        p = np.array([fine_dot(v, column) for column in rest.T]) * weight
        w = fma_each(-(0.5 * weight * fine_lane_dot(p, v)), v, p)
        rest -= v[:, None] * w + w[:, None] * v
        beside.append(image)
        reflections.append((v, weight))
    return a.diagonal().copy(), np.array(beside), reflections


def bidiagonalise(a):
    a, diagonal, beside, lefts, rights = a.copy(), [], [], [], []
    for j in range(len(a)):
        *left, image = reflection(a[j:, j])
        reflect(a[:, j + 1 :], *left)
        diagonal.append(image)
        lefts.append(left)
        if j + 1 < len(a):
            *right, image = reflection(a[j, j + 1 :])
            reflect(a[j + 1 :].T, *right, fine_lane_dot)
            beside.append(image)
            rights.append(right)
    return np.array(diagonal), np.array(beside), lefts, rights


# Rotations. A sweep works in place on views, which may run backwards.


def rotation(f, g):
    """c, s and the length."""
    scale = 1.0 if fma(f, f, g * g) >= 2.0**-900 else UP
    f, g = f * scale, g * scale
    length = np.sqrt(fma(f, f, g * g))
    c, s = (f / length, g / length) if length else (1.0, 0.0)
    shrink = -0.5 * fma(s, s, fma(c, c, -1))
    return fma(c, shrink, c), fma(s, shrink, s), length / scale


def rotate(rows, i, c, s):
    rows[i], rows[i + 1] = fma_each(c, rows[i], s * rows[i + 1]), fma_each(-s, rows[i], c * rows[i + 1])


def tangent(half_gap, b):
    return b / (half_gap + np.copysign(rotation(half_gap, b)[2], half_gap))


def sweep_tridiagonal(d, e, rows):
    t = tangent(0.5 * (d[-2] - d[-1]), e[-1])
    if len(e) == 1:
        d[0], d[1], e[0] = fma(t, e[0], d[0]), fma(-t, e[0], d[1]), 0
        rotate(rows, 0, *rotation(1.0, t)[:2])
        return
    g, moved, c, s = fma(t, e[-1], d[0] - d[-1]), 0.0, 1.0, 1.0
    for i in range(len(e)):
        b = c * e[i]
        c, s, length = rotation(g, s * e[i])
        rotate(rows, i, c, s)
        if i > 0:
            e[i - 1] = length
        own = d[i] - moved
        mixed = fma(d[i + 1] - own, s, 2 * b * c)
        moved = s * mixed
        d[i], g = own + moved, fma(c, mixed, -b)
    d[-1], e[-1] = d[-1] - moved, g


def sweep_without_shift(d, e, lefts, rights):
    c, left_c, left_s = 1.0, 1.0, 0.0
    for i in range(len(e)):
        c, s, length = rotation(d[i] * c, e[i])
        rotate(rights, i, c, s)
        if i > 0:
            e[i - 1] = left_s * length
        left_c, left_s, d[i] = rotation(left_c * length, d[i + 1] * s)
        rotate(lefts, i, left_c, left_s)
    d[-1], e[-1] = d[-1] * c * left_c, d[-1] * c * left_s


def squares_apart(a, b):
    return (a - b) * (a + b)


def sweep_with_shift(d, e, lefts, rights):
    coupling = d[-2] * e[-1]
    gap = squares_apart(d[-2], d[-1]) + squares_apart(e[-2] if len(e) > 1 else 0.0, e[-1])
    f = fma(tangent(0.5 * gap, coupling), coupling, squares_apart(d[0], d[-1]) - e[-1] * e[-1])
    g = d[0] * e[0]
    for i in range(len(e)):
        c, s, length = rotation(f, g)
        rotate(rights, i, c, s)
        if i > 0:
            e[i - 1] = length
        f, g = fma(c, d[i], s * e[i]), s * d[i + 1]
        above, below = fma(c, e[i], -(s * d[i])), c * d[i + 1]
        c, s, d[i] = rotation(f, g)
        rotate(lefts, i, c, s)
        f, d[i + 1] = fma(c, above, s * below), fma(c, below, -(s * above))
        if i + 1 < len(e):
            g, e[i + 1] = s * e[i + 1], c * e[i + 1]
    e[-1] = f


def is_nearly_singular(d, e):
    return abs(d).min() <= 2.0**-26 * max(abs(d).max(), abs(e).max())


def diagonalise(d, e, sides):
    """The values, and each side's vectors as rows. A tridiagonal matrix has one side, a bidiagonal two."""
    tolerance, unshifted = sides * 2.0**-53, None
    d, e, rows = d.copy(), e.copy(), [np.eye(len(d)) for _ in range(sides)]

    def splits_after(i):
        if abs(e[i]) <= tolerance * (abs(d[i]) + abs(d[i + 1])) + 2.0**-400:
            e[i] = 0
        return e[i] == 0

    last, outer_first, step = len(d) - 1, len(d), 1
    for _ in range(30 * len(d) + 1):
        while last > 0 and splits_after(last - 1):
            last -= 1
        if last <= 0:
            return d, rows
        first = last - 1
        while first > 0 and not splits_after(first - 1):
            first -= 1
        if last < outer_first:
            outer_first, step = first, 1 if abs(d[first]) >= abs(d[last]) else -1
        part, sweep = slice(first, last + 1), sweep_tridiagonal if sides == 1 else sweep_with_shift
        if sides == 2 and (part == unshifted or is_nearly_singular(d[part], e[first:last])):
            unshifted, sweep = part, sweep_without_shift
        sweep(d[part][::step], e[first:last][::step], *(side[part][::step] for side in rows[::step]))
    raise ArithmeticError("no convergence, for which the kernels give NaN")


# Values and vectors


def count_below(d, e, x):
    pivot, count = np.float64(1), 0
    for own, before in zip(d, [0.0, *e], strict=True):
        pivot = fma(-before, before / pivot, own - x)
        count += pivot < 0
        pivot = pivot or np.float64(LEAST_NORMAL)
    return count


def polished(values, d, e):
    """They are the largest eigenvalues of that tridiagonal matrix."""
    if len(values) <= 16:
        return values
    result = values.copy()
    for below, i in enumerate(np.argsort(values, kind="stable"), len(d) - len(values)):
        unit = math.ulp(values[i]) if abs(values[i]) >= 2.0**-1022 else 0.0
        move = -(2**15)
        for step in (2**power for power in range(15, -1, -1)):
            move += step * (count_below(d, e, values[i] + (move + step) * unit) <= below)
        result[i] += move * unit
    return result


def scale_of(a):
    exponent = math.frexp(max(abs(a).max(initial=0), LEAST_NORMAL))[1] - 1
    return 2.0 ** min(exponent, 1022)


def as_columns(rows, reflections):
    columns = np.array([row / np.sqrt(fine_lane_dot(row, row)) for row in rows]).reshape(rows.shape).T
    for each in reversed(reflections):
        reflect(columns, *each)
    return columns


def leading_signs(columns):
    return np.array([np.copysign(1, column[abs(column).argmax()]) for column in columns.T])


def eigh(a):
    a = np.where(np.tri(len(a), dtype=bool), a, a.T)
    if not np.isfinite(a).all():
        return np.full(len(a), np.nan), np.full(a.shape, np.nan)
    scale = scale_of(a)
    d, e, reflections = tridiagonalise(a / scale)
    values, [rows] = diagonalise(d, e, sides=1)
    values = polished(values, d, e)
    order = np.argsort(values, kind="stable")
    vectors = as_columns(rows[order], reflections)
    return values[order] * scale + 0.0, vectors * leading_signs(vectors) + 0.0


def _tall_svd(a, kept):
    (m, n), scale = a.shape, scale_of(a)
    square, outer = triangularise(a / scale) if m > n else (a / scale, [])
    d, e, lefts, rights = bidiagonalise(square[:n])
    values, (left_rows, right_rows) = diagonalise(d, e, sides=2)
    right_rows[values < 0] *= -1
    interleaved = [x for pair in zip(d, [*e, 0], strict=False) for x in pair][:-1]
    values = polished(abs(values), np.zeros(2 * n), interleaved)
    order = np.argsort(-values, kind="stable")
    left = np.eye(m, kept)
    left[:n, :n] = as_columns(left_rows[order], lefts)
    for each in reversed(outer):
        reflect(left, *each)
    return left, values[order] * scale + 0.0, as_columns(right_rows[order], rights)


def svd(a, full=False):
    (m, n), k = a.shape, min(a.shape)
    if not np.isfinite(a).all():
        return tuple(np.full(shape, np.nan) for shape in ((m, m if full else k), k, (n if full else k, n)))
    u, values, v = _tall_svd(a, m if full else k) if m >= n else _tall_svd(a.T, n if full else k)[::-1]
    signs = leading_signs(v)
    u_signs = np.append(signs[:k], leading_signs(u[:, k:]))
    return u * u_signs + 0.0, values, (v * signs + 0.0).T
