"""A model as plain Python objects, whose nodes have been checked against the standard and our table."""

import functools
import graphlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import onnx
from onnx import AttributeProto
from onnx.defs import OpSchema

import samebits.onnx._ops  # noqa: F401  (fills the table)
from samebits._ops.graph import Type
from samebits._ops.table import NO_KERNEL
from samebits._support.errors import UnsupportedError
from samebits._support.wording import count, printable
from samebits.onnx._file import ModelFile
from samebits.onnx._node import Graph, Node
from samebits.onnx._table import problems_of
from samebits.onnx._types import DTYPES, Declared, element_name, type_proto

_DEEPEST = 50  # of graphs and functions in each other
_MOST_NODES = 200_000
_SINGLE = OpSchema.FormalParameterOption.Single


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _function_called(node: onnx.NodeProto) -> tuple[str, str, str]:
    return _domain(node.domain), node.op_type, node.overload


def _opsets(imports: Iterable[Any]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


@functools.cache
def _schema(op_type: str, version: int) -> OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, version)
    except (onnx.defs.SchemaError, TypeError):
        return None


@functools.cache
def _defaults(schema: OpSchema) -> dict[str, AttributeProto]:
    return {
        name: known.default_value for name, known in schema.attributes.items() if known.default_value.type
    }


@dataclass(frozen=True)
class _Reader:
    file: ModelFile | None
    opsets: Mapping[str, int]
    functions: Mapping[tuple[str, str, str], onnx.FunctionProto] = field(default_factory=dict)
    # The attributes of the node whose function is being read.
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    depth: int = 0
    # What samebits lacks, and where each of these things is used.
    lacking: dict[str, list[str]] = field(default_factory=dict)

    def _lacks(self, what: str, place: object) -> None:
        self.lacking.setdefault(what, []).append(str(place))

    def refuse_if_lacking(self) -> None:
        lines = [
            printable(
                f"  {what}: {places[0]}" + f" and {count(len(places) - 1, 'other')}" * (len(places) > 1)
            )
            for what, places in self.lacking.items()
        ]
        if lines:
            heading = "samebits cannot run this model, and will not hand a part of it to another runtime:"
            raise UnsupportedError("\n".join([heading, *lines]))

    def _inner(self, **changes: Any) -> "_Reader":
        return replace(self, depth=self.depth + 1, **changes)

    def _array(self, tensor: onnx.TensorProto, place: object) -> Any:
        if tensor.data_type not in DTYPES:
            return self._lacks(f"tensors of {element_name(tensor.data_type)} have no kernels", place)
        return self.file.array(tensor) if self.file else onnx.numpy_helper.to_array(tensor)

    def _declared(self, info: onnx.ValueInfoProto, is_fed: bool) -> Declared:
        declared = Declared.of(info.name, info.type)
        is_open = "undefined" in declared.type_name
        if is_open and is_fed:
            raise ValueError(f"the input {info.name!r} has no type")
        if declared.dtype is None and not is_open:
            self._lacks(f"values of type {declared.type_name} have no kernels", repr(info.name))
        return declared

    def graph(self, proto: onnx.GraphProto) -> Graph:
        is_main = self.depth == 0
        if is_main and self.file and all(tensor.data_type in DTYPES for tensor in proto.initializer):
            constants = self.file.initialisers()
        else:  # a main graph that comes here is refused, so its weights are not read
            constants = {
                tensor.name: self._array(tensor, repr(tensor.name))
                for tensor in proto.initializer
                if not is_main or tensor.data_type not in DTYPES
            }
        for sparse in proto.sparse_initializer:
            self._lacks("sparse tensors have no kernels", repr(sparse.values.name))
        inputs = [self._declared(info, is_main) for info in proto.input if info.name not in constants]
        outputs = [self._declared(info, False) for info in proto.output]
        return _checked(Graph(inputs, outputs, constants, [*map(self._node, proto.node)]))

    def function(self, proto: onnx.FunctionProto, arguments: Mapping[str, AttributeProto]) -> Graph:
        defaults = {attribute.name: attribute for attribute in proto.attribute_proto}
        opsets = {**self.opsets, **_opsets(proto.opset_import)}
        reader = self._inner(opsets=opsets, arguments={**defaults, **arguments})
        inputs, outputs = (
            [Declared.of(name, onnx.TypeProto()) for name in names] for names in (proto.input, proto.output)
        )
        return _checked(Graph(inputs, outputs, {}, [*map(reader._node, proto.node)]))

    def _resolved(self, proto: onnx.NodeProto) -> onnx.NodeProto:
        """With the caller's attributes in place of references to them."""
        if not any(attribute.ref_attr_name for attribute in proto.attribute):
            return proto
        result = onnx.NodeProto()
        result.CopyFrom(proto)
        del result.attribute[:]
        for attribute in proto.attribute:
            given = self.arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
            if given is not None:
                result.attribute.append(given)
                result.attribute[-1].name = attribute.name
        return result

    def _value(self, attribute: AttributeProto, node: Node) -> Any:
        if attribute.type == AttributeProto.TENSOR:
            return self._array(attribute.t, node)
        if attribute.type == AttributeProto.GRAPH:
            return self._inner().graph(attribute.g)
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _node(self, proto: onnx.NodeProto) -> Node:
        proto, domain = self._resolved(proto), _domain(proto.domain)
        name = proto.name or next(filter(None, proto.output), "")
        node = Node(
            f"{domain}.{proto.op_type}" if domain else proto.op_type, name, proto.input[:], proto.output[:]
        )
        given = {attribute.name: attribute for attribute in proto.attribute}
        if len(given) < len(proto.attribute):
            raise ValueError(f"{node} has two attributes of one name")
        schema = None if domain else _schema(proto.op_type, self.opsets.get("", 0))
        if schema is None and (function := self.functions.get(_function_called(proto))):
            if any(x.type == AttributeProto.GRAPH for x in (*given.values(), *function.attribute_proto)):
                self._lacks(f"{node.type} {NO_KERNEL} with a graph as an attribute", repr(name))
                return node
            node.body = self.function(function, given)
            if len(node.inputs) > len(function.input) or len(node.outputs) > len(function.output):
                raise ValueError(f"{node} has more inputs or outputs than its function")
            _check_closed(node.body)
        elif schema is None:
            self._lacks(f"{node.type} {NO_KERNEL}", repr(name))
        else:
            _check(node, schema, given)
            node.schema = schema
            node.attributes = {key: self._value(x, node) for key, x in (_defaults(schema) | given).items()}
            if node.type != "Constant" and not node.graphs:
                node.source = proto.SerializeToString()
            for problem in problems_of(node):
                self._lacks(f"{node.type} {problem}", repr(name))
        return node


