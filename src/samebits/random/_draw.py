"""Each distribution, from the words of one stream."""

import hashlib
import math
import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from samebits._ops import primitives, runtime
from samebits._ops.arrays import DType, dtype_of
from samebits._ops.random import scale_and_shift
from samebits.random._arguments import reals

FORMAT_VERSION = 1

# Further out, float64 has too few values between the normal's distribution function and 1.
_FURTHEST_TAIL = 6.0

_DTYPES = {np.dtype(name): DType[name] for name in ("float32", "float64", "uint32", "uint64")}


class Draw(NamedTuple):
    """Everything that a value depends on, but for its distribution."""

    seed: int
    name: str
    step: int
    call: int
    shape: tuple[int, ...]
    # What the indices of each leading axis stand for, if not themselves: [size] or [rows, size].
    coordinates: tuple[NDArray[np.uint64] | None, ...] = ()
    # Bits, and uniform, normal and exponential values, are of this array's kind and on its device.
    like: Any = None

    def _fill(self, distribution: str, dtype: DTypeLike, normal: bool = False) -> NDArray[Any]:
        if self.like is None:
            out = np.empty(self.shape or 1, dtype)
        else:
            out = primitives.empty(self.like, self.shape or (1,), _DTYPES[np.dtype(dtype)])
        label = f"{distribution}{8 * np.dtype(dtype).itemsize}"
        key, low, high = struct.unpack_from(
            "<3Q", _hash_of(self.seed, self.name, label, self.step, self.call)
        )
        primitives.draw(
            out, normal, key, low, high, self.coordinates + (None,) * (out.ndim - len(self.coordinates))
        )
        return out if self.shape else out.reshape(())

    def _parameter(self, what: str, value: ArrayLike) -> NDArray[np.float64]:
        array = reals(what, value)
        if array.ndim > len(self.shape) or any(
            size not in (1, full) for size, full in zip(array.shape[::-1], self.shape[::-1], strict=False)
        ):
            raise ValueError(f"{what} has shape {array.shape}, which cannot be broadcast to {self.shape}")
        if not np.isfinite(array).all():
            raise ValueError(f"{what} must be finite, not {value!r}")
        return array

    def _rescaled(self, z: NDArray[Any], mean: ArrayLike, std: ArrayLike) -> NDArray[Any]:
        if _are_standard(mean, std):
            return z
        centre, spread = self._parameter("mean", mean), self._parameter("std", std)
        dtype = dtype_of(z).name
        if max(np.abs(centre).max(initial=0), spread.max(initial=0)) > float(np.finfo(dtype).max):
            raise ValueError(f"mean and std must fit in {dtype}, not {mean!r} and {std!r}")
        if (spread < 0).any():
            raise ValueError(f"std must be at least 0, not {std!r}")
        # Adding -0 changes no bit, so a standard value is the same however its 0 and 1 were given.
        centre = np.where((centre == 0) & (spread == 1), -0.0, centre)
        return scale_and_shift(z, spread, centre, out=z)

    def bits(self, dtype: DTypeLike) -> NDArray[Any]:
        return self._fill("bits", dtype)

    def uniform(self, dtype: DTypeLike, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> NDArray[Any]:
        u = self._fill("uniform", dtype)
        if _are_standard(low, high):
            return u
        with runtime.FloatEnvironment(), np.errstate(over="ignore", invalid="ignore"):
            start, stop = (
                self._parameter("low", low).astype(dtype),
                self._parameter("high", high).astype(dtype),
            )
            width = np.asarray(stop - start)
            if not ((width >= 0) & np.isfinite(width)).all():
                raise ValueError(
                    f"high - low must be finite and at least 0 in {width.dtype}, not {high!r} - {low!r}"
                )
            below_stop = np.asarray(np.nextafter(stop, start))
        return primitives.minimum(scale_and_shift(u, width, start, out=u), below_stop, out=u)

    def normal(self, dtype: DTypeLike, mean: ArrayLike = 0.0, std: ArrayLike = 1.0) -> NDArray[Any]:
        return self._rescaled(self._fill("normal", dtype, normal=True), mean, std)

    def truncated_normal(
        self, dtype: DTypeLike, mean: ArrayLike, std: ArrayLike, low: float, high: float
    ) -> NDArray[Any]:
        if reals("low", low).ndim or reals("high", high).ndim:
            raise TypeError(f"low and high must each be one number, not {low!r} and {high!r}")
        low, high = float(low), float(high)
        if not low < high:
            raise ValueError(f"low must be below high, but low={low!r} and high={high!r}")
        if low > _FURTHEST_TAIL or high < -_FURTHEST_TAIL:
            raise ValueError(f"[{low}, {high}] must come within {_FURTHEST_TAIL:g} standard deviations of 0")
        z = self._fill("truncated_normal", np.float64)
        with runtime.FloatEnvironment():
            start, stop = primitives.erf(np.array([low, high], np.float64) / math.sqrt(2))
            z *= stop - start
            z += start
            primitives.erfinv(np.clip(z, -1 + 2.0**-53, 1 - 2.0**-53, out=z), z)
            z *= math.sqrt(2)
            z = primitives.minimum(primitives.maximum(z, low, z), high, z).astype(dtype, copy=False)
        return self._rescaled(z, mean, std)

    def bernoulli(self, p: ArrayLike) -> NDArray[np.bool_]:
        chance = self._parameter("p", p)
        if ((chance < 0) | (chance > 1)).any():
            raise ValueError(f"p must be from 0 to 1, not {p!r}")
        with runtime.FloatEnvironment():
            limit = chance * 2.0**32 if chance.ndim else math.ceil(chance * 2.0**32)
            return np.asarray(self.words_for_bernoulli() < limit)

    def words_for_bernoulli(self) -> NDArray[np.uint32]:
        return self._fill("bernoulli", np.uint32)

    def uniforms_for_categorical(self) -> NDArray[np.float64]:
        return self._fill("categorical", np.float64)

    def tickets(self, distribution: str) -> NDArray[np.uint64]:
        """One word for each value of a distribution that makes its other words from that."""
        return self._fill(distribution, np.uint64)

    def integers(self, low: int, high: int) -> NDArray[np.int64]:
        if not -(2**63) <= low < high <= 2**63:
            raise ValueError(f"need -2^63 <= low < high <= 2^63, but low={low} and high={high}")
        width = high - low
        words = self._fill("integers 0 ", np.uint64)
        attempt = 0
        # The last, incomplete run of `width` words would favour small values.
        while (unfair := words > 2**64 - 2**64 % width - 1).any():
            attempt += 1
            np.copyto(words, self._fill(f"integers {attempt} ", np.uint64), where=unfair)
        if width < 2**64:
            words %= width
        words += low % 2**64
        return words.view(np.int64)

    def categorical(self, weights: NDArray[np.float64]) -> NDArray[np.int64]:
        """The last axis of `weights` holds the classes, and the others are the leading axes of the shape."""
        u = self.uniforms_for_categorical()
        with runtime.FloatEnvironment():
            totals = _running_totals(weights).reshape(-1, weights.shape[-1])
            if u.size == 0:
                return np.zeros(self.shape, np.int64)
            # Below the total even where a subnormal product rounds up, so that the class found has weight.
            targets = np.minimum(u.reshape(len(totals), -1) * totals[:, -1:], np.nextafter(totals[:, -1:], 0))
            return _count_up_to(totals, targets).reshape(self.shape)

    def exponential(self) -> NDArray[np.float64]:
        """Finite and above 0."""
        u = self._fill("exponential", np.float64)
        primitives.log(primitives.maximum(u, 2.0**-54, u), u)
        return primitives.multiply(u, -1, u)

    def without_replacement(self, weights: NDArray[np.float64], count: int) -> NDArray[np.int64]:
        """The first classes to finish a race where each runs as fast as its weight. Has `weights`' shape."""
        _running_totals(weights)
        if (np.count_nonzero(weights, axis=-1) < count).any():
            raise ValueError(f"cannot draw {count} classes without replacement: too few have any weight")
        log_times = primitives.subtract(primitives.log(self.exponential()), primitives.log(weights))
        return np.argsort(log_times, axis=-1, kind="stable")[..., :count].astype(np.int64)

    def permutation(self) -> NDArray[np.int64]:
        return np.argsort(self._fill("permutation", np.uint64), kind="stable").astype(np.int64, copy=False)


def _hash_of(seed: int, name: str, label: str, step: int, call: int) -> bytes:
    message = b""
    for field in (str(FORMAT_VERSION), str(seed), name, str(step), str(call), label):
        text = field.encode("utf-8", "surrogatepass")
        message += len(text).to_bytes(8, "little") + text
    return hashlib.sha512(message).digest()


def _are_standard(zero: object, one: object) -> bool:
    return type(zero) in (int, float) and type(one) in (int, float) and (zero, one) == (0, 1)


def _running_totals(weights: NDArray[np.float64]) -> NDArray[np.float64]:
    if weights.shape[-1] == 0:
        raise ValueError("weights must hold at least one class")
    totals = primitives.cumsum(weights, -1)
    if not (weights >= 0).all() or not np.isfinite(totals[..., -1]).all():
        raise ValueError("weights must be finite and at least 0")
    if not totals[..., -1].all():
        raise ValueError("each set of weights needs one above 0")
    return totals


def _count_up_to(totals: NDArray[np.float64], targets: NDArray[np.float64]) -> NDArray[np.int64]:
    """A binary search in every row at once: how many of its totals are at most each of its targets."""
    counts = np.zeros(targets.shape, np.int64)
    size = totals.shape[1]
    for bit in reversed(range(size.bit_length())):
        trial = np.minimum(counts + (1 << bit), size)
        counts = np.where(np.take_along_axis(totals, trial - 1, 1) <= targets, trial, counts)
    return counts
