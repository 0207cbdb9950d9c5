"""Keeps what was made for each module of a compiled model, and picks the variant that fits a call."""

import itertools
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Final

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy

from samebits._ops import runtime
from samebits.torch import _internals, _skipping, _switch
from samebits.torch._compile import dynamo, symbolic
from samebits.torch._compile.frozen import FrozenWeights
from samebits.torch._compile.guards import Guards
from samebits.torch._compile.program import Declined, Program
from samebits.torch._compile.steps import NotCapturable, leaves, log
from samebits.torch._compile.trace import Trace
from samebits.torch._compile.tracing import whole_calls
from samebits.torch._modes import DispatchMode, FunctionMode
from samebits.torch._state import OpenBlock

MOST_VARIANTS = 16  # of one module; a loop over a length would otherwise be compiled for each length
NOT_RUN: Final[Any] = object()


@dataclass(eq=False)
class Variant:
    """For the calls that pass one set of guards. Without a program, they run under the eager mode."""

    state: object
    guards: Guards
    program: Program | None = None
    run: Callable[..., Any] | None = None
    needs_cover: bool = True  # whether its result may compute later


@dataclass(eq=False)
class Known:
    """About one module."""

    reference: weakref.ref[Module]
    variants: list[Variant] = field(default_factory=list)
    failures: set[object] = field(default_factory=set)  # the kinds of call that Dynamo gave no graph for
    image: tuple[int, ...] | None = None  # the size that pools are fixed for


