"""What the pages name exists: links, files, make targets and flags. What the source names exists too."""

import re

import pytest
from docs.pages import PAGES, ROOT, inline, tokens

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
FOLDERS = ("src", "native", "tests", "tools", "benchmarks", "examples", "docs", "requirements", ".ci")


def anchors(page):
    parsed = tokens(page)
    titles = [parsed[i + 1].content for i, token in enumerate(parsed) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    targets = (link.attrs["href"].partition("#") for link in inline(page, "link_open"))
    return [
        ((page.parent / path).resolve() if path else page, at) for path, _, at in targets if ":" not in path
    ]


def named(page, pattern):
    return {name for code in inline(page, "code_inline") for name in re.findall(pattern, code.content)}


def sources(*folders):
    files = (path for folder in folders for path in (ROOT / folder).rglob("*"))
    return "\n".join(
        path.read_text("utf-8") for path in files if path.suffix in (".py", ".pyi", ".h", ".cpp")
    )


@each_page
def test_links_lead_to_files_and_headings(page):
    assert not [
        (path, at) for path, at in links(page) if not path.exists() or (at and at not in anchors(path))
    ]


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {path for path, _ in links(ROOT / "README.md")} == {ROOT / "README.md"}


@each_page
def test_named_files_exist(page):
    paths = named(page, rf"(?<![\w/])(?:{'|'.join(map(re.escape, FOLDERS))})/[\w./*-]*")
    assert not [path for path in paths if not any(ROOT.glob(path.replace("NAME", "*")))]


def test_named_make_targets_exist():
    shown = {name for page in PAGES for name in named(page, r"^make (?:-\S+ )*([a-z-]+)")}
    assert shown
    assert shown <= set(re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))


def test_named_flags_exist():
    shown = {flag for page in PAGES for flag in named(page, r"^(?!pip |torchrun )(?:.*? )??(--[a-z][\w-]*)")}
    assert shown
    assert shown <= {
        "--help",
        *re.findall(r'"(--[\w-]+)"', sources("src", "examples", "tools", "benchmarks")),
    }


def test_pages_that_the_source_names_exist():
    paths = set(re.findall(r"\bdocs/[\w-]+\.md", sources("src", "native", "tests", "tools", "examples")))
    assert paths
    assert not [path for path in paths if not (ROOT / path).exists()]
