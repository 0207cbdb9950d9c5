"""Invariant inference on ONNX files: `InferenceSession` in place of ONNX Runtime's."""

from typing import TYPE_CHECKING

from samebits._support import extras as _extras

with _extras.needs("onnx", "samebits.onnx"):
    import onnx as _onnx

    _extras.check_release(_onnx)

from samebits._support.lazy import claim, lazy_names
from samebits.onnx._session import InferenceSession

if TYPE_CHECKING:
    from samebits._audit.locate.onnx import locate

__getattr__, __dir__ = lazy_names(__name__, locate="._audit.locate.onnx:locate")

__all__ = ["InferenceSession", "locate"]
claim(__name__)
