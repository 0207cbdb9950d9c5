"""What torch's own samples are too small to show: batch size, threads, other dtypes and ties."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from bits import assert_same_bits, same_bits
from pytorch.support import every_dtype, normal, own_threads, torch_threads

import samebits as sb
import samebits.torch as sbt


def pattern(x, *shape):
    """Fixed values of x's dtype."""
    return (torch.arange(torch.Size(shape).numel()) * 37 % 101 / 64 - 0.75).view(shape).to(x.dtype)


def wide(x):
    return x if x.dtype is torch.float64 else x.float()


def spectrum(x):
    window = torch.hann_window(64, dtype=wide(x).dtype)
    return torch.stft(wide(x).flatten(1), 64, 24, window=window, return_complex=True)


def ctc(x):
    log_probs, rows = wide(x).flatten(1, 2).log_softmax(2).transpose(0, 1), len(x)
    return F.ctc_loss(log_probs, torch.tensor([[3, 3, 1]] * rows), [30] * rows, [3] * rows, reduction="none")


# Each takes [rows, 4, 9, 14] and treats its rows apart.
OPS = {
    **{
        name: getattr(F, name)
        for name in [
            "elu",
            "selu",
            "celu",
            "mish",
            "softplus",
            "hardswish",
            "logsigmoid",
            "glu",
            "silu",
            "gelu",
        ]
    },
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "prelu": lambda x: F.prelu(x, pattern(x, 4)),
    "softmax": lambda x: x.softmax(1) * x.log_softmax(-1),
    "layer_norm": lambda x: F.layer_norm(x, (9, 14), pattern(x, 9, 14)),
    "group_norm": lambda x: F.group_norm(x, 2, pattern(x, 4), pattern(x, 4)),
    "instance_norm": F.instance_norm,
    "batch_norm": lambda x: F.batch_norm(x, pattern(x, 4), pattern(x, 4) + 2, pattern(x, 4)),
    "local_response_norm": lambda x: F.local_response_norm(wide(x), 3),
    "nearest": lambda x: F.interpolate(x, (13, 9)),
    "bilinear": lambda x: F.interpolate(x, scale_factor=1.7, mode="bilinear"),
    "bicubic": lambda x: F.interpolate(x, (5, 20), mode="bicubic", align_corners=True),
    "antialias": lambda x: F.interpolate(x, (4, 5), mode="bicubic", antialias=True),
    "antialias_up": lambda x: F.interpolate(x, (11, 5), mode="bilinear", antialias=True),
    "lanczos": lambda x: F.interpolate(x, (4, 20), mode="lanczos", antialias=True),
    "grid_sample": lambda x: F.grid_sample(
        x, pattern(x, 1, 5, 6, 2).expand(len(x), -1, -1, -1), align_corners=True
    ),
    "reflect": lambda x: F.pad(x, (3, 2, 1, 4), "reflect"),
    "fold": lambda x: F.fold(F.unfold(x, 3, padding=1), (9, 14), 3, padding=1),
    "cdist": lambda x: torch.cdist(wide(x).flatten(1), pattern(wide(x), 5, 504)),
    "cdist_3": lambda x: torch.cdist(wide(x).flatten(1), pattern(wide(x), 5, 504), 3),
    "stft": lambda x: spectrum(x).abs() ** 2,
    "istft": lambda x: torch.istft(
        spectrum(x) * 1j, 64, 24, window=torch.hann_window(64, dtype=wide(x).dtype)
    ),
    "long_fft": lambda x: torch.view_as_real(torch.fft.rfft(wide(x).flatten(1), 1500)),
    "tensordot": lambda x: torch.tensordot(x, pattern(x, 14, 9, 4).permute(2, 1, 0), 3),
    "inner": lambda x: torch.inner(x.flatten(1)[:, ::2], pattern(x, 252)),
    "multi_dot": lambda x: torch.linalg.multi_dot([x.flatten(1), pattern(x, 504, 40), pattern(x, 40, 3)]),
    "bilinear_layer": lambda x: F.bilinear(x[:, 0, 0], x[:, 1, 1], pattern(x, 3, 14, 14)),
    "logsumexp": lambda x: x.logsumexp((1, 3)),
    "logcumsumexp": lambda x: wide(x).logcumsumexp(3),
    "cummax": lambda x: x.cummax(3).values,
    "cummin": lambda x: x.cummin(2).values,
    "index_fill": lambda x: x.index_fill(2, torch.tensor([4, 0, 4]), 0.3),
    "index_select": lambda x: x.index_select(3, torch.arange(40) * 7 % 5),
    "take_along_dim": lambda x: x.take_along_dim(x.argsort(3) // 4, 3),
    "cross_entropy": lambda x: F.cross_entropy(x, torch.ones(len(x), 9, 14).long(), reduction="none"),
    "ctc": ctc,
}


def with_gradient(op, x):
    x = x.detach().requires_grad_()
    y = op(x)
    return y.detach(), torch.autograd.grad(y, x, pattern(y, 1, *y.shape[1:]).expand(y.shape))[0]


@every_dtype
@pytest.mark.parametrize("name", OPS)
def test_a_row_and_its_gradient_keep_their_bits(name, dtype):
    x = normal(67, 4, 9, 14, dtype=dtype)
    with torch_threads(2), sbt.invariant():
        together = with_gradient(OPS[name], x)
    with own_threads(3), sbt.invariant():
        alone = with_gradient(OPS[name], x[40:41])
        last = with_gradient(OPS[name], x.contiguous(memory_format=torch.channels_last))
    for got, one, reordered, exact in zip(
        together, alone, last, with_gradient(OPS[name], x.double()), strict=True
    ):
        assert_same_bits(one, got[40:41], "alone")
        assert_same_bits(reordered, got, "channels last")
        assert (got.double() - exact).norm() <= 8 * max(torch.finfo(dtype).eps, 1e-14) * exact.norm() * (
            8 if dtype.itemsize > 2 else 1
        )


def gradients_with_and_without_a_zero_elsewhere(op, create_graph=False):
    x = normal(8, 20)
    other = x.clone()
    other[-1, 3] = 0
    for rows in (x, other):
        y = op(rows.requires_grad_(), 1)
        yield torch.autograd.grad(y, rows, pattern(y, *y.shape), create_graph=create_graph)[0][:-1].detach()


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("op", [torch.prod, torch.cumprod])
def test_a_zero_in_another_row_does_not_change_a_gradient(op, create_graph):
    """Under a dispatch mode, torch takes the formula that allows for zeros whatever the values."""
    with sbt.invariant():
        without, beside = gradients_with_and_without_a_zero_elsewhere(op, create_graph)
    assert_same_bits(beside, without)


@pytest.mark.parametrize("op", [torch.prod, torch.cumprod])
def test_on_stock_a_zero_in_another_row_changes_a_gradient(op):
    assert not same_bits(*gradients_with_and_without_a_zero_elsewhere(op, create_graph=True))


@pytest.mark.parametrize(
    "loss",
    [
        lambda x, labels, counts: F.multilabel_margin_loss(
            x.flatten(1)[:, :14], labels.where(torch.arange(14) < counts[:, None], -1), reduction="none"
        ),
        lambda x, labels, counts: F.ctc_loss(
            x.log_softmax(2).transpose(0, 1), labels, 2 * counts + 2, counts, reduction="none"
        ),
    ],
    ids=["multilabel_margin", "ctc"],
)
def test_a_longer_target_in_another_row_does_not_change_a_loss(loss):
    x, labels, counts = normal(3, 30, 14), torch.randint(1, 14, (3, 14)), torch.tensor([3, 13, 7])
    with sbt.invariant():
        together = with_gradient(lambda x: loss(x, labels, counts), x)
        alone = with_gradient(lambda x: loss(x, labels[:1], counts[:1]), x[:1])
    for got, one in zip(together, alone, strict=True):
        assert_same_bits(one, got[:1])


def test_lanczos_resizing_of_bytes_is_the_rounded_result_of_floats():
    """Stock has integer kernels for it, which it picks by the CPU and the layout."""
    image = torch.randint(256, (2, 3, 19, 23), dtype=torch.uint8)
    resize = partial(F.interpolate, size=(7, 40), mode="lanczos", antialias=True)
    with sbt.invariant():
        ours, of_floats = resize(image), resize(image.float())
    assert_same_bits(ours, of_floats.round().clamp(0, 255).byte())
    torch.testing.assert_close(of_floats, resize(image.double()).float(), rtol=0, atol=1e-3)
    assert not same_bits(ours, resize(image))


def test_stock_cdist_depends_on_the_batch():
    x = normal(67, 4, 9, 14)
    assert not same_bits(OPS["cdist"](x[:20]), OPS["cdist"](x)[:20])


def test_cdist_is_accurate_for_close_rows_and_infinities():
    x = 1000 + normal(30, 8) / 1000
    x[3, 0] = torch.inf
    with sbt.invariant():
        got = torch.cdist(x, x[4:])
    torch.testing.assert_close(got, (x.double()[:, None] - x[4:]).norm(dim=2).float(), rtol=2e-7, atol=0)


def test_logcumsumexp_ignores_later_values():
    x = normal(100, dtype=torch.float64)
    with sbt.invariant():
        assert_same_bits(x[:37].logcumsumexp(0), x.logcumsumexp(0)[:37])


def test_bicubic_sampling_of_a_volume_is_refused():
    with sbt.invariant(), pytest.raises(sb.UnsupportedError, match="volume"):
        torch.grid_sampler_3d(normal(1, 1, 4, 4, 4), normal(1, 2, 2, 2, 3), 2, 0, False)


def test_a_transform_with_a_large_prime_factor_is_refused():
    with sbt.invariant(), pytest.raises(sb.UnsupportedError, match="prime factor above 2048"):
        torch.fft.rfft(torch.ones(2 * 2053))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
@pytest.mark.parametrize("size", [5, 40, 3000])
def test_ties_go_to_the_lower_index(size, dtype):
    x = torch.randint(3, (size,)).to(dtype)
    values = x.tolist()
    rising, falling = (sorted(range(size), key=lambda i, sign=sign: sign * values[i]) for sign in (1, -1))
    with sbt.invariant():
        assert x.argsort().tolist() == rising
        assert x.sort(descending=True).indices.tolist() == falling
        assert x.topk(4).indices.tolist() == falling[:4]
        assert x.topk(4, largest=False, sorted=False).indices.tolist() == rising[:4]
        assert x.kthvalue(3).indices == rising[2]
        assert x.median(0).indices == rising[(size - 1) // 2]
        assert (x.argmin(), x.argmax()) == (rising[0], falling[0])
