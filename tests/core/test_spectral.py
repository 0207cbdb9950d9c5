"""QR, eigh and the SVD in the op layer: their bits, their errors, and bad arguments."""

import numpy as np
import pytest
from bits import assert_same_bits, same_bits
from core import hard_matrices as hard
from core.support import arrays, everywhere, normal
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import spectral as reference
from variation import ISAS, using

from samebits._ops import primitives, spectral
from samebits._ops.arrays import DType
from samebits._ops.graph import Type, record

few = settings(max_examples=40)
WIDE = np.dtype(np.float64)
SIZES = st.sampled_from([0, 1, 2, 3, 4, 5, 7, 8, 9])
STACKS = st.sampled_from([(), (), (1,), (2,), (0,), (2, 1)])
FACTORISATIONS = [spectral.qr, spectral.eigh, spectral.svd]


def small_integers(rng, shape, dtype):
    """These have ties and zeros, and are often singular."""
    return rng.integers(-1, 2, shape).astype(dtype)


def any_sizes(rng, shape, dtype):
    """The rows and columns have scales of their own, so far apart that squares overflow or vanish."""
    reach = rng.choice([10, 40, 500])
    exponents = rng.integers(-reach, reach, (shape[-2], 1)) + rng.integers(-reach, reach, shape[-1])
    return np.ldexp(normal(rng, shape, dtype), exponents)


FILLS = st.sampled_from([normal, small_integers, any_sizes])


def assert_all_same(results, expected):
    for got, wanted in zip(results, expected, strict=True):
        assert_same_bits(got, wanted)


def assert_each_matrix(results, definition, stack):
    for index in np.ndindex(stack.shape[:-2]):
        assert_all_same([result[index] for result in results], definition(stack[index]))


@few
@given(st.data(), STACKS, SIZES, SIZES, FILLS, st.booleans())
def test_qr_has_the_bits_of_its_definition(data, stack, m, n, fill, complete):
    a = data.draw(arrays((*stack, m, n), WIDE, fill))
    q, r = everywhere(spectral.qr, a, complete=complete)
    assert_each_matrix((q, r), lambda x: reference.qr(x, complete), a)
    packed, tau = everywhere(spectral.householder, a)
    assert_each_matrix((packed, tau), reference.householder, a)
    assert_same_bits(everywhere(spectral.householder_product, packed, tau, q.shape[-1]), q)
    no_q, r_alone = spectral.qr(a, complete=complete, vectors=False)
    assert no_q is None
    assert_same_bits(r_alone, r)


@few
@given(st.data(), STACKS, SIZES, FILLS)
def test_eigh_has_the_bits_of_its_definition(data, stack, n, fill):
    a = data.draw(arrays((*stack, n, n), WIDE, fill))
    values, vectors = everywhere(spectral.eigh, a)
    assert_each_matrix((values, vectors), reference.eigh, a)
    assert_same_bits(everywhere(spectral.eigh, a, vectors=False)[0], values)


@few
@given(st.data(), STACKS, SIZES, SIZES, FILLS, st.booleans())
def test_svd_has_the_bits_of_its_definition(data, stack, m, n, fill, full):
    a = data.draw(arrays((*stack, m, n), WIDE, fill))
    results = everywhere(spectral.svd, a, full=full)
    assert_each_matrix(results, lambda x: reference.svd(x, full), a)
    assert_same_bits(everywhere(spectral.svd, a, vectors=False)[1], results[1])


@pytest.mark.parametrize(
    ("kind", "m", "n"),
    [
        ("random", 18, 35),
        ("graded upwards", 19, 17),
        *(pytest.param(kind, 37, 41, marks=pytest.mark.slow) for kind in hard.KINDS),
    ],
)
def test_matrices_whose_values_are_polished(rng, kind, m, n):
    a = hard.KINDS[kind](rng, m, n)
    square = a[: min(m, n), : min(m, n)]
    assert_all_same(everywhere(spectral.svd, a), reference.svd(a))
    assert_all_same(everywhere(spectral.eigh, square), reference.eigh(square))
    assert_same_bits(spectral.svd(a, vectors=False)[1], spectral.svd(a)[1])
    assert_same_bits(spectral.eigh(square, vectors=False)[0], spectral.eigh(square)[0])


