"""Stands in for one of Dynamo's graphs: runs its plans, and joins them to autograd."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits._support.errors import UnsupportedError
from samebits.torch import _internals
from samebits.torch._bridge import CPU
from samebits.torch._compile import dynamo
from samebits.torch._compile.frozen import FrozenWeights, marks_of
from samebits.torch._compile.plans import Backward, BackwardKey, Forward
from samebits.torch._compile.trace import Trace
from samebits.torch._modes import DispatchMode
from samebits.torch._ops.random import bernoulli_
from samebits.torch._state import OpenBlock, state


class Declined(Exception):
    """The call has changed nothing so far, and is left to the eager mode."""


class _Recorded(NamedTuple):
    forward: Forward
    marks: object  # of the frozen weights


class Program:
    def __init__(
        self,
        trace: Trace,
        block: OpenBlock,
        examples: Sequence[Any],
        frozen: FrozenWeights | None,
        weights: Sequence[int],
    ) -> None:
        """`weights` are the positions of the inputs that may be frozen."""
        self._trace, self._block, self._frozen = trace, block, frozen
        changed = {write.position for write in trace.writes}
        self._weights = [i for i in weights if i not in changed and trace.backward is None]
        self._symbols = list(trace.symbols.values())
        self._numbers = trace.evaluator(trace.outputs.numbers)
        self._mask_shapes = [trace.evaluator(draw.mask.shape) for draw in trace.draws]
        self._is_bare = trace.outputs.are_the_results and not trace.writes and trace.backward is None
        self._backward: dict[BackwardKey, Backward] = {}
        self._recorded: _Recorded | None = None
        first = self._record([examples[i] for i in self._weights]).forward
        self.host_ops = Counter(first.run.host_ops)
        if trace.backward is not None:  # now, since a backward pass cannot be left to the eager mode
            key = BackwardKey(tuple(seed is not None for seed in trace.backward.seeds), False)
            self.host_ops.update(self._backward_for(first, key).run.host_ops)

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        trace = self._trace
        if trace.backward is None:
            outputs = self.run_forward(inputs)[0]
            if _internals.in_custom_function():  # as in a checkpoint, whose result gets a node later
                _cover_backward(outputs)
        else:
            outputs = _WithGradients.apply(
                self, inputs, *[inputs[term.position] for term in trace.backward.terms]
            )
            _cover_backward(outputs)
        if trace.places is None:
            return outputs
        everything = (*inputs, *outputs)
        return [everything[place] for place in trace.places]

    def drop_plan(self) -> None:
        self._recorded = None

    def _record(self, weights: Sequence[Tensor]) -> _Recorded:
        with dynamo.lock:
            packed = None
            if weights and self._frozen is not None:
                if self._recorded is not None and self._recorded.marks != marks_of(weights):
                    self._frozen.thaw()
                packed = self._frozen.take(self, weights)
            marks = marks_of(weights)
            constants = dict(zip(self._weights, weights, strict=True))
            self._recorded = recorded = _Recorded(Forward(self._trace, self._block, constants, packed), marks)
        return recorded

    def run_forward(self, inputs: Sequence[Any]) -> tuple[list[Any], "_Context | None"]:
        trace, recorded = self._trace, self._recorded
        generator = torch.get_rng_state() if trace.draws else None
        try:
            weights = [inputs[i] for i in self._weights]
            if recorded is None or (weights and marks_of(weights) != recorded.marks):
                recorded = self._record(weights)
            forward = recorded.forward
            symbols = [inputs[i] if axis is None else inputs[i].shape[axis] for i, axis in self._symbols]
            values = [inputs[i] for i in forward.live]
            if trace.writes:
                self._check_apart(inputs)
            for draw, shape in zip(trace.draws, self._mask_shapes, strict=True):
                mask = torch.empty(shape(*symbols), dtype=torch.bool, device=CPU)
                values.append(bernoulli_(mask, draw.probability))
            torch.get_num_threads()  # as on opening a block
            results = forward.run(symbols, values)
        except Exception as error:  # the eager mode will say it in torch's own terms
            if generator is not None:
                torch.set_rng_state(generator)
            raise Declined(error) from None
        if self._is_bare:
            return results, None
        count = len(trace.outputs.stored)
        for write, new in zip(trace.writes, results[count:], strict=False):
            target = inputs[write.position]
            (target.detach() if write.is_counted else target.data).copy_(new)
        outputs = trace.outputs.built(inputs, results, self._numbers(*symbols))
        return outputs, _Context(forward, symbols, results[count + len(trace.writes) :])

    def _check_apart(self, inputs: Sequence[Any]) -> None:
        """The graph takes it for granted that a write to one input changes no other."""
        targets = [inputs[write.position] for write in self._trace.writes]
        if any(x.is_inference() for x in targets) and not torch.is_inference_mode_enabled():
            raise ValueError("an inference tensor is changed")
        if any(map(_internals.shares_memory, targets)):
            users = Counter(inputs[i].untyped_storage().data_ptr() for i in self._trace.inputs)
            if any(users[x.untyped_storage().data_ptr()] > 1 or 0 in x.stride() for x in targets):
                raise ValueError("an input that is changed shares its memory")

    def _backward_for(self, forward: Forward, key: BackwardKey) -> Backward:
        if key not in self._backward:
            with dynamo.lock:
                self._backward[key] = Backward(self._trace, self._block, forward, key)
        return self._backward[key]

    def is_differentiable(self) -> list[bool]:
        assert self._trace.backward is not None
        return [seed is not None for seed in self._trace.backward.seeds]

    def run_backward(
        self, context: "_Context", inputs: Sequence[Tensor], gradients: Sequence[Any]
    ) -> list[Any]:
        if torch.is_grad_enabled():
            raise UnsupportedError(
                "a compiled model has no second derivative, which create_graph=True asks for.\n"
                "Use wrap in place of compile; it has the same bits."
            )
        if not _internals.are_plain([*gradients]):
            raise UnsupportedError(
                "a compiled model's backward pass takes plain, dense gradients, outside autocast and vmap.\n"
                "Use wrap in place of compile; it has the same bits."
            )
        key = BackwardKey(tuple(gradient is not None for gradient in gradients), dynamo.keeps_graph())
        backward = self._backward_for(context.forward, key)
        given = [gradient for gradient in gradients if gradient is not None]
        torch.get_num_threads()
        results = iter(backward.run(context.symbols, [*given, *inputs, *context.cells]))
        return [None if term is None else term.restored(next(results)) for term in backward.terms]


class _Context(NamedTuple):
    """What a forward pass leaves for its backward pass."""

    forward: Forward
    symbols: Sequence[int]
    cells: Sequence[Any]


class _WithGradients(torch.autograd.Function):
    """It takes an input once for each term of that input's gradient."""

    @staticmethod
    def forward(ctx: Any, program: Program, inputs: Sequence[Any], *_: Tensor) -> tuple[Any, ...]:
        outputs, context = program.run_forward(inputs)
        assert context is not None
        ctx.program, ctx.context = program, context
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*[inputs[i] for i in context.forward.read_later])
        pairs = zip(outputs, program.is_differentiable(), strict=True)
        ctx.mark_non_differentiable(*[y for y, wanted in pairs if not wanted and isinstance(y, Tensor)])
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        run = ctx.program.run_backward
        return None, None, *_internals.without_modes(run, ctx.context, ctx.saved_tensors, gradients)


def _cover_backward(outputs: Sequence[Any]) -> None:
    """They may be the only way into what the open block has built, and no mode has seen them."""
    for block in state.blocks:
        for mode in block.modes:
            if isinstance(mode, DispatchMode) and mode.watch is not None:
                mode.watch.note(outputs)
