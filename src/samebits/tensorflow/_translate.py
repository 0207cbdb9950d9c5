"""Records a traced graph as a plan, node by node."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

import samebits.tensorflow._ops  # noqa: F401  (fills the table)
from samebits._ops import graph as plans
from samebits._ops.graph import NotRecordable, Plan, Type, containers
from samebits._ops.runtime import FloatEnvironment
from samebits._ops.table import Unsupported
from samebits._support.errors import UnsupportedError
from samebits.tensorflow import _dilation, _internals
from samebits.tensorflow._graph import Graph, Node, Value
from samebits.tensorflow._recurrence import find_recurrence
from samebits.tensorflow._table import STOCK, Kernel, OnHost, kernel_for
from samebits.tensorflow._tensors import DTYPES

# Sees each op after it ran, with its inputs and outputs. It must not write to them.
Observer: TypeAlias = Callable[[Node, Sequence[Any], Sequence[Any]], None]

_WAY_OUT = "Move it out of the function."
_BAD_ARGUMENTS = (ValueError, IndexError, OverflowError)


def plan_for(
    graph: Graph, variables: Collection[int], assigned: Sequence[int], observer: Observer | None = None
) -> Plan:
    """The inputs at `variables` go in as values. Those at `assigned` come out again, after the results.

    An observer holds on to every value, so for it, no op is fused.
    """

    def run(*values: Any) -> list[Any]:
        inputs = [containers.new_cell(x) if i in variables else x for i, x in enumerate(values)]
        return [*_translate(graph, inputs, observer), *(containers.read(inputs[i]) for i in assigned)]

    with FloatEnvironment(), np.errstate(all="ignore"):  # for the ops on constants, which run now
        return plans.record(run, [value.type for value in graph.inputs])


def execute(plan: Plan, *inputs: Any) -> list[Any]:
    """Bad arguments raise TensorFlow's own error, with the op that met them."""
    try:
        return plan(*inputs)
    except _BAD_ARGUMENTS as error:
        raise tf.errors.InvalidArgumentError(None, None, str(error)) from error


def _translate(graph: Graph, inputs: Sequence[Any], observer: Observer | None) -> list[Any]:
    kernels = {node: _kernel(node) for node in graph.nodes if not node.graphs}
    if observer is None:
        graph = _dilation.with_dilated_convolutions(graph)
    known = dict(zip(graph.inputs, map(_assuming, inputs, graph.inputs), strict=True))
    for node in graph.nodes:
        arguments = [known.get(value, value.constant) for value in node.inputs]
        with plans.labelled(node):
            if observer is None and (layer := find_recurrence(node, graph)):
                x = known.get(layer.sequence, layer.sequence.constant)
                weights = _translate(layer.weights, arguments, None)
                results = layer.record(x, arguments, weights, partial(_loop, node, arguments, None))
            elif node.graphs:
                results = (_loop if node.type == "While" else _branch)(node, arguments, observer)
            else:
                results = _apply(node, kernels.get(node) or _dilation.dilated(node), arguments)
                if observer:
                    plans.on_host(partial(_observe, observer, node), [*arguments, *results], ())
        known.update(zip(node.outputs, map(_assuming, results, node.outputs), strict=True))
    return [known.get(value, value.constant) for value in graph.outputs]


def _kernel(node: Node) -> Kernel | OnHost:
    try:
        return kernel_for(node)
    except Unsupported as problem:
        what, _, way_out = str(problem).partition(". ")
        error = UnsupportedError(f"{node.op.type} {what}{node.place}. {way_out or _WAY_OUT}")
        raise _internals.keep_type_through_autograph(error) from None


def _assuming(x: Any, value: Value) -> Any:
    return x.assuming(value.type) if isinstance(x, plans.Value) else x


def _apply(node: Node, kernel: Kernel | OnHost, arguments: Sequence[Any]) -> list[Any]:
    """Records the kernel, or runs it now if it has only constants. Failing that, the plan calls it back."""
    function = node.run_stock if kernel is STOCK else kernel.kernel if isinstance(kernel, OnHost) else kernel
    is_constant = not node.has_effect and not any(isinstance(x, plans.Value) for x in arguments)
    if not isinstance(kernel, OnHost) or (is_constant and kernel is not STOCK):
        try:
            return _results(node, function(*arguments))
        except (NotRecordable, MemoryError, *_BAD_ARGUMENTS):
            pass  # an error waits until the op runs, as it may never do

    def on_arrays(*arrays: Any) -> Sequence[Any]:
        with np.errstate(all="ignore"):
            return _results(node, function(*arrays))

    return plans.on_host(on_arrays, arguments, [value.type for value in node.outputs])


def _results(node: Node, result: Any) -> list[Any]:
    results = [result] if len(node.outputs) == 1 else result or []
    return [
        x
        if x is None or isinstance(x, plans.Value) or value.dtype not in DTYPES
        else np.asarray(x, value.dtype.as_numpy_dtype)
        for x, value in zip(results, node.outputs, strict=True)
    ]


def _observe(observer: Observer, node: Node, *values: Any) -> Sequence[Any]:
    observer(node, values[: len(node.inputs)], values[len(node.inputs) :])
    return ()


def _loop(node: Node, inputs: Sequence[Any], observer: Observer | None) -> list[Any]:
    """Only what the body changes is the loop's state. The rest is read from outside."""
    condition, body = node.graphs
    changing = [i for i, value in enumerate(body.inputs) if body.outputs[i] is not value]

    def with_state(state: Sequence[Any]) -> list[Any]:
        changed = dict(zip(changing, state, strict=True))
        return [changed.get(i, x) for i, x in enumerate(inputs)]

    def step(*state: Any) -> list[Any]:
        results = _translate(body, with_state(state), observer)
        return [results[i] for i in changing]

    def test(*state: Any) -> Any:
        return _truth(_translate(condition, with_state(state), observer)[0], condition.outputs[0])

    types = [body.inputs[i].type for i in changing]
    return with_state(plans.loop(test, step, [inputs[i] for i in changing], types))


def _branch(node: Node, inputs: Sequence[Any], observer: Observer | None) -> list[Any]:
    choice, *arguments = inputs
    branches = [partial(_translate, graph, arguments, observer) for graph in node.graphs]
    if node.type == "If":
        return plans.branch(_truth(choice, node.inputs[0]), branches[::-1])
    return plans.branch(choice, branches)


def _truth(x: Any, value: Value) -> Any:
    """TensorFlow takes a scalar for true unless it is zero or "", and any other tensor unless it is empty."""
    if value.dtype == tf.bool and value.shape.rank == 0:
        return x
    return plans.on_host(lambda x: [np.bool_(x.size if x.ndim else bool(x))], [x], [Type()])[0]
