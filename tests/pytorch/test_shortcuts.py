"""Calls that skip the dispatcher without gradients give exactly what they give with them."""

import pytest
import torch
import torch.nn.functional as F
from bits import assert_same_bits
from pytorch.support import every_dtype, is_on, normal

import samebits.torch as sbt
from samebits.torch import _modes, _shortcuts
from samebits.torch._ops import recurrent_layer
from samebits.torch._table import ORDINARY_ROUTE

attend = F.scaled_dot_product_attention
FUNCTIONS, OPERATORS = "cos exp relu rsqrt sigmoid sin sqrt tanh", "add div mul pow sub"


def recur(function, x, w, gates, layers=1, batch_first=False):
    h = x.new_ones(layers, len(x) if batch_first else 6, 6)
    weights = [w.repeat(gates, 1), w.T.repeat(gates, 1), w[0].repeat(gates), w[1].repeat(gates)] * layers
    return function(x, (h, -h) if gates == 4 else h, weights, True, layers, 0.0, False, False, batch_first)


# x is [2, 4, 6, 6], and w is [6, 6].
CALLS = {
    "softmax": lambda x, w: x.softmax(1),
    "softmax with a positional dtype": lambda x, w: x.softmax(-1, torch.float32),
    "torch.softmax with a positional dtype": lambda x, w: torch.softmax(x, -1, torch.float64),
    "softmax with a dtype": lambda x, w: F.softmax(x, -1, dtype=torch.float32),
    "mean": lambda x, w: x.mean(-1, True),
    "mean of several dims": lambda x, w: x.mean((0, 2)),
    "mean of everything": lambda x, w: x.mean(dim=None),
    "mean with a dtype": lambda x, w: x.mean(1, dtype=torch.float64),
    "mean of a number": lambda x, w: w[0, 0].mean(0),
    "linear": lambda x, w: F.linear(x, w, w[0]),
    "linear of a vector weight": lambda x, w: F.linear(x, w[0]),
    "linear with a broadcast bias": lambda x, w: F.linear(x[0, 0], w, w[0, :1]),
    "addmm": lambda x, w: torch.addmm(w[0], x[0, 0], w),
    "addmm as a method": lambda x, w: w[0].addmm(x[0, 0], w),
    "addmm of a matrix": lambda x, w: w.addmm(x[0, 0], w),
    "addmm with factors": lambda x, w: torch.addmm(w[0], x[0, 0], w, beta=0.3, alpha=2),
    "layer norm": lambda x, w: F.layer_norm(x, (6,), w[0], w[1], 0.1),
    "layer norm of two dims": lambda x, w: F.layer_norm(x, (6, 6), w),
    "batch norm": lambda x, w: F.batch_norm(x, w[0, :4], w[1, :4].abs(), w[2, :4], w[3, :4]),
    "batch norm without weights": lambda x, w: F.batch_norm(x[:, :, 0], w[0, :4], w[1, :4].abs()),
    "batch norm in training": lambda x, w: F.batch_norm(x, None, None, training=True),
    "max pool": lambda x, w: F.max_pool2d(x, 3, 2, 1),
    "max pool with defaults": lambda x, w: F.max_pool2d(x, (2, 3), ceil_mode=True),
    "max pool of one image": lambda x, w: F.max_pool2d(x[0], 2),
    "LSTM": lambda x, w: torch.cat(recur(torch.lstm, x[0], w, gates=4)),
    "GRU with the batch first": lambda x, w: recur(torch.gru, x[0], w, gates=3, batch_first=True)[0],
    "GRU of two layers": lambda x, w: torch.cat(recur(torch.gru, x[0], w, gates=3, layers=2)),
    "LSTM with a square projection": lambda x, w: torch.lstm(
        x[0], (w[None], w[None]), [w.repeat(4, 1), w.repeat(4, 1), w], False, 1, 0.0, False, False, False
    )[0],
    "gelu": lambda x, w: F.gelu(x) + F.gelu(x, approximate="tanh"),
    "activations": lambda x, w: F.silu(x) + F.relu(x).sqrt() + x.sigmoid().rsqrt() + x.tanh().exp(),
    "each spelling of a function": lambda x, w: torch.stack(
        [getattr(owner, name)(x.abs()) for owner in (torch, torch.Tensor) for name in FUNCTIONS.split()]
    ),
    "each spelling of an operator": lambda x, w: torch.stack(
        [getattr(owner, name)(x.abs(), w) for owner in (torch, torch.Tensor) for name in OPERATORS.split()]
    ),
    "torch.softmax and torch.mean": lambda x, w: torch.softmax(x, 2) + torch.mean(x, 1, True),
    "zeros": lambda x, w: torch.zeros(2, 3, dtype=x.dtype),
    "activation in place": lambda x, w: (y := x.clone(), F.relu(y, True), F.silu(y, inplace=True))[0],
    "activation of integers": lambda x, w: x.long().sin(),
    "numbers": lambda x, w: 0.3 - x * 0.7 + 3 / (x + 2) / 3,
    "powers": lambda x, w: x**2 + x**3 + x.abs() ** 0.3 + 2**x + x.abs() ** w,
    "alpha": lambda x, w: x.add(w, alpha=0.3),
    "promotion": lambda x, w: x * w.float() + w[0, 0].double(),
    "promotion of a 0-d tensor": lambda x, w: w[0, 0].double() * x,
    "casts": lambda x, w: (x.double() / 3).to(x.dtype).type_as(w.half()).float(),
    "singular values": lambda x, w: torch.linalg.svdvals(x.double()),
    "eigenvalues": lambda x, w: torch.linalg.eigvalsh(x.double(), "U"),
    "dropout": lambda x, w: F.dropout(x, 0.5, False),
    "attention": lambda x, w: attend(x, x, x, is_causal=True),
    "attention with masks": lambda x, w: attend(x, x, x, w) + attend(x, x, x, w > 0, scale=0.3),
    "attention with a float32 mask": lambda x, w: attend(
        x, x, x, w.to(torch.promote_types(x.dtype, torch.float32))
    ),
    "attention in groups": lambda x, w: attend(x, x[:, :2], x[:, 2:], enable_gqa=True),
    "attention that broadcasts": lambda x, w: attend(x, x[:1, :1], x[1:, :1]),
    "attention of three dims": lambda x, w: attend(x[0], x[1], x[1]),
    "attention to no keys": lambda x, w: attend(x / 0, x[:, :, :0], x[:, :, :0]),
}


