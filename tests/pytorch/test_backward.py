"""A graph that was built in the block keeps its bits when its backward pass runs after the block."""

import pytest
import torch
from bits import assert_same_bits, same_bits
from pytorch.support import is_on, normal
from torch import nn
from torch.utils.checkpoint import checkpoint

import samebits as sb
import samebits.torch as sbt


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x @ x

    @staticmethod
    def backward(context, grad):
        (x,) = context.saved_tensors
        return grad @ x.T + x.T @ grad


def written_through_a_view(x):
    y = x @ x
    y[:9] *= y[9:18].clone()
    return y


def written_into_an_old_tensor(x, buffer):
    buffer[:] = x @ x
    return buffer


GRAPHS = {
    "products": lambda x, buffer: (x @ x).exp() @ x,
    "a view": lambda x, buffer: (x @ x).T[1:],
    "one of several outputs": lambda x, buffer: (x @ x).chunk(2)[1],
    "in place": lambda x, buffer: (x @ x).mul_(3),
    "through a view": lambda x, buffer: written_through_a_view(x),
    "into an old tensor": written_into_an_old_tensor,
    "a custom function": lambda x, buffer: Square.apply(x),
    "a checkpoint": lambda x, buffer: checkpoint(lambda y: (y @ y).exp() @ y, x, use_reentrant=False),
    "a reentrant checkpoint": lambda x, buffer: checkpoint(
        lambda y: (y @ y).exp() @ y, x, use_reentrant=True
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_the_gradient_is_the_same_inside_and_after_the_block(name):
    inside, after, stock = (x.clone().requires_grad_() for x in [normal(70, 70) / 10] * 3)
    buffers = [torch.zeros(70, 70) for _ in range(3)]
    with sbt.invariant():
        y = GRAPHS[name](inside, buffers[0])
        grad = normal(*y.shape)
        y.backward(grad)
    with sbt.invariant():
        y = GRAPHS[name](after, buffers[1])
    y.backward(grad)
    assert not is_on()
    assert_same_bits(after.grad, inside.grad)
    GRAPHS[name](stock, buffers[2]).backward(grad)
    assert not same_bits(stock.grad, inside.grad)
    torch.testing.assert_close(after.grad, stock.grad, rtol=1e-4, atol=1e-4)


def test_a_wrapped_models_input_gradient_is_the_same_alone_and_in_a_batch():
    model, x = sbt.wrap(nn.GRU(70, 33)), normal(5, 9, 70).requires_grad_()
    together, alone = (torch.autograd.grad(model(x[:, :rows])[0].sum(), x)[0][:, 0] for rows in (9, 1))
    assert_same_bits(alone, together)


def test_nodes_from_outside_the_block_stay_stock():
    x, seen = normal(4, 4).requires_grad_(), []
    before = torch.fft.rfft(x).abs()
    before.register_hook(lambda grad: seen.append(is_on()))
    with sbt.invariant():
        y = before @ before.T
    torch.fft.rfft(y).abs().sum().backward()
    assert seen == [False]


def test_the_world_stays_closed_and_allowances_stay_valid():
    class Spectrum(Square):
        @staticmethod
        def backward(context, grad):
            return torch.linalg.eig(grad)[1].real

    x = normal(3, 3).requires_grad_()
    with sbt.invariant(allow=["linalg_eig"]) as block:
        allowed = Spectrum.apply(x)
    with sbt.invariant():
        refused = Spectrum.apply(x)
    allowed.sum().backward()
    assert block.stock_ops == {"linalg_eig": 1}
    with pytest.raises(sb.UnsupportedError, match="linalg_eig"):
        refused.sum().backward()
    assert not is_on()


class Tanh(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x.tanh()

    @staticmethod
    def setup_context(context, inputs, output):
        context.save_for_backward(*inputs)

    @staticmethod
    def backward(context, grad):
        return grad / context.saved_tensors[0].cosh() ** 2


def second_derivative(f, x):
    x = x.clone().requires_grad_()
    (first,) = torch.autograd.grad(f(x).sum(), x, create_graph=True)
    return torch.autograd.grad(first, x, x.detach())[0]


def total(f):
    return lambda x: f(x).sum()


TRANSFORMS = {
    "grad": lambda f, x: torch.func.grad(total(f))(x),
    "vjp": lambda f, x: torch.func.vjp(f, x)[1](x[:, :33])[0],
    "jacrev": lambda f, x: torch.func.jacrev(f)(x[0]),
    "vmap of grad": lambda f, x: torch.vmap(torch.func.grad(total(f)))(x),
    "grad of vmap": lambda f, x: torch.func.grad(total(torch.vmap(f)))(x),
    "grad of grad": lambda f, x: torch.func.grad(total(torch.func.grad(total(f))))(x),
    "hessian": lambda f, x: torch.func.hessian(total(f))(x[0]),
    "create_graph": second_derivative,
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("last", [torch.tanh, Tanh.apply], ids=["op", "custom function"])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_through_wrap_has_the_blocks_bits(name, last):
    if name == "hessian" and last is not torch.tanh:
        pytest.skip("the custom function has no forward derivative")
    layer, x = nn.Linear(70, 33), normal(5, 70)

    def model(x):
        return last(layer(x))

    with sbt.invariant():
        expected = TRANSFORMS[name](model, x)
    stock = TRANSFORMS[name](model, x)
    assert_same_bits(TRANSFORMS[name](sbt.wrap(model), x).detach(), expected.detach())
    assert not same_bits(stock.detach(), expected.detach())
    torch.testing.assert_close(expected, stock)


def test_a_jagged_backward_pass_through_wrap_has_the_blocks_bits():
    model, values = nn.Sequential(nn.Linear(70, 33), nn.GELU()), normal(9, 70).requires_grad_()

    def gradient(model):
        rows = torch.nested.nested_tensor_from_jagged(values, torch.tensor([0, 2, 9]))
        return torch.autograd.grad(model(rows).values().sum(), values)[0]

    with sbt.invariant():
        expected = gradient(model)
    assert_same_bits(gradient(sbt.wrap(model)), expected)
    assert not same_bits(gradient(model), expected)
    torch.testing.assert_close(gradient(model), expected)
