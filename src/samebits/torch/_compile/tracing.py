"""Runs Dynamo's graph on fake tensors, and lists the aten ops that the eager mode would have seen."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, NoReturn

import torch
from torch import SymBool, SymFloat, SymInt, Tensor
from torch.overrides import TorchFunctionMode

from samebits._ops.table import Kind
from samebits.torch import _internals, _routes, _skipping
from samebits.torch._bridge import FLOATS
from samebits.torch._compile import dynamo, exact, symbolic
from samebits.torch._compile.steps import Node, NotCapturable, Step, leaves, mapped
from samebits.torch._internals import Op
from samebits.torch._masked import ATTENTION_CALLS
from samebits.torch._ops import norm, recurrent
from samebits.torch._ops.recurrent_layer import MOST_FUSED_FEATURES, State, Weights, fused_layer
from samebits.torch._table import FUNCTIONS, ONCE_REFUSED, ORDINARY_ROUTE

aten = torch.ops.aten

_QUERIES = frozenset(
    {"sym_size", "sym_stride", "sym_numel", "sym_storage_offset", "sym_is_contiguous", "is_contiguous"}
    | {"size", "stride", "dim", "numel", "is_same_size", "_assert_tensor_metadata"}
)
# Decompositions that call only torch. Others may call the core, which cannot read a fake tensor.
_SPELLED_OUT = frozenset({"clamp", "dist", "norm"})
_RESHAPES = frozenset(exact.RESHAPES.split()) | frozenset(exact.ALIASES.split())
_TRANSPOSES = frozenset({"t", "transpose"})
# What these do to a tensor's graph has no op.
_UNSEEN = frozenset({"register_hook", "retain_grad", "requires_grad_", "detach_", "backward", "grad"})


class Draw(NamedTuple):
    """A mask from torch's generator. It depends on sizes alone, so it can be drawn before a plan starts."""

    mask: Node
    probability: float


@dataclass(eq=False)
class Alias:
    """A fake tensor, with its present values. A view's are taken from its base again after each write."""

    tensor: Tensor
    node: Node
    base: "Alias | None" = None
    view: Step | None = None
    writes: int = 0  # to the root; of a view, those that its node shows

    @property
    def root(self) -> "Alias":
        return self if self.base is None else self.base.root


