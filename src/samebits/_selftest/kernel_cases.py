"""The kernels and the definitions in `_ops`.

Sizes are odd, so that they end in a vector's tail, and large enough for several tiles and threads.
"""

from functools import partial
from typing import Any

import numpy as np

from samebits._core import PRIMITIVES, DType
from samebits._ops import activation, arithmetic, convolution, norm, pooling, primitives, reduce
from samebits._ops.arrays import widen
from samebits._ops.formula import Term, formula, stepwise, where
from samebits._selftest.case import Case, Recipe, family
from samebits._selftest.inputs import FLOATS, FULL_FLOATS, INTEGERS, Inputs

_LONG = 2 * 65_536 + 77  # two of the contract's blocks, and part of a third


def _like(x: Any, *shape: int) -> Any:
    return np.empty(shape, x.dtype)


def _each_value(function: Any, x: Inputs) -> Any:
    return function(x.special()), function(x.anything(2001))


def _each_pair(function: Any, x: Inputs) -> Any:
    left, right = x.anything(801), x.anything(801)
    pairs = [(x.special()[:, None], x.special()), (left, right), (left, right[::-1]), (x(3001), 0.3)]
    return [function(a, b) for a, b in pairs]


def _conversion(dtype: str, x: Inputs) -> Any:
    sources = [x.special(), x.anything(4001)]
    # Values halfway between two of a narrower type.
    if x.dtype in FULL_FLOATS:
        bits = x(1001, low=-26, high=17).view(f"u{sources[0].itemsize}")
        halfway = (12, 15) if x.dtype == "float32" else (28, 41, 44)
        sources += [((bits >> n | 1) << n).view(x.dtype) for n in halfway]
    return [primitives.identity(source, None, DType[dtype]) for source in sources]


def _from_integers(x: Inputs) -> Any:
    words = x.words(1001) >> x.words(1001) % 64
    sources = [x.flags(1001), *(np.concatenate([words, ~words]).astype(name) for name in INTEGERS)]
    return [primitives.identity(source, None, DType[x.dtype]) for source in sources]


def _exact_steps(a: Term, b: Term) -> Term:
    return where(a < b, a.abs().floor(), a.fmod(b).copysign(b)) + (a <= b) + a.equal(b)


def _rounded_steps(a: Term, b: Term) -> Term:
    return (a * b + 0.1).tanh() / (1 - b) - a


def _functions(inputs: int) -> dict[str, Any]:
    """All that the core has, so that a new one cannot lack a case. Conversion has its own."""
    functions: dict[str, Any] = {name: f for name, f in PRIMITIVES.items() if name != "identity"}
    return {
        name: getattr(primitives, name)
        for name, f in functions.items()
        if f.__self__.formula_inputs == inputs
    }


_ELEMENTWISE: dict[str, Recipe] = {
    **{name: partial(_each_value, function) for name, function in _functions(1).items()},
    **{name: partial(_each_pair, function) for name, function in _functions(2).items()},
}

_CONVERT: dict[str, Recipe] = {
    **{f"to_{dtype}": partial(_conversion, dtype) for dtype in FLOATS},
    "from_integers": _from_integers,
}

_FORMULA: dict[str, Recipe] = {
    "exact_steps": partial(_each_pair, formula(_exact_steps)),
    "rounded_once": partial(_each_pair, formula(_rounded_steps)),
    "rounded_each_step": partial(_each_pair, stepwise(_rounded_steps)),
    "remainder": partial(_each_pair, arithmetic.remainder),
    "whole_numbers": lambda x: [
        _each_value(function, x) for function in (arithmetic.floor, arithmetic.ceil, arithmetic.round_to_even)
    ],
    "sigmoid_gradient": partial(_each_pair, activation.sigmoid_gradient),
    "tanh_gradient": partial(_each_pair, activation.tanh_gradient),
}

