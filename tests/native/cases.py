"""Cases for the native driver, and Hypothesis strategies that draw them for each kernel family."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path

from hypothesis import strategies as st

NATIVE = Path(__file__).parents[2] / "native"

FLOATS = ["float32", "float64", "float16", "bfloat16"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = [*FLOATS, "boolean", *INTEGERS]

# Around the widths of vectors, tiles and cache blocks, and the contract's block of 65,536 terms.
EDGES = [15, 16, 17, 31, 33, 47, 49, 63, 64, 65, 97, 130, 257, 385, 481, 513, 1025, 2051, 4099, 65536, 65541]


def _listed(header, macro):
    text = (NATIVE / header).read_text().replace("\\\n", "")
    return re.findall(r"X\((\w+)\)", " ".join(re.findall(rf"#define {macro}\w*\(X\)(.*)", text)))


UNARY, BINARY = (_listed("math/functions.h", macro) for macro in ("SB_UNARY", "SB_BINARY"))
EXACT = _listed("base/formula.h", "SB_EXACT")


def _joined(numbers):
    return ",".join(map(str, numbers))


def dense_strides(shape):
    return tuple(math.prod(max(n, 1) for n in shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class Array:
    dtype: str
    shape: tuple
    strides: tuple
    fill: str
    seed: int

    def __str__(self):
        return f"{self.dtype}:{_joined(self.shape)}:{_joined(self.strides)}:{self.fill}:{self.seed}"

    def made_dense(self):
        """The same values in row-major order. Broadcast axes stay so."""
        stored = dense_strides([n if step else 1 for n, step in zip(self.shape, self.strides, strict=True)])
        return replace(
            self, strides=tuple(old and new for old, new in zip(self.strides, stored, strict=True))
        )


def dense(dtype, shape, fill="blank", seed=0):
    return Array(dtype, tuple(shape), dense_strides(shape), fill, seed)


class Case:
    def __init__(self, family, **arguments):
        self.family = family
        self.arguments = {name: value for name, value in arguments.items() if value is not None}

    def __repr__(self):
        def spelled(value):
            return (
                _joined(value)
                if isinstance(value, tuple | list)
                else int(value)
                if type(value) is bool
                else value
            )

        return " ".join(
            [self.family, *(f"{name}={spelled(value)}" for name, value in self.arguments.items())]
        )

    def map_arrays(self, change):
        arguments = {name: change(x) if isinstance(x, Array) else x for name, x in self.arguments.items()}
        return Case(self.family, **arguments)


class Chooser:
    """The choices that all families share. A case has one floating dtype and one kind of values."""

    def __init__(self, draw):
        self.draw = draw
        self.dtype = self.one_of(["float32", *FLOATS])
        self.compute = "float64" if self.dtype == "float64" else "float32"
        # One NaN spoils a whole sum, so wild values would hide a wrong order.
        self.fill = self.one_of(["tame", "tame", "tame", "wild"])

    def one_of(self, options):
        return self.draw(st.sampled_from(options))

    def between(self, low, high):
        return self.draw(st.integers(low, high))

    def flag(self):
        return self.draw(st.booleans())

    def maybe(self, value):
        return value if self.flag() else None

    def any_dtype(self):
        return self.dtype if self.flag() else self.one_of(DTYPES)

    def sizes(self, count, budget, least=0):
        """Sizes whose product is within the budget."""
        sizes = [1] * count
        for axis in self.draw(st.permutations(range(count))):
            options = [*range(1, 14), *EDGES, *([0] if least == 0 else [])]
            sizes[axis] = self.one_of([n for n in options if n <= budget])
            budget //= max(sizes[axis], 1)
        return sizes

    def strides(self, shape, repeats):
        """Dense, or else permuted, padded, stepped and reversed. `repeats` allows broadcast axes."""
        if self.flag():
            return dense_strides(shape)
        strides, step, spare = [0] * len(shape), 1, 2
        for axis in self.draw(st.permutations(range(len(shape)))):
            kind = self.one_of(["plain", "plain", "plain", "padded", "stepped", "reversed", "broadcast"])
            if kind == "broadcast" and repeats:
                continue
            if kind in ("padded", "stepped") and spare > 0:
                step, spare = step + 3 if kind == "padded" else step * 2, spare - 1
            strides[axis] = -step if kind == "reversed" else step
            step *= max(shape[axis], 1)
        return tuple(strides)

    def array(self, *shape, dtype=None, fill=None, repeats=True):
        strides = self.strides(shape, repeats)
        return Array(dtype or self.dtype, shape, strides, fill or self.fill, self.between(0, 999))

    def out(self, *shape, dtype=None):
        return Array(dtype or self.dtype, shape, self.strides(shape, repeats=False), "blank", 0)


def unary(c):
    shape = c.sizes(c.between(0, 4), 70_000)
    return Case("unary", op=c.one_of(UNARY), x=c.array(*shape, dtype=c.any_dtype()), out=c.out(*shape))


def binary(c):
    shape = c.sizes(c.between(0, 4), 70_000)
    a, b = (c.array(*shape, dtype=c.any_dtype()) for _ in range(2))
    return Case("binary", op=c.one_of(BINARY), a=a, b=b, out=c.out(*shape))


def standardise(c):
    shape = c.sizes(c.between(0, 3), 30_000)
    operands = {name: c.array(*shape) for name in ("x", "centre", "scale", "weight", "bias")}
    return Case("standardise", out=c.out(*shape), **operands)


def formula(c):
    shape = c.sizes(c.between(0, 3), 30_000)
    inputs = {name: c.array(*shape, dtype=c.any_dtype()) for name in "abc"}
    return Case("formula", op=c.one_of(EXACT), round_each_step=c.flag(), out=c.out(*shape), **inputs)


def formula_on_short_rows(c):
    """Rows that do not merge into one run, so that the driver takes several at a time."""
    shape = (c.one_of([2, 5, 24, 171, 257]), c.one_of([2, 6, 7, 17, 64, 255, 256, 257]))
    rows, columns = shape
    layouts = [(columns, 1), (columns + 3, 1), (0, 1), (1, 0), (-2, 0), (0, 0), (1, rows), (-columns, -1)]
    inputs = {
        name: Array(c.any_dtype(), shape, c.one_of(layouts), c.fill, seed) for seed, name in enumerate("abc")
    }
    inputs[c.one_of("abc")] = Array(c.any_dtype(), shape, c.one_of(layouts[1:5]), c.fill, 3)
    out = Array(c.dtype, shape, c.one_of([*layouts[:2], (2 * columns + 1, 2)]), "blank", 0)
    return Case("formula", op=c.one_of(EXACT), round_each_step=c.flag(), out=out, **inputs)


def _exact_shape(c, least_rank=0):
    """These families take any dtype, and no NaN spoils their other values."""
    c.dtype, c.fill = c.any_dtype(), c.one_of(["wild", "tame"])
    return c.sizes(c.between(least_rank, 4), 70_000)


def integer(c):
    shape, c.dtype = _exact_shape(c), c.one_of([*INTEGERS, "boolean"])
    op = c.one_of(["add", "subtract", "multiply", "floor_divide", "remainder", "maximum", "minimum"])
    b = c.array(*shape, fill="odd" if op in ("floor_divide", "remainder") else None)
    return Case("integer", op=op, a=c.array(*shape), b=b, out=c.out(*shape))


def compare(c):
    shape, op = _exact_shape(c), c.one_of(["equal", "not_equal", "less", "less_equal"])
    return Case("compare", op=op, a=c.array(*shape), b=c.array(*shape), out=c.out(*shape, dtype="boolean"))


def choose(c):
    shape = _exact_shape(c)
    test = c.array(*shape, dtype="boolean")
    return Case("choose", test=test, yes=c.array(*shape), no=c.array(*shape), out=c.out(*shape))


def convert(c):
    shape = _exact_shape(c)
    return Case("convert", x=c.array(*shape), out=c.out(*shape, dtype=c.one_of(DTYPES[::-1])))


def copy(c):
    shape = _exact_shape(c)
    return Case("copy", x=c.array(*shape), out=c.out(*shape))


def gather(c):
    shape = _exact_shape(c, 1)
    axis, bins = c.between(0, len(shape) - 1), c.between(1, 5)
    # Either may broadcast, but for x along the axis.
    full = [c.one_of(["both", "index"] if i == axis else ["both", "index", "x"]) for i in range(len(shape))]
    x = [bins if i == axis else 1 if full[i] == "index" else n for i, n in enumerate(shape)]
    index = [1 if full[i] == "x" else n for i, n in enumerate(shape)]
    places = c.array(*index, dtype=c.one_of(INTEGERS), fill=str(bins))
    return Case("gather", axis=axis, x=c.array(*x), index=places, out=dense(c.dtype, shape))


def fold(c):
    shape = _exact_shape(c)
    op = c.one_of(["maximum", "minimum", *([] if c.dtype in FLOATS else ["add", "multiply"])])
    return Case("fold", op=op, x=c.array(*shape), out=dense(c.dtype, [c.one_of([1, n]) for n in shape]))


def extreme_position(c):
    shape = _exact_shape(c, 1)
    axis, op = c.between(0, len(shape) - 1), c.one_of(["maximum", "minimum"])
    shape[axis] = max(shape[axis], 1)
    out = dense("int64", [*shape[:axis], 1, *shape[axis + 1 :]])
    return Case("extreme_position", op=op, axis=axis, x=c.array(*shape), out=out)


def argsort(c):
    c.dtype, shape = c.any_dtype(), c.sizes(c.between(1, 3), 5000)
    axis = c.between(0, len(shape) - 1)
    return Case("argsort", axis=axis, descending=c.flag(), x=c.array(*shape), out=dense("int64", shape))


def integer_scan(c):
    shape = _exact_shape(c, 1)
    x = c.array(*shape, dtype=c.one_of([*INTEGERS, "boolean"]))
    return Case("integer_scan", axis=c.between(0, len(shape) - 1), x=x, out=dense("int64", shape))


def matmul(c):
    batch = [c.between(1, 3) for _ in range(c.between(0, 2))]
    m, k, n = c.sizes(3, 600_000 // math.prod(batch))
    a, b, out = c.array(*batch, m, k), c.array(*batch, k, n), dense(c.dtype, [*batch, m, n])
    return Case("matmul", wide=c.flag(), a=a, b=b, bias=c.maybe(c.array(n)), out=out)


def total(c):
    shape = c.sizes(c.between(1, 4), 200_000)
    kept = [c.one_of([1, n]) for n in shape]
    steps = tuple(step if n > 1 else 0 for n, step in zip(kept, dense_strides(kept), strict=True))
    centres = Array("float64", tuple(shape), steps, "tame", 1)
    x, term = c.array(*shape, dtype=c.any_dtype()), c.one_of(["value", "squared_deviation"])
    return Case("sum", term=term, x=x, centres=centres, out=dense("float64", kept))


def packed_matmul(c):
    c.dtype = c.one_of([c.compute, "bfloat16"])
    m, k, n = c.sizes(3, 300_000, least=1)
    k, in_tile = min(k, 65536), c.dtype != "bfloat16"
    return Case(
        "packed_matmul",
        a=c.array(m, k),
        b=c.array(k, n),
        bias=c.maybe(c.array(n)),
        statistic=c.maybe(dense(c.dtype, [n], c.fill, 1)) if in_tile else None,
        residual=c.maybe(dense(c.dtype, [m, n], c.fill, 2)) if in_tile else None,
        relu=in_tile and c.flag(),
        gate=c.maybe(c.array(m, n)),
        norm=c.flag(),
        out=dense(c.dtype, [m, n]),
    )


def scan(c):
    shape = c.sizes(c.between(1, 3), 70_000)
    x, axis = c.array(*shape, dtype=c.any_dtype()), c.between(0, len(shape) - 1)
    return Case("scan", op=c.one_of(["add", "multiply"]), axis=axis, x=x, out=dense(c.dtype, shape))


def softmax(c):
    shape = c.sizes(c.between(1, 3), 70_000)
    kind, axis = c.one_of(["plain", "safe", "log"]), c.between(0, len(shape) - 1)
    return Case("softmax", kind=kind, axis=axis, x=c.array(*shape), out=dense(c.dtype, shape))


def norm(c):
    *rows, n = shape = c.sizes(c.between(1, 3), 70_000)
    statistics = c.maybe(dense(c.compute, rows))
    affine = {name: c.maybe(c.array(n)) for name in ("weight", "bias")}
    outputs = {"out": dense(c.dtype, shape), "centres": statistics, "scales": statistics}
    return Case("norm", eps=1e-5, x=c.array(*shape), **affine, **outputs)


def _attention_inputs(c):
    batch, key_heads, group = c.between(1, 2), c.between(1, 2), c.between(1, 2)
    heads = key_heads * group
    queries, keys, depth = c.sizes(3, 120_000 // (batch * heads))
    mask = c.array(batch, heads, queries, keys, dtype=c.one_of(["boolean", c.dtype]))
    return {
        "q": c.array(batch, heads, queries, depth),
        "k": c.array(batch, key_heads, keys, depth),
        "v": c.array(batch, key_heads, keys, c.one_of([depth, 3])),
        "mask": c.maybe(mask),
        "causal": c.flag(),
        "scale": 0.3,
    }


def attention(c):
    inputs = _attention_inputs(c)
    rows = inputs["q"].shape[:3]
    out = dense(c.dtype, [*rows, inputs["v"].shape[3]])
    return Case("attention", **inputs, out=out, log_sums=c.maybe(dense(c.compute, rows)))


def attention_backward(c, name="attention_backward", **options):
    inputs = _attention_inputs(c)
    q, k, v = (inputs[name].shape for name in "qkv")
    if q[2] > 65536:  # the bindings refuse more queries
        return attention_backward(c, name, **options)
    dq, dk, dv = (dense(c.dtype, [*q[:2], *shape[2:]]) for shape in (q, k, v))
    return Case(name, **inputs, **options, grad=c.array(*q[:3], v[3]), out=dq, dk=dk, dv=dv)


def masked_attention(c):
    inputs = _attention_inputs(c)
    out = dense(c.dtype, [*inputs["q"].shape[:3], inputs["v"].shape[3]])
    return Case("masked_attention", **inputs, cutoff=c.one_of([-0.5, -1e9]), out=out)


def masked_attention_backward(c):
    return attention_backward(c, "masked_attention_backward", cutoff=c.one_of([-0.5, -1e9]))


def _layer(c):
    steps, hidden, lstm = c.between(1, 4), c.one_of([1, 2, 5, 16, 17, 33]), c.flag()
    rows = c.sizes(1, min(10_000 // (steps * hidden**2), 257))[0]
    sizes = sorted((c.one_of([rows, c.between(0, rows)]) for _ in range(steps)), reverse=True)
    saved = dense(c.compute, [sum(sizes), (7 if lstm else 5) * hidden])
    return lstm, rows, hidden, (4 if lstm else 3) * hidden, sizes, saved


def recurrent(c):
    lstm, rows, hidden, gates, sizes, saved = _layer(c)
    inputs = c.sizes(1, 30_000 // (len(sizes) * max(rows, 1) * hidden))[0]
    biases = ["late_bias"] if lstm and c.flag() else ["bias_x", "bias_h"]
    state, cell = dense(c.dtype, [rows, hidden]), "lstm" if lstm else c.one_of(["gru", "blending_gru"])
    return Case(
        "recurrent",
        cell=cell,
        only_last=c.between(0, 3) == 3,
        reverse=c.flag(),
        sizes=sizes,
        x=c.array(len(sizes), rows, inputs),
        h=c.array(rows, hidden),
        c=c.array(rows, hidden) if lstm else None,
        w_x=c.array(gates, inputs),
        w_h=c.array(gates, hidden),
        **{name: c.maybe(c.array(gates)) for name in biases},
        out=c.out(len(sizes), rows, hidden),
        h_out=state,
        c_out=state if lstm else None,
        saved=None if cell == "blending_gru" else c.maybe(saved),
    )


def recurrent_backward(c):
    c.dtype = c.compute
    lstm, rows, hidden, gates, sizes, saved = _layer(c)
    state, d_gates = dense(c.dtype, [rows, hidden], c.fill), dense(c.dtype, [sum(sizes), gates])
    return Case(
        "recurrent_backward",
        reverse=c.flag(),
        sizes=sizes,
        dy=c.array(sum(sizes), hidden),
        w_h=c.array(gates, hidden),
        saved=replace(saved, fill=c.fill, seed=1),
        dh=state,
        dc=replace(state, seed=2) if lstm else None,
        out=d_gates,
        d_from_h=None if lstm else d_gates,
    )


def pooling(c):
    c.dtype = c.compute
    planes = c.sizes(2, 300)
    extent = c.sizes(3, 5000 // max(math.prod(planes), 1), least=1)

    def windows(size):
        taps, stride, step = c.one_of([1, 2, 3, 19]), c.between(1, 3), c.between(1, 2)
        starts = range(0, size, stride)
        return [(start, len(range(start, size, step)[:taps]), step, taps) for start in starts]

    axes = [windows(size) for size in extent]
    shape, average = [*planes, *map(len, axes)], c.flag()
    return Case(
        "pooling",
        average=average,
        **{f"axis{i}": [n for window in axis for n in window] for i, axis in enumerate(axes)},
        x=c.array(*planes, *extent),
        out=c.out(*shape),
        indices=None if average else c.maybe(replace(c.out(*shape), dtype="int64")),
    )


def channels_last(x):
    steps = dense_strides([x.shape[0], *x.shape[2:], x.shape[1]])
    return replace(x, strides=(steps[0], 1, *steps[1:-1]))


def _convolution_case(c, axes, groups, x_shape, out_shape):
    """The shapes count the channels of one group, and the second leaves out the batch."""
    (batch, inputs, *extent), (outputs, *reach) = x_shape, out_shape
    taps = math.prod(axis[0] for axis in axes)
    out = dense(c.dtype, [batch, groups * outputs, *reach])
    if c.flag():
        out = channels_last(out)
    return Case(
        "convolution",
        groups=groups,
        **{f"axis{i}": axis for i, axis in enumerate(axes)},
        x=c.array(batch, groups * inputs, *extent),
        weights=c.array(groups * outputs, inputs * taps),
        bias=c.maybe(c.array(groups * outputs)),
        out=out,
    )


def convolution(c):
    rank, groups, batch = c.between(1, 3), c.between(1, 3), c.between(1, 2)
    # Each axis has taps, stride, dilation, padding and spread.
    axes = [(1, 1, 1, 0, 1)] * (3 - rank) + [
        (c.between(1, 3), c.between(1, 3), c.between(1, 2), c.between(-1, 3), c.one_of([1, 1, 2, 3]))
        for _ in range(rank)
    ]
    taps = math.prod(axis[0] for axis in axes)
    inputs, outputs, *extent = c.sizes(2 + rank, min(300_000 // (groups * batch * taps), 20_000), least=1)
    if c.between(0, 3) == 0:  # depthwise
        inputs, outputs = 1, c.between(1, 2)
    extent = [1] * (3 - rank) + extent
    # Outputs may end before the input does, or reach past it.
    reach = [1] * (3 - rank) + [max(n + c.between(-2, 2), 1) for n in extent[3 - rank :]]
    return _convolution_case(c, axes, groups, (batch, inputs, *extent), (outputs, *reach))


def convolution_on_channels_last(c):
    """Within the limits of that route. The reference's dense arrays take the general one."""
    rank, batch, inputs, outputs = c.between(1, 3), c.between(1, 3), c.between(1, 19), c.between(16, 67)
    axes = [(1, 1, 1, 0, 1)] * (3 - rank) + [
        (c.between(2, 5 if rank == 1 else 3), c.between(1, 3), c.between(1, 2), c.between(-1, 3), 1)
        for _ in range(rank)
    ]
    least = (24, 5, 3)[rank - 1]
    reach = [1] * (3 - rank) + [c.between(least, 2 * least - 2) for _ in range(rank)]
    extent = [1] * (3 - rank) + [c.between(1, 3 * least) for _ in range(rank)]

    def with_gap(channels, space, gap, fill):
        steps = dense_strides([batch, *space, channels + gap])
        return Array(c.compute, (batch, channels, *space), (steps[0], 1, *steps[1:4]), fill, 1)

    return Case(
        "convolution",
        groups=1,
        **{f"axis{i}": axis for i, axis in enumerate(axes)},
        x=with_gap(inputs, extent, c.between(0, 1), c.fill),
        weights=c.array(outputs, inputs * math.prod(axis[0] for axis in axes), dtype=c.compute),
        bias=c.maybe(c.array(outputs, dtype=c.compute)),
        out=with_gap(outputs, reach, 0, "blank"),
    )


