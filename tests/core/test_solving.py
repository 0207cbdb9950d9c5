"""LU, Cholesky and triangular solves in the op layer: their bits, their errors, and bad arguments."""

import numpy as np
import pytest
import scipy.linalg
from bits import assert_same_bits, same_bits
from core.support import arrays, everywhere
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import solving as reference

from samebits._ops import primitives, solving
from samebits._ops.arrays import DType
from samebits._ops.graph import Type, record

few = settings(max_examples=40)
# On both sides of a short group, and of the largest matrix that takes one lane.
SIZES = st.sampled_from([0, 1, 2, 3, 7, 8, 9, 15, 16, 17, 18, 25])
STACKS = st.sampled_from([(), (), (1,), (3,), (0,), (2, 1)])
WIDE = np.dtype(np.float64)


def small_integers(rng, shape, dtype):
    """These tie for the pivot, and are often singular."""
    return rng.integers(-1, 2, shape).astype(dtype)


def strong_diagonal(rng, shape, dtype=WIDE):
    return rng.standard_normal(shape) + 3 * np.sqrt(shape[-1]) * np.eye(shape[-1], dtype=dtype)


def assert_each_matrix(results, definition, *stacks):
    for index in np.ndindex(results[0].shape[:-2]):
        for got, expected in zip(results, definition(*(x[index] for x in stacks)), strict=True):
            assert_same_bits(got[index], expected)


@few
@given(st.data(), STACKS, SIZES, SIZES, st.sampled_from([small_integers, None]))
def test_lu_has_the_bits_of_its_definition(data, stack, rows, cols, fill):
    a = data.draw(arrays((*stack, rows, cols), WIDE, *[fill] * bool(fill)))
    assert_each_matrix(everywhere(solving.lu_factor, a), reference.lu_factor, a)


@few
@given(st.data(), STACKS, SIZES, st.sampled_from([strong_diagonal, strong_diagonal, small_integers]))
def test_cholesky_has_the_bits_of_its_definition(data, stack, n, fill):
    a = data.draw(arrays((*stack, n, n), WIDE, fill))
    assert_each_matrix(everywhere(solving.cholesky, a), reference.cholesky, a)


@few
@given(st.data(), STACKS, SIZES, SIZES, st.booleans(), st.booleans())
def test_a_triangular_solve_has_the_bits_of_its_definition(data, stack, n, cols, upper, unit):
    a, b = data.draw(arrays((n, n), WIDE)), data.draw(arrays((*stack, n, cols), WIDE))
    x = everywhere(solving.solve_triangular, a, b, upper=upper, unit=unit)
    assert_each_matrix([x], lambda b: [reference.solve_triangular(a, b, upper, unit)], b)


@pytest.mark.parametrize(
    "shape",
    [(70, 133), (131, 66), *(pytest.param(s, marks=pytest.mark.slow) for s in [(203, 203), (64, 64)])],
)
def test_matrices_of_several_long_groups(rng, shape):
    a = rng.standard_normal(shape)
    assert_each_matrix(everywhere(solving.lu_factor, a), reference.lu_factor, a)
    square, b = strong_diagonal(rng, (shape[0], shape[0])), a[:, :35]
    assert_each_matrix(everywhere(solving.cholesky, square), reference.cholesky, square)
    x = everywhere(solving.solve_triangular, square, b, upper=True)
    assert_same_bits(x[:, -4:], reference.solve_triangular(square, b[:, -4:], upper=True))


def test_other_groups_would_give_other_bits(rng):
    a = rng.standard_normal((12, 12))
    assert not same_bits(solving.lu_factor(a)[0], reference.lu_factor(a, groups=())[0])


@pytest.mark.parametrize("n", [5, 16, 40])
def test_a_matrix_and_a_column_have_their_bits_among_any_neighbours(rng, n):
    a, b = strong_diagonal(rng, (19, n, n)), rng.standard_normal((19, n, 37))
    a[3], a[9], a[12, 2] = np.nan, 0, np.inf

    def results(a, b):
        lu, pivots, info = solving.lu_factor(a)
        return (
            solving.lu_solve(lu, pivots, b)[..., :1],
            info,
            *solving.cholesky(a),
            solving.determinant(lu, pivots),
        )

    together = everywhere(results, a, b)
    assert_each_matrix(together, results, a, b[..., :1])
    assert_same_bits(together[0][0], reference.solve(a[0], b[0, :, :1]))
    assert_same_bits(together[-1][0], reference.determinant(a[0]))


def test_the_first_of_equal_pivots_wins():
    assert solving.lu_factor(np.array([[1.0], [-2.0], [2.0]]))[1].tolist() == [1]
    assert solving.lu_factor(np.array([[np.inf], [np.nan], [np.nan]]))[1].tolist() == [1]


def conditioned(rng, n, condition, symmetric=False):
    left, right = (np.linalg.qr(rng.standard_normal((n, n)))[0] for _ in range(2))
    return left * np.geomspace(1, 1 / condition, n) @ (left if symmetric else right).T


