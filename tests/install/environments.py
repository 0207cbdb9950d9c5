"""Clean virtual environments outside the checkout, and the jobs that a user runs in one."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
PYTHONS = re.findall(r"Python :: (3\.\d+)", " ".join(PROJECT["classifiers"]))
THIS_PYTHON = "{}.{}".format(*sys.version_info)

# These would lead Python to the checkout, or NumPy and samebits to kernels that an emulated CPU lacks.
_NOT_INHERITED = ("PYTHON", "SAMEBITS_", "OPENBLAS_", "NPY_")
_DEVELOPMENT_BIN = Path(sys.executable).parent

NUMPY_JOB = """
import sys
import numpy as np
import samebits as sb

assert sb.__file__.startswith(sys.prefix), sb.__file__
x = sb.random.Stream(1).normal("x", (9, 100), step=0)
product = sb.matmul(x, x.T)
np.testing.assert_allclose(product, x.astype(float) @ x.T, atol=1e-3)
assert sb.digest(sb.matmul(x[:1], x.T)) == sb.digest(product[:1])
assert sb.check(lambda rows: sb.softmax(sb.matmul(rows, x.T)), x).ok
assert not sb.check(lambda rows: rows - sb.mean(rows, axis=0), x).ok
print(sb.info()["isa"], sb.digest(sb.softmax(product / 100)))
"""


def run(*command, status=0, **options):
    """What the command prints, on both streams."""
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert result.returncode == status, result.stdout
    return result.stdout


def find_python(version):
    """Looks on the PATH, then among pyenv's interpreters."""
    if version == THIS_PYTHON:
        return sys.executable
    name = f"python{version}"
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    for candidate in [shutil.which(name), *sorted(pyenv.glob(f"versions/*/bin/{name}"))]:
        # pyenv puts a stand-in on the PATH, which fails unless its version is selected.
        if (
            candidate
            and subprocess.run([candidate, "-c", "import ensurepip"], capture_output=True).returncode == 0
        ):
            return candidate
    pytest.skip(f"{name} is neither on the PATH nor installed by pyenv")


def build_sdist(folder):
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", folder, ROOT)
    [sdist] = folder.glob("*.tar.gz")
    return sdist


class Environment:
    def __init__(self, folder, python=sys.executable):
        self.folder, self.bin = folder, folder / "venv/bin"
        self.variables = {
            key: value for key, value in os.environ.items() if not key.startswith(_NOT_INHERITED)
        }
        path = [str(self.bin), *(part for part in os.get_exec_path() if Path(part) != _DEVELOPMENT_BIN)]
        self.variables |= {"PATH": os.pathsep.join(path), "TMPDIR": str(folder)}
        if ccache := shutil.which("ccache"):
            # pip unpacks each source under a new name, so the cache must see relative paths.
            self.variables |= {
                "CMAKE_CXX_COMPILER_LAUNCHER": ccache,
                "CCACHE_BASEDIR": str(folder),
                "CCACHE_NOHASHDIR": "1",
                "SKBUILD_BUILD_DIR": "build/{wheel_tag}",
            }
        self.run(python, "-m", "venv", "venv")

    def run(self, *command, status=0):
        return run(*command, status=status, cwd=self.folder, env=self.variables)

    def install(self, *arguments):
        self.run("python", "-m", "pip", "install", "--no-compile", *arguments)

    def run_the_jobs_that_need_no_extra(self):
        installed = self.run("python", "-m", "pip", "freeze", "--exclude", "samebits")
        assert re.findall(r"^([\w.-]+)(?:==| @)", installed, re.MULTILINE) == ["numpy"]
        self.run("python", "-c", NUMPY_JOB)
        assert self.run("samebits", "info").split()[:2] == ["samebits", PROJECT["version"]]
        assert "cases match" in self.run("samebits", "selftest")