def direct_convolution(c):
    """Enough filters to fill vectors: across one group's, or depthwise."""
    rank, batch, spreads = c.between(1, 3), c.between(1, 3), c.flag()
    axes = [(1, 1, 1, 0, 1)] * (3 - rank) + [
        (
            c.between(1, 4),
            c.between(1, 2),
            c.between(1, 2),
            c.between(-1, 3),
            c.between(1, 3) if spreads else 1,
        )
        for _ in range(rank)
    ]
    taps = math.prod(axis[0] for axis in axes)
    if c.flag():
        groups, inputs, outputs = c.between(8, 70), 1, 1
    else:
        groups, inputs, outputs = c.between(1, 2), c.between(1, 19), c.between(16, 67)
    budget = min(300_000 // (batch * groups * inputs * outputs * taps), 5000)
    reach = [1] * (3 - rank) + c.sizes(rank, max(budget, 30), least=1)
    extent = [max(n * axis[1] // axis[4] + c.between(-2, 1), 1) for n, axis in zip(reach, axes, strict=True)]
    return _convolution_case(c, axes, groups, (batch, inputs, *extent), (outputs, *reach))


def depthwise_in_place(c):
    """A window of 3 x 3, on whole vectors of channels."""
    channels, batch = c.one_of([16, 48]), c.between(1, 2)
    axes = [
        (taps, c.between(1, 2), c.between(1, most), c.between(-1, 3), 1) for taps, most in ((3, 2), (3, 1))
    ]
    x, out = (
        channels_last(dense(c.dtype, [batch, channels, 1, c.between(1, 6), c.between(1, 15)], fill))
        for fill in (c.fill, "blank")
    )
    arrays = {"x": x, "weights": c.array(channels, 9), "bias": c.maybe(c.array(channels)), "out": out}
    return Case("convolution", groups=channels, axis0=(1, 1, 1, 0, 1), axis1=axes[0], axis2=axes[1], **arrays)


def convolution_weight_gradient(c):
    forward = c.one_of([convolution, direct_convolution])(c).arguments
    weights, grad = forward.pop("weights"), forward.pop("out")
    forward.pop("bias", None)
    return Case("convolution", **forward, grad=c.array(*grad.shape), out=c.out(*weights.shape))


def packed_convolution(c):
    arguments = convolution_on_channels_last(c).arguments
    x, filters = arguments["x"], arguments["weights"].shape[0]
    taps = arguments["weights"].shape[1] // x.shape[1]
    if c.flag():
        arguments["x"] = c.array(*x.shape, dtype=c.compute)
    elif taps <= 4:  # enough channels to be copied chain by chain
        channels = c.between(64, 67)
        steps = dense_strides([x.shape[0], *x.shape[2:], channels])
        arguments["x"] = replace(
            x, shape=(x.shape[0], channels, *x.shape[2:]), strides=(steps[0], 1, *steps[1:4])
        )
        arguments["weights"] = c.array(filters, channels * taps, dtype=c.compute)
    return Case("packed_convolution", **arguments)


def adam(c):
    shape = c.sizes(1, 70_000)
    names = ("grad", "out", "mean", "square")
    arrays = {name: dense(c.compute, shape, c.fill, seed) for seed, name in enumerate(names)}
    return Case("adam", beta1=c.one_of([0.9, 0.25]), **arrays)


def sparse_matmul(c):
    """Rows overlap, and their places repeat and come in any order."""
    (depth, cols), rows, count = c.sizes(2, 200_000, least=1), c.between(0, 40), c.between(0, 70)
    starts, ends = (c.array(rows, dtype="int64", fill=str(count + 1)) for _ in range(2))
    places = c.array(count, dtype="int64", fill=str(depth))
    values, b = c.array(count, dtype=c.compute), c.array(depth, cols, dtype=c.compute)
    out = dense(c.compute, [rows, cols])
    return Case("sparse_matmul", starts=starts, ends=ends, places=places, values=values, b=b, out=out)


def _system(c):
    """A stack's shape and two sizes. Only one matrix may be large, as some forms are slow."""
    sizes = [c.one_of([0, 1, 2, 5, 8, 9, 16, 17, 33, 41, 64, 71, 101]) for _ in range(2)]
    return c.sizes(c.between(0, 2), max(1, 2000 // max(*sizes, 8) ** 2)), *sizes


def lu(c):
    stack, rows, cols = _system(c)
    results = {"pivots": dense("int64", [*stack, min(rows, cols)]), "info": dense("int64", stack)}
    a = c.array(*stack, rows, cols, dtype="float64")
    return Case("lu", a=a, out=dense("float64", a.shape), **results)


def cholesky(c):
    """Hardly any of these is positive definite, but the kernels go on after a failure."""
    stack, n, _ = _system(c)
    a = c.array(*stack, n, n, dtype="float64")
    return Case("cholesky", a=a, out=dense("float64", a.shape), info=dense("int64", stack))


def solve_triangular(c):
    stack, n, cols = _system(c)
    a, b = (c.array(*stack, n, size, dtype="float64") for size in (n, cols))
    return Case(
        "solve_triangular", a=a, b=b, upper=c.flag(), unit=c.flag(), out=c.out(*b.shape, dtype="float64")
    )


def row_order(c):
    stack, steps, spare = _system(c)
    pivots = c.array(*stack, steps, dtype="int64", fill=str(steps + spare + 1))
    return Case(
        "row_order", pivots=pivots, backwards=c.flag(), out=dense("int64", [*stack, steps + spare + 1])
    )


def scatter(c):
    shape = c.sizes(c.between(1, 3), 70_000, least=1)
    axis, bins = c.between(0, len(shape) - 1), c.between(1, 5)
    return Case(
        "scatter",
        op=c.one_of(["add", "multiply", "maximum", "minimum"]),
        axis=axis,
        index=c.array(*shape, dtype="int64", fill=str(bins)),
        source=c.array(*shape),
        out=c.array(*shape[:axis], bins, *shape[axis + 1 :], repeats=False),
    )


def spectral(c):
    kind = c.one_of(["householder", "householder_product", "qr", "eigh", "svd", "svd"])
    sizes = [0, 1, 2, 3, 7, 8, 9, 17, 24, 35]
    m = c.one_of([*sizes, 70])
    n = m if kind == "eigh" else c.one_of(sizes)
    m, n = (m, n) if c.flag() else (n, m)
    k, stack = min(m, n), c.sizes(c.between(0, 2), max(1, 500 // max(m, n, 8) ** 2))
    full, vectors = c.flag(), kind != "householder" and (kind == "householder_product" or c.flag())
    kept, tau = m if full else k, c.array(*stack, c.between(0, k), dtype="float64")
    shapes = {
        "householder": [(m, n), (k,)],
        "householder_product": [(m, kept)],
        "qr": [vectors and (m, kept), (kept, n)],
        "eigh": [(m,), vectors and (m, m)],
        "svd": [vectors and (m, kept), (k,), vectors and (n if full else k, n)],
    }[kind]
    names = ("left", "out", "right") if kind in ("qr", "svd") else ("out", "right")
    results = {name: dense("float64", [*stack, *s]) for name, s in zip(names, shapes, strict=False) if s}
    arrays = {"a": c.array(*stack, m, n, dtype="float64"), "tau": tau if kind.endswith("product") else None}
    return Case("spectral", kind=kind, full=full, vectors=vectors, **arrays, **results)


def random(c):
    shape, dtype = c.sizes(c.between(1, 3), 70_000), c.one_of(["float32", "float64", "uint32", "uint64"])
    ids = {
        f"ids{axis}": c.maybe(dense("uint64", [shape[0], n] if axis and c.flag() else [n], "wild", axis))
        for axis, n in enumerate(shape)
    }
    key = [c.between(-(2**63), 2**63 - 1) for _ in range(3)]
    return Case("random", key=key, normal=dtype in FLOATS and c.flag(), out=dense(dtype, shape), **ids)


FAMILIES = [unary, binary, formula, matmul, total, scan, softmax, norm, attention, attention_backward]
FAMILIES += [
    recurrent,
    recurrent_backward,
    convolution,
    convolution_on_channels_last,
    direct_convolution,
    depthwise_in_place,
    convolution_weight_gradient,
]
FAMILIES += [standardise, pooling, scatter, random, adam, formula_on_short_rows]
FAMILIES += [integer, compare, choose, convert, copy, gather, fold, extreme_position, argsort, integer_scan]
FAMILIES += [lu, cholesky, solve_triangular, row_order, spectral]
FAMILIES += [packed_matmul, packed_convolution, sparse_matmul, masked_attention, masked_attention_backward]


@st.composite
def cases(draw, family):
    return family(Chooser(draw))