@pytest.mark.parametrize("shape", [(37, 43), (1601, 2), pytest.param((66_001, 2), marks=pytest.mark.slow)])
def test_qr_of_several_panels_and_blocks(rng, shape):
    a = rng.standard_normal(shape)
    usual, twin = (everywhere(spectral.qr, a, long_chains=long) for long in (False, True))
    assert_all_same(usual, reference.qr(a))
    assert_all_same(twin, reference.qr(a, long_chains=True))
    assert all(map(same_bits, usual, twin)) == (len(a) <= 128)
    assert_same_bits(spectral.householder_product(*spectral.householder(a), min(shape)), usual[0])


@pytest.mark.parametrize(("rows", "width"), [(0, 2), (127, 2), (128, 2), (2400, 2), (270, 130)])
def test_products_of_columns_have_the_bits_of_their_definition(rng, rows, width):
    a, b = rng.standard_normal((2, rows, width)), rng.standard_normal((rows, 1))
    assert_same_bits(everywhere(spectral.column_products, a, b)[1], reference.column_products(a[1], b))


def test_an_svd_of_several_short_blocks(rng):
    a = rng.standard_normal((3, 1601))
    assert_all_same(everywhere(spectral.svd, a), reference.svd(a))


@pytest.mark.slow
def test_a_square_matrix_of_several_short_blocks(rng):
    a = rng.standard_normal((135, 135))
    assert_all_same(everywhere(spectral.eigh, a), reference.eigh(a))


def test_another_order_of_terms_would_show(rng, monkeypatch):
    a = rng.standard_normal((9, 9))
    monkeypatch.setattr(reference, "fine_dot", reference.lane_dot)
    monkeypatch.setattr(reference.reflect, "__defaults__", (reference.lane_dot,))
    for factorise in FACTORISATIONS:
        assert not all(map(same_bits, factorise(a), getattr(reference, factorise.__name__)(a)))


@pytest.mark.parametrize("factorise", FACTORISATIONS)
def test_threads_that_share_one_matrix_leave_its_bits(rng, factorise):
    a = rng.standard_normal((2, 301, 301) if factorise is spectral.eigh else (2, 333, 290))
    with using(ISAS[-1], 1):
        in_stack = factorise(a)
    for isa, threads in zip(ISAS[-2:], (2, 5), strict=False):
        with using(isa, threads):
            assert_all_same(factorise(a[1]), [result[1] for result in in_stack])


@pytest.mark.parametrize("factorise", FACTORISATIONS)
@pytest.mark.parametrize("n", [5, 21])
def test_a_matrix_has_its_bits_among_any_neighbours(rng, factorise, n):
    a = rng.standard_normal((23, n, n))
    a[3], a[9], a[12, 2, 1], a[13, 4, 3] = np.nan, 0, np.inf, np.nan
    results = everywhere(factorise, a)
    assert_each_matrix(results, factorise, a)
    for result in results:
        assert np.flatnonzero(np.isnan(result).reshape(23, -1).any(1)).tolist() == [3, 12, 13]


ERRORS = {
    "qr": (np.linalg.qr, hard.qr_errors),
    "eigh": (np.linalg.eigh, hard.eigh_errors),
    "svd": (lambda a: np.linalg.svd(a, full_matrices=False), hard.svd_errors),
}


def errors_of(name, a, factors):
    errors = ERRORS[name][1](a, *factors)
    if name == "eigh":
        errors["values"] = hard.value_error(factors[0], a, factors[1], factors[1])
    if name == "svd":
        errors["values"] = hard.value_error(factors[1], a, factors[0], factors[2].T)
    return np.array(list(errors.values()))


