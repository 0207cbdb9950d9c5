"""`compile` gives the results of `wrap`, from plans where it can, and follows changes to the model."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from bits import assert_same_bits, same_bits
from hypothesis import given, settings
from hypothesis import strategies as st
from pytorch.compiling import PLAN, Call, assert_alike, assert_same_run, logged, twins
from pytorch.support import is_on, normal, torch_threads
from torch import nn
from torch.nn.modules.module import register_module_forward_hook
from torch.utils.flop_counter import FlopCounterMode

import samebits as sb
import samebits.torch as sbt
from samebits._ops import graph


@pytest.fixture(autouse=True)
def _no_grad():
    with torch.no_grad():
        yield


@pytest.fixture
def log():
    with logged() as lines:
        yield lines


def perceptron():
    return nn.Sequential(nn.Linear(40, 33), nn.GELU(), nn.LayerNorm(33), nn.Linear(33, 3))


def encoder():
    return nn.TransformerEncoderLayer(8, 2, 12, batch_first=True).eval()


def image_model():
    norm = nn.BatchNorm2d(4)
    norm.running_mean.normal_()
    parts = nn.Conv2d(3, 4, 3, padding=1), norm, nn.ReLU(inplace=True), nn.MaxPool2d(2)
    return nn.Sequential(*parts, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)).eval()


# How to build each, and the shape of its input for a batch size and a length.
MODELS = {
    "perceptron": (perceptron, lambda rows, length: (rows, length, 40)),
    "encoder": (encoder, lambda rows, length: (rows, length, 8)),
    "images": (image_model, lambda rows, length: (rows, 3, 6, 8)),
    "LSTM": (lambda: nn.LSTM(5, 7, 2, bidirectional=True), lambda rows, length: (length, rows, 5)),
    "GRU": (lambda: nn.GRU(5, 7, batch_first=True), lambda rows, length: (rows, length, 5)),
}


@pytest.mark.parametrize(
    ("name", "freeze", "dtype"),
    [
        *((name, name != "GRU", torch.float32) for name in MODELS),
        ("perceptron", True, torch.bfloat16),
        ("perceptron", False, torch.float64),
        ("LSTM", False, torch.float16),
    ],
)
def test_one_plan_serves_every_size(name, freeze, dtype, log):
    build, shape = MODELS[name]
    model = build().to(dtype)
    fast, eager = twins(model, freeze=freeze)
    for rows, length in [(1, 3), (3, 3), (2, 9), (33, 1), (17, 16)]:
        x = normal(*shape(rows, length), dtype=dtype)
        with torch_threads(1 + rows % 2):
            assert_alike(fast(x), eager(x))
    assert log == [PLAN]
    tolerance = 200 * torch.finfo(dtype).eps
    torch.testing.assert_close(fast(x), model(x), rtol=tolerance, atol=tolerance)


def test_a_row_keeps_its_bits_where_stock_does_not(log):
    model, x = nn.Sequential(nn.Linear(300, 300), nn.GELU()), normal(33, 300)
    fast = sbt.compile(model)
    pieces = [slice(5, 8), slice(None), slice(0, 2), slice(7, 8), slice(0, 1)]
    for rows in pieces:
        assert_same_bits(fast(x[rows]), fast(x)[rows])
    assert not all(same_bits(model(x[rows]), model(x)[rows]) for rows in pieces)
    assert log == [PLAN]


def _shared_at_one(self, x):
    y = x * 2
    y.t().contiguous().add_(1)
    return y


AT_ONE = {
    "squeeze": lambda self, x: x.squeeze().sum(0),
    "branch": lambda self, x: x + (3 if len(x) == 1 else 4),
    "slice": lambda self, x: x[:2] + x[:2].shape[0] + x[1:].sum(),
    "chunks": lambda self, x: x.chunk(2),
    "broadcast": lambda self, x: (y := x + torch.ones(4, 1)) / y.shape[0],
    "expand": lambda self, x: (x + 1).expand(4, -1),
    "write": _shared_at_one,
    "einsum": lambda self, x: torch.einsum("ij,ik->jk", -0.0 * x.abs(), x.abs()),
}


@pytest.mark.parametrize("name", AT_ONE)
@pytest.mark.parametrize("sizes", [(4, 1), (1, 4)])
def test_where_a_size_of_one_matters_it_is_compiled_apart(name, sizes, log):
    fast, eager = twins(Call(AT_ONE[name]))
    for rows in sizes:
        x = normal(rows, 3)
        assert_alike(fast(x), eager(x))
    assert set(log) == {PLAN}


def _masks(self, x):
    n = x.shape[1]
    places = torch.arange(n)
    allowed = (places[:, None] >= places) & ~(places == 1) | torch.eye(2, dtype=torch.bool)[0, 1]
    scores = (x @ x.mT).masked_fill(~allowed, -1e9).softmax(-1)
    return scores.tril(-1) + torch.ones(n, n).triu(1), (x > 0).sum(1), (x < 1).all(-1), (x == 0).any()


def _picks(self, x):
    last = (x[..., 0] > 0).long().cumsum(1)[:, -1] % 2 - 1
    rows = torch.arange(len(x))
    return x[rows, last], x[:, last], x.gather(1, last.abs()[:, None, None]), x.index_select(0, rows.flip(0))


def _moves(self, x):
    a, b = x.chunk(2, -1)
    joined = torch.cat([-b, a.double()], -1), torch.stack(x.unbind(-1)), x.repeat(2, 1, 1, 2)
    return *joined, F.pad(x, (1, 0, 0, 2), value=0.1), x.transpose(0, 2) * torch.tensor([0.1])


def _writes(self, x):
    y = x * 2
    early = y[:, :1]
    y[:, 0] = 1.5
    y.transpose(1, 2)[:, 1:3] += x[:, :1, 0:1].bfloat16()
    y.view(-1).clamp_(-1, 1.25)
    return y.sum(1), early.exp()


def _sizes(self, x):
    n = x.shape[1]
    return x.sum(1) / n, torch.arange(2, n * 3, 2) + n, torch.arange(n) * 0.1, torch.full((n,), n), n * 2 + 1


@pytest.mark.parametrize("function", [_masks, _picks, _moves, _writes, _sizes])
def test_exact_ops_have_torchs_results(function, log):
    fast, eager = twins(Call(function))
    for shape in [(3, 5, 4), (6, 4, 4)]:
        x = normal(*shape)
        assert_alike(fast(x), eager(x))
    assert log == [PLAN + ", which calls back to Python for eye (1)" * (function is _masks)]


def test_a_rare_op_is_called_back_under_the_mode(log):
    model = Call(lambda self, x: (x.sort().values.logsumexp(1), (x * 1e10).int(), x ** x.shape[0]))
    fast, eager = twins(model)
    for rows in (5, 3):  # a cube is not the elementary power
        x = normal(rows, 300)
        assert_alike(fast(x), eager(x))
    assert log == [f"{PLAN}, which calls back to Python for sort (1), logsumexp (1), _to_copy (1), pow (1)"]


def test_other_sizes_of_image_share_one_more_plan(log):
    fast, eager = twins(nn.Sequential(nn.MaxPool2d(2), nn.Tanh()))
    for size in (6, 8, 11, 6):
        x = normal(2, 3, size, size + 1).contiguous(memory_format=torch.channels_last)
        assert_alike(fast(x), eager(x))
    assert log == [PLAN, f"{PLAN}, which calls back to Python for max_pool2d_with_indices (1)"]


def test_results_share_memory_as_eager_ones_do(log):
    def views(self, x):
        y = x.exp()
        return y, y[:, 1], y.contiguous(), x.t(), x.contiguous(), (x + 1)[1:, None].expand(-1, 2, -1)

    def run(model):
        x = normal(6, 3)[2:]
        results = model(x)
        assert results[0] is results[2] and results[4] is x
        results[0].add_(1)
        x.mul_(2)
        return results

    assert_same_run(run, twins(Call(views)))
    assert log == [PLAN]


def test_inputs_buffers_and_python_objects_change_as_in_eager(log):
    def count(self, x, other, seen):
        self.total += x.sum(0)
        x.relu_()
        seen.append(x + other)
        return seen[-1] * self.total

    def run(model):
        x, seen = normal(4, 3), []
        return model(x, normal(4, 3), seen), x, seen, model(y := normal(4, 3), y[:], [])

    assert_same_run(run, twins(Call(count, total=torch.zeros(3))))
    assert log == [PLAN, "runs this call under the eager mode: an input that is changed shares its memory"]


def _replace(model):
    model[0].weight = nn.Parameter(normal(33, 40))


def _step(model):
    model[0].weight.grad = normal(33, 40)
    torch.optim.Adam([model[0].weight], fused=True).step()  # whose writes torch does not count


CHANGES = {
    "in place": lambda model: model[0].weight.mul_(2),
    "replaced": _replace,
    "new data": lambda model: setattr(model[3].bias, "data", normal(3)),
    "loaded": lambda model: model.load_state_dict(perceptron().state_dict()),
    "stepped": _step,
}


@pytest.mark.parametrize("freeze", [False, True])
def test_changed_weights_are_seen_without_a_compilation(freeze, log):
    model = perceptron()
    fast, inputs = sbt.compile(model, freeze), [normal(4, 40), normal(1, 40)]
    through_data = {} if freeze else {".data": lambda model: model[0].weight.data.add_(normal(40))}
    for name, change in (CHANGES | through_data).items():
        before = [fast(x) for x in inputs]
        change(model)
        for x, old in zip(inputs, before, strict=True):
            assert_same_bits(fast(x), sbt.wrap(model)(x), name)
            assert not same_bits(fast(x), old), name
    assert log == [PLAN]


def test_a_frozen_models_plans_share_one_packed_copy_until_it_is_compiled_again(log):
    model, inputs = nn.Linear(512, 512), [normal(3, 512), normal(2, 3, 512), normal(512)]
    fast, held = sbt.compile(model, freeze=True), []
    for x in inputs:
        fast(x)
        with mock.patch.object(graph.Plan, "__call__", autospec=True, side_effect=graph.Plan.__call__) as run:
            held.append(fast(x))
        assert run.call_args.args[0].op_names().count("packed matmul") == 1
    assert log == [PLAN] * 3
    model.weight.data.neg_()
    late = normal(1, 2, 3, 512)
    for x, before in zip(inputs, held, strict=True):
        assert_same_bits(fast(x), before)
    late[0, 0] = inputs[0]
    assert_same_bits(fast(late)[0, 0], held[0])  # a new plan, on the old copy
    assert_same_bits(sbt.compile(fast, freeze=True)(late), sbt.wrap(model)(late))
    assert not same_bits(fast(late), sbt.wrap(model)(late))


def test_a_frozen_model_reads_its_buffers_and_arguments_live():
    model = Call(lambda self, x, w: x @ w + self.shift, shift=torch.zeros(2), unused=nn.Linear(1, 1))
    fast, x, w = sbt.compile(model, freeze=True), normal(3, 4), nn.Parameter(normal(4, 2))
    fast(x, w)
    model.shift.data += 1
    w.data *= 3
    assert_same_bits(fast(x, w), sbt.wrap(model)(x, w))


def test_other_changes_to_the_model_are_seen():
    model = Call(lambda self, x: self.inner(x.to(self.inner.weight.dtype)) * self.gain, inner=nn.Linear(4, 2))
    model.gain, x = 2.0, normal(3, 4)
    fast = sbt.compile(model, freeze=True)
    for change in [
        lambda: setattr(model, "gain", 0.3),
        lambda: model.inner.register_forward_hook(lambda module, args, y: y + 1),
        model.double,
        lambda: setattr(model, "inner", nn.Linear(4, 2)),
    ]:
        before = fast(x)
        change()
        assert_same_bits(fast(x), sbt.wrap(model)(x))
        assert not torch.equal(fast(x), before)


def test_changes_that_dynamo_would_miss_are_seen(monkeypatch):
    class Scale(nn.Module):
        def forward(self, x):
            return x * 2

    model, x = nn.Sequential(nn.Linear(4, 4), Scale()), normal(3, 4)
    fast = sbt.compile(model)
    with ExitStack() as stack:
        for change in [
            lambda: monkeypatch.setattr(Scale, "forward", lambda self, x: x * 3),
            lambda: setattr(model[1], "forward", torch.neg),
            lambda: setattr(model[0].bias, "data", normal(1)),
            lambda: setattr(model[0], "__class__", type("Other", (nn.Linear,), {"forward": Scale.forward})),
            lambda: model.append(nn.Tanh()),
            lambda: stack.enter_context(register_module_forward_hook(lambda module, args, y: y + 1)),
        ]:
            before = [fast(x), fast(x)][1]
            change()
            assert_same_bits(fast(x), sbt.wrap(model)(x))
            assert not torch.equal(fast(x), before)


def test_changes_to_a_class_are_seen(log):
    class Base(nn.Module):
        factor = 2.0

        def helper(self, x):
            return x + 1

        def forward(self, x):
            return self.helper(x) * self.factor

    class Model(Base):
        pass

    fast, x = sbt.compile(Model()), torch.ones(3)
    assert fast(x)[0] == 4
    Model.unrelated = 1
    assert (fast(x)[0], log) == (4, [PLAN])
    Model.factor = 3.0
    assert fast(x)[0] == 6
    Base.helper = lambda self, x: x + 2
    assert fast(x)[0] == 9
    Base.helper.__code__ = (lambda self, x: x + 3).__code__  # as IPython's autoreload does
    assert (fast(x)[0], log) == (12, [PLAN] * 4)


def test_an_object_at_a_dead_ones_address_does_not_pass_for_it():
    model, x = Call(lambda self, x: x * self.kind.gain()), normal(3)
    fast = sbt.compile(model)
    for gain in range(4):
        model.kind = None
        gc.collect(0)
        model.kind = SimpleNamespace(gain=eval(f"lambda: {gain}"))
        assert_same_bits(fast(x), x * gain)


def _by_values(self, x):
    y = self.first(x)
    return self.second(y.exp() if y.sum() > 0 else y.sin()).sum(0)


def test_the_parts_of_a_call_that_is_not_one_graph_are_captured(log):
    parts = {name: nn.Sequential(nn.Linear(30, 30), nn.Tanh()) for name in ("first", "second")}
    model = Call(_by_values, **parts)
    fast, eager = twins(model)
    for rows in (300, 7, 9):
        x = normal(rows, 30)
        assert_alike(fast(x), eager(x))
    assert [line.partition(":")[0] for line in log] == ["runs under the eager mode", PLAN, PLAN]
    assert nn.Module._compiled_call_impl is None and not is_on()


TIE = [2.0**24, 1.0, 2.0**-26]  # see is_on


@pytest.mark.parametrize(
    "function",
    [
        lambda self, x: x * 0 + x.sum().item(),
        lambda self, x: x * 0 + torch.tensor(TIE).sum().item(),
        lambda self, x: x[x > 0].sum(),
        lambda self, x: x.sum() + torch.randn(3) * 0,
        lambda self, x: x.sum() + float(np.float32(0.0)),
        lambda self, x: x.to(torch.complex64).real.sum(),
    ],
)
def test_what_is_not_captured_never_runs_on_stock(function):
    x = torch.tensor(TIE)
    assert sbt.compile(Call(function))(x).flatten()[0] == 2.0**24 + 2 != x.sum()


def test_a_constant_is_not_worked_out_on_stock():
    numbers = np.linspace(0.01, 9, 40).tolist()
    model = Call(lambda self, x: [x + torch.tensor(n).sinh().item() for n in numbers])
    x = torch.zeros(2)
    assert_alike(sbt.compile(model)(x), sbt.wrap(model)(x))
    assert not same_bits(torch.stack(model(x)), torch.stack(sbt.wrap(model)(x)))


def test_refusals_and_allow_are_those_of_wrap():
    model, x = Call(lambda self, x: torch.linalg.svdvals(x).i0() * 2), normal(3, 3)
    with pytest.raises(sb.UnsupportedError, match="i0 has no invariant kernel"):
        sbt.compile(model)(x)
    assert_same_bits(*(cover(model, allow=["linalg_svd", "i0"])(x) for cover in (sbt.compile, sbt.wrap)))
    called_back = Call(lambda self, x: torch.polygamma(2, x))
    with pytest.raises(sb.UnsupportedError, match="polygamma has no invariant kernel"):
        sbt.compile(called_back)(x)
    with sbt.invariant(allow=["polygamma"]) as block:
        assert_same_bits(sbt.compile(called_back)(x), torch.polygamma(2, x))
    assert block.stock_ops == {"polygamma": 2}


def test_bad_input_gets_the_eager_error_and_spoils_nothing(log):
    fast, eager = twins(nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 2)))
    good = torch.tensor([1, 4])
    with pytest.raises(RuntimeError, match="indices"):
        fast(good.float())
    assert_alike(fast(good), eager(good))
    for bad in (5, -1):
        with pytest.raises(IndexError, match="index out of range in self"):
            fast(torch.tensor([1, bad]))
    assert_alike(fast(good), eager(good))
    assert log.count(PLAN) == 1
    for arguments, message in [((3,), "compile takes a torch module"), ((eager, ["svd"]), "freeze must be")]:
        with pytest.raises(TypeError, match=message):
            sbt.compile(*arguments)


def test_what_watches_or_recasts_ops_gets_the_eager_mode(log):
    fast, eager = twins(perceptron())
    x = normal(4, 40)
    fast(x)
    with torch.autocast("cpu"):
        assert fast(x).dtype is torch.bfloat16
        assert_alike(fast(x), eager(x))
    assert_alike(torch.vmap(fast)(x), torch.vmap(eager)(x))
    with sbt.invariant(), FlopCounterMode(display=False) as counter:
        fast(x)
    assert counter.get_total_flops() > 0
    with sbt.invariant():
        assert_alike(fast(x), eager(x))
        assert is_on()
    with torch.inference_mode():
        assert_alike(fast(x), eager(x))
    with pytest.raises(sb.UnsupportedError, match=r"torch\.jit\.trace"):
        torch.jit.trace(fast, x)
    assert set(log) == {PLAN}


def test_a_lazy_model_gets_the_weights_of_wrap():
    x = normal(4, 50)
    models = [cover(nn.Sequential(nn.LazyLinear(30))) for cover in (sbt.compile, sbt.wrap)]
    assert_same_run(lambda model: [model(x), model(x)], models)


def test_a_function_has_its_modules_captured(log):
    model, x = perceptron(), normal(4, 40)

    def predict(x):
        return nn.Sequential(nn.Tanh())(model(x))  # the temporary one is never compiled

    fast = sbt.compile(predict)
    for _ in range(3):
        assert_same_bits(fast(x), sbt.wrap(predict)(x))
    assert log == [PLAN]


def test_it_copies_pickles_serves_threads_and_lets_go(log):
    model, x = nn.Sequential(nn.Linear(40, 3), nn.Tanh()), normal(12, 40)
    fast, expected = sbt.compile(model, freeze=True), sbt.wrap(copy.deepcopy(model))(x)
    with ThreadPoolExecutor(4) as pool:
        assert_same_bits(torch.cat(list(pool.map(torch.no_grad()(fast), x.split(2)))), expected)
    for other in (pickle.loads(pickle.dumps(fast)), copy.deepcopy(fast)):
        assert_same_bits(other(x), expected)
    assert log == [PLAN] * 3
    assert list(fast.state_dict()) == list(model.state_dict())
    weight = weakref.ref(model[0].weight)
    del model, fast
    for _ in range(2):
        gc.collect()
    assert weight() is None


@pytest.fixture(scope="module")
def attending():
    return twins(encoder())


@settings(max_examples=25)
@given(rows=st.integers(2, 33), length=st.integers(2, 16), scale=st.sampled_from([1e-30, 1, 1e30]))
def test_any_batch_and_padding_has_the_eager_bits(attending, rows, length, scale):
    x = normal(rows, length, 8) * scale
    padding = torch.arange(length) > torch.randint(length, (rows, 1))
    assert_alike(*(model(x, src_key_padding_mask=padding) for model in attending))
