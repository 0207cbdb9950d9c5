"""`InferenceSession`: one plan for a model, and the checks on what it is fed."""

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from samebits._ops.arrays import DType, as_array, dtype_of
from samebits._support.errors import UnsupportedError
from samebits._support.wording import listing
from samebits.onnx._file import ModelFile
from samebits.onnx._graph import read_graph
from samebits.onnx._node import Graph
from samebits.onnx._options import check_keeps_weights, check_providers, check_session_options
from samebits.onnx._translate import Observer, plan_for
from samebits.onnx._types import Declared, numpy_dtype

Source: TypeAlias = Path | bytes

_HALVES = (DType.float16, DType.bfloat16)


class NodeArg(NamedTuple):
    """An input or an output. An open size is its name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@contextmanager
def _loading(name: object) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name} is not a valid ONNX model: {error}") from error


def _source_of(given: Any) -> Source:
    if isinstance(given, bytes | bytearray | memoryview):
        return bytes(given)
    if not isinstance(given, str | os.PathLike):
        hint = "; pass model.SerializeToString()" if hasattr(given, "SerializeToString") else ""
        raise TypeError(f"expected a path or bytes, not {type(given).__name__}{hint}")
    return Path(given).absolute()


class _Input:
    def __init__(self, declared: Declared) -> None:
        assert declared.dtype is not None
        self.name, self._declared, self._dtype = declared.name, declared, numpy_dtype(declared.dtype)
        self.is_optional = declared.type_name.startswith("optional")
        self._is_sequence = "seq(" in declared.type_name
        self._rank = None if declared.shape is None or self._is_sequence else len(declared.shape)
        self._fixed = [(axis, n) for axis, n in enumerate(declared.shape or ()) if isinstance(n, int)]

    def checked(self, x: Any) -> Any:
        if x is None and self.is_optional:
            return None
        if not self._is_sequence:
            return self._tensor(x)
        if not isinstance(x, list | tuple):
            raise TypeError(f"the input {self.name!r} must be a list of arrays, not {type(x).__name__}")
        return tuple(map(self._tensor, x))

    def _tensor(self, x: Any) -> Any:
        if type(x) is not np.ndarray or x.dtype.kind == "b":
            x = self._from_python(x) if type(x) in (list, tuple, int, float, bool) else as_array(x)
        if x.dtype != self._dtype:
            raise TypeError(f"the input {self.name!r} must be {self._dtype}, not {x.dtype}")
        if self._rank is not None and (x.ndim != self._rank or any(x.shape[i] != n for i, n in self._fixed)):
            wanted = list(self._declared.shape or ())
            raise ValueError(f"the input {self.name!r} must have shape {wanted}, not {list(x.shape)}")
        return x if x.flags.aligned else x.copy()

    def _from_python(self, values: Any) -> Any:
        """Numbers have no dtype of their own, so they take the input's if it can hold them."""
        try:
            given = np.array(values)
            if given.dtype.kind not in "biuf":
                raise ValueError("these are not all numbers")
            with np.errstate(all="ignore"):
                array = given.astype(self._dtype)
            if self._dtype.kind in "biu" and not np.array_equal(array, given):
                raise ValueError("it cannot hold these numbers")
        except ValueError as error:
            raise ValueError(f"the input {self.name!r} must be an array of {self._dtype}: {error}") from None
        return array


def _owned(x: Any, may_share: bool = False) -> Any:
    """Row-major, and the caller's to write to."""
    if isinstance(x, tuple):
        return [_owned(item, True) for item in x]
    is_ready = x is None or (x.flags.writeable and x.flags.c_contiguous and not may_share)
    return x if is_ready else x.copy()


def _described(values: Sequence[Declared]) -> list[NodeArg]:
    return [NodeArg(x.name, x.type_name, list(x.shape or ()) if x.is_tensor else []) for x in values]


class Runner:
    """A graph's plan, which takes its inputs by name. It does not keep the graph."""

    def __init__(self, graph: Graph, observer: Observer | None = None) -> None:
        self.inputs, self.outputs = graph.inputs, graph.outputs
        self.has_half_weights = any(dtype_of(x) in _HALVES for x in graph.constants.values())
        self._checks = [*map(_Input, graph.inputs)]
        self._names = {declared.name for declared in graph.inputs}
        self._constants = frozenset(graph.constants)
        self._places = {declared.name: i for i, declared in enumerate(graph.outputs)}
        self.plan = plan_for(graph, observer)

    def _check_names(self, feed: Any) -> None:
        if not isinstance(feed, Mapping):
            raise TypeError(f"the feed must be a dict of arrays by name, not {type(feed).__name__}")
        known = listing(x.name for x in self._checks) or "none"
        for name in feed:
            if name not in self._names:
                what = "is a constant of the model" if name in self._constants else "is not an input"
                raise ValueError(f"{name!r} {what}; the model's inputs are {known}")
        if missing := [x.name for x in self._checks if x.name not in feed and not x.is_optional]:
            raise ValueError(f"the feed lacks {listing(missing)}; the model's inputs are {known}")

    def _places_of(self, names: Sequence[str]) -> list[int]:
        if isinstance(names, str | Mapping | set | frozenset):
            raise TypeError(f"output_names must be a list of names or None, not {type(names).__name__}")
        try:
            return [self._places[name] for name in names]
        except KeyError as error:
            raise ValueError(f"{error} is not an output; the model's are {listing(self._places)}") from None

    def run(self, names: Sequence[str] | None, feed: Mapping[str, Any]) -> list[Any]:
        places = None if names is None else self._places_of(names)
        if type(feed) is not dict or feed.keys() != self._names:
            self._check_names(feed)
        results = self.plan(*[x.checked(feed.get(x.name)) for x in self._checks])
        if not places:
            return [*map(_owned, results)]
        return [_owned(results[place], place in places[:i]) for i, place in enumerate(places)]


def runner_for(source: Source, observer: Observer | None = None, options: Any = None) -> Runner:
    path = None if isinstance(source, bytes) else source
    opened = io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")
    with opened as file, _loading(path or "this"):
        graph = read_graph(ModelFile(file, path))
        check_keeps_weights(options, graph)
        return Runner(graph, observer)


class InferenceSession:
    """Runs an ONNX model, given as a path or as bytes, with ONNX Runtime's interface.

    A row's result has the same bits in any batch, unless the model itself mixes rows. A model with an op that
    samebits lacks raises `UnsupportedError`, which lists them all. A damaged one raises ValueError.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
    ) -> None:
        check_session_options(sess_options)
        check_providers(providers)
        self._source = _source_of(path_or_bytes)  # `locate` reads it again
        self._runner = runner_for(self._source, options=sess_options)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The named outputs, or all of them for None, as new arrays. Threads may call it at the same time."""
        if run_options is not None:
            raise UnsupportedError("a run takes no run_options, since it cannot honour them; leave them out")
        return self._runner.run(output_names, input_feed)

    def get_inputs(self) -> list[NodeArg]:
        """The `name`, `type` and `shape` of each input that must be fed."""
        return _described(self._runner.inputs)

    def get_outputs(self) -> list[NodeArg]:
        """The same for each output, as the model declares it."""
        return _described(self._runner.outputs)
