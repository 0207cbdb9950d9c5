"""Code that could run past the mode gets our bits, or is refused by name."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from bits import assert_same_bits, same_bits
from pytorch.support import is_on, normal
from torch.utils._pytree import tree_map_only

import samebits as sb
import samebits.torch as sbt


class CallsSuper(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return super().__torch_dispatch__(func, types, args, kwargs or {})


class Unwraps(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return func(*tree_map_only(cls, lambda x: x.plain, args), **kwargs or {})


@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_subclass_that_holds_its_values_is_covered_or_refused(grad_mode):
    x = normal(1000)
    escapes, unwraps = (torch.Tensor._make_subclass(kind, x) for kind in (CallsSuper, Unwraps))
    unwraps.plain = x
    with sbt.invariant(), grad_mode():
        with pytest.raises(sb.UnsupportedError, match=r"CallsSuper ran aten\.gelu"):
            F.gelu(escapes)
        assert_same_bits(escapes[:5], x[:5])
        ours = F.gelu(x)
        assert_same_bits(F.gelu(unwraps), ours)
    assert not same_bits(F.gelu(escapes), ours)
    assert not is_on()


class Respells(Unwraps):
    """Runs a product as other ops, as a quantised weight does."""

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        if func is torch.ops.aten.mm.default:
            return torch.bmm(args[0][None], args[1].plain[None])[0]
        return super().__torch_dispatch__(func, types, args, kwargs)


class LogsThenCallsSuper(CallsSuper):
    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        normal(3).exp()
        return super().__torch_dispatch__(func, types, args, kwargs).clone()


def test_a_subclass_may_spell_an_op_in_other_ops():
    x, weight = normal(1, 300), normal(300, 40)
    respells = torch.Tensor._make_subclass(Respells, weight)
    respells.plain = weight
    with sbt.invariant():
        ours = x @ weight
        assert_same_bits(x @ respells, ours)
        with pytest.raises(sb.UnsupportedError, match=r"LogsThenCallsSuper ran aten\.mm"):
            x @ torch.Tensor._make_subclass(LogsThenCallsSuper, weight)
    assert not same_bits(x @ respells, ours)


# A process group is global. This one has no peers, and opens no socket.
SHARDED = """
import pytest, torch, samebits as sb, samebits.torch as sbt
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.testing._internal.distributed.fake_pg import FakeStore
for world in (1, 2):
    torch.distributed.init_process_group("fake", rank=0, world_size=world, store=FakeStore())
    new = fully_shard(torch.nn.Linear(4, 4), mesh=init_device_mesh("cpu", (world,)))
    old = FullyShardedDataParallel(torch.nn.Linear(4, 4), device_id=torch.device("cpu"))
    for call in (sbt.wrap(new), sbt.invariant()(old)):
        with pytest.raises(sb.UnsupportedError, match="FSDP.*\\n.*distributed.backward"):
            call(torch.ones(1, 4))
    torch.distributed.destroy_process_group()
with sbt.invariant(), torch.profiler.record_function("a range of one's own"):
    pass
"""


def test_fsdp_is_refused_by_name():
    result = subprocess.run([sys.executable, "-c", SHARDED], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
