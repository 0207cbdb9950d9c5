import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import samebits

# Neither torch nor samebits may use vector instructions.
PLAIN_CPU = {"ATEN_CPU_CAPABILITY": "default", "SAMEBITS_ISA": "scalar"}


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def script():
    """Runs a script under tests/ in its own process, and gives the JSON that it prints."""

    def run(name, *arguments, plain_cpu=False):
        environment = {**os.environ, "PYTHONPATH": str(Path(samebits.__file__).parents[1])}
        environment["PYTHONHASHSEED"] = "0"  # torch draws some samples in the order of a set of strings
        result = subprocess.run(
            [sys.executable, Path(__file__).parents[1] / name, *map(str, arguments)],
            env=environment | (PLAIN_CPU if plain_cpu else {}),
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run
