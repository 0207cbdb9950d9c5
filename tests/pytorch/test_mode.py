"""The block: its closed world, its messages, and where it reaches."""

import inspect
import multiprocessing
import os
import subprocess
import sys
import threading
import warnings
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from bits import as_numpy, assert_same_bits, same_bits
from pytorch.support import every_dtype, is_on, needs_scripting, normal, torch_threads
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset

import samebits as sb
import samebits.torch as sbt


class Whiten(nn.Module):
    def forward(self, x):
        return torch.linalg.eig(x)[1].real


@torch.library.custom_op("samebits_tests::halve", mutates_args=())
def halve(x: torch.Tensor) -> torch.Tensor:
    return x // 2


def test_the_block_turns_on_and_off_even_after_an_error():
    assert not is_on()
    with pytest.raises(KeyError), sbt.invariant():
        assert is_on()
        raise KeyError
    assert not is_on()
    torch.linalg.eig(normal(2, 2))


def test_a_refusal_names_the_op_the_module_the_line_and_the_way_out():
    model = nn.Sequential(OrderedDict(encoder=nn.Sequential(OrderedDict(whiten=Whiten()))))
    line = inspect.getsourcelines(Whiten.forward)[1] + 1
    with pytest.raises(sb.UnsupportedError) as refusal, sbt.invariant():
        model(normal(3, 3))
    assert str(refusal.value) == (
        f"aten.linalg_eig has no invariant kernel (in encoder.whiten, test_mode.py:{line}).\n"
        'Move it out of the block, or accept stock bits with invariant(allow=["linalg_eig"]).'
    )


@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("linalg_eig", torch.linalg.eigvals),
        ("linalg_svd .*complex64", lambda x: torch.linalg.svdvals(x.to(torch.complex64))),
        ("complex64", lambda x: x.to(torch.complex64).atanh()),
        ("sum .* complex", lambda x: x.sum(dtype=torch.complex64)),
        ("cumsum .* complex", lambda x: x.cumsum(0, dtype=torch.complex64)),
        ("prod .* complex", lambda x: x.prod(dtype=torch.complex64)),
        ("linspace .* complex", lambda x: torch.linspace(0, 1j, 3)),
        ("higher-order op cond", lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))),
        ("samebits_tests.halve", halve),
        ("samebits_tests.halve", lambda x: halve(x.long())),
    ],
)
def test_the_world_is_closed(message, call, grad_mode):
    x = normal(3, 3)
    with pytest.raises(sb.UnsupportedError, match=message), sbt.invariant(), grad_mode():
        call(x)


def test_sparse_products_are_refused():
    sparse, x = torch.eye(3).to_sparse(), normal(3, 3)
    with pytest.raises(sb.UnsupportedError, match="sparse"), sbt.invariant():
        sparse @ x


def test_a_refused_in_place_op_leaves_its_target_alone():
    x = torch.ones(3, dtype=torch.complex64)
    with pytest.raises(sb.UnsupportedError), sbt.invariant():
        x.atanh_()
    assert x.tolist() == [1, 1, 1]