class Compiler:
    def __init__(self, block: OpenBlock, freeze: bool, modules: Iterable[Module]) -> None:
        self._block = block
        self._frozen = FrozenWeights() if freeze else None
        self.known: dict[int, Known] = {}
        for module in modules:
            self._meet(module)

    def _meet(self, module: Module) -> None:
        known, key = self.known, id(module)
        known[key] = Known(weakref.ref(module, lambda _: known.pop(key, None)))

    def call(
        self,
        module: Module,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        eager: Callable[..., Any],
        cover: Callable[[Any], Any] | None = None,
    ) -> Any:
        """`module(*args, **kwargs)` by a plan, or else `eager(*args, **kwargs)`."""
        known = self.known.get(id(module))
        if known is None:  # it may have been made for this one call, so it waits for its second
            self._meet(module)
        has_modes = _internals.has_modes()
        if known is None or dynamo.is_watched() or (has_modes and _has_other_modes()):
            return eager(*args, **kwargs)
        if _skipping.is_on():
            _skipping.pass_to_checkpoints()
        failures = len(known.failures)
        if has_modes:  # Dynamo would guard on them, and plans have no use for them
            variant, result = _internals.without_modes(self._try, known, module, args, kwargs)
        else:
            variant, result = self._try(known, module, args, kwargs)
        if result is not NOT_RUN:
            if cover is not None and variant.needs_cover:
                covered = cover(result)
                variant.needs_cover = covered is not result
                return covered
            return result
        try:
            return eager(*args, **kwargs)
        except Exception:
            if len(known.failures) > failures:  # the input was at fault, and not the model
                known.failures.discard(_kind_of_call(module, args, kwargs))
            raise

    def _try(self, known: Known, module: Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
        variant = _find(known, module, args, kwargs) or self._add(known, module, args, kwargs)
        if variant is None or variant.run is None:
            return None, NOT_RUN
        try:
            return variant, variant.run(module, args, kwargs)
        except Declined as reason:
            log.info("%s runs this call under the eager mode: %s", type(module).__name__, reason)
            return None, NOT_RUN

    def _add(self, known: Known, module: Module, args: Any, kwargs: Any) -> Variant | None:
        kind = _kind_of_call(module, args, kwargs)
        if kind in known.failures or len(_alive(known)) >= MOST_VARIANTS:
            return None
        if not _is_on_cpu(itertools.chain(leaves((args, kwargs)), module.parameters(), module.buffers())):
            return None
        with dynamo.lock, runtime.FloatEnvironment():
            if variant := _find(known, module, args, kwargs):  # another thread has just made it
                return variant
            try:
                variant = self._widest_variant(known, module, args, kwargs)
            except Exception as error:  # Dynamo has many kinds, and passes on those of the model
                log.info("%s runs under the eager mode: %s", type(module).__name__, _first_lines(error))
                known.failures.add(kind)
                return None
            finally:
                _switch.announce_modes()  # torch's own modes put back the flags that they found
            known.variants = [variant, *_alive(known)]
        return variant

    def _widest_variant(self, known: Known, module: Module, args: Any, kwargs: Any) -> Variant:
        """Autograd skips its sums over a size of 1, so a call with gradients has that compiled apart."""
        capture = partial(self._capture, known, module, args, kwargs)
        tensors = [x for x in leaves((args, kwargs)) if isinstance(x, Tensor)]
        variant = None
        if not (torch.is_grad_enabled() and any(x.requires_grad for x in (*tensors, *module.parameters()))):
            try:
                with symbolic.including_one():
                    variant = dynamo.capturing(partial(capture, True), whole_calls())
            except Exception as error:
                if dynamo.is_about_python(error) and not any(1 in x.shape for x in tensors):
                    raise
                log.debug("%s has a size of 1 compiled apart: %r", type(module).__name__, error)
        return variant or dynamo.capturing(partial(capture, False), whole_calls())

    def _capture(self, known: Known, module: Module, args: Any, kwargs: Any, includes_one: bool) -> Variant:
        state, capture = dynamo.global_state(), dynamo.Capture(module, args, kwargs)
        own = set(map(id, module.parameters())) if self._frozen else set()
        weights = [i for i, x in enumerate(capture.examples) if id(x) in own]
        name = type(module).__name__
        try:
            trace = Trace(capture, _image_policy(known))
            if includes_one and trace.backward is not None:
                raise NotCapturable("has gradients")
            program = Program(trace, self._block, capture.examples, self._frozen, weights)
        except NotCapturable as reason:
            if includes_one or dynamo.global_state() != state or dynamo.is_watched():  # it stopped halfway
                raise
            log.info("%s runs under the eager mode: it %s", name, reason)
            return Variant(state, Guards(capture, module))
        variant = Variant(state, Guards(capture, module), program, capture.around(program))
        log.info("%s runs as a plan%s", name, _describe(program.host_ops))
        return variant


def _find(known: Known, module: Module, args: Any, kwargs: Any) -> Variant | None:
    state = dynamo.global_state()
    for variant in known.variants:
        if variant.state == state and variant.guards.hold(module, args, kwargs):
            return variant
    return None


def _alive(known: Known) -> list[Variant]:
    return [variant for variant in known.variants if not variant.guards.are_dead]


def _has_other_modes() -> bool:
    """They expect to see each op. `seeded` has one."""
    modes = (*_internals.dispatch_modes(), *_internals.function_modes())
    return not {DispatchMode, FunctionMode}.issuperset(map(type, modes))


def _kind_of_call(module: Module, args: Any, kwargs: Any) -> object:
    return module.training, dynamo.global_state(), *map(type, args), *kwargs, *map(type, kwargs.values())


def _is_on_cpu(values: Iterable[Any]) -> bool:
    """And has its values: Dynamo would fill a lazy module's weights, with stock bits."""
    return all(not is_lazy(x) and x.is_cpu for x in values if isinstance(x, Tensor))


def _image_policy(known: Known) -> Callable[[tuple[int, ...]], bool]:
    """Pools are fixed for the first size of image. One more variant then serves all other sizes."""
    first: list[tuple[int, ...]] = []

    def may_fix(size: tuple[int, ...]) -> bool:
        first.append(size)
        known.image = known.image or size
        return known.image == first[0]

    return may_fix


def _describe(host_ops: Counter[str]) -> str:
    listed = ", ".join(f"{name} ({count})" for name, count in host_ops.most_common())
    return f", which calls back to Python for {listed}" if listed else ""


def _first_lines(error: Exception) -> str:
    text = f"it {error}" if isinstance(error, NotCapturable) else str(error)
    place = text.rpartition("from user code:")[2].strip().splitlines() if "from user code:" in text else []
    lines = [line.strip() for line in place if line.lstrip().startswith("File ")]
    return " ".join([text.partition("\n")[0] or type(error).__name__, *(f"({line})" for line in lines[-1:])])
