"""Damaged files, and external data."""

import contextlib
import subprocess
import sys

import numpy as np
import onnx
import pytest
from bits import assert_same_bits
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_models.models import floats, model_of, ours

import samebits as sb
from samebits.onnx import InferenceSession

WEIGHT, FEED = floats(4, 8), {"x": floats(3, 4)}
TEXT = """(float[N, 4] x) => (float[N, 2, 4] y) {
    h = Gemm<alpha = 0.5>(x, w)  s = Softmax<axis = 1>(h)  shape = Constant<value_ints = [0, 2, 4]>()
    r = Reshape(s, shape)  yes = Constant<value = bool {1}>()
    y = If(yes)<then_branch = t () => (float[] z) { z = Transpose<perm = [0, 1, 2]>(r) },
                else_branch = f () => (float[] z) { z = Identity(r) }>
}"""
BYTES = model_of(TEXT, w=WEIGHT).SerializeToString()


def test_a_file_that_is_cut_short_anywhere_says_so():
    end_of_graph = BYTES.index(model_of(TEXT).opset_import[0].SerializeToString()) - 2
    for length in range(end_of_graph + 1):
        with pytest.raises(ValueError, match="not a valid ONNX model"):
            InferenceSession(BYTES[:length])


@pytest.mark.parametrize(
    "content",
    [b"version https://git-lfs.github.com/spec/v1\n", b"PK\3\4" + bytes(40), b"<html></html>", b"\xff" * 99],
)
def test_another_kind_of_file_is_named(content, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ValueError, match=r"model\.onnx is not a valid ONNX model"):
        InferenceSession(path)


@settings(max_examples=400)
@given(st.dictionaries(st.integers(0, len(BYTES) - 1), st.integers(0, 255), min_size=1, max_size=2))
def test_changed_bytes_give_a_result_or_a_clear_error(changes):
    damaged = bytes(changes.get(i, byte) for i, byte in enumerate(BYTES))
    try:
        session = InferenceSession(damaged)
    except (ValueError, sb.UnsupportedError) as error:
        assert "not a valid ONNX model" in str(error) or type(error) is sb.UnsupportedError
        return
    with contextlib.suppress(ValueError, TypeError):  # the feed may no longer fit
        assert len(session.run(None, FEED)) == len(session.get_outputs())


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("{ y = Add(x, z) }", "nothing makes the value 'z'"),
        ("{ z = Neg(x) }", "nothing makes the value 'y'"),
        ("{ y = Add(x, z)  z = Neg(y) }", "depends on its own result"),
        ("{ y = Neg(x)  y = Abs(x) }", "both make 'y'"),
        ("{ y = Neg(x)  x = Constant<value_float = 1.0>() }", "makes 'x', which is already an input"),
        ("{ y = Elu<alpha = 0.5, alpha = 2.0>(x) }", "two attributes of one name"),
        ("{ y = Add(x) }", "Add node 'y' cannot have 1 input"),
        ("{ y = Cast(x) }", "lacks its attribute to"),
        ("{ y = Softmax<axis = 1.5>(x) }", "attribute 'axis' that is unknown, or of the wrong type"),
        ("{ y = Softmax<axis = 2>(x) }", "Softmax node 'y': axis 2 is out of bounds"),
        ("{ i = Cast<to = 7>(x)  y = Add(x, i) }", "must have one type"),
        ("{ y = Cast<to = 7>(x) }", r"the output 'y' is tensor\(int64\)"),
        ('{ y = own.F(x) } <domain: "own"> F (a) => (b) { b = own.F(a) }', "calls itself"),
    ],
)
def test_a_graph_that_breaks_the_standard_is_refused_at_load(body, message):
    with pytest.raises(ValueError, match=f"not a valid ONNX model: .*{message}"):
        ours(model_of(f"(float[N, 4] x) => (float[N, 4] y) {body}"))


def doubling_functions(levels):
    calls = (f"F{i + 1} (a) => (b) {{ h = own.F{i}(a)  b = own.F{i}(h) }}" for i in range(levels))
    functions = ["F0 (a) => (b) { b = Add(a, a) }", *calls]
    return f"{{ y = own.F{levels}(x) }}" + "".join(f'<domain: "own"> {each}' for each in functions)


def nested_loops(levels):
    nodes = "y = Add(x, x)"
    for _ in range(levels):
        body = f"a (int64 i, bool go, float[] x) => (bool go, float[] y) {{ {nodes} }}"
        nodes = f"y = Loop(two, , x)<body = {body}>"
    return f"{{ {nodes} }}"


