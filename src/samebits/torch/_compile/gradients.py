"""The backward pass of a traced graph, by torch's own autograd, so that its sums keep their order."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits.torch._compile.steps import Node, NotCapturable, Step, mapped
from samebits.torch._compile.tracing import Tracer

aten = torch.ops.aten

_JOINS = frozenset({"add", "cat", "stack"})


class Term(NamedTuple):
    """What one use of an input adds to its gradient.

    Autograd gets each by itself, since the input may have uses outside the graph, whose terms come first.
    """

    position: int  # of the input
    node: Node


class Backward(NamedTuple):
    steps: list[Step]
    seeds: list[Node | None]  # the gradient of each output that has one
    terms: list[Term]  # in the order of their sums


def trace_backward(tracer: Tracer, inputs: Sequence[Any], outputs: Sequence[Any]) -> Backward:
    wanted = {id(x): i for i, x in enumerate(inputs) if isinstance(x, Tensor) and x.requires_grad}
    roots = {i: y for i, y in enumerate(outputs) if isinstance(y, Tensor) and y.requires_grad}
    terms: list[Term] = []

    def note(positions: Sequence[int | None], gradients: Sequence[Tensor | None], _: Any) -> None:
        for position, gradient in zip(positions, gradients, strict=True):
            if position is not None and gradient is not None:
                terms.append(Term(position, tracer.read(gradient)))

    with tracer.watching():  # after a write, a view makes its node anew when it is asked for it
        pending = [y.grad_fn for y in roots.values()]
    seen = set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            earlier = [function for function, _ in node.next_functions]
            positions = [wanted.get(id(getattr(function, "variable", None))) for function in earlier]
            if any(position is not None for position in positions):
                node.register_hook(partial(note, positions))
            pending += earlier
    if any(y.grad_fn is None for y in roots.values()):
        raise NotCapturable("makes a tensor that requires gradients")

    gradients = {i: y.new_empty(y.shape, requires_grad=False) for i, y in roots.items()}
    seeds = [tracer.add_input(gradients[i]) if i in gradients else None for i in range(len(outputs))]
    first, draws = len(tracer.steps), len(tracer.draws)
    leaves = [inputs[position] for position in wanted.values()]
    with tracer.watching(), torch.autograd.set_multithreading_enabled(False):
        torch.autograd.grad(list(roots.values()), leaves, list(gradients.values()), allow_unused=True)
    if len(tracer.draws) != draws:
        raise NotCapturable("draws noise in its backward pass")
    backward = Backward(tracer.steps[first:], seeds, terms)
    _check_joins(backward)
    return backward


def _check_joins(backward: Backward) -> None:
    """`without` has to know what a step does when only some of its gradients come."""
    sources = {seed: frozenset({seed}) for seed in backward.seeds if seed is not None}
    for step in backward.steps:
        found = {sources[node] for node in step.inputs if node in sources}
        if len(found) > 1 and (step.name not in _JOINS or step.kwargs):
            raise NotCapturable(f"joins the gradients of several outputs in {step.name}")
        if found:
            sources.update({node: frozenset().union(*found) for node in step.results if node is not None})
    sums = [step.inputs for step in backward.steps if step.name == "add" and step.results[0] in sources]
    parts = [*(node for inputs in sums for node in inputs), *(term.node for term in backward.terms)]
    if sum(seed is not None for seed in backward.seeds) > 1 and not all(node in sources for node in parts):
        raise NotCapturable("has a gradient of zeros, which cannot be traced to one of its outputs")


def without(backward: Backward, missing: set[Node]) -> tuple[list[Step], set[Node]]:
    """The steps that autograd takes if these seeds do not come, and the nodes that then do not exist.

    Zeros would not do for a missing gradient: they keep a NaN, lose a -0, and make an optimiser take a step.
    """
    missing, kept = set(missing), []
    from_seeds = {seed for seed in backward.seeds if seed is not None}
    for step in backward.steps:
        results = [node for node in step.results if node is not None]
        gradients = [node for node in step.inputs if node in from_seeds]
        present = [node for node in gradients if node not in missing]
        if gradients:
            from_seeds.update(results)
        if len(present) == len(gradients):
            kept.append(step)
        elif not present:
            missing.update(results)
        elif step.name == "add":
            kept.append(Step(aten.expand.default, (present[0], list(results[0].shape)), results))
        else:
            zeros = {
                node: Node(node.dtype, node.shape, node.strides) for node in gradients if node in missing
            }
            kept += [Step(aten.zeros.default, (list(node.shape),), [node]) for node in zeros.values()]
            args = mapped(lambda x, zeros=zeros: zeros.get(x, x) if isinstance(x, Node) else x, step.args)  # type: ignore[misc]
            kept.append(Step(step.op, args, step.results))
    return kept, missing
