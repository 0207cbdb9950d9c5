"""Calls with drawn arguments, a function for each family of ops, and their comparison with stock torch."""

import math
import warnings

import torch
import torch.nn.functional as F

import samebits.torch as sbt

NAN, INF = math.nan, math.inf
FULL = (torch.float32, torch.float64)
WHOLE = (torch.int64, torch.int32, torch.uint8, torch.bool)
FAMILIES = {}


class Draw:
    """Arguments from a `random.Random`. Values are quarters, so ties and edges are common, and sums exact."""

    def __init__(self, random):
        self.random = random
        self.dtype = self.one(*FULL)
        self.odd = self.one((), (), (NAN,), (INF, -INF), (NAN, INF, -INF))

    def one(self, *choices):
        return self.random.choice(choices)

    def flag(self):
        return self.one(False, True)

    def int(self, low, high):
        return self.random.randint(low, high)

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def number(self):
        return self.one(1, 0, -1, 2, 3, 0.0, 0.5, -0.5, 1.0, -2.0, 2.5)

    def size(self):
        return self.one(3, 1, 2, 5, 7, 4, 0)

    def shape(self, low=0, high=3):
        return [self.size() for _ in range(self.int(low, high))]

    def within(self, shape):
        """A shape that broadcasts to this one."""
        return [self.one(size, size, 1) for size in shape[self.one(0, self.int(0, len(shape))) :]]

    def dim(self, shape):
        return self.int(-max(len(shape), 1), max(len(shape), 1) - 1)

    def any_dtype(self):
        return self.one(self.dtype, self.dtype, *FULL, *WHOLE)

    def some(self, **options):
        return {name: value for name, value in options.items() if self.flag()}

    def index(self, shape, low, high):
        generator = torch.Generator().manual_seed(self.int(0, 999))
        return torch.randint(low, max(high, low + 1), shape, generator=generator)

    def finite(self, shape, dtype=None):
        dtype = dtype or self.dtype
        if dtype.is_floating_point:
            return self.index(shape, -14, 15).to(dtype) / 4
        return self.index(shape, -4 if dtype.is_signed else 0, 2 if dtype is torch.bool else 5).to(dtype)

    def positive(self, shape):
        return self.finite(shape).abs() + 0.25

    def tensor(self, shape, dtype=None):
        x = self.finite(shape, dtype)
        for value in self.odd if x.is_floating_point() and x.numel() else ():
            x.view(-1)[self.int(0, x.numel() - 1)] = value
        return x.mT.contiguous().mT if x.ndim > 1 and self.flag() else x

    def maybe(self, value):
        return self.one(value, None)


class Call:
    def __init__(self, function, *args, **kwargs):
        self.function, self.args, self.kwargs = function, args, kwargs
        self.has_gradient = True

    def forward_only(self, condition=True):
        self.has_gradient &= not condition
        return self

    def __repr__(self):
        return f"{self.function.__name__}(*{self.args}, **{self.kwargs})"

    def run(self, backward):
        """The results, or their gradients."""
        leaves = []

        def fresh(x):
            if not isinstance(x, torch.Tensor):
                return x
            x = x.clone()
            if backward and x.is_floating_point():
                leaves.append(x.requires_grad_())
            return x

        torch.manual_seed(0)
        with warnings.catch_warnings(action="ignore"):
            results = self.function(*map(fresh, self.args), **self.kwargs)
            results = list(results) if isinstance(results, tuple | list) else [results]
            if not backward:
                return results
            results = [y for y in results if y.requires_grad]
            weights = [(torch.arange(y.numel()) % 5 + 1).view(y.shape).to(y.dtype) for y in results]
            return torch.autograd.grad(results, leaves, weights, allow_unused=True) if results else []


def tolerance(result, call):
    """By the least precise dtype that stock may have computed in."""
    dtypes = {x.dtype for x in (result, *call.args) if isinstance(x, torch.Tensor)}
    if result.dtype in WHOLE:
        return 0
    return 2e-4 if dtypes & {torch.float32, torch.complex64} else 1e-6


