"""The ops that torch picks on CUDA alone. Each has the bits of its pick on the CPU, or is refused."""

from typing import Any

import torch
from torch import Tensor

from samebits.torch._ops import norm, sampling
from samebits.torch._table import CUDA_ENTRIES, Family

family = Family("cuDNN", CUDA_ENTRIES)

family.stock("_cudnn_rnn_flatten_weight")  # it moves the weights into one buffer

# The function mode keeps a call from Python off these routes: see functions.py and recurrent.py.
family.refuse(
    """
    _cudnn_rnn _cudnn_init_dropout_state _thnn_fused_lstm_cell _thnn_fused_gru_cell _fused_rms_norm_backward
    _scaled_dot_product_flash_attention _scaled_dot_product_efficient_attention
    _scaled_dot_product_cudnn_attention _flash_attention_forward _efficient_attention_forward
    _cudnn_attention_forward
    """,
    "is CUDA's own route, which TorchScript, jagged tensors and direct calls reach; use torch.nn instead",
)


@family.kernel("_use_cudnn_ctc_loss _use_miopen_ctc_loss", integers=True)
def uses_cudnn_ctc_loss(*args: Any) -> bool:
    return False


@family.kernel("cudnn_batch_norm")
def batch_norm(x: Tensor, *args: Any) -> tuple[Tensor, ...]:
    """The last result is room for cuDNN's backward pass."""
    return *norm.batch_norm(x, *args), x.new_empty(0, dtype=torch.uint8)


@family.kernel("cudnn_batch_norm_backward")
def batch_norm_backward(
    x: Tensor,
    grad: Tensor,
    weight: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    centre: Tensor,
    scale: Tensor,
    eps: float,
    room: Tensor,
) -> Any:
    return norm.batch_norm_backward(
        grad, x, weight, running_mean, running_var, centre, scale, True, eps, wanted=(True, True, True)
    )


@family.decomposition("cudnn_grid_sampler")
def sample(x: Tensor, grid: Tensor) -> Tensor:
    return sampling.sample(x, grid, sampling.LINEAR, sampling.ZEROS, True)


@family.decomposition("cudnn_grid_sampler_backward")
def sample_backward(x: Tensor, grid: Tensor, grad: Tensor) -> Any:
    return sampling.sample_backward(grad, x, grid, sampling.LINEAR, sampling.ZEROS, True, (True, True))
