"""ONNX's element types, and the inputs and outputs that a graph declares."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from samebits._ops.arrays import DType
from samebits._ops.graph import Type
from samebits._ops.table import Unsupported

DTYPES: dict[int, DType] = {
    TensorProto.FLOAT: DType.float32,
    TensorProto.DOUBLE: DType.float64,
    TensorProto.FLOAT16: DType.float16,
    TensorProto.BFLOAT16: DType.bfloat16,
    TensorProto.BOOL: DType.boolean,
    **{
        getattr(TensorProto, f"{sign}INT{bits}"): DType[f"{sign.lower()}int{bits}"]
        for sign in ("", "U")
        for bits in (8, 16, 32, 64)
    },
}
CODES = {dtype: code for code, dtype in DTYPES.items()}


def element_name(code: int) -> str:
    return (
        TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else f"type {code}"
    )


# As the standard spells the types that an op takes.
NAMES = {dtype: f"tensor({element_name(code)})" for code, dtype in DTYPES.items()}


def core_dtype(code: int) -> DType:
    if code not in DTYPES:
        raise Unsupported(f"has no kernel for {element_name(code)}")
    return DTYPES[code]


def numpy_dtype(dtype: int | DType) -> np.dtype[Any]:
    return onnx.helper.tensor_dtype_to_np_dtype(CODES[dtype] if isinstance(dtype, DType) else dtype)


def tensor_in(proto: onnx.TypeProto) -> Any:
    """The type of the tensors, inside any sequence or optional. None if there is none."""
    kind = proto.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return tensor_in(getattr(proto, kind).elem_type)
    return proto.tensor_type if kind == "tensor_type" else None


def _type_name(proto: onnx.TypeProto) -> str:
    kind = proto.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        inner = _type_name(getattr(proto, kind).elem_type)
        return f"seq({inner})" if kind == "sequence_type" else f"optional({inner})"
    if kind == "tensor_type":
        return f"tensor({element_name(proto.tensor_type.elem_type)})"
    return (kind or "undefined").removesuffix("_type")


def _size(dimension: Any) -> int | str | None:
    is_fixed = dimension.HasField("dim_value") and dimension.dim_value >= 0
    return dimension.dim_value if is_fixed else dimension.dim_param or None


@dataclass(frozen=True)
class Declared:
    """An input or an output. `dtype` is that of its tensors, and `shape` is None if even the rank is open."""

    name: str
    type_name: str
    dtype: DType | None
    shape: tuple[int | str | None, ...] | None

    @staticmethod
    def of(name: str, proto: onnx.TypeProto) -> "Declared":
        tensor = tensor_in(proto)
        has_shape = tensor is not None and tensor.HasField("shape")
        dtype = None if tensor is None else DTYPES.get(tensor.elem_type)
        shape = tuple(map(_size, tensor.shape.dim)) if has_shape else None
        return Declared(name, _type_name(proto), dtype, shape)

    @property
    def is_tensor(self) -> bool:
        return self.type_name.startswith("tensor")

    @property
    def type(self) -> Type:
        if not self.is_tensor or self.shape is None:
            return Type(self.dtype if self.is_tensor else None)
        return Type(self.dtype, tuple(size if isinstance(size, int) else None for size in self.shape))


def type_proto(kind: Type) -> onnx.TypeProto:
    """With the dtype, the rank and the fixed sizes."""
    if kind.dtype is None:
        return onnx.TypeProto()
    shape = None if kind.sizes is None else [size if type(size) is int else None for size in kind.sizes]
    return onnx.helper.make_tensor_type_proto(CODES[kind.dtype], shape)