def compare(call):
    """Holds samebits to stock's values, dtypes, shapes and gradients. Says whether stock took the call."""
    for backward in (False, True)[: 1 + call.has_gradient]:
        try:
            expected = call.run(backward)
        except (RuntimeError, ValueError, IndexError, TypeError):
            return backward
        with sbt.invariant():
            actual = call.run(backward)
        what = "gradient" if backward else "result"
        for ours, stock in zip(actual, expected, strict=True):
            limit = tolerance(stock, call) if stock is not None else 0
            torch.testing.assert_close(
                ours, stock, rtol=limit, atol=limit, equal_nan=True, msg=lambda m, w=what: f"{w}: {m}\n{call}"
            )
        # What stock's gradient makes of a NaN or an infinity follows the order of its own operations.
        tensors = [x for x in (*call.args, *expected) if isinstance(x, torch.Tensor)]
        if not all(x.isfinite().all() for x in tensors):
            break
    return True


def family(function):
    FAMILIES[function.__name__] = function
    return function


def _named(owner, d, names):
    return getattr(owner, d.one(*names.split()))


@family
def unary(d):
    names = """
        sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p sigmoid erf erfc erfinv lgamma digamma
        sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh deg2rad rad2deg angle sinc abs sgn
        relu logit frac
    """
    x = d.tensor(d.shape(), d.any_dtype())
    return d.one(
        *[Call(_named(torch, d, names), x)] * 5,
        Call(torch.special.entr, x),
        Call(torch.logit, x / 2, d.one(None, 0.0, 0.25, 0.6, -1.0)),
        Call(torch.round, x, decimals=d.int(-2, 2)),
        Call(torch.mvlgamma, x * x + 2, d.int(1, 3)),
        Call(torch.polygamma, 0, x * x + 1),
        Call(torch.polygamma, 1, x * x + 1).forward_only(),  # order 2 is refused
    )


@family
def binary(d):
    shape = d.shape()
    a, b, c = (d.tensor(d.within(shape), d.any_dtype()) for _ in range(3))
    other, low, high = d.one(b, b, d.number(), True, NAN, INF), d.number(), d.one(d.number(), NAN, INF)
    names = "mul div floor_divide remainder fmod pow xlogy clamp_min clamp_max float_power"
    return d.one(
        *[Call(_named(torch, d, names), a, other)] * 3,
        *[Call(_named(torch, d, "fmax fmin maximum minimum atan2 hypot logaddexp logaddexp2 dist"), a, b)]
        * 2,
        Call(_named(torch, d, "pow remainder xlogy"), low, a),
        Call(torch.special.xlog1py, a, other),
        Call(torch.ldexp, a, d.finite(a.shape, d.any_dtype())),
        Call(_named(torch, d, "add sub rsub"), a, other, **d.some(alpha=d.number())),
        Call(torch.div, a, other, rounding_mode=d.one("floor", "trunc")),
        Call(torch.clamp, a, *d.one((b, c), (None, c), (low, high), (low, None))),
        Call(_named(torch, d, "addcmul addcdiv"), a, b, c, **d.some(value=d.number())),
        Call(torch.lerp, d.tensor(shape), d.tensor(d.within(shape)), d.one(low, c)),
    )


@family
def activation(d):
    shape = d.shape()
    x, a, b = d.tensor(shape, d.one(d.dtype, d.any_dtype())), d.number(), d.number()
    return d.one(
        *[Call(_named(F, d, "mish hardsigmoid hardswish logsigmoid selu relu6 softsign"), x)] * 2,
        *[Call(_named(F, d, "elu celu leaky_relu hardshrink softshrink"), x, a)] * 2,
        *[Call(_named(F, d, "hardtanh threshold softplus rrelu"), x, a, b)] * 2,
        Call(F.silu, x.clamp_min(-99)),  # at -inf ours is the limit, and stock's is NaN
        Call(F.gelu, d.finite(shape), approximate=d.one("none", "tanh")),
        Call(F.prelu, x, d.tensor(d.one([1], shape[1:2]))),
        Call(F.glu, x, d.dim(shape)),
        Call(_named(torch, d, "softmax log_softmax"), x, d.dim(shape), **d.some(dtype=d.one(*FULL))),
    )


