"""Shapes, slices and copies. Most results are views."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from samebits._ops.arrays import Array
from samebits.tensorflow._graph import Node
from samebits.tensorflow._ops import lists
from samebits.tensorflow._table import Family, Kernel, Kind
from samebits.tensorflow._tensors import LARGE

family = Family("movement")

family.stock(
    """MirrorPad ReverseSequence Roll SpaceToDepth DepthToSpace
    ExtractImagePatches ExtractVolumePatches MatrixBandPart MatrixDiagV3 MatrixDiagPartV3 MatrixSetDiagV3 Diag
    DiagPart OneHot Bitcast DynamicPartition DynamicStitch ResizeNearestNeighbor SparseToDense
    RaggedTensorToTensor RaggedTensorToSparse RaggedGather SparseFillEmptyRows SparseReorder
    TensorStridedSliceUpdate InvertPermutation"""
)


def _slices(begin: Array, sizes: Array, shape: Sequence[int]) -> tuple[slice, ...]:
    bounds = zip(begin.tolist(), sizes.tolist(), shape, strict=True)
    index = tuple(slice(start, whole if size == -1 else start + size) for start, size, whole in bounds)
    if not all(0 <= part.start <= part.stop <= whole for part, whole in zip(index, shape, strict=True)):
        raise ValueError(f"a slice of size {sizes} at {begin} does not fit in shape {shape}")
    return index


def _reshape(x: Array, shape: Array) -> Array:
    sizes = shape.reshape(-1).tolist()
    if min(sizes, default=0) < -1:
        raise ValueError(f"sizes cannot be below -1, as in {sizes}")
    if 0 in sizes and -1 in sizes:  # TensorFlow leaves the empty axes out, so that an empty batch works
        held, given = (math.prod(size for size in each if size > 0) for each in (x.shape, sizes))
        sizes[sizes.index(-1)] = held // given
    return x.reshape(sizes)


def _tile(x: Array, counts: Array) -> Array:
    if counts.shape != (x.ndim,):
        raise ValueError(f"a tensor of shape {x.shape} needs one count an axis, not {counts.tolist()}")
    return np.tile(x, counts.tolist())


def _fill(sizes: Array, value: Array) -> Array:
    shape = sizes.tolist()
    return np.full(shape, value, value.dtype) if math.prod(shape) < LARGE else np.broadcast_to(value, shape)


def _pad(x: Array, amounts: Array, value: Array = None) -> Array:
    if (amounts < 0).any():
        raise ValueError(f"paddings cannot be negative, as {amounts.tolist()} are")
    shape = (amounts.sum(1) + x.shape).tolist()
    result = np.zeros(shape, x.dtype) if value is None else np.full(shape, value, x.dtype)
    result[_slices(amounts[:, 0], np.array(x.shape), shape)] = x
    return result


def _update_slice(x: Array, update: Array, begin: Array) -> Array:
    """Keras's `slice_update`. An update that would overhang is moved inside."""
    sizes, result = np.array(update.shape), np.array(x)
    result[_slices(np.clip(begin, 0, x.shape - sizes), sizes, x.shape)] = update
    return result