@functools.cache
def _rules(schema: OpSchema) -> tuple[dict[str, int], list[str], list[int]]:
    """The type of each attribute, and the attributes and the inputs that must be given."""
    types = {name: int(known.type) for name, known in schema.attributes.items()}  # type: ignore[call-overload]
    needed = [name for name, known in schema.attributes.items() if known.required]
    return types, needed, [i for i, known in enumerate(schema.inputs) if known.option == _SINGLE]


def _check(node: Node, schema: OpSchema, attributes: Mapping[str, AttributeProto]) -> None:
    types, needed_attributes, needed_inputs = _rules(schema)
    if not schema.min_input <= len(node.inputs) <= schema.max_input:
        raise ValueError(f"{node} cannot have {count(len(node.inputs), 'input')}")
    if not schema.min_output <= len(node.outputs) <= schema.max_output:
        raise ValueError(f"{node} cannot have {count(len(node.outputs), 'output')}")
    for i in needed_inputs:
        if i >= len(node.inputs) or not node.inputs[i]:
            raise ValueError(f"{node} lacks its input {schema.inputs[i].name}")
    for name in needed_attributes:
        if name not in attributes:
            raise ValueError(f"{node} lacks its attribute {name}")
    for name, attribute in attributes.items():
        if types.get(name) != attribute.type:
            raise ValueError(f"{node} has an attribute {name!r} that is unknown, or of the wrong type")


def _checked(graph: Graph) -> Graph:
    """With its nodes in order. A name with two values would mean either."""
    given = {declared.name for declared in graph.inputs}.union(graph.constants)
    for node in graph.nodes:
        for name in given.intersection(filter(None, node.outputs)):
            raise ValueError(f"{node} makes {name!r}, which is already an input or a constant")
    return replace(graph, nodes=_in_order(graph.nodes))