@family
def creation(d):
    dtype = d.some(dtype=d.any_dtype())
    start, end = (d.one(d.int(-9, 12), d.int(-40, 40) / 4, d.int(0, 99) / 10) for _ in range(2))
    ends = [d.one(x, x, torch.tensor(x)) for x in (start, end)]
    # With an inexact step, stock's integers depend on whether the CPU fuses a multiply and an add.
    steps = d.one(0, 1, 2, 3, 5, 9, 17) if dtype.get("dtype") in WHOLE else d.int(0, 24)
    return d.one(
        Call(torch.linspace, *ends, steps, **dtype),
        Call(torch.logspace, abs(start) / 3, abs(end) / 3, d.int(0, 9), d.one(2, 3, 0.5, 2.5), **dtype),
        Call(torch.arange, start, end, d.one(1, -1, 0.3, -0.7, 2.5), **dtype),
        Call(
            _named(torch, d, "hann_window hamming_window blackman_window bartlett_window"), d.size(), d.flag()
        ),
        Call(torch.hamming_window, d.size(), d.flag(), 0.3, 0.9, **dtype),
    ).forward_only()


@family
def matmul(d):
    n, i, j, k = (d.size() for _ in range(4))
    dtype = d.one(d.dtype, d.dtype, d.dtype, torch.int64)
    name, left, right, result = d.one(
        ("addmm", [i, k], [k, j], [i, j]),
        ("addmv", [i, k], [k], [i]),
        ("baddbmm", [n, i, k], [n, k, j], [n, i, j]),
        ("addbmm", [n, i, k], [n, k, j], [i, j]),
        ("addr", [i], [j], [i, j]),
    )
    # With no terms, stock's addmv forgets to broadcast x.
    a, b, x = (d.tensor(shape, dtype) for shape in (left, right, d.within(result) if i * k else result))
    scales = d.some(alpha=d.one(0, d.number()), beta=d.one(0, d.number()))
    if scales.get("alpha") == 0 and name != "addr" and (name == "baddbmm" or dtype not in FULL):
        a, b = d.finite(left, dtype), d.finite(right, dtype)  # whether stock reads these depends on the size
    return d.one(
        *[Call(getattr(torch, name), x, a, b, **scales)] * 4,
        Call(torch.addr, *(d.tensor(s, d.any_dtype()) for s in (d.within([i, j]), [i], [j])), **scales),
        Call(_named(torch, d, "matmul inner kron"), a, b),
        Call(torch.tensordot, a, b, d.one(0, 1, 2, ([-1], [0]), ([], []))),
        Call(torch.linalg.cross, d.tensor([i, 3]), d.tensor([d.one(i, 1), 3])),
        Call(F.bilinear, d.finite([n, i]), d.finite([n, j]), d.finite([k, i, j]), d.maybe(d.finite([k]))),
    )


@family
def reduce(d):
    shape = d.shape()
    x, dim, keepdim = d.tensor(shape, d.one(d.dtype, d.any_dtype())), d.dim(shape), d.flag()
    dims, dtype = d.one(dim, None, [], [dim], [0, -1]), d.some(dtype=d.one(*FULL))
    order = d.one(2, 1, 0, INF, -INF, 3, 0.5, -1, -2)
    return d.one(
        *[Call(_named(torch, d, "sum mean nansum nanmean"), x, dims, keepdim, **dtype)] * 2,
        Call(_named(torch, d, "var std"), x, dims, keepdim=keepdim, **d.some(correction=abs(d.number()))),
        Call(_named(torch, d, "var_mean std_mean"), d.finite(shape), dims, correction=abs(d.number())),
        Call(torch.linalg.vector_norm, x, order, dims, keepdim, **dtype),
        Call(torch.norm, x, order, dims, keepdim, **dtype),
        Call(_named(torch, d, "cumsum cumprod prod"), x, dim, **dtype),
        Call(_named(torch, d, "sum nansum prod"), d.finite(shape), dtype=d.one(torch.int64, torch.bool)),
        Call(_named(torch, d, "logsumexp amax amin"), x, dims, keepdim),
        Call(torch.logcumsumexp, x, dim),
        Call(_named(torch, d, "trace prod max min median nanmedian"), x),
    )


