"""torch's private names appear in a few files, which are all that a new release has to be checked against."""

import ast
import re
from importlib.util import find_spec
from pathlib import Path

import pytest

import samebits

PACKAGE = Path(samebits.__file__).parent
INTERNALS = PACKAGE / "torch" / "_internals.py"
OTHERS = [PACKAGE / "torch" / name for name in ("_frames.py", "_compile/dynamo.py", "_compile/symbolic.py")]
WITHOUT_TORCH = {"sklearn", "tensorflow", "tables"}  # a private name there is another library's
# These front ends also use libraries on top of torch. A private name passes if these files define it.
LIBRARIES = {
    "lightning": {
        "lightning": [
            "pytorch/trainer/**/*.py",
            "pytorch/loops/*.py",
            "pytorch/core/module.py",
            "pytorch/overrides/*.py",
        ]
    },
    "transformers": {
        "transformers": ["trainer.py", "configuration_utils.py", "generation/*.py"],
        "accelerate": ["accelerator.py"],
    },
}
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


def library_names(front_end):
    """None if a library is not installed."""
    names = set()
    for library, patterns in LIBRARIES[front_end].items():
        if (spec := find_spec(library)) is None:
            return None
        for path in (path for pattern in patterns for path in Path(spec.origin).parent.glob(pattern)):
            found = re.findall(r"def (_\w+)|\.(_\w+)(?::[^=\n]+)? = ", path.read_text("utf-8"))
            names.update(method or attribute for method, attribute in found)
    return names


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
    sources = {path: path.read_text() for path in PACKAGE.rglob("*.py") if path not in (INTERNALS, *OTHERS)}
    own = NAMED_TUPLE.union(*map(own_names, sources.values()))
    theirs = {front_end: library_names(front_end) for front_end in LIBRARIES}
    uses = [
        f"{path.relative_to(PACKAGE)}: {use}"
        for path, source in sources.items()
        if WITHOUT_TORCH.isdisjoint(path.relative_to(PACKAGE).with_suffix("").parts)
        and (known := theirs.get(path.relative_to(PACKAGE).parts[0], ())) is not None
        for use in private_uses(source, own.union(known))
        # The self-test calls each op of the table, and so has to name them as the table does.
        if not (path.parent.name == "_selftest" and use.startswith("aten."))
    ]
    assert uses == []
    assert len(list(private_uses(INTERNALS.read_text(), own))) > 30


@pytest.mark.parametrize("front_end", LIBRARIES)
def test_a_librarys_names_hide_none_of_torchs(front_end):
    source = "x._base, x._version, x._modules, torch._C"
    assert len(list(private_uses(source, library_names(front_end) or ()))) == 4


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
