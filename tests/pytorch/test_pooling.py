"""Pooling has stock's values, the contract's sums, and bits that depend on nothing but the row."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from variation import using

import samebits as sb
import samebits.torch as sbt

quick = settings(max_examples=150)


def sample(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def with_gradient(pool, x):
    x = x.detach().requires_grad_()
    y, *indices = result if isinstance(result := pool(x), tuple) else [result]
    return [y.detach(), *indices, *torch.autograd.grad(y, x, y.detach())]


@st.composite
def pools(draw):
    rank = draw(st.integers(1, 3))

    def each(low, high):
        return [draw(st.integers(low, high)) for _ in range(rank)]

    kind, taps, ceil = (
        draw(st.sampled_from(["max", "avg", "adaptive_max", "adaptive_avg"])),
        each(1, 4),
        draw(st.booleans()),
    )
    window = [taps, each(1, 3), [draw(st.integers(0, n // 2)) for n in taps]]
    arguments = {
        "max": [*window, each(1, 2), ceil, True],
        "avg": [*window, ceil, draw(st.booleans()), draw(st.sampled_from([None, 3]))][
            : 5 if rank == 1 else 6
        ],
        "adaptive_max": [each(1, 12), True],
        "adaptive_avg": [each(1, 12)],
    }[kind]
    x = sample(3, draw(st.sampled_from([1, 3, 11])), *each(7, 10))
    return (lambda x: getattr(F, f"{kind}_pool{rank}d")(x, *arguments)), x


@quick
@given(pools())
def test_values_and_invariance(case):
    pool, x = case
    with sbt.invariant():
        ours = with_gradient(pool, x)
        with using(threads=3):
            channels_last = with_gradient(pool, x.movedim(1, -1).contiguous().movedim(-1, 1))
        alone, unbatched = with_gradient(pool, x[1:2]), with_gradient(pool, x[2])
    torch.testing.assert_close(ours, with_gradient(pool, x), rtol=1e-12, atol=1e-12)
    for whole, other, row, bare in zip(ours, channels_last, alone, unbatched, strict=True):
        assert torch.equal(whole, other) and torch.equal(whole[1:2], row) and torch.equal(whole[2], bare)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("size", [(1, 1), (2, 3), (3, 4), (5, 17), (33, 2), (2, 70_000)])
def test_a_global_pool_is_the_mean(size, dtype):
    x = sample(1, 9, *size).to(dtype)
    with sbt.invariant():
        mean = x.mean((2, 3), keepdim=True)
        assert torch.equal(F.avg_pool2d(x, size), mean)
        assert torch.equal(F.avg_pool2d(x.contiguous(memory_format=torch.channels_last), size), mean)


def test_each_window_is_the_contracts_sum():
    x = sample(2, 3, 20, 30)
    windows = x.unfold(2, 3, 2).unfold(3, 5, 2).numpy()
    with sbt.invariant():
        ours = F.avg_pool2d(x, (3, 5), 2).numpy()
    assert sb.digest(ours) == sb.digest(sb.mean(windows, (4, 5)))
    assert sb.digest(ours) != sb.digest(sb.mean(windows.swapaxes(4, 5), (4, 5)))  # order shows in this data


def test_ties_and_special_values():
    inf, nan = float("inf"), float("nan")
    x = torch.tensor([[[1, 1, nan, 5, 5, nan, -inf, -inf, -0.0, 0.0]]])
    with sbt.invariant():
        values, indices = F.max_pool1d(x, 2, return_indices=True)
        plain = F.max_pool1d(x, 2)
    assert indices.tolist() == [[[0, 2, 5, 6, 8]]]
    assert sb.digest(values.numpy()) == sb.digest(plain.numpy()) == sb.digest(x[..., [0, 2, 5, 6, 8]].numpy())


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_unpool(rank):
    pool, unpool = (getattr(F, f"max_{name}{rank}d") for name in ("pool", "unpool"))
    x = sample(2, 3, *[7] * rank)

    def round_trip(x):
        return unpool(*pool(x, 3, 2, return_indices=True), 3, 2)

    with sbt.invariant():
        ours = with_gradient(round_trip, x)
    torch.testing.assert_close(ours, with_gradient(round_trip, x))


def test_unpool_keeps_the_last_of_a_repeated_index():
    with sbt.invariant():
        result = F.max_unpool1d(torch.tensor([[[1.0, 2.0]]]), torch.tensor([[[1, 1]]]), 2)
    assert result.tolist() == [[[0, 2, 0, 0]]]


def test_fractional_pool():
    x, samples = sample(2, 3, 9, 9), sample(2, 3, 2).sigmoid()
    pool = partial(F.fractional_max_pool2d, kernel_size=3, output_size=5, _random_samples=samples)
    with sbt.invariant():
        ours = with_gradient(pool, x)
    torch.testing.assert_close(ours, with_gradient(pool, x))


def test_an_empty_batch():
    with sbt.invariant():
        y, _, grad = with_gradient(lambda x: F.max_pool2d(x, 2, return_indices=True), sample(0, 3, 4, 4))
    assert (y.shape, grad.shape) == ((0, 3, 2, 2), (0, 3, 4, 4))


@pytest.mark.parametrize(
    ("pool", "message"),
    [
        (lambda x: F.avg_pool2d(x, 5), "does not fit"),
        (lambda x: F.avg_pool2d(x, 2, 0), "must be positive"),
        (lambda x: F.avg_pool2d(x, 2, divisor_override=0), "not zero"),
        (lambda x: F.max_pool2d(x, 2, padding=2), "at most half"),
        (lambda x: F.max_pool3d(x[0], 2), "4-d or 5-d"),
        (lambda x: F.max_unpool2d(x, torch.full(x.shape, 64), 2), "invalid max index"),
    ],
)
def test_bad_settings(pool, message):
    x = sample(1, 2, 4, 4)
    with sbt.invariant(), pytest.raises((RuntimeError, ValueError), match=message):
        pool(x)
