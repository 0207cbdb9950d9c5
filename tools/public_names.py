"""Prints every public name, signature, command, flag and environment variable, each after its owner.

    python tools/public_names.py > tests/frozen/public_names.txt

Each line of that file is a promise: a release may add lines, and arguments with defaults.
"""

import argparse
import ast
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import samebits
from samebits._cli import build_parser

PACKAGE = Path(samebits.__file__).parent
VALUES = {0: "", "?": "[{}]", "*": "[{} ...]", "+": "{} ...", argparse.REMAINDER: "{} ..."}
PROTOCOLS = {"__bool__", "__call__", "__enter__", "__getitem__", "__iter__", "__len__", "__str__"}
# The hooks and attributes that our subclasses of their classes fill in have names that are theirs to change.
TRAINERS = ("transformers.", "lightning.")


def public_modules() -> list[str]:
    paths = (path.relative_to(PACKAGE.parent).with_suffix("").parts for path in PACKAGE.rglob("*.py"))
    names = (".".join(parts).removesuffix(".__init__") for parts in paths)
    return sorted(name for name in names if "._" not in name)


def signature(function: Any, is_method: bool = False) -> str:
    """Without annotations, whose spelling depends on the Python version."""
    parameters = list(inspect.signature(function).parameters.values())[is_method:]
    text = str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))
    return re.sub(r"<function (\w+) at \w+>", r"\1", text).replace("Ellipsis", "...").replace("'", '"')


def names_of(module: ModuleType) -> list[str]:
    """Those in `__all__`, and any other that the module defines without an underscore."""
    defined = set()
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            defined.add(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            names = (name for name in ast.walk(node) if isinstance(name, ast.Name))
            defined |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
            if isinstance(node.value, ast.Call) and ast.unparse(node.value.func).endswith("lazy_names"):
                defined |= {keyword.arg for keyword in node.value.keywords}
    return sorted({*module.__all__, *(name for name in defined if not name.startswith("_"))})


def members_of(kind: type) -> Iterator[str]:
    members: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        if base is kind or base.__module__.startswith("samebits"):
            members |= dict.fromkeys([*inspect.get_annotations(base), *attributes_set_in(base)]) | vars(base)
    trainers = (base for base in kind.__mro__ if base.__module__.startswith(TRAINERS))
    theirs = {
        name for base in trainers for name in re.findall(r"(?:def |self\.)(\w+)", inspect.getsource(base))
    }
    for name, value in sorted(members.items()):
        if name not in theirs and (name in PROTOCOLS or not name.startswith("_")):
            yield name + signature(value, is_method=True) if inspect.isfunction(value) else name


def attributes_set_in(kind: type) -> list[str]:
    codes = (value.__code__ for value in vars(kind).values() if inspect.isfunction(value))
    sources = (inspect.getsource(code) for code in codes if PACKAGE in Path(code.co_filename).parents)
    return [
        node.attr
        for source in sources
        for node in ast.walk(ast.parse(textwrap.dedent(source)))
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value) == "self"
    ]


def entries_of(module: ModuleType) -> Iterator[str]:
    for name in names_of(module):
        value = getattr(module, name)
        if inspect.isclass(value):
            # Users read reports and catch errors, but make neither.
            made = not issubclass(value, Exception) and module.__name__ != "samebits.reports"
            yield name + signature(value) if made else name
            yield from (f"{name}.{member}" for member in members_of(value))
        elif not inspect.ismodule(value):
            yield name + signature(value) if callable(value) else name


def commands(parser: argparse.ArgumentParser) -> Iterator[tuple[str, str]]:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from commands(command)
        elif not isinstance(action, argparse._HelpAction):
            value = action.metavar or (
                f"{{{','.join(action.choices)}}}" if action.choices else action.dest.upper()
            )
            value = VALUES.get(action.nargs, "{}").format(value)
            yield f"$ {parser.prog}", " ".join([*action.option_strings, value]).strip()


def variables() -> list[str]:
    sources = "".join(path.read_text("utf-8") for path in PACKAGE.rglob("*.py"))
    read = re.findall(r"""(?:environ\.get\(|environ\[|getenv\()["'](\w+)""", sources)
    return sorted({*read, *re.findall(r"\bSAMEBITS_[A-Z_]+", sources)})


def lines() -> Iterator[tuple[str, str]]:
    yield from (("samebits", f'info()["{key}"]') for key in samebits.info())
    for name in public_modules():
        yield from ((name, entry) for entry in entries_of(importlib.import_module(name)))
    yield from commands(build_parser())
    yield from (("environment", name) for name in variables())


if __name__ == "__main__":
    for owner, entry in lines():
        print(f"{owner:<27}  {entry}")
