"""The primitives. On arrays, each runs at once; on the values of a recording, it is recorded.

Arrays may have any strides. A result is of the same kind, and on the same device, as the first array
argument. An argument that is written to, such as `out`, comes back as a result. Half types compute in
float32. Bad shapes raise ValueError, bad dtypes TypeError, and bad axes and indices IndexError.
"""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

from samebits._core import DType
from samebits._ops.arrays import A, Array, Operand
from samebits._ops.graph import Extent

# Views

def reshape(x: A, shape: Sequence[Extent]) -> A:
    """One size may be -1. It copies if no strides show that shape."""

def permute(x: A, order: Sequence[int]) -> A: ...
def slice_axis(x: A, axis: int, start: Extent, stop: Extent, step: Extent) -> A:
    """With Python's meanings. A tensor has no negative strides, so it is copied for a negative step."""

def pick(x: A, axis: int, index: Extent) -> A: ...
def broadcast_to(x: A, shape: Sequence[Extent]) -> A: ...

# New arrays, of the kind and on the device of `like`

def empty(like: A, shape: Sequence[Extent], dtype: DType) -> A: ...
def arange(like: A, count: Extent) -> A:
    """As int64, like the next two."""

def size(x: A, axis: int) -> A: ...
def vector(like: A, values: Sequence[Extent]) -> A: ...

# Copies, of any dtype

def copy(x: A, out: Array | None = None) -> A:
    """Row-major, or broadcast into `out`."""

def concatenate(parts: Sequence[Array], axis: Extent) -> Any: ...
def gather(x: A, axis: int, index: Array) -> A:
    """x[..., index[..., i, ...], ...]. The index has x's rank, and broadcasts with its other axes."""

class _Scatter(Protocol):
    """Combines source[..., i, ...] into out[..., index[..., i, ...], ...], in float64 and in order of i.

    `index` is int64 and broadcasts to `source`, which has the shape of `out` except along the axis.
    """

    def __call__(self, out: A, axis: int, index: Array, source: Array) -> A: ...

scatter_add: _Scatter
scatter_multiply: _Scatter
scatter_maximum: _Scatter
scatter_minimum: _Scatter

# Floating elementwise functions

class _Unary(Protocol):
    """The result has `dtype`, or else that of `out` or of x. Any input converts to its compute type."""

    def __call__(self, x: Operand, out: Array | None = None, dtype: DType | None = None) -> Any: ...

class _Binary(Protocol):
    """As _Unary, with broadcasting and no promotion."""

    def __call__(
        self, a: Operand, b: Operand, out: Array | None = None, dtype: DType | None = None
    ) -> Any: ...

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

# Exact elementwise ops

class _Exact(Protocol):
    """The two have one dtype, and broadcast."""

    def __call__(self, a: A, b: Array) -> A: ...

# For integers, which wrap around, and booleans. Division and remainder are Python's.
integer_add: _Exact
integer_subtract: _Exact
integer_multiply: _Exact
integer_floor_divide: _Exact
integer_remainder: _Exact
integer_maximum: _Exact
integer_minimum: _Exact

equal: _Exact
not_equal: _Exact
less: _Exact
less_equal: _Exact

def where(test: A, yes: Array, no: Array) -> A: ...
def convert(x: A, dtype: DType) -> A:
    """Between any dtypes. An integer wraps around; a float saturates, and NaN gives 0."""

# Order and totals

def argsort(x: A, axis: int, descending: bool = False) -> A:
    """Stable in both directions. NaN is the largest, and -0 equals +0."""

def argmax(x: A, axis: Extent) -> A:
    """Of the first NaN, or else of the first extreme."""

def argmin(x: A, axis: Extent) -> A: ...

class _Fold(Protocol):
    """Keeps the dtype. NaN wins, and -0 ranks below +0. No values give the neutral one."""

    def __call__(self, x: A, axes: Sequence[Extent], keepdims: bool = False) -> A: ...

amax: _Fold
amin: _Fold
integer_sum: _Fold
integer_product: _Fold

def integer_cumsum(x: A, axis: int) -> A:
    """As int64."""

def sum(
    x: A,
    axes: Sequence[Extent],
    keepdims: bool = False,
    dtype: DType | None = None,
    divisor: float | Extent = 1.0,
    centre: Operand | None = None,
) -> A:
    """The float64 sum of x, or of (x - float64 centre)^2, over `divisor`, rounded to `dtype`."""

def cumsum(x: A, axis: int, dtype: DType | None = None) -> A: ...
def cumprod(x: A, axis: int, dtype: DType | None = None) -> A: ...

# Rows

def softmax(x: A, axis: int) -> A: ...
def log_softmax(x: A, axis: int) -> A: ...
def safe_softmax(x: A, axis: int) -> A:
    """A row of -inf gives zeros."""

def layer_norm(x: A, weight: Array | None, bias: Array | None, eps: float) -> A:
    """Along the last axis."""

def layer_norm_with_statistics(x: A, weight: Array | None, bias: Array | None, eps: float) -> tuple[A, A, A]:
    """Also each row's mean and reciprocal deviation, in the compute type."""

def standardise(
    x: A, centre: Operand, scale: Operand, weight: Operand, bias: Operand, out: Array | None = None
) -> A:
    """(x - centre) * scale * weight + bias, broadcast."""

# Linear systems, on stacks of float64 matrices. See solving.py.

