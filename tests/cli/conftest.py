import os
import subprocess
import sys
from pathlib import Path

import pytest

import samebits


@pytest.fixture
def python(tmp_path):
    """Runs Python in a new process, in the test's own folder."""
    source = str(Path(samebits.__file__).parents[1])

    def run(*arguments, **variables):
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": source, **variables},
            capture_output=True,
            text=True,
            timeout=600,
        )

    return run
