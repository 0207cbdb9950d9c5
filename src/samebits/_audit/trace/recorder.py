"""What the frameworks' recorders share: digests of values and arguments, and the list of ops."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from samebits._audit.experiments import progress
from samebits._audit.experiments.nested import leaves
from samebits._audit.experiments.trace import Site
from samebits._audit.trace.model import MOST_OPS, Step, Value, Weight
from samebits._digest import digest
from samebits._support.errors import UnsupportedError

DIGITS = 16


def _text_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:DIGITS]


def _spelled(argument: Any) -> str:
    """The same on every machine, so with no address in it."""
    if isinstance(argument, Mapping):
        return _spelled(sorted(argument.items()))
    if isinstance(argument, list | tuple):
        return f"[{','.join(map(_spelled, argument))}]"
    if isinstance(argument, np.ndarray | np.generic):
        return str(value_of(argument).digest)
    is_plain = argument is None or isinstance(argument, int | float | complex | str | bytes)
    return repr(argument) if is_plain else type(argument).__name__


def value_of(x: Any) -> Value:
    """Of an array, a number, a text or a list of those. Anything else has no digest."""
    if isinstance(x, int | float | complex | str | bytes | list) or hasattr(x, "__array__"):
        try:
            array = np.asarray(x.numpy() if hasattr(x, "numpy") else x)
            shape = list(array.shape)
            if array.dtype.kind not in "OSU":
                return Value(digest(array.reshape(-1))[:DIGITS], f"{array.dtype.name}{shape}")
            if all(isinstance(item, str | bytes) for item in array.flat):
                return Value(_text_digest(repr(array.ravel().tolist())), f"text{shape}")
        except (TypeError, ValueError):  # a ragged list, or a type that has no digest
            pass
    return Value(None, type(x).__name__)


class Recorder:
    """For a framework whose tensors never change, so that their values tell which op made them."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.weights: dict[tuple[str, str | None], Weight] = {}  # by digest and module
        self.devices: set[str] = set()
        self._sources: dict[str | None, int] = {}

    def run(self, call: Callable[[Any], Any], x: Any) -> Any:
        """Gives `call(x)`, and records its ops."""
        raise NotImplementedError

    def environment(self) -> dict[str, str]:
        """The framework's own settings."""
        return {}

    def value(self, x: Any) -> Value:
        found = value_of(x)
        return found._replace(source=self._sources.get(found.digest) if found.digest else None)

    def named(self, nested: Any, root: str) -> dict[str, Value]:
        """The parts of a call's input or result."""
        parts = ((path, leaf) for path, leaf in leaves(nested) if leaf is not None)
        return {root + "".join(f"[{key!r}]" for key in path): self.value(leaf) for path, leaf in parts}

    def results(self, result: Any) -> dict[str, Value]:
        return self.named(result, "output")

    def add_weight(self, value: Value, module: str | None) -> None:
        if value.digest:
            weight = Weight(value._replace(source=None), module, len(self.steps))
            self.weights.setdefault((value.digest, module), weight)

    def add(self, site: Site, arguments: Any, inputs: Iterable[Value], outputs: Iterable[Value]) -> None:
        at = len(self.steps)
        if at == MOST_OPS:
            raise UnsupportedError(
                f"a trace holds at most {MOST_OPS:,} ops; trace a part of the model, or fewer steps"
            )
        progress.announce(f"op {at + 1:,}: {site.op}")
        spelled = _text_digest(_spelled(arguments))
        self.steps.append(Step(site.op, site.module, site.line, spelled, (*inputs,), (*outputs,)))

    def add_pure(self, site: Site, arguments: Any, inputs: Iterable[Any], outputs: Iterable[Any]) -> None:
        """An op whose outputs are new tensors."""
        after = [*map(value_of, outputs)]
        if any(value.digest for value in after):
            self.add(site, arguments, map(self.value, inputs), after)
            self._sources |= {value.digest: len(self.steps) - 1 for value in after}