@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.no_grad])
def test_bad_shapes_and_dims_raise_what_stock_raises(grad_mode):
    x = normal(2, 3)
    calls = [
        lambda: x @ x,
        lambda: x + x.T,
        lambda: x @ x.T.double(),
        lambda: x - True,
        lambda: 1.0 - (x > 0),
        lambda: x.clone().sub_(x > 0, alpha=2),
        lambda: torch.mm(x, x.T, out=torch.empty(2, 2).double()),
        lambda: torch.addmm(x, x, x.T, beta=0),
        lambda: torch.addr(x, x[0], x[0], beta=0),
        lambda: x.expand(3, 3),
        lambda: x.sum(2),
        lambda: x.sum((0, 0)),
        lambda: x.softmax(2),
        lambda: x.mean(-3),
        lambda: x.long().mean(),
        lambda: x.long().mean(0),
        lambda: x.long().softmax(0),
        lambda: x.view(4),
        lambda: x[2],
        lambda: nn.functional.linear(x, x.T),
        lambda: nn.functional.linear(x, x, x[0]),
        lambda: nn.functional.gelu(x.long()),
        lambda: nn.functional.gelu(x, approximate="fast"),
        lambda: nn.functional.silu(x.long()),
        lambda: nn.functional.scaled_dot_product_attention(x[None, None], x.T[None, None], x.T[None, None]),
        lambda: nn.GRUCell(3, 4)(x, normal(1, 4)),
        lambda: nn.LSTMCell(2, 4)(x),
        lambda: nn.GRUCell(3, 4)(x, normal(2, 4).double()),
        lambda: x.long().add_(0.5),
        lambda: x[0].clone().add_(x),
        lambda: x[:1].expand(2, 3).mul_(2),
        lambda: nn.functional.layer_norm(x, (4,)),
        lambda: nn.functional.conv1d(x[None], normal(1, 2, 5)),
        lambda: nn.functional.conv1d(x[None], normal(1, 3, 1)),
    ]
    for call in calls:
        with pytest.raises((RuntimeError, IndexError)) as stock:
            call()
        with (
            pytest.raises(IndexError if stock.type is IndexError else RuntimeError) as ours,
            sbt.invariant(),
            grad_mode(),
        ):
            call()
        assert not isinstance(ours.value, sb.UnsupportedError)


@pytest.mark.parametrize("name", ["linalg_eig", "aten.linalg_eig", "aten::linalg_eig", "linalg.eig"])
def test_an_allowed_op_runs_with_stock_bits_and_is_counted(name):
    x = normal(4, 4)
    with sbt.invariant(allow=[name, "linalg_qr", "mm"]) as block:
        results = [Whiten()(x), Whiten()(x)]
        x @ x
        with pytest.raises(sb.UnsupportedError, match="i0"):
            torch.i0(x)
    assert_same_bits(results[0], Whiten()(x))
    assert block.stock_ops == {"linalg_eig": 2}


def test_another_librarys_op_can_be_allowed():
    with sbt.invariant(allow=["samebits_tests::halve"]) as block:
        assert halve(torch.tensor(4.0)) == 2
    assert block.stock_ops == {"samebits_tests.halve": 1}


@pytest.mark.parametrize(
    ("allow", "error", "message"),
    [
        ("linalg_eig", TypeError, "list of op names"),
        (is_on, TypeError, "with brackets"),
        ([torch.svd], TypeError, "as strings"),
        (["linalg_eigd"], ValueError, "linalg_eigd"),
        ([""], ValueError, "no torch op"),
    ],
)
def test_a_bad_allow_list_is_refused(allow, error, message):
    with pytest.raises(error, match=message):
        sbt.invariant(allow)


def test_blocks_nest():
    x = normal(3, 3)
    with sbt.invariant() as outer:
        with sbt.invariant(allow=["linalg_eig"]) as inner, inner, sbt.invariant():
            Whiten()(x)
        assert is_on()
        with pytest.raises(sb.UnsupportedError):
            Whiten()(x)
    assert outer.stock_ops == inner.stock_ops == {"linalg_eig": 1}
    assert not is_on()


def test_a_decorated_function_keeps_its_name_and_may_call_itself():
    @sbt.invariant()
    def descend(depth):
        return is_on() and (depth == 0 or descend(depth - 1)) and is_on()

    assert descend(2)
    assert descend.__name__ == "descend"
    assert not is_on()


def test_a_decorated_generator_is_in_the_block_only_while_it_runs():
    seen = []

    @sbt.invariant()
    def echo():
        try:
            seen.append((yield is_on()))
            yield is_on()
        finally:
            seen.append(is_on())

    generator = echo()
    assert next(generator)
    assert not is_on()
    assert generator.send("message")
    generator.close()
    assert seen == ["message", True]


def test_an_async_function_is_refused():
    async def predict(): ...

    with pytest.raises(TypeError, match="async"):
        sbt.invariant()(predict)


