"""The draw of a language model's next token."""

import numpy as np
from numpy.typing import NDArray

from samebits.random._draw import Draw

_NAME = "samebits.generate"


def draw_token(weights: NDArray[np.float64], seed: int, position: int, copy: int = 0) -> int:
    """`copy` tells apart the sequences that one seed returns."""
    draw = Draw(seed, _NAME, position, 0, (1,), (np.array([copy], np.uint64),))
    return int(draw.categorical(weights)[0])
