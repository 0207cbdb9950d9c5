"""Records a graph as a plan, node by node. Outside a recording, the same code runs a node at once."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import onnx

from samebits._ops import graph as plans
from samebits._ops.arrays import DType
from samebits._ops.graph import NotRecordable, Plan, Type, Value
from samebits._ops.runtime import FloatEnvironment
from samebits._ops.table import Unsupported
from samebits._support.errors import UnsupportedError
from samebits.onnx._float16 import Unrounded
from samebits.onnx._graph import standard_body
from samebits.onnx._node import Graph, Node
from samebits.onnx._patterns import Patterns
from samebits.onnx._table import ENTRIES
from samebits.onnx._types import NAMES, Declared, type_proto
from samebits.onnx._values import Subgraph, is_recorded, is_recording, lasting_type, packed, type_of

# Sees each node after it ran, with those of its inputs and outputs that depend on the feed, and then
# its other inputs.
Observer: TypeAlias = Callable[[Node, Sequence[Any], Sequence[Any], Sequence[Any]], None]

_BAD_ARGUMENTS = (ValueError, IndexError, TypeError, OverflowError, ZeroDivisionError)


def plan_for(graph: Graph, observer: Observer | None = None) -> Plan:
    """It takes the graph's constants away, so that each weight is freed as soon as it is packed.

    An observer holds on to every value, so for it, nothing is fused or packed.
    """

    def run(*inputs: Value) -> list[Any]:
        results = _Translator(observer).graph(graph, {}, inputs)
        graph.constants.clear()
        for declared, result in zip(graph.outputs, results, strict=True):
            found = type_of(result).dtype
            if found and declared.dtype and found is not declared.dtype:
                raise ValueError(f"the output {declared.name!r} is {NAMES[found]}, not {declared.type_name}")
        return [*map(packed, results)]

    with FloatEnvironment(), np.errstate(all="ignore"):  # for the ops on constants, which run now
        frozen = None if observer else plans.Frozen(is_shared=False)
        return plans.record(run, [declared.type for declared in graph.inputs], frozen)


@dataclass(frozen=True)
class _Translator:
    observer: Observer | None = None
    may_not_run: bool = False  # in a branch or a loop, an error waits until its node runs
    is_standard: bool = False  # in the standard's own function body, for which the calling node answers

    def graph(self, graph: Graph, outer: Mapping[str, Any], inputs: Sequence[Any]) -> list[Any]:
        known: dict[str, Any] = {**outer, **graph.constants}
        known.update((declared.name, None) for declared in graph.inputs)
        known.update((declared.name, x) for declared, x in zip(graph.inputs, inputs, strict=False))
        unrounded, patterns = Unrounded(), Patterns(graph, known)
        for node in graph.nodes:
            arguments = [known[name] if name else None for name in node.inputs]
            with nullcontext() if self.is_standard else _blaming(node):
                if node.body:
                    results = self.graph(node.body, {}, arguments)
                elif node.graphs:
                    results = self._control(node, arguments, known)
                    self._show(node, [known[name] for name in sorted(node.reads())], results)
                elif not self.is_standard and (match := patterns.ending_in(node)):
                    results = [match.result]
                    self._show(node, match.inputs, results)
                else:
                    if not self.is_standard:
                        _check_dtypes(node, arguments)
                    results = unrounded.run(node, arguments, functools.partial(self._record, node))
            known.update(zip(node.outputs, results, strict=False))
        return [known[declared.name] if declared.name else None for declared in graph.outputs]

    def _control(self, node: Node, arguments: list[Any], known: Mapping[str, Any]) -> list[Any]:
        inner, handler = replace(self, may_not_run=True), ENTRIES[node.type].handler
        assert handler is not None
        bodies = {
            name: Subgraph(graph, functools.partial(inner.graph, graph, known))
            for name, graph in node.graphs.items()
        }
        return _results(node, handler(node, *arguments, **node.attributes | bodies))

    def _record(self, node: Node, arguments: list[Any]) -> list[Any]:
        try:
            results = self._apply(node, arguments)
        except (NotRecordable, *_BAD_ARGUMENTS) as error:
            if not isinstance(error, NotRecordable) and not (self.may_not_run and is_recording()):
                raise
            results = self._call_back(node, arguments)
        self._show(node, arguments, results)
        return results

    def _show(self, node: Node, arguments: Sequence[Any], results: Sequence[Any]) -> None:
        if self.observer and any(map(is_recorded, results)):
            before, after = ([x for x in side if isinstance(x, Value)] for side in (arguments, results))
            constants = [x for x in arguments if not is_recorded(x)]
            show = functools.partial(_observe, self.observer, node, constants, len(before))
            plans.on_host(show, before + after, ())

    def _apply(self, node: Node, arguments: Sequence[Any]) -> list[Any]:
        if handler := ENTRIES[node.type].handler:
            return _results(node, handler(node, *arguments, **node.attributes))
        types = tuple(map(lasting_type, arguments))
        if any(x is not None and None in kind for x, kind in zip(arguments, types, strict=True)):
            raise NotRecordable("a function's body depends on the types of its inputs")
        if (body := standard_body(node.schema, node.source, types)) is None:
            if any(None in (kind.sizes or ()) for kind in types):
                raise NotRecordable("this function's body depends on the sizes of its inputs")
            raise ValueError("the standard does not define it for these attributes and inputs")
        inner = replace(self, observer=None, is_standard=True)
        return _results(node, inner.graph(body, {}, arguments))

    def _call_back(self, node: Node, arguments: Sequence[Any]) -> list[Any]:
        types = _inferred_types(node, arguments)
        eager = _Translator(is_standard=self.is_standard)

        def on_arrays(*arrays: Any) -> Sequence[Any]:
            with np.errstate(all="ignore"), _refusing(node):
                if not eager.is_standard:
                    _check_dtypes(node, arrays)
                results = eager._apply(node, arrays)
            for x, kind in zip(results, types, strict=True):  # the ops that follow were recorded for these
                if x is not None and (kind.dtype not in (None, type_of(x).dtype) or not _has_rank(x, kind)):
                    raise ValueError(f"the standard does not allow its result: {x.dtype} of shape {x.shape}")
            return results

        return plans.on_host(on_arrays, [*map(packed, arguments)], types)


def _has_rank(x: Any, kind: Type) -> bool:
    return kind.sizes is None or len(kind.sizes) == x.ndim


@contextmanager
def _refusing(node: Node) -> Iterator[None]:
    try:
        yield
    except Unsupported as problem:
        raise UnsupportedError(f"{node} {problem}") from None


@contextmanager
def _blaming(node: Node) -> Iterator[None]:
    """Puts the node's name on an error, now or when the plan runs."""
    label = str(node)  # the node itself would keep its constants alive
    try:
        with plans.labelled(label), _refusing(node):
            yield
    except _BAD_ARGUMENTS as error:
        raise ValueError(f"{label}: {error}") from error


