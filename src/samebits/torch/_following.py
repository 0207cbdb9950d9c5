"""Follows the work that a wrapped call hands to a new thread, a thread pool or an asyncio task.

Python has no hook for the first two, so their methods are replaced. Elsewhere they act as before.
"""

import asyncio
import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any

from samebits.torch._block import invariant
from samebits.torch._deferred import stand_in
from samebits.torch._state import state

# A pool's workers outlive the call that happens to start them, and go on to serve others.
_submitter: ContextVar[int | None] = ContextVar("samebits_submitter", default=None)


def follow_tasks() -> None:
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        return
    if not isinstance(factory := loop.get_task_factory(), _TaskFactory):
        loop.set_task_factory(_TaskFactory(factory))


def start_inside(thread: threading.Thread, blocks: list[invariant]) -> None:
    """Makes a thread that is about to start run in these blocks."""
    stock_run = thread.run

    def run() -> None:
        vars(thread).pop("run", None)  # or the thread would refer to itself, and linger
        _call_inside(blocks, stock_run)

    vars(thread)["run"] = run


def _call_inside(blocks: list[invariant], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not blocks:
        return function(*args, **kwargs)
    with blocks[0]:
        return _call_inside(blocks[1:], function, *args, **kwargs)


def _blocks_to_pass_on() -> list[invariant]:
    """Inside a wrapped call, all that are in force, so that the same ops are allowed and counted."""
    entries = state.in_force()
    if not any(entry.follows_work for entry in entries):
        return []
    return list(dict.fromkeys(entry.opener for entry in entries if isinstance(entry.opener, invariant)))


@functools.cache
def follow_threads() -> None:
    stock_start = threading.Thread.start
    stock_submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @functools.wraps(stock_start)
    def start(thread: threading.Thread) -> None:
        if _submitter.get() != threading.get_ident() and (blocks := _blocks_to_pass_on()):
            start_inside(thread, blocks)
        stock_start(thread)

    @functools.wraps(stock_submit)
    def submit(pool: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not (blocks := _blocks_to_pass_on()):
            return stock_submit(pool, function, *args, **kwargs)
        # In a copy of the context, so that no interrupt can leave the mark behind.
        context = copy_context()
        context.run(_submitter.set, threading.get_ident())
        return context.run(stock_submit, pool, _call_inside, blocks, function, *args, **kwargs)

    threading.Thread.start = start  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submit  # type: ignore[method-assign, assignment]


class _TaskFactory:
    def __init__(self, earlier: Callable[..., Any] | None) -> None:
        self._earlier = earlier

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        for block in _blocks_to_pass_on():
            coroutine = stand_in(coroutine, block)
        if self._earlier is None:
            return asyncio.Task(coroutine, loop=loop, **options)
        return self._earlier(loop, coroutine, **options)
