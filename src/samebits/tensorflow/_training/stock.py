"""For the code that runs beside a training step: which stock ops give the same bits on every CPU."""

import contextlib
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from samebits._ops.table import Kind
from samebits.tensorflow import _internals
from samebits.tensorflow._ops.variables import WRITERS
from samebits.tensorflow._table import ENTRIES

# One IEEE operation each, or none. Sqrt is missing because Eigen starts it from the processor's estimate.
_ONE_ANSWER = frozenset(
    """Add AddV2 Sub Mul Div RealDiv DivNoNan Square Cast Maximum Minimum Max Min Relu ClipByValue
    AssignAddVariableOp AssignSubVariableOp _EagerConst _ReadVariablesOp ParseExampleV2 ParseSequenceExampleV2
    ParseSingleExample DecodeCSV AsString SerializeTensor SerializeSparse RaggedTensorToVariant
    StatelessRandomGetKeyCounter StatelessRandomUniformV2 StatelessRandomUniformIntV2
    StatelessRandomUniformFullIntV2 StatelessShuffle""".split()  # noqa: SIM905
)
_DRAWS = ("Random", "TruncatedNormal", "Multinomial", "Rng", "SampleDistorted")


def is_draw(op_type: str) -> bool:
    return op_type not in _ONE_ANSWER and "Dataset" not in op_type and any(x in op_type for x in _DRAWS)


def is_portable(op_type: str, inputs: Iterable[tf.DType]) -> bool:
    entry = ENTRIES.get(op_type)
    if op_type in _ONE_ANSWER or "Dataset" in op_type or (entry and entry.kind is Kind.EXACT):
        return True
    return not is_draw(op_type) and not any(dtype.is_floating or dtype.is_complex for dtype in inputs)


@dataclass
class Heard:
    inexact: list[str] = field(default_factory=list)
    # The handles of the variables that were written after the first of those.
    written: list[tf.Tensor] = field(default_factory=list)


@contextlib.contextmanager
def hearing_stock() -> Iterator[Heard]:
    """Notes this thread's eager ops. What a `tf.function` runs is not heard."""
    heard = Heard()

    def hear(op_type: str, inputs: Any, attributes: Any, outputs: Any) -> None:
        dtypes = [x.dtype for x in (*inputs, *(outputs or ())) if tf.is_tensor(x)]
        if op_type in WRITERS and heard.inexact:
            heard.written.append(inputs[0])
        elif _internals.is_op(op_type) and not is_portable(op_type, dtypes):
            heard.inexact.append(op_type)

    with _internals.hearing_ops(hear):
        yield heard


@contextlib.contextmanager
def generators_kept() -> Iterator[None]:
    """Puts back the global generators of Python and NumPy."""
    states = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
