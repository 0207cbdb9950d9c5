"""Loops, branches, assertions and callbacks."""

from typing import Any

import numpy as np

from samebits._ops.table import Kind, Unsupported
from samebits.tensorflow._callback import BODIES, Recordable
from samebits.tensorflow._graph import Node
from samebits.tensorflow._table import Family, Kernel, OnHost

family = Family("control")

# These become part of the plan's structure.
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


@family.exact("EagerPyFunc")
def own_callback(node: Node) -> Kernel | OnHost:
    body = BODIES.get(node["token"].encode())
    if body is None:
        raise Unsupported(_PYTHON)
    if isinstance(body, Recordable):
        return lambda *inputs: [*body(*inputs), True]
    dtypes = [value.dtype.as_numpy_dtype for value in node.outputs]

    def run(*inputs: Any) -> Any:
        results = [*map(np.asarray, (*body(*map(np.asarray, inputs)), True), dtypes)]
        return results if len(results) > 1 else results[0]

    return OnHost(run)


# The gradient of a branch passes its intermediate values on as optionals.
family.plain(
    Kind.EXACT,
    OptionalFromValue=OnHost(lambda *values: values),
    OptionalNone=OnHost(lambda: ()),
    OptionalHasValue=OnHost(lambda values: np.bool_(len(values))),
    FakeParam=OnHost(lambda: None),
)


@family.exact("OptionalGetValue")
def optional_value(node: Node) -> OnHost:
    return OnHost(lambda values: values[0] if len(node.outputs) == 1 else values)
