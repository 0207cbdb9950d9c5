"""`samebits snoop`."""

import argparse
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from samebits._cli._batch import add_target_arguments, as_tensor, numeric_columns, text_for, tokens, windows
from samebits._cli._reading import read_data
from samebits._cli._reporting import check_page_path, publish, working
from samebits._cli._targets import Target, blaming, load_target
from samebits._experiments.nested import leaves
from samebits._tables.names import TIME_NAMES, find_column, fold, split_names


def add_parser(commands: Any) -> None:
    summary = "find outputs that later rows can change: look-ahead, and rounding that follows the length"
    parser = commands.add_parser("snoop", help=summary, description=summary)
    add_target_arguments(parser, "a CSV, TSV, Parquet, xlsx or npy file, or a .txt file for a text model")
    parser.add_argument("--time", metavar="COLUMN", help="default: the column of dates")
    parser.add_argument("--by", metavar="COLUMNS", help="what tells a panel's series apart, such as ticker")
    parser.add_argument("--exempt", metavar="COLUMNS", help="outputs that are meant to look ahead")
    parser.add_argument("--start", metavar="TIME", help="compare no output before this time")
    parser.add_argument("--cuts", metavar="N", help="how many cuts to try, or all")
    parser.add_argument(
        "--columns", metavar="NAMES", help="a model's input columns; default: the numeric ones"
    )
    parser.add_argument("--polars", action="store_true", help="give the function a Polars frame")
    parser.add_argument("--index", action="store_true", help="give the function the time as the pandas index")
    parser.set_defaults(run=_run)


def _time_column(frame: Any, name: str | None) -> Any:
    if name is not None:
        return find_column(name, frame.columns, "--time")
    dated = [column for column in frame.columns if frame[column].dtype.kind == "M"]
    named = [column for column in dated or frame.columns if fold(column) in TIME_NAMES[:3]]
    if len(named or dated) > 1:
        raise ValueError(f"several columns hold times ({', '.join(named or dated)}); choose one with --time")
    return next(iter(named or dated), None)


def _oldest_first(frame: Any, time: Any, by: list[Any], notes: list[str]) -> Any:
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


def _forecaster(target: Target, columns: str | None, keys: list[Any]) -> Callable[[Any], Any]:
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


def _run(arguments: argparse.Namespace) -> int:
    from samebits._audit.snoop import snoop

    path = arguments.data or arguments.data_flag
    if path is None:
        raise ValueError("give a data file after the target")
    check_page_path(arguments, path, arguments.target.rpartition(":")[0])
    notes: list[str] = []
    cuts = int(arguments.cuts) if (arguments.cuts or "").isdecimal() else arguments.cuts
    time: Any = arguments.time
    by: list[Any] = split_names(arguments.by)
    with working(), blaming(arguments.target):
        target = load_target(arguments.target, arguments.invariant)
        if (text := text_for(target, path, arguments.encoding)) is not None:
            data = tokens([text], target)["input_ids"][0].numpy()
        else:
            data = read_data(path, arguments, notes, [time, *by] if time else ())
        if isinstance(data, np.ndarray):
            time, *by = (int(name) if name and name.isdecimal() else name for name in (time, *by))
            call = _forecaster(target, None, []) if target.model is not None else target.call
        else:
            time, by = _time_column(data, time), [find_column(name, data.columns, "--by") for name in by]
            data = data if time is None or data.empty else _oldest_first(data, time, by, notes)
            call = (
                _forecaster(target, arguments.columns, [time, *by])
                if target.model is not None
                else target.call
            )

            def shape(frame: Any) -> Any:
                if arguments.polars:
                    import polars

                    return polars.from_pandas(frame)
                return (
                    frame.set_index(find_column(time, frame, "--time")) if arguments.index and time else frame
                )

            data = shape(_spelled_for(call, data, shape))
        exempt = split_names(arguments.exempt)
        report = snoop(call, data, time, by=by, exempt=exempt, start=arguments.start, cuts=cuts)
    report.notes[:0] = notes
    return publish(report, arguments)