@every_dtype
@pytest.mark.parametrize("name", CALLS)
@sbt.invariant()
def test_bits_dtype_and_layout_do_not_depend_on_the_grad_mode(name, dtype):
    w = normal(6, 6, dtype=dtype)
    for x in (normal(2, 4, 6, 6, dtype=dtype), normal(2, 6, 4, 6, dtype=dtype).transpose(1, 2)):
        expected = CALLS[name](x, w)
        for grad_mode in (torch.no_grad, torch.inference_mode):
            with grad_mode():
                got = CALLS[name](x, w)
            assert_same_bits(got, expected)
            assert got.stride() == expected.stride()


# Stock refuses the first, and gives NaN for the second where the contract has 0.
UNLIKE_STOCK = ("LSTM with a square projection", "attention to no keys")


@pytest.mark.parametrize("name", [name for name in CALLS if name not in UNLIKE_STOCK])
@torch.no_grad()
def test_values_are_stocks(name):
    """Both routes end in the same kernels, so that agreeing does not make them right."""
    x, w = normal(2, 4, 6, 6, dtype=torch.float64), normal(6, 6, dtype=torch.float64)
    expected = CALLS[name](x, w)
    with sbt.invariant():
        got = CALLS[name](x, w)
    torch.testing.assert_close(got, expected)


@pytest.mark.parametrize("grad", [True, False])
def test_the_calls_take_every_shortcut_without_gradients_and_none_with_them(grad, monkeypatch):
    """Otherwise the grad modes above would compare one route with itself."""
    taken, attempt = set(), _modes.try_shortcut

    def watched(function, *rest):
        result = attempt(function, *rest)
        if result is not ORDINARY_ROUTE:
            taken.add(function)
        return result

    monkeypatch.setattr(_modes, "try_shortcut", watched)
    x, w = normal(2, 4, 6, 6), normal(6, 6)
    with torch.set_grad_enabled(grad), sbt.invariant():
        for call in CALLS.values():
            call(x, w)
    ours = {function for function, shortcut in _shortcuts._SHORTCUTS.items() if shortcut is not function}
    assert taken & ours == (set() if grad else ours)


