"""DLPack's C exchange table, for memory that an emulated GPU borrows from the host."""

import ctypes
import threading
from ctypes import POINTER, c_int, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

import numpy as np

CUDA = 2
TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
UNKNOWN_TYPE = 3


class _Tensor(ctypes.Structure):
    _fields_ = [
        ("data", c_void_p),
        *((name, c_int32) for name in ("device_type", "device_id", "ndim")),
        *[("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)],
        *((name, POINTER(c_int64)) for name in ("shape", "strides")),
        ("byte_offset", c_uint64),
    ]


_Describe = ctypes.PYFUNCTYPE(c_int, ctypes.py_object, POINTER(_Tensor))
_CurrentStream = ctypes.PYFUNCTYPE(c_int, c_int, c_int32, POINTER(c_void_p))


class _Table(ctypes.Structure):
    _fields_ = [
        *[("major", c_uint32), ("minor", c_uint32), ("older", c_void_p), ("unused", c_void_p * 3)],
        *[("describe", _Describe), ("current_stream", _CurrentStream)],
    ]


_NAME = b"dlpack_exchange_api"
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_tables = []  # the core keeps pointers to them
_latest = threading.local()  # and reads a tensor's sizes just after it is described


def _memory_of(x):
    """The start and the bytes of its storage, its own start, and its strides in elements."""
    if not isinstance(x, np.ndarray):
        storage = x.untyped_storage()
        start = storage.data_ptr()
        return start, storage.nbytes(), start + x.storage_offset() * x.itemsize, x.stride()
    owner = x
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    low, high = np.lib.array_utils.byte_bounds(owner)
    return low, high - low, x.ctypes.data, [stride // x.itemsize for stride in x.strides]


def exchange_table(unwrap, lend, stream_of):
    def describe(tensor, out):
        x, device = unwrap(tensor)
        storage, size, start, strides = _memory_of(x)
        name = x.dtype.name if isinstance(x, np.ndarray) else str(x.dtype).removeprefix("torch.")
        code = TYPE_CODES.get(name.rstrip("0123456789"), UNKNOWN_TYPE)
        _latest.sizes = sizes = [(c_int64 * x.ndim)(*values) for values in (x.shape, strides)]
        data = lend(storage, size, device) + start - storage if size else None
        out[0] = _Tensor(data, CUDA, device, x.ndim, code, 8 * x.itemsize, 1, *sizes, 0)
        return 0

    def current_stream(device_type, device, out):
        out[0] = stream_of(device)
        return 0

    _tables.append(_Table(1, 3, describe=_Describe(describe), current_stream=_CurrentStream(current_stream)))
    return _new_capsule(ctypes.addressof(_tables[-1]), _NAME, None)
