"""torch's private interfaces, in one file that a new release can be checked against. See also `_frames`."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import FunctionType
from typing import Any, TypeAlias

import torch
import torch.fx._symbolic_trace
import torch.optim._functional
from torch import Tensor
from torch._C import _functorch
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch._ops import HigherOrderOperator, OpOverload
from torch.autograd import forward_ad
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm
from torch.nn.modules.dropout import _DropoutNd as Dropout
from torch.utils import _python_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from samebits._ops import runtime

__all__ = [
    "BatchNorm",
    "Dropout",
    "HigherOrderOperator",
    "Op",
    "TorchDispatchMode",
    "tree_flatten",
    "tree_leaves",
    "tree_map_only",
    "tree_unflatten",
]

Op: TypeAlias = OpOverload

no_subclass_functions = torch._C.DisableTorchFunctionSubclass

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
SCRIPT_CALLABLES = (torch._C.ScriptFunction, torch._C.ScriptMethod)
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_AUTOCASTS = (torch._C.DispatchKey.AutocastCPU, torch._C.DispatchKey.AutocastCUDA)
_VERSIONS = torch._C.DispatchKey.ADInplaceOrView
_LAZY_BITS = torch._C.DispatchKeySet(torch._C.DispatchKey.Negative).add(torch._C.DispatchKey.Conjugate)
# torch 2.11 also turns off the layer that notes an op's caller, which the ops inside a handler need.
_KEPT_ON = _LAZY_BITS.add(torch._C.DispatchKey.PythonTLSSnapshot)

push_dispatch_mode = torch._C._push_on_torch_dispatch_stack
push_function_mode = torch._C._push_on_torch_function_stack
pop_function_mode = torch._C._pop_torch_function_stack
no_dispatch_modes = torch._C._DisableTorchDispatch
no_function_modes = torch._C.DisableTorchFunction
below_autograd = torch._C._AutoDispatchBelowAutograd
running_node = torch._C._current_autograd_node
_len_dispatch_stack = torch._C._len_torch_dispatch_stack
count_function_modes = torch._C._len_torch_function_stack
_is_forward_grad_enabled = torch._C._is_fwd_grad_enabled
_is_any_autocast_enabled = torch._C._is_any_autocast_enabled
_is_tracing = torch._C._is_tracing
_is_neg = torch.Tensor.is_neg
to_copy = torch.ops.aten._to_copy.default
fused_attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
math_attention = torch.ops.aten._scaled_dot_product_attention_math
fused_rms_norm = torch.ops.aten._fused_rms_norm.default
assert_on_device = torch.ops.aten._assert_async.msg
check_linalg_errors = torch.ops.aten._linalg_check_errors.default
linalg_det = torch.ops.aten._linalg_det.default
linalg_eigh = torch.ops.aten._linalg_eigh.default
linalg_inv = torch.ops.aten.linalg_inv_ex.default
linalg_slogdet = torch.ops.aten._linalg_slogdet.default
linalg_svd = torch.ops.aten._linalg_svd.default
safe_softmax = torch.ops.aten._safe_softmax.default
unsafe_view = torch.ops.aten._unsafe_view.default._op
# Each view op with the quickest way to call it.
QUICK_VIEWS: dict[Op, Callable[..., Tensor]] = {
    torch.ops.aten.view.default: Tensor.view,
    torch.ops.aten._unsafe_view.default: unsafe_view,
    torch.ops.aten.t.default: Tensor.t,
    torch.ops.aten.transpose.int: Tensor.transpose,
    torch.ops.aten.detach.default: Tensor.detach,
}
library_path: str = torch._C.__file__
einsum_left_to_right: Callable[..., torch.Tensor] = torch._VF.einsum  # type: ignore[attr-defined]


class BareDispatchMode(TorchDispatchMode):
    """Without torch's guard against the compiler, which costs microseconds an op. See hide_from_compiler."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def pop_dispatch_mode() -> None:
    torch._C._pop_torch_dispatch_stack(None)


@contextlib.contextmanager
def no_modes() -> Iterator[None]:
    """For moving bytes and calling the core from above autograd."""
    with no_function_modes(), no_dispatch_modes():
        yield


def has_modes() -> bool:
    return bool(_len_dispatch_stack() or count_function_modes())


def dispatch_modes() -> list[Any]:
    return [*map(torch._C._get_dispatch_stack_at, range(_len_dispatch_stack()))]


