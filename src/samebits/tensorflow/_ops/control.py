"""Loops, branches, assertions and callbacks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samebits._ops.arrays import Array
from samebits.tensorflow._callback import BODIES
from samebits.tensorflow._graph import Node
from samebits.tensorflow._table import Family, Kernel, Kind, Unsupported

family = Family("control")

# These become part of the program's structure.
family.stock(
    """Const Identity IdentityN StopGradient PreventGradient Snapshot DeepCopy NoOp PartitionedCall
    StatefulPartitionedCall While StatelessWhile If StatelessIf Case StatelessCase"""
)
family.stock("Assert PrintV2 StringFormat CheckNumerics CheckNumericsV2")
family.stock("LookupTableFindV2 LookupTableSizeV2")

_PYTHON = "runs Python code, which samebits cannot see into"
family.refuse("PyFunc PyFuncStateless", _PYTHON)
family.refuse(
    """RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal RandomShuffle Multinomial
    RandomGamma RandomPoissonV2 StatelessRandomUniform StatelessRandomUniformV2 StatelessRandomUniformIntV2
    StatelessRandomUniformFullIntV2 StatelessRandomNormal StatelessRandomNormalV2 StatelessTruncatedNormalV2
    StatelessMultinomial StatelessShuffle StatelessRandomGetKeyCounter RngReadAndSkip""",
    "draws values that depend on the batch. Call the model with training=False, or draw from "
    "samebits.tensorflow.random.",
)


def _loop(graphs: Sequence[Kernel]) -> Kernel:
    condition, body = graphs

    def run(*state: Any) -> Sequence[Any]:
        while condition(*state)[0]:
            state = body(*state)
        return state

    return run


def _branch(graphs: Sequence[Kernel]) -> Kernel:
    def run(test: Array, *inputs: Any) -> Sequence[Any]:
        return graphs[0 if (test if test.ndim == 0 else test.size) else 1](*inputs)

    return run


def _case(graphs: Sequence[Kernel]) -> Kernel:
    return lambda index, *inputs: graphs[index if 0 <= index < len(graphs) else -1](*inputs)


# Each takes a node's compiled graphs.
FLOW: dict[str, Callable[[Sequence[Kernel]], Kernel]] = {"While": _loop, "If": _branch, "Case": _case}


@family.exact("EagerPyFunc")
def own_callback(node: Node) -> Kernel:
    body = BODIES.get(node["token"].encode())
    if body is None:
        raise Unsupported(_PYTHON)
    dtypes = [value.dtype.as_numpy_dtype for value in node.outputs]

    def run(*inputs: Array) -> Any:
        results = [*map(np.asarray, (*body(*map(np.asarray, inputs)), True), dtypes)]
        return results if len(results) > 1 else results[0]

    return run


# The gradient of a branch passes its intermediate values on as optionals.
family.plain(
    Kind.EXACT,
    OptionalFromValue=lambda *values: values,
    OptionalNone=lambda: (),
    OptionalHasValue=lambda values: np.bool_(len(values)),
    FakeParam=lambda: None,
)


@family.exact("OptionalGetValue")
def optional_value(node: Node) -> Kernel:
    return (lambda values: values[0]) if len(node.outputs) == 1 else (lambda values: values)
