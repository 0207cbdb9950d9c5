"""Every use of a private name of TensorFlow or Keras: the file to check against a new release of either."""

import contextlib
import functools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import keras
import tensorflow as tf
from keras.src import backend
from keras.src.backend.common import global_state, masking, stateless_scope, symbolic_scope
from keras.src.layers.layer import CallContext
from keras.src.trainers import data_adapters
from keras.src.trainers.data_adapters import array_slicing
from tensorflow.python.autograph.core import ag_ctx, converter
from tensorflow.python.autograph.impl import api as autograph_api
from tensorflow.python.data.ops import dataset_ops
from tensorflow.python.eager import context, execute, record
from tensorflow.python.framework import op_callbacks, op_def_registry
from tensorflow.python.ops import resource_variable_ops, special_math_ops
from tensorflow.python.saved_model import save_context
from tensorflow.python.trackable import data_structures

_F = TypeVar("_F")

# TensorFlow

EagerTensor: Any = tf.__internal__.EagerTensor
CompositeTensor: Any = tf.__internal__.CompositeTensor
is_saving = save_context.in_save_context
is_recording = record.could_possibly_record
# Decorates a function that AutoGraph must leave alone. Unlike `do_not_convert`, it adds nothing to a call.
never_converted: Callable[[_F], _F] = autograph_api.autograph_artifact


def called_graph(op: tf.Operation, name: str) -> Any:
    """The graph of the function `name`, which one of op's attributes refers to."""
    graph = op.graph
    while (function := graph._get_function(name)) is None and hasattr(graph, "outer_graph"):
        graph = graph.outer_graph
    return (function or context.context().get_function(name)).graph


def function_graph() -> tf.Graph:
    """The graph of the function being traced, from inside its loops and branches too."""
    graph = tf.compat.v1.get_default_graph()
    while getattr(graph, "is_control_flow_graph", False):
        graph = graph.outer_graph
    return graph


def is_in_function_itself() -> bool:
    """As opposed to one of its loops or branches."""
    return tf.compat.v1.get_default_graph() is function_graph()


def is_op(name: str) -> bool:
    """As opposed to a function, which runs under its own name."""
    return op_def_registry.get(name) is not None


def is_stateful(op_type: str) -> bool:
    definition = op_def_registry.get(op_type)
    return definition is None or definition.is_stateful


def attribute_names(op_type: str) -> list[str]:
    return [attribute.name for attribute in op_def_registry.get(op_type).attr]


def changed_attributes(op: tf.Operation) -> list[str]:
    """Those that are not at their default, but for dtypes and counts, which the op's tensors show."""
    definition, given = op_def_registry.get(op.type), op.node_def.attr
    counts = {argument.number_attr for argument in (*definition.input_arg, *definition.output_arg)}
    return [
        attribute.name
        for attribute in definition.attr
        if attribute.type not in ("type", "list(type)")
        and attribute.name not in counts
        and given.get(attribute.name, attribute.default_value) != attribute.default_value
    ]


def run_op(op_type: str, outputs: int, inputs: Sequence[tf.Tensor], attributes: Sequence[Any]) -> list[Any]:
    """One stock op, on the CPU. `attributes` alternates names and values."""
    with context.eager_mode(), tf.device("/CPU:0"):
        return execute.execute(op_type.encode(), outputs, inputs, tuple(attributes), context.context()) or []


@contextlib.contextmanager
def hearing_ops(hear: Callable[[str, Any, Any, Any], None]) -> Iterator[None]:
    """Calls `hear(op_type, inputs, attributes, outputs)` after each eager op on this thread."""

    def callback(
        op: Any, inputs: Any, attributes: Any, outputs: Any, op_name: Any = None, graph: Any = None
    ) -> None:
        if graph is None:
            hear(op.decode() if isinstance(op, bytes) else op, inputs, attributes or (), outputs)

    op_callbacks.add_op_callback(callback)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(callback)


def borrow(tensor: tf.Tensor) -> Any:
    """The tensor's memory as an array, which must not be written to."""
    return tensor._numpy()


def eager_tensor(array: Any) -> tf.Tensor:
    """It shares the memory of an aligned array. `tf.constant` would also run an op to place the tensor."""
    context.context().ensure_initialized()
    return EagerTensor(array, "/job:localhost/replica:0/task:0/device:CPU:0")


def read_variables(handles: Sequence[tf.Tensor], dtypes: Sequence[int]) -> list[tf.Tensor]:
    """Eagerly, and unseen by tapes. One op reads them all: each op costs as much as a small layer."""
    attributes = ("N", len(handles), "dtypes", dtypes)
    return execute.quick_execute("_ReadVariablesOp", len(handles), handles, attributes, context.context())


