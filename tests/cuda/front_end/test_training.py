"""Backward passes, optimisers and whole models."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from bits import assert_same_bits, same_bits
from cuda import models
from cuda.front_end import stand_in
from cuda.front_end.support import assert_as_on_cpu, needs_stand_in, needs_two_devices, values
from torch import nn, optim
from torch.utils.checkpoint import checkpoint

import samebits as sb
import samebits.torch as sbt
from samebits.torch._trainers import training_step_scope


@pytest.mark.parametrize("name", models.MODELS)
def test_a_model_has_the_cpus_digests(name):
    with sbt.invariant():
        found, expected = models.run(name, "cuda"), models.run(name, "cpu")
    for what in expected:
        assert_same_bits(found[what], expected[what], f"in {what}")
    stock = models.run(name, "cpu")
    torch.testing.assert_close(found["logits"], stock["logits"])
    assert not same_bits(found["logits"], stock["logits"])
    assert not same_bits(found["loss 0"], found["loss 2"])


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.bfloat16, marks=pytest.mark.slow)])
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_a_wrapped_language_model_samples_the_cpus_tokens(cache, dtype):
    found = []
    for device in ("cpu", "cuda"):
        with sbt.invariant():
            torch.manual_seed(0)
            model, batch = models.llama()
        result = sbt.wrap(model.to(device, dtype).eval()).generate(
            **{name: batch[name].flip(1).to(device) for name in ("input_ids", "attention_mask")},
            do_sample=True,
            top_k=9,
            top_p=0.8,
            max_new_tokens=3,
            pad_token_id=0,
            cache_implementation=cache,
            disable_compile=True,
            output_logits=True,
            return_dict_in_generate=True,
        )
        found.append([result.sequences.cpu(), torch.stack(result.logits).cpu()])
    for got, wanted in zip(*found, strict=True):
        assert_same_bits(got, wanted)


@pytest.mark.slow
@pytest.mark.parametrize("name", models.MODELS)
def test_a_model_trains_under_autocast(name):
    with sbt.invariant():
        exact = models.run(name, "cpu")
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            found = models.run(name, "cuda")
    assert found["logits"].dtype is torch.bfloat16
    torch.testing.assert_close(found["loss 2"], exact["loss 2"], rtol=0.05, atol=0.02)


def _network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(9, 9), nn.Dropout(0.3), nn.Tanh(), nn.Linear(9, 2))


def _assert_same_gradients(model, expected):
    for got, wanted in zip(model.parameters(), expected.parameters(), strict=True):
        assert_same_bits(got.grad.cpu(), wanted.grad)


@pytest.mark.parametrize("reentrant", [None, False, True])
def test_a_backward_pass_after_the_block_runs_on_the_devices_thread(reentrant):
    threads, done = [], []
    for device in ("cpu", "cuda"):
        model, x = _network().to(device), values(3, 9).to(device).requires_grad_()
        x.register_hook(lambda _: threads.append(threading.get_ident()))
        with sbt.seeded(model, 7, step=0, rows=[4, 5, 6]):
            y = model(x) if reentrant is None else checkpoint(model, x, use_reentrant=reentrant)
            loss = y.square().sum()
        with torch.autograd.set_multithreading_enabled(True):  # as on a thread that has run no block
            loss.backward()
        done.append(model)
    assert threads[0] == threading.get_ident() != threads[1]
    _assert_same_gradients(done[1], done[0])


def test_the_trainers_dropout_has_the_cpus_masks():
    done = []
    for device in ("cpu", "cuda"):
        done.append(model := _network().to(device))
        with training_step_scope(), sbt.invariant():
            checkpoint(model, values(3, 9).to(device), use_reentrant=False).square().sum().backward()
    _assert_same_gradients(done[1], done[0])


def test_a_second_derivative_through_wrap():
    found = []
    for device in ("cpu", "cuda"):
        x = values(3, 9).to(device).requires_grad_()
        y = sbt.wrap(_network().eval().to(device))(x)
        (slope,) = torch.autograd.grad(y, x, torch.ones_like(y), create_graph=True)
        found.append(torch.autograd.grad(slope, x, x.detach())[0].cpu())
    assert_same_bits(*found)


def _penalised_gradients(device, run=lambda work: work()):
    """Each weight gets three gradients, one of them through a second derivative."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(9, 9), nn.Tanh(), nn.Linear(9, 1)).to(device)
    real, fake, x = (torch.randn(3, 9).to(device) for _ in range(3))
    a, b, y = map(sbt.wrap(model), (real, fake, x.requires_grad_()))
    (slope,) = run(lambda: torch.autograd.grad(y, x, torch.ones_like(y), create_graph=True))
    torch.autograd.backward([slope, a, b], [x.detach(), a.detach(), b.detach()])
    return torch.cat([weight.grad.reshape(-1).cpu() for weight in model.parameters()])


