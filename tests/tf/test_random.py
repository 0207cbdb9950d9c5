"""Named noise in TensorFlow, with the step from the input pipeline."""

import numpy as np
import pytest
import tensorflow as tf

import samebits as sb
import samebits.tensorflow as sbtf

stream, reference = sbtf.random.Stream(9), sb.random.Stream(9)
RUNNERS = pytest.mark.parametrize("compiled", [lambda f, **_: f, tf.function, sbtf.function])


@RUNNERS
@pytest.mark.parametrize("dtype", [tf.float32, tf.float64])
@pytest.mark.parametrize(
    ("law", "options"), [("uniform", {"high": 0.3}), ("normal", {"mean": 0.1, "std": 1e-39})]
)
def test_draws_have_numpys_bits(compiled, dtype, law, options):
    @compiled
    def draw(step, rows):
        method = getattr(stream, law)
        shape = [tf.shape(rows)[0], 5]
        return [method("noise", shape, step=step, rows=rows, dtype=dtype, **o) for o in ({}, options)]

    for step, rows in ((0, [3, -1, 2**62]), (2**40, [5, 6, 7]), (1, [3])):
        found = draw(tf.constant(step, tf.int64), tf.constant(rows, tf.int64))
        for x, o in zip(found, ({}, options), strict=True):
            expected = getattr(reference, law)(
                "noise", (len(rows), 5), step=step, rows=rows, dtype=dtype.name, **o
            )
            assert sb.digest(x) == sb.digest(expected)


def test_static_sizes_and_variables_work_in_a_graph():
    step, scale = tf.Variable(3), tf.Variable(2.0)

    @tf.function(input_signature=[tf.TensorSpec([None, 4])])
    def noisy(x):
        noise = stream.normal("n", tf.shape(x), step=step, std=scale)
        assert noise.shape.as_list() == [None, 4]
        assert stream.uniform("n", 6, step=0, rows=[2**63, 1, 2, 3, 4, -5]).shape == (6,)
        return x * noise

    x = tf.ones((2, 4))
    step.assign_add(1)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = noisy(x)
    assert np.array_equal(y, reference.normal("n", (2, 4), step=4, std=2))
    assert np.array_equal(tape.gradient(y, x), y)


def test_case_c_noise_follows_the_pipelines_offset():
    def pipeline(name="noise", start=0, shards=1, shard=0):
        counted = sbtf.data.with_offset(tf.data.Dataset.range(3).repeat(2), start=start).shard(shards, shard)
        noisy = counted.map(lambda at, _: (at, stream.uniform(name, [4], step=at)), num_parallel_calls=2)
        return {int(offset): sb.digest(x) for offset, x in noisy}

    whole = pipeline()
    assert whole == {step: sb.digest(reference.uniform("noise", 4, step=step)) for step in range(6)}
    assert len({*whole.values(), *pipeline("other").values()}) == 12
    assert pipeline(shards=2) | pipeline(shards=2, shard=1) == whole
    assert pipeline(start=4) == {4: whole[4], 5: whole[5]}


def test_bad_input_is_named():
    with pytest.raises(TypeError, match="step"):
        stream.uniform("n", [2])
    with pytest.raises(TypeError, match="step is required"):
        tf.function(lambda: stream.normal("n", [2], step=None))()
    with pytest.raises(TypeError, match="one integer"):
        stream.normal("n", [2], step=tf.constant(1.0))
    with pytest.raises(ValueError, match=r"tf\.shape"):
        stream.normal("n", tf.TensorShape([None, 2]), step=0)
    options = tf.data.Options()
    options.deterministic = False
    with pytest.raises(ValueError, match="fixed order"):
        sbtf.data.with_offset(tf.data.Dataset.range(3).with_options(options))