def call_traced(fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any], autograph: bool) -> Any:
    """Calls fn as `tf.function` does while it traces, with Python control flow turned into ops."""
    if not autograph:
        return fn(*args, **kwargs)
    options = converter.ConversionOptions(recursive=True, user_requested=True, optional_features=None)
    try:
        with ag_ctx.ControlStatusCtx(ag_ctx.Status.UNSPECIFIED):
            return autograph_api.converted_call(fn, args, kwargs, options=options)
    except Exception as error:
        if hasattr(error, "ag_error_metadata"):  # which maps generated code back to the user's lines
            raise error.ag_error_metadata.to_exception(error) from None
        raise


_stock_einsum_path = special_math_ops._get_opt_einsum_contract_path
_einsum_is_ordered = ContextVar("einsum_is_ordered", default=False)


def _einsum_path(equation: str, operands: tuple[Any, ...], optimize: Any) -> Any:
    if _einsum_is_ordered.get():  # each product goes to the end of the list of operands
        optimize = ((0, 1), *((0, last) for last in range(len(operands) - 2, 0, -1)))
    return _stock_einsum_path(equation, operands, optimize)


special_math_ops._get_opt_einsum_contract_path = _einsum_path


@contextlib.contextmanager
def einsum_left_to_right() -> Iterator[None]:
    """`tf.einsum` would pick the order of its products by their sizes, and so by the padding."""
    token = _einsum_is_ordered.set(True)
    try:
        yield
    finally:
        _einsum_is_ordered.reset(token)