class Tracer(_internals.BareDispatchMode):
    def __init__(self, may_fix_image: Callable[[tuple[int, ...]], bool]) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.draws: list[Draw] = []
        self._aliases: dict[int, Alias] = {}
        self._inputs: set[Alias] = set()
        self._copies: list[tuple[Alias, Alias]] = []  # by `contiguous` or `reshape`, with their sources
        self._may_fix_image = may_fix_image

    @contextmanager
    def watching(self) -> Iterator[None]:
        _internals.push_dispatch_mode(self)
        try:
            yield
        finally:
            _internals.pop_dispatch_mode()

    def add_input(self, x: Tensor) -> Node:
        node = self._new(x)
        self._inputs.add(self.alias_of(x))
        return node

    def alias_of(self, x: Tensor) -> Alias:
        if id(x) not in self._aliases:
            raise NotCapturable("uses a tensor that no traced op made")
        return self._aliases[id(x)]

    def read(self, x: Tensor) -> Node:
        return self._current(self.alias_of(x))

    def run(self, graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Sequence[Any]:
        for node in graph.graph.nodes:
            name = getattr(node.target, "__name__", node.target)
            if isinstance(node.target, _internals.HigherOrderOperator) or (
                node.op.startswith("call") and name in _UNSEEN
            ):
                raise NotCapturable(f"calls {name}")
        before = dynamo.global_state()
        with self.watching(), _WholeCalls(self):
            results: Sequence[Any] = graph.forward(*inputs)
        if dynamo.global_state() != before or dynamo.is_watched():
            raise NotCapturable("changes one of torch's settings")
        return results

    def add_step(self, op: Any, args: Any, kwargs: Any, results: Sequence[Tensor | None]) -> Step:
        """Whose results are new tensors."""
        args, kwargs = mapped(self._argument, (args, kwargs))
        self.steps.append(Step(op, args, [None if x is None else self._new(x) for x in results], kwargs))
        return self.steps[-1]

    def __torch_dispatch__(self, op: Op, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = _internals.op_name(op)[0]
        if op.namespace == "prim" or name in _QUERIES:
            return op(*args, **kwargs)
        entry = _routes.entry_for(op)
        if op.namespace not in ("aten", "samebits") or (entry is not None and entry.kind is Kind.REFUSED):
            raise NotCapturable(f"runs {op}")
        if name.strip("_") in ONCE_REFUSED:  # only the eager mode knows whether a block allows it
            raise NotCapturable(f"runs {op}")
        if name in ("_softmax", "_safe_softmax") and _skipping.may_be_attention(*args[:2]):
            raise NotCapturable(f"runs {op} with skip_masked")  # only the eager mode can look for a mask
        if name in _REWRITTEN:
            return _REWRITTEN[name](self, op, *args, **kwargs)
        if torch.Tag.nondeterministic_seeded in op.tags and "attention" not in name:
            return self._draw(op, *args, **kwargs)
        if entry is None and _internals.is_composite(op):
            with self.watching():
                return _internals.run_composite(op, *args, **kwargs)
        if entry is not None and entry.handler is not None and name in _SPELLED_OUT:
            with self.watching():
                return entry.handler(*args, **kwargs)
        if _internals.is_view(op) or name == "_unsafe_view":
            return self._view(op, args, kwargs)
        if _internals.writes(op):
            return self._in_place(op, args, kwargs)
        if entry is None and any(isinstance(x, Tensor) and x.dtype in FLOATS for x in leaves(args)):
            raise NotCapturable(f"runs {op}")
        if "pool" in name:
            self._fix_image(name, args[0])
        return self._functional(op, args, kwargs)

    def _functional(self, op: Op, args: Any, kwargs: Any) -> Any:
        result = op(*args, **kwargs)
        results = list(leaves(result))
        if result is None or not all(x is None or isinstance(x, Tensor) for x in results):
            raise NotCapturable(f"needs a tensor's values in Python, for {op}")
        if any(id(x) in self._aliases for x in results):
            raise NotCapturable(f"runs {op}, which may return its input")
        self.add_step(op, args, kwargs, results)
        if op is aten.clone.default and kwargs.get("memory_format") not in (None, torch.preserve_format):
            self._copies.append((self.alias_of(args[0]).root, self.alias_of(result)))
        return result

    def _view(self, op: Op, args: Any, kwargs: Any) -> Tensor:
        name, base = _internals.op_name(op)[0], self.alias_of(args[0])
        if torch.Tag.inplace_view in op.tags:
            if base in self._inputs or name.removesuffix("_") not in (*_RESHAPES, *_TRANSPOSES, "as_strided"):
                raise NotCapturable(f"runs {op}")
            name = name.removesuffix("_")
        if name == "squeeze":
            axes = range(args[0].ndim) if len(args) == 1 or not args[0].ndim else leaves(args[1])
            symbolic.guard_ones([args[0].shape[axis] for axis in axes])
        node_args, kwargs = mapped(self._argument, (args, kwargs))
        result = op(*args, **kwargs)
        node = Node.like(result)
        if name == "as_strided":  # it would show a layout, which is the plan's own affair
            if len(args) > 3 or not _lies_alike(node, base.node):
                raise NotCapturable(f"runs {op}")
            op, node_args = aten.alias.default, node_args[:1]
        elif torch.Tag.inplace_view in op.tags:
            op = _routes.functional_form(op) or _refuse(op)
        self.steps.append(step := Step(op, node_args, [node], kwargs))
        self._aliases[id(result)] = Alias(result, node, base, step, base.root.writes)
        return result

    def _in_place(self, op: Op, args: Any, kwargs: Any) -> Tensor:
        twin = None if _internals.out_arguments(op) else _routes.functional_form(op)
        if twin is None or _routes.entry_for(twin) is None:
            _refuse(op)
        target: Tensor = args[0]
        self.write(target, self.read(self.__torch_dispatch__(twin, (), args, kwargs)))
        return target

    def write(self, target: Tensor, node: Node) -> None:
        alias = self.alias_of(target)
        if node.dtype is not target.dtype:
            node = self._derived(aten.copy.default, alias.node, alias.node, node)
        while alias.base is not None and alias.view is not None:
            node, alias = self._through(alias.view, self._current(alias.base), node), alias.base
        alias.node, alias.writes = node, alias.writes + 1
        for pair in self._copies:
            if alias in pair:  # with a size of 1, the two might have been one tensor
                symbolic.guard_ones(pair[1].node.shape)

    def _through(self, view: Step, base: Node, new: Node) -> Node:
        """The base, once its view has these values."""
        if view.name in _RESHAPES:
            return self._derived(aten.view.default, base, new, list(base.shape))
        if view.name in _TRANSPOSES:
            return self._derived(view.op, base, new, *view.args[1:])
        if view.name == "permute":
            order = [axis % base.ndim for axis in view.args[1]]
            return self._derived(view.op, base, new, [order.index(axis) for axis in range(base.ndim)])
        if view.name in ("slice", "select"):
            return self._derived(
                getattr(aten, f"{view.name}_scatter").default, base, base, new, *view.args[1:]
            )
        raise NotCapturable(f"writes through a view from {view.op}")

    def _current(self, alias: Alias) -> Node:
        if alias.base is not None and alias.view is not None and alias.writes != alias.root.writes:
            args = self._current(alias.base), *alias.view.args[1:]
            alias.node = self._derived(alias.view.op, alias.node, *args, **alias.view.kwargs)
            alias.writes = alias.root.writes
        return alias.node

    def _derived(self, op: Any, like: Node, /, *args: Any, **kwargs: Any) -> Node:
        node = Node(like.dtype, like.shape, like.strides)
        self.steps.append(Step(op, args, [node], kwargs))
        return node

    def _new(self, x: Tensor) -> Node:
        self._aliases[id(x)] = Alias(x, node := Node.like(x))
        return node

    def _argument(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self.read(value)
        if isinstance(value, SymFloat | SymBool):  # a plan has no such thing, so it becomes a guard
            return symbolic.fixed(value)
        if isinstance(value, SymInt):
            symbolic.example_of(value)
        return value

    def _draw(self, op: Op, x: Any = None, p: Any = 0.5, *others: Any, **options: Any) -> Tensor:
        if op is not aten.bernoulli_.float or options.get("generator") is not None or not 0 <= p <= 1:
            raise NotCapturable(f"draws noise with {op}")
        like = Node.like(x)
        self.draws.append(Draw(Node(torch.bool, like.shape, like.strides), float(p)))
        self.write(x, self.draws[-1].mask)
        return x

    def _fix_image(self, name: str, x: Tensor) -> None:
        """A plan lists a pool's windows, so only a pool of a fixed size is native. Lengths are not fixed."""
        sizes = x.shape[-3:] if "3d" in name else x.shape[-2:]
        example = tuple(map(symbolic.example_of, sizes))
        if "backward" not in name and example[0] > 1 and self._may_fix_image(example):
            symbols = set().union(*map(symbolic.symbols_in, sizes))
            for size in (size for alias in self._inputs for size in alias.node.shape):
                if symbolic.symbols_in(size) & symbols:
                    int(size)  # which adds a guard


def _refuse(op: Any, *_: Any, **__: Any) -> NoReturn:
    raise NotCapturable(f"runs {op}")


def _lies_alike(a: Node, b: Node) -> bool:
    return a.ndim == b.ndim and all(
        size == other and (size == 1 or stride == other_stride)
        for size, other, stride, other_stride in zip(a.shape, b.shape, a.strides, b.strides, strict=True)
    )


# Ops that become other steps than themselves


def _constant(tracer: Tracer, op: Op, x: Tensor) -> Tensor:
    """`torch.tensor` makes a real tensor, and hands it to this op."""
    if type(x) is not Tensor:
        _refuse(op)
    result: Tensor = op(x)
    with _internals.no_dispatch_modes():
        values = exact.as_array(x.clone())
    tracer.add_step(exact.constant, (values,), {}, [result])
    return result


def _split(tracer: Tracer, op: Op, x: Tensor, sizes: Any, dim: int = 0) -> list[Tensor]:
    parts = op(x, sizes, dim)
    ends = list(itertools.accumulate(part.shape[dim] for part in parts))
    with tracer.watching():
        return [aten.slice.Tensor(x, dim, start, end) for start, end in itertools.pairwise([0, *ends])]


def _unbind(tracer: Tracer, op: Op, x: Tensor, dim: int = 0) -> list[Tensor]:
    with tracer.watching():
        return [x.select(dim, i) for i in range(x.shape[dim])]


def _batch_norm(tracer: Tracer, op: Op, *args: Any) -> Any:
    """In training it changes its running statistics, which its schema does not say."""
    x, _, _, *statistics, training, momentum, eps = args
    wide = torch.promote_types(x.dtype, torch.float32)
    saved = [x.new_empty(x.shape[1] if training else 0, dtype=wide) for _ in range(2)]
    results = [torch.empty_like(x), *saved]
    if not training:
        tracer.add_step(op, args, {}, results)
        return tuple(results)
    symbolic.guard_ones(x.shape)  # torch refuses one value for a channel
    updated = [None if old is None else torch.empty_like(old) for old in statistics]
    tracer.add_step(norm.batch_norm_in_training, (*args[:5], momentum, eps), {}, [*results, *updated])
    for old, new in zip(statistics, updated, strict=True):
        if new is not None:
            tracer.write(old, tracer.read(new))
    return tuple(results)


_REWRITTEN: dict[str, Callable[..., Any]] = {
    "lift_fresh": _constant,
    "native_batch_norm": _batch_norm,
    "unbind": _unbind,
    **dict.fromkeys(["split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes"], _split),
}


# Whole calls


def _recurrent_layer(
    tracer: Tracer | None, x: Tensor, sizes: Any, state: State, weights: Weights, reverse: bool
) -> tuple[Tensor, State]:
    """Without a tracer, only the sizes of the results matter."""
    inputs = (x, *state, *weights[:4])
    given = [tensor for tensor in inputs if tensor is not None]
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in given):
        raise NotCapturable("trains a recurrent layer")
    if (
        weights.projection is not None
        or x.shape[-1] > MOST_FUSED_FEATURES
        or any(tensor.dtype is not x.dtype for tensor in given)
        or torch.is_autocast_enabled("cpu")
    ):
        raise NotCapturable("has a recurrent layer that runs cell by cell")
    h, c = (None if part is None else part.new_empty(part.shape) for part in state)
    y = x.new_empty((*x.shape[:-1], state[0].shape[-1]))
    if tracer is not None:
        tracer.add_step(fused_layer, inputs, {"reverse": reverse}, [y, h, c])
    return y, (h, c)  # type: ignore[return-value]


def whole_calls(tracer: Tracer | None = None) -> dict[Any, Callable[..., Any]]:
    """Torch's compiler would unroll these, and so fix their length."""
    run = partial(_recurrent_layer, tracer)
    return {
        **dict.fromkeys([torch.lstm, torch.gru], partial(recurrent.layers, run=run)),
        **dict.fromkeys([torch.lstm_cell, torch.gru_cell], partial(recurrent.cell, run=run)),
        **{function: partial(_refuse, function.__name__) for function in (torch.rnn_tanh, torch.rnn_relu)},
    }


class _WholeCalls(TorchFunctionMode):
    """Replaces the calls that the eager function mode does."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._handlers = FUNCTIONS | whole_calls(tracer)
        # This one only saves memory, and would make the length a guard.
        del self._handlers[torch.nn.functional.scaled_dot_product_attention]
        if _skipping.is_on():
            self._handlers |= ATTENTION_CALLS

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.einsum:  # it takes other products for a size of 1
            symbolic.guard_ones([size for x in leaves(args) if isinstance(x, Tensor) for size in x.shape])
        handler = self._handlers.get(func)
        with symbolic.in_op(getattr(func, "__name__", "")):
            result = ORDINARY_ROUTE if handler is None else handler(*args, **kwargs or {})
            return func(*args, **kwargs or {}) if result is ORDINARY_ROUTE else result
