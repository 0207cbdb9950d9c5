"""A finished recording."""

from collections.abc import Callable, Sequence
from typing import Any

from samebits import _core

_NAMED_ERRORS = (ValueError, IndexError, TypeError, OverflowError)


class Plan:
    """It runs without the GIL, from any thread, on any sizes that its types leave open.

    A result that is writable shares its memory with nothing else.
    """

    def __init__(
        self,
        native: _core.Plan,
        labels: Sequence[object],
        host_functions: Sequence[Callable[..., Sequence[Any]]],
    ) -> None:
        self._native, self._labels, self._host_functions = native, labels, host_functions
        self.host_calls = 0  # so far, in all runs

    def __call__(self, *inputs: Any) -> list[Any]:
        """Raises what the failing op would raise by itself, with its label in front."""
        failed: list[int] = []
        try:
            return self._native.run(inputs, self._call_host, failed)
        except _NAMED_ERRORS as error:
            if not failed or failed[0] < 0 or type(error) not in _NAMED_ERRORS:
                raise
            raise type(error)(f"{self._labels[failed[0]]}: {error}") from error

    def op_names(self) -> list[str]:
        """What is left after fusion, in order, with the ops of loops and branches.

        "packed linear +2" has packed weights, and the next two ops may run as its epilogue.
        """
        return self._native.op_names()

    def _call_host(self, number: int, arguments: list[Any]) -> Sequence[Any]:
        self.host_calls += 1
        return self._host_functions[number](*arguments)
