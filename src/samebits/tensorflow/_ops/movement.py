"""Shapes, slices and copies. Most results are views."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.lib.array_utils import normalize_axis_tuple

from samebits._ops import movement, primitives, scatter, shapes
from samebits._ops.arrays import A, Array, dtype_of, flip, larger, move_axes, permute, require_shape, scalar
from samebits._ops.graph import Extent, NotRecordable, Size, Value, recorded, require
from samebits._ops.table import Kind
from samebits.tensorflow._graph import Node
from samebits.tensorflow._ops import lists
from samebits.tensorflow._table import Family, Kernel, OnHost
from samebits.tensorflow._tensors import DTYPES, LARGE

family = Family("movement")

family.stock(
    """MirrorPad ReverseSequence Roll SpaceToDepth DepthToSpace
    ExtractImagePatches ExtractVolumePatches MatrixBandPart MatrixDiagV3 MatrixDiagPartV3 MatrixSetDiagV3 Diag
    DiagPart OneHot Bitcast DynamicPartition DynamicStitch ResizeNearestNeighbor SparseToDense
    RaggedTensorToTensor RaggedTensorToSparse RaggedGather SparseFillEmptyRows SparseReorder
    TensorStridedSliceUpdate InvertPermutation"""
)


def _window(begin: Sequence[Extent], sizes: Sequence[Extent], shape: Sequence[Extent]) -> tuple[Any, ...]:
    """A size of -1 reaches to the end."""
    index, rank = [], len(shape)
    fits: bool | Size = True
    for start, size, whole in zip(begin, sizes, shape, strict=True):
        stop = start + size + (size == -1) * (whole - start + 1)
        fits = fits & (start >= 0) & (start <= stop) & (stop <= whole)
        index.append(slice(start, stop))
    require(
        fits,
        lambda *n: (
            f"a slice of size {n[:rank]} at {n[rank : 2 * rank]} does not fit in shape {n[2 * rank :]}"
        ),
        *sizes,
        *begin,
        *shape,
    )
    return (*index, ...)


def _reshape(x: A, shape: Any) -> A:
    sizes = shapes.listed(shape)
    open_axes = [i for i, size in enumerate(sizes) if type(size) is int and size == -1]
    given = [size for i, size in enumerate(sizes) if i not in open_axes]
    if len(open_axes) == 1 and any(isinstance(size, Size) or size == 0 for size in given):
        # If a size is 0, TensorFlow leaves the empty axes out, so that an empty batch works.
        is_empty = math.prod(given) == 0
        held = math.prod(larger(size, is_empty * 1) for size in x.shape)
        sizes[open_axes[0]] = held // math.prod(larger(size, 1) for size in given)
    return primitives.reshape(x, sizes)


def _tile(x: A, counts: Any) -> A:
    if counts.ndim != 1 or len(counts) != x.ndim:
        raise ValueError(f"a tensor of shape {x.shape} needs one count an axis, not {counts.tolist()}")
    return movement.tile(x, counts.tolist())


def _filled(shape: Sequence[Extent], value: Any) -> Any:
    """A large one is left to the plan, or all that follows from it would be worked out now, and kept."""
    is_small = not any(isinstance(size, Size) for size in shape) and math.prod(shape) < LARGE
    return primitives.broadcast_to(value if is_small else recorded(value), shape)


def _pad(x: A, amounts: Any, value: Array | None = None) -> A:
    ends = [amounts[axis].tolist() for axis in range(len(amounts))]
    return movement.pad(x, ends, scalar(0, dtype_of(x)) if value is None else value)


def _update_slice(x: Any, update: Any, begin: Any) -> Any:
    """Keras's `slice_update`. An update that would overhang is moved inside."""
    result, room = np.array(x), np.subtract(x.shape, update.shape)
    result[_window(np.clip(begin, 0, room).tolist(), update.shape, x.shape)] = update
    return result


