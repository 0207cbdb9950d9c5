"""`samebits.linalg` against NumPy and SciPy: values, shapes, dtypes and errors, and then its bits."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from bits import assert_same_bits, same_bits
from core.support import everywhere, stored
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import LinAlgError

import samebits as sb

SIZES, SEEDS = st.sampled_from([0, 1, 2, 5, 19]), st.integers(0, 2**32)
STACKS = st.sampled_from([(), (), (3,), (2, 1), (0,)])
DTYPES = st.sampled_from(["float64", "float32", "int32", ">f8"])
few = settings(max_examples=30)


def made(seed, shape, dtype):
    """Positive definite by either triangle, if it is square."""
    values = np.random.default_rng(seed).uniform(-4, 4, shape)
    return (values + 5 * max(shape[-2:]) * np.eye(*shape[-2:]) if len(shape) > 1 else values).astype(dtype)


def parts(result):
    return list(result) if isinstance(result, tuple) else [result]


def assert_like(ours, theirs, signed=True):
    assert getattr(ours, "_fields", None) == getattr(theirs, "_fields", None)
    for got, expected in zip(parts(ours), parts(theirs), strict=True):
        assert (type(got), got.shape, got.dtype) == (type(expected), expected.shape, expected.dtype)
        tolerance = 1e-10 if got.dtype == np.float64 else 2e-4
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(
            *((x if signed else abs(x)) for x in (got, expected)), 0, tolerance * scale
        )


def assert_like_numpy(name, *arguments, signed=True, **options):
    ours, theirs = (getattr(module, name)(*arguments, **options) for module in (sb.linalg, np.linalg))
    assert_like(ours, theirs, signed)
    return ours


@few
@given(SEEDS, STACKS, SIZES, DTYPES, st.booleans())
def test_functions_of_a_square_matrix(seed, stack, n, dtype, upper):
    a = made(seed, (*stack, n, n), dtype)
    for name in ("inv", "det", "slogdet"):
        assert_like_numpy(name, a[..., ::-1, :] if upper else a)
    assert_like_numpy("cholesky", a, upper=upper)
    assert_like_numpy("eigh", a, "LU"[upper], signed=False)
    assert_like_numpy("pinv", a if n else a.astype(float), hermitian=True)
    symmetric = (a + a.mT - 10 * n * np.eye(n)).astype(dtype)
    assert_like_numpy("svd", symmetric, compute_uv=False, hermitian=True)
    u, s, vh = sb.linalg.svd(symmetric, hermitian=True)
    np.testing.assert_allclose(u * s[..., None, :] @ vh, symmetric, 0, 1e-4)


@few
@given(SEEDS, STACKS, SIZES, st.sampled_from([None, (), (3,)]), SIZES, DTYPES, DTYPES)
def test_solve_broadcasts_and_promotes(seed, stack, n, others, cols, dtype, other_dtype):
    a = made(seed, (*stack, 1, n, n), dtype)
    b = made(seed + 1, (n,) if others is None else (*others, n, cols), other_dtype)
    assert_like_numpy("solve", a, b)


@few
@given(SEEDS, STACKS, SIZES, SIZES, DTYPES)
def test_functions_of_any_matrix(seed, stack, m, n, dtype):
    a = made(seed, (*stack, m, n), dtype)
    for mode in ("reduced", "complete", "r", "raw"):
        assert_like_numpy("qr", a, mode)
    assert_like_numpy("svd", a, False, signed=False)
    assert_like_numpy("svd", a, compute_uv=False)
    assert [x.shape for x in sb.linalg.svd(a)] == [x.shape for x in np.linalg.svd(a)]
    if m and n:  # otherwise NumPy keeps an integer dtype
        assert_like_numpy("pinv", a)


@few
@given(SEEDS, SIZES, SIZES, st.sampled_from([(), (0,), (3,)]), DTYPES, st.sampled_from([None, -1, 0.9]))
def test_least_squares(seed, m, n, cols, dtype, rcond):
    a, b = made(seed, (m, n), dtype), np.random.default_rng(seed).normal(size=(m, *cols)).astype(dtype)
    assert_like_numpy("lstsq", a, b, rcond)


def test_rank_deficient_input_and_tolerances(rng):
    a = rng.integers(-3, 4, (9, 3)).astype(np.float32) @ rng.integers(-3, 4, (3, 5)).astype(np.float32)
    assert assert_like_numpy("lstsq", a, np.arange(9.0))[2] == 3
    assert_like_numpy("pinv", a, rtol=None)
    assert_like_numpy("pinv", np.stack([a, a]), rtol=[0.5, 1e-5])
    assert_like_numpy("pinv", a, 0.5)


@few
@given(SEEDS, SIZES, st.sampled_from([(), (4,)]), st.sampled_from([0, "T", 2]), st.booleans(), st.booleans())
def test_triangular_solves_are_scipys(seed, n, cols, trans, lower, unit):
    arguments = made(seed, (n, n), float) / 20, made(seed, (n, *cols), float), trans, lower, unit
    assert_like(sb.linalg.solve_triangular(*arguments), scipy.linalg.solve_triangular(*arguments))


@pytest.mark.parametrize("shape", [(5, 5), (2, 19, 4), (3, 1, 4, 19)])
@pytest.mark.parametrize("options", [{}, {"permute_l": True}, {"p_indices": True}])
def test_lu_is_scipys(rng, shape, options):
    a = rng.normal(size=shape).astype(np.float32)
    assert_like(sb.linalg.lu(a, **options), tuple(scipy.linalg.lu(a, **options)))


CALLS = {
    **{name: getattr(sb.linalg, name) for name in "cholesky det eigh inv lu pinv qr slogdet svd".split()},  # noqa: SIM905
    "solve": lambda a: sb.linalg.solve(a, a.mT),
    "solve_triangular": lambda a: sb.linalg.solve_triangular(a, a.mT),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("n", [6, 21])
def test_a_matrix_has_the_same_bits_in_any_stack_layout_and_setting(name, n):
    a = made(0, (11, n, n), np.float64)
    together = everywhere(lambda: tuple(parts(CALLS[name](a))))
    for alone in (a[7], stored(a[7], [1, 0], [-2, 1])):
        for got, expected in zip(parts(CALLS[name](alone)), together, strict=True):
            assert_same_bits(got, expected[7])


def test_a_column_has_its_bits_alone_where_numpys_has_not():
    a, b = made(0, (70, 70), float), made(1, (70, 40), float)
    assert_same_bits(sb.linalg.solve(a, b[:, 3]), sb.linalg.solve(a, b)[:, 3])
    assert_same_bits(sb.linalg.lstsq(a[:, :9], b[:, 3])[0], sb.linalg.lstsq(a[:, :9], b)[0][:, 3])
    assert_same_bits(sb.linalg.inv(a), sb.linalg.solve(a, np.eye(70)))
    assert not same_bits(np.linalg.solve(a, b[:, 3]), np.linalg.solve(a, b)[:, 3])


def test_float32_is_float64_rounded_once():
    a = made(0, (9, 9), np.float32)
    assert_same_bits(sb.linalg.inv(a), sb.linalg.inv(a.astype(float)).astype(np.float32))


GOOD, NAN = made(0, (4, 4), float), np.full((4, 4), np.nan)
SINGULAR = GOOD[[0, 1, 2, 1]]


def test_singular_and_nan_matrices_that_numpy_lets_pass():
    for name in ("det", "slogdet"):
        assert_like_numpy(name, np.stack([GOOD, np.ones((4, 4)), NAN]))
    for name in ("inv", "cholesky", "qr"):
        assert_like_numpy(name, np.stack([GOOD, NAN]))
    assert_like_numpy("svd", np.diag([1, np.inf, 1]) + 1, compute_uv=False)
    assert np.isnan(sb.linalg.eigh(NAN[:2, :2]).eigenvalues).all()
    assert np.isnan(sb.linalg.lstsq(GOOD, NAN[0])[0]).all()
    assert np.isnan(sb.linalg.solve_triangular(NAN, GOOD, check_finite=False)).all()


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("solve", (np.ones((4, 4)), GOOD), LinAlgError, "^Singular matrix$"),
        (
            "inv",
            (np.stack([GOOD, np.ones((4, 4))]),),
            LinAlgError,
            r"Singular matrix \(at \[1\] of the stack",
        ),
        ("cholesky", (-GOOD,), LinAlgError, "not positive definite"),
        ("cholesky", (np.stack([NAN, np.ones((4, 4))]),), LinAlgError, r"not positive definite \(at \[1\]"),
        *((name, (NAN,), LinAlgError, "did not converge") for name in ("eigh", "svd", "pinv")),
        ("lstsq", (NAN, GOOD), LinAlgError, "did not converge"),
        *(
            (name, (GOOD[:3],), LinAlgError, "square")
            for name in ("inv", "det", "slogdet", "cholesky", "eigh")
        ),
        *((name, (GOOD[0],), LinAlgError, "expected a matrix") for name in ("inv", "qr", "svd")),
        ("solve", (GOOD, GOOD[:3]), ValueError, "cannot be solved"),
        ("solve", (GOOD, 1.0), ValueError, "at least 1 dimension"),
        ("solve", (np.stack([GOOD] * 2), np.stack([GOOD] * 3)), ValueError, "broadcast"),
        ("lstsq", (GOOD, GOOD[:3]), LinAlgError, "Incompatible dimensions"),
        ("lstsq", (GOOD[None], GOOD), LinAlgError, "one matrix"),
        ("qr", (GOOD, "thin"), ValueError, "mode must be"),
        ("eigh", (GOOD, "X"), ValueError, "UPLO must be"),
        ("inv", (GOOD.astype(np.float16),), TypeError, "float16 is unsupported"),
        ("inv", (GOOD.astype(str),), TypeError, "unsupported"),
        ("solve_triangular", (0 * GOOD, GOOD), LinAlgError, "singular matrix"),
        ("solve_triangular", (GOOD, NAN), ValueError, "infs or NaNs"),
        ("lu", (NAN,), ValueError, "infs or NaNs"),
    ],
)
def test_errors_are_of_the_peers_type(name, arguments, error, message):
    with pytest.raises(error, match=message):
        getattr(sb.linalg, name)(*arguments)
    with pytest.raises(error):
        (getattr(np.linalg, name, None) or getattr(scipy.linalg, name))(*arguments)


def test_an_unknown_transposition_is_refused():
    with pytest.raises(ValueError, match="trans must be"):
        sb.linalg.solve_triangular(GOOD, GOOD, "X")


def test_a_small_matrix_with_two_equal_rows_is_singular():
    with pytest.raises(LinAlgError, match="Singular"):
        sb.linalg.inv(SINGULAR)


@pytest.mark.parametrize("name", CALLS)
def test_complex_and_masked_input_is_refused(name):
    with pytest.raises(sb.UnsupportedError, match="complex128"):
        CALLS[name](GOOD + 0j)
    with pytest.raises(TypeError, match="mask"):
        CALLS[name](np.ma.array(GOOD))


@pytest.mark.parametrize("name", ["solve", "lstsq", "solve_triangular"])
def test_equations_with_different_labels_are_refused(name):
    function = getattr(sb.linalg, name)
    a, b = pd.DataFrame(GOOD, list("abcd"), list("wxyz")), pd.Series(GOOD[0], list("abcd"))
    assert_same_bits(parts(function(a, b))[0], parts(function(GOOD, GOOD[0]))[0])
    with pytest.raises(ValueError, match="labels"):
        function(a, b[::-1])
    with pytest.raises(ValueError, match="labels"):
        function([b, b[::-1], b, b], GOOD)


def test_the_module_loads_on_first_use_and_its_functions_pickle():
    code = "import sys, samebits as sb; assert 'samebits.linalg' not in sys.modules; sb.linalg.solve"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert b"_solving" not in pickle.dumps(sb.linalg.solve)
