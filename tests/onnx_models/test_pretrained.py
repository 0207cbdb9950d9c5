"""MiniLM and resnet-50 are invariant to the batch, padding, threads and instruction set."""

import os
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
import transformers
from bits import assert_same_bits, same_bits
from huggingface_hub import hf_hub_download
from onnx_models.models import assert_close, floats, op_names, peer
from variation import ISAS, using

import samebits as sb
import samebits.onnx
import samebits.torch as sbt
from samebits.onnx import InferenceSession

LENGTHS = np.array([9, 1, 4, 7, 2])
IDS = np.random.default_rng(0).integers(1000, 20000, (5, 9)) * (np.arange(9) < LENGTHS[:, None])


def feed_of(ids):
    return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}


def minilm(name="model"):
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")


@pytest.fixture(scope="module")
def encoder():
    return InferenceSession(minilm())


def rows_that_change(session):
    """Alone without padding, or last in a larger batch with more of it."""
    [together] = session.run(None, feed_of(IDS))
    [longer] = session.run(None, feed_of(np.pad(IDS[::-1], [(0, 0), (0, 14)]).repeat(2, 0)))
    return [
        row
        for row, n in enumerate(LENGTHS)
        if not same_bits(session.run(None, feed_of(IDS[row : row + 1, :n]))[0][0], together[row, :n])
        or not same_bits(longer[-1 - 2 * row, :n], together[row, :n])
    ]


def assert_no_setting_matters(session, feed):
    [expected] = session.run(None, feed)
    for isa in ISAS:
        for threads in (3,) if isa == "scalar" else (1, 2, 3):
            with using(isa, threads):
                assert_same_bits(session.run(None, feed)[0], expected, f"on {isa} with {threads} threads")


def test_minilm_is_invariant_and_agrees_with_onnx_runtime(encoder):
    assert rows_that_change(encoder) == []
    assert_no_setting_matters(encoder, feed_of(IDS[2:4, :7]))
    assert_close(encoder.run(None, feed_of(IDS)), peer(minilm()).run(None, feed_of(IDS)))


def test_minilm_has_the_bits_of_the_torch_model(encoder):
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    feed = {name: torch.from_numpy(x) for name, x in feed_of(IDS).items()}
    [got] = encoder.run(None, feed_of(IDS))
    with torch.no_grad():
        assert_same_bits(got, sbt.wrap(model)(**feed).last_hidden_state)
        assert not same_bits(got, model(**feed).last_hidden_state)


def test_minilm_runs_natively_with_its_layers_fused(encoder):
    names = op_names(encoder)
    assert (names.count("attention"), names.count("packed matmul +2"), names.count("gelu")) == (6, 12, 6)
    assert encoder._runner.plan.host_calls == 0


@pytest.mark.slow
def test_a_process_on_the_scalar_kernels_packs_and_runs_minilm_alike(encoder):
    feed = {name: x.tolist() for name, x in feed_of(IDS[2:3]).items()}
    code = f"""if True:
        import samebits as sb, samebits.onnx
        print(sb.info()["isa"], sb.digest(sb.onnx.InferenceSession({minilm()!r}).run(None, {feed})[0]))"""
    variables = os.environ | {"SAMEBITS_ISA": "scalar", "SAMEBITS_NUM_THREADS": "1"}
    result = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, text=True)
    assert result.stdout.split() == ["scalar", sb.digest(encoder.run(None, feed)[0])], result.stderr


def test_the_quantised_minilm_runs_but_mixes_its_rows():
    """The control for the float model."""
    session, feed = InferenceSession(minilm("model_quantized")), feed_of(IDS)
    assert rows_that_change(session) == [0, 1, 2, 3, 4]
    got, expected = (each.run(None, feed)[0] for each in (session, peer(minilm("model_quantized"))))
    assert np.corrcoef(got.ravel(), expected.ravel())[0, 1] > 0.98


@pytest.mark.slow
def test_check_and_locate_on_both_minilms(encoder):
    assert sb.check(encoder, feed_of(IDS)).ok
    for tool in (sb.check, samebits.onnx.locate):
        finding = tool(minilm("model_quantized"), feed_of(IDS)).findings[0]
        assert (finding.kind, finding.op) == ("coupling", "DynamicQuantizeLinear")
        assert "embeddings/LayerNorm" in finding.module


def test_an_exported_resnet_is_invariant_and_agrees_with_torch(tmp_path):
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    images, path = floats(3, 3, 64, 48), tmp_path / "resnet.onnx"
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        x = torch.from_numpy(images)
        axes = {"x": {0: "rows", 2: "height", 3: "width"}}
        torch.onnx.export(model, (x[:1],), path, input_names=["x"], dynamic_axes=axes, dynamo=False)
        stock, stock_alone = model(x).logits.numpy(), model(x[2:]).logits.numpy()
    session = InferenceSession(path)
    [together] = session.run(None, {"x": images})
    assert_close(together, stock, atol=1e-4)
    assert not same_bits(stock_alone, stock[2:])
    for rows in ([0], [2], [2, 1], [1, 2, 0, 0, 2]):
        assert_same_bits(session.run(None, {"x": images[rows]})[0], together[rows])
    assert_no_setting_matters(session, {"x": images[:1, :, :32, :32]})
