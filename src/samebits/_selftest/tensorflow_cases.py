"""The ops of the TensorFlow front end. One case covers all its dtypes, in one trace."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

from samebits.tensorflow import function, random  # first, since it says how to get TensorFlow

# isort: split
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from samebits._selftest.case import Case, Recipe, flattened, release_of
from samebits._selftest.inputs import FLOATS, FULL_FLOATS, Inputs

raw = tf.raw_ops


class _Tensors(Inputs):
    def __init__(self, case: str, dtype: str, tape: tf.GradientTape | None = None) -> None:
        super().__init__(case, dtype)
        self._tape = tape
        self.watched: list[tf.Tensor] = []

    def handed_over(self, array: NDArray[Any]) -> tf.Tensor:
        tensor = tf.constant(array.view(array.dtype.name))
        if self._tape and tensor.dtype.is_floating:
            self._tape.watch(tensor)
            self.watched.append(tensor)
        return tensor


def _results(name: str, dtype: str, recipe: Recipe) -> Any:
    return recipe(_Tensors(name, dtype))


def _gradients(name: str, dtype: str, recipe: Recipe) -> Any:
    with tf.GradientTape() as tape:
        x = _Tensors(name, dtype, tape)
        results = [y for y in flattened(recipe(x)) if y.dtype.is_floating]
    weights = _Tensors(f"{name} weights", dtype)
    grads = tape.gradient(results, x.watched, [tf.cast(weights(*y.shape), y.dtype) for y in results])
    return [tf.convert_to_tensor(grad) for grad in grads if grad is not None]


def _case(name: str, run: Any, recipe: Recipe, dtypes: Sequence[str]) -> Case:
    traced = cache(lambda: function(lambda: [run(name, dtype, recipe) for dtype in dtypes], autograph=False))
    return Case(name, dtypes[:1], lambda _: traced()())


def _forward(family: str, recipes: Mapping[str, Recipe], dtypes: Sequence[str] = FLOATS) -> list[Case]:
    return [
        _case(f"tensorflow/{family}/{name}", _results, recipe, dtypes) for name, recipe in recipes.items()
    ]


def _with_gradients(family: str, recipes: Mapping[str, Recipe], dtypes: Sequence[str] = FLOATS) -> list[Case]:
    """The gradients' formulas are TensorFlow's, so they go by its release."""
    cases = (
        _case(f"tensorflow/gradient/{family}/{name}", _gradients, recipes[name], dtypes) for name in recipes
    )
    return _forward(family, recipes, dtypes) + [
        case._replace(release=release_of(tf.__version__)) for case in cases
    ]


def _unary(names: str, **sizes: Any) -> dict[str, Recipe]:
    def recipe(name: str, x: Inputs) -> Any:
        keyword = "features" if hasattr(tf.nn, name.lower()) and name not in ("Sigmoid", "Tanh") else "x"
        return getattr(raw, name)(**{keyword: x(5, 37, **sizes)})

    return {name: partial(recipe, name) for name in names.split()}


def _binary(names: str, **sizes: Any) -> dict[str, Recipe]:
    def recipe(name: str, x: Inputs) -> Any:
        return getattr(raw, name)(x=x(5, 37, **sizes), y=x(37, **sizes))

    return {name: partial(recipe, name) for name in names.split()}


def _reduced(reduce: Any, x: Inputs) -> Any:
    return [reduce(x(3, 5, 7, low=-1), axis) for axis in (0, 2)]


_ELEMENTWISE: dict[str, Recipe] = {
    **_unary("Elu Relu Relu6 Selu Softplus Softsign", high=3),
    **_unary("Asinh Atan Cos Cosh Erf Erfc Exp Expm1 Inv Reciprocal Sigmoid Sin Sinh Square Tan Tanh"),
    **_unary("Acos Asin Atanh Erfinv", high=0),
    **_unary("Lgamma Log Log1p Rsqrt Sqrt", signed=False),
    **_unary("Acosh", low=1, high=4, signed=False),
    **_binary(
        "Add AddV2 Atan2 Div DivNoNan FloorMod Maximum Minimum Mul MulNoNan RealDiv SquaredDifference Sub"
    ),
    **_binary("Pow Xdivy Xlog1py Xlogy", signed=False),
    "LeakyRelu": lambda x: tf.nn.leaky_relu(x(5, 37), 0.3),
    "AddN": lambda x: tf.add_n([x.wide(37) for _ in range(9)]),
    "BiasAdd": lambda x: [tf.nn.bias_add(x(3, 7, 7), x(7), form) for form in ("NHWC", "NCHW")],
    "Cast": lambda x: [tf.cast(x.wide(67), dtype) for dtype in (*FLOATS, "int16")],
    "chain": lambda x: tf.nn.gelu(x(5, 37) * x(37) + x(37), approximate=True),
}

_REDUCE: dict[str, Recipe] = {
    **{
        name: partial(_reduced, getattr(tf.math, f"reduce_{name}"))
        for name in ("sum", "mean", "prod", "max", "min", "euclidean_norm")
    },
    **{name: partial(_reduced, getattr(tf.math, name)) for name in ("cumsum", "cumprod")},
    **{name: partial(_reduced, getattr(tf.nn, name)) for name in ("softmax", "log_softmax")},
    "l2_loss": lambda x: tf.nn.l2_loss(x(5, 37)),
    "cross_entropy": lambda x: raw.SoftmaxCrossEntropyWithLogits(features=x(5, 7), labels=x.positive(5, 7)),
    "sparse_cross_entropy": lambda x: tf.nn.sparse_softmax_cross_entropy_with_logits(
        x.indices(7, 5), x(5, 7)
    ),
}

_MATMUL: dict[str, Recipe] = {
    "dense": lambda x: tf.nn.bias_add(x(5, 37) @ x(37, 19), x(19)),
    "batched": lambda x: tf.matmul(x(2, 5, 37), x(1, 3, 37), transpose_b=True),
    "einsum": lambda x: [tf.einsum("abc,cbd->ad", x(3, 5, 7), x(7, 5, 2)), tf.einsum("abc->b", x(3, 5, 7))],
    "conv2d": lambda x: tf.nn.conv2d(x(2, 7, 9, 3), x(3, 2, 3, 5), 2, "SAME"),
    "conv1d_many_filters": lambda x: tf.nn.conv1d(x(2, 19, 5), x(3, 5, 17), 1, "SAME"),
    "conv2d_transpose": lambda x: tf.nn.conv2d_transpose(x(1, 3, 4, 5), x(3, 2, 3, 5), [1, 6, 8, 3], 2),
    "conv3d": lambda x: tf.nn.conv3d(x(1, 3, 4, 5, 2), x(2, 2, 2, 2, 3), [1] * 5, "VALID"),
    "depthwise": lambda x: tf.nn.depthwise_conv2d(x(2, 7, 9, 3), x(3, 3, 3, 2), [1] * 4, "SAME"),
}

_POOLING: dict[str, Recipe] = {
    "average": lambda x: tf.nn.avg_pool2d(x(2, 7, 9, 3), 3, 2, "SAME"),
    "maximum": lambda x: tf.nn.max_pool2d(x(2, 7, 9, 3), 3, 2, "SAME"),
}

_SCATTER: dict[str, Recipe] = {
    "scatter_nd": lambda x: tf.scatter_nd(x.indices(5, 37, 1), x(37, 3), [5, 3]),
    "tensor_scatter": lambda x: [
        scatter(x(5, 3), x.indices(5, 37, 1), x(37, 3))
        for scatter in (tf.tensor_scatter_nd_add, tf.tensor_scatter_nd_sub)
    ],
    "unsorted_segment_sum": lambda x: tf.math.unsorted_segment_sum(x(37, 3), x.indices(5, 37), 5),
}


def _batch_norm(x: Inputs) -> Any:
    stored = {"scale": x(5), "offset": x(5), "mean": x(5), "variance": x.positive(5)}
    stored = {name: tf.cast(values, tf.float32) for name, values in stored.items()}
    images = x(2, 3, 7, 5)
    images = tf.cast(images, tf.float32) if x.dtype == "float64" else images
    return [
        raw.FusedBatchNormV3(x=images, **stored, is_training=training, exponential_avg_factor=0.3)[:3]
        for training in (False, True)
    ]


def _resized(x: Inputs) -> Any:
    methods = "bilinear", "nearest"
    return [tf.image.resize(x(1, 4, 7, 2), size, method) for size in ((7, 5), (3, 16)) for method in methods]


def _sparse_segments(x: Inputs) -> Any:
    return [
        tf.ensure_shape(combine(x(5, 3), x.indices(5, 37), np.arange(37) // 9), (5, 3))
        for combine in (tf.sparse.segment_sum, tf.sparse.segment_mean, tf.sparse.segment_sqrt_n)
    ]


_LAYERS: dict[str, Recipe] = {
    "batch_norm": _batch_norm,
    "mirror": lambda x: [
        tf.pad(x(2, 3, 4), [[0, 0], [2, 1], [3, 3]], mode) for mode in ("REFLECT", "SYMMETRIC")
    ],
    "resize": _resized,
    "sparse_segments": _sparse_segments,
}


@cache
def _variable(dtype: str) -> tf.Variable:
    with tf.init_scope():
        return tf.Variable(tf.zeros((5, 3), dtype))


def _assigned(x: Inputs) -> Any:
    variable = _variable(x.dtype)
    variable.assign(x(5, 3))
    variable.assign_add(x(5, 3))
    variable.assign_sub(x(5, 3))
    for scatter in (variable.scatter_add, variable.scatter_sub):
        scatter(tf.IndexedSlices(x(19, 3), x.indices(5, 19)))
    total = variable.read_value()
    variable.scatter_update(tf.IndexedSlices(x(19, 3), x.indices(5, 19)))
    return total, variable.read_value()


_NO_GRADIENT: dict[str, Recipe] = {
    **_unary("Digamma", signed=False),
    **_binary("FloorDiv Mod TruncateMod"),
    "ClipByValue": lambda x: raw.ClipByValue(t=x(37), clip_value_min=x.small(), clip_value_max=x.positive()),
    "EluGrad": lambda x: [f(gradients=x(37), outputs=x(37)) for f in (raw.EluGrad, raw.SeluGrad)],
    "batch_norm": _batch_norm,
    "resize": lambda x: [tf.image.resize(x(1, 4, 7, 2), size) for size in ((7, 5), (3, 16))],
    "segment_sum": lambda x: tf.math.segment_sum(x(37, 3), np.arange(37) // 9),
    "sparse_segments": _sparse_segments,
    "variables": _assigned,
}


def _noise(x: Inputs) -> Any:
    stream, common = random.Stream(2024), {"step": 7, "rows": x.indices(99, 3), "dtype": x.dtype}
    return stream.uniform("a", (3, 19), low=-0.3, **common), stream.normal("a", (3, 19), std=0.3, **common)


_FULL_PRECISION: dict[str, Recipe] = {
    "bincount": lambda x: raw.DenseBincount(input=x.indices(7, 3, 37), size=np.int64(7), weights=x(3, 37)),
    "noise": _noise,
    "Range": lambda x: raw.Range(start=x.small(), limit=x.positive(low=2, high=3), delta=x.positive(high=-1)),
}


def _looped(step: Any, x: Inputs, states: list[tf.Tensor]) -> Any:
    """A cell in a loop, as Keras spells it, which a plan runs on the recurrent kernel."""
    steps = tf.TensorArray(x.dtype, 4).unstack(x(4, 3, 7))

    def body(time: tf.Tensor, outputs: tf.TensorArray, states: list[tf.Tensor]) -> Any:
        states = step(steps.read(time), *states)
        return time + 1, outputs.write(time, states[0]), states

    _, outputs, states = tf.while_loop(
        lambda time, *_: time < 4, body, (0, tf.TensorArray(x.dtype, 4), states)
    )
    return outputs.stack(), states


def _lstm(x: Inputs) -> Any:
    w_x, w_h, bias = x(7, 68), x.small(17, 68), x(68)

    def step(a: tf.Tensor, h: tf.Tensor, c: tf.Tensor) -> list[tf.Tensor]:
        write, forget, candidate, output = tf.split(a @ w_x + h @ w_h + bias, 4, 1)
        c = tf.sigmoid(forget) * c + tf.sigmoid(write) * tf.tanh(candidate)
        return [tf.sigmoid(output) * tf.tanh(c), c]

    return _looped(step, x, [x(3, 17), x(3, 17)])


def _gru(x: Inputs) -> Any:
    w_x, w_h, bias_x, bias_h = x(7, 51), x.small(17, 51), x(51), x(51)

    def step(a: tf.Tensor, h: tf.Tensor) -> list[tf.Tensor]:
        of_x, of_h = tf.split(a @ w_x + bias_x, 3, 1), tf.split(h @ w_h + bias_h, 3, 1)
        update, reset = (tf.sigmoid(of_x[n] + of_h[n]) for n in range(2))
        return [update * h + (1 - update) * tf.tanh(of_x[2] + reset * of_h[2])]

    return _looped(step, x, [x(3, 17)])


def _dense_on_a_variable(x: Inputs) -> Any:
    """A product of constants runs while it is traced. This one runs in the plan, joined with its bias."""
    variable = _variable(x.dtype)
    variable.assign(x(5, 3))
    return tf.nn.bias_add(variable @ x(3, 19), x(19))


def _positive_definite(x: Inputs) -> Any:
    return tf.linalg.set_diag(x(2, 9, 9), x.positive(2, 9, low=5, high=6))


_LINALG: dict[str, Recipe] = {
    "solve": lambda x: [tf.linalg.solve(x(2, 9, 9), x(2, 9, 3), adjoint) for adjoint in (False, True)],
    "triangular_solve": lambda x: tf.linalg.triangular_solve(x(9, 9), x(2, 9, 3)),
    "inv": lambda x: tf.linalg.inv(x(2, 9, 9)),
    "cholesky": lambda x: tf.linalg.cholesky(_positive_definite(x)),
    "det": lambda x: [tf.linalg.det(x(2, 9, 9)), tf.linalg.slogdet(x(2, 9, 9))[1]],
    "lstsq": lambda x: [raw.MatrixSolveLs(matrix=x(m, 5), rhs=x(m, 2), l2_regularizer=0.125) for m in (3, 7)],
    "qr": lambda x: tf.linalg.qr(x(7, 5)),
    "eigh": lambda x: tf.linalg.eigh(x(5, 5)),
    "svd": lambda x: tf.linalg.svd(x(7, 5)),
}
_LINALG_WITHOUT_GRADIENT: dict[str, Recipe] = {
    "lu": lambda x: tf.linalg.lu(x(2, 9, 9)),
    "lstsq_by_svd": lambda x: tf.linalg.lstsq(x(7, 5), x(7, 2), fast=False),
}


CASES: list[Case] = [
    *_with_gradients("linalg", _LINALG, FULL_FLOATS),
    *_forward("linalg", _LINALG_WITHOUT_GRADIENT, FULL_FLOATS),
    *_forward("fused", {"lstm": _lstm, "gru": _gru, "dense": _dense_on_a_variable}),
    *_with_gradients("elementwise", _ELEMENTWISE),
    *_with_gradients("reduce", _REDUCE),
    *_with_gradients("matmul", _MATMUL),
    *_with_gradients("pooling", _POOLING),
    *_with_gradients("scatter", _SCATTER),
    *_with_gradients("layers", _LAYERS),
    *_forward("no_gradient", _NO_GRADIENT),
    *_forward("full_precision", _FULL_PRECISION, FULL_FLOATS),
]
