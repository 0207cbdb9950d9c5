"""Calling users' models without leaving a mark on them."""

import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from samebits._audit.experiments.nested import library

LANGUAGE_TESTS = "Left padding, the cache, chunked prefill and the head's logits"


def is_onnx(fn: Any) -> bool:
    """A file's path, a session of ours, or what `locate` makes of either. It does not import onnx."""
    if isinstance(fn, str | os.PathLike):
        return os.fspath(fn).lower().endswith(".onnx")
    return any(
        kind.__module__ in ("samebits.onnx", "samebits._audit.locate.onnx") for kind in type(fn).__mro__
    )


def transformer_in(fn: Any) -> Any:
    """The transformers model that `fn` is, or that it adapts or compiles. Otherwise None."""
    if library(fn) != "torch" or "transformers.modeling_utils" not in sys.modules:
        return None
    model = getattr(fn, "_orig_mod", fn)
    model = model.get_base_model() if hasattr(type(model), "get_base_model") else model
    return model if isinstance(model, sys.modules["transformers.modeling_utils"].PreTrainedModel) else None


def is_language_model(fn: Any) -> bool:
    """Whether it is a causal one from transformers, with or without its head."""
    model = transformer_in(fn)
    if model is None or model.config.is_encoder_decoder or model.main_input_name != "input_ids":
        return False
    if model.can_generate():
        return True
    names = importlib.import_module("transformers.models.auto.modeling_auto")
    kind, is_decoder = model.config.model_type, getattr(model.config, "is_decoder", False)
    is_encoder = kind in names.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not is_decoder
    return model.base_model is model and kind in names.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and not is_encoder


def hides_language_model(fn: Any) -> bool:
    """Whether `fn` is a module that holds one, or a function that names one."""
    if "transformers.modeling_utils" not in sys.modules:
        return False
    fn = inspect.unwrap(fn) if inspect.isfunction(fn) else fn
    owner = fn.func if isinstance(fn, partial) else getattr(fn, "__self__", fn)
    if library(owner) == "torch" and transformer_in(owner) is None:
        return any(map(is_language_model, getattr(owner, "modules", list)()))
    if not inspect.isfunction(fn):
        return is_language_model(owner)
    try:
        names = inspect.getclosurevars(fn)
    except ValueError:  # a variable that is not yet set
        return False
    return any(map(is_language_model, (*names.nonlocals.values(), *names.globals.values())))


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
