"""The native core. Private: users call the NumPy API or a framework front end.

An array is a NumPy array or a registered tensor, with any strides. A result is a new array of the same kind
as the first array argument. Half types compute in float32. Bad shapes raise ValueError, bad dtypes TypeError
and bad axes IndexError.
"""

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

_Array: TypeAlias = Any

MAX_THREADS: int

class DType(enum.Enum):
    float32 = 0
    float64 = 1
    float16 = 2
    bfloat16 = 3
    boolean = 4
    int8 = 5
    int16 = 6
    int32 = 7
    int64 = 8
    uint8 = 9
    uint16 = 10
    uint32 = 11
    uint64 = 12

class FloatEnvironment:
    """Round to nearest with subnormals on, on this thread, for the length of a `with` block."""

    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...

def set_thread_count(count: int, chosen: bool, /) -> None: ...
def thread_count() -> int: ...
def attach_openmp(library_path: str, /) -> None: ...
def available_isas() -> list[str]: ...
def current_isa() -> str: ...
def select_isa(name: str, /) -> None: ...
def register_tensors(
    type: type,
    exchange: object,
    allocators: Mapping[DType, Callable[[tuple[int, ...], tuple[int, ...]], Any]],
) -> None:
    """Accept `type`, through DLPack's C exchange table. Allocators take shape and strides."""

def count_floats(
    values: object, types: tuple[type, ...], is_lazy: Callable[[Any], bool] | None = None
) -> int:
    """In nested tuples and lists; -1 unless each tensor is readable, of one of `types`, and not lazy."""