@pytest.mark.parametrize(
    "name", ["linear", "layer norm", "batch norm", "max pool", "attention", "LSTM", "GRU of two layers"]
)
def test_a_shortcut_keeps_its_own_ops_from_the_dispatch_mode(name, monkeypatch):
    """Fails if torch's guard comes to act only when it is entered, or if a shortcut always declines."""
    x, w = normal(2, 4, 6, 6), normal(6, 6)
    seen, run = [], _modes.DispatchMode._run
    monkeypatch.setattr(
        _modes.DispatchMode, "_run", lambda mode, op, *rest: seen.append(str(op)) or run(mode, op, *rest)
    )
    with sbt.invariant():
        CALLS[name](x, w)
        with_gradients, seen = seen, []
        with torch.no_grad():
            CALLS[name](x, w)
    making_arguments = {
        "aten.abs.default",
        "aten.new_ones.default",
        "aten.permute.default",
        "aten.repeat.default",
    }
    assert set(seen) <= making_arguments
    assert not set(with_gradients) <= making_arguments


BAD_CALLS = {
    "a stride of 0": (RuntimeError, lambda x: F.max_pool2d(x, 2, 0)),
    "a number for a flag": (TypeError, lambda x: F.max_pool2d(x, 2, ceil_mode=3)),
    "too much padding": (RuntimeError, lambda x: F.max_pool2d(x, 2, padding=2)),
    "lists for statistics": (TypeError, lambda x: F.batch_norm(x, [0.0] * 4, [1.0] * 4)),
    "a number for a weight": (TypeError, lambda x: F.layer_norm(x, (6,), 2.0)),
}


@pytest.mark.parametrize("grad", [True, False])
@pytest.mark.parametrize("name", BAD_CALLS)
def test_errors_do_not_depend_on_the_grad_mode_and_leave_the_mode_on(name, grad):
    error, call = BAD_CALLS[name]
    with torch.set_grad_enabled(grad), sbt.invariant():
        with pytest.raises(error) as caught:
            call(normal(2, 4, 6, 6))
        assert caught.tb is not None and is_on()  # even while the traceback holds the frames


@sbt.invariant()
def test_results_that_are_no_views_in_stock_torch_are_none_here():
    """torch refuses `detach_` on a view, and with gradients any change to one that was made without them."""
    x, w = normal(2, 4, 6, 6), normal(6, 6)
    with torch.no_grad():
        results = [
            *recur(torch.lstm, x[0], w, gates=4),
            *recur(torch.gru, x[0], w, gates=3),
            F.max_pool2d(x.contiguous(memory_format=torch.channels_last), 2),
        ]
    shift = torch.zeros((), requires_grad=True)
    for result in results:
        result.detach_().add_(shift).sum().backward()
    assert shift.grad == sum(result.numel() for result in results)


@sbt.invariant()
def test_a_later_layer_too_wide_for_the_kernel_stays_in_the_mode(monkeypatch):
    monkeypatch.setattr(recurrent_layer, "MOST_FUSED_FEATURES", 40)
    layers, x = torch.nn.GRU(3, 32, 2, bidirectional=True), normal(5, 2, 3)
    expected = layers(x)[0]
    with torch.no_grad():
        assert_same_bits(layers(x)[0], expected)


@pytest.mark.parametrize("grad", [True, False])
def test_recurrent_functions_take_keywords(grad):
    x, h, params = normal(3, 2, 4), normal(1, 2, 4), [normal(12, 4), normal(12, 4)]
    settings = {"has_biases": False, "num_layers": 1, "dropout": 0.0, "train": False, "bidirectional": False}
    stock = torch.gru(x, h, params, *settings.values(), False)[0]
    with torch.set_grad_enabled(grad), sbt.invariant():
        dense = torch.gru(x, hx=h, params=params, **settings, batch_first=False)[0]
        sizes = torch.tensor([2, 2, 2])
        packed = torch.gru(data=x.view(6, 4), batch_sizes=sizes, hx=h, params=params, **settings)[0]
        first = torch.gru_cell(input=x[0], hx=h[0], w_ih=params[0], w_hh=params[1])
    torch.testing.assert_close(dense, stock)
    assert_same_bits(packed.view_as(dense), dense)
    assert_same_bits(first, dense[0])
