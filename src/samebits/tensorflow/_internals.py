"""Every use of a private TensorFlow name."""

from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.autograph.core import ag_ctx, converter
from tensorflow.python.autograph.impl import api as autograph_api
from tensorflow.python.eager import context, execute, record
from tensorflow.python.framework import op_def_registry
from tensorflow.python.ops import resource_variable_ops
from tensorflow.python.saved_model import save_context

EagerTensor: Any = tf.__internal__.EagerTensor
CompositeTensor: Any = tf.__internal__.CompositeTensor
is_saving = save_context.in_save_context
is_recording = record.could_possibly_record


def called_graph(op: tf.Operation, name: str) -> Any:
    """The graph of the function `name`, which one of op's attributes refers to."""
    graph = op.graph
    while (function := graph._get_function(name)) is None and hasattr(graph, "outer_graph"):
        graph = graph.outer_graph
    return (function or context.context().get_function(name)).graph


def function_graph() -> tf.Graph:
    """The graph of the function being traced, from inside its loops and branches too."""
    graph = tf.compat.v1.get_default_graph()
    while getattr(graph, "is_control_flow_graph", False):
        graph = graph.outer_graph
    return graph


def is_stateful(op_type: str) -> bool:
    definition = op_def_registry.get(op_type)
    return definition is None or definition.is_stateful


def attribute_names(op_type: str) -> list[str]:
    return [attribute.name for attribute in op_def_registry.get(op_type).attr]


def run_op(op_type: str, outputs: int, inputs: Sequence[tf.Tensor], attributes: Sequence[Any]) -> list[Any]:
    """One stock op, on the CPU. `attributes` alternates names and values."""
    with context.eager_mode(), tf.device("/CPU:0"):
        return execute.execute(op_type.encode(), outputs, inputs, tuple(attributes), context.context()) or []


def borrow(tensor: tf.Tensor) -> Any:
    """The tensor's memory as an array, which must not be written to."""
    return tensor._numpy()


def call_traced(fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any], autograph: bool) -> Any:
    """Calls fn as `tf.function` does while it traces, with Python control flow turned into ops."""
    if not autograph:
        return fn(*args, **kwargs)
    options = converter.ConversionOptions(recursive=True, user_requested=True, optional_features=None)
    try:
        with ag_ctx.ControlStatusCtx(ag_ctx.Status.UNSPECIFIED):
            return autograph_api.converted_call(fn, args, kwargs, options=options)
    except Exception as error:
        if hasattr(error, "ag_error_metadata"):  # which maps generated code back to the user's lines
            raise error.ag_error_metadata.to_exception(error) from None
        raise


def call_flat(function: Any, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Calls a concrete function on its flattened arguments followed by its captures."""
    results = tf.nest.flatten(function._call_flat(list(inputs), []), expand_composites=True)
    return [result for result in results if result is not None]


def note_access(variables: Iterable[tf.Variable]) -> None:
    """Makes tapes watch the trainable ones, as reading them would."""
    for variable in variables:
        resource_variable_ops.variable_accessed(variable)


def keep_type_through_autograph(error: Exception) -> Exception:
    """AutoGraph would otherwise turn an error of a class that it does not know into its own StagingError."""
    error.ag_pass_through = True  # type: ignore[attr-defined]
    return error


def variable_dtype(handle: tf.Tensor) -> tf.DType:
    return tf.as_dtype(resource_variable_ops.get_eager_safe_handle_data(handle).shape_and_type[0].dtype)
