"""`samebits.transformers.generate`: a request's text follows from its prompt and its seed."""

import copy
import importlib
import threading
from functools import cache

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import streams

import samebits.torch as sbt
from samebits import UnsupportedError
from samebits.transformers import generate

PROMPTS = [[5, 6, 7, 8, 9, 10, 11], [12], [13, 14, 15]]
SEEDS = [7, 8, 9]
PAD, EOS, WORDS = 0, 2, 24


@cache
def llama():
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=WORDS, hidden_size=16, intermediate_size=24, num_hidden_layers=1, num_attention_heads=2,
        pad_token_id=PAD, eos_token_id=None, initializer_range=0.3,
    )  # fmt: skip
    return transformers.LlamaForCausalLM(config).eval()


@cache
def translator(kind):
    torch.manual_seed(0)
    common = {
        "vocab_size": WORDS,
        "d_model": 16,
        "pad_token_id": PAD,
        "eos_token_id": None,
        "decoder_start_token_id": 1,
    }
    if kind == "t5":
        config = transformers.T5Config(d_kv=8, d_ff=16, num_layers=1, num_heads=2, **common)
    else:
        sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
        halves = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
        config = transformers.BartConfig(forced_eos_token_id=None, init_std=0.3, **halves, **common)
    return transformers.AutoModelForSeq2SeqLM.from_config(config).eval()


def padded(prompts, side="left"):
    width = max(map(len, prompts))

    def fill(row):
        gap = [PAD] * (width - len(row))
        return gap + row if side == "left" else row + gap

    return {
        "input_ids": torch.tensor([fill(row) for row in prompts]),
        "attention_mask": torch.tensor([fill([1] * len(row)) for row in prompts]),
    }


def texts(prompts, seeds, model=None, **options):
    """The new tokens."""
    batch = padded(prompts)
    options = options if "max_length" in options else {"max_new_tokens": 8} | options
    return generate(model or llama(), seeds=seeds, **batch, **options)[
        :, batch["input_ids"].shape[1] :
    ].tolist()


def assert_as_alone(together, alone):
    for row, own in zip(together, alone, strict=True):
        assert row == own + [PAD] * (len(row) - len(own))


class EveryThird:
    """A processor with state, which also reads the length."""

    calls = 0

    def __call__(self, ids, scores):
        self.calls += 1
        scores[:, (self.calls + ids.shape[1]) % 3 :: 3] = -torch.inf
        return scores


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.7, "top_k": 9, "top_p": 0.9, "min_p": 0.01},
        {"repetition_penalty": 3.0, "no_repeat_ngram_size": 1, "typical_p": 0.9, "eta_cutoff": 0.01},
        {"min_length": 6, "eos_token_id": EOS, "sequence_bias": [[[EOS], 9.0]]},
        {"max_length": 9, "forced_eos_token_id": EOS},
        {"min_new_tokens": 2, "eos_token_id": EOS, "exponential_decay_length_penalty": (1, 2.0)},
        {
            "logits_processor": [EveryThird()],
            "begin_suppress_tokens": [3, 4],
            "bad_words_ids": [[PAD, 12, 5]],
        },
        {"do_sample": False, "encoder_repetition_penalty": 2.0},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_request_gives_the_same_text_alone_and_in_a_batch(options):
    alone = [texts([prompt], [seed], **options)[0] for prompt, seed in zip(PROMPTS, SEEDS, strict=True)]
    assert_as_alone(texts(PROMPTS, SEEDS, **options), alone)


def test_stock_sampling_follows_the_batch():
    def stock(prompts):
        torch.manual_seed(0)
        return llama().generate(**padded(prompts), do_sample=True, max_new_tokens=8)[-1, -8:].tolist()

    assert stock(PROMPTS) != stock(PROMPTS[-1:])


def test_a_stopped_request_goes_on_in_another_batch():
    options = {"temperature": 1.3, "top_p": 0.95, "repetition_penalty": 1.2}
    [whole] = texts([PROMPTS[2]], [7], max_new_tokens=20, **options)
    first = texts(PROMPTS, [1, 2, 7], **options)[2]
    rest = texts([PROMPTS[2] + first, [3] * 15], [7, 4], max_new_tokens=12, **options)[0]
    assert first + rest == whole != texts([PROMPTS[2]], [8], max_new_tokens=20, **options)[0]


