"""The private interfaces of torch's compiler, with `symbolic`. They load slowly, so only `compile` does.

Dynamo is asked for a whole call as one graph, and never gets to run a frame. So nothing can slip past it onto
stock kernels, and torch.compile's own caches stay as they are.
"""

import builtins
import contextlib
import dataclasses
import logging
import random
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partialmethod
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
import torch._dynamo
import torch.fx.experimental._config
from torch import Tensor
from torch._C._dynamo import guards as _guards
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo import convert_frame, utils
from torch._dynamo.guards import CheckFunctionManager
from torch._dynamo.variables.torch_function import torch_function_mode_stack_state_mgr
from torch._guards import TracingContext, tracing
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.meta_utils import MetaTensorDescriber

from samebits.torch import _internals, _skipping
from samebits.torch._compile import symbolic

lock = convert_frame.compile_lock  # whoever holds it may change how torch traces
dict_version: Callable[[dict[Any, Any]], int] = _guards.dict_version  # no two states of any dicts share one

_SETTINGS = {
    "assume_static_by_default": False,
    "automatic_dynamic_shapes": False,
    "allow_rnn": True,
    "record_runtime_overhead": False,
    # Each of these would change the arithmetic.
    "enable_dynamo_decompositions": False,
    "specialize_float": True,
    "trace_numpy": False,
    "rewrite_assert_with_torch_assert": False,
    # And these would miss a later change to the model.
    "replay_side_effects": True,
    "skip_nnmodule_hook_guards": False,
    "skip_tensor_guards_with_matching_dict_tags": False,
    "use_recursive_dict_tags_for_guards": False,
}
# See `global_state` and `is_watched`. Dynamo's own first would have each thread count compiled anew.
_CHECKED_BY_US = frozenset({"GLOBAL_STATE", "AUTOGRAD_SAVED_TENSORS_HOOKS"})
_SHAPE_SETTINGS = {"use_duck_shape": False, "backed_size_oblivious": False}

# Torch's compiler spells some ops anew in Python. Only for these is that spelling the one of eager calls,
# which cannot take symbolic sizes.
_SPELLED_ALIKE = frozenset({"matmul"})
_SPELLING_KEYS = (torch._C.DispatchKey.CompositeImplicitAutograd, torch._C.DispatchKey.Autograd)


# Dynamo's own take microseconds for each size, to hide from a Dynamo that is not running here.
_QUICK_UTILS = SimpleNamespace(**vars(utils) | {"call_size": Tensor.size, "call_stride": Tensor.stride})

_GLOBAL_HOOKS = [
    getattr(torch.nn.modules.module, f"_global_{kind}_hooks")
    for kind in ("forward", "forward_pre", "backward", "backward_pre")
]


def _call(module: Any, args: Any, kwargs: Any) -> Any:
    return module(*args, **kwargs)


class Capture:
    """Of `module(*args, **kwargs)`. Use it inside `capturing`."""

    def __init__(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._scope: dict[str, Any] = {"__name__": __name__, "__builtins__": builtins}  # Dynamo adds to it
        self._call = FunctionType(_call.__code__.replace(), self._scope)
        found = convert_frame.fullgraph_capture(self._call, (module, args, kwargs))
        if found.backend_input is None:
            raise ValueError("the call runs no op")
        self._frame, self._backend = found.graph_capture_output, found.backend_input
        self.graph: torch.fx.GraphModule = self._backend.graph_module
        self.traced_code: Sequence[CodeType] = self._frame.traced_code
        self.examples: Sequence[Any] = self._backend.example_inputs
        self.fakes = [node.meta["example_value"] for node in self.graph.graph.find_nodes(op="placeholder")]

    @contextlib.contextmanager
    def faking(self) -> Iterator[None]:
        """Tensors have only sizes in here, and whatever is asked of those becomes a guard."""
        mode = self._backend.fake_mode
        with tracing(TracingContext(mode)), mode, _eager_spellings(), enable_python_dispatcher():
            yield

    def guards(self) -> list[tuple[str, str]]:
        """The name of what each reads, and its kind."""
        return [(guard.name, guard.create_fn_name()) for guard in self._frame.output_graph.guards]

    def check(
        self, is_wanted: Callable[[str, str], bool], watch: Callable[[object], None]
    ) -> Callable[[dict[str, Any]], bool]:
        """Whether those guards hold for a "module", "args" and "kwargs", given one `global_state`.

        `watch` hears of each object that they know only by its address.
        """
        guards = self._frame.output_graph.guards
        everything = list(guards)
        for guard, (name, kind) in zip(everything, self.guards(), strict=True):
            if kind in _CHECKED_BY_US or "_is_fastpath_enabled" in name or not is_wanted(name, kind):
                guards.inner.discard(guard)

        def address_of(_: Any, value: object, name: str) -> int:
            watch(value)
            return id(value)

        try:
            with patch.object(CheckFunctionManager, "id_ref", address_of):
                return self._frame.build_guards(self._call.__code__).guard_manager.root.check
        finally:
            guards.inner.update(everything)

    def around(self, run_graph: Callable[..., Any]) -> Callable[..., Any]:
        """The call's own Python: it finds the graph's inputs, builds the result, and changes objects."""
        # In a copy of the scope, since Dynamo's caches keep that alive.
        scope = {name: _QUICK_UTILS if x is utils else x for name, x in self._scope.items()}
        return FunctionType(self._frame.bytecode, scope | {self._backend.backend_id: run_graph})


def layout_check(tensors: Sequence[Tensor]) -> Callable[..., bool]:
    """Whether its arguments have these types, dtypes, devices, sizes, strides and `requires_grad`."""
    sizes: Any = [list(x.shape) for x in tensors]
    strides: Any = [list(x.stride()) for x in tensors]
    return _guards.TensorGuards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides).check


