"""The ops of the PyTorch mode, as users call them. Sizes are small: the kernels have their own cases."""

from functools import partial
from typing import Any

from samebits._selftest.torch_family import Tensors, by_release, forward, with_gradients

# isort: split
import torch
import torch.nn.functional as F

from samebits._selftest.case import Case, Recipe
from samebits._selftest.inputs import FULL_FLOATS, Inputs
from samebits.torch import invariant

aten = torch.ops.aten

_COMBINING = ("prod", "mean", "amax", "amin")
_SPACES = (torch.linspace, torch.logspace)


def _unary(owner: Any, names: str, **sizes: Any) -> dict[str, Recipe]:
    def recipe(name: str, x: Inputs) -> Any:
        return getattr(owner, name)(x(5, 38, **sizes))

    return {name: partial(recipe, name) for name in names.split()}


def _binary(owner: Any, names: str, **sizes: Any) -> dict[str, Recipe]:
    def recipe(name: str, x: Inputs) -> Any:
        return getattr(owner, name)(x(5, 37, **sizes), x(37, **sizes))

    return {name: partial(recipe, name) for name in names.split()}


_ACTIVATION: dict[str, Recipe] = {
    **_unary(F, "celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid", high=3),
    **_unary(F, "mish relu relu6 rrelu selu silu softplus softshrink softsign tanhshrink", high=3),
    "elu_in_place": lambda x: F.elu(x(5, 37, high=3).clone(), inplace=True),
    "gelu_tanh": lambda x: F.gelu(x(5, 37, high=3), approximate="tanh"),
    "softplus_scaled": lambda x: F.softplus(x(5, 37, high=3), 1.3, 4),
    "prelu": lambda x: F.prelu(x(5, 37), x(37)),
    "threshold": lambda x: F.threshold(x(5, 37), 0.25, -2),
    "softmax": lambda x: [f(x(5, 37), dim) for f in (F.softmax, F.log_softmax) for dim in (0, 1)],
}

_ELEMENTARY: dict[str, Recipe] = {
    **_unary(torch, "abs angle asinh atan cos cosh deg2rad erf erfc exp exp2 expm1 rad2deg reciprocal sgn"),
    **_unary(torch, "sigmoid sin sinc sinh square tan tanh"),
    **_unary(torch, "acos asin atanh erfinv", high=0),
    **_unary(torch, "digamma lgamma log log10 log1p log2 logit rsqrt sqrt", high=0, signed=False),
    **_unary(torch, "acosh", low=1, high=4, signed=False),
    **_unary(torch.special, "entr", signed=False),
    **_binary(torch, "atan2 hypot logaddexp logaddexp2"),
    **_binary(torch.special, "xlogy xlog1py", signed=False),
    "mvlgamma": lambda x: x.positive(37, low=1, high=3).mvlgamma(3),
}

_ARITHMETIC: dict[str, Recipe] = {
    **_binary(torch, "add sub rsub mul div fmod remainder maximum minimum fmax fmin clamp_min clamp_max"),
    **_binary(torch, "pow", signed=False),
    "numbers": lambda x: [x(37) + 0.1, 0.1 - x(37), x(37) * 0.1, x(37) / 0.3, 0.3 / x(37), x(37) % 0.3],
    "powers": lambda x: [1.7 ** x(37), *(x.positive(37) ** n for n in (2, 3, 4, 0.5, -0.5, -1, -2, 1.7))],
    "integer_tensors": lambda x: [x(37) * x.indices(3000, 37), x(37) / (x.indices(3000, 1) + 1)],
    "alpha": lambda x: [f(x(37), x(37), alpha=0.3) for f in (torch.add, torch.sub)],
    "addc": lambda x: [f(x(37), x(37), x(37), value=0.3) for f in (torch.addcmul, torch.addcdiv)],
    "alpha_of_a_number": lambda x: [f(x(37), 0.7, alpha=0.3) for f in (torch.add, torch.sub)],
    "lerp": lambda x: [x(37).lerp(x(37), weight) for weight in (0.3, 0.7, x(37))],
    "clamp": lambda x: [x(37).clamp(-0.25, 0.75), x(37).clamp(x.small(37), x.positive(37))],
    "ldexp": lambda x: x(37).ldexp(x.indices(5, 37)),
    "round": lambda x: x(37).round(decimals=1),
}


def _options(x: Tensors) -> dict[str, Any]:
    return {"dtype": getattr(torch, x.dtype), "device": x.device}


