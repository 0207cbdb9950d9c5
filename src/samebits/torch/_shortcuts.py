"""Common calls that skip the dispatcher when no gradient is needed. This changes time, never bits.

Reaching a handler through the dispatch mode costs several microseconds for each op, and one call such as
`linear` is four or five ops. A shortcut takes the public function's arguments and runs with the modes off. It
returns ORDINARY_ROUTE, or raises, to leave the call to the ordinary route. It may accept an argument that
torch would refuse for its type alone, such as an integer of more than 64 bits.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from samebits._ops import primitives, reduce
from samebits._ops.table import Handler, Unsupported
from samebits.torch import _casts, _internals, _skipping
from samebits.torch._allow import is_allowed_here
from samebits.torch._bridge import FLOATS
from samebits.torch._ops import activation, norm, pooling, recurrent, spectral
from samebits.torch._table import ENTRIES, ORDINARY_ROUTE

# Whole calls that only move data.
_MOVEMENT = """
    __getitem__ cat chunk clone contiguous expand flatten float masked_fill neg permute reshape split squeeze
    stack t transpose unbind unflatten unsqueeze view
"""
_UNARY = "cos exp relu rsqrt sigmoid sin sqrt tanh"
_BINARY = {
    "add": primitives.add,
    "div": primitives.divide,
    "mul": primitives.multiply,
    "sub": primitives.subtract,
    "pow": None,
}


def _handler(name: str) -> Handler:
    handler = ENTRIES[name].handler
    assert handler is not None
    return handler


def _spellings(name: str) -> list[Any]:
    return [function for owner in (torch, Tensor) if callable(function := getattr(owner, name, None))]


def _unary(kernel: Handler) -> Handler:
    def run(x: Tensor, /, inplace: bool = False) -> Tensor:
        return ORDINARY_ROUTE if inplace or x.dtype not in FLOATS else kernel(x)

    return run


def _binary(handler: Handler, kernel: Handler) -> Handler:
    """`kernel` is what `handler` comes to when there is nothing to promote."""

    def run(a: Tensor, b: Any, /) -> Tensor:
        if not isinstance(a, Tensor) or (dtype := a.dtype) not in FLOATS:
            return ORDINARY_ROUTE
        if isinstance(b, Tensor):
            return (
                kernel(a, b) if b.dtype is dtype else handler(a, b) if b.dtype in FLOATS else ORDINARY_ROUTE
            )
        return kernel(a, b) if type(b) is float or type(b) is int else ORDINARY_ROUTE

    return run


def _cast(function: Handler) -> Handler:
    def run(x: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        if x.is_cuda:  # only to a float that takes no care, since the cast below would be in vain
            target = getattr(args[0], "dtype", args[0]) if len(args) == 1 and not kwargs else None
            if target is not x.dtype and (target not in FLOATS or _casts.depends_on_cpu(x.dtype, target)):
                return ORDINARY_ROUTE
        y = function(x, *args, **kwargs)
        if y is x:
            return y
        source, target = x.dtype, y.dtype
        differs = _casts.depends_on_cpu(source, target) or (
            y.is_cuda and _casts.depends_on_gpu(source, target)
        )
        return ORDINARY_ROUTE if differs else y

    return run


def _linear(x: Tensor, weight: Tensor, /, bias: Tensor | None = None) -> Tensor:
    return primitives.linear(x, weight, bias) if bias is None or bias.dtype is x.dtype else ORDINARY_ROUTE


def _addmm(bias: Tensor, a: Tensor, b: Tensor, /) -> Tensor:
    return (
        primitives.matmul(a, b, bias) if a.ndim == b.ndim == 2 and bias.dtype is a.dtype else ORDINARY_ROUTE
    )


def _mean(x: Tensor, /, dim: int, keepdim: bool = False) -> Tensor:
    return reduce.mean(x, (dim,), keepdim)


def _softmax(x: Tensor, /, dim: int, *, _stacklevel: int = 3, dtype: torch.dtype | None = None) -> Tensor:
    if _skipping.is_on():  # the ordinary route looks for attention that is spelled by hand
        return ORDINARY_ROUTE
    return primitives.softmax(x, dim) if dtype is None or dtype is x.dtype else ORDINARY_ROUTE


def _layer_norm(
    x: Tensor,
    shape: Sequence[int],
    /,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    if len(shape) != 1 or shape[0] != x.shape[-1]:
        return ORDINARY_ROUTE
    same = (weight is None or weight.dtype is x.dtype) and (bias is None or bias.dtype is x.dtype)
    return primitives.layer_norm(x, weight, bias, eps) if same else ORDINARY_ROUTE


def _batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    /,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    given = [values for values in (mean, variance, weight, bias) if values is not None]
    if (
        training
        or eps <= 0
        or x.numel() == 0
        or any(values.dtype is not x.dtype or values.ndim != 1 for values in given)
    ):
        return ORDINARY_ROUTE
    return norm.batch_norm(x, weight, bias, mean, variance, training=False, momentum=momentum, eps=eps)[0]


def _max_pool(
    x: Tensor, taps: Any, /, stride: Any, padding: Any, dilation: Any, ceil_mode: bool, return_indices: bool
) -> Tensor:
    """The ordinary route works out indices that nothing will read."""
    if return_indices or x.ndim != 4 or x.dtype not in FLOATS or stride == 0 or type(ceil_mode) is not bool:
        return ORDINARY_ROUTE
    y = pooling.maximum_alone(2, x, taps, () if stride is None else stride, padding, dilation, ceil_mode)
    return y.detach()  # with channels last it is a view, which could not be changed later with gradients


def _dropout(x: Tensor, /, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return x if not training and 0 <= p <= 1 else ORDINARY_ROUTE


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    /,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Only where torch would pick its fused route, whose result is laid out as ours is."""
    if dropout_p or k.shape != v.shape or k.numel() == 0 or not (enable_gqa or q.shape[1] == k.shape[1]):
        return ORDINARY_ROUTE
    if attn_mask is not None and (
        is_causal or attn_mask.ndim not in (2, 4) or attn_mask.dtype not in (torch.bool, q.dtype)
    ):
        return ORDINARY_ROUTE
    if not torch.backends.cuda.flash_sdp_enabled() or not q.stride(-1) == k.stride(-1) == v.stride(-1) == 1:
        return ORDINARY_ROUTE
    if (attn_mask is not None or is_causal) and _skipping.is_on():
        return ORDINARY_ROUTE
    return primitives.attention(q, k, v, attn_mask, is_causal, scale)