def test_a_gradient_penalty_through_wrap_adds_in_the_cpus_order():
    expected = _penalised_gradients("cpu")
    for _ in range(3):
        assert_same_bits(_penalised_gradients("cuda"), expected)


def test_a_graph_of_gradients_is_refused_on_autograds_threads():
    with (
        ThreadPoolExecutor(1) as pool,
        pytest.raises(sb.UnsupportedError, match="create_graph=True on a GPU"),
    ):
        _penalised_gradients("cuda", lambda work: pool.submit(work).result())


def test_indices_from_the_host_may_repeat_their_memory():
    def put(x, rows):
        x[torch.arange(3)[:, None].expand(3, 4), torch.arange(4)] = rows
        return x

    assert_as_on_cpu(put, values(3, 5), values(3, 4))


def test_a_block_allows_and_counts_in_the_backward_pass():
    x = values(5).cuda().requires_grad_()
    with stand_in.stock_bits():
        with sbt.invariant(allow=["special_i0e"]):
            y = torch.special.i0e(x)
        with sbt.invariant(), pytest.raises(sb.UnsupportedError, match="special_i1e"):
            y.backward(x.detach(), retain_graph=True)
        with sbt.invariant(allow=["special_i1e"]) as block:
            y.backward(x.detach())
    assert block.stock_ops == {"special_i1e": 1}


@needs_two_devices
def test_a_model_across_two_devices():
    expected, model = _network().eval(), _network().eval()
    model[0].to("cuda:1"), model[3].to("cuda:0")
    x = values(3, 9)
    with sbt.invariant():
        expected(x).sum().backward()
        model[3](model[:3](x.to("cuda:1")).to("cuda:0")).sum().backward()
        with pytest.raises(RuntimeError, match=r"cuda|GPU"):
            model(x.to("cuda:1"))
    _assert_same_gradients(model, expected)


@needs_stand_in
def test_each_launch_is_on_its_tensors_device_and_stream():
    emulator = stand_in.state.emulator
    for index in (1, 0):
        x = values(3, 9).to(f"cuda:{index}")
        with sbt.invariant():
            x.tanh()  # the first op on a device tests it
            emulator.launches.clear()
            assert (torch.tensor(2.0) * x @ x.T).device == x.device
        assert set(emulator.launches) == {(index, emulator.streams[index])}


@needs_two_devices
def test_data_parallel_is_refused():
    model, x = nn.DataParallel(_network().cuda(), [0, 1]), values(4, 9).cuda()
    with sbt.invariant(), pytest.raises(sb.UnsupportedError, match=r"nn\.DataParallel"):
        model(x)


def _stepped(make, weight, grads):
    weight = nn.Parameter(weight)
    optimiser = make([weight])
    for grad in grads:
        weight.grad = grad.clone()
        optimiser.step()
    return weight, [x for x in optimiser.state[weight].values() if getattr(x, "ndim", 0)]


_SLOW = pytest.mark.slow
_KINDS = [optim.AdamW, optim.SGD, optim.Adagrad, optim.RAdam, optim.NAdam]
_RARER = [optim.Adam, optim.Adadelta, optim.Adamax, optim.ASGD, optim.RMSprop]


@pytest.mark.parametrize("kind", [*_KINDS, *(pytest.param(kind, marks=_SLOW) for kind in _RARER)])
def test_an_optimisers_default_is_the_cpus(kind):
    make = partial(kind, lr=0.3, weight_decay=0.1)
    assert_as_on_cpu(partial(_stepped, make), values(37), values(7, 37), waits=kind is optim.ASGD)


