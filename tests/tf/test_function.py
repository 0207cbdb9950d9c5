"""`function` behaves as `tf.function` does."""

import copy
import dataclasses
import gc
import pickle
import re
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
from tf.invariance import assert_close, assert_like_stock, assert_same_bits
from tf.models import build, normal

import samebits as sb
import samebits.tensorflow as sbtf
from samebits.tensorflow._trace import observing

X, W = normal(6, 5), normal(5, 3)


def layer(x):
    return tf.tanh(x @ W) / 3


EXPECTED = sb.tanh(sb.matmul(X, W)) / np.float32(3)


def test_it_has_the_bits_of_the_numpy_api():
    assert_same_bits(sbtf.function(layer)(X), EXPECTED)


def test_nested_inputs_and_outputs():
    @sbtf.function
    def fn(pair, *, options):
        return {"sum": [pair[0] + options["x"]], "none": None, "scaled": (pair[1] * options["by"], 7)}

    result = fn((X, tf.constant(W)), options={"x": X, "by": 2.0})
    assert result.pop("none") is None
    tf.nest.assert_same_structure(result, expected := {"sum": [X + X], "scaled": (W * 2, 7)})
    assert_same_bits(result, expected)


def test_only_a_new_row_shape_dtype_or_python_value_retraces():
    traces = []
    fn = sbtf.function(lambda x, by=1.0: traces.append(x.shape.as_list()) or x * by)
    for x in (X, X[:1], tf.constant(X[:0]), W, X.astype(np.float64)):
        fn(x)
    assert traces == [[None, 5], [None, 3], [None, 5]]
    assert_same_bits([fn(X, 0.0), fn(X, -0.0), fn(X[:2], -0.0)], [X * 0, X * -0.0, X[:2] * -0.0])
    assert len(traces) == 5


def test_code_that_needs_the_batch_size_gets_it():
    fn = sbtf.function(lambda x: tf.stack([row * 2 for row in tf.unstack(x)]) + x.shape[0])
    assert_same_bits([fn(X), fn(X[:2])], [X * 2 + 6, X[:2] * 2 + 2])


def test_input_signature_on_a_method():
    class Scaler:
        def __init__(self, by):
            self.by = by

        @sbtf.function(input_signature=[tf.TensorSpec([None, None])])
        def scale(self, x):
            return x * self.by

    assert_same_bits([Scaler(2).scale(X), Scaler(3).scale(x=[[1, 2]])], [X * 2, np.float32([[3, 6]])])
    with pytest.raises(TypeError, match="does not fit"):
        Scaler(2).scale(X[0])


def test_input_signature_covers_a_default():
    fn = sbtf.function(lambda x, by=2.0, plus=1: x * by + plus, input_signature=[tf.TensorSpec(None)] * 2)
    assert_same_bits([fn(X), fn(X, by=3)], [X * 2 + 1, X * 3 + 1])


@sbtf.function
def decorated(x):
    return layer(x)


def test_it_can_be_pickled_and_copied():
    for fn in (decorated, sbtf.function(layer)):
        assert_same_bits([fn(X), copy.deepcopy(fn)(X), pickle.loads(pickle.dumps(fn))(X)], [EXPECTED] * 3)


def test_pickles_hold_only_public_names():
    stream = sbtf.random.Stream(7)
    for thing in (sbtf.function(layer), sbtf.wrap(build("dense")[0]), stream):
        stored = pickle.dumps(thing)
        assert b"samebits.tensorflow" in stored
        assert not re.search(rb"samebits[.\w]*\._", stored)
    assert_same_bits(*(each.normal("a", 3, step=0) for each in (stream, pickle.loads(stored))))


def test_arguments_are_not_kept_alive_or_changed():
    class Settings:
        by = 2.0

    fn, settings, x = (
        sbtf.function(lambda x, settings: (x * settings.by + 1, x)),
        Settings(),
        normal(300, 300),
    )
    before, alive = x.copy(), weakref.ref(settings)
    _, same = fn(x, settings)
    assert_same_bits(x, before)
    x[...] = 0
    del settings
    gc.collect()
    assert alive() is None
    assert_same_bits(same, before)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("size", [8, 1 << 17])