def _space_to_batch(x: A, block_shape: Any, amounts: Any) -> A:
    """With `_batch_to_space`, how TensorFlow spells a dilated convolution."""
    blocks = shapes.fixed(block_shape)
    rank, rest = len(blocks), x.shape[len(blocks) + 1 :]
    ends = [(0, 0), *(amounts[axis].tolist() for axis in range(rank)), *[(0, 0)] * len(rest)]
    x = movement.pad(x, ends, scalar(0, dtype_of(x)))
    sizes = [size // block for size, block in zip(x.shape[1:], blocks, strict=False)]
    tiled = x.reshape(x.shape[0], *itertools.chain(*zip(sizes, blocks, strict=True)), *rest)
    tiled = move_axes(tiled, range(2, 2 * rank + 1, 2), range(rank))
    return tiled.reshape(x.shape[0] * math.prod(blocks), *sizes, *rest)


def _batch_to_space(x: A, block_shape: Any, crops: Any) -> A:
    blocks = shapes.fixed(block_shape)
    rank, rows = len(blocks), x.shape[0] // math.prod(blocks)
    tiled = move_axes(x.reshape(*blocks, rows, *x.shape[1:]), range(rank), range(2, 2 * rank + 1, 2))
    sizes = [size * block for size, block in zip(x.shape[1:], blocks, strict=False)]
    before, after = crops[:, 0].tolist(), crops[:, 1].tolist()
    kept = [size - first - last for size, first, last in zip(sizes, before, after, strict=True)]
    return tiled.reshape(rows, *sizes, *x.shape[rank + 1 :])[(slice(None), *_window(before, kept, sizes))]


def _broadcast_axes(a: Any, b: Any) -> list[Any]:
    """The axes over which each operand's gradient is summed."""
    rank = max(len(a), len(b))
    padded = [[1] * (rank - len(shape)) + shape.tolist() for shape in (a, b)]
    same = a.tolist() == b.tolist()
    return [np.array([i for i in range(rank) if shape[i] == 1 and not same], a.dtype) for shape in padded]


def _concat_offsets(axis: Any, *parts: Any) -> list[Any]:
    offsets = np.zeros((len(parts), len(parts[0])), parts[0].dtype)
    offsets[1:, axis] = np.cumsum([shape[axis] for shape in parts[:-1]])
    return list(offsets)


family.plain(
    Kind.EXACT,
    Reshape=_reshape,
    Transpose=lambda x, order: permute(x, normalize_axis_tuple(shapes.fixed(order), x.ndim)),
    ExpandDims=lambda x, axis: movement.with_axis(x, shapes.one(axis)),
    ConcatOffset=OnHost(_concat_offsets),
    Slice=lambda x, begin, sizes: x[_window(begin.tolist(), sizes.tolist(), x.shape)],
    Tile=_tile,
    ReverseV2=lambda x, axes: flip(x, normalize_axis_tuple(shapes.fixed(axes), x.ndim)),
    BroadcastTo=lambda x, shape: primitives.broadcast_to(x, shapes.listed(shape)),
    BroadcastArgs=OnHost(lambda a, b: np.array(np.broadcast_shapes(tuple(a), tuple(b)), a.dtype)),
    BroadcastGradientArgs=OnHost(_broadcast_axes),
    Fill=lambda shape, value: _filled(shapes.listed(shape), value),
    OnesLike=lambda x: _filled(x.shape, scalar(1, dtype_of(x))),
    SpaceToBatchND=_space_to_batch,
    BatchToSpaceND=_batch_to_space,
    XlaDynamicUpdateSlice=OnHost(_update_slice),
    Pad=_pad,
    PadV2=_pad,
    Rank=lambda x: np.int32(x.ndim),
    PlaceholderWithDefault=lambda x: x,
)


@family.kernel("MirrorPadGrad")
def mirror_gradient(node: Node) -> Kernel:
    with_edge = node["mode"] == "SYMMETRIC"

    def run(grad: A, amounts: Any) -> A:
        ends = [shapes.fixed(amounts[axis]) for axis in range(len(amounts))]
        require_shape("the paddings", amounts, (grad.ndim, 2))
        for pair, size in zip(ends, grad.shape, strict=True):
            require(
                (min(pair) >= 0) & (size - sum(pair) + with_edge > max(pair)) if any(pair) else True,
                lambda *n: f"an axis of size {n[0]} cannot have been padded by mirrors of {n[1]} and {n[2]}",
                size,
                *pair,
            )
        padded = [*itertools.dropwhile(lambda pair: not any(pair), ends)]
        return scatter.padding_gradient(grad, padded, reflect=True, with_edge=with_edge)

    return run


@family.exact("ZerosLike")
def zeros_like(node: Node) -> Kernel | OnHost:
    if node.outputs[0].dtype == tf.variant:
        return OnHost(lists.zeros_like)
    return lambda x: _filled(x.shape, scalar(0, dtype_of(x)))


@family.exact("Shape ShapeN Size")
def shape(node: Node) -> Kernel:
    dtype = node.outputs[0].dtype

    def of(x: Array) -> Any:
        sizes = () if node.inputs[0].dtype == tf.variant else x.shape
        sizes = (math.prod(sizes),) if node.type == "Size" else sizes
        for size in sizes:
            require(size <= int(dtype.max), lambda n: f"a size of {n} does not fit in {dtype.name}", size)
        return shapes.tensor_of(sizes[0] if node.type == "Size" else sizes, DTYPES[dtype])

    return of if len(node.outputs) == 1 else lambda *inputs: [*map(of, inputs)]


@family.exact("EnsureShape")
def ensure_shape(node: Node) -> Kernel:
    expected = tf.TensorShape(node["shape"])

    def run(x: A) -> A:
        if expected.rank is not None:
            found = itertools.chain(x.shape, itertools.repeat(-1))
            sizes = [own if size is None else size for size, own in zip(expected, found, strict=False)]
            require_shape(f"to be compatible with the expected shape {expected}, the tensor", x, sizes)
        return x

    return run


@family.exact("Squeeze")
def squeeze(node: Node) -> Kernel:
    given = node["squeeze_dims"]

    def run(x: A) -> A:
        axes = normalize_axis_tuple(given, x.ndim, allow_duplicate=True)
        axes = axes or tuple(axis for axis, size in enumerate(x.shape) if size == 1)
        require_shape("to be squeezed, the tensor", x, [1 if i in axes else n for i, n in enumerate(x.shape)])
        return x.reshape([size for axis, size in enumerate(x.shape) if axis not in axes])

    return run


@family.exact("ConcatV2")
def concat(node: Node) -> Kernel:
    def run(*inputs: Any) -> Any:
        *parts, axis = inputs
        if shapes.are_tracked(parts) and shapes.one(axis) in (0, -1):
            return shapes.tensor_of(
                [n for part in parts for n in part.tolist()], DTYPES[node.outputs[0].dtype]
            )
        return primitives.concatenate(parts, axis.tolist())

    return run


@family.exact("Pack")
def pack(node: Node) -> Kernel:
    axis, result = node["axis"], node.outputs[0]
    if result.shape.rank == 1 and result.dtype in (tf.int32, tf.int64):
        return lambda *inputs: shapes.tensor_of([x.tolist() for x in inputs], DTYPES[result.dtype])
    return lambda *inputs: movement.stack(inputs, axis)


@family.exact("Unpack")
def unpack(node: Node) -> Kernel:
    axis, count = node["axis"], node["num"]

    def run(x: Any) -> Any:
        size = x.shape[axis]
        require(
            size == count, lambda n: f"an axis of size {n} cannot be unstacked into {count} tensors", size
        )
        if shapes.are_tracked([x]):
            parts = [shapes.tensor_of(number, DTYPES[node.inputs[0].dtype]) for number in x.tolist()]
        else:
            parts = [primitives.pick(x, axis, i) for i in range(count)]
        return parts[0] if count == 1 else parts

    return run


@family.exact("Split SplitV")
def split(node: Node) -> Kernel:
    count = node["num_split"]

    def cut(x: Array, axis: int, sizes: Sequence[Extent]) -> Any:
        parts = movement.split(x, axis, sizes)
        return parts[0] if count == 1 else parts

    def evenly(along: Any, x: Array) -> Any:
        (axis,) = normalize_axis_tuple(shapes.one(along), x.ndim)
        return cut(x, axis, [x.shape[axis] // count] * count)

    def by_sizes(x: Array, given: Any, along: Any) -> Any:
        (axis,), sizes = normalize_axis_tuple(shapes.one(along), x.ndim), given.tolist()
        missing = x.shape[axis] - sum(sizes)
        return cut(x, axis, [size + (size == -1) * missing for size in sizes])

    return evenly if node.type == "Split" else by_sizes


def _indexer(node: Node) -> Kernel:
    """From a strided slice's begin, end and strides to a NumPy index."""
    masks = [node[f"{name}_mask"] for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")]

    def index(*bounds: Any) -> tuple[Any, ...]:
        parts: list[Any] = []
        for i, (start, stop, step) in enumerate(zip(*(x.tolist() for x in bounds), strict=True)):
            no_start, no_stop, ellipsis, new_axis, shrink = (mask >> i & 1 for mask in masks)
            span = slice(None if no_start else start, None if no_stop else stop, step)
            parts.append(... if ellipsis else None if new_axis else start if shrink else span)
        return (*parts,) if masks[2] else (*parts, ...)  # the ellipsis keeps a 0-d result an array

    return index


@family.exact("StridedSlice")
def strided_slice(node: Node) -> Kernel:
    indexer = _indexer(node)

    def run(x: Any, *bounds: Any) -> Any:
        index = indexer(*bounds)
        is_fixed = all(isinstance(bound, np.ndarray) for bound in bounds)
        if (
            is_fixed
            and shapes.are_tracked([x])
            and x.ndim == 1
            and len(index) == 2
            and index[1] is ...
            and index[0] is not None
        ):
            return shapes.tensor_of(x.tolist()[index[0]], DTYPES[node.outputs[0].dtype])
        return x[index]

    return run


def _among_zeros(x: A, shape: Sequence[Extent], index: tuple[Any, ...]) -> A:
    """Zeros of this shape, with x at the index."""
    parts = [part for part in index if part is not None]
    rest = next(i for i, part in enumerate(parts) if part is ...)
    parts[rest : rest + 1] = [slice(None, None, 1)] * (len(shape) - len(parts) + 1)
    sizes, ends = [], []
    for part, whole in zip(parts, shape, strict=True):
        if isinstance(part, slice) and part.start is part.stop is None and operator.index(part.step) == 1:
            start, size = 0, whole
        elif isinstance(taken := range(whole)[part], int):
            start, size = taken, 1
        elif taken.step == 1:
            start, size = taken.start, len(taken)
        else:
            raise NotRecordable("a slice with steps leaves gaps")
        sizes.append(size)
        ends.append((0, 0) if size is whole else (start, whole - start - size))
    return movement.pad(x.reshape(sizes), ends, scalar(0, dtype_of(x)))


@family.exact("StridedSliceGrad")
def strided_slice_gradient(node: Node) -> Kernel:
    index = _indexer(node)

    def run(shape: Any, begin: Any, end: Any, strides: Any, grad: Any) -> Any:
        if isinstance(grad, Value):
            return _among_zeros(grad, shapes.listed(shape), index(begin, end, strides))
        if any(isinstance(x, Value) for x in (shape, begin, end, strides)):
            raise NotRecordable("only the gradient is known")
        result = np.zeros(shape.tolist(), grad.dtype)
        result[index(begin, end, strides)] = grad
        return result

    return run
