"""A compiled model's gradients are those of `wrap`, to the order of their sums."""

import pytest
import torch
import torch.nn.functional as F
from bits import same_bits
from pytorch.compiling import PLAN, Call, assert_same_run, logged, twins
from pytorch.support import normal
from torch import nn
from torch.utils.checkpoint import checkpoint

import samebits as sb
import samebits.torch as sbt


@pytest.fixture
def log():
    with logged() as lines:
        yield lines


def perceptron():
    return nn.Sequential(nn.Linear(6, 9), nn.GELU(), nn.Dropout(0.3), nn.LayerNorm(9), nn.Linear(9, 6))


def image_model():
    first = nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    last = nn.GroupNorm(2, 4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)
    return nn.Sequential(*first, *last)


@pytest.mark.parametrize(
    ("build", "shape", "dtype"),
    [
        (perceptron, (5, 6), torch.float32),
        (perceptron, (6,), torch.bfloat16),
        (image_model, (3, 6, 8), torch.float32),
        (lambda: nn.TransformerEncoderLayer(8, 2, 12, batch_first=True), (5, 8), torch.float32),
    ],
    ids=["perceptron", "bfloat16", "images", "encoder"],
)
def test_training_ends_in_the_same_weights_and_buffers(build, shape, dtype, log):
    def train(model):
        optimiser, results = torch.optim.AdamW(model.parameters()), []
        for rows in (4, 7, 2):
            x = normal(rows, *shape, dtype=dtype).requires_grad_()
            optimiser.zero_grad()
            with sbt.invariant():
                (y := model(x)).square().mean().backward()
                optimiser.step()
            results += [y, x.grad]
        return results

    assert_same_run(train, twins(build().to(dtype)))
    assert log == [PLAN]


def test_hooks_and_both_modes_of_a_frozen_model_follow_its_training(log):
    def train(model):
        seen = []
        model[1].register_forward_hook(lambda module, args, y: y * 1.5)
        model[0].weight.register_hook(seen.append)
        optimiser = torch.optim.SGD(model.parameters(), 0.1, fused=True)
        for _ in range(2):
            model.train()(normal(4, 3, 6, 8)).backward(normal(4, 2))
            optimiser.step()
            with torch.no_grad():
                seen.append(model.eval()(normal(4, 3, 6, 8)))
        return seen

    assert_same_run(train, twins(image_model(), freeze=True))
    assert log == [PLAN] * 2


def test_a_backward_hook_that_comes_later_is_seen():
    def run(model):
        for step in range(3):
            if step == 2:
                model[1].register_full_backward_hook(lambda module, dx, dy: (dx[0] * 3,))
            model(normal(3, 4)).backward(normal(3, 4))

    assert_same_run(run, twins(nn.Sequential(nn.Linear(4, 4), nn.Tanh())))


def test_gradients_are_near_stocks():
    model, x = perceptron().eval().double(), normal(4, 6, dtype=torch.float64).requires_grad_()
    found = [
        torch.autograd.grad(each(x).sin().sum(), [x, *model.parameters()])
        for each in (sbt.compile(model), model)
    ]
    torch.testing.assert_close(*found)


def _tied(self, x):
    return (x @ self.weight).tanh() @ self.weight + x * x.sigmoid()


def test_terms_from_inside_and_outside_add_in_the_eager_order(log):
    def run(model, join=False):
        x = normal(50, 20).requires_grad_()
        inner = x.view_as(x) if join else x
        with sbt.invariant():
            y = x.sin() + model(model(inner) * x) + x.exp() + model.weight.cos().sum()
        y.backward(normal(50, 20))  # outside the block
        return x.grad

    models = twins(Call(_tied, weight=nn.Parameter(normal(20, 20))))
    assert_same_run(run, models)
    assert log == [PLAN]
    gradients = []
    for join in (False, True):  # as if the call's terms were summed first
        torch.manual_seed(0)
        gradients.append(run(models[1], join))
    assert not same_bits(*gradients)


