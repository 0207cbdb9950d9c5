"""The project's Markdown pages, parsed."""

from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def inline(page, kind):
    return [child for token in tokens(page) for child in token.children or () if child.type == kind]
