"""All that plans are recorded from. It holds no tensor."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import SymInt, Tensor

from samebits.torch import _internals
from samebits.torch._compile import dynamo, symbolic
from samebits.torch._compile.gradients import Backward, trace_backward
from samebits.torch._compile.outputs import Outputs
from samebits.torch._compile.steps import Node, NotCapturable, leaves
from samebits.torch._compile.tracing import Tracer


class Write(NamedTuple):
    """An input that the graph changes."""

    position: int
    node: Node
    is_counted: bool  # torch does not count batch norm's


class Trace:
    def __init__(self, capture: dynamo.Capture, may_fix_image: Callable[[tuple[int, ...]], bool]) -> None:
        tracer = Tracer(may_fix_image)
        self.backward: Backward | None = None
        with capture.faking(), symbolic.in_op(""):
            inputs = [*map(_fresh, capture.fakes, capture.examples)]
            tensors = {i: x for i, x in enumerate(inputs) if isinstance(x, Tensor)}
            self.inputs = {i: tracer.add_input(x) for i, x in tensors.items()}
            aliases = {tracer.alias_of(x): i for i, x in tensors.items()}
            given = tracer.run(capture.graph, inputs)
            # An output may be an input, or come twice. Each is named by its place in (*inputs, *own).
            places = {id(x): i for i, x in tensors.items()}
            own = list({id(y): y for y in given if id(y) not in places}.values())
            places |= {id(y): len(inputs) + i for i, y in enumerate(own)}
            self.places = None if len(own) == len(given) else [places[id(y)] for y in given]
            self.outputs = Outputs(tracer, own, aliases)
            self.writes = [
                Write(i, alias.node, _internals.times_written(alias.tensor) > 0)
                for alias, i in aliases.items()
                if alias.writes
            ]
            if any(tensors[write.position].grad_fn is not None for write in self.writes):
                raise NotCapturable("makes an input depend on gradients")
            self.steps, self.draws = list(tracer.steps), list(tracer.draws)
            if any(isinstance(y, Tensor) and y.requires_grad for y in own):
                self.backward = trace_backward(tracer, inputs, own)
        self.symbols = _symbols(inputs)
        self._check_sizes(tracer)

    def evaluator(self, sizes: Sequence[Any]) -> Callable[..., tuple[int, ...]]:
        return symbolic.evaluator(list(self.symbols), sizes)

    def _check_sizes(self, tracer: Tracer) -> None:
        nodes = [node for step in tracer.steps for node in step.results if node is not None]
        numbers = [[step.args for step in tracer.steps], [node.shape for node in nodes], self.outputs.numbers]
        for size in leaves(numbers):
            if isinstance(size, SymInt) and not symbolic.symbols_in(size) <= self.symbols.keys():
                raise NotCapturable("has a size that no input shows")


def _fresh(fake: Any, example: Any) -> Any:
    """Dynamo's own fake tensors have been through the graph once."""
    if isinstance(fake, SymInt):
        return symbolic.settled(fake)
    if not isinstance(fake, Tensor) or not _internals.are_plain([example]):
        raise NotCapturable(f"takes a {type(example).__name__} that a plan cannot read")
    if [*map(symbolic.example_of, (*fake.shape, *fake.stride()))] != [*example.shape, *example.stride()]:
        raise NotCapturable("changes the shape of an input")
    shape, strides = ([*map(symbolic.settled, part)] for part in (fake.shape, fake.stride()))
    return torch.empty_strided(
        shape, strides, dtype=fake.dtype, device=fake.device, requires_grad=example.requires_grad
    )


def _symbols(inputs: Sequence[Any]) -> dict[str, tuple[int, int | None]]:
    """Where each is found: in which input, and along which axis unless that input is a number."""
    found: dict[str, tuple[int, int | None]] = {}
    for position, x in sorted(enumerate(inputs), key=lambda pair: isinstance(pair[1], Tensor)):
        for axis, size in enumerate(x.shape) if isinstance(x, Tensor) else [(None, x)]:
            if (symbol := symbolic.symbol_of(size)) and not isinstance(symbolic.expression_of(size), int):
                found.setdefault(symbol, (position, axis))
    return found
