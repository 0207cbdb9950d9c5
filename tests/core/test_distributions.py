"""Draws by tickets and their gradients: against plain Python, against SciPy's laws, and at the edges."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import distributions as reference
from scipy import special, stats
from variation import ISAS, using

import samebits as sb
from samebits._ops import distribution_gradients as gradients
from samebits._ops import distributions

LEAST, MOST = np.finfo(np.float64).tiny, 1 - 2.0**-53
CONCENTRATIONS = [1e-4, 0.02, 0.5, 1 - 2.0**-53, 1, 2.5, 40, 1e4, 1e8]
RATES = [1e-3, 0.7, 5, 9.999, 10, 14.1, 300, 1e6, 1e12]
TRIALS = [(1, 0.3), (7, 0.9), (19, 0.5), (20, 0.5), (1e9, 9e-9), (1e9, 1.1e-8), (400, 0.8), (1e12, 0.3)]
COUNTS = [20_000, pytest.param(5_000_000, marks=pytest.mark.slow)]


def tickets(*shape):
    return sb.random.Stream(3).bits("tickets", shape, step=0, dtype="uint64")


def gamma(words, a):
    return distributions.gamma(words, np.broadcast_to(np.float64(a), words.shape), LEAST)


def dirichlet(words, a):
    return distributions.dirichlet(words, np.broadcast_to(np.array(a, float), words.shape), LEAST, MOST)


def poisson(words, rate):
    return distributions.poisson(words, np.broadcast_to(np.float64(rate), words.shape))


def binomial(words, n, p):
    return distributions.binomial(words, *(np.broadcast_to(np.float64(x), words.shape) for x in (n, p)))


def fit(values, cdf, edges=None):
    """The p-value of a chi-squared test, on bins that the first 2000 values choose and the others fill."""
    edges = np.unique(
        np.quantile(values[:2000], np.linspace(0, 1, 41), method="lower") if edges is None else edges
    )
    values = values[2000:]
    expected = np.diff([0, *cdf(edges), 1]) * len(values)
    found = np.bincount(np.searchsorted(edges, values), minlength=len(expected))
    is_rare = expected < 5
    if is_rare.any():  # they join the fullest bin, but must still be rare
        assert found[is_rare].sum() <= stats.poisson.isf(1e-6, expected[is_rare].sum() + 1e-9)
    return stats.chi2.sf(((found - expected)[~is_rare] ** 2 / expected[~is_rare]).sum(), (~is_rare).sum() - 1)


@pytest.mark.parametrize("count", COUNTS)
def test_each_draw_follows_its_law(count):
    words, found = tickets(count), {}
    for a in [*CONCENTRATIONS, 1e13]:
        law = (
            stats.gamma(a)
            if a < 1e8
            else stats.pearson3(2 / a**0.5, a, a**0.5)
            if a < 1e13
            else stats.norm(a, a**0.5)
        )
        found["gamma", a] = fit(gamma(words, a), law.cdf)
    for rate in RATES:
        found["poisson", rate] = fit(poisson(words, rate), stats.poisson(rate).cdf)
    for n, p in TRIALS:
        found["binomial", n, p] = fit(binomial(words, n, p), stats.binom(int(n), p).cdf)
    for a in [(1e-4, 2e-4), (0.01, 3), (0.5, 0.5), (2, 3, 4), (0.3, 1e8), (1e8, 2e8, 1e-4)]:
        values = dirichlet(tickets(count, len(a)), a)[:, 0]
        edges = np.minimum(np.quantile(values[:2000], np.linspace(0, 1, 41)), 1 - 1e-9)
        found["dirichlet", a] = fit(values, stats.beta(a[0], sum(a[1:])).cdf, edges)
    assert min(found.values()) > 1e-4, found
    assert fit(gamma(words, 2.5), stats.gamma(2.6).cdf) < 1e-6
    assert fit(poisson(words, 1e12), stats.poisson(1e12 + 1e5).cdf) < 1e-6


def test_values_are_those_of_plain_python():
    words = tickets(40)
    for a in [*CONCENTRATIONS, 1e20]:
        assert gamma(words, a).tolist() == [max(reference.gamma(word, a), LEAST) for word in words.tolist()]
    for a in [(1e-4, 2e-4), (0.3, 5), (2, 1e8)]:
        pairs = words.reshape(-1, 2)
        expected = np.clip([reference.beta(pair, a) for pair in pairs.tolist()], LEAST, MOST)
        assert np.array_equal(dirichlet(pairs, a), expected)
    words = tickets(150)
    for rate in [*RATES, 1e15]:
        assert poisson(words, rate).tolist() == [reference.poisson(word, rate) for word in words.tolist()]
    for n, p in TRIALS:
        assert binomial(words, n, p).tolist() == [reference.binomial(word, n, p) for word in words.tolist()]


_SIZES = st.floats(-14, 40).map(lambda e: 2.0**e) | st.floats(0, 30) | st.floats(min_value=0)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 2**64 - 1), _SIZES, st.floats(0, 1)), min_size=1, max_size=20))
def test_a_value_depends_on_its_ticket_and_parameters_alone(elements):
    def everything(words, sizes, chances):
        draws = gamma(words, sizes)
        pairs = dirichlet(np.stack([words, ~words], -1), np.stack([sizes, chances], -1))[:, 0]
        slopes = (
            gradients.gamma_gradient(sizes, draws),
            gradients.dirichlet_gradient(pairs, sizes, sizes + chances),
        )
        return np.stack([draws, pairs, poisson(words, sizes), binomial(words, sizes, chances), *slopes], -1)

    columns = [
        np.array(column, dtype) for column, dtype in zip(zip(*elements, strict=True), "Qdd", strict=True)
    ]
    whole = everything(*columns)
    for i, isa in zip(range(len(elements)), itertools.cycle(ISAS)):
        with using(isa=isa):
            assert sb.digest(everything(*(column[i : i + 1] for column in columns))[0]) == sb.digest(whole[i])


def test_the_largest_parameters_are_accepted():
    words = tickets(300)
    for size in (1e30, 1e100, 1e300, np.finfo(np.float64).max):
        for values in (gamma(words, size), poisson(words, size), binomial(words, size, 0.25) * 4):
            np.testing.assert_allclose(values, size, rtol=1e-13)
    assert abs(binomial(words, 1e300, 1e-298).mean() - 100) < 3


def test_the_loop_is_bounded():
    attempts = []
    values = distributions._repeated(
        lambda number, x: attempts.append(number) or x.copy(), np.array([-1.0, 2])
    )
    assert np.array_equal(values, [np.nan, 2], equal_nan=True) and attempts == list(range(64))


def test_the_constants_are_what_they_claim():
    m = np.arange(1, 9)
    errors = special.gammaln(m) - ((m - 0.5) * np.log(m) - m + np.log(2 * np.pi) / 2)
    np.testing.assert_allclose(distributions._STIRLING_ERRORS, errors, atol=1e-14, rtol=0)
    nodes, weights = np.polynomial.legendre.leggauss(24)
    np.testing.assert_allclose(gradients._HALF_RULE, np.stack([nodes + 1, weights], 1)[:12] / 2, atol=1e-14)


_QUANTILES = np.array([1e-12, 1e-3, 0.3, 0.5, 0.8, 0.999, 1 - 1e-12])
_GRIDS = [
    [1e-4, 0.3, 1, 2, 300],
    pytest.param([1e-4, 0.01, 0.99, 1, 1.99, 2, 3, 20, 1e4, 1e6, 1e8], marks=pytest.mark.slow),
]


@pytest.mark.parametrize("grid", _GRIDS)
def test_gamma_gradients_are_accurate(grid):
    for a in [*grid, 1e5]:
        x = np.array([*np.maximum(stats.gamma.ppf(_QUANTILES, a), 1e-300), a + 1, a + 1.001])
        expected = [reference.gamma_gradient(a, each) for each in x]
        np.testing.assert_allclose(gradients.gamma_gradient(np.full_like(x, a), x), expected, rtol=1e-8)


@pytest.mark.parametrize("grid", _GRIDS)
def test_beta_gradients_are_accurate(grid):
    for a, b in [*itertools.product(grid, grid), (0.5, 1e8), (1e8, 0.5), (1e8, 3)]:
        turn = (a + 1) / (a + b + 2)  # where the other tail is taken
        x = np.clip([*stats.beta.ppf(_QUANTILES, a, b), turn * (1 - 1e-12), turn * (1 + 1e-12)], 1e-300, MOST)
        total = a + b
        expected = [reference.beta_gradient(each, a, total - a) / (1 - each) for each in x]
        found = gradients.dirichlet_gradient(x, np.full_like(x, a), np.full_like(x, total))
        np.testing.assert_allclose(found, expected, rtol=1e-8, err_msg=f"{a} {b}")


@pytest.mark.parametrize("a", [1e8, 2.0**32, 2.0**33, 1e30])
def test_gradients_for_huge_concentrations_are_those_of_a_normal_law(a):
    z, sizes = np.linspace(-5, 5, 9), np.full(9, a)
    found = gradients.gamma_gradient(sizes, a + z * a**0.5)
    np.testing.assert_allclose(found, 1 + z / 2 / a**0.5, rtol=10 / a + 1e-9)
    x = 0.5 + z / (8 * a) ** 0.5
    np.testing.assert_allclose(
        gradients.dirichlet_gradient(x, sizes, 2 * sizes) * 2 * a, x + 0.5, rtol=10 / a + 1e-9
    )
