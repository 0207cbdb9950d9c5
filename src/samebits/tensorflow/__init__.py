"""Invariant TensorFlow and Keras: `function` in place of `tf.function`, and `wrap` for a Keras model."""

from typing import TYPE_CHECKING

from samebits._support import extras as _extras

with _extras.needs("tensorflow", "samebits.tensorflow"):
    import tensorflow as _tensorflow

    _extras.check_release(_tensorflow)

    import keras as _keras

    _extras.check_release(_keras)

from samebits._support.lazy import claim, lazy_names
from samebits.tensorflow._function import function

if TYPE_CHECKING:
    from samebits._audit.locate.tensorflow import locate
    from samebits.tensorflow import data, random
    from samebits.tensorflow._wrap import wrap

__getattr__, __dir__ = lazy_names(
    __name__, wrap="_wrap:wrap", locate="._audit.locate.tensorflow:locate", random="random", data="data"
)

__all__ = ["data", "function", "locate", "random", "wrap"]
claim(__name__)
