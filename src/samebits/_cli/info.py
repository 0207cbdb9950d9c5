"""`samebits info`."""

import argparse
import json
import platform
from importlib import metadata
from typing import Any

from samebits._settings import info
from samebits._support.errors import UnsupportedError

_PACKAGES = (
    "numpy",
    "torch",
    "transformers",
    "tensorflow",
    "tensorflow-cpu",
    "keras",
    "onnx",
    "scikit-learn",
    "cuda-bindings",
)


def add_parser(commands: Any) -> None:
    summary = "show the versions, instruction set, thread count and GPUs"
    parser = commands.add_parser("info", help=summary, description=summary)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=_run)


def _installed_versions() -> dict[str, str]:
    return {name: found.version for name in _PACKAGES for found in metadata.distributions(name=name)}


def _gpus() -> list[dict[str, str]]:
    from samebits._cuda import devices

    try:
        return [{"name": gpu.name, "architecture": f"sm_{gpu.architecture}"} for gpu in devices.all_devices()]
    except UnsupportedError:  # there is no driver, or it finds no GPU
        return []


def _run(arguments: argparse.Namespace) -> int:
    facts, gpus = info(), _gpus()
    versions = {"python": platform.python_version(), **_installed_versions()}
    system = f"{platform.system()} {platform.machine()}"
    if arguments.json:
        print(json.dumps({**facts, "gpus": gpus, "platform": system, "packages": versions}, indent=2))
        return 0
    rows = {
        "samebits": facts["version"],
        "contract": facts["contract"],
        "instruction set": f"{facts['isa']} (available: {', '.join(facts['available_isas'])})",
        "threads": facts["threads"],
        **{f"cuda:{index}": "{name} ({architecture})".format(**gpu) for index, gpu in enumerate(gpus)},
        "platform": system,
        **versions,
    }
    for name, value in rows.items():
        print(f"{name:<17}{value}")
    return 0
