"""Every example runs, and prints what its page shows."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from docs.pages import PAGES, ROOT

import samebits


@pytest.fixture
def run(tmp_path, tmp_path_factory):
    programs, folder = tmp_path / "bin", tmp_path / "work"
    programs.mkdir()
    folder.mkdir()
    (folder / "examples").symlink_to(ROOT / "examples")
    # The tests may run from the sources, where no command is installed.
    for name, arguments in {"python": "", "samebits": "-P -m samebits"}.items():
        (programs / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" {arguments} "$@"\n')
        (programs / name).chmod(0o755)
    environment = {
        **os.environ,
        "PATH": os.pathsep.join([str(programs), str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": str(Path(samebits.__file__).parents[1]),
    }
    if environment.pop("PYTHONDONTWRITEBYTECODE", None):  # or each command would compile torch anew
        environment["PYTHONPYCACHEPREFIX"] = str(tmp_path_factory.getbasetemp() / "bytecode")
    return lambda page: subprocess.run(
        [sys.executable, Path(__file__).with_name("runner.py"), page],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=900,
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, run):
    result = run(page)
    assert result.returncode == 0, result.stderr


def fenced(kind, *lines):
    return "\n".join([f"```{kind}", *lines, "```\n"])


WRONG_PAGES = {
    'page.md", line 6': fenced("python", "x = 1") + "- Item\n  ```python\n  assert x == 2\n  ```\n",
    "the example gives:\n2": fenced("python", "print(1 + 1)") + fenced("text", "3"),
    "the example gives:\nunshown": fenced("python", "print('unshown')"),
    "`false | cat` exits with 1": fenced("sh", "true", "false | cat"),
    "`make --version && false` exits": fenced("sh", "make --version && false"),
    "gives:\na b\nc": fenced("console", r"$ printf 'a b\nc\n'", "a ..."),
    "`echo $?` gives:\n3": fenced("console", "$ exit 3", "$ echo $?", "1"),
    "starts with `$ `": fenced("console", "false"),
    "no later example uses job.py": fenced("python", "# job.py", "1 / 0"),
    "ZeroDivisionError": fenced("python", "# job.py", "1 / 0") + fenced("sh", "python job.py"),
    "does not hold these lines": fenced("python", "# tests/docs/pages.py", "ROOT = None"),
    "line 1: nothing checks": fenced("bash", "true"),
    "line 2: nothing checks": "\n" + fenced("pseudocode", "x"),
    "line 3: nothing checks": "Indented:\n\n    true\n",
    "line 4: nothing checks": "\n\n\n" + fenced("text", "output of nothing"),
    "only Python that runs": fenced("sh", "true") + fenced("text", "x"),
}


@pytest.mark.parametrize("message", WRONG_PAGES)
def test_a_wrong_or_unchecked_example_fails(message, run, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(WRONG_PAGES[message])
    result = run(page)
    assert result.returncode == 1
    assert message in result.stderr
