"""The interface: what a session takes and gives, and what it refuses."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from bits import assert_same_bits
from onnx_models.models import assert_as_peer, floats, model_of, op_names, ours, peer

import samebits as sb
from samebits.onnx import InferenceSession

MODEL = model_of(
    """(float[N, 16] x, int64[N, ?] ids) => (float[N, 8] y, int64[N] total) {
        h = MatMul(x, w)  y = Relu(h)  total = ReduceSum<keepdims = 0>(ids, last)
    }""",
    w=floats(16, 8),
    last=[1],
)
BYTES = MODEL.SerializeToString()
FEED = {"x": floats(3, 16), "ids": np.arange(6).reshape(3, 2)}


def test_it_describes_and_runs_a_model_as_onnx_runtime_does():
    session, reference = assert_as_peer(MODEL, FEED, {name: x[:0] for name, x in FEED.items()}), peer(MODEL)
    for method in ("get_inputs", "get_outputs"):
        found, expected = (
            [(x.name, x.type, x.shape) for x in getattr(s, method)()] for s in (session, reference)
        )
        assert found == expected
    y, total = session.run(None, FEED)
    assert_same_bits(y, np.maximum(sb.matmul(FEED["x"], floats(16, 8)), 0))
    picked = session.run(output_names=["total", "y", "total"], input_feed=FEED)
    assert [x.tolist() for x in picked] == [total.tolist(), y.tolist(), total.tolist()]


def test_the_usual_ways_to_make_one(tmp_path):
    path, options = tmp_path / "model.onnx", onnxruntime.SessionOptions()
    path.write_bytes(BYTES)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = sb.info()["threads"]
    for session in (
        InferenceSession(path),
        InferenceSession(str(path), options, ["CPUExecutionProvider"], [{}]),
        InferenceSession(bytearray(BYTES), sess_options=None),
        InferenceSession(BYTES, providers=[("CUDAExecutionProvider", {}), "CPUExecutionProvider"]),
    ):
        assert_same_bits(session.run([], FEED, None)[0], ours(MODEL).run(None, FEED)[0])


def test_settings_that_it_cannot_honour():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1 + sb.info()["threads"]
    with pytest.warns(UserWarning, match="set_num_threads"):
        InferenceSession(BYTES, options)
    options.optimized_model_filepath = "optimised.onnx"
    for call, error, message in (
        (lambda: InferenceSession(BYTES, options), sb.UnsupportedError, "optimized_model_filepath"),
        (
            lambda: InferenceSession(BYTES, providers=["CUDAExecutionProvider"]),
            sb.UnsupportedError,
            "CPU only",
        ),
        (lambda: InferenceSession(BYTES, providers="CPUExecutionProvider"), TypeError, "must be a list"),
        (lambda: InferenceSession(BYTES, ["CPUExecutionProvider"]), TypeError, "SessionOptions, not list"),
        (lambda: InferenceSession(MODEL), TypeError, "SerializeToString"),
        (lambda: ours(MODEL).run(None, FEED, onnxruntime.RunOptions()), sb.UnsupportedError, "run_options"),
    ):
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("name", ["w", "shift", "inner"])
def test_options_that_replace_a_weight_are_refused(name):
    text = """(float[2] x, bool c) => (float[2] y) {
        shift = Constant<value = float[2] {1, 2}>()  h = Sum(x, w, shift)
        y = If(c)<then_branch = a () => (float[2] z) <float[2] inner = {3, 4}> { z = Add(h, inner) },
                  else_branch = b () => (float[2] z) { z = Neg(h) }>
    }"""
    model, options = model_of(text, w=floats(2)).SerializeToString(), onnxruntime.SessionOptions()
    value = onnxruntime.OrtValue.ortvalue_from_numpy(floats(2, seed=1))
    options.add_initializer("of another model", value)
    InferenceSession(model, options)
    options.add_initializer(name, value)  # which it would refuse, had the session changed the options
    with pytest.raises(sb.UnsupportedError, match=f"add_initializer for '{name}'"):
        InferenceSession(model, options)
    options = onnxruntime.SessionOptions()
    options.add_external_initializers([name], [value])
    with pytest.raises(sb.UnsupportedError, match="add_external_initializers"):
        InferenceSession(model, options)


def test_output_names_may_come_from_any_ordered_source():
    session = ours(MODEL)
    for names in (iter(["total", "y"]), np.array(["total", "y"]), {"total": 0, "y": 0}.keys()):
        assert [x.shape for x in session.run(names, FEED)] == [(3,), (3, 8)]


@pytest.mark.parametrize(
    ("names", "feed", "error", "message"),
    [
        (None, {"x": FEED["x"]}, ValueError, "lacks 'ids'; the model's inputs are 'x', 'ids'"),
        (None, FEED | {"z": 1}, ValueError, "'z' is not an input"),
        (None, FEED | {"w": 1}, ValueError, "'w' is a constant"),
        (None, FEED | {"x": np.zeros((3, 16))}, TypeError, "'x' must be float32, not float64"),
        (None, FEED | {"x": FEED["x"].astype(">f4")}, TypeError, "'x' must be float32, not >f4"),
        (None, FEED | {"x": None}, TypeError, "'x' must be float32"),
        (None, FEED | {"x": np.ma.masked_less(FEED["x"], 0)}, TypeError, "masked array"),
        (None, FEED | {"x": floats(16)}, ValueError, r"'x' must have shape \['N', 16\], not \[16\]"),
        (None, FEED | {"x": floats(3, 15)}, ValueError, r"not \[3, 15\]"),
        (None, FEED | {"ids": [[0.5]]}, ValueError, "'ids' must be an array of int64"),
        (None, FEED | {"ids": [[1], [2, 3]]}, ValueError, "'ids' must be an array of int64"),
        (None, list(FEED.values()), TypeError, "must be a dict"),
        (["h"], FEED, ValueError, "'h' is not an output; the model's are 'y', 'total'"),
        ("y", FEED, TypeError, "list of names"),
        ({"y", "total"}, FEED, TypeError, "list of names"),
    ],
)
def test_a_wrong_call_names_its_fault(names, feed, error, message):
    with pytest.raises(error, match=message):
        ours(MODEL).run(names, feed)


def test_lists_and_any_layout_give_the_same_bits():
    session, x = ours(MODEL), FEED["x"]
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for other in (x.tolist(), np.asfortranarray(x), x[::-1, ::-1].copy()[::-1, ::-1], unaligned):
        assert_same_bits(session.run(["y"], FEED | {"x": other})[0], session.run(["y"], FEED)[0])


def test_an_error_while_it_runs_names_the_node():
    session = ours(
        model_of("(int64[N] ids) => (float[N, 4] y) { [look] y = Gather(w, ids) }", w=floats(5, 4))
    )
    for index in (5, -6):
        with pytest.raises(IndexError, match=f"Gather node 'look': index {index}"):
            session.run(None, {"ids": [0, index]})
    assert_same_bits(session.run(None, {"ids": [-5]})[0], floats(5, 4)[:1])


def test_results_share_memory_with_nothing():
    text = """(float[N, 4] x) => (float[] x, float[] same, float[] view, float[] w, float[] folded, float[] a,
            float[] b, float[] part, float[] hosted, float[] spread, seq(float[]) both) {
        same = Identity(x)  view = Transpose(x)  folded = Neg(w)  a = Exp(x)  b = Flatten(a)
        part = Gather(a, zero)  hosted = Compress<axis = 0>(a, rows)  spread = Expand(a, sizes)
        both = SequenceConstruct(a, a, x, w)
    }"""
    session = ours(model_of(text, w=floats(4), zero=0, rows=[True], sizes=[2, 1, 1]))
    x = floats(3, 4)

    def run():
        *arrays, both = session.run(None, {"x": x})
        return [*arrays, *both]

    first, second = run(), run()
    everything = [x, *first, *second]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(everything) for b in everything[:i])
    for result in first:
        assert type(result) is np.ndarray and result.flags.c_contiguous
        result[...] = np.nan
    assert_same_bits(x, floats(3, 4))
    for pair in zip(run(), second, strict=True):
        assert_same_bits(*pair)


def test_threads_may_share_a_session():
    text = """(float[N, 64] x) => (float[N, 64] y) {
        h = MatMul(x, w)  s = Softmax(h)  hosted = ScatterND(s, first, row)  y = MatMul(hosted, w)
    }"""
    session = ours(model_of(text, w=floats(64, 64), first=[[0]], row=floats(1, 64)))
    feeds = [{"x": floats(rows, 64)} for rows in range(1, 200, 7)] * 8
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feed: session.run(None, feed), feeds))
    for feed, [result] in zip(feeds, results, strict=True):
        assert_same_bits(result, session.run(None, feed)[0])


def test_constant_weights_are_packed_and_later_ops_join_the_product():
    assert op_names(ours(MODEL))[:2] == ["packed matmul +1", "relu"]


def test_all_that_it_lacks_is_listed_at_load():
    text = """(float[N, 2, 2] x, string[N] s, bool never) => (float[N] y) {
        [first] a = Det(x)  [second] b = Det(x)  c = Cast<to = 17>(x)  d = Pad<mode = "other">(x, pads)
        e = If(never)<then_branch = t () => (float[] z) { [hidden] z = DFT(x) },
                      else_branch = f () => (float[] z) { z = own.Noisy(x) }>
        y = own.Unknown(x)
    }
    <domain: "own", opset_import: ["": 19]> Noisy (a) => (b) { b = RandomUniformLike(a) }"""
    with pytest.raises(sb.UnsupportedError) as caught:
        ours(model_of(text, 19, pads=[0] * 6))
    assert [line.strip() for line in str(caught.value).splitlines()[1:]] == [
        "values of type tensor(string) have no kernels: 's'",
        "Det has no invariant kernel: 'first' and 1 other",
        "Cast has no invariant kernel for float8e4m3fn: 'c'",
        "Pad has no invariant kernel for mode='other': 'd'",
        "DFT has no invariant kernel: 'hidden'",
        "RandomUniformLike draws values that depend on the batch; "
        "feed draws from samebits.random as an input: 'b'",
        "own.Unknown has no invariant kernel: 'y'",
    ]


@pytest.mark.parametrize(("opset", "message"), [(6, "Add has no .* as in opset 6"), (99, "has opset 99")])
def test_opsets_out_of_range_are_refused(opset, message):
    with pytest.raises(sb.UnsupportedError, match=message):
        ours(model_of("(float[N] x) => (float[N] y) { y = Add(x, x) }", opset))


def test_it_needs_no_other_framework(tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    code = """if True:
        import sys
        sys.modules.update(torch=None, tensorflow=None, onnxruntime=None, pandas=None)
        from samebits._cli import main
        sys.exit(main(["locate", "model.onnx"]))"""
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and "samebits locate: ok" in result.stdout, result.stderr