def _heads(self, x):
    a, b = (y := self.body(x)).chunk(2, -1)
    return y.exp(), self.head(a), b * torch.inf, y > 0, y.detach() * 2


@pytest.mark.parametrize("used", [[0], [1], [0, 1]])
def test_an_unused_output_adds_nothing(used, log):
    def run(model):
        outputs = model(normal(3, 4))
        torch.autograd.backward([outputs[i] for i in used], [normal(*outputs[i].shape) for i in used])
        assert model.body.weight.grad.isfinite().all()
        assert (model.head.weight.grad is None) == (used == [0])
        return outputs

    assert_same_run(run, twins(Call(_heads, body=nn.Linear(4, 4), head=nn.Linear(2, 2))))
    assert log == [PLAN]


def test_autograds_rules_for_saved_tensors_hold(log):
    def run(model):
        x = normal(3, 4)
        y = model(x, other := normal(3, 4))
        other.zero_()  # the graph has its own copy
        y.mul_(2)
        for keep in (True, False):
            y.backward(torch.ones(3, 4), retain_graph=keep)
        with pytest.raises(RuntimeError, match="backward through the graph a second time"):
            y.backward(torch.ones(3, 4))
        y = model(x, other)
        x.add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.backward(torch.ones(3, 4))

    assert_same_run(run, twins(Call(lambda self, x, other: self.a(x) * other.clone(), a=nn.Linear(4, 4))))
    assert log == [PLAN]


def test_a_weight_that_stops_training_gets_no_gradient(log):
    def run(model):
        model(normal(3, 4)).backward(torch.ones(3, 4))
        model.zero_grad()
        model[0].weight.requires_grad_(False)
        model[0].bias.data += 1
        model(normal(3, 4)).backward(torch.ones(3, 4))

    assert_same_run(run, twins(nn.Sequential(nn.Linear(4, 4), nn.Tanh()), freeze=True))
    assert log == [PLAN] * 2


class _Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad.exp() * 2


def _hooked(self, x):
    y = self.inner(x)
    y.register_hook(lambda grad: grad * 3)
    return y.tanh()


def _written_view(self, x):
    y = self.inner(x)
    y[:, 0] *= 2
    return y


AROUND = {
    "function": lambda self, x: _Doubling.apply(self.inner(x)),
    "checkpoint": lambda self, x: checkpoint(self.inner, x, use_reentrant=False),
    "reentrant": lambda self, x: checkpoint(self.inner, x, use_reentrant=True),
    "hook": _hooked,
    "written view": _written_view,
    "loss": lambda self, x: F.cross_entropy(self.inner(x), torch.arange(len(x)), reduction="none"),
}


@pytest.mark.parametrize("name", AROUND)
def test_autograds_other_features_keep_their_bits(name):
    def run(model):
        y = model(x := normal(4, 6).requires_grad_())
        y.backward(normal(*y.shape))
        return y, x.grad

    assert_same_run(run, twins(Call(AROUND[name], inner=nn.Sequential(nn.Linear(6, 6), nn.Dropout()))))


def test_a_recurrent_layer_trains():
    assert_same_run(lambda model: model(normal(4, 3, 5))[0].backward(normal(4, 3, 6)), twins(nn.LSTM(5, 6)))


def test_seeded_names_the_same_draws():
    def run(model):
        model(normal(3, 6))
        with sbt.seeded(model, 7, step=2, rows=[4, 9, 1]):
            y = model(normal(3, 6))
            y.sum().backward()
        return y

    assert_same_run(run, twins(perceptron()))


def test_a_second_derivative_is_refused():
    x = normal(3, 4).requires_grad_()
    y = sbt.compile(nn.Tanh())(x)
    with pytest.raises(sb.UnsupportedError, match="no second derivative"):
        torch.autograd.grad(y, x, torch.ones(3, 4), create_graph=True)
    with torch.autocast("cpu"), pytest.raises(sb.UnsupportedError, match="outside autocast"):
        y.backward(torch.ones(3, 4))
