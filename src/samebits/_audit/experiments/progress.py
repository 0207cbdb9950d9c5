"""Lets the command line watch a long experiment without a parameter on every function."""

from collections.abc import Callable
from contextvars import ContextVar

listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


def announce(text: str) -> None:
    if (listen := listener.get()) is not None:
        listen(text)
