"""Runs the code blocks of the page given as argument, in the current folder. See CONTRIBUTING.md."""

import contextlib
import io
import re
import subprocess
import sys
import types
from pathlib import Path

from pages import ROOT, tokens

# These would change the environment that the tests run in, or start the tests again.
EXCUSED = re.compile(r"(pip install|make) [^;&|`$]*")
WITH_FORMULAS = ("contract.md", "random.md")
STATUS = "echo $?"


class Wrong(Exception):
    pass


def matches(shown, actual):
    """`...` is any text, and on a line of its own any number of lines."""
    parts = [
        r"(?:.*\n)*?" if line.strip() == "..." else ".*".join(map(re.escape, line.split("..."))) + r" *\n"
        for line in shown.splitlines()
    ]
    return re.fullmatch("".join(parts), actual) is not None


def expect(shown, actual, source):
    if not matches(shown, actual):
        raise Wrong(f"the page shows:\n{shown}\nbut {source} gives:\n{actual}")


def check_excerpt(path, excerpt):
    def flush(text):
        return "".join(line.strip() + "\n" for line in text.splitlines())

    if not matches(f"...\n{flush(excerpt)}...", flush((ROOT / path).read_text("utf-8"))):
        raise Wrong(f"{path} does not hold these lines")


def commands(block):
    """Pairs of a command and the output shown for it, which is None in an `sh` block."""
    text = block.content.replace("\\\n", "")
    if block.info == "sh":
        return [(line, None) for line in text.splitlines() if line.strip()]
    before, *parts = re.split(r"^\$ ", text, flags=re.MULTILINE)
    if before:
        raise Wrong("a console block starts with `$ `")
    return [part.split("\n", 1) for part in parts]


def run_commands(block):
    steps, status = commands(block), 0
    for (command, shown), (following, _) in zip(steps, [*steps[1:], ("", "")], strict=True):
        if EXCUSED.fullmatch(command.partition("  #")[0]):
            continue
        script = f"(exit {status}); {command}"
        result = subprocess.run(["bash", "-o", "pipefail", "-c", script], capture_output=True, text=True)
        status = result.returncode
        if status and following != STATUS:
            raise Wrong(f"`{command}` exits with {status}:\n{result.stdout}{result.stderr}")
        if shown is not None:
            expect(shown, result.stderr if status and not result.stdout else result.stdout, f"`{command}`")


def run_python(block, page, module):
    source = "\n" * (block.map[0] + 1) + block.content  # so that a traceback gives the page's line
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(source, str(page), "exec"), vars(module))
    return printed.getvalue()


def run_block(block, shown, later, page, module):
    first, _, rest = block.content.partition("\n")
    if quoted := re.fullmatch(r"(?:#|//) (\S+/\S+)", first):
        check_excerpt(quoted[1], rest)
    elif block.info == "python" and (saved := re.fullmatch(r"# (\w+)\.py", first)):
        if not re.search(rf"(?<!# )\b{saved[1]}\.py|\b(from|import) {saved[1]}\b", later):
            raise Wrong(f"no later example uses {saved[1]}.py")
        Path(f"{saved[1]}.py").write_text(block.content, "utf-8")
    elif block.info == "python":
        return expect(shown, run_python(block, page, module), "the example")
    elif block.info in ("sh", "console"):
        run_commands(block)
    elif block.info != "pseudocode" or page.name not in WITH_FORMULAS:
        raise Wrong("nothing checks this kind of block")
    if shown:
        raise Wrong("only Python that runs may be followed by a text block")


def run_page(page):
    module = sys.modules["page"] = types.ModuleType("page")
    sys.path[0] = str(Path.cwd())
    remaining = tokens(page)
    while remaining:
        block = remaining.pop(0)
        if block.type not in ("fence", "code_block") and "<pre" not in block.content:
            continue
        shown = remaining.pop(0).content if remaining and remaining[0].info == "text" else ""
        later = "".join(token.content for token in remaining if token.type == "fence")
        try:
            run_block(block, shown, later, page, module)
        except Wrong as error:
            sys.exit(f"{page}, line {block.map[0] + 1}: {error}")


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))
