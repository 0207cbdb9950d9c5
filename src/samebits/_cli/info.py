"""`samebits info`."""

import argparse
import json
import platform
from importlib import metadata
from typing import Any

from samebits._settings import info

_PACKAGES = ("numpy", "torch", "transformers", "tensorflow", "tensorflow-cpu", "keras")


def add_parser(commands: Any) -> None:
    summary = "show the versions, instruction set and thread count"
    parser = commands.add_parser("info", help=summary, description=summary)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=_run)


def _installed_versions() -> dict[str, str]:
    return {name: found.version for name in _PACKAGES for found in metadata.distributions(name=name)}


def _run(arguments: argparse.Namespace) -> int:
    facts = info()
    versions = {"python": platform.python_version(), **_installed_versions()}
    system = f"{platform.system()} {platform.machine()}"
    if arguments.json:
        print(json.dumps({**facts, "platform": system, "packages": versions}, indent=2))
        return 0
    rows = {
        "samebits": facts["version"],
        "contract": facts["contract"],
        "instruction set": f"{facts['isa']} (available: {', '.join(facts['available_isas'])})",
        "threads": facts["threads"],
        "platform": system,
        **versions,
    }
    for name, value in rows.items():
        print(f"{name:<17}{value}")
    return 0
