"""Pretrained models give each text the same bits in any company, and stay as accurate as stock."""

import copy
import pickle

import pytest
import torch
from bits import assert_same_bits, same_bits
from pytorch.support import error, own_threads, torch_threads
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer
from variation import ISAS, using

import samebits.torch as sbt

MODELS = {
    "MiniLM": ("sentence-transformers/all-MiniLM-L6-v2", AutoModel),
    "distilgpt2": ("distilbert/distilgpt2", AutoModelForCausalLM),
    "SmolLM2": ("HuggingFaceTB/SmolLM2-135M-Instruct", AutoModelForCausalLM),
}
TEXTS = [
    "Prices rose sharply on Monday",
    "Yes",
    "The central bank left its main interest rate unchanged for the third month in a row, as expected.",
]


class Subject:
    """A model with the token ids of the texts. The first text is the one under watch."""

    def __init__(self, name, dtype):
        path, loader = MODELS[name]
        self.model = loader.from_pretrained(path, dtype=dtype).eval()
        self.texts = [torch.tensor(ids) for ids in AutoTokenizer.from_pretrained(path)(TEXTS)["input_ids"]]
        self.text = self.texts[0]
        self.is_decoder = loader is AutoModelForCausalLM

    def alone(self, ids=None):
        return self.model((self.text if ids is None else ids)[None])[0][0]

    def padded(self, texts, side):
        ids = torch.nn.utils.rnn.pad_sequence(texts, batch_first=True, padding_value=-1, padding_side=side)
        return {"input_ids": ids.clamp_min(0), "attention_mask": (ids >= 0).long()}


def in_batches(subject):
    other = subject.text.flip(0)
    for position, rows in [(0, 2), (2, 3), (4, 9)]:
        ids = torch.stack([subject.text if row == position else other for row in range(rows)])
        yield subject.model(ids)[0][position], subject.alone()


def padded(subject):
    expected = [subject.alone(text) for text in subject.texts]
    for side in ("right", "left"):
        inputs = subject.padded(subject.texts, side)
        present = inputs["attention_mask"].bool()
        result = subject.model(**inputs, position_ids=(present.cumsum(1) - 1).clamp_min(0))[0]
        yield result[present], torch.cat(expected)


def cached(subject):
    cache, steps = None, []
    for part in subject.text.split([2, 1, len(subject.text) - 3]):
        output = subject.model(part[None], past_key_values=cache, use_cache=True)
        cache = output.past_key_values
        steps.append(output.logits[0])
    yield torch.cat(steps), subject.alone()


def generated(subject, model=None):
    def logits(texts):
        output = (model or subject.model).generate(
            **subject.padded(texts, "left"),
            max_new_tokens=3,
            do_sample=False,
            pad_token_id=0,
            output_logits=True,
            return_dict_in_generate=True,
        )
        return torch.stack(output.logits)[:, -1]

    yield logits(subject.texts[::-1]), logits([subject.text])


def under_settings(subject):
    expected = subject.alone()
    for setting in [
        *map(torch_threads, (1, 2, 5)),
        own_threads(5),
        torch.inference_mode(),
        torch.enable_grad(),
    ]:
        with setting:
            result = subject.alone()
        yield result, expected


def on_each_instruction_set(subject):
    ids = subject.text[:3]  # the scalar kernels are slow
    expected = subject.alone(ids)
    for isa in ISAS[:-1]:
        with using(isa):
            result = subject.alone(ids)
        yield result, expected


@pytest.fixture(
    scope="module",
    params=[(name, dtype) for name in MODELS for dtype in ("float32", "bfloat16")],
    ids="-".join,
)
def subject(request):
    name, dtype = request.param
    return Subject(name, getattr(torch, dtype))


@pytest.fixture(autouse=True)
def _no_grad():
    with torch.no_grad():
        yield


def checks_for(subject):
    return [padded, in_batches, *([cached, generated] if subject.is_decoder else [])]


def test_a_text_has_the_same_bits_in_any_company(subject):
    with sbt.invariant():
        for check in checks_for(subject):
            for got, expected in check(subject):
                assert_same_bits(got, expected, check.__name__)


@pytest.mark.parametrize("check", [under_settings, on_each_instruction_set])
def test_no_setting_changes_a_bit(subject, check):
    with sbt.invariant():
        for got, expected in check(subject):
            assert_same_bits(got, expected)


def test_stock_torch_fails_the_same_checks(subject):
    holds = all(same_bits(*pair) for check in checks_for(subject) for pair in check(subject))
    if holds and subject.model.dtype == torch.bfloat16:
        pytest.skip("on this CPU, rounding to bfloat16 hides stock's differences on these texts")
    assert not holds


def test_the_error_is_at_most_twice_stocks(subject, record_property):
    ids = subject.texts[-1][None]
    exact = copy.deepcopy(subject.model).double()(ids)[0]
    ratio = error(sbt.wrap(subject.model)(ids)[0], exact) / error(subject.model(ids)[0], exact)
    record_property("error ratio", ratio)
    assert ratio <= 2


def test_wrap_covers_generate_and_survives_pickling():
    subject = Subject("distilgpt2", torch.bfloat16)
    with sbt.invariant():
        ((_, expected),) = generated(subject)
    ((batched, alone),) = generated(subject, pickle.loads(pickle.dumps(sbt.wrap(subject.model))))
    assert_same_bits(batched, expected)
    assert_same_bits(alone, expected)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_model_can_be_loaded_inside_the_block(attention):
    with sbt.invariant():
        model = AutoModel.from_pretrained(MODELS["SmolLM2"][0], attn_implementation=attention)
        ids = torch.arange(100, 114).view(2, 7)
        assert_same_bits(model(ids)[0][1:, :4], model(ids[1:, :4])[0])