def _foreach(x: Inputs) -> Any:
    changed = [x(37)]
    aten._foreach_minimum_.List(changed, [x(37)])
    pairs = [
        f.List([x(37)], [x(37)]) for f in (aten._foreach_maximum, aten._foreach_minimum, aten._foreach_div)
    ]
    return changed, pairs, aten._foreach_norm([x(37)])


def _unscaled(x: Tensors) -> Any:
    grads, found = [x(37), x.special()], torch.zeros(1, device=x.device)
    aten._amp_foreach_non_finite_check_and_unscale_(grads, found, x.uploaded(torch.tensor([0.3])))
    return grads, found


def _to_integers(x: Inputs) -> Any:
    values = torch.cat([x.special(), x(67, high=14), x(67, high=14) * 2.0**26, x(67, high=14) * 2.0**55])
    names = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    return [values.to(getattr(torch, name)) for name in names]


def _bytes_product(x: Inputs) -> Any:
    return aten._int_mm(*((x.indices(256, *shape) - 128).to(torch.int8) for shape in ((5, 67), (67, 3))))


_WITHOUT_GRADIENT: dict[str, Recipe] = {
    "to_integers": _to_integers,
    "rounded_division": lambda x: [x(37) // x(37), x(37).div(x(37), rounding_mode="trunc")],
    "allclose": lambda x: [x(1).allclose(x(1), 0.5, 0.5) for _ in range(9)],
    "trigamma": lambda x: [x.positive(37).polygamma(1), x.positive(37).polygamma_(1)],
    "arange": lambda x: torch.arange(0.1, 9, 0.3, **_options(x)),
    "linspace": lambda x: [f(-0.3, 1.7, 37, **_options(x)) for f in _SPACES],
    "out": lambda x: [torch.arange(0.1, 9, 0.3, out=x(30)), *(f(0, 0.3, 37, out=x(37)) for f in _SPACES)],
    "windows": lambda x: [
        getattr(torch, f"{name}_window")(37, periodic, **_options(x))
        for name in ("bartlett", "blackman", "hamming", "hann")
        for periodic in (False, True)
    ],
    "histc": lambda x: x(259).histc(7),
    "bincount": lambda x: x.indices(7, 67).bincount(x(67)),
    "unique": lambda x: [x(67).round().unique(True, True, True), x(67, 2).round().unique(dim=0)],
    "unique_plain": lambda x: aten._unique(x(67).round())[0],
    "aminmax": lambda x: x(5, 37).aminmax(dim=1),
    "embedding_renorm": lambda x: F.embedding(x.indices(7, 9), x(7, 19), max_norm=1.5),
    "foreach": _foreach,
    "unscale": _unscaled,
    "power_sum": lambda x: [aten.linalg__powsum(x(37), 3), aten._foreach_powsum([x(37)], 3)],
    "euclidean": lambda x: aten._euclidean_dist(x(3, 19).float(), x(5, 19).float()),
    "grouped_mm": lambda x: aten._grouped_mm(x(2, 8, 16), x(2, 16, 8)),
    "grouped_mm_offsets": lambda x: aten._grouped_mm(
        x(8, 16), x(2, 16, 8), x.uploaded(torch.tensor([3, 8]).int())
    ),
    "nanmedian": lambda x: x.special().nanmedian(),
    "batch_norm_forms": lambda x: [
        aten._native_batch_norm_legit.no_stats(x(3, 5, 7), x(5), x(5), True, 0.1, 1e-5)[0],
        aten._native_batch_norm_legit_no_training(x(3, 5, 7), x(5), x(5), x(5), x.positive(5), 0.1, 1e-5)[0],
    ],
    "index_reduce": lambda x: [
        reduce(x(5), 0, x.indices(5, 19), x(19), how)
        for reduce in (aten.index_reduce, aten.index_reduce_)
        for how in _COMBINING
    ],
    "scatter_multiply": lambda x: [
        scatter(x(5), 0, x.indices(5, 19), 0.75, reduce="multiply")
        for scatter in (aten.scatter, aten.scatter_)
    ],
    "put_in_place": lambda x: x(5).put_(x.indices(5, 37), x(37), True),
    "dropout_gradient": lambda x: aten.native_dropout_backward(x(37), x.flags(37), 1.7),
}

_MATMUL: dict[str, Recipe] = {
    "matmul": lambda x: [x(*a) @ x(*b) for a in ((37,), (5, 37), (2, 5, 37)) for b in ((37,), (37, 3))],
    "bmm": lambda x: x(2, 5, 37) @ x(2, 37, 3),
    "linear": lambda x: F.linear(x(2, 5, 37), x(19, 37), x(19)),
    "addmm": lambda x: x(3).addmm(x(5, 37), x(37, 3), beta=0.3, alpha=1.7),
    "addmv": lambda x: x(5).addmv(x(5, 37), x(37), beta=0.3, alpha=1.7),
    "addr": lambda x: x(5, 7).addr(x(5), x(7), beta=0.3, alpha=1.7),
    "batched_add": lambda x: [f(x(3), x(2, 5, 37), x(2, 37, 3)) for f in (torch.addbmm, torch.baddbmm)],
    "vdot": lambda x: x(37).vdot(x(37)),
    "cross": lambda x: torch.linalg.cross(x(7, 3), x(7, 3)),
    "bilinear": lambda x: F.bilinear(x(3, 5), x(3, 7), x(2, 5, 7), x(2)),
    "einsum": lambda x: torch.einsum("abc,cd,bd->ab", x(3, 5, 7), x(7, 9), x(5, 9)),
    "contractions": lambda x: [torch.tensordot(x(3, 5, 7), x(5, 7, 2)), x(3, 37).inner(x(5, 37))],
    "multi_dot": lambda x: torch.linalg.multi_dot([x(9, 7), x(7, 9), x(9, 1)]),
    "attention": lambda x: [
        F.scaled_dot_product_attention(x(1, 2, 5, 19), x(1, 2, 7, 19), x(1, 2, 7, depth), **options)
        for depth in (19, 3)
        for options in ({"is_causal": True}, {"attn_mask": x.flags(5, 7), "scale": 0.3})
    ],
    "grouped_attention": lambda x: F.scaled_dot_product_attention(
        x(1, 6, 5, 19), x(1, 2, 7, 19), x(1, 2, 7, 19), enable_gqa=True
    ),
    "convolution": lambda x: [
        F.conv1d(x(2, 3, 19), x(5, 3, 4), x(5), dilation=2),
        F.conv2d(x(2, 4, 7, 9), x(6, 2, 3, 3), x(6), 2, 1, groups=2),
        F.conv_transpose2d(x(2, 3, 4, 5), x(3, 2, 3, 3), x(2), 2, 1, 1),
        F.conv3d(x(1, 2, 3, 4, 5), x(3, 2, 2, 2, 2)),
    ],
}


def _recurrent(kind: Any, x: Inputs, packed: bool = False, **options: Any) -> Any:
    layer = kind(5, 7, **options)
    weights = {name: x(*weight.shape, high=-1) for name, weight in layer.named_parameters()}
    sequence = x(3, 5) if kind.__name__.endswith("Cell") else x(4, 3, 5)
    if packed:
        sequence = torch.nn.utils.rnn.pack_padded_sequence(sequence, [4, 2, 1])
    return torch.func.functional_call(layer, weights, (sequence,))


_RECURRENT: dict[str, Recipe] = {
    **{name: partial(_recurrent, getattr(torch.nn, name)) for name in ("LSTMCell", "GRUCell", "RNN")},
    "lstm": partial(_recurrent, torch.nn.LSTM, num_layers=2, bidirectional=True),
    "lstm_projected": partial(_recurrent, torch.nn.LSTM, proj_size=3),
    "lstm_packed": partial(_recurrent, torch.nn.LSTM, packed=True),
    "gru": partial(_recurrent, torch.nn.GRU, num_layers=2, bidirectional=True),
    "gru_packed": partial(_recurrent, torch.nn.GRU, packed=True),
}


def _reduced(function: Any, x: Inputs) -> Any:
    return [function(x(3, 5, 19, low=-1), dim=dim) for dim in (0, 2)]


_REDUCTIONS = """
    sum nansum mean nanmean prod var std var_mean std_mean cumsum cumprod logsumexp logcumsumexp
    amax amin max min median mode sort
"""

_REDUCE: dict[str, Recipe] = {
    **{name: partial(_reduced, getattr(torch, name)) for name in _REDUCTIONS.split()},
    **_unary(torch, "trace"),
    "whole": lambda x: [f(x(5, 37)) for f in (torch.sum, torch.mean, torch.max, torch.min, torch.median)],
    "ties": lambda x: [x(5, 37).round().topk(9), x(5, 37).round().kthvalue(9), x(5, 37).round().mode()],
    "vector_norm": lambda x: [torch.linalg.vector_norm(x(5, 37), p, 1) for p in (0, 1, 2, 1.7, torch.inf)],
    "dist": lambda x: [x(37).dist(x(37), 3), aten.norm(x(37), 2)],
}

_NORM: dict[str, Recipe] = {
    "layer_norm": lambda x: F.layer_norm(x(3, 5, 7), (5, 7), x(5, 7), x(5, 7)),
    "rms_norm": lambda x: F.rms_norm(x(3, 37), (37,), x(37), 1e-6),
    "group_norm": lambda x: F.group_norm(x(3, 6, 7), 2, x(6), x(6)),
    "instance_norm": lambda x: F.instance_norm(x(3, 5, 7), weight=x(5), bias=x(5)),
    "batch_norm": lambda x: [
        (F.batch_norm(x(3, 5, 7), *stored, x(5), x(5), training), stored)
        for training in (False, True)
        for stored in [(x(5).detach(), x.positive(5).detach())]
    ],
    "normalize": lambda x: [F.normalize(x(3, 37)), F.cosine_similarity(x(3, 37), x(3, 37))],
    "renorm": lambda x: x(5, 7).renorm(2, 0, 2),
    "weight_norm": lambda x: aten._weight_norm(x(5, 37), x(5, 1)),
}


def _pooled(name: str, *arguments: Any, x: Inputs) -> Any:
    return [getattr(F, f"{name}{n}d")(x(1, 2, *(5, 7, 9)[-n:]), *arguments) for n in (1, 2, 3)]


def _unpooled(x: Inputs) -> Any:
    return [
        F.max_unpool2d(*F.max_pool2d(x(1, 2, 5, 7), 3, 1, return_indices=True), [3, 3], [1, 1]),
        F.max_unpool3d(*F.max_pool3d(x(1, 2, 4, 4, 6), 2, return_indices=True), [2, 2, 2]),
    ]


def _fractional(x: Inputs) -> Any:
    return [
        pool(x(1, 2, *(7, 8, 9)[-n:]), 2, 5, _random_samples=x.positive(1, 2, n, high=0).detach())
        for n, pool in ((2, F.fractional_max_pool2d), (3, F.fractional_max_pool3d))
    ]


_POOLING: dict[str, Recipe] = {
    "average": lambda x: _pooled("avg_pool", 3, 2, 1, True, x=x),
    "maximum": lambda x: _pooled("max_pool", 3, 2, 1, x=x),
    "adaptive_average": lambda x: [_pooled("adaptive_avg_pool", size, x=x) for size in (1, 4)],
    "adaptive_maximum": lambda x: _pooled("adaptive_max_pool", 4, x=x),
    "unpool": _unpooled,
    "fractional": _fractional,
}


def _resized(modes: str, x: Inputs, **options: Any) -> Any:
    """`modes` has one mode for each number of axes, from 1, or a dash."""
    return [
        F.interpolate(x(1, 2, *(4, 5, 7)[-n:]), mode=mode, **size, **options)
        for n, mode in enumerate(modes.split(), 1)
        for size in ({"size": 3}, {"scale_factor": 1.7})
        if mode != "-"
    ]


def _sampled(x: Inputs) -> Any:
    return [
        F.grid_sample(x(1, 2, *(4, 5, 7)[-n:]), x(1, *[3] * n, n), mode, padding, corners)
        for n, mode, padding, corners in [
            (2, "bilinear", "zeros", False),
            (2, "bicubic", "border", True),
            (2, "nearest", "reflection", False),
            (3, "bilinear", "reflection", True),
        ]
    ]


_INTERPOLATION: dict[str, Recipe] = {
    "nearest": partial(_resized, "nearest nearest nearest"),
    "nearest_exact": partial(_resized, "nearest-exact nearest-exact nearest-exact"),
    "linear": partial(_resized, "linear bilinear trilinear"),
    "corners": partial(_resized, "linear bicubic", align_corners=True),
    "cubic": partial(_resized, "- bicubic"),
    "antialiased": lambda x: [_resized(f"- {mode}", x, antialias=True) for mode in ("bilinear", "bicubic")],
    "grid_sample": _sampled,
    "affine_grid": lambda x: F.affine_grid(x(1, 2, 3), [1, 2, 5, 7], False),
}


def _resized_bytes(x: Inputs) -> Any:
    image = x.indices(256, 1, 3, 9, 11).to(torch.uint8)
    return [
        F.interpolate(image, (5, 17), mode=mode, antialias=antialias)
        for mode in ("bilinear", "bicubic")
        for antialias in (False, True)
    ]


_SCATTER: dict[str, Recipe] = {
    "embedding": lambda x: F.embedding(x.indices(5, 37), x(5, 7), scale_grad_by_freq=True),
    "embedding_bag": lambda x: [
        F.embedding_bag(x.indices(5, 3, 9), x(5, 7), mode=mode, per_sample_weights=weights)
        for mode, weights in (("sum", x(3, 9)), ("mean", None), ("max", None))
    ],
    "scatter_add": lambda x: x(3, 5).scatter_add(1, x.indices(5, 3, 37), x(3, 37)),
    "scatter_reduce": lambda x: [x(5).scatter_reduce(0, x.indices(5, 19), x(19), how) for how in _COMBINING],
    "index_add": lambda x: x(5, 3).index_add(0, x.indices(5, 37), x(37, 3), alpha=0.3),
    "index_copy": lambda x: x(5, 3).index_copy(0, x.indices(5, 9), x(9, 3)),
    "index_put": lambda x: [x(5, 3).index_put([x.indices(5, 37)], x(37, 3), add) for add in (False, True)],
    "put": lambda x: x(5).put(x.indices(5, 37), x(37), True),
    "gather": lambda x: [x(5)[x.indices(5, 37)], x(5).gather(0, x.indices(5, 37))],
    "fold": lambda x: [F.fold(x(1, 9, 15), (5, 7), 3), x(19).unfold(0, 5, 1)],
    "pad": lambda x: [
        F.pad(x(1, 1, *(4, 5, 7)[-n:]), [3, 2] * n, mode)
        for n in (1, 2, 3)
        for mode in ("reflect", "replicate")
    ],
}


def _losses(function: Any, *arguments: Any, **options: Any) -> Any:
    return [function(*arguments, reduction=how, **options) for how in ("none", "mean", "sum")]


def _chances(x: Inputs) -> Any:
    return x.positive(5, 7, high=0)


_LOSS: dict[str, Recipe] = {
    "mse": lambda x: _losses(F.mse_loss, x(5, 7), x(5, 7)),
    "l1": lambda x: _losses(F.l1_loss, x(5, 7), x(5, 7)),
    "huber": lambda x: _losses(F.huber_loss, x(5, 7), x(5, 7), delta=0.75),
    "smooth_l1": lambda x: _losses(F.smooth_l1_loss, x(5, 7), x(5, 7), beta=0.75),
    "soft_margin": lambda x: _losses(F.soft_margin_loss, x(5, 7), x(5, 7).detach().sign()),
    "kl_div": lambda x: F.kl_div(x(5, 7), _chances(x), reduction="batchmean"),
    "binary_cross_entropy": lambda x: _losses(F.binary_cross_entropy, _chances(x), _chances(x)),
    "binary_cross_entropy_with_logits": lambda x: _losses(
        F.binary_cross_entropy_with_logits, x(5, 7), _chances(x), pos_weight=x.positive(7).detach()
    ),
    "cross_entropy": lambda x: [
        _losses(F.cross_entropy, x(9, 7), x.indices(7, 9), x.positive(7).detach(), ignore_index=2),
        _losses(F.cross_entropy, x(2, 7, 3, 3), x.indices(7, 2, 3, 3), label_smoothing=0.1),
    ],
    "multi_margin": lambda x: _losses(F.multi_margin_loss, x(9, 7), x.indices(7, 9), p=2),
    "multilabel_margin": lambda x: _losses(F.multilabel_margin_loss, x(9, 7), x.indices(8, 9, 7) - 1),
}


def _complex(x: Inputs) -> Any:
    a, b = torch.polar(x.positive(19), x(19)), torch.complex(x(19), x(19))
    return a + b, a - b, a * b, a / b, a.abs(), a.angle(), a.exp(), a.sgn(), a.sum(), a.mean()


def _complex_products(x: Inputs) -> Any:
    a, b, c = (torch.complex(x(2, *shape), x(2, *shape)) for shape in ((5, 19), (19, 3), (5, 3)))
    row, column = a[0, 0], b[0, :, 0]
    return [
        *(a[0] @ b[0], b.mH @ a.mH, a[0] @ column, row.dot(column), row.vdot(column)),
        *(c[0].addmm(a[0], b[0]), c.baddbmm(a, b, beta=0.3j, alpha=0.7), c[0, :, 0].addmv(a[0], column)),
        c[0].addbmm(a, b),
    ]


def _complex_draws(x: Inputs) -> Any:
    z = torch.complex(x(19), x(19))
    return z.clone().uniform_(-1, 2), z.clone().normal_(0.5, 3)


def _triangular(x: Inputs) -> Any:
    return x.small(5, 5) + x.positive(5, low=0).diag()


_FULL_PRECISION: dict[str, Recipe] = {
    "ctc": lambda x: _losses(F.ctc_loss, x(9, 2, 5).log_softmax(2), x.indices(4, 2, 3) + 1, [9, 7], [3, 2]),
    "cdist": lambda x: [torch.cdist(x(3, 19), x(5, 19), p) for p in (1, 2, 1.7)],
    "cdist_largest": lambda x: torch.cdist(x(3, 19), x(5, 19), torch.inf),
    "pdist": lambda x: [F.pdist(x(5, 19), p) for p in (1, 2)],
    "qr": lambda x: torch.linalg.qr(x(7, 5)),
    "solve_triangular": lambda x: torch.linalg.solve_triangular(_triangular(x), x(5, 3), upper=True),
    "fourier": lambda x: [torch.fft.rfft(x(2, 37)), torch.fft.irfft(x(2, 19)), torch.fft.ifft2(x(6, 5))],
    # Real input, as above, is its own conjugate, and so hides a step of the inverse.
    "fourier_of_complex": lambda x: [
        f(torch.complex(x(6, 5), x(6, 5))) for f in (torch.fft.fft2, torch.fft.ifft2, torch.fft.irfft2)
    ],
    "fourier_split": lambda x: torch.fft.rfft(x(540)),
    "stft": lambda x: x(67).stft(16, window=x.positive(16), return_complex=True),
    "complex": _complex,
    "complex_products": _complex_products,
    "complex_tanh": lambda x: torch.complex(x(19), x(19)).tanh(),
}


def _skipping_masked(x: Inputs) -> Any:
    """The fused route on grouped heads, and then the steps, which a mask with a gradient takes."""
    q, k, v, seen = x(1, 4, 5, 19), x(1, 2, 23, 19), x(1, 2, 23, 19), x.flags(5, 23)
    masks = seen, x(5, 23).masked_fill(~seen, torch.finfo(q.dtype).min)
    with invariant(skip_masked=True):
        return [F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True) for mask in masks]


