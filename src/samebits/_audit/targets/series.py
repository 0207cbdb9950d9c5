"""A table as a time series, and a model as a pipeline, for `snoop`."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samebits._audit.experiments.nested import leaves
from samebits._audit.tables.names import TIME_NAMES, find_column, fold
from samebits._audit.targets.inputs import as_tensor, numeric_columns, windows
from samebits._audit.targets.loading import Target


def time_column(frame: Any, name: str | None) -> Any:
    if name is not None:
        return find_column(name, frame.columns, "--time")
    dated = [column for column in frame.columns if frame[column].dtype.kind == "M"]
    named = [column for column in dated or frame.columns if fold(column) in TIME_NAMES[:3]]
    if len(named or dated) > 1:
        raise ValueError(f"several columns hold times ({', '.join(named or dated)}); choose one with --time")
    return next(iter(named or dated), None)


def oldest_first(frame: Any, time: Any, by: list[Any], notes: list[str]) -> Any:
    if frame[time].hasnans:
        raise ValueError(f"data row {int(frame[time].isna().argmax()) + 1} has no {time!r}")
    if frame[time].dtype.kind not in "iufM":
        raise ValueError(
            f"{time!r} holds {frame[time].iloc[0]!r}, not times; give their spelling with --date-format"
        )
    repeated = frame.duplicated([time, *by])
    if repeated.any():
        others = [name for name in frame.columns if frame[name].dtype.kind == "O" and name not in by]
        if series := next((name for name in others if not frame.duplicated([time, *by, name]).any()), None):
            raise ValueError(
                f"duplicate key: {frame[time][repeated].iloc[0]} is in several rows, which {series!r} tells "
                f"apart. Pass --by {','.join([*by, series])}"
            )
    times = frame.groupby(by, dropna=False)[time] if by else frame[time]
    if np.all(times.is_monotonic_increasing):
        return frame
    notes.append("The rows were not oldest first, and were put in that order.")
    ordered = frame[::-1] if np.all(times.is_monotonic_decreasing) else frame.sort_values(time, kind="stable")
    return ordered.reset_index(drop=True)


def _spelled_for(call: Callable[[Any], Any], frame: Any, shape: Callable[[Any], Any]) -> Any:
    """Renames each column that the function asks for in another letter case or spacing."""
    for _ in frame.columns:
        try:
            call(shape(frame[:2000].copy()))
            break
        except Exception as error:
            asked = re.findall(r"""['"]([^'"]+)['"]""", str(error).partition("valid columns")[0])
            asked += re.findall(r"Column not found: ([^'\"]+)", str(error))
            names = {
                old: new for new in asked for old in frame.columns if old != new and fold(old) == fold(new)
            }
            if not names:
                break
            frame = frame.rename(columns=names)
    return frame


def shaped_for(call: Callable[[Any], Any], frame: Any, time: Any, form: str) -> Any:
    """The table as the function takes it."""

    def shape(frame: Any) -> Any:
        if form == "index" and time:
            return frame.set_index(find_column(time, frame, "--time"))
        return frame if form != "polars" else polars.from_pandas(frame)

    if form == "polars":
        try:
            import polars
        except ModuleNotFoundError:
            raise ModuleNotFoundError("--polars needs polars; install it with: pip install polars") from None
    return shape(_spelled_for(call, frame, shape))


def forecaster(target: Target, columns: Sequence[str], keys: list[Any]) -> Callable[[Any], Any]:
    """A model as a pipeline: a Keras model on trailing windows, and any other on the whole sequence."""

    def predict(values: Any) -> Any:
        if hasattr(target.model, "inputs"):
            return target.call(as_tensor(windows(values, target), target))
        sequence = values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values
        return {path[-1]: leaf for path, leaf in leaves(target.call(as_tensor(sequence[None], target)))}

    def pipeline(data: Any) -> Any:
        if isinstance(data, np.ndarray):
            return predict(data)
        if len(keys) > 1:
            raise ValueError("--by needs a function; a model file does not say how to treat a panel")
        return predict(numeric_columns(data.drop(columns=keys, errors="ignore"), columns))

    return pipeline
