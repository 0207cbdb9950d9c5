"""Reads a model's file and its tensors.

The weights are cut out before protobuf parses the rest, and go straight into arrays. Parsing them too would
hold each of them twice more.
"""

import io
import math
import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from samebits._ops.arrays import as_array
from samebits.onnx._types import numpy_dtype

# The numbers of the fields that lead to a weight's bytes: the graph, an initialiser and its raw data.
_GRAPH, _INITIALISER, _RAW_DATA = 7, 5, 9
_VARINT, _SIZED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}
_WORTH_MAPPING = 1 << 18  # bytes
_FRESH_PAGES = mmap.MAP_PRIVATE | getattr(mmap, "MAP_POPULATE", 0)


def _read_varint(file: BinaryIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        number |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return number
    raise DecodeError


def _fields(file: BinaryIO, start: int, end: int) -> Iterator[tuple[int | None, int, int, int]]:
    """Of a protobuf message: each field's number if it has a size, its start, its content's, and its end."""
    while start < end:
        file.seek(start)
        number, kind = divmod(_read_varint(file), 8)
        if kind not in (_VARINT, _SIZED, *_FIXED_SIZES):
            raise DecodeError
        value = _FIXED_SIZES.get(kind) or _read_varint(file)
        content = file.tell()
        stop = content if kind == _VARINT else content + value
        if stop > end:
            raise DecodeError
        yield number if kind == _SIZED else None, start, content, stop
        start = stop


class ModelFile:
    """`proto` is the model, without the raw data of its graph's initialisers."""

    def __init__(self, file: BinaryIO, path: Path | None) -> None:
        self._file, self._path = file, path
        self._spans: list[tuple[int, int] | None] = []  # of each initialiser's raw data
        self.proto = onnx.ModelProto()
        try:
            self._parse()
        except DecodeError:
            raise ValueError("it is cut short, damaged, or not an ONNX file") from None
        if not self.proto.HasField("graph"):
            raise ValueError("it holds no graph")

    def _bytes(self, start: int, stop: int) -> bytes:
        self._file.seek(start)
        return self._file.read(stop - start)

    def _merge(self, message: Any, start: int, end: int, left_out: int) -> list[tuple[int, int]]:
        """Parses all but one field of a message, and gives the places of that field's contents."""
        kept, spans = [], []
        for number, first, content, stop in _fields(self._file, start, end):
            if number == left_out:
                spans.append((content, stop))
            else:
                kept.append(self._bytes(first, stop))
        message.MergeFromString(b"".join(kept))
        return spans

    def _parse(self) -> None:
        for graph in self._merge(self.proto, 0, self._file.seek(0, io.SEEK_END), _GRAPH):
            for tensor in self._merge(self.proto.graph, *graph, _INITIALISER):
                spans = self._merge(self.proto.graph.initializer.add(), *tensor, _RAW_DATA)
                self._spans.append(spans[-1] if spans else None)

    def initialisers(self) -> dict[str, NDArray[Any]]:
        """Of the main graph."""
        tensors = zip(self.proto.graph.initializer, self._spans, strict=True)
        return {tensor.name: self.array(tensor, span) for tensor, span in tensors}

    def array(self, tensor: onnx.TensorProto, span: tuple[int, int] | None = None) -> NDArray[Any]:
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError(f"has the shape {list(tensor.dims)}")
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                array = self._external(tensor)
            elif span:
                array = _read_array(self._file, tensor, *span)
            else:
                array = _listed_array(tensor)
        except ValueError as error:
            raise ValueError(f"the tensor {tensor.name!r} {error}") from None
        return as_array(array)

    def _external(self, tensor: onnx.TensorProto) -> NDArray[Any]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        path = self._beside_the_model(location)
        offset, length = entries.get("offset", "0"), entries.get("length", str(_size_in_bytes(tensor)))
        if not (offset.isdecimal() and length.isdecimal()):
            raise ValueError(f"has the offset {offset!r} and the length {length!r} in {location!r}")
        if int(offset) + int(length) > path.stat().st_size:
            raise ValueError(f"ends at byte {int(offset) + int(length)} of {location!r}, which is shorter")
        with path.open("rb") as file:
            return _read_array(file, tensor, int(offset), int(offset) + int(length))

    def _beside_the_model(self, location: str) -> Path:
        if self._path is None:
            raise ValueError(f"is in the file {location!r}; pass the model's path in place of its bytes")
        path = Path(os.path.realpath(self._path.parent / location))
        # In a download cache, the model and its data are both links into another folder.
        folders = self._path.parent.resolve(), self._path.resolve().parent
        leaves = os.path.isabs(location) or os.path.normpath(location).split(os.sep)[0] == os.pardir
        if leaves or not any(map(path.is_relative_to, folders)):
            raise ValueError(f"is in {location!r}, which is not a relative path inside the model's folder")
        if not path.is_file():
            raise FileNotFoundError(f"{self._path}: its external data, {location!r}, is not a file beside it")
        return path


def _size_in_bytes(tensor: onnx.TensorProto) -> int:
    return math.prod(tensor.dims) * numpy_dtype(tensor.data_type).itemsize


def _read_array(file: BinaryIO, tensor: onnx.TensorProto, start: int, stop: int) -> NDArray[Any]:
    if stop - start != (size := _size_in_bytes(tensor)):
        raise ValueError(f"has {stop - start} bytes, but its shape {list(tensor.dims)} needs {size}")
    # The allocator might keep the memory of a weight that has been packed. A mapping goes back at once.
    memory = mmap.mmap(-1, size, _FRESH_PAGES) if size >= _WORTH_MAPPING else None
    array = np.ndarray(tuple(tensor.dims), numpy_dtype(tensor.data_type), memory)
    file.seek(start)
    if file.readinto(array.reshape(-1).view(np.uint8)) != size:  # type: ignore[attr-defined]
        raise ValueError("was cut short while it was read")
    return array


def _listed_array(tensor: onnx.TensorProto) -> NDArray[Any]:
    try:
        return onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError):
        raise ValueError(f"does not hold the values of its shape {list(tensor.dims)}") from None