class Shortcuts:
    def __init__(
        self,
        table: dict[Any, Callable[..., Any]],
        conditions: Sequence[Sequence[tuple[Callable[[], object], object]]],
        plain_types: tuple[type, ...],
        is_lazy: Callable[[Any], bool],
        guard: Callable[[], object],
        declined: tuple[type[Exception], ...],
    ) -> None:
        """A condition holds if any of its functions gives the value beside it."""

    def run(self, function: object, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
        """Calls `table[function]` while a new `guard()` lives, if the conditions hold and tensors are plain.

        Otherwise, or if the call raises one of `declined`, gives NotImplemented.
        """

def stand_in_for_bfloat16(dtype: object, /) -> None:
    """The NumPy dtype of bfloat16 results while NumPy has none of that name."""

def dtype_of(x: _Array, /) -> DType: ...
def empty(like: _Array, shape: Sequence[int], dtype: DType, /) -> _Array: ...

class _Unary(Protocol):
    """The result has `dtype`, or else that of `out` or of x. Any input converts to its compute type."""

    def __call__(self, x: _Array, out: _Array = None, dtype: DType | None = None) -> _Array: ...

class _Binary(Protocol):
    """As _Unary, with broadcasting and no promotion. Either argument may be a Python number."""

    def __call__(self, a: _Array, b: _Array, out: _Array = None, dtype: DType | None = None) -> _Array: ...

identity: _Unary
sqrt: _Unary
rsqrt: _Unary
reciprocal: _Unary
square: _Unary
relu: _Unary
exp: _Unary
log: _Unary
tanh: _Unary
sigmoid: _Unary
erf: _Unary
gelu: _Unary
gelu_tanh: _Unary
silu: _Unary
sin: _Unary
cos: _Unary
expm1: _Unary
log1p: _Unary
exp2: _Unary
log2: _Unary
log10: _Unary
tan: _Unary
asin: _Unary
acos: _Unary
atan: _Unary
sinh: _Unary
cosh: _Unary
asinh: _Unary
acosh: _Unary
atanh: _Unary
erfc: _Unary
erfinv: _Unary
softplus: _Unary
lgamma: _Unary
digamma: _Unary

add: _Binary
subtract: _Binary
multiply: _Binary
divide: _Binary
maximum: _Binary
minimum: _Binary
pow: _Binary
atan2: _Binary
hypot: _Binary

class Formula:
    """Elementwise steps in one pass; see samebits._ops.formula. Calls are as for _Binary."""

    def __init__(
        self, inputs: int, steps: Sequence[float | tuple[str, list[int]]], round_each_step: bool
    ) -> None: ...
    def __call__(self, *inputs: _Array, out: _Array = None, dtype: DType | None = None) -> _Array: ...

def adam(
    param: _Array,
    grad: _Array,
    mean: _Array,
    square: _Array,
    beta1: float,
    beta2: float,
    decay: float,
    bias: float,
    eps: float,
    rate: float,
    /,
) -> None:
    """Updates the moments, and sets param to param decay + mean rate / (sqrt(square) / bias + eps).

    The arrays are separate, contiguous, of one shape, and all float32 or all float64.
    """

class _Scatter(Protocol):
    """Combines source[..., i, ...] into out[..., index[..., i, ...], ...], in float64 and in order of i.

    `index` is int64 and broadcasts to `source`, which has the shape of `out` except along the axis.
    """

    def __call__(self, out: _Array, axis: int, index: _Array, source: _Array) -> _Array: ...

scatter_add: _Scatter
scatter_multiply: _Scatter
scatter_maximum: _Scatter
scatter_minimum: _Scatter

def matmul(a: _Array, b: _Array, bias: _Array = None, wide: bool = False, out: _Array = None) -> _Array:
    """With NumPy's shape rules. `bias` has one value a column. `wide` runs the chains in float64.

    `out` must share no memory with the other arguments.
    """

def linear(x: _Array, weight: _Array, bias: _Array = None) -> _Array:
    """matmul(x, weight.T, bias)."""

def sum(
    x: _Array,
    axes: Sequence[int],
    keepdims: bool = False,
    dtype: DType | None = None,
    divisor: float = 1.0,
    centre: _Array = None,
) -> _Array:
    """The float64 sum of x, or of (x - float64 centre)^2, over `divisor`, rounded to `dtype`."""

def cumsum(x: _Array, axis: int, dtype: DType | None = None) -> _Array: ...
def cumprod(x: _Array, axis: int, dtype: DType | None = None) -> _Array: ...
def softmax(x: _Array, axis: int) -> _Array: ...
def log_softmax(x: _Array, axis: int) -> _Array: ...
def safe_softmax(x: _Array, axis: int) -> _Array:
    """A row of -inf gives zeros."""

def layer_norm(x: _Array, weight: _Array, bias: _Array, eps: float) -> _Array:
    """Along the last axis. Weight and bias may be None."""

def layer_norm_with_statistics(
    x: _Array, weight: _Array, bias: _Array, eps: float
) -> tuple[_Array, _Array, _Array]:
    """Also each row's mean and reciprocal deviation, in the compute type."""

def standardise(
    x: _Array, centre: _Array, scale: _Array, weight: _Array, bias: _Array, out: _Array = None
) -> _Array:
    """(x - centre) * scale * weight + bias, broadcast. Weight and bias may be numbers."""

def rms_norm(x: _Array, weight: _Array, bias: _Array, eps: float) -> _Array: ...
def attention(
    q: _Array, k: _Array, v: _Array, mask: _Array = None, causal: bool = False, scale: float | None = None
) -> _Array:
    """On [batch, heads, positions, depth]. Keys and values may have fewer heads, each shared by a group."""

def attention_with_log_sums(
    q: _Array, k: _Array, v: _Array, mask: _Array = None, causal: bool = False, scale: float | None = None
) -> tuple[_Array, _Array]: ...
def attention_backward(
    grad: _Array,
    q: _Array,
    k: _Array,
    v: _Array,
    mask: _Array = None,
    causal: bool = False,
    scale: float | None = None,
) -> tuple[_Array, _Array, _Array]:
    """The gradients of q, k and v, each with as many heads as q."""

def recurrent(
    x: _Array,
    y: _Array,
    h: _Array,
    c: _Array,
    w_x: _Array,
    w_h: _Array,
    bias_x: _Array = None,
    bias_h: _Array = None,
    reverse: bool = False,
    batch_sizes: Sequence[int] | None = None,
    bias: _Array = None,
    save: bool = False,
) -> tuple[_Array, ...]:
    """One direction of an LSTM layer, or of a GRU layer if c is None. Fills y; returns the last h and c.

    x is [steps, rows, inputs], or [sum(batch_sizes), inputs] when packed. `bias` is Keras's one
    LSTM bias, added after both products. With `save`, a third result holds what `recurrent_backward` needs: a
    row for each row of each step, which starts with the h that entered it.
    """

def recurrent_backward(
    saved: _Array, dy: _Array, dh: _Array, dc: _Array, w_h: _Array, reverse: bool, batch_sizes: Sequence[int]
) -> tuple[_Array, _Array, _Array, _Array]:
    """The gradients of x w_x + bias_x, of h w_h + bias_h, and of the first h and c, in the compute type."""

def convolution(
    x: _Array,
    weights: _Array,
    bias: _Array,
    out: _Array,
    geometry: Sequence[tuple[int, int, int, int, int]],
    groups: int,
) -> None:
    """Fills `out`. Each spatial axis has (taps, stride, dilation, leading padding, spread)."""

def convolution_weight_gradient(
    x: _Array, weights: _Array, grad: _Array, geometry: Sequence[tuple[int, int, int, int, int]], groups: int
) -> None:
    """Fills `weights`. The batch and spatial axes of `grad` must merge into one."""

def draw(out: _Array, normal: bool, key: int, low: int, high: int, coordinates: Sequence[_Array], /) -> None:
    """Fills a dense `out` with Philox words, or uniform or normal floats. See docs/random.md."""

_Windows: TypeAlias = Sequence[Sequence[tuple[int, int, int, int]]]

def pool_average(x: _Array, windows: _Windows, out: _Array) -> None:
    """Fills `out`. Along each spatial axis, each output has (start, count, step, divisor). No half types."""

def pool_max(x: _Array, windows: _Windows, out: _Array, indices: _Array = None) -> None: ...
