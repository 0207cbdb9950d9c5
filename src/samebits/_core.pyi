"""The native core. Only the op layer, `samebits._ops`, and the settings call it."""

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any

MAX_THREADS: int
PRIMITIVES: dict[str, Callable[..., Any]]  # see _ops/primitives.pyi

class DType(enum.Enum):
    float32 = 0
    float64 = 1
    float16 = 2
    bfloat16 = 3
    boolean = 4
    int8 = 5
    int16 = 6
    int32 = 7
    int64 = 8
    uint8 = 9
    uint16 = 10
    uint32 = 11
    uint64 = 12

class FloatEnvironment:
    """Round to nearest with subnormals on, on this thread, for the length of a `with` block."""

    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...

def float_environment_is_standard() -> bool: ...
def run_to_completion(method: Callable[..., None], /) -> Callable[..., None]:
    """A method that calls `method(self, notes, *args)`, and once more if that raises, as on Ctrl-C.

    Both calls get the same list, at first empty, as `notes`. The first call's error is then raised.
    """

def set_thread_count(count: int, chosen: bool, /) -> None: ...
def thread_count() -> int: ...
def attach_openmp(library_path: str, /) -> None: ...
def available_isas() -> list[str]: ...
def current_isa() -> str: ...
def select_isa(name: str, /) -> None: ...
def register_tensors(
    type: type,
    exchange: object,
    allocators: Mapping[DType, Callable[[tuple[int, ...], tuple[int, ...]], Any]],
    allocators_beside: Mapping[DType, Callable[[Any, tuple[int, ...], tuple[int, ...]], Any]],
) -> None:
    """Accept `type`, through DLPack's C exchange table, in preference to the types before it.

    Allocators take shape and strides. Those for a GPU first take a tensor that is there.
    """

def attach_cuda(
    admit: Callable[[int], None], compile: Callable[[str, int], bytes], refusal: type[Exception]
) -> None:
    """`admit(index)` is called before each op on a GPU, until it has once returned."""

def load_cuda_driver(library: str, /) -> int:
    """Gives its version, as 1000 major + 10 minor."""

def cuda_devices() -> list[tuple[str, int]]:
    """The name and the architecture of each."""

def offload_to(device: int, /) -> int:
    """Has this thread run ops on host arrays on that GPU, or with -1 on the CPU. Gives the choice before."""

def cramp_gpu(cramped: bool, /) -> bool:
    """Has this thread plan its launches for one multiprocessor. Gives the choice before."""

def cuda_headers() -> dict[str, str]: ...
def cuda_kernels() -> dict[str, str]:
    """The source of every kernel but the formulas, by name."""

def count_floats(
    values: object, types: tuple[type, ...], is_lazy: Callable[[Any], bool] | None = None
) -> int:
    """In nested tuples and lists; -1 unless each tensor is readable, of one of `types`, and not lazy."""

def table_sums(tables: Any) -> Any:
    """Reads bytes [table, row, byte] as uint64. Gives each table's column sums and then its row sums."""

class Shortcuts:
    def __init__(
        self,
        table: dict[Any, Callable[..., Any]],
        conditions: Sequence[Sequence[tuple[Callable[[], object], object]]],
        plain_types: tuple[type, ...],
        is_lazy: Callable[[Any], bool],
        guard: Callable[[], object],
        declined: tuple[type[Exception], ...],
    ) -> None:
        """A condition holds if any of its functions gives the value beside it."""

    def run(self, function: object, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
        """Calls `table[function]` while a new `guard()` lives, if the conditions hold and tensors are plain.

        Otherwise, or if the call raises one of `declined`, gives NotImplemented.
        """

def stand_in_for_bfloat16(dtype: object, /) -> None:
    """The NumPy dtype of bfloat16 results while NumPy has none of that name."""

def dtype_of(x: object, /) -> DType: ...
def formula(
    inputs: int, steps: Sequence[float | tuple[str, list[int]]], round_each_step: bool
) -> Callable[..., Any]:
    """A new primitive of elementwise steps in one pass; see samebits._ops.formula."""

class Primitive:
    """The `__self__` of a primitive's function."""

    name: str
    formula_inputs: int  # of a floating elementwise function; 0 for any other primitive
    targets: list[int]  # the positions of the parameters that it writes to

class Symbol:
    """A primitive that is given one calls `symbol.record(primitive, arguments)` in place of running.

    An op reads its `slot`, `dtype`, `ndim` and `is_number`, and `dtype_of` its `core_dtype`.
    """

class List:
    def __init__(self, items: list[Any], item_shape: Sequence[int] | None) -> None: ...
    @property
    def items(self) -> list[Any]:
        """With None for an unwritten item."""

    @property
    def item_shape(self) -> tuple[int, ...] | None: ...

class Cell:
    value: Any

class Op:
    """Its results take the slots from `first_slot` on. Inputs are symbols, constants or None."""

    @staticmethod
    def primitive(
        label: int, first_slot: int, primitive: Primitive, arguments: list[Any], /
    ) -> tuple[Op, list[tuple[DType, int] | None]]:
        """Also gives each result's dtype and rank."""

    @staticmethod
    def container(label: int, first_slot: int, name: str, inputs: list[Any], /) -> Op: ...
    @staticmethod
    def host(label: int, first_slot: int, number: int, inputs: list[Any], results: int, /) -> Op: ...
    @staticmethod
    def loop(label: int, first_slot: int, condition: Block, body: Block, state: list[Any], /) -> Op: ...
    @staticmethod
    def branch(label: int, first_slot: int, choice: object, branches: Sequence[Block], /) -> Op: ...

class Block:
    def __init__(self, parameters: Sequence[int], ops: Sequence[Op], results: list[Any]) -> None: ...

class Frozen:
    """The packed weights that some plans share. It keeps the originals alive; the plans do not."""

    def __init__(self, is_shared: bool = True) -> None:
        """If it serves one plan, an original that nothing else holds is freed as soon as it is packed."""

class Plan:
    def __init__(
        self, main: Block, slots: int, inputs: Sequence[tuple[DType | None, Any]], frozen: Frozen | None
    ) -> None: ...
    def run(
        self, inputs: Sequence[Any], call_host: Callable[[int, list[Any]], Sequence[Any]], failed: list[int]
    ) -> list[Any]:
        """Before it raises, it appends the label of the op that was running to `failed`."""

    def op_names(self) -> list[str]: ...
