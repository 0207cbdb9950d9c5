"""Every use of torch's private interfaces, so that a new release has one file to be checked against."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any, NamedTuple, TypeAlias

import torch
import torch.utils._device
import torch.utils.checkpoint
from torch import Tensor
from torch._ops import HigherOrderOperator, OpOverload
from torch.autograd import forward_ad
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from samebits import _core

__all__ = ["BatchNorm", "HigherOrderOperator", "Op", "TorchDispatchMode", "tree_leaves"]

Op: TypeAlias = OpOverload

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
SCRIPT_CALLABLES = (torch._C.ScriptFunction, torch._C.ScriptMethod)
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd

push_dispatch_mode = torch._C._push_on_torch_dispatch_stack
push_function_mode = torch._C._push_on_torch_function_stack
pop_function_mode = torch._C._pop_torch_function_stack
no_dispatch_modes = torch._C._DisableTorchDispatch
no_function_modes = torch._C.DisableTorchFunction
running_node = torch._C._current_autograd_node
_len_dispatch_stack = torch._C._len_torch_dispatch_stack
count_function_modes = torch._C._len_torch_function_stack
_is_forward_grad_enabled = torch._C._is_fwd_grad_enabled
_is_any_autocast_enabled = torch._C._is_any_autocast_enabled
_is_tracing = torch._C._is_tracing
_is_neg = torch.Tensor.is_neg
fused_attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
library_path: str = torch._C.__file__
einsum_left_to_right: Callable[..., torch.Tensor] = torch._VF.einsum  # type: ignore[attr-defined]


class BareDispatchMode(TorchDispatchMode):
    """Without torch's guard against the compiler, which costs microseconds an op. See hide_from_compiler."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def pop_dispatch_mode() -> None:
    torch._C._pop_torch_dispatch_stack(None)


@contextmanager
def no_modes() -> Iterator[None]:
    """For moving bytes and calling the core from above autograd."""
    with no_function_modes(), no_dispatch_modes():
        yield


def dispatch_modes() -> list[Any]:
    return torch.utils._python_dispatch._get_current_dispatch_mode_stack()


def function_modes() -> list[Any]:
    return torch.overrides._get_current_function_mode_stack()


def unwraps_itself(kind: type) -> bool:
    """Whether a tensor subclass handles its own ops."""
    return getattr(kind, "__torch_dispatch__", None) is not torch.Tensor.__torch_dispatch__


def are_plain(values: tuple[Any, ...] | list[Any]) -> bool:
    """Whether the tensors among these hold their values in memory, and nothing watches or recasts them."""
    return (
        forward_ad._current_level < 0
        and not (_is_tracing() or _is_any_autocast_enabled())
        and _core.count_floats(values, PLAIN_TYPES, _is_neg) >= 0
    )


def shortcuts(table: dict[Any, Callable[..., Any]], declined: tuple[type[Exception], ...]) -> _core.Shortcuts:
    """They run with the modes off, if the tensors `are_plain`, no graph is built and no other mode waits."""
    conditions: list[list[tuple[Callable[[], object], object]]] = [
        [(torch.is_grad_enabled, False)],
        [(_len_dispatch_stack, 1)],
        [(count_function_modes, 0)],
        [(_is_forward_grad_enabled, True), (torch.is_inference_mode_enabled, True)],  # see in_custom_function
        [(partial(vars(forward_ad).get, "_current_level"), -1)],
        [(_is_tracing, False)],
        [(_is_any_autocast_enabled, False)],
    ]
    # This guard acts from its construction to its destruction, with no need to enter it.
    return _core.Shortcuts(table, conditions, PLAIN_TYPES, _is_neg, no_dispatch_modes, declined)


def in_custom_function() -> bool:
    """Inside the forward of an autograd.Function, grad mode is off although the result will join a graph."""
    return not (_is_forward_grad_enabled() or torch.is_inference_mode_enabled())


def sequence_number(node: Any = None) -> int:
    """Autograd numbers its nodes as a thread makes them. Without a node, gives the next number."""
    return torch._C._autograd._get_sequence_nr() if node is None else node._sequence_nr()


def is_initialised(module: torch.nn.Module) -> bool:
    return "_modules" in vars(module)


def base_of(x: Tensor) -> Tensor | None:
    return x._base


def can_fuse_scripts() -> bool:
    return torch._C._jit_can_fuse_on_cpu() and torch._C._jit_texpr_fuser_enabled()


def run_script_unfused(call: Callable[[], Any]) -> tuple[Any, bool]:
    """The result of a scripted call, and whether it still used code that was fused in earlier calls."""
    jit: Any = torch.jit
    with jit.optimized_execution(False):
        result = call()
    graph = jit.last_executed_optimized_graph()
    groups = ("prim::TensorExprGroup", "prim::TensorExprDynamicGroup")
    return result, graph is not None and any(graph.findAllNodes(group) for group in groups)


