"""A data file as the input that a target takes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from samebits._audit.tables.names import find_column
from samebits._audit.tables.options import Options
from samebits._audit.tables.reader import read
from samebits._audit.targets import feeds
from samebits._audit.targets.loading import SPEECH_INPUTS, Target

_SENTENCES = ("Prices fell.", "Up", "The index closed higher for a third day in a row.", "What changed?")
_MADE_UP_ROWS, _MADE_UP_STEPS = 8, 12
_CLIPS, _CLIP_SAMPLES = 4, 8000
_SOUND_FILES = (".wav", ".flac", ".mp3", ".ogg")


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
    if target.framework == "onnx":
        return feeds.completed(np.asarray(array), target.model.inputs)
    takes_ids = target.input_name == "input_ids" or "int" in str(getattr(_only_input(target), "dtype", ""))
    is_float = array.dtype.kind == "f" or (bool(dtype) and array.dtype.kind in "iu" and not takes_ids)
    if is_float and target.input_name == "input_ids":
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


def _only_input(target: Target) -> Any:
    """Where a Keras or ONNX model has just one."""
    inputs: Any = getattr(target.model, "inputs", ())
    return inputs[0] if len(inputs) == 1 else None


def _input_shape(target: Target) -> tuple[int, ...] | None:
    """Of one row, where the model states it."""
    spec = _only_input(target)
    if spec is None or not spec.shape or tuple(spec.shape[1:]) == (None,):  # any number of columns will do
        return None
    return tuple(size or _MADE_UP_STEPS for size in spec.shape[1:])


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


def _speech_input(values: Any, target: Target) -> Any:
    """Rows of samples as the model takes them. Anything else is taken to be its features already."""
    if target.input_name not in SPEECH_INPUTS:
        return values
    if values.ndim < 2 or values.dtype.kind != "f":
        raise ValueError("this speech model takes floats, with one clip's samples or features in each row")
    if values.ndim > 2 or target.input_name == "input_values":
        return values
    if target.extractor is None:
        raise ValueError("this speech model has no feature extractor; give an npy file of its input features")
    rate = target.extractor.sampling_rate
    return target.extractor(list(values), sampling_rate=rate, return_tensors="np")[target.input_name]


def _made_up_ids(target: Target) -> dict[str, Any]:
    """Rows of several lengths, padded on the right."""
    config = target.model.config.get_text_config()
    mask = np.arange(_MADE_UP_STEPS) < _MADE_UP_STEPS - np.arange(_MADE_UP_ROWS)[:, None]
    ids = np.random.default_rng(0).integers(0, config.vocab_size, mask.shape)
    ids = np.where(mask, ids, getattr(config, "pad_token_id", None) or 0)
    return {"input_ids": as_tensor(ids, target), "attention_mask": as_tensor(mask.astype(np.int64), target)}


def _made_up(target: Target, source: Source, notes: list[str]) -> Any:
    dtype = source.dtype
    if target.framework == "onnx":
        notes.append("No data was given, so random rows were used.")
        return feeds.made_up(target.model.inputs, source.axis, _MADE_UP_ROWS, _MADE_UP_STEPS)
    if target.input_name in SPEECH_INPUTS:
        notes.append(f"No data was given, so {_CLIPS} clips of noise were used.")
        noise = np.random.default_rng(0).normal(0, 0.1, (_CLIPS, _CLIP_SAMPLES))
        return as_tensor(_speech_input(noise, target), target, dtype)
    if target.input_name == "input_ids":
        notes.append(f"The model has no tokenizer, so {_MADE_UP_ROWS} rows of random token ids were used.")
        return _made_up_ids(target)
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
        arrays.append(as_tensor(values, target, dtype if "float" in spec.dtype else None))
    return arrays[0] if len(arrays) == 1 else arrays


def text_for(target: Target, path: str, encoding: str | None) -> str | None:
    """A .txt file's text, if the target is a text model."""
    if target.input_name in SPEECH_INPUTS and path.lower().endswith(_SOUND_FILES):
        raise ValueError(f"{path}: sound files are not read; save the samples as an npy file, one clip a row")
    if not (target.tokenizer and path.lower().endswith(".txt")):
        return None
    raw = Path(path).read_bytes()
    encoding = encoding or ("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    return raw.decode(encoding, "replace")


def read_for(target: Target, path: str, options: Options, notes: list[str]) -> Any:
    """A file's array or table. Where a model cannot take text, the error says why."""
    reason = None
    if target.input_name in SPEECH_INPUTS:
        reason = "this is a speech model; give an npy file with one clip's samples in each row"
    elif target.input_name == "input_ids" and not target.tokenizer:
        reason = "this model has no tokenizer; save one in its folder, or give an npy file of token ids"
    elif target.framework == "onnx" and feeds.takes_ids(target.model.inputs):
        reason = "an ONNX file has no tokenizer; give an npy file of token ids"
    try:
        data = read(path, options, notes)
    except ValueError as error:
        if reason and path.lower().endswith(".txt"):
            raise ValueError(reason) from error
        raise
    if reason and not isinstance(data, np.ndarray) and not any(kind.kind in "iuf" for kind in data.dtypes):
        raise ValueError(reason)
    return data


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
        return tokens(_SENTENCES, target) if target.tokenizer else _made_up(target, source, notes)
    if (text := text_for(target, path, source.options.encoding)) is not None:
        return tokens(text.splitlines()[: source.rows], target)
    data = read_for(target, path, source.options, notes)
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
    # Every batch gets this memory layout, which must not be an accident of how the file was read.
    return as_tensor(np.ascontiguousarray(_speech_input(data, target)), target, source.dtype)
