"""The op table, one module a family. Importing this package fills it in."""

from samebits.torch.ops import (  # noqa: F401
    activation,
    arithmetic,
    attention,
    convolution,
    creation,
    elementary,
    matmul,
    movement,
    norm,
    ordering,
    random,
    recurrent,
    reduce,
    softmax,
)