def _results(node: Node, result: Any) -> list[Any]:
    results = result if isinstance(result, list) else [result]
    if any(map(node.gives, range(len(results), len(node.outputs)))):
        raise ValueError(f"it has {len(node.outputs)} outputs, but gives {len(results)}")
    results = [*results, *[None] * len(node.outputs)][: len(node.outputs)]
    return [np.asarray(x) if isinstance(x, np.generic) else x for x in results]


def _observe(observer: Observer, node: Node, constants: Any, inputs: int, *values: Any) -> Sequence[Any]:
    observer(node, values[:inputs], values[inputs:], constants)
    return ()


@functools.cache
def _constraints(schema: Any) -> list[tuple[str | None, frozenset[str]]]:
    """For each input: the group of inputs that must have its type, and the types that it takes."""
    return [(x.type_str if x.is_homogeneous else None, frozenset(x.types)) for x in schema.inputs]


def _check_dtypes(node: Node, arguments: Sequence[Any]) -> None:
    """Our primitives would convert what the standard does not allow."""
    constraints = _constraints(node.schema)
    first: dict[str, DType] = {}
    for i, x in enumerate(arguments):
        group, allowed = constraints[min(i, len(constraints) - 1)]
        if isinstance(x, tuple) and not any("seq(" in name for name in allowed):
            raise TypeError(f"its input {node.inputs[i]!r} cannot be a sequence")
        if (dtype := type_of(x).dtype) is None:
            continue
        if NAMES[dtype] not in allowed and f"optional({NAMES[dtype]})" not in allowed:
            raise TypeError(f"its input {node.inputs[i]!r} cannot be {NAMES[dtype]}")
        if group and first.setdefault(group, dtype) is not dtype:
            raise TypeError(f"its inputs must have one type, not {NAMES[first[group]]} and {NAMES[dtype]}")


def _inferred_types(node: Node, arguments: Sequence[Any]) -> list[Type]:
    """The dtypes and ranks of its results, as far as the standard can tell them."""
    given = {name: x for name, x in zip(node.inputs, arguments, strict=True) if name}
    small = {name: x for name, x in given.items() if isinstance(x, np.ndarray) and x.size <= 64}
    try:
        found = onnx.shape_inference.infer_node_outputs(
            node.schema,  # type: ignore[arg-type]
            onnx.NodeProto.FromString(node.source),
            {name: type_proto(type_of(x)) for name, x in given.items()},
            {name: onnx.numpy_helper.from_array(x) for name, x in small.items()},
            opset_imports=[onnx.helper.make_opsetid("", node.version)],
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
        found = {}
    types = (Declared.of(name, found.get(name, onnx.TypeProto())).type for name in node.outputs)
    if not ENTRIES[node.type].handler and any(type_of(x).sizes is None for x in given.values()):
        return [Type(kind.dtype) for kind in types]  # the standard's rule for Attention guesses a rank
    return [Type(kind.dtype, kind.sizes and (None,) * len(kind.sizes)) for kind in types]
