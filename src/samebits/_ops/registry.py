"""What the front ends' op tables are kept in."""

from typing import TypeVar

_Entry = TypeVar("_Entry")


class Registry(dict[str, _Entry]):
    """Entries by op name. An op can be defined only once."""

    def add(self, names: str, entry: _Entry) -> None:
        """`names` are separated by white space."""
        for name in names.split():
            if name in self:
                raise AssertionError(f"{name} is defined twice")
            self[name] = entry
