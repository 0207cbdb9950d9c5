"""Roots, exponentials, logarithms and trigonometry: each is one kernel of the same name."""

from functools import partial

from samebits import _core
from samebits.torch._table import Family
from samebits.torch.ops.common import unary

family = Family("elementary")

for _name in ("sqrt", "rsqrt", "reciprocal", "exp", "log", "tanh", "sigmoid", "erf", "sin", "cos"):
    family.kernel(_name, integers=True, takes_out=True)(partial(unary, getattr(_core, _name)))