def residual(a, x, b):
    """Over a few columns, in enough precision not to add an error of its own."""
    columns = slice(None, None, max(1, x.shape[1] // 8))
    return float(np.linalg.norm(a.astype(np.longdouble) @ x[:, columns] - b[:, columns]))


@pytest.mark.parametrize("n", [8, 40, 200, *(pytest.param(n, marks=pytest.mark.slow) for n in (512, 1500))])
@pytest.mark.parametrize("condition", [1.1, 1e4, 1e13])
def test_errors_are_within_four_times_lapacks(rng, n, condition):
    ours, lapack = np.zeros(4), np.zeros(4)
    for _ in range(max(1, 160 // n)):
        a, b = conditioned(rng, n, condition), rng.standard_normal((n, 4))
        positive = conditioned(rng, n, condition, symmetric=True)
        positive = np.tril(positive) + np.tril(positive, -1).T
        lower, our_lower = np.linalg.cholesky(positive), solving.cholesky(positive)[0]
        for k, (matrix, rhs) in enumerate([(a, a @ b), (positive, positive @ b)]):
            ours[k] += residual(matrix, solving.lu_solve(*solving.lu_factor(matrix)[:2], rhs), rhs)
            lapack[k] += residual(matrix, np.linalg.solve(matrix, rhs), rhs)
        ours[2] += residual(our_lower, our_lower.T, positive)
        lapack[2] += residual(lower, lower.T, positive)
        ours[3] += residual(lower, solving.solve_triangular(lower, b, upper=False), b)
        lapack[3] += residual(lower, scipy.linalg.solve_triangular(lower, b, lower=True), b)
    assert (ours <= 4 * lapack).all(), ours / lapack


def test_what_follows_from_the_factors(rng):
    a, b = rng.standard_normal((2, 1, 20, 20)), rng.standard_normal((3, 20, 4))
    lu, pivots, _ = solving.lu_factor(a)
    np.testing.assert_allclose(
        a.mT @ solving.lu_solve(lu, pivots, b, transposed=True), b + 0 * a[..., :4], 0, 1e-11
    )
    np.testing.assert_allclose(solving.lu_inverse(lu, pivots), np.linalg.inv(a), 0, 1e-11)
    lower = solving.cholesky(a @ a.mT)[0]
    np.testing.assert_allclose(solving.cholesky_solve(lower, b), np.linalg.solve(a @ a.mT, b), 1e-7)
    np.testing.assert_allclose(solving.log_determinant(lu, pivots), np.linalg.slogdet(a), 1e-12)


@pytest.mark.parametrize("diagonal", [[1e200, -1e200, 1e-300], [1e-160, 1e-160, 1e300], [1e300, 1e300, 0]])
def test_a_determinant_survives_a_product_that_leaves_the_range(diagonal):
    a = np.diag(diagonal)
    assert solving.determinant(*solving.lu_factor(a)[:2]) == pytest.approx(np.linalg.det(a), rel=1e-12, abs=0)


def test_a_plan_with_open_sizes_has_the_eager_bits(rng):
    def results(a, b):
        lu, pivots, info = solving.lu_factor(a)
        solutions = [solving.lu_solve(lu, pivots, b, transposed=flag) for flag in (False, True)]
        others = [solving.lu_inverse(lu, pivots), solving.determinant(lu, pivots), *solving.lu_parts(lu)]
        return [*solutions, *others, info, solving.cholesky_solve(solving.cholesky(a)[0], b)]

    plan = record(results, [Type(DType.float64, (None,) * 3), Type(DType.float64, (None,) * 2)])
    for n in (0, 3, 20):
        a, b = strong_diagonal(rng, (2, n, n)), rng.standard_normal((n, 5))
        for got, expected in zip(plan(a, b), results(a, b), strict=True):
            assert_same_bits(got, expected)


EYE, PIVOTS = np.eye(3), np.arange(3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: solving.lu_factor(EYE.astype(np.float32)), TypeError, "must be float64"),
        (lambda: solving.lu_factor(EYE[0]), ValueError, "at least 2 dimensions"),
        (lambda: solving.cholesky(EYE[:2]), ValueError, "must be square"),
        (lambda: solving.solve_triangular(EYE, EYE[:2], upper=True), ValueError, "cannot be solved"),
        (lambda: solving.lu_solve(EYE, PIVOTS, np.ones((4, 1))), ValueError, "cannot be solved"),
        (lambda: solving.lu_solve(EYE, PIVOTS + 1, EYE), IndexError, r"pivot 3 is not in \[0, 3\)"),
        (lambda: solving.row_order(PIVOTS - 1, 3), IndexError, "pivot -1"),
        (lambda: solving.row_order(PIVOTS, 2), ValueError, "too many"),
        (lambda: primitives.solve_triangular(EYE, EYE, out=EYE), ValueError, "shares memory"),
        (lambda: primitives.solve_triangular(np.eye(3), EYE, out=EYE.T), ValueError, "shares memory"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