_ACTIVATION: dict[str, Recipe] = {
    name: partial(_each_value, function)
    for name, function in {
        "clip": lambda a: activation.clip(a, -0.3, 1.7),
        "leaky_relu": lambda a: activation.leaky_relu(a, 0.01),
        "leaky_relu_gradient": lambda a: activation.leaky_relu_gradient(a, a, 0.01),
        "softsign": activation.softsign,
        "log_sigmoid": activation.log_sigmoid,
        "mish": activation.mish,
        "hard_sigmoid": activation.hard_sigmoid,
        "hard_swish": activation.hard_swish,
        "elu": lambda a: activation.elu(a, 0.7, 1.1, 0.9),
        "selu": activation.selu,
        "softplus": lambda a: formula(lambda a, beta: (a * beta).softplus() / beta)(a, 1.3),
    }.items()
}

_MATMUL: dict[str, Recipe] = {
    "dot": lambda x: [primitives.matmul(x(n), x(n)) for n in (0, 1, 3, 4, 37, 1031)],
    "thin": lambda x: [primitives.matmul(x(m, 259), x(259, 133)) for m in (1, 3)],
    "thin_transposed": lambda x: [primitives.linear(x(m, 259), x(133, 259), x(133)) for m in (1, 3)],
    "packed": lambda x: primitives.matmul(x(67, 131), x(131, 101)),
    "packed_with_bias": lambda x: primitives.linear(x(37, 131), x(101, 131), x(101)),
    "deep": lambda x: primitives.matmul(x(9, 8209), x(8209, 17)),
    "batched": lambda x: primitives.matmul(x(3, 1, 19, 13).swapaxes(2, 3), x(5, 19, 42)[..., ::2]),
    "long": lambda x: primitives.matmul(x.small(2, _LONG), x(2, _LONG).T, x(2)),
    "accumulate_float64": lambda x: primitives.matmul(x(23, 259), x(259, 37), x(37), True),
    "underflow": lambda x: primitives.matmul(x.anything(7)[7:14, None], x.small(1, 19)),
    "special": lambda x: primitives.matmul(x.special()[:, None], x.special()[None]),
}

_REDUCE: dict[str, Recipe] = {
    "sum_rows": lambda x: [primitives.sum(x.wide(37, n), [1]) for n in (0, 1, 15, 16, 17, 2707)],
    "sum_columns": lambda x: primitives.sum(x.wide(101, 1031), [0]),
    "sum_axes": lambda x: primitives.sum(x.wide(19, 5, 21, 23), [0, 2, 3], False, DType.float64),
    "sum_long": lambda x: primitives.sum(x.wide(_LONG), [0], False, DType.float64),
    "sum_special": lambda x: primitives.sum(x.special().reshape(-1, 2), [1]),
    "mean": lambda x: reduce.mean(x.wide(37, 5, 67), [0, 2]),
    "var": lambda x: [reduce.var(x(37, 259), [axis], ddof=axis) for axis in (0, 1)],
    "std": lambda x: [reduce.std(x(37, 259), [axis], ddof=axis) for axis in (0, 1)],
    "norm": lambda x: [reduce.norm(x(37, 259), axes) for axes in ([0], [1], [0, 1])],
    "product": lambda x: [reduce.product(x(5, n, 7, low=-1), [1, 2]) for n in (0, 3)],
    "cumsum": lambda x: [primitives.cumsum(x.wide(67, 259), axis) for axis in (0, 1)],
    "cumprod": lambda x: [primitives.cumprod(x(67, 259, low=-1), axis) for axis in (0, 1)],
}


def _softmaxes(function: Any, x: Inputs) -> Any:
    masked = primitives.add(x(5, 19), np.where(x.flags(5, 19) & (np.arange(5) > 0)[:, None], 0, -np.inf))
    rows = [x(37, 259, high=4), x(3, 5), x(65_536 + 77), masked, x.special().reshape(2, -1).T]
    return [function(a, -1) for a in rows], function(x(37, 67, high=4), 0)


