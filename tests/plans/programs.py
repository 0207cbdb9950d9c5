"""Seeded random programs over the primitives. One seed makes the same choices at once and in a recording.

So a choice depends only on dtypes and on the names of sizes: a number, ROWS, or ROWS + 1.
"""

import math
import random
from typing import Any, NamedTuple

import numpy as np
from core.exact_arrays import laid_out, values
from core.support import DTYPES

from samebits._ops import activation, arithmetic, movement
from samebits._ops import primitives as p
from samebits._ops.arrays import FLOATS, cast, dtype_of, full, scalar
from samebits._ops.formula import formula, stepwise, where
from samebits._ops.graph import Type, branch, containers, loop, on_host, recorded
from samebits._ops.graph.recording import current

ROWS, MORE_ROWS = "rows", "rows + 1"
NUMPY_DTYPES = {dtype_of(np.empty(0, x)): np.dtype(x) for x in [*DTYPES, "i8", "i4", "u1", "?"]}
FLOAT_TYPES = [dtype for dtype in NUMPY_DTYPES if dtype in FLOATS]

UNARY = [
    p.identity,
    p.tanh,
    p.sigmoid,
    p.square,
    p.relu,
    p.sin,
    p.gelu,
    arithmetic.negative,
    activation.softsign,
]
BINARY = [p.add, p.subtract, p.multiply, p.add, p.multiply, p.divide, p.maximum, arithmetic.remainder]
TERNARY = [
    formula(lambda a, b, c: a * b + c),
    stepwise(lambda a, b, c: (a - b) * 0.3 + c),
    formula(lambda a, b, c: where(a < b, c, a.abs())),
]
INTEGER = [p.integer_add, p.integer_subtract, p.integer_multiply, p.integer_maximum, p.integer_minimum]


class Array(NamedTuple):
    value: Any
    sizes: tuple

    @property
    def dtype(self):
        return dtype_of(self.value)


def broadcast(*all_sizes):
    """Or None, if they do not broadcast for every number of rows, or would make a large array."""
    rank = max(map(len, all_sizes))
    axes = [set(axis) - {1} for axis in zip(*((1,) * (rank - len(s)) + s for s in all_sizes), strict=True)]
    sizes = tuple(next(iter(axis), 1) for axis in axes)
    is_large = math.prod(n if type(n) is int else 1000 for n in sizes) > 400_000
    return None if any(len(axis) > 1 for axis in axes) or (is_large and sizes not in all_sizes) else sizes


def replaced(sizes, axis, *new):
    return (*sizes[:axis], *new, *sizes[axis + 1 :])


def integer(number):
    return recorded(np.array(number, np.int64))


class Lists:
    """`containers` while recording, and otherwise the same on Python's lists."""

    @staticmethod
    def unstack(x):
        return containers.unstack(x) if current.get() else [x[i, ...] for i in range(len(x))]

    @staticmethod
    def get(items, index, like):
        if not current.get():
            return items[index]
        return containers.get(items, index, np.array(-1), None).assuming(
            Type(like.dtype, (None,) * like.value.ndim)
        )

    @staticmethod
    def put(items, index, item):
        if current.get():
            return containers.put(items, index, item)
        return [item if i == index else old for i, old in enumerate(items)]

    @staticmethod
    def stack(items, like):
        if not current.get():
            return np.stack(items) if items else like.value
        stacked = containers.stack(items, np.array(-1), scalar(0, like.dtype))
        return stacked.assuming(Type(like.dtype, (None,) * like.value.ndim))


