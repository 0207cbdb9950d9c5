"""With `skip_masked`, each route to attention leaves masked keys out."""

import math
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from bits import as_numpy, assert_same_bits
from hypothesis import given, settings
from hypothesis import strategies as st
from pytorch.compiling import PLAN, logged
from pytorch.support import every_dtype, normal
from reference import attention as reference
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from transformers import LlamaConfig, LlamaForCausalLM

import samebits.torch as sbt
from samebits import UnsupportedError

attend = F.scaled_dot_product_attention
SEEN = torch.tensor([True] * 5 + [False] * 3 + [True] * 7)


def with_gap(x, filler, axis=-2):
    """12 keys or values, and 3 more after the fifth."""
    x = x.movedim(axis, 0)
    return torch.cat([x[:5], torch.full_like(x[:3], filler), x[5:]]).movedim(0, axis)


def one_query(dtype=torch.float32):
    return [normal(1, 2, rows, 16, dtype=dtype) for rows in (1, 12, 12)]


def with_gradients(function, *inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    y = function(*inputs)
    grad = torch.linspace(-1, 2, y.numel()).view(y.shape).to(y.dtype)
    return y.detach(), *torch.autograd.grad(y, inputs, grad)


def assert_all_same(got, expected):
    for a, b in zip(got, expected, strict=True):
        assert_same_bits(a, b)


def additive(seen, low, dtype=torch.float32):
    return torch.zeros(seen.shape, dtype=dtype).masked_fill(~seen, low)


@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_three_masked_keys_after_the_fifth_change_no_bit(grad_mode):
    q, k, v = one_query()
    for skip_masked in (True, False):
        with sbt.invariant(skip_masked=skip_masked), grad_mode():
            gapped = attend(q, with_gap(k, 1), with_gap(v, 1), SEEN[None])
            assert torch.equal(gapped, attend(q, k, v)) == skip_masked


@every_dtype
@pytest.mark.parametrize("backend", [SDPBackend.FLASH_ATTENTION, SDPBackend.MATH])
def test_each_way_to_mask_hides_a_nan_or_an_infinity(dtype, backend):
    q, k, v = one_query(dtype)
    lows = [-math.inf, torch.finfo(dtype).min, torch.finfo(dtype).min / 1.5]
    lows += [] if dtype is torch.float16 else [-1e9]
    masks = [SEEN[None], *(additive(SEEN[None], low, dtype) for low in lows)]
    with sbt.invariant(), sdpa_kernel(backend):
        y, dq, dk, dv = with_gradients(attend, q, k, v)
        assert attend(q, with_gap(k, 1), with_gap(v, math.inf), masks[0]).isnan().all()
        for mask in masks:
            for bad in (math.nan, math.inf):
                with sbt.invariant(skip_masked=True):
                    got = with_gradients(
                        lambda *x, mask=mask: attend(*x, mask), q, with_gap(k, bad), with_gap(v, -bad)
                    )
                assert_all_same(got, (y, dq, with_gap(dk, 0), with_gap(dv, 0)))


def test_a_milder_number_is_added_as_ever():
    q, k, v = one_query()
    mask = torch.full((1, 12), -1e4)
    with sbt.invariant():
        expected = attend(q, k, v, mask)
        with sbt.invariant(skip_masked=True):
            assert_same_bits(attend(q, k, v, mask), expected)
            assert not attend(q, k, v, mask * 1e30).any()  # no key is left


@every_dtype
@settings(max_examples=12)
@given(data=st.data())
def test_any_mask_gives_the_reference_on_both_routes(dtype, data):
    torch.manual_seed(data.draw(st.integers(0, 99)))
    group, queries, keys = (data.draw(st.integers(1, most)) for most in (2, 5, 19))
    q, k, v = (
        normal(2, heads, rows, 5, dtype=dtype) for heads, rows in [(2 * group, queries), *[(2, keys)] * 2]
    )
    shape = data.draw(st.sampled_from([(queries, keys), (2, 1, 1, keys), (*q.shape[:3], keys)]))
    mask = torch.rand(shape) < data.draw(st.sampled_from([0.2, 0.8]))
    if data.draw(st.booleans()):
        mask = normal(*shape, dtype=dtype).masked_fill(~mask, -math.inf)
    if data.draw(st.booleans()):
        k[0, 0, keys // 2, 0], v[1, 1, keys // 3, 1] = math.nan, math.inf
    found = []
    for backend in (SDPBackend.FLASH_ATTENTION, SDPBackend.MATH):
        with sbt.invariant(skip_masked=True), sdpa_kernel(backend):
            found.append(with_gradients(lambda *x: attend(*x, mask, enable_gqa=True), q, k, v))
    assert_all_same(*found)
    assert_same_bits(found[0][0], reference.masked_attention(*map(as_numpy, (q, k, v, mask))))


@every_dtype
@pytest.mark.parametrize("case", ["fused", "causal", "dropout", "three axes", "learned mask", "autocast"])
def test_without_a_gap_it_is_the_default(case, dtype):
    positions = torch.arange(21)
    window = (positions[:, None] - positions).abs() < 7

    def run(x, bias):
        torch.manual_seed(1)
        mask = (bias if case == "learned mask" else bias.detach()).masked_fill(~window, -math.inf)
        x = x[0] if case == "three axes" else x
        with torch.autocast("cpu", enabled=case == "autocast"):
            y = attend(
                x, x, x, None if case == "causal" else mask, 0.3 * (case == "dropout"), case == "causal"
            )
        return y + bias[0, 0]

    inputs = normal(2, 3, 21, 8, dtype=dtype), normal(21, 21, dtype=dtype)
    with sbt.invariant():
        expected = with_gradients(run, *inputs)
    with sbt.invariant(skip_masked=True):
        assert_all_same(with_gradients(run, *inputs), expected)


def test_seeded_dropout_follows_positions_across_a_gap():
    k, model = normal(1, 2, 12, 16), nn.Identity()

    def run(x, mask, positions):
        with sbt.seeded(model, 3, step=0, rows=[5], positions=positions[None]):
            return attend(x, x, x, mask, 0.4)

    for skip_masked in (True, False):
        with sbt.invariant(skip_masked=skip_masked):
            gapped = run(with_gap(k, 1), SEEN[None], SEEN.cumsum(0) - 1)[:, :, SEEN]
            assert torch.equal(gapped, run(k, None, torch.arange(12))) == skip_masked


def test_transforms_and_second_derivatives():
    q, k, v = (x[..., :3].clone().requires_grad_() for x in one_query(torch.float64))

    def gapped(q, k, v):
        return attend(q, with_gap(k, math.nan), with_gap(v, math.nan), SEEN[None])

    with sbt.invariant(skip_masked=True):
        assert_same_bits(torch.vmap(gapped)(q, k, v), attend(q, k, v))
        with sdpa_kernel(SDPBackend.MATH):
            assert torch.autograd.gradcheck(gapped, (q, k, v), check_forward_ad=True, fast_mode=True)
            assert torch.autograd.gradgradcheck(gapped, (q, k, v), fast_mode=True)
        (first,) = torch.autograd.grad(gapped(q, k, v).sum(), q, create_graph=True)
        with pytest.raises(RuntimeError, match="no second derivative"):
            first.sum().backward()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("need_weights", [False, True])
def test_multi_head_attention(need_weights, dtype):
    layer = nn.MultiheadAttention(16, 2, batch_first=True, dtype=dtype)
    q, memory = normal(1, 4, 16, dtype=dtype), normal(1, 12, 16, dtype=dtype)

    def run(q, memory, filler=None):
        memory, mask = (memory, None) if filler is None else (with_gap(memory, filler), ~SEEN[None])
        y, weights = layer(q, memory, memory, key_padding_mask=mask, need_weights=need_weights)
        return torch.cat([y, weights if mask is None else weights[..., SEEN]], -1) if need_weights else y

    with sbt.invariant():
        expected = with_gradients(run, q, memory)
        assert dtype is torch.bfloat16 or not torch.equal(run(q, memory, 1), expected[0])
    with sbt.invariant(skip_masked=True):
        assert_all_same(with_gradients(lambda *x: run(*x, math.nan), q, memory), expected)


def test_transformer_layers():
    model = nn.Transformer(16, 2, 1, 1, 24, batch_first=True).eval()
    source, target, hidden = normal(1, 12, 16), normal(1, 3, 16), ~SEEN[None]
    masks = {"src_key_padding_mask": hidden, "memory_key_padding_mask": hidden}
    with torch.no_grad():
        expected = sbt.wrap(model)(source, target)
        assert not torch.equal(sbt.wrap(model)(with_gap(source, 1), target, **masks), expected)
        assert_same_bits(
            sbt.wrap(model, skip_masked=True)(with_gap(source, math.nan), target, **masks), expected
        )


@pytest.mark.parametrize("dropout", [0.0, 0.1])
@pytest.mark.parametrize("fault", ["mask shape", "mask dtype", "depth", "heads", "values"])
def test_bad_arguments_raise_as_by_default(fault, dropout):
    q, k, v = one_query()
    k = {"depth": k[..., :5], "heads": k.repeat(1, 2, 1, 1)}.get(fault, k)
    v = {"values": v[:, :, :9], "heads": v.repeat(1, 2, 1, 1)}.get(fault, v)
    mask = {"mask shape": SEEN[None], "mask dtype": SEEN[None, :12].long()}.get(fault, SEEN[None, :12])
    for skip_masked in (False, True):
        with sbt.invariant(skip_masked=skip_masked), pytest.raises(RuntimeError):
            attend(q, k, v, mask, dropout)


def test_torchs_causal_bias_is_a_mask_too():
    q, k, v = normal(1, 2, 2, 16), *one_query()[1:]
    v[:, :, -1], bias = math.nan, causal_lower_right(2, 12)
    with sbt.invariant(skip_masked=True):
        first = attend(q, k, v, bias)[:, :, :1]
        assert_same_bits(first, attend(q[:, :, :1], k[:, :, :-1], v[:, :, :-1]))


def test_scripted_attention_is_refused():
    script = torch.jit.CompilationUnit(
        "def f(q, k, v, mask):\n    return torch.ops.aten.scaled_dot_product_attention(q, k, v, mask)\n"
    )
    with sbt.invariant():
        script.f(*one_query(), SEEN[None, :12])
    with sbt.invariant(skip_masked=True):
        with pytest.raises(RuntimeError, match="TorchScript"):  # its interpreter drops our message
            script.f(*one_query(), SEEN[None, :12])
        with pytest.raises(UnsupportedError, match="skip_masked=True does not cover"):
            torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(*one_query(), is_causal=True)


def tiny_llama(dtype=torch.float32, **options):
    sizes = {"hidden_size": 64, "intermediate_size": 48, "num_attention_heads": 8, "num_key_value_heads": 2}
    config = LlamaConfig(
        vocab_size=50, num_hidden_layers=2, head_dim=64, initializer_range=0.2, **sizes, **options
    )
    return LlamaForCausalLM(config).to(dtype).eval()


def after_shared_prefix(model, prefix, suffixes):
    """Each request's logits for its suffix and one more token. The padding lies between prefix and suffix."""
    rows, longest = len(suffixes), max(map(len, suffixes))
    cache = model(prefix[None], use_cache=True).past_key_values
    cache.batch_repeat_interleave(rows)
    tokens = torch.stack([F.pad(suffix, (longest - len(suffix), 0)) for suffix in suffixes])
    mask = F.pad((tokens > 0).long(), (len(prefix), 0), value=1)
    positions, logits = mask.cumsum(1) - 1, []
    for step in (slice(len(prefix), -1), slice(-1, None)):
        ids = F.pad(tokens, (len(prefix), 0))[:, step]
        inputs = {"attention_mask": mask[:, : step.stop], "position_ids": positions[:, step]}
        logits.append(model(ids, **inputs, past_key_values=cache).logits)
    return [row[-len(suffix) :] for row, suffix in zip(torch.cat(logits, 1), suffixes, strict=True)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@torch.no_grad()
def test_a_shared_prefix_cache_gives_each_request_its_own_logits(dtype):
    # bfloat16 rounds most moved bits away, so the control needs many tokens.
    model, prefix = tiny_llama(dtype), torch.randint(1, 50, (37,))
    suffixes = [torch.randint(1, 50, (length,)) for length in (90, 89, 88, 87, 85, 83, 81, 2)]
    alone = [
        sbt.wrap(model)(torch.cat([prefix, suffix])[None]).logits[0, len(prefix) :] for suffix in suffixes
    ]
    assert_all_same(after_shared_prefix(sbt.wrap(model, skip_masked=True), prefix, suffixes), alone)
    assert not all(map(torch.equal, after_shared_prefix(sbt.wrap(model), prefix, suffixes), alone))


@pytest.mark.slow
@torch.no_grad()
def test_compiled_models_skip_or_warn_as_wrapped_ones_do():
    model, prefix = tiny_llama(), torch.randint(1, 50, (7,))
    suffixes = [torch.randint(1, 50, (length,)) for length in (9, 6, 4)]
    with logged() as log:
        got = after_shared_prefix(sbt.compile(model, skip_masked=True), prefix, suffixes)
    assert set(log) == {PLAN}
    assert_all_same(got, after_shared_prefix(sbt.wrap(model, skip_masked=True), prefix, suffixes))
    with pytest.warns(RuntimeWarning, match="spelled by hand"):
        sbt.compile(tiny_llama(attn_implementation="eager"), skip_masked=True)(prefix[None])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.no_grad])
def test_attention_that_is_spelled_by_hand_gets_a_warning(grad_mode, dtype):
    model = sbt.wrap(tiny_llama(dtype, attn_implementation="eager"), skip_masked=True)
    with grad_mode(), pytest.warns(RuntimeWarning, match="spelled by hand") as caught:
        model(torch.tensor([[3, 4, 5]]))
    assert {Path(each.filename).name for each in caught.list if each.category is RuntimeWarning} == {
        "modeling_llama.py"
    }
