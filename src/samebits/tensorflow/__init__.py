"""Invariant TensorFlow and Keras: `function` in place of `tf.function`, and `wrap` for a Keras model."""

try:
    import tensorflow  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "tensorflow":
        raise
    raise ModuleNotFoundError(
        "samebits.tensorflow needs TensorFlow: pip install 'samebits[tensorflow]'", name="tensorflow"
    ) from None

from typing import TYPE_CHECKING

from samebits._lazy import lazy_names
from samebits.tensorflow._function import function

if TYPE_CHECKING:
    from samebits.tensorflow import data, random
    from samebits.tensorflow._wrap import wrap

__getattr__ = lazy_names(__name__, wrap="_wrap:wrap", locate="_locate:locate", random="random", data="data")

__all__ = ["data", "function", "random", "wrap"]
