"""Where an op was called from: the module's path in its model, and the user's source line."""

import itertools
import os
import sysconfig
from types import FrameType
from typing import NamedTuple

import torch

from samebits.torch import _frames, _internals

_FRAMEWORK = tuple(os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(__file__)))
_INSTALLED = tuple({sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")})


class Callsite(NamedTuple):
    module: str | None  # such as "encoder.whiten", or the class name for the outermost module
    line: str | None  # the innermost line outside torch and samebits, as "model.py:41"
    user_line: str | None  # the innermost line outside all installed packages


def find_callsite() -> Callsite:
    frames = list(_frames.frames())
    outside = [frame for frame in frames if not frame.f_code.co_filename.startswith((*_FRAMEWORK, "<frozen"))]
    own = [frame for frame in outside if not frame.f_code.co_filename.startswith(_INSTALLED)]
    return Callsite(_module_path(frames), _first_line(outside), _first_line(own))


def describe_callsite() -> str:
    """A phrase for a message, such as " (in encoder.whiten, model.py:41)"."""
    module, line, user_line = find_callsite()
    parts = [module and f"in {module}", line, user_line and user_line != line and f"called from {user_line}"]
    text = ", ".join(part for part in parts if part)
    return f" ({text})" if text else ""


def warning_level() -> int:
    """The `stacklevel` with which the caller's warning names the first line outside torch and samebits."""
    names = (frame.f_code.co_filename for frame in _frames.frames())
    inside = itertools.takewhile(lambda name: name.startswith((*_FRAMEWORK, "<frozen")), names)
    return len(list(inside))


def _first_line(frames: list[FrameType]) -> str | None:
    return f"{os.path.basename(frames[0].f_code.co_filename)}:{frames[0].f_lineno}" if frames else None


def _module_path(frames: list[FrameType]) -> str | None:
    # Reading the stack costs nothing until something needs it, unlike hooks on every module.
    owners = (frame.f_locals.get("self") for frame in frames if frame.f_code.co_varnames[:1] == ("self",))
    modules = [x for x in owners if isinstance(x, torch.nn.Module) and _internals.is_initialised(x)]
    for outer in reversed(modules):
        for path, module in outer.named_modules():
            if module is modules[0] and path:
                return path
    return type(modules[0]).__name__ if modules else None
