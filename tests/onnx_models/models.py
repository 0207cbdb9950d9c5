"""Small models from text, and ONNX Runtime as the reference."""

import numpy as np
import onnx
import onnxruntime

from samebits.onnx import InferenceSession

onnxruntime.set_default_logger_severity(4)


def model_of(text, opset=18, **constants):
    """`text` is a graph in ONNX's own syntax, without its name, and may go on with functions."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]> main {text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()
    )
    return model


def ours(model):
    return InferenceSession(model.SerializeToString())


def peer(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options)


def floats(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def assert_close(got, expected, rtol=1e-4, atol=1e-5):
    """Of arrays, or lists of them. Only floats get a tolerance."""
    if isinstance(expected, list | tuple):
        assert len(got) == len(expected)
        for pair in zip(got, expected, strict=True):
            assert_close(*pair, rtol, atol)
    elif expected is None:
        assert got is None
    else:
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "biuO":
            np.testing.assert_array_equal(got, expected)
        else:
            rtol = max(rtol, 2**-6) if expected.dtype.name == "bfloat16" else rtol
            np.testing.assert_allclose(got.astype(float), expected.astype(float), rtol, atol)


def assert_as_peer(model, *feeds):
    session, reference = ours(model), peer(model)
    for feed in feeds:
        assert_close(session.run(None, feed), reference.run(None, feed))
    return session


def op_names(session):
    return session._runner.plan.op_names()
