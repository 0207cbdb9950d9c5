"""The optimisers' shortcut has the bits of their single-tensor code."""

import pytest
import torch
from bits import assert_same_bits, same_bits
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.optim import SGD, Adam, AdamW
from torch.utils._python_dispatch import TorchDispatchMode

import samebits.torch as sbt
from samebits.torch._modes import DispatchMode


def noise(*shape, dtype=torch.float32):
    """Uniform, since those draws are stock's."""
    return (torch.rand(shape, dtype=torch.float64) - 0.5).to(dtype)


def train(kind, dtype=torch.float32, turned=False, **options):
    """The parameters and the state after three steps, of which the second skips a parameter."""
    torch.manual_seed(0)
    params = [noise(*shape, dtype=dtype) for shape in ((30, 7), (), (0,), (33,))]
    params = [(x.t() if turned else x).requires_grad_() for x in params]
    optimiser = kind(params, **options)
    for step in range(3):
        optimiser.zero_grad()
        for x in params[step % 2 :]:
            x.grad = noise(*x.shape, dtype=dtype)
        optimiser.step()
    return [*params, *(x for state in optimiser.state.values() for x in state.values() if x is not None)]


BETA = st.sampled_from([0.0, 0.3, 0.5, 0.9, 0.999])
COMMON = {
    "lr": st.sampled_from([0, 1e-3, 0.7, 1]),
    "weight_decay": st.sampled_from([0, 0.1, 1]),
    "maximize": st.booleans(),
    "dtype": st.sampled_from([torch.float32, torch.float64, torch.float32, torch.bfloat16]),
    "turned": st.sampled_from([False, False, False, True]),
}
ADAM = {"kind": st.sampled_from([Adam, AdamW]), "betas": st.tuples(BETA, BETA), **COMMON}


@settings(max_examples=60)
@given(
    st.fixed_dictionaries(ADAM, optional={"amsgrad": st.booleans(), "eps": st.just(0.1)})
    | st.fixed_dictionaries({"kind": st.just(SGD), "momentum": BETA, "dampening": BETA, **COMMON})
    | st.fixed_dictionaries({"kind": st.just(SGD), "momentum": st.just(0.9), "nesterov": st.just(True)})
)
def test_any_options_give_the_single_tensor_bits(options):
    with sbt.invariant():
        pairs = list(zip(train(**options), train(**options, foreach=False), strict=True))
    for got, expected in pairs:
        assert_same_bits(got, expected)


@pytest.mark.parametrize("kind", [AdamW, SGD])
def test_it_runs_only_in_a_block_that_nothing_else_watches(kind, monkeypatch):
    seen, run = [], DispatchMode._run
    monkeypatch.setattr(DispatchMode, "_run", lambda mode, op, *rest: seen.append(op) or run(mode, op, *rest))

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return func(*args, **kwargs or {})

    with sbt.invariant():
        ours = train(kind, lr=0.3)
        assert torch.ops.aten.add_.Tensor not in seen
        with Watcher():
            train(kind, lr=0.3)
        assert torch.ops.aten.add_.Tensor in seen
    stock = train(kind, lr=0.3)
    assert_same_bits(stock[0], train(kind, lr=0.3, foreach=False)[0])
    torch.testing.assert_close(ours, stock)
    assert kind is SGD or not same_bits(ours[0], stock[0])


def test_torchs_compiler_still_takes_a_step_whole():
    x, graphs = noise(3).requires_grad_(), []
    x.grad, before = torch.ones(3), x.detach().clone()
    optimiser = Adam([x], lr=0.5)
    torch.compile(lambda: optimiser.step(), backend=lambda graph, _: graphs.append(graph) or graph)()
    assert len(graphs) == 1
    torch.testing.assert_close(x, before - 0.5)


@pytest.mark.parametrize("kind", [Adam, SGD])
def test_autograd_hears_of_the_write(kind):
    x = noise(3).requires_grad_()
    x.grad = noise(3)
    with sbt.invariant():
        y = (x * x).sum()
        kind([x]).step()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.backward()
