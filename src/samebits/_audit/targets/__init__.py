"""`check`, `locate` and `snoop` on what a command names: a function or a model, and a data file."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from samebits._audit.check import check_with
from samebits._audit.snoop import snoop
from samebits._audit.tables.names import find_column
from samebits._audit.tables.reader import read
from samebits._audit.targets import feeds
from samebits._audit.targets.inputs import Source, as_tensor, load_batch, read_for, text_for, tokens
from samebits._audit.targets.loading import blaming, load_target
from samebits._audit.targets.series import forecaster, oldest_first, shaped_for, time_column
from samebits._audit.uncovered import watching
from samebits.reports import Report


@contextmanager
def examining(name: str, invariant: bool, notes: list[str]) -> Iterator[Callable[[Report], Report]]:
    """Gives what finishes a report: with `notes`, and with what ran beside samebits under --invariant."""
    path = name.rpartition(":")[0]

    def noted(report: Report) -> Report:
        report.notes[:0] = notes
        if watch is not None and path.endswith(".py"):
            report.notes += watch.notes(path)
        return report

    with blaming(name), watching() if invariant else nullcontext() as watch:
        yield noted


def check_target(
    name: str, invariant: bool, source: Source, mask: str | None, lengths: str | None, huge: bool
) -> Report:
    notes: list[str] = []
    with examining(name, invariant, notes) as noted:
        target = load_target(name, invariant, source.dtype, with_head=True)
        x, padding = load_batch(source, target, notes), {}
        for role, path in (("mask", mask), ("lengths", lengths)):
            if path:
                marks = np.asarray(read(path, source.options, notes))[: source.rows]
                marks = marks if role == "mask" else marks.ravel()
                padding[role] = marks if target.framework == "onnx" else as_tensor(marks, target)
        if target.framework == "onnx" and "attention_mask" in x and len(padding) == 1:
            x, padding = feeds.masked(x, target.model.inputs, **padding), {"mask": "attention_mask"}
        whole = target.call if target.language_model is None else target.language_model
        return noted(check_with(target.call, whole, x, axis=source.axis, huge=huge, **padding))


def locate_target(name: str, invariant: bool, source: Source) -> Report:
    notes: list[str] = []
    with examining(name, invariant, notes) as noted:
        target = load_target(name, invariant, source.dtype)
        if target.framework not in ("torch", "tensorflow", "onnx"):
            raise ValueError(f"{name} uses neither torch nor TensorFlow; try samebits check")
        locate = importlib.import_module(f"samebits.{target.framework}").locate
        return noted(locate(target.call, load_batch(source, target, notes), axis=source.axis))


def snoop_target(
    name: str, invariant: bool, source: Source, time: Any, by: Sequence[Any], form: str, **options: Any
) -> Report:
    """`form` is how the function takes a table: "pandas", "index" or "polars". The options are snoop's."""
    assert source.path is not None
    notes: list[str] = []
    with examining(name, invariant, notes) as noted:
        target = load_target(name, invariant)
        if target.input_name == "input_features":
            raise ValueError(f"{name} takes whole clips of sound, which snoop cannot cut; try samebits check")
        if (text := text_for(target, source.path, source.options.encoding)) is not None:
            data = tokens([text], target)["input_ids"][0].numpy()
        else:
            data = read_for(
                target, source.path, replace(source.options, keys=(time, *by) if time else ()), notes
            )
        is_array = isinstance(data, np.ndarray)
        if is_array:
            time, *by = (int(key) if key and key.isdecimal() else key for key in (time, *by))
        else:
            time, by = time_column(data, time), [find_column(key, data.columns, "--by") for key in by]
            data = data if time is None or data.empty else oldest_first(data, time, by, notes)
        call = target.call if target.model is None else forecaster(target, source.columns, [time, *by])
        data = data if is_array else shaped_for(call, data, time, form)
        return noted(snoop(call, data, time, by=by, **options))
