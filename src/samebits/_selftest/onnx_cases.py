"""The ops of the ONNX front end that do arithmetic, and the patterns that it fuses, each as a model."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from samebits.onnx import InferenceSession  # first, since it says how to get onnx

# isort: split
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from samebits._ops.table import Kind
from samebits._selftest.case import Case, Recipe, release_of
from samebits._selftest.inputs import FLOATS, FULL_FLOATS, Inputs
from samebits.onnx._table import ENTRIES

_OPSET = 29
_IMAGES = (2, 4, 7, 9)


class _Arrays(Inputs):
    def handed_over(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.view(array.dtype.name)


def _declared(name: str, x: NDArray[Any]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)


def _run(nodes: Sequence[Any], feed: Mapping[str, Any], constants: Mapping[str, Any], opset: int) -> Any:
    graph = helper.make_graph(
        nodes,
        "case",
        [_declared(name, x) for name, x in feed.items()],
        [helper.make_empty_tensor_value_info(name) for name in nodes[-1].output],
        [onnx.numpy_helper.from_array(x, name) for name, x in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    return InferenceSession(model.SerializeToString()).run(None, feed)


def _node(op: str, *inputs: Any, outputs: int = 1, opset: int = _OPSET, **attributes: Any) -> Any:
    """The first input is fed, and the others are constants. None leaves one out."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    first, *rest = [(name, np.asarray(x)) for name, x in zip(names, inputs, strict=True) if name]
    node = helper.make_node(op, names, [f"y{i}" for i in range(outputs)], **attributes)
    return _run([node], dict([first]), dict(rest), opset)


def _case(op: str, recipe: Any) -> Case:
    """The recipe takes a function that runs the op, and inputs in each dtype that the op allows."""
    schema, entry = onnx.defs.get_schema(op, _OPSET), ENTRIES[op]
    names = zip(FLOATS, ("float", "double", "float16", "bfloat16"), strict=True)
    dtypes = [dtype for dtype, name in names if f"tensor({name})" in schema.inputs[0].types]
    # The standard's function bodies come with the onnx package.
    release = release_of(onnx.__version__) if entry.kind is Kind.DECOMPOSITION else None
    dtypes = dtypes[:1] if op in _IN_FLOAT32 else dtypes
    run = partial(recipe, partial(_node, op))
    return Case(f"onnx/{entry.family}/{op}", dtypes or FLOATS[:1], run, _Arrays, release)


def _each(names: str, recipe: Any) -> dict[str, Any]:
    return dict.fromkeys(names.split(), recipe)


def _bytes(x: Inputs, *shape: int) -> NDArray[np.uint8]:
    return x.indices(256, *shape).astype(np.uint8)


def _quantised(x: Inputs, *shape: int) -> list[Any]:
    return [_bytes(x, *shape), x.positive(low=-8, high=-6), _bytes(x)]


def _recurrent(gates: int, states: int, **settings: Any) -> Any:
    def recipe(op: Any, x: Inputs) -> Any:
        inputs = x(5, 3, 7), x(2, gates * 9, 7), x.small(2, gates * 9, 9), x(2, gates * 18)
        layer = partial(op, *inputs, outputs=1 + states, direction="bidirectional", hidden_size=9)
        return layer(**settings), layer(np.array([5, 1, 3], np.int32), clip=2.5)

    return recipe


def _resize(op: Any, x: Inputs) -> Any:
    modes = ({"mode": "linear"}, {"mode": "cubic", "cubic_coeff_a": -0.5}, {"mode": "linear", "antialias": 1})
    return [op(x(*_IMAGES), None, None, [2, 4, 12, 5], **mode) for mode in modes]


_ADDING = {"reduction": "add"}
_WINDOWS = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
_IN_FLOAT32 = ("Upsample", "Scatter", "Range", "QuantizeLinear")

