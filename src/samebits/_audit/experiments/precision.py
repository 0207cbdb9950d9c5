"""Finds float32 work that is done with the precision of TF32 or bfloat16."""

from collections import deque
from collections.abc import Callable

import numpy as np

from samebits._audit.experiments.bits import Array, epsilon
from samebits._audit.experiments.trace import Culprit, Site

# Recomputes an op after applying a function to each of its float32 inputs, and gives its outputs.
Recompute = Callable[[Callable[[Array], Array]], list[Array]]

_SUSPECT_ERROR = 2.0**-14  # TF32 errs by about 2^-12, and float32 by 2^-24
_BEYOND_CONDITIONING = 200
_FEWEST_VALUES = 4
_SAMPLE = 4096
_RETYPES = ("aten.view", "Bitcast")


def _is_float32(values: Array) -> bool:
    return values.dtype == np.float32 and epsilon(values) < 1e-6


def _sample(values: Array) -> Array:
    return values.flat[:: max(1, values.size // _SAMPLE) | 1]


def _is_rich(sample: Array) -> bool:
    """Counts, masks and steps have few significant bits by nature."""
    fractional = sample[np.isfinite(sample) & (sample != np.round(sample))]
    return len(np.unique(fractional)) >= _FEWEST_VALUES


def _format(sample: Array) -> str | None:
    """The narrow format that holds all of these float32 values."""
    low_bits = int(np.bitwise_or.reduce(sample.view(np.uint32), initial=0))
    return None if low_bits & 0x1FFF else "TF32" if low_bits & 0xFFFF else "bfloat16"


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def _jitter(values: Array) -> Array:
    """In float64, moved by as much as rounding to float32 could have."""
    return values * (1 + np.random.default_rng(0).uniform(-(2.0**-24), 2.0**-24, values.shape))


def _other_low_bits(values: Array) -> Array:
    bits = values.view(np.uint32)
    return np.where(np.isfinite(values) & (bits & 0x3F != 0), bits ^ np.uint32(0x3C0), bits).view(np.float32)


class PrecisionWatch:
    """Sees every op of one run."""

    def __init__(self) -> None:
        self._found: dict[Site, tuple[int, str]] = {}
        self._narrowings: dict[Site, tuple[int, str]] = {}
        self._recent: deque[tuple[tuple[int, ...], Array]] = deque(maxlen=24)
        self._previous: Site | None = None
        self.count = 0
        self.recomputed = 0
        self.skipped: set[str] = set()
        self.has_half_weights = False

    def observe(self, site: Site, inputs: list[Array], outputs: list[Array]) -> None:
        """Looks for a float32 tensor that is a recent one with its low bits rounded away."""
        self.count += 1
        if site.op in _RETYPES and self._previous:  # the integer op before it did the rounding
            site = self._previous
        self._previous = site
        for values in filter(_is_float32, (*inputs, *outputs)):
            if not _is_rich(sample := _sample(values)):
                continue
            if (name := _format(sample)) is None:
                self._recent.append((values.shape, sample))
                continue
            for earlier in [entry for entry in self._recent if entry[0] == values.shape]:
                with np.errstate(all="ignore"):
                    bound = 2.0 ** (-10 if name == "TF32" else -7) * np.abs(earlier[1]) + 2.0**-24
                    is_rounded = not (np.abs(sample - earlier[1]) > bound).any()
                if is_rounded:
                    text = f"Rounds float32 values to the precision of {name}, and carries on in float32."
                    self._narrowings.setdefault(site, (self.count, text))
                    self._recent = deque((e for e in self._recent if e is not earlier), self._recent.maxlen)
        halves = [x for x in outputs if x.dtype.kind == "f" and epsilon(x) > 1e-6]
        if halves and any(
            _is_float32(x) and _is_rich(_sample(x)) and not _format(_sample(x)) for x in inputs
        ):
            name = "float16" if halves[0].itemsize == 2 else "bfloat16"
            text = f"Narrows float32 values to {name}, though the weights and the result are not that narrow."
            self._narrowings.setdefault(site, (self.count, text))

    def recompute(self, site: Site, outputs: list[Array], again: Recompute, is_foreign: bool = False) -> None:
        """Compares a float32 op with itself in float64. A foreign op may narrow any input."""
        if site in self._found or not outputs or not _is_float32(outputs[0]) or not outputs[0].size:
            return
        try:
            text = self._error_in_float64(outputs[0], again)
            self.recomputed += 1
        except Exception:  # the op has no float64 form
            text = None
            self.skipped.add(site.op)
        if text is None and is_foreign and self._ignores_low_bits(outputs[0], again):
            text = "Its result is the same whatever the low bits of its inputs, as with TF32 or bfloat16."
        if text:
            self._found[site] = self.count, text

    @staticmethod
    def _error_in_float64(result: Array, again: Recompute) -> str | None:
        exact = _sample(again(lambda values: values.astype(np.float64))[0]).astype(np.float64)
        usable = np.isfinite(exact) & np.isfinite(_sample(result)) & (np.abs(exact) > 1e-30)
        if not usable.any():
            return None
        exact, error = exact[usable], np.abs(_sample(result)[usable] - exact[usable])
        relative = _rms(error) / _rms(exact)
        if relative < _SUSPECT_ERROR or np.median(error / np.abs(exact)) < _SUSPECT_ERROR:
            return None
        # Cancellation magnifies honest float32 rounding too.
        if _rms(error) < _BEYOND_CONDITIONING * _rms(_sample(again(_jitter)[0])[usable] - exact):
            return None
        name = "TF32" if relative < 2.0**-10 else "bfloat16"
        return f"Its relative error against float64 is {relative:.1e}, as with {name}; float32 gives 1e-07."

    @staticmethod
    def _ignores_low_bits(result: Array, again: Recompute) -> bool:
        moved = []

        def move(values: Array) -> Array:
            other = _other_low_bits(values)
            moved.append(not np.array_equal(other, values, equal_nan=True))
            return other

        try:
            same = np.array_equal(again(move)[0], result, equal_nan=True)
        except Exception:
            return False
        return same and any(moved) and _is_rich(_sample(result))

    def culprits(self, results: list[Array]) -> list[tuple[Culprit, str]]:
        is_half_model = self.has_half_weights or any(
            x.dtype.kind == "f" and epsilon(x) > 1e-6 for x in results
        )
        # A half model's casts are the user's choice, but its float32 ops must still be float32.
        found = self._found if is_half_model else self._narrowings | self._found
        return [(Culprit(site, number / self.count), text) for site, (number, text) in found.items()]
