"""Two CUDA devices for a CPU build of torch, over the host's memory.

Their tensors are plain ones with CUDA's own dispatch keys. So torch takes its CUDA routes, autocast and
autograd threads, and samebits cannot tell them from a GPU's. The ops that have a CUDA kernel in torch's own
list get one here: it refuses mixed devices, reports a synchronisation, and runs the CPU's kernel only if a
GPU is sure to give the same bits (see stock_rules.py).

`install` changes the whole process for good.
"""

import contextlib
import ctypes
import hashlib
import os
import re
import subprocess
import sys
import tempfile
import types
from functools import partial
from pathlib import Path

import torch
import torch.backends.cudnn.rnn
import torchgen
from cuda.emulation import Emulator
from cuda.front_end import stock_rules

aten = torch.ops.aten
DEVICES = 2
WITHOUT_ARITHMETIC = {"set", "is_set_to", "record_stream", "cudnn_rnn_flatten_weight"}


class StockBitsError(AssertionError):
    """A stock kernel was about to run, whose result on a GPU can differ from the CPU's."""


class DeviceAssertion(RuntimeError):
    """What a GPU would report at its next synchronisation."""


state = types.SimpleNamespace(allows_stock=False, on_synchronisation=None, native=None, library=None)


@contextlib.contextmanager
def _setting(name, value):
    before = getattr(state, name)
    setattr(state, name, value)
    try:
        yield
    finally:
        setattr(state, name, before)


@contextlib.contextmanager
def stock_bits():
    """Lets stock kernels run, with the CPU's arithmetic, and without cuDNN and fused attention."""
    if state.native is None or state.allows_stock:
        yield
        return
    state.native.set_libraries(False)
    try:
        with _setting("allows_stock", True):
            yield
    finally:
        state.native.set_libraries(True)


def _refuse_synchronisation(reason):
    raise RuntimeError(f"called a synchronizing CUDA operation: {reason}")


def _compiled():
    source, home = Path(__file__).with_suffix(".cpp"), Path(torch.__file__).parent
    key = hashlib.sha256(source.read_bytes() + f"{torch.__version__}{home}".encode()).hexdigest()[:16]
    target = Path(__file__).parents[3] / "build" / "stand_in" / f"{key}.so"
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            flags = ["-std=c++20", "-shared", "-fPIC", "-w", f"-I{home}/include", f"-L{home}/lib"]
            built = Path(folder) / target.name
            subprocess.run(
                [os.environ.get("CXX", "g++"), *flags, source, "-ltorch_cpu", "-lc10", "-o", built],
                check=True,
            )
            built.replace(target)
    return ctypes.CDLL(str(target))


