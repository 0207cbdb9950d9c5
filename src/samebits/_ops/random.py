"""Distributions from uniform draws u in [0, 1), as torch's generator gives them, and dropout."""

import math

from samebits._ops import movement
from samebits._ops.arrays import A, Array
from samebits._ops.formula import formula, stepwise

scale_and_shift = formula(lambda x, scale, shift: x * scale + shift)
exponential = formula(lambda u, rate: -(-u).log1p() / rate)
cauchy = formula(lambda u, median, scale: median + scale * (math.pi * (u - 0.5)).tan())
geometric = formula(lambda u, p: -(u.log() / -(-p).log1p()).floor())

# It is its own gradient.
dropout = stepwise(lambda x, kept, scale: x * kept * scale)

_radius = formula(lambda u: ((1 - u).log() * -2).sqrt())
_WAVES = (
    formula(lambda radius, u: radius * (u * math.tau).cos()),
    formula(lambda radius, u: radius * (u * math.tau).sin()),
)
_radius_from_floor = formula(lambda u: (u.maximum(1e-7).log() * -2).sqrt())


def box_muller_sine_first(for_radius: A, for_angle: Array) -> A:
    """TensorFlow's twin of `box_muller`."""
    radius = _radius_from_floor(for_radius)
    return movement.stack([wave(radius, for_angle) for wave in reversed(_WAVES)], 1)


def box_muller(for_radius: A, for_angle: Array) -> A:
    """Two standard normal values for each pair of draws, along a new axis 1."""
    radius = _radius(for_radius)
    return movement.stack([wave(radius, for_angle) for wave in _WAVES], 1)
