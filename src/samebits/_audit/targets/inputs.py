"""A data file as the input that a target takes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from samebits._audit.targets.loading import Target
from samebits._tables.names import find_column
from samebits._tables.options import Options
from samebits._tables.reader import read

_SENTENCES = ("Prices fell.", "Up", "The index closed higher for a third day in a row.", "What changed?")
_MADE_UP_ROWS, _MADE_UP_STEPS = 8, 12


class Source(NamedTuple):
    """A data file, how to read it, and which part to take. The last four are the flags of the same names."""

    path: str | None
    options: Options
    columns: Sequence[str]
    rows: int = 1
    axis: int = 0
    dtype: str | None = None


def as_tensor(array: Any, target: Target, dtype: str | None = None) -> Any:
    """In the target's framework. Floats take the weights' dtype, or float32, unless the target is NumPy's."""
    is_float = array.dtype.kind == "f"
    if is_float and getattr(target.model, "main_input_name", None) == "input_ids":
        raise ValueError("this model takes text or token ids, and the data holds floats")
    if target.framework == "numpy":
        return array.astype(dtype) if dtype and is_float else array
    array = np.array(array, dtype or np.float32) if is_float else np.array(array)
    if target.framework == "tensorflow":
        import tensorflow as tf

        return tf.constant(array)
    import torch

    weights: Any = getattr(target.model or target.call, "parameters", list)()
    first = next((weight for weight in weights if weight.is_floating_point()), None)
    return torch.from_numpy(array).to(first.dtype if is_float and not dtype and first is not None else None)


def numeric_columns(frame: Any, names: Sequence[str]) -> Any:
    chosen = [find_column(name, frame.columns, "--columns") for name in names]
    numeric = [name for name in frame.columns if frame[name].dtype.kind in "biuf"]
    if not numeric or not set(chosen) <= set(numeric):
        raise ValueError("the model needs numeric columns, and the table's (or those in --columns) are not")
    return frame[chosen or numeric].to_numpy()


def _input_shape(target: Target) -> tuple[int, ...] | None:
    """Of one row, where a Keras model with one input states it."""
    inputs: Any = getattr(target.model, "inputs", ())
    return tuple(size or _MADE_UP_STEPS for size in inputs[0].shape[1:]) if len(inputs) == 1 else None


def windows(values: Any, target: Target) -> Any:
    """A table's rows as a sequence model takes them: each with the rows before it."""
    shape = _input_shape(target)
    if shape is None or values.shape[1:] == shape or values.ndim != 2:
        return values
    if values.shape[1] == np.prod(shape):
        return values.reshape(-1, *shape)
    if len(shape) != 2 or values.shape[1] != shape[1]:
        raise ValueError(
            f"the model takes rows of shape {shape}, not {values.shape[1]} columns; use --columns"
        )
    if len(values) < shape[0]:
        raise ValueError(f"the model takes windows of {shape[0]} rows, and the data has {len(values)}")
    return np.lib.stride_tricks.sliding_window_view(values, shape[0], axis=0).transpose(0, 2, 1)


def _made_up(target: Target, notes: list[str]) -> Any:
    inputs = getattr(target.model, "inputs", None)
    if not inputs:
        raise ValueError("give a data file: this target does not say what input it takes")
    notes.append(f"No data was given, so {_MADE_UP_ROWS} random rows were used.")
    rng, arrays = np.random.default_rng(0), []
    for spec in inputs:
        shape = (_MADE_UP_ROWS, *(size or _MADE_UP_STEPS for size in spec.shape[1:]))
        values = (
            rng.uniform(0, 1, shape)
            if "float" in spec.dtype
            else rng.integers(0, 2, shape).astype(spec.dtype)
        )
        arrays.append(as_tensor(values, target))
    return arrays[0] if len(arrays) == 1 else arrays


def text_for(target: Target, path: str, encoding: str | None) -> str | None:
    """A .txt file's text, if the target is a text model."""
    if not (target.tokenizer and path.lower().endswith(".txt")):
        return None
    raw = Path(path).read_bytes()
    encoding = encoding or ("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    return raw.decode(encoding, "replace")


def tokens(texts: Any, target: Target) -> Any:
    texts = [text for text in texts if isinstance(text, str) and text.strip()]
    if not texts:
        raise ValueError("the data holds no text for the model's tokenizer")
    return dict(target.tokenizer(texts, padding=True, truncation=True, return_tensors="pt"))


def load_batch(source: Source, target: Target, notes: list[str]) -> Any:
    path = source.path
    if source.rows < 1:
        raise ValueError("--rows must be at least 1")
    if path is None:
        return tokens(_SENTENCES, target) if target.tokenizer else _made_up(target, notes)
    if (text := text_for(target, path, source.options.encoding)) is not None:
        return tokens(text.splitlines()[: source.rows], target)
    data = read(path, source.options, notes)
    if isinstance(data, np.ndarray):
        if not -data.ndim <= source.axis < data.ndim:
            raise ValueError(f"--axis {source.axis} is out of range for an array of shape {data.shape}")
    elif target.tokenizer and (texts := [name for name in data.columns if data[name].dtype.kind == "O"]):
        if len(source.columns) > 1:
            raise ValueError("a text model takes one column; name only one with --columns")
        name = find_column(source.columns[0], data.columns, "--columns") if source.columns else texts[0]
        return tokens(data[name][: source.rows], target)
    else:
        data = numeric_columns(data, source.columns)
    data = windows(data, target)
    if (size := data.shape[source.axis]) > source.rows:
        notes.append(f"The first {source.rows:,} of {size:,} rows were used; --rows changes that.")
        data = data.take(np.arange(source.rows), source.axis)
    return as_tensor(data, target, source.dtype)
