"""Transformers' models are captured whole, and `generate` runs on two plans."""

import pytest
import torch
import transformers
from bits import assert_same_bits
from pytorch.compiling import PLAN, assert_alike, assert_same_run, logged, twins
from transformers import AutoModel, AutoModelForCausalLM, BertConfig, BertModel, LlamaConfig, LlamaForCausalLM

from samebits._ops.graph import Plan

SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 4}


@pytest.fixture
def runs(monkeypatch):
    """Each plan that has run, once for each run."""
    plans, call = [], Plan.__call__
    monkeypatch.setattr(Plan, "__call__", lambda plan, *args: plans.append(plan) or call(plan, *args))
    return plans


def sentences(rows, length, side="right"):
    """Each row is padded: `generate` drops a mask of ones, which makes another kind of call."""
    mask = torch.arange(length) < torch.randint(1, length, (rows, 1))
    mask = mask if side == "right" else mask.flip(1)
    return {"input_ids": torch.randint(3, 50, (rows, length)), "attention_mask": mask.long()}


def check_encoder(model, runs):
    fast, eager = twins(model.eval(), freeze=True)
    with logged() as log, torch.no_grad():
        for shape in [(1, 16), (5, 7), (33, 2)]:
            inputs = sentences(*shape)
            assert_alike(fast(**inputs), eager(**inputs))
    assert log == [PLAN] and len(runs) == 3
    assert "packed matmul +2" in runs[0].op_names()  # with the residual and the norm


def check_generate(model, runs):
    def generate(model, rows, length, sample):
        inputs = sentences(rows, length, "left")
        options = {"output_logits": True, "return_dict_in_generate": True, "pad_token_id": 0}
        found = model.generate(**inputs, min_new_tokens=4, max_new_tokens=4, do_sample=sample, **options)
        return found.sequences, found.logits

    models = twins(model.eval(), freeze=True)
    with logged() as log:
        for case in [(2, 5, False), (1, 9, True), (3, 3, True)]:
            assert_same_run(lambda model, case=case: generate(model, *case), models)
    assert log == [PLAN] * 2  # for the prompt, and for a token after it
    assert len(runs) == 12 and len(set(runs)) == 2


def test_an_encoder(runs):
    check_encoder(BertModel(BertConfig(**SMALL, vocab_size=50)), runs)


def test_generate(runs):
    check_generate(LlamaForCausalLM(LlamaConfig(**SMALL, num_key_value_heads=2, vocab_size=50)), runs)


def test_a_training_step(runs):
    def step(model):
        for shape in [(3, 6), (4, 5)]:
            outputs = model(**sentences(*shape))
            outputs.last_hidden_state.backward(torch.ones(*shape, 32))
        return outputs

    assert_same_run(step, twins(BertModel(BertConfig(**SMALL, vocab_size=50))))
    assert len(runs) == 4 and len(set(runs)) == 2


@pytest.mark.slow
def test_minilm(runs):
    check_encoder(AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"), runs)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_smollm(dtype, runs):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    check_generate(AutoModelForCausalLM.from_pretrained(name, dtype=dtype), runs)


@pytest.mark.slow
def test_resnet(runs):
    fast, eager = twins(transformers.ResNetModel.from_pretrained("microsoft/resnet-50"), freeze=True)
    with logged() as log, torch.no_grad():
        for rows in (1, 3):
            x = torch.randn(rows, 3, 64, 64)
            assert_same_bits(fast(x).pooler_output, eager(x).pooler_output)
    assert log == [PLAN] and len(runs) == 2
