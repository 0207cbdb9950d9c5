"""The stand-in sees each kind of fault that it is there for. Each is planted in the front end."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F
from cuda.front_end import stand_in
from cuda.front_end.support import assert_as_on_cpu, awkward, indices, needs_stand_in, values

import samebits as sb
from samebits._ops.table import Entry, Kind
from samebits.torch import _modes
from samebits.torch._table import CUDA_ENTRIES, ENTRIES, FUNCTIONS

pytestmark = needs_stand_in
aten = torch.ops.aten


@pytest.fixture
def plant(monkeypatch):
    """Changes what an op does on CUDA."""
    monkeypatch.setattr(_modes, "_cuda_routes_by_id", {})

    def change(name, handler=None):
        entry = dataclasses.replace(ENTRIES["tanh"], handler=handler) if handler else Entry(Kind.EXACT, "")
        monkeypatch.setitem(CUDA_ENTRIES, name, entry)

    return change


@pytest.mark.parametrize(
    ("name", "function", "arguments", "reason"),
    [
        ("div", lambda x: x / 3, [values(5)], "rounds in its own way"),
        ("sort", lambda x: x.sort(stable=True), [awkward(40)], "reads the sign"),
        ("median.dim", lambda x: x.median(0), [indices(3, 9)], "break ties"),
        ("scatter.src", lambda x, i: x.scatter(0, i, x), [values(9), indices(3, 9)], "race"),
        ("uniform_", torch.Tensor.uniform_, [values(5)], "CUDA generator"),
    ],
)
def test_an_op_that_wrongly_passes_through(plant, name, function, arguments, reason):
    plant(name)
    with pytest.raises(stand_in.StockBitsError, match=reason):
        assert_as_on_cpu(function, *arguments)


def test_a_tensor_that_is_made_on_the_host(plant):
    plant("tanh", lambda x: x.where(torch.ones(x.shape, dtype=torch.bool), x))
    with pytest.raises(RuntimeError, match="same device"):
        assert_as_on_cpu(torch.tanh, values(5))


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x[0].item(),
        lambda x: bool(x[0]),
        torch.Tensor.tolist,
        torch.Tensor.cpu,
        torch.Tensor.nonzero,
        lambda x: x.numpy(force=True),
        lambda x: x[x > 0],
        lambda x: x[[0, 1]],
        lambda x: x.new_tensor([1.0]),
    ],
)
def test_a_hidden_synchronisation(plant, wait):
    plant("tanh", lambda x: (wait(x), x)[1])
    with pytest.raises(RuntimeError, match="synchronizing"):
        assert_as_on_cpu(torch.tanh, values(5))


@pytest.mark.parametrize(
    ("function", "arguments", "route"),
    [
        (F.dropout, [values(5)], "native_dropout"),
        (F.scaled_dot_product_attention, [values(1, 1, 3, 8)] * 3, "efficient_attention"),
    ],
)
def test_a_route_of_cudas_own(monkeypatch, function, arguments, route):
    monkeypatch.delitem(FUNCTIONS, function)
    with pytest.raises(sb.UnsupportedError, match=route):
        assert_as_on_cpu(function, *arguments, gradients=True)


def test_every_op_that_passes_through_has_been_audited():
    """A new exact op in the table needs a look at its CUDA kernel, and a rule in stock_rules.py."""
    from samebits.torch import _routes
    from samebits.torch._cuda.stock import CUDA

    passing = {
        stand_in.stock_rules.name_of(op)
        for op in stand_in.ops_with_a_cuda_kernel()
        if _routes.is_exact(op, CUDA) and not op.is_view and not op.name().startswith("aten::_foreach_")
    }
    assert len(passing) > 60
    assert passing - stand_in.stock_rules.AUDITED - stand_in.WITHOUT_ARITHMETIC == set()
