"""`check` and `locate` on ONNX files, from Python and on the command line."""

import json

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx_models.models import floats, model_of

import samebits as sb
import samebits.onnx
from samebits._cli import main

WEIGHT = floats(16, 8)
PLAIN = "(float[N, 16] x) => (float[N, 8] y) { h = MatMul(x, w)  y = Tanh(h) }"
QUANTISED = """(float[N, 16] x) => (float[N, 8] plain, float[N, 8] y) {
    h = Tanh(x)
    plain = MatMul(h, w)
    [quantise] q, scale, zero = DynamicQuantizeLinear(h)
    totals = MatMulInteger(q, bytes, zero)
    wide = Cast<to = 1>(totals)
    y = Mul(wide, scale)
}"""
TEXT = """(int64[N, T] input_ids, int64[N, T] attention_mask, int64[N, T] token_type_ids) => (float[N, 8] y) {
    vectors = Gather(table, input_ids)
    real = Cast<to = 1>(attention_mask)
    column = Unsqueeze(real, last)
    kept = Mul(vectors, column)
    [pool] y = POOL<keepdims = 0>(kept, steps)
}"""


def text_model(pool, text=TEXT):
    return model_of(text.replace("POOL", pool), table=floats(100, 8), last=[2], steps=[1])


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of(PLAIN, w=WEIGHT), "plain.onnx")
    onnx.save(model_of(QUANTISED, w=WEIGHT, bytes=(WEIGHT * 30).astype(np.int8)), "quantised.onnx")
    onnx.save(text_model("ReduceSum"), "sum.onnx")
    onnx.save(text_model("ReduceMean"), "mean.onnx")
    np.save("x.npy", floats(6, 16, dtype=np.float64))
    np.save("ids.npy", np.arange(20).reshape(4, 5))
    np.save("mask.npy", np.arange(5) < np.array([[5], [2], [4], [1]]))
    np.save("lengths.npy", [5, 2, 4, 1])


def places(findings):
    return [(each.kind, each.op, each.module) for each in findings]


def command(capsys, line, status):
    assert main([*line.split(), "--json"]) == status
    report = json.loads(capsys.readouterr().out)
    assert report["compared"] > 0
    return [(each["kind"], each["op"], each["module"]) for each in report["findings"]]


@pytest.mark.parametrize("tool", [sb.check, samebits.onnx.locate])
def test_a_path_or_a_session_with_any_form_of_feed(tool, tmp_path):
    x, path = floats(6, 16), tmp_path / "quantised.onnx"
    sessions = [samebits.onnx.InferenceSession(source) for source in (path, path.read_bytes())]
    for model, feed in zip([path, str(path), *sessions], [x, (x,), {"x": x}, x], strict=True):
        [finding] = tool(model, feed).findings
        assert (*places([finding])[0], finding.column) == (
            "coupling",
            "DynamicQuantizeLinear",
            "quantise",
            "y",
        )
    report = tool("plain.onnx", x)
    assert report.ok and "another runtime" in report.notes[0]
    with pytest.raises(ValueError, match="takes 3 inputs; give a dict with 'input_ids', "):
        tool("sum.onnx", x)


def test_check_names_each_outputs_own_node():
    text = """(float[N, 16] x) => (float[N, 16] a, float[N, 16] b) {
        [peak] top = ReduceMax(x, rows)  [total] sum = ReduceSum(x, rows)  b = Sub(x, sum)  a = Sub(x, top)
    }"""
    onnx.save(model_of(text, rows=[0]), "two.onnx")
    findings = sb.check("two.onnx", floats(6, 16)).findings
    assert {each.column: each.module for each in findings} == {"a": "peak", "b": "total"}


COUPLED = {
    "in a branch": (
        """{ top = ReduceMax<keepdims = 0>(x)  always = Equal(top, top)
        y = If(always)<then_branch = a () => (float[N, 16] z) { [mix] z = Softmax<axis = 0>(x) },
                       else_branch = b () => (float[N, 16] z) { z = Identity(x) }> }""",
        ("coupling", "Softmax", "mix"),
    ),
    "in a loop": (
        """{ y = Loop(two, , x)<body = a (int64 i, bool go, float[N, 16] h) => (bool on, float[N, 16] z) {
            on = Identity(go)  [mix] z = Softmax<axis = 0>(h) }> }""",
        ("coupling", "Softmax", "mix"),
    ),
    "in a function": (
        """{ y = own.Mix(x) } <domain: "own", opset_import: ["": 18]>
        Mix (a) => (b) { [mix] b = Softmax<axis = 0>(a) }""",
        ("coupling", "Softmax", "mix"),
    ),
    "by the batch's size": (
        "{ size = Size(x)  n = Cast<to = 1>(size)  [scale] y = Div(x, n) }",
        ("batch", "Div", "scale"),
    ),
}