def test_a_block_covers_its_own_thread_and_can_be_shared():
    block, both_inside = sbt.invariant(), threading.Barrier(2, timeout=60)
    x = normal(200, 200)

    def work():
        with block:
            both_inside.wait()
            return x @ x, is_on()

    with ThreadPoolExecutor(2) as pool:
        results = [future.result() for future in [pool.submit(work), pool.submit(work)]]
        with block:
            assert not pool.submit(is_on).result()
    for product, was_on in results:
        assert was_on
        assert_same_bits(product, sb.matmul(x.numpy(), x.numpy()))


class Products(Dataset):
    def __init__(self):
        self.x = normal(4, 150, 150)

    def __len__(self):
        return len(self.x)

    def __getitem__(self, i):
        return self.x[i] @ self.x[i], is_on()


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_forked_loader_workers_inherit_the_block():
    data = Products()
    with sbt.invariant(), torch_threads(2):
        expected = data.x @ data.x
        loader = DataLoader(data, 2, num_workers=2, multiprocessing_context="fork", timeout=120)
        products, were_on = (torch.cat(parts) for parts in zip(*loader, strict=True))
    assert_same_bits(products, expected)
    assert were_on.all()


@sbt.invariant()
def digest_of_a_square():
    x = torch.arange(150.0 * 150).view(150, 150).sin()
    return sb.digest(x @ x)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_can_use_threads_after_its_parent_did():
    with torch_threads(2):
        expected = digest_of_a_square()
        with multiprocessing.get_context("fork").Pool(1) as child:
            assert child.apply_async(digest_of_a_square).get(120) == expected


def test_a_tensor_on_another_device_is_refused_even_if_the_op_is_allowed():
    layer, x = nn.Linear(2, 2, device="meta"), torch.empty(1, 2, device="meta")
    with pytest.raises(sb.UnsupportedError, match=r"on meta.*CUDA only \(in Linear, test_mode.py:\d+\)"):
        sbt.invariant(allow=["addmm"])(layer.forward)(x)


def test_a_model_can_be_laid_out_on_the_meta_device():
    with sbt.invariant(), torch.device("meta"):
        assert nn.TransformerEncoderLayer(8, 2).linear1.weight.is_meta


def test_subclasses_get_the_same_bits():
    class Tagged(torch.Tensor):
        pass

    x, y = normal(5, 70), normal(5, 70)
    lstm = nn.LSTM(70, 8).requires_grad_(False)
    with sbt.invariant():
        for function in (lambda x: (x @ y.T).sigmoid(), lambda x: lstm(x)[0]):
            tagged, pair = function(x.as_subclass(Tagged)), function(TwoTensor(x, y))
            assert type(tagged) is Tagged
            assert_same_bits(tagged.as_subclass(torch.Tensor), function(x))
            assert_same_bits(pair.a, function(x))
            assert_same_bits(pair.b, function(y))


