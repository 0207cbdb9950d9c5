"""Quantised arithmetic. Its kernels are fbgemm's and oneDNN's, which pick their order and layout by CPU."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits._ops import primitives
from samebits.torch import _internals
from samebits.torch._table import Family, replaces

family = Family("quantised")

# torch counts these as sequences of other ops, but they call their kernels directly.
_SELF_CONTAINED = """
    fbgemm_linear_fp16_weight fbgemm_linear_fp16_weight_fp32_activation fbgemm_linear_int8_weight
    fbgemm_linear_int8_weight_fp32_activation fbgemm_linear_quantize_weight fbgemm_pack_gemm_matrix_fp16
    fbgemm_pack_quantized_matrix quantized_gru_cell quantized_lstm_cell quantized_rnn_relu_cell
    quantized_rnn_tanh_cell choose_qparams_optimized _choose_qparams_per_tensor _wrapped_linear_prepack
    _wrapped_quantized_linear_prepacked
"""
# These take and give integers, whose order follows the vector width.
_PACKING = "_convert_weight_to_int4pack_for_cpu _dyn_quant_pack_4bit_weight"

family.refuse(f"{_SELF_CONTAINED} {_PACKING}", "has no invariant kernel")


def _in_sight(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Autograd would run the op before the dispatch mode could refuse it."""
    with _internals.below_autograd():
        return function(*args, **kwargs)


for _name in _SELF_CONTAINED.split():
    for _function in _internals.spellings(_name):
        replaces(_function)(partial(_in_sight, _function))


@family.kernel("_int_mm", integers=True)
def integer_product(a: Tensor, b: Tensor) -> Tensor:
    """Stock takes oneDNN on some CPUs, whose sums can saturate. In float64, every partial sum is exact."""
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(f"expected two matrices, not shapes {list(a.shape)} and {list(b.shape)}")
    if a.dtype not in (torch.int8, torch.uint8) or b.dtype is not torch.int8:
        raise TypeError(f"expected int8 or uint8 times int8, not {a.dtype} times {b.dtype}")
    return primitives.matmul(a.double(), b.double()).long().int()
