"""How a package hands out the public names that its private modules define."""

import importlib
import sys
from collections.abc import Callable
from typing import Any


def claim(package: str) -> None:
    """Makes the package the home of its functions and classes, so that a pickle holds no private path."""
    names = vars(sys.modules[package])
    for name in names["__all__"]:
        if callable(names.get(name)):
            names[name].__module__ = package


def lazy_names(package: str, **places: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A module-level `__getattr__` and `__dir__` that import on first use, so that a package loads quickly.

    Each place is "submodule" or "submodule:name". With a dot in front, it lies beside the package.
    """

    def find(name: str) -> Any:
        if name not in places:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        path, _, member = places[name].partition(":")
        module = importlib.import_module(f".{path}", package)
        if not member:
            return module
        value = getattr(module, member)
        value.__module__ = package  # as in `claim`
        return value

    return find, lambda: list(sys.modules[package].__all__)