def _values(function):
    """Stock leaves the index of a tie open."""

    def values(*args):
        return function(*args).values

    values.__name__ = function.__name__
    return values


@family
def ordering(d):
    shape = d.shape()
    x, dim = d.tensor(shape, d.any_dtype()), d.dim(shape)
    return d.one(
        Call(torch.sort, x, dim=dim, descending=d.flag(), stable=True),
        Call(_values(torch.topk), x, d.int(0, 3), dim, d.flag()).forward_only(),
        Call(_values(torch.kthvalue), x, d.int(1, 3), dim, d.flag()).forward_only(),
        Call(_values(torch.mode), d.finite(shape, x.dtype), dim, d.flag()).forward_only(),
        Call(torch.aminmax, x, keepdim=d.flag(), **d.some(dim=dim)),
        Call(torch.unique, d.finite(shape, x.dtype), return_inverse=True, return_counts=d.flag()),
    )


@family
def counting(d):
    size = d.one(0, 1, 9, 60)
    x = d.one(d.tensor(d.shape()), d.index([size], -10, 31).to(d.dtype) / d.one(10, 7, 3))
    low = d.one(0, 0, -1, 0.1, 0.3, -0.7)
    # Of no values, stock's weighted count is int64. Ours keeps its dtype, whatever the batch.
    indices = d.index([size], 0, 6).to(d.one(*WHOLE[:3]))
    return d.one(
        *[Call(torch.histc, x, d.one(1, 3, 7, 10, 20, 30), low, low + d.one(0, 1, 2, 3, 0.7))] * 2,
        Call(
            torch.bincount, indices, d.maybe(d.tensor([size], d.any_dtype())) if size else None, d.int(0, 8)
        ),
    ).forward_only()


