"""Arguments that exercise the elementary functions."""

import numpy as np

from .accuracy import DEFINITIONS


def special_values(dtype: np.dtype) -> np.ndarray:
    """Return the values at which C99 or the format makes a case distinction, with both signs."""
    info = np.finfo(dtype)
    odd = 2.0 ** (info.nmant + 1) - 1
    values = [0, info.smallest_subnormal, info.tiny, info.eps, 0.5, 1 - info.epsneg, 1, 1 + info.eps, 2, 2.5]
    values += [3, odd / 2, odd, odd + 1, 1e30, info.max, np.inf, np.nan]
    positive = np.array(values, dtype)
    return np.concatenate([positive, -positive])


def boundary_values(dtype: np.dtype) -> np.ndarray:
    """Return the points where some kernel changes formula or table column, and their neighbours."""
    points = [*np.arange(0.5, 12, 0.5), 14.75, 15, 20, 21, 22, 23, 28, 31, 39, 40, 80, 87, 89, 104, 110]
    points += [700, 708, 710, 711, 746, 760, 2.0**-60, 2.0**-27, 2.0**16, 2.0**30]
    centre = np.array(points, dtype)
    positive = np.concatenate([np.nextafter(centre, 0), centre, np.nextafter(centre, np.inf)])
    return np.concatenate([positive, -positive])


def special_arguments(name: str, dtype: np.dtype) -> list[np.ndarray]:
    """Return every combination of special values."""
    return [grid.ravel() for grid in np.meshgrid(*[special_values(dtype)] * DEFINITIONS[name].arity)]


def _mixture(span: tuple[float, float], dtype: np.dtype, count: int, rng: np.random.Generator) -> np.ndarray:
    info, sign = np.finfo(dtype), rng.choice([-1, 1], count)
    kinds = [
        np.frombuffer(rng.bytes(count * dtype.itemsize), dtype),
        rng.uniform(*span, count),
        rng.uniform(*span, count) * 2 ** rng.uniform(-4, 0, count),
        rng.uniform(*span, count) * 2 ** rng.uniform(-12, 0, count),
        sign * 2 ** rng.uniform(-6, 3, count),
        sign * 2 ** rng.uniform(-60, 60, count),
        sign * (1 + rng.choice([-1, 1], count) * 2 ** rng.uniform(-info.nmant, 0, count)),
        sign * info.tiny * 2 ** rng.uniform(-info.nmant, 4, count),
    ]
    shares = np.array([3, 5, 4, 4, 5, 2, 2, 1])
    choice = rng.choice(len(kinds), count, p=shares / shares.sum())
    return np.choose(choice, [kind.astype(dtype) for kind in kinds])


def random_arguments(name: str, dtype: np.dtype, count: int, seed: int = 0) -> list[np.ndarray]:
    """Return a mixture of arbitrary bit patterns and values from the ranges where the function varies."""
    definition, info, rng = DEFINITIONS[name], np.finfo(dtype), np.random.default_rng(seed)
    arguments = [_mixture(definition.span, dtype, count, rng) for _ in range(definition.arity)]
    x, y = arguments[0][: count // 2], arguments[-1][: count // 2]
    with np.errstate(all="ignore"):
        if name in ("sin", "cos", "tan"):  # near the zeros, where range reduction cancels most
            x[::2] = np.rint(2 ** rng.uniform(0, 40, len(x[::2]))) * (np.pi / 2)
        elif name == "pow":  # results across the whole range, where the logarithm's error matters most
            y[:] = rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 2, len(y)) / np.log2(abs(x))
            y[x < 0] = np.rint(y[x < 0])
        elif definition.arity == 2:  # comparable magnitudes
            y[:] = x * rng.standard_cauchy(len(x))
    return arguments
