"""`Trainer`: Hugging Face's, with weights that do not follow the number of processes."""

from samebits._support import extras as _extras

with _extras.needs("trainer", "samebits.transformers.Trainer"):
    import accelerate as _accelerate
    import transformers as _transformers

    _extras.check_release(_transformers)
    _extras.check_release(_accelerate)

from samebits.transformers._trainer.trainer import Trainer

__all__ = ["Trainer"]
