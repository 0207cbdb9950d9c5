"""The streams against their known answers, their reference, and the laws that they should follow."""

import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import streams as reference
from scipy import stats
from variation import ISAS, using

import samebits as sb
from samebits._ops import primitives
from samebits.random._draw import Draw

stream = sb.random.Stream(2024)
ORIGIN = (2024, "noise", 7, 0)
IDS = [5, -1, 2**63, 2**32 + 5, 0]
REALS = [np.float32, np.float64]

KNOWN_ANSWERS = [
    ("00000000 00000000 00000000 00000000", "00000000 00000000", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
    ("ffffffff ffffffff ffffffff ffffffff", "ffffffff ffffffff", "408f276d 41c83b0e a20bc7c6 6d5451fd"),
    ("243f6a88 85a308d3 13198a2e 03707344", "a4093822 299f31d0", "d16cfe09 94fdcceb 5001e420 24126ea1"),
]


def same(a, b):
    return sb.digest(a) == sb.digest(b)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("case", KNOWN_ANSWERS)
def test_philox_gives_the_answers_published_with_random123(isa, case):
    counter, key, answer = (int("".join(text.split()[::-1]), 16) for text in case)
    out = np.empty(4, np.uint32)
    with using(isa):
        primitives.draw(out, False, key, counter % 2**64, counter >> 64, [None])
    assert int.from_bytes(out.tobytes(), "little") == answer == reference.philox(counter, key)


def erfinv(y):
    return float(primitives.erfinv(np.array(y)))


WEIGHTS = [0.0, 1.0, 2.5, 0.0, 0.25, 0.0]
CASES = {
    "bits": ("bits", {}, lambda at: np.uint32(reference.word(ORIGIN, "bits", 32, at))),
    "bits64": ("bits", {"dtype": "uint64"}, lambda at: np.uint64(reference.word(ORIGIN, "bits", 64, at))),
    "uniform": ("uniform", {}, lambda at: reference.uniform(ORIGIN, at, np.float32)),
    "uniform64": ("uniform", {"dtype": float}, lambda at: reference.uniform(ORIGIN, at, np.float64)),
    "range": (
        "uniform",
        {"low": -0.1, "high": 3},
        lambda at: reference.uniform(ORIGIN, at, np.float32, -0.1, 3),
    ),
    "normal": ("normal", {}, lambda at: reference.normal(ORIGIN, at, np.float32)),
    "normal64": ("normal", {"dtype": float}, lambda at: reference.normal(ORIGIN, at, np.float64)),
    "scaled": (
        "normal",
        {"mean": 0.1, "std": 0.3},
        lambda at: reference.normal(ORIGIN, at, np.float32) * np.float32(0.3) + np.float32(0.1),
    ),
    "truncated": (
        "truncated_normal",
        {"low": -1, "high": 2.5},
        lambda at: np.float32(reference.truncated_normal(ORIGIN, at, -1, 2.5, erfinv)),
    ),
    "bernoulli": ("bernoulli", {"p": 0.3}, lambda at: reference.bernoulli(ORIGIN, at, 0.3)),
    "integers": ("integers", {"low": -3, "high": 10}, lambda at: reference.integers(ORIGIN, at, -3, 10)),
    "rejected": (
        "integers",
        {"low": -5, "high": 2**63},
        lambda at: reference.integers(ORIGIN, at, -5, 2**63),
    ),
    "categorical": (
        "categorical",
        {"weights": WEIGHTS},
        lambda at: reference.categorical(ORIGIN, at, WEIGHTS),
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("shape", "rows"), [((37,), None), ((5,), IDS), ((5, 2, 7), IDS), ((2, 16), None)])
def test_values_are_those_of_the_reference(case, shape, rows):
    method, options, value = CASES[case]
    expected = reference.tabulate(value, shape, rows)
    for isa in ISAS:
        with using(isa):
            assert same(getattr(stream, method)("noise", shape, step=7, rows=rows, **options), expected), isa


def test_permutations_are_those_of_the_reference():
    found = stream.permutation("noise", (5, 9), step=7, rows=IDS)
    assert found.tolist() == [reference.permutation(ORIGIN, [row], 9) for row in IDS]
    assert stream.permutation("noise", 20, step=7).tolist() == reference.permutation(ORIGIN, [], 20)


def test_format_1_never_changes():
    found = [getattr(stream, m)("noise", (5, 3, 67), step=7, rows=IDS, **o) for m, o, _ in CASES.values()]
    assert sb.digest(np.array([int(sb.digest(x)[:15], 16) for x in found]))[:16] == "2eb346cdde3b34d9"


@pytest.mark.parametrize(
    "shape", [(2, 1925), (300, 5), (2, 500, 1), (1, 4096), (2051,), (70, 3, 4), (2, 9, 40, 3), (40, 11)]
)
@pytest.mark.parametrize("width", [32, 64])
def test_words_hold_across_the_drivers_batches(shape, width):
    expected = reference.tabulate(lambda at: np.uint64(reference.word(ORIGIN, "bits", width, at)), shape)
    assert np.array_equal(stream.bits("noise", shape, step=7, dtype=f"uint{width}"), expected)


@pytest.mark.parametrize("method", ["uniform", "normal"])
@pytest.mark.parametrize("real", REALS)
@pytest.mark.parametrize("first", [0, 1, 2, 7, -100, -700, 2**63 - 800])
def test_a_vector_of_consecutive_ids_has_their_values_in_any_order(method, real, first):
    draw = partial(getattr(stream, method), "x", 700, step=0, dtype=real)
    ids = first + np.arange(700)
    for order in (np.arange(700)[::-1], np.r_[0, 698:0:-1, 699]):
        assert same(draw(rows=ids)[order], draw(rows=ids[order]))


@pytest.mark.parametrize("method", ["uniform", "normal"])
@pytest.mark.parametrize("real", REALS)
@pytest.mark.parametrize("leading", [(600,), (71, 7), (2, 500)])
def test_short_lines_are_the_starts_of_long_ones(method, real, leading):
    draw = partial(getattr(stream, method), "x", step=0, dtype=real)
    whole = draw((*leading, 1028))
    for isa, length in itertools.product(ISAS, [*range(1, 16), 1025]):
        with using(isa):
            assert np.array_equal(draw((*leading, length)), whole[..., :length]), (isa, length)


@pytest.mark.parametrize("real", REALS)
def test_each_row_may_have_its_own_coordinates(real):
    places = np.random.default_rng(0).integers(0, 40, (9, 31)).astype(np.uint64)
    whole = Draw(*ORIGIN, (9, 40, 40)).normal(real)
    chosen = Draw(*ORIGIN, (9, 31, 31), (None, places, places)).normal(real)
    assert same(chosen, np.stack([x[np.ix_(at, at)] for x, at in zip(whole, places, strict=True)]))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.sampled_from(list(CASES)), st.lists(st.integers(1, 40), min_size=1, max_size=3), st.data())
def test_a_value_ignores_shape_and_neighbours(case, shape, data):
    method, options, _ = CASES[case]
    ids = data.draw(st.lists(st.integers(-(2**63), 2**64 - 1), min_size=shape[0], max_size=shape[0]))
    picked = data.draw(st.lists(st.integers(0, shape[0] - 1), max_size=5))
    smaller = [data.draw(st.integers(0, size)) for size in shape[1:]]
    draw = getattr(stream, method)
    whole = draw("x", shape, step=3, rows=ids, **options)
    part = draw("x", (len(picked), *smaller), step=3, rows=[ids[i] for i in picked], **options)
    assert same(part, whole[picked][(slice(None), *map(slice, smaller))])


def test_row_0_of_three_rows_and_of_four():
    assert same(stream.normal("x", (3, 5), step=0)[0], stream.normal("x", (4, 5), step=0)[0])
    wide, narrow = (np.random.default_rng(0).normal(size=(3, width)) for width in (6, 5))
    assert not same(wide[:, :5], narrow), "a stateful generator does depend on the shape"


@pytest.mark.parametrize("shape", [(300_001,), (3, 100_003), (50_000, 5), (70, 70, 64)])
def test_threads_and_instruction_sets_change_nothing(shape):
    digests = set()
    for isa, threads in zip(itertools.cycle(ISAS), [1, 2, 3, 7]):
        with using(isa, threads):
            digests.add(sb.digest(stream.normal("x", shape, step=1)))
    with ThreadPoolExecutor(3) as pool:
        digests.update(pool.map(lambda _: sb.digest(stream.normal("x", shape, step=1)), range(3)))
    assert len(digests) == 1


@pytest.mark.parametrize("real", REALS)
@pytest.mark.parametrize("shape", [(200_000,), (200_000, 1), (500, 400)])
@pytest.mark.parametrize(("method", "law"), [("uniform", stats.uniform), ("normal", stats.norm)])
def test_distribution(real, shape, method, law):
    x = getattr(stream, method)("law", shape, step=0, dtype=real).ravel().astype(float)
    u = law.cdf(x)
    assert stats.kstest(u, "uniform").pvalue > 1e-4
    assert stats.kstest(law.cdf(x * 1.05), "uniform").pvalue < 1e-4, "the test sees a 5% fault"
    pairs = np.histogram2d(u[::2], u[1::2], 16, [[0, 1], [0, 1]])[0]
    assert stats.chisquare(pairs.ravel()).pvalue > 1e-4


def test_the_normals_tails():
    x = np.abs(stream.normal("tails", (2000, 2000), step=0))
    for sigmas in (2, 3, 4):
        assert stats.binomtest(int((x > sigmas).sum()), x.size, 2 * stats.norm.sf(sigmas)).pvalue > 1e-4


@pytest.mark.parametrize("method", ["uniform", "normal"])
def test_neighbouring_streams_are_uncorrelated(method):
    n = 50_000

    def line(seed=1, name="a", step=1, row=1):
        return getattr(sb.random.Stream(seed), method)(name, (1, n), step=step, rows=[row])[0]

    lines = [
        line(),
        np.roll(line(), 1),
        np.roll(line(), 4),
        line(seed=2),
        line(seed=1 + 2**64),
        line(name="b"),
    ]
    lines += [line(step=2), line(seed=11, step=0), line(name="a1"), line(step=11), line(row=1 + 2**32)]
    lines += [line(row=row) for row in (0, 2, 3, -1)]
    lines += list(getattr(stream, method)("a", (n, 5), step=0).T)
    for values in (np.array(lines), np.square(lines)):
        assert np.abs(np.corrcoef(values) - np.eye(len(lines))).max() < 4.5 / np.sqrt(n)


@pytest.mark.parametrize(("low", "high"), [(-2, 2), (0, np.inf), (5.5, 7), (-np.inf, -3)])
def test_truncated_normal_follows_its_law(low, high):
    x = stream.truncated_normal("x", 50_000, step=0, low=low, high=high, mean=1, std=2, dtype=float)
    assert 1 + 2 * low <= x.min() and x.max() <= 1 + 2 * high
    assert stats.kstest(x, stats.truncnorm(low, high, 1, 2).cdf).pvalue > 1e-4


def test_discrete_draws_follow_their_laws():
    n = 60_000
    assert stats.binomtest(int(stream.bernoulli("x", n, step=0, p=0.1).sum()), n, 0.1).pvalue > 1e-4
    assert stats.chisquare(np.bincount(stream.integers("x", n, step=0, high=7))).pvalue > 1e-4
    thirds = (
        stream.integers("x", n, step=0, low=-(2**63), high=2**62) // 2**62 + 2
    )  # a bare modulo fails this
    assert stats.chisquare(np.bincount(thirds)).pvalue > 1e-4
    counts = np.bincount(stream.categorical("x", n, step=0, weights=[1, 0, 2, 3, 0]))
    assert len(counts) == 4 and counts[1] == 0
    assert stats.chisquare(counts[[0, 2, 3]], [n / 6, n / 3, n / 2]).pvalue > 1e-4
    orders = np.unique(stream.permutation("x", (n, 4), step=0), axis=0, return_counts=True)[1]
    assert len(orders) == 24 and stats.chisquare(orders).pvalue > 1e-4


def test_a_standard_normal_of_minus_zero_does_not_depend_on_the_type_of_its_parameters():
    place = {"step": 0, "rows": [306216060]}  # its radius rounds to 0, as one in 2^25 does
    plain = stream.normal("x", 1, **place)
    assert plain == 0 and np.signbit(plain)
    assert np.signbit(stream.normal("x", 1, mean=np.float32(0), std=[1], **place))


def test_edges():
    assert stream.bernoulli("x", (99, 2), step=0, p=[0, 1]).sum(0).tolist() == [0, 99]
    assert stream.bernoulli("x", 99, step=0, p=1).all()
    assert stream.uniform("x", 999, step=0, low=1, high=1 + 2**-23).max() == 1
    assert stream.categorical("x", (3, 2), step=0, weights=np.eye(3) * 5e-324).tolist() == [
        [0, 0],
        [1, 1],
        [2, 2],
    ]
    assert stream.integers("x", 99, step=0, low=-(2**63), high=2**63).min() < -(2**62)
    assert pickle.loads(pickle.dumps(stream)) == stream
    for method, options, _ in CASES.values():
        draw = getattr(stream, method)
        assert same(draw("x", (), step=0, **options), draw("x", 1, step=0, **options)[0])


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: stream.uniform("x", 3), TypeError, "step"),
        (lambda: stream.uniform("x", 3, step=None), TypeError, "step is required"),
        (lambda: stream.uniform("x", 3, step=1.0), TypeError, "step must be an integer"),
        (lambda: stream.uniform("x", 3, step=-1), ValueError, "at least 0"),
        (lambda: stream.uniform(3, 3, step=0), TypeError, "name"),
        (lambda: stream.uniform("x", (3, -1), step=0), ValueError, "shape"),
        (lambda: stream.uniform("x", 3, step=0, rows=[1, 2]), ValueError, "2 ids"),
        (lambda: stream.uniform("x", 1, step=0, rows=[0.5]), TypeError, "integer"),
        (lambda: stream.uniform("x", 1, step=0, rows=np.ones(1)), TypeError, "float64"),
        (lambda: stream.uniform("x", 1, step=0, rows=[2**64]), ValueError, "64 bits"),
        (lambda: stream.uniform("x", 1, step=0, rows=[[1]]), ValueError, "flat"),
        (lambda: stream.uniform("x", 1, step=0, dtype=int), TypeError, "float32 or float64"),
        (lambda: stream.uniform("x", 1, step=0, low=2), ValueError, "high - low"),
        (lambda: stream.uniform("x", 1, step=0, high=1e39), ValueError, "high - low"),
        (lambda: stream.normal("x", 1, step=0, std=-1), ValueError, "std"),
        (lambda: stream.normal("x", 1, step=0, std=1e300), ValueError, "fit in float32"),
        (lambda: stream.truncated_normal("x", 2, step=0, low=[-1, 0]), TypeError, "one number"),
        (lambda: stream.normal("x", 3, step=0, mean=[1, 2]), ValueError, "broadcast"),
        (lambda: stream.truncated_normal("x", 1, step=0, low=7, high=8), ValueError, "6 standard"),
        (lambda: stream.bernoulli("x", 1, step=0, p=np.nan), ValueError, "finite"),
        (lambda: stream.integers("x", 1, step=0, high=0), ValueError, "low < high"),
        (lambda: stream.categorical("x", 1, step=0, weights=[0, 0]), ValueError, "above 0"),
        (lambda: stream.categorical("x", 1, step=0, weights=[2, -1]), ValueError, "at least 0"),
        (lambda: stream.categorical("x", 3, step=0, weights=np.eye(2)), ValueError, "leading axes"),
        (lambda: stream.categorical("x", 1, step=0, weights=[1j, 2]), TypeError, "weights must be a real"),
        (lambda: stream.truncated_normal("x", 1, step=0, low="0"), TypeError, "low must be a real"),
        (lambda: stream.uniform("x", 1, step=0, rows=np.ma.masked_array([1], True)), TypeError, "mask"),
        (lambda: stream.uniform("x", 1, step=np.True_), TypeError, "step must be an integer"),
        (lambda: stream.uniform("x", "", step=0), TypeError, "shape"),
        (lambda: sb.random.Stream(None), TypeError, "seed"),
    ],
)
def test_bad_input_is_named(call, error, text):
    with pytest.raises(error, match=text):
        call()
