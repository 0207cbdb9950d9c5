"""Whether classes still have the members that a capture used. Dynamo takes that for granted."""

import gc
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

from torch import Tensor

from samebits.torch._compile import dynamo

_IMPLICIT = {"forward", "__call__", "__getattr__", "__getattribute__", "__getitem__", "__iter__", "__len__"}
_OURS = {"_compiled_call_impl"}  # set while `generate` runs
_IMMUTABLE = 1 << 8  # among a type's flags


def _functions_in(member: Any) -> Iterator[FunctionType]:
    inner = member.fget if isinstance(member, property) else member
    while isinstance(inner, FunctionType | staticmethod | classmethod):
        if isinstance(inner, FunctionType):
            yield inner
        inner = getattr(inner, "__wrapped__", None)


class ClassMembers:
    def __init__(self, classes: Iterable[type], traced: Sequence[CodeType]) -> None:
        words = (word for code in traced for word in (*code.co_names, code.co_name, *code.co_consts))
        self._names = ({word for word in words if type(word) is str} | _IMPLICIT) - _OURS
        bases = {base for kind in classes for base in kind.__mro__ if not base.__flags__ & _IMMUTABLE}
        # The dict behind each class's read-only view, which has a version.
        self._dicts: list[dict[str, Any]] = [gc.get_referents(vars(base))[0] for base in bases - {Tensor}]
        self._versions, self._members = [*map(dynamo.dict_version, self._dicts)], self._used()
        codes = set(map(id, traced))
        functions = (f for member in self._members.values() for f in _functions_in(member))
        self._functions = [function for function in functions if id(function.__code__) in codes]
        self._codes = [
            function.__code__ for function in self._functions
        ]  # a notebook's reload replaces these

    def _used(self) -> dict[tuple[int, str], Any]:
        return {
            (i, name): members[name]
            for i, members in enumerate(self._dicts)
            for name in self._names & members.keys()
        }

    def hold(self) -> bool:
        if (versions := [*map(dynamo.dict_version, self._dicts)]) != self._versions:
            now = self._used()
            if now.keys() != self._members.keys() or any(
                now[key] is not x for key, x in self._members.items()
            ):
                return False
            self._versions = versions
        return [function.__code__ for function in self._functions] == self._codes
