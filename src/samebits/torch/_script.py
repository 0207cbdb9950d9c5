"""Runs a script as Python itself would, with the whole process inside the block."""

import atexit
import builtins
import multiprocessing.spawn
import os
import sys
import threading
from collections import Counter
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

from samebits.torch._block import invariant
from samebits.torch._following import start_inside
from samebits.torch._modes import has_run_an_op as has_run_an_op


def cover_process(allow: Sequence[str]) -> Counter[str]:
    """Enters the block until exit, here and in threads and workers yet to start. Gives its `stock_ops`."""
    block = invariant(allow)
    block.__enter__()
    atexit.register(block.__exit__)  # handlers run last first, so the script's own are covered
    _cover_threads(block)
    _cover_spawned_workers(allow)
    return block.stock_ops


def _cover_threads(block: invariant) -> None:
    stock_start = threading.Thread.start

    def start(thread: threading.Thread) -> None:
        start_inside(thread, [block])
        stock_start(thread)

    threading.Thread.start = start  # type: ignore[method-assign, assignment]


def _cover_spawned_workers(allow: Sequence[str]) -> None:
    """A forked worker inherits the block. A spawned one unpickles this data before it imports the script."""
    stock_data = multiprocessing.spawn.get_preparation_data

    class CoversWhenUnpickled:
        def __reduce__(self) -> tuple[Any, ...]:
            return cover_process, (allow,)

    def data(name: str) -> dict[str, Any]:
        return {**stock_data(name), "samebits": CoversWhenUnpickled()}

    multiprocessing.spawn.get_preparation_data = data


def run_as_main(source: bytes, argv: Sequence[str]) -> int:
    """The exit status, unless the script raises SystemExit.

    Unlike runpy, this leaves the script in place as `__main__`, for its threads and exit handlers.
    """
    path = os.path.join(os.getcwd(), argv[0])
    main = ModuleType("__main__")
    loader = SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader, __builtins__=builtins)
    sys.modules["__main__"] = main
    sys.argv[:] = argv
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(main))
    except SystemExit:
        raise
    except BaseException as error:
        frames = error.__traceback__.tb_next if error.__traceback__ else None  # all but this one
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        if isinstance(error, KeyboardInterrupt):  # Python then ends by the signal, which shells rely on
            sys.excepthook = lambda *_: None
            raise
        return 1
    return 0
