"""Records calls of the primitives into a plan, which the core then runs by itself.

    plan = record(lambda x, w: [primitives.matmul(x, w)], [Type(DType.float32, (None, 5)), ...])
    (y,) = plan(x, w)

While recording, arrays are `Value`s, and a size that is not fixed is a `Size`. Code that needs to look at
either raises `NotRecordable`; `on_host` then has the plan call it back with the real arrays.
"""

from samebits._core import Frozen
from samebits._ops.graph.control import branch, loop, on_host, require
from samebits._ops.graph.plan import Plan
from samebits._ops.graph.recording import labelled, prefers_channels_last, record, recorded
from samebits._ops.graph.values import Extent, NotRecordable, Size, Type, Value

__all__ = [
    "Extent",
    "Frozen",
    "NotRecordable",
    "Plan",
    "Size",
    "Type",
    "Value",
    "branch",
    "labelled",
    "loop",
    "on_host",
    "prefers_channels_last",
    "record",
    "recorded",
    "require",
]