@settings(max_examples=5, derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.integers(0, WORDS - 1), min_size=1, max_size=6), min_size=1, max_size=3),
    st.integers(-(2**70), 2**70),
)
def test_tokens_are_the_defined_draws_from_the_whole_sequences_logits(prompts, seed):
    seeds = [seed + row for row in range(len(prompts))]
    for prompt, own, text in zip(prompts, seeds, texts(prompts, seeds, max_new_tokens=4), strict=True):
        with sbt.invariant(), torch.no_grad():
            weights = llama()(torch.tensor([prompt + text])).logits[0].softmax(-1).tolist()
        for position, token in enumerate(text, len(prompt)):
            assert token == streams.categorical(
                (own, "samebits.generate", position, 0), [0], weights[position - 1]
            )


def test_the_draws_follow_the_softmax():
    rows, prompt = 3000, PROMPTS[2]
    drawn = np.ravel(texts([prompt] * rows, range(rows), max_new_tokens=1, temperature=2.0, top_k=8))
    counts = np.bincount(drawn, minlength=WORDS)
    best = llama()(torch.tensor([prompt])).logits[0, -1].detach().double().topk(8)

    def chi_square(temperature):
        expected = rows * (best.values / temperature).softmax(0).numpy()
        return ((counts[best.indices] - expected) ** 2 / expected).sum()

    assert counts[best.indices].sum() == rows
    assert chi_square(2.0) < 24.3 < chi_square(1.0)  # the 99.9th percentile, with 7 degrees of freedom


def test_it_returns_what_transformers_returns_and_leaves_the_generator():
    options = {
        "max_new_tokens": 3,
        "return_dict_in_generate": True,
        "output_scores": True,
        "output_logits": True,
    }
    options |= dict(padded(PROMPTS), top_k=1, do_sample=True, suppress_tokens=[4])
    before = torch.get_rng_state()
    ours = generate(llama(), seeds=SEEDS, **options)
    assert torch.equal(before, torch.get_rng_state())
    stock = sbt.wrap(llama()).generate(**options)
    assert (type(ours), ours.keys()) == (type(stock), stock.keys())
    assert torch.equal(ours.sequences, stock.sequences)
    for name in ("scores", "logits"):
        assert torch.equal(torch.stack(ours[name]), torch.stack(stock[name]))


def test_other_ways_to_ask_give_the_same_text():
    expected, batch = texts(PROMPTS, SEEDS), padded(PROMPTS)
    assert texts(PROMPTS, torch.tensor(SEEDS), sbt.wrap(llama())) == expected
    for options in ({"use_cache": False}, {"cache_implementation": "static"}, {"prefill_chunk_size": 3}):
        assert texts(PROMPTS, SEEDS, **options) == expected
    config, mask = transformers.GenerationConfig(max_new_tokens=8), batch["attention_mask"]
    ids = generate(llama(), batch["input_ids"], seeds=SEEDS, attention_mask=mask, generation_config=config)
    assert ids[:, 7:].tolist() == expected and config.do_sample is None
    embeds = llama().get_input_embeddings()(batch["input_ids"])
    ids = generate(llama(), seeds=SEEDS, inputs_embeds=embeds, attention_mask=mask, max_new_tokens=8)
    assert ids.tolist() == expected


@pytest.mark.slow
def test_compiled_and_adapted_models():
    import copy

    import peft

    expected = texts(PROMPTS, SEEDS)
    assert texts(PROMPTS, SEEDS, sbt.compile(llama(), freeze=True)) == expected
    adapted = peft.get_peft_model(copy.deepcopy(llama()), peft.LoraConfig(task_type="CAUSAL_LM")).eval()
    assert texts(PROMPTS, SEEDS, adapted) == expected == texts(PROMPTS, SEEDS, sbt.wrap(adapted))


def test_without_a_mask_a_pad_token_inside_a_prompt_is_text():
    ids = generate(llama(), torch.tensor([[5, PAD, 6]]), seeds=[7], max_new_tokens=8)
    assert ids[:, 3:].tolist() == texts([[5, PAD, 6]], [7])


def test_several_sequences_for_a_prompt():
    shared = texts(PROMPTS, SEEDS, num_return_sequences=2)
    assert shared[::2] == texts(PROMPTS, SEEDS) and shared[2] != shared[3]
    assert shared[2:4] == texts(PROMPTS[1:2], SEEDS[1:2], num_return_sequences=2)
    assert texts(PROMPTS, range(6), num_return_sequences=2)[3] == texts(PROMPTS[1:2], [3])[0]


def test_callbacks_get_their_prompts_number_and_the_new_tokens():
    class Streamer(list):
        put = list.append

        def end(self):
            self.append(None)

    streamer = Streamer()
    found = texts(
        PROMPTS,
        SEEDS,
        prefix_allowed_tokens_fn=lambda prompt, ids: [prompt + len(ids)],
        stopping_criteria=[lambda ids, scores: ids[:, -1] >= 7],
        streamer=streamer,
    )
    assert found == [[7, 0, 0, 0, 0, 0], [2, 3, 4, 5, 6, 7], [5, 6, 7, 0, 0, 0]]
    assert torch.stack(streamer[1:-1], 1).tolist() == found and streamer[-1] is None


