"""Names each draw by its module's path and a count, and again when a checkpoint recomputes it."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from types import FrameType
from typing import Any, NamedTuple, TypeAlias

from torch.nn import Module

from samebits._errors import UnsupportedError
from samebits.torch import _internals as internals


class Site(NamedTuple):
    path: str
    call: int


Reopener: TypeAlias = Callable[[Iterator[Site]], AbstractContextManager[Any]]


class Replay:
    """Stands in for a checkpoint's function. It works wherever and whenever the backward pass runs."""

    def __init__(self, function: Callable[..., Any], reopen: Reopener) -> None:
        self._function = function
        self._reopen = reopen
        self.sites: list[Site] = []

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self._reopen(iter(self.sites)):
            return self._function(*args, **kwargs)


class Modules:
    """A model's modules by path, listed when first needed."""

    def __init__(self, model: Module) -> None:
        self._model = model

    @cached_property
    def by_path(self) -> dict[str, Module]:
        return dict(self._model.named_modules())

    @cached_property
    def _paths(self) -> dict[int, str]:
        # A wrapped model is another object with the same attributes.
        return {id(vars(module)): path for path, module in self.by_path.items()}

    def path_of(self, module: Module) -> str | None:
        return self._paths.get(id(vars(module)))


class Surroundings(NamedTuple):
    path: str  # of the innermost running module that belongs to the model; "" if there is none
    innermost: FrameType | None  # of a running module, whether it belongs or not
    checkpoints: list[internals.Recomputation]


def look_around(modules: Modules) -> Surroundings:
    """Reads the stack, which unlike hooks leaves the model untouched, and is private to this thread."""
    path, innermost, checkpoints = None, None, []
    for frame in internals.frames():
        if checkpoint := internals.recomputation_in(frame):
            checkpoints.append(checkpoint)
        elif path is None and frame.f_code.co_varnames[:1] == ("self",):
            owner = frame.f_locals.get("self")
            if isinstance(owner, Module):
                innermost = innermost or frame
                path = modules.path_of(owner)
    return Surroundings(path or "", innermost, checkpoints)


def open_checkpoints() -> list[Any]:
    return [found.holder for frame in internals.frames() if (found := internals.recomputation_in(frame))]


class Sites:
    """Counts each module's draws from each distribution, or else follows the record of an earlier run."""

    def __init__(self, record: Iterator[Site] | None = None) -> None:
        self._record = record
        self._counts: Counter[tuple[str, str]] = Counter()

    def take(self, path: str, distribution: str) -> Site:
        if self._record is None:
            self._counts[path, distribution] += 1
            return Site(path, self._counts[path, distribution] - 1)
        if (site := next(self._record, None)) is None:
            raise UnsupportedError("a checkpoint's recomputation drew more noise than its first run did")
        return site
