"""A rolling statistic has the contract's bits and pandas' meaning, and depends on its own window alone."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from bits import BFLOAT16, assert_same_bits
from core.support import everywhere
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import rolling as reference

import samebits as sb
from samebits._ops import rolling as definitions

NAMES = ["sum", "mean", "var", "std", "skew", "kurt", "cov", "corr"]
PAIRED = ("cov", "corr")


def call(windows, name, other, **options):
    options = options if name in ("var", "std", "cov") else {}
    return getattr(windows, name)(*[other] * (name in PAIRED), **options)


def prices(seed, *shape):
    return 100 + np.random.default_rng(seed).normal(size=shape).cumsum(0)


@st.composite
def series(draw, length):
    """Prices with flat stretches and gaps."""
    x = prices(draw(st.integers(0, 999)), length)
    for fill in draw(
        st.lists(st.sampled_from([None, None, np.nan, np.inf, -np.inf, 0.0, -0.0, 0.1]), max_size=4)
    ):
        start = draw(st.integers(0, length - 1))
        x[start : start + draw(st.sampled_from([1, 2, 7, 40]))] = x[start] if fill is None else fill
    return x


@settings(max_examples=50)
@given(st.data(), st.sampled_from(NAMES), st.sampled_from([1, 2, 3, 4, 5, 16, 17, 21, 50]), st.integers(0, 2))
def test_each_window_has_the_bits_of_the_reference(data, name, window, ddof):
    length, fewest = data.draw(st.integers(1, 60)), data.draw(st.integers(0, window))
    x = data.draw(series(length))
    y = data.draw(series(length)) if name in PAIRED else x
    expected = np.full(length, np.nan)
    for end in range(length):
        a, b = (each[max(end + 1 - window, 0) : end + 1] for each in (x, y))
        if (np.isfinite(a) & np.isfinite(b)).sum() >= fewest:
            with np.errstate(all="ignore"):
                expected[end] = reference.statistics(a, b, ddof)[name]
    assert_same_bits(
        everywhere(call, sb.rolling(x, window, min_periods=fewest), name, y, ddof=ddof), expected
    )


@pytest.mark.parametrize("fewest", [None, 0, 1, 6])
@pytest.mark.parametrize("name", NAMES)
def test_the_meanings_are_those_of_pandas(name, fewest):
    x, y = pd.DataFrame(prices(0, 200, 2) - 100, columns=["a", "b"]), pd.Series(prices(1, 200) - 100)
    x.iloc[[30, 33, 90], 0], x.iloc[120:140, 1], y[[31, 160]] = [np.nan, np.inf, -np.inf], np.nan, np.nan
    if name not in PAIRED:  # where pandas divides its rounding errors by each other
        x.iloc[50:70, 0] = 0.1
    ours, theirs = call(sb.rolling(x, 9, min_periods=fewest), name, y), call(x.rolling(9, fewest), name, y)
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", NAMES)
def test_no_value_depends_on_the_start_the_other_columns_or_the_blocks(name, monkeypatch):
    x, y = pd.DataFrame(prices(2, 400, 5)), pd.Series(prices(3, 400))
    x.iloc[[2, 3, 100, 250], 1], x.iloc[300:350, 1] = [1e12, 1e25, np.nan, np.nan], 99.1
    whole = call(sb.rolling(x, 21, min_periods=15), name, y)
    monkeypatch.setattr(definitions, "_BLOCK_VALUES", 37)
    part = call(sb.rolling(x[1][7:-3], 21, min_periods=15), name, y[7:-3])
    assert_same_bits(part[20:].to_numpy(), whole[1][27:-3].to_numpy())
    stock = [call(x[1][start:].rolling(21, 15), name, y[start:]).loc[27:] for start in (0, 7)]
    assert not stock[0].equals(stock[1])


def test_a_constant_window_after_a_spike():
    x = np.full(60, 0.1)
    x[10] = 1e12
    windows = sb.rolling(x, 21)
    assert windows.var()[30] > 1e22
    assert_same_bits(windows.var()[31:], np.zeros(29))
    assert_same_bits(windows.mean()[31:], x[31:])
    assert np.isnan(windows.corr(prices(0, 60))[31:]).all()


def test_a_small_spread_around_a_large_level_keeps_its_digits():
    noise = np.random.default_rng(0).integers(-9, 9, 50) / 1024
    np.testing.assert_allclose(sb.rolling(1e9 + noise, 20).std(), sb.rolling(noise, 20).std(), rtol=1e-8)


def test_the_result_is_of_the_inputs_kind():
    x = prices(4, 30, 2).round()
    x[9, 0] = np.nan
    expected, dates = sb.rolling(x, 3).mean(), pd.bdate_range("2024-01-01", periods=30)
    table = pd.DataFrame(x, dates, ["a", "b"])
    for each in (table, table.astype("Int64"), table.astype({"a": "float32[pyarrow]", "b": int})):
        pd.testing.assert_frame_equal(sb.rolling(each, 3).mean(), pd.DataFrame(expected, dates, ["a", "b"]))
        pd.testing.assert_series_equal(
            sb.rolling(each["a"], 3).mean(), pd.Series(expected[:, 0], dates, name="a")
        )
    frame, result = (pl.DataFrame(each, ["a", "b"], orient="row").fill_nan(None) for each in (x, expected))
    assert sb.rolling(frame.cast(pl.Int32), 3).mean().equals(result)
    assert sb.rolling(frame["a"], 3).mean().equals(result["a"], check_names=True)
    assert sb.rolling(frame["b"], 3).corr(frame).columns == ["a", "b"]
    for each in (x.astype(">f8"), x.astype(BFLOAT16), x.tolist(), x.reshape(30, 1, 2)):
        assert_same_bits(sb.rolling(each, 3).mean().reshape(30, 2), expected)
    for shape in ((0,), (0, 3), (3, 0)):
        assert sb.rolling(np.ones(shape), 2).std().shape == shape


S, T = pd.Series([1.0, 2.0, 3.0]), pd.DataFrame({"a": [1.0, 2.0, 3.0], "b": 1.0})


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: sb.rolling(S, "5D"), TypeError, "window must be a whole number of rows"),
        (lambda: sb.rolling(S, 0), ValueError, "window must be from 1 to 65,536"),
        (lambda: sb.rolling(S, 10**9), ValueError, "window must be from 1 to 65,536"),
        (lambda: sb.rolling(S, 2, min_periods=3), ValueError, "min_periods must be from 0 to 2"),
        (lambda: sb.rolling(S, 2).var(-1), ValueError, "ddof"),
        (
            lambda: sb.rolling(T.assign(day=pd.Timestamp(0)), 2).sum(),
            TypeError,
            "column 'day' holds datetime",
        ),
        (lambda: sb.rolling(pl.Series("name", ["1"]), 2).sum(), TypeError, "column 'name' holds String"),
        (lambda: sb.rolling(np.ones(3, complex), 2).sum(), TypeError, "complex128"),
        (lambda: sb.rolling(np.ma.masked_invalid([1.0]), 2).sum(), TypeError, "mask"),
        (lambda: sb.rolling(S.groupby(S), 2).sum(), TypeError, "takes no groups"),
        (lambda: sb.rolling(1.0, 2).sum(), ValueError, "not one number"),
        (lambda: sb.rolling(S, 2).cov(S[:2]), ValueError, "cannot pair the shapes"),
        (lambda: sb.rolling(S, 2).cov(S[::-1]), ValueError, "indexes differ"),
        (lambda: sb.rolling(T, 2).corr(T[["b", "a"]]), ValueError, "columns differ"),
    ],
)
def test_bad_input_is_named(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()