def _norm_and_gradients(x: Inputs) -> Any:
    a, grad, axes = x(5, 7, 259), x(5, 7, 259), [0, 2]
    weight, bias = norm.per_channel(x(7), 3), norm.per_channel(x(7), 3)
    moments = norm.moments(a, axes)
    statistics = norm.centre_and_scale(a, *moments, 1e-5)
    return (
        norm.batch_norm(a, *moments, weight, bias, 1e-5),
        norm.input_gradient(grad, a, *statistics, weight, axes),
        norm.weight_terms(grad, a, *statistics),
    )


def rms_norm(a: Any, weight: Any, bias: Any, eps: float) -> Any:
    """As models spell it, in the compute type."""
    mean = reduce.mean(primitives.square(widen(a)), [-1], keepdims=True)
    return norm.normalise(a, np.zeros(()), primitives.rsqrt(primitives.add(mean, eps)), weight, bias)


_ROWS: dict[str, Recipe] = {
    "softmax": partial(_softmaxes, primitives.softmax),
    "log_softmax": partial(_softmaxes, primitives.log_softmax),
    "safe_softmax": partial(_softmaxes, primitives.safe_softmax),
    "layer_norm": lambda x: [primitives.layer_norm(x(67, n), x(n), x(n), 1e-5) for n in (5, 259)],
    "layer_norm_statistics": lambda x: primitives.layer_norm_with_statistics(x(37, 259), None, None, 1e-5),
    "rms_norm": lambda x: [rms_norm(x(67, n), x(n), None, 1e-6) for n in (5, 259)],
    "batch_norm": _norm_and_gradients,
}


