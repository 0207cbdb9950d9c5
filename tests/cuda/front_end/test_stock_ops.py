"""Ops that pass through on the CPU, with the arguments on which CUDA's own kernels differ."""

import pytest
import torch
import torch.nn.functional as F
from cuda.front_end.support import assert_as_on_cpu, awkward, indices, needs_stand_in, values

import samebits as sb
import samebits.torch as sbt

_ORDERING = {
    "sort": lambda x: [x.sort(dim, descending) for dim in (0, 1) for descending in (False, True)],
    "top": lambda x: [x.topk(4), x.topk(4, largest=False), x.kthvalue(7), x.mode()],
    "median": lambda x: [x.median(1), x[:, :3].median(1, keepdim=True), x.nanmedian(1), x.nanmedian()],
    "extremes": lambda x: [x.max(1), x[:, :2].amin(1), x[:, :2].aminmax(dim=1), x.argmin(1), x.cummax(1)],
}


@pytest.mark.parametrize("x", [awkward(6, 11), indices(3, 6, 11)], ids=["floats", "integers"])
@pytest.mark.parametrize("name", _ORDERING)
def test_ties_zeros_and_nans(name, x):
    assert_as_on_cpu(_ORDERING[name], x)


def test_unique_values():
    x = awkward(9, 2)
    assert_as_on_cpu(
        lambda x: [x.unique(return_counts=True), x.unique_consecutive(True, True)], x, waits=True
    )
    assert_as_on_cpu(lambda x: x.unique(return_inverse=True), x.nan_to_num(), waits=True)
    assert_as_on_cpu(lambda x: x.unique(True, True, True, dim=0), x.nan_to_num(), waits=True)


_WRITES = {
    "scatter": lambda x, i, v: [x.scatter(0, i, v), x.clone().scatter_(1, i.T[:, :7], v.T)],
    "index_copy": lambda x, i, v: x.index_copy(0, i[:, 0], v),
    "index_put": lambda x, i, v: [x.index_put([i[:, 0]], v), x.index_put([i[:, 0], i[:, 1] - 3], v[:, 0])],
    "put": lambda x, i, v: x.put(i, v),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
@pytest.mark.parametrize("name", _WRITES)
def test_the_last_write_to_a_place_wins(name, dtype):
    x, v = ((values(*shape) * 99).to(dtype) for shape in ((3, 3), (9, 3)))
    assert_as_on_cpu(_WRITES[name], x, indices(3, 9, 3), v)


def test_indices_and_values_may_be_on_the_host():
    places, value = indices(3, 9), torch.tensor(0.1)
    assert_as_on_cpu(lambda x: x.index_put([places], value, accumulate=True), values(3))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64, torch.float16])
def test_casts(dtype):
    x = torch.tensor(
        [torch.nan, torch.inf, -1e30, 3e9, 300.5, -1.5, 1 + 2**-11 + 2**-30], dtype=torch.float64
    )
    assert_as_on_cpu(lambda x: [x.to(dtype), x.new_empty(7, dtype=dtype).copy_(x)], x)


def test_integer_arithmetic():
    def function(a, b):
        return (
            a + b,
            a * b,
            a // b,
            a % b,
            a.fmod(b),
            a**b,
            a << b,
            a & b,
            a.sum(0),
            a.cumsum(0),
            a.clamp(-1, 1),
        )

    assert_as_on_cpu(function, indices(19, 9) - 9, indices(3, 9) + 1)


def test_factories_make_their_results_on_the_device():
    def function(x):
        on = {"device": x.device}
        spaces = [f(0.1, 2, steps, **on) for f in (torch.linspace, torch.logspace) for steps in (1, 5)]
        return spaces, torch.arange(0.1, 2, 0.3, **on), torch.hann_window(1, **on), torch.hann_window(5, **on)

    assert_as_on_cpu(function, values(1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_fractional_pooling(dtype):
    def function(x, samples):
        return F.fractional_max_pool2d(x, (2, 3), (7, 4), return_indices=True, _random_samples=samples)

    assert_as_on_cpu(function, awkward(2, 3, 19, 9, dtype=dtype), values(2, 3, 2).sigmoid().to(dtype))


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("mm", lambda x: x.long() @ x.long()),
        ("avg_pool2d", lambda x: F.avg_pool2d(x.long()[None], 2)),
        ("to_copy", lambda x: x.to(torch.float8_e5m2)),
        ("unique2", lambda x: (x * torch.nan).unique(return_inverse=True)),
        ("linalg_eig", torch.linalg.eig),
        ("unique_consecutive", lambda x: x.unique_consecutive(dim=0)),
        ("cudnn_convolution", lambda x: torch.cudnn_convolution(x, x, [0], [1], [1], 1, False, False, True)),
    ],
)
@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.no_grad])
def test_an_op_with_no_path_is_refused_by_name(name, function, grad_mode):
    x = values(3, 3).cuda()
    with sbt.invariant(), grad_mode(), pytest.raises(sb.UnsupportedError, match=f"aten._?{name} has no"):
        function(x)


@needs_stand_in  # on a GPU, these end the process's use of it
@pytest.mark.parametrize(
    "function",
    [
        lambda i: i // (i - 1),
        lambda i: i % (i - 1),
        lambda i: i.float().index_put([i + 2], i.float()),
        lambda i: F.nll_loss(i.float().expand(3, 3), i - 1),
        lambda i: i.float().bernoulli(),
        lambda i: (-i.float()).multinomial(1),
    ],
)
def test_a_bad_value_is_an_assertion_on_the_device(function):
    i = torch.arange(3).cuda()
    with sbt.invariant(), pytest.raises(RuntimeError, match="device-side assert"):
        function(i)


@pytest.mark.parametrize(
    "function",
    [torch.add, torch.mm, torch.lerp, lambda a, b: torch.cumsum(a, 0, out=b), torch.Tensor.copysign],
)
def test_tensors_on_two_devices_are_an_error(function):
    a, b = values(3, 3).cuda(), values(3, 3)
    with sbt.invariant(), pytest.raises(RuntimeError, match=r"cuda|GPU"):
        function(a, b, 0.5) if function is torch.lerp else function(a, b)