@pytest.mark.parametrize("where", COUPLED)
def test_locate_sees_inside_graphs(where):
    body, place = COUPLED[where]
    onnx.save(model_of(f"(float[N, 16] x) => (float[N, 16] y) {body}", two=2), "model.onnx")
    assert place in places(samebits.onnx.locate("model.onnx", floats(6, 16)).findings)


@pytest.mark.parametrize("tool", ["check", "locate"])
def test_commands(tool, capsys):
    pd.DataFrame(floats(6, 16)).add_prefix("c").to_csv("x.csv", index=False)
    for data in ("", "x.npy", "x.csv"):
        assert command(capsys, f"{tool} plain.onnx {data}", 0) == []
        found = command(capsys, f"{tool} quantised.onnx {data} --invariant", 1)
        assert found == [("coupling", "DynamicQuantizeLinear", "quantise")]
    for data in ("", "ids.npy"):
        assert command(capsys, f"{tool} sum.onnx {data}", 0) == []
        assert command(capsys, f"{tool} mean.onnx {data}", 1) == [("padding", "ReduceMean", "pool")]


@pytest.mark.parametrize("flag", ["--mask mask.npy", "--lengths lengths.npy"])
def test_a_text_model_gets_the_mask(flag, capsys):
    assert command(capsys, f"check sum.onnx ids.npy {flag}", 0) == []
    onnx.save(text_model("ReduceSum", TEXT.replace("(kept", "(vectors")), "deaf.onnx")
    assert command(capsys, f"check deaf.onnx ids.npy {flag}", 1) == [("padding", "ReduceSum", "pool")]


def test_an_open_size_or_rank_takes_the_datas(capsys):
    model = model_of("(float[N, T] x) => (float[N, T] y) { y = Softmax(x) }")
    onnx.save(model, "size.onnx")
    model.graph.input[0].type.tensor_type.ClearField("shape")
    onnx.save(model, "rank.onnx")
    assert command(capsys, "check size.onnx x.npy", 0) == command(capsys, "locate rank.onnx x.npy", 0) == []


def test_snoop_takes_a_file_too(capsys):
    np.save("series.npy", floats(40, 16))
    assert command(capsys, "snoop plain.onnx series.npy", 0) == []
    assert command(capsys, "snoop quantised.onnx series.npy", 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check none.onnx", "none.onnx: no such file"),
        ("locate damaged.onnx", "damaged.onnx is not a valid ONNX model"),
        ("locate plain.onnx --html plain.onnx", "would overwrite an input"),
        ("check plain.onnx --dtype float64", "leave out --dtype"),
        ("check plain.onnx ids.npy", "takes rows of shape (16,), not 5 columns"),
        ("check sum.onnx x.npy", "'input_ids' is int64, which cannot hold this data"),
        ("check sum.onnx lines.txt", "no tokenizer; give an npy file of token ids"),
        ("check sum.onnx ids.npy --mask x.npy", "must fit 4 rows of 5 steps"),
        ("check pair.onnx x.npy", "takes 'a', 'b', and a data file holds one array"),
        ("check refused.onnx", "Det has no invariant kernel"),
    ],
)
def test_what_cannot_be_checked_says_why(line, message, tmp_path, capsys):
    (tmp_path / "damaged.onnx").write_bytes((tmp_path / "plain.onnx").read_bytes()[:-40])
    (tmp_path / "lines.txt").write_text("Prices fell.\nUp\n")
    onnx.save(model_of("(float[N] a, float[N] b) => (float[N] y) { y = Add(a, b) }"), "pair.onnx")
    onnx.save(model_of("(float[N, 2, 2] x) => (float[N] y) { y = Det(x) }"), "refused.onnx")
    assert main(line.split()) == 2
    assert message in capsys.readouterr().err


def test_a_model_of_one_row_is_not_passed():
    onnx.save(model_of(PLAIN.replace("N", "1"), w=WEIGHT), "one.onnx")
    assert main(["check", "one.onnx"]) == 2
