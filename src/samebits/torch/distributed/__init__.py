"""Data parallelism whose results do not depend on the world size."""

from samebits._support.lazy import claim
from samebits.torch.distributed._backward import backward
from samebits.torch.distributed._predict import predict

__all__ = ["backward", "predict"]
claim(__name__)