# Without a graph, common calls skip the dispatcher.
_SHORTCUTS: dict[str, Recipe] = {
    name: torch.no_grad()(recipes[name])
    for recipes, names in [
        (_ACTIVATION, "gelu gelu_tanh relu silu softmax"),
        (_ELEMENTARY, "rsqrt sigmoid tanh"),
        (_ARITHMETIC, "add sub mul div numbers powers"),
        (_MATMUL, "linear addmm attention grouped_attention"),
        (_RECURRENT, "lstm gru"),
        (_REDUCE, "mean"),
        (_NORM, "layer_norm batch_norm"),
        (_POOLING, "maximum"),
    ]
    for name in names.split()
}

CASES: list[Case] = [
    *with_gradients("activation", _ACTIVATION),
    *with_gradients("elementary", _ELEMENTARY),
    *with_gradients("arithmetic", _ARITHMETIC),
    *with_gradients("matmul", _MATMUL),
    *(
        case._replace(is_cpu_only=True)
        for case in with_gradients("matmul", {"skip_masked": _skipping_masked})
    ),
    *with_gradients("recurrent", _RECURRENT),
    *with_gradients("reduce", _REDUCE),
    *with_gradients("norm", _NORM),
    *with_gradients("pooling", _POOLING),
    *with_gradients("interpolation", _INTERPOLATION),
    *(
        case._replace(is_available=hasattr(aten, "_upsample_lanczos2d_aa"))
        for case in with_gradients(
            "interpolation", {"lanczos": partial(_resized, "- lanczos", antialias=True)}
        )
    ),
    *with_gradients("scatter", _SCATTER),
    *with_gradients("loss", _LOSS),
    *with_gradients("full_precision", _FULL_PRECISION, FULL_FLOATS),
    *by_release(forward("full_precision", {"complex_draws": _complex_draws}, FULL_FLOATS)),
    *forward("no_gradient", _WITHOUT_GRADIENT),
    *forward("interpolation", {"bytes": _resized_bytes}, FULL_FLOATS[:1]),
    *forward("quantised", {"product": _bytes_product}, FULL_FLOATS[:1]),
    *forward("shortcut", _SHORTCUTS),
]
