"""`locate`: shows TensorFlow's ops to the search that finds the first one at fault.

Stock code runs eagerly, with TensorFlow's op callbacks. A `function` of ours shows its own nodes.
"""

import functools
import inspect
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from samebits._audit.experiments.bits import Array, as_array, epsilon
from samebits._audit.experiments.locating import Listener, locate_with
from samebits._audit.experiments.precision import PrecisionWatch
from samebits._audit.experiments.trace import Event, Operand, Site, see, signature
from samebits.reports import Report
from samebits.tensorflow import _internals
from samebits.tensorflow._graph import SHAPE_OPS, Node, user_line
from samebits.tensorflow._trace import observing
from samebits.tensorflow._translate import Observer

_MOVES = frozenset(
    """BroadcastTo ConcatV2 ExpandDims Fill GatherNd GatherV2 Identity OnesLike Pack Pad PadV2
    ReadVariableOp Reshape ResourceGather ReverseV2 Roll Select SelectV2 Slice Split SplitV Squeeze
    StopGradient StridedSlice TensorListGetItem TensorListStack Tile Transpose Unpack ZerosLike
    _EagerConst""".split()  # noqa: SIM905
)


def locate(model: Callable[..., Any], x: Any, *, axis: int = 0) -> Report:
    """Names the first op whose inputs agree for a row and whose output does not, with its layer and line.

    `model` is a Keras model or any function of tensors, and `x` a batch as `samebits.check` takes it. Float32
    ops that behave like TF32 or bfloat16 are reported too, as `precision`. Padding is varied if `x` holds a
    mask, or the model masks by value.
    """
    return locate_with(_Tracer(), model, x, axis)


@contextmanager
def hearing(hear_op: Callable[[str, Any, Any, Any], None], hear_node: Observer) -> Iterator[None]:
    """The first hears of stock's ops, and the second of the nodes of our functions."""
    was_eager = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        with _internals.hearing_ops(hear_op), observing(hear_node):
            yield
    finally:
        tf.config.run_functions_eagerly(was_eager)


def current_site(op: str) -> Site:
    frames = list(traceback.walk_stack(inspect.currentframe()))
    owners = (frame.f_locals.get("self") for frame, _ in frames if frame.f_code.co_varnames[:1] == ("self",))
    layers = {id(owner): owner for owner in owners if isinstance(owner, keras.layers.Layer)}
    hidden = {id(_internals.hidden_model(layer)) for layer in layers.values()}
    names = [layer.name for key, layer in reversed(layers.items()) if key not in hidden]
    line = user_line((frame.f_code.co_filename, number) for frame, number in frames)
    return Site(op, "/".join(names) or None, line or None)


def _is_readable(value: Any) -> bool:
    if isinstance(value, tf.Tensor):
        return value.dtype.is_floating or value.dtype.is_integer or value.dtype.is_bool
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OSU"


def _arrays(values: Sequence[Any]) -> list[Array]:
    flat = (item for value in values for item in (value if isinstance(value, list | tuple) else [value]))
    return [as_array(value) for value in flat if _is_readable(value)]


def _again(op: str, inputs: Sequence[Any], attributes: Sequence[Any], count: int, change: Any) -> list[Array]:
    single = tf.float32.as_datatype_enum
    tensors = [
        tf.convert_to_tensor(x, dtype_hint=None if hasattr(x, "dtype") else tf.float32) for x in inputs
    ]
    tensors = [tf.constant(change(x.numpy())) if x.dtype == tf.float32 else x for x in tensors]
    if any(x.dtype == tf.float64 for x in tensors):
        pairs = zip(attributes[::2], attributes[1::2], strict=True)
        wide = tf.float64.as_datatype_enum
        attributes = [
            x for name, old in pairs for x in (name, wide if name[0] in "TU" and old == single else old)
        ]
    return _arrays(_internals.run_op(op, count, tensors, list(attributes)))


class _Tracer:
    def __init__(self) -> None:
        self._listener: Listener | None = None

    def operand(self, value: Any) -> Operand | None:
        """Tensors never change, so their values identify them, through NumPy and tensor lists too."""
        return Operand(values := as_array(value), signature(values)) if _is_readable(value) else None

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        self._listener = listener
        try:
            with hearing(self._hear_op, self._hear_node):
                yield
        finally:
            self._listener = None

    def _hear_op(self, op: str, inputs: Any, attributes: Any, outputs: Any) -> None:
        if self._listener is not None:
            can_repeat = not (op in (*_MOVES, "Cast", "Bitcast") or _internals.is_stateful(op))
            again = functools.partial(_again, op, inputs, attributes, len(outputs))
            self._hear(current_site(op), inputs, outputs, again if can_repeat else None)

    def _hear_node(self, node: Node, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self._hear(Site(node.type, node.layer or None, node.source or None), inputs, outputs, None)

    def _hear(self, site: Site, inputs: Sequence[Any], outputs: Sequence[Any], again: Any) -> None:
        listener, self._listener = self._listener, None  # deaf to the ops that it runs itself
        try:
            before, after = [] if site.op in SHAPE_OPS else _arrays(inputs), _arrays(outputs)
            if isinstance(listener, PrecisionWatch):
                is_half = any(x.dtype.kind == "f" and epsilon(x) > 1e-6 for x in after)
                listener.has_half_weights |= is_half and site.op == "ReadVariableOp"
                listener.observe(site, before, after)
                if again and any(x.dtype == np.float32 for x in before):
                    listener.recompute(site, after, again)
            elif listener is not None:
                seen = [see(Operand(x, signature(x))) for x in before]
                numbers = tuple(x for x in inputs if type(x) in (int, float))
                listener(
                    Event(site, seen, [Operand(x, signature(x)) for x in after], site.op in _MOVES, numbers)
                )
        finally:
            self._listener = listener
