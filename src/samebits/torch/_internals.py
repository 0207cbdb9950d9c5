"""Every use of torch's private interfaces, so that a new release has one file to be checked against."""

import sys
import traceback
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
import torch.utils._device
from torch._ops import OpOverload
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from samebits import _core

__all__ = ["Op", "TorchDispatchMode", "tree_leaves"]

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
library_path: str = torch._C.__file__
einsum_left_to_right: Callable[..., torch.Tensor] = torch._VF.einsum  # type: ignore[attr-defined]


def pop_dispatch_mode() -> None:
    torch._C._pop_torch_dispatch_stack(None)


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


def may_bypass_dispatcher() -> bool:
    """Whether no graph is being recorded, and no other mode is waiting to see the ops."""
    return (
        not torch.is_grad_enabled()
        and _len_dispatch_stack() == 1
        and count_function_modes() == 0
        and not in_custom_function()
    )


def in_custom_function() -> bool:
    """Inside the forward of an autograd.Function, grad mode is off although the result will join a graph."""
    return not (_is_forward_grad_enabled() or torch.is_inference_mode_enabled())


def sequence_number(node: Any = None) -> int:
    """Autograd numbers its nodes as a thread makes them. Without a node, gives the next number."""
    return torch._C._autograd._get_sequence_nr() if node is None else node._sequence_nr()


def base_of(x: torch.Tensor) -> torch.Tensor | None:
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


def default_device_is_meta() -> bool:
    """`with torch.device(...)` is a function mode, off its stack while an op runs; its frame shows it."""
    code = torch.utils._device.DeviceContext.__torch_function__.__code__
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_code is code and frame.f_locals["self"].device.type == "meta" for frame, _ in frames)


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
    frames = sys.modules["torch._C._dynamo.eval_frame"]
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