class Program:
    """Call it on arrays from `inputs`, or record it with `types`."""

    def __init__(self, seed):
        self.seed = seed
        choose = random.Random(seed).choice
        main, columns = choose(FLOAT_TYPES), choose([3, 7, 33, 67])
        self.signature = [
            (main, (ROWS, columns)),
            (choose([main, main, *FLOAT_TYPES]), (ROWS, columns)),
            (main, (columns,)),
            (choose([main, *NUMPY_DTYPES]), (ROWS, 1)),
            (choose([*NUMPY_DTYPES]), choose([(ROWS, columns), (2, ROWS, columns), ()])),
        ]
        self.types = [Type(dtype, tuple(None if n == ROWS else n for n in s)) for dtype, s in self.signature]

    def inputs(self, rows):
        """Writable, so that only the plan's own care protects them."""
        rng, arrays = np.random.default_rng([self.seed, rows]), []
        for dtype, sizes in self.signature:
            shape, dtype = [rows if n == ROWS else n for n in sizes], NUMPY_DTYPES[dtype]
            ordinary = dtype in DTYPES and rng.random() < 0.9
            x = (
                np.asarray(rng.standard_normal(shape)).astype(dtype)
                if ordinary
                else values(rng, shape, dtype)
            )
            arrays.append(laid_out(rng, x) if rng.random() < 0.3 else x)
        return arrays

    def __call__(self, *inputs):
        arrays = [Array(x, sizes) for x, (_, sizes) in zip(inputs, self.signature, strict=True)]
        block = Block(random.Random(self.seed), arrays, inputs[0].shape[0], depth=0)
        block.run(block.random.randint(5, 25))
        # Many results, so that a fault shows; but not all, so that memory is reused and ops are fused.
        return [x.value for x in block.arrays if not any(x is used for used in block.used) or block.flip(0.1)]


