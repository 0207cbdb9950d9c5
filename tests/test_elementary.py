"""The elementary functions: their bits, their error, and their independence of width and neighbours."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest
from bits import differing
from gmpy2 import mpfr
from hypothesis import given, settings
from hypothesis import strategies as st
from reference.elementary.accuracy import DEFINITIONS, errors
from reference.elementary.formulas import FORMULAS, evaluate
from reference.elementary.samples import boundary_values, random_arguments, special_arguments
from variation import ISAS, using

from samebits._ops import primitives

ODD = ["tanh", "erf", "erfinv", "sin", "tan", "asin", "atan", "sinh", "asinh", "atanh"]
EVEN = ["cos", "cosh"]
RANGES = {"tanh": (-1, 1), "erf": (-1, 1), "sin": (-1, 1), "cos": (-1, 1), "sigmoid": (0, 1), "erfc": (0, 2)}

every_function = pytest.mark.parametrize("name", DEFINITIONS)
seeded = settings(max_examples=150)
finite_arrays = st.one_of(
    st.lists(st.floats(width=width, allow_nan=False, allow_infinity=False), min_size=1, max_size=20).map(
        lambda values, width=width: np.array(values, f"float{width}")
    )
    for width in (32, 64)
)


@pytest.fixture(params=["float32", "float64"])
def dtype(request: pytest.FixtureRequest) -> np.dtype:
    return np.dtype(request.param)


@pytest.fixture(params=ISAS)
def each_isa(request: pytest.FixtureRequest) -> Iterator[None]:
    with using(request.param):
        yield


def run(name: str, *arguments: np.ndarray) -> np.ndarray:
    return getattr(primitives, name)(*arguments)


def arguments_for(name: str, dtype: np.dtype, count: int) -> list[np.ndarray]:
    parts = zip(special_arguments(name, dtype), random_arguments(name, dtype, count), strict=True)
    return [np.concatenate([special, boundary_values(dtype), random]) for special, random in parts]


def assert_same_bits(got: np.ndarray, expected: np.ndarray, *arguments: np.ndarray) -> None:
    wrong = differing(got, expected)
    assert not wrong.any(), (
        f"{got[wrong][:3]}, not {expected[wrong][:3]}, at {[a[wrong][:3] for a in arguments]}"
    )


def assert_within_bound(name: str, *arguments: np.ndarray) -> None:
    error = errors(name, run(name, *arguments), *arguments)
    assert error.max() <= DEFINITIONS[name].ulps, f"{name} at {[float(a[error.argmax()]) for a in arguments]}"


def test_every_listed_function_has_a_definition() -> None:
    header = (Path(__file__).parents[1] / "native/math/functions.h").read_text().replace("\\\n", "")
    lists = " ".join(re.findall(r"#define SB_\w+_MATH\(X\)(.*)", header))
    assert set(re.findall(r"X\((\w+)\)", lists)) == set(DEFINITIONS)


@pytest.mark.parametrize("name", FORMULAS)
def test_kernel_gives_the_bits_of_the_reference(name: str, dtype: np.dtype) -> None:
    arguments = arguments_for(name, dtype, 3000)
    assert_same_bits(run(name, *arguments), evaluate(name, *arguments), *arguments)


@every_function
def test_error_is_within_the_bound(name: str, dtype: np.dtype) -> None:
    assert_within_bound(name, *arguments_for(name, dtype, 2000))


@every_function
def test_zeros_infinities_and_nans_are_exact(name: str, dtype: np.dtype) -> None:
    arguments = special_arguments(name, dtype)
    exact = DEFINITIONS[name].exact
    true = np.array([float(exact(*map(mpfr, values))) for values in np.transpose(arguments).tolist()])
    with np.errstate(over="ignore"):
        true = true.astype(dtype)
    singular = np.any([(a == 0) | ~np.isfinite(a) for a in arguments], axis=0) | ~np.isfinite(true)
    arguments = [argument[singular] for argument in arguments]
    assert_same_bits(run(name, *arguments), true[singular], *arguments)


@every_function
def test_every_instruction_set_gives_the_same_bits(name: str, dtype: np.dtype) -> None:
    arguments = arguments_for(name, dtype, 20_000)
    expected = run(name, *arguments)
    for isa in ISAS:
        with using(isa):
            assert_same_bits(run(name, *arguments), expected, *arguments)


@pytest.mark.usefixtures("each_isa")
def test_position_and_neighbours_change_nothing(dtype: np.dtype) -> None:
    for name in DEFINITIONS:
        arguments = arguments_for(name, dtype, 500)
        # A vector of equal values takes only the branches that this value needs.
        alone = run(name, *(np.repeat(argument, 16) for argument in arguments))[::16].copy()
        order = np.random.default_rng(0).permutation(len(alone))
        for shift in range(16):
            chosen = order[shift:]
            moved = [argument[chosen] for argument in arguments]
            assert_same_bits(run(name, *moved), alone[chosen], *moved)


@pytest.mark.usefixtures("each_isa")
def test_exp_of_masked_scores(dtype: np.dtype) -> None:
    x = np.array([0, -np.inf, np.finfo(dtype).min, -1e9, -1e4, -750, -0.0], dtype)
    assert_same_bits(run("exp", x), np.array([1, 0, 0, 0, 0, 0, 1], dtype), x)


def test_powers_of_two_and_ten_are_exact(dtype: np.dtype) -> None:
    info = np.finfo(dtype)
    n = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(dtype.type(1), n)
    assert_same_bits(run("exp2", n.astype(dtype)), powers)
    assert_same_bits(run("pow", np.full_like(powers, 2), n.astype(dtype)), powers)
    assert_same_bits(run("log2", powers), n.astype(dtype))
    assert_same_bits(run("log10", np.array([10**k for k in range(11)], dtype)), np.arange(11, dtype=dtype))


def test_small_integer_powers_are_exact(dtype: np.dtype) -> None:
    x, y = (grid.ravel() for grid in np.meshgrid(np.arange(-12, 13), np.arange(7)))
    assert_same_bits(run("pow", x.astype(dtype), y.astype(dtype)), (x**y).astype(dtype), x, y)


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_huge_arguments_that_almost_cancel(name: str) -> None:
    for x in (
        np.array([math.ldexp(16367173, 72)], np.float32),
        np.array([math.ldexp(6381956970095103, 797)]),
    ):
        assert abs(run("cos", x)) < np.finfo(x.dtype).eps / 64
        assert_within_bound(name, x)


def test_the_error_measure_sees_faults(dtype: np.dtype) -> None:
    x = np.array([1, 0, 0, 1], dtype)
    wrong = np.array([np.sin(1) + 3 * np.finfo(dtype).epsneg, -0.0, np.nan, np.inf], dtype)
    error = errors("sin", wrong, x)
    assert error[0] == pytest.approx(3, abs=0.5)
    assert (error[1:] > 1e30).all()


@seeded
@given(x=finite_arrays)
def test_symmetries_are_exact(x: np.ndarray) -> None:
    for name in ODD:
        assert_same_bits(run(name, -x), -run(name, x), x)
    for name in EVEN:
        assert_same_bits(run(name, -x), run(name, x), x)
    assert_same_bits(run("hypot", x, x[::-1]), run("hypot", -x[::-1], x), x)


@seeded
@given(x=finite_arrays)
def test_results_stay_in_range(x: np.ndarray) -> None:
    for name, (low, high) in RANGES.items():
        y = run(name, x)
        assert ((low <= y) & (y <= high)).all(), name
    for name in ("gelu", "gelu_tanh", "silu"):
        y = run(name, x)
        assert ((abs(y) <= abs(x)) & (np.signbit(y) == np.signbit(x))).all(), name


@seeded
@given(x=finite_arrays)
def test_any_argument_meets_the_bound_and_the_reference(x: np.ndarray) -> None:
    for name, definition in DEFINITIONS.items():
        arguments = [x, x[::-1]][: definition.arity]
        assert_within_bound(name, *arguments)
        if name in FORMULAS:
            assert_same_bits(run(name, *arguments), evaluate(name, *arguments), *arguments)
