"""The settings that must never change a bit."""

from samebits import _core
from samebits._settings import using

__all__ = ["ISAS", "using"]

ISAS = _core.available_isas()