def test_a_result_shares_no_memory_with_an_aligned_argument(size, dtype):
    """TensorFlow takes over such an array without a copy, if it is allowed to."""
    memory = np.ones(size + 64, dtype)
    x = memory[-memory.ctypes.data % 64 // memory.itemsize :][:size]
    results = sbtf.function(lambda x: (x, x[:4], tf.reshape(x, (2, -1)), tf.roll(x, 0, 0)))(x)
    memory[...] = 0
    assert all(np.all(result.numpy() == 1) for result in results)


def test_variables_are_live_and_can_be_assigned():
    weight, calls = tf.Variable(2.0), tf.Variable(0)

    @sbtf.function
    def fn(x, total):
        for _ in tf.range(3):
            calls.assign_add(1)
        if x[0, 0] > 0:
            total.assign(total + weight)
        return x * weight

    total = tf.Variable(0.0)
    assert_same_bits(fn(abs(X), total), abs(X) * 2)
    weight.assign(5.0)
    assert_same_bits([fn(-abs(X), total), total, calls], [-abs(X) * 5, 2.0, 6])
    assert_same_bits(tf.function(lambda x: fn(x, weight))(abs(X)), abs(X) * 10)


def test_an_unbuilt_model_builds_itself():
    model = keras.Sequential([keras.layers.Dense(3)])
    assert_close(sbtf.function(model)(X), model(X))


def test_inside_tf_function_a_dataset_and_itself():
    ours = sbtf.function(layer)
    stock_around = tf.function(lambda x: ours(x))
    batches = tf.data.Dataset.from_tensor_slices(X).batch(4).map(ours, num_parallel_calls=2)
    assert batches.element_spec == tf.TensorSpec([None, 3])
    nested = [sbtf.function(lambda x: ours(x)), sbtf.function(stock_around)]
    for result in (stock_around(X), tf.concat(list(batches), 0), *(fn(X) for fn in nested), stock_around(X)):
        assert_same_bits(result, EXPECTED)


def test_subnormals_survive_inside_tensorflow_threads():
    ours, tiny = sbtf.function(lambda x: (x * 0.5, x > 0)), np.float32([1e-40])
    assert_same_bits(tf.function(ours)(tiny), [tiny / 2, np.array([True])])


def test_from_several_threads():
    model, x = build("lstm")
    ours = sbtf.function(model)
    with ThreadPoolExecutor(4) as pool:
        assert_same_bits(np.concatenate(list(pool.map(ours, np.split(x, 9)))), ours(x))


def test_a_saved_model(tmp_path):
    model, x = build("bidirectional")
    model.export(tmp_path, verbose=False)
    loaded = tf.saved_model.load(tmp_path)
    signature = loaded.signatures["serving_default"]
    [name] = signature.structured_input_signature[1]
    expected = sbtf.function(model)(x)
    for result in (
        sbtf.function(signature)(**{name: x}),
        sbtf.function(signature)(x.astype(np.float64)),
        sbtf.function(loaded.serve)(x.astype(np.float64)),
    ):
        assert_same_bits(result, expected)
    with pytest.raises(TypeError, match="serving_default"):
        sbtf.function(loaded)


def test_it_cannot_be_saved(tmp_path):
    module, ours = tf.Module(), sbtf.function(layer)
    module.serve = tf.function(lambda x: ours(x), input_signature=[tf.TensorSpec([None, 5])])
    with pytest.raises(sb.UnsupportedError, match="SavedModel"):
        tf.saved_model.save(module, tmp_path)


def test_ragged_tensors_strings_and_tables():
    lookup = keras.layers.StringLookup(vocabulary=["a", "b"])
    fn = sbtf.function(lambda r, words: (r * 2, tf.reduce_sum(r, 1), lookup(tf.strings.lower(words))))
    doubled, sums, ids = fn(tf.ragged.constant([[1.0, 2.0], [], [3.0]]), np.array(["B", "x"]))
    assert doubled.to_list() == [[2, 4], [], [6]]
    assert (sums.numpy().tolist(), ids.numpy().tolist()) == ([3, 0, 3], [2, 0])


def test_gradients_through_branches_and_nested_loops():
    def fn(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = x
            for i in tf.range(3):
                for _ in tf.range(i):
                    y = tf.sin(y) if i == 1 else y * x
        return tape.gradient(y, x)

    assert_like_stock(fn, X)


def test_gradients_from_outside():
    weight, x = tf.Variable(3.0), tf.constant([2.0])
    ours = sbtf.function(lambda x, unused: (weight * x**3, tf.shape(x)))
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            y, _ = ours(x, tf.ones(1))
        weight.assign(100.0)
        slope, by_weight = inner.gradient(y, [x, weight])
    assert_close([slope, by_weight, outer.gradient(slope, x)], [18 * x, 8.0, 18 * x])
    assert_close(tf.function(lambda x: tf.gradients(ours(x, x)[0], x))(x), 600 * x)


def test_an_observer_sees_each_op():
    seen = []
    with observing(lambda *event: seen.append(event)):
        result = sbtf.function(layer)(X)
    assert [node.type for node, *_ in seen] == ["MatMul", "Tanh", "RealDiv"]
    node, inputs, outputs = seen[-1]
    assert node.source == f"test_function.py:{layer.__code__.co_firstlineno + 1}"
    assert_same_bits(outputs, result)
    assert_close(node.run_stock(*inputs), result)


def test_torch_is_not_imported():
    code = "import sys, samebits.tensorflow as s; s.function(lambda: 1.0)(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_a_changed_dataclass_is_seen():
    settings = dataclasses.make_dataclass("Settings", ["scale", "shift"])(1.0, normal(3))
    fn, x = sbtf.function(lambda x, settings: x * settings.scale + settings.shift), normal(2, 3)
    fn(x, settings)
    for name, value in (("scale", 2.0), ("shift", normal(3, seed=1))):
        setattr(settings, name, value)
        assert_same_bits(fn(x, settings), x * settings.scale + settings.shift)


@pytest.mark.parametrize("extra", [0, 1])
def test_an_einsum_of_many_operands_runs_left_to_right_whatever_the_padding(extra):
    x, weight = np.random.default_rng(0).standard_normal((2, 8, 8), np.float32)
    x = x[None, :3]
    padded = np.pad(x, [(0, 0), (0, 197), (0, 0)])

    def attend(x):
        if extra:
            return tf.einsum("bti,bsi,bsj,jk->btk", x, x, x, tf.constant(weight))
        return tf.einsum("bti,bsi,bsj->btj", x, x, x)

    expected = sb.matmul(sb.matmul(x, x.mT), x)
    expected = sb.matmul(expected, weight) if extra else expected
    for rows in (x, padded):
        assert_same_bits(sbtf.function(attend)(rows).numpy()[:, :3], expected)

    def stock_products(rows):
        graph = tf.function(attend).get_concrete_function(rows).graph
        return [op.get_attr("equation") for op in graph.get_operations() if op.type == "Einsum"]

    assert stock_products(x) != stock_products(padded)
