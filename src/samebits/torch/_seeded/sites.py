"""Names each draw by its module's path and a count, and again when a checkpoint recomputes it."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from types import FrameType
from typing import Any, NamedTuple, TypeAlias

from torch.nn import DataParallel, Module
from torch.nn.parallel import DistributedDataParallel

from samebits._support.errors import UnsupportedError
from samebits.torch import _frames
from samebits.torch import _internals as internals


class Site(NamedTuple):
    path: str
    call: int
    request: object  # what was asked for, which a recomputation must ask for again


Reopener: TypeAlias = Callable[[Iterator[Site]], AbstractContextManager[Any]]


class Replay:
    """Stands in for a checkpoint's function. It works wherever and whenever the backward pass runs."""

    def __init__(self, function: Callable[..., Any], reopen: Reopener) -> None:
        self.recomputes = function
        self._reopen = reopen
        self.sites: list[Site] = []

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self._reopen(iter(self.sites)):
            return self.recomputes(*args, **kwargs)


class Modules:
    """A model's modules by path, listed when first needed."""

    def __init__(self, model: Module) -> None:
        self._model = model

    @cached_property
    def _listed(self) -> list[tuple[str, Module]]:
        """One of torch's wrappers shares its path with the module inside it, which follows it."""
        found: dict[str, tuple[str, Module]] = {}
        for full_path, module in self._model.named_modules():
            above, _, name = full_path.rpartition(".")
            path, parent = found.get(above, ("", None))
            if name and not _is_wrapped(parent, name):
                path = f"{path}.{name}" if path else name
            found[full_path] = path, module
        return list(found.values())

    @cached_property
    def by_path(self) -> dict[str, Module]:
        return dict(self._listed)

    @cached_property
    def _paths(self) -> dict[int, str]:
        # A wrapped model is another object with the same attributes.
        return {id(vars(module)): path for path, module in self._listed}

    def path_of(self, module: Module) -> str | None:
        return self._paths.get(id(vars(module)))


def _is_wrapped(parent: Module | None, name: str) -> bool:
    return name in internals.WRAPPED_MODULE_NAMES or (
        name == "module" and isinstance(parent, DataParallel | DistributedDataParallel)
    )


class Surroundings(NamedTuple):
    path: str  # of the innermost running module that belongs to the model; "" if there is none
    innermost: FrameType | None  # of a running module, whether it belongs or not
    checkpoints: list[_frames.Recomputation]
    sample_shape: tuple[int, ...]  # the axes that a distribution puts before those of its parameters


def look_around(modules: Modules) -> Surroundings:
    """Reads the stack, which unlike hooks leaves the model untouched, and is private to this thread."""
    path, innermost, checkpoints, sample_shape = None, None, [], None
    for frame in _frames.frames():
        if sample_shape is None and innermost is None:
            sample_shape = _frames.sample_shape_in(frame)
        if checkpoint := _frames.recomputation_in(frame):
            checkpoints.append(checkpoint)
        elif path is None and frame.f_code.co_varnames[:1] == ("self",):
            owner = frame.f_locals.get("self")
            if isinstance(owner, Module):
                innermost = innermost or frame
                path = modules.path_of(owner)
    return Surroundings(path or "", innermost, checkpoints, sample_shape or ())


class Sites:
    """Counts each module's draws from each distribution, or else follows the record of an earlier run."""

    def __init__(self, record: Iterator[Site] | None = None) -> None:
        self._record = record
        self._counts: Counter[tuple[str, str]] = Counter()

    def take(self, path: str, distribution: str, request: object) -> Site:
        if self._record is None:
            self._counts[path, distribution] += 1
            return Site(path, self._counts[path, distribution] - 1, request)
        if (site := next(self._record, None)) is None or site.request != request:
            raise UnsupportedError(
                "a checkpoint's recomputation drew other noise than its first run did.\n"
                "Its function must make the same draws each time, and a selective policy must recompute them."
            )
        return site
