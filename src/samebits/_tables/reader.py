"""Reads a file by what is in it, whatever its name."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np

from samebits._experiments.bits import Array
from samebits._tables.dates import looks_like_date
from samebits._tables.options import Options

_NPY = b"\x93NUMPY"
_MOST_BYTES = 1 << 35  # after decompression


def _opener(path: str | os.PathLike[str]) -> tuple[Callable[[], BinaryIO], bytes]:
    """A way to read the file's contents from the start, and their first bytes."""
    if Path(path).is_dir():
        raise ValueError("it is a folder, not a file")
    piped = None
    if path == "-" or (Path(path).exists() and not Path(path).is_file()):
        piped = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    elif os.path.getsize(path) > _MOST_BYTES:
        raise ValueError(f"it is larger than {_MOST_BYTES >> 30} GiB, and would not fit in memory")

    def raw() -> BinaryIO:
        return open(path, "rb") if piped is None else io.BytesIO(piped)

    def unzipped() -> BinaryIO:
        return cast(BinaryIO, gzip.open(path if piped is None else raw()))

    with raw() as stream:
        opener = unzipped if stream.read(2) == b"\x1f\x8b" else raw
    with opener() as stream:
        return opener, stream.read(8)


def read(path: str | os.PathLike[str], options: Options, notes: list[str]) -> Any:
    """A pandas frame, or an array from an npy file. `notes` gets whatever was assumed or left out."""
    try:
        opener, head = _opener(path)
        if head.startswith(_NPY):
            with opener() as stream:
                return np.lib.format.read_array(stream, allow_pickle=False)
        return _with_zone(_read_table(opener, head, options, notes), options.timezone)
    except FileNotFoundError:
        raise FileNotFoundError(f"{path}: no such file") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path}: it is damaged or cut short ({error})") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _read_table(opener: Callable[[], BinaryIO], head: bytes, options: Options, notes: list[str]) -> Any:
    try:
        from samebits._tables._delimited import read_delimited
        from samebits._tables._typing import typed
        from samebits._tables._workbook import read_workbook
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"reading tables needs {error.name}; install it with: pip install 'samebits[tables]'"
        ) from None
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError("it is an old or password-protected Excel file; save it as xlsx or CSV")
    if head.startswith(b"PAR1"):
        with opener() as stream:
            return _read_parquet(stream, options)
    if head.startswith(b"PK\x03\x04"):
        with opener() as stream:
            return typed(read_workbook(stream, options), None, options, notes)
    return typed(*read_delimited(opener, options, notes), options, notes)


def _read_parquet(stream: BinaryIO, options: Options) -> Any:
    import pyarrow as pa
    import pyarrow.parquet

    from samebits._tables._layout import column_names
    from samebits._tables._typing import to_dates, to_series

    try:
        table = pyarrow.parquet.ParquetFile(stream).read(use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"it is not a readable Parquet file ({error})") from None
    columns = {}
    for name, column in zip(column_names(table.column_names, 0), table.columns, strict=True):
        if name.startswith("__index_level_"):  # pandas saved its unnamed index
            if not pa.types.is_temporal(column.type):
                continue
            name = "index"
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pa.types.is_date(column.type):
            column = column.cast(pa.timestamp("us"))
        first = column.drop_null()[:1].to_pylist() if "string" in str(column.type) else None
        is_date = first and looks_like_date(first[0]) and name not in options.text
        columns[name] = to_dates(name, column, options) if is_date else to_series(column)
    return sys.modules["pandas"].DataFrame(columns, copy=False)


def _with_zone(frame: Any, zone: str | None) -> Any:
    for name, column in frame.items() if zone else ():
        if column.dtype.kind == "M":
            try:
                frame[name] = column.dt.tz_convert(zone) if column.dt.tz else column.dt.tz_localize(zone)
            except (KeyError, OSError):
                raise ValueError(f"--timezone {zone!r} is not a zone such as America/New_York") from None
            except ValueError as error:
                raise ValueError(f"column {name!r} has a time that is unclear in {zone}: {error}") from None
    return frame


def as_frame(data: Any) -> Any:
    """An array as a table. Without field names, its columns are named 0, 1 and so on."""
    import pandas as pd

    if not isinstance(data, np.ndarray):
        return data
    array: Array = np.atleast_1d(data).astype(data.dtype.newbyteorder("="))
    return pd.DataFrame(array if array.dtype.names else array.reshape(len(array), -1)).rename(columns=str)