def _space_to_batch(x: Array, blocks: Array, amounts: Array) -> Array:
    """With `_batch_to_space`, how TensorFlow spells a dilated convolution."""
    rank, rest = len(blocks), x.shape[len(blocks) + 1 :]
    if amounts.any():
        x = _pad(x, np.array([(0, 0), *amounts, *[(0, 0)] * len(rest)]))
    sizes = (x.shape[1 : rank + 1] // blocks).tolist()
    tiled = x.reshape(len(x), *itertools.chain(*zip(sizes, blocks, strict=True)), *rest)
    tiled = np.moveaxis(tiled, range(2, 2 * rank + 1, 2), range(rank))
    return tiled.reshape(len(x) * blocks.prod(), *sizes, *rest)


def _batch_to_space(x: Array, blocks: Array, crops: Array) -> Array:
    rank, rows = len(blocks), len(x) // blocks.prod()
    tiled = np.moveaxis(x.reshape(*blocks, rows, *x.shape[1:]), range(rank), range(2, 2 * rank + 1, 2))
    sizes = x.shape[1 : rank + 1] * blocks
    whole = tiled.reshape(rows, *sizes, *x.shape[rank + 1 :])
    return whole[(slice(None), *_slices(crops[:, 0], sizes - crops.sum(1), sizes.tolist()))]


def _broadcast_axes(a: Array, b: Array) -> list[Array]:
    """The axes over which each operand's gradient is summed."""
    rank = max(len(a), len(b))
    padded = [[1] * (rank - len(shape)) + shape.tolist() for shape in (a, b)]
    same = a.tolist() == b.tolist()
    return [np.array([i for i in range(rank) if shape[i] == 1 and not same], a.dtype) for shape in padded]


def _concat_offsets(axis: Array, *shapes: Array) -> list[Array]:
    offsets = np.zeros((len(shapes), len(shapes[0])), shapes[0].dtype)
    offsets[1:, axis] = np.cumsum([shape[axis] for shape in shapes[:-1]])
    return list(offsets)


family.plain(
    Kind.EXACT,
    Reshape=_reshape,
    Transpose=lambda x, order: x.transpose(order.tolist()),
    ExpandDims=lambda x, axis: np.expand_dims(x, axis.item()),
    ConcatV2=lambda *inputs: np.concatenate(inputs[:-1], inputs[-1].item()),
    ConcatOffset=_concat_offsets,
    Slice=lambda x, begin, sizes: x[_slices(begin, sizes, x.shape)],
    Tile=_tile,
    ReverseV2=lambda x, axes: np.flip(x, tuple(axes.tolist())),
    BroadcastTo=lambda x, shape: np.broadcast_to(x, shape.tolist()),
    BroadcastArgs=lambda a, b: np.array(np.broadcast_shapes(tuple(a), tuple(b)), a.dtype),
    BroadcastGradientArgs=_broadcast_axes,
    Fill=_fill,
    ZerosLike=lists.zeros_like,
    OnesLike=lambda x: np.ones(x.shape, x.dtype),
    SpaceToBatchND=_space_to_batch,
    BatchToSpaceND=_batch_to_space,
    XlaDynamicUpdateSlice=_update_slice,
    Pad=_pad,
    PadV2=_pad,
    Rank=lambda x: np.int32(x.ndim),
    PlaceholderWithDefault=lambda x: x,
)


@family.exact("Shape ShapeN Size")
def shape(node: Node) -> Kernel:
    dtype = node.dtype
    if node.type == "Size":
        return lambda x: np.array(x.size, dtype)
    if node.inputs[0].dtype == tf.variant:
        return lambda x: np.array((), dtype)
    if len(node.outputs) == 1:
        return lambda x: np.array(x.shape, dtype)
    return lambda *inputs: [np.array(x.shape, dtype) for x in inputs]


@family.exact("EnsureShape")
def ensure_shape(node: Node) -> Kernel:
    expected = tf.TensorShape(node["shape"])

    def run(x: Array) -> Array:
        if not expected.is_compatible_with(x.shape):
            raise ValueError(f"shape {x.shape} is not compatible with the expected shape {expected}")
        return x

    return run


@family.exact("Squeeze")
def squeeze(node: Node) -> Kernel:
    axes = tuple(node["squeeze_dims"]) or None
    return lambda x: x.squeeze(axes)


@family.exact("Pack")
def pack(node: Node) -> Kernel:
    axis, dtype = node["axis"], node.dtype
    if node.outputs[0].shape.rank == 1 and dtype.kind == "i":  # a shape, and much quicker this way
        return lambda *inputs: np.array(inputs, dtype)
    return lambda *inputs: np.stack(inputs, axis)


@family.exact("Unpack")
def unpack(node: Node) -> Kernel:
    axis, count = node["axis"], node["num"]

    def run(x: Array) -> Any:
        if x.shape[axis] != count:
            raise ValueError(f"axis {axis} of shape {x.shape} cannot be unstacked into {count} tensors")
        parts = np.moveaxis(x, axis, 0) if axis else x
        return parts[0, ...] if count == 1 else [parts[i, ...] for i in range(count)]

    return run


@functools.lru_cache(maxsize=1024)
def _cutter(shape: tuple[int, ...], axis: int, sizes: tuple[int, ...]) -> Kernel:
    if sum(sizes) != shape[axis] or min(sizes) < 0:
        raise ValueError(f"axis {axis} of shape {shape} cannot be split into sizes {list(sizes)}")
    before = (slice(None),) * (axis % len(shape))
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return operator.itemgetter(*((*before, slice(start, stop)) for start, stop in ends))


@family.exact("Split")
def split(node: Node) -> Kernel:
    count = node["num_split"]
    return lambda axis, x: _cutter(x.shape, int(axis), (x.shape[axis] // count,) * count)(x)


@family.exact("SplitV")
def split_unevenly(node: Node) -> Kernel:
    def run(x: Array, sizes: Array, axis: Array) -> Any:
        rest = x.shape[axis] - int(sizes.sum()) - 1
        return _cutter(x.shape, int(axis), tuple(rest if size == -1 else size for size in sizes.tolist()))(x)

    return run


def _indexer(node: Node) -> Kernel:
    """From a strided slice's begin, end and strides to a NumPy index."""
    masks = [node[f"{name}_mask"] for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")]

    def index(begin: Array, end: Array, strides: Array) -> tuple[Any, ...]:
        parts: list[Any] = []
        for i, (start, stop, step) in enumerate(
            zip(begin.tolist(), end.tolist(), strides.tolist(), strict=True)
        ):
            no_start, no_stop, ellipsis, new_axis, shrink = (mask >> i & 1 for mask in masks)
            span = slice(None if no_start else start, None if no_stop else stop, step)
            parts.append(... if ellipsis else None if new_axis else start if shrink else span)
        return (*parts,) if masks[2] else (*parts, ...)  # the ellipsis keeps a 0-d result an array

    bounds = [value.constant for value in node.inputs[1:4]]
    if any(bound is None for bound in bounds):
        return index
    fixed = index(*bounds)
    return lambda begin, end, strides: fixed


@family.exact("StridedSlice")
def strided_slice(node: Node) -> Kernel:
    index = _indexer(node)
    return lambda x, begin, end, strides: x[index(begin, end, strides)]


@family.exact("StridedSliceGrad")
def strided_slice_gradient(node: Node) -> Kernel:
    index = _indexer(node)

    def run(shape: Array, begin: Array, end: Array, strides: Array, grad: Array) -> Array:
        result = np.zeros(shape.tolist(), grad.dtype)
        result[index(begin, end, strides)] = grad
        return result

    return run
