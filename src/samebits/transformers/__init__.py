"""Hugging Face's training and sampling, with results that follow neither the batch nor the world size."""

from typing import TYPE_CHECKING

from samebits._support import extras as _extras

with _extras.needs("transformers", "samebits.transformers"):
    import torch as _torch  # noqa: F401
    import transformers as _transformers  # noqa: F401

from samebits._support.lazy import lazy_names

if TYPE_CHECKING:
    from samebits.transformers._generate import generate
    from samebits.transformers._trainer import Trainer

# Each name loads on first use, so that only the trainer needs accelerate.
__getattr__, __dir__ = lazy_names(
    __name__,
    generate="_generate:generate",
    Trainer="_trainer:Trainer",
)

__all__ = ["Trainer", "generate"]
