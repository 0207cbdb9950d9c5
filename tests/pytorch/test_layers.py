"""torch's own layers give each row the same bits in any company, and stay as accurate as stock."""

import copy
from contextlib import nullcontext
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from bits import assert_same_bits, same_bits
from pytorch.support import error, normal, own_threads, torch_threads
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from variation import ISAS, using

import samebits.torch as sbt

WIDTH = 48
SETTINGS = {
    "grad mode": torch.enable_grad,
    "inference mode": torch.inference_mode,
    **{f"{count} torch threads": partial(torch_threads, count) for count in (1, 2, 5)},
    **{f"{count} own threads": partial(own_threads, count) for count in (2, 5)},
    **{isa: partial(using, isa) for isa in ISAS},
}

pytestmark = pytest.mark.filterwarnings("ignore:.*nested")


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layers = kind(WIDTH, 40, 2, batch_first=True, bidirectional=True)

    def forward(self, x, present=None):
        if present is None:
            return self.layers(x)[0]
        packed = pack_padded_sequence(x, present.sum(1), batch_first=True, enforce_sorted=False)
        return pad_packed_sequence(self.layers(packed)[0], batch_first=True)[0]


class Encoder(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.layers = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(WIDTH, 4, 100, batch_first=True, **options), 2
        )

    def forward(self, x, present=None):
        return self.layers(x, src_key_padding_mask=None if present is None else ~present)


MODELS = {
    "LSTM": partial(Recurrent, nn.LSTM),
    "GRU": partial(Recurrent, nn.GRU),
    "TransformerEncoder": Encoder,
    "TransformerEncoder, norm first": partial(Encoder, norm_first=True, activation="gelu"),
}

every_model = pytest.mark.parametrize("name", MODELS)
both_dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["float32", "bfloat16"])


def variations(model, x):
    """Yields (name, result, the result that it should equal)."""
    whole = model(x)
    for rows in (1, 2, 3, 7, 8, 16, 17, 32):
        yield f"the last {rows} rows", model(x[-rows:]), whole[-rows:]
    yield "reversed rows", model(x.flip(0)).flip(0), whole
    yield "another layout", model(x.transpose(0, 1).contiguous().transpose(0, 1)), whole
    lengths = torch.tensor([1, 16, 5, 2, 11])
    right = torch.arange(16) < lengths[:, None]
    for present in [right, right.flip(1)] if isinstance(model, Encoder) else [right]:
        padded = model(x[:5], present)
        for row, kept in enumerate(present):
            yield f"padded row {row}", padded[row, kept], model(x[None, row, kept])[0]
    for name, setting in SETTINGS.items():
        with setting():
            result = model(x)
        yield name, result, whole


@every_model
@both_dtypes
@torch.no_grad()
def test_a_row_has_the_same_bits_in_any_company(name, dtype):
    model, x = MODELS[name]().eval().to(dtype), normal(33, 16, WIDTH, dtype=dtype)
    with sbt.invariant():
        for variation, got, expected in variations(model, x):
            assert_same_bits(got, expected, variation)


@every_model
@torch.no_grad()
def test_stock_torch_fails_the_same_check(name):
    model, x = MODELS[name]().eval(), normal(33, 16, WIDTH)
    assert not all(same_bits(got, expected) for _, got, expected in variations(model, x))


@both_dtypes
@torch.no_grad()
@sbt.invariant()
def test_a_causal_encoders_past_does_not_change(dtype):
    layers, x = Encoder().layers.eval().to(dtype), normal(3, 16, WIDTH, dtype=dtype)

    def run(length, is_causal):
        mask = nn.Transformer.generate_square_subsequent_mask(length, dtype=dtype)
        return layers(x[:, :length], mask, is_causal=is_causal)

    for length in range(1, 16):
        assert_same_bits(run(length, length % 2 == 0), run(16, True)[:, :length])


@every_model
@both_dtypes
@torch.no_grad()
def test_the_error_is_at_most_twice_stocks(name, dtype, record_property):
    model, x = MODELS[name]().eval().to(dtype), normal(33, 16, WIDTH, dtype=dtype)
    exact = copy.deepcopy(model).double()(x.double())
    ratio = error(sbt.wrap(model)(x), exact) / error(model(x), exact)
    record_property("error ratio", ratio)
    assert ratio <= 2


def test_a_linear_layers_row_is_the_same_alone_and_in_any_batch():
    layer, x = nn.Linear(768, 300), normal(33, 768)

    def holds(block):
        with block:
            return all(same_bits(layer(x[:rows])[:1], layer(x[:1])) for rows in range(2, 34))

    assert holds(sbt.invariant())
    assert not holds(nullcontext())


def test_an_activation_of_a_value_is_the_same_alone_and_in_a_vector():
    x = normal(1000)

    def holds(function):
        return same_bits(torch.cat([function(value) for value in x.split(1)]), function(x))

    functions = [F.gelu, F.silu, torch.sigmoid]
    assert all(map(sbt.wrap(holds), functions))
    assert not all(map(holds, functions))


def test_sum_and_dot_do_not_depend_on_threads():
    x = normal(8, 300001, dtype=torch.float64)

    def on(threads):
        with torch_threads(threads):
            return torch.stack([result for row in x for result in (row.sum(), row.dot(x[0]))])

    with sbt.invariant():
        assert_same_bits(on(2), on(1))
        assert_same_bits(on(5), on(1))
    assert not same_bits(on(2), on(1))


def test_a_long_float32_norm_does_not_stall():
    with sbt.invariant():
        assert torch.ones(1).expand(2**28).norm() == 16384