class Block:
    def __init__(self, random, arrays, rows, depth):
        self.random, self.arrays, self.rows, self.depth = random, list(arrays), rows, depth
        self.used = []

    def run(self, count):
        steps = [self.floating] * 8 + [self.view] * 3 + [self.write] * 3
        steps += [self.exact, self.total, self.move, self.product, self.call_back]
        steps += [self.repeat, self.either, self.over_rows] if self.depth < 2 else []
        for _ in range(count):
            self.arrays.append(self.choose(steps)())

    def choose(self, options):
        return self.random.choice(options)

    def flip(self, chance=0.5):
        return self.random.random() < chance

    def pick(self, fits=lambda x: True):
        """Often the newest, so that chains form."""
        options = [x for x in self.arrays if fits(x)]
        self.used.append(options[-1] if self.flip() else self.choose(options))
        return self.used[-1]

    def with_axis(self, fits=lambda size: True):
        x = self.pick(lambda x: any(map(fits, x.sizes)))
        return x, self.choose([axis for axis, size in enumerate(x.sizes) if fits(size)])

    def extents(self, sizes):
        return [self.rows if n == ROWS else self.rows + 1 if n == MORE_ROWS else n for n in sizes]

    def constant(self, dtype, *sizes):
        rng = np.random.default_rng(self.random.getrandbits(32))
        return np.asarray(rng.standard_normal(sizes) * 2).astype(np.float32).astype(NUMPY_DTYPES[dtype])

    def operand(self, sizes, within=False):
        """It broadcasts with these sizes, or if `within`, to them."""

        def fits(x):
            return broadcast(x.sizes, sizes) == sizes if within else broadcast(x.sizes, sizes) is not None

        if self.flip(0.25) or not any(map(fits, self.arrays)):
            last = [n for n in sizes[-1:] if type(n) is int]
            number = Array(self.choose([0.1, -3, 1e-9, self.rows]), ())
            return (
                number
                if self.flip(0.7)
                else Array(self.constant(self.choose(FLOAT_TYPES), *last), tuple(last))
            )
        return self.pick(fits)

    def shaped_like(self, x):
        """A new array with the dtype and sizes of x, made from others."""
        other = self.operand(x.sizes, within=True)
        return Array(
            cast(self.choose(BINARY)(x.value, other.value, dtype=self.float_type(x)), x.dtype), x.sizes
        )

    def float_type(self, x):
        return x.dtype if x.dtype in FLOATS and self.flip(0.9) else self.choose(FLOAT_TYPES)

    def floating(self):
        count, x = self.choose([1, 2, 2, 3]), self.pick()
        operands, sizes = [x.value], x.sizes
        for _ in range(count - 1):
            other = self.operand(sizes)
            operands.insert(self.choose([0, len(operands)]), other.value)
            sizes = broadcast(sizes, other.sizes)
        function = self.choose([UNARY, BINARY, TERNARY][count - 1])
        return Array(function(*operands, dtype=self.float_type(x)), sizes)

    def exact(self):
        x = self.pick()
        y = self.pick(lambda y: broadcast(x.sizes, y.sizes) is not None)
        a, b, sizes = x.value, cast(y.value, x.dtype), broadcast(x.sizes, y.sizes)
        if self.flip(0.3):
            return Array(p.convert(a, self.choose([*NUMPY_DTYPES])), x.sizes)
        if x.dtype not in FLOATS and self.flip():
            return Array(self.choose(INTEGER)(a, b), sizes)
        test = self.choose([p.less, p.less_equal, p.not_equal])(a, b)
        return Array(p.where(test, a, b) if self.flip() else test, sizes)

    def view(self):
        kind = self.choose(["permute", "flip", "step", "pick", "axis", "broadcast", "flatten"])
        if kind in ("step", "pick"):
            x, axis = self.with_axis(lambda size: type(size) is int)
            size = x.sizes[axis]
            if kind == "pick":
                return Array(
                    p.pick(x.value, axis, self.random.randrange(-size, size)), replaced(x.sizes, axis)
                )
            start, step = self.random.randrange(size), self.choose([1, 2])
            count = len(range(start, size, step))
            return Array(p.slice_axis(x.value, axis, start, size, step), replaced(x.sizes, axis, count))
        x, axis = self.with_axis()
        if kind == "permute":
            order = self.random.sample(range(len(x.sizes)), len(x.sizes))
            return Array(p.permute(x.value, order), tuple(x.sizes[i] for i in order))
        if kind == "flip":
            return Array(x.value[(slice(None),) * axis + (slice(None, None, -1),)], x.sizes)
        if kind == "axis" and len(x.sizes) < 3:
            return Array(movement.with_axis(x.value, axis), replaced(x.sizes, axis, 1, x.sizes[axis]))
        if kind == "broadcast":
            sizes = tuple(3 if size == 1 else size for size in x.sizes)
            return Array(p.broadcast_to(x.value, self.extents(sizes)), sizes)
        return Array(x.value.reshape(-1).reshape(self.extents(x.sizes)), x.sizes)

    def total(self):
        x, axis = self.with_axis()
        kind, keep, dtype = self.choose(["sum", "max", "scan", "softmax"]), self.flip(), self.float_type(x)
        sizes = replaced(x.sizes, axis, *[1] * keep)
        if kind == "sum":
            return Array(p.sum(x.value, [axis], keep, dtype, divisor=self.rows + 1), sizes)
        if kind == "max":
            return Array(p.amax(x.value, [axis], keep), sizes)
        if kind == "scan":
            return Array(p.cumsum(x.value, axis, dtype), x.sizes)
        return Array(p.softmax(cast(x.value, dtype), axis), x.sizes)

    def move(self):
        if self.flip():
            x, axis = self.with_axis()
            return Array(p.gather(x.value, axis, p.argsort(x.value, axis, self.flip())), x.sizes)
        x, axis = self.with_axis(lambda size: size == ROWS)
        parts = [x.value, p.amin(x.value, [axis], True)]
        return Array(p.concatenate(parts, axis), replaced(x.sizes, axis, MORE_ROWS))

    def product(self):
        x = self.pick(lambda x: x.dtype in FLOATS and x.sizes and type(x.sizes[-1]) is int)
        columns = self.choose([x.sizes[-1], 5])
        weights = self.constant(x.dtype, x.sizes[-1], columns)
        product = p.matmul(x.value, weights)
        if self.flip():  # a plan joins the two, unless the bias broadcasts or the sum has another dtype
            bias = self.constant(self.choose([x.dtype, *FLOAT_TYPES]), self.choose([columns, columns, 1]))
            operands = self.random.sample([product, bias], 2)
            product = p.add(*operands, dtype=self.float_type(x))
        return Array(product, (*x.sizes[:-1], columns))

    def write(self):
        """To a new array. What read it before, or is a copy of it, must keep the old values."""
        x, axis = self.with_axis()
        dtype, kind = self.float_type(x), self.choose(["out", "in place", "copy", "scatter", "view"])
        target = (
            p.convert(x.value, dtype) if self.flip(0.8) else full(x.value, self.extents(x.sizes), 2, dtype)
        )
        earlier = Array(self.choose([p.tanh, p.copy])(target), x.sizes)
        other = self.operand(x.sizes, within=True).value
        if kind == "out":
            self.choose(BINARY)(x.value, other, out=target, dtype=self.choose([None, *FLOAT_TYPES]))
        elif kind == "in place":
            self.choose(TERNARY)(target, other, target, out=target)
        elif kind == "copy":
            p.copy(p.identity(other, dtype=dtype), target)
        elif kind == "scatter":
            p.scatter_add(target, axis, p.argsort(x.value, axis), earlier.value)
        else:
            backwards = p.slice_axis(target, axis, -1, -(2**63), -1)
            target = p.add(target, backwards, out=backwards)
        self.arrays.append(earlier)
        return Array(target, x.sizes)

    def call_back(self):
        x = self.pick()
        function = self.choose(
            [lambda a: [a], lambda a: [np.array(a)], lambda a: [np.flip(a.reshape(-1)).reshape(a.shape)]]
        )
        return Array(on_host(function, [x.value], [Type(x.dtype, (None,) * len(x.sizes))])[0], x.sizes)

    def inside(self, seed, given, wanted):
        """Runs an inner block, which reads this one's arrays too, and gives arrays like `wanted`."""
        block = Block(random.Random(seed), [*self.arrays, *given], self.rows, self.depth + 1)
        block.run(block.random.randint(0, 4))
        results = []
        for like in wanted:
            x = block.pick(lambda x, like=like: (x.sizes, x.dtype) == (like.sizes, like.dtype))
            results.append((block.shaped_like(x) if block.flip(0.7) else x).value)
        return results

    def repeat(self):
        state, seed = [self.pick() for _ in range(self.random.randint(1, 3))], self.random.random()
        limit = p.integer_remainder(
            p.vector(self.arrays[0].value, [self.rows + self.choose([0, 1, 2])])[0], integer(4)
        )

        def body(step, *parts):
            given = [Array(step, ()), *(Array(part, x.sizes) for part, x in zip(parts, state, strict=True))]
            return [p.integer_add(step, integer(1)), *self.inside(seed, given, state)]

        _, *parts = loop(lambda step, *_: p.less(step, limit), body, [integer(0), *(x.value for x in state)])
        self.arrays += [Array(part, x.sizes) for part, x in zip(parts, state, strict=True)]
        return self.arrays.pop()

    def either(self):
        wanted, seeds = [self.pick(), self.pick()], [self.random.random() for _ in range(3)]
        branches = [lambda seed=seed: self.inside(seed, [], wanted) for seed in seeds]
        first, second = branch((self.rows + self.choose([0, 1, 2])) % 5 - 1, branches)
        self.arrays.append(Array(first, wanted[0].sizes))
        return Array(second, wanted[1].sizes)

    def over_rows(self):
        """A recurrence along a short axis, whose steps go into a list that is still read in its old form."""
        x, axis = self.with_axis(lambda size: type(size) is int)
        count = min(x.sizes[axis], 3)
        order = [axis, *(i for i in range(len(x.sizes)) if i != axis)]
        steps = Array(p.permute(x.value, order)[:count], (count, *replaced(x.sizes, axis)))
        first, seed = Array(steps.value[0, ...], steps.sizes[1:]), self.random.random()
        items, reads_old = Lists.unstack(steps.value), self.flip()

        def body(step, written, carried):
            row = Lists.get(items if reads_old else written, step, first)
            (new,) = self.inside(seed, [Array(row, first.sizes), Array(carried, first.sizes)], [first])
            return [p.integer_add(step, integer(1)), Lists.put(written, step, new), new]

        _, written, last = loop(
            lambda step, *_: p.less(step, integer(count)), body, [integer(0), items, first.value]
        )
        self.arrays.append(Array(last, first.sizes))
        return Array(Lists.stack(written, steps), steps.sizes)
