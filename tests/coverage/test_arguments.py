"""Arguments mean what they mean to stock torch, beyond the samples that torch ships."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import samebits.torch as sbt

from .drawn import FAMILIES, Call, Draw, compare

NAN, INF = math.nan, math.inf
DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


def check_family(name, examples):
    taken = []

    @settings(max_examples=examples)
    @given(st.randoms(use_true_random=True))
    def agrees(random):
        taken.append(compare(FAMILIES[name](Draw(random))))

    agrees()
    assert sum(taken) > examples / 3, "stock refused most calls, so little was compared"


@pytest.mark.parametrize("name", FAMILIES)
def test_drawn_arguments_give_stocks_results(name):
    check_family(name, 125)


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_many_drawn_arguments_give_stocks_results(name):
    check_family(name, 2000)


@pytest.mark.parametrize(
    "fault",
    [lambda y: y + 0.01, torch.Tensor.double, torch.Tensor.flatten, lambda y: 2 * y - y.detach()],
    ids=["value", "dtype", "shape", "gradient"],
)
def test_the_comparison_sees_a_fault(fault):
    calls = []

    def faulty_every_second_time(x):
        calls.append(x)
        return x * 2 if len(calls) % 2 else fault(x * 2)

    with pytest.raises(AssertionError):
        compare(Call(faulty_every_second_time, torch.ones(2, 3)))


@pytest.mark.parametrize(("factor", "copies"), [(1.05, 1), (2.04, 2)])
def test_nearest_ignores_a_factor_that_leaves_the_size_equal_or_doubled(factor, copies):
    x = torch.arange(10.0).view(1, 1, 1, 10).requires_grad_()
    with sbt.invariant():
        y = F.interpolate(x, scale_factor=(1, factor))
        y.sum().backward()
    assert y.flatten().tolist() == [i for i in range(10) for _ in range(copies)]
    assert x.grad.flatten().tolist() == [copies] * 10


@pytest.mark.parametrize("height", [118, 119])
def test_nearest_follows_stock_on_both_sides_of_its_change_of_kernel(height):
    assert compare(Call(F.interpolate, torch.rand(1, 1, height, 10), scale_factor=(1, 1.05)).forward_only())


@pytest.mark.parametrize("factors", [(1.05, 1.05), (1.05, 1.7), (0.7, 1.05)])
@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8])
def test_filters_treat_an_axis_of_unchanged_size_as_stock_does(dtype, mode, antialias, factors):
    x = torch.randint(70, 170, (1, 2, 7, 9)).to(dtype)
    expected = F.interpolate(x, scale_factor=factors, mode=mode, antialias=antialias)
    with sbt.invariant():
        actual = F.interpolate(x, scale_factor=factors, mode=mode, antialias=antialias)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1 if dtype is torch.uint8 else 1e-3)


@pytest.mark.parametrize("factor", [1.05, 2.04])
@pytest.mark.parametrize(
    ("rank", "mode", "antialias"),
    [(1, "nearest", False), (3, "nearest", False), (2, "bicubic", False), (2, "bilinear", True)],
)
def test_a_resize_has_the_gradient_of_its_result(rank, mode, antialias, factor):
    x = torch.rand(1, 1, *[3] * rank, dtype=torch.float64, requires_grad=True)
    with sbt.invariant():
        assert torch.autograd.gradcheck(
            lambda x: F.interpolate(x, scale_factor=factor, mode=mode, antialias=antialias), x, fast_mode=True
        )


def test_histc_finds_float32_edges_in_float32():
    x = torch.tensor([0.1, 0.2, 0.3, 0.6, 0.7, 0.9])
    with sbt.invariant():
        assert torch.histc(x, 10, 0, 1).tolist() == [0, 1, 1, 1, 0, 0, 1, 1, 0, 1]


def test_histc_counts_a_range_that_overflows_the_dtype():
    with sbt.invariant():
        assert torch.histc(torch.tensor([-3e38, 1e37, 3e38]), 4).tolist() == [1, 0, 1, 1]
        assert torch.histc(torch.tensor([1, 6e4, INF]).half(), 2, 0, 1e5).tolist() == [1, 1]


def test_integer_spaces_convert_their_ends_first():
    with sbt.invariant():
        assert torch.linspace(0.5, 10.5, 5, dtype=torch.int64).tolist() == [0, 2, 5, 7, 10]
        assert torch.linspace(0.5, 10.5, 5, out=torch.zeros(5, dtype=torch.int32)).tolist() == [
            0,
            2,
            5,
            7,
            10,
        ]
        assert torch.logspace(0.5, 2.5, 3, dtype=torch.int64).tolist() == [1, 10, 100]
        with pytest.raises(RuntimeError, match="overflow"):
            torch.linspace(0, 300, 3, dtype=torch.uint8)


@pytest.mark.parametrize("base", [2, 3, 5, 7, 10])
def test_integer_logspace_gives_whole_powers_exactly(base):
    with sbt.invariant():
        assert torch.logspace(0, 15, 16, base, dtype=torch.int64).tolist() == [base**i for i in range(16)]


def test_one_step_is_the_start():
    with sbt.invariant():
        assert torch.linspace(1, INF, 1).tolist() == [1]
        assert torch.linspace(2**60 + 1, 0, 1, dtype=torch.int64).tolist() == [2**60 + 1]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("odd", [NAN, INF])
@pytest.mark.parametrize(
    ("name", "ranks"),
    [("addmm", (2, 2, 2)), ("addmv", (1, 2, 1)), ("baddbmm", (3, 3, 3)), ("addbmm", (2, 3, 3))],
)
def test_a_factor_of_zero_leaves_its_operand_unread(name, ranks, odd, dtype):
    x, a, b = (torch.ones([1] * rank, dtype=dtype) for rank in ranks)
    add = getattr(torch, name)
    with sbt.invariant():
        assert add(x, a * odd, b, alpha=0).item() == 1
        assert getattr(x.clone(), f"{name}_")(a, b * odd, alpha=0, beta=3).item() == 3
        assert add(x * odd, a, b, beta=0).item() == 1
        assert add(x * odd, a * odd, b, alpha=0, beta=0).item() == 0
        assert not add(x * odd, a, b, alpha=0).isfinite().item()


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.float64])
def test_bernoulli_fills_an_out_of_any_dtype(dtype):
    out = torch.empty(0, dtype=dtype)
    with sbt.invariant():
        assert torch.bernoulli(torch.tensor([0.0, 1.0, 0.0]), out=out) is out
    assert out.tolist() == [0, 1, 0]


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.bool])
def test_bincount_takes_integer_weights(dtype):
    with sbt.invariant():
        totals = torch.bincount(torch.tensor([0, 2, 2, 2]), torch.tensor([1, 1, 0, 1], dtype=dtype))
    assert totals.dtype is torch.float64
    assert totals.tolist() == [1, 0, 2]


BYTES = torch.tensor([200, 3], dtype=torch.uint8)
ROW, MASK = torch.tensor([0.25, 0.5]), torch.tensor([True, False])
# Too rare among drawn arguments to count on.
RARE = {
    "complex minus bytes": Call(torch.sub, ROW * 1j, BYTES),
    "complex alpha": Call(torch.add, ROW * 1j, ROW, alpha=2j),
    "addr of bytes": Call(torch.addr, ROW, BYTES, BYTES),
    "addr onto bytes": Call(torch.addr, BYTES, ROW, ROW, beta=-1),
    "clamp of bytes": Call(torch.clamp, BYTES, -1, 100.5),
    "inner of no terms": Call(torch.inner, torch.ones(4, 0), torch.ones(0)),
    "no terms times NaN": Call(
        torch.addmm, ROW, torch.ones(2, 0), torch.ones(0, 2), alpha=NAN
    ).forward_only(),
    "topk of a number": Call(torch.topk, torch.tensor(1.0), 0).forward_only(),
    "mask as target": Call(F.mse_loss, ROW, MASK),
    "huber's dtype": Call(F.huber_loss, ROW, ROW.double() * 2).forward_only(),
    "the logit loss's dtype": Call(F.binary_cross_entropy_with_logits, ROW.double(), ROW),
    "NaN margin": Call(F.multi_margin_loss, torch.tensor([[NAN, 1, 2]]), torch.tensor([1])),
    "NaN difference": Call(torch.cdist, torch.tensor([[NAN, 1]]), ROW[None], 0),
    "max_norm of order 0": Call(F.embedding, MASK.long(), torch.ones(2, 3), None, 1.5, 0).forward_only(),
}


@pytest.mark.parametrize("name", RARE)
def test_rare_arguments_give_stocks_results(name):
    assert compare(RARE[name])


def test_a_bags_nan_maximum_sends_its_gradient_to_its_own_row():
    weight = torch.tensor([[1.0], [NAN], [2.0]], requires_grad=True)
    with sbt.invariant():
        F.embedding_bag(torch.tensor([[1, 2]]), weight, mode="max").sum().backward()
    assert weight.grad.flatten().tolist() == [0, 1, 0]
