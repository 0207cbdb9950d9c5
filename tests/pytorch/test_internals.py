"""torch's private names appear in two files, which are all that a new release has to be checked against."""

import ast
from pathlib import Path

import pytest

import samebits

PACKAGE = Path(samebits.__file__).parent
INTERNALS = PACKAGE / "torch" / "_internals.py"
COMPILER = [PACKAGE / "torch" / "_compile" / name for name in ("dynamo.py", "symbolic.py")]
WITHOUT_TORCH = {"sklearn", "tensorflow", "tables"}  # a private name there is another library's
NAMED_TUPLE = {"_asdict", "_fields", "_make", "_replace"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def own_names(source):
    """The attributes and methods that a file defines."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef):
            yield node.name
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.attr


def private_uses(source, own=frozenset()):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                path = f"{getattr(node, 'module', None) or ''}.{alias.name}".lstrip(".")
                if path.startswith("torch.") and any(map(is_private, path.split("."))):
                    yield path
        elif isinstance(node, ast.Attribute) and is_private(node.attr):
            path = ast.unparse(node)
            if path.startswith("torch.") or not (node.attr in own or path.startswith(("samebits.", "sys."))):
                yield path


def test_no_other_file_uses_a_private_name_of_torch():
    sources = {path: path.read_text() for path in PACKAGE.rglob("*.py") if path not in (INTERNALS, *COMPILER)}
    own = NAMED_TUPLE.union(*map(own_names, sources.values()))
    uses = [
        f"{path.relative_to(PACKAGE)}: {use}"
        for path, source in sources.items()
        if WITHOUT_TORCH.isdisjoint(path.relative_to(PACKAGE).with_suffix("").parts)
        for use in private_uses(source, own)
        # The self-test calls each op of the table, and so has to name them as the table does.
        if not (path.parent.name == "_selftest" and use.startswith("aten."))
    ]
    assert uses == []
    assert len(list(private_uses(INTERNALS.read_text(), own))) > 30


@pytest.mark.parametrize(
    "source",
    [
        "import torch._dynamo",
        "from torch import _C",
        "from torch.utils._pytree import a",
        "torch._C.a",
        "x._base",
    ],
)
def test_the_search_sees_each_spelling(source):
    assert list(private_uses(source))
