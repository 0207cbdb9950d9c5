"""Compiled code that meets the block runs on our kernels, or is refused."""

import subprocess
import sys

import pytest
import torch
from bits import assert_same_bits, same_bits
from pytorch.support import is_on, needs_scripting, normal
from torch import nn

import samebits as sb
import samebits.torch as sbt

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning:torch._dynamo")

# The fuser is global, and so is the guard against it.
WITH_THE_FUSER = """
import pytest, torch, samebits as sb, samebits.torch as sbt
torch._C._jit_override_can_fuse_on_cpu(True)
torch._C._jit_set_te_must_use_llvm_cpu(False)
source = "def f(x):\\n    return (x * 1.5 + 0.1).sigmoid().tanh()\\n"
fresh, warm = (torch.jit.CompilationUnit(source).f for _ in range(2))
x = torch.linspace(-3, 3, 500)
for _ in range(4):
    stock = warm(x)
assert "TensorExpr" in str(torch.jit.last_executed_optimized_graph())
with sbt.invariant():
    expected = (x * 1.5 + 0.1).sigmoid().tanh()
    assert not torch.equal(stock, expected)
    assert all(torch.equal(fresh(x), expected) for _ in range(4))
    with pytest.raises(sb.UnsupportedError, match="TorchScript fused f"):
        warm(x)
assert torch.equal(warm(x), stock)
"""


@pytest.fixture
def model():
    yield nn.Sequential(nn.Linear(70, 33), nn.GELU(), nn.LayerNorm(33)).requires_grad_(False)
    torch.compiler.reset()


def opaque_backend(graph, example_inputs):
    """Stands for a backend that generates code: no mode sees its ops."""

    def run(*inputs):
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            return graph(*inputs)

    return run


def test_fused_torchscript_is_avoided_or_refused():
    result = subprocess.run([sys.executable, "-c", WITH_THE_FUSER], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.no_grad])
@pytest.mark.parametrize("warm", [False, True])
def test_a_compiled_model_runs_eagerly_in_the_block(model, warm, grad_mode):
    compiled, x = torch.compile(model, backend=opaque_backend), normal(5, 70)
    with grad_mode():
        stock = compiled(x) if warm else model(x)
        with sbt.invariant():
            assert_same_bits(compiled(x), model(x))
            assert not same_bits(stock, model(x))
        assert_same_bits(compiled(x), stock)


def with_block(model):
    def predict(x):
        with sbt.invariant():
            return model(x)

    return predict


@pytest.mark.parametrize(
    "enter",
    [with_block, sbt.wrap, lambda model: sbt.invariant()(model.forward)],
    ids=["with", "wrap", "decorator"],
)
def test_a_block_inside_compiled_code_still_holds(model, enter):
    x = normal(5, 70)
    compiled, expected = torch.compile(enter(model), backend=opaque_backend), with_block(model)(x)
    for _ in range(2):
        assert_same_bits(compiled(x), expected)
    assert not is_on()


def test_export_is_refused_in_the_block_and_its_program_runs_there(model):
    x = normal(5, 70)
    with pytest.raises(sb.UnsupportedError, match=r"torch\.export"), sbt.invariant():
        torch.export.export(model, (x,))
    with pytest.raises(sb.UnsupportedError, match=r"torch\.export"):
        torch.export.export(sbt.wrap(model), (x,))
    exported = torch.export.export(model, (x,)).module()
    assert_same_bits(with_block(exported)(x), with_block(model)(x))
    assert not same_bits(exported(x), with_block(model)(x))


# In a process of its own, since a recorder that fails halfway can abort, or leave torch patched.
RECORDING = """
import io, pytest, torch, samebits as sb, samebits.torch as sbt
from torch.fx.experimental.proxy_tensor import make_fx
layer, x = torch.nn.Linear(4, 2), torch.ones(3, 4)
recorders = {
    "export": lambda model: torch.export.export(model, (x,)),
    "strict export": lambda model: torch.export.export(model, (x,), strict=True),
    "onnx": lambda model: torch.onnx.export(model, (x,), verbose=False),
    "old onnx": lambda model: torch.onnx.export(model, (x,), io.BytesIO(), dynamo=False),
    "trace": lambda model: torch.jit.trace(model, x),
    "script": lambda model: torch.jit.script(model),
    "fx": torch.fx.symbolic_trace,
    "make_fx": lambda model: make_fx(model)(x),
}
for name, record in recorders.items():
    for model in (sbt.wrap(layer), torch.nn.Sequential(sbt.wrap(layer))):
        print(name, flush=True)
        with pytest.raises(Exception, match="(?s)cannot record samebits.*unwrapped model"):
            record(model)
with pytest.raises(sb.UnsupportedError, match="torch.export"), sbt.invariant():
    recorders["export"](layer)
for name in ("trace", "fx"):
    assert torch.equal(sbt.wrap(recorders[name](layer))(x), sbt.wrap(layer)(x))
assert torch.equal(sbt.wrap(recorders["export"](layer).module())(x), sbt.wrap(layer)(x))
"""


@needs_scripting
def test_recording_a_wrapped_model_is_refused_with_the_way_out():
    result = subprocess.run([sys.executable, "-c", RECORDING], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
