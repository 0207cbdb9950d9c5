"""Graphs and their nodes. Values go by name, and an input or output that is left out has the name ""."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray
from onnx.defs import OpSchema

from samebits.onnx._types import Declared


@dataclass(eq=False)
class Node:
    type: str
    name: str  # its own, or else its first output's
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)  # with the standard's defaults
    schema: OpSchema | None = None
    body: "Graph | None" = None  # if it calls one of the model's own functions
    source: bytes = b""  # its NodeProto, for the standard's type inference and function bodies

    def __str__(self) -> str:
        return f"{self.type} node {self.name!r}"

    @property
    def version(self) -> int:
        """The opset in which this op last changed."""
        assert self.schema is not None
        return self.schema.since_version

    @property
    def graphs(self) -> "dict[str, Graph]":
        return {name: value for name, value in self.attributes.items() if isinstance(value, Graph)}

    def gives(self, position: int) -> bool:
        return position < len(self.outputs) and bool(self.outputs[position])

    def reads(self) -> set[str]:
        return set(filter(None, self.inputs)).union(*(graph.free_names() for graph in self.graphs.values()))


@dataclass(eq=False)
class Graph:
    inputs: list[Declared]
    outputs: list[Declared]
    constants: dict[str, NDArray[Any]]
    nodes: list[Node]

    def free_names(self) -> set[str]:
        """What it reads from the graphs around it."""
        read = {declared.name for declared in self.outputs}.union(*(node.reads() for node in self.nodes))
        own = (declared.name for declared in self.inputs)
        return read.difference(own, self.constants, *(node.outputs for node in self.nodes))
