"""The reports that samebits started from, each beside a control on stock TensorFlow."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tf.invariance import assert_close, assert_same_bits
from tf.models import fake, forecaster, normal

import samebits as sb
import samebits.tensorflow as sbtf


def answers(fn, row, sizes=range(1, 34)):
    """The different results that copies of one row get, in batches of each size."""
    return {y.tobytes() for n in sizes for y in np.asarray(fn(tf.constant(np.stack([row] * n))))}


def test_copies_of_a_window_get_one_forecast():
    model = forecaster(2)
    assert len(answers(sbtf.function(model), fake(30, 5))) == 1
    assert_close(sbtf.function(model)(fake(30, 5)[None]), model(fake(30, 5)[None]))


def test_the_forecast_has_the_bits_of_its_formula():
    w, u, bias = (model := forecaster(2)).get_weights()
    h = c = np.zeros(2, np.float32)
    for x in fake(30, 5):
        i, f, g, o = np.split((sb.matmul(x, w) + sb.matmul(h, u)) + bias, 4)
        c = sb.sigmoid(f) * c + sb.sigmoid(i) * sb.tanh(g)
        h = sb.sigmoid(o) * sb.tanh(c)
    assert_same_bits(sbtf.function(model)(fake(30, 5)[None]), h[None])


def test_stock_gives_copies_of_a_window_several_forecasts():
    stock = (tf.function(forecaster(units), reduce_retracing=True) for units in (2, 3, 7, 17, 50))
    assert any(len(answers(fn, fake(30, 5))) > 1 for fn in stock)


def test_forecasts_for_fewer_days_are_a_prefix():
    predict, days = sbtf.function(forecaster(2)), normal(33, 30, 5)
    for n in range(2, 34):
        assert_same_bits(predict(days[: n - 1]), predict(days[:n])[:-1])


def test_the_reduced_product_has_one_answer():
    row, weights = np.float32([0.6, -0.8, -0.3, 0]), np.float32([[8, 1], [6, 4], [-9, 1], [0, 0]])
    assert answers(sbtf.function(lambda x: x @ weights), row) == {sb.matmul(row, weights).tobytes()}


def slices_match(matmul, rows, columns, depth=5):
    random = np.random.RandomState(0)
    x = random.uniform(-1, 1, (1, rows, depth)).astype(np.float32)
    c = random.uniform(-1, 1, (depth, columns)).astype(np.float32)
    alone, tiled = matmul(x[0], c).numpy(), matmul(np.tile(x, (2, 1, 1)), c).numpy()
    np.testing.assert_allclose(alone, x[0].astype(np.float64) @ c, 0, 2e-7 * depth)
    return all(part.tobytes() == alone.tobytes() for part in (*tiled, matmul(x, c).numpy()[0]))


@pytest.mark.parametrize("product", [tf.matmul, lambda x, c: tf.einsum("...k,kn->...n", x, c)])
def test_each_slice_of_a_batched_product_has_the_unbatched_bits(product):
    ours = sbtf.function(product)
    assert all(slices_match(ours, rows, columns) for rows in (1, 15, 16, 17, 25) for columns in (1, 2))


def test_stock_slices_differ():
    sizes = [
        (rows, columns, depth) for depth in (5, 67, 300) for rows in range(1, 26) for columns in (1, 2, 9)
    ]
    assert not all(slices_match(tf.matmul, *size) for size in sizes)


@pytest.mark.slow
@pytest.mark.parametrize("width", [7, 8, 9])
def test_a_broadcast_product_around_two_to_the_31_elements(width):
    """The input repeats one row, so that only the result takes memory: 9 GiB at most."""
    row, scale = normal(1, 16, width, 32), normal(524288, 1, 1, 1)
    result = sbtf.function(tf.multiply)(np.broadcast_to(row, (len(scale), *row.shape[1:])), scale)
    for start in range(0, len(scale), 4096):
        assert np.array_equal(result[start : start + 4096], row * scale[start : start + 4096])


@pytest.mark.parametrize("days", [10, pytest.param(100, marks=pytest.mark.slow)])
def test_the_example_changes_no_old_prediction(capsys, days):
    main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "forecast_keras.py"))["main"]
    main.__globals__["NEW_DAYS"] = days
    main()
    assert f"samebits: 0 of {days + 19} " in capsys.readouterr().out