def global_state() -> object:
    """What a graph depends on besides its guards. Under autocast, none is captured."""
    fuses_attention = torch._C._get_flash_sdp_enabled()
    return torch.is_grad_enabled(), torch.get_default_dtype(), fuses_attention, _skipping.is_on()


def is_watched() -> bool:
    """Whether something other than a mode changes or observes the ops of this thread."""
    return (
        not _internals.are_plain(())
        or _internals.in_func_transform()
        or torch.is_anomaly_enabled()
        or any(_GLOBAL_HOOKS)  # Dynamo would miss one that comes later
        or torch._C._autograd._top_saved_tensors_default_hooks(True) is not None  # as in a checkpoint
    )


def capturing(work: Callable[[], Any], stand_ins: Mapping[Any, Callable[..., Any]]) -> Any:
    """Gives `work()`. To learn the sizes of a function's results, Dynamo calls its stand-in."""
    run_node = utils.run_node

    def run_or_stand_in(tracer: Any, node: Any, args: Any, kwargs: Any, module: Any) -> Any:
        stand_in = stand_ins.get(node.target) if node.op == "call_function" else None
        kwargs = {name: symbolic.settled(value) for name, value in kwargs.items()}
        with symbolic.in_op(getattr(node.target, "__name__", node.target)):
            return stand_in(*args, **kwargs) if stand_in else run_node(tracer, node, args, kwargs, module)

    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        for context in (
            _known_settings(torch._dynamo.config, _SETTINGS),
            _known_settings(torch.fx.experimental._config, _SHAPE_SETTINGS),
            patch.object(utils, "run_node", run_or_stand_in),
            patch.object(Tensor, "_is_view", partialmethod(_is_view, threading.get_ident())),
            patch.object(MetaTensorDescriber, "describe_tensor", _describe_as_own),
            patch.object(FakeTensorMode, "may_turn_const", _is_exact_constant),
            patch.object(torch._C, "_select_conv_backend", _any_convolution),
            patch.object(torch.backends.mha, "_is_fastpath_enabled", False),  # as under the eager mode
            patch.object(logging.getLogger("torch._subclasses.fake_tensor"), "disabled", True),
            warnings.catch_warnings(action="ignore"),
            utils.get_metrics_context(),
            utils.dynamo_timed("fullgraph_capture"),
            torch_function_mode_stack_state_mgr,
        ):
            stack.enter_context(context)
        return convert_frame.preserve_global_state(work)()


def is_about_python(error: Exception) -> bool:
    """Whether Dynamo stopped at something that it cannot follow, whatever the sizes."""
    return isinstance(error, torch._dynamo.exc.Unsupported | torch._dynamo.exc.UserError)


def _known_settings(config: Any, settings: Mapping[str, object]) -> Any:
    return config.patch({name: value for name, value in settings.items() if hasattr(config, name)})


def _is_view(x: Tensor, capturing_thread: int) -> bool:
    """A plan does not care what an input is a view of. Dynamo would compile anew for each kind of base."""
    is_input = type(x) is Tensor and threading.get_ident() == capturing_thread
    return not is_input and torch._C.TensorBase._is_view(x)


_describe = MetaTensorDescriber.describe_tensor


def _describe_as_own(describer: Any, x: Tensor, **options: Any) -> Any:
    described = _describe(describer, x, **options)
    return dataclasses.replace(described, storage_offset=0) if type(x) is Tensor else described


_may_turn_constant = FakeTensorMode.may_turn_const


def _is_exact_constant(mode: Any, x: Tensor) -> bool:
    """Torch works out the ops on a constant as it traces, on stock kernels."""
    return not (x.is_floating_point() or x.is_complex()) and _may_turn_constant(mode, x)


def _any_convolution(x: Tensor, weight: Tensor, **_: Any) -> Any:
    """Stock's choice of a kernel goes by the batch size, which would become a guard."""
    return torch._C._ConvBackend.Slow3d if weight.ndim == 5 else torch._C._ConvBackend.Slow2d  # type: ignore[attr-defined]


@contextlib.contextmanager
def _eager_spellings() -> Iterator[None]:
    packets = [packet for packet in vars(torch.ops.aten).values() if _internals.is_op_packet(packet)]
    ops = [op for packet in packets for op in vars(packet).values() if isinstance(op, _internals.Op)]
    hidden = [
        (op, key, op.py_kernels[key])
        for op in ops
        for key in _SPELLING_KEYS
        if key in op.py_kernels and _internals.op_name(op)[0] not in _SPELLED_ALIKE
    ]
    try:
        for op, key, _ in hidden:
            op.py_kernels.pop(key, None)
            op._dispatch_cache.clear()
        yield
    finally:
        for op, key, kernel in hidden:
            op.py_kernels[key] = kernel
            op._dispatch_cache.clear()


# Autograd and modules

keeps_graph: Callable[[], bool] = torch._C._autograd._get_current_graph_task_keep_graph


def write_counts(tensors: Sequence[Tensor]) -> list[int]:
    try:
        return [x._version for x in tensors]
    except RuntimeError:  # an inference tensor has no count
        return [*map(_internals.times_written, tensors)]


def intercept_module_calls(call: Callable[..., Any] | None) -> None:
    """Has `call(module, *args, **kwargs)` run in place of every module, on every thread."""
    torch.nn.Module._compiled_call_impl = call


def call_past_interception(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    return module._call_impl(*args, **kwargs)