def _convolved(
    x: Inputs, shape: tuple[int, ...], outs: int, taps: tuple[int, ...], groups: int = 1, **steps: int
) -> Any:
    """The convolution in both layouts, the transposed one and the weights' gradient."""
    each = (steps.get("stride", 1), steps.get("dilation", 1), steps.get("before", 0), steps.get("after", 0))
    geometry = convolution.Geometry(*([n] * len(taps) for n in each))
    images, weight, bias = x(*shape), x(outs, shape[1] // groups, *taps), x(outs)
    results = [convolution.convolve(images, weight, bias, geometry, groups, last) for last in (False, True)]
    grad = x(*results[0].shape)
    return (
        results,
        convolution.convolve_transposed(grad, weight, x(shape[1]), geometry, shape[2:], groups),
        convolution.weight_gradient(images, grad, geometry, taps, groups),
    )


def _convolved_channels_last(x: Inputs) -> Any:
    """With enough filters to fill a vector, and each number of taps that has code of its own."""
    results = []
    for space, taps in [((131,), (2,)), ((131,), (3,)), ((9, 11), (2, 2)), ((5, 6, 7), (3, 2, 3))]:
        geometry = convolution.Geometry(*([n] * len(taps) for n in (2, 2, 2, 1)))
        images = np.moveaxis(x(3, *space, 5), -1, 1)
        results.append(convolution.convolve(images, x(19, 5, *taps), x(19), geometry, 1, True))
    return results


_CONVOLUTION: dict[str, Recipe] = {
    "channels_last": _convolved_channels_last,
    "1d_dilated": lambda x: _convolved(x, (2, 5, 131), 7, (5,), dilation=2, before=8),
    "2d": lambda x: _convolved(x, (2, 5, 17, 19), 9, (3, 3), before=1, after=1),
    "2d_strided_groups": lambda x: _convolved(x, (3, 6, 13, 11), 10, (3, 2), 2, stride=2, after=1),
    "2d_pointwise": lambda x: _convolved(x, (2, 19, 9, 7), 21, (1, 1)),
    "2d_depthwise": lambda x: _convolved(x, (2, 9, 21, 19), 9, (3, 3), 9, before=1, after=1),
    "2d_depthwise_strided": lambda x: _convolved(x, (1, 3, 21, 37), 6, (5, 3), 3, stride=2, before=2),
    "2d_many_outputs": lambda x: _convolved(x, (2, 3, 7, 6), 67, (3, 2), before=1),
    "3d": lambda x: _convolved(x, (1, 3, 5, 6, 7), 5, (2, 3, 2), before=1),
}


def _pooled(windows: pooling.Windows, x: Inputs) -> Any:
    images = x.wide(3, 11, 23, 37)
    largest, indices = pooling.maximum_with_indices(images, windows)
    grad = x(*largest.shape)
    return (
        [pooling.average(images, windows, last) for last in (False, True)],
        pooling.average_gradient(grad, windows, (23, 37)),
        (largest, indices, pooling.maximum_gradient(grad, indices, (23, 37))),
    )


def _pooled_ties(x: Inputs) -> Any:
    values, windows = x.special(), [pooling.sliding(67, 3, 2, dilation=2)]
    zeros = values[:: len(values) // 2]
    return [pooling.maximum_with_indices(v[x.indices(len(v), 2, 3, 67)], windows) for v in (values, zeros)]


_POOLING: dict[str, Recipe] = {
    "sliding": lambda x: _pooled([pooling.sliding(n, 3, 2, 1, 1, 1, ceil=True) for n in (23, 37)], x),
    "divisor": lambda x: _pooled(pooling.with_divisor([pooling.sliding(n, 5, 3) for n in (23, 37)], 7), x),
    "adaptive": lambda x: _pooled([pooling.adaptive(23, 5), pooling.adaptive(37, 1)], x),
    "ties_and_nan": _pooled_ties,
}


def _attended(x: Inputs, queries: int, keys: int, key_heads: int = 2, **options: Any) -> Any:
    q, k, v = x(1, 2, queries, 19), x(1, key_heads, keys, 19), x(1, key_heads, keys, 11)
    return (
        primitives.attention(q, k, v, **options),
        primitives.attention_with_log_sums(q, k, v, **options),
        primitives.attention_backward(x(1, 2, queries, 11), q, k, v, **options),
    )


_ATTENTION: dict[str, Recipe] = {
    "one_query": lambda x: _attended(x, 1, 259),
    "causal": lambda x: _attended(x, 101, 101, causal=True),
    "grouped": lambda x: _attended(x, 13, 37, 1, scale=0.3),
    "boolean_mask": lambda x: _attended(x, 13, 37, mask=x.flags(13, 37) & (np.arange(13) > 0)[:, None]),
    "additive_mask": lambda x: _attended(x, 13, 37, mask=x(2, 1, 37)),
}


def _attended_with_gaps(x: Inputs) -> Any:
    q, k, v, grad = x(1, 2, 101, 19), x(1, 1, 109, 19), x(1, 1, 109, 11), x(1, 2, 101, 11)
    options: list[dict[str, Any]] = [
        {"mask": x.flags(109), "causal": True},
        {"mask": x.flags(101, 109) & (np.arange(101) > 0)[:, None], "scale": 0.3},
        {"mask": x(2, 1, 109), "cutoff": -0.5},
    ]
    return [
        (
            primitives.masked_attention(q, k, v, **each),
            primitives.masked_attention_backward(grad, q, k, v, **each),
        )
        for each in options
    ]


def _recurred(x: Inputs, gates: int, sizes: list[int], reverse: bool = False) -> Any:
    """A packed layer and its gradients. Four gates make an LSTM, and three a GRU."""
    rows, hidden = sizes[0], 19
    a, w_x, w_h = x(sum(sizes), 5), x(gates * hidden, 5), x.small(gates * hidden, hidden)
    h, dh = x(rows, hidden), x(rows, hidden)
    c, dc = (x(rows, hidden), x(rows, hidden)) if gates == 4 else (None, None)
    y, biases = _like(a, len(a), hidden), (x(gates * hidden), x(gates * hidden))
    y, *states, saved = primitives.recurrent(a, y, h, c, w_x, w_h, *biases, reverse, sizes, save=True)
    of_x, of_h, *starts = primitives.recurrent_backward(saved, x(*y.shape), dh, dc, w_h, reverse, sizes)
    return y, states, (of_x, of_x if of_h is None else of_h, *starts)


def _keras_lstm(x: Inputs) -> Any:
    a = x(5, 3, 7)
    y = _like(a, 5, 3, 17)
    return y, primitives.recurrent(a, y, x(3, 17), x(3, 17), x(68, 7), x.small(68, 17), bias=x(68))[1:]


def _keras_gru(x: Inputs) -> Any:
    a = x(5, 3, 7)
    layer = x(3, 17), None, x(51, 7), x.small(51, 17), x(51), x(51)
    return [primitives.recurrent(a, y, *layer, blends=True) for y in (_like(a, 5, 3, 17), None)]


_RECURRENT: dict[str, Recipe] = {
    "gru_blending": _keras_gru,
    "lstm": lambda x: _recurred(x, 4, [53] * 4),
    "lstm_one_row": lambda x: _recurred(x, 4, [1] * 2),
    "lstm_packed_reverse": lambda x: _recurred(x, 4, [7, 7, 4, 2, 1], True),
    "lstm_one_bias": _keras_lstm,
    "gru": lambda x: _recurred(x, 3, [53] * 4),
    "gru_one_row": lambda x: _recurred(x, 3, [1] * 2),
    "gru_packed_reverse": lambda x: _recurred(x, 3, [7, 7, 4, 2, 1], True),
}


def _scattered(function: Any, x: Inputs) -> Any:
    return [
        function(x(7, 531), 0, x.indices(7, 37, 1), x(37, 531, low=-1)),
        function(x(37, 7), 1, x.indices(7, 37, 67), x(37, 67, low=-1)),
        function(x.special(), 0, x.indices(38, 38), x.special()),
    ]


_SCATTER: dict[str, Recipe] = {
    name: partial(_scattered, getattr(primitives, f"scatter_{name}"))
    for name in ("add", "multiply", "maximum", "minimum")
}


def _sparse_product(x: Inputs) -> Any:
    """Places come in any order, and repeat. The first row is empty."""
    edges = np.array([0, 0, 41, 90])
    return [
        primitives.sparse_matmul(edges[:-1], edges[1:], x.indices(depth, 90), x(90), x(depth, cols))
        for depth, cols in ((_LONG, 1), (67, 19), (67, 259))
    ]


def _adam(beta1: float, x: Inputs) -> Any:
    param, mean, square = x(20_011), x(20_011), x.positive(20_011)
    primitives.adam(param, x(20_011), mean, square, beta1, 0.999, 0.99, 0.3, 1e-8, -0.01)
    return param, mean, square


CASES: list[Case] = [
    *family("convert", _CONVERT),
    *family("elementwise", _ELEMENTWISE),
    *family("formula", _FORMULA),
    *family("activation", _ACTIVATION),
    *family("matmul", _MATMUL),
    Case("sparse_matmul", FULL_FLOATS, _sparse_product, is_cpu_only=True),
    *family("reduce", _REDUCE),
    *family("rows", _ROWS),
    *family("convolution", _CONVOLUTION),
    *family("pooling", _POOLING),
    *family("attention", _ATTENTION),
    *(case._replace(is_cpu_only=True) for case in family("attention", {"skip_masked": _attended_with_gaps})),
    *family("attention", {"long": lambda x: _attended(x, 263, 259, 1, causal=True)}, FULL_FLOATS),
    *family("recurrent", _RECURRENT),
    *family("scatter", _SCATTER),
    *family("adam", {"step": partial(_adam, 0.9), "short_memory": partial(_adam, 0.25)}, FULL_FLOATS),
]
