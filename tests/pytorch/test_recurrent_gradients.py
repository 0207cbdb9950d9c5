"""The fused backward pass of LSTM and GRU layers."""

import copy
from functools import partial

import pytest
import torch
from bits import assert_same_bits
from pytorch.support import every_dtype, normal, own_threads, torch_threads
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.checkpoint import checkpoint
from variation import ISAS, using

import samebits.torch as sbt

pytestmark = pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])


def run(layer, x, first, lengths=None):
    """Every output of a layer, as [anything, rows, hidden]. `first` stacks h and c."""
    state = tuple(first) if isinstance(layer, nn.LSTM) else first[0]
    if lengths is None:
        y, last = layer(x, state)
    else:
        y, last = layer(pack_padded_sequence(x, lengths, enforce_sorted=False), state)
        y = pad_packed_sequence(y, total_length=len(x))[0]
    return torch.cat([*y.split(layer.hidden_size, -1), *(last if isinstance(last, tuple) else [last])])


def gradients(layer, x, first, lengths=None, function=run):
    """Of the input, the first state, and each parameter."""
    x, first = x.clone().requires_grad_(), first.clone().requires_grad_()
    layer.zero_grad()
    function(layer, x, first, lengths).square().sum().backward()
    return x.grad, first.grad, *(parameter.grad for parameter in layer.parameters())


def problem(kind, dtype, steps=5, rows=4, **options):
    layer = kind(7, 19, 2, bidirectional=True, dtype=dtype, **options)
    return layer, normal(steps, rows, 7, dtype=dtype), normal(2, 4, rows, 19, dtype=dtype)


@every_dtype
@pytest.mark.parametrize(("lengths", "bias"), [(None, True), ([2, 5, 1, 5], True), (None, False)])
def test_gradients_are_stocks_in_float64(kind, dtype, lengths, bias):
    layer, x, first = problem(kind, dtype, bias=bias)
    exact = gradients(copy.deepcopy(layer).double(), x.double(), first.double(), lengths)
    with sbt.invariant():
        got = gradients(layer, x, first, lengths)
    for gradient, expected in zip(got, exact, strict=True):
        assert gradient.dtype == dtype
        assert (gradient - expected).abs().max() <= 8 * torch.finfo(dtype).eps * expected.abs().max()


@every_dtype
@sbt.invariant()
def test_a_packed_rows_gradients_are_those_of_the_row_alone(kind, dtype):
    layer, x, first = problem(kind, dtype)
    lengths = [2, 5, 1, 4]
    dx, dfirst, *_ = gradients(layer, x, first, lengths)
    for row, length in enumerate(lengths):
        alone = gradients(layer, x[:length, [row]], first[:, :, [row]])
        assert_same_bits(dx[:length, [row]], alone[0])
        assert_same_bits(dfirst[:, :, [row]], alone[1])


@every_dtype
@sbt.invariant()
def test_no_setting_or_checkpoint_changes_a_gradient(kind, dtype):
    arguments = problem(kind, dtype, rows=101)
    expected = gradients(*arguments)
    results = [
        gradients(*arguments, function=partial(checkpoint, run, use_reentrant=r)) for r in (False, True)
    ]
    for setting in [torch_threads(1), torch_threads(5), own_threads(2), *map(using, ISAS)]:
        with setting:
            results.append(gradients(*arguments))
    for result in results:
        for gradient, wanted in zip(result, expected, strict=True):
            assert_same_bits(gradient, wanted)


def test_gradients_are_the_same_after_the_block(kind):
    arguments = problem(kind, torch.float32)
    inside = sbt.wrap(gradients)(*arguments)
    for gradient, expected in zip(gradients(*arguments, function=sbt.wrap(run)), inside, strict=True):
        assert_same_bits(gradient, expected)


@pytest.mark.parametrize("lengths", [None, [2, 5, 1, 4]])
def test_second_derivatives_are_stocks(kind, lengths):
    layer, x, first = problem(kind, torch.float64)

    def penalty(layer, x, first, lengths):
        return torch.autograd.grad(run(layer, x, first, lengths).square().sum(), x, create_graph=True)[0]

    with sbt.invariant():
        got = gradients(layer, x, first, lengths, penalty)
    torch.testing.assert_close(got, gradients(layer, x, first, lengths, penalty), rtol=1e-10, atol=1e-12)


@every_dtype
@sbt.invariant()
def test_the_unfused_route_has_the_fused_outputs(kind, dtype):
    class Tagged(torch.Tensor):
        """Not plain, so the layer runs in ordinary ops."""

    layer, x, first = problem(kind, dtype)
    assert_same_bits(run(layer, x.as_subclass(Tagged), first).as_subclass(torch.Tensor), run(layer, x, first))


def test_outputs_can_be_changed_in_place_and_graphs_used_twice(kind):
    layer, x = kind(7, 19, dtype=torch.float64), normal(5, 4, 7, dtype=torch.float64).requires_grad_()

    def twice():
        loss = layer(x)[0].relu_().sum()
        return [torch.autograd.grad(loss, x, retain_graph=True)[0] for _ in range(2)]

    torch.testing.assert_close(sbt.wrap(twice)(), twice())


def test_an_empty_batch_has_zero_gradients(kind):
    with sbt.invariant():
        dx, _, *of_parameters = gradients(*problem(kind, torch.float32, rows=0))
    assert dx.shape == (5, 0, 7)
    assert not any(gradient.any() for gradient in of_parameters)
