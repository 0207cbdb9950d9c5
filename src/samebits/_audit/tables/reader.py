"""Reads a file by what is in it, whatever its name."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

import numpy as np

from samebits._audit.tables._npy import read_npy
from samebits._audit.tables._size import check_size
from samebits._audit.tables.dates import in_zone
from samebits._audit.tables.options import Options
from samebits._support.extras import needs

_BLOCK_BYTES = 1 << 24


def _in_memory(stream: IO[bytes] | gzip.GzipFile) -> Callable[[], BinaryIO]:
    """For contents whose size is known only once they are read."""
    contents = io.BytesIO()
    while block := stream.read(_BLOCK_BYTES):
        contents.write(block)
        check_size(contents.tell())
    return partial(io.BytesIO, contents.getvalue())


def _opener(path: str | os.PathLike[str]) -> Callable[[], BinaryIO]:
    """A way to read the file's contents from the start."""
    if Path(path).is_dir():
        raise ValueError("it is a folder, not a file")
    opener: Callable[[], BinaryIO] = cast(Any, partial(open, path, "rb"))
    if path == "-":
        opener = _in_memory(sys.stdin.buffer)
    elif Path(path).is_file():
        check_size(os.path.getsize(path))
    else:  # a pipe
        with opener() as stream:
            opener = _in_memory(stream)
    with opener() as stream:
        if stream.read(2) != b"\x1f\x8b":
            return opener
        stream.seek(0)
        return _in_memory(gzip.GzipFile(fileobj=stream))


def read(path: str | os.PathLike[str], options: Options, notes: list[str]) -> Any:
    """A pandas frame, or an array from an npy file. `notes` gets whatever was assumed or left out."""
    try:
        opener = _opener(path)
        with opener() as stream:
            head = stream.read(8)
            if head.startswith(b"\x93NUMPY"):
                stream.seek(0)
                return read_npy(stream)
        with needs("tables", "reading tables"):
            frame = _read_table(opener, head, options, notes)
        for name, dtype in frame.dtypes.items():
            if options.timezone and dtype.kind == "M":
                frame[name] = in_zone(frame[name], name, options.timezone)
        return frame
    except FileNotFoundError:
        raise FileNotFoundError(f"{path}: no such file") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path}: it is damaged or cut short ({error})") from None
    except MemoryError as error:
        raise MemoryError(f"{path}: {str(error) or 'it does not fit in memory'}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _read_table(opener: Callable[[], BinaryIO], head: bytes, options: Options, notes: list[str]) -> Any:
    from samebits._audit.tables._delimited import read_delimited
    from samebits._audit.tables._parquet import read_parquet
    from samebits._audit.tables._typing import typed

    if head.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError("it is an old or password-protected Excel file; save it as xlsx or CSV")
    if head.startswith(b"PAR1"):
        with opener() as stream:
            return read_parquet(stream, options, notes)
    if head.startswith(b"PK\x03\x04"):
        from samebits._audit.tables._workbook import read_workbook  # openpyxl is slow to import

        with opener() as stream:
            return typed(read_workbook(stream, options, notes), None, options, notes)
    return typed(*read_delimited(opener, options, notes), options, notes)


def as_frame(data: Any) -> Any:
    """An array as a table. Without field names, its columns are named 0, 1 and so on."""
    import pandas as pd

    if not isinstance(data, np.ndarray):
        return data
    array = np.atleast_1d(data).astype(data.dtype.newbyteorder("="), copy=False)
    fields = {f"{name} ": array[name] for name in array.dtype.names or ()} or {"": array}
    columns = {}
    for prefix, values in fields.items() if len(array) else ():
        if values.ndim == 1:
            columns[prefix[:-1] or "0"] = values
        else:
            columns |= {f"{prefix}{at}": part for at, part in enumerate(values.reshape(len(array), -1).T)}
    return pd.DataFrame(columns)
