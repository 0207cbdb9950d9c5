"""`samebits trace` on torch and ONNX: what it names, and what it must let pass."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import transformers
from onnx_models.models import floats, model_of

import samebits
from samebits._audit.trace import recorder
from samebits._audit.trace.file import read
from samebits._cli import main

MODEL = """\
import numpy as np
import torch

torch.set_num_threads(1)
layer = torch.nn.Linear(16, 16)
{setup}

def predict(x):
    {body}
"""
# One op, as two machines might compute it.
PLANTED = """
import sys
sys.modules[__name__].error = {error}
@torch.library.custom_op("planted::scale", mutates_args=())
def scale(x: torch.Tensor) -> torch.Tensor:
    return x * (2 + error)
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    np.save("x.npy", floats(8, 16))
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def record(capsys):
    def run(out, body, setup="", flags="x.npy", status=0):
        Path("traced.py").write_text(MODEL.format(setup=setup, body=body.replace("; ", "\n    ")))
        assert main(["trace", "record", "traced.py:predict", *flags.split(), "--out", out]) == status
        return capsys.readouterr()

    return run


@pytest.fixture
def diff(capsys):
    def run(status=1, files="a b"):
        assert main(["trace", "diff", *files.split(), "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return run


def causes(report):
    return [(finding["kind"], finding["op"]) for finding in report["findings"]]


def test_a_planted_op_is_named(record, diff):
    body = "h = layer(x).tanh(); h = scale(h); return layer(h).sum(1)"
    for name, error in (("a", 0), ("b", 3e-7), ("c", 0)):
        record(name, body, PLANTED.format(error=error))
    [finding] = diff()["findings"]
    line = Path("traced.py").read_text().splitlines().index("    h = scale(h)") + 1
    assert (finding["kind"], finding["op"], finding["line"]) == ("op", "planted.scale", f"traced.py:{line}")
    assert diff(0, "a c")["compared"] == 5
    assert Path("a").read_bytes() == Path("c").read_bytes()


def test_a_digest_is_that_of_the_flat_values(record):
    record("a", "return (x * 2).T")
    [step] = read("a").steps
    assert step.outputs[0][:2] == (samebits.digest(floats(8, 16).ravel() * 2)[:16], "float32[8, 16]")


def test_another_spelling_raises_no_alarm_and_hides_no_cause(record, diff):
    one, other = "h = x * 4; ", "h = (x.T.contiguous() * 8).T / 2; "
    rest = "return scale(h).exp()"
    record("a", one + rest, PLANTED.format(error=0))
    record("b", other + rest, PLANTED.format(error=0))
    assert "changed no result" in diff(0)["unchecked"][0]
    record("b", other + rest, PLANTED.format(error=3e-7))
    assert causes(diff()) == [("op", "planted.scale")]


@pytest.mark.parametrize(
    ("one", "other", "cause"),
    [
        ("h = x / 3", "h = x * (1 / 3)", ("sequence", "aten.div")),
        ("h = x.sin()", "h = x.sin(); h = h * 1.0000002", ("sequence", "aten.mul")),
        ("h = x * 1.0", "h = x * 1.0000002", ("argument", "aten.mul")),
        ("h = x.sin() * torch.tensor(3.0)", "h = x.sin() * torch.tensor(3.1)", ("constant", "aten.mul")),
        (
            "h = torch.empty(8, 16); h[:4] = x[:4] * 3; h[4:] = x[4:]",
            "h = torch.empty(8, 16); h[:4] = x[:4] * 3.1; h[4:] = x[4:]",
            ("argument", "aten.mul"),
        ),
    ],
)
def test_the_causes_are_told_apart(record, diff, one, other, cause):
    record("a", one + "; return layer(h).tanh()")
    record("b", other + "; return layer(h).tanh()")
    assert causes(diff()) == [cause]


def test_other_inputs_and_weights_blame_no_op(record, diff):
    body = "return layer(x.sin()).tanh()"
    np.save("y.npy", floats(8, 16, seed=1))
    record("a", body)
    record("b", body, flags="y.npy")
    assert causes(diff()) == [("input", None)]
    record("b", body, "layer.weight.data[3, 3] += 1e-3")
    [finding] = diff()["findings"]
    assert (finding["kind"], finding["module"]) == ("weights", "Linear")


def test_a_number_that_leaves_and_returns_has_one_cause(record, diff):
    for name, error in (("a", 0), ("b", 1e-3)):
        record(name, "return x / float(scale(x).max())", PLANTED.format(error=error))
    assert causes(diff()) == [("op", "planted.scale")]


def test_what_no_op_shows_is_still_found(record, diff):
    record("a", "return x.sin().numpy() * 2")
    record("b", "return x.sin().numpy() * 3")
    assert causes(diff()) == [("output", None)]
    body = "calls.append(1); return x * (1 if len(calls) == 1 else {})"
    record("a", body.format(1), "calls = []")
    assert "A second run" in record("b", body.format(2), "calls = []").out
    assert "untraced" in diff()["findings"][0]["message"]


def test_a_training_step_is_followed_to_its_weights(record, diff):
    body = "layer(x).sum().backward(); torch.optim.SGD(layer.parameters(), {}).step()"
    for name, rate in (("a", 0.1), ("b", 0.2), ("c", 0.1)):
        record(name, body.format(rate))
    assert causes(diff()) == [("argument", "aten.add_")]
    diff(0, "a c")


@pytest.mark.parametrize("flags", ["x.npy", "x.npy --invariant"])
def test_unwritten_memory_views_and_in_place_ops_pass(record, diff, flags):
    body = (
        "litter = [torch.from_numpy(np.full((16, 16), {0}, 'f')).clone() for _ in range(9)]; del litter; "
        "rows = torch.arange(8); h = torch.empty(16, 16).index_copy_(0, rows, x)[:8]; "
        "h = cache.index_copy_(0, rows, h)[:8]; h.T[2].mul_(2); x.add_(1); "
        "out = torch.empty(0).resize_(9, 16); out[:8] = h; torch.add(out[:8], x, out=h); "
        "return torch.nn.functional.dropout(h.relu_())"
    )
    setup = "[torch.full((16, 16), {0}) for _ in range(9)]\ncache = torch.empty(16, 16)"
    for name, litter in (("a", 1.5), ("b", 2.5)):
        record(name, body.format(litter), setup.format(litter), flags)
    report = diff(0)
    assert report["unchecked"][0].startswith("9 ops of A, from aten.clone")  # the litter, and nothing else


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_recurrent_layer_of_ours_shows_its_ops_and_weights(record, diff, kind):
    setup = f"rnn = torch.nn.{kind}(16, 4)\nrnn.bias_hh_l0.data += {{}}"
    for name, change in (("a", 0), ("b", 1)):
        printed = record(name, "return rnn(x[:2])[0]", setup.format(change), "x.npy --invariant").out
        assert "4 weights" in printed
        assert "A second run" not in printed  # the fused kernel gives the same bits
    assert [(f["kind"], f["module"]) for f in diff()["findings"]] == [("weights", kind)]


def test_traces_that_prove_little_are_not_ok(record, diff):
    for name in "ab":
        assert "no op was recorded" in record(name, "return x.T", status=2).out
    assert "prove little" in diff(2)["unchecked"][0]


@pytest.mark.parametrize(
    ("body", "doubt"),
    [
        ("return slice(x.sin().numpy() * {})", "no result could be read"),
        ("return x.sin(), slice(x * {})", "could not be read"),
        ("return x.sin(), x.to_sparse() * {}", "could not be read"),
        ("return (x.sin() * {}).argmax(1)", "no result is a float"),
        ("x.sin() * {}", "no result is a float"),
    ],
)
def test_results_that_could_hide_a_difference_are_not_ok(record, diff, body, doubt):
    record("a", body.format(2))
    record("b", body.format(3))
    assert doubt in diff(2)["unchecked"][-1]
    diff(2 if body.startswith("return slice") else 0, "a a")


@pytest.mark.parametrize(
    ("one", "other"),
    [("{'one': h}", "{'two': h[:2]}"), ("h, h", "h, None"), ("h, h", "h, slice(h)"), ("h", "None")],
)
def test_results_with_other_parts_are_a_finding(record, diff, one, other):
    record("a", f"h = x.sin(); return {one}")
    record("b", f"h = x.sin(); return {other}")
    for files in ("a b", "b a"):
        assert {*causes(diff(1, files))} == {("output", None)}


def test_other_models_with_equal_results_are_a_finding(record, diff):
    body = "return x.sin() + 0 * model(x).sum()"
    record("a", body, "model = layer")
    for model in ("torch.nn.Linear(16, 8)", "torch.nn.Sequential(layer, torch.nn.Linear(16, 8))"):
        record("b", body, f"model = {model}")
        assert causes(diff()) == causes(diff(1, "b a")) == [("weights", None)]


def test_only_a_trace_or_an_empty_file_is_replaced(record):
    for content in (Path("x.npy").read_bytes(), gzip.compress(b"day,close\n"), b"\x1f\x8b"):
        Path("kept").write_bytes(content)
        assert "left untouched" in record("kept", "raise SystemExit", status=2).err
        assert Path("kept").read_bytes() == content
    assert "left untouched" in record("made", "return x.sin()", "np.savetxt('made', [1])", status=2).err
    assert np.loadtxt("made") == 1
    Path("a").touch()
    for op in ("sin", "cos"):
        record("a", f"return x.{op}()")
        assert read("a").steps[0].op == f"aten.{op}"


def test_the_file_holds_no_data_or_path(record, tmp_path):
    np.save("x.npy", np.full((8, 16), 7654321, np.float32))
    record("a", "return layer(x * 1234567.0) + x[0, 0].item()")
    assert main(["trace", "record", f"{tmp_path}/traced.py:predict", f"{tmp_path}/x.npy", "--out", "a"]) == 0
    text = gzip.decompress(Path("a").read_bytes()).decode()
    assert "aten._local_scalar_dense" in text
    assert not [secret for secret in ("1234567", "7654321", tmp_path.name, sys.prefix) if secret in text]


def test_a_failed_run_leaves_the_old_file(record, monkeypatch):
    record("a", "return x.sin()")
    before = Path("a").read_bytes()
    monkeypatch.setattr(recorder, "MOST_OPS", 2)
    assert "at most 2 ops" in record("a", "return x.sin().sin().sin()", status=2).err
    assert "overwrite an input" in record("x.npy", "return x.sin()", status=2).err
    assert "folder that exists" in record("nowhere/a", "return x.sin()", status=2).err
    assert Path("a").read_bytes() == before
    assert sorted(os.listdir()) == ["a", "traced.py", "x.npy"]


def test_onnx(diff, capsys):
    text = "(float[N, 16] x) => (float[N, 8] y) {{ [product] h = MatMul(x, w)  y = {}(h) }}"
    for name, last, seed in (("a", "Tanh", 0), ("b", "Tanh", 0), ("c", "Tanh", 1), ("d", "Sigmoid", 0)):
        onnx.save(model_of(text.format(last), w=floats(16, 8, seed=seed)), "m.onnx")
        assert main(["trace", "record", "m.onnx", "--out", name]) == 0
    capsys.readouterr()
    assert diff(0)["compared"] == 2
    assert [(f["kind"], f["module"]) for f in diff(1, "a c")["findings"]] == [("weights", "product")]
    assert causes(diff(1, "a d")) == [("sequence", "Tanh")]


def test_a_hugging_face_folder(diff, capsys):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=20, **sizes))
    for name in "abc":
        model.encoder.layer[0].output.dense.bias.data += name == "c"
        model.save_pretrained(f"{name}-model")
        assert main(["trace", "record", f"{name}-model", "--out", name]) == 0
    capsys.readouterr()
    diff(0)
    [finding] = diff(1, "a c")["findings"]
    assert (finding["kind"], finding["module"]) == ("weights", "encoder.layer.0.output.dense")


