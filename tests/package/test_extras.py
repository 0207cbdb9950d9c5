"""A missing extra gives its install command, an old framework is refused, and a new one gets a warning."""

import importlib
import os
import subprocess
import sys
import tomllib
import warnings
from pathlib import Path
from types import ModuleType

import pytest
from packaging.requirements import Requirement

import samebits
from samebits._support.extras import EXTRAS, TESTED, check_release, needs

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]


def declared(extra):
    requirements = map(Requirement, PROJECT["optional-dependencies"][extra])
    return {each.name: each.specifier for each in requirements if not each.marker or each.marker.evaluate()}


def framework(name, version):
    module = ModuleType(name)
    module.__version__ = version
    return module


def python(code, folder):
    environment = {**os.environ, "PYTHONPATH": str(Path(samebits.__file__).parents[1])}
    command = [sys.executable, "-c", code]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)


def test_the_messages_name_the_packages_of_each_declared_extra():
    assert {extra: set(packages.values()) for extra, packages in EXTRAS.items()} == {
        extra: set(declared(extra)) for extra in PROJECT["optional-dependencies"]
    }


@pytest.mark.parametrize("name", TESTED)
def test_pip_is_told_the_oldest_tested_release(name):
    others = {"keras": "tensorflow", "torchmetrics": "lightning"}
    extra = "trainer" if name in ("transformers", "accelerate") else others.get(name, name)
    assert declared(extra)[EXTRAS[extra][name]] == ">={}.{}".format(*TESTED[name][0])


@pytest.mark.parametrize("module", ["pyarrow", "pyarrow.csv"])
def test_a_missing_extra_gives_the_install_command(monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModuleNotFoundError) as caught, needs("tables", "the ledger"):
        importlib.import_module(module)
    assert (
        str(caught.value) == "the ledger needs pyarrow; install it with: pip install pandas pyarrow openpyxl"
    )
    assert caught.value.name == "pyarrow"


def test_another_missing_module_keeps_its_own_error():
    with pytest.raises(ModuleNotFoundError, match=r"^No module named 'absent'$"), needs("torch", "this"):
        importlib.import_module("absent")


@pytest.mark.parametrize(
    ("name", "version"),
    [("torch", "2.10.0+cpu"), ("torch", "1.13.1"), ("tensorflow", "2.21.0"), ("keras", "2.16")],
)
def test_an_older_release_is_refused(name, version):
    with pytest.raises(ImportError, match=f"or newer, not .*pip install -U {name}"):
        check_release(framework(name, version))


@pytest.mark.parametrize(
    ("name", "version"),
    [("torch", "2.11.0a0+git1"), ("torch", "2.16.9+cu130"), ("tensorflow", "2.22.1"), ("keras", "3.16.0")],
)
def test_a_tested_release_passes_in_silence(name, version):
    with warnings.catch_warnings(record=True, action="always") as caught:
        check_release(framework(name, version))
    assert not caught


@pytest.mark.parametrize(
    ("name", "version"),
    [("torch", "2.17.0.dev1"), ("torch", "2.100.0"), ("tensorflow", "3.0.0"), ("keras", "3.17.0")],
)
def test_a_newer_release_gets_one_warning(name, version):
    advice = f"samebits selftest --{'torch' if name == 'torch' else 'tensorflow'}$"
    with pytest.warns(UserWarning, match=f"untested with {name} {version};.*{advice}") as caught:
        check_release(framework(name, version))
    assert len(caught) == 1


@pytest.mark.parametrize("name", ["torch", "tensorflow", "onnx", "sklearn"])
def test_each_front_end_says_how_to_get_its_framework(name, tmp_path):
    result = python(f"import sys; sys.modules['{name}'] = None; import samebits.{name}", tmp_path)
    package = "scikit-learn" if name == "sklearn" else name
    assert f"samebits.{name} needs {name}; install it with: pip install {package}" in result.stderr


@pytest.mark.parametrize(
    ("front_end", "sources", "message"),
    [
        ("torch", {"torch": "2.9.1"}, "needs torch 2.11 or newer"),
        ("tensorflow", {"tensorflow": "2.15.0"}, "needs tensorflow 2.22 or newer"),
        ("tensorflow", {"tensorflow": "2.22.0", "keras": "3.3.0"}, "needs keras 3.16 or newer"),
        ("torch", {"torch": ""}, "is a file or folder hiding torch?"),
    ],
)
def test_each_front_end_checks_before_it_uses_the_framework(front_end, sources, message, tmp_path):
    for name, version in sources.items():
        (tmp_path / f"{name}.py").write_text(f"__version__ = {version!r}" if version else "")
    assert message in python(f"import samebits.{front_end}", tmp_path).stderr.splitlines()[-1]


def test_a_newer_torch_still_runs_and_the_warning_points_at_the_import(tmp_path):
    code = """import torch; torch.__version__ = "9.0.0"
import samebits.torch as sbt
import samebits.torch.rnn
with sbt.invariant():
    print(torch.ones(3).sum().item())
"""
    result = python(code, tmp_path)
    assert result.stdout == "3.0\n"
    assert result.stderr.count("Warning") == 1
    assert result.stderr.startswith("<string>:2: UserWarning: samebits is untested with torch 9.0.0")
