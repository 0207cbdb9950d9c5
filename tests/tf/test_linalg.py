"""`tf.linalg` against stock, on good and bad matrices, and against the bits of `samebits.linalg`."""

import numpy as np
import pytest
import tensorflow as tf
from tf.invariance import assert_close, assert_invariant, assert_like_stock, assert_same_bits
from tf.models import normal

import samebits as sb
import samebits.tensorflow as sbtf

la, raw = tf.linalg, tf.raw_ops
X = normal(9, 5, 5) + 3 * np.eye(5, dtype=np.float32)


def gram(x):
    return tf.matmul(x, x, transpose_b=True)


def by_normal_equations(a, b):
    return raw.MatrixSolveLs(matrix=a, rhs=b, l2_regularizer=0.5)


def sizes(parts):
    """The signs of vectors are ours."""
    return [tf.abs(part) for part in parts]


DIFFERENTIABLE = {
    "solve": lambda x: [la.solve(x, x[..., :2] ** 2, adjoint) for adjoint in (False, True)],
    "triangular": lambda x: [
        la.triangular_solve(x, tf.ones([5, 2], x.dtype), lower, adjoint)
        for lower in (False, True)
        for adjoint in (False, True)
    ],
    "inv": lambda x: [la.inv(x), la.inv(x, adjoint=True)],
    "cholesky": lambda x: [la.cholesky_solve(la.cholesky(gram(x)), x), la.logdet(gram(x))],
    "det": lambda x: [la.det(x), la.slogdet(x)[1]],
    "lstsq": lambda x: [
        solve(a, a[..., :1] ** 2) for solve in (la.lstsq, by_normal_equations) for a in (x[..., :3], x[:, :3])
    ],
    "qr": lambda x: [*la.qr(x[..., :3]), *la.qr(x[:, :3])],
    "eigh": lambda x: [*sizes(la.eigh(gram(x))), la.eigvalsh(gram(x))],
    "svd": lambda x: [*sizes(la.svd(x[..., :3])), la.svd(x, compute_uv=False), la.pinv(x[:, :3])],
}
OTHERS = {
    "lu": lambda x: [*la.lu(x[:, ::-1]), la.lu_solve(*la.lu(x), x**2), la.lu_matrix_inverse(*la.lu(x))],
    "complete": lambda x: [*la.qr(x[..., :3], True), *sizes(la.svd(x[..., :4], True)), la.slogdet(-x)[0]],
    "rank_deficient": lambda x: [
        la.lstsq(tf.concat([x[..., :2], 0 * x[..., :1]], -1), x, fast=False),
        la.matrix_rank(x),
    ],
    "expm": lambda x: [la.expm(x / 4)],
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_values_and_gradients_are_stocks_and_invariant(name):
    def with_gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            results = DIFFERENTIABLE[name](x)
            loss = tf.add_n([tf.reduce_sum(y * y) for y in results])
        return results, tape.gradient(loss, x)

    x = X.astype(np.float64)
    assert_invariant(assert_like_stock(with_gradient, x, tolerance=1e-9), x)


@pytest.mark.parametrize("name", OTHERS)
def test_ops_without_gradients(name):
    assert_like_stock(OTHERS[name], X, tolerance=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_bits_are_those_of_the_numpy_functions(dtype):
    x = X.astype(dtype)
    positive = sb.matmul(x, x.mT)

    def results(x, positive):
        solutions = la.solve(x, positive), la.triangular_solve(x, positive), la.inv(x)
        return solutions, la.cholesky(positive), la.det(x), la.slogdet(x), la.qr(x), la.eigh(x), la.svd(x)

    ours, (u, s, vh) = sb.linalg, sb.linalg.svd(x)
    solutions = ours.solve(x, positive), ours.solve_triangular(x, positive, lower=True), ours.inv(x)
    expected = solutions, ours.cholesky(positive), ours.det(x), ours.slogdet(x), ours.qr(x), ours.eigh(x)
    assert_same_bits(sbtf.function(results)(x, positive), [*expected, s, u, vh.mT])


CALLS = {
    "solve": lambda x: la.solve(x, tf.ones_like(x)),
    "triangular": lambda x: la.triangular_solve(x, tf.ones_like(x)),
    "inv": la.inv,
    "lu": la.lu,
    "cholesky": lambda x: la.band_part(
        la.cholesky(x), -1, 0
    ),  # after a failure, stock's other half is not set
    "det": lambda x: [la.det(x), *la.slogdet(x)],
    "normal_equations": lambda x: raw.MatrixSolveLs(matrix=x, rhs=tf.ones_like(x), l2_regularizer=0),
    "qr": lambda x: la.qr(x)[1],
    "eigh": la.eigvalsh,
    "svd": lambda x: la.svd(x, compute_uv=False),
}
GOOD = np.float32([[4, 1, 0], [1, 5, 2], [0, 2, 6]])
AWKWARD = {
    "singular": np.stack([GOOD, np.diag(np.float32([1, 1, 0]))]),
    "indefinite": np.stack([GOOD, -GOOD]),
    "nan": np.stack([GOOD, GOOD * np.nan]),
    "no matrices": np.zeros((0, 3, 3), np.float32),
    "empty matrices": np.zeros((2, 0, 0), np.float32),
    "not square": np.ones((2, 3, 1), np.float32),
}


@pytest.mark.parametrize("name", CALLS)
def test_awkward_matrices_get_stocks_answer_or_its_error(name):
    ours = sbtf.function(tf.function(CALLS[name], input_signature=[tf.TensorSpec([None] * 3)]))
    for x in AWKWARD.values():
        try:
            expected = CALLS[name](tf.constant(x))
        except tf.errors.InvalidArgumentError:
            with pytest.raises((tf.errors.InvalidArgumentError, ValueError)):
                ours(x)
        else:
            assert_close(ours(x), expected)


def test_an_error_says_why():
    invert = sbtf.function(la.inv)
    with pytest.raises(tf.errors.InvalidArgumentError, match="Input is not invertible"):
        invert(AWKWARD["singular"])
    with pytest.raises(tf.errors.InvalidArgumentError, match="l2_regularizer must be >= 0"):
        sbtf.function(lambda x: raw.MatrixSolveLs(matrix=x, rhs=x, l2_regularizer=-1))(X)