def frames() -> Iterator[FrameType]:
    """This thread's stack, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def default_device_is_meta() -> bool:
    """`with torch.device(...)` is a function mode, off its stack while an op runs; its frame shows it."""
    code = torch.utils._device.DeviceContext.__torch_function__.__code__
    return any(frame.f_code is code and frame.f_locals["self"].device.type == "meta" for frame in frames())


def op_name(op: Op) -> tuple[str, str]:
    """The name, with its namespace unless that is aten, and the overload ("default" if it has none)."""
    return op._schema.name.removeprefix("aten::").replace("::", "."), op._schema.overload_name or "default"


def is_view(op: Op) -> bool:
    """Whether the op is torch's own and only relabels memory."""
    return op.namespace == "aten" and (op.is_view or torch.Tag.inplace_view in op.tags)


def out_arguments(op: Op) -> list[str]:
    return [argument.name for argument in op._schema.arguments if argument.is_out]


def input_names(op: Op) -> list[str]:
    return [argument.name for argument in op._schema.arguments if not argument.is_out]


def _input_types(op: Op) -> list[str]:
    return [str(argument.type) for argument in op._schema.arguments if not argument.is_out]


def functional_twin(op: Op, name: str) -> Op | None:
    """The overload of aten.`name` that takes the same inputs as `op` and returns new tensors."""
    packet = getattr(torch.ops.aten, name, None) if op.namespace == "aten" else None
    for overload in packet.overloads() if packet is not None else ():
        twin = getattr(packet, overload)
        if twin is not op and not out_arguments(twin) and _input_types(twin) == _input_types(op):
            return twin
    return None


def is_composite(op: Op) -> bool:
    """Whether torch itself runs the op on the CPU only as a sequence of other ops."""
    name = op.name()
    return (
        torch._C._dispatch_has_kernel(name)
        and torch._C._dispatch_has_kernel_for_dispatch_key(name, _COMPOSITE)
        and not torch._C._dispatch_has_kernel_for_dispatch_key(name, torch._C.DispatchKey.CPU)
    )


def run_composite(op: Op, *args: Any, **kwargs: Any) -> Any:
    """Runs the C++ composite, as grad mode would. `op.decompose` may pick another, written in Python."""
    return op._op_dk(_COMPOSITE, *args, **kwargs)


def hide_from_compiler(function: Callable[..., Any]) -> None:
    """Keeps torch.compile from tracing `function` and what it calls, at no cost for each call."""
    dynamo = sys.modules["torch._C._dynamo.eval_frame"]
    skip = dynamo._FrameAction.SKIP
    dynamo.set_code_exec_strategy(function.__code__, dynamo._FrameExecStrategy(skip, skip))


# For `seeded`, `rnn` and `distributed`.

# The names under which torch.compile and checkpoint_wrapper hold the module that they wrap.
WRAPPED_MODULE_NAMES = frozenset({"_orig_mod", "_checkpoint_wrapped_module"})

no_subclass_hooks = torch._C.DisableTorchFunctionSubclass
pack_padded = torch._pack_padded_sequence
pad_packed = torch._pad_packed_sequence

_PAD_PACKED_CODE = inspect.unwrap(torch.nn.utils.rnn.pad_packed_sequence).__code__
_REENTRANT_CODE = torch.utils.checkpoint.CheckpointFunction.forward.__code__
_CHECKPOINT_CODE = inspect.unwrap(  # torch 2.14 moved the body to a function of its own
    getattr(torch.utils.checkpoint, "_checkpoint_impl", torch.utils.checkpoint.checkpoint)
).__code__


def caller_is_in(package: str) -> bool:
    """Whether the function that asks was called from this module or package."""
    return f"{sys._getframe(2).f_globals.get('__name__')}.".startswith(f"{package}.")


def is_global(generator: torch.Generator | None) -> bool:
    """The dispatcher hands a mode a new Python object for the same generator."""
    return generator is None or generator._cdata == torch.default_generator._cdata  # type: ignore[attr-defined]


def times_written(x: Tensor) -> int:
    return 0 if x.is_inference() else x._version


def shares_memory(x: Tensor) -> bool:
    """Whether another tensor uses this one's storage. The storage's Python object is one more user."""
    storage = x.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata) > 2


def total_length_is_left_open() -> bool:
    """The op under `pad_packed_sequence` gets the longest length for None: only the frame can tell."""
    return any(f.f_code is _PAD_PACKED_CODE and f.f_locals["total_length"] is None for f in frames())


def packing_in(frame: FrameType) -> tuple[Tensor, Tensor | None] | None:
    """The batch sizes and the rows' order, if the frame is a recurrent layer's forward on packed data."""
    names = frame.f_locals
    return None if names.get("batch_sizes") is None else (names["batch_sizes"], names.get("sorted_indices"))


class Recomputation(NamedTuple):
    """Where an open checkpoint keeps the function that it will run again."""

    holder: Any
    attribute: str

    def get(self) -> Callable[..., Any]:
        return getattr(self.holder, self.attribute)

    def set(self, function: Callable[..., Any]) -> None:
        setattr(self.holder, self.attribute, function)


def recomputation_in(frame: FrameType) -> Recomputation | None:
    if frame.f_code is _REENTRANT_CODE:
        return Recomputation(frame.f_locals["ctx"], "run_function")
    if frame.f_code is _CHECKPOINT_CODE and (steps := frame.f_locals.get("gen")) is not None:
        holder = steps.gi_frame and steps.gi_frame.f_locals.get("new_frame")
        return None if holder is None else Recomputation(holder, "recompute_fn")
    return None