def test_stop_strings_end_each_request_by_itself():
    import tokenizers

    letters = "abcdefghijklmnopqrstuvwx"
    core = tokenizers.Tokenizer(tokenizers.models.BPE({x: i for i, x in enumerate(letters)}, []))
    core.decoder = tokenizers.decoders.Fuse()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core)
    free = texts(PROMPTS, SEEDS)
    stop = free[1][2]
    found = texts(PROMPTS, SEEDS, stop_strings=letters[stop], tokenizer=tokenizer)
    assert_as_alone(found, [row[: row.index(stop) + 1] if stop in row else row for row in free])


@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_encoder_decoders(kind):
    def run(rows, new=6, **options):
        batch, seeds = padded([PROMPTS[row] for row in rows], "right"), [SEEDS[row] for row in rows]
        options |= {"max_new_tokens": new, "encoder_repetition_penalty": 1.5}
        return generate(translator(kind), seeds=seeds, **batch, **options).tolist()

    whole = run([0, 1, 2])
    assert run([1]) == whole[1:2] != whole[2:]
    assert run([2, 1], 3, decoder_input_ids=torch.tensor([whole[2][:4], whole[1][:4]])) == [
        whole[2],
        whole[1],
    ]
    uneven = {f"decoder_{name}": x for name, x in padded([whole[2][:4], whole[1][:2]]).items()}
    if kind == "bart":
        with pytest.raises(UnsupportedError, match="equally long"):
            run([2, 1], 3, **uneven)
    else:
        assert run([2, 1], 3, **uneven) == [whole[2], [PAD, PAD, *whole[1][:5]]]


def test_a_shared_prefix_cache_gives_the_logits_of_a_request_alone():
    prefix = [3, 4, 5, 6, 7]
    batch = {
        name: torch.cat([torch.tensor([start] * 3), x], 1)
        for (name, x), start in zip(padded(PROMPTS).items(), (prefix, [1] * 5), strict=True)
    }
    options = {"max_new_tokens": 5, "output_logits": True, "return_dict_in_generate": True}
    options |= {"do_sample": True, "repetition_penalty": 1.5}
    with sbt.invariant(), torch.no_grad():
        shared = llama()(torch.tensor([prefix] * 3)).cache
    together = generate(llama(), seeds=SEEDS, cache=shared, **batch, **options)
    alone = generate(llama(), torch.tensor([prefix + PROMPTS[1]]), seeds=SEEDS[1:2], **options)
    assert torch.equal(together.sequences[1, -5:], alone.sequences[0, -5:])
    assert torch.equal(torch.stack(together.logits)[:, 1], torch.stack(alone.logits)[:, 0])
    assert not torch.equal(sbt.wrap(llama()).generate(**batch, **options).logits[0][1], alone.logits[0][0])


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"sliding_window": 4}, "window of 4"), ({"attn_implementation": "eager"}, "sdpa")],
)
def test_a_gap_that_cannot_be_left_out_is_refused(settings, words):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_key_value_heads": 1}
    config = transformers.MistralConfig(vocab_size=WORDS, num_hidden_layers=1, **sizes, **settings)
    ids = torch.tensor([[3, PAD, 4]])
    with pytest.raises(UnsupportedError, match=words):
        generate(
            transformers.MistralForCausalLM(config), ids, attention_mask=ids > 0, seeds=[1], max_new_tokens=4
        )


@pytest.mark.slow
def test_a_speech_model():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    halves = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    tokens = {"pad_token_id": PAD, "eos_token_id": EOS, "bos_token_id": 1, "decoder_start_token_id": 1}
    config = transformers.WhisperConfig(
        vocab_size=60, d_model=16, max_source_positions=10, begin_suppress_tokens=None, **halves, **tokens
    )
    torch.manual_seed(0)
    model, sound = transformers.WhisperForConditionalGeneration(config).eval(), torch.randn(2, 80, 20)
    with pytest.raises(UnsupportedError, match="give it a temperature"):
        generate(model, sound, seeds=[1, 2], max_new_tokens=4)
    both, alone, other = (
        generate(model, sound[-len(seeds) :], seeds=seeds, max_new_tokens=4, temperature=1.0).tolist()
        for seeds in ([1, 2], [2], [3])
    )
    assert both[1:] == alone != other


