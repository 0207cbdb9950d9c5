"""One seed gives one result on both devices."""

from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from cuda.front_end.support import assert_as_on_cpu, indices, values
from torch import nn

import samebits as sb
import samebits.torch as sbt

_DRAWS = {
    "factories": lambda x: [
        torch.rand(x.shape, device=x.device),
        torch.randn(x.shape, device=x.device),
        torch.randint(-3, 9, x.shape, device=x.device),
        torch.rand(x.shape, out=torch.empty_like(x)),
    ],
    "like": lambda x: [torch.rand_like(x), torch.randn_like(x.mT), torch.randint_like(x, 9)],
    "in place": lambda x: [x.clone().exponential_(1.7), x.clone().cauchy_(), x.long().geometric_(0.3)],
    "by a tensor": lambda x: [x.sigmoid().bernoulli(), torch.normal(x, x.abs())],
    "dropout": lambda x: [F.dropout(x, 0.3), torch.native_dropout(x, 0.3, True)],
    "multinomial": lambda x: [x[:, 0].abs().multinomial(*how) for how in ((1,), (5, True), (5, False))],
}


class _Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.mark.parametrize("name", _DRAWS)
def test_from_the_generator(name):
    assert_as_on_cpu(_DRAWS[name], values(3, 5, 19))


@pytest.mark.parametrize("layout", ["row position feature", "position row feature"])
@pytest.mark.parametrize("name", _DRAWS)
def test_from_streams(name, layout):
    def function(x):
        model = _Calling(_DRAWS[name])
        layouts = {"": [layout, "row feature"]}
        with sbt.seeded(model, 7, step=3, rows=[70, -1, 2**40], layouts=layouts):
            return model(x)

    assert_as_on_cpu(function, values(3, 3, 3 if name == "like" else 19))


@pytest.mark.parametrize("is_seeded", [False, True])
def test_draws_that_reject_are_made_on_the_host(is_seeded):
    def function(x):
        with sbt.seeded(nn.Identity(), 7, step=3, rows=[70, -1, 5]) if is_seeded else nullcontext():
            a = x * x * 30
            return (
                torch._standard_gamma(a),
                torch._sample_dirichlet(a),
                torch.poisson(a),
                torch.binomial(a, x.sigmoid()),
            )

    assert_as_on_cpu(function, values(3, 5, 19), waits=True)


def test_their_gradients_stay_on_the_device():
    def function(x):
        a = x * x * 30
        return torch._standard_gamma_grad(a, x.exp()), torch._dirichlet_grad(x.sigmoid(), a, a + x.exp())

    assert_as_on_cpu(function, values(3, 19))


def test_streams_in_a_packed_layer():
    def function(layer, x):
        with sbt.seeded(layer, 7, step=3, rows=[70, -1, 5]):
            return layer(nn.utils.rnn.pack_padded_sequence(x, [4, 2, 1], batch_first=True))[0].data

    assert_as_on_cpu(function, nn.LSTM(5, 3, 2, dropout=0.3), values(3, 4, 5))


def test_rows_and_positions_may_be_on_the_device():
    def function(x, rows, positions):
        model = nn.Dropout(0.3)
        with sbt.seeded(model, 7, step=rows[0], rows=rows, positions=positions):
            return model(x)

    assert_as_on_cpu(function, values(3, 5, 9), torch.tensor([4, 9, 2]), indices(9, 3, 5), waits=True)


def test_a_generator_on_the_host_serves_the_device():
    def function(x):
        own = torch.Generator().manual_seed(5)
        return torch.randperm(9, generator=own, device=x.device), x.normal_(generator=own)

    assert_as_on_cpu(function, values(19))


@pytest.mark.parametrize(
    "draw",
    [
        lambda x, own: x.uniform_(generator=own),
        lambda x, own: x.bernoulli_(x, generator=own),
        lambda x, own: torch.rand(3, device="cuda", generator=own),
        lambda x, own: torch.poisson(x, own),
        lambda x, own: x.multinomial(2, True, generator=own),
    ],
)
def test_a_cuda_generator_is_refused(draw):
    x = torch.full((3,), 0.5).cuda()
    with sbt.invariant(), pytest.raises(sb.UnsupportedError, match="cannot draw from a CUDA generator"):
        draw(x, torch.Generator("cuda"))


def test_a_cuda_graph_cannot_hold_a_draw(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with sbt.invariant(), pytest.raises(sb.UnsupportedError, match="CUDA graph"):
        torch.rand(3, device="cuda")
