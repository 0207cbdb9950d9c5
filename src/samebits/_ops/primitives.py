"""The primitives of native/ops/list.cpp, by name. primitives.pyi says what each one means."""

from samebits import _core

globals().update(_core.PRIMITIVES)