def function_modes() -> list[Any]:
    return [*map(torch._C._get_function_stack_at, range(count_function_modes()))]


def unwraps_itself(kind: type) -> bool:
    """Whether a tensor subclass handles its own ops."""
    return getattr(kind, "__torch_dispatch__", None) is not torch.Tensor.__torch_dispatch__


def are_plain(values: tuple[Any, ...] | list[Any]) -> bool:
    """Whether the tensors among these hold their values in memory, and nothing watches or recasts them."""
    return (
        forward_ad._current_level < 0
        and not (_is_tracing() or _is_any_autocast_enabled())
        and runtime.count_floats(values, PLAIN_TYPES, _is_neg) >= 0
    )


def is_unwatched(values: tuple[Any, ...]) -> bool:
    """Whether the tensors among these `are_plain`, with no transform running and only one dispatch mode."""
    return _len_dispatch_stack() == 1 and not in_func_transform() and are_plain(values)


def hooks_saved_tensors() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def shortcuts(
    table: dict[Any, Callable[..., Any]], declined: tuple[type[Exception], ...]
) -> runtime.Shortcuts:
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
    return runtime.Shortcuts(table, conditions, PLAIN_TYPES, _is_neg, no_dispatch_modes, declined)


def in_custom_function() -> bool:
    """Inside the forward of an autograd.Function, grad mode is off although the result will join a graph."""
    return not (_is_forward_grad_enabled() or torch.is_inference_mode_enabled())


def sequence_number(node: Any = None) -> int:
    """Autograd numbers its nodes as a thread makes them. Without a node, gives the next number."""
    return torch._C._autograd._get_sequence_nr() if node is None else node._sequence_nr()


def is_initialised(module: torch.nn.Module) -> bool:
    return "_modules" in vars(module)


def child_slots(module: torch.nn.Module) -> Any:
    """Its children, and None for each that was removed. Several times faster than `children`."""
    return vars(module)["_modules"].values() if is_initialised(module) else ()


def base_of(x: Tensor) -> Tensor | None:
    return x._base


def can_fuse_scripts() -> bool:
    on_gpu = torch.backends.cuda.is_built() and torch._C._jit_can_fuse_on_gpu()
    return (on_gpu or torch._C._jit_can_fuse_on_cpu()) and torch._C._jit_texpr_fuser_enabled()


def run_script_unfused(call: Callable[[], Any]) -> tuple[Any, bool]:
    """The result of a scripted call, and whether it still used code that was fused in earlier calls."""
    jit: Any = torch.jit
    with jit.optimized_execution(False):
        result = call()
    graph = jit.last_executed_optimized_graph()
    groups = ("prim::TensorExprGroup", "prim::TensorExprDynamicGroup")
    return result, graph is not None and any(graph.findAllNodes(group) for group in groups)


def op_name(op: Op) -> tuple[str, str]:
    """The name, with its namespace unless that is aten, and the overload ("default" if it has none)."""
    return op._schema.name.removeprefix("aten::").replace("::", "."), op._schema.overload_name or "default"


def is_op_packet(value: object) -> bool:
    return isinstance(value, torch._ops.OpOverloadPacket)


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


def writes(op: Op) -> bool:
    return op._schema.is_mutable


def written_names(op: Op) -> list[str]:
    return [x.name for x in op._schema.arguments if x.alias_info is not None and x.alias_info.is_write]


