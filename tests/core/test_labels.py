"""The NumPy functions pair values by position, so they refuse labels that say otherwise."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import samebits as sb

AB, BA = pd.Series({"a": 1.0, "b": 2.0}), pd.Series({"b": 10.0, "a": 100.0})
DAYS = pd.date_range("2024-01-02", periods=2)
VALUES = np.array([[1.0, 2.0], [3.0, 5.0]])
FRAME = pd.DataFrame(VALUES, DAYS, ["a", "b"])
POLARS = pl.DataFrame(VALUES, ["a", "b"], orient="row")
WINDOWS = [pd.Series([1.0, 2, 4])[start : start + 2] for start in (0, 1)]


class Named:
    """What xarray's DataArray shows of itself."""

    def __init__(self, values, dims, **coords):
        self.values, self.dims, self.coords = values, tuple(dims), coords

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.values, dtype)


def bare(x):
    return x if x is None or isinstance(x, int) else np.asarray(x)


def test_the_error_names_the_labels():
    assert AB @ BA == 120
    with pytest.raises(ValueError, match=r"labels \['a', 'b'\] and \['b', 'a'\] differ.*align"):
        sb.matmul(AB, BA)
    assert sb.matmul(AB, BA[AB.index]) == 120
    assert sb.matmul(AB, BA.to_numpy()) == 210


MISALIGNED = {
    "order": (sb.multiply, AB, BA),
    "integers": (sb.matmul, AB.astype(int), BA.astype(int)),
    "other labels": (sb.multiply, AB, AB.set_axis(["c", "d"])),
    "shifted": (sb.multiply, pd.Series([1.0, 2, 3])[1:], pd.Series([1.0, 2, 3])[:-1]),
    "sorted against unsorted": (sb.matmul, pd.Series([2.0, 1]).sort_values(), pd.Series([1.0, 2])),
    "one of the labels": (sb.multiply, AB, AB[:1]),
    "columns and a series": (sb.matmul, FRAME, BA),
    "a series and rows": (sb.matmul, BA, FRAME.T),
    "columns and rows": (sb.matmul, FRAME, FRAME),
    "rows": (sb.multiply, FRAME, FRAME[::-1]),
    "columns": (sb.multiply, FRAME, FRAME[["b", "a"]]),
    "rows meet columns": (sb.multiply, FRAME, FRAME["a"]),
    "rows meet numbered columns": (sb.multiply, pd.DataFrame(VALUES, DAYS), FRAME["a"]),
    "two levels": (sb.multiply, FRAME.stack(), FRAME.stack()[::-1]),
    "a missing label": (sb.multiply, AB, AB.set_axis(pd.Index(["a", pd.NA], dtype="string"))),
    "a list of series": (sb.matmul, [AB, AB], BA),
    "within a list": (sb.sum, [[pd.Series([1.0, 2]), AB], [AB, BA]], 0),
    "a mean across a list": (sb.mean, [AB, BA], 0),
    "a running sum across a list": (sb.cumsum, [AB, BA], 0),
    "a softmax across a list": (sb.softmax, [AB, BA], 0),
    "a product across a list": (sb.matmul, VALUES, [AB, BA]),
    "some of the columns": (sb.multiply, FRAME, FRAME.set_axis(["b", "c"], axis=1)),
    "polars": (sb.multiply, POLARS, POLARS.select("b", "a")),
    "polars and pandas": (sb.matmul, POLARS, BA),
    "arrow": (sb.matmul, pa.table({"a": [1.0], "b": [2.0]}), BA),
    "transposed": (sb.multiply, Named(VALUES, "xy"), Named(VALUES, "yx")),
    "outer": (sb.multiply, Named([1.0, 2], "x"), Named([1.0, 2], "y")),
    "contracted": (sb.matmul, Named(VALUES, "xy"), Named(VALUES, "xy")),
    "coordinates": (sb.matmul, Named(VALUES, "xy", y=["a", "b"]), BA),
    "stacks": (sb.matmul, Named([VALUES] * 2, "sxy", s=[1, 2]), Named([VALUES] * 2, "syz", s=[2, 1])),
}
ALIGNED = {
    "series": (sb.multiply, AB, 3 * AB),
    "columns and a series": (sb.matmul, FRAME, AB),
    "gram": (sb.matmul, FRAME.T, FRAME),
    "broadcast series": (sb.multiply, FRAME, AB),
    "broadcast column": (sb.multiply, FRAME, FRAME[["a"]].set_axis(["weight"], axis=1)),
    "numbered": (sb.matmul, FRAME, pd.Series([2.0, 3])),
    "an array": (sb.multiply, BA, VALUES),
    "a number": (sb.multiply, 2, BA),
    "kinds of index": (sb.multiply, AB, AB.set_axis(pd.CategoricalIndex(["a", "b"]))),
    "missing labels": (sb.multiply, AB.set_axis([1, np.nan]), AB.set_axis(pd.Index([1, np.nan], object))),
    "columns called dims and coords": (sb.multiply, *[FRAME.set_axis(["dims", "coords"], axis=1)] * 2),
    "a list of series": (sb.matmul, [AB, AB], AB),
    "windows of a series": (sb.matmul, WINDOWS, VALUES),
    "scaled windows": (sb.multiply, WINDOWS, 2.0),
    "each window's mean": (sb.mean, WINDOWS, 1),
    "each window's running sum": (sb.cumsum, WINDOWS, -1),
    "the sum of all windows": (sb.sum, WINDOWS, None),
    "within each table of a list": (sb.sum, [FRAME, FRAME[::-1]], 1),
    "one column times another": (sb.multiply, FRAME[["a"]], FRAME[["b"]]),
    "columns with other names": (sb.multiply, FRAME, FRAME.set_axis(["c", "d"], axis=1)),
    "polars": (sb.matmul, POLARS, AB),
    "polars with other names": (sb.multiply, POLARS, POLARS.rename({"b": "c"})),
    "polars without names": (sb.matmul, pl.DataFrame(VALUES), AB),
    "a polars series": (sb.matmul, FRAME, pl.Series("w", [2.0, 3])),
    "dimensions": (sb.matmul, Named(VALUES, "xy", y=["a", "b"]), Named(VALUES, "yz", y=["a", "b"])),
}