@pytest.mark.parametrize("kind", hard.KINDS)
@pytest.mark.parametrize(
    "shape",
    [
        *((3, 3), (8, 8), (60, 60), (150, 20), (20, 150)),
        *(pytest.param(s, marks=pytest.mark.slow) for s in [(16, 16), (200, 200), (512, 512), (300, 512)]),
    ],
    ids=str,
)
def test_errors_are_within_four_times_lapacks(rng, shape, kind):
    matrices = [hard.KINDS[kind](rng, *shape) for _ in range(max(1, 50 // max(shape)))]
    for name in ERRORS if shape[0] == shape[1] else ("qr", "svd"):
        inputs = [hard.symmetric(a) for a in matrices] if name == "eigh" else matrices
        ours, lapack = (
            np.mean([errors_of(name, a, factorise(a)) for a in inputs], axis=0)
            for factorise in (getattr(spectral, name), ERRORS[name][0])
        )
        # LAPACK can be lucky enough to make no error at all.
        assert (ours <= 4 * np.maximum(lapack, hard.ROUNDOFF)).all(), (name, ours / lapack)


@pytest.mark.parametrize("kind", ["random", "positive", "ones", "hilbert"])
def test_errors_on_a_very_tall_matrix_are_within_four_times_lapacks(rng, kind):
    a = hard.KINDS[kind](rng, 100_000, 4)
    b = a @ (1 + rng.random((4, 3)))
    ours, lapack = (
        np.array([*errors_of("qr", a, module.qr(a)), hard.residual(b, a, module.lstsq(a, b, 1e-11)[0])])
        for module in (spectral, np.linalg)
    )
    assert (ours <= 4 * np.maximum(lapack, hard.ROUNDOFF)).all(), ours / lapack


@pytest.mark.parametrize("n", [3, 12, 30])
def test_the_iteration_converges_on_awkward_stacks(rng, n):
    shape, eye = (3000 // n, n, n), np.eye(n)
    bands = eye + np.eye(n, k=1), eye + np.eye(n, k=-1), np.eye(n, k=-1)
    stacks = [
        small_integers(rng, shape, WIDE),
        eye + rng.integers(-4, 5, shape) * 2.0**-52,
        np.linalg.qr(normal(rng, shape, WIDE))[0],
        *(
            band * np.ldexp(normal(rng, shape, WIDE), rng.integers(-reach, 1, shape))
            for band in bands
            for reach in (0, 60, 1000)
        ),
    ]
    for a in stacks:
        (u, s, vh), (values, v) = spectral.svd(a), spectral.eigh(a)
        allowed = 50 * hard.ROUNDOFF * s[:, :1, None]
        assert (abs(u * s[:, None] @ vh - a) <= allowed).all()
        assert (abs(np.tril(v * values[:, None] @ v.mT - a)) <= 2 * allowed).all()
        assert max(abs(q.mT @ q - eye).max() for q in (u, vh, v)) <= 50 * hard.ROUNDOFF


@pytest.mark.parametrize("exponent", [-1000, -530, 520, 1000])
@pytest.mark.parametrize("n", [6, 20])
def test_scaling_by_a_power_of_two_scales_the_results(rng, exponent, n):
    a = rng.standard_normal((n, n))
    for factorise, scaled in ((spectral.qr, 1), (spectral.eigh, 0), (spectral.svd, 1)):
        expected = list(factorise(a))
        expected[scaled] = np.ldexp(expected[scaled], exponent)
        assert_all_same(factorise(np.ldexp(a, exponent)), expected)


@pytest.mark.parametrize("long_chains", [False, True])
@pytest.mark.parametrize("exponent", [-1000, 508, 1000])
def test_long_columns_whose_squares_leave_the_range(rng, exponent, long_chains):
    a = rng.standard_normal((1100, 2))
    q, r = spectral.qr(a, long_chains=long_chains)
    assert_all_same(spectral.qr(np.ldexp(a, exponent), long_chains=long_chains), (q, np.ldexp(r, exponent)))


@pytest.mark.parametrize("n", [5, 40])
def test_order_ties_and_signs(rng, n):
    diagonal = rng.choice([-0.7, 0.7, 0.0, 1e-200, 1.9], n)
    values, v = spectral.eigh(np.diag(diagonal))
    order = np.argsort(diagonal, kind="stable")
    assert_all_same((values, v), (diagonal[order], np.eye(n)[:, order]))
    _, s, vh = spectral.svd(np.diag(diagonal))
    order = np.argsort(-abs(diagonal), kind="stable")
    assert_all_same((s, vh), (abs(diagonal[order]), np.eye(n)[order]))

    a = rng.standard_normal((n + 3, n))
    u, _, vh = spectral.svd(a, full=True)
    for columns in (spectral.eigh(a[:n])[1], vh.T, u[:, n:], spectral.svd(a.T, full=True)[2].T):
        assert_same_bits(columns.max(0), abs(columns).max(0))
    assert_same_bits(u[:, :n], spectral.svd(a)[0])


def test_eigh_reads_only_the_lower_triangle():
    values, vectors = spectral.eigh(np.array([[2, np.nan], [1, 2]]))
    assert values.tolist() == [1, 3]
    assert np.sign(vectors).tolist() == [[1, 1], [-1, 1]]


def test_a_very_tall_matrix_needs_no_square_of_its_height(rng):
    a, x = rng.standard_normal((200_000, 3)), rng.standard_normal((3, 1))
    np.testing.assert_allclose(spectral.lstsq(a, a @ x, 1e-12)[0], x, 0, 1e-14)


@pytest.mark.parametrize(("m", "n", "rank"), [(30, 8, 8), (8, 30, 8), (30, 20, 7), (4, 0, 0), (0, 4, 0)])
def test_least_squares_and_the_pseudo_inverse(rng, m, n, rank):
    a = hard.orthonormal(rng, m, rank) * (1 + rng.random((2, 1, rank))) @ hard.orthonormal(rng, n, rank).T
    b = rng.standard_normal((m, 3))
    x, ranks, values = everywhere(spectral.lstsq, a, b, 1e-12)
    expected = np.linalg.lstsq(a[1], b, 1e-12)
    assert ranks.tolist() == [rank, rank]
    np.testing.assert_allclose(x[1], expected[0], 0, 1e-13)
    np.testing.assert_allclose(values[1], expected[3], 0, 1e-13)
    np.testing.assert_allclose(everywhere(spectral.pinv, a, 1e-12), np.linalg.pinv(a, 1e-12), 0, 1e-13)
    assert_same_bits(spectral.lstsq(a[1], b[:, 2:], 1e-12)[0], x[1, :, 2:])


def test_tolerances_leave_out_the_values_up_to_them():
    a = np.diag([2.0, -8.0, 1.0])
    for hermitian in (False, True):
        inverses = spectral.pinv(
            np.stack([a] * 3), np.array([0, 0.25, 0]), np.array([0, 0, 1.0]), hermitian=hermitian
        )
        assert inverses.diagonal(0, 1, 2).tolist() == [[0.5, -0.125, 1], [0, -0.125, 0], [0.5, -0.125, 0]]
    assert not spectral.pinv(np.zeros((2, 3)), -1.0).any()
    assert np.isnan(spectral.pinv(np.full((2, 3), np.inf), 1e-15)).all()


def test_a_plan_with_open_sizes_has_the_eager_bits(rng):
    def results(a, b):
        q = spectral.householder_product(*spectral.householder(a), a.shape[-2])
        values = spectral.eigh(q, vectors=False)[0], spectral.svd(a, vectors=False)[1]
        factors = *spectral.qr(a), *spectral.svd(a, full=True), *spectral.eigh(q)
        return [*values, *factors, *spectral.lstsq(a, b, 1e-12), spectral.pinv(a, 1e-12)]

    plan = record(results, [Type(DType.float64, (None,) * 3), Type(DType.float64, (None,) * 2)])
    for m, n in ((0, 2), (3, 5), (20, 18), (300, 2)):
        a, b = rng.standard_normal((2, m, n)), rng.standard_normal((m, 2))
        assert_all_same(plan(a, b), results(a, b))


EYE = np.eye(3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: primitives.svd(EYE.astype(np.float32)), TypeError, "must have dtype float64"),
        (lambda: spectral.qr(EYE[0]), ValueError, "a matrix or a stack"),
        (lambda: spectral.eigh(EYE[:2]), ValueError, "square matrices"),
        (lambda: spectral.householder_product(EYE, np.ones(4)), ValueError, "does not fit"),
        (lambda: spectral.householder_product(EYE[None], np.ones((2, 3))), ValueError, "does not fit"),
        (lambda: spectral.householder_product(EYE, EYE[0], 4), ValueError, "cannot have 4 columns"),
        (lambda: spectral.lstsq(EYE, EYE[:2], 0.0), ValueError, "has 3 rows"),
        (lambda: spectral.lstsq(EYE, EYE[0], 0.0), ValueError, "needs matrices"),
        (lambda: spectral.svd(np.broadcast_to(1.0, (2**58, 2)), vectors=False), MemoryError, "allocate"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
