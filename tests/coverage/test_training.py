"""Training ends in the same weights everywhere, and every spelling of a step gives the same bits."""

import copy
import functools

import pytest
import torch
import torch.nn.functional as F
from bits import assert_same_bits, same_bits
from pytorch.support import every_dtype, normal, own_threads, torch_threads
from torch import nn
from torch.utils.checkpoint import checkpoint
from workloads import runs

import samebits.torch as sbt
from samebits._ops import primitives

every_run = pytest.mark.parametrize("name", runs.RUNS)


@functools.cache
def on_one_thread(name, steps):
    with torch_threads(1):
        return runs.train(name, steps)


@every_run
def test_the_loss_falls_as_on_stock(name):
    ours, stock = on_one_thread(name, 20), runs.train(name, 20, torch.enable_grad)
    start, end, stock_end = ours["losses"][0], sum(ours["losses"][-5:]) / 5, sum(stock["losses"][-5:]) / 5
    assert end < 0.6 * start
    assert abs(end - stock_end) < 0.15 * start  # on some CPUs, stock draws other dropout masks
    assert ours["weights"] != stock["weights"]


@every_run
@pytest.mark.parametrize("threads", [lambda: torch_threads(2), lambda: own_threads(3)], ids=["2", "3"])
def test_the_thread_count_does_not_change_the_weights(name, threads):
    with threads():
        assert runs.train(name, 20) == on_one_thread(name, 20)


@pytest.mark.parametrize(
    ("steps", "names"), [(20, "lstm cnn"), (2, "minilm"), pytest.param(20, "minilm", marks=pytest.mark.slow)]
)
def test_a_cpu_without_vectors_ends_in_the_same_weights(script, steps, names):
    expected = {name: on_one_thread(name, steps) for name in names.split()}
    assert script("workloads/runs.py", steps, *expected, plain_cpu=True) == expected


def stepped(kind, options, dtype, block=sbt.invariant):
    torch.manual_seed(1)
    params = [nn.Parameter(normal(*shape, dtype=dtype)) for shape in [(), (37,), (5, 300)]]
    optimiser = getattr(torch.optim, kind)(params, **{"lr": 0.03, **options})
    for _ in range(4):
        for param in params:
            param.grad = normal(*param.shape, dtype=dtype)
        with block():
            nn.utils.clip_grad_norm_(params, 30.0, foreach=options.get("foreach"))
            optimiser.step()
    return torch.cat([param.detach().flatten() for param in params])


@every_dtype
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "dampening": 0.1, "weight_decay": 0.1, "maximize": True}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("Adam", {"weight_decay": 0.1, "eps": 1e-3}),
        ("Adam", {"amsgrad": True, "maximize": True, "betas": (0.3, 0.5), "eps": 1e-3}),
        ("Adam", {"betas": (0.3, 0.5), "maximize": True, "eps": 1e-3}),
        ("AdamW", {"eps": 1e-3}),
        ("AdamW", {"amsgrad": True, "weight_decay": 0.3, "eps": 1e-3}),
        ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.1, "eps": 1e-3}),
    ],
)
def test_single_foreach_and_fused_steps_agree(kind, options, dtype):
    single = stepped(kind, {**options, "foreach": False}, dtype)
    assert_same_bits(stepped(kind, {**options, "fused": True}, dtype), single, "fused")
    if kind != "Adagrad":  # torch's own foreach form orders its arithmetic differently
        assert_same_bits(stepped(kind, {**options, "foreach": True}, dtype), single, "foreach")
    tolerance = 20 * torch.finfo(dtype).eps
    torch.testing.assert_close(
        single, stepped(kind, options, dtype, torch.no_grad), rtol=tolerance, atol=tolerance
    )


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_large_fused_step_on_several_threads(layout):
    start, grad = (normal(33, 65, 9, 11).contiguous(memory_format=layout) for _ in range(2))

    def after_two_steps(**options):
        param = nn.Parameter(start.clone())
        param.grad = grad
        optimiser = torch.optim.AdamW([param], **options)
        optimiser.step()
        optimiser.step()
        return param.detach()

    with own_threads(3), sbt.invariant():
        assert_same_bits(after_two_steps(fused=True), after_two_steps(foreach=False))


