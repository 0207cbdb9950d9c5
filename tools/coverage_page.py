"""Writes the op lists of docs/coverage.md from the op tables. With --check, fails if they are out of date."""

import argparse
import sys
import textwrap
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import samebits.onnx._ops
import samebits.tensorflow._ops
import samebits.torch._ops  # noqa: F401 (each fills its table)
from samebits.onnx._table import ENTRIES as ONNX
from samebits.tensorflow._table import ENTRIES as TENSORFLOW
from samebits.torch._table import COMPLEX
from samebits.torch._table import ENTRIES as TORCH

PAGE = Path(__file__).parents[1] / "docs" / "coverage.md"
MARKER = "<!-- tools/coverage_page.py writes everything below this line. -->\n"


def item(label: str, names: list[str]) -> str:
    text = f"- {label}: " + ", ".join(f"`{name}`" for name in sorted(names, key=lambda n: (n.strip("_"), n)))
    return textwrap.fill(text, 115, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False)


def section(title: str, entries: Mapping[str, Any]) -> list[str]:
    families: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, entry in entries.items():
        label = entry.kind.value.capitalize() + (f" ({entry.reason})" if entry.reason else "")
        families[entry.family][label].append(name)
    blocks = [f"## {title}"]
    for family, kinds in sorted(families.items()):
        blocks += [f"### {family.capitalize()}", "\n".join(item(*kind) for kind in sorted(kinds.items()))]
    return blocks


def updated(page: str) -> str:
    blocks = [
        *section("PyTorch ops", TORCH),
        "### On complex tensors",
        item("Besides the exact ones", list(COMPLEX)),
        *section("TensorFlow ops", TENSORFLOW),
        *section("ONNX ops", ONNX),
    ]
    return page[: page.index(MARKER)] + MARKER + "\n" + "\n\n".join(blocks) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("page", nargs="?", type=Path, default=PAGE)
    options = parser.parse_args()
    page = options.page.read_text("utf-8")
    if not options.check:
        options.page.write_text(updated(page), "utf-8")
    elif page != updated(page):
        sys.exit(f"{options.page} is out of date; run python tools/coverage_page.py")


if __name__ == "__main__":
    main()
