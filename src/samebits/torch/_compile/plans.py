"""The forward and backward plans of a trace."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from samebits._ops import graph, primitives
from samebits._ops.arrays import DType
from samebits._ops.graph import Type, Value, containers
from samebits.torch._compile import exact, gradients
from samebits.torch._compile.lowering import Lowering
from samebits.torch._compile.outputs import Stored
from samebits.torch._compile.rewrites import rewritten
from samebits.torch._compile.steps import DTYPES, Node, Step, needed
from samebits.torch._compile.trace import Trace
from samebits.torch._state import OpenBlock

# A plan gives tensors, and runs on torch's threads, if it gets a tensor.
_ANY_TENSOR = torch.empty(0, device="cpu")


class Runnable:
    """A plan that takes the values of the trace's symbols, and then its inputs."""

    def __init__(
        self,
        trace: Trace,
        block: OpenBlock,
        body: Callable[..., Sequence[Any]],
        types: Sequence[Type],
        frozen: graph.Frozen | None = None,
    ) -> None:
        """`body` gets a lowering and a value for each type."""
        lowerings: list[Lowering] = []

        def record(sizes: Value, _: Value, *values: Value) -> Sequence[Any]:
            lowerings.append(Lowering(sizes, block))
            return body(lowerings[0], *values)

        kinds = [Type(DType.int64, (None,)), Type(), *types]
        self.plan = graph.record(record, kinds, frozen)
        self.host_ops = lowerings[0].host_ops
        self._sizes = trace.evaluator(lowerings[0].sizes.listed())

    def __call__(self, symbols: Sequence[int], inputs: Sequence[Any]) -> list[Any]:
        return self.plan(np.array(self._sizes(*symbols), np.int64), _ANY_TENSOR, *inputs)


def _type_of(node: Node) -> Type:
    return Type(DTYPES[node.dtype], (None,) * node.ndim)


def _repeated(trace: Trace) -> list[Step]:
    """The forward steps that a backward plan takes again, because that costs nothing and saves memory."""
    return [step for step in trace.steps if step.name in exact.VIEWS]


def _sources(steps: Sequence[Step], wanted: Sequence[Node]) -> list[Node]:
    """The nodes that these steps need and do not make, in the order of their first use."""
    made = {node for step in steps for node in step.results}
    read = [*(node for step in steps for node in step.inputs), *wanted]
    return [node for node in dict.fromkeys(read) if node not in made]


class Forward:
    """It gives the stored outputs, the new values of changed inputs, and a cell for each of `saved`."""

    def __init__(
        self, trace: Trace, block: OpenBlock, constants: Mapping[int, Tensor], frozen: graph.Frozen | None
    ) -> None:
        self.saved: dict[Node, Type] = {}
        self.read_later: list[int] = []  # the inputs that the backward pass reads
        later: list[Node] = []
        if trace.backward is not None:
            terms = [term.node for term in trace.backward.terms]
            later = _sources(needed([*_repeated(trace), *trace.backward.steps], terms)[0], terms)
            self.read_later = [i for i, node in trace.inputs.items() if node in later]
            others = {*trace.backward.seeds, *trace.inputs.values()}
            later = [node for node in later if node not in others]
        stored = [*trace.outputs.stored, *(Stored(write.node, None, None) for write in trace.writes)]
        wanted = [*(x.node for x in stored), *later]
        steps = rewritten(trace.steps, wanted)
        self.live = [i for i in trace.inputs if i not in constants]
        nodes = [*(trace.inputs[i] for i in self.live), *(draw.mask for draw in trace.draws)]

        def body(lowering: Lowering, *values: Value) -> list[Any]:
            for node, value in zip(nodes, values, strict=True):
                lowering.bind(node, value)
            for position, weight in constants.items():
                lowering.bind(trace.inputs[position], graph.recorded(exact.as_array(weight)))
            lowering.run(steps)
            results = [x.recorded(lowering.checked(x.node)) for x in stored]
            borrowed = {value.memory for value in values[: len(self.live)]}
            for node in later:
                value = lowering.values[node]
                self.saved[node] = Type(value.dtype, (None,) * value.ndim)
                # Where the graph copied an input, the caller may change that input before the backward pass.
                results.append(
                    containers.new_cell(primitives.copy(value) if value.memory in borrowed else value)
                )
            return results

        self.run = Runnable(trace, block, body, [*map(_type_of, nodes)], frozen)


class BackwardKey(NamedTuple):
    given: tuple[bool, ...]  # for each output, whether its gradient came
    keeps_saved: bool


class Backward:
    """It takes the gradients that came, the inputs that are read later, and the cells."""

    def __init__(self, trace: Trace, block: OpenBlock, forward: Forward, key: BackwardKey) -> None:
        assert trace.backward is not None
        pairs = [(seed, came) for seed, came in zip(trace.backward.seeds, key.given, strict=True) if seed]
        steps, missing = gradients.without(trace.backward, {seed for seed, came in pairs if not came})
        self.terms = [None if term.node in missing else Stored.of(term.node) for term in trace.backward.terms]
        stored = [term for term in self.terms if term is not None]
        steps = rewritten([*_repeated(trace), *steps], [x.node for x in stored])
        nodes = [*(seed for seed, came in pairs if came), *(trace.inputs[i] for i in forward.read_later)]

        def body(lowering: Lowering, *values: Value) -> list[Any]:
            for node, value in zip(nodes, values, strict=False):
                lowering.bind(node, value)
            for (node, kind), cell in zip(forward.saved.items(), values[len(nodes) :], strict=True):
                lowering.bind(node, containers.read(cell).assuming(kind))
                if not key.keeps_saved:  # so that each is freed after its last use
                    containers.write(cell, None)
            lowering.run(steps)
            return [x.recorded(lowering.checked(x.node)) for x in stored]

        self.run = Runnable(trace, block, body, [*map(_type_of, nodes), *[Type()] * len(forward.saved)])
