"""check gives the function what the user would: the same layout, masks and types."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import samebits as sb
import samebits.torch as sbt

X = np.random.default_rng(0).normal(size=(12, 300)).astype(np.float32)


def test_a_column_major_batch_differs_from_its_lone_rows():
    x = np.asfortranarray(X)
    differing = sum(x.sum(1)[row] != x[row : row + 1].sum(1)[0] for row in range(12))
    [finding] = sb.check(lambda v: v.sum(1), x).findings
    assert finding.kind == "batch" and f"{differing} rows differ from their lone results" in finding.message
    report = sb.check(lambda v: sb.sum(v, axis=1), x)
    assert report.ok and not report.notes


def test_a_layout_that_the_input_does_not_have_is_a_note():
    report = sb.check(lambda v: v.sum(1), X)
    assert report.ok and "With a column-major input" in report.notes[0]


@settings(derandomize=True, max_examples=12, deadline=None)
@given(st.permutations(range(3)), st.booleans(), st.sampled_from([np.asarray, torch.from_numpy]))
def test_batches_keep_the_layout(order, has_gaps, convert):
    stored = X[:, :20].reshape(4, 6, 10).copy()
    x = (stored[..., ::2] if has_gaps else stored).transpose(order)
    seen = []

    def record(v):
        if len(v) > 1:
            strides = np.asarray(v).strides
            seen.append((np.argsort(strides).tolist(), min(strides) > 4))
        return v * 2

    assert sb.check(record, convert(x)).ok
    assert all(entry == (np.argsort(x.strides).tolist(), has_gaps) for entry in seen[:-1])
    assert seen[-1] != seen[0]


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_masked_arrays(dtype):
    x = np.ma.masked_less((100 * X[:, :5]).astype(dtype), -50)
    assert sb.check(lambda v: v.filled(0) + v.count(axis=1)[:, None], x).ok
    assert sb.check(lambda v: np.ma.array(np.where(v.mask, len(v), v.data), mask=v.mask), x).ok
    [finding] = sb.check(lambda v: np.ma.array(v.data, mask=v.mask.any(0) & ~v.mask), x).findings
    assert finding.kind == "coupling"


def test_snoop_and_assertions_keep_masks():
    x = np.ma.masked_less(X[0, :40], -1)
    assert sb.snoop(lambda v: np.cumsum(v.filled(0)), x, cuts=4).ok
    assert not sb.snoop(lambda v: v.filled(v.mean()), x, cuts=4).ok
    sb.testing.assert_same_bits(x, x.copy())
    with pytest.raises(AssertionError, match="masked"):
        sb.testing.assert_same_bits(x, x.data)


TABLE = pd.DataFrame(
    {
        "count": pd.array([2**60 + 1, None, 3, 4], "Int64"),
        "price": pd.array([1.5, 2.5, None, 4.5], "Float32"),
        "flag": pd.array([True, None, False, True], "boolean"),
        "kind": pd.Categorical(["a", "b", None, "a"]),
        "when": pd.date_range("2024-01-01", periods=4, tz="Asia/Tokyo"),
        "name": ["w", "x", None, "z"],
    }
)


@pytest.mark.parametrize("table", [TABLE, pl.from_pandas(TABLE)], ids=["pandas", "polars"])
def test_nullable_columns(table):
    seen = []
    report = sb.check(lambda d: (seen.append(d), d)[1], table)
    assert report.ok and "failed" not in str(report), report
    assert seen[0].equals(table) and all(list(d.dtypes) == list(table.dtypes) for d in seen)


def test_a_fill_from_other_rows_shows_through_nulls():
    def fill(column):
        return column.fill_null(strategy="mean")

    assert [f.kind for f in sb.check(fill, pl.Series("p", [1.0, None, 3.0, 8.0])).findings] == ["coupling"]
    assert sb.check(fill, pl.Series("p", [1.0, np.nan, 3.0, 8.0])).ok


LENGTHS = np.array([12, 4, 8, 6])
MASK = np.arange(12) < LENGTHS[:, None]


def test_frames_of_padding_are_not_compared():
    def frames(x, mask):
        return x[:, : x.shape[1] // 2 * 2].reshape(len(x), -1, 2).max(axis=2)

    assert sb.check(frames, X[:4, :12], mask=MASK).ok
    [finding] = sb.check(
        lambda x, mask: frames(x, mask) - sb.sum(x, axis=1)[:, None], X[:4, :12], mask=MASK
    ).findings
    assert finding.kind == "padding"


def test_a_masked_array_masks_its_own_padding():
    x = np.ma.array(X[:4, :12], mask=~MASK)
    assert sb.check(lambda x, mask: x.max(1), x, mask=MASK).ok
    assert not sb.check(lambda x, mask: sb.sum(x.data, axis=1), x, mask=MASK).ok


def test_an_attention_mask_over_another_axis_is_left_alone():
    x = {"features": torch.ones(4, 3, 12), "attention_mask": torch.from_numpy(MASK)}
    for tool in (sb.check, sbt.locate):
        report = tool(lambda d: d["features"] * 2, x)
        assert report.ok and "Padding" in " ".join(report.unchecked)


def test_two_columns_of_one_name():
    with pytest.raises(ValueError, match="one name"):
        sb.check(lambda d: d, pd.DataFrame(X[:, :2], columns=["a", "a"]))
