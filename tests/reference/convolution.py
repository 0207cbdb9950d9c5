"""Convolution of [batch, channels, *space] by [out channels, channels / groups, *taps]."""

import numpy as np

from .matmul import dot
from .rounding import round_to, rounded


def _window(image, position, taps, stride, dilation, before):
    """The terms of one output: channel first, then taps row-major. Padding counts as zeros."""
    terms = np.zeros((len(image), *taps), image.dtype)
    for tap in np.ndindex(*taps):
        at = np.multiply(position, stride) + np.multiply(tap, dilation) - before
        if all(0 <= i < size for i, size in zip(at, image.shape[1:], strict=True)):
            terms[:, *tap] = image[:, *at]
    return terms.ravel()


def output_at(index, x, weight, bias, stride, dilation, before, groups):
    """The one output at (image, channel, *position)."""
    image, channel, *position = index
    outs, ins, *taps = weight.shape
    group = channel // (outs // groups)
    terms = _window(x[image, group * ins : (group + 1) * ins], position, taps, stride, dilation, before)
    value = round_to(dot(weight[channel].ravel(), terms), x.dtype)
    return value if bias is None else rounded(np.add, value, bias[channel])


def convolve(x, weight, bias, stride, dilation, before, sizes, groups):
    """`before` zeros lead each spatial axis, and as many follow as an output of spatial `sizes` needs."""
    result = np.empty((len(x), len(weight), *sizes), x.dtype)
    for index in np.ndindex(result.shape):
        result[index] = output_at(index, x, weight, bias, stride, dilation, before, groups)
    return result


def convolve_transposed(x, weight, bias, stride, dilation, before, sizes, groups):
    """The convolution, with flipped taps, of x with zeros spread between its values."""
    space = [(size - 1) * step + 1 for size, step in zip(x.shape[2:], stride, strict=True)]
    spread = np.zeros((*x.shape[:2], *space), x.dtype)
    spread[:, :, *(slice(None, None, step) for step in stride)] = x
    turned = np.concatenate([group.swapaxes(0, 1) for group in np.split(weight, groups)])
    flipped = np.flip(turned, tuple(range(2, weight.ndim)))
    lead = np.multiply(dilation, np.subtract(weight.shape[2:], 1)) - before
    return convolve(spread, flipped, bias, [1] * len(stride), dilation, lead, sizes, groups)
