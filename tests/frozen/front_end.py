"""Checks a front end's frozen digests, and lists the handlers of its op table that no case reaches.

Run it as a program: it has to wrap the handlers before anything uses them.
"""

import dataclasses
import importlib
import json
import subprocess
import sys
from collections import defaultdict


def assert_frozen(part):
    result = subprocess.run([sys.executable, __file__, part], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    assert found["failures"] == {}, found["failures"]
    assert found["checked"] == len(set(found["cases"])) > 100
    assert found["unreached"] == ["planted"], f"each op needs a selftest case: {found['unreached']}"


def main(part):
    from samebits import _selftest
    from samebits._selftest import digests

    table = importlib.import_module(f"samebits.{part}._table")
    importlib.import_module(f"samebits.{part}._ops")
    names, reached = defaultdict(list), set()

    def watched(handler):
        return lambda *args, **kwargs: reached.add(id(handler)) or handler(*args, **kwargs)

    table.Family("control").kernel("planted")(lambda *args: None)
    for name, entry in table.ENTRIES.items():
        if entry.kind.name in ("KERNEL", "DECOMPOSITION"):
            handler = entry.handler
            names[id(handler)].append(name)
            table.ENTRIES[name] = dataclasses.replace(entry, handler=watched(handler))
    for name, handler in getattr(table, "COMPLEX", {}).items():
        names[id(handler)].append(name)
        table.COMPLEX[name] = watched(handler)
    cases = [case.name for case in _selftest.cases_of(part)]
    outcome = _selftest.check(part, digests.read(digests.PATH))
    unreached = sorted(aliases[0] for handler, aliases in names.items() if handler not in reached)
    print(json.dumps({**outcome._asdict(), "cases": cases, "unreached": unreached}))


if __name__ == "__main__":
    main(sys.argv[1])
