"""TorchScript's ops reach the mode, unless its fuser has compiled them, as builds with LLVM or CUDA can."""

import functools
from collections.abc import Callable
from typing import Any

from samebits._support.errors import UnsupportedError
from samebits.torch import _internals
from samebits.torch._callsite import describe_callsite

_guarded = False


def guard_against_fusion(in_block: Callable[[], bool]) -> None:
    """No mode sees a scripted call, so on builds that can fuse, the call itself is wrapped, once."""
    global _guarded
    if _guarded or not _internals.can_fuse_scripts():
        return
    _guarded = True
    for kind in _internals.SCRIPT_CALLABLES:
        kind.__call__ = _unfused(kind.__call__, in_block)  # type: ignore[method-assign]


def _unfused(call: Callable[..., Any], in_block: Callable[[], bool]) -> Callable[..., Any]:
    @functools.wraps(call)
    def guarded(script: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not in_block():
            return call(script, *args, **kwargs)
        result, fused = _internals.run_script_unfused(lambda: call(script, *args, **kwargs))
        if fused:
            raise UnsupportedError(
                f"TorchScript fused {script.name} in earlier calls outside the block, "
                f"and fused code has stock bits{describe_callsite()}.\n"
                "Load or script it again, and make its first call inside the block."
            )
        return result

    return guarded