CAPABILITIES = """\
import numpy as np
import torch

exact = torch.from_numpy(np.linspace(1, 2, 16, dtype="f"))

def predict(x):
    return torch.softmax((x * exact).relu(), 1).sum(0)
"""
SEEDED = """\
import torch

model = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.Softmax(1), torch.nn.LayerNorm(64))
torch.nn.init.normal_(model[0].weight)
"""
BOTH = """\
import sys
from samebits._cli import main

for target, flags in (("seeded.py:model", ["--invariant"]), ("stock.py:predict", [])):
    assert main(["trace", "record", target, "x.npy", *flags, "--out", target[:2] + sys.argv[1]]) == 0
"""


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="needs AVX2")
def test_stock_parts_between_cpu_capabilities_and_samebits_does_not(diff):
    Path("stock.py").write_text(CAPABILITIES)
    Path("seeded.py").write_text(SEEDED)
    source = str(Path(samebits.__file__).parents[1])
    for capability in ("default", "avx2"):
        variables = os.environ | {"ATEN_CPU_CAPABILITY": capability, "PYTHONPATH": source}
        subprocess.run([sys.executable, "-c", BOTH, capability], env=variables, check=True, timeout=600)
    stock = diff(1, "stdefault stavx2")
    assert causes(stock) == [("op", "aten._softmax")]
    assert "torch CPU capability: DEFAULT in A, AVX2 in B" in stock["notes"][0]
    ours = diff(0, "sedefault seavx2")
    assert (ours["compared"], ours["unchecked"]) == (3, [])