@pytest.mark.parametrize("body", [doubling_functions, nested_loops])
def test_a_small_file_that_expands_past_the_limit_is_refused_at_once(body):
    small, vast = (model_of(f"(float[N, 4] x) => (float[N, 4] y) {body(n)}", two=2) for n in (3, 25))
    assert_same_bits(ours(small).run(None, FEED)[0], FEED["x"] * 256)
    with pytest.raises(sb.UnsupportedError, match=r"has [\d,]{10,} nodes.* at most 200,000"):
        ours(vast)


def test_a_graph_that_is_passed_to_a_function_is_refused():
    text = """(bool c) => (bool y) { y = own.F<g = a () => (bool z) { z = Constant<value = bool {1}>() }>(c) }
    <domain: "own"> F <g> (a) => (b) { b = If<then_branch: graph = @g, else_branch: graph = @g>(a) }"""
    with pytest.raises(sb.UnsupportedError, match="with a graph as an attribute"):
        ours(model_of(text))


def test_a_weight_that_claims_a_vast_shape_takes_no_memory():
    model = model_of(TEXT, w=WEIGHT)
    model.graph.initializer[0].dims[0] = 1 << 50
    with pytest.raises(ValueError, match="the tensor 'w' has 128 bytes, but its shape"):
        ours(model)


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    for place in (folder, tmp_path):
        (place / "weights.bin").write_bytes(WEIGHT.tobytes())
    return folder


def saved(folder, location, **entries):
    model = model_of(TEXT, w=WEIGHT)
    [tensor] = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    (path := folder / "model.onnx").write_bytes(model.SerializeToString())
    return path


def assert_runs(path):
    assert_same_bits(InferenceSession(path).run(None, FEED)[0], InferenceSession(BYTES).run(None, FEED)[0])


def test_external_data_as_onnx_saves_it(tmp_path, monkeypatch):
    model = model_of(TEXT.replace("(x, w)", "(x, w, b)"), b=np.zeros(8, np.float32), w=WEIGHT)
    (tmp_path / "sub").mkdir()
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="sub/data", size_threshold=0)
    assert_runs(tmp_path / "m.onnx")
    monkeypatch.chdir(tmp_path)
    assert_runs("m.onnx")
    with pytest.raises(ValueError, match="pass the model's path in place of its bytes"):
        InferenceSession((tmp_path / "m.onnx").read_bytes())


def test_a_download_cache_links_both_files_into_one_folder(folder, tmp_path):
    (snapshot := tmp_path / "snapshot").mkdir()
    (snapshot / "model.onnx").symlink_to(saved(folder, "data"))
    (snapshot / "data").symlink_to(folder / "weights.bin")
    assert_runs(snapshot / "model.onnx")


def test_external_data_outside_the_folder_is_refused(folder, tmp_path):
    (folder / "link.bin").symlink_to(tmp_path / "weights.bin")
    (folder / "up").symlink_to(tmp_path)
    assert_runs(saved(folder, "weights.bin"))
    for location in (
        "../weights.bin",
        "a/../../weights.bin",
        tmp_path / "weights.bin",
        "link.bin",
        "up/weights.bin",
    ):
        with pytest.raises(ValueError, match="not a relative path inside the model's folder"):
            InferenceSession(saved(folder, location))


@pytest.mark.parametrize(
    ("location", "entries", "error", "message"),
    [
        ("gone.bin", {}, FileNotFoundError, "its external data, 'gone.bin', is not a file"),
        ("", {}, FileNotFoundError, "is not a file"),
        ("weights.bin", {"offset": 4}, ValueError, "ends at byte 132 of 'weights.bin', which is shorter"),
        ("weights.bin", {"length": 64}, ValueError, "has 64 bytes, but its shape"),
        ("weights.bin", {"offset": -1}, ValueError, "has the offset '-1'"),
    ],
)
def test_missing_or_short_external_data_is_named(folder, location, entries, error, message):
    with pytest.raises(error, match=message):
        InferenceSession(saved(folder, location, **entries))


@pytest.mark.slow
def test_loading_never_holds_the_weights_twice(tmp_path):
    weights = {f"w{i}": floats(1024, 512) for i in range(32)}
    nodes = (f"h{i + 1} = Gemm<transB = {i % 2}>(h{i}, w{i})" for i in range(32))
    text = f"(float[N, 1024] h0) => (float[N, 1024] h32) {{ {' '.join(nodes)} }}"
    onnx.save(model_of(text, **weights), tmp_path / "model.onnx")
    code = """if True:
        import re, samebits.onnx
        def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
        before = peak()
        samebits.onnx.InferenceSession("model.onnx")
        print(peak() - before)"""
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True)
    assert 0.9 < int(result.stdout) / sum(x.nbytes for x in weights.values()) < 1.3
