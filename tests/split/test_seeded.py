"""An unchanged model's noise, under every way of splitting its batch."""

from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.checkpoint import checkpoint, checkpoint_sequential, create_selective_checkpoint_contexts

import samebits as sb
import samebits.torch as sbt

N = 4  # rows, positions and heads alike, so that no size gives an axis away
IDS = torch.tensor([2**40, -7, 3, 11])


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


class Calls(nn.Module):
    """A model made of one function, which gets the model and then its input."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def alone(function):
    return Calls(lambda _, x: function(x))


def time_major(layer, call):
    return Calls(lambda m, x: call(m.layer, x.transpose(0, 1)).transpose(0, 1), layer=layer)


def attend(x):
    heads = x.unflatten(2, (N, -1)).transpose(1, 2)
    return F.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.4, is_causal=True).transpose(1, 2)


MODELS = {
    "dropout": lambda: nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Dropout(0.2, inplace=True)),
    "channels": lambda: nn.Sequential(nn.Dropout1d(), nn.AlphaDropout()),
    "twice": lambda: Calls(lambda m, x: m.drop(x) - m.drop(x), drop=nn.Dropout()),
    "native": lambda: alone(lambda x: torch.native_dropout(x, 0.5, True)[0]),
    "normal": lambda: alone(
        lambda x: x + torch.randn_like(x) + torch.randn(len(x), 1, 1) + torch.normal(x, 2.0)
    ),
    "uniform": lambda: alone(lambda x: torch.rand_like(x) + torch.rand(x.shape) + x.clone().uniform_(-2, 3)),
    "integers": lambda: alone(lambda x: torch.randint(3, 9, x.shape) + torch.randint_like(x, 5)),
    "bernoulli": lambda: alone(lambda x: torch.bernoulli(x.sigmoid()) + x.bernoulli(0.3)),
    "tails": lambda: alone(
        lambda x: x.clone().cauchy_() + x.clone().log_normal_() + x.clone().geometric_(0.2)
    ),
    "rrelu": lambda: nn.Sequential(nn.RReLU(), nn.RReLU(inplace=True), nn.RReLU().eval()),
    "gumbel": lambda: alone(F.gumbel_softmax),
    "categorical": lambda: alone(lambda x: torch.distributions.Categorical(logits=x[:, 0]).sample()),
    "samples": lambda: alone(
        lambda x: torch.cat([x[:, 0].exp().multinomial(5, r) for r in (False, True)], 1)
    ),
    "lstm": lambda: Calls(lambda m, x: m.rnn(x)[0], rnn=nn.LSTM(8, 5, 3, dropout=0.5, batch_first=True)),
    "gru": lambda: time_major(nn.GRU(8, 5, 2, dropout=0.5, bidirectional=True), lambda rnn, x: rnn(x)[0]),
    "rnn": lambda: time_major(nn.RNN(8, 5, 2, dropout=0.5), lambda rnn, x: rnn(x)[0]),
    "attention": lambda: alone(attend),
    "weights": lambda: time_major(nn.MultiheadAttention(8, N, 0.4), lambda mha, x: mha(x, x, x)[0]),
    "encoder": lambda: nn.TransformerEncoderLayer(8, N, 16, 0.3, batch_first=True),
    "transformer": lambda: time_major(nn.Transformer(8, N, 1, 1, 16, 0.3), lambda net, x: net(x, x)),
}


def run(model, *inputs, rows=IDS, seed=1, step=7, **options):
    with sbt.invariant(), sbt.seeded(model, seed, step=step, rows=rows, **options):
        return model(*inputs)


def assert_splits_agree(model, x, **options):
    whole = run(model, x, **options)
    for part in ([0], [3, 1], [2, 0, 3], [3, 2, 1, 0]):
        assert sb.digest(run(model, x[part], rows=IDS[part], **options)) == sb.digest(whole[part]), part
    return whole


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("name", MODELS)
def test_sharding_reordering_and_grad_mode_change_nothing(name):
    model, x = MODELS[name](), torch.randn(N, N, 8)
    before = torch.get_rng_state()
    whole = assert_splits_agree(model, x)
    assert torch.equal(before, torch.get_rng_state())
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert torch.equal(run(model, x), whole)
    for other in ({"step": 8}, {"seed": 2}, {"rows": IDS + 1}):
        assert not torch.equal(run(model, x, **other), whole)
    torch.manual_seed(1)
    stock = model(x)
    torch.manual_seed(1)
    assert not torch.equal(model(x.flip(0)).flip(0), stock), "torch's noise follows the place in the batch"


def test_a_mask_is_the_stream_named_by_the_modules_path():
    model = nn.Sequential(nn.Identity(), nn.Sequential(nn.Dropout(0.25)))
    x, stream = torch.ones(N, 50, 9), sb.random.Stream(1)
    keep = torch.from_numpy(stream.bernoulli("1.0", x.shape, step=7, rows=IDS, p=0.75))
    assert torch.equal(run(model, x), keep / 0.75)
    for function, draw in (
        (torch.randn_like, stream.normal),
        (torch.rand_like, stream.uniform),
        (lambda x: torch.rand(x.shape), stream.uniform),
        (lambda x: torch.randint_like(x, 2, 9), partial(stream.integers, low=2, high=9)),
        (lambda x: torch.bernoulli(x / 4), partial(stream.bernoulli, p=0.25)),
    ):
        noise = run(Calls(lambda m, x: m.noise(x), noise=alone(function)), x)
        assert np.array_equal(noise, draw("noise", x.shape, step=7, rows=IDS))


@pytest.mark.parametrize(
    ("fill", "law"),
    [
        (lambda x: x.exponential_(4), stats.expon(0, 0.25)),
        (lambda x: x.cauchy_(1, 2), stats.cauchy(1, 2)),
        (lambda x: x.log_normal_(0, 0.5), stats.lognorm(0.5)),
        (lambda x: x.geometric_(0.001), stats.geom(0.001)),
        (lambda x: x.normal_(1, 2), stats.norm(1, 2)),
    ],
)
def test_noise_follows_its_law(fill, law):
    assert stats.kstest(run(alone(fill), torch.empty(N, 5000)).flatten(), law.cdf).pvalue > 1e-4


def test_attention_dropout_is_keyed_by_row_head_query_and_key():
    layer, x = nn.MultiheadAttention(8, 2, 0.5), torch.randn(5, N, 8)
    model = Calls(
        lambda m, x, need: m.layer(x, x, x, need_weights=need, average_attn_weights=False), layer=layer
    )
    output, weights = run(model, x, True)
    assert np.array_equal(
        weights != 0, sb.random.Stream(1).bernoulli("layer", (N, 2, 5, 5), step=7, rows=IDS)
    )
    torch.testing.assert_close(run(model, x, False)[0], output)


def test_each_call_and_each_module_has_its_own_noise():
    model = Calls(lambda m, x: (m.a(x), m.a(x), m.b(x)), a=nn.Dropout(), b=nn.Dropout())
    masks = run(model, torch.ones(N, 64))
    assert len(set(map(sb.digest, masks))) == 3
    model.function = lambda m, x: (m.b(x), m.a(x))
    assert all(map(torch.equal, run(model, torch.ones(N, 64)), (masks[2], masks[0])))


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.lists(st.integers(0, 6), min_size=N, max_size=N), st.sampled_from([nn.LSTM, nn.GRU]))
def test_a_packed_row_gets_the_noise_that_it_gets_alone(lengths, kind):
    rnn, x = kind(3, 5, 3, dropout=0.5, batch_first=True), torch.randn(N, 7, 3)
    padded = sbt.rnn.unpack(run(rnn, sbt.rnn.pack(x, lengths))[0])[0]
    for row in np.flatnonzero(lengths):
        single = run(rnn, x[row : row + 1, : lengths[row]], rows=IDS[row : row + 1])[0]
        assert torch.equal(single[0], padded[row, : lengths[row]])


@pytest.mark.parametrize("lengths", [[5, 5, 2, 1], [1, 5, 2, 5]])
def test_torchs_own_packing_works_too(lengths):
    rnn, x = nn.LSTM(3, 5, 2, dropout=0.5), torch.randn(N, 5, 3)
    packed = pack_padded_sequence(x, lengths, True, enforce_sorted=lengths[0] == 5)
    expected = sbt.rnn.unpack(run(rnn, sbt.rnn.pack(x, lengths))[0])[0]
    assert torch.equal(pad_packed_sequence(run(rnn, packed)[0], True)[0], expected)


@pytest.mark.parametrize("batch_first", [False, True])
def test_padding_on_either_side_changes_nothing(batch_first):
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, 0.3, batch_first=batch_first), torch.randn(N, 5, 8)

    def encode(before, **options):
        places = torch.arange(9) - torch.tensor(before)[:, None]
        real = (places >= 0) & (places < 5)
        padded = torch.zeros(N, 9, 8).index_put((real,), x.flatten(0, 1))
        options = {"positions": places} if options.get("positions") else {}
        y = run(layer, padded if batch_first else padded.transpose(0, 1), None, ~real, **options)
        return (y if batch_first else y.transpose(0, 1))[real].view(x.shape)

    expected = run(layer, x) if batch_first else run(layer, x.transpose(0, 1)).transpose(0, 1)
    assert torch.equal(encode([0] * N), expected)
    assert torch.equal(encode([4, 0, 1, 3], positions=True), expected)
    assert not torch.equal(encode([4, 0, 1, 3]), expected), "left padding needs positions"


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("backward_inside", [False, True])
@pytest.mark.parametrize("name", ["dropout", "twice", "lstm", "attention", "encoder"])
def test_checkpointing_replays_the_noise(name, reentrant, backward_inside):
    def body(m, x, again):
        inner = partial(again, m.part)
        return again(lambda x: F.dropout(inner(x)) * inner(x), x) + m.part(x) + inner(x)

    model, x = Calls(body, part=MODELS[name]()), torch.randn(N, N, 8, requires_grad=True)

    def gradient(again, block):
        x.grad = None
        with block:
            loss = model(x, again).square().sum()
            if backward_inside:
                loss.backward()
        if not backward_inside:
            with sbt.invariant():
                loss.backward()
        return loss, x.grad

    block = sbt.seeded(model, 1, step=7, rows=IDS)
    expected = gradient(lambda f, x: f(x), block)
    found = gradient(partial(checkpoint, use_reentrant=reentrant, preserve_rng_state=False), block)
    assert torch.equal(found[0], expected[0])
    # The reentrant kind adds a shared input's gradients in another order.
    torch.testing.assert_close(found[1], expected[1], **({} if reentrant else {"rtol": 0, "atol": 0}))


def test_a_checkpoint_replays_after_every_block_has_closed():
    model = nn.Sequential(*(part for _ in range(3) for part in (nn.Linear(8, 8), nn.Dropout())))
    x, found = torch.randn(N, 8), []
    for forward in (model, partial(checkpoint_sequential, model, 3, use_reentrant=False)):
        with sbt.seeded(model, 1, step=7, rows=IDS):
            loss = forward(x).sum()
        found += [torch.autograd.grad(loss, model[0].weight, retain_graph=True)[0] for _ in range(2)]
    assert len(set(map(sb.digest, found))) == 1


def test_a_selective_checkpoint_replays_the_noise_or_is_refused():
    model = alone(lambda x: (x * torch.randn_like(x) + x * torch.normal(x.detach(), 1.0)).square())
    x = torch.ones(N, 8, requires_grad=True)

    def gradient(*saved):
        contexts = partial(create_selective_checkpoint_contexts, list(saved))
        with sbt.seeded(model, 1, step=7, rows=IDS):
            y = checkpoint(model, x, use_reentrant=False, context_fn=contexts)
        return torch.autograd.grad(y.sum(), x)[0]

    assert torch.equal(gradient(torch.ops.aten.mul.Tensor), torch.autograd.grad(run(model, x).sum(), x)[0])
    with pytest.raises(sb.UnsupportedError, match="other noise than its first run"):
        gradient(torch.ops.aten.randn_like.default)


def test_a_block_inside_a_checkpoint_opens_itself_again():
    model, x = nn.Dropout(), torch.ones(N, 30, requires_grad=True)
    y = checkpoint(lambda x: run(model, x), x, use_reentrant=False)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


@pytest.mark.parametrize(
    "wrapper", [partial(torch.compile, backend="eager"), checkpoint_wrapper, nn.DataParallel]
)
def test_torchs_wrappers_are_no_part_of_a_path(wrapper):
    def noise(outer, inner):
        model = outer(Calls(lambda m, x: F.dropout(m.module(x)), module=inner(MODELS["twice"]())))
        return run(model, torch.ones(64, N), layouts={"": "feature row", "module.drop": "feature row"})

    def bare(module):
        return module

    assert torch.equal(noise(wrapper, bare), noise(bare, bare))
    assert torch.equal(noise(bare, wrapper), noise(bare, bare))
    assert not torch.equal(noise(bare, lambda x: nn.Sequential(OrderedDict(drop=x))), noise(bare, bare))


def test_threads_and_wrapped_models_share_no_counts():
    model, x = MODELS["twice"](), torch.ones(N, 64)
    expected, wrapped = run(model, x), sbt.wrap(model)

    def call(named):
        with sbt.seeded(named, 1, step=7, rows=IDS):
            return wrapped(x)

    with ThreadPoolExecutor(4) as pool:
        assert all(torch.equal(y, expected) for y in pool.map(call, [model, wrapped] * 8))


@pytest.mark.parametrize(
    ("change", "layout"),
    [
        (lambda x: x.transpose(0, 1), "position row feature"),
        (lambda x: x.permute(1, 2, 0), "position feature row"),
        (lambda x: x.flatten(0, 1), "(row position) feature"),
        (lambda x: x.transpose(0, 1).flatten(0, 1), "(position row)"),
    ],
)
@pytest.mark.parametrize("length", [N, 6])
def test_an_unclear_row_axis_is_refused_until_it_is_declared(change, layout, length):
    model, x = Calls(lambda m, x: m.drop(change(x)), drop=nn.Dropout()), torch.randn(N, length, N)
    with pytest.raises(sb.UnsupportedError, match=r'(?s)in drop, .*layouts=\{"drop": '):
        run(model, x)
    expected = change(run(Calls(lambda m, x: m.drop(x), drop=nn.Dropout()), x))
    for scope in ("drop", "", "dr*", nn.Dropout):
        assert torch.equal(run(model, x, layouts={scope: layout}), expected)


def test_a_time_major_layer_puts_the_convention_in_doubt():
    model = Calls(lambda m, x: m.drop(m.rnn(x)[0]), rnn=nn.GRU(2, 3), drop=nn.Dropout())
    with pytest.raises(sb.UnsupportedError, match="axis 0 or on axis 1"):
        run(model, torch.ones(N, N, 2))


def test_transposed_tokens_put_it_in_doubt_and_a_bias_for_all_rows_does_not():
    model = Calls(lambda m, x: F.dropout(m.embed(x.t())), embed=nn.Embedding(2, 3))
    with pytest.raises(sb.UnsupportedError, match="axis 0 or on axis 1"):
        run(model, torch.ones(N, N).long())
    bias = torch.randn(N, N, N)
    assert_splits_agree(alone(lambda x: F.dropout(x + bias.permute(2, 0, 1).unsqueeze(0)[:, 0])), bias)


def test_channels_folded_into_the_batch_reach_torchs_layers():
    def forward(m, x):
        folded = x.transpose(1, 2).reshape(-1, N, 1).expand(-1, -1, 4)
        return m.rnn(m.encoder(folded))[0].unflatten(0, (len(x), -1))

    rnn = nn.GRU(4, 3, 2, dropout=0.5, batch_first=True)
    model = Calls(forward, encoder=nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), rnn=rnn)
    assert_splits_agree(model, torch.randn(N, N, 3), layouts={"": "(row channel)"})


def test_scalars_weights_and_declared_noise_are_shared_by_all_rows():
    def forward(m, x):
        return x @ (F.dropout(m.weight) + torch.randn_like(m.weight)) + torch.rand(()) + m.common(x)

    common = alone(lambda x: F.dropout(x) * torch.rand(1) + torch.randperm(N))
    model = Calls(forward, weight=nn.Parameter(torch.randn(N, N)), common=common)
    assert_splits_agree(model, torch.randn(N, N), layouts={"common": ["shared", "row feature"]})


@pytest.mark.parametrize("drop", [F.dropout1d, F.alpha_dropout, F.feature_alpha_dropout])
def test_every_dropout_of_a_weight_is_shared(drop):
    weight = nn.Parameter(torch.randn(N, N, 1))
    model = alone(lambda x: x @ drop(weight, 0.5, True)[..., 0])
    assert not torch.equal(assert_splits_agree(model, torch.eye(N)), weight[..., 0])


def test_sampling_without_replacement_shares_no_noise_with_other_draws():
    model = alone(lambda w: (w.clone().exponential_().argmin(1), w.multinomial(2)[:, 0]))
    first, second = run(model, torch.ones(400, 10), rows=range(400))
    assert (first == second).float().mean() < 0.2


def test_a_single_position_that_could_be_a_broadcast_axis_is_refused():
    model, x = nn.Dropout(), torch.ones(N, 3, 20)
    assert torch.equal(run(model, x[:, :1], positions=[0]), run(model, x, positions=[0, 1, 2])[:, :1])
    with pytest.raises(sb.UnsupportedError, match="positions from 0"):
        run(model, x[:, :1], positions=[2])


def test_multinomial_follows_its_law():
    weights, n = torch.tensor([1.0, 0.0, 2.0, 3.0]), 6000
    draw = alone(lambda w: torch.cat([w.multinomial(1), w.multinomial(2)], 1))
    single, first, second = run(draw, weights.expand(n, -1), rows=range(n)).T
    assert (first != second).all()
    for found, chances in ((single, [10, 20, 30]), (first, [10, 20, 30]), (second, [15, 24, 21])):
        counts = found.bincount()
        assert counts[1] == 0 and stats.chisquare(counts[[0, 2, 3]], np.array(chances) * n / 60).pvalue > 1e-4


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_other_dtypes_keep_their_range(dtype):
    u = run(alone(torch.rand_like), torch.empty(N, 20_000, dtype=dtype))
    assert u.dtype == dtype and u.min() >= 0 and u.max() < 1 and abs(u.double().mean() - 0.5) < 0.005


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("fill", ["uniform_", "normal_", "log_normal_", "exponential_", "bernoulli_"])
@pytest.mark.parametrize(
    "view",
    [lambda x: x.view(6, N).t(), lambda x: x.view(N, 6)[:, ::2], lambda x: x[: N + 5].unfold(0, 6, 1)],
    ids=["transposed", "with gaps", "overlapping"],
)
def test_a_strided_tensor_is_filled_as_by_a_copy_of_a_dense_one(view, fill, dtype):
    found, expected = (view(torch.zeros(6 * N, dtype=dtype)) for _ in range(2))
    model = alone(getattr(torch.Tensor, fill))
    expected.copy_(run(model, torch.zeros(found.shape, dtype=dtype)))
    assert torch.equal(run(model, found), expected)


@pytest.mark.parametrize(
    ("fill", "text"),
    [
        (lambda x: x.uniform_(0, 1e39), "at least 0 in float32,"),
        (lambda x: x.normal_(1e39), "fit in float32,"),
        (lambda x: x.bernoulli_(1.5), "from 0 to 1, not 1.5"),
    ],
)
def test_a_bad_parameter_of_a_draw_is_named(fill, text):
    with pytest.raises(RuntimeError, match=text):
        run(alone(fill), torch.zeros(N, 3))


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_language_model_trains_and_samples_alike_in_any_batch(attention):
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {
        "vocab_size": 50,
        "n_embd": 16,
        "n_layer": 2,
        "n_head": N,
        "bos_token_id": None,
        "eos_token_id": None,
    }
    model = GPT2LMHeadModel(GPT2Config(**sizes, pad_token_id=0, attn_implementation=attention))
    tokens, lengths = torch.randint(1, 50, (N, N)), [4, 1, 3, 2]
    mask = (torch.arange(N) >= N - torch.tensor(lengths)[:, None]).long()
    positions = (mask.cumsum(1) - 1).clamp(min=0)

    def outputs(rows, start, block=sbt.seeded):
        x, real, places = tokens[rows, start:], mask[rows, start:], positions[rows, start:]
        with block(model, 1, step=7, rows=IDS[rows], positions=places):
            logits = model.train()(x, attention_mask=real, position_ids=places).logits[:, -1]
            text = model.eval().generate(x, attention_mask=real, do_sample=True, max_new_tokens=6)
        return logits, text[:, -6:]

    whole = outputs([0, 1, 2, 3], 0)
    for row, length in enumerate(lengths):
        assert all(torch.equal(a[0], b[row]) for a, b in zip(outputs([row], N - length), whole, strict=True))
    assert not torch.equal(outputs([0, 1, 2, 3], 0, lambda *_, **__: nullcontext())[1], whole[1])


def test_what_has_no_stream_is_refused():
    x = torch.ones(N, 3)
    for function in (lambda x: x.long().random_(), lambda x: x[torch.randperm(N)]):
        with pytest.raises(sb.UnsupportedError, match=r"upper bound|mix the rows"):
            run(alone(function), x)
    x.requires_grad_().register_hook(lambda grad: grad + torch.randn_like(grad))
    with sbt.seeded(nn.Identity(), 1, step=7, rows=IDS), pytest.raises(sb.UnsupportedError, match="backward"):
        x.sum().backward()


def test_a_generator_of_the_users_own_is_left_alone():
    def draw(x):
        return torch.rand(3, generator=torch.Generator().manual_seed(5))

    assert torch.equal(run(alone(draw), None), draw(None))
    assert_splits_agree(
        alone(lambda x: torch.rand(x.shape, generator=torch.default_generator)), torch.ones(N, 2)
    )


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"step": None}, TypeError, "step is required"),
        ({"step": torch.arange(N)}, TypeError, "step must be an integer"),
        ({"rows": None}, TypeError, "rows is required"),
        ({"rows": IDS[:3]}, sb.UnsupportedError, "does not hold the 3 rows"),
        ({"positions": torch.ones(3, 5).long()}, ValueError, "positions must have shape"),
        ({"positions": torch.arange(6)}, sb.UnsupportedError, "6 positions"),
        ({"layouts": {"drop": "row"}}, ValueError, "no module's path"),
        ({"layouts": {"": "batch time"}}, ValueError, "is not a layout"),
        ({"layouts": "row"}, TypeError, "maps modules to layouts"),
        ({"layouts": {"": 1}}, ValueError, "is not a layout"),
    ],
)
def test_bad_input_is_named(options, error, text):
    with pytest.raises(error, match=text):
        run(nn.Dropout(), torch.ones(N, 5, 2), **options)
