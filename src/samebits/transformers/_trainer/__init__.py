"""`Trainer`: Hugging Face's, with weights that do not follow the number of processes."""

from samebits._support import extras as _extras

with _extras.needs("trainer", "samebits.transformers.Trainer"):
    import accelerate as _accelerate  # noqa: F401
    import transformers as _transformers

    _extras.check_release(_transformers)

from samebits.transformers._trainer.trainer import Trainer

__all__ = ["Trainer"]
