"""The public names are those that were promised, and the API reference has each of them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import samebits

ROOT = Path(__file__).parents[2]
LISTING = Path(__file__).with_name("public_names.txt")

PLANTED = {
    "helpers.py": "__all__ = []\ndef helper(x=1): ...\n",
    "_hidden.py": "def hidden(): ...\n",
    "fits.py": (
        "from lightning.base import Base\nfrom samebits._support.lazy import lazy_names\n__all__ = []\n"
        "__getattr__, __dir__ = lazy_names(__name__, late='._hidden:hidden')\n"
        "class Fit(Base):\n    def __init__(self): self.epoch = self.own = 0\n"
        "    def hook(self): ...\n    def added(self, x=1): ...\n"
    ),
    "../lightning/__init__.py": "",
    "../lightning/base.py": "class Base:\n    def hook(self): self.epoch = 1\n",
    "random/__init__.py": (
        "LIMIT = 3\nimport os\nos.environ.get('PLANTED')\n"
        "class Extra:\n    def __init__(self): self.seen = self._unseen = 0\n"
    ),
}


def entries(text):
    return {tuple(re.split(r"  +", line)) for line in text.splitlines()}


def found(**variables):
    command = [sys.executable, str(ROOT / "tools/public_names.py")]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def documented(page):
    """The code in each table's first column, for each owner that its heading names."""
    owners, pairs = [], set()
    for line in page.splitlines():
        if line.startswith("#"):
            owners = re.findall(r"`(.+?)`", line)
        elif line.startswith("| `"):
            pairs |= {
                (owner, name) for owner in owners for name in re.findall(r"`(.+?)`", line.split("|")[1])
            }
    return pairs


def test_the_public_names_are_the_listed_ones():
    assert found().splitlines() == LISTING.read_text().splitlines()


def test_a_new_module_name_attribute_or_variable_and_a_changed_default_are_seen(tmp_path):
    package = tmp_path / "samebits"
    slow_to_import = shutil.ignore_patterns("torch", "tensorflow", "transformers", "lightning")
    shutil.copytree(Path(samebits.__file__).parent, package, ignore=slow_to_import)
    shutil.copy(samebits._core.__file__, package)
    (tmp_path / "lightning").mkdir()
    for name, text in PLANTED.items():
        with (package / name).open("a") as file:
            file.write(text)
    api = package / "_numpy_api.py"
    api.write_text(api.read_text().replace("axis: int = -1", "axis: int = 0"))
    # An editable install's finder would come before the copy.
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\nsys.meta_path[:] = [f for f in sys.meta_path if 'samebits' not in type(f).__module__]"
    )
    assert entries(found(PYTHONPATH=str(tmp_path))) - entries(LISTING.read_text()) == {
        ("samebits", "softmax(x, axis=0)"),
        ("samebits.helpers", "helper(x=1)"),
        ("samebits.fits", "late()"),
        ("samebits.fits", "Fit()"),
        ("samebits.fits", "Fit.added(x=1)"),
        ("samebits.fits", "Fit.own"),
        ("samebits.random", "LIMIT"),
        ("samebits.random", "Extra()"),
        ("samebits.random", "Extra.seen"),
        ("environment", "PLANTED"),
    }


def test_the_api_reference_has_each_name_and_no_other():
    assert documented((ROOT / "docs/api.md").read_text("utf-8")) == entries(LISTING.read_text())


def test_dir_shows_the_public_names_and_each_is_there():
    assert dir(samebits) == sorted(samebits.__all__)
    assert all(hasattr(samebits, name) for name in samebits.__all__)
