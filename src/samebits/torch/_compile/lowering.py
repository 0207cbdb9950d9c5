"""Records steps into a plan: by the eager mode's own handlers, or else as a call back to that mode."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from torch import SymInt, Tensor

from samebits._ops import graph
from samebits._ops.graph import Size, Type, Value
from samebits._ops.table import Kind
from samebits.torch import _internals, _routes
from samebits.torch._bridge import FLOATS
from samebits.torch._compile import exact
from samebits.torch._compile.recorded import Recorded, Sizes, plain
from samebits.torch._compile.steps import DTYPES, Node, NotCapturable, Step, leaves, log, mapped
from samebits.torch._internals import Op
from samebits.torch._modes import DispatchMode
from samebits.torch._state import OpenBlock
from samebits.torch._table import STOCK_IS_EXACT

# The handlers of other families write to tensors that they have made, which a recording would not see.
_RECORDABLE = frozenset(
    {"activation", "arithmetic", "attention", "convolution", "elementary", "embedding"}
    | {"loss", "matmul", "norm", "pooling", "reduce", "softmax"}
)


class Lowering:
    """For one plan. `block` says what the calls back to Python may run on stock kernels."""

    def __init__(self, size_vector: Value, block: OpenBlock) -> None:
        self.sizes = Sizes(size_vector)
        self.values: dict[Node, Value] = {}
        self.host_ops: list[str] = []
        self._block = block

    def bind(self, node: Node, value: Value) -> None:
        """The results that only a backward op reads need not have the dtype or the rank of stock's."""
        value.check_current()
        if value.ndim == node.ndim:
            value = Value(value.origin, Type(value.dtype, self._shape(node)), value.memory)
        self.values[node] = value

    def checked(self, node: Node) -> Value:
        """For a value that leaves the plan."""
        value = self.values[node]
        if (value.dtype, value.ndim) != (DTYPES[node.dtype], node.ndim):
            raise NotCapturable("gives a result that only a backward op should read")
        return value

    def run(self, steps: Sequence[Step]) -> None:
        for step in steps:
            with graph.labelled(step.name):
                results = self._lower(step)
            for node, value in zip(step.results, results, strict=False):
                if node is not None and value is not None:
                    self.bind(node, value)

    def _shape(self, node: Node) -> tuple[Any, ...]:
        return tuple(map(self.sizes.of, node.shape))

    def _lower(self, step: Step) -> Sequence[Value | None]:
        try:
            results = [plain(x) for x in leaves(self._natively(step))]
            for value in results:
                if value is not None:
                    value.check_current()
            node, value = step.results[0], results[0]
            if node and value is not None and (value.dtype, value.ndim) != (DTYPES[node.dtype], node.ndim):
                raise graph.NotRecordable("the result is not of the traced type")
            return results
        except Exception as error:  # a handler may ask anything of a tensor
            if not isinstance(step.op, Op):
                raise NotCapturable(f"runs {step.name} in a way that a plan cannot: {error}") from error
            log.debug("%s is not recorded: %r", step.op, error)
        return self._on_host(step, step.op)

    def _natively(self, step: Step) -> Any:
        if not isinstance(step.op, Op):
            return self._call(step.op, step, recorded=True)
        entry = _routes.entry_for(step.op)
        if entry is not None and entry.handler is not None:
            floating = any(node.dtype in FLOATS for node in step.inputs)
            if entry.kind is Kind.KERNEL and entry.family in _RECORDABLE and (floating or entry.integers):
                if step.name == "pow" and any(isinstance(x, SymInt) for x in step.args):
                    raise graph.NotRecordable("the exponent picks the formula")
                result = self._call(entry.handler, step, recorded=True)
                if result is not STOCK_IS_EXACT:
                    return result
        node = step.results[0]
        assert node is not None
        return self._call(exact.TABLE[step.name], step, exact.Result(node.dtype, self._shape(node)))

    def _call(self, function: Callable[..., Any], step: Step, *first: Any, recorded: bool = False) -> Any:
        def argument(x: Any) -> Any:
            if isinstance(x, Node):
                return Recorded(self.values[x], x.strides) if recorded else self.values[x]
            return self.sizes.of(x) if isinstance(x, SymInt) else x

        args, kwargs = mapped(argument, (step.args, step.kwargs))
        return function(*first, *args, **kwargs)

    def _on_host(self, step: Step, op: Op) -> Sequence[Value | None]:
        if step.name == "view" and DTYPES[step.args[0].dtype] is not DTYPES[step.results[0].dtype]:  # type: ignore[union-attr]
            raise NotCapturable("reads a tensor's bits as another dtype")
        if "as_strided" in step.name:
            raise NotCapturable(f"runs {op}")
        inputs: list[Any] = []

        def hole(x: Any) -> Any:
            value = (
                self.values[x] if isinstance(x, Node) else self.sizes.of(x) if isinstance(x, SymInt) else x
            )
            if not isinstance(value, Value | Size):
                return value
            inputs.append(value)
            return _Hole(len(inputs) - 1, isinstance(value, Size))

        template = mapped(hole, (step.args, step.kwargs))
        nodes = [node for node in step.results if node is not None]
        types = [Type(DTYPES[node.dtype], (None,) * node.ndim) for node in nodes]
        call = _HostCall(op, template, [node is not None for node in step.results], types, self._block)
        self.host_ops.append(step.name)
        results = iter(graph.on_host(call, inputs, types))
        return [None if node is None else next(results) for node in step.results]


class _Hole:
    def __init__(self, position: int, is_size: bool) -> None:
        self.position, self.is_size = position, is_size


class _HostCall:
    """One op under the eager mode. It holds nothing of the trace."""

    def __init__(
        self, op: Op, template: Any, wanted: Sequence[bool], types: Sequence[Type], block: OpenBlock
    ) -> None:
        self._op, self._template, self._wanted, self._types, self._block = op, template, wanted, types, block

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        def fill(x: Any) -> Any:
            if not isinstance(x, _Hole):
                return x
            return operator.index(inputs[x.position]) if x.is_size else inputs[x.position]

        args, kwargs = mapped(fill, self._template)
        _internals.push_dispatch_mode(DispatchMode([self._block]))
        try:
            with _internals.below_autograd():
                found = list(leaves(self._op(*args, **kwargs)))
        finally:
            _internals.pop_dispatch_mode()
        results = [x for x, wanted in zip(found, self._wanted, strict=True) if wanted]
        if [(DTYPES.get(x.dtype), x.ndim) for x in results] != [
            (t.dtype, len(t.sizes or ())) for t in self._types
        ]:
            raise TypeError(f"{self._op} gave results of other types than were traced")
        return results