def named_arguments(op: Op, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Those that the dispatcher passed. It leaves out defaults, such as that of a newly added argument."""
    return {x.name: value for x, value in zip(op._schema.arguments, args, strict=False)} | kwargs


def writes_without_returning(op: Op) -> bool:
    """torch counts the writes of such an op only through the ops that its kernel calls."""
    return op._schema.is_mutable and not op._schema.returns


def layers_left_to_parts(op: Op) -> list[Any]:
    """Which of autocast and version counting torch applies to the ops that `op` calls, and not to `op`."""
    has_own = partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    return [layer for layer in (*_AUTOCASTS, _VERSIONS) if not has_own(layer)]


def run_with_layers(layers: Sequence[Any], function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Calls `function` from a dispatch mode, for which torch turns off every layer above the mode.

    The negative and conjugate bits count again, and so does each of `layers` that the op's caller had on.
    """
    included = torch._C._dispatch_tls_local_include_set()
    excluded = torch._C._dispatch_tls_local_exclude_set() - _KEPT_ON
    # This brings back the caller's layers, and makes `function` the caller of the ops inside it.
    with torch._C._RestorePythonTLSSnapshot():  # type: ignore[attr-defined]
        for layer in layers:
            if not torch._C._dispatch_tls_is_dispatch_key_excluded(layer):
                excluded = excluded.remove(layer)
        with torch._C._ForceDispatchKeyGuard(included, excluded):
            return function(*args, **kwargs)


def spellings(name: str) -> list[Any]:
    """Each function under which a function mode can meet this aten op; none if this torch lacks the op."""
    packet = getattr(torch.ops.aten, name, None)
    if packet is None:
        return []
    overloads = [getattr(packet, overload) for overload in packet.overloads()]
    return [getattr(torch._C._VariableFunctions, name, packet), packet, *overloads]


def overload_names(name: str) -> list[str]:
    return [f"{name}.{overload}" for overload in getattr(torch.ops.aten, name).overloads()]


def past_function_modes(function: Any, **names: Any) -> Callable[..., Any]:
    """A copy of one of torch's Python functions that asks no mode first, with these globals changed."""
    checks = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")
    scope = function.__globals__ | dict.fromkeys(checks, lambda *values: False) | names
    copy = FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _redispatch_by_copy(function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    return past_function_modes(function)(*args, **kwargs)


# Runs a function that a mode was asked about, with the mode on for the calls inside. Older torch lacks it.
redispatch: Callable[..., Any] = getattr(torch.overrides, "redispatch_function", _redispatch_by_copy)


def stored_values(x: Tensor) -> Tensor:
    """Of a sparse or nested tensor, as a view."""
    return x._values() if x.is_sparse else x.values()


def is_mapped(values: Any) -> bool:
    """Whether the innermost transform is a `vmap` over some rows of a tensor among these."""
    top = _functorch.peek_interpreter_stack()
    if top is None or top.key() != _functorch.TransformType.Vmap:
        return False
    levels = [_functorch.maybe_get_level(x) for x in tree_leaves(values) if isinstance(x, Tensor)]
    return top.level() in levels and _functorch.CVmapInterpreterPtr(top).batchSize() > 0


def map_by_loop(function: Callable[..., Tensor], args: Any, kwargs: Any) -> Tensor:
    """The call's result under the innermost `vmap`, from one call for each row."""
    vmap: Any = retrieve_current_functorch_interpreter()
    leaves, structure = tree_flatten((args, kwargs))
    batches = [
        _functorch._unwrap_batched(x, vmap.level()) if isinstance(x, Tensor) else (x, None) for x in leaves
    ]
    results = []
    with vmap.lower():
        for row in range(vmap.batch_size()):
            values = [x if axis is None else x.select(axis, row) for x, axis in batches]
            row_args, row_kwargs = tree_unflatten(values, structure)
            results.append(function(*row_args, **row_kwargs))
        stacked = torch.stack(results)
    return _functorch._add_batch_dim(stacked, 0, vmap.level())


def hide_from_compiler(function: Callable[..., Any]) -> None:
    """Keeps torch.compile from tracing `function` and what it calls, at no cost for each call."""
    dynamo = sys.modules["torch._C._dynamo.eval_frame"]
    skip = dynamo._FrameAction.SKIP
    dynamo.set_code_exec_strategy(function.__code__, dynamo._FrameExecStrategy(skip, skip))


# What torch keeps for each thread: mode stacks, tracers and transforms.

in_func_transform = torch._C._are_functorch_transforms_active


def set_dispatch_modes(modes: list[Any]) -> None:
    _restack(modes, dispatch_modes, pop_dispatch_mode, push_dispatch_mode)


def set_function_modes(modes: list[Any]) -> None:
    _restack(modes, function_modes, pop_function_mode, push_function_mode)


def without_modes(function: Callable[..., Any], *args: Any) -> Any:
    """With the stacks empty, so that `function` may turn modes on. Under `no_modes` it could not."""
    dispatch, functions = dispatch_modes(), function_modes()
    try:
        for _ in functions:
            pop_function_mode()
        for _ in dispatch:
            pop_dispatch_mode()
        result = function(*args)
        for mode in dispatch:
            push_dispatch_mode(mode)
        for mode in functions:
            push_function_mode(mode)
    except BaseException:
        set_dispatch_modes(dispatch)
        set_function_modes(functions)
        raise
    return result


def _restack(
    wanted: list[Any], read: Callable[[], list[Any]], pop: Callable[[], Any], push: Callable[[Any], Any]
) -> None:
    def change() -> None:
        while (found := read()) != wanted[: len(found)]:
            pop()
        for mode in wanted[len(found) :]:
            push(mode)

    try:
        change()
    except BaseException:  # Ctrl-C must not lose the modes of others, which are off the stack for a moment
        change()
        raise


def announce_dispatch_modes(*, on_any_thread: bool) -> None:
    """Sets the flags that keep compiled code from running past a mode.

    A mode's own `__exit__` puts back the values that it found, which is wrong if exits come out of order.
    """
    modes = dispatch_modes()
    stops_compiled_code = any(not mode.ignore_compile_internals() for mode in modes)
    flags: Any = _python_dispatch
    flags._is_in_torch_dispatch_mode = on_any_thread or bool(modes)
    flags._is_in_non_infra_torch_dispatch_mode = on_any_thread or any(not m.is_infra_mode() for m in modes)
    flags._is_in_any_mode_without_ignore_compile_internals = on_any_thread or stops_compiled_code
    flags.set_is_in_mode_without_ignore_compile_internals(stops_compiled_code)  # this one is the thread's own


def is_fx_tracing() -> bool:
    """By `symbolic_trace`, or by `make_fx` and what builds on it."""
    return (
        torch.fx._symbolic_trace.is_fx_symbolic_tracing()
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None
    )


def transform_layers(x: Tensor) -> Iterator[Tensor]:
    """The wrapper that each `torch.func` transform has put around a tensor. Each has a graph of its own."""
    while _functorch.is_functorch_wrapped_tensor(x):
        yield x
        x = _functorch.get_unwrapped(x)


def holds_values(x: Tensor) -> bool:
    """Whether a kernel could read this tensor itself. A wrapper subclass has only a shape."""
    if _python_dispatch.is_traceable_wrapper_subclass(x):
        return False
    try:
        storage = x.untyped_storage()
        return storage.device.type in ("cpu", "cuda") and storage.data_ptr() != 0
    except RuntimeError:  # how torch says that there is no memory
        return False


# CUDA's own routes.


def autocast_widens_rms_norm() -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key("aten::rms_norm", _AUTOCASTS[1])


def replace_foreach_devices(devices: Callable[[Callable[[], list[str]]], list[str]]) -> None:
    """`devices(stock)` lists those on which optimisers and weight averaging default to `foreach`."""
    for name in ("torch.optim.optimizer", "torch.optim.swa_utils"):
        module: Any = sys.modules[name]
        module._get_foreach_kernels_supported_devices = partial(
            devices, module._get_foreach_kernels_supported_devices
        )


def replace_step(name: str, replacement: Callable[[Callable[..., None]], Callable[..., None]]) -> None:
    """Of the function that an optimiser's `step` calls. Scripts keep stock's, in `optim._functional`."""
    module = sys.modules[f"torch.optim.{name}"]
    setattr(module, name, replacement(getattr(module, name)))


def replace_bookkeeping(replacement: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Of the methods of optimisers that only list, make or drop gradients and state."""
    optim = torch.optim
    for owner, name in (
        (optim.Optimizer, "zero_grad"),
        (optim.Adam, "_init_group"),
        (optim.SGD, "_init_group"),
    ):
        setattr(owner, name, replacement(getattr(owner, name)))


# For `seeded`, `rnn` and `distributed`.

# The names under which torch.compile and checkpoint_wrapper hold the module that they wrap.
WRAPPED_MODULE_NAMES = frozenset({"_orig_mod", "_checkpoint_wrapped_module"})

no_subclass_hooks = torch._C.DisableTorchFunctionSubclass
pack_padded = torch._pack_padded_sequence
pad_packed = torch._pad_packed_sequence


def is_global(generator: torch.Generator | None) -> bool:
    """The dispatcher hands a mode a new Python object for the same generator."""
    return generator is None or generator._cdata == torch.default_generator._cdata  # type: ignore[attr-defined]


def times_written(x: Tensor) -> int:
    return 0 if x.is_inference() else x._version


def shares_memory(x: Tensor) -> bool:
    """Whether another tensor uses this one's storage. The storage's Python object is one more user."""
    storage = x.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata) > 2


def has_tangents() -> bool:
    """Whether forward-mode differentiation is on."""
    return forward_ad._current_level >= 0


def as_plain_mask(mask: Any, device: torch.device) -> Any:
    """torch's causal biases hold no values until they are asked."""
    return mask._materialize(device) if type(mask).__module__ == "torch.nn.attention.bias" else mask
