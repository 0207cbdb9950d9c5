"""What the handlers of the op table get in place of tensors and sizes while a plan is recorded.

Whatever these do not offer raises, and the op then becomes a call back to Python.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from samebits._ops import arrays, primitives
from samebits._ops.graph import NotRecordable, Size, Value
from samebits.torch import _casts
from samebits.torch._bridge import CPU
from samebits.torch._compile import symbolic
from samebits.torch._compile.steps import DTYPES, mapped

_TORCH_TYPES = {code: dtype for dtype, code in DTYPES.items()}


class Sizes:
    """The symbolic sizes that one plan uses. Each run gets their values as one vector."""

    def __init__(self, vector: Value) -> None:
        self._vector = vector
        self._known: dict[Any, _KnownSize] = {}

    def of(self, size: Any) -> Any:
        expression = symbolic.expression_of(size)
        if isinstance(expression, int):
            return expression
        if expression not in self._known:
            self._known[expression] = _KnownSize(self._vector[len(self._known)], size, self)
        return self._known[expression]

    def listed(self) -> list[Any]:
        return [size.symbolic for size in self._known.values()]


def _typed_like(x: Any) -> Any:
    if isinstance(x, Recorded):
        return torch.empty((1,) * min(x.ndim, 1), dtype=x.dtype, device=CPU)
    return 1 if isinstance(x, Size) else x


def _torch_function(kind: type, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    if function is torch.result_type:
        return function(*map(_typed_like, args))
    if function is torch.atleast_1d and len(args) == 1:
        return args[0] if args[0].ndim else args[0].reshape(1)
    raise NotRecordable(f"{function.__name__} is torch's own")


def _comparison(name: str) -> Callable[["_KnownSize", Any], Any]:
    def compare(size: "_KnownSize", other: Any) -> Any:
        if type(other) is int or isinstance(other, _KnownSize):
            holds = getattr(operator, name)(size.symbolic, getattr(other, "symbolic", other))
            if symbolic.is_certain(holds):
                return True
            if symbolic.is_certain(torch.sym_not(holds)):
                return False
        return getattr(Size, f"__{name}__")(size, other)

    return compare


class _KnownSize(Size):
    """It answers a handler's checks where the graph's guards already decide them."""

    def __init__(self, value: Value, symbolic: Any, sizes: Sizes) -> None:
        super().__init__(value.origin)
        self.symbolic, self._sizes = symbolic, sizes

    def __mul__(self, other: Any) -> Any:
        if type(other) is int or isinstance(other, _KnownSize):
            return self._sizes.of(self.symbolic * getattr(other, "symbolic", other))
        return Size.__mul__(self, other)

    __rmul__ = __mul__
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(_comparison, ("eq", "ne", "lt", "le", "gt", "ge"))
    __hash__: Any = Size.__hash__
    __torch_function__: Any = classmethod(_torch_function)


def plain(x: Any) -> Any:
    return x.value if isinstance(x, Recorded) else x


def as_recorded(x: Any) -> Any:
    return Recorded(x) if type(x) is Value else x


def _unknown(*_: Any) -> NoReturn:
    raise NotRecordable("a value is not known while recording")


class Recorded(Value):
    """A value with torch's dtypes, and with those of a tensor's methods that handlers use."""

    is_cuda = False
    __eq__ = __ne__ = _unknown
    __hash__ = object.__hash__
    __torch_function__: Any = classmethod(_torch_function)

    def __init__(self, value: Value, strides: Sequence[int] | None = None) -> None:
        super().__init__(value.origin, value.type, value.memory)
        self.value, self._strides = value, strides

    def record(self, primitive: Any, arguments: list[Any]) -> Any:
        return mapped(as_recorded, self.value.record(primitive, mapped(plain, arguments)))

    @property
    def core_dtype(self) -> arrays.DType:
        return self.value.dtype

    @property
    def dtype(self) -> Any:
        return _TORCH_TYPES[self.value.dtype]

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.value.shape

    @property
    def slot(self) -> NoReturn:
        raise NotRecordable("only a primitive can unwrap a recorded tensor")

    def size(self, axis: int) -> Any:
        return self.shape[axis]

    def numel(self) -> Any:
        return math.prod(self.shape)

    def stride(self, axis: int) -> int:
        return _unknown() if self._strides is None else self._strides[axis]

    def is_contiguous(self) -> bool:
        """Handlers ask only to pick their result's layout, which in a plan changes nothing but time."""
        if self._strides is None or any(isinstance(size, Size) for size in self.shape[1:]):
            return True
        pairs = zip(self._strides, self.shape, strict=True)
        strides = [stride for stride, size in pairs if isinstance(size, Size) or size != 1]
        return strides == sorted(strides, reverse=True)

    def contiguous(self) -> "Recorded":
        return self

    def reshape(self, *shape: Any) -> "Recorded":
        return Recorded(reshaped(self.value, shape[0] if shape and isinstance(shape[0], Sequence) else shape))

    view = reshape

    def permute(self, order: Sequence[int]) -> "Recorded":
        return Recorded(self.value.permute(order))

    def __getitem__(self, index: Any) -> "Recorded":
        return Recorded(self.value[index])

    def to(self, dtype: torch.dtype) -> "Recorded":
        return Recorded(converted(self.value, dtype))

    def float(self) -> "Recorded":
        return self.to(torch.float32)

    def new_empty(self, shape: Any) -> Any:
        return primitives.empty(self, shape if isinstance(shape, Sequence) else [shape], self.core_dtype)


def converted(x: Value, dtype: torch.dtype) -> Value:
    if not dtype.is_floating_point and _casts.depends_on_cpu(_TORCH_TYPES[x.dtype], dtype):
        raise NotRecordable("the core saturates where torch wraps around")
    return arrays.cast(x, DTYPES[dtype])


def reshaped(x: Value, shape: Sequence[Any]) -> Value:
    """Unlike `x.reshape`, it keeps the sizes that are known, and records nothing if they stay."""
    if x.type.sizes is not None and len(shape) == x.ndim:
        pairs = zip(shape, x.type.sizes, strict=True)
        if all(new is old or (type(new) is type(old) is int and new == old) for new, old in pairs):
            return x
    known = tuple(size if isinstance(size, _KnownSize) else None for size in shape)
    return x.reshape(shape).assuming(x.type._replace(sizes=known))