def ops_with_a_cuda_kernel():
    """From the list that torch itself is generated from."""
    text = (Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml").read_text()
    blocks = {block.partition("(")[0]: block for block in text.split("\n- func: ")[1:]}
    has_kernel = re.compile(r"^    (\w+, *)*CUDA(, *\w+)*: |^  ufunc_inner_loop:", re.MULTILINE)
    for name, block in blocks.items():
        delegate = re.search(r"^  structured_delegate: (\S+)", block, re.MULTILINE)
        if has_kernel.search(block) or (delegate and has_kernel.search(blocks[delegate[1]])):
            packet, _, overload = name.partition(".")
            yield getattr(getattr(aten, packet), overload or "default")


def _move(x, index):
    state.native.move(ctypes.c_void_p(x._cdata), index)


def lent(value):
    if isinstance(value, list | tuple):
        return [lent(item) for item in value]
    if isinstance(value, torch.Tensor) and value.is_cuda:
        value = aten.alias.default(value)
        state.native.lend(ctypes.c_void_p(value._cdata))
    return value


def _device_of(op, arguments):
    named = [(name, x) for name, value in arguments.items() for x in _tensors(value)]
    devices = {x.device for name, x in named if not stock_rules.may_be_elsewhere(op, name, x)}
    if (wanted := arguments.get("device")) is not None:
        return state.native.current_device() if wanted.index is None else wanted.index
    if len(devices) > 1 or not all(device.type == "cuda" for device in devices):
        found = sorted({str(x.device) for _, x in named})
        raise RuntimeError(f"Expected all tensors to be on the same device, but {op} found {found}")
    return next(x for _, x in named if x.is_cuda).device.index


def _tensors(value):
    values = value if isinstance(value, list | tuple) else [value]
    return [x for x in values if isinstance(x, torch.Tensor)]


def _kernel(op, *args, **kwargs):
    schema = op._schema.arguments
    given = {argument.name: value for argument, value in zip(schema, args, strict=False)} | kwargs
    written = {a.name for a in schema if a.alias_info is not None and a.alias_info.is_write}
    with (
        torch._C._DisableTorchDispatch(),
        torch._C.DisableTorchFunction(),
        torch._C._AutoDispatchBelowAutograd(),
    ):
        index = _device_of(op, given)
        if state.on_synchronisation and (reason := stock_rules.synchronises(op, given)):
            state.on_synchronisation(f"{op} {reason}")
        on_host = {name: lent(value) for name, value in given.items()}
        if not state.allows_stock and (reason := stock_rules.can_differ(op, on_host)):
            raise StockBitsError(f"{op} {reason}")
        if "device" in given:
            on_host["device"] = torch.device("cpu")
        if given.get("generator") is not None:
            on_host["generator"] = None
        # These may be resized, so they go over whole.
        targets = [(x, x.device.index) for name in written for x in _tensors(given.get(name)) if x.is_cuda]
        on_host |= {name: given[name] for name in written & given.keys()}
        for x, _ in targets:
            _move(x, -1)
        try:
            values = list(on_host.values())
            result = _on_host(op, values[: len(args)], dict(zip(kwargs, values[len(args) :], strict=True)))
        finally:
            for x, home in targets:
                _move(x, home)
        for x in () if written and not op._schema.returns[0:1] else _tensors(result):
            if x.is_cpu and not any(x is value for value in given.values()):
                _move(x, index)
        return result


def _on_host(op, args, kwargs):
    if op.overloadpacket is aten._assert_async:
        if not args[0]:
            raise DeviceAssertion(f"device-side assert triggered: {args[1:]}")
        return None
    # A Python kernel gets a wrapped number bare, and only the op's other overloads take it so.
    pairs = zip(op._schema.arguments, args, strict=False)
    has_number = any(str(a.type) == "Tensor" and isinstance(x, int | float) for a, x in pairs)
    return (op.overloadpacket if has_number else op)(*args, **kwargs)


def _flatten_weights(weights, *settings):
    """As cuDNN's: the weights become views of one buffer."""
    flat = torch.cat([weight.detach().reshape(-1) for weight in weights])
    for weight, part in zip(weights, flat.split([weight.numel() for weight in weights]), strict=True):
        weight.set_(part.view_as(weight))
    return flat


def _fused_gru_cell(from_x, from_h, h, bias_x=None, bias_h=None):
    """For a stock model's forward pass."""
    pairs = (from_x, bias_x), (from_h, bias_h)
    (reset_x, keep_x, new_x), (reset_h, keep_h, new_h) = (
        (x if b is None else x + b).chunk(3, 1) for x, b in pairs
    )
    new = (new_x + (reset_x + reset_h).sigmoid() * new_h).tanh()
    return new.lerp(h, (keep_x + keep_h).sigmoid()), h.new_empty(0)


def _use_cudnn_ctc_loss(log_probs, targets, *lengths_and_blank):
    return log_probs.dtype is torch.float32 and targets.dtype is torch.int32


def _register_kernels():
    state.library = torch.library.Library("aten", "IMPL")
    own = {
        aten._cudnn_rnn_flatten_weight: _flatten_weights,
        aten._use_cudnn_ctc_loss: _use_cudnn_ctc_loss,
        aten._thnn_fused_gru_cell: _fused_gru_cell,
        aten.record_stream: lambda x, stream: None,
    }
    for op in {*ops_with_a_cuda_kernel(), aten.copy_.default}:
        if op.is_view or op.overloadpacket in (aten.set_, aten.is_set_to):
            kernel = partial(op._op_dk, torch._C.DispatchKey.CPU)  # these touch no values
        else:
            kernel = own.get(op.overloadpacket) or partial(_kernel, op)
        state.library.impl(op, kernel, "CUDA")


def _index(device):
    index = device if isinstance(device, int) or device is None else torch.device(device).index
    return state.native.current_device() if index is None else index


def _exchange_device(index):
    before = state.native.current_device()
    if index >= 0:
        state.native.set_device(index)
    return before if index >= 0 else -1


def _set_sync_debug_mode(mode):
    state.on_synchronisation = _refuse_synchronisation if mode in (2, "error") else None


def _patch_python():
    """What a CUDA build would answer."""
    generators = tuple(torch.Generator(f"cuda:{index}") for index in range(DEVICES))
    answers = {
        "_initialized": True,
        "_lazy_init": lambda: None,
        "_exchange_device": _exchange_device,
        "_maybe_exchange_device": _exchange_device,
        "default_generators": generators,
        "is_available": lambda: True,
        "is_bf16_supported": lambda *args, **kwargs: True,
        "is_current_stream_capturing": lambda: False,
        "device_count": lambda: DEVICES,
        "current_device": lambda: state.native.current_device(),
        "set_device": lambda device: state.native.set_device(_index(device)),
        "get_device_name": lambda device=None: "Stand-in",
        "reset_peak_memory_stats": lambda: None,
        "max_memory_allocated": lambda: 0,
        "get_device_capability": lambda device=None: (9, 0),
        "get_device_properties": lambda device=None: types.SimpleNamespace(
            total_memory=1 << 30, multi_processor_count=1, major=9, minor=0
        ),
        "get_rng_state": lambda device="cuda": generators[_index(device)].get_state(),
        "set_rng_state": lambda saved, device="cuda": generators[_index(device)].set_state(saved),
        "manual_seed_all": lambda seed: [generator.manual_seed(seed) for generator in generators],
        "set_sync_debug_mode": _set_sync_debug_mode,
        "synchronize": lambda device=None: None,
    }
    vars(torch.cuda).update(answers)
    torch._C._scatter = lambda x, devices, sizes, dim, streams: [
        part.to(f"cuda:{index}") for part, index in zip(x.chunk(len(devices), dim), devices, strict=False)
    ]
    torch.backends.cuda.is_built = lambda: True
    torch.backends.cudnn.is_acceptable = lambda x: x.is_cuda
    torch.backends.cudnn.rnn.get_cudnn_mode = lambda mode: 0


def _share_with(emulator):
    """Before samebits.torch is imported, which takes the table of torch's tensors."""
    name, api = b"dlpack_exchange_api", ctypes.pythonapi
    opened = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", api)
    )
    closed = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCapsule_New", api))
    tables = torch.Tensor.__dlpack_c_exchange_api__, emulator.exchange_for(lambda x: (x, x.get_device()))
    state.native.join_exchanges.restype = ctypes.c_void_p
    joined = state.native.join_exchanges(*(ctypes.c_void_p(opened(table, name)) for table in tables))
    state.capsule_name = name  # a capsule only points to it
    torch.Tensor.__dlpack_c_exchange_api__ = closed(joined, name, None)


def install():
    assert "samebits.torch" not in sys.modules, "the stand-in needs a process of its own"
    if state.native is None:
        torch.cuda._lazy_init = lambda: None
        state.native = _compiled()
        state.native.install()
        _register_kernels()
        _patch_python()
        state.emulator = Emulator()
        _share_with(state.emulator)