def _zeros(*size: Any, **options: Any) -> Tensor:
    result = torch.zeros(*size, **options)
    return result if result.is_cpu or result.is_cuda else ORDINARY_ROUTE


def _gelu(x: Tensor, /, approximate: str = "none") -> Tensor:
    return activation.gelu(x, approximate)


def _singular_values(a: Tensor, /) -> Tensor:
    """Under a mode, torch works out the vectors too, in case a gradient needs them."""
    return ORDINARY_ROUTE if is_allowed_here(_internals.linalg_svd) else spectral.svd(a, compute_uv=False)[1]


def _eigenvalues(a: Tensor, /, UPLO: str = "L") -> Tensor:
    """As `_singular_values`."""
    if is_allowed_here(_internals.linalg_eigh):
        return ORDINARY_ROUTE
    return spectral.eigh(a, UPLO, compute_v=False)[0]


_SHORTCUTS: dict[Any, Handler] = {
    **{function: function for name in _MOVEMENT.split() for function in _spellings(name)},
    **{function: _cast(function) for function in (Tensor.to, Tensor.type_as)},
    **{
        function: _unary(getattr(primitives, name))
        for name in _UNARY.split()
        for function in _spellings(name)
    },
    **{
        function: _binary(_handler(name), kernel or _handler(name))
        for name, kernel in _BINARY.items()
        for function in _spellings(name)
    },
    **dict.fromkeys(_spellings("mean"), _mean),
    **dict.fromkeys(_spellings("addmm"), _addmm),
    **dict.fromkeys([*_spellings("softmax"), F.softmax], _softmax),
    torch.zeros: _zeros,
    torch.linalg.svdvals: _singular_values,
    torch.linalg.eigvalsh: _eigenvalues,
    F.relu: _unary(primitives.relu),
    F.silu: _unary(primitives.silu),
    F.gelu: _gelu,
    F.linear: _linear,
    F.layer_norm: _layer_norm,
    F.batch_norm: _batch_norm,
    F.max_pool2d: _max_pool,
    F.dropout: _dropout,
    F.scaled_dot_product_attention: _attention,
    **dict.fromkeys([torch.lstm, torch.gru], recurrent.fused_layers),
}

# After one of these errors, the ordinary route gives it in torch's own terms, or covers the case.
_DECLINED = (ValueError, TypeError, IndexError, AttributeError, Unsupported)

try_shortcut = _internals.shortcuts(_SHORTCUTS, _DECLINED).run
