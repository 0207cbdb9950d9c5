"""docs/coverage.md lists what the op tables hold."""

import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_page_is_up_to_date():
    updated = runpy.run_path(str(ROOT / "tools" / "coverage_page.py"))["updated"]
    page = (ROOT / "docs" / "coverage.md").read_text("utf-8")
    assert updated(page) == page, "run python tools/coverage_page.py"
    for name in ("`addmm.default`", "`MatMul`"):
        stale = "".join(page.rsplit(name, 1))
        assert updated(stale) == page != stale
