"""Runs code under the settings that must never change a bit."""

from contextlib import contextmanager

from samebits import _core

ISAS = _core.available_isas()


@contextmanager
def using(isa=None, threads=None):
    """Our own instruction set and thread count, for the length of the block."""
    isa_before, threads_before = _core.current_isa(), _core.thread_count()
    _core.select_isa(isa or isa_before)
    _core.set_thread_count(threads or threads_before, threads is not None)
    try:
        yield
    finally:
        _core.select_isa(isa_before)
        _core.set_thread_count(threads_before, False)
