import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from tf.models import fake, forecaster

import samebits as sb
import samebits.tensorflow as sbtf
from samebits._cli import main

X = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)


def with_layer(fn):
    layers = [keras.Input((4,)), keras.layers.ReLU(), keras.layers.Lambda(fn, (4,), name="planted")]
    return keras.Sequential([*layers, keras.layers.ReLU()], name="net")


def by_batch_size(x):
    return x * (1 + 2e-7 * tf.cast(tf.shape(x)[0], tf.float32))


@pytest.mark.parametrize("steps", [3, pytest.param(30, marks=pytest.mark.slow)])
def test_names_the_op_in_the_founding_forecast(steps):
    model, x = forecaster(2, steps), np.stack([fake(steps, 5)] * 5)
    report = sbtf.locate(model, x)
    answers = {row.tobytes() for size in (1, 5, 17) for row in model(x[[0] * size]).numpy()}
    assert not report.ok or len(answers) == 1  # some CPUs' stock kernels pass this case
    for finding in report.findings[:1]:
        assert finding.op in ("MatMul", "Sigmoid", "Tanh") and finding.module == "net/lstm/lstm_cell"
    assert sbtf.locate(sbtf.function(model), x).ok
    assert sbtf.locate(sbtf.wrap(model), x).ok


@pytest.mark.parametrize("prepare", [lambda model: model, tf.function, sbtf.function, sbtf.wrap])
def test_names_a_planted_op_with_its_layer_and_line(prepare):
    [finding] = sbtf.locate(prepare(with_layer(by_batch_size)), X).findings
    assert (finding.kind, finding.op) == ("batch", "Mul") and "planted" in finding.module
    assert finding.line == f"test_locate.py:{by_batch_size.__code__.co_firstlineno + 1}"
    assert not tf.config.functions_run_eagerly()


@pytest.mark.parametrize(
    ("fn", "kind", "op"),
    [
        (lambda x: x + tf.reduce_max(x, 0), "coupling", "Max"),
        (lambda x: x + tf.random.uniform(tf.shape(x)), "nondeterministic", "RandomUniform"),
        (lambda x: tf.cast(tf.cast(x, tf.bfloat16), tf.float32), "precision", "Cast"),
        (lambda x: tf.bitcast(tf.bitcast(x, tf.int32) & ~0x1FFF, tf.float32), "precision", "BitwiseAnd"),
    ],
)
def test_kinds(fn, kind, op):
    first = sbtf.locate(with_layer(fn), X).findings[0]
    assert (first.kind, first.op, first.module) == (kind, op, "net/planted")


def test_recomputes_stock_ops_in_float64():
    report = sbtf.locate(lambda x: tf.tanh(x @ tf.constant(X.T)) * 0.3, tf.constant(X))
    assert "3 recomputed" in report.summary
    assert "precision" not in {finding.kind for finding in report.findings}


def test_check_takes_tensors():
    norm = keras.layers.BatchNormalization()
    assert [f.kind for f in sb.check(lambda x: norm(x, training=True), tf.constant(X)).findings] == [
        "coupling"
    ]
    assert sb.check(lambda d: {"y": d["x"] * 2}, {"x": tf.cast(X, tf.bfloat16)}).ok


@pytest.mark.parametrize("command", ["check", "locate", "snoop"])
def test_commands_take_a_keras_file(command, tmp_path, capsys):
    forecaster(2, 4).save(tmp_path / "model.keras")
    rows = np.random.default_rng(0).normal(size=(20, 5))
    np.savetxt(tmp_path / "data.csv", rows, delimiter=",", header="a,b,c,d,e", comments="")
    assert (
        main([command, str(tmp_path / "model.keras"), str(tmp_path / "data.csv"), "--invariant", "--json"])
        == 0
    )
    assert json.loads(capsys.readouterr().out)["compared"] > 0


LENGTHS = np.array([4, 2, 3, 1, 4])
MASK = np.arange(4) < LENGTHS[:, None]
STEPS = (X * MASK)[..., None]
IDS = (np.arange(20).reshape(5, 4) % 9 + 1) * MASK


def masking(first, last=keras.layers.GlobalAveragePooling1D):
    spec = keras.Input((None,), dtype="int32") if first == "ids" else keras.Input((None, 1))
    layer = keras.layers.Embedding(10, 3, mask_zero=True) if first == "ids" else keras.layers.Masking(first)
    return sbtf.wrap(keras.Sequential([spec, layer, last()]))


def unmasked_mean():
    return keras.layers.Lambda(lambda x: tf.reduce_mean(x, 1), name="planted")


WAYS = {
    "mask": lambda model, x: sb.check(model, x, mask=MASK),
    "lengths": lambda model, x: sb.check(model, x, lengths=LENGTHS),
    "key": lambda model, x: sb.check(lambda d: model(d["x"]), {"x": x, "m": MASK}, mask="m"),
    "traced": lambda model, x: sb.check(sbtf.function(lambda x, mask: model(x)), x, mask=MASK),
}


@pytest.mark.filterwarnings("ignore:.*mask")
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("first", "x"), [(-1.0, np.where(MASK[..., None], STEPS, -1)), ("ids", IDS)])
def test_keras_masks_by_value(first, x, way):
    report = WAYS[way](masking(first), x)
    assert report.ok, report
    if way == "mask":
        assert [f.kind for f in WAYS[way](masking(first, unmasked_mean), x).findings] == ["padding"]


def test_a_mask_reaches_a_keras_layer():
    pool, attached = keras.layers.GlobalAveragePooling1D(), keras.layers.Masking()(STEPS)
    assert sb.check(pool, STEPS, lengths=LENGTHS).ok
    assert sb.check(lambda x: pool(x), attached, mask=MASK).ok
    assert sb.check(lambda x: pool(x), attached, lengths=LENGTHS).ok
    assert [f.kind for f in sb.check(lambda x: tf.reduce_mean(x, 1), attached).findings] == ["padding"]


@pytest.mark.filterwarnings("ignore:.*mask")
def test_locate_varies_padding():
    assert sbtf.locate(masking(0.0), STEPS).ok
    [finding] = sbtf.locate(masking(0.0, unmasked_mean), STEPS).findings
    assert (finding.kind, finding.op) == ("padding", "Mean") and "planted" in finding.module


def test_rows_coupled_through_a_python_number():
    [finding] = sbtf.locate(
        lambda x: tf.nn.relu(x + 1) / (2 * float(tf.reduce_max(x))), tf.constant(X)
    ).findings
    assert (finding.kind, finding.op) == ("coupling", "Max")


@pytest.mark.filterwarnings("ignore:.*softmax")
def test_dtype_converts_a_keras_file(tmp_path, capsys):
    layers = [keras.Input((4,)), keras.layers.Dense(4), keras.layers.Softmax(axis=0)]
    keras.Sequential(layers).save(tmp_path / "model.keras")
    for dtype in ("float32", "float64"):
        assert main(["check", str(tmp_path / "model.keras"), "--dtype", dtype, "--json"]) == 1
        value = json.loads(capsys.readouterr().out)["findings"][0]["before"]
        assert (float(np.float32(value)) == value) == (dtype == "float32")
