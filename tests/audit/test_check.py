import json
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import samebits as sb
import samebits.torch as sbt
from samebits._audit.check import _huge
from samebits._audit.experiments.bits import as_array, differs, ulps

X = np.random.default_rng(0).normal(size=(6, 5)).astype(np.float32)
LENGTHS = np.array([5, 2, 3, 5, 1, 4])
MASK = np.arange(5) < LENGTHS[:, None]


def kinds(report):
    return {finding.kind for finding in report.findings}


def up(x):
    return np.nextafter(x, np.float32(np.inf))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: sb.softmax(sb.matmul(x, X.T)),
        lambda x: (x * 2).T,
        lambda x: x.reshape(-1),
        lambda x: np.squeeze(x[:, :1]),
        lambda x: {"a": [x + 1, None], "b": (np.where(x > 0, x, np.nan),)},
        lambda x: np.multiply(x, 2, out=x),
        lambda x: x.reshape(6, 5) * 2,
        lambda x: [str(row[0]) for row in x],
    ],
)
def test_invariant_functions_pass(fn):
    x = X.copy()
    report = sb.check(fn, x)
    assert report.ok, report
    assert np.array_equal(x, X)


def test_gives_the_smallest_failing_batch_in_ulps():
    report = sb.check(lambda x: up(up(x)) if len(x) >= 11 else x, X)
    assert [(f.kind, f.batch_size, f.ulps) for f in report.findings] == [("batch", 11, 2)]
    assert json.loads(report.to_json())["findings"][0]["batch_size"] == 11


def test_position():
    def tail_rounds_up(x):
        whole = len(x) // 4 * 4
        return np.concatenate([x[:whole], up(x[whole:])])

    found = {finding.kind: finding.batch_size for finding in sb.check(tail_rounds_up, X).findings}
    assert found == {"batch": 4, "position": 5}


@pytest.mark.parametrize("x", [X, X[:1], np.ones((4, 3))])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x - x.mean(0),
        lambda x: x / np.abs(x).max(),
        lambda x: x + np.float32(1e-7) * np.roll(x, 1, 0),
        lambda x: np.cumsum(x, 0),
    ],
)
def test_coupling(fn, x):
    assert kinds(sb.check(fn, x)) == {"coupling"}


def test_batch_norm_is_coupling_in_training_only_and_keeps_its_statistics():
    norm = torch.nn.BatchNorm1d(5)
    [finding] = sb.check(norm, torch.tensor(X)).findings
    assert (finding.kind, finding.batch_size) == ("coupling", 2)
    assert norm.num_batches_tracked == 0 and not norm.running_mean.any()
    assert "coupling" not in kinds(sb.check(norm.eval(), torch.tensor(X)))


