"""`seeded`: an unchanged model's random ops draw from streams that are named by module path."""

from samebits.torch._seeded.block import seeded

__all__ = ["seeded"]
