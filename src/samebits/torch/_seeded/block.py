"""`seeded`: the block that users open."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike
from torch import Tensor, nn

from samebits.random._arguments import checked_step, integer
from samebits.torch._seeded.axes import Axes
from samebits.torch._seeded.run import Plan, Running
from samebits.torch._seeded.sites import Modules


class seeded(Running):
    """Inside this block, on this thread, dropout and other noise depend on the row's id and not on its batch.

    A draw is named by `seed`, the path of the running module in `model`, `step` and how many such draws that
    module has made in the block. `rows` holds the batch's ids. `positions`, of shape [rows, length], keys
    noise by each token's position, so that left padding changes nothing. The block is also an `invariant()`
    block.

    Rows are taken to be on axis 0, except inside torch's recurrent, attention and transformer layers.
    `layouts` says otherwise for a module and all below it, by path, glob or class: `{"encoder": "position row
    feature"}`.
    """

    def __init__(
        self,
        model: nn.Module,
        seed: int,
        *,
        step: int | Tensor,
        rows: Tensor | ArrayLike,
        positions: Tensor | ArrayLike | None = None,
        layouts: Mapping[str | type[nn.Module], str | Sequence[str]] | None = None,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"seeded names streams by the paths in a torch module, not in {model!r}")
        modules = Modules(model)
        seed, step = integer("seed", seed), checked_step(_one_step(step))
        super().__init__(Plan(seed, step, modules, Axes(modules, rows, positions, layouts)))


def _one_step(step: Any) -> Any:
    """A loader's default collation repeats the step for each row."""
    if isinstance(step, Tensor) and step.ndim == 1 and len(set(steps := step.tolist())) == 1:
        return steps[0]
    return step