@family
def scatter(d):
    shape, dtype = d.shape(), d.one(d.dtype, d.any_dtype())
    x, dim, count = d.tensor(shape, dtype), d.dim(shape), d.size()
    size, slices = shape[dim] if shape else 1, list(shape)
    count = count if size else 0
    if shape:
        slices[dim] = count
    source, line = d.tensor(slices, dtype), d.index([count] if shape else [], 0, size)
    index = d.index([d.one(n, n // 2) for n in slices], 0, size)
    how, include_self = d.one("prod", "mean", "amax", "amin"), d.flag()
    rows = d.index([count], -shape[0], shape[0]) if shape else line
    return d.one(
        Call(torch.scatter_add, x, dim, index, source),
        Call(torch.scatter_reduce, x, dim, index, source, d.one(how, "sum"), include_self=include_self),
        Call(torch.scatter, x, dim, index, d.one(source, d.number()), reduce=d.one("add", "multiply")),
        Call(torch.index_add, x, dim, line, source, **d.some(alpha=d.number())),
        Call(torch.index_reduce, x, dim, line, source, how, include_self=include_self),
        Call(torch.index_copy, x, dim, line, source),
        Call(torch.index_put, x, (rows,), d.tensor(d.within([count, *shape[1:]]), dtype), d.flag()),
        Call(torch.index_put, x, (d.finite(shape, torch.bool),), d.tensor([], dtype), d.flag()),
        Call(torch.put, x, d.index([count], -x.numel(), x.numel()), d.tensor([count], dtype), d.flag()),
        Call(torch.Tensor.unfold, x, dim, d.int(0, 3), d.int(1, 3)),
        Call(F.fold, d.tensor([2, 8, 6]), [4, 5], 2, *d.one((2, 0, 1), (1, [1, 0], [2, 2]), (1, 0, [2, 2]))),
        Call(F.pad, d.tensor([2, 3, 4, 5]), d.ints(d.one(4, 6), -1, 3), d.one("reflect", "replicate")),
    )


@family
def interpolation(d):
    mode, rank = d.one(
        *[(mode, rank) for mode in ("nearest", "nearest-exact", "area") for rank in (1, 2, 3)],
        *[("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3)] * 2,
    )
    x = d.finite([d.one(1, 2, 0), d.one(1, 4), *d.ints(rank, 1, 11)])
    if rank > 1 and d.flag():
        x = x.contiguous(memory_format=torch.channels_last if rank == 2 else torch.channels_last_3d)
    factors = [d.one(1.0, 1.05, 2.04, 2.0, 0.5, 0.7, 1.3, 1.7, 3.3, 9.1) for _ in range(rank)]
    options = d.one({"size": d.ints(rank, 1, 14)}, *[{"scale_factor": factors}] * 3)
    if "linear" in mode or mode == "bicubic":
        options |= d.some(align_corners=True, antialias=rank == 2)
    sizes = options.get("size") or [int(n * factor) for n, factor in zip(x.shape[2:], factors, strict=True)]
    if options.get("antialias") and sizes[-1] == 1:
        del options["antialias"]  # stock gives every row of such a column the first row's weights
    # Where a factor is not the ratio of two equal or doubled sizes, stock can disagree with itself: between
    # layouts, and between a result and its gradient. A test of its own covers our gradient there.
    inexact = "scale_factor" in options and any(
        new in (n, 2 * n) and new != n * factor
        for n, new, factor in zip(x.shape[2:], sizes, factors, strict=True)
    )
    disagrees = inexact and (
        mode == "bicubic" or options.get("antialias") or (mode == "nearest" and rank != 2)
    )
    return Call(F.interpolate, x.contiguous() if disagrees else x, mode=mode, **options).forward_only(
        bool(disagrees)
    )


@family
def sampling(d):
    rank, images = d.one(2, 3), d.one(1, 2, 0)
    x = d.finite([images, 2, *d.ints(rank, 1, 5)])
    grid = (
        d.finite([images, *d.ints(rank, 1, 3), rank]) * 0.53 + 0.0137
    )  # off the ties, which rounding decides
    mode, padding = d.one("bilinear", "nearest", "bicubic"), d.one("zeros", "border", "reflection")
    return d.one(
        *[Call(F.grid_sample, x, grid, mode, padding, d.flag())] * 3,
        Call(F.affine_grid, d.finite([images, rank, rank + 1]), x.shape, d.flag()),
    )


@family
def pooling(d):
    rank = d.int(1, 3)
    shape = [*d.one([2], [2, 3], [0, 2]), *d.ints(rank, 1, 7)]
    x, taps = d.tensor(shape, d.one(d.dtype, d.dtype, d.dtype, torch.int64)), d.ints(rank, 1, 4)
    window = (taps, d.maybe(d.ints(rank, 1, 3)) or taps, [d.int(0, n // 2) for n in taps])
    divisor = d.some(divisor_override=d.one(1, 3, -2)) if rank > 1 else {}
    return d.one(
        Call(getattr(F, f"avg_pool{rank}d"), x, *window, d.flag(), d.flag(), **divisor),
        Call(getattr(F, f"max_pool{rank}d"), x, *window, d.ints(rank, 1, 2), d.flag(), d.flag()),
        Call(getattr(F, f"adaptive_avg_pool{rank}d"), x, d.ints(rank, 0, 8)),
        Call(getattr(F, f"adaptive_max_pool{rank}d"), x, d.ints(rank, 1, 8), d.flag()),
    )


@family
def convolution(d):
    rank, groups, ins, outs = d.int(1, 3), d.int(1, 2), d.int(1, 2), d.int(1, 3)
    x = d.finite([*d.one([], [2], [0]), groups * ins, *d.ints(rank, 2, 7)])
    taps, bias = d.ints(rank, 1, 3), d.maybe(d.finite([groups * outs]))
    stride, padding, dilation = d.ints(rank, 1, 3), d.ints(rank, 0, 3), d.ints(rank, 1, 2)
    if d.flag():
        weight, extra = d.finite([groups * ins, outs, *taps]), [d.int(0, step - 1) for step in stride]
        padding = [min(pad, (size - 1) // 2) for pad, size in zip(padding, x.shape[-rank:], strict=True)]
        function = getattr(F, f"conv_transpose{rank}d")
        return Call(function, x, weight, bias, stride, padding, extra, groups, dilation)
    stride, padding = d.one((stride, padding), (stride, padding), (1, "same"), (stride, "valid"))
    weight = d.finite([groups * outs, ins, *taps])
    return Call(getattr(F, f"conv{rank}d"), x, weight, bias, stride, padding, dilation, groups)


def _with_statistics(function):
    def run(x, weight, bias, *, mean, var, **options):
        mean, var = mean.clone(), var.clone()
        return function(x, mean, var, weight, bias, **options), mean, var

    run.__name__ = function.__name__
    return run


@family
def norm(d):
    shape, eps = [d.size(), d.one(2, 4, 6), *d.shape(0, 2)], d.one(0.1, 1.0)
    x, features = d.one(d.tensor(shape), d.finite(shape)), shape[d.int(1, len(shape) - 1) :]
    by_feature, by_channel = ([d.maybe(d.finite(s)) for _ in range(2)] for s in (features, shape[1:2]))
    state = {"mean": d.finite(shape[1:2]), "var": d.positive(shape[1:2]), "momentum": d.one(0.1, 0.0, 1.0)}
    return d.one(
        Call(F.layer_norm, x, features, *by_feature, eps),
        Call(F.rms_norm, x, features, by_feature[0], d.maybe(eps)),
        Call(F.group_norm, x, d.one(1, 2), *by_channel, eps).forward_only(0 in shape[2:]),  # stock's is NaN
        Call(
            _with_statistics(F.batch_norm), d.finite(shape), *by_channel, training=d.flag(), eps=eps, **state
        ),
        Call(_with_statistics(F.instance_norm), d.finite(shape), *by_channel, eps=eps, **state),
        Call(torch.renorm, x, d.one(1, 2, 0.5, INF), d.dim(shape), d.one(0, 1.1, 4.1)),
        Call(F.normalize, x, d.one(1, 2, 3), d.dim(shape)),
    )


@family
def loss(d):
    shape, rows, classes = d.shape(), d.size(), d.int(1, 4)
    how = {"reduction": d.one("none", "mean", "sum")}
    x, target = d.tensor(shape), d.tensor(d.one(shape, d.within(shape)), d.one(d.dtype, d.any_dtype()))
    p, q = (d.index(shape, 0, 5).to(d.dtype) / 4 for _ in range(2))
    weight, by_class = d.some(weight=d.finite(d.within(shape))), d.some(weight=d.finite([classes]).abs())
    rest = d.shape(0, 2)
    scores, labels = d.tensor([rows, classes, *rest]), d.index([rows, *rest], 0, classes)
    rows = max(rows, 1)  # of no rows, stock's margin losses return uninitialised memory
    flat, ignored = d.tensor([rows, classes]), d.some(ignore_index=0)
    return d.one(
        Call(_named(F, d, "mse_loss l1_loss soft_margin_loss"), x, target, **how),
        Call(F.smooth_l1_loss, x, target, beta=d.one(0.0, 0.5, 2.0), **how),
        Call(F.huber_loss, x, target, delta=d.one(0.5, 2.0), **how),
        Call(F.binary_cross_entropy, p, q, **weight, **how),
        Call(F.binary_cross_entropy_with_logits, x, q, **weight, **d.some(pos_weight=p * 3), **how),
        Call(F.nll_loss, scores, labels, **by_class, **ignored, **how),
        Call(F.cross_entropy, scores, labels, **by_class, **ignored, **d.some(label_smoothing=0.2), **how),
        Call(
            F.multi_margin_loss, flat, d.index([rows], 0, classes), d.one(1, 2), d.number(), **by_class, **how
        ),
        Call(F.multilabel_margin_loss, flat, d.index([rows, classes], -1, classes), **how),
    )


@family
def ctc(d):
    steps, rows, classes = d.int(1, 6), d.int(1, 3), d.int(2, 4)
    blank = d.one(0, classes - 1)
    labels = d.index([rows, 3], 0, classes - 1) + (blank == 0)
    lengths = d.ints(rows, 0, steps), d.ints(rows, 0, 3)
    scores = d.finite([steps, rows, classes]).log_softmax(2)
    return Call(F.ctc_loss, scores, labels, *lengths, blank, d.one("none", "mean", "sum"), d.flag())


@family
def distance(d):
    batch, width, p = d.shape(0, 1), d.size(), d.one(2, 2, 1, 0, 0.5, 1.5, 3, INF)
    values = d.finite if p == INF else d.tensor  # stock's maximum drops a NaN
    a, b = (values([*d.within(batch), d.size(), width]) for _ in range(2))
    rows = values([d.int(2, 5), d.int(1, 5)])  # without any, stock's gradient of pdist crashes
    return d.one(Call(torch.cdist, a, b, p), Call(torch.pdist, rows, p))


@family
def embedding(d):
    rows, count = d.int(1, 5), d.size()
    weight, indices = d.tensor([rows, d.int(1, 3)]), d.index([count], 0, rows).to(d.one(*WHOLE[:2]))
    padding, last = d.some(padding_idx=d.int(-rows, rows - 1)), d.flag()
    offsets = torch.tensor([0, *sorted(d.ints(d.int(0, 3), 0, count)), *[count] * last], dtype=indices.dtype)
    mode = d.one("sum", "mean", "max")
    if mode == "max":
        weight = d.finite(weight.shape)  # stock's maximum drops a NaN unless it comes first
    factors = d.maybe(d.finite([count])) if mode == "sum" else None
    return d.one(
        Call(F.embedding, indices, weight, scale_grad_by_freq=d.flag(), **padding),
        Call(
            F.embedding, indices, weight, max_norm=d.one(1.1, 0.0), norm_type=d.one(1, 2, 0, INF)
        ).forward_only(),
        *[
            Call(
                F.embedding_bag,
                indices,
                weight,
                offsets,
                None,
                2,
                False,
                mode,
                False,
                factors,
                last,
                **padding,
            )
        ]
        * 2,
    )


@family
def attention(d):
    heads, queries, keys, width = d.int(1, 2), d.size(), d.size(), d.int(1, 4)
    grouped = d.flag()
    q = d.finite([2, heads * (1 + grouped), queries, width])
    k, v = d.finite([2, heads, keys, width]), d.finite([2, heads, keys, d.one(width, 3)])
    mask = d.finite(d.one([queries, keys], [2, 1, 1, keys]), d.one(torch.bool, d.dtype))
    options = d.one({}, {"is_causal": True}, {"attn_mask": mask})
    # Stock's fused kernel scales its causal mask too, which gives NaN unless the scale is positive.
    options |= d.some(scale=d.one(0.3, 2.0, *(() if "is_causal" in options else (0.0, -0.5))))
    return Call(F.scaled_dot_product_attention, q, k, v, enable_gqa=grouped, **options)


@family
def fourier(d):
    shape = [d.int(1, 7) for _ in range(d.int(1, 3))]
    x, norm = d.finite(shape, d.any_dtype()), d.one(None, "ortho", "forward")
    if x.is_floating_point() and d.flag():
        x = torch.complex(x, d.finite(shape, x.dtype))
    return d.one(
        Call(
            _named(torch.fft, d, "fft ifft rfft irfft hfft ihfft"),
            x,
            d.maybe(d.int(1, 9)),
            d.dim(shape),
            norm,
        ),
        Call(_named(torch.fft, d, "fftn ifftn rfftn irfftn"), x, None, d.one(None, [-1, 0], [0]), norm),
    )


@family
def complex_numbers(d):
    shape = d.shape()
    z, w = (torch.complex(d.finite(s), d.finite(s)) for s in (shape, d.within(shape)))
    other = d.one(w, d.finite(d.within(shape), d.any_dtype()), d.number(), 1 - 2j)
    return d.one(
        Call(_named(torch, d, "add sub"), z, other, **d.some(alpha=d.one(2, -1, 0.3, 0.5j))),
        Call(_named(torch, d, "add sub"), z.real, w, **d.some(alpha=d.one(2, 0.5j))),
        Call(torch.mul, z, other),
        Call(torch.div, other, z + 0.1),
        Call(_named(torch, d, "abs angle exp sgn"), z),
        Call(_named(torch, d, "sum mean"), z, d.maybe(d.dim(shape)), d.flag()),
        Call(torch.polar, d.finite(shape), d.finite(d.within(shape))),
    )


@family
def factorisation(d):
    batch, n, k, left = d.shape(0, 1), d.size(), d.size(), d.flag()
    a, b = d.finite([*batch, n, n]) / 8 + 2 * torch.eye(n), d.finite([n, k] if left else [k, n])
    tall = d.finite([*batch, n, k]) / 8 + 4 * torch.eye(n, k)
    return d.one(
        Call(torch.linalg.solve_triangular, a, b, upper=d.flag(), left=left, unitriangular=d.flag()),
        Call(torch.linalg.qr, tall, d.one("reduced", "complete", "r")),
    )


@family
def recurrent(d):
    name, gates = d.one(("lstm", 4), ("gru", 3), ("rnn_tanh", 1), ("rnn_relu", 1))
    steps, rows, width, hidden, layers, directions = (
        d.int(1, 3),
        d.int(0, 3),
        *d.ints(2, 1, 3),
        *d.ints(2, 1, 2),
    )
    has_bias, batch_first = d.flag(), d.flag()
    weights = [
        d.finite([gates * hidden, *rest]) / 4
        for size in [width] * directions + [hidden * directions] * directions * (layers - 1)
        for rest in ([size], [hidden], [], [])[: 4 if has_bias else 2]
    ]

    def layer(x, h, c, *weights):
        state = (h, c) if name == "lstm" else h
        return getattr(torch, name)(
            x, state, weights, has_bias, layers, 0.0, True, directions == 2, batch_first
        )

    layer.__name__ = name
    x = d.finite([rows, steps, width] if batch_first else [steps, rows, width])
    return Call(layer, x, *(d.finite([layers * directions, rows, hidden]) for _ in range(2)), *weights)


@family
def optimiser(d):
    name, options = d.one(
        ("SGD", d.some(momentum=0.5, dampening=0.25, nesterov=True)),
        (d.one("Adam", "AdamW"), d.some(amsgrad=True, betas=(0.25, 0.5), eps=0.5)),
        ("Adagrad", d.some(lr_decay=0.5, initial_accumulator_value=1.0, eps=0.5)),
    )

    def steps(parameter, *gradients, **options):
        optimiser = getattr(torch.optim, name)([parameter], **options)
        for parameter.grad in gradients:
            optimiser.step()
        return parameter

    steps.__name__, shape = name, d.shape()
    options |= d.some(weight_decay=0.3, maximize=True) | {d.one("fused", "foreach"): True}
    return Call(steps, *(d.finite(shape) for _ in range(4)), lr=0.25, **options).forward_only()


def _into(function, dtype):
    def run(*args, **kwargs):
        return function(*args, **kwargs, out=torch.empty(0, dtype=dtype))

    run.__name__ = f"{function.__name__} into {dtype}"
    return run


@family
def random(d):
    shape, low = d.shape(0, 2), d.number()
    x, p = d.finite(shape), d.index(shape, 0, 5).to(d.dtype) / 4
    return d.one(
        Call(d.one(torch.bernoulli, _into(torch.bernoulli, d.any_dtype())), p),
        Call(torch.Tensor.bernoulli_, d.finite(shape, d.any_dtype()), d.index(d.within(shape), 0, 2) * 1.0),
        Call(torch.Tensor.uniform_, x, low, low + d.one(0, 1, 2.5)),
        Call(_named(torch.Tensor, d, "exponential_ geometric_"), x, d.one(0.25, 0.5)),
        Call(torch.Tensor.cauchy_, x, low, 0.5),
        Call(torch.normal, *d.one((d.finite([2, 9]), 0.5), (low, d.positive([18])), (low, 2.0, [3, 7]))),
        Call(torch.normal, d.finite([2, 1]), d.finite([1, 9], d.one(*FULL)).abs()),
        Call(torch.randint_like, d.finite(shape, d.any_dtype()), d.one(1, 2)),
        Call(torch.multinomial, d.positive([2, 5]), d.int(1, 5), d.flag()),
        Call(F.rrelu, x, 0.1, 0.4, True),
    ).forward_only()


@family
def out_arguments(d):
    """Not the matrix products, whose `out` takes no other dtype."""
    call = d.one(unary, binary, reduce, counting, creation)(d)
    if call.function in (torch.min, torch.max):  # with `out`, stock lets an empty input through
        return call
    call.function = _into(call.function, d.one(d.dtype, *FULL, torch.int64))
    return call.forward_only()
