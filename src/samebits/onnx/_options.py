"""ONNX Runtime's settings. Those that only tune its speed change nothing here, and the others are refused."""

import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

from samebits._settings import info
from samebits._support.errors import UnsupportedError
from samebits.onnx._node import Graph

_CPU = "CPUExecutionProvider"
_WRITE_FILES = ("optimized_model_filepath", "enable_profiling")
_EMPTY_MODEL = '<ir_version: 7, opset_import: ["": 13]> empty (float x) => (float y) { y = Identity(x) }'
_EDIT_THE_MODEL = "A session runs the weights in the file, so put the new values there."


def check_providers(providers: Any) -> None:
    """As in ONNX Runtime, the list is a ranking, and the first that is at hand runs the model."""
    if isinstance(providers, str):
        raise TypeError(f"providers must be a list, such as [{_CPU!r}]")
    if providers and _CPU not in (each[0] if isinstance(each, tuple) else each for each in providers):
        raise UnsupportedError(f"a session runs on the CPU only, and {providers!r} lacks {_CPU!r}")


def check_session_options(options: Any) -> None:
    if options is None:
        return
    if not hasattr(options, "intra_op_num_threads"):
        raise TypeError(f"sess_options must be ONNX Runtime's SessionOptions, not {type(options).__name__}")
    for name in _WRITE_FILES:
        if getattr(options, name, None):
            raise UnsupportedError(f"a session writes no files, so it cannot honour sess_options.{name}")
    if options.intra_op_num_threads not in (0, threads := info()["threads"]):
        warnings.warn(
            f"a session ignores intra_op_num_threads, and runs with the process's thread count, {threads}. "
            f"Call samebits.set_num_threads({options.intra_op_num_threads}) first.",
            stacklevel=3,
        )


def _weight_names(graph: Graph) -> Iterator[str]:
    yield from graph.constants
    for node in graph.nodes:
        if node.type == "Constant":
            yield from node.outputs
        for inner in node.graphs.values():
            yield from _weight_names(inner)


def check_keeps_weights(options: Any, graph: Graph) -> None:
    """Options do not tell which weights they replace, but they refuse a second value for one.

    That is tried on a copy, which only one of ONNX Runtime's sessions can give.
    """
    peer = sys.modules.get("onnxruntime")
    if peer is None or not isinstance(options, peer.SessionOptions):
        return
    model = onnx.parser.parse_model(_EMPTY_MODEL).SerializeToString()
    try:
        copy = peer.InferenceSession(model, options, [_CPU]).get_session_options()
    except Exception as error:  # its errors have no common base
        raise UnsupportedError(
            "a session cannot honour sess_options that suit only one model, as after "
            f"add_external_initializers. {_EDIT_THE_MODEL} ONNX Runtime says: {error}"
        ) from error
    value = peer.OrtValue.ortvalue_from_numpy(np.zeros(1, np.float32))
    for name in dict.fromkeys(_weight_names(graph)):
        try:
            copy.add_initializer(name, value)
        except RuntimeError:
            raise UnsupportedError(
                f"a session cannot honour sess_options.add_initializer for {name!r}. {_EDIT_THE_MODEL}"
            ) from None
