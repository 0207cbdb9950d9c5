"""Losses. One with a reduction mixes the rows, as it is asked to."""

from samebits.onnx._table import Family

Family("loss").by_function_body("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