def _in_order(nodes: list[Node]) -> list[Node]:
    """The standard asks for this order, but editors of models do not always keep it."""
    makers: dict[str, int] = {}
    for i, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in makers:
                raise ValueError(f"{nodes[makers[name]]} and {node} both make {name!r}")
            makers[name] = i
    needs = {i: [makers[name] for name in node.reads() if name in makers] for i, node in enumerate(nodes)}
    if all(maker < i for i, needed in needs.items() for maker in needed):
        return nodes
    try:
        return [nodes[i] for i in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        raise ValueError(f"{nodes[error.args[1][0]]} depends on its own result") from None


def _check_closed(graph: Graph) -> None:
    if missing := graph.free_names():
        raise ValueError(f"nothing makes the value {min(missing)!r}")


def _check_size(model: onnx.ModelProto, functions: Mapping[tuple[str, str, str], onnx.FunctionProto]) -> None:
    """A function is read anew for each call, and a loop's body may be recorded twice. Both multiply."""
    sizes: dict[tuple[tuple[str, str, str], int], int] = {}  # of each function, at each depth

    def size_of(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        if depth > _DEEPEST:
            raise ValueError(f"a function calls itself, or graphs are nested over {_DEEPEST} deep")
        total = 0
        for node in nodes:
            inner = sum(size_of(x.g.node, depth + 1) for x in node.attribute if x.HasField("g"))
            total += 1 + inner * (2 if node.op_type in ("Loop", "Scan") else 1)
            if functions and (key := _function_called(node)) in functions:
                if (key, depth) not in sizes:
                    sizes[key, depth] = size_of(functions[key].node, depth + 1)
                total += sizes[key, depth]
        return total

    if (size := size_of(model.graph.node, 0)) > _MOST_NODES:
        raise UnsupportedError(
            f"this model has {size:,} nodes, counting a function's for each call and a loop's twice. "
            f"A session takes at most {_MOST_NODES:,}."
        )


def read_graph(file: ModelFile) -> Graph:
    """Raises ValueError for a damaged model, and UnsupportedError with a list of all that samebits lacks."""
    model = file.proto
    opsets = _opsets(model.opset_import)
    if not opsets:
        raise ValueError("it names no opset")
    newest = onnx.defs.onnx_opset_version()
    if (opset := opsets.get("", 0)) > newest:
        raise UnsupportedError(
            f"this model has opset {opset}, and onnx {onnx.__version__} knows those up to {newest}. "
            "Upgrade onnx, or export the model with an older opset."
        )
    functions = {(_domain(each.domain), each.name, each.overload): each for each in model.functions}
    _check_size(model, functions)
    reader = _Reader(file, opsets, functions)
    graph = reader.graph(model.graph)
    reader.refuse_if_lacking()
    _check_closed(graph)
    if len({declared.name for declared in graph.inputs}) < len(graph.inputs):
        raise ValueError("two inputs have one name")
    return graph


@functools.lru_cache(maxsize=64)
def standard_body(schema: Any, node: bytes, types: tuple[Type, ...]) -> Graph | None:
    """The function by which the standard defines the node, for inputs of these types, if there is one."""
    if schema.has_context_dependent_function:
        version = min(schema.context_dependent_function_opset_versions)
        inputs = [type_proto(kind).SerializeToString() for kind in types]
        source = schema.get_context_dependent_function_with_opset_version(version, node, inputs)
    else:
        version = min(schema.function_opset_versions)
        source = schema.get_function_with_opset_version(version)
    if not source:
        return None
    proto, reader = onnx.NodeProto.FromString(node), _Reader(None, {"": version})
    given = {attribute.name: attribute for attribute in proto.attribute}
    body = reader.function(onnx.FunctionProto.FromString(source), _defaults(schema) | given)
    reader.refuse_if_lacking()
    # It does not make the outputs that the node leaves out.
    body.outputs = [
        x if name else replace(x, name="") for x, name in zip(body.outputs, proto.output, strict=False)
    ]
    return body
