"""Single ops whose shapes or layouts need a route of their own, in float32, against stock torch."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F

import samebits.torch as sbt
from benchmarks.timing import print_table, race, share_and_milliseconds, threads

Work = Callable[[], object]


def _images(*shape: int, last: bool = False) -> torch.Tensor:
    return torch.randn(shape).contiguous(
        memory_format=torch.channels_last if last else torch.contiguous_format
    )


def _transposed(images: int, ins: int, outs: int, size: int, taps: int, last: bool = False) -> Work:
    x, weight = _images(images, ins, size, size, last=last), _images(ins, outs, taps, taps, last=last)
    return partial(F.conv_transpose2d, x, weight, torch.randn(outs), 2, (taps - 1) // 2, taps % 2)


def _vocoder() -> Work:
    return partial(F.conv_transpose1d, torch.randn(1, 256, 800), torch.randn(256, 128, 16), None, 8, 4)


def _depthwise(channels: int, size: int, taps: int, stride: int = 1, last: bool = False) -> Work:
    x, weight = _images(8, channels, size, size, last=last), torch.randn(channels, 1, taps, taps)
    return partial(F.conv2d, x, weight, torch.randn(channels), stride, taps // 2, groups=channels)


def _strided(ins: int, outs: int, size: int, taps: int) -> Work:
    return partial(
        F.conv2d, _images(8, ins, size, size), torch.randn(outs, ins, taps, taps), None, 2, taps // 2
    )


def _gradients(images: int, ins: int, outs: int, size: int, stride: int = 1, groups: int = 1) -> Work:
    x, weight = _images(images, ins, size, size), torch.randn(outs, ins // groups, 3, 3)
    grad = _images(images, outs, size // stride, size // stride)
    settings = ([outs], [stride] * 2, [1, 1], [1, 1], False, [0, 0], groups, [True] * 3)
    return partial(torch.ops.aten.convolution_backward, grad, x, weight, *settings)


def _softmax(axis: int, *shape: int) -> Work:
    return partial(torch.softmax, torch.randn(shape), axis)


def _dot(terms: int) -> Work:
    return partial(torch.dot, torch.randn(terms), torch.randn(terms))


def _complex_product(equation: str, *shapes: tuple[int, ...]) -> Work:
    return partial(torch.einsum, equation, *(torch.randn(shape, dtype=torch.complex64) for shape in shapes))


def _on_definite(function: Callable[[torch.Tensor], object], *shape: int) -> Work:
    a = torch.randn(shape)
    return partial(function, a @ a.mT / shape[-1] + torch.eye(shape[-1]))


def _normal_loss(covariance: torch.Tensor) -> torch.Tensor:
    x = covariance[..., 0]
    return torch.distributions.MultivariateNormal(-x, covariance).log_prob(x)


OPS: dict[str, Callable[[], Work]] = {
    "transposed 4 x 4, 16 x 512 x 4 x 4 -> 256": partial(_transposed, 16, 512, 256, 4, 4),
    "transposed 4 x 4, 16 x 128 x 16 x 16 -> 64": partial(_transposed, 16, 128, 64, 16, 4),
    "transposed 4 x 4, 16 x 64 x 32 x 32 -> 3": partial(_transposed, 16, 64, 3, 32, 4),
    "transposed 2 x 2, 2 x 128 x 64 x 64 -> 64": partial(_transposed, 2, 128, 64, 64, 2),
    "transposed 3 x 3, 8 x 64 x 28 x 28 -> 64, channels last": partial(_transposed, 8, 64, 64, 28, 3, True),
    "transposed 16, stride 8, 1 x 256 x 800 -> 128": _vocoder,
    "depthwise 3 x 3, 8 x 144 x 56 x 56": partial(_depthwise, 144, 56, 3),
    "depthwise 7 x 7, 8 x 96 x 56 x 56": partial(_depthwise, 96, 56, 7),
    "depthwise 7 x 7, 8 x 768 x 7 x 7": partial(_depthwise, 768, 7, 7),
    "depthwise 13 x 13, 8 x 128 x 28 x 28": partial(_depthwise, 128, 28, 13),
    "depthwise 31 x 31, 8 x 64 x 28 x 28": partial(_depthwise, 64, 28, 31),
    "depthwise 3 x 3, 8 x 144 x 56 x 56, channels last": partial(_depthwise, 144, 56, 3, last=True),
    "depthwise 3 x 3, stride 2, 8 x 96 x 56 x 56, channels last": partial(_depthwise, 96, 56, 3, 2, True),
    "depthwise 7 x 7, 8 x 384 x 14 x 14, channels last": partial(_depthwise, 384, 14, 7, last=True),
    "stride 2, 7 x 7, 8 x 3 x 224 x 224 -> 64": partial(_strided, 3, 64, 224, 7),
    "stride 2, 3 x 3, 8 x 128 x 56 x 56 -> 128": partial(_strided, 128, 128, 56, 3),
    "stride 2, 1 x 1, 8 x 256 x 56 x 56 -> 512": partial(_strided, 256, 512, 56, 1),
    "gradients of 3 x 3, 64 x 32 x 16 x 16 -> 64": partial(_gradients, 64, 32, 64, 16),
    "gradients of 3 x 3, stride 2, 8 x 64 x 56 x 56 -> 128": partial(_gradients, 8, 64, 128, 56, 2),
    "gradients of depthwise 3 x 3, 8 x 192 x 28 x 28": partial(_gradients, 8, 192, 192, 28, groups=192),
    "softmax along axis 1 of 8 x 2 x 256 x 256": partial(_softmax, 1, 8, 2, 256, 256),
    "softmax along axis 1 of 4 x 21 x 128 x 128": partial(_softmax, 1, 4, 21, 128, 128),
    "softmax along axis 0 of 8 x 100,000": partial(_softmax, 0, 8, 100_000),
    "dot of 2^20 terms": partial(_dot, 1 << 20),
    "dot of 10^7 terms": partial(_dot, 10**7),
    "complex product, FEDformer's 8 heads of 32 x 64 x 64": partial(
        _complex_product, "bhi,hio->bho", (32, 8, 64), (8, 64, 64)
    ),
    "complex product, FNO's 256 modes of 20 x 64 x 64": partial(
        _complex_product, "bixy,ioxy->boxy", (20, 64, 16, 16), (64, 64, 16, 16)
    ),
    "inverse, 10,000 of 8 x 8": partial(_on_definite, torch.linalg.inv, 10_000, 8, 8),
    "inverse, 512 x 512": partial(_on_definite, torch.linalg.inv, 512, 512),
    "multivariate normal's loss, 1,000 of 16 x 16": partial(_on_definite, _normal_loss, 1000, 16, 16),
}


def _rows(rounds: int) -> Iterator[list[str]]:
    for name, build in OPS.items():
        work, row = build(), [name]
        for count in (2, 1):
            with threads(count), torch.no_grad():
                times = race({"ours": work, "stock": work}, rounds, inside={"ours": sbt.invariant()})
            row += share_and_milliseconds(times["ours"], times["stock"])
        yield row


def run(rounds: int) -> None:
    print_table("Single ops", ["Op", "2 threads", "our ms", "1 thread", "our ms"], _rows(rounds))