def call_flat(function: Any, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Calls a concrete function on its flattened arguments followed by its captures."""
    results = tf.nest.flatten(function._call_flat(list(inputs), []), expand_composites=True)
    return [result for result in results if result is not None]


def note_access(variables: Iterable[tf.Variable]) -> None:
    """Makes tapes watch the trainable ones, as reading them would."""
    for variable in variables:
        resource_variable_ops.variable_accessed(variable)


def keep_type_through_autograph(error: Exception) -> Exception:
    """AutoGraph would otherwise turn an error of a class that it does not know into its own StagingError."""
    error.ag_pass_through = True  # type: ignore[attr-defined]
    return error


def variable_shape(handle: tf.Tensor) -> tf.TensorShape:
    known = resource_variable_ops.get_eager_safe_handle_data(handle)
    return tf.TensorShape(known.shape_and_type[0].shape if known and known.shape_and_type else None)


def variable_dtype(handle: tf.Tensor) -> tf.DType:
    return tf.as_dtype(resource_variable_ops.get_eager_safe_handle_data(handle).shape_and_type[0].dtype)


def untraced_variable(value: Any) -> tf.Variable:
    """Made during a trace without its knowledge, or it would start again."""
    with tf.init_scope():
        return resource_variable_ops.ResourceVariable(value, trainable=False)


class Stage(NamedTuple):
    """One transformation of a tf.data pipeline."""

    graphs: list[Any]
    seeds: tuple[int, ...]
    reshuffles: bool
    is_cached: bool  # by a later stage
    is_ordered: bool
    is_opaque: bool
    has_batch_size: bool
    tensors: list[tf.Tensor]


def stages(dataset: Any, is_cached: bool = False) -> Iterator[Stage]:
    held = vars(dataset)
    graphs = [wrapper.function.graph for wrapper in dataset._functions()]
    captures_datasets = any(x.dtype == tf.variant for graph in graphs for x in graph.external_captures)
    lists_datasets = "_tensors" in held and any(
        isinstance(spec, tf.data.DatasetSpec) for spec in tf.nest.flatten(dataset.element_spec)
    )
    yield Stage(
        graphs,
        tuple(int(held[name]) for name in ("_seed", "_seed2") if held.get(name) is not None),
        bool(held.get("_reshuffle_each_iteration") or held.get("_rerandomize")),
        is_cached,
        held.get("_deterministic") not in ("false", False),
        isinstance(dataset, dataset_ops._VariantDataset) or captures_datasets or lists_datasets,
        "_batch_size" in held,
        held.get("_tensors", []),
    )
    caches = type(dataset).__name__ in ("CacheDataset", "_SnapshotDataset")
    for earlier in dataset._inputs():
        yield from stages(earlier, is_cached or caches)


def is_automatic(global_seed: int, op_seed: int) -> bool:
    """Whether an op was given no seed. TensorFlow then leaves zeros, or draws one from the global seed."""
    draws = random.Random(global_seed)
    return (global_seed, op_seed) == (0, 0) or any(
        draws.randint(0, 2**31 - 1) == op_seed for _ in range(10_000)
    )


def graph_of(dataset: Any) -> Any:
    """As a GraphDef, with a copy of the tensors that it holds."""
    policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    return tf.compat.v1.GraphDef.FromString(
        dataset._as_serialized_graph(external_state_policy=policy).numpy()
    )


def untracked(value: Any) -> Any:
    """The list, dict or tuple inside the wrapper that TensorFlow puts around a layer's attribute."""
    if issubclass(type(value), data_structures.List):
        return value._storage
    if type(value) in (data_structures._DictWrapper, data_structures._TupleWrapper):
        return value.__wrapped__
    return value


# Keras: what a call reads and leaves besides its arguments and results

in_stateless_scope = stateless_scope.in_stateless_scope
in_symbolic_scope = symbolic_scope.in_symbolic_scope

_CONTEXT = "current_call_ctx"
# What `fit`, `evaluate` and `predict` note on a model, and no call reads.
_NOTES = frozenset(
    """history train_function test_function predict_function stop_training stop_evaluating stop_predicting
    _eval_epoch_iterator""".split()  # noqa: SIM905
)
# Containers that Keras keeps on a layer for itself. No result depends on what happens inside them.
_BOOKKEEPING = frozenset(
    """_losses _loss_ids _losses_override _inbound_nodes _outbound_nodes _build_shapes_dict _auto_config
    _trainable_variables _non_trainable_variables _seed_generators _metrics _call_context_args
    _call_has_context_arg call_signature_parameters _compiled_trainable_state _nodes _nodes_by_depth
    _operations_by_depth _tracked _self_unconditional_checkpoint_dependencies
    _self_unconditional_dependency_names _self_unconditional_deferred_dependencies
    _self_saveable_object_factories _self_name_based_restores input_vocabulary
    input_idf_weights""".split()  # noqa: SIM905
)


def layer_classes(model: Any) -> set[type]:
    return {layer.__class__ for layer in model._flatten_layers()}


def model_attributes(model: Any) -> list[Any]:
    """The objects that the model itself holds."""
    return [value for name, value in vars(model).items() if name not in _NOTES]


def readable_attributes(layer: Any) -> list[Any]:
    """The objects that the layer holds and that a call may look inside. Its own layers are among them."""
    skipped = _BOOKKEEPING | _NOTES if isinstance(layer, keras.Model) else _BOOKKEEPING
    return [value for name, value in vars(layer).items() if name not in skipped]


def hidden_model(layer: Any) -> Any:
    """The functional model inside a Sequential, or None."""
    return getattr(layer, "_functional", None)


def masks(tensors: Any) -> list[Any]:
    return [masking.get_keras_mask(tensor) for tensor in tf.nest.flatten(tensors)]


def set_masks(tensors: Any, masks: list[Any]) -> None:
    for tensor, mask in zip(tf.nest.flatten(tensors), masks, strict=True):
        if mask is not None:
            masking.set_keras_mask(tensor, mask)


def inherited_arguments() -> dict[str, Any] | None:
    """What an enclosing layer hands down, such as `training`, or None if there is no such layer."""
    outer = global_state.get_global_attribute(_CONTEXT)
    return outer and {name: value for name, value in vars(outer).items() if name != "entry_layer"}


@contextlib.contextmanager
def isolated_call(model: Any, handed_down: dict[str, Any] | None) -> Iterator[list[list[tf.Tensor]]]:
    """For tracing a call. On leaving, the losses that each layer added are moved into the list."""
    outer, inner = global_state.get_global_attribute(_CONTEXT), CallContext(entry_layer=None)
    vars(inner).update(handed_down or {})
    global_state.set_global_attribute(_CONTEXT, inner)
    earlier = {id(layer): len(layer._losses) for layer in model._flatten_layers()}
    losses: list[list[tf.Tensor]] = []
    try:
        yield losses
    finally:
        global_state.set_global_attribute(_CONTEXT, outer)
        for layer in model._flatten_layers():
            start = earlier.get(id(layer), 0)
            losses.append(list(layer._losses)[start:])
            del layer._losses[start:]


def add_losses(model: Any, losses: list[list[tf.Tensor]], clear: bool) -> None:
    if clear:
        model._clear_losses()
    for layer, own in zip(model._flatten_layers(), losses, strict=True):
        layer._losses.extend(own)


# Keras: training

DataAdapter: Any = data_adapters.data_adapter.DataAdapter
data_adapter = data_adapters.get_data_adapter
split_for_validation = array_slicing.train_validation_split


def is_foreign_loader(x: Any) -> bool:
    is_distributed = data_adapters.is_tf_dataset(x) and not isinstance(x, tf.data.Dataset)
    is_loader = data_adapters.is_torch_dataloader(x) or data_adapters.is_grain_dataset(x)
    return is_distributed or is_loader or isinstance(x, DataAdapter)


def standard_batch(adapter: Any, batch: Any) -> Any:
    """A PyDataset's item as a step takes it, with its class weights."""
    return keras.tree.lists_to_tuples(adapter._standardize_batch(batch))


def rows_of(adapter: Any) -> tuple[int, Callable[[Any], Any]]:
    """The number of rows in an adapter's arrays, and a function from their indices to a batch."""
    arrays = keras.tree.lists_to_tuples(adapter._inputs)
    leaves = [array_slicing.convert_to_sliceable(x, "tensorflow") for x in keras.tree.flatten(arrays)]

    def take(x: Any, rows: Any) -> Any:
        if isinstance(x, array_slicing.TensorflowSparseWrapper):
            return array_slicing.slice_tensorflow_sparse_wrapper(x, rows)
        return None if x is None else tf.gather(x, rows) if tf.is_tensor(x) else x[rows]

    return adapter._num_samples, lambda rows: keras.tree.pack_sequence_as(
        arrays, [take(x, rows) for x in leaves]
    )


def step_count(optimizer: Any) -> Any:
    """The variable. Unlike `iterations`, it also counts the steps that only accumulate a gradient."""
    return optimizer._iterations


def restored_epoch(model: Any) -> int | None:
    """BackupAndRestore sets it."""
    return model._initial_epoch


def models_that_stepped(model: Any) -> Iterator[Any]:
    """Among the model and those inside it."""
    for inner in model._flatten_layers():
        optimizer = getattr(inner, "optimizer", None)
        has_count = isinstance(optimizer, keras.Optimizer) and step_count(optimizer).numpy() > 0
        if isinstance(inner, keras.Model) and (has_count or getattr(inner, "history", None)):
            yield inner


def own_weights(model: Any) -> Iterator[tuple[Any, Any]]:
    """Each weight that has a value, with the layer that made it."""
    for layer in model._flatten_layers():
        for weight in (*layer._trainable_variables, *layer._non_trainable_variables):
            if weight._value is not None:
                yield layer, weight


# Keras forgets how a variable began. So each notes its initializer here, until it is first assigned.
_ORIGIN = "_samebits_origin"
_stock_initialize = backend.Variable._initialize_with_initializer
_stock_assign = backend.Variable._direct_assign


class _Origin:
    def __init__(self, initializer: Any) -> None:
        self.initializer = initializer

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled variable counts as loaded, and needs neither its initializer nor samebits."""
        return tuple, ()


@functools.wraps(_stock_initialize)
def _initialize(variable: Any, initializer: Any) -> None:
    _stock_initialize(variable, initializer)
    # A constant is the same everywhere, and can be a whole table that the note would keep in memory.
    vars(variable)[_ORIGIN] = () if type(initializer) is keras.initializers.Constant else _Origin(initializer)


@functools.wraps(_stock_assign)
def _assign(variable: Any, value: Any) -> None:
    _stock_assign(variable, value)
    if tf.executing_eagerly():  # in a trace, nothing has been assigned yet
        forget_initializer(variable)


def initializers_of(variable: Any, guesses: Sequence[Any]) -> Sequence[Any]:
    """Those that may have given a variable its present value."""
    origin = vars(variable).get(_ORIGIN)
    return guesses if origin is None else [origin.initializer] if origin else []


def forget_initializer(variable: Any) -> None:
    vars(variable)[_ORIGIN] = ()


_hooks: ContextVar[tuple[Any, Any]] = ContextVar("hooks", default=(None, None))


def _hooked(stock: Callable[..., Any], which: int) -> Callable[..., Any]:
    @functools.wraps(stock)  # pickle finds a function or a bound method by its name
    def hooked(*args: Any, **kwargs: Any) -> Any:
        return (_hooks.get()[which] or stock)(*args, **kwargs)

    return never_converted(hooked)


if keras.backend.backend() == "tensorflow":
    backend.Variable._initialize_with_initializer, backend.Variable._direct_assign = _initialize, _assign
    keras.random.SeedGenerator.next = _hooked(keras.random.SeedGenerator.next, 0)
    backend.rnn.lstm, backend.rnn.gru = _hooked(backend.rnn.lstm, 1), _hooked(backend.rnn.gru, 1)


@contextlib.contextmanager
def keras_hooks(next_seed: Callable[..., Any], layer: Callable[..., Any] | None) -> Iterator[None]:
    """On this thread, they stand in for every seed generator's `next`, and for cuDNN's LSTM and GRU."""
    token = _hooks.set((next_seed, layer))
    try:
        yield
    finally:
        _hooks.reset(token)
