"""One named computation, and the digest of its results."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from samebits._digest import digest
from samebits._selftest.inputs import FLOATS, Inputs

DIGITS = 16

# Gives an array, a string or None, or nested lists and tuples of those.
Recipe: TypeAlias = Callable[[Any], Any]


class Case(NamedTuple):
    name: str
    dtypes: Sequence[str]
    recipe: Recipe
    inputs: type[Inputs] = Inputs
    release: tuple[int, ...] | None = None  # the framework's, if it has a hand in these bits
    is_available: bool = True  # an older release of the framework may lack the op
    is_cpu_only: bool = False

    def results(self) -> list[Any]:
        return list(flattened([self.recipe(self.inputs(self.name, dtype)) for dtype in self.dtypes]))

    def digest(self) -> str:
        texts = (result if isinstance(result, str) else digest(result) for result in self.results())
        return hashlib.sha256(" ".join(texts).encode()).hexdigest()[:DIGITS]


def family(name: str, recipes: Mapping[str, Recipe], dtypes: Sequence[str] = FLOATS) -> list[Case]:
    """A case for each recipe in each dtype, named family/recipe/dtype."""
    return [
        Case(f"{name}/{label}/{dtype}", [dtype], recipe)
        for label, recipe in recipes.items()
        for dtype in dtypes
    ]


def release_of(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))


def flattened(results: Any) -> Iterator[Any]:
    if isinstance(results, list | tuple):
        for result in results:
            yield from flattened(result)
    elif results is not None:
        yield results
