"""A wrapped model enters the block by itself."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from bits import assert_same_bits
from pytorch.support import is_on, needs_scripting, normal
from torch import nn

import samebits as sb
import samebits.torch as sbt


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(5, 20, batch_first=True), nn.Linear(20, 3)

    def forward(self, x):
        return self.head(self.gru(x)[0][:, -1])

    def generate(self):
        return is_on()

    @classmethod
    def _work(cls, model):
        return model.generate()

    def stream(self):
        yield is_on()

    def whiten(self, x):
        return torch.linalg.eig(x)[1].real


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def test_calls_and_public_methods_run_in_the_block_and_the_original_stays_stock():
    model, x = Forecaster(), normal(4, 6, 5)
    wrapped = sbt.wrap(model)
    with sbt.invariant():
        expected = model(x)
    assert_same_bits(wrapped(x), expected)
    assert_same_bits(wrapped.forward(x=x), expected)
    assert wrapped.generate()
    assert list(wrapped.stream()) == [True]
    assert not model.generate()


def test_static_methods_and_functions_behind_properties_run_in_the_block():
    class Encoder(Forecaster):
        similarity = property(lambda self: is_on)
        width = property(
            lambda self: self.head.in_features, lambda self, n: setattr(self.head, "in_features", n)
        )
        first = property(lambda self: self.gru)
        score = staticmethod(is_on)

    model = Encoder()
    wrapped = sbt.wrap(model)
    assert wrapped.similarity() and wrapped.score()
    assert not model.similarity() and not model.score()
    wrapped.width = 7
    assert model.width == wrapped.width == 7
    assert wrapped.first is model.gru


class Exporting(nn.Linear):
    @torch.jit.export
    def total(self, x):
        return x.sum()


def reloaded(script):
    return torch.jit.load(io.BytesIO(script.save_to_buffer()))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "hold",
    [
        lambda model: torch.compile(model, backend="eager"),
        pytest.param(lambda model: torch.jit.script(model), marks=needs_scripting),
        pytest.param(lambda model: reloaded(torch.jit.script(model)), marks=needs_scripting),
    ],
    ids=["compiled", "scripted", "loaded"],
)
def test_the_methods_of_an_inner_model_run_in_the_block(hold):
    model, past_a_tie = hold(Exporting(1, 1)), torch.tensor([2.0**24, 1.0, 2.0**-26])
    wrapped = sbt.wrap(model)
    assert [wrapped.total(past_a_tie).item() for _ in range(2)] == [2**24 + 2] * 2
    assert model.total(past_a_tie).item() == 2**24
    assert wrapped.weight.shape == (1, 1)


def test_hooks_run_in_the_block():
    wrapped, seen = sbt.wrap(Forecaster()), []
    wrapped.register_forward_hook(lambda *arguments: seen.append(is_on()))
    wrapped(normal(1, 2, 5))
    assert seen == [True]


def test_state_is_shared():
    model = Forecaster()
    wrapped = sbt.wrap(model)
    assert isinstance(wrapped, Forecaster)
    assert repr(wrapped) == repr(model)
    assert list(wrapped.state_dict()) == list(model.state_dict())
    other = Forecaster()
    wrapped.load_state_dict(other.state_dict())
    assert wrapped.eval().double().generate()
    assert not model.training
    assert_same_bits(model.head.weight, other.head.weight.double())


def test_it_works_from_other_threads():
    wrapped, x = sbt.wrap(Forecaster()), normal(8, 6, 5)
    with ThreadPoolExecutor(4) as pool:
        assert_same_bits(torch.cat(list(pool.map(wrapped, x.split(1)))), wrapped(x))


@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)), saved_and_loaded],
    ids=["deepcopy", "pickle", "torch.save"],
)
def test_a_copy_is_wrapped_and_has_its_own_weights(duplicate):
    wrapped, x = sbt.wrap(Forecaster(), allow=["linalg_eig"]), normal(4, 6, 5)
    twin = duplicate(wrapped)
    assert twin.generate()
    assert_same_bits(twin(x), wrapped(x))
    assert twin.whiten(x[:, 1:]).shape == (4, 5, 5)
    assert twin.head.weight.data_ptr() != wrapped.head.weight.data_ptr()


def test_methods_can_be_sent_to_a_worker():
    wrapped = sbt.wrap(Forecaster())
    generate, work, model = pickle.loads(pickle.dumps((wrapped.generate, type(wrapped)._work, wrapped)))
    assert generate() and work(model)
    assert not work(Forecaster())


class Hooked(Forecaster):
    """Refers to itself, as a model does that hooks one of its layers."""

    def __init__(self):
        super().__init__()
        self.head.register_forward_hook(self.remember)

    def remember(self, module, inputs, output):
        self.last = output.detach()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
def test_a_copy_of_a_model_that_refers_to_itself_refers_to_the_copy(duplicate):
    twin = duplicate(sbt.wrap(Hooked()))
    assert_same_bits(twin(normal(2, 3, 5)), twin.last)


def test_wrapping_again_replaces_the_allowed_ops():
    lenient, x = sbt.wrap(Forecaster(), allow=["linalg_eig"]), normal(3, 3)
    lenient.whiten(x)
    with pytest.raises(sb.UnsupportedError, match="linalg_eig"):
        sbt.wrap(lenient).whiten(x)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.LazyLinear(33),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(70, 33)),
        lambda: torch.fx.symbolic_trace(nn.Sequential(nn.Linear(70, 33))),
        pytest.param(lambda: torch.jit.script(nn.Linear(70, 33)), marks=needs_scripting),
        lambda: torch.compile(nn.Linear(70, 33), backend="eager"),
    ],
    ids=["lazy", "parametrized", "fx", "scripted", "compiled"],
)
def test_models_that_torch_rewrites_stay_wrapped(build):
    wrapped, x = sbt.wrap(build()), normal(5, 70)
    results = [wrapped(x), wrapped(x), wrapped.forward(x)]
    with sbt.invariant():
        for result in results:
            assert_same_bits(result, wrapped(x))


def test_a_wrapped_layer_works_inside_a_stock_model():
    model, x = nn.Sequential(sbt.wrap(Forecaster())), normal(4, 6, 5)
    assert list(model.state_dict()) == list(nn.Sequential(Forecaster()).state_dict())
    assert_same_bits(copy.deepcopy(model)(x)[:1], model(x[:1]))


def test_a_function_can_be_wrapped():
    assert sbt.wrap(is_on)()


@pytest.mark.parametrize("model", [None, "gpt2", Forecaster])
def test_what_is_no_model_is_refused(model):
    with pytest.raises(TypeError, match="module or a function"):
        sbt.wrap(model)
