"""The private names of TensorFlow and Keras appear in one file."""

import re
from pathlib import Path

import pytest

import samebits

PACKAGE = Path(samebits.__file__).parent
INTERNALS = PACKAGE / "tensorflow" / "_internals.py"
MODULES = re.compile(r"tensorflow(?:\.| import )python|keras(?:\.| import )src|__internal__")
ATTRIBUTES = re.compile(r"""(?:[\w)\]]\.|attr\([^,]+, ")(_[a-z]\w*)""")


def code(path):
    """Without the paths of our own modules."""
    return re.sub(r"samebits[.\w]*", "", path.read_text("utf-8"))


def private_uses(source, own=frozenset()):
    return {*MODULES.findall(source), *ATTRIBUTES.findall(source)} - own


def test_no_other_file_uses_a_private_name():
    sources = {path: code(path) for path in PACKAGE.rglob("*.py") if path != INTERNALS}
    front_end = "".join(
        source
        for path, source in sources.items()
        if "tensorflow" in path.relative_to(PACKAGE).with_suffix("").parts
    )
    own = set(re.findall(r"(?:def |self\.(?=\w+(?::.*)? = ))(_\w+)", front_end))
    assert private_uses(front_end, own) == set()
    assert [path for path, source in sources.items() if MODULES.search(source)] == []
    assert {"_losses", "_numpy", "_functional", "keras.src"} < private_uses(code(INTERNALS), own)


@pytest.mark.parametrize(
    "source",
    ["from tensorflow import python", "import keras.src", "tf.__internal__", "f()._a", 'getattr(x, "_a")'],
)
def test_the_search_sees_each_spelling(source):
    assert private_uses(source)
