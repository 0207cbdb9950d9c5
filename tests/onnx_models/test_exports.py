"""Models that torch exports have the bits of `sbt.wrap`, except where docs/onnx.md says why not."""

import warnings

import pytest
import torch
from bits import assert_same_bits, same_bits
from onnx_models.models import assert_close
from torch import nn

import samebits.torch as sbt
from samebits.onnx import InferenceSession

# The newer one takes seconds a model. In CI, the example in docs/onnx.md runs it.
each_exporter = pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])


class Forecaster(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.layers = kind(5, 24, batch_first=True, **options)
        self.head = nn.LazyLinear(3)

    def forward(self, x):
        return self.head(self.layers(x)[0][:, -1])


class Spelled(nn.Module):
    def forward(self, x):
        d = x - x.mean(-1, keepdim=True)
        return d / (d.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt()


def mlp(*middle):
    return nn.Sequential(nn.Linear(5, 33), *middle, nn.Linear(33, 9))


def cnn(*middle):
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), *middle, nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 24, 3, stride=2, groups=2), nn.ReLU(), nn.AvgPool2d(2, 1)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(24, 9)),
    )


def batch_norm():
    layer = nn.BatchNorm2d(16)
    for values in (layer.running_mean, layer.running_var, layer.weight, layer.bias):
        values.data.uniform_(0.5, 2)
    return layer


STEPS, IMAGE = (7, 5), (3, 14, 14)
KEEP_THE_BITS = {
    "mlp": (lambda: mlp(nn.GELU(), nn.LayerNorm(33), nn.Linear(33, 33), nn.Tanh(), nn.Softmax(-1)), (5,)),
    "mlp on steps": (lambda: mlp(nn.SiLU(), nn.ReLU(), nn.Sigmoid()), STEPS),
    "lstm": (lambda: Forecaster(nn.LSTM, num_layers=2, bidirectional=True), STEPS),
    "gru": (lambda: Forecaster(nn.GRU, num_layers=2), STEPS),
    "cnn": (cnn, IMAGE),
}
LOSE_THE_BITS = {
    "batch norm": (lambda: cnn(batch_norm()), IMAGE),
    "log sigmoid": (lambda: mlp(nn.LogSigmoid()), (5,)),
    "weight norm": (lambda: mlp(nn.utils.parametrizations.weight_norm(nn.Linear(33, 33))), (5,)),
    "float16": (lambda: mlp(nn.Tanh()).half(), (5,)),
    "spelled layer norm": (lambda: mlp(Spelled()), (5,)),
}


@pytest.fixture
def results(tmp_path):
    def run(make, shape, dynamo, **options):
        """Of the session and of the wrapped model, on another batch size than the export's."""
        torch.manual_seed(0)
        model, path = make().eval(), tmp_path / "model.onnx"
        x = torch.randn(11, *shape).to(next(model.parameters()).dtype)
        model(x)
        options |= {"dynamic_shapes": [{0: "rows"}]} if dynamo else {"dynamic_axes": {"x": {0: "rows"}}}
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                model, (x[:2],), path, input_names=["x"], dynamo=dynamo, verbose=False, **options
            )
        [got] = InferenceSession(path).run(None, {"x": x.numpy()})
        with torch.no_grad():
            assert_close(got, model(x).numpy(), atol=1e-5 if got.itemsize > 2 else 1e-2)
            return got, sbt.wrap(model)(x)

    return run


@each_exporter
@pytest.mark.parametrize("name", KEEP_THE_BITS)
def test_an_export_has_the_bits_of_wrap(name, dynamo, results):
    assert_same_bits(*results(*KEEP_THE_BITS[name], dynamo))


@pytest.mark.parametrize("opset", [11, 14])
def test_so_it_has_where_an_older_opset_spells_out_the_norm_and_gelu(opset, results):
    assert_same_bits(*results(*KEEP_THE_BITS["mlp"], False, opset_version=opset))


@each_exporter
@pytest.mark.parametrize("name", LOSE_THE_BITS)
def test_other_arithmetic_agrees_only_within_rounding(name, dynamo, results):
    assert not same_bits(*results(*LOSE_THE_BITS[name], dynamo))


@each_exporter
def test_batch_norm_keeps_the_bits_unless_it_is_folded(dynamo, results):
    unfolded = {"optimize": False} if dynamo else {"do_constant_folding": False}
    assert_same_bits(*results(*LOSE_THE_BITS["batch norm"], dynamo, **unfolded))
