"""What `training_step` leaves behind: logs, torchmetrics' updates, and items added to the module's lists.

Each rank runs only some micro-batches. So these are held back, and every rank applies them all, in order.
"""

import copy
import inspect
import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningModule
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor, nn
from torchmetrics import Metric, MetricCollection

from samebits._support.errors import UnsupportedError
from samebits.torch._internals import times_written, tree_flatten, tree_unflatten

_LOG = inspect.signature(LightningModule.log)


class _Log(NamedTuple):
    value: float | str  # a number, or the path of a metric in the module
    options: dict[str, Any]


@dataclass
class Effects:
    """Of one micro-batch. It can be pickled."""

    rows: int
    logs: list[_Log] = field(default_factory=list)
    updates: list[tuple[str, str, Any]] = field(default_factory=list)  # a metric's path, method and arguments
    appended: dict[str, list[Any]] = field(default_factory=dict)
    extras: dict[str, Any] = field(default_factory=dict)  # what `training_step` returned beside its loss


def portable(value: Any) -> Any:
    return apply_to_collection(value, Tensor, lambda x: x.detach().to("cpu", copy=True))


def on_device(value: Any, device: torch.device) -> Any:
    return apply_to_collection(value, Tensor, lambda x: x.to(device))


def metrics_in(module: nn.Module) -> dict[str, Any]:
    return {path: x for path, x in module.named_modules() if isinstance(x, Metric | MetricCollection)}


class Recorder:
    def __init__(self, module: LightningModule) -> None:
        self._module = module
        self._metrics = metrics_in(module)
        # Calling a metric also gives its value on that batch alone, which an empty copy works out.
        self._spares = {path: copy.deepcopy(metric) for path, metric in self._metrics.items()}

    @contextmanager
    def holding_back(self, effects: Effects) -> Iterator[None]:
        module = self._module
        stand_ins: list[tuple[Any, str, Any]] = [(module, "log", partial(self._log, effects))]
        stand_ins += [
            (metric, method, partial(self._update, effects, path, method))
            for path, metric in self._metrics.items()
            for method in ("update", "forward")
        ]
        before = _attributes(module)
        lengths = {name: len(value) for name, value in before.items() if type(value) is list}
        marks = _marks(before)
        originals = [vars(owner).get(name) for owner, name, _ in stand_ins]
        try:
            for owner, name, stand_in in stand_ins:
                vars(owner)[name] = stand_in
            yield
        finally:
            for (owner, name, _), original in zip(stand_ins, originals, strict=True):
                vars(owner).pop(name) if original is None else vars(owner).update({name: original})
        for name, length in lengths.items():
            if len(before[name]) > length:
                effects.appended[name] = portable(before[name][length:])
                del before[name][length:]
        after = _attributes(module)
        now = _marks(after)
        for name in after:
            if name not in before or before[name] is not after[name] or marks[name] != now[name]:
                raise UnsupportedError(
                    f"training_step changed self.{name}, which would follow the rank.\n"
                    "Use self.log, a torchmetrics metric or list.append, or change it in a hook."
                )

    def _log(self, effects: Effects, *args: Any, **kwargs: Any) -> None:
        options = dict(_LOG.bind(None, *args, **kwargs).arguments)
        value = options.pop("value")
        for name in ("self", "sync_dist", "sync_dist_group", "rank_zero_only", "enable_graph"):
            options.pop(name, None)
        if options.get("batch_size") is None:
            options["batch_size"] = effects.rows
        if isinstance(value, Metric):
            path = next((path for path, metric in self._metrics.items() if metric is value), None)
            if path is None:
                raise UnsupportedError(
                    f"the metric logged as {options['name']!r} would follow the rank.\n"
                    "Make it an attribute of the LightningModule before training starts."
                )
            effects.logs.append(_Log(path, options))
        elif isinstance(value, int | float) or math.prod(getattr(value, "shape", [0])) == 1:
            effects.logs.append(_Log(float(value.item() if hasattr(value, "item") else value), options))
        else:
            raise ValueError(f"self.log({options['name']!r}) needs one number or a metric, not {value!r}")

    def _update(self, effects: Effects, path: str, method: str, /, *args: Any, **kwargs: Any) -> Any:
        effects.updates.append((path, method, portable((args, kwargs))))
        if method == "update":
            return None
        self._spares[path].reset()
        return self._spares[path](*args, **kwargs)

    def apply(self, all_effects: Sequence[Effects]) -> None:
        module = self._module
        calls: dict[tuple[str, str], list[tuple[int, Any]]] = {}
        logs: dict[str, list[_Log]] = {}
        for effects in all_effects:
            for name, items in effects.appended.items():
                getattr(module, name).extend(on_device(items, module.device))
            for path, method, arguments in effects.updates:
                calls.setdefault((path, method), []).append((effects.rows, arguments))
            for log in effects.logs:
                logs.setdefault(log.options["name"], []).append(log)
        for (path, method), each in calls.items():
            for args, kwargs in on_device(_joined(each), module.device):
                getattr(self._metrics[path], method)(*args, **kwargs)
        for same in logs.values():
            first = same[0]
            value = self._metrics[first.value] if isinstance(first.value, str) else _reduced(same)
            weight = sum(log.options["batch_size"] for log in same)
            # The ranks agree already. These two options send nothing, and keep Lightning from warning.
            module.log(
                value=value, **{**first.options, "batch_size": weight}, sync_dist=True, rank_zero_only=True
            )


def _attributes(module: nn.Module) -> dict[str, Any]:
    """`backward` watches the parameters and buffers."""
    return {name: value for name, value in vars(module).items() if name not in ("_parameters", "_buffers")}


def _marks(attributes: dict[str, Any]) -> dict[str, Any]:
    """Something that moves when a value changes in place."""

    def mark(value: Any) -> Any:
        if isinstance(value, Tensor):
            return times_written(value)
        if isinstance(value, dict):
            return [(id(item), len(item) if isinstance(item, list) else None) for item in value.values()]
        if isinstance(value, list | deque) and value:  # a sliding window keeps its length
            return len(value), id(value[0]), id(value[-1])
        return len(value) if isinstance(value, list | deque | set) else None

    return {name: mark(value) for name, value in attributes.items()}


def _reduced(logs: list[_Log]) -> float:
    """In float64, in the order of the micro-batches."""
    how = logs[0].options.get("reduce_fx", "mean")
    how = getattr(how, "__name__", str(how)).lower()
    values = torch.tensor([log.value for log in logs], dtype=torch.float64)
    if how in ("sum", "max", "min"):
        return getattr(values, how)().item()
    weights = torch.tensor([log.options["batch_size"] for log in logs], dtype=torch.float64)
    return ((values * weights).sum() / weights.sum()).item()


def _joined(calls: list[tuple[int, Any]]) -> list[Any]:
    """One call on the global batch if the arguments stack by row, so that a step's value is that batch's."""
    flat = [tree_flatten(arguments) for _, arguments in calls]
    first, structure = flat[0]
    stacks = all(
        shape == structure
        and all(
            isinstance(x, Tensor) and x.shape == (rows, *y.shape[1:]) and x.dtype is y.dtype
            for x, y in zip(leaves, first, strict=True)
        )
        for (rows, _), (leaves, shape) in zip(calls, flat, strict=True)
    )
    if not stacks:
        return [arguments for _, arguments in calls]
    columns = zip(*(leaves for leaves, _ in flat), strict=True)
    return [tree_unflatten([torch.cat(column) for column in columns], structure)]
