"""Calling users' models without leaving a mark on them."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from samebits._audit.experiments.nested import library


def is_onnx(fn: Any) -> bool:
    """A file's path, a session of ours, or what `locate` makes of either. It does not import onnx."""
    if isinstance(fn, str | os.PathLike):
        return os.fspath(fn).lower().endswith(".onnx")
    return any(
        kind.__module__ in ("samebits.onnx", "samebits._audit.locate.onnx") for kind in type(fn).__mro__
    )


@contextmanager
def keeping_state(fn: Any) -> Iterator[None]:
    """Restores a torch module's buffers, since batch norm in training mode would learn from our inputs."""
    model = getattr(fn, "__self__", fn)
    trains = library(model) == "torch" and any(part.training for part in getattr(model, "modules", list)())
    saved = [(buffer, buffer.detach().clone()) for buffer in model.buffers()] if trains else []
    try:
        yield
    finally:
        for buffer, values in saved:
            if buffer.shape == values.shape:
                buffer.data.copy_(values)


def signature(fn: Any) -> inspect.Signature | None:
    method = {"torch": "forward", "keras": "call"}.get(library(fn), "")
    try:
        return inspect.signature(getattr(fn, method, fn))
    except (TypeError, ValueError):
        return None


def accepts(fn: Any, *args: Any, **kwargs: Any) -> bool:
    try:
        (signature(fn) or inspect.Signature()).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def ways_to_call(fn: Callable[..., Any], x: Any) -> list[Callable[[Any], Any]]:
    """`fn(x)`, `fn(*x)` and `fn(**x)`, as far as they fit the signature, the likeliest first."""
    ways: list[Callable[[Any], Any]] = [fn]
    if isinstance(x, Mapping) and all(isinstance(key, str) for key in x) and accepts(fn, **x):
        known = signature(fn)
        named = known is not None and any(key in known.parameters for key in x)
        ways.insert(0 if named or not accepts(fn, x) else 1, lambda x: fn(**x))
    elif isinstance(x, tuple | list) and accepts(fn, *x):
        ways.insert(1 if accepts(fn, x) else 0, lambda x: fn(*x))
    return ways
