"""QR, which the orthogonal initialiser needs, and the triangular solve of its gradient, in float64."""

import torch
from torch import Tensor

from samebits.torch._table import Family

family = Family("factorisation")


def _reflect(block: Tensor, direction: Tensor, weight: Tensor) -> None:
    block.addcmul_(direction * weight, direction.mT @ block, value=-1)


@family.decomposition("linalg_qr")
def qr(x: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """By Householder reflections, with LAPACK's signs."""
    if x.ndim < 2 or mode not in ("reduced", "complete", "r"):
        raise ValueError(
            f"expected matrices and mode 'reduced', 'complete' or 'r', not {list(x.shape)} and {mode!r}"
        )
    r = x.to(torch.float64, memory_format=torch.contiguous_format, copy=True)
    rows, steps = x.shape[-2], min(x.shape[-2:])
    reflections = []
    for j in range(steps):
        column = r[..., j:, j : j + 1]
        head = column[..., :1, :]
        done = (column[..., 1:, :] == 0).all(-2, keepdim=True)
        diagonal = -torch.linalg.vector_norm(column, dim=-2, keepdim=True).copysign(head)
        direction = (column / (head - diagonal)).where(~done, 0)
        direction[..., 0, :] = 1
        reflections.append((direction, ((diagonal - head) / diagonal).where(~done, 0)))
        _reflect(r[..., j:, j:], *reflections[-1])
    kept = rows if mode == "complete" else steps
    r = r[..., :kept, :].triu().to(x.dtype)
    if mode == "r":
        return x.new_empty(0), r
    q = torch.eye(rows, kept, dtype=torch.float64, device=x.device).expand(*x.shape[:-2], rows, kept).clone()
    for j in reversed(range(steps)):
        _reflect(q[..., j:, j:], *reflections[j])
    return q.to(x.dtype), r


@family.decomposition("linalg_solve_triangular")
def solve_triangular(
    a: Tensor, b: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if min(a.ndim, b.ndim) < 2 or not a.shape[-1] == a.shape[-2] == b.shape[-2 if left else -1]:
        raise ValueError(f"cannot solve a system of shape {list(a.shape)} for {list(b.shape)}")
    if not left:
        return solve_triangular(a.mT, b.mT, not upper, True, unitriangular).mT
    wide, size = a.double(), a.shape[-1]
    x = b.double().expand(*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), -1, -1).clone()
    for i in reversed(range(size)) if upper else range(size):
        row, known = slice(i, i + 1), slice(i + 1, size) if upper else slice(i)
        x[..., row, :] -= wide[..., row, known] @ x[..., known, :]
        if not unitriangular:
            x[..., row, :] /= wide[..., row, row]
    return x.to(b.dtype)