_OPS: dict[str, Any] = {
    **_each(
        """Relu Sigmoid Softplus Softsign Mish HardSwish Elu Selu LeakyRelu ThresholdedRelu Hardmax Reciprocal
        Exp Expm1 Sin Cos Tan Atan Sinh Cosh Tanh Asinh Erf LogCumSumExp""",
        lambda op, x: op(x(5, 37, high=2)),
    ),
    **_each("Sqrt Log Log1p", lambda op, x: op(x.positive(5, 37))),
    **_each("Asin Acos Atanh", lambda op, x: op(x(5, 37, high=0))),
    "Acosh": lambda op, x: op(x.positive(5, 37, low=0, high=3)),
    "Gelu": lambda op, x: [op(x(5, 37), approximate=form) for form in ("none", "tanh")],
    **_each("Swish Celu", lambda op, x: [op(x(5, 37), alpha=alpha) for alpha in (1.0, 0.3)]),
    "HardSigmoid": lambda op, x: [op(x(5, 37, high=2), alpha=alpha) for alpha in (1 / 6, 0.2)],
    "Shrink": lambda op, x: op(x(5, 37), bias=0.1),
    **_each("Softmax LogSoftmax", lambda op, x: [op(x(3, 5, 37), axis=axis) for axis in (1, -1)]),
    **_each("Add Sub Mul Div PRelu", lambda op, x: op(x(5, 37), x(37))),
    **_each("GeGLU SwiGLU", lambda op, x: op(x(5, 37), x(5, 37))),
    **_each("Sum Mean", lambda op, x: op(x(5, 37), x(37), x(5, 1))),
    "Mod": lambda op, x: [op(x(5, 37, high=4), x(37), fmod=fmod) for fmod in (0, 1)],
    "Pow": lambda op, x: [op(x.positive(5, 37), exponent) for exponent in (x(37), 3.0)],
    "Cast": lambda op, x: [op(x.special(), to=to) for to in (1, 2, 6, 7, 10, 13)],
    "CastLike": lambda op, x: op(x.wide(37), np.float16(0)),
    "Range": lambda op, x: op(x(), x.positive(low=4, high=5), x.positive()),
    **_each("BlackmanWindow HammingWindow HannWindow", lambda op, x: op(37, opset=17)),
    **_each(
        "ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceSumSquare ReduceL2 ReduceLogSumExp",
        lambda op, x: op(x(3, 5, 37), [0, 2]),
    ),
    **_each("ReduceProd ReduceLogSum", lambda op, x: op(x.positive(5, 7, low=-1), [1])),
    **_each("CumSum CumProd", lambda op, x: op(x(5, 7), 1, exclusive=1, reverse=1)),
    "MatMul": lambda op, x: op(x(2, 5, 37), x(37, 19)),
    "Gemm": lambda op, x: [op(x(5, 37), x(19, 37), x(19), transB=1, alpha=a, beta=a) for a in (1.0, 0.3)],
    "Einsum": lambda op, x: op(x(2, 5, 7), x(7, 3), x(3, 2), equation="bij,jk,kb->bi"),
    "GroupedMatMul": lambda op, x: op(x(5, 7), x(3, 7, 9), x.indices(3, 5, 2), x(3, 9)),
    "Attention": lambda op, x: op(x(2, 4, 5, 8), x(2, 2, 5, 8), x(2, 2, 5, 8), is_causal=1),
    "LinearAttention": lambda op, x: op(
        *(x(2, 5, 8) for _ in "qkv"), outputs=2, q_num_heads=2, kv_num_heads=2, update_rule="linear"
    ),
    "RotaryEmbedding": lambda op, x: op(x(2, 3, 5, 8), x(2, 5, 4), x(2, 5, 4)),
    "Conv": lambda op, x: op(x(*_IMAGES), x(18, 2, 3, 2), x(18), group=2, **_WINDOWS),
    "ConvTranspose": lambda op, x: op(x(*_IMAGES), x(4, 3, 3, 2), x(3), **_WINDOWS),
    "CausalConvWithState": lambda op, x: op(x(2, 4, 9), x(4, 1, 3), x(4), outputs=2, activation="silu"),
    "Col2Im": lambda op, x: op(x(2, 12, 12), [5, 5], [3, 2]),
    **_each("AveragePool LpPool", lambda op, x: op(x(*_IMAGES), **_WINDOWS)),
    **_each(
        "GlobalAveragePool GlobalMaxPool GlobalLpPool LpNormalization MeanVarianceNormalization",
        lambda op, x: op(x(*_IMAGES)),
    ),
    "LayerNormalization": lambda op, x: op(x(5, 37), x(37), x(37), outputs=3),
    "RMSNormalization": lambda op, x: op(x(5, 37), x(37)),
    "BatchNormalization": lambda op, x: [
        op(x(*_IMAGES), x(4), x(4), x(4), x.positive(4), outputs=1 + 2 * mode, training_mode=mode)
        for mode in (0, 1)
    ],
    "InstanceNormalization": lambda op, x: op(x(*_IMAGES), x(4), x(4)),
    "GroupNormalization": lambda op, x: op(x(*_IMAGES), x(4), x(4), num_groups=2),
    "LRN": lambda op, x: op(x(*_IMAGES), size=3, alpha=0.3),
    "LSTM": _recurrent(4, 2),
    "GRU": _recurrent(3, 1, linear_before_reset=1),
    "RNN": _recurrent(1, 1),
    "Resize": _resize,
    "Upsample": lambda op, x: op(x(*_IMAGES), np.array([1, 1, 2, 1.5], np.float32), mode="linear", opset=9),
    "AffineGrid": lambda op, x: op(x(2, 2, 3), _IMAGES),
    "ScatterND": lambda op, x: op(x(3, 7), x.indices(3, 9, 1), x(9, 7), **_ADDING),
    "ScatterElements": lambda op, x: op(x(3, 7), x.indices(3, 9, 7), x(9, 7), **_ADDING),
    "Scatter": lambda op, x: op(x(3, 7), x.indices(3, 9, 7), x(9, 7), opset=9),
    "CenterCropPad": lambda op, x: op(x(5, 8), [8, 5]),
    **_each(
        "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", lambda op, x: op(x(9, 7), x.indices(7, 9), x(7))
    ),
    "NonMaxSuppression": lambda op, x: op(x(2, 37, 4), x(2, 3, 37), [9], np.array([0.25], np.float32)),
    "QuantizeLinear": lambda op, x: op(x(5, 37), x.positive(37, low=-8, high=-5), _bytes(x, 37)),
    "DequantizeLinear": lambda op, x: op(*_quantised(x, 5, 37)),
    "DynamicQuantizeLinear": lambda op, x: op(x(5, 37), outputs=3),
    "MatMulInteger": lambda op, x: op(_bytes(x, 5, 37), _bytes(x, 37, 19), _bytes(x), _bytes(x, 19)),
    "ConvInteger": lambda op, x: op(_bytes(x, *_IMAGES), _bytes(x, 9, 4, 3, 2), _bytes(x), **_WINDOWS),
    "QLinearMatMul": lambda op, x: op(*_quantised(x, 5, 37), *_quantised(x, 37, 19), x.positive(), _bytes(x)),
    "QLinearConv": lambda op, x: op(
        *_quantised(x, *_IMAGES), *_quantised(x, 9, 4, 3, 2), x.positive(), _bytes(x), **_WINDOWS
    ),
    "Pack": lambda op, x: op(_bytes(x, 5, 8) // 16, bits=4),
    "Unpack": lambda op, x: op(_bytes(x, 5, 4), 8, bits=4),
}


def _spelled(lines: str, x: NDArray[Any], **constants: Any) -> Any:
    nodes = [onnx.parser.parse_node(line.strip()) for line in lines.split(";")]
    return _run(nodes, {"x": x}, {name: np.asarray(each, x.dtype) for name, each in constants.items()}, 13)


_PATTERNS: dict[str, Recipe] = {
    "layer_norm": lambda x: _spelled(
        """m = ReduceMean<axes=[-1]>(x); d = Sub(x, m); s = Pow(d, two); v = ReduceMean<axes=[-1]>(s);
        e = Add(v, eps); r = Sqrt(e); n = Div(d, r); p = Mul(n, weight); y = Add(p, bias)""",
        x(5, 37),
        two=2,
        eps=1e-5,
        weight=x(37),
        bias=x(37),
    ),
    "gelu": lambda x: _spelled(
        "d = Div(x, root); e = Erf(d); a = Add(e, one); m = Mul(x, a); y = Mul(m, half)",
        x(5, 37, high=2),
        root=1.4142135623730951,
        one=1,
        half=0.5,
    ),
    "silu": lambda x: _spelled("s = Sigmoid(x); y = Mul(x, s)", x(5, 37, high=2)),
    "attention": lambda x: _spelled(
        "p = MatMul(x, k); s = Div(p, root); m = Add(s, mask); w = Softmax(m); y = MatMul(w, v)",
        x(2, 3, 5, 8),
        k=x(2, 3, 8, 7),
        v=x(2, 3, 7, 9),
        mask=x(2, 1, 1, 7),
        root=2.8284271247461903,
    ),
}

CASES: list[Case] = [
    *(_case(op, recipe) for op, recipe in _OPS.items()),
    *(Case(f"onnx/pattern/{name}", FULL_FLOATS, recipe, _Arrays) for name, recipe in _PATTERNS.items()),
]
