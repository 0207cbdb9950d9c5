"""Records torch's ops. Its tensors change and share memory, so each buffer remembers its last writer."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from samebits._audit.experiments.trace import Site
from samebits._audit.locate.torch import FILLS, hearing, is_view
from samebits._audit.trace import recorder
from samebits._audit.trace.model import Value
from samebits._digest import digest
from samebits.torch import _internals
from samebits.torch._callsite import find_callsite
from samebits.torch._internals import Op
from samebits.torch._state import state

# They say where a result goes, and nothing about its values.
_PLACEMENT = frozenset({"device", "layout", "memory_format", "non_blocking", "pin_memory", "generator"})
_ALLOCATIONS = frozenset(
    {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}
)
_RESIZES = ("resize_", "resize_as_")
_SAME_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _has_memory(x: Any) -> bool:
    return (
        type(x) in _internals.PLAIN_TYPES
        and x.layout is torch.strided
        and not (x.is_nested or x.is_meta or x.is_quantized)
    )


def _tensors(values: Any) -> list[Tensor]:
    return [x for x in _internals.tree_leaves(values) if isinstance(x, Tensor)]


def _value_of(x: Tensor) -> Value:
    if not _has_memory(x):
        return Value(None, str(x.layout) if type(x) in _internals.PLAIN_TYPES else type(x).__name__)
    flat = x.detach().reshape(-1)
    try:
        found = digest(flat)
    except TypeError:  # NumPy lacks the type, as it does float8
        found = digest(flat.contiguous().view(_SAME_SIZE[flat.element_size()]))
    return Value(found[: recorder.DIGITS], f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}")


def _plain(argument: Any) -> Any:
    if isinstance(argument, list | tuple):
        return [*map(_plain, argument)]
    if isinstance(argument, Tensor):
        return "tensor"
    return str(argument) if isinstance(argument, torch.dtype) else argument


class Recorder(recorder.Recorder):
    def __init__(self) -> None:
        super().__init__()
        self._writers: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self._parameters: dict[int, Tensor] = {}  # by id, which holding them keeps taken

    def run(self, call: Callable[[Any], Any], x: Any) -> Any:
        state.shows_ops = True
        try:
            with hearing(self._hear):
                return call(x)
        finally:
            state.shows_ops = False

    def environment(self) -> dict[str, str]:
        return {
            "torch CPU capability": torch.backends.cpu.get_cpu_capability(),
            "torch threads": str(torch.get_num_threads()),
        }

    def value(self, x: Any) -> Value:
        if not isinstance(x, Tensor):
            return recorder.value_of(x)
        with _internals.no_modes():
            source = self._writers.get(x.untyped_storage()) if _has_memory(x) else None
            return _value_of(x)._replace(source=source)

    def results(self, result: Any) -> dict[str, Value]:
        """The weights that the run changed, as a training step does, are among them."""
        changed = (x for x in self._parameters.values() if x.untyped_storage() in self._writers)
        return super().results(result) | self.named([*changed], "updated weights")

    def _meet(self, tensor: Tensor) -> None:
        if type(tensor) is torch.nn.Parameter and id(tensor) not in self._parameters and _has_memory(tensor):
            self._parameters[id(tensor)] = tensor
            if (value := self.value(tensor)).source is None:  # else this run made it
                self.add_weight(value, find_callsite().module)

    def _hear(self, op: Op, args: Any, kwargs: Any, run: Callable[[], Any]) -> Any:
        name = _internals.op_name(op)[0]
        if name in _ALLOCATIONS or name in _RESIZES:
            return self._allocate(args[0] if name in _RESIZES else None, run)
        with _internals.no_modes():
            for tensor in _tensors((args, kwargs)):
                self._meet(tensor)
        if is_view(op) or op.namespace == "profiler":
            return run()
        with _internals.no_modes():
            named = _internals.named_arguments(op, args, kwargs)
            unread = {*_PLACEMENT, *_internals.out_arguments(op)}
            unread |= {"self"} if name.removesuffix("_") in FILLS else set()
            given = {key: value for key, value in named.items() if key not in unread}
            inputs = [*map(self.value, _tensors(given))]
        result = run()
        with _internals.no_modes():
            written = _tensors([named.get(key) for key in _internals.written_names(op)])
            held = [x.untyped_storage() for x in _tensors((args, kwargs)) if _has_memory(x)]
            # A composite such as `reshape` or `to` may only have made a view.
            outputs = written + [
                x
                for x in _internals.tree_leaves(result)
                if x is not None and not (_has_memory(x) and x.untyped_storage() in held)
            ]
            if outputs:
                module, line, _ = find_callsite()
                site = Site(f"aten.{name}" if op.namespace == "aten" else name, module, line)
                arguments = {key: _plain(value) for key, value in given.items()}
                self.add(site, arguments, inputs, map(self.value, outputs))
                for x in filter(_has_memory, outputs):
                    self._writers[x.untyped_storage()] = len(self.steps) - 1
                    self.devices.add(torch.cuda.get_device_name(x.device) if x.is_cuda else x.device.type)
        return result

    def _allocate(self, resized: Tensor | None, run: Callable[[], Any]) -> Any:
        """New memory is cleared, since an op that writes only a part of it shows the rest in its digests."""
        with _internals.no_modes():
            kept = resized.untyped_storage().nbytes() if resized is not None and _has_memory(resized) else 0
        result = run()
        with _internals.no_modes():
            if _has_memory(result):
                memory = torch.empty(0, dtype=torch.uint8, device=result.device)
                memory.set_(result.untyped_storage())[kept:].zero_()
        return result
