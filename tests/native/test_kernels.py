"""Every form of the driver gives the digests of the host's scalar kernels, on dense arrays and one thread."""

from contextlib import closing
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from native.cases import BINARY, DTYPES, FAMILIES, FLOATS, UNARY, Array, Case, cases, channels_last, dense
from native.programs import OTHER, Driver

import samebits as sb

FORMS = ["host", "other_cpu", "no_avx", "address", "thread", "sixteen"]
# How many cases the host's own driver gets, and how many each of the slower forms.
EXAMPLES = [pytest.param((75, 25), id="few"), pytest.param((2400, 300), id="many", marks=pytest.mark.slow)]

# Rows, depth and columns that span several cache blocks, which the drawn cases are too small to do.
LARGE_PRODUCTS = [(65, 2053, 131), (500, 2100, 70), (60, 300, 1100), (9, 66000, 18)]


@pytest.fixture(scope="module")
def reference():
    with closing(Driver("host")) as driver:
        yield driver


@pytest.fixture(scope="module", params=FORMS)
def form(request):
    return request.param


@pytest.fixture(scope="module")
def driver(form):
    with closing(Driver(form)) as driver:
        yield driver


@pytest.fixture(scope="module")
def isas(form, driver):
    if form == "sixteen":
        return ["scalar"]
    return [isa for isa in driver.lanes if isa != "avx512" or form == "host"]


def check(reference, driver, isas, case, threads):
    expected = reference.run(case.map_arrays(Array.made_dense))
    for isa in isas:
        assert driver.run(case, isa, threads) == expected, f"{case} isa={isa} threads={threads}"


@pytest.mark.parametrize("examples", EXAMPLES)
@pytest.mark.parametrize("family", FAMILIES)
def test_drawn_cases(reference, form, driver, isas, family, examples):
    @settings(max_examples=examples[form != "host"], suppress_health_check=list(HealthCheck))
    @given(cases(family), st.sampled_from([2, 5] if form == "thread" else [1, 2, 5]))
    def run(case, threads):
        check(reference, driver, isas, case, threads)

    run()


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_function_and_conversion_on_wild_values(reference, driver, isas, dtype):
    shape = [3001 if dtype in ("float32", "float64") else 301]
    x, y, out = dense(dtype, shape, "wild", 1), dense(dtype, shape, "wild", 2), dense(dtype, shape)
    for case in (
        *(Case("unary", op=op, x=x, out=out) for op in UNARY),
        *(Case("binary", op=op, a=x, b=y, out=out) for op in BINARY),
        *(Case("unary", op="identity", x=replace(x, dtype=source), out=out) for source in DTYPES),
    ):
        check(reference, driver, isas, case, 2)


@pytest.mark.parametrize(("m", "k", "n"), LARGE_PRODUCTS)
def test_products_of_several_cache_blocks(reference, form, driver, isas, m, k, n):
    if form == "no_avx":
        m = 9  # without an fma unit, under emulation, each term takes a microsecond
    a, b = dense("float32", [m, k], "tame", 1), Array("float32", (k, n), (1, k), "tame", 2)
    case = Case("matmul", wide=False, a=a, b=b, out=dense("float32", [m, n]))
    check(reference, driver, isas[-1:], case, 2)


@pytest.mark.parametrize(("dtype", "terms", "step"), [("float32", 270_001, 1), ("float64", 66_560, -2)])
def test_dots_of_several_blocks(reference, driver, isas, dtype, terms, step):
    a, b = Array(dtype, (1, terms), (1, step), "tame", 1), dense(dtype, [terms, 1], "tame", 2)
    check(reference, driver, isas[-1:], Case("matmul", wide=False, a=a, b=b, out=dense(dtype, [1, 1])), 2)


@pytest.mark.parametrize("groups", [1, 17])
@pytest.mark.parametrize("layout", [Array.made_dense, channels_last])
def test_convolutions_of_several_boxes(reference, driver, isas, layout, groups):
    """Threads share these by filters, with one left over, and the gradient's chains go on from box to box."""
    x = layout(dense("float32", [1, max(groups, 3), 1, 77, 70], "tame", 1))
    y = layout(dense("float32", [1, 17, 1, 39, 35], "tame", 2))
    weights = dense("float32", [17, 9 * x.shape[1] // groups], "tame", 3)
    shared = {"groups": groups, "axis0": (1, 1, 1, 0, 1), "axis1": (3, 2, 1, 1, 1), "axis2": (3, 2, 1, 1, 1)}
    for arrays in ({"weights": weights, "out": y}, {"grad": y, "out": weights}):
        check(reference, driver, isas[-1:], Case("convolution", x=x, **shared, **arrays), 2)


@pytest.mark.parametrize(("m", "n"), [(1500, 18), pytest.param(340, 330, marks=pytest.mark.slow)])
def test_factorisations_that_threads_share(reference, form, driver, isas, m, n):
    if form == "no_avx":
        m, n = 140, 9
    vectors = {"left": dense("float64", [m, n]), "right": dense("float64", [n, n])}
    shared = {"full": False, "vectors": True, "out": dense("float64", [n])}
    for case in (
        Case("spectral", kind="svd", a=dense("float64", [m, n], "tame"), **shared, **vectors),
        Case("spectral", kind="eigh", a=dense("float64", [n, n], "tame"), **shared, right=vectors["right"]),
    ):
        check(reference, driver, isas[-1:], case, 2)


def test_each_form_runs_the_kernels_that_it_claims(form, driver):
    assert driver.lanes["scalar"] == (16 if form == "sixteen" else 1)
    if form == "other_cpu":
        assert ("neon" if OTHER == "aarch64" else "avx2") in driver.lanes
    elif form == "no_avx":
        assert list(driver.lanes) == ["scalar"]
    else:
        assert list(driver.lanes) == sb.info()["available_isas"]