@pytest.mark.parametrize(
    ("grad", "message"),
    [(torch.ones(5), "one shape"), (torch.ones(8)[::2], "contiguous"), (torch.ones(4).double(), "float32")],
)
def test_the_adam_kernel_refuses_arrays_that_do_not_match(grad, message):
    with pytest.raises((TypeError, ValueError), match=message):
        primitives.adam(torch.ones(4), grad, torch.ones(4), torch.ones(4), 0.9, 0.9, 1, 1, 1e-8, -0.1)


def test_stock_fused_steps_differ():
    single, fused = (
        stepped("AdamW", {"fused": fused}, torch.bfloat16, torch.no_grad) for fused in (False, True)
    )
    assert not same_bits(single, fused)


@pytest.mark.parametrize("kind", ["SGD", "AdamW"])
def test_a_tensor_learning_rate(kind):
    single, fused = (
        stepped(kind, {"lr": torch.tensor(0.03), "fused": f}, torch.float32) for f in (False, True)
    )
    assert_same_bits(fused, single)


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize(
    "kind", ["Adadelta", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop", "Adafactor"]
)
def test_other_optimisers_agree_with_stock(kind, foreach):
    ours, stock = (
        stepped(kind, {"foreach": foreach}, torch.float32, b) for b in (sbt.invariant, torch.no_grad)
    )
    torch.testing.assert_close(ours, stock)


@pytest.mark.parametrize("fused", [False, True])
def test_loss_scaling_skips_a_step_that_overflows(fused):
    weight = nn.Parameter(torch.ones(3))
    optimiser, scaler = torch.optim.SGD([weight], 0.5, fused=fused), torch.amp.GradScaler("cpu", 4.0)
    with sbt.invariant():
        for factor in (1.0, torch.inf):
            optimiser.zero_grad()
            scaler.scale(weight.sum() * factor).backward()
            scaler.step(optimiser)
            scaler.update()
    assert (weight.tolist(), scaler.get_scale()) == ([0.5] * 3, 2.0)


def small_transformer(dropout):
    layer = nn.TransformerEncoderLayer(32, 4, 64, dropout, "gelu", batch_first=True)
    return nn.Sequential(nn.Conv1d(9, 9, 3, padding=1), nn.BatchNorm1d(9).eval(), layer, nn.Linear(32, 5))


def gradients(model, x, call=lambda model, x: model(x), block=sbt.invariant):
    model, x = copy.deepcopy(model), x.clone().requires_grad_()
    torch.manual_seed(2)
    with block():
        F.cross_entropy(call(model, x).mT.float(), torch.ones(len(x), 9).long(), reduction="sum").backward()
    return x.grad, torch.cat([param.grad.flatten() for param in model.parameters()])


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_no_bit(reentrant):
    model, x = small_transformer(0.2), normal(3, 9, 32)
    recomputed = gradients(model, x, functools.partial(checkpoint, use_reentrant=reentrant))
    for got, expected in zip(recomputed, gradients(model, x), strict=True):
        assert_same_bits(got, expected)


def test_under_autocast_an_lstm_keeps_float32_state_as_its_cells_do():
    """Stock's dtype depends on its route, and so on the CPU."""
    lstm, cell, x = torch.nn.LSTM(20, 33), torch.nn.LSTMCell(20, 33), normal(2, 17, 20)
    cell.load_state_dict({name.removesuffix("_l0"): value for name, value in lstm.state_dict().items()})
    with torch.autocast("cpu", torch.bfloat16):
        stock = cell(x[1], cell(x[0]))[0]
        with sbt.invariant():
            together, alone, by_cells = lstm(x)[0], lstm(x[:, 5:6])[0], cell(x[1], cell(x[0]))[0]
    assert_same_bits(alone, together[:, 5:6])
    assert_same_bits(by_cells, together[1])
    torch.testing.assert_close(together[1], stock, rtol=0, atol=0.02)


def test_autocast_is_invariant_and_close_to_float32():
    def lowered(model, x):
        with torch.autocast("cpu", torch.bfloat16):
            result = model(x)
        assert result.dtype is torch.bfloat16
        return result

    model, x = small_transformer(0.0), normal(17, 9, 32)
    by_row, by_weight = gradients(model, x, lowered)
    assert_same_bits(gradients(model, x[5:6], lowered)[0], by_row[5:6])
    with own_threads(3):
        assert_same_bits(gradients(model, x, lowered)[1], by_weight)
    exact = gradients(model, x, block=torch.enable_grad)[1]
    assert 0 < (by_weight - exact).norm() < 0.02 * exact.norm()