class Locked:
    def __init__(self):
        self.lock = threading.Lock()


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"num_beams": 2}, UnsupportedError, "num_beams"),
        ({"assistant_model": "small"}, UnsupportedError, "assisted decoding"),
        ({"prompt_lookup_num_tokens": 2}, UnsupportedError, "assisted decoding"),
        ({"guidance_scale": 2.0}, UnsupportedError, "guidance_scale"),
        ({"do_sample": False, "penalty_alpha": 0.5, "top_k": 4}, UnsupportedError, "contrastive"),
        ({"cache_implementation": "paged"}, UnsupportedError, "paged"),
        ({"cache_implementation": "static", "max_length": 9}, UnsupportedError, "max_new_tokens"),
        (padded(PROMPTS, "right"), UnsupportedError, "padding_side"),
        ({"logits_processor": [Locked()]}, UnsupportedError, "cannot copy Locked"),
        ({"logits_processor": [lambda ids, scores: scores * torch.nan]}, ValueError, "row 0 .* position 7"),
        (
            {"logits_processor": [lambda ids, scores: scores.repeat(3, 1)]},
            ValueError,
            "one request at a time",
        ),
        ({"attention_mask": None}, ValueError, "give attention_mask"),
        ({"attention_mask": torch.zeros(3, 7)}, ValueError, "a token in each row"),
        ({"attention_mask": torch.ones(3, 2)}, ValueError, r"shape \(3, 7\)"),
        ({"input_ids": torch.tensor([1, 2])}, ValueError, "input_ids must be"),
        ({"stop_strings": "a"}, ValueError, "tokenizer"),
        ({"seeds": [1, 2]}, ValueError, "each of the 3 prompts"),
        ({"seeds": 7}, TypeError, "seeds must be a list"),
        ({"seeds": [1, 2, 0.5]}, TypeError, "each seed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_hold_is_refused(options, error, words):
    length = {} if "max_length" in options else {"max_new_tokens": 2}
    with pytest.raises(error, match=words):
        generate(llama(), **{"seeds": SEEDS, **padded(PROMPTS), **length, **options})


def test_models_that_cannot_hold_are_refused():
    config = transformers.GPT2Config(vocab_size=WORDS, n_embd=8, n_layer=1, n_head=1)
    with pytest.raises(UnsupportedError, match=r"model\.eval\(\)"):
        texts(PROMPTS, SEEDS, transformers.GPT2LMHeadModel(config))
    with pytest.raises(UnsupportedError, match="1024 positions"):
        texts(PROMPTS, SEEDS, transformers.GPT2LMHeadModel(config).eval(), max_length=1024)
    with pytest.raises(TypeError, match="with its head"):
        texts(PROMPTS, SEEDS, llama().model)
    with pytest.raises(UnsupportedError, match="on the right"):
        texts(PROMPTS, SEEDS, translator("bart"))


@pytest.mark.parametrize("package", ["_generate", "_trainer"])
def test_an_untested_release_of_transformers_is_not_used_in_silence(package, monkeypatch):
    module = importlib.import_module(f"samebits.transformers.{package}")
    monkeypatch.setattr("transformers.__version__", "4.56.0")
    with pytest.raises(ImportError, match=r"needs transformers 5\.27 or newer, not 4\.56"):
        importlib.reload(module)
    monkeypatch.setattr("transformers.__version__", "6.0.0")
    with pytest.warns(UserWarning, match="untested with transformers 6.*pip install"):
        importlib.reload(module)


def test_a_loop_that_draws_for_itself_is_refused(monkeypatch):
    def sampling(*args, generation_config, **options):
        generation_config.do_sample = True
        return transformers.GenerationMixin._sample(*args, generation_config=generation_config, **options)

    monkeypatch.setattr(transformers.LlamaForCausalLM, "_sample", sampling)
    with pytest.raises(UnsupportedError, match="did not take the token"):
        texts(PROMPTS, SEEDS)


def bart_decoder():
    return transformers.BartForCausalLM(copy.deepcopy(translator("bart").config))


def tuned(kind):
    import peft

    config = getattr(peft, kind)(task_type="CAUSAL_LM", num_virtual_tokens=3)
    return peft.get_peft_model(copy.deepcopy(llama()), config)


@pytest.mark.filterwarnings("ignore:Position ids are not supported")
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (bart_decoder, "takes no position_ids"),
        pytest.param(lambda: tuned("PromptTuningConfig"), "prefix tuning", marks=pytest.mark.slow),
        pytest.param(lambda: tuned("PrefixTuningConfig"), "prefix tuning", marks=pytest.mark.slow),
    ],
)
def test_padding_that_the_model_counts_is_refused(make, words):
    model = make().eval()
    with pytest.raises(UnsupportedError, match=f"{words}.*equally long"):
        texts(PROMPTS, SEEDS, model)
    assert texts([[5, 6], [7, 8]], [1, 2], model)[1:] == texts([[7, 8]], [2], model)