def test_results_are_ordinary_tensors():
    image = normal(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    with sbt.invariant():
        assert (image * 2).exp().stride() == image.stride()
        result = normal(2, 2).exp()
        version = result._version
        assert result.add_(1)._version > version
    assert result.resize_(100).shape == (100,)


def test_lazily_negated_tensors_are_read_by_value():
    x = normal(4, 4)
    negated = torch.complex(x, x).conj().imag
    with sbt.invariant():
        for function in (torch.exp, torch.sum, lambda y: y @ x, lambda y: x + y, lambda y: y.softmax(0)):
            assert_same_bits(function(negated), function(-x))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_gradients_are_the_plain_ones(reentrant):
    model, x = nn.Sequential(nn.Linear(9, 33), nn.GELU(), nn.Linear(33, 2)), normal(3, 4, 9).requires_grad_()
    with sbt.invariant():
        (expected,) = torch.autograd.grad(model(x).sum(), x)
        checkpoint(model, x, use_reentrant=reentrant).sum().backward()
    assert_same_bits(x.grad, expected)


@pytest.mark.parametrize(
    "rewrite",
    [
        pytest.param(lambda model, x: torch.jit.script(model), marks=needs_scripting),
        pytest.param(lambda model, x: torch.jit.trace(model, x, check_trace=False), marks=needs_scripting),
        lambda model, x: torch.vmap(model),
    ],
    ids=["scripted", "traced", "mapped"],
)
def test_a_rewritten_model_gives_the_eager_bits(rewrite):
    model = nn.Sequential(nn.Linear(70, 33), nn.GELU(), nn.LayerNorm(33)).requires_grad_(False)
    x = normal(5, 70)
    stock = model(x)
    with warnings.catch_warnings(action="ignore"):
        form = rewrite(model, x)
    with sbt.invariant():
        for _ in range(3):  # TorchScript optimises after a few calls
            assert_same_bits(form(x), model(x))
        assert not same_bits(stock, model(x))


def test_flushing_subnormals_stops_at_the_block():
    x = torch.full((3,), 1e-20)
    assert torch.set_flush_denormal(True)
    try:
        with sbt.invariant():
            inside = x * x
        outside = x * x
    finally:
        torch.set_flush_denormal(False)
    assert_same_bits(inside, x * x)
    assert not outside.any()


def test_torchs_workers_do_not_flush_subnormals_in_the_block():
    """Workers keep the mode of the thread that started them, and would flush only their share of the rows."""
    x = torch.full((400000,), 1e-40, dtype=torch.float64)

    def narrow_with_flushing_workers():
        torch.set_flush_denormal(True)
        with torch_threads(2):
            x + 1
            with sbt.invariant():
                return x.float()

    with ThreadPoolExecutor(1) as fresh_thread:
        assert_same_bits(fresh_thread.submit(narrow_with_flushing_workers).result(), x.numpy().astype("f4"))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forward_mode_derivatives_work_with_a_constant_operand():
    x, constant = normal(3, 5), normal(3, 5)
    with sbt.invariant():
        tangent = torch.func.jvp(lambda y: (y + constant) * constant, (x,), (x,))[1]
    assert_same_bits(tangent, x * constant)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forward_mode_derivatives_work_with_a_tangent_in_another_layout():
    x, direction = normal(3, 5), normal(5, 3).T
    with sbt.invariant():
        assert_same_bits(torch.func.jvp(torch.exp, (x,), (direction,))[1], direction * x.exp())


@every_dtype
def test_a_tensor_has_the_digest_of_its_array(dtype):
    x = normal(3, 4, dtype=dtype).T.requires_grad_()
    assert sb.digest(x) == sb.digest(as_numpy(x.contiguous()))


def test_the_digest_of_a_gradient_that_torch_never_stored():
    x = normal(400, 50).requires_grad_()
    assert sb.digest(torch.autograd.grad(x.sgn().sum(), x)[0][3:]) == sb.digest(torch.zeros(397, 50))


def test_a_number_can_be_added_to_a_gradient_that_torch_never_stored():
    x = normal(3, dtype=torch.float64).requires_grad_()
    (zeros,) = torch.autograd.grad(x.sgn().sum(), x)
    with sbt.invariant():
        assert [(zeros + 0.1).tolist(), (zeros - 2).tolist()] == [[0.1] * 3, [-2] * 3]


def test_torchs_own_cpu_capability_changes_nothing():
    code = """
import torch, samebits as sb, samebits.torch as sbt
torch.manual_seed(0)
with sbt.invariant():
    x = torch.randn(33, 100)
    print(*map(sb.digest, (x, x.softmax(1), torch.layer_norm(x, [100]))))
"""
    environment = os.environ | {"ATEN_CPU_CAPABILITY": "default"}
    plain = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True
    )
    with sbt.invariant():
        x = torch.randn(33, 100)
        assert plain.stdout.split() == [sb.digest(y) for y in (x, x.softmax(1), torch.layer_norm(x, [100]))]
