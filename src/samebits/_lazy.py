"""Names that are imported on first use, so that importing a package stays quick."""

import importlib
import sys
from collections.abc import Callable
from typing import Any


def lazy_names(package: str, **places: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A module-level `__getattr__` and `__dir__`. Each place is "submodule" or "submodule:name"."""

    def find(name: str) -> Any:
        if name not in places:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        path, _, member = places[name].partition(":")
        module = importlib.import_module(f"{package}.{path}")
        return getattr(module, member) if member else module

    return find, lambda: list(sys.modules[package].__all__)
