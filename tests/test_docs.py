"""The examples of each page run, in order and in one process, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import samebits

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    """The page's Python, with all other lines blank, so that a traceback gives the page's line numbers."""
    lines, indent = [], None
    for line in page.splitlines():
        if line.lstrip().startswith("```"):
            indent = line.index("`") if line.strip() == "```python" else None
            line = ""
        lines.append("" if indent is None else line[indent:])
    return "\n".join(lines)


def run_examples(page, folder):
    (folder / "page.py").write_text(examples(page), encoding="utf-8")
    environment = {**os.environ, "PYTHONPATH": str(Path(samebits.__file__).parents[1])}
    return subprocess.run(
        [sys.executable, "page.py"], cwd=folder, env=environment, capture_output=True, text=True, timeout=600
    )


@pytest.mark.parametrize(
    "path", [path for path in PAGES if "```python" in path.read_text("utf-8")], ids=lambda path: path.name
)
def test_examples_run(path, tmp_path):
    result = run_examples(path.read_text("utf-8"), tmp_path)
    assert result.returncode == 0, result.stderr


def test_a_wrong_example_fails_at_its_line(tmp_path):
    page = "Text\n```python\nx = 1\n```\n```sh\nls -l\n```\n- Item\n  ```python\n  assert x == 2\n  ```\n"
    result = run_examples(page, tmp_path)
    assert result.returncode == 1
    assert "line 10" in result.stderr
    assert "AssertionError" in result.stderr


def test_links_lead_to_files():
    links = [
        (path, target)
        for path in PAGES
        for target in re.findall(r"\]\(([\w./-]+\.\w+)(?:#[\w-]*)?\)", path.read_text("utf-8"))
    ]
    assert links
    assert not [(path.name, target) for path, target in links if not (path.parent / target).exists()]