@pytest.mark.parametrize("case", MISALIGNED)
def test_labels_that_disagree_are_refused(case):
    function, a, b = MISALIGNED[case]
    with pytest.raises(ValueError, match="pairs values by position"):
        function(a, b)


@pytest.mark.parametrize("case", ALIGNED)
def test_labels_that_agree_give_numpys_result(case):
    function, a, b = ALIGNED[case]
    assert np.array_equal(function(a, b), getattr(np, function.__name__)(*map(bare, (a, b))))


IDS = pd.Series({"a": 7, "b": 3})
DRAWS = {
    "uniform": lambda x: {"low": AB, "high": x},
    "normal": lambda x: {"mean": AB, "std": x},
    "truncated_normal": lambda x: {"rows": IDS, "mean": x},
    "bernoulli": lambda x: {"rows": IDS, "p": x / 100},
    "categorical": lambda x: {"rows": IDS, "weights": pd.DataFrame({"up": x, "down": 20.0})},
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_streams_arguments_must_agree(name):
    def draw(arguments):
        return getattr(sb.random.Stream(0), name)("noise", 2, step=0, **arguments)

    with pytest.raises(ValueError, match=r"labels \['a', 'b'\] and \['b', 'a'\] differ"):
        draw(DRAWS[name](BA))
    aligned = DRAWS[name](BA[AB.index])
    assert np.array_equal(draw(aligned), draw({key: bare(x) for key, x in aligned.items()}))


def test_a_parameter_may_be_labelled_by_the_ids_or_along_another_axis():
    stream, ids = sb.random.Stream(0), pd.Series([7, 3])
    for shape, mean in ((2, pd.Series({7: 1.0, 3: 2.0})), ((2, 2), pd.Series({1: 1.0, 0: 2.0}))):
        got = stream.normal("noise", shape, step=0, rows=ids, mean=mean)
        assert np.array_equal(got, stream.normal("noise", shape, step=0, rows=[7, 3], mean=[1.0, 2.0]))
    with pytest.raises(ValueError, match="labels"):
        stream.normal("noise", 2, step=0, rows=ids, mean=pd.Series({3: 2.0, 7: 1.0}))


@given(st.permutations("abcd"), st.permutations("abcd"), st.booleans())
def test_a_result_is_pandas_own_or_refused(first, second, product):
    a, b = pd.Series([1.0, 2, 4, 8], first), pd.Series([1.0, 17, 289, 4913], second)
    function, expected = (sb.matmul, a @ b) if product else (sb.multiply, (a * b)[first])
    if first == second:
        assert np.array_equal(function(a, b), expected)
    else:
        with pytest.raises(ValueError, match="labels"):
            function(a, b)