def lu_factor(a: A) -> tuple[A, A, A]: ...
def cholesky(a: A) -> tuple[A, A]: ...
def solve_triangular(a: A, b: Array, upper: bool = False, unit: bool = False, out: Array | None = None) -> A:
    """`out` may be b itself."""

def row_order(pivots: A, rows: Extent, backwards: bool = False) -> A:
    """0, 1, 2, ... up to `rows`, after each place s is swapped with pivots[..., s], in order or backwards."""

# Products

def matmul(a: A, b: Array, bias: Array | None = None, wide: bool = False, out: Array | None = None) -> A:
    """With NumPy's shape rules. `bias` has one value a column. `wide` runs the chains in float64.

    `out` must share no memory with the other arguments.
    """

def linear(x: A, weight: Array, bias: Array | None = None) -> A:
    """matmul(x, weight.T, bias)."""

def sparse_matmul(starts: A, ends: Array, places: Array, values: Array, b: Array) -> A:
    """matmul(a, b) on the CPU, where row i of a has the values and places from starts[i] up to ends[i]."""

def attention(
    q: A, k: Array, v: Array, mask: Array | None = None, causal: bool = False, scale: float | None = None
) -> A:
    """On [batch, heads, positions, depth]. Keys and values may have fewer heads, each shared by a group."""

def attention_with_log_sums(
    q: A, k: Array, v: Array, mask: Array | None = None, causal: bool = False, scale: float | None = None
) -> tuple[A, A]: ...
def attention_backward(
    grad: A,
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> tuple[A, A, A]:
    """The gradients of q, k and v, each with as many heads as q."""

def masked_attention(
    q: A,
    k: Array,
    v: Array,
    mask: Array | None = None,
    causal: bool = False,
    scale: float | None = None,
    cutoff: float | None = None,
) -> A:
    """On the CPU. Each query leaves out the keys masked by False, -inf or a number up to `cutoff`."""

def masked_attention_backward(
    grad: A,
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    causal: bool = False,
    scale: float | None = None,
    cutoff: float | None = None,
) -> tuple[A, A, A]: ...
def recurrent(
    x: Array,
    y: Array | None,
    h: Array,
    c: Array | None,
    w_x: Array,
    w_h: Array,
    bias_x: Array | None = None,
    bias_h: Array | None = None,
    reverse: bool = False,
    batch_sizes: Sequence[int] | None = None,
    bias: Array | None = None,
    save: bool = False,
    blends: bool = False,
) -> tuple[Any, ...]:
    """One direction of an LSTM layer, or of a GRU layer if c is None. Gives y, filled, and the last h and c.

    x is [steps, rows, inputs], or [sum(batch_sizes), inputs] when packed. `bias` is Keras's one
    LSTM bias, added after both products. With `save`, a fourth result holds what `recurrent_backward` needs:
    a row for each row of each step, which starts with the h that entered it. `blends` picks Keras's GRU.
    """

def recurrent_backward(
    saved: A, dy: Array, dh: Array, dc: Array | None, w_h: Array, reverse: bool, batch_sizes: Sequence[int]
) -> tuple[A, A | None, A, A | None]:
    """The gradients of x w_x + bias_x, of h w_h + bias_h, and of the first h and c, in the compute type.

    An LSTM's second equals its first, and is None.
    """

_Geometry: TypeAlias = Sequence[tuple[Extent, int, int, Extent, int]]

def convolution(x: Array, weights: Array, bias: Array | None, out: A, geometry: _Geometry, groups: int) -> A:
    """Fills `out`. Each spatial axis has (taps, stride, dilation, leading padding, spread)."""

def convolution_weight_gradient(x: Array, weights: A, grad: Array, geometry: _Geometry, groups: int) -> A:
    """Fills `weights`, each from one product over the images and positions of `grad`."""

_Windows: TypeAlias = Sequence[Sequence[tuple[int, int, int, int]]]

def pool_average(x: Array, windows: _Windows, out: A) -> A:
    """Fills `out`. Along each spatial axis, each output has (start, count, step, divisor). No half types."""

def pool_max(x: Array, windows: _Windows, out: Array, indices: Array | None = None) -> Any: ...

# Orthogonal factorisations, of stacks of float64 matrices. _ops/spectral.py describes their results.

def householder(a: A) -> tuple[A, A]: ...
def householder_product(a: A, tau: Array, columns: Extent) -> A: ...
def qr(a: A, complete: bool = False, vectors: bool = False, long_chains: bool = False) -> tuple[Any, A]: ...
def eigh(a: A, vectors: bool = False) -> tuple[A, Any]: ...
def svd(a: A, full: bool = False, vectors: bool = False) -> tuple[Any, A, Any]: ...

# Draws and the optimiser step

def draw(out: A, normal: bool, key: int, low: int, high: int, coordinates: Sequence[Array | None]) -> A:
    """Fills a dense `out` with Philox words, or uniform or normal floats. See docs/random.md."""

def adam(
    param: A,
    grad: Array,
    mean: A,
    square: A,
    beta1: float,
    beta2: float,
    decay: float,
    bias: float,
    eps: float,
    rate: float,
) -> tuple[A, A, A]:
    """Updates the moments, and sets param to param decay + mean rate / (sqrt(square) / bias + eps).

    The arrays are separate, contiguous, of one shape, and all float32 or all float64.
    """