def test_dropout_is_nondeterministic():
    assert kinds(sb.check(torch.nn.Dropout(), torch.tensor(X))) == {"nondeterministic"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_finds_the_rows_of_each_output(dtype):
    lstm = sbt.wrap(torch.nn.LSTM(5, 6, num_layers=6).to(dtype))
    report = sb.check(lstm, torch.randn(3, 6, 5).to(dtype), axis=1)
    assert report.ok and not any("output" in item for item in report.unchecked), report


def test_nested_inputs_reach_the_function_as_it_takes_them():
    pair = namedtuple("pair", "a b")(X, torch.tensor(X))
    assert sb.check(lambda a, b: (a, b), pair).ok
    assert sb.check(lambda both: both.a, pair).ok
    assert sb.check(lambda a, scale: a * scale, {"a": X, "scale": np.ones(5)}).ok
    assert sb.check(lambda d: d["a"], {"a": X}).ok
    assert sb.check(lambda words: np.array([len(word) for word in words]), ["a", "bb", "ccc"]).ok
    [finding] = sb.check(lambda d: d.assign(z=d["v"] - d["v"].mean()), pd.DataFrame({"v": X[:, 0]})).findings
    assert (finding.kind, finding.column) == ("coupling", "z")


@pytest.mark.parametrize("mask", [MASK, MASK[:, ::-1]], ids=["right", "left"])
def test_padding(mask):
    x = X * mask
    assert sb.check(lambda x, mask: sb.sum(x * mask, axis=1), x, mask=mask).ok
    assert sb.check(lambda x: sb.sum(x, axis=1), x, mask=mask).ok
    assert sb.check(lambda d: np.where(d["m"], d["x"], len(d["x"])), {"x": x, "m": mask}, mask="m").ok
    assert kinds(sb.check(lambda x: sb.mean(x, axis=1), x, mask=mask)) == {"padding"}
    assert kinds(sb.check(lambda x, m: sb.sum(x, axis=1), (x, mask), mask=mask)) == {"padding"}


def test_lengths():
    assert sb.check(lambda x, n: x[np.arange(len(x)), n - 1], X, lengths=LENGTHS).ok
    assert sb.check(lambda x: sb.cumsum(x, axis=1), X, lengths=LENGTHS.tolist()).ok
    assert kinds(sb.check(lambda x, lengths: x[:, -1], X, lengths=LENGTHS)) == {"padding"}


def test_rounding_by_other_rows_lengths_is_not_coupling():
    assert "coupling" not in kinds(sb.check(lambda x, n: x if n.sum() % 2 else up(x), (X, LENGTHS)))
    assert kinds(sb.check(lambda x, n: x / n.max(), (X, LENGTHS))) == {"coupling"}


def test_nothing_compared_is_not_ok():
    report = sb.check(lambda x: x.sum(), X)
    assert not report.ok and not report.findings
    assert "nothing was compared" in str(report)


def test_huge_probe(monkeypatch):
    monkeypatch.setattr(_huge, "ELEMENTS", 2**15)

    def wraps_around(x):
        return x.reshape(-1)[np.arange(x.size).astype(np.int16)].reshape(x.shape)

    assert sb.check(wraps_around, X).ok
    assert sb.check(lambda x: x * 2, X, huge=True).ok
    [finding] = sb.check(wraps_around, X, huge=True).findings
    assert (finding.kind, finding.row) == ("overflow", 2**15 // 5)

    def fills_the_gpu(x):
        if x.size > 2**15:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return x

    report = sb.check(fills_the_gpu, X, huge=True)
    assert not report.findings and "the memory ran out" in "".join(report.unchecked)
    monkeypatch.setattr(_huge, "ELEMENTS", 2**50)
    assert "GiB" in "".join(sb.check(wraps_around, X, huge=True).unchecked)


@pytest.mark.slow
def test_huge_probe_at_full_size():
    report = sb.check(
        lambda x: np.negative(x, out=x), np.arange(4096).astype(np.int8).reshape(4, -1), huge=True
    )
    assert report.ok and report.compared > 2**31


@pytest.mark.parametrize(
    ("x", "options", "words"),
    [
        (3.0, {}, "must hold an array"),
        (X[:0], {}, "no rows"),
        (X, {"axis": 2}, "out of range"),
        (X, {"mask": MASK[:2]}, r"shape \(6, steps\)"),
        (X, {"lengths": LENGTHS + 1}, "from 0 to 5"),
        (X, {"mask": MASK, "lengths": LENGTHS}, "not both"),
    ],
)
def test_bad_input(x, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        sb.check(lambda x: x, x, **options)


@settings(derandomize=True, max_examples=50)
@given(st.floats(-1e6, 1e6, width=32), st.integers(0, 20))
def test_ulps_count_the_floats_between(start, steps):
    a = b = np.array([start], np.float32)
    for _ in range(steps):
        b = up(b)
    assert ulps(a, b)[0] == ulps(b, a)[0] == steps


def test_bits_tell_zeros_apart_but_not_nans():
    assert differs(np.array([0.0, np.nan]), np.array([-0.0, -np.nan])).tolist() == [True, False]
    a, b = (as_array(torch.tensor([x], dtype=torch.bfloat16)) for x in (1, 1 + 2**-7))
    assert ulps(a, b)[0] == 1


def test_assertions():
    sb.testing.assert_invariant(lambda x: x, X)
    sb.testing.assert_same_bits({"a": torch.tensor(X)}, {"a": X})
    sb.testing.assert_no_lookahead(np.cumsum, X[:, 0])
    with pytest.raises(AssertionError, match="COUPLING"):
        sb.testing.assert_invariant(lambda x: x - x[0], X)
    with pytest.raises(AssertionError, match="LOOKAHEAD"):
        sb.testing.assert_no_lookahead(lambda x: x[::-1], X, allow_length=True)
    for other, words in ((up(X), "1 ulp"), (X.astype(float), "dtype"), (X.T, "shape"), ((X,), "parts")):
        with pytest.raises(AssertionError, match=words):
            sb.testing.assert_same_bits(other, X)
