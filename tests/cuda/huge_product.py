"""A broadcast product below, at and above 2^31 elements, with every element checked. It needs 20 GiB.

python tests/cuda/huge_product.py DEVICE
"""

import sys

import torch

import samebits.torch as sbt


def wrong_elements(u, device, rows=524288):
    """Whole numbers, so that each product is exact and differs from its neighbours in both directions."""
    pattern = torch.arange(16 * u * 32, device=device).reshape(16, u, 32) % 31 + 1
    factors = torch.arange(1, rows + 1, device=device).reshape(rows, 1, 1, 1)
    x = pattern.float().expand(rows, -1, -1, -1).contiguous()
    with sbt.invariant():
        y = x * factors.float()
    parts = zip(y.split(4096), factors.split(4096), strict=True)
    return sum(int((part.long() != pattern * factor).sum()) for part, factor in parts)


def main(device):
    wrong = {u: wrong_elements(u, device) for u in (7, 8, 9)}
    for u, count in wrong.items():
        print(f"(524288, 16, {u}, 32): {count} wrong elements")
    return any(wrong.values())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
