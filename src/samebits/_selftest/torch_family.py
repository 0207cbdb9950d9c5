"""Makes cases of recipes that call torch. One case covers all its dtypes."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from samebits.torch import invariant  # first, since it says how to get torch

# isort: split
import numpy as np
import torch
from numpy.typing import NDArray

from samebits._selftest.case import Case, Recipe, flattened, release_of
from samebits._selftest.inputs import FLOATS, Inputs
from samebits.torch._devices import upload


class Tensors(Inputs):
    device = "cpu"

    def handed_over(self, array: NDArray[Any]) -> torch.Tensor:
        if array.dtype.name == "bfloat16":
            return self.uploaded(torch.from_numpy(array.view(np.int16)).view(torch.bfloat16))
        return self.uploaded(torch.from_numpy(array))

    def uploaded(self, x: torch.Tensor) -> torch.Tensor:
        return upload(x, torch.device(self.device))


def has_cuda() -> bool:
    return torch.cuda.is_available()


def on_device(case: Case, device: str) -> Case:
    """The same case, with the same digest, on tensors of this device."""
    return case._replace(inputs=type(case.inputs.__name__, (case.inputs,), {"device": device}))


class _Leaves(Tensors):
    def __init__(self, case: str, dtype: str) -> None:
        super().__init__(case, dtype)
        self.leaves: list[torch.Tensor] = []

    def handed_over(self, array: NDArray[Any]) -> torch.Tensor:
        tensor = super().handed_over(array)
        if tensor.is_floating_point():
            self.leaves.append(tensor.requires_grad_())
        return tensor


def _gradients(recipe: Recipe, x: _Leaves) -> Any:
    results = [torch.view_as_real(y) if y.is_complex() else y for y in flattened(recipe(x))]
    results, leaves = [y for y in results if y.requires_grad], list(x.leaves)
    grads = [x(*y.shape).detach().to(y.dtype) for y in results]
    return torch.autograd.grad(results, leaves, grads, allow_unused=True)


def _in_the_mode(recipe: Recipe, x: Inputs) -> Any:
    with torch.random.fork_rng(devices=[]), invariant():
        torch.default_generator.manual_seed(0)
        return recipe(x)


def forward(name: str, recipes: Mapping[str, Recipe], dtypes: Sequence[str] = FLOATS) -> list[Case]:
    return [
        Case(f"torch/{name}/{label}", dtypes, partial(_in_the_mode, recipe), Tensors)
        for label, recipe in recipes.items()
    ]


def by_release(cases: list[Case]) -> list[Case]:
    """For bits that torch has a hand in: autograd's formulas, its optimisers and its generator."""
    return [case._replace(release=release_of(torch.__version__)) for case in cases]


def with_gradients(name: str, recipes: Mapping[str, Recipe], dtypes: Sequence[str] = FLOATS) -> list[Case]:
    backward = {label: partial(_gradients, recipe) for label, recipe in recipes.items()}
    cases = [case._replace(inputs=_Leaves) for case in forward(f"gradient/{name}", backward, dtypes)]
    return forward(name, recipes, dtypes) + by_release(cases)