def test_the_foreach_code_does_differ_and_stays_the_default_outside_a_block():
    with sbt.invariant():
        forms = [partial(optim.NAdam, lr=0.3, foreach=foreach) for foreach in (False, True)]
        assert not same_bits(*(_stepped(make, values(37), values(7, 37))[0] for make in forms))
    from torch.optim.optimizer import _default_to_fused_or_foreach

    assert _default_to_fused_or_foreach([values(3).cuda()], False) == (False, True)


@pytest.mark.parametrize(
    "dtype", [torch.float32, *(pytest.param(t, marks=_SLOW) for t in (torch.float64, torch.bfloat16))]
)
@pytest.mark.parametrize(
    "make",
    [
        partial(optim.AdamW, foreach=True),
        partial(optim.AdamW, fused=True),
        partial(optim.AdamW, fused=True, lr=torch.tensor(0.3)),
        partial(optim.Adam, fused=True, amsgrad=True, betas=(0.001, 0.0), weight_decay=0.1),
        partial(optim.SGD, fused=True, lr=torch.tensor(0.3), momentum=0.9),
        partial(optim.Adagrad, fused=True, lr_decay=0.1),
    ],
)
def test_foreach_and_fused_steps(make, dtype):
    if make.func is optim.Adagrad and torch.__version__ < "2.13":
        pytest.skip("torch has no fused Adagrad on CUDA yet")
    waits = "lr" in make.keywords  # torch uploads it
    arguments = values(37, dtype=dtype), values(8, 37, dtype=dtype)
    assert_as_on_cpu(partial(_stepped, make), *arguments, waits=waits)


def test_a_capturable_step_is_close_to_the_plain_one():
    weight, grads = values(37), values(3, 37)
    with sbt.invariant():
        found = _stepped(partial(optim.AdamW, capturable=True), weight.cuda(), grads.cuda())[0]
    torch.testing.assert_close(found.cpu(), _stepped(optim.AdamW, weight, grads)[0])


@pytest.mark.parametrize("fused", [False, True])
def test_loss_scaling_skips_the_step_that_overflows(fused):
    def function(weight, rows):
        weight = nn.Parameter(weight)
        optimiser, history = optim.AdamW([weight], fused=fused), []
        scaler = torch.amp.GradScaler(weight.device.type, init_scale=300.0)
        for row in rows:
            optimiser.zero_grad()
            scaler.scale((weight * row).sum()).backward()
            scaler.step(optimiser)
            scaler.update()
            history.append(weight.detach().clone())
        return history

    rows = values(4, 37)
    rows[2, 5] = torch.inf
    assert_as_on_cpu(function, values(37), rows, waits=not fused)


def test_an_average_of_weights():
    def function(model):
        average = optim.swa_utils.AveragedModel(model)
        for factor in (1.1, 0.7, 1.3):
            with torch.no_grad():
                model.weight.mul_(factor)
            average.update_parameters(model)
        return average.module.weight

    assert_as_on_cpu(function, nn.Linear(9, 9), waits=True)


@pytest.mark.parametrize("columns", [2, 1])
@pytest.mark.parametrize("rows", [1, 15, 16, 17, 25])
def test_each_slice_of_a_batched_product_is_the_unbatched_product(set_flag, rows, columns):
    set_flag(torch.backends.cuda.matmul, "allow_tf32", True)
    random = np.random.RandomState(0)
    x, c = (torch.from_numpy(random.uniform(-1, 1, shape)).float() for shape in [(1, rows, 5), (5, columns)])
    exact = x[0].double() @ c.double()
    with sbt.invariant():
        alone = x[0] @ c
        x, c = x.cuda(), c.cuda()
        products = [x[0] @ c, *(x @ c), *(x.tile(2, 1, 1) @ c), *(x.tile(2, 1, 1) @ torch.stack([c, c]))]
    assert (alone - exact).abs().max() < 1e-6
    for product in products:
        assert_same_bits(product.cpu(), alone)


@torch.no_grad()
def test_a_compiled_model_that_moves_to_the_gpu_keeps_its_bits():
    model, x = nn.Sequential(nn.Linear(300, 30), nn.GELU()), torch.randn(3, 300)
    fast = sbt.compile(model, freeze=True)
    expected = fast(x)
    assert not same_bits(expected, model(x))
    found = fast.cuda()(x.cuda())
    assert found.is_cuda
    assert_same_bits(found.cpu(), expected)
